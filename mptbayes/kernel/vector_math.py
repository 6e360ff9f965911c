"""exp, log and the normal distribution on lanes. Scalar library calls would take most of a fit."""

import math
from typing import Any

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial
from scipy.special import erfcx

from mptbayes.kernel.jit import entry, inlined, inner
from mptbayes.kernel.lanes import (
    WIDTH,
    Lanes,
    absolute,
    by_precision,
    if_less,
    in_whole_lanes,
    into_exponent,
    lanes_at,
    or_bits,
    out_of_exponent,
    polynomial,
    sqrt,
)

_LN2 = math.log(2)
# For each precision, a part of ln 2 whose whole multiples are exact.
_LN2_HIGH, _LN2_SINGLE = 0.6931471803691238, 0.693359375
_LN2_LOW = 1.9082149292705877e-10
_PIVOT = 4.5
_NORMAL_PEAK = 1 / math.sqrt(2 * math.pi)


def _scaled_tail(t: np.ndarray) -> np.ndarray:
    """Φ(-x) exp(x²/2) (x + pivot), which is smooth in t = (x - pivot)/(x + pivot) on [-1, 1]."""
    x = _PIVOT * (1 + t) / (1 - t)
    return np.asarray(erfcx(x / math.sqrt(2)) / 2 * (x + _PIVOT))


def _interpolated(function: Any, degree: int, reach: float = 1) -> np.ndarray:
    series = Chebyshev.interpolate(function, degree, [-reach, reach])
    return np.asarray(series.convert(kind=Polynomial).coef)


_exp_series = polynomial(
    np.array([1 / math.factorial(k) for k in range(13)]), _interpolated(np.exp, 5, _LN2 / 2)
)
_atanh_series = polynomial(2 / np.arange(1.0, 20, 2), 2 / np.arange(1.0, 10, 2))
_tail_series = polynomial(_interpolated(_scaled_tail, 21), _interpolated(_scaled_tail, 9))


@inlined
def _rounder(x: Lanes) -> float:
    """Adding it rounds to a whole number, and leaves that in the low bits with the bias added."""
    return float(by_precision(x, 2.0**52 + 1023, 2.0**23 + 127))


@inlined
def exp(x: Lanes) -> Lanes:
    """For x up to 700. It stays at its value for -700, or in single precision for -40."""
    lowest = by_precision(x, -700.0, -40.0)
    x = if_less(x, lowest, lowest, x)
    shifted = x * (1 / _LN2) + _rounder(x)
    doublings = shifted - _rounder(x)
    x -= doublings * by_precision(x, _LN2_HIGH, _LN2_SINGLE)
    x -= doublings * by_precision(x, _LN2_LOW, _LN2 - _LN2_SINGLE)
    return _exp_series(x) * into_exponent(shifted)


@inlined
def log(x: Lanes) -> Lanes:
    """For x from 1e-300 to 1e300, or in single precision from 1e-37 to 1e37."""
    exponent = or_bits(out_of_exponent(x * math.sqrt(2)), by_precision(x, 2.0**52, 2.0**23))
    doublings = exponent - _rounder(x)
    mantissa = x * into_exponent(_rounder(x) - doublings)
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    return ratio * _atanh_series(ratio * ratio) + doublings * _LN2


@inlined
def tail_ratio(x: Lanes) -> Lanes:
    """Φ(-|x|) exp(x²/2), which neither underflows nor cancels."""
    distance = absolute(x)
    inverse = 1.0 / (distance + _PIVOT)
    return _tail_series((distance - _PIVOT) * inverse) * inverse


@inlined
def normal(x: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """Φ(x), Φ(-x) and the density, each with full relative precision in both tails."""
    bell = exp(-0.5 * x * x)
    tail = tail_ratio(x) * bell
    bulk = 1.0 - tail
    return if_less(x, 0.0, tail, bulk), if_less(x, 0.0, bulk, tail), bell * _NORMAL_PEAK


@inlined
def log_normal(x: Lanes) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """ln Φ(x), ln Φ(-x), and the absolute values of their derivatives."""
    bell, ratio = exp(-0.5 * x * x), tail_ratio(x)
    bulk = 1.0 - ratio * bell
    log_tail, log_bulk = log(ratio) - 0.5 * x * x, log(bulk)
    shared = _NORMAL_PEAK / (ratio * bulk)
    tail_gradient, bulk_gradient = shared * bulk, shared * ratio * bell
    return (
        if_less(x, 0.0, log_tail, log_bulk),
        if_less(x, 0.0, log_bulk, log_tail),
        if_less(x, 0.0, tail_gradient, bulk_gradient),
        if_less(x, 0.0, bulk_gradient, tail_gradient),
    )


@inner
def lower_probit(p: Lanes) -> tuple[Lanes, Lanes]:
    """The normal quantile for p up to 1/2, and the density there."""
    # Abramowitz & Stegun (1964), 26.2.23, then Halley's steps, each of which triples the digits.
    t = sqrt(-2.0 * log(p))
    top, bottom = 2.515517 + t * (0.802853 + t * 0.010328), 1.432788 + t * (0.189269 + t * 0.001308)
    x = top / (1.0 + t * bottom) - t
    for _step in range(2):
        tail, _, bell = normal(x)
        change = (tail - p) / bell
        x -= change / (1.0 + 0.5 * x * change)
    return x, _NORMAL_PEAK * exp(-0.5 * x * x)


@entry
def _fill_log_tails(x: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> None:
    shape = (len(x),)
    given, below, above = (
        lanes_at(x, 0, shape),
        lanes_at(lower, 0, shape),
        lanes_at(upper, 0, shape),
    )
    for block in range(len(x)):
        below[block], above[block], _, _ = log_normal(given[block])


def log_tails(x: np.ndarray) -> np.ndarray:
    """ln Φ(x) and ln Φ(-x), by (tail, ...), in the precision of `x`."""
    blocks = in_whole_lanes(x.ravel()).reshape(-1, WIDTH)
    tails = np.empty((2, *blocks.shape), x.dtype)
    _fill_log_tails(blocks, *tails)
    return tails.reshape(2, -1)[:, : x.size].reshape(2, *x.shape)
