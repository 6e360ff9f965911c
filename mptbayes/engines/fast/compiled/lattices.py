"""One Gibbs step of engines/fast/jumps.py, as a C function."""

import functools
import math
from typing import Annotated, Any, NamedTuple

from numba import types

from mptbayes.engines.fast.compiled.beta import shapes, shapes_prior
from mptbayes.engines.fast.compiled.memory import TRAIT, GroupMemory
from mptbayes.engines.fast.compiled.rows import OFFSETS, VALUE
from mptbayes.kernel.jit import callback, inlined, inner
from mptbayes.kernel.lanes import (
    WIDTH,
    LaneArray,
    Lanes,
    broadcast,
    folded,
    if_less,
    lane,
    lanes_at,
    like,
    total,
    with_lane,
)
from mptbayes.kernel.squares import FULL, apply
from mptbayes.kernel.structs import Indices, Singles, call_at, struct_type
from mptbayes.kernel.vector_math import exp, log, log_normal
from mptbayes.trees.program import Floats

# Half of a lattice's probit values lie within this of 0.
_REACH = 2.5


class Step(NamedTuple):
    """`groups` has the whole group, and then one of only the `people` who are redrawn.

    `axes` is 1 where an effect lies along an axis of the lattice, whose points have these `turns`.
    If coordinates of `hyper` are `sliced`, they are those of α and β for the effect `crowded`.
    `chances` and `slicing` are uniform numbers.
    """

    groups: tuple[GroupMemory, ...]
    people: Annotated[Indices, "person"]
    turns: Annotated[Floats, "point axis"]
    axes: Annotated[LaneArray, "block effect axis"]
    crowded: int
    sliced: Annotated[Indices, "sliced"]
    slice_width: float
    chances: Annotated[LaneArray, "block"]
    slicing: Annotated[Floats, "sliced attempt"]
    # The rest is written at every step. `moving` starts with the effects along any of a block's
    # axes. The terms are the log weight, ln θ, ln(1 - θ), and a running sum of weights.
    moving: Annotated[Indices, "effect"]
    through: Annotated[LaneArray, "block effect"]
    terms: Annotated[Singles, "block point term lane"]


@inlined
def turned(probit: Lanes, tangent: Lanes) -> Lanes:
    """Points are evenly spaced in the angle whose tangent is the probit value over the reach."""
    slope = probit * (1 / _REACH)
    return _REACH * (slope + tangent) / (1.0 - slope * tangent)


@inlined
def _turn(step: Step, block: int, s: int, point: int) -> Lanes:
    turn = broadcast(0.0)
    for axis in range(step.turns.shape[1]):
        turn += step.axes[block, s, axis] * step.turns[point, axis]
    return turn


@inner
def _weigh(step: Step, block: int, terms: LaneArray) -> None:
    """At the present α and β, up to each participant's constant."""
    whole, part = step.groups[0].units[0], step.groups[1]
    population, work, effects = whole.population, whole.whitening, part.units[0].effects[block]
    size, is_trait = len(effects), whole.priors.family == TRAIT
    call_at(part.rows.address, (part, OFFSETS, block))
    present, n_moving = broadcast(0.0), 0
    for s in range(size):
        effects[s] = step.through[block, s]
        if total(step.axes[block, s, 0] + step.axes[block, s, step.axes.shape[2] - 1]):
            step.moving[n_moving] = s
            n_moving += 1
    for point in range(len(step.turns)):
        weight, volume = broadcast(0.0), broadcast(1.0)
        for s in step.moving[:n_moving]:
            effects[s] = eta = turned(step.through[block, s], _turn(step, block, s, point))
            volume *= 1.0 + eta * eta * (1 / _REACH**2)
            if not is_trait:
                lower, upper, _, _ = log_normal(eta)
                weight += (population.alpha[s] - 1) * lower - 0.5 * eta * eta
                weight += (population.beta[s] - 1) * upper
                terms[point, 1], terms[point, 2] = like(terms, lower), like(terms, upper)
        if is_trait:
            for s in range(size):
                gap = effects[s] - population.centre[s]
                work.standardised[s] = gap * (1 / population.scale[s])
            apply(whole.correlations.precision, FULL, size, work.standardised, work.room, 1)
            for s in range(size):
                weight -= 0.5 * work.standardised[s] * work.room[s]
        call_at(part.rows.address, (part, VALUE, block))
        weight += part.row_buffers.density[0] + log(volume)
        # Relative to the present point, which is the first, single precision suffices.
        if point == 0:
            present = weight
        terms[point, 0] = like(terms, weight - present)


@inner
def _masses(terms: LaneArray, by_alpha: float, by_beta: float) -> tuple[Lanes, Lanes]:
    """After these changes of α and β: the highest log weight, and the weights' sum over its own."""
    peak, mass = like(terms, -1e30), like(terms, 0.0)
    for point in range(len(terms)):
        height = terms[point, 0] + by_alpha * terms[point, 1] + by_beta * terms[point, 2]
        terms[point, 3], peak = height, if_less(peak, height, height, peak)
    for point in range(len(terms)):
        terms[point, 3] = mass = mass + exp(terms[point, 3] - peak)
    return peak, mass


@inner
def _log_marginal(step: Step, terms: LaneArray) -> float:
    """Of the α and β in `hyper`, with the participants summed over their lattices."""
    x, before, s = step.groups[0].hyper, step.groups[0].units[0], step.crowded
    alpha, beta, sign = shapes(before.priors, x, s)
    if not sign:
        return -math.inf
    log_beta = math.lgamma(alpha) + math.lgamma(beta) - math.lgamma(alpha + beta)
    result = shapes_prior(before.priors, x, s, 0.0, 0.0)[0] - len(step.people) * log_beta
    for block in range(len(terms)):
        peak, mass = _masses(
            terms[block], alpha - before.population.alpha[s], beta - before.population.beta[s]
        )
        result += total(before.present[block] * (folded(peak) + folded(log(mass))))
    return result


@inner
def _slice(step: Step, terms: LaneArray) -> None:
    """Neal's (2003) slice sampling along each coordinate in turn."""
    x, height = step.groups[0].hyper, _log_marginal(step, terms)
    for k, axis in enumerate(step.sliced):
        uniform, start = step.slicing[k], x[axis]
        floor, low = height + math.log(1 - uniform[0]), start - step.slice_width * uniform[1]
        high = low + step.slice_width
        for attempt in range(2, len(uniform) + 1):
            x[axis] = low + (high - low) * uniform[attempt] if attempt < len(uniform) else start
            height = _log_marginal(step, terms)
            if height >= floor:
                break
            low, high = (low, x[axis]) if x[axis] > start else (x[axis], high)


def _redraw(step: Step) -> None:
    effects, through = step.groups[0].units[0].effects, step.through
    terms, size = lanes_at(step.terms, 0, step.terms.shape[:3]), through.shape[1]
    for k, person in enumerate(step.people):
        for s in range(size):
            own = lane(effects[person // WIDTH, s], person % WIDTH)
            through[k // WIDTH, s] = with_lane(through[k // WIDTH, s], k % WIDTH, own)
    for block in range(len(terms)):
        _weigh(step, block, terms[block])
    # Either way leaves the running sums for the α and β that now hold.
    if len(step.sliced):
        _slice(step, terms)
    else:
        for block in range(len(terms)):
            _masses(terms[block], 0.0, 0.0)
    for block in range(len(terms)):
        sums, last = terms[block], terms.shape[1] - 1
        wanted, chosen = step.chances[block] * folded(sums[last, 3]), broadcast(0.0)
        for point in range(last):
            chosen += if_less(folded(sums[point, 3]), wanted, 1.0, 0.0)
        for place in range(min(WIDTH, len(step.people) - block * WIDTH)):
            person = step.people[block * WIDTH + place]
            for s in range(size):
                own = turned(through[block, s], _turn(step, block, s, int(lane(chosen, place))))
                home = effects[person // WIDTH]
                home[s] = with_lane(home[s], person % WIDTH, lane(own, place))


@functools.cache
def compiled_step() -> Any:
    return callback(_redraw, types.void(struct_type(Step)))
