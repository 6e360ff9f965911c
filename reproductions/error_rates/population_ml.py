"""Error rates of `MarginalML` and `LatentClass`, on simulated data."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

import mptbayes as mpt
from reproductions.error_rates.harness import Experiment, Outcome, claims, covers, rejects
from reproductions.error_rates.maximum_likelihood import evaluate_verdicts
from reproductions.error_rates.scenarios import (
    GROUPS,
    PAIRS,
    RECOGNITION,
    RHO,
    SCENARIOS,
    SIGMA,
    UNEQUAL_SHIFT,
    UNEQUAL_VARIANCES,
    Scenario,
)

SHARED = {scenario.name: scenario for scenario in SCENARIOS}
# Uncorrelated populations of one group, with their SDs and participants.
WEAK = {"weak": ({"D": 0.15, "g": 0.15}, 40), "no spread": ({"D": 0.4, "g": 0.0}, 15)}
SKEWED = {"mean": {"D": 0.75, "g": 0.3}, "sd": 0.2}
# Class sizes, each parameter's values, participants by group, and items. The first parameter
# tells the classes apart. Group b's last parameter is higher by CLASS_SHIFT.
CLASSES = {
    "classes": (RECOGNITION, [0.6, 0.4], {"D": [0.5, 0.9], "g": [0.3, 0.5]}, (9, 25), 30),
    "pair classes": (
        PAIRS,
        [0.7, 0.3],
        {"c": [0.3, 0.7], "r": [0.5, 0.8], "u": [0.2, 0.5]},
        (20, 20),
        12,
    ),
}
CLASS_SHIFT = 0.2


def _truth(scenario: Scenario, group: str, on: str, label: str) -> float:
    if on == "rho":
        return RHO * (set(label.split(":")) == {scenario.effect, scenario.null})
    median = scenario.median(group)[label]
    population = scenario.population(group)
    mean, sd = (values[population.parameters.index(label)] for values in population.moments())
    by_name = {"theta_median": median, "mu": ndtri(median), "theta_mean": mean, "theta_sd": sd}
    return float(by_name.get(on, SIGMA))


def _intervals(
    output: str, table: pd.DataFrame, scenario: Scenario, on: str = "theta_mean"
) -> Iterator[Outcome]:
    for (group, label), row in table.iterrows():
        yield covers(output, row, _truth(scenario, group, on, label), f"{group} {label}")


def _differences(output: str, table: pd.DataFrame, truths: dict[str, float]) -> Iterator[Outcome]:
    for label, row in table.iterrows():
        yield covers(output, row, truths[label], label)
        yield rejects(output, row["p"], true=abs(truths[label]) > 1e-9, label=label)


def _group_differences(
    output: str, table: pd.DataFrame, scenario: Scenario, on: str = "theta_mean"
) -> Iterator[Outcome]:
    truths = {
        label: _truth(scenario, "a", on, label) - _truth(scenario, "b", on, label)
        for label in table.index
    }
    return _differences(output, table, truths)


def _fit_tests(name: str, fit: Any, *, misfits: bool) -> Iterator[Outcome]:
    if fit.converged:
        check = fit.check_fit()
        yield claims(f"{name}.check_fit", not check.passed, true=misfits)
        for key, p in check.table["p"].items():
            statistic = key[-1] if isinstance(key, tuple) else key
            yield rejects(f"{name}.check_fit: {statistic}", p, true=misfits, label=str(key))


def _refit(fit: Any, **changes: Any) -> Any:
    return replace(fit.estimator, **changes).fit(fit.data, seed=fit.seed, progress=False)


def _ratio_test(what: str, restricted: Any, full: Any, *, true: bool) -> Outcome:
    p = np.nan
    with suppress(mpt.MPTError):  # a fit that has not converged is refused
        p = mpt.likelihood_ratio_test(restricted, full).p_value
    return rejects(f"likelihood_ratio_test: {what}", p, true=true)


def marginal(fit: Any, name: str) -> Iterator[Outcome]:
    scenario = SHARED[name]
    # The cheapest scenario also takes the quantities that follow from the others.
    further = ("theta_median", "theta_sd", "mu") * (name == "unequal")
    for on in ("theta_mean", "sigma", "rho", *further):
        yield from _intervals(f"MarginalML.summary: {on}", fit.summary(on=on), scenario, on)
    for on in ("theta_median", *("theta_mean", "sigma", "rho") * bool(further)):
        table = fit.difference(*GROUPS, on=on)
        yield from _group_differences(f"MarginalML.difference: {on}", table, scenario, on)
    for on in ("theta_mean", "sigma", "rho"):
        table = fit.summary(on=on, intervals="closed_form")
        yield from _intervals(f"MarginalML, closed form: {on}", table, scenario, on)
    table = fit.difference(*GROUPS, on="theta_mean", intervals="closed_form")
    yield from _group_differences("MarginalML, closed form: difference", table, scenario)

    yield from _fit_tests("MarginalML", fit, misfits=False)


def restrictions(fit: Any, name: str) -> Iterator[Outcome]:
    scenario = SHARED[name]
    for parameter, true in ((scenario.null, False), (scenario.effect, True)):
        equal = _refit(fit, equal_across_groups=parameter)
        yield _ratio_test("equal means", equal, fit, true=true)
        if equal.converged:
            failed = not equal.check_fit().passed
            yield claims("MarginalML.check_fit: equal means", failed, true=true)
    yield _ratio_test("correlations", _refit(fit, correlated=False), fit, true=True)


def misfit(fit: Any, name: str) -> Iterator[Outcome]:
    """The model fixes a parameter at 1/2, where people differ about a median of 0.35."""
    yield from _fit_tests("MarginalML", fit, misfits=True)


def predictors(fit: Any, name: str) -> Iterator[Outcome]:
    """The groups as a factor, and as a predictor with the values 0 and 1."""
    scenario, frame = SHARED[name], fit.data.to_frame()
    for label, row in fit.summary(on="factor_effect").iterrows():
        truth = scenario.shift / 2 * (label.split()[0] == scenario.effect)
        yield covers(
            "MarginalML.summary: factor_effect", row, truth * (-1) ** ("[a]" in label), label
        )
    yield _ratio_test("equal variances", _refit(fit, equal_variances=True), fit, true=False)
    frame["x"] = 1.0 * (frame["group"] == "b")
    fit = replace(fit.estimator, formulas=f"{scenario.null} ~ x").fit(frame, progress=False)
    for on in ("slope", "slope_std") * fit.converged:
        for label, row in fit.summary(on=on).iterrows():
            truth = scenario.shift * (label.split()[0] == scenario.effect)
            if on == "slope_std":
                truth /= np.hypot(truth, SIGMA / frame["x"].std())
            yield covers(f"MarginalML.summary: {on}", row, truth, label)
    for parameter, true in ((scenario.null, False), (scenario.effect, True)):
        without = _refit(
            fit, formulas=[f"{p} ~ {1 if p == parameter else 'x'}" for p in fit.model.parameters]
        )
        yield _ratio_test("slope", without, fit, true=true)


def evaluate_cell_variances(fit: Any, name: str) -> Iterator[Outcome]:
    """The groups are a factor in a formula, and have unequal SDs."""
    family, populations = "MarginalML, formula", UNEQUAL_VARIANCES[name].population
    yield from evaluate_verdicts(fit, family)
    yield from evaluate_verdicts(_as_classes(fit), "LatentClass")
    yield claims(f"{family}: check_fit", not fit.check_fit(bootstrap=200), true=False)
    if len(populations) > 2:
        # A covariate without an effect, whose slope all cells share.
        frame = fit.data.to_frame()
        frame["x"] = np.random.default_rng(fit.seed).normal(size=len(frame))
        sloped = replace(fit.estimator, formulas="D ~ group + x").fit(frame, progress=False)
        p = sloped.test("D[x=1] = D[x=0]").p_value if sloped.converged else np.nan
        yield rejects(f"{family}: test of a shared slope", p, true=False)
        return
    for (parameter, _), row in fit.effects().iterrows():
        yield covers(f"{family}: effects", row, UNEQUAL_SHIFT * (parameter == "g"), parameter)
    for label, row in fit.summary(on="cell_sigma").iterrows():
        yield covers(f"{family}: cell_sigma", row, populations[label[2:-1]].sigma[0], label)
    equal = _refit(fit, equal_variances=True)
    yield _ratio_test("equal variances", equal, fit, true=True)
    yield claims(f"{family}: check_fit", not equal.check_fit(bootstrap=200), true=True)


def weak_spreads(fit: Any, name: str) -> Iterator[Outcome]:
    sigma = WEAK[name][0]
    for label, row in fit.summary(on="sigma").iterrows():
        yield covers("MarginalML.summary: sigma", row, sigma[label], label)
    if sigma["g"]:
        yield covers("MarginalML.summary: rho", fit.summary(on="rho").iloc[0], 0)
    yield _ratio_test("correlations", _refit(fit, correlated=False), fit, true=False)
    for parameter in ("D", "g"):
        yield _ratio_test("common", _refit(fit, common=parameter), fit, true=sigma[parameter] > 0)


def skewed(fit: Any, name: str) -> Iterator[Outcome]:
    """Beta populations, which neither model describes."""
    for kind, own in (("MarginalML", fit), ("LatentClass", _as_classes(fit))):
        on = ": theta_mean" * (own is fit)
        for (group, label), row in own.summary().iterrows():
            yield covers(f"{kind}.summary{on}", row, SKEWED["mean"][label], f"{group} {label}")
        table = own.difference(*GROUPS, **({"on": "theta_mean"} if own is fit else {}))
        yield from _differences(f"{kind}.difference{on}", table, dict.fromkeys(table.index, 0))


def _as_classes(fit: Any) -> Any:
    return mpt.LatentClass(fit.model, group="group").fit(fit.data, seed=fit.seed, progress=False)


def continuous(fit: Any, name: str) -> Iterator[Outcome]:
    yield from _intervals("LatentClass.summary", fit.summary(), SHARED[name])
    yield from _group_differences("LatentClass.difference", fit.difference(*GROUPS), SHARED[name])


def _class_values(name: str, group: str) -> dict[str, Any]:
    values = {label: np.array(row) for label, row in CLASSES[name][2].items()}
    last = list(values)[-1]
    return values | {last: values[last] + CLASS_SHIFT * GROUPS.index(group)}


def classes(fit: Any, name: str) -> Iterator[Outcome]:
    sizes, means, table = CLASSES[name][1], {}, fit.classes()
    summary = fit.summary()
    for group in GROUPS:
        values = _class_values(name, group)
        means[group] = {label: row @ sizes for label, row in values.items()}
        for label, row in summary.loc[group].iterrows():
            yield covers("LatentClass.summary", row, means[group][label], f"{group} {label}")
        first = table.loc[group, "estimate"].xs(next(iter(values)), level="parameter")
        for true_class, found in enumerate(first.sort_values().index):
            for label, row in table.loc[group, found].iterrows():
                truth = values.get(label, sizes)[true_class]
                yield covers("LatentClass.classes", row, truth, f"{group} {true_class} {label}")
    truths = {label: means["a"][label] - means["b"][label] for label in means["a"]}
    yield from _differences("LatentClass.difference", fit.difference(*GROUPS), truths)
    yield from _fit_tests("LatentClass", fit, misfits=False)
    # One class misses the covariances, and a parameter that is fixed too low the means.
    fixed = fit.model.restrict(f"{fit.model.parameters[-1]} = 0.1")
    for statistic, wrong in (("T2", _refit(fit, classes=1)), ("T1", _refit(fit, model=fixed))):
        for found in _fit_tests("LatentClass", wrong, misfits=True):
            if found.output.endswith((statistic, "check_fit")):
                yield found


def number_of_classes(fit: Any, name: str) -> Iterator[Outcome]:
    table = fit.compare_classes()
    for count, true in ((2, True), (3, False)):
        yield rejects("compare_classes: p", table.loc[count, "p"], true=true)
        yield claims("compare_classes: BIC", table["bic"].idxmin() == count, true=true)


def _class_condition(name: str, groups: tuple[str, ...]) -> mpt.Condition:
    model, sizes, _, participants, items = CLASSES[name]
    populations = {
        group: mpt.Population.latent_class(sizes=sizes, values=_class_values(name, group))
        for group in groups
    }
    people = {group: participants[GROUPS.index(group)] for group in groups}
    return mpt.Condition(model, populations, participants=people, items=items)


def _experiments() -> Iterator[Experiment]:
    for name, scenario in SHARED.items():
        model, condition = scenario.model, scenario.condition
        yield Experiment(name, condition, mpt.MarginalML(model, group="group"), marginal)
        yield Experiment(name, condition, mpt.LatentClass(model, group="group"), continuous)
        if name == "unequal":
            by_formula = mpt.MarginalML(model, formulas=f"{scenario.null} ~ group")
            yield Experiment(name, condition, by_formula, predictors)
            yield Experiment(name, condition, mpt.MarginalML(model, group="group"), restrictions)
        if name in ("unequal", "sparse"):
            wrong = model.restrict(f"{scenario.effect} = 0.5")
            yield Experiment(name, condition, mpt.MarginalML(wrong, group="group"), misfit)
    for name, condition in UNEQUAL_VARIANCES.items():
        by_formula = mpt.MarginalML(RECOGNITION, formulas="D ~ group")
        replications = 200 if name == "patients" else 80
        yield Experiment(name, condition, by_formula, evaluate_cell_variances, replications)
    for name, (sigma, participants) in WEAK.items():
        population = mpt.Population.latent_trait(median={"D": 0.6, "g": 0.5}, sigma=sigma)
        condition = mpt.Condition(RECOGNITION, population, participants=participants, items=30)
        yield Experiment(name, condition, mpt.MarginalML(RECOGNITION), weak_spreads)
    populations = dict.fromkeys(GROUPS, mpt.Population.beta(**SKEWED))
    condition = mpt.Condition(RECOGNITION, populations, participants={"a": 9, "b": 40}, items=30)
    yield Experiment("beta", condition, mpt.MarginalML(RECOGNITION, group="group"), skewed)
    for name, (model, *_) in CLASSES.items():
        two = mpt.LatentClass(model, group="group")
        yield Experiment(name, _class_condition(name, GROUPS), two, classes)
    three = mpt.LatentClass(RECOGNITION, classes=3)
    yield Experiment("classes", _class_condition("classes", GROUPS[1:]), three, number_of_classes)


EXPERIMENTS = list(_experiments())
