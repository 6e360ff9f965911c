"""The log likelihood and its gradient for any tree: the program is data, so it compiles once."""

from typing import Any

import numpy as np
from numba.extending import register_jitable
from numpy.typing import NDArray

from mptbayes.kernel.jit import entry, inlined, inner
from mptbayes.kernel.lanes import (
    WIDTH,
    LaneArray,
    Lanes,
    by_precision,
    if_less,
    lane,
    lanes_at,
    like,
    zero,
)
from mptbayes.kernel.steps import take_steps, take_steps_backward
from mptbayes.kernel.vector_math import log, normal
from mptbayes.trees.program import Floats, Program

# Keeps 0 · ln 0 at 0 and count / probability finite.
FLOOR, _SINGLE_FLOOR = 1e-290, 1e-30


@register_jitable
def scratch_length(program: Program) -> int:
    """Room for each slot's value and derivative."""
    return 2 * (2 * program.n_parameters + 1 + len(program.steps) + len(program.products))


@inlined
def multiply_out(program: Program, values: LaneArray, adjoints: LaneArray) -> None:
    """From θ and 1 - θ in the first slots, fill in the others, and clear their derivatives."""
    products, first = program.products, 2 * program.n_parameters + 1
    values[first - 1] = like(values, 1.0)
    if len(program.steps):
        take_steps(program.steps, program.constants, first, values)
        first += len(program.steps)
    for k in range(len(products)):
        values[first + k] = values[products[k, 0]] * values[products[k, 1]]
    for index in range(first + len(products)):
        adjoints[index] = zero(values)


@inlined
def multiply_out_backward(program: Program, values: LaneArray, adjoints: LaneArray) -> None:
    products, first = program.products, 2 * program.n_parameters + 1 + len(program.steps)
    for k in range(len(products) - 1, -1, -1):
        left, right, adjoint = products[k, 0], products[k, 1], adjoints[first + k]
        adjoints[left] += adjoint * values[right]
        adjoints[right] += adjoint * values[left]
    if len(program.steps):
        take_steps_backward(program.steps, first - len(program.steps), values, adjoints)


@inner
def block_likelihood(
    program: Program,
    eta: LaneArray,
    counts: LaneArray,
    gradient: LaneArray,
    scratch: LaneArray,
    single: int,
    backward: int,
) -> Lanes:
    """Σ n ln p for a block of participants with probit values `eta`.

    `gradient` is valid only if `backward`. `scratch` has a further slot for each category. If each
    row is a `single` trial at most, only its category needs a logarithm.
    """
    size, terms = program.n_parameters, program.terms
    values, adjoints = scratch, scratch[2 * size + 1 + len(program.steps) + len(program.products) :]
    for s in range(size):
        values[s], values[size + s], gradient[s] = normal(eta[s])
    multiply_out(program, values, adjoints)

    result, factor = like(eta, 0.0), like(eta, 1.0)
    floor = like(eta, by_precision(eta, FLOOR, _SINGLE_FLOOR))
    if single:
        chosen, trials = floor, result
        for k in range(len(terms)):
            weight = program.weights[k] * counts[terms[k, 0]]
            chosen += weight * values[terms[k, 1]]
            adjoints[terms[k, 1]] += weight
            trials += weight
        chosen = if_less(0.0, trials, chosen, 1.0)
        result, factor = log(chosen), 1.0 / chosen
    else:
        # Each category's probability, and then its count over that.
        ratios = scratch[scratch_length(program) :]
        for category in range(program.n_categories):
            ratios[category] = floor
        for k in range(len(terms)):
            ratios[terms[k, 0]] += program.weights[k] * values[terms[k, 1]]
        for category in range(program.n_categories):
            result += counts[category] * log(ratios[category])
            if backward:
                ratios[category] = counts[category] / ratios[category]
        for k in range(len(terms) if backward else 0):
            adjoints[terms[k, 1]] += program.weights[k] * ratios[terms[k, 0]]
    if not backward:
        return result

    multiply_out_backward(program, values, adjoints)
    for s in range(size):
        gradient[s] *= factor * (adjoints[s] - adjoints[size + s])
    return result


@entry
def rows_log_likelihood(
    program: Program, eta: Floats, counts: Floats, values: Floats, gradients: Floats
) -> None:
    (n_rows, size), n_categories = eta.shape, program.n_categories
    room = np.empty((2 * size + 2 * n_categories + scratch_length(program), WIDTH))
    lanes = lanes_at(room, 0, (len(room),))
    block_eta, block_gradient = lanes[:size], lanes[size : 2 * size]
    block_counts, scratch = lanes[2 * size :], lanes[2 * size + n_categories :]
    for start in range(0, n_rows, WIDTH):
        for place in range(WIDTH):
            row = min(start + place, n_rows - 1)
            participant = row % len(counts)
            for s in range(size):
                room[s, place] = eta[row, s]
            for j in range(n_categories):
                room[2 * size + j, place] = counts[participant, j]
        block = block_likelihood(program, block_eta, block_counts, block_gradient, scratch, 0, 1)
        for place in range(min(WIDTH, n_rows - start)):
            values[start + place] = lane(block, place)
            for s in range(size):
                gradients[start + place, s] = room[size + s, place]


def log_likelihood(program: Program, eta: Floats, counts: NDArray[Any]) -> tuple[Floats, Floats]:
    """Σ n ln p and its gradient, for probit values by (..., row, parameter) and counts by row."""
    rows = np.require(eta, float, ["C", "W"]).reshape(-1, program.n_parameters)
    counts = np.array(counts, dtype=float, order="C")
    values, gradients = np.empty(len(rows)), np.empty(rows.shape)
    rows_log_likelihood(program, rows, counts, values, gradients)
    return values.reshape(eta.shape[:-1]), gradients.reshape(eta.shape)
