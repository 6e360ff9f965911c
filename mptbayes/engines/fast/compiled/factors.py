"""The H, P and G of whitening.py: one of each for all units, or for each unit in its lane."""

import math

from mptbayes.engines.fast.compiled.memory import FIXED_BETA, Units
from mptbayes.kernel.jit import inlined, inner
from mptbayes.kernel.lanes import WIDTH, LaneArray, Lanes, broadcast, total
from mptbayes.kernel.squares import (
    FULL,
    LOWER,
    UPPER,
    apply,
    factorise_upper,
    invert_upper,
    multiply,
    transpose,
)
from mptbayes.kernel.triangular import factorise, solve_lower, solve_upper
from mptbayes.kernel.vector_math import log
from mptbayes.trees.program import Floats

_MOST_DENSE = 150


def is_diagonal(family: int, size: int) -> bool:
    """Whether H is. A pilot has too few draws to learn how so many effects correlate."""
    return family == FIXED_BETA and size > _MOST_DENSE


_is_diagonal = inlined(is_diagonal)


@inlined
def _apply(units: Units, matrix: Floats, form: int, x: LaneArray, product: LaneArray) -> None:
    size = len(units.bend)
    if _is_diagonal(units.priors.family, size):
        for s in range(size):
            product[s] = matrix[s, s] * x[s]
    else:
        apply(matrix, form, size, x, product, 1)


@inner
def factor_forward(units: Units, block: int) -> Lanes:
    """Factorise P, and return ln|G|."""
    work, scale, precision = units.whitening, units.population.scale, units.correlations.precision
    size, log_factor = len(scale), broadcast(0.0)
    if len(units.own_information):
        for s in range(size):
            for t in range(s + 1):
                informed = (scale[s] * scale[t]) * units.own_information[block, s, t]
                work.factor[s, t] = precision[s, t] + informed
        factorise(work.factor)
        for s in range(size):
            log_factor -= log(work.factor[s, s])
        return log_factor
    # Without a population to sample, P never changes.
    if units.priors.family != FIXED_BETA or not work.factorised[0]:
        for s in range(size):
            for t in range(size):
                work.upper[s, t] = precision[s, t] + scale[s] * scale[t] * units.information[s, t]
        factorise_upper(work.upper, size, work.column)
        invert_upper(work.upper, size, work.inverse_transposed, work.inverse)
        work.factorised[0] = 1
    for s in range(size):
        log_factor += math.log(work.upper[s, s])
    return log_factor


@inner
def informed(units: Units, block: int, x: LaneArray, product: LaneArray) -> None:
    """Hx."""
    size = len(units.bend)
    if not len(units.own_information):
        _apply(units, units.information, FULL, x, product)
        return
    for s in range(size):
        entry = broadcast(0.0)
        for t in range(size):
            entry += units.own_information[block, s, t] * x[t]
        product[s] = entry


@inner
def solve(units: Units, x: LaneArray, solution: LaneArray) -> None:
    """G⁻¹x."""
    if len(units.own_information):
        solve_lower(units.whitening.factor, x, solution)
    else:
        _apply(units, units.whitening.inverse, LOWER, x, solution)


@inner
def solve_transposed(units: Units, x: LaneArray, solution: LaneArray) -> None:
    """G'⁻¹x."""
    if len(units.own_information):
        solve_upper(units.whitening.factor, x, solution)
    else:
        _apply(units, units.whitening.inverse_transposed, UPPER, x, solution)


@inner
def factor_backward(units: Units, block: int) -> None:
    """From M to dP, which adds to ds. After the last block, dK is complete."""
    work, population, size = units.whitening, units.population, len(units.bend)
    middle, own = work.middle, len(units.own_information) > 0
    if own:
        for s in range(size):
            for t in range(s):
                middle[t, s] = middle[s, t]
        for _ in range(2):
            for s in range(size):
                for t in range(s):
                    middle[t, s], middle[s, t] = middle[s, t], middle[t, s]
            for s in range(size):
                solve_upper(work.factor, middle[s], middle[s])
        for s in range(size):
            for t in range(size):
                weight = units.own_information[block, s, t] * population.scale[t]
                population.scale_gradient[s] -= weight * middle[s, t]
                work.spread[s, t] += middle[s, t]
                middle[s, t] = broadcast(0.0)
    else:
        for s in range(size):
            for t in range(s + 1):
                work.upper[s, t] = work.upper[t, s] = -total(middle[s, t])
        multiply(work.inverse_transposed, UPPER, size, work.upper, work.product)
        transpose(work.product, size, work.upper)
        multiply(work.inverse_transposed, UPPER, size, work.upper, work.product)
        for s in range(size):
            by_scale = 0.0
            for t in range(size):
                by_scale += work.product[s, t] * units.information[s, t] * population.scale[t]
            population.scale_gradient[s] += by_scale / WIDTH
    summed = units.correlations.precision_gradient
    for s in range(size * (block + 1 == len(units.present))):
        for t in range(s + 1):
            summed[s, t] = summed[t, s] = work.product[s, t] - total(work.spread[s, t])
