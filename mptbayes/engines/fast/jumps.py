"""Gibbs steps between NUTS transitions, for valleys that a trajectory seldom crosses.

A participant's effects are redrawn among the points of a lattice through their present values, in
proportion to the density there (Neal, 2011, "MCMC using ensembles of states"). From each of its
points the lattice is the same, so the posterior is unchanged however coarse it is.

- A participant with two explanations is redrawn in the two effects that tell them apart.
- Where a beta population crowds a bound, all its members are redrawn in that effect. Before that,
  α and β move with the members summed over their lattices, so that these do not hold them back.
"""

import ctypes
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mptbayes.engines.fast.compiled.lattices import Step, compiled_step
from mptbayes.engines.fast.compiled.memory import GroupMemory
from mptbayes.engines.fast.target import GroupTarget, Owners, Target, Workspace
from mptbayes.engines.integration.approximation import NormalApproximation
from mptbayes.kernel.lanes import from_blocks, to_blocks
from mptbayes.kernel.structs import Packed, allocate
from mptbayes.trees.program import Floats

# The tangents of lattices in half a turn and in its square, by (point, axis). The second is
# Fibonacci's. Their sizes are odd, since a right angle has no tangent.
LINE, _COARSE_LINE = (np.tan(np.pi * np.arange(size)[:, None] / size) for size in (25, 17))
PLANE = np.tan(np.pi * np.arange(233)[:, None] * np.array([1, 144]) / 233)
# With so many participants at a bound, coarser jumps after every transition mix better.
_MANY = 400
# Of a slice, which narrows with the root of the number of participants.
_WIDTH, _WIDEST, _ATTEMPTS = 30.0, 4.0, 40


class Jumps(NamedTuple):
    """One group's: the `axes` of participants with two explanations, and the effects `at_bounds`.

    Effects are numbered in the sampler's order.
    """

    axes: Mapping[int, tuple[int, ...]] = {}
    at_bounds: frozenset[int] = frozenset()

    @property
    def needed(self) -> bool:
        return bool(self.axes or self.at_bounds)


class Jumper:
    """Makes one chain's jumps. `plans` are by group."""

    def __init__(self, target: Target, plans: Sequence[Jumps], rng: np.random.Generator) -> None:
        self._space, self._rng = Workspace(target), rng
        self._call = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(compiled_step().address)
        # Transitions from one jump to the next.
        self.period = 2
        self._steps: dict[int, list[tuple[Step, Packed]]] = {}
        for index, (group, plan) in enumerate(zip(target.groups, plans, strict=True)):
            memory, everyone = self._space.memory.groups[index], range(group.people.count)
            steps = [_step(group, memory, plan.axes)] if plan.axes else []
            for effect in sorted(plan.at_bounds):
                steps.append(_step(group, memory, dict.fromkeys(everyone, (effect,)), effect))
            if plan.at_bounds and len(everyone) >= _MANY:
                self.period = 1
            if steps:
                self._steps[index] = [(step, Packed(step, group.lanes)) for step in steps]

    def __call__(self, position: Floats) -> None:
        """Change `position` in place."""
        for index, steps in self._steps.items():
            self._space.find_effects(position)
            for step, packed in steps:
                self._rng.random(out=step.chances)
                self._rng.random(out=step.slicing)
                self._call(packed.table.ctypes.data)
            memory = self._space.memory.groups[index]
            effects = from_blocks(memory.units[0].effects, memory.units[0].n_units).copy()
            position[memory.hyper_index] = memory.hyper
            self._space.place(position, index, 0, effects)


def _step(
    group: GroupTarget,
    whole: GroupMemory,
    axes: Mapping[int, tuple[int, ...]],
    crowded: int | None = None,
) -> Step:
    """For these participants' axes. The α and β of a `crowded` effect move too."""
    people, units = np.array(sorted(axes), dtype=np.int64), group.people
    along = np.eye(units.size)[[axes[person] for person in people]].mT
    flat = units.parameterisation._replace(
        approximation=NormalApproximation.flat(len(people), units.size)
    )
    some = replace(units, count=len(people), learned=flat, ceilings=None)
    alone = replace(group, design=group.design.of(people), units=(some,), owners=Owners())
    part = Workspace(Target((alone,)))
    sliced = []
    if crowded is not None:
        name = group.design.effect_columns[units.parameterisation.order[crowded]].parameter
        # A mean that groups share answers to all of them, and stays.
        sliced = [crowded] * (name not in group.shared) + [units.size + crowded]
    line = _COARSE_LINE if len(people) >= _MANY else LINE
    turns, blocks = line if along.shape[2] == 1 else PLANE, to_blocks(along)
    lengths = {"block": len(blocks), "effect": units.size, "point": len(turns), "term": 4}
    step: Step = allocate(
        Step,
        lengths | {"sliced": len(sliced), "attempt": _ATTEMPTS},
        groups=(whole, part.memory.groups[0]._replace(hyper=whole.hyper)),
        people=people,
        turns=turns,
        axes=blocks,
        crowded=crowded or 0,
        sliced=np.array(sliced, dtype=np.int64),
        slice_width=min(_WIDEST, _WIDTH / len(people) ** 0.5),
    )
    return step
