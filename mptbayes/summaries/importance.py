"""Pareto-smoothed importance sampling (Vehtari, Simpson, Gelman, Yao & Gabry, 2024).

It gives what ArviZ gives, for all participants at once.
"""

import numpy as np
from scipy import special

from mptbayes.trees.program import Floats


def _pareto_fit(excesses: Floats) -> tuple[Floats, Floats]:
    """Each sorted row's shape and scale (Zhang & Stephens, 2009). A flat tail has NaN."""
    count = excesses.shape[1]
    points, quartile = 30 + int(count**0.5), excesses[:, [int(count / 4 - 0.5)]]
    quartile[quartile <= excesses[:, :1]] = np.nan
    grid = (1 - np.sqrt(points / np.arange(0.5, points))) / (3 * quartile) + 1 / excesses[:, -1:]

    def shapes_at(rates: Floats) -> Floats:
        return np.asarray(np.log1p(-rates[:, None] * excesses).mean(axis=1))

    shapes = np.column_stack([shapes_at(rates) for rates in grid.T])
    weights = special.softmax(count * (np.log(-grid / shapes) - shapes), axis=1)
    shape = shapes_at(rate := np.vecdot(grid, weights))
    # A weak prior pulls the shape towards 1/2.
    return (count * shape + 5) / (count + 10), -shape / rate


@np.errstate(invalid="ignore", divide="ignore")
def leave_each_out(log_likelihoods: Floats) -> tuple[Floats, Floats]:
    """Each one's elpd and Pareto shape, from independent draws by (participant, draw)."""
    values, count = -np.sort(-log_likelihoods, axis=1), log_likelihoods.shape[1]
    log_weights, tail = values[:, -1:] - values, max(int(min(3 * count**0.5, count / 5)), 5)
    cutoff = np.exp(log_weights[:, [-tail - 1]])
    shape, scale = _pareto_fit(np.exp(log_weights[:, -tail:]) - cutoff)
    fitted, above = np.isfinite(shape), np.arange(tail - 0.5, 0, -1) / tail
    smoothed = cutoff - scale[:, None] * special.boxcox(above, -shape[:, None])
    log_weights[fitted, -tail:] = np.log(smoothed[fitted].clip(max=1))
    elpd = special.logsumexp(log_weights + values, axis=1) - special.logsumexp(log_weights, axis=1)
    return elpd, shape
