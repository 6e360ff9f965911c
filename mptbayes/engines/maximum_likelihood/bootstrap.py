"""Parametric bootstrap tests."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mptbayes.engines.maximum_likelihood.errors import replicate
from mptbayes.engines.maximum_likelihood.maximum import hold, log_likelihoods, refit
from mptbayes.engines.maximum_likelihood.solution import Layout, Solution
from mptbayes.kernel.lanes import WIDTH
from mptbayes.progress import Progress
from mptbayes.trees.forest import Forest
from mptbayes.trees.program import Floats, probabilities

_CELLS_AT_ONCE = 300_000
# Data sets on which fewer starts are tried, and the bias that they may give G², in its SDs.
_TRIED, _NEGLIGIBLE, _STEPS_SHOWN = 1000, 0.05, 10
# The G² at which a one-sided test at 5% rejects.
_COMPATIBLE = 2.71


def with_zero_correction(counts: NDArray[Any], forest: Forest, constant: float) -> NDArray[Any]:
    """Add a constant to all of a data set's cells if one is empty (Erdfelder et al., 2024)."""
    if not constant:
        return counts
    used = (forest.cell_trials(counts) > 0) & ~forest.impossible
    return np.asarray(counts + constant * used * ((counts == 0) & used).any(axis=-1, keepdims=True))


def least_favourable(
    forest: Forest, counts: NDArray[Any], theta: Floats, names: Sequence[str]
) -> Floats:
    """The estimates, with each of the parameters `names` on a bound if the data allow it.

    Estimates lie inside an order or a bound more often than the truth does, and from there they
    would generate too small a G² (Andrews & Soares, 2010).
    """
    fixed, theta = np.zeros(theta.shape, dtype=bool), theta.copy()
    for name, bound in itertools.product(names, (1, 0)):
        chosen = np.array(forest.parameters) == name
        cells = probabilities(forest.program, np.where(chosen, bound, forest.generic_points(1)))
        if ((cells == 0) & ~forest.impossible).any():
            continue
        fixed |= chosen & (theta == bound)
        free = ~(fixed & chosen).any(axis=-1)
        own, start = counts[free], theta[free]
        moved = hold(forest, own, start, fixed[free] | chosen, np.where(chosen, bound, start))
        lost = log_likelihoods(forest, own, start) - log_likelihoods(forest, own, moved)
        free[free] = compatible = 2 * lost < _COMPATIBLE
        theta[free], fixed[free] = moved[compatible], fixed[free] | chosen
    return theta


def _enough_starts(null: Solution, samples: int, rng: np.random.Generator, bar: Progress) -> int:
    """The fewest that find practically the same summed G² as all do."""
    count = max(_TRIED // len(null.theta), 4)
    if samples < 10 * count:
        return WIDTH
    units = null.layout.to_units(replicate(null, count, rng))

    def g2(starts: int) -> Floats:
        parts = np.array_split(units, min(count, _STEPS_SHOWN))
        steps = bar.batches("Choosing starts", len(parts), 1)
        return np.concatenate(
            [
                refit(null.forest, part, starts, null.theta)[1]
                for _, part in zip(steps, parts, strict=True)
            ]
        )

    best = g2(WIDTH)
    for starts in (1, 2, 4):
        bias = (g2(starts) - best).mean(axis=0).sum()
        if bias <= _NEGLIGIBLE * np.sqrt(best.var(axis=0).sum()):
            return starts
    return WIDTH


def deviances(
    null: Solution,
    samples: int,
    rng: np.random.Generator,
    *,
    double: bool,
    against: Layout | None = None,
    constant: float = 0,
) -> Floats:
    """G² by (level, sample, unit) for data that `null` generates.

    If `double`, each sample's own estimates generate a second level. With `against`, G² is the
    loss against that larger model, and the units are summed.
    """
    layout, step, batches = null.layout, max(1, _CELLS_AT_ONCE // null.rows.size), []
    forest = layout.unit_forest
    defining = {
        f.parameter for one in forest.restricting for part in one.value for f in part.factors
    }
    # Only its bounds can make a saturated model misfit.
    saturated = against is None and not null.df.any()
    doubtful = forest.parameters if saturated else forest.ratios or sorted(defining)
    with Progress() as bar:
        starts = _enough_starts(null, samples, rng.spawn(1)[0], bar) if against is None else WIDTH
        for size in bar.batches("Bootstrapping", samples, step):
            theta, rows, levels = null.theta, null.rows, []
            for _ in range(1 + double):
                theta = least_favourable(forest, layout.to_units(rows), theta, doubtful)
                rows = replicate(replace(null, theta=theta), size, rng)
                rows = with_zero_correction(rows, layout.forest, constant)
                theta, g2 = refit(forest, layout.to_units(rows), starts, theta)
                if against is not None:
                    free = refit(against.unit_forest, against.to_units(rows))[1]
                    g2 = (g2.sum(axis=1) - free.sum(axis=1))[:, None]
                levels.append(g2)
            batches.append(levels)
    return np.concatenate(batches, axis=1)


def unbiased(levels: Floats) -> Floats:
    """The first level of statistics by (level, sample, ...), less its bias if there is a second.

    Sparse counts put estimates on the bounds, where they generate too small a G². Summed over
    participants that bias outgrows the noise. A second level repeats it, and so measures it.
    """
    return np.asarray(levels[0] + levels[0].mean(axis=0) - levels[-1].mean(axis=0))


def bootstrap_p(observed: Any, replicated: Floats) -> Any:
    return (1 + (replicated >= observed - 1e-7).sum(axis=0)) / (1 + len(replicated))
