"""The result of `MaximumLikelihood`."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from functools import cached_property, partial
from numbers import Real
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd
from scipy import special

from mptbayes.data.groups import in_group, two_groups
from mptbayes.data.identity import Names, as_names
from mptbayes.display import Check, results, row_names
from mptbayes.engines.maximum_likelihood.analysis import Maximum
from mptbayes.engines.maximum_likelihood.cells import PooledCells
from mptbayes.engines.maximum_likelihood.goodness import goodness, needs_bootstrap
from mptbayes.engines.maximum_likelihood.maximum import tied_maxima
from mptbayes.engines.maximum_likelihood.significance import SignificanceTest
from mptbayes.engines.maximum_likelihood.testing import chi_square_p, decisive_p
from mptbayes.engines.maximum_likelihood.wald import NormalEstimates
from mptbayes.errors import MPTError, counted, listing, one_of, quote, whole_number
from mptbayes.estimators.frequentist_fit import FrequentistFit, find_restrictions, unidentified_note
from mptbayes.estimators.hypothesis_test import HypothesisTest
from mptbayes.hypotheses.cells import Values
from mptbayes.hypotheses.claims import Claim, Function, parse_claim
from mptbayes.hypotheses.decisions import DecisionRule
from mptbayes.model import Model, Rules
from mptbayes.output.reports.phrases import probability
from mptbayes.progress import lasting
from mptbayes.trees.forest import Forest
from mptbayes.trees.program import Floats

if TYPE_CHECKING:
    import xarray as xr

    from mptbayes.engines.maximum_likelihood.complexity import FIA
    from mptbayes.estimators.design_plots import MaximumLikelihoodPlots
    from mptbayes.estimators.maximum_likelihood import MaximumLikelihood

ALPHA = 0.05

type Intervals = Literal["profile", "bootstrap", "wald"]


@dataclass(frozen=True, repr=False, eq=False)
class GoodnessCheck(Check):
    """Without pooling, `participants` has each one's test, and its p after Holm's adjustment."""

    participants: pd.DataFrame | None


@dataclass(frozen=True, repr=False, eq=False)
class MaximumLikelihoodFit(FrequentistFit):
    """Estimates, tests and information criteria."""

    estimator: "MaximumLikelihood"
    _: KW_ONLY
    _maximum: Maximum

    def _problems(self) -> list[str]:
        problem = (
            "the best maximum did not repeat. Fit again with more starts=, or restrict the model."
        )
        return [] if self._maximum.solution.converged.all() else [problem]

    @property
    def log_likelihood(self) -> float:
        """Without the multinomial coefficients."""
        return self._maximum.solution.log_likelihood

    @property
    def n_parameters(self) -> int:
        """Over all groups or participants."""
        return self._maximum.solution.n_parameters

    @property
    def g2(self) -> float:
        """G² against the saturated model, summed over groups or participants."""
        return float(self._maximum.solution.g2.sum())

    @property
    def df(self) -> int:
        """The degrees of freedom of `g2`."""
        return int(self._maximum.solution.df.sum())

    @property
    @lasting
    def p_value(self) -> float:
        """The overall p of `check_fit()`. With `errors="multinomial"` it comes from χ²."""
        if self.estimator.errors == "multinomial" and not self.model.forest.restricting:
            return float(chi_square_p(self.g2, self.df))
        table = self.check_fit().table
        return float(table[decisive_p(table)].iloc[-1])

    @property
    def errors(self) -> str:
        """The kind of standard errors in use: "clustered" or "multinomial"."""
        return "multinomial" if self._maximum.clusters is None else "clustered"

    def _estimates(self, level: float, intervals: Intervals, samples: int) -> pd.DataFrame:
        values = self._maximum.estimates(
            level, intervals, whole_number("samples", samples, 2), self._rng(None)
        )
        return self._maximum.table(values)

    def summary(
        self, *, level: float = 0.95, intervals: Intervals = "profile", samples: int = 1000
    ) -> pd.DataFrame:
        """Estimates by (group and) parameter. Without pooling, the participants' averages.

        `intervals` come from the profile likelihood, a bootstrap of `samples`, or Wald's formula
        cut to [0, 1]. All follow the kind of errors.
        """
        pooled, people = self._maximum.pooled, len(self.data)
        table = (
            self._estimates(level, intervals, samples) if pooled else self._maximum.averages(level)
        )
        title = (
            f"Maximum likelihood for {counted(people, 'participant')},"
            f" {'pooled' if pooled else 'each alone'}, from {self.data.sample.source}."
        )
        if pooled:
            errors = "clustered by participant" if self.errors == "clustered" else "multinomial"
            notes = [f"Standard errors and {100 * level:g}% {intervals} intervals are {errors}."]
            if self.errors == "multinomial" and people > 1:
                notes[0] += " They are too small if participants differ."
            if unidentified := unidentified_note(table):
                notes += [unidentified, *self._ties()]
            if len(bound := table.index[self._on_bound(table["estimate"])]):
                notes.append(
                    "On a bound, where the standard error means little:"
                    f" {listing(row_names(bound))}."
                )
        else:
            notes = [
                "Means over the participants whose data identify the parameter, with"
                f" {100 * level:g}% t intervals. Leaving the others out, and having few trials"
                " each, can bias them."
            ]
            if not self._maximum.textbook:
                notes.append("Each interval is extended by the bias that a bootstrap finds.")
        notes.append(f"G²({self.df}) = {self.g2:.3f}; {self._criteria()}")
        return self._results(table, title, notes=notes)

    def _on_bound(self, estimates: pd.Series) -> list[bool]:
        links = map(self.model.forest.link, estimates.index.get_level_values("parameter"))
        return [
            one in (link.lowest, link.highest) for one, link in zip(estimates, links, strict=True)
        ]

    def _ties(self) -> list[str]:
        solution, notes = self._maximum.solution, []
        forest, places = solution.forest, [None] if self._maximum.shared else self._maximum.groups
        for group, counts in zip(places, solution.counts, strict=True):
            if len(maxima := tied_maxima(forest, counts)) > 1:
                values = {name: forest.value_of(name, maxima) for name in forest.named}
                apart = {name: own for name, own in values.items() if np.ptp(own) > 1e-3}
                points = sorted(
                    ", ".join(f"{name} = {own[k]:.3f}" for name, own in apart.items())
                    for k in range(len(maxima))
                )
                notes.append(
                    f"The model is not globally identified{in_group(group)}: {len(maxima)} maxima"
                    f" are equally high ({'; '.join(points[:6])}). An order restriction can choose"
                    " between them."
                )
        return notes

    def participants(
        self, *, level: float = 0.95, intervals: Intervals = "profile", samples: int = 200
    ) -> pd.DataFrame:
        """Each participant's estimates. One that their data cannot identify is NaN."""
        if self._maximum.pooled:
            raise MPTError(
                "A pooled fit has no estimates for participants. Fit with pooling='none'."
            )
        title = f"Participants' estimates, with {100 * level:g}% {intervals} intervals."
        return self._results(self._estimates(level, intervals, samples), title)

    def difference(
        self,
        first: object,
        second: object,
        *,
        level: float = 0.95,
        intervals: Literal["profile", "wald"] = "profile",
    ) -> pd.DataFrame:
        """The first group minus the second, by parameter, with the two-sided p of `test`.

        For a pooled fit, `intervals="wald"` gives a t or z test instead, from each group's errors.
        """
        one_of("intervals", intervals, "profile", "wald")
        forest = self.model.forest
        if intervals == "profile" or not self._maximum.pooled:
            return self._compare_groups(first, second, forest.named, level)
        table = self._maximum.difference(*two_groups(self._groups, first, second), level)
        # Those differences are of θ, which is not what a positive or real parameter shows.
        if linked := [forest.parameters[k] for k in forest.linked]:
            table.loc[linked] = self._compare_groups(first, second, linked, level)[table.columns]
        title = f"{quote(first)} minus {quote(second)}, with {100 * level:g}% intervals."
        return self._results(table, title, notes=["p is from a Wald test, unlike that of .test()."])

    def _differences(
        self, first: object, second: object, on: str | None, level: float, parameters: Names = None
    ) -> tuple[str, pd.DataFrame]:
        one_of("on", on, None, "theta_mean")
        names = self.model.forest.named
        # With an unknown name, all rows are returned for the caller's error message.
        if (requested := set(as_names(parameters))) and requested <= set(names):
            names = tuple(name for name in names if name in requested)
        return "theta_mean", self._compare_groups(first, second, names, level)

    def check_fit(
        self,
        *,
        power: float = 0.0,
        bootstrap: int | None = None,
        zero_correction: float = 0.0,
        seed: int | None = None,
    ) -> GoodnessCheck:
        """The test of fit, by group and overall. Without pooling the statistics are summed.

        `power` is λ of the power-divergence family: 0 gives G², 1 Pearson's X². `bootstrap` is a
        number of parametric samples, by default 500 where χ² does not apply. `zero_correction` is
        added to all cells of a data set that has an empty one.
        """
        pooled = self._maximum.pooled
        usual = 500 if needs_bootstrap(self._maximum) and not power else 0
        samples = whole_number("bootstrap", usual if bootstrap is None else bootstrap, 0)
        if not all(isinstance(value, Real) for value in (power, zero_correction)):
            raise MPTError("power and zero_correction must be numbers, such as 2 / 3 and 0.1.")
        if (samples and power) or not 0 <= zero_correction <= 1:
            raise MPTError(
                "The bootstrap is for G² (power=0), and zero_correction must be from 0 to 1."
            )
        table, rows = goodness(self._maximum, power, samples, zero_correction, self._rng(seed))
        decisive = decisive_p(table)
        # One test decides, since the chance of a false alarm would grow with the groups.
        p, doubtful = table[decisive].iloc[-1], table.index[:-1][table[decisive][:-1] < ALPHA]
        failed = bool(p < ALPHA)
        sentence = (
            f"The model misfits: overall, {decisive} < {ALPHA}."
            if failed
            else f"No misfit was detected: overall, {decisive} is at least {ALPHA}."
        )
        if len(doubtful):
            sentence += f" Taken alone, it is below {ALPHA} for {listing(doubtful)}."
        if np.isnan(p):
            # However many bounds are broken, they cannot give more df than there are cells.
            failed = bool(chi_square_p(self.g2, self._maximum.solution.rows.size) < ALPHA)
            sentence = (
                "The model misfits: it has no degrees of freedom, but the data break its bounds."
                if failed
                else "The model has as many parameters as the data have free cells, so its fit"
                " cannot be tested."
            )
        name = {0.0: "G²", 1.0: "Pearson's X²"}.get(
            power, f"the power divergence with λ = {power:g}"
        )
        source = (
            f"{decisive}. p_chi_square is the textbook's" if "p_chi_square" in table else "from χ²"
        )
        notes = [
            f"The statistic is {name}{'' if pooled else ', summed over participants'}, and p is"
            f" {source}."
        ]
        if "p_clustered" in table:
            notes.append(
                "p_clustered allows for differences between participants, which the others do not."
            )
        if "p_double" in table:
            notes.append("p_double is p_bootstrap without the bias that sparse counts give it.")
        people = (
            None
            if pooled
            else results(rows.set_index(pd.Index(self.data.participants, name="participant")))
        )
        return GoodnessCheck(not failed, results(table, notes=notes), sentence, people)

    def test(
        self,
        *restrictions: Rules,
        equal_across_groups: Names = (),
        level: float = 0.95,
        scope: Literal["population", "participants"] | None = None,
        bootstrap: int | None = None,
        seed: int | None = None,
    ) -> HypothesisTest:
        """Test hypotheses jointly against this model: `fit.test("d = 0")`,
        `fit.test("d[young] > d[old]")`, `fit.test(equal_across_groups="d")`.

        The `verdict` needs a p below 1 - `level`. An order is tested one-sided, and an equality can
        only be contradicted. Without pooling, hypotheses are about the participants' means, unless
        `scope="participants"` or `bootstrap` asks whether a restriction holds for every one.
        """
        one_of("scope", scope, None, "population", "participants")
        samples = None if bootstrap is None else whole_number("bootstrap", bootstrap, 1)
        names, rule = as_names(equal_across_groups), DecisionRule(level=level)
        if self._maximum.pooled and scope == "participants":
            raise MPTError("scope='participants' needs a fit with pooling='none'.")
        if names and not self.estimator.group:
            raise MPTError("equal_across_groups needs a fit with group=.")
        forest: Forest | MPTError
        try:
            forest = Model(self._maximum.sample.forest).restrict(*restrictions).forest
        except MPTError as error:
            if scope == "participants":
                raise
            forest = error
        has_means = min(map(len, self._groups.values())) > 1
        if scope is None and isinstance(forest, Forest) and not self._maximum.pooled:
            scope = "participants" if samples or not has_means else "population"
        try:
            if scope != "participants":
                ties = [self._tie(name) for name in names]
                claim = parse_claim(self._factors, [*restrictions, *ties])  # type: ignore[list-item]
                test_null = partial(self._test_null, samples=samples, seed=seed)
                return self._test_claim(claim, rule, test_null)
        except MPTError:
            # A file of restrictions, or one that adds a parameter, is no claim about cells.
            if isinstance(forest, MPTError) and "[" in str(restrictions).strip("([,])"):
                raise
        if isinstance(forest, MPTError):
            raise forest
        rules = [*map(str, restrictions), *(f"the groups share {name}" for name in names)]
        whom = "" if self._maximum.pooled else " for every participant"
        where = " in each group" if self.estimator.group and restrictions else ""
        test = self._nested(forest, names, samples, seed)
        return self._build_result(test, rule, f"{' and '.join(rules)}{whom}{where}")

    def _tie(self, name: str) -> str:
        """Return the hypothesis that a parameter is equal in all groups."""
        settings = (
            ", ".join(f"`{c}`={json.dumps(level, ensure_ascii=False)}" for c, level in one.items())
            for one in self._factors.group_levels
        )
        return " = ".join(f"{name}[{setting}]" for setting in settings)

    def _nested(
        self, forest: Forest, equal_across_groups: Names, samples: int | None, seed: int | None
    ) -> SignificanceTest:
        asked = [
            forest.resolve(name, "equal_across_groups") for name in as_names(equal_across_groups)
        ]
        if asked and not (self._maximum.pooled and self.estimator.group):
            raise MPTError("equal_across_groups needs a pooled fit with group=.")
        aliases = dict(forest.restricted)
        kept = {*asked, *(aliases.get(name, name) for name in self.estimator._shared)}
        if not kept.isdisjoint(forest.defined):
            raise MPTError(
                "A parameter that the groups share cannot be ordered here. Fit the ordered model"
                " itself."
            )
        shared = tuple(name for name in forest.parameters if name in kept)
        return self._maximum.nested(forest, shared, samples, self._rng(seed))

    @property
    def _averages(self) -> str:
        return "pooled parameters" if self._maximum.pooled else "means of participants' estimates"

    @cached_property
    def _cells(self) -> PooledCells:
        return PooledCells(self._maximum, self._factors, tuple(range(len(self._groups))))

    @cached_property
    def _normal(self) -> NormalEstimates:
        return self._normal_means(self._maximum.mean_estimates(), not self._textbook)

    def _estimated(self, functions: Sequence[Function], level: float) -> pd.DataFrame:
        return (self._cells if self._maximum.pooled else self._normal).estimated(functions, level)

    @property
    def _fitted_values(self) -> Values:
        return (self._cells if self._maximum.pooled else self._normal).fitted_values

    def _test_null(
        self, claim: Claim, samples: int | None = None, seed: int | None = None
    ) -> SignificanceTest:
        pooled, comparisons = self._maximum.pooled, (*claim.tested, *claim.on_bounds)
        if pooled and not all(self._cells.is_identified(one.difference) for one in comparisons):
            return SignificanceTest.from_unidentified(len(comparisons))
        # A mean is on a bound only if every participant is.
        is_about_everyone = bool(claim.on_bounds) and not claim.tested
        if (pooled or is_about_everyone) and (rules := find_restrictions(claim)):
            # Groups that are fitted apart need fewer starts than their joint model.
            with suppress(MPTError):
                forest = Model(self._maximum.sample.forest).restrict(*rules).forest
                return self._nested(forest, (), samples, seed)
        if not pooled:
            return super()._test_null(claim)
        return self._cells.test(claim, samples, self._rng(seed))

    def fia(self, *, seed: int | None = None) -> "FIA":
        """The Fisher information approximation. `mpt.compare` adds its lower-bound N."""
        from mptbayes.engines.maximum_likelihood.complexity import fia

        return fia(self._maximum.solution, self._rng(seed))

    @property
    def plot(self) -> "MaximumLikelihoodPlots":
        """Figures, such as `fit.plot.estimates()`."""
        from mptbayes.estimators.design_plots import MaximumLikelihoodPlots

        return MaximumLikelihoodPlots(self)

    def _stored(self) -> "dict[str, xr.Dataset]":
        import xarray as xr

        solution = self._maximum.solution
        coords = {"parameter": list(solution.forest.parameters)}
        return {"estimates": xr.Dataset({"theta": (("unit", "parameter"), solution.theta)}, coords)}

    def _methods(self) -> list[str]:
        if self._pooled:
            clustered = self.errors == "clustered"
            errors = "clustered by participant" if clustered else "based on multinomial theory"
            fit = f"Fit was tested with G²{", with Rao and Scott's correction" * clustered}."
            intervals = f"Standard errors and 95% profile-likelihood intervals were {errors}."
            return [intervals, *[fit] * bool(self._fit_statistics())]
        extended = "" if self._textbook else ", extended by a bootstrap estimate of their bias"
        return [
            "We report means of the identified individual estimates with 95% t"
            f" intervals{extended}. Fit was tested with the summed G² and a parametric bootstrap,"
            " corrected for bias by a second bootstrap level."
        ]

    def _fit_statistics(self) -> str:
        table = self._check.table
        if np.isnan(p := table[decisive_p(table)].iloc[-1]):
            return ""
        corrected = "corrected " * ("p_chi_square" in table)
        return f"G²({self.df}) = {self.g2:.2f}, {corrected}{probability(p)}"

    def _printed_checks(self, extras: Mapping[str, Any]) -> Iterator[object]:
        yield (check := self.check_fit())
        if not self._pooled:
            yield from (self.participants(), check.participants)
        if "fia" in extras:
            text = "FIA = {:.3f}, with the penalty {:.3f} and the complexity {:.3f} ± {:.3f}"
            yield text.format(*self.fia())

    @property
    def _textbook(self) -> bool:
        return self._maximum.textbook

    @property
    def _pooled(self) -> Maximum | None:
        return self._maximum if self._maximum.pooled else None

    @property
    def _n_orders(self) -> int:
        return len(self.model.forest.orders) * len(self._groups if self._pooled else self.data)

    def _alike(self) -> object:
        return 1 if self._pooled else None  # like one latent class

    def _own_likelihoods(self) -> list[Floats]:
        counts, cells = self.data.sample.by_participant.counts, self._maximum.solution.cells
        return [
            special.xlogy(counts[people], cells[self._maximum.rows_of(name)]).sum(axis=1)
            for name, people in self._groups.items()
        ]
