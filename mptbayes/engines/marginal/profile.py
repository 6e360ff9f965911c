"""Profiles of the marginal likelihood, for any function of its coordinates."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, Literal

import numpy as np
from scipy import optimize

from mptbayes.engines.marginal.likelihood import integration_rule
from mptbayes.engines.marginal.maximum import MarginalProblem, Optimum
from mptbayes.engines.marginal.objective import Objective, observed_information
from mptbayes.engines.marginal.small_samples import Reference, VarianceComponents
from mptbayes.engines.maximum_likelihood.significance import SignificanceTest
from mptbayes.hypotheses.constraints import Constraints, independent_rows
from mptbayes.progress import Progress
from mptbayes.trees.program import Floats

STEP = 1e-6
# An SD below this is 0.
NO_SPREAD = 0.01
# A direction with less information is flat: its standard error exceeds 10 probits. A quantity
# that moves faster than _MOVES along one is not identified.
_FLAT, _MOVES = 0.01, 0.05
# Beyond this a probit or its SD is as good as infinite.
_FAR = 12
# A search is repeated if it stops short, or if new nodes change the likelihood at its end.
_ATTEMPTS = 4
_MAX_HALVINGS = 6
_SEARCH = {"ftol": 3e-4, "maxiter": 60}

# A function that also returns its gradient.
type _Smooth = Callable[[Floats], tuple[Any, Floats]]


def with_steps(point: Floats) -> Floats:
    """The point, and then a step from it along each coordinate."""
    return point + STEP * np.eye(len(point) + 1, len(point), -1)


def _with_gradient(function: Callable[[Floats], Floats], point: Floats) -> tuple[Any, Floats]:
    """Return the value and gradient, or for several functions their values and Jacobian."""
    values = function(with_steps(point))
    return values[0], (values[1:] - values[0]).T / STEP


@dataclass(frozen=True, eq=False)
class Quantity:
    """A function of points by (point, coordinate) that concerns some groups.

    `gradient` is that at the optimum. A correlation names its two `effects`.
    """

    function: Callable[[Floats], Floats]
    estimate: float
    gradient: Floats
    groups: tuple[int, ...]
    bounds: tuple[float, float]
    kind: Literal["location", "spread", "correlation"] = "location"
    effects: tuple[int, ...] = ()

    def is_constant(self, point: Floats) -> bool:
        """As the difference between two groups that share a value."""
        return not np.ptp(self.function(with_steps(point.clip(-1, 1) + 0.1)))

    def __sub__(self, other: Quantity) -> Quantity:
        return Quantity(
            lambda points: self.function(points) - other.function(points),
            self.estimate - other.estimate,
            self.gradient - other.gradient,
            self.groups + other.groups,
            (self.bounds[0] - other.bounds[1], self.bounds[1] - other.bounds[0]),
            self.kind,
            self.effects,
        )


class _AtBound(Exception):
    """Ends a search that has reached the end of a quantity's range. Its argument is the step."""


class Surface:
    """The marginal likelihood about its maximum."""

    def __init__(
        self, problem: MarginalProblem, optimum: Optimum, method: str, points: int | None
    ) -> None:
        self.problem, self.optimum, self.laplace = problem, optimum, method == "laplace"
        self.rule = integration_rule(method, problem.strata[0].size, points)
        self._vanishing: dict[tuple[int, int, float], bool] = {}

    def objective(self, around: Floats, strata: Sequence[int] = ()) -> Objective:
        self.problem.forget_modes()
        return self.problem.objective(self.rule, None if self.laplace else around, strata)

    @cached_property
    def information(self) -> Floats:
        if self.optimum.information is not None:
            return self.optimum.information
        with Progress(False) as silent:
            point = self.optimum.point
            return observed_information(self.objective(point), point, silent)

    def _compute_block_information(self, block: list[int]) -> Floats:
        problem, point = self.problem, self.optimum.point
        indices = np.unique(problem.places[block])
        information, square = np.zeros(self.information.shape), np.ix_(indices, indices)
        if not np.isin(np.delete(problem.places, block, axis=0), indices).any():
            information[square] = self.information[square]
            return information
        objective = self.objective(point, block)

        def of_block(coordinates: Floats) -> tuple[float, Floats]:
            moved = point.copy()
            moved[indices] = coordinates
            value, gradients = objective(moved)
            return value, gradients[:, indices]

        with Progress(False) as silent:
            information[square] = observed_information(of_block, point[indices], silent)
        return information

    @cached_property
    def components(self) -> VarianceComponents:
        informations = np.array([*map(self._compute_block_information, self.problem.blocks)])
        return VarianceComponents(self.problem, self.optimum.covariance, informations)

    @cached_property
    def _flat_directions(self) -> Floats:
        strengths, directions = np.linalg.eigh(self.information)
        return directions[:, abs(strengths) < _FLAT]

    def sigma(self, group: int, points: Floats) -> Floats:
        root = self.problem.compute_pooled_root(group, points)
        return np.asarray(np.linalg.norm(root, axis=-1))

    def identified(self, quantity: Quantity) -> bool:
        """Whether moving it must cost likelihood. A correlation needs two SDs above 0."""
        sigmas = [self.sigma(g, self.optimum.point)[[*quantity.effects]] for g in quantity.groups]
        return bool(
            np.linalg.norm(quantity.gradient @ self._flat_directions) < _MOVES
            and np.all(np.array(sigmas) > NO_SPREAD)
        )

    def se(self, quantity: Quantity) -> float:
        """By the delta method."""
        variance = float(quantity.gradient @ self.optimum.covariance @ quantity.gradient)
        return float(np.sqrt(max(variance, 0)))

    def reference(self, quantity: Quantity) -> Reference:
        return self.components.get_reference(quantity.gradient, quantity.kind == "correlation")

    def _find_critical_ratio(self, quantity: Quantity, side: int, level: float) -> float:
        """The test of a location weights the blocks by its gradient under the null hypothesis."""
        reference = self.reference(quantity)
        if quantity.kind == "location" and (se := self.se(quantity)) > STEP:
            step = side * reference.t(level) * self.optimum.covariance @ quantity.gradient / se
            gradient = _with_gradient(quantity.function, self.optimum.point + step.clip(-1, 1))[1]
            if np.isfinite(gradient).all():
                reference = self.components.get_reference(gradient)
        return reference.critical(level)

    def interval(self, quantity: Quantity, level: float) -> tuple[float, float]:
        """All values that the likelihood-ratio test does not reject."""
        reference = self.reference(quantity)
        below, above = (self._find_critical_ratio(quantity, side, level) for side in (-1, 1))
        if len(quantity.groups) == 1:
            if quantity.kind == "spread":
                above = max(above, reference.critical_above_sd(level))
            # Where an SD may be 0 its correlations may be anything.
            if any(self._may_vanish(*quantity.groups, e, below) for e in quantity.effects):
                return quantity.bounds
        search = _IntervalSearch(self, quantity)
        return search.end(-1, below), search.end(1, above)

    def _may_vanish(self, group: int, effect: int, critical: float) -> bool:
        key = (group, effect, round(critical, 6))
        if key not in self._vanishing:

            def sigma(points: Floats) -> Floats:
                return self.sigma(group, points)[:, effect]

            at_optimum = _with_gradient(sigma, self.optimum.point)
            spread = Quantity(sigma, *at_optimum, (group,), (0, np.inf), "spread")
            self._vanishing[key] = _IntervalSearch(self, spread).end(-1, critical) == 0
        return self._vanishing[key]

    def test(
        self, constraints: Constraints, groups: Sequence[int], lost_df: int = 0
    ) -> SignificanceTest:
        """The likelihood-ratio test. An inequality counts only where it binds (Cox & Shi, 2023)."""
        ratio, gradients = _NullSearch(self, groups).minimize_ratio(constraints)
        if np.isnan(ratio):
            return SignificanceTest.from_unidentified(len(gradients))
        if not len(gradients):
            return SignificanceTest.from_likelihood_ratio(0, 0, 1, "χ² distribution")
        return self.components.test(max(ratio, 0), gradients, lost_df)

    def test_zero(self, quantity: Quantity) -> SignificanceTest:
        constraints = Constraints(lambda points: quantity.function(points)[:, None], 1)
        return self.test(constraints, quantity.groups, quantity.kind == "correlation")


class _Search:
    """Constrained searches by SLSQP, in coordinates in which the maximum is about round."""

    def __init__(self, surface: Surface, groups: Sequence[int]) -> None:
        problem, point = surface.problem, surface.optimum.point
        self.surface, self.strata = surface, problem.get_connected_strata(groups)
        free = np.unique(problem.places[self.strata])
        strengths, directions = np.linalg.eigh(surface.information[np.ix_(free, free)])
        self.axes = np.zeros((len(point), len(free)))
        self.axes[free] = directions / np.sqrt(abs(strengths) + 2)
        self.at_optimum = surface.objective(point, self.strata)
        self.top = self.at_optimum(point)[0]

        # No gradient leads away from a probit at infinity, an SD of 0 or a perfect correlation.
        sds = [
            np.linalg.norm(stratum.population(point[indices])[1], axis=1)
            for stratum, indices in zip(problem.strata, problem.places, strict=True)
        ]
        reach = 2.5 * np.hypot(1, np.repeat(sds, [*map(len, problem.participants)], axis=0))
        self.origin = problem.transform_means(point, lambda means: means.clip(-reach, reach))
        diagonal = np.equal(*problem.strata[0].entries)
        scales = problem.places[:, problem.coefficient_count :][:, diagonal]
        self.origin[scales] = np.copysign(np.maximum(abs(point[scales]), 0.07), point[scales])

    def _at_steps(self, function: _Smooth) -> _Smooth:
        """A function of points and its gradient, as one of steps. SLSQP asks for each twice."""

        @lru_cache(maxsize=1)
        def remembered(step: bytes) -> tuple[Any, Floats]:
            value, gradient = function(self.origin + self.axes @ np.frombuffer(step))
            return value, gradient @ self.axes

        return lambda step: remembered(step.tobytes())

    def _ratio(self, objective: Objective) -> _Smooth:
        """Twice the loss in log likelihood."""

        def ratio(point: Floats) -> tuple[float, Floats]:
            value, gradients = objective(point.clip(-4 * _FAR, 4 * _FAR))
            return 2 * (self.top - value), -2 * gradients.sum(axis=0)

        return self._at_steps(ratio)

    def _renewed(self, step: Floats) -> _Smooth:
        """The ratio with nodes placed for this step."""
        return self._ratio(self.surface.objective(self.origin + self.axes @ step, self.strata))

    def _agree(self, first: float, second: float) -> bool:
        """Whether two ratios differ by little more than the error of integration."""
        noise = 0 if self.surface.laplace else self.surface.optimum.integration_error
        return abs(first - second) < 0.1 + 2 * noise


def _is_stationary(gradient: Floats, constraint_gradients: Floats) -> bool:
    """Whether the ratio's gradient lies in the span of the constraints', as on the profile."""
    basis = np.atleast_2d(constraint_gradients).T
    projection = basis @ np.linalg.lstsq(basis, gradient)[0]
    return bool(np.linalg.norm(projection) >= 0.995 * np.linalg.norm(gradient))


class _IntervalSearch(_Search):
    def __init__(self, surface: Surface, quantity: Quantity) -> None:
        super().__init__(surface, quantity.groups)
        self.quantity = quantity
        # An SD has a kink at 0, which its square has not.
        self.power = 2 if quantity.kind == "spread" and len(quantity.groups) == 1 else 1
        self.measure = self._at_steps(self._measure)
        gradient = self.measure(np.zeros(self.axes.shape[1]))[1]
        self.unit = float(np.linalg.norm(gradient)) + 1e-9
        self.uphill = gradient / self.unit

    def _measure(self, point: Floats) -> tuple[float, Floats]:
        return _with_gradient(lambda points: self.quantity.function(points) ** self.power, point)

    def end(self, side: int, critical: float) -> float:
        """The quantity's least (side -1) or greatest value with a ratio of at most `critical`."""
        estimate, bound = self.quantity.estimate, self.quantity.bounds[side > 0]
        if abs(estimate - bound) < 1e-4:
            return bound
        ratio, step = self._ratio(self.at_optimum), side * np.sqrt(critical) * self.uphill
        # From far outside the interval, SLSQP can overshoot onto the plateau at a ceiling.
        for _ in range(_MAX_HALVINGS):
            if ratio(step)[0] < 3 * critical:
                break
            step = step / 2
        try:
            for _ in range(_ATTEMPTS):
                step, finished = self._push(ratio, step, side, critical)
                reached, gradient = ratio(step)
                stationary = _is_stationary(gradient, self.measure(step)[1])
                ratio = self._renewed(step)
                if finished and reached < critical - 0.5:
                    return self._find_limit(step, side)
                if finished and stationary and self._agree(ratio(step)[0], reached):
                    break
        except _AtBound as stop:
            return self._find_limit(stop.args[0], side)
        value = self.measure(step)[0] ** (1 / self.power)
        return float(side * max(side * value, side * estimate))

    def _find_limit(self, step: Floats, side: int) -> float:
        """Return the quantity's bound, or if it has none its limit as large coordinates grow."""
        if np.isfinite(bound := self.quantity.bounds[side > 0]):
            return bound
        point = self.origin + self.axes @ step
        problem = self.surface.problem
        is_large = abs(point) > 3
        is_large[problem.coefficient_indices] = False

        def extrapolate(factor: float) -> Floats:
            return problem.transform_means(
                np.where(is_large, factor * point, point),
                lambda means: np.where(abs(means) > 3, factor * means, means),
            )

        far, farther = self.quantity.function(np.array([extrapolate(4), extrapolate(8)]))
        if not abs(farther - far) < 1e-6:
            return bound
        return float(side * max(side * far, side * self.quantity.estimate))

    def _push(
        self, ratio: _Smooth, start: Floats, side: int, critical: float
    ) -> tuple[Floats, bool]:
        """The step that goes farthest, and whether the optimiser finished."""
        bound, scale = self.quantity.bounds[side > 0], 2 * np.sqrt(critical)
        near = NO_SPREAD**2 if self.power == 2 else min(1e-3, 0.01 * self.unit)
        best = (-np.inf, np.zeros(len(start)))

        def room(step: Floats) -> float:
            nonlocal best
            left, value = critical - ratio(step)[0], self.measure(step)[0]
            if left > -0.02:
                far = np.isinf(bound) and abs(self.origin + self.axes @ step).max() > _FAR
                if far or abs(value - bound**self.power) < near:
                    raise _AtBound(step.copy())
                if side * value > best[0]:
                    best = (side * value, step.copy())
            return left / scale

        found = optimize.minimize(
            lambda step: tuple(-side * part / self.unit for part in self.measure(step)),
            start,
            jac=True,
            method="SLSQP",
            constraints={"type": "ineq", "fun": room, "jac": lambda step: -ratio(step)[1] / scale},
            options=_SEARCH,
        )
        return (found.x, True) if found.success else (best[1], False)


class _NullSearch(_Search):
    def minimize_ratio(self, constraints: Constraints) -> tuple[float, Floats]:
        """Return the least ratio under the constraints, and the Jacobian of those that bind."""
        margins = self._at_steps(lambda point: _with_gradient(constraints.margins, point))
        values, jacobian = margins(np.zeros(self.axes.shape[1]))
        units = np.linalg.norm(jacobian, axis=1) + 1e-9
        is_equality = np.arange(len(values)) < constraints.n_equalities
        active = is_equality | (constraints.margins(self.surface.optimum.point[None])[0] < 0)
        if not active.any():
            return 0.0, np.empty((0, len(self.origin)))
        step = np.linalg.lstsq(jacobian[active], -values[active])[0]
        step /= max(float(np.linalg.norm(step)) / 20, 1)
        limits = [
            {
                "type": kind,
                "fun": lambda step, rows=rows: (margins(step)[0] / units)[rows],
                "jac": lambda step, rows=rows: (margins(step)[1] / units[:, None])[rows],
            }
            for kind, rows in (("eq", is_equality), ("ineq", ~is_equality))
        ]
        ratio, least, binding = self._ratio(self.at_optimum), np.nan, active
        for _ in range(_ATTEMPTS):
            found = optimize.minimize(
                lambda step, ratio=ratio: tuple(part / 2 for part in ratio(step)),
                step,
                jac=True,
                method="SLSQP",
                constraints=limits,
                options=_SEARCH,
            )
            step, gradient = found.x, ratio(found.x)[1]
            ratio, slack = self._renewed(step), margins(step)[0] / units
            if (np.where(is_equality, abs(slack), -slack) < 0.02).all():
                least, binding = ratio(step)[0], slack < 0.02
                stationary = found.fun < 0.01 or _is_stationary(gradient, margins(step)[1][binding])
                if stationary and self._agree(least, 2 * found.fun):
                    break
        gradients = _with_gradient(constraints.margins, self.origin + self.axes @ step)[1][binding]
        gradients = gradients / (np.linalg.norm(gradients, axis=1, keepdims=True) + 1e-100)
        return least, gradients[independent_rows(gradients)]
