"""Intervals and tests for functions of estimates that are about normal."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import special

from mptbayes.engines.maximum_likelihood.significance import FStatistic, SignificanceTest
from mptbayes.errors import tails
from mptbayes.hypotheses.cells import Cell, Values
from mptbayes.hypotheses.claims import Claim, Comparison, Function
from mptbayes.hypotheses.constraints import linearised
from mptbayes.trees.program import Floats

ESTIMATED = ["estimate", "se", "lower", "upper"]
_MAX_ITERATIONS, _STEP = 12, 1e-5


def compute_variance_shares(parts: Floats) -> Floats:
    """Rescale covariance matrices, by (part, q, q), so that they sum to the identity."""
    parts = parts + 1e-100 * np.eye(parts.shape[-1])
    whitening = np.linalg.inv(np.linalg.cholesky(parts.sum(axis=0)))
    return np.asarray(whitening @ parts @ whitening.T)


def compute_welch_df(parts: Floats, df: Floats) -> float:
    """Return the df of a sum of covariance matrices (Krishnamoorthy & Yu, 2004).

    For one function they are Welch's, and for one part Hotelling's.
    """
    shares, size = compute_variance_shares(parts), parts.shape[-1]
    squares = np.einsum("bqr,bqr->b", shares, shares) + np.einsum("bqq->b", shares) ** 2
    return float(size * (size + 1) / (squares / df).sum())


def _differentiate(function: Callable[[Floats], Floats], point: Floats) -> tuple[Floats, Floats]:
    """Return the values and the Jacobian, which is NaN at a pole, as for the probit of 0 or 1."""
    values, jacobian = linearised(function, point)
    forward = (function(point + _STEP * np.eye(len(point))) - values).T / _STEP
    return values, np.where(abs(forward - jacobian) < 1 + abs(jacobian) / 2, jacobian, np.nan)


def _on_parameter_scale(comparison: Comparison) -> Comparison:
    """Return an equivalent comparison whose margin stays finite if a cell is 0 or 1."""
    if comparison.terms is None:
        return comparison

    def margin(values: Values) -> Floats:
        greater, lesser = (
            values.of(term) if isinstance(term, Cell) else term for term in comparison.terms or ()
        )
        return np.asarray(greater - lesser)

    return comparison._replace(margin=margin)


def at_points(
    functions: Sequence[Function], values_at: Callable[[Floats], Values]
) -> Callable[[Floats], Floats]:
    """From (point, coordinate) to (point, function)."""

    def stacked(points: Floats) -> Floats:
        values = values_at(points)
        return np.stack(
            [np.broadcast_to(f(values), len(points)) for f in functions], 1, dtype=float
        )

    return stacked


@dataclass(frozen=True, eq=False)
class NormalEstimates:
    """The covariance is the sum of independent `parts`, such as the groups'. `df` is that of each
    coordinate's variance. The truth may also lie as much as `bias` below the `point`.

    `balanced_parts` are the `parts` if all participants had the same variance. They limit the df,
    since a small group's variance may be small by chance. `are_means` says that the coordinates
    are on the parameters' scale, and not on the probit scale.
    """

    point: Floats
    parts: Floats
    df: Floats
    values_at: Callable[[Floats], Values]
    bias: Floats | float = 0.0
    balanced_parts: Floats | None = None
    are_means: bool = False

    @property
    def fitted_values(self) -> Values:
        return self.values_at(self.point[None])

    def _df(self, slopes: Floats) -> float:
        """Welch's, for these functions together."""
        candidates = []
        for parts in (self.parts, self.balanced_parts):
            if parts is not None:
                used = (abs(slopes).sum(axis=0) > 0) & (np.diagonal(parts, 0, 1, 2) > 0)
                df = np.where(used, self.df, np.nanmax(self.df)).min(axis=1)
                covariances = slopes @ parts @ slopes.T
                ridge = 1e-12 * np.diag(np.diagonal(covariances, 0, 1, 2).sum(axis=0))
                candidates.append(compute_welch_df(covariances + ridge, df))
        return min(candidates)

    def _compute_step(self, gradient: Floats, level: float) -> Floats:
        """Return the step that raises a linear function to the upper end of its interval."""
        direction = self.parts.sum(axis=0) @ gradient
        critical = special.stdtrit(self._df(gradient[None]), tails(level)[1])
        return np.asarray(critical * direction / np.sqrt(abs(gradient @ direction) + 1e-200))

    def _find_end(self, function: Function, center: Floats, side: int, level: float) -> float:
        """Return the farthest value that `test` does not reject, as Fieller does for a ratio.

        If the search leaves the function's domain or does not converge, the delta method serves.
        """
        evaluate = at_points([function], self.values_at)
        (estimate,), (gradient,) = _differentiate(evaluate, center)
        if not np.isfinite(gradient).all():
            return np.nan
        step = side * self._compute_step(gradient, level)
        end = linear_end = estimate + gradient @ step
        for _ in range(_MAX_ITERATIONS):
            (value,), (gradient,) = _differentiate(evaluate, center + step)
            if not (np.isfinite(gradient).all() and side * (value - estimate) > 0):
                break
            if abs(value - end) < 1e-4 * abs(value - estimate):
                return float(value)
            end, step = value, side * self._compute_step(gradient, level)
        return float(linear_end)

    def estimated(self, functions: Sequence[Function], level: float) -> pd.DataFrame:
        estimates, gradients = _differentiate(at_points(functions, self.values_at), self.point)
        centers, rows = [self.point, self.point - self.bias][: 1 + bool(np.any(self.bias))], []
        for function, estimate, gradient in zip(functions, estimates, gradients, strict=True):
            if not np.isfinite(gradient).all():
                rows.append([np.nan] * 4)
                continue
            se = np.sqrt(max(gradient @ self.parts.sum(axis=0) @ gradient, 0))
            ends = [self._find_end(function, c, side, level) for c in centers for side in (-1, 1)]
            rows.append([estimate, se, np.fmin.reduce(ends), np.fmax.reduce(ends)])
        return pd.DataFrame(rows, columns=ESTIMATED)

    def test(self, claim: Claim) -> SignificanceTest:
        """Hotelling's test. An inequality counts only where it binds (Cox & Shi, 2023).

        With a `bias`, the result is the least significant one within its range.
        """
        if self.are_means:
            claim = replace(claim, tested=tuple(map(_on_parameter_scale, claim.tested)))
        constraints, covariance = claim.constraints(self.values_at), self.parts.sum(axis=0)
        if not np.isfinite(_differentiate(constraints.margins, self.point)[1]).all():
            return SignificanceTest.from_unidentified(len(claim.tested))
        covariance = covariance + 1e-12 * np.eye(len(covariance))
        shares = np.linspace(0, 1, 5 if np.any(self.bias) else 1)
        points = np.nan_to_num(self.point - shares[:, None] * self.bias, nan=0.5)
        statistics = []
        for point in points:
            null, binding = constraints.nearest(point, covariance)
            if not (size := len(binding)):
                return SignificanceTest.from_wald(FStatistic(0, 1, float(np.nanmin(self.df))))
            slopes = linearised(constraints.margins, null)[1][binding]
            gaps, df = slopes @ (point - null), self._df(slopes)
            squared = gaps @ np.linalg.solve(slopes @ covariance @ slopes.T, gaps)
            residual = max(df - size + 1, 1)
            statistics.append(FStatistic(float(squared * residual / (df * size)), size, residual))
        statistic = max(statistics, key=lambda f: f.p_value)
        if len(claim.tested) == 1 and np.ptp(np.sign(constraints.margins(points))):
            statistic = statistic._replace(value=0.0)
        return SignificanceTest.from_wald(statistic)
