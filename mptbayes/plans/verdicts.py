"""Apply each hypothesis's decision rule."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, cast

import numpy as np
import pandas as pd

from mptbayes.comparisons.bayes_factors import bayes_factor
from mptbayes.data.groups import group_name, group_or_only, two_groups
from mptbayes.data.identity import as_names
from mptbayes.data.sample import Sample
from mptbayes.dataset import Data
from mptbayes.errors import MPTError, quote, unknown
from mptbayes.estimators.bayesian_fit import BayesianFit
from mptbayes.estimators.estimator import Estimator
from mptbayes.estimators.factorial_fit import FactorialFit
from mptbayes.estimators.fit import Fit
from mptbayes.hypotheses.cells import Factors
from mptbayes.hypotheses.claims import Claim, Expression, parse_claim
from mptbayes.hypotheses.decisions import DecisionRule, HypothesisOptions, get_verdict
from mptbayes.hypotheses.effects import effect_named
from mptbayes.output.reports import phrases
from mptbayes.plans.schema import (
    Claimed,
    Correlation,
    Derived,
    Difference,
    Effect,
    Hypothesis,
    ModelComparison,
    Slope,
)
from mptbayes.posterior.quantities import pair_name

NO_VERDICT = "no verdict"


def _row(fit: BayesianFit, hypothesis: Difference | Correlation | Slope | Derived) -> pd.Series:
    resolve, level = fit.model.forest.resolve, hypothesis.level
    if isinstance(hypothesis, Difference):
        table = fit.difference(*hypothesis.groups, on=hypothesis.on, level=level)
        key = hypothesis.parameter
        key = key if key in fit.model.forest.named else resolve(key)
    else:
        if isinstance(hypothesis, Correlation):
            table = fit.correlations(scope="population", level=level)
            key = pair_name(
                *sorted(map(resolve, hypothesis.parameters), key=fit.model.parameters.index)
            )
        elif isinstance(hypothesis, Slope):
            table = fit.estimates("slope", level)[1]
            key = " ~ ".join(part.strip() for part in hypothesis.term.split("~"))
        else:
            table = fit.derive(value=hypothesis.expression, on=hypothesis.on, level=level)
            key = "value"
        if "group" in table.index.names:
            table = table.loc[group_or_only(fit._groups, hypothesis.group)]
    if key not in table.index:
        raise unknown("estimate", key, table.index)
    if (
        isinstance(hypothesis, Derived)
        and hypothesis.rule != "rope"
        and np.isnan(table.loc[key, "prob_positive"])
    ):
        raise MPTError(
            "a probability's credible interval never contains 0, so this test of"
            f" {quote(hypothesis.expression)} cannot fail. To ask whether a process is absent, use"
            ' kind = "bayes_factor" with restrictions.'
        )
    if table.loc[key, "sd"] == 0:
        raise MPTError("the model fixes this quantity, so the data cannot speak to it.")
    return table.loc[key]


def _by_interval(
    fit: BayesianFit, hypothesis: Difference | Correlation | Slope | Derived
) -> dict[str, Any]:
    row = _row(fit, hypothesis)
    low, high = hypothesis.rope or (0, 0)
    above, below = row["lower"] > high, row["upper"] < low
    supported, contradicted = {
        "positive": (above, below),
        "negative": (below, above),
        "excludes_zero": (above or below, False),
        "includes_zero": (False, above or below),
        "rope": (low <= row["lower"] and row["upper"] <= high, above or below),
    }[hypothesis.rule]
    rule = f"{100 * hypothesis.level:g}% BCI " + (
        f"within {hypothesis.rope}" if hypothesis.rope else hypothesis.rule.replace("_", " ")
    )
    outcome = get_verdict(supported, contradicted)
    found = {"verdict": outcome, "rule": rule, "estimate": row["mean"], **row[["lower", "upper"]]}
    name = "estimate" if isinstance(hypothesis, Derived) else hypothesis.kind
    size = fit._describe_size(row[["mean", "lower", "upper"]], hypothesis.level)
    found["evidence"] = f"{name} {size}"
    if hypothesis.rule == "includes_zero" and not contradicted:
        found["reason"] = "The rule is met, but that is no evidence of absence."
    return found


def _by_evidence(
    fit: BayesianFit, hypothesis: ModelComparison, sampling: Mapping[str, Any]
) -> dict[str, Any]:
    estimator, data = fit.estimator, fit.data
    if hypothesis.group is not None:
        if hypothesis.equal_across_groups or not fit.posterior.analysis.has_independent_groups:
            raise MPTError(
                "a test within one group cannot be combined with equal_across_groups,"
                " equal_variances, or items that the groups share."
            )
        groups = fit._groups
        people = groups[group_name(groups, hypothesis.group)]
        estimator, data = replace(estimator, group=None), Data(data.sample.of(people))
        fit = estimator.fit(data, seed=fit.seed, **sampling)
    formulas = fit.posterior.analysis.design.formulas
    null = estimator._restricted(hypothesis.restrictions, hypothesis.equal_across_groups, formulas)
    other, rule = null.fit(data, seed=fit.seed, **sampling), f"BF ≥ {hypothesis.threshold:g}"
    try:
        found = bayes_factor(fit, other, draws=hypothesis.draws, seed=fit.seed)
    except MPTError as error:
        return {"verdict": NO_VERDICT, "rule": rule, "reason": str(error), "evidence": ""}
    outcome = DecisionRule(hypothesis.threshold).decide_effect(found.log_bf, found.error)
    numbers = {"log_bf": found.log_bf, "error": found.error}
    compared = f"For {found.favoured}, against {found.against}."
    evidence = phrases.bayes_factor(found.log_bf, ("BF in favour", "BF against"))
    return {"verdict": outcome, "rule": rule, **numbers, "reason": compared, "evidence": evidence}


def _claim(factors: Factors, hypothesis: Claimed | Effect) -> Claim:
    if isinstance(hypothesis, Effect):
        return effect_named(factors, hypothesis.parameter, hypothesis.term).null
    return parse_claim(factors, [hypothesis.hypothesis])


def _by_test(fit: FactorialFit, hypothesis: Claimed | Effect) -> dict[str, Any]:
    if isinstance(hypothesis, Effect):
        effect = effect_named(fit._factors, hypothesis.parameter, hypothesis.term)
        return fit._judge_effect(effect, hypothesis.get_options())
    return fit._judge_claim(_claim(fit._factors, hypothesis), hypothesis.get_options())


def describe_hypothesis(hypothesis: Hypothesis) -> str:
    """Return its name with what it says."""
    words = hypothesis.claim.rstrip(".")
    if isinstance(hypothesis, Claimed):
        words = words or " and ".join(as_names(hypothesis.hypothesis))
    elif isinstance(hypothesis, Effect):
        words = words or f"an effect of {hypothesis.term} on {hypothesis.parameter}"
    return f"{hypothesis.name} ({words})" if words else hypothesis.name


def find_common_options(hypotheses: Sequence[Hypothesis]) -> HypothesisOptions:
    """Return the options of all registered tests, or the defaults if they differ."""
    options = {one.get_options() for one in hypotheses if isinstance(one, Claimed | Effect)}
    return options.pop() if len(options) == 1 else HypothesisOptions()


@contextmanager
def _named(hypothesis: Hypothesis) -> Iterator[None]:
    try:
        yield
    except MPTError as error:
        raise MPTError(f"Hypothesis {quote(hypothesis.name)}: {error}") from None


def check(estimator: Estimator, sample: Sample, hypotheses: Sequence[Hypothesis]) -> None:
    """Refuse, before any sampling, what names a parameter, group or level that is not there."""
    if not hypotheses:
        return
    factors, groups = estimator._factors(sample), sample.groups(estimator.group)
    for one in hypotheses:
        with _named(one):
            match one:
                case Claimed() | Effect():
                    _claim(factors, one)
                case Difference():
                    two_groups(groups, *one.groups)
                    factors.read(one.parameter)
                case Derived():
                    Expression.of(factors, one.expression)
                case Correlation():
                    list(map(sample.forest.resolve, one.parameters))
            if not isinstance(one, Claimed | Effect | Difference) and one.group is not None:
                group_name(groups, one.group)


def judge(fit: Fit, hypothesis: Hypothesis, sampling: Mapping[str, Any]) -> dict[str, Any]:
    with _named(hypothesis):
        if isinstance(hypothesis, Claimed | Effect):
            found = _by_test(cast(FactorialFit, fit), hypothesis)
        elif isinstance(hypothesis, ModelComparison):
            found = _by_evidence(cast(BayesianFit, fit), hypothesis, sampling)
        else:
            found = _by_interval(cast(BayesianFit, fit), hypothesis)
    return {"name": hypothesis.name, "claim": hypothesis.claim, **found}
