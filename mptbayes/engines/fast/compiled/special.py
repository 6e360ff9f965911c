"""Scalar special functions. SciPy's cannot be called from machine code that is cached on disk."""

import math

from mptbayes.kernel.jit import inner


@inner
def digamma(x: float) -> float:
    result = 0.0
    while 0 < x < 10:
        result -= 1 / x
        x += 1
    y = 1 / (x * x)
    series = y * (1 / 12 - y * (1 / 120 - y * (1 / 252 - y * (1 / 240 - y / 132))))
    return result + math.log(x) - 0.5 / x - series


@inner
def log_lower_gamma(shape: float, x: float) -> tuple[float, float]:
    """ln of the regularised lower incomplete gamma function, and its derivative in ln x."""
    if not x < shape + 40 + 10 * math.sqrt(shape):
        return 0.0, 0.0
    term, series, k = 1.0, 1.0, shape
    while term > 1e-17 * series:
        k += 1
        term *= x / k
        series += term
    return shape * math.log(x) - x - math.lgamma(shape + 1) + math.log(series), shape / series
