"""The steps of trees/steps.py on lanes, with their first and second derivatives."""

import numpy as np

from mptbayes.kernel.jit import exact_only, inner
from mptbayes.kernel.lanes import LaneArray, Lanes, broadcast, if_less
from mptbayes.kernel.vector_math import exp, log, lower_probit, normal
from mptbayes.trees import steps as kinds
from mptbayes.trees.program import Floats


@inner
def step(kind: int, a: Lanes, b: Lanes) -> tuple[Lanes, Lanes, Lanes, Lanes, Lanes, Lanes]:
    """The value, and its derivatives by a, by b, twice by a, by both, and twice by b."""
    value, by_a, by_b = broadcast(0.0), broadcast(0.0), broadcast(0.0)
    twice_a, both, twice_b = value, value, value
    if kind == kinds.ADD or kind == kinds.SUBTRACT:
        by_a, by_b = broadcast(1.0), broadcast(1.0 if kind == kinds.ADD else -1.0)
        value = a + by_b * b
    elif kind == kinds.MULTIPLY:
        value, by_a, by_b, both = a * b, b, a, broadcast(1.0)
    elif kind == kinds.DIVIDE:
        value, by_a = a / b, 1.0 / b
        by_b, both = -1.0 * value * by_a, -1.0 * by_a * by_a
        twice_b = -2.0 * by_b * by_a
    elif kind == kinds.MINIMUM or kind == kinds.MAXIMUM:
        by_a = if_less(a, b, 1.0, 0.0) if kind == kinds.MINIMUM else if_less(b, a, 1.0, 0.0)
        value, by_b = if_less(0.0, by_a, a, b), 1.0 - by_a
    elif kind == kinds.EXP:
        value = by_a = twice_a = exp(if_less(a, kinds.LARGEST_IN_EXP, a, kinds.LARGEST_IN_EXP))
    elif kind == kinds.LOG:
        kept = if_less(a, kinds.SMALLEST_IN_LOG, kinds.SMALLEST_IN_LOG, a)
        value, by_a = log(kept), 1.0 / kept
        twice_a = -1.0 * by_a * by_a
    elif kind == kinds.PHI:
        value, _, by_a = normal(a)
        twice_a = -1.0 * a * by_a
    elif kind == kinds.PROBIT:
        tail = if_less(a, b, a, b)
        lower, bell = lower_probit(if_less(tail, kinds.SMALLEST_TAIL, kinds.SMALLEST_TAIL, tail))
        value, by_a = if_less(a, b, lower, -1.0 * lower), 1.0 / bell
        twice_a = value * by_a * by_a
    return value, by_a, by_b, twice_a, both, twice_b


@exact_only
def take_steps(steps: np.ndarray, constants: Floats, first: int, values: LaneArray) -> None:
    for k in range(len(steps)):
        value = step(steps[k, 0], values[steps[k, 1]], values[steps[k, 2]])[0]
        values[first + k] = value + constants[k]


@exact_only
def take_steps_backward(
    steps: np.ndarray, first: int, values: LaneArray, adjoints: LaneArray
) -> None:
    for k in range(len(steps) - 1, -1, -1):
        a, b, adjoint = steps[k, 1], steps[k, 2], adjoints[first + k]
        _, by_a, by_b, _, _, _ = step(steps[k, 0], values[a], values[b])
        adjoints[a] += adjoint * by_a
        adjoints[b] += adjoint * by_b


@inner
def steps_tangents(steps: np.ndarray, first: int, values: LaneArray, tangents: LaneArray) -> None:
    for k in range(len(steps)):
        a, b = steps[k, 1], steps[k, 2]
        _, by_a, by_b, _, _, _ = step(steps[k, 0], values[a], values[b])
        tangents[first + k] = by_a * tangents[a] + by_b * tangents[b]


@inner
def steps_curvatures(
    steps: np.ndarray,
    first: int,
    values: LaneArray,
    adjoints: LaneArray,
    tangents: LaneArray,
    curvatures: LaneArray,
) -> None:
    """`curvatures` are the tangents of the adjoints."""
    for k in range(len(steps) - 1, -1, -1):
        a, b, own, adjoint = steps[k, 1], steps[k, 2], curvatures[first + k], adjoints[first + k]
        _, by_a, by_b, twice_a, both, twice_b = step(steps[k, 0], values[a], values[b])
        curvatures[a] += own * by_a + adjoint * (twice_a * tangents[a] + both * tangents[b])
        curvatures[b] += own * by_b + adjoint * (both * tangents[a] + twice_b * tangents[b])
