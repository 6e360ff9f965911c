"""The log likelihood of continuous outcomes, given their categories, and its gradient.

It is a C function that others call by its address, so that a fit of counts never compiles it.
"""

import ctypes
import functools
from typing import Any

import numpy as np
from numba import carray, types

from mptbayes.kernel.densities import mixture_likelihood
from mptbayes.kernel.jit import callback, merged
from mptbayes.kernel.lanes import WIDTH, LaneArray, Lanes, broadcast, lanes_at
from mptbayes.kernel.likelihood import FLOOR, multiply_out, multiply_out_backward
from mptbayes.kernel.mixtures import PROCESS_TIMES, SPARE_ROOM, Mixtures
from mptbayes.kernel.process_times import process_times_likelihood
from mptbayes.kernel.structs import Packed, struct_type
from mptbayes.kernel.vector_math import log, normal
from mptbayes.trees.program import Floats, Program

SIGNATURE = types.void(
    struct_type(Mixtures), *[types.int64] * 3, *[types.CPointer(types.float64)] * 4
)
_FROM_PYTHON = ctypes.CFUNCTYPE(
    None, ctypes.c_void_p, *[ctypes.c_int64] * 3, *[ctypes.c_void_p] * 4
)


@merged
def _split_scratch(
    program: Program, scratch: LaneArray
) -> tuple[LaneArray, LaneArray, LaneArray, LaneArray]:
    """After the slots' values: their adjoints, the outputs, their adjoints, and φ(η)."""
    slot_count = 2 * program.n_parameters + 1 + len(program.steps) + len(program.products)
    outputs, output_count = scratch[2 * slot_count :], program.n_categories
    return scratch[slot_count:], outputs, outputs[output_count:], outputs[2 * output_count :]


@merged
def evaluate_outputs(
    program: Program, eta: LaneArray, scratch: LaneArray
) -> tuple[LaneArray, LaneArray, LaneArray]:
    """The program's outputs, their adjoints at 0, and the unused rest of `scratch`."""
    adjoints, outputs, by_output, densities = _split_scratch(program, scratch)
    size, terms = program.n_parameters, program.terms
    for s in range(size):
        scratch[s], scratch[size + s], densities[s] = normal(eta[s])
    multiply_out(program, scratch, adjoints)
    for k in range(program.n_categories):
        outputs[k] = by_output[k] = broadcast(0.0)
    for k in range(len(terms)):
        outputs[terms[k, 0]] += program.weights[k] * scratch[terms[k, 1]]
    return outputs, by_output, densities[size:]


@merged
def backpropagate_outputs(program: Program, scratch: LaneArray, gradient: LaneArray) -> None:
    """Add to `gradient` by η, from the outputs' adjoints in the `scratch` of `evaluate_outputs`."""
    adjoints, _, by_output, densities = _split_scratch(program, scratch)
    size, terms = program.n_parameters, program.terms
    for k in range(len(terms)):
        adjoints[terms[k, 1]] += program.weights[k] * by_output[terms[k, 0]]
    multiply_out_backward(program, scratch, adjoints)
    for s in range(size):
        gradient[s] += densities[s] * (adjoints[s] - adjoints[size + s])


@merged
def _of_unit(
    mixtures: Mixtures, unit: int, eta: LaneArray, gradient: LaneArray, numbers: Floats
) -> Lanes:
    program, zero = mixtures.program, broadcast(0.0)
    scratch = lanes_at(numbers, SPARE_ROOM * WIDTH, (mixtures.room - SPARE_ROOM,))
    outputs, by_output, room = evaluate_outputs(program, eta, scratch)
    result = zero
    for c, category in enumerate(mixtures.categories):
        first, last = mixtures.starts[unit, c], mixtures.starts[unit, c + 1]
        if first == last:
            continue
        trials, present, count = mixtures.values[first:last], mixtures.present[first:last], zero
        if mixtures.family == PROCESS_TIMES:
            result += process_times_likelihood(
                category, trials, present, outputs, by_output, room, numbers
            )
        else:
            result += mixture_likelihood(
                mixtures.family, category, trials, present, outputs, by_output, room
            )
        for packet in range(len(present)):
            count += present[packet]
        result -= count * log(outputs[c] + FLOOR)
        by_output[c] -= count / (outputs[c] + FLOOR)
    backpropagate_outputs(program, scratch, gradient)
    return result


def _outcomes_likelihood(
    mixtures: Mixtures,
    first: int,
    units: int,
    draws: int,
    eta: Any,
    gradient: Any,
    result: Any,
    room: Any,
) -> None:
    """For so many units from the `first`, at so many draws. It adds to `gradient`."""
    shape = (draws * units, mixtures.program.n_parameters)
    length = shape[0] * shape[1] * WIDTH
    etas, gradients = (
        lanes_at(carray(eta, length), 0, shape),
        lanes_at(carray(gradient, length), 0, shape),
    )
    results, numbers = (
        lanes_at(carray(result, length), 0, shape[:1]),
        carray(room, mixtures.room * WIDTH),
    )
    for k in range(shape[0]):
        results[k] = _of_unit(mixtures, first + k % units, etas[k], gradients[k], numbers)


@functools.cache
def compiled() -> Any:
    return callback(_outcomes_likelihood, SIGNATURE)


def call_term(
    mixtures: Mixtures, packed: Packed, eta: Floats, result_count: int = 1
) -> tuple[Floats, Floats]:
    """Results by (..., row, result) and the gradient, where a unit has eight rows.

    `packed` is `mixtures`. A term with one unit takes any number of rows.
    """
    (n_rows, size), units = eta.shape[-2:], len(mixtures.starts)
    rows = np.zeros((eta.size // (n_rows * size), -(-n_rows // WIDTH) * WIDTH, size))
    rows[:, :n_rows] = eta.reshape(-1, n_rows, size)
    lanes = np.ascontiguousarray(rows.reshape(-1, WIDTH, size).swapaxes(1, 2))
    gradient, results = np.zeros(lanes.shape), np.empty((len(lanes), result_count, WIDTH))
    arrays = lanes, gradient, results, np.empty(mixtures.room * WIDTH)
    addresses = (array.ctypes.data for array in arrays)
    _FROM_PYTHON(mixtures.address)(
        packed.table.ctypes.data, 0, units, len(lanes) // units, *addresses
    )
    results, gradient = (
        array.swapaxes(1, 2).reshape(*rows.shape[:2], -1)[:, :n_rows].reshape(*eta.shape[:-1], -1)
        for array in (results, gradient)
    )
    return results, gradient
