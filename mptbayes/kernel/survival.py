"""Each family's survival function and its derivatives by the arguments, to absolute precision."""

from mptbayes.kernel import mixtures as kinds
from mptbayes.kernel.densities import clip_positive, log_gamma
from mptbayes.kernel.jit import inlined, inner
from mptbayes.kernel.lanes import Lanes, broadcast, if_less, sqrt, total
from mptbayes.kernel.vector_math import exp, log, log_normal, normal, tail_ratio

# The series of the incomplete gamma function needs about 20 √shape + 100 terms at most.
_MAX_TERMS, _NEGLIGIBLE_TERM = 100_000, 1e-17


@inlined
def _compute_gamma_survival(shape: Lanes, x: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """For the scale 1: the survival function, its derivative by `shape`, and x times the density.

    The distribution function is the sum over k of x^(shape + k) exp(-x) / Γ(shape + k + 1).
    """
    # Beyond `limit` the survival function is below 1e-17.
    limit = shape + 9.0 * sqrt(shape) + 40.0
    x = if_less(limit, x, limit, x)
    log_x, order = log(x), shape + 1.0
    log_factorial, digamma = log_gamma(order)
    term = exp(shape * log_x - x - log_factorial)
    scaled_density, survival, by_shape = shape * term, broadcast(1.0), broadcast(0.0)
    for _ in range(_MAX_TERMS):
        survival -= term
        by_shape -= term * (log_x - digamma)
        if not total(if_less(order, x, 1.0, term)) > _NEGLIGIBLE_TERM:
            break
        inverse = 1.0 / order
        term, digamma, order = term * x * inverse, digamma + inverse, order + 1.0
        term = if_less(term, 1e-200, 0.0, term)
    return survival, by_shape, scaled_density


@inner
def compute_survival(
    family: int, y: Lanes, a: Lanes, b: Lanes, c: Lanes
) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """P(outcome > y), and its derivatives by the arguments `a`, `b` and `c`.

    For process times it is that of the motor time alone, and `y` must be positive.
    """
    b, zero = clip_positive(b), broadcast(0.0)
    over_b = 1.0 / b
    if family in (kinds.NORMAL, kinds.EXGAUSS, kinds.PROCESS_TIMES):
        z = (y - a) * over_b
        if family == kinds.PROCESS_TIMES:
            _, log_above, _, hazard = log_normal(z)
            log_kept, _, by_kept, _ = log_normal(a * over_b)
            value = exp(log_above - log_kept)
            by_b = value * (hazard * z + by_kept * a * over_b) * over_b
            return value, value * (hazard - by_kept) * over_b, by_b, zero
        _, above, density = normal(z)
        if family == kinds.NORMAL:
            return above, density * over_b, density * z * over_b, zero
        rate = 1.0 / clip_positive(c)
        ratio = b * rate
        # `excess` is exp(ratio² / 2 - ratio z) Φ(z - ratio).
        tail = exp(-0.5 * z * z) * tail_ratio(z - ratio)
        excess = if_less(z, ratio, tail, exp(ratio * (0.5 * ratio - z)) - tail)
        by_a, by_log_ratio = ratio * excess * over_b, ratio * ((ratio - z) * excess - density)
        return above + excess, by_a, by_a * z + by_log_ratio * over_b, -1.0 * by_log_ratio * rate
    x = if_less(c, y, y - c, 1.0)
    if family == kinds.LOGNORMAL:
        z = (log(x) - a) * over_b
        _, value, density = normal(z)
        by_a = density * over_b
        by_b, by_c = by_a * z, by_a / x
    elif family == kinds.GAMMA:
        value, by_a, scaled_density = _compute_gamma_survival(clip_positive(a), x * over_b)
        by_b, by_c = scaled_density * over_b, scaled_density / x
    else:
        over_a, root = 1.0 / clip_positive(a), sqrt(b / x)
        z = root * (x * over_a - 1.0)
        _, above, density = normal(z)
        # `reflected` is exp(2 b / a) Φ(-z - 2 root).
        reflected = exp(-0.5 * z * z) * tail_ratio(z + 2.0 * root)
        value, by_a = above - reflected, 2.0 * b * over_a * over_a * reflected
        by_b, by_c = density * root * over_b - 2.0 * reflected * over_a, density * root / x
    return (
        if_less(c, y, value, 1.0),
        if_less(c, y, by_a, 0.0),
        if_less(c, y, by_b, 0.0),
        if_less(c, y, by_c, 0.0),
    )
