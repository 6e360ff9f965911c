"""Binned times, generalized processing trees and RT-MPT, in two groups."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

import mptbayes as mpt
from reproductions.error_rates.harness import (
    Experiment,
    Outcome,
    claims,
    covers,
    excludes_zero,
    rejects,
)
from reproductions.error_rates.scenarios import RECOGNITION

PEOPLE, ITEMS, SLOWER = 12, 30, 1.3
RT_MPT = RECOGNITION.with_process_times()
TIMES = {"motor": 450, "motor_sd": 60, "tau_D_plus": 120}
SPLIT = {"tau_D_minus": 100, "tau_g_plus": 200, "tau_g_minus": 260}
TOTALS = {"tau_D_minus + tau_g_plus": 300, "tau_D_minus + tau_g_minus": 360}
_BRANCHES = """old; hit; D; mu, sigma, detect
old; hit; (1-D)*g; mu, sigma, guess
old; miss; (1-D)*(1-g); mu, sigma, guess
new; cr; D; mu, sigma, detect
new; cr; (1-D)*(1-g); mu, sigma, guess
new; fa; (1-D)*g; mu, sigma, guess"""
EXGAUSS = mpt.parse_model(_BRANCHES, latent="exgauss")
PROBABILITIES = {"D": 0.6, "g": 0.4}
SHAPE = {"mu": 500, "sigma": 60, "detect": 200, "guess": 200}
# The rule removes about a fifth of the guesses, and more in the slower group.
LONG_TAIL, EXCLUSION_RULE = SHAPE | {"detect": 150, "guess": 400}, "rt < 350 or rt > 1200"

type Outcomes = Iterator[Outcome]


def _groups(model: mpt.Model, times: dict[str, Any], larger: str = "") -> mpt.Condition:
    sigma = dict.fromkeys(times, 0.15) | dict.fromkeys(PROBABILITIES, 0.4)
    changes = {"a": {}, "b": {larger: SLOWER * (PROBABILITIES | times)[larger]} if larger else {}}
    populations = {
        name: mpt.Population.latent_trait(median=PROBABILITIES | times | own, sigma=sigma)
        for name, own in changes.items()
    }
    return mpt.Condition(model, populations, participants=PEOPLE, items=ITEMS, unit="ms")


def _with_skewed_speeds(fit: Any) -> mpt.Data:
    """Each participant's times are stretched by a factor with a long tail of slow people."""
    table = fit.data.to_trials()
    factors = np.exp(0.2 * np.random.default_rng(fit.seed).exponential(size=len(fit.data)))
    table["rt"] *= factors[table["participant"] - 1]
    return mpt.read_trials(table, RECOGNITION, outcome="rt", unit="ms")


def _converged(estimator: Any, data: mpt.Data, seed: int) -> Any:
    if not (fit := estimator.fit(data, seed=seed, progress=False)).converged:
        raise mpt.MPTError("The fit has not converged.")
    return fit


def _bayesian(fit: Any, slower: str, equal: list[str]) -> Outcomes:
    table = fit.difference("a", "b")
    for name in equal:
        yield covers("LatentTrait: differences", table.loc[name], 0, name)
    for name in (slower, equal[0]):
        found = fit.test(f"{name}[a] = {name}[b]", progress=False).bf < 1 / 3
        yield claims("LatentTrait: BF > 3 for a difference", found, true=name == slower)
    yield claims("LatentTrait: check_fit", not fit.check_fit(draws=200).passed, true=False)


def process_times(fit: Any, scenario: str) -> Outcomes:
    table = fit.summary().loc["a"]
    for name, median in (PROBABILITIES | TIMES).items():
        yield covers("LatentTrait: medians", table.loc[("theta_median", name)], median, name)
    for name, total in TOTALS.items():
        yield covers("LatentTrait: total_time", table.loc[("total_time", name)], total, name)
    yield from _bayesian(fit, "motor", ["tau_D_plus", "motor_sd", "D"])


def skewed(fit: Any, scenario: str) -> Outcomes:
    own = _converged(mpt.LatentTrait(EXGAUSS, group="group"), _with_skewed_speeds(fit), fit.seed)
    yield from _bayesian(own, "mu", ["guess", "detect", "sigma", "D"])


def maximum_likelihood(fit: Any, scenario: str) -> Outcomes:
    data = _with_skewed_speeds(fit)
    for pooling, words in {"complete": "Pooled ML", "none": "Unpooled ML"}.items():
        estimator = mpt.MaximumLikelihood(EXGAUSS, group="group", pooling=pooling, starts=4)
        own = estimator.fit(data, seed=fit.seed, progress=False)
        if own.converged:
            for name, row in own.difference("a", "b").iterrows():
                yield rejects(f"{words}: differences", row["p"], true=name == "mu", label=name)
            yield rejects(f"{words}: test", own.test("detect = guess").p_value, true=False)
            yield claims(f"{words}: check_fit", not own.check_fit().passed, true=False)


def one_participant(fit: Any, scenario: str) -> Outcomes:
    for name, row in fit.summary().iterrows():
        yield covers("Pooled ML: estimates", row, (PROBABILITIES | SHAPE)[name], name)
    yield rejects("Pooled ML: test", fit.test("detect = guess").p_value, true=False)
    wrong = mpt.parse_model(_BRANCHES.replace("mu, sigma, ", "mu, "), latent="normal")
    for own, true in (
        (fit, False),
        (replace(fit.estimator, model=wrong).fit(fit.data, seed=1), True),
    ):
        yield claims("Pooled ML: check_fit", not own.check_fit().passed, true=true)


def binned(fit: Any, scenario: str) -> Outcomes:
    """In group a detection and guessing are equally fast, and in group b guessing is slower."""
    bins = mpt.bin_times(RECOGNITION, _with_skewed_speeds(fit), {"detect": "D", "guess": "(1-D)"})
    pooled = mpt.MaximumLikelihood(bins.model, group="group").fit(bins.data, seed=fit.seed)
    trait = _converged(mpt.LatentTrait(bins.model, group="group"), bins.data, fit.seed)
    for group in "ab":
        first, second = (f"fast_{name}[{group}]" for name in bins.distributions)
        p = pooled.test(f"{first} = {second}").p_value
        yield rejects("Pooled ML: test", p, true=group == "b")
        sure = trait.probability(f"{first} > {second}")["probability"].item() > 0.95
        yield claims("LatentTrait: P(faster) > .95", sure, true=group == "b")
    yield claims("Pooled ML: check_fit", not pooled.check_fit().passed, true=False)
    yield claims("LatentTrait: check_fit", not trait.check_fit(draws=200).passed, true=False)


def _exclude_extreme_times(fit: Any) -> mpt.Data:
    options = {"participant": "participant", "outcome": "rt", "unit": "ms"}
    return mpt.read_trials(fit.data.to_trials(), EXGAUSS, exclude_trials=EXCLUSION_RULE, **options)


def evaluate_truncated_trait(fit: Any, scenario: str) -> Outcomes:
    """Only mu differs between the groups, so the bounds remove different parts of their times."""
    estimator = mpt.LatentTrait(EXGAUSS, group="group")
    trait = _converged(estimator, _exclude_extreme_times(fit), fit.seed)
    medians, differences = trait.summary(on="theta_median").loc["a"], trait.difference("a", "b")
    for name, median in (PROBABILITIES | LONG_TAIL).items():
        yield covers("LatentTrait: medians", medians.loc[name], median, name)
        yield excludes_zero(
            "LatentTrait: differences", differences.loc[name], true=name == "mu", label=name
        )
    yield claims("LatentTrait: check_fit", not trait.check_fit(draws=100).passed, true=False)


def evaluate_truncated_ml(fit: Any, scenario: str) -> Outcomes:
    """The same for one participant in each group."""
    estimator = mpt.MaximumLikelihood(EXGAUSS, group="group", starts=4)
    pooled = _converged(estimator, _exclude_extreme_times(fit), fit.seed)
    estimates, differences = pooled.summary().loc["a"], pooled.difference("a", "b")
    for name, value in (PROBABILITIES | LONG_TAIL).items():
        yield covers("Pooled ML: estimates", estimates.loc[name], value, name)
        p = differences.loc[name, "p"]
        yield rejects("Pooled ML: differences", p, true=name == "mu", label=name)


def evaluate_common_bounds(fit: Any, scenario: str) -> Outcomes:
    """The groups differ in D. Their latencies are equal, and then group b's are stretched."""
    table = fit.data.to_trials()
    for factor in (1, SLOWER):
        stretched = table.assign(rt=table["rt"] * np.where(table["group"] == "b", factor, 1))
        data = mpt.read_trials(stretched, RECOGNITION, outcome="rt", unit="ms")
        model, counts = mpt.bin_times(
            RECOGNITION, data, {"detect": "D", "guess": "(1-D)"}, bounds="common"
        )
        pooled = mpt.MaximumLikelihood(model, group="group").fit(counts, seed=fit.seed)
        trait = _converged(mpt.LatentTrait(model, group="group"), counts, fit.seed)
        differences, true = trait.difference("a", "b"), factor != 1
        for name in ("fast_detect", "fast_guess"):
            p = pooled.test(f"{name}[a] = {name}[b]").p_value
            yield rejects("Pooled ML: differences", p, true=true, label=name)
            row = differences.loc[name]
            yield excludes_zero("LatentTrait: differences", row, true=true, label=name)


_KEEPING_DATA = mpt.MaximumLikelihood(RECOGNITION)
_ALONE = mpt.Condition(
    EXGAUSS,
    mpt.Population.latent_trait(median=PROBABILITIES | SHAPE),
    participants=1,
    items=200,
    unit="ms",
)
_TWO_PARTICIPANTS = mpt.Condition(
    EXGAUSS,
    {
        name: mpt.Population.latent_trait(median=PROBABILITIES | LONG_TAIL | {"mu": factor * 500})
        for name, factor in {"a": 1, "b": SLOWER}.items()
    },
    participants=1,
    items=400,
    unit="ms",
)
_SLOW_GUESSES = _groups(EXGAUSS, SHAPE, "guess")
EXPERIMENTS = [
    Experiment(
        "one person", _ALONE, mpt.MaximumLikelihood(EXGAUSS, starts=4), one_participant, 100
    ),
    Experiment("skewed", _groups(EXGAUSS, SHAPE, "mu"), _KEEPING_DATA, maximum_likelihood, 100),
    Experiment("skewed", _groups(EXGAUSS, SHAPE, "mu"), _KEEPING_DATA, skewed, 60),
    Experiment(
        "RT-MPT",
        _groups(RT_MPT, TIMES | SPLIT, "motor"),
        mpt.LatentTrait(RT_MPT, group="group"),
        process_times,
        60,
    ),
    Experiment("binned", _SLOW_GUESSES, _KEEPING_DATA, binned, 100),
    Experiment("truncated", _TWO_PARTICIPANTS, _KEEPING_DATA, evaluate_truncated_ml, 200),
    Experiment(
        "truncated", _groups(EXGAUSS, LONG_TAIL, "mu"), _KEEPING_DATA, evaluate_truncated_trait, 30
    ),
    Experiment(
        "common bounds", _groups(EXGAUSS, LONG_TAIL, "D"), _KEEPING_DATA, evaluate_common_bounds, 50
    ),
]
