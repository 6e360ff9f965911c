"""The families of generalized processing trees, and a category's mixture of one of them."""

import math

from mptbayes.kernel import mixtures as kinds
from mptbayes.kernel.jit import inlined, inner
from mptbayes.kernel.lanes import LaneArray, Lanes, absolute, broadcast, if_less
from mptbayes.kernel.likelihood import FLOOR
from mptbayes.kernel.mixtures import ROOM_FOR_EACH, Category
from mptbayes.kernel.vector_math import exp, log, log_normal

LOG_PEAK = -0.5 * math.log(2 * math.pi)
_TINY = 1e-30
# The log density below a shift. It falls further with the distance, which leads a search back.
_OUTSIDE = -1e6
# A component's lanes in the scratch room.
_CONSTANT, _DIGAMMA, _VALUE, _BY_FIRST = range(4)


@inlined
def clip_positive(x: Lanes) -> Lanes:
    return if_less(x, _TINY, _TINY, x)


@inlined
def log_gamma(x: Lanes) -> tuple[Lanes, Lanes]:
    """ln Γ and its derivative, by Stirling's series at x + 10."""
    logs, inverses = broadcast(0.0), broadcast(0.0)
    for k in range(10):
        logs += log(x + k)
        inverses += 1.0 / (x + k)
    x = x + 10.0
    r, log_x = 1.0 / (x * x), log(x)
    series = (1 / 12 - r * (1 / 360 - r * (1 / 1260 - r * (1 / 1680 - r / 1188)))) / x
    slope = r * (1 / 12 - r * (1 / 120 - r * (1 / 252 - r * (1 / 240 - r / 132))))
    return (x - 0.5) * log_x - x - LOG_PEAK + series - logs, log_x - 0.5 / x - slope - inverses


@inlined
def _constant(family: int, a: Lanes, b: Lanes, c: Lanes) -> tuple[Lanes, Lanes]:
    """The part of the log density that no trial changes, and the digamma function if needed."""
    if family == kinds.GAMMA:
        value, digamma = log_gamma(clip_positive(a))
        return -1.0 * value, digamma
    if family == kinds.WALD:
        return 0.5 * log(b) + LOG_PEAK, a
    if family == kinds.EXGAUSS:
        return -1.0 * log(clip_positive(c)), a
    return LOG_PEAK - log(b), a


@inlined
def _density(
    family: int, y: Lanes, a: Lanes, b: Lanes, c: Lanes, digamma: Lanes
) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """The rest of the log density, and the derivatives of the whole by the three arguments."""
    over_b = 1.0 / b
    if family == kinds.NORMAL:
        z = (y - a) * over_b
        return -0.5 * z * z, z * over_b, (z * z - 1.0) * over_b, broadcast(0.0)
    if family == kinds.EXGAUSS:
        rate = 1.0 / clip_positive(c)
        z, ratio = (y - a) * over_b, b * rate
        log_share, _, rise, _ = log_normal(z - ratio)
        excess = ratio - rise
        by_b, by_c = excess * rate - rise * z * over_b, (ratio * (z - excess) - 1.0) * rate
        return ratio * (0.5 * ratio - z) + log_share, excess * over_b, by_b, by_c
    x = if_less(c, y, y - c, 1.0)
    log_x, over_x = log(x), 1.0 / x
    if family == kinds.LOGNORMAL:
        z = (log_x - a) * over_b
        value, by_a, by_b = -0.5 * z * z - log_x, z * over_b, (z * z - 1.0) * over_b
        by_c = (by_a + 1.0) * over_x
    elif family == kinds.GAMMA:
        w = x * over_b
        log_w = log(w)
        value, by_a, by_b = a * log_w - w - log_x, log_w - digamma, (w - a) * over_b
        by_c = (w - a + 1.0) * over_x
    else:
        over_a = 1.0 / clip_positive(a)
        gap = x * over_a - 1.0
        half = 0.5 * gap * gap * over_x
        value, by_a, by_b = -1.5 * log_x - b * half, b * gap * over_a * over_a, 0.5 * over_b - half
        by_c = 1.5 * over_x + 0.5 * b * (over_a * over_a - over_x * over_x)
    descent = _OUTSIDE / clip_positive(absolute(y))
    return (
        if_less(c, y, value, _OUTSIDE + descent * (c - y)),
        if_less(c, y, by_a, 0.0),
        if_less(c, y, by_b, 0.0),
        if_less(c, y, by_c, descent),
    )


@inner
def mixture_likelihood(
    family: int,
    category: Category,
    trials: LaneArray,
    present: LaneArray,
    outputs: LaneArray,
    adjoints: LaneArray,
    room: LaneArray,
) -> Lanes:
    """The trials' log density, jointly with their category. Adds its gradient to `adjoints`."""
    components, result = category.components, broadcast(0.0)
    for k, one in enumerate(components):
        own, last = room[ROOM_FOR_EACH * k :], one.arguments[len(one.arguments) - 1]
        a, b, c = outputs[one.arguments[0]], clip_positive(outputs[one.arguments[1]]), outputs[last]
        constant, own[_DIGAMMA] = _constant(family, a, b, c)
        own[_CONSTANT] = constant + log(outputs[one.weight] + FLOOR)
    for packet in range(len(trials)):
        top, summed = broadcast(-1e300), broadcast(0.0)
        for k, one in enumerate(components):
            own, last = room[ROOM_FOR_EACH * k :], one.arguments[len(one.arguments) - 1]
            a, b, c = (
                outputs[one.arguments[0]],
                clip_positive(outputs[one.arguments[1]]),
                outputs[last],
            )
            value, own[_BY_FIRST], own[_BY_FIRST + 1], own[_BY_FIRST + 2] = _density(
                family, trials[packet], a, b, c, own[_DIGAMMA]
            )
            own[_VALUE] = value = value + own[_CONSTANT]
            top = if_less(top, value, value, top)
        for k in range(len(components)):
            own = room[ROOM_FOR_EACH * k :]
            own[_VALUE] = exp(own[_VALUE] - top)
            summed += own[_VALUE]
        result += present[packet] * (top + log(summed))
        scale = present[packet] / summed
        for k, one in enumerate(components):
            own = room[ROOM_FOR_EACH * k :]
            share = scale * own[_VALUE]
            adjoints[one.weight] += share / (outputs[one.weight] + FLOOR)
            for j in range(len(one.arguments)):
                adjoints[one.arguments[j]] += share * own[_BY_FIRST + j]
    return result
