"""Tests of fit and of nested models."""

from collections.abc import Container
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special
from scipy.linalg import block_diag, orth

from mptbayes.engines.maximum_likelihood.clusters import Clusters
from mptbayes.engines.maximum_likelihood.significance import FStatistic, SignificanceTest
from mptbayes.engines.maximum_likelihood.solution import Solution
from mptbayes.errors import MPTError
from mptbayes.trees.forest import Forest
from mptbayes.trees.program import Floats, jacobian


def chi_square_p(statistic: Any, df: Any) -> Any:
    """NaN for a saturated model."""
    return np.where(np.asarray(df) > 0, special.chdtrc(np.maximum(df, 1e-9), statistic), np.nan)


def power_divergence(observed: NDArray[Any], expected: Floats, exponent: float) -> Floats:
    """Read and Cressie's family, by row: 0 gives G² and 1 gives Pearson's X²."""
    if exponent == 0:
        return np.asarray(2 * special.rel_entr(observed, expected).sum(axis=-1)).clip(0)
    if exponent == -1:
        return power_divergence(expected, observed, 0)
    with np.errstate(divide="ignore", invalid="ignore"):
        terms = np.where(
            expected > 0, expected * (observed / expected) ** (exponent + 1.0) - observed, 0
        )
    return np.asarray(2 * terms.sum(axis=-1) / (exponent * (exponent + 1))).clip(0)


def decisive_p(columns: Container[str]) -> str:
    """Of the p values that a test of fit offers, the one to go by."""
    return next(name for name in ("p_clustered", "p_double", "p_bootstrap", "p") if name in columns)


def holm(p: Floats) -> Floats:
    """Holm's adjustment for several tests. NaN is no test."""
    order = np.argsort(p)
    adjusted = np.empty_like(p)
    adjusted[order] = np.maximum.accumulate(
        p[order] * (np.count_nonzero(~np.isnan(p)) - np.arange(len(p)))
    )
    return adjusted.clip(max=1)


class Constraints(NamedTuple):
    """What a null adds to a model, over all rows.

    `df` counts the parameters that it removes, `on_bounds` of them by putting them on a bound.
    """

    df: int
    on_bounds: int = 0
    orders: int = 0

    @property
    def one_sided(self) -> bool:
        return self.df == self.on_bounds and self.on_bounds + self.orders == 1


def constraints_of(restricted: Solution, full: Solution) -> Constraints:
    small, large = restricted.layout.forest, full.layout.forest
    now = dict(small.restricted)
    closed = sum(now.get(str(a), a) == now.get(str(b), b) for a, b in large.orders)
    on_bounds = n_on_boundary(small, large) * len(full.rows)
    # A ratio that the user named, as in c2 = s * c1, is an order too.
    ratios = set(small.parameters) - set(large.reported) - set(small.auxiliary)
    orders = len(
        set(small.orders) - {(now.get(str(a), a), now.get(str(b), b)) for a, b in large.orders}
    )
    df = full.n_parameters - restricted.n_parameters
    orders = (orders + len(ratios)) * len(full.rows)
    if df == 0 and not orders:
        raise MPTError(
            "This restriction removes no freedom from the model, so there is nothing to test."
        )
    return Constraints(df, min(on_bounds + closed * len(full.rows), df), orders)


def _tangent(solution: Solution, scale: Floats, on_face: bool) -> Floats:
    """An orthonormal basis of the ways in which the scaled counts can move.

    `on_face` leaves the parameters that lie on a bound there.
    """
    forest, theta, rows = solution.layout.forest, solution.theta, solution.rows
    inside = (theta > 0) & (theta < 1)
    gradients = jacobian(solution.forest.program, theta if on_face else theta.clip(1e-4, 1 - 1e-4))
    gradients = block_diag(*gradients)[:, inside.ravel() | (not on_face)]
    moves = gradients * (forest.cell_trials(rows).ravel() * scale)[:, None]
    same_tree = np.kron(np.eye(len(rows)), np.eye(len(forest.trees))[forest.tree_of_category])
    totals = same_tree * np.divide(1, scale, out=np.zeros(len(scale)), where=scale > 0)[:, None]
    directions = np.hstack([totals, moves])[scale > 0]
    lengths = np.linalg.norm(directions, axis=0)
    return orth(directions[:, lengths > 1e-9] / lengths[lengths > 1e-9], rcond=1e-9)


def build_clustered_test(
    g2: float, df: int, corrected: FStatistic | None, is_one_sided: bool = False
) -> SignificanceTest:
    """`corrected` is None if the estimates satisfy the null."""
    test = SignificanceTest.from_likelihood_ratio(
        g2,
        df,
        1.0 if corrected is None else corrected.p_value / (1 + is_one_sided),
        "F distribution, corrected for clustering by participant",
        "Rao–Scott likelihood-ratio test",
    )
    return test if corrected is None else test.with_correction(corrected)


def run_clustered_test(
    statistic: float,
    clusters: Clusters,
    null: Solution,
    full: Solution | None,
    constraints: Constraints,
) -> SignificanceTest:
    """Test G² against `full`, or else the saturated model.

    A bound or an order counts as an equality where the null's estimates lie on it, and otherwise
    not at all (Cox & Shi, 2023).
    """
    if statistic < 1e-7:
        return build_clustered_test(statistic, constraints.df, None)
    expected = null.rows if full is None else full.expected
    trials = clusters.forest.cell_trials(null.rows)
    weights = np.maximum(expected, np.minimum(null.expected, 0.5)).ravel()
    scale = np.where(weights > 1e-9, np.maximum(weights, 1e-9) ** -0.5, 0)
    smaller = _tangent(null, scale, on_face=True)
    for on_face in (True, False):
        larger = np.eye(len(smaller)) if full is None else _tangent(full, scale, on_face)
        if larger.shape[1] - smaller.shape[1] >= max(constraints.df - constraints.on_bounds, 1):
            break
    size = max(larger.shape[1] - smaller.shape[1], 1)
    tested = np.zeros((size, len(scale)))
    tested[:, scale > 0] = np.linalg.svd(smaller.T @ larger)[2][-size:] @ larger.T
    directions = (tested * scale).reshape(size, *expected.shape)
    effect = clusters.effect(directions, expected / np.maximum(trials, 1e-9), null.cells)
    corrected = effect.correct_statistic(statistic, size)
    is_one_sided = constraints.one_sided and size == 1
    return build_clustered_test(statistic, constraints.df, corrected, is_one_sided)


def mixture_p(statistic: float, df: int) -> float:
    """For one parameter on its bound, G² is an even mixture of χ² with df and df - 1."""
    fewer = special.chdtrc(df - 1, statistic) if df > 1 else float(statistic < 1e-7)
    return float(special.chdtrc(df, statistic) + fewer) / 2 if statistic >= 1e-7 else 1.0


def n_on_boundary(restricted: Forest, full: Forest) -> int:
    """How many of the full model's parameters the restrictions fix at an end of their range."""
    fixed = (pair for pair in restricted.restricted if pair[0] in full.reported)
    return sum(value in (full.link(name).lowest, full.link(name).highest) for name, value in fixed)
