"""The Bayesian estimators' intervals, tests, verdicts and rankings."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

import mptbayes as mpt
from benchmarks.workloads import crossed_workload
from mptbayes.plans.schema import Correlation, Difference
from mptbayes.plans.verdicts import judge
from reproductions.error_rates.harness import Experiment, Outcome, claims, covers, excludes_zero
from reproductions.error_rates.scenarios import GROUPS, RHO, SCENARIOS, SIGMA, Scenario

BY_NAME = {scenario.name: scenario for scenario in SCENARIOS}
# A Bayes factor from which papers report evidence, and a bias that they would mind.
EVIDENCE, TOLERANCE = np.log(3), 0.02
# Conditions within participants correlate so much, which gives their effect the SD SIGMA.
RETEST = 0.5

type Outcomes = Iterator[Outcome]


def _refit(fit: Any, estimator: Any, data: Any = None) -> Any:
    return estimator.fit(fit.data if data is None else data, seed=fit.seed, progress=False)


def _tested(scenario: Scenario) -> tuple[tuple[str, bool], ...]:
    return (scenario.null, False), (scenario.effect, True)


@cache
def _truth(name: str, group: str) -> pd.DataFrame:
    scenario = BY_NAME[name]
    population, median = scenario.population(group), pd.Series(scenario.median(group))
    table = population.summary().add_prefix("theta_")
    limit = mpt.aggregation_bias(scenario.model, population)
    return table.assign(theta_median=median, mu=ndtri(median), sigma=SIGMA).join(
        pd.DataFrame(limit)
    )


def _means(fit: Any, name: str, family: str, quantities: dict[str, str]) -> Outcomes:
    """`quantities` pairs rows of the summary with columns of the truth."""
    summary, scenario = fit.summary(), BY_NAME[name]
    for quantity, column in quantities.items():
        for group in GROUPS:
            for parameter, truth in _truth(name, group)[column].items():
                row = summary.loc[group, quantity, parameter]
                yield covers(f"{family}: summary, {quantity}", row, truth, f"{group} {parameter}")
    column, differences = next(iter(quantities.values())), fit.difference("b", "a")
    truths = _truth(name, "b")[column] - _truth(name, "a")[column]
    for parameter, true in _tested(scenario):
        row = differences.loc[parameter]
        yield covers(f"{family}: difference", row, truths[parameter], parameter)
        yield excludes_zero(f"{family}: difference", row, true=true)
        probability = fit.probability(f"b.{parameter} > a.{parameter}")["probability"].iloc[0]
        yield claims(f"{family}: probability > .95", probability > 0.95, true=true)
    derived = fit.derive(x=f"{scenario.effect} - {scenario.null}")
    for group in GROUPS:
        own = _truth(name, group)[column]
        truth = own[scenario.effect] - own[scenario.null]
        yield covers(f"{family}: derive", derived.loc[group, "x"], truth, group)


def _correlations(fit: Any, scenario: Scenario, family: str) -> Outcomes:
    for (group, pair), row in fit.correlations().iterrows():
        true = set(pair.split(":")) == {scenario.effect, scenario.null}
        yield covers(f"{family}: correlations", row, RHO * true, f"{group} {pair}")
        yield excludes_zero(f"{family}: correlations", row, true=true, label=f"{group} {pair}")
        if group == "b":
            plan = Correlation(
                name="H", kind="correlation", parameters=pair.split(":"), group=group,
                rule="excludes_zero",
            )  # fmt: skip
            supported = judge(fit, plan, _refit)["verdict"] == "supported"
            yield claims(f"{family}: plan, correlation", supported, true=true, label=pair)


def _plan_rules(fit: Any, name: str) -> Outcomes:
    """The ROPE ends at the true effect, where it is hardest to reject a false equivalence."""
    scenario = BY_NAME[name]
    effect = scenario.median("b")[scenario.effect] - scenario.median("a")[scenario.effect]
    for parameter, differs in _tested(scenario):
        for rule in ("positive", "excludes_zero", "rope"):
            rope = [-effect, effect] if rule == "rope" else None
            plan = Difference(
                name="H", kind="difference", parameter=parameter, groups=["b", "a"], rule=rule,
                rope=rope,
            )  # fmt: skip
            supported = judge(fit, plan, _refit)["verdict"] == "supported"
            yield claims(f"Plan: {rule}", supported, true=differs != (rule == "rope"))


def _share(fit: Any, name: str, family: str) -> Outcomes:
    scenario = BY_NAME[name]
    shares = fit.share(f"{scenario.effect} > 0.5")
    for group in GROUPS:
        truth = ndtr(_truth(name, group).loc[scenario.effect, "mu"] / SIGMA)
        yield covers(f"{family}: share", shares.loc[group].iloc[0], truth, group)


def trait(fit: Any, name: str) -> Outcomes:
    quantities = ("theta_median", "theta_mean", "theta_sd", "mu", "sigma")
    yield from _means(fit, name, "LatentTrait", dict(zip(quantities, quantities, strict=True)))
    yield from _correlations(fit, BY_NAME[name], "LatentTrait")
    yield from _plan_rules(fit, name)
    yield claims("LatentTrait: check_fit", not fit.check_fit(), true=False)
    yield claims(
        "LatentTrait: check_fit, new", not fit.check_fit(new_participants=True), true=False
    )
    if name != "sparse":  # the only model here that pooling biases much
        return
    yield from _share(fit, name, "LatentTrait")
    for (group, parameter), row in fit.check_aggregation(tolerance=TOLERANCE).table.iterrows():
        bias, label = _truth(name, group).loc[parameter, "bias"], f"{group} {parameter}"
        yield covers("check_aggregation", row, bias, label)
        for verdict, true in (("within", abs(bias) < TOLERANCE), ("beyond", abs(bias) > TOLERANCE)):
            yield claims("check_aggregation", row["verdict"] == verdict, true=true, label=label)


def beta(fit: Any, name: str) -> Outcomes:
    """The beta-MPT leaves out the data's correlations, so a misfit is true."""
    yield from _means(fit, name, "BetaMPT", {"theta_mean": "theta_mean", "theta_sd": "theta_sd"})
    if name == "unequal":
        yield from _correlations(fit, BY_NAME[name], "BetaMPT")
        yield from _share(fit, name, "BetaMPT")
        yield claims("BetaMPT: check_fit", not fit.check_fit(), true=True)


def beta_fits(fit: Any, name: str) -> Outcomes:
    yield claims("BetaMPT: check_fit", not fit.check_fit(), true=False)


def pooled(fit: Any, name: str) -> Outcomes:
    """The pooled model says that participants are alike, so a misfit is true."""
    yield from _means(fit, name, "NonHierarchical", {"theta_mean": "limit"})
    yield claims("NonHierarchical: check_fit", not fit.check_fit(), true=True)


def pooled_fits(fit: Any, name: str) -> Outcomes:
    yield claims("NonHierarchical: check_fit", not fit.check_fit(), true=False)


def unpooled(fit: Any, name: str) -> Outcomes:
    yield from _means(fit, name, "NonHierarchical, no pooling", {"theta_mean": "theta_mean"})
    yield claims("NonHierarchical, no pooling: check_fit", not fit.check_fit(), true=False)
    if name == "unequal":
        wrong = replace(fit.estimator, model=fit.model.restrict("g = 0.5"))
        misfit = not _refit(fit, wrong).check_fit()
        yield claims("NonHierarchical, no pooling: check_fit", misfit, true=True)


def _factor(fit: Any, name: str, factor: str, kind: str) -> Outcomes:
    contrasts, cells = fit.contrast(factor, "b", "a"), fit.cells()
    for parameter, true in _tested(BY_NAME[name]):
        yield excludes_zero(f"{kind} factor: contrast", contrasts.loc[parameter], true=true)
        for level in GROUPS:
            truth = BY_NAME[name].median(level)[parameter]
            yield covers(f"{kind} factor: cells", cells.loc[parameter, level], truth, parameter)
        evidence = fit.savage_dickey(f"{parameter} ~ {factor}").log_bf > EVIDENCE
        yield claims(f"{kind} factor: savage_dickey > 3", evidence, true=true)


def between(fit: Any, name: str) -> Outcomes:
    """The formula names only the parameter in which the groups do not differ."""
    yield from _factor(fit, name, "group", "Between")


def within(fit: Any, name: str) -> Outcomes:
    scenario, wide = BY_NAME[name], fit.data.to_frame()
    for parameter, true in _tested(scenario):
        gain = fit.derive(gain=f"{parameter}_b - {parameter}_a").loc["gain"]
        yield excludes_zero("for_conditions: derive", gain, true=true)
    rows = pd.concat(
        wide.filter(regex=f"^(participant|{level}_)")
        .rename(columns=lambda column: column.removeprefix(f"{level}_"))  # noqa: B023
        .assign(cond=level)
        for level in GROUPS
    )
    data = mpt.read_data(rows, scenario.model, participant="participant", within="cond")
    formula = f"{scenario.null} + {scenario.effect} ~ cond"
    fit = _refit(fit, mpt.LatentTrait(scenario.model, formulas=formula), data)
    if fit.converged:
        yield from _factor(fit, name, "cond", "Within")
        for parameter, row in fit.summary().loc["slope_sigma"].iterrows():
            truth = SIGMA * np.sqrt(1 - RETEST)
            yield covers("Within factor: slope_sigma", row, truth, parameter)


def covariate(carrier: Any, name: str) -> Outcomes:
    """x correlates with one parameter by RHO, and not with the one that that correlates with."""
    scenario, rng = BY_NAME[name], np.random.default_rng([carrier.seed, 1])
    population, size = scenario.population("a"), sum(scenario.participants)
    data = mpt.simulate(
        scenario.model, population, participants=size, items=scenario.items, seed=carrier.seed
    )
    z = (ndtri(data.true_values) - _truth(name, "a")["mu"]) / SIGMA
    weight = RHO / (1 - RHO**2)
    x = weight * (z[scenario.effect] - RHO * z[scenario.null]).to_numpy()
    table = data.to_frame().assign(x=x + rng.normal(0, np.sqrt(1 - RHO * weight), size))
    estimator = mpt.LatentTrait(scenario.model)
    fit = _refit(carrier, estimator, table)
    sloped = _refit(carrier, replace(estimator, formulas=f"{scenario.null} ~ x"), table)
    if not (fit.converged and sloped.converged):
        return
    correlations, slopes = fit.covariate_correlations("x"), sloped.summary()
    for parameter, true in _tested(scenario):
        rows = {
            "covariate_correlations": (correlations.loc["x", parameter, "population"], RHO),
            "Covariate: slope": (slopes.loc["slope", f"{parameter} ~ x"], RHO * SIGMA),
            "Covariate: slope_std": (slopes.loc["slope_std", f"{parameter} ~ x"], RHO),
        }
        for output, (row, truth) in rows.items():
            yield covers(output, row, truth * true, parameter)
            yield excludes_zero(output, row, true=true)
    truths = data.true_values.stack()
    for own in (fit, *(_refit(fit, other) for other in _other_families(scenario.model))):
        people = own.participants().assign(truth=truths.to_numpy())
        covered = people["truth"].between(people["lower"], people["upper"]).mean()
        yield Outcome(f"{type(own.estimator).__name__}: participants", "coverage", covered)


def _other_families(model: mpt.Model) -> list[Any]:
    return [mpt.BetaMPT(model), mpt.NonHierarchical(model, pooling="none")]


def comparisons(fit: Any, name: str) -> Outcomes:
    """Each against the model in which the groups share one parameter."""
    evidence = fit.marginal_likelihood(progress=False).value
    tested = _tested(BY_NAME[name])
    nulls = {p: _refit(fit, replace(fit.estimator, equal_across_groups=p)) for p, _ in tested}
    for parameter, true in tested:
        if (null := nulls[parameter]).converged:
            # What bayes_factor computes, without bridging the full model twice.
            log_bf = evidence - null.marginal_likelihood(progress=False).value
            yield claims("bayes_factor > 3", log_bf > EVIDENCE, true=true)
            yield claims("bayes_factor < 1/3", log_bf < -EVIDENCE, true=not true)
            first = mpt.compare({"full": fit, "null": null}).index[0]
            yield claims("compare", first == "full", true=true)
            yield claims("equal_across_groups: check_fit", not null.check_fit(), true=true)


def items(carrier: Any, name: str) -> Outcomes:
    _, model, data, _ = crossed_workload(carrier.seed, participants=16, items=24)
    fit = _refit(carrier, mpt.LatentTrait(model, formulas="D + g ~ (1 | item)"), data)
    for quantity, truth in (("sigma", 0.5), ("item_sigma", 0.4)) if fit.converged else ():
        for parameter, row in fit.summary().loc[quantity].iterrows():
            yield covers(f"Crossed items: {quantity}", row, truth, parameter)


def _two_conditions(scenario: Scenario) -> mpt.Condition:
    """The groups' populations become conditions of the same participants."""
    pair = scenario.effect, scenario.null
    shared = [name for name in scenario.model.parameters if name not in pair]
    median = {name: scenario.medians[name] for name in shared}
    median |= {f"{p}_{level}": scenario.median(level)[p] for p in pair for level in GROUPS}
    rho = {(f"{p}_a", f"{p}_b"): RETEST for p in pair} | {
        (f"{pair[0]}_{one}", f"{pair[1]}_{other}"): RHO * (1 if one == other else RETEST)
        for one in GROUPS
        for other in GROUPS
    }
    return mpt.Condition(
        scenario.model.for_conditions(GROUPS, shared=shared),
        mpt.Population.latent_trait(median=median, sigma=SIGMA, rho=rho),
        participants=scenario.participants[1],
        items=scenario.items,
    )


def _experiments(scenario: Scenario) -> Iterator[Experiment]:
    model, condition, copies = scenario.model, scenario.condition, _two_conditions(scenario)
    carrier, groups = mpt.MaximumLikelihood(model), {"group": "group"}

    def from_beta(share: float) -> mpt.Condition:
        moments = {group: scenario.population(group).summary() for group in GROUPS}
        populations = {
            group: mpt.Population.beta(mean=dict(own["mean"]), sd=dict(share * own["sd"]))
            for group, own in moments.items()
        }
        return replace(condition, population=populations)

    # The costliest run in fewer scenarios.
    cases = [
        (condition, mpt.LatentTrait(model, **groups), trait, BY_NAME),
        (condition, mpt.BetaMPT(model, **groups), beta, BY_NAME),
        (from_beta(1), mpt.BetaMPT(model, **groups), beta_fits, ["unequal"]),
        (condition, mpt.NonHierarchical(model, **groups), pooled, BY_NAME),
        (from_beta(0), mpt.NonHierarchical(model, **groups), pooled_fits, ["small"]),
        (condition, mpt.NonHierarchical(model, pooling="none", **groups), unpooled, BY_NAME),
        (condition, mpt.LatentTrait(model, formulas=f"{scenario.null} ~ group"), between, BY_NAME),
        (copies, mpt.LatentTrait(copies.model), within, ["unequal", "sparse", "small"]),
        (condition, carrier, covariate, ["bound", "small"]),
        (condition, mpt.LatentTrait(model, **groups), comparisons, ["unequal"]),
        (condition, carrier, items, ["small"]),
    ]
    return (Experiment(scenario.name, *case) for *case, names in cases if scenario.name in names)


EXPERIMENTS = [experiment for scenario in SCENARIOS for experiment in _experiments(scenario)]
