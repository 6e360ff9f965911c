"""Standard errors and intervals, from multinomial theory or clustered by participant."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from mptbayes.engines.maximum_likelihood.clusters import Clusters, DesignEffect
from mptbayes.engines.maximum_likelihood.maximum import maximise
from mptbayes.engines.maximum_likelihood.profile import Indices, profile_interval
from mptbayes.engines.maximum_likelihood.solution import Solution
from mptbayes.errors import tails
from mptbayes.observations.counts import draw_counts
from mptbayes.trees.forest import Forest
from mptbayes.trees.links import link_of
from mptbayes.trees.program import Floats, jacobian, probabilities

_USUAL = 0.95
# A positive or real parameter whose θ is nearer a bound, beyond a probit of ±6, is on that bound.
NEAREST_BOUND = 1e-9


def _inverse_cells(forest: Forest, theta: Floats) -> Floats:
    cells = probabilities(forest.program, theta)
    return np.where(cells > 1e-12, 1 / np.maximum(cells, 1e-12), 0)


def expected_information(forest: Forest, theta: Floats, trials: NDArray[Any]) -> Floats:
    """For `trials` by (..., tree)."""
    gradients = jacobian(forest.program, theta)
    weights = trials[..., forest.tree_of_category] * _inverse_cells(forest, theta)
    return np.asarray(np.swapaxes(gradients * weights[..., None], -1, -2) @ gradients)


def observed_information(forest: Forest, theta: Floats, counts: NDArray[Any]) -> Floats:
    gradients, inverse = jacobian(forest.program, theta), _inverse_cells(forest, theta)
    information = np.swapaxes(gradients * (counts * inverse**2)[..., None], -1, -2) @ gradients
    model, curvature = forest.arrowhead, np.zeros(information.shape)
    # A step past a bound does a polynomial no harm, but links bend sharply there.
    room = np.minimum(theta, 1 - theta)[..., list(forest.linked)]
    length = (1e-3 * room.min(axis=-1, initial=1, keepdims=True)).clip(1e-12, 1e-5)
    for colour in range(model.n_colours):
        own = np.flatnonzero(model.colour == colour)
        step = length * np.isin(np.arange(theta.shape[-1]), model.order[own])
        bend = jacobian(forest.program, theta + step) - jacobian(forest.program, theta - step)
        rows = np.einsum("...j,...jt->...t", counts * inverse, bend) / (2 * length)
        for place in own:
            s, row = model.order[place], model.order[model.first[place] : place + 1]
            curvature[..., s, row] = curvature[..., row, s] = rows[..., row]
    information -= curvature
    return np.asarray((information + np.swapaxes(information, -1, -2)) / 2)


@dataclass(frozen=True, eq=False)
class Uncertainty:
    """Without `clusters`, errors are multinomial.

    Results are by (unit, reported parameter), with NaN where the data cannot identify one.
    """

    solution: Solution
    clusters: Clusters | None = None

    @cached_property
    def _chain_rule(self) -> Floats:
        return jacobian(self.solution.forest.report_program, self.solution.theta)

    @cached_property
    def estimate(self) -> Floats:
        return np.where(self.solution.known, self.solution.values, np.nan)

    @cached_property
    def _inverse_information(self) -> Floats:
        forest, theta, counts = self.solution.forest, self.solution.theta, self.solution.counts
        # In θ, the information about a positive or real parameter can dwarf the others'.
        units, inside = np.ones(theta.shape), theta.clip(1e-4, 1 - 1e-4)
        for k in forest.linked:
            inside[:, k] = theta[:, k].clip(NEAREST_BOUND, 1 - NEAREST_BOUND)
            units[:, k] = 1 / link_of("real").slope(inside[:, k])
        scales = units[:, None] * units[..., None]
        information = observed_information(forest, theta, counts) * scales
        # At a bound the likelihood need not curve downwards.
        strengths = np.linalg.eigvalsh(information)
        bad = strengths[:, 0] < 1e-9 * strengths[:, -1]
        if bad.any():
            trials = forest.tree_totals(counts[bad])
            information[bad] = expected_information(forest, inside[bad], trials) * scales[bad]
        return np.asarray(np.linalg.pinv(information, rtol=1e-10, hermitian=True) * scales)

    def _errors(self, variance: Floats) -> Floats:
        return np.where(self.solution.known, np.sqrt(np.maximum(variance, 0)), np.nan)

    @cached_property
    def _multinomial_se(self) -> Floats:
        gradients = self._chain_rule
        return self._errors(
            np.einsum("ups,ust,upt->up", gradients, self._inverse_information, gradients)
        )

    @cached_property
    def _influence(self) -> Floats:
        """What one more response does to an estimate, by (unit, parameter, row, category)."""
        forest, theta = self.solution.forest, self.solution.theta
        scores = jacobian(forest.program, theta) * _inverse_cells(forest, theta)[..., None]
        own = self._chain_rule @ self._inverse_information @ np.swapaxes(scores, -1, -2)
        return self.solution.layout.to_rows(np.einsum("upj,uv->upvj", own, np.eye(len(theta))))

    @cached_property
    def se(self) -> Floats:
        if self.clusters is None:
            return self._multinomial_se
        return self._errors(self.clusters.variance(self._influence))

    def se_of(self, gradient: Floats) -> float:
        """Of a function of the first unit's free parameters."""
        if self.clusters is None:
            return float(np.sqrt(max(gradient @ self._inverse_information[0] @ gradient, 0)))
        influence = np.tensordot(gradient, self._influence[0, : len(gradient)], 1)
        return float(np.sqrt(self.clusters.variance(influence).clip(0)))

    def _effect(self, influence: Floats) -> DesignEffect:
        assert self.clusters is not None
        return self.clusters.effect(influence[..., None, :, :], self.solution.cells)

    def wald(self, level: float) -> Floats:
        if self.clusters is None:
            margin = special.ndtri(tails(level)[1]) * self.se
        else:
            margin = self._effect(self._influence).t(level) * np.fmax(self.se, self._multinomial_se)
        return np.array([np.fmax(self.estimate - margin, 0), np.fmin(self.estimate + margin, 1)])

    def profile(self, level: float) -> Floats:
        """Clustering scales the likelihood by the design effect of each step from the estimates."""
        return self._usual_profile if level == _USUAL else self._profile(level)

    @cached_property
    def _usual_profile(self) -> Floats:
        return self._profile(_USUAL)

    def _profile(self, level: float) -> Floats:
        solution = self.solution
        fitted = solution.layout.to_units(solution.cells)

        def critical(units: Indices, theta: Floats) -> Floats | float:
            if self.clusters is None:
                return float(special.ndtri(tails(level)[1]))
            null = np.tile(fitted, (len(units), 1, 1))
            null[np.arange(len(units)), units] = probabilities(solution.forest.program, theta)
            effect = self.clusters.effect_between(solution.cells, solution.layout.to_rows(null))
            return effect.t(level) * np.sqrt(effect.inflation)

        return profile_interval(solution, critical)

    def bootstrap(
        self, level: float, samples: int, rng: np.random.Generator, parametric: bool = True
    ) -> Floats:
        """Percentiles over resampled participants; without clusters, over data from the fit
        or resampled trials.
        """
        solution, layout = self.solution, self.solution.layout
        if self.clusters is None:
            rows = replicate(solution, samples, rng, parametric)
        else:
            rows = self.clusters.resampled(samples, rng)
        theta = maximise(solution.forest, layout.to_units(rows))[0]
        values = probabilities(solution.forest.report_program, theta)
        ends = np.quantile(values, tails(level), axis=0)
        if self.clusters is not None:
            # Percentiles act like z, with a variance that is too small. t is wider.
            effect = self._effect(self._influence)
            widening = effect.t(level) / special.ndtri(tails(level)[1]) * np.sqrt(1 + 1 / effect.df)
            ends = (solution.values + widening * (ends - solution.values)).clip(0, 1)
        return np.where(solution.known, ends, np.array([0, 1])[:, None, None])

    def widened_near_bounds(self, ends: Floats, level: float) -> Floats:
        """Wald's and percentile intervals fail near a bound or an order. There they grow to hold
        the profile interval.
        """
        profile, values = self.profile(level), self.solution.values
        near = np.minimum(values, 1 - values) < 2 * np.ptp(profile, axis=0)
        near |= bool(self.solution.forest.bounded)
        wide = [np.fmin(ends[0], profile[0]), np.fmax(ends[1], profile[1])]
        return np.where(near, wide, ends)

    def difference(self, first: int, second: int) -> Difference:
        """Of two rows, by reported parameter."""
        layout = self.solution.layout

        def of_rows(values: Floats) -> Floats:
            """From (unit, parameter, ...) to (these two rows, parameter, ...)."""
            by_row = layout.by_row(np.moveaxis(values, (0, 1), (-2, -1)))
            return np.moveaxis(by_row, (-2, -1), (0, 1))[[first, second]]

        estimate = np.subtract(*of_rows(self.estimate))
        if layout.shared:
            gradients = np.subtract(*of_rows(self._chain_rule))
            se = np.sqrt(
                np.einsum("ps,st,pt->p", gradients, self._inverse_information[0], gradients)
            )
        else:
            se = np.hypot(*of_rows(self._multinomial_se))
        if self.clusters is None:
            return Difference(estimate, se, np.array([se, se]), np.full(len(se), np.inf))
        influence = np.subtract(*of_rows(self._influence))
        plain, se = se, np.sqrt(self.clusters.variance(influence).clip(0)) + 0 * estimate
        sides = np.array([np.fmax(se, plain)] * 2)
        if not layout.shared:
            # Each side's variance is read off the profile intervals (Zou & Donner, 2008).
            t = self._effect(self._influence).t(_USUAL)
            below, above = (of_rows(abs(end - self.estimate) / t) for end in self._usual_profile)
            sides = np.hypot([below[0], above[0]], [above[1], below[1]])
        return Difference(estimate, se, sides, self._effect(influence).df)


class Difference(NamedTuple):
    """`sides` holds the standard errors that apply below and above the estimate.

    The truth may also be as much as `bias` less than the estimate.
    """

    estimate: Floats
    se: Floats
    sides: Floats
    df: Floats
    bias: Floats | float = 0.0

    def columns(self, level: float, reach: Any = 1) -> dict[str, Floats]:
        centres = np.sort([self.estimate, self.estimate - self.bias], axis=0)
        t = special.stdtrit(self.df, np.array(tails(level))[:, None])
        lower, upper = (centres + t * self.sides).clip(-reach, reach)
        with np.errstate(divide="ignore", invalid="ignore"):
            nearest = np.clip(0, *centres)
            p = 2 * special.stdtr(self.df, -abs(nearest) / np.where(nearest > 0, *self.sides))
        return {"estimate": self.estimate, "se": self.se, "lower": lower, "upper": upper, "p": p}


def replicate(
    solution: Solution, samples: int, rng: np.random.Generator, parametric: bool = True
) -> NDArray[np.int64]:
    """Counts by (sample, row, category), from the fitted model or else the observed proportions."""
    forest = solution.layout.forest
    cells = solution.cells if parametric else solution.rows + 1e-12 * solution.cells
    trials = forest.tree_totals(solution.rows).astype(np.int64)
    return draw_counts(forest, cells, np.broadcast_to(trials, (samples, *trials.shape)), rng)
