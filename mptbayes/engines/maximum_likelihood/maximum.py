"""Batches of maximum-likelihood fits, and the search for all global maxima."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import xlogy

from mptbayes.kernel.lanes import WIDTH
from mptbayes.kernel.newton import ANCHORED, FIXED, FREE, climb_all
from mptbayes.machine import threaded
from mptbayes.progress import Progress
from mptbayes.trees.forest import Forest
from mptbayes.trees.program import Floats, probabilities

# Compiled code cannot be interrupted, so it is given little at a time: so many climbs, times the
# products that a Hessian takes.
_WORK_AT_ONCE = 2_000_000
# In larger models, holding a parameter scatters only the starts of those that meet it. With all
# scattered, some block would end in a poor maximum every time.
_MOST_SCATTERED = 32
NUDGE, _FLAT = 0.02, 1e-8
_FURTHER_STARTS, _REPEATS = (240, 256, 512), 3


def _tied(forest: Forest) -> float:
    """In log likelihood per trial. Climbs towards an infinite estimate end further apart."""
    return 1e-8 if forest.linked else 1e-11


@cache
def _starts(size: int, count: int, batch: int) -> Floats:
    """Fixed points, so that a fit needs no seed. Each block spreads evenly on every parameter.

    Later batches crowd towards the bounds, where the maxima of sparse counts hide.
    """
    rng = np.random.default_rng(batch)
    levels = np.tile((np.arange(WIDTH) + 0.5) / WIDTH, (-(-count // WIDTH), size, 1))
    if batch:
        levels = np.sin((levels + rng.uniform(-0.45, 0.45, levels.shape) / WIDTH) * np.pi / 2) ** 2
    points = np.moveaxis(rng.permuted(levels, axis=-1), -1, 1).reshape(-1, size)
    return points if count >= WIDTH else points[:count]


def _climb(
    forest: Forest,
    rows: NDArray[Any],
    starts: Floats,
    own: Floats | None = None,
    roles: NDArray[Any] | None = None,
) -> tuple[Floats, Floats]:
    """Where each start ends, and its Σ n ln p per trial, by (row, start)."""
    model, shape = forest.arrowhead, (len(rows), len(forest.parameters))
    shares = rows / np.maximum(rows.sum(axis=1, keepdims=True), 1e-300)
    first = np.full(shape, 0.5) if own is None else np.array(own, dtype=float).reshape(shape)
    held = np.full(shape, FREE if roles is None else roles.reshape(shape), dtype=np.uint8)
    heights = np.empty((len(rows), len(starts)))
    points = np.empty((*heights.shape, shape[1]))

    def climb(part: slice) -> None:
        given = shares[part], starts, first[part], held[part], points[part], heights[part]
        arrays: Any = map(np.ascontiguousarray, given)
        climb_all(model, *arrays)

    work = len(starts) * model.n_colours * (len(model.program.products) + 20)
    step = max(_WORK_AT_ONCE // work, WIDTH // len(starts), 1)
    parts = [slice(k, k + step) for k in range(0, len(rows), step)]
    with Progress() as bar:
        bar.stage("Maximising", len(parts))
        for done, _ in enumerate(threaded(climb, parts), 1):
            bar.update(done)
    return points, np.where(np.isnan(heights), -np.inf, heights)


def _best(points: Floats, heights: Floats) -> tuple[Floats, Floats]:
    """The first of the highest, so that rounding does not choose among equals."""
    first = (heights >= heights.max(axis=1, keepdims=True) - 1e-15).argmax(axis=1)
    return points[np.arange(len(first)), first], heights[np.arange(len(first)), first]


def maximise(
    forest: Forest,
    counts: NDArray[Any],
    starts: int = WIDTH,
    own: Floats | None = None,
    roles: NDArray[Any] | None = None,
) -> tuple[Floats, Floats]:
    """Estimates by (..., parameter) and Σ n ln p, for counts by (..., category).

    `own` is a further start for each data set. `roles` can keep parameters at or near it.
    """
    if not forest.parameters:
        theta = np.empty((*counts.shape[:-1], 0))
        return theta, log_likelihoods(forest, counts, theta)
    size, shape = len(forest.parameters), counts.shape[:-1]
    rows = np.asarray(counts, dtype=float).reshape(-1, counts.shape[-1])
    theta, heights = _best(*_climb(forest, rows, _starts(size, starts, 0), own, roles))
    return theta.reshape(*shape, size), (heights * rows.sum(axis=1)).reshape(shape)


def unique_estimates(forest: Forest, counts: NDArray[Any]) -> Floats:
    """The reported parameters of simulated data sets, with NaN where equal maxima disagree."""
    rows = np.asarray(counts, dtype=float).reshape(-1, counts.shape[-1])
    points, heights = _climb(forest, rows, _starts(len(forest.parameters), WIDTH, 0))
    best, top = _best(points, heights)
    values = probabilities(forest.report_program, best)
    apart = abs(probabilities(forest.report_program, points) - values[:, None]) > NUDGE
    values[(apart & (heights >= top[:, None] - _tied(forest))[..., None]).any(axis=1)] = np.nan
    return values.reshape(*counts.shape[:-1], -1)


class Search(NamedTuple):
    """By row: the best point, and whether several starts reached its height.

    `summits` has, for each row where those starts ended apart, the points that they reached.
    """

    theta: Floats
    repeated: NDArray[np.bool_]
    summits: dict[int, Floats]


def search(forest: Forest, counts: NDArray[Any], starts: int = 2 * WIDTH) -> Search:
    """Climb from ever more starts, until the best maximum of each row of `counts` repeats.

    Once starts end at different heights, the best may have a small basin, and a wide search
    comes first.
    """
    rows, size = np.asarray(counts, dtype=float), len(forest.parameters)
    theta, repeated = np.empty((len(rows), size)), np.ones(len(rows), dtype=bool)
    summits: dict[int, Floats] = {}
    pending = np.arange(len(rows) if size else 0)
    points, heights = np.empty((len(rows), 0, size)), np.empty((len(rows), 0))
    for batch, count in enumerate((starts, *_FURTHER_STARTS)):
        if not len(pending):
            break
        found = _climb(forest, rows[pending], _starts(size, count, batch))
        points, heights = np.hstack([points, found[0]]), np.hstack([heights, found[1]])
        theta[pending], top = _best(points, heights)
        level = heights >= top[:, None] - _tied(forest)
        repeated[pending] = np.isfinite(top) & (level.sum(axis=1) >= _REPEATS)
        again = ~repeated[pending] | ((batch == 0) & ~level.all(axis=1))
        again &= batch < len(_FURTHER_STARTS)
        apart = (abs(points - theta[pending, None]) > NUDGE).any(axis=-1) & level
        for k in np.flatnonzero(apart.any(axis=1) & ~again):
            summits[int(pending[k])] = points[k, level[k]]
        pending, points, heights = pending[again], points[again], heights[again]
    return Search(theta, repeated, summits)


def log_likelihoods(forest: Forest, counts: NDArray[Any], theta: Floats) -> Floats:
    return np.asarray(xlogy(counts, probabilities(forest.program, theta)).sum(axis=-1))


def hold(
    forest: Forest,
    counts: NDArray[Any],
    theta: Floats,
    fixed: Any,
    values: Any,
    starts: int = WIDTH,
) -> Floats:
    """The maximum near `theta`, or a better one, with the `fixed` parameters at `values`."""
    fixed = np.broadcast_to(fixed, np.broadcast_shapes(*map(np.shape, (fixed, values, theta))))
    roles = np.where(fixed, FIXED, FREE)
    if theta.shape[-1] > _MOST_SCATTERED:
        roles[~forest.arrowhead.meeting(fixed)] = ANCHORED
    own = np.where(fixed, values, np.where(roles == FREE, theta.clip(0.01, 0.99), theta))
    counts = np.broadcast_to(counts, (*own.shape[:-1], counts.shape[-1]))
    return maximise(forest, counts, starts, own, roles)[0]


def locally_identified(forest: Forest, counts: NDArray[Any], theta: Floats) -> NDArray[np.bool_]:
    """By (row, parameter), whether a small move, either way, must cost likelihood."""
    nudged = (theta + NUDGE * np.array([-1, 1])[:, None, None]).clip(0, 1)
    each = np.eye(theta.shape[1], dtype=bool)
    moved = hold(forest, counts[:, None], theta[:, None], each, nudged[..., None])
    heights = log_likelihoods(forest, counts, theta)[:, None]
    flat = 2 * (heights - log_likelihoods(forest, counts[:, None], moved)) < _FLAT
    return np.asarray(~(flat & (abs(nudged - theta) > NUDGE / 2)).any(axis=0))


def tied_maxima(forest: Forest, counts: NDArray[Any]) -> Floats:
    """The distinct global maxima of one row of counts, by (maximum, parameter).

    A flat ridge counts as one maximum.
    """
    found = search(forest, counts[None], 8 * WIDTH)
    left, maxima = np.vstack([found.theta, *found.summits.values()]), []
    while len(left):
        maxima.append(left[0])
        apart = abs(left - left[0]) > NUDGE
        if apart.any():
            apart &= locally_identified(forest, counts[None], left[:1])
        left = left[apart.any(axis=1)]
    return np.array(maxima)


def expected_counts(forest: Forest, theta: Floats, counts: NDArray[Any]) -> Floats:
    return np.asarray(probabilities(forest.program, theta) * forest.cell_trials(counts))


def refit(
    forest: Forest, counts: NDArray[Any], starts: int = WIDTH, source: Floats | None = None
) -> tuple[Floats, Floats]:
    """Estimates and G² for simulated data sets. They often repeat, and each is fitted once.

    `source` has the values that generated them, near which the first start lies.
    """
    rows = np.ascontiguousarray(counts, dtype=float).reshape(-1, counts.shape[-1])
    _, first, copies = np.unique(
        rows @ np.random.default_rng(0).random(rows.shape[1]),
        return_index=True,
        return_inverse=True,
    )
    if not np.array_equal(rows[first][copies], rows):
        first = copies = np.arange(len(rows))
    if source is not None:
        shape = *counts.shape[:-1], len(forest.parameters)
        source = (
            np.broadcast_to(source, shape).reshape(len(rows), shape[-1])[first].clip(0.15, 0.85)
        )
    theta, heights = maximise(forest, rows[first], starts, source)
    g2 = np.maximum(2 * (forest.saturated(rows[first]) - heights), 0)
    copies = copies.reshape(counts.shape[:-1])
    return theta[copies], g2[copies]
