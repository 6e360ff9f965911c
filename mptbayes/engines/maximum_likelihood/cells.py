"""Likelihood-ratio tests and profile intervals for functions of the cells of pooled counts."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import special

from mptbayes.engines.maximum_likelihood.analysis import Maximum
from mptbayes.engines.maximum_likelihood.clusters import DesignEffect
from mptbayes.engines.maximum_likelihood.errors import expected_information
from mptbayes.engines.maximum_likelihood.significance import CHI_SQUARE, SignificanceTest
from mptbayes.engines.maximum_likelihood.testing import build_clustered_test
from mptbayes.engines.maximum_likelihood.wald import ESTIMATED, at_points
from mptbayes.errors import MPTError, quote, tails
from mptbayes.hypotheses.cells import Cell, Factors, Values
from mptbayes.hypotheses.claims import Claim, Function
from mptbayes.hypotheses.constraints import independent_rows, linearised
from mptbayes.kernel.likelihood import log_likelihood
from mptbayes.machine import one_blas_thread
from mptbayes.trees.copying import across_groups
from mptbayes.trees.forest import Forest
from mptbayes.trees.program import Floats, jacobian, probabilities
from mptbayes.trees.restrictions import Rule, restrict

_EDGE = 1e-7

# A function of θ, with its gradient or Jacobian.
type Smooth = Callable[[Floats], tuple[Floats, Floats]]


@dataclass(frozen=True, eq=False)
class PooledCells:
    """The `groups` are one model here, in which each participant has trials in their own trees."""

    apart: Maximum
    factors: Factors
    groups: tuple[int, ...]

    @cached_property
    def _subsets(self) -> dict[tuple[int, ...], PooledCells]:
        return {}

    def _select_groups(self, functions: Sequence[Function]) -> PooledCells:
        """Return the smaller model of only those groups on which the functions depend."""
        used: set[int] = set()

        def record(cell: Cell) -> Floats:
            used.update(cell.groups)
            return self.fitted_values.of(cell)

        for function in functions:
            function(Values(record))
        if self.apart.shared or len(groups := tuple(sorted(used))) in (0, len(self.groups)):
            return self
        return self._subsets.setdefault(groups, replace(self, groups=groups))

    def _name(self, group: int, name: str) -> str | float:
        target = dict(self.factors.forest.restricted).get(name, name)
        shared = not isinstance(target, str) or target in self.apart.shared
        return target if shared else f"{target}_group{self.groups.index(group) + 1}"

    @cached_property
    def joint(self) -> Maximum:
        own, sample = self.apart, self.apart.sample.by_participant
        forest = across_groups(sample.forest, len(self.groups), own.shared)
        members = [list(own.groups.values())[group] for group in self.groups]
        places = np.tile(np.arange(sample.counts.shape[1]), (len(sample.counts), 1))
        for index, people in enumerate(members):
            places[people] += index * places.shape[1]
        if len(members) < len(own.groups):
            people = np.sort(np.concatenate(members))
            sample, places = sample.of(people), places[people]
        estimates = own.solution.layout.by_row(own.solution.values)
        theta = np.empty((1, len(forest.parameters)))
        for group, (k, name) in itertools.product(self.groups, enumerate(sample.forest.parameters)):
            theta[0, forest.parameters.index(self._name(group, name))] = estimates[group, k]
        everyone = sample.groups(None)
        joined = sample.recategorised(forest, places)
        return Maximum(joined, everyone, True, (), own.errors, own.starts, theta)

    @property
    def forest(self) -> Forest:
        return self.joint.sample.forest

    @cached_property
    def _order(self) -> NDArray[np.intp]:
        """The place in the joint model of each of the factors' free locations."""
        # No function reads a group that is left out, so the first group's parameters fill in.
        groups = [
            g if g in self.groups else self.groups[0] for g in range(len(self.factors.groups))
        ]
        cells = itertools.product(groups, self.factors.forest.parameters)
        places = [self.forest.parameters.index(self._name(*cell)) for cell in cells]
        return self.factors.free(np.reshape(places, self.factors.places.shape))

    def _values_at(self, probits: Floats) -> Values:
        return self.factors.at(probits[..., self._order])

    def _smooth(self, function: Callable[[Floats], Floats]) -> Smooth:
        """From a function of probit values."""

        def of_theta(theta: Floats) -> tuple[Floats, Floats]:
            eta = special.ndtri(theta.clip(_EDGE, 1 - _EDGE))
            values, slopes = linearised(function, eta)
            return values, slopes * np.sqrt(2 * np.pi) * np.exp(eta**2 / 2)

        return of_theta

    def _loss(self, theta: Floats) -> tuple[Floats, Floats]:
        """ΔG² against the estimates."""
        eta, solution = special.ndtri(theta.clip(_EDGE, 1 - _EDGE)), self.joint.solution
        height, slopes = log_likelihood(self.forest.program, eta[None], solution.counts)
        return 2 * (solution.heights - height), -slopes * np.sqrt(8 * np.pi) * np.exp(eta**2 / 2)

    def _covariance(self, theta: Floats) -> Floats:
        trials = self.forest.tree_totals(self.joint.solution.counts[0])
        information = expected_information(self.forest, theta.clip(1e-3, 1 - 1e-3), trials)
        return np.linalg.inv(information + 1e-3 * np.eye(len(theta)))

    def _minimum(self, goal: Smooth, limits: Smooth, n_equal: int, start: Floats) -> Floats | None:
        """θ where `goal` is least, with the first `n_equal` limits at 0 and the others above."""
        from scipy.optimize import minimize

        start = start.clip(0.005, 0.995)
        scale = np.sqrt(np.diagonal(self._covariance(start))).clip(max=0.3)
        units = [np.linalg.norm(f(start)[1] * scale, axis=1) + 1e-9 for f in (goal, limits)]
        units[0] = np.ones(1) if goal == self._loss else units[0]
        known: dict[bytes, list[tuple[Floats, Floats]]] = {}

        def both(x: Floats) -> list[tuple[Floats, Floats]]:
            if x.tobytes() not in known:
                found = zip((goal(x * scale), limits(x * scale)), units, strict=True)
                known[x.tobytes()] = [(v / u, g * scale / u[:, None]) for (v, g), u in found]
            return known[x.tobytes()]

        kinds = {"eq": slice(n_equal), "ineq": slice(n_equal, None)}
        x = minimize(
            lambda x: (both(x)[0][0][0], both(x)[0][1][0]),
            start / scale,
            jac=True,
            method="SLSQP",
            bounds=np.outer(1 / scale, [_EDGE, 1 - _EDGE]),
            constraints=[
                {
                    "type": kind,
                    "fun": lambda x, own=own: both(x)[1][0][own],
                    "jac": lambda x, own=own: both(x)[1][1][own],
                }
                for kind, own in kinds.items()
            ],
            options={"ftol": 1e-8, "maxiter": 300},
        ).x
        margins = both(x)[1][0]
        met = (abs(margins[:n_equal]) < 1e-3).all() and (margins[n_equal:] > -1e-3).all()
        return x * scale if met else None

    @cached_property
    def fitted_values(self) -> Values:
        theta = self.joint.solution.theta.clip(_EDGE, 1 - _EDGE)
        return self._values_at(special.ndtri(theta))

    def is_identified(self, function: Function) -> bool:
        """Whether it depends only on parameters that have one best value."""
        if self.apart.solution.identified.all():
            return True
        solution = self.joint.solution
        gradient = self._smooth(at_points([function], self._values_at))(solution.theta[0])[1][0]
        # A factor that is estimated as 0 is evaluated at _EDGE, and leaves a gradient that small.
        return bool(solution.identified[0, abs(gradient) > 10 * _EDGE].all())

    def estimated(self, functions: Sequence[Function], level: float) -> pd.DataFrame:
        with one_blas_thread():
            rows = [self._select_groups([f])._estimate_row(f, level) for f in functions]
        table = pd.DataFrame(rows, columns=ESTIMATED)
        # θ stays just inside its bounds, which must not show.
        return table.mask(abs(table - table.round()) < 3 * _EDGE, table.round())

    def _estimate_row(self, function: Function, level: float) -> list[float]:
        theta, smooth = (
            self.joint.solution.theta[0],
            self._smooth(at_points([function], self._values_at)),
        )
        (estimate,), (gradient,) = smooth(theta)
        # A probit value is infinite at a bound, and so is any average or contrast of it.
        inside = smooth(theta.clip(10 * _EDGE, 1 - 10 * _EDGE))[0][0]
        is_finite = abs(inside - estimate) < 1e-4 * (1 + abs(estimate))
        if not (is_finite and self.is_identified(function)):
            return [np.nan] * 4
        is_constant = not (abs(gradient) > 1e-9).any()
        ends = [estimate if is_constant else self._end(smooth, side, level) for side in (-1, 1)]
        return [estimate, self.joint.uncertainty.se_of(gradient), *ends]

    def _compute_design_effect(self, slopes: Floats, null: Floats) -> DesignEffect:
        """For constraints with the Jacobian `slopes` at the values `null`."""
        assert self.joint.clusters is not None
        cells, covariance = probabilities(self.forest.program, null), self._covariance(null)
        scores = jacobian(self.forest.program, null) / np.maximum(cells, 1e-6)[:, None]
        root = np.linalg.cholesky(slopes @ covariance @ slopes.T)
        directions = np.linalg.solve(root, slopes @ covariance @ scores.T)[:, None]
        return self.joint.clusters.effect(directions, self.joint.solution.cells, cells[None])

    def _compute_effect_at_end(self, function: Smooth, point: Floats) -> DesignEffect:
        """That of the function's test, or for a single parameter that of its summary's interval."""
        assert self.joint.clusters is not None
        slopes = function(point)[1]
        if np.isfinite(slopes).all() and np.count_nonzero(abs(slopes) > 1e-9) > 1:
            return self._compute_design_effect(slopes, point)
        cells = probabilities(self.forest.program, point)
        return self.joint.clusters.effect_between(self.joint.solution.cells, cells[None])

    def _end(self, function: Smooth, side: int, level: float) -> float:
        """Of the profile interval. Clustering scales G² by the design effect of the step."""
        solution, clusters = self.joint.solution, self.joint.clusters
        critical, theta = special.ndtri(tails(level)[1]) ** 2, solution.theta[0]

        def goal(point: Floats) -> tuple[Floats, Floats]:
            value, slopes = function(point)
            return -side * value, -side * slopes

        def room(point: Floats) -> tuple[Floats, Floats]:
            loss, slopes = self._loss(point)
            return critical - loss, -slopes

        direction = self._covariance(theta) @ function(theta.clip(0.005, 0.995))[1][0]
        step = direction / np.sqrt(direction @ np.linalg.solve(self._covariance(theta), direction))
        point: Floats | None = theta + 1.5 * side * step
        for _ in range(1 if clusters is None else 2):
            if clusters is not None and point is not None:
                effect = self._compute_effect_at_end(function, point.clip(_EDGE, 1 - _EDGE))
                critical = effect.t(level) ** 2 * effect.inflation
            point = None if point is None else self._minimum(goal, room, 0, point)
        return np.nan if point is None else float(function(point)[0][0])

    def _rules(self, claim: Claim) -> list[Rule] | None:
        """The claim as restrictions of the joint model, if it is no more than those."""

        def side(term: Cell | float) -> str | None:
            if not isinstance(term, Cell):
                return repr(term)
            return str(self._name(term.groups[0], term.copies[0])) if term.single else None

        rules = []
        for one in (*claim.tested, *claim.on_bounds):
            if one.terms is None or None in (sides := list(map(side, one.terms))):
                return None
            rules.append(Rule(f"{sides[0]} {'=' if one.equality else '>'} {sides[1]}", one.text))
        return rules

    def test(self, claim: Claim, samples: int | None, rng: np.random.Generator) -> SignificanceTest:
        differences = [one.difference for one in (*claim.tested, *claim.on_bounds)]
        with one_blas_thread():
            return self._select_groups(differences)._test_jointly(claim, samples, rng)

    def _test_jointly(
        self, claim: Claim, samples: int | None, rng: np.random.Generator
    ) -> SignificanceTest:
        try:
            rules = self._rules(claim)
            forest = rules and restrict(self.forest, rules)
        except MPTError:  # such as an order that no tree can express
            forest = None
        if forest:
            return self.joint.nested(forest, (), samples, rng)
        if claim.on_bounds or samples:
            raise MPTError(
                f"{quote(claim, 200)}: a bootstrap, or a cell at 0 or 1, needs a hypothesis that"
                " compares single cells. Name a level of every factor."
            )
        return self._by_constraints(claim)

    def _by_constraints(self, claim: Claim) -> SignificanceTest:
        """An inequality counts only where it binds (Cox & Shi, 2023)."""
        solution, clusters = self.joint.solution, self.joint.clusters
        margins, size = claim.constraints(self._values_at)
        limits, theta = self._smooth(margins), solution.theta[0]
        starts = (theta, theta.clip(0.1, 0.9), np.full(len(theta), 0.5))
        points = (self._minimum(self._loss, limits, size, start) for start in starts)
        if not (found := [point for point in points if point is not None]):
            raise MPTError(f"No values were found for which {quote(claim, 200)} holds. Check it.")
        null = min(found, key=lambda point: self._loss(point)[0][0])
        g2, (values, slopes) = max(float(self._loss(null)[0][0]), 0), limits(null)
        covariance = self._covariance(null)
        errors = np.sqrt(np.einsum("ka,ab,kb->k", slopes, covariance, slopes))
        slopes = (slopes / errors[:, None])[abs(values) < 0.01 * errors]
        slopes = slopes[independent_rows(slopes)]
        df, corrected = max(len(slopes), size), None
        is_satisfied = g2 < 1e-4 or not len(slopes)
        if clusters is None:
            p = 1.0 if is_satisfied else special.chdtrc(df, g2)
            return SignificanceTest.from_likelihood_ratio(g2, df, p, CHI_SQUARE)
        if not is_satisfied:
            corrected = self._compute_design_effect(slopes, null).correct_statistic(g2, len(slopes))
        return build_clustered_test(g2, df, corrected)
