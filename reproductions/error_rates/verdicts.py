"""The verdicts of calibration, the multiverse and WAIC, absent processes, and special nodes."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

import mptbayes as mpt
from mptbayes.hypotheses.decisions import negate_verdict
from reproductions.error_rates.checks import simulate_counts
from reproductions.error_rates.harness import (
    Experiment,
    Outcome,
    build_seeded_experiment,
    claims,
    covers,
    excludes_zero,
    judge_effect,
    rejects,
)
from reproductions.error_rates.scenarios import COIN, RECOGNITION, SIGMA
from reproductions.error_rates.wider_models import DETECTION

THREE_OUTCOMES = mpt.parse_model("t A a\nt B b\nt C (1-a-b)")
OUTCOME_MEDIANS = {
    "first": {"a": 0.3, "b": 0.3},
    "same": {"a": 0.3, "b": 0.3},
    "other": {"a": 0.45, "b": 0.25},
}
DETECTION_MEANS = {"a": {"d": 1.2, "c": 0.2}, "b": {"d": 1.7, "c": 0.2}}

type Outcomes = Iterator[Outcome]


@cache
def _fit_coin(yes: int, no: int, prior_alpha: float) -> Any:
    estimator = mpt.NonHierarchical(COIN, priors=mpt.Priors(theta=mpt.Beta(prior_alpha, 1)))
    return estimator.fit(pd.DataFrame({"yes": [yes], "no": no}), seed=yes, progress=False)


@dataclass(frozen=True, repr=False)
class _CachedEstimator(mpt.NonHierarchical):
    """Fits each possible count once, under Beta(`prior_alpha`, 1). It draws from Beta(1, 1)."""

    prior_alpha: float = 1

    def fit(self, data: Any, **_: Any) -> Any:
        return _fit_coin(*data.counts.iloc[0].tolist(), self.prior_alpha)


def calibrate_estimators(fit: Any, _: str) -> Outcomes:
    options = {"participants": 1, "items": 15, "replications": 50, "workers": 1, "progress": False}
    for prior_alpha in (1, 5):
        estimator = _CachedEstimator(COIN, prior_alpha=prior_alpha)
        calibration = mpt.calibrate(estimator, seed=fit.seed, **options)
        yield claims("calibrate", not calibration.passed, true=prior_alpha != 1)


def run_multiverse(fit: Any, _: str) -> Outcomes:
    """Pooling is unbiased if D and g are independent. A correlation of .8 biases g by about .11."""
    for is_biased in (False, True):
        population = mpt.Population.latent_trait(
            median={"D": 0.5, "g": 0.5}, sigma=0.8, rho={("D", "g"): 0.8 * is_biased}
        )
        data = mpt.simulate(RECOGNITION, population, participants=40, items=40, seed=fit.seed)
        methods = ["clustered_complete", "trait_default"]
        result = mpt.multiverse(RECOGNITION, data, methods=methods, seed=fit.seed, progress=False)
        if result.table["converged"].all():
            for output, phrase in (("methods differ", "differ by"), ("pooling", "credibly biases")):
                yield claims(f"multiverse: {output}", phrase in result.sentence, true=is_biased)


def compare_by_waic(fit: Any, _: str) -> Outcomes:
    """Each against the model in which the groups share one parameter. Only D differs."""
    for parameter in ("D", "g"):
        estimator = replace(fit.estimator, equal_across_groups=parameter)
        if (null := estimator.fit(fit.data, seed=fit.seed, progress=False)).converged:
            best = mpt.compare({"full": fit, "null": null}, criterion="waic").index[0]
            yield claims("compare, waic", best == "full", true=parameter == "D")


def detect_absent_process(fit: Any, _: str) -> Outcomes:
    """In half of the replications D is 0 for all 16 participants, and else its median is .1."""
    is_present = fit.seed % 2 == 1
    rng = np.random.default_rng(fit.seed)
    detection, guessing = rng.normal(0, SIGMA, (2, 16))
    table = simulate_counts(rng, detection + ndtri(0.1 * is_present), guessing, 40)
    p = mpt.MaximumLikelihood(RECOGNITION).fit(table, seed=fit.seed).test("D = 0").p_value
    yield rejects("Pooled ML: a process is present", p, true=is_present)
    trait_fit = mpt.LatentTrait(RECOGNITION).fit(table, seed=fit.seed, progress=False)
    if trait_fit.converged:
        result = trait_fit.test("D = 0", progress=False)
        row = pd.Series({"verdict": negate_verdict(result.verdict), "log_bf": -result.log_bf})
        yield from judge_effect("LatentTrait", row, true=is_present)


@cache
def _compute_outcome_means(group: str) -> pd.Series:
    population = mpt.Population.latent_trait(median=OUTCOME_MEDIANS[group], sigma=SIGMA)
    data = mpt.simulate(THREE_OUTCOMES, population, participants=20_000, items=1000, seed=1)
    return data.to_frame()[["A", "B"]].mean().set_axis(["a", "b"]) / 1000


def estimate_outcomes(fit: Any, _: str) -> Outcomes:
    pooled = mpt.MaximumLikelihood(THREE_OUTCOMES, group="group").fit(fit.data, seed=fit.seed)
    for name, result in (("LatentTrait", fit), ("Pooled ML", pooled)):
        for (group, parameter), row in result.estimates("theta_mean")[1].iterrows():
            yield covers(f"{name}: means", row, _compute_outcome_means(group)[parameter], parameter)
        for group in ("same", "other"):
            row = result.difference("first", group).loc["a"]
            yield excludes_zero(f"{name}: difference", row, true=group == "other")


def estimate_unpooled_nodes(fit: Any, _: str) -> Outcomes:
    for (group, parameter), row in fit.estimates("theta_mean")[1].iterrows():
        yield covers("Individual ML: means", row, DETECTION_MEANS[group][parameter], parameter)
    for parameter, row in fit.difference("a", "b").iterrows():
        yield excludes_zero("Individual ML: difference", row, true=parameter == "d")


def _build_condition(model: mpt.Model, medians: dict[str, dict[str, float]]) -> mpt.Condition:
    populations = {
        group: mpt.Population.latent_trait(median=values, sigma=SIGMA)
        for group, values in medians.items()
    }
    return mpt.Condition(model, populations, participants=20, items=40)


EXPERIMENTS = [
    build_seeded_experiment("calibration", calibrate_estimators, 40),
    build_seeded_experiment("multiverse", run_multiverse, 40),
    Experiment(
        "waic",
        _build_condition(RECOGNITION, {"a": {"D": 0.5, "g": 0.4}, "b": {"D": 0.73, "g": 0.4}}),
        mpt.LatentTrait(RECOGNITION, group="group"),
        compare_by_waic,
        40,
    ),
    build_seeded_experiment("absence", detect_absent_process, 60),
    Experiment(
        "outcomes",
        _build_condition(THREE_OUTCOMES, OUTCOME_MEDIANS),
        mpt.LatentTrait(THREE_OUTCOMES, group="group"),
        estimate_outcomes,
        40,
    ),
    Experiment(
        "unpooled",
        _build_condition(DETECTION, DETECTION_MEANS),
        mpt.MaximumLikelihood(DETECTION, group="group", pooling="none"),
        estimate_unpooled_nodes,
        100,
    ),
]
