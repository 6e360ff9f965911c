"""One trial's RT-MPT density without cancellation, for any rates. It is slow.

In the symbols of process_times.py, a branch's density is the product of its rates times the divided
difference of μ_0 over them. Newton's table gives that. Where a subtraction in it would lose a
digit, the entry is instead a series of positive terms around its largest rate, integrated by
Gauss-Legendre quadrature.
"""

import math

import numpy as np

from mptbayes.kernel.densities import LOG_PEAK
from mptbayes.kernel.jit import inner
from mptbayes.kernel.lanes import LaneArray, broadcast, lane, with_lane
from mptbayes.kernel.likelihood import FLOOR
from mptbayes.kernel.mixtures import Category
from mptbayes.trees.program import Floats

_NODES, _WEIGHTS = map(np.ascontiguousarray, np.polynomial.legendre.leggauss(40))
# The integral ends where the log of its integrand has fallen by half of this.
_REACH = 100.0
_TERMS, _STEP = 20, 1e-5
# Where the lists start in the scratch room, each of which has an entry for every argument.
_ARGUMENTS, _RATES, _TABLE, _SERIES = 0, 12, 24, 36


@inner
def _entry(rates: Floats, z: float, end: float, exponent: float, series: Floats) -> float:
    """The size of the divided difference over these ascending rates, over exp(`exponent`)."""
    degree = len(rates) - 1
    rate, terms = rates[degree], _TERMS if degree else 1
    for p in range(terms):
        series[p] = 1.0 if p == 0 else 0.0
    for k in range(degree):
        for p in range(1, terms):
            series[p] += (rate - rates[k]) * series[p - 1]
    centre = z - rate
    gap = centre - min(max(centre, 0.0), end)
    reach = math.sqrt(gap * gap + _REACH)
    low, high, summed = max(centre - reach, 0.0), min(centre + reach, end), 0.0
    for k in range(len(_NODES)):
        x = low + (high - low) * (_NODES[k] + 1) / 2
        value = 0.0
        for p in range(terms - 1, -1, -1):
            value = series[p] + value * x / (degree + p + 1)
        for p in range(degree):
            value *= x / (p + 1)
        summed += _WEIGHTS[k] * value * math.exp(-rate * x - (z - x) ** 2 / 2 - exponent)
    return summed * (high - low) / 2


@inner
def _log_density(time: float, size: int, numbers: Floats) -> float:
    """Of a branch with these arguments, before the motor time's truncation is made up for."""
    sd, count, rates, table = numbers[_ARGUMENTS + 1], size - 2, numbers[_RATES:], numbers[_TABLE:]
    z, end, value = (time - numbers[_ARGUMENTS]) / sd, time / sd, LOG_PEAK - math.log(sd)
    if not count:
        return value - z * z / 2
    for k in range(count):
        rate, place = sd / numbers[_ARGUMENTS + 2 + k], k
        while place and rates[place - 1] > rate:
            rates[place] = rates[place - 1]
            place -= 1
        rates[place] = rate
        value += math.log(rate)
    peak = min(max(z - rates[0], 0.0), end)
    exponent = -rates[0] * peak - (z - peak) ** 2 / 2
    for degree in range(count):
        for k in range(count - degree):
            if degree and table[k + 1] < 0.9 * table[k]:
                table[k] = (table[k] - table[k + 1]) / (rates[k + degree] - rates[k])
            else:
                table[k] = _entry(rates[k : k + degree + 1], z, end, exponent, numbers[_SERIES:])
    return value + exponent + math.log(table[0] + FLOOR)


@inner
def careful_likelihood(
    category: Category,
    time: float,
    place: int,
    outputs: LaneArray,
    adjoints: LaneArray,
    numbers: Floats,
) -> float:
    """For the lane `place`. The gradient comes from central differences."""
    summed, zero = -math.inf, broadcast(0.0)
    for backward in range(2):
        for one in category.components:
            size, weight = len(one.arguments), lane(outputs[one.weight], place) + FLOOR
            for j in range(size):
                numbers[_ARGUMENTS + j] = lane(outputs[one.arguments[j]], place)
            value = math.log(weight) + _log_density(time, size, numbers)
            if not backward:
                summed = max(summed, value) + math.log1p(math.exp(-abs(summed - value)))
                continue
            share = math.exp(value - summed)
            adjoints[one.weight] += with_lane(zero, place, share / weight)
            for j in range(size):
                middle, step = numbers[_ARGUMENTS + j], _STEP * numbers[_ARGUMENTS + max(j, 1)]
                numbers[_ARGUMENTS + j] = middle + step
                high = _log_density(time, size, numbers)
                numbers[_ARGUMENTS + j] = middle - step
                slope = (high - _log_density(time, size, numbers)) / (2 * step)
                numbers[_ARGUMENTS + j] = middle
                adjoints[one.arguments[j]] += with_lane(zero, place, share * slope)
    return summed
