"""What a study records from each fit."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
import pandas as pd

from mptbayes.data.identity import Names, as_names
from mptbayes.data.sample import Sample
from mptbayes.errors import MPTError, fraction, listing, unknown
from mptbayes.estimators.estimator import Estimator
from mptbayes.estimators.factorial_fit import FactorialFit
from mptbayes.estimators.fit import Fit
from mptbayes.hypotheses.claims import Hypotheses, as_texts
from mptbayes.hypotheses.decisions import (
    DEFAULT_THRESHOLD,
    DecisionRule,
    EffectScale,
    HypothesisOptions,
)
from mptbayes.hypotheses.effects import claim_or_effect
from mptbayes.studies.experiments import Experiment
from mptbayes.studies.outcomes import VALUES

type Row = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Statistic:
    @property
    def label(self) -> str:
        """What the results call it where it raised an error."""
        return type(self).__name__

    def rows(self, fit: Fit, experiment: Experiment) -> Iterator[Row]:
        raise NotImplementedError

    def judged(self, default: str) -> list[str]:
        """The Bayesian quantities whose convergence matters here. Empty stands for all."""
        return []

    def check(self, estimator: Estimator, sample: Sample) -> None:
        """Raise what every replication would."""


@dataclass(frozen=True, kw_only=True)
class _OfQuantity(Statistic):
    on: str | None = None
    parameters: Names = None
    level: float = 0.95

    def __post_init__(self) -> None:
        fraction("level", self.level)

    def judged(self, default: str) -> list[str]:
        on = self.on or default
        return [f"{on} {name}" for name in as_names(self.parameters)] or [on]

    def chosen(self, table: pd.DataFrame) -> pd.DataFrame:
        names = table.index.get_level_values("parameter")
        for name in set(as_names(self.parameters)) - set(names):
            raise unknown("parameter", name, names.unique())
        return table[names.isin(as_names(self.parameters) or names)]


def _values(row: Any) -> Row:
    """Bayesian tables call the estimate and its error `mean` and `sd`."""
    named = row.rename({"mean": "estimate", "sd": "se"})
    return {name: named[name] for name in VALUES if name in named}


@dataclass(frozen=True, kw_only=True)
class Estimates(_OfQuantity):
    """Each group's estimates of the quantity `on`: by default `theta_median`, or else `theta_mean`.

    `intervals=False` lets pooled maximum likelihood run in batches, at microseconds a fit.

    Example:
    >>> statistics = [mpt.Estimates(parameters="D")]  # for mpt.Study
    """

    intervals: bool = True

    def rows(self, fit: Fit, experiment: Experiment) -> Iterator[Row]:
        on, table = fit.estimates(self.on, self.level)
        for key, row in self.chosen(table).iterrows():
            group, parameter = key if isinstance(key, tuple) else (None, key)
            names = {"statistic": on, "group": group, "parameter": parameter}
            yield {**names, "true": experiment.truth(group, on, parameter), **_values(row)}


@dataclass(frozen=True)
class Differences(_OfQuantity):
    """The first group minus the second. One is significant if its interval excludes 0.

    Example:
    >>> statistics = [mpt.Differences("young", "old", parameters="D")]  # for mpt.Study
    """

    first: str
    second: str

    def rows(self, fit: Fit, experiment: Experiment) -> Iterator[Row]:
        on, table = fit._differences(self.first, self.second, self.on, self.level, self.parameters)
        for parameter, row in self.chosen(table).iterrows():
            true = experiment.truth(str(self.first), on, parameter) - experiment.truth(
                str(self.second), on, parameter
            )
            significant = (
                float(row["lower"] > 0 or row["upper"] < 0) if np.isfinite(row["lower"]) else np.nan
            )
            names = {
                "statistic": f"difference in {on}",
                "group": f"{self.first} - {self.second}",
                "parameter": parameter,
            }
            yield {**names, "true": true, "significant": significant, **_values(row)}


@dataclass(frozen=True, kw_only=True)
class FitTests(Statistic):
    """Each p of `check_fit(**options)`. One is significant below `alpha`.

    Example:
    >>> statistics = [mpt.FitTests(alpha=0.01)]  # for mpt.Study
    """

    alpha: float = 0.05
    options: Mapping[str, Any] | None = None

    def rows(self, fit: Fit, experiment: Experiment) -> Iterator[Row]:
        table = fit.check_fit(**(self.options or {})).table
        for key, row in table.iterrows():
            for column in [name for name in table if name == "p" or name.startswith("p_")]:
                significant = np.nan if pd.isna(row[column]) else float(row[column] < self.alpha)
                group = " ".join(key) if isinstance(key, tuple) else key
                found = {"estimate": row.iloc[0], "p": row[column], "significant": significant}
                yield {"statistic": f"fit {column}", "group": group, **found}


@dataclass(frozen=True)
class Hypothesis(Statistic):
    """A hypothesis as for `fit.test`, or an effect such as "D ~ group:depth".

    An order or an interval is significant where it is supported: by a posterior probability of at
    least `level`, or by rejecting its opposite at 1 - `level`. An equality is significant where it
    is rejected, and an effect where it is found: by a Bayes factor of `threshold`, or by that p.
    A further row counts a Bayes factor's support for the null. The verdict is that of `fit.test`,
    with the same options.

    Example:
    >>> statistics = [mpt.Hypothesis("D[young] > D[old]")]  # for mpt.Study
    """

    text: Hypotheses
    _: KW_ONLY
    level: float = 0.95
    threshold: float = DEFAULT_THRESHOLD
    null_threshold: float | None = None
    effect_scale: EffectScale | None = None

    def __post_init__(self) -> None:
        self._get_options()

    def _get_options(self) -> HypothesisOptions:
        rule = DecisionRule(self.threshold, self.null_threshold, self.level)
        return HypothesisOptions(rule, self.effect_scale, is_reported=False)

    @property
    def label(self) -> str:
        return " and ".join(as_texts([self.text]))

    def judged(self, default: str) -> list[str]:
        return [default, "slope", "factor_effect"]

    def check(self, estimator: Estimator, sample: Sample) -> None:
        claim_or_effect(estimator._factors(sample), self.text)

    def rows(self, fit: Fit, experiment: Experiment) -> Iterator[Row]:
        if not isinstance(fit, FactorialFit):
            raise MPTError(f"A {type(fit).__name__} cannot test hypotheses.")
        claim = claim_or_effect(fit._factors, self.text)
        found = fit._decide(claim, self._get_options())
        significant = found.verdict == ("supported" if claim.ordinal else "contradicted")
        p = found.numbers.get("p_opposite", found.numbers.get("p", np.nan))
        row = {"statistic": self.label, "significant": float(significant), "p": p}
        if len(claim.written) == 1:
            difference = claim.written[0].difference
            on = "theta_median" if fit.estimator._has_medians else "theta_mean"
            row |= _values(fit._estimated([difference], self.level).iloc[0])
            row["true"] = float(difference(experiment.true_cells(fit._factors, on))[0])
        yield row
        if "log_bf" in found.numbers and not claim.ordinal:
            yield {
                "statistic": f"{self.label}: for the null",
                "significant": float(found.verdict == "supported"),
            }


@dataclass(frozen=True)
class Custom(Statistic):
    """A user's function of the fit. It gives a number, a bool, or a dictionary of columns."""

    name: str
    function: Callable[[Any], Any]

    @property
    def label(self) -> str:
        return self.name

    def rows(self, fit: Fit, experiment: Experiment) -> Iterator[Row]:
        value = self.function(fit)
        if isinstance(value, bool | np.bool_):
            value = {"estimate": value, "significant": value}
        columns = value if isinstance(value, Mapping) else {"estimate": value}
        if foreign := columns.keys() - set(VALUES):
            raise MPTError(
                f"The statistic {self.name!r} gave {listing(foreign)}. Use {listing(VALUES)}."
            )
        yield {"statistic": self.name, **{name: float(number) for name, number in columns.items()}}
