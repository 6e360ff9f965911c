"""Maximise the likelihood of many data sets, with a start in each lane.

In a polynomial model, a few EM steps lead each start uphill. Damped Newton steps with the exact
Hessian finish, holding at a bound every parameter that presses against it. Climbs differ much in
length, so a lane whose climb has ended takes the next.
"""

import numpy as np

from mptbayes.kernel.jit import entry, inner
from mptbayes.kernel.lanes import (
    WIDTH,
    LaneArray,
    Lanes,
    absolute,
    broadcast,
    if_less,
    lane,
    lanes_at,
    total,
    with_lane,
)
from mptbayes.kernel.likelihood import FLOOR, multiply_out, multiply_out_backward, scratch_length
from mptbayes.kernel.steps import steps_curvatures, steps_tangents
from mptbayes.kernel.triangular import solve_banded
from mptbayes.kernel.vector_math import log, normal
from mptbayes.trees.program import Floats, Program
from mptbayes.trees.sparsity import Arrowhead
from mptbayes.trees.steps import PROBIT

FREE, ANCHORED, FIXED = range(3)
_EM_STEPS, _MAX_STEPS = 4, 5000
# A climb towards an infinite estimate ends in rounding errors, and would go on for all those.
_MAX_STEPS_WITH_FORMULAS = 150
# In log likelihood per trial.
_TOLERANCE = 1e-15
# A probit value beyond this is on the bound.
_FURTHEST = 7.9
# Rows of `slots`.
_VALUE, _ADJOINT, _TANGENT, _TANGENT_ADJOINT = range(4)
# Rows of `cells`.
_SHARE, _INVERSE, _RATIO, _CELL_TANGENT = range(4)
# Rows of `vectors`.
_THETA, _MOVABLE, _TRIAL, _GRADIENT, _STEP, _FREE, _BEND = range(7)


@inner
def _evaluate(program: Program, theta: LaneArray, slots: LaneArray, cells: LaneArray) -> Lanes:
    """Σ share · ln p. Leaves each slot's value and derivative in `slots`."""
    size, values, adjoints, terms = len(theta), slots[_VALUE], slots[_ADJOINT], program.terms
    for s in range(size):
        values[s], values[size + s] = theta[s], 1.0 - theta[s]
    multiply_out(program, values, adjoints)
    result, shares = broadcast(0.0), cells[_SHARE]
    for j in range(len(shares)):
        cells[_INVERSE, j] = broadcast(FLOOR)
    for k in range(len(terms)):
        cells[_INVERSE, terms[k, 0]] += program.weights[k] * values[terms[k, 1]]
    for j in range(len(shares)):
        if total(shares[j]) > 0:
            result += shares[j] * log(cells[_INVERSE, j])
            cells[_INVERSE, j] = 1.0 / cells[_INVERSE, j]
        cells[_RATIO, j] = shares[j] * cells[_INVERSE, j]
    for k in range(len(terms)):
        adjoints[terms[k, 1]] += program.weights[k] * cells[_RATIO, terms[k, 0]]
    multiply_out_backward(program, values, adjoints)
    return result


@inner
def _information(model: Arrowhead, slots: LaneArray, cells: LaneArray, matrix: LaneArray) -> None:
    """The negative Hessian at the last evaluated point, by differentiating that evaluation."""
    program, zero = model.program, broadcast(0.0)
    size, products, terms = program.n_parameters, program.products, program.terms
    values, adjoints = slots[_VALUE], slots[_ADJOINT]
    tangents, curvatures, first = slots[_TANGENT], slots[_TANGENT_ADJOINT], 2 * size + 1
    tangents[first - 1], steps, first_step = zero, program.steps, first
    first += len(steps)
    for colour in range(model.n_colours):
        for index in range(len(tangents)):
            curvatures[index] = zero
        for s in range(size):
            tangents[s] = broadcast(1.0 * (model.colour[s] == colour))
            tangents[size + s] = zero - tangents[s]
        steps_tangents(steps, first_step, values, tangents)
        for k in range(len(products)):
            left, right = products[k, 0], products[k, 1]
            tangents[first + k] = tangents[left] * values[right] + values[left] * tangents[right]
        for j in range(program.n_categories):
            cells[_CELL_TANGENT, j] = zero
        for k in range(len(terms)):
            cells[_CELL_TANGENT, terms[k, 0]] += program.weights[k] * tangents[terms[k, 1]]
        for k in range(len(terms)):
            j = terms[k, 0]
            curvatures[terms[k, 1]] -= (
                program.weights[k] * cells[_RATIO, j] * cells[_INVERSE, j] * cells[_CELL_TANGENT, j]
            )
        for k in range(len(products) - 1, -1, -1):
            left, right = products[k, 0], products[k, 1]
            curvature, adjoint = curvatures[first + k], adjoints[first + k]
            curvatures[left] += curvature * values[right] + adjoint * tangents[right]
            curvatures[right] += curvature * values[left] + adjoint * tangents[left]
        steps_curvatures(steps, first_step, values, adjoints, tangents, curvatures)
        for s in range(size):
            if model.colour[s] == colour:
                for t in range(model.first[s], s + 1):
                    matrix[s, t] = curvatures[size + t] - curvatures[t]


@inner
def _find_bends(program: Program, values: LaneArray, bends: LaneArray) -> None:
    """Of a positive or real parameter's probit value: its second derivative over its first."""
    size, steps = program.n_parameters, program.steps
    for s in range(size):
        bends[s] = broadcast(0.0)
    for k in range(len(steps)):
        if steps[k, 0] == PROBIT and steps[k, 2] == steps[k, 1] + size < 2 * size:
            eta = values[2 * size + 1 + k]
            bends[steps[k, 1]] = eta / normal(eta)[2]


@inner
def _step_in_probits(
    program: Program, values: LaneArray, step: LaneArray, trial: LaneArray
) -> None:
    """Such parameters trade off along ridges that are straight there, and sharply bent in θ."""
    size, steps = program.n_parameters, program.steps
    for k in range(len(steps)):
        if steps[k, 0] == PROBIT and steps[k, 2] == steps[k, 1] + size < 2 * size:
            s, eta = steps[k, 1], values[2 * size + 1 + k]
            eta += step[s] / normal(eta)[2]
            theta = if_less(eta, -_FURTHEST, 0.0, if_less(_FURTHEST, eta, 1.0, normal(eta)[0]))
            trial[s] = if_less(0.0, absolute(step[s]), theta, trial[s])


@inner
def _em_steps(program: Program, vectors: LaneArray, slots: LaneArray, cells: LaneArray) -> None:
    size, adjoints, theta = program.n_parameters, slots[_ADJOINT], vectors[_THETA]
    for _ in range(0 if len(program.steps) else _EM_STEPS):
        _evaluate(program, theta, slots, cells)
        for s in range(size):
            successes, failures = theta[s] * adjoints[s], (1.0 - theta[s]) * adjoints[size + s]
            moved = (successes + 1e-3 * theta[s]) / (successes + failures + 1e-3)
            theta[s] = if_less(0.0, vectors[_MOVABLE, s], moved, theta[s])


@inner
def _newton_step(
    model: Arrowhead,
    vectors: LaneArray,
    slots: LaneArray,
    cells: LaneArray,
    matrix: LaneArray,
    damping: Lanes,
) -> tuple[Lanes, Lanes, Lanes]:
    """Move `vectors[_THETA]` uphill, as far as `vectors[_MOVABLE]` allows.

    Returns the height, the next damping, and 1 where the climb should go on.
    """
    program, movable = model.program, vectors[_MOVABLE]
    size, adjoints = program.n_parameters, slots[_ADJOINT]
    theta, trial, gradient = vectors[_THETA], vectors[_TRIAL], vectors[_GRADIENT]
    step, free, bends = vectors[_STEP], vectors[_FREE], vectors[_BEND]
    height = _evaluate(program, theta, slots, cells)
    _information(model, slots, cells, matrix)
    _find_bends(program, slots[_VALUE], bends)
    for s in range(size):
        gradient[s] = adjoints[s] - adjoints[size + s]
        matrix[s, s] += bends[s] * gradient[s]
        room = if_less(gradient[s], 0.0, theta[s], 1.0 - theta[s])
        free[s] = if_less(0.0, room, movable[s], 0.0)
        step[s] = gradient[s] = free[s] * gradient[s]
        diagonal = matrix[s, s] + damping * (absolute(matrix[s, s]) + 0.01)
        for t in range(model.first[s], s):
            matrix[s, t] *= free[s] * free[t]
        matrix[s, s] = if_less(0.0, free[s], diagonal, 1.0)
    solve_banded(matrix, model.first, step)
    promise = broadcast(0.0)
    for s in range(size):
        promise += gradient[s] * step[s]
        # A matrix that is not positive definite gives NaN, and the step is then refused.
        moved = theta[s] + step[s]
        trial[s] = if_less(moved, 0.0, 0.0, if_less(1.0, moved, 1.0, moved))
    _step_in_probits(program, slots[_VALUE], step, trial)
    reached = _evaluate(program, trial, slots, cells) + 0.0 * promise
    better = if_less(height - _TOLERANCE, reached, 1.0, 0.0)
    for s in range(size):
        theta[s] = if_less(0.0, better, trial[s], theta[s])
    going = if_less(promise * (1.0 + damping), _TOLERANCE, 0.0, if_less(1e12, damping, 0.0, 1.0))
    damping = if_less(0.0, better, damping * 0.1 + 1e-13, damping * 10.0 + 1e-6)
    return if_less(0.0, better, reached, height), damping, going


@inner
def _load(
    model: Arrowhead, room: Floats, place: int, theta: Floats, roles: np.ndarray, shares: Floats
) -> None:
    """Into one lane. `room` starts with the vectors, and then has the cells."""
    size = len(theta)
    for s in range(size):
        room[_THETA * size + s, place] = theta[model.order[s]]
        room[_MOVABLE * size + s, place] = roles[model.order[s]] != FIXED
    for j in range(len(shares)):
        room[7 * size + j, place] = shares[j]


@inner
def _unload(model: Arrowhead, room: Floats, place: int, theta: Floats) -> None:
    for s in range(len(theta)):
        theta[model.order[s]] = room[_THETA * len(theta) + s, place]


@entry
def climb_all(
    model: Arrowhead,
    shares: Floats,
    starts: Floats,
    own: Floats,
    roles: np.ndarray,
    points: Floats,
    heights: Floats,
) -> None:
    """Fills in where each start ends and its Σ share · ln p, by (row of `shares`, start).

    `starts` is by (start, parameter). A row of `own` replaces the first. The same row of `roles`
    says which parameters always start there (`ANCHORED`), and which stay there (`FIXED`).
    """
    program, n_starts, n_climbs = model.program, len(starts), len(shares) * len(starts)
    size, n_slots = program.n_parameters, scratch_length(program) // 2
    first_slot = 7 * size + 4 * program.n_categories
    room = np.empty((first_slot + 4 * n_slots + size * size, WIDTH))
    vectors = lanes_at(room, 0, (7, size))
    cells = lanes_at(room, WIDTH * 7 * size, (4, program.n_categories))
    slots = lanes_at(room, WIDTH * first_slot, (4, n_slots))
    matrix = lanes_at(room, WIDTH * (len(room) - size * size), (size, size))
    for block in range(0, n_climbs, WIDTH):
        for place in range(WIDTH):
            row, start = divmod(min(block + place, n_climbs - 1), n_starts)
            for t in range(size):
                kept = roles[row, t] or start == 0
                points[row, start, t] = own[row, t] if kept else starts[start, t]
            _load(model, room, place, points[row, start], roles[row], shares[row])
        _em_steps(program, vectors, slots, cells)
        for place in range(min(WIDTH, n_climbs - block)):
            row, start = divmod(block + place, n_starts)
            _unload(model, room, place, points[row, start])

    most = _MAX_STEPS_WITH_FORMULAS if len(program.steps) else _MAX_STEPS
    climbs = left = broadcast(0.0)  # each lane's number, and the steps that it may still take
    damping, taken = broadcast(1.0), 0
    while taken < n_climbs or total(left):
        for place in range(WIDTH):
            if taken < n_climbs and not lane(left, place):
                row, start = divmod(taken, n_starts)
                _load(model, room, place, points[row, start], roles[row], shares[row])
                climbs, left = with_lane(climbs, place, taken), with_lane(left, place, most)
                damping, taken = with_lane(damping, place, 0.1), taken + 1
        reached, damping, going = _newton_step(model, vectors, slots, cells, matrix, damping)
        for place in range(WIDTH):
            if lane(left, place) == 1 or (lane(left, place) and not lane(going, place)):
                row, start = divmod(int(lane(climbs, place)), n_starts)
                heights[row, start] = lane(reached, place)
                _unload(model, room, place, points[row, start])
        left = going * if_less(0.0, left, left - 1.0, 0.0)
