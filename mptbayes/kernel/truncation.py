"""The likelihood's term for outcomes that were kept only between two bounds: -n ln P(kept).

It is a C function of its own, with the signature of that in outcomes.py, so that a fit without
bounds neither compiles nor calls it.
"""

import functools
import math
from typing import Any

from numba import carray

from mptbayes.kernel.jit import callback, inlined, merged
from mptbayes.kernel.lanes import WIDTH, LaneArray, Lanes, broadcast, if_less, lanes_at, total
from mptbayes.kernel.likelihood import FLOOR
from mptbayes.kernel.mixtures import SPARE_ROOM, CategorySet, Mixtures
from mptbayes.kernel.outcomes import SIGNATURE, backpropagate_outputs, evaluate_outputs
from mptbayes.kernel.process_times import process_times_likelihood
from mptbayes.kernel.survival import compute_survival
from mptbayes.kernel.vector_math import exp, log
from mptbayes.trees.program import Floats

# A mass is a difference of survival functions, which have about eight digits. This lower limit on
# its proportion keeps rounding errors from inflating the likelihood far from the data.
_MIN_KEPT_PROPORTION = 1e-8


@inlined
def _move_adjoints(
    categories: CategorySet, scale: Lanes, source: LaneArray, target: LaneArray
) -> None:
    """Add `scale` times `source` to `target`, and clear `source`."""
    for index in categories.outputs:
        target[index] += scale * source[index]
        source[index] = broadcast(0.0)


@merged
def _compute_kept_mass(
    mixtures: Mixtures,
    categories: CategorySet,
    trial_count: Lanes,
    outputs: LaneArray,
    by_mass: LaneArray,
    numbers: Floats,
) -> tuple[Lanes, Lanes]:
    """The mass between the bounds and the total mass. Adds the first's gradient to `by_mass`.

    Scratch room follows `by_mass`.
    """
    output_count, truncation = mixtures.program.n_categories, mixtures.truncation
    by_log_tail, room = by_mass[output_count:], by_mass[2 * output_count :]
    mass = total_mass = broadcast(0.0)
    for component in categories.components:
        total_mass += outputs[component.weight]
        if math.isinf(truncation.lower):
            mass += outputs[component.weight]
            by_mass[component.weight] += 1.0
    for side in range(2):
        bound, sign = (truncation.upper, -1.0) if side else (truncation.lower, 1.0)
        if math.isinf(bound):
            continue
        room[0], room[1] = broadcast(bound), if_less(0.0, trial_count, 1.0, 0.0)
        for component in categories.components:
            arguments, weight = component.arguments, sign * outputs[component.weight]
            first, second, last = arguments[0], arguments[1], arguments[len(arguments) - 1]
            survival, by_first, by_second, by_last = compute_survival(
                mixtures.family, room[0], outputs[first], outputs[second], outputs[last]
            )
            mass += weight * survival
            by_mass[component.weight] += sign * survival
            by_mass[first] += weight * by_first
            by_mass[second] += weight * by_second
            by_mass[last] += weight * by_last
        for tail in categories.tails:
            log_tail = process_times_likelihood(
                tail, room[:1], room[1:2], outputs, by_log_tail, room[2:], numbers
            )
            mass += sign * exp(log_tail)
            _move_adjoints(categories, sign * exp(log_tail), by_log_tail, by_mass)
    return mass, total_mass


@merged
def _evaluate_unit(
    mixtures: Mixtures,
    unit: int,
    eta: LaneArray,
    gradient: LaneArray,
    results: LaneArray,
    numbers: Floats,
) -> None:
    program, truncation = mixtures.program, mixtures.truncation
    scratch = lanes_at(numbers, SPARE_ROOM * WIDTH, (mixtures.room - SPARE_ROOM,))
    outputs, by_output, by_mass = evaluate_outputs(program, eta, scratch)
    for index in range(2 * program.n_categories):
        by_mass[index] = broadcast(0.0)
    results[0] = broadcast(0.0)
    for index, categories in enumerate(truncation.category_sets):
        trial_count = categories.trial_counts[unit]
        if not total(trial_count):
            continue
        mass, total_mass = _compute_kept_mass(
            mixtures, categories, trial_count, outputs, by_mass, numbers
        )
        min_mass = _MIN_KEPT_PROPORTION * total_mass + FLOOR
        scale = if_less(min_mass, mass, -1.0 * trial_count / mass, 0.0)
        _move_adjoints(categories, scale, by_mass, by_output)
        mass = if_less(min_mass, mass, mass, min_mass)
        if truncation.returns_masses:
            results[index] = mass
        else:
            results[0] -= trial_count * log(mass)
    backpropagate_outputs(program, scratch, gradient)


def _truncation_likelihood(
    mixtures: Mixtures,
    first: int,
    units: int,
    draws: int,
    eta: Any,
    gradient: Any,
    result: Any,
    room: Any,
) -> None:
    """For `units` units from the `first`, at `draws` draws. It adds to `gradient`."""
    truncation, count = mixtures.truncation, draws * units
    shape = (count, mixtures.program.n_parameters)
    result_shape = (count, len(truncation.category_sets) if truncation.returns_masses else 1)
    etas = lanes_at(carray(eta, count * shape[1] * WIDTH), 0, shape)
    gradients = lanes_at(carray(gradient, count * shape[1] * WIDTH), 0, shape)
    results = lanes_at(carray(result, count * result_shape[1] * WIDTH), 0, result_shape)
    numbers = carray(room, mixtures.room * WIDTH)
    for k in range(count):
        _evaluate_unit(mixtures, first + k % units, etas[k], gradients[k], results[k], numbers)


@functools.cache
def compile_truncation() -> Any:
    return callback(_truncation_likelihood, SIGNATURE)
