"""Profile-likelihood intervals, for free parameters and for those that follow from them."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mptbayes.engines.maximum_likelihood.maximum import hold, log_likelihoods, maximise
from mptbayes.engines.maximum_likelihood.solution import Solution
from mptbayes.kernel.lanes import WIDTH
from mptbayes.trees.forest import Branch, Forest
from mptbayes.trees.program import Floats, probabilities

# For each real trial. They hold a derived parameter near a value.
_PSEUDO_TRIALS = 100

type Indices = NDArray[np.intp]
# The root of the largest acceptable G², for these units when their parameters move to these points.
type Critical = Callable[[Indices, Floats], Floats | float]


def _with_gauges(forest: Forest) -> Forest:
    """One more tree for each derived parameter, in which that parameter is a probability."""
    gauges = [
        Branch(f"\n{name}", label, product)
        for name, value, complement in forest.bounded
        for label, products in (("value", value), ("complement", complement))
        for product in products
    ]
    return Forest((*forest.branches, *gauges), forest.parameters, definitions=forest.definitions)


def profile_interval(solution: Solution, critical: Critical) -> Floats:
    """By (side, unit, reported parameter), where G² first passes the critical value, or else the
    end of the parameter's range. Auxiliary parameters have NaN.
    """
    from scipy.optimize.elementwise import find_root

    forest, size = solution.forest, len(solution.forest.parameters)
    gauged = _with_gauges(forest)

    def moved(values: Floats, units: Indices, which: Indices, starts: int = WIDTH) -> Floats:
        theta, counts, free = solution.theta[units], solution.counts[units], which < size
        fixed = which[free, None] == np.arange(size)
        theta[free] = hold(forest, counts[free], theta[free], fixed, values[free, None], starts)
        if not free.all():
            # Whatever value the pseudo-trials lead to, that point lies on the profile.
            chosen = which[:, None, None] - size == np.arange(len(forest.bounded))[:, None]
            shares = (chosen * np.array([values, 1 - values]).T[:, None]).reshape(len(values), -1)
            augmented = np.hstack(
                [counts, shares * _PSEUDO_TRIALS * counts.sum(axis=1, keepdims=True)]
            )
            own = theta[~free].clip(0.01, 0.99)
            theta[~free] = maximise(gauged, augmented[~free], starts, own)[0]
        return theta

    def excess(starts: int, values: Floats, units: Any, which: Any) -> Floats:
        units = units.astype(np.intp)
        theta = moved(values, units, which.astype(np.intp), starts)
        lost = solution.heights[units] - log_likelihoods(forest, solution.counts[units], theta)
        return np.asarray(np.sqrt(2 * lost.clip(0, 1e12)) - critical(units, theta))

    inner = solution.reach
    wanted = np.broadcast_to(~np.isin(forest.reported, forest.auxiliary), inner.shape)
    sides, units, which = np.nonzero(wanted)
    values, pending = sides.astype(float), np.arange(len(sides))
    # The ridge from the estimates is followed first. Further starts can only widen an interval.
    for starts in (1, WIDTH):
        if not len(pending):
            break
        ends = np.sort([sides[pending], inner[wanted][pending]], axis=0)
        found = find_root(
            partial(excess, starts),
            tuple(ends),
            args=(units[pending], which[pending]),
            tolerances={"xatol": 1e-14 if forest.linked else 1e-7, "fatol": 1e-7},
        )
        # There is no sign change where the likelihood stays high all the way to the bound.
        values[pending] = np.where(found.success, found.x, sides[pending])
        if starts == 1:
            doubtful = ~found.success & ~(found.f_bracket[0] < 0)
            roots, args = found.success, (values, units, which)
            if roots.any():
                best = excess(WIDTH, *(part[roots] for part in args))
                doubtful[roots] = abs(best - found.f_x[roots]) > 1e-5
            pending = pending[doubtful]
    if (derived := np.flatnonzero(which >= size)).size:
        theta = moved(values[derived], units[derived], which[derived])
        values[derived] = probabilities(forest.report_program, theta)[
            np.arange(len(derived)), which[derived]
        ]
    ends = np.full(inner.shape, np.nan)
    ends[wanted] = values
    return np.array([np.minimum(ends[0], inner[0]), np.maximum(ends[1], inner[1])])
