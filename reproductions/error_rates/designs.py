"""Cells, hypotheses and effects in a 2 × 2 mixed design; item effects; sample sizes.

The scenario's `effect` parameter has both main effects and no interaction, and its `null` none.
"""

import itertools
from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

import mptbayes as mpt
from mptbayes.plans.schema import Claimed
from mptbayes.plans.verdicts import judge
from reproductions.error_rates.bayesian import BY_NAME
from reproductions.error_rates.harness import (
    ALPHA,
    Experiment,
    Outcome,
    claims,
    covers,
    judge_effect,
    rejects,
)
from reproductions.error_rates.scenarios import GROUPS, RECOGNITION, RHO, SCENARIOS, SIGMA, Scenario

LEVELS, RETEST = ("x", "y"), 0.8
PEOPLE, WORDS = 20, 40

type Outcomes = Iterator[Outcome]


def _model(scenario: Scenario) -> mpt.Model:
    shared = set(scenario.model.parameters) - {scenario.effect, scenario.null}
    return scenario.model.for_conditions(LEVELS, shared=sorted(shared))


def _mu(scenario: Scenario, parameter: str, group: str, level: str) -> float:
    gain = scenario.shift / 2 * (parameter == scenario.effect and level == "y")
    return float(ndtri(scenario.median(group)[parameter]) + gain)


def _condition(scenario: Scenario) -> mpt.Condition:
    cells = list(itertools.product((scenario.effect, scenario.null), LEVELS))
    rho = {
        ("_".join(a), "_".join(b)): (1 if a[0] == b[0] else RHO) * (1 if a[1] == b[1] else RETEST)
        for a, b in itertools.combinations(cells, 2)
    }
    model, populations = _model(scenario), {}
    for group in GROUPS:
        median = {name: own for name, own in scenario.medians.items() if name in model.parameters}
        median |= {f"{p}_{level}": ndtr(_mu(scenario, p, group, level)) for p, level in cells}
        populations[group] = mpt.Population.latent_trait(median=median, sigma=SIGMA, rho=rho)
    sizes = dict(zip(GROUPS, scenario.participants, strict=True))
    return mpt.Condition(model, populations, participants=sizes, items=scenario.items)


def _answers(fit: Any, name: str, family: str, medians: bool) -> Outcomes:
    """The probit value of a mean is that of the median, shrunk."""
    scenario, shrinkage = BY_NAME[name], 1 if medians else (1 + SIGMA**2) ** -0.5
    effect, null = scenario.effect, scenario.null
    for (parameter, term), row in fit.effects().loc[[effect, null]].iterrows():
        size = {"group": 1, "condition": 0.5}.get(term, 0) * scenario.shift * (parameter == effect)
        label, output = f"{parameter} {term}", f"{family}: effects"
        yield covers(output, row, -size * shrinkage, label)
        if "p" in row:
            yield rejects(output, row["p"], true=size > 0, label=label)
        else:
            yield from judge_effect(family, row, true=size > 0, label=label)
    x, y = (ndtr(_mu(scenario, effect, "b", level) * shrinkage) for level in LEVELS)
    derived = fit.derive(gain=f"{effect}[b, y] - {effect}[b, x]").loc["gain"]
    yield covers(f"{family}: derive from cells", derived, y - x)

    def verdict(text: str) -> str:
        return judge(fit, Claimed(name="H", kind="test", hypothesis=text), {})["verdict"]

    for parameter, true in ((null, False), (effect, True)):
        orders = f"{parameter}[b, x] > {parameter}[a, x]", f"{parameter}[y] > {parameter}[x]"
        for text in orders:
            yield claims(
                f"{family}: test, order", verdict(text) == "supported", true=true, label=text
            )
        joint = " and ".join(f"{parameter}[{g}, x] = {parameter}[{g}, y]" for g in GROUPS)
        if "p" in row:
            yield claims(f"{family}: test, equalities", fit.test(joint).p_value < ALPHA, true=true)
            continue
        found = verdict(joint)
        yield claims(f"{family}: test, equalities", found == "contradicted", true=true)
        yield claims(f"{family}: test, for equalities", found == "supported", true=not true)
        near = verdict(f"{x - y} < {parameter}[b, y] - {parameter}[b, x] < {y - x}")
        yield claims(f"{family}: test, interval", near == "supported", true=not true)


def trait(fit: Any, name: str) -> Outcomes:
    yield from _answers(fit, name, "LatentTrait", medians=True)
    scenario, table = BY_NAME[name], fit.correlations()
    for group, parameter in itertools.product(GROUPS, (scenario.effect, scenario.null)):
        row = table.loc[group, f"{parameter}_x:{parameter}_y"]
        yield covers("LatentTrait: correlation of copies", row, RETEST, f"{group} {parameter}")


def pooled(fit: Any, name: str) -> Outcomes:
    return _answers(fit, name, "Pooled ML", medians=False)


def unpooled(fit: Any, name: str) -> Outcomes:
    return _answers(fit, name, "Individual ML", medians=False)


def marginal(fit: Any, name: str) -> Outcomes:
    return _answers(fit, name, "MarginalML", medians=True)


def classes(fit: Any, name: str) -> Outcomes:
    return _answers(fit, name, "LatentClass", medians=False)


def trials(fit: Any, _: str) -> Outcomes:
    """Its own data: words' effects on D and g correlate, and so do people's D and their slope."""
    rng, (person, word) = (
        np.random.default_rng(fit.seed),
        np.indices((PEOPLE, WORDS)).reshape(2, -1),
    )
    covariance = SIGMA**2 * np.array([[1, RHO], [RHO, 1]])
    people, words = (rng.multivariate_normal([0, 0], covariance, n) for n in (PEOPLE, WORDS))
    old, position = (person + word) % 2 == 0, rng.normal(size=len(word))
    detection = ndtr(people[person, 0] + people[person, 1] * position + words[word, 0])
    guess = ndtr(rng.normal(0, SIGMA, PEOPLE)[person] + words[word, 1])
    yes = np.where(rng.random(len(word)) < detection, old, rng.random(len(word)) < guess)
    category = np.where(old, np.where(yes, "hit", "miss"), np.where(yes, "fa", "cr"))
    table = pd.DataFrame({"id": person, "word": word, "position": position, "category": category})
    estimator = mpt.LatentTrait(RECOGNITION, formulas=["D ~ position", "D + g ~ (1 | word)"])
    own = estimator.fit(mpt.read_trials(table, RECOGNITION), seed=fit.seed, progress=False)
    for pair in ("D with D ~ position", "D with g | word"):
        yield covers("Trials: slope_rho and item_rho", own.correlations().loc[pair], RHO, pair)
    intercepts = own.items().loc[["D ~ (1 | word)", "g ~ (1 | word)"]]
    for (_, row), truth in zip(intercepts.iterrows(), words.T.ravel(), strict=True):
        yield covers("Trials: items", row, truth)
    yield from judge_effect("Trials", own.effects().loc[("D", "position")], true=False)


@cache
def _pilot_condition() -> mpt.Condition:
    population = mpt.Population.latent_trait(median={"D": 0.5, "g": 0.61}, sigma=SIGMA)
    return mpt.Condition(RECOGNITION, population, participants=30, items=40)


def planned(fit: Any, _: str) -> Outcomes:
    """Whether the study that a pilot recommends for a power of .8 then succeeds."""
    analysis, pilot = mpt.MaximumLikelihood(RECOGNITION), _pilot_condition()
    try:
        size = mpt.sample_size(fit, "g > 0.5", estimator=analysis, replications=45, workers=1)
    except mpt.MPTError:  # the pilot leaves the direction open
        return
    data = mpt.simulate(
        RECOGNITION, pilot.population, participants=size.participants, items=40, seed=fit.seed
    )
    p = analysis.fit(data, seed=fit.seed).test("g < 0.5").p_value
    yield rejects("sample_size, for 80%", p, true=True)


def _on(scenarios: tuple[Scenario, ...], outcomes: Any, kind: Any, **options: Any) -> list[Any]:
    return [
        Experiment(one.name, _condition(one), kind(_model(one), group="group", **options), outcomes)
        for one in scenarios
    ]


EXPERIMENTS = [
    *_on(SCENARIOS, trait, mpt.LatentTrait),
    *_on(SCENARIOS, pooled, mpt.MaximumLikelihood),
    *_on(SCENARIOS[:2], unpooled, mpt.MaximumLikelihood, pooling="none"),
    *_on(SCENARIOS[:1], marginal, mpt.MarginalML),
    *_on(SCENARIOS[:2], classes, mpt.LatentClass),
    Experiment("other", _pilot_condition(), mpt.MaximumLikelihood(RECOGNITION), trials, 100),
    Experiment("other", _pilot_condition(), mpt.LatentTrait(RECOGNITION), planned, 100),
]
