"""The density of RT-MPT: a truncated normal motor time plus exponential process times.

In units of the motor SD, with z = (t - m) / σ and the rate κ = σ / τ, let

    μ_k = ∫ ξ^k exp(-κξ) φ(z - ξ) dξ, from 0 to t / σ.

A pole of order k has the density κ^(k+1) μ_k / k!, up to σ Φ(m / σ). μ_0 has a closed form, the
others follow by a recurrence, and two more give the gradient. A category's density is a sum of
poles with weights of both signs, which cancel where rates are close or a response is very fast.
Such a trial is left to convolution.py.
"""

import math

from mptbayes.kernel.convolution import careful_likelihood
from mptbayes.kernel.jit import inner
from mptbayes.kernel.lanes import (
    WIDTH,
    LaneArray,
    Lanes,
    absolute,
    broadcast,
    if_less,
    lane,
    total,
    with_lane,
)
from mptbayes.kernel.likelihood import FLOOR
from mptbayes.kernel.mixtures import ROOM_FOR_EACH, Category
from mptbayes.kernel.vector_math import exp, log, log_normal, tail_ratio
from mptbayes.trees.program import Floats

_PEAK = 1 / math.sqrt(2 * math.pi)
# Cancellation by this factor leaves about eight digits. Closeness costs the gradient more.
_MOST_CANCELLATION, _HARMLESS_CLOSENESS = 1e7, 1e3
# Below this log density, only a diverging trajectory asks, and any large loss will do.
_HOPELESS = -5000.0
# A pole's lanes in the scratch room.
_RATE, _LOG_BELOW, _LOG_ABOVE, _RISE, _FALL, _VALUE, _BY_RATE = range(7)


@inner
def process_times_likelihood(
    category: Category,
    trials: LaneArray,
    present: LaneArray,
    outputs: LaneArray,
    adjoints: LaneArray,
    room: LaneArray,
    numbers: Floats,
) -> Lanes:
    """The trials' log density, jointly with their category. Adds its gradient to `adjoints`."""
    poles, arguments, zero = category.poles, category.components[0].arguments, broadcast(0.0)
    sd = outputs[arguments[1]]
    over_sd, alone = 1.0 / sd, outputs[category.alone]
    start, slowest = outputs[arguments[0]] * over_sd, broadcast(1e30)
    for k, pole in enumerate(poles):
        own, rate = room[ROOM_FOR_EACH * k :], sd / outputs[pole.time]
        own[_RATE], slowest = rate, if_less(rate, slowest, rate, slowest)
        own[_LOG_BELOW], own[_LOG_ABOVE], own[_RISE], own[_FALL] = log_normal(rate + start)
    closeness = outputs[category.closeness] * (1 / _HARMLESS_CLOSENESS)
    least = if_less(closeness, 1.0, 1.0, closeness) * (1 / _MOST_CANCELLATION)

    result, count, by_motor, by_sd, log_sd = zero, zero, zero, zero, log(sd)
    for packet in range(len(trials)):
        end = trials[packet] * over_sd
        z = end - start
        # All terms are relative to the largest exponent, so none underflows.
        beyond = if_less(slowest, z, z - slowest, 0.0)
        exponent = if_less(slowest, z, slowest * (0.5 * slowest - z), -0.5 * z * z)
        bell = exp(-0.5 * beyond * beyond)
        at_zero = _PEAK * bell
        density = size = alone * at_zero
        first, second = zero, zero  # the weighted means of ξ and ξ²
        for k, pole in enumerate(poles):
            own = room[ROOM_FOR_EACH * k :]
            rate = own[_RATE]
            centre = z - rate
            share = if_less(0.0, centre, own[_LOG_BELOW], own[_LOG_ABOVE])
            bulk, tail = exp(rate * (0.5 * rate - z) + share - exponent), bell * tail_ratio(centre)
            at_end = bulk * if_less(0.0, centre, own[_RISE], own[_FALL])
            low, low_size = if_less(0.0, centre, bulk - tail, tail - bulk), bulk + tail
            middle = centre * low + at_zero - at_end
            middle_size, factor = absolute(centre) * low_size + at_zero + at_end, rate
            at_end *= end
            high = centre * middle + low - at_end
            for order in range(1, pole.order + 1):
                high_size = absolute(centre) * middle_size + order * low_size + at_end
                at_end *= end
                low, middle, high = middle, high, centre * high + (order + 1) * middle - at_end
                low_size, middle_size, factor = middle_size, high_size, factor * rate / order
            weight = outputs[pole.weight] * factor
            density += weight * low
            size += absolute(weight) * low_size
            first += weight * middle
            second += weight * high
            own[_VALUE] = factor * low
            own[_BY_RATE] = weight * ((pole.order + 1) * low - rate * middle)
        floor = least * size + FLOOR
        sound = if_less(floor, density, present[packet], 0.0)
        doubtful = if_less(exponent, _HOPELESS, 0.0, present[packet] - sound)
        density = if_less(floor, density, density, size + FLOOR)
        result += (present[packet] - doubtful) * (exponent + log(density) - log_sd)
        count += present[packet]
        scale = sound / density
        by_motor += sound * z - scale * first
        by_sd += sound * (z * z - 1.0) + scale * (second - 2.0 * z * first)
        adjoints[category.alone] += scale * at_zero
        for k, pole in enumerate(poles):
            own = room[ROOM_FOR_EACH * k :]
            adjoints[pole.weight] += scale * own[_VALUE]
            adjoints[pole.time] -= scale * own[_BY_RATE] * own[_RATE] * over_sd
        for place in range(WIDTH * (total(doubtful) > 0)):
            if lane(doubtful, place):
                time = lane(trials[packet], place)
                value = careful_likelihood(category, time, place, outputs, adjoints, numbers)
                result += with_lane(zero, place, value)

    log_kept, _, rise, _ = log_normal(start)
    adjoints[arguments[0]] += (by_motor - count * rise) * over_sd
    adjoints[arguments[1]] += (by_sd + count * rise * start) * over_sd
    return result - count * log_kept
