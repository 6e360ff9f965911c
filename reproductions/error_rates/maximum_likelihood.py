"""`MaximumLikelihood`, `compare` of its fits, `power` and `heterogeneity`."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

import mptbayes as mpt
from reproductions.error_rates.harness import (
    COVERAGE,
    FALSE_POSITIVES,
    POWER,
    Experiment,
    Outcome,
    claims,
    covers,
    rejects,
)
from reproductions.error_rates.scenarios import (
    GROUPS,
    RECOGNITION,
    SCENARIOS,
    SIGMA,
    UNEQUAL_VARIANCES,
    Scenario,
)

BY_NAME = {scenario.name: scenario for scenario in SCENARIOS}
POOLED, INTERVALS = 1000, ("profile", "wald", "bootstrap")
# Fewer bootstrap samples than the default, to save time. With 99, a true null is rejected in 4%.
SAMPLES = 99

# One group in five conditions. D has the same mean in a, b and c, but not the same spread.
WITHIN = RECOGNITION.for_conditions(["a", "b", "c", "high", "none"], shared="g")
MEANS = {"D_a": 0.5, "D_b": 0.5, "D_c": 0.5, "D_high": 0.7, "D_none": 0.0, "g": 0.4}
SPREADS = {"D_a": 0.22, "D_b": 0.05, "D_c": 0.15, "D_high": 0.15, "D_none": 0.0, "g": 0.15}
IN_CONDITIONS = mpt.Condition(
    WITHIN, mpt.Population.beta(mean=MEANS, sd=SPREADS), participants=12, items=40
)


def alike(scenario: Scenario) -> mpt.Population:
    """Group a's population. u occurs twice in a branch: if it varied, the model would be false."""
    sigma = {name: 0 if name == "u" else SIGMA for name in scenario.medians}
    rho = {(scenario.effect, scenario.null): 0.6}
    return mpt.Population.latent_trait(median=scenario.medians, sigma=sigma, rho=rho)


@cache
def truths(name: str, kind: str) -> pd.DataFrame:
    """By parameter and population: the mean ("true"), or the pooled estimate's "limit"."""
    own = BY_NAME[name]
    populations = {group: own.population(group) for group in GROUPS} | {"alike": alike(own)}
    return pd.DataFrame(
        {key: mpt.aggregation_bias(own.model, one)[kind] for key, one in populations.items()}
    )


def coverage(output: str, table: pd.DataFrame, truth: pd.Series) -> Iterator[Outcome]:
    """`truth` has the table's index. Participants' outcomes are averaged, by parameter."""
    true = truth.reindex(table.index).to_numpy()
    lower, upper = table["lower"].to_numpy(), table["upper"].to_numpy()
    held = np.where(np.isnan(lower), np.nan, (lower <= true + 1e-9) & (true - 1e-9 <= upper))
    labels = table.index.droplevel(0) if "participant" in table.index.names else table.index
    for key, value in pd.Series(held).groupby(list(map(str, labels))).mean().items():
        yield Outcome(output, COVERAGE, value, str(key))


def differences(output: str, fit: Any, name: str, kind: str) -> Iterator[Outcome]:
    truth = truths(name, kind)
    for parameter, row in fit.difference(*GROUPS).iterrows():
        true = truth.at[parameter, "a"] - truth.at[parameter, "b"]
        yield covers(output, row, true, parameter)
        if abs(true) < 1e-3 or parameter == BY_NAME[name].effect:
            yield rejects(output, row["p"], true=abs(true) > 1e-3, label=parameter)


def equal_groups(fit: Any, parameter: str, *, true: bool) -> Iterator[Outcome]:
    p = fit.test(equal_across_groups=parameter).p_value
    yield rejects("pooled ML: test of groups", p, true=true)
    equal = replace(fit.estimator, equal_across_groups=parameter).fit(fit.data, seed=fit.seed)
    for criterion in ("bic", "aic", "fia"):
        first = mpt.compare({"equal": equal, "free": fit}, criterion=criterion).index[0]
        yield claims(f"pooled ML: compare, {criterion}", first == "free", true=true)
    yield claims("pooled ML: check_fit", not equal.check_fit(), true=true)


def pooled(fit: Any, name: str) -> Iterator[Outcome]:
    for kind in INTERVALS:
        table = fit.summary(intervals=kind, samples=2 * SAMPLES)
        yield from coverage(f"pooled ML: summary, {kind}", table, truths(name, "limit").unstack())
    yield from differences("pooled ML: difference", fit, name, "limit")
    yield from equal_groups(fit, BY_NAME[name].effect, true=True)
    yield Outcome("power: predicted for the test of groups", POWER, planned_power(name))


def pooled_alike(fit: Any, name: str) -> Iterator[Outcome]:
    """Both groups come from one population."""
    parameter = BY_NAME[name].null
    yield from equal_groups(fit, parameter, true=False)
    limit = truths(name, "limit").at[parameter, "alike"]
    for value, true in ((limit, False), (ndtr(ndtri(limit) - 0.4), True)):
        for kind, sign in (("a constant", "="), ("an order", "<")):
            p = fit.test(f"{parameter} {sign} {value:.6f}").p_value
            yield rejects(f"pooled ML: test of {kind}", p, true=true)


def pooled_within(fit: Any, _: str) -> Iterator[Outcome]:
    for kind, rule, true in (
        ("an equality", "D_a = D_b = D_c", False),
        ("an equality", "D_a = D_b = D_high", True),
        ("an order", "D_a < D_b", False),
        ("an order", "D_high < D_b", True),
        ("a chain of orders", "D_a < D_b < D_c", False),
        ("a chain of orders", "D_a < D_high < D_c", True),
        ("a bound", "D_none = 0", False),
        ("a bound", "D_a = 0", True),
    ):
        yield rejects(f"pooled ML: test of {kind}", fit.test(rule).p_value, true=true)
    yield rejects("pooled ML: check_fit", fit.p_value, true=False)
    yield rejects("pooled ML: check_fit", refitted(fit, "D_high = D_b").p_value, true=True)
    ordered = refitted(fit, "D_a < D_b < D_c")
    yield rejects("pooled ML: check_fit, ordered", ordered.p_value, true=False)
    yield rejects("pooled ML: check_fit, ordered", refitted(fit, "D_high < D_b").p_value, true=True)
    yield from coverage("pooled ML: summary, ordered", ordered.summary(), pd.Series(MEANS))


def refitted(fit: Any, rule: str) -> Any:
    return replace(fit.estimator, model=fit.model.restrict(rule)).fit(fit.data, seed=fit.seed)


def individual_fit(check: Any, *, true: bool) -> Iterator[Outcome]:
    people, measure = check.participants, POWER if true else FALSE_POSITIVES
    yield claims("individual ML: check_fit", not check, true=true)
    yield Outcome("individual ML: a participant's fit", measure, (people["p"] < 0.05).mean())
    yield rejects("individual ML: any participant's fit", people["p_holm"].min(), true=true)


def individual(fit: Any, name: str) -> Iterator[Outcome]:
    own = BY_NAME[name]
    yield from coverage("individual ML: summary", fit.summary(), truths(name, "true").unstack())
    yield from differences("individual ML: difference", fit, name, "true")
    if fit.df:
        yield from individual_fit(fit.check_fit(bootstrap=SAMPLES), true=False)
        wrong = mpt.MaximumLikelihood(own.model.restrict(f"{own.null} = 0.1"), pooling="none")
        check = wrong.fit(fit.data, seed=fit.seed).check_fit(bootstrap=SAMPLES)
        yield from individual_fit(check, true=True)
    # Studies do not keep participants' true values, so these are drawn here.
    data = mpt.simulate(
        own.model, own.population("a"), participants=8, items=own.items, seed=fit.seed
    )
    few = mpt.MaximumLikelihood(own.model, pooling="none").fit(data, seed=fit.seed)
    for kind in INTERVALS:
        table = few.participants(intervals=kind, samples=SAMPLES)
        yield from coverage(f"individual ML: participants, {kind}", table, data.true_values.stack())


def individual_restrictions(fit: Any, name: str) -> Iterator[Outcome]:
    """Everyone has the same value of the null parameter."""
    own = BY_NAME[name]
    median = own.medians[own.null]
    for value, true in ((median, False), (ndtr(ndtri(median) - 0.6), True)):
        for kind, sign in (("a constant", "="), ("an order", "<")):
            hypothesis = f"{own.null} {sign} {value:.6f}"
            p = fit.test(hypothesis, scope="participants", bootstrap=SAMPLES).p_value
            yield rejects(f"individual ML: test of {kind}", p, true=true)


def evaluate_verdicts(fit: Any, family: str) -> Iterator[Outcome]:
    """For `UNEQUAL_VARIANCES`, in which D is the same in all groups and g is higher in g1."""
    effects = fit.effects()
    for parameter, true in (("D", False), ("g", True)):
        is_found = effects.loc[(parameter, "group"), "verdict"] == "supported"
        yield claims(f"{family}: effects, verdict", is_found, true=true)
        order = f"{parameter}[g1] > {parameter}[g2]"
        result = fit.test(order)
        yield claims(
            f"{family}: test of an order, verdict", result.verdict == "supported", true=true
        )
        if not true:
            yield covers(f"{family}: test, size", result.table.iloc[0], 0)
        is_supported = fit.test(order, "g[g1] > 0.3").verdict == "supported"
        yield claims(f"{family}: test of a conjunction, verdict", is_supported, true=true)


def evaluate_unequal_variances(fit: Any, _: str) -> Iterator[Outcome]:
    yield from evaluate_verdicts(fit, "pooled ML")
    unpooled = replace(fit.estimator, pooling="none").fit(fit.data, seed=fit.seed, progress=False)
    yield from evaluate_verdicts(unpooled, "individual ML")


def heterogeneity(fit: Any, name: str) -> Iterator[Outcome]:
    own = BY_NAME[name]
    for sigma in (0, 0.3):
        data = mpt.simulate(
            own.model,
            mpt.Population.latent_trait(median=own.medians, sigma=sigma),
            participants=dict(zip("abcd", 2 * own.participants, strict=True)),
            items=own.items,
            seed=fit.seed,
        )
        check = mpt.heterogeneity(data, group="group")
        yield claims("heterogeneity: verdict", not check, true=sigma > 0)
        yield rejects("heterogeneity: p", check.table["p"].iloc[0], true=sigma > 0)
        table = mpt.heterogeneity(
            data.exclude("group != 'a'"), permutations=39, seed=fit.seed
        ).table
        yield claims("heterogeneity: p_permutation", table.iloc[0, -1] <= 0.05, true=sigma > 0)


def populations(fit: Any, name: str) -> Iterator[Outcome]:
    """`compare` of fits in which participants differ, though some of them not enough."""
    own = BY_NAME[name]
    for label, parameter, estimator in (
        ("MarginalML", own.null, mpt.MarginalML(own.model)),
        ("MarginalML with common=", own.null, mpt.MarginalML(own.model, common=own.null)),
        ("LatentClass", None, mpt.LatentClass(own.model, starts=8)),
    ):
        free = replace(estimator, group="group")
        equal = replace(free, equal_across_groups=parameter) if parameter else estimator
        for true, data in ((False, fit.data), (True, far_apart(own, fit.seed))):
            fits = {
                key: one.fit(data, seed=fit.seed, progress=False)
                for key, one in (("free", free), ("equal", equal))
            }
            if all(one.converged for one in fits.values()):
                yield claims(f"compare: {label}", mpt.compare(fits).index[0] == "free", true=true)


def far_apart(own: Scenario, seed: int) -> mpt.Data:
    """Group b's null parameter is lower by 1.5 on the probit scale."""
    lower = own.medians | {own.null: float(ndtr(ndtri(own.medians[own.null]) - 1.5))}
    both = {"a": alike(own), "b": alike(replace(own, medians=lower))}
    sizes = dict(zip(GROUPS, own.participants, strict=True))
    return mpt.simulate(own.model, both, participants=sizes, items=own.items, seed=seed)


@cache
def planned_power(name: str) -> float:
    own = BY_NAME[name]
    return mpt.power(
        own.model,
        equal_across_groups=own.effect,
        population={group: own.population(group) for group in GROUPS},
        participants=dict(zip(GROUPS, own.participants, strict=True)),
        items=own.items,
    ).power


def experiments(own: Scenario) -> Iterator[Experiment]:
    together = mpt.MaximumLikelihood(own.model, group="group")
    alone = replace(together, pooling="none")
    sizes = dict(zip(GROUPS, own.participants, strict=True))
    same = mpt.Condition(own.model, alike(own), participants=sizes, items=own.items)
    sigma = {name: SIGMA for name in own.medians if name != own.null}
    fixed = mpt.Population.latent_trait(median=own.medians, sigma=sigma)
    one_value = mpt.Condition(own.model, fixed, participants=sizes, items=own.items)
    yield Experiment(own.name, own.condition, together, pooled, POOLED)
    yield Experiment(own.name, same, together, pooled_alike, POOLED)
    yield Experiment(own.name, own.condition, alone, individual)
    yield Experiment(own.name, same, together, heterogeneity)
    # These are slow, and so take only the smaller models.
    if len(own.medians) < 4:
        yield Experiment(own.name, one_value, alone, individual_restrictions)
    if own.name == "unequal":
        yield Experiment(own.name, same, together, populations)


EXPERIMENTS = [
    *(experiment for scenario in SCENARIOS for experiment in experiments(scenario)),
    Experiment("within", IN_CONDITIONS, mpt.MaximumLikelihood(WITHIN), pooled_within, POOLED),
    *(
        Experiment(
            name,
            condition,
            mpt.MaximumLikelihood(RECOGNITION, group="group"),
            evaluate_unequal_variances,
        )
        for name, condition in UNEQUAL_VARIANCES.items()
    ),
]
