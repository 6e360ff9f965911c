"""The result of `MarginalML`."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd
import xarray as xr
from scipy import linalg, special

from mptbayes.checks.structure import trait_structure
from mptbayes.data.groups import two_groups
from mptbayes.data.identity import Names
from mptbayes.display import Check, ordered_index
from mptbayes.engines.marginal.closed_form import ClosedForm
from mptbayes.engines.marginal.likelihood import GroupLikelihood
from mptbayes.engines.marginal.maximum import TOLERANCE, MarginalProblem, Optimum
from mptbayes.engines.marginal.profile import Quantity, Surface
from mptbayes.engines.marginal.small_samples import bartlett_test, compute_expected_ratio
from mptbayes.engines.maximum_likelihood.significance import FStatistic, SignificanceTest
from mptbayes.engines.maximum_likelihood.wald import ESTIMATED, NormalEstimates
from mptbayes.errors import counted, listing, one_of, quote, tails, unknown
from mptbayes.estimators.frequentist_fit import (
    TIED,
    FrequentistFit,
    tabulate_tests,
    unidentified_note,
)
from mptbayes.estimators.marginal_quantities import as_quantity, cell_values, quantities_of
from mptbayes.hypotheses.claims import Claim, Function
from mptbayes.posterior.analysis import Analysis
from mptbayes.progress import Progress
from mptbayes.summaries.tables import MEANINGS
from mptbayes.trees.program import Floats

if TYPE_CHECKING:
    from mptbayes.estimators.marginal import MarginalML

type Intervals = Literal["profile", "closed_form", "wald"] | None

# How far a finer integration rule may move the log likelihood.
_INTEGRATION_TOLERANCE = 0.5
# Profiles are the default up to so many varying parameters, and participants times nodes.
_MOST_EFFECTS_TO_PROFILE, _MOST_NODES_TO_PROFILE = 6, 200_000
_NUMBERS = ("log_likelihood", "remaining_gain", "integration_error")
_METHODS = {
    "quadrature": "adaptive Gauss-Hermite quadrature",
    "qmc": "adaptive quasi-Monte Carlo",
    "laplace": "Laplace's approximation",
}
_PLURALS = {
    "theta_median": "population medians",
    "theta_mean": "population means",
    "theta_sd": "population SDs",
    "mu": "population means on the probit scale",
    "sigma": "population SDs on the probit scale",
}
_WORDS = {
    "profile": "profile-likelihood intervals, corrected for the number of participants",
    "closed_form": "intervals in closed form (intervals='profile' is slower and sharper)",
    "wald": "Wald intervals, cut to each quantity's range",
}


@dataclass(frozen=True, repr=False, eq=False)
class MarginalFit(FrequentistFit):
    """Estimates of the population, with delta-method errors and profile-likelihood intervals."""

    estimator: "MarginalML"
    _: KW_ONLY
    _optimum: Optimum

    @property
    def log_likelihood(self) -> float:
        """Without the multinomial coefficients."""
        return self._optimum.log_likelihood

    @property
    def n_parameters(self) -> int:
        """Means, coefficients, variances and covariances."""
        return len(self._optimum.point)

    def _problems(self) -> list[str]:
        problems = []
        if not self._optimum.remaining_gain < 10 * TOLERANCE:
            problems.append(
                "The optimiser did not reach a maximum. Try correlated=False, or LatentTrait."
            )
        if (
            self.estimator.method != "laplace"
            and not self._optimum.integration_error < _INTEGRATION_TOLERANCE
        ):
            problems.append(
                f"A finer rule moves the log likelihood by {self._optimum.integration_error:.2f}."
                " Use LatentTrait, or raise points=."
            )
        return problems + [TIED] * self._tied

    @cached_property
    def _tied(self) -> bool:
        return self._problem.is_tied(self._optimum, *self.estimator._integration)

    @cached_property
    def _analysis(self) -> Analysis:
        return self.estimator._analysis(self.data.sample)

    @cached_property
    def _problem(self) -> MarginalProblem:
        return self.estimator._problem(self._analysis, self.estimator._shared)

    @cached_property
    def _surface(self) -> Surface:
        return Surface(self._problem, self._optimum, *self.estimator._integration)

    def _parts(self) -> list[tuple[GroupLikelihood, Floats]]:
        """Each stratum's likelihood, and its estimates."""
        points = (self._optimum.point[place] for place in self._problem.places)
        return list(zip(self._problem.strata, points, strict=True))

    @cached_property
    def _quantities(self) -> dict[str | None, dict[tuple[str, str], Quantity]]:
        return {
            name: quantities_of(self._problem, self._optimum.point, index)
            for index, name in enumerate(self._analysis.groups)
        }

    @cached_property
    def _profiled(self) -> dict[tuple[Quantity, float], tuple[float, float]]:
        """Intervals found so far, since plots and reports ask again."""
        return {}

    def _intervals(self, intervals: Intervals) -> str:
        one_of("intervals", intervals, None, *_WORDS)
        small = (
            self._problem.strata[0].size <= _MOST_EFFECTS_TO_PROFILE
            and len(self.data) * len(self._surface.rule.nodes) <= _MOST_NODES_TO_PROFILE
        )
        return intervals or ("profile" if small else "closed_form")

    def _rows(self, quantities: Sequence[Quantity], level: float, intervals: str) -> pd.DataFrame:
        surface, closed = self._surface, ClosedForm(self._surface, level)
        z = special.ndtri(tails(level)[1])

        def row(quantity: Quantity) -> tuple[float, ...]:
            estimate, se = quantity.estimate, surface.se(quantity)
            if not surface.identified(quantity):
                return np.nan, np.nan, *quantity.bounds
            if quantity.is_constant(self._optimum.point):
                return estimate, 0, estimate, estimate
            if intervals == "wald":
                lower, upper = np.clip([estimate - z * se, estimate + z * se], *quantity.bounds)
                return estimate, se, lower, upper
            # On a bound the delta method gives 0, which says nothing about precision.
            se = se if abs(np.subtract(quantity.bounds, estimate)).min() > 1e-4 else np.nan
            if intervals == "closed_form":
                return estimate, se, *closed.interval(quantity)
            if (quantity, level) not in self._profiled:
                self._profiled[quantity, level] = surface.interval(quantity, level)
            return estimate, se, *self._profiled[quantity, level]

        rows = []
        with Progress() as progress:
            progress.stage("Intervals", len(quantities))
            for quantity in quantities:
                rows.append(row(quantity))
                progress.update(len(rows))
        return pd.DataFrame(rows, columns=ESTIMATED, dtype=float)

    def _table(self, on: str | None, level: float, intervals: Intervals) -> pd.DataFrame:
        """The rows of one quantity, or of all."""
        kind, grouped = self._intervals(intervals), None not in self._quantities
        chosen = {
            (*[group] * grouped, *[name] * (on is None), label): quantity
            for group, own in self._quantities.items()
            for (name, label), quantity in own.items()
            if on in (None, name)
        }
        levels = [*["group"] * grouped, *["quantity"] * (on is None), "parameter"]
        index = ordered_index(chosen, levels)
        table = self._rows(list(chosen.values()), level, kind)
        table.index = index if len(levels) > 1 else index.get_level_values(0)
        notes = [
            f"{100 * level:g}% {_WORDS[kind]}. Integration by {self.estimator.method};"
            f" {self._criteria()}",
            unidentified_note(table),
            *self._design_notes(),
        ]
        roots = (group.own_root(point) for group, point in self._parts())
        if any(np.linalg.svd(root, compute_uv=False)[-1] < 0.02 for root in roots):
            notes.append(
                "The covariance matrix is singular: an SD is 0 or correlations are perfect, so"
                " their standard errors mean little."
            )
        if self.estimator.method == "laplace":
            notes.append(
                "Laplace's approximation misses the log likelihood by about"
                f" {self._optimum.integration_error:.1f}."
            )
        title = (
            f"Marginal maximum likelihood for {counted(len(self.data), 'participant')}, from"
            f" {self.data.sample.source}."
        )
        meaning = f"{on}: {MEANINGS[on]}. See .population() for all quantities." if on else ""
        return self._results(table, title, meaning, notes=notes)

    def _design_notes(self) -> list[str]:
        design = self._analysis.design
        fitted = [f"Formulas as fitted: {'; '.join(design.formulas)}."] if design.formulas else []
        predictors = [part.describe() for part in design.predictors.values()]
        return fitted + predictors + self._describe_small_cells()

    def _name_strata(self) -> list[str | None]:
        """By stratum: its group and cells, or None if there is only one."""
        problem, cell_names = self._problem, self._analysis.design.stratum_names
        names: list[str | None] = []
        for group, strata, members in zip(
            self._groups, problem.stratum_of_cell, problem.members, strict=True
        ):
            for member in members:
                cells = [cell_names[cell] for cell, stratum in strata.items() if stratum == member]
                parts = (group, " + ".join(cells) if len(members) > 1 else None)
                names.append(", ".join(filter(None, parts)) or None)
        return names

    def _describe_small_cells(self) -> list[str]:
        problem = self._problem
        small = [
            ", ".join(filter(None, (group, design.stratum_names[cell])))
            for group, design in zip(self._groups, problem.designs, strict=True)
            for cell, participants in design.participants_by_stratum.items()
            if len(participants) < problem.min_size and len(design.participants_by_stratum) > 1
        ]
        if self.estimator.equal_variances or not small:
            return []
        return [
            f"Cells with fewer than {problem.min_size} participants shared the SDs and correlations"
            f" of the largest cell: {listing(small)}."
        ]

    def population(self, *, level: float = 0.95, intervals: Intervals = None) -> pd.DataFrame:
        """All group-level estimates, by (group,) quantity and parameter as in a Bayesian summary.

        `intervals` are "profile", or by default in large models "closed_form"; both allow for
        few participants. "wald" gives the textbook ones. What the data cannot identify is NaN.
        """
        return self._table(None, level, intervals)

    def _quantity(self, on: str | None) -> str:
        available = dict.fromkeys(name for own in self._quantities.values() for name, _ in own)
        if (on or "theta_mean") not in available:
            raise unknown("quantity", on, list(available), "on")
        return on or "theta_mean"

    def summary(
        self, *, on: str | None = None, level: float = 0.95, intervals: Intervals = None
    ) -> pd.DataFrame:
        """One quantity by (group and) parameter: by default the population mean, `theta_mean`."""
        return self._table(self._quantity(on), level, intervals)

    def estimates(self, on: str | None = None, level: float = 0.95) -> tuple[str, pd.DataFrame]:
        """One quantity's name, and its bare table by (group and) parameter."""
        return self._quantity(on), self.summary(on=on, level=level)

    def difference(
        self,
        first: object,
        second: object,
        *,
        on: str | None = None,
        level: float = 0.95,
        intervals: Intervals = None,
    ) -> pd.DataFrame:
        """The first group minus the second, by parameter, with a two-sided p.

        By default `on` is the population median, and p is that of `test`. Other `intervals` than
        the default come with their own p.
        """
        on, kind = self._quantity(on or "theta_median"), self._intervals(intervals)
        minuend, subtrahend = (
            self._quantities[name] for name in two_groups(self._analysis.groups, first, second)
        )
        labels = [label for name, label in minuend if name == on and (name, label) in subtrahend]
        differences = [minuend[on, label] - subtrahend[on, label] for label in labels]
        table = _mask_unidentified(self._rows(differences, level, kind))

        def run_test(label: str, quantity: Quantity) -> SignificanceTest | None:
            if not self._surface.identified(quantity) or quantity.is_constant(self._optimum.point):
                return None
            is_cell = on in ("theta_median", "mu") and label in self.model.forest.named
            if is_cell and kind == self._intervals(None):
                return self._test_null(*self._build_group_claims(first, second, [label]))
            if kind == "wald":
                se = self._surface.se(quantity)
                f = FStatistic((quantity.estimate / se) ** 2 if se else np.nan, 1, np.inf)
                return SignificanceTest.from_wald(f)
            return self._surface.test_zero(quantity) if kind == "profile" else closed.test(quantity)

        closed = ClosedForm(self._surface, level)
        tests, note = tabulate_tests(list(map(run_test, labels, differences, strict=True)))
        table = table.join(tests).set_axis(pd.Index(labels, name="parameter"))
        notes = [f"{100 * level:g}% {_WORDS[kind]}. {note}".strip(), unidentified_note(table)]
        title = f"{quote(first)} minus {quote(second)} on {on}."
        return self._results(table, title, notes=notes + self._design_notes())

    def _differences(
        self, first: object, second: object, on: str | None, level: float, parameters: Names = None
    ) -> tuple[str, pd.DataFrame]:
        on = self._quantity(on or "theta_median")
        return on, self.difference(first, second, on=on, level=level)

    @property
    def _averages(self) -> str:
        return "population medians"

    @cached_property
    def _normal(self) -> NormalEstimates:
        parts, df = self._surface.components.unbiased_parts, self._problem.block_df[:, None]
        values_at = partial(cell_values, self._problem, self._factors, "theta_median")
        return NormalEstimates(self._optimum.point, parts, df, values_at)

    @cached_property
    def _function_quantities(self) -> dict[tuple[int, str], Quantity]:
        """By the function's id, so that repeated requests find their intervals in `_profiled`.

        A quantity refers to its function, whose id therefore is not reused.
        """
        return {}

    def _as_quantity(self, function: Function, on: str = "theta_median") -> Quantity:
        def evaluate(points: Floats) -> Floats:
            values = cell_values(self._problem, self._factors, on, points)
            return np.broadcast_to(function(values), len(points)).astype(float)

        if (key := (id(function), on)) not in self._function_quantities:
            quantity = as_quantity(self._problem, self._optimum.point, evaluate, on)
            self._function_quantities[key] = quantity
        return self._function_quantities[key]

    def _estimated(
        self,
        functions: Sequence[Function],
        level: float,
        on: str = "theta_median",
        intervals: Intervals = None,
    ) -> pd.DataFrame:
        quantities = [self._as_quantity(function, on) for function in functions]
        return _mask_unidentified(self._rows(quantities, level, self._intervals(intervals)))

    def _test_null(self, claim: Claim) -> SignificanceTest:
        """By the likelihood ratio where intervals are profiles, and otherwise by Wald's method."""
        quantities = [self._as_quantity(comparison.difference) for comparison in claim.tested]
        if not all(map(self._surface.identified, quantities)):
            return SignificanceTest.from_unidentified(len(claim.tested))
        if claim.on_bounds or self._intervals(None) != "profile":
            return super()._test_null(claim)
        groups = sorted({group for quantity in quantities for group in quantity.groups})
        return self._surface.test(claim.constraints(self._normal.values_at), groups)

    def _list_participants(self) -> list[list[str]]:
        """Return the ids by stratum."""
        ids, problem = np.array(self.data.participants), self._problem
        return [
            ids[indices[problem.participants[stratum]]].tolist()
            for indices, members in zip(self._groups.values(), problem.members, strict=True)
            for stratum in members
        ]

    def _describe_covariances(self) -> object:
        """Return a value that is equal for fits with the same covariance structure."""
        ids = self._list_participants()
        blocks = {frozenset(i for k in block for i in ids[k]) for block in self._problem.blocks}
        return (
            blocks,
            self.model.parameters,
            self.estimator.correlated,
            set(self.estimator.common or ()),
        )

    def _stack_regressors(self) -> Floats:
        """By (parameter and participant, coefficient), with participants sorted by id."""
        order = np.argsort(np.concatenate(self._list_participants()))
        parameters = range(len(self.model.parameters))
        return np.vstack([np.vstack(self._problem.build_regressors(k))[order] for k in parameters])

    def _test_restriction(self, restricted: MarginalFit, statistic: float) -> SignificanceTest:
        """If only means are restricted, the reference distribution is that of `test`."""
        if restricted._describe_covariances() == self._describe_covariances():
            full, smaller = self._stack_regressors(), restricted._stack_regressors()
            mapping = np.linalg.lstsq(full, smaller)[0]
            contrasts = linalg.null_space(mapping.T, rcond=1e-8).T
            if len(contrasts) and np.allclose(full @ mapping, smaller, atol=1e-6):
                gradients = np.zeros((len(contrasts), self.n_parameters))
                gradients[:, self._problem.coefficient_indices] = contrasts
                return self._surface.components.test(statistic, gradients)
        return bartlett_test(statistic, restricted._problem, self._problem)

    def derive(  # type: ignore[override]
        self,
        *,
        on: str | None = None,
        level: float = 0.95,
        intervals: Intervals = None,
        **expressions: str,
    ) -> pd.DataFrame:
        """Estimate expressions of cells, as in `fit.derive(gain="D[young] - D[old]")`.

        Each stands for its value of the quantity `on`: by default the median, as in `test`.
        So "D * g" is the product of two medians or means, not the median or mean of a product.
        """
        one_of("on", on, None, *_PLURALS)
        on = on or "theta_median"
        estimated = partial(self._estimated, on=on, intervals=intervals)
        return self._derived(expressions, estimated, _PLURALS[on], level)

    def check_fit(self, *, bootstrap: int = 500, seed: int | None = None) -> Check:
        """Test the counts' means (T1) and covariances (T2) against data simulated from the fit.

        Each cell of the between-participant factors has its own rows. With `equal_across_groups`,
        G2 tests that restriction by the likelihood ratio.
        """
        problem, tables = self._problem, {}
        rng, samples = self._rng(seed), self._samples(bootstrap, len(problem.strata))
        with Progress() as progress:
            for k, (name, part) in enumerate(zip(self._name_strata(), self._parts(), strict=True)):
                tables[name] = trait_structure(
                    *part, problem.find_free_means(k), [k] in problem.blocks, samples, rng, progress
                )
            if self.estimator._shared:
                # A larger spread absorbs a false equality, and hides it from T1.
                tables[" = ".join(map(str, self._groups))] = self._test_of_equal_means(progress)
        return self._structure_check(
            tables,
            "Both leave out what the estimates can absorb, and p is from"
            f" {samples:,} parametric samples.",
        )

    def _test_of_equal_means(self, progress: Progress) -> pd.DataFrame:
        apart = self.estimator._problem(self._analysis, ())
        optimum = apart.solve(*self.estimator._integration, progress)
        estimator = replace(self.estimator, equal_across_groups=())
        full = MarginalFit(estimator, self.data, self.seed, _optimum=optimum)
        statistic = max(2 * (optimum.log_likelihood - self.log_likelihood), 0)
        expected = compute_expected_ratio(self._problem, apart)
        p = full._test_restriction(self, statistic).p_value
        reached = optimum.remaining_gain < 10 * TOLERANCE
        columns = {"observed": statistic, "predicted": expected, "p": p if reached else np.nan}
        return pd.DataFrame(columns, pd.Index(["G2"], name="statistic"))

    def _stored(self) -> dict[str, xr.Dataset]:
        square = ("coordinate", "other")
        variables = {
            "point": ("coordinate", self._optimum.point),
            "covariance": (square, self._optimum.covariance),
            "information": (square, self._surface.information),
        }
        numbers = {name: getattr(self._optimum, name) for name in _NUMBERS}
        return {"estimates": xr.Dataset(variables, attrs=numbers)}

    def _reported_tables(self) -> list[pd.DataFrame]:
        return [self.summary(), self.population()]

    def _methods(self) -> list[str]:
        intervals = _WORDS[self._intervals(None)].partition(" (")[0]
        method, problem = _METHODS[str(self.estimator.method)], self._problem
        by_cell = len(problem.blocks) > len(problem.designs)
        has_correlations = len(problem.strata[0].entries[0]) > problem.strata[0].size
        return [
            *(["Correlations were estimated by cell."] if by_cell and has_correlations else []),
            f"Participants were integrated out by {method}. We report population medians with"
            f" 95% {intervals}.",
            *self._describe_small_cells(),
        ]

    def _alike(self) -> object:
        return self.estimator.common or None

    def _own_likelihoods(self) -> list[Floats]:
        values = [
            group.evaluate(point, self._surface.rule, group.approximation(point, exact=False))[0]
            for group, point in self._parts()
        ]
        by_group = []
        for members in self._problem.members:
            order = np.argsort(np.concatenate([self._problem.participants[k] for k in members]))
            by_group.append(np.concatenate([values[k] for k in members])[order])
        return by_group

    def __repr__(self) -> str:
        return repr(self.population())


def _mask_unidentified(table: pd.DataFrame) -> pd.DataFrame:
    """Return the table without the intervals of missing estimates."""
    return table.where(table["estimate"].notna(), axis=0)


def stored_optimum(groups: dict[str, xr.Dataset]) -> Optimum:
    """The reverse of `MarginalFit._stored`."""
    stored = groups["estimates"]
    fields: dict[Any, Any] = {name: values.to_numpy() for name, values in stored.items()}
    fields |= {name: float(stored.attrs[name]) for name in _NUMBERS}
    return Optimum(**fields)
