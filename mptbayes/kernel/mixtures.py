"""Each category's mixture of distributions, with its trials, as compiled code reads it.

Numbers named `weight`, `time` and the like are outputs of the `program`, whose first ones are the
categories' probabilities.
"""

import math
from typing import Annotated, NamedTuple

from mptbayes.kernel.lanes import LaneArray
from mptbayes.kernel.structs import Indices
from mptbayes.trees.program import Program

# In the order of trees/distributions.py.
NORMAL, EXGAUSS, LOGNORMAL, GAMMA, WALD, PROCESS_TIMES = range(6)
# Lanes of scratch room for each component or pole, and beside those.
ROOM_FOR_EACH, SPARE_ROOM = 8, 8


class Component(NamedTuple):
    weight: int
    arguments: Annotated[Indices, "argument"]


class Pole(NamedTuple):
    """The motor time plus `order` + 1 exponential times of one mean. Its weight has either sign."""

    weight: int
    time: int
    order: int


class Category(NamedTuple):
    """Process times also have their mixture in partial fractions: `poles`, and the weight of the
    motor time `alone`. `closeness` is large if two times of a branch are nearly equal.
    """

    components: tuple[Component, ...]
    poles: tuple[Pole, ...] = ()
    alone: int = 0
    closeness: int = 0

    def list_outputs(self) -> list[int]:
        """Those that the likelihood has a derivative by."""
        indices = [self.alone] if self.poles else []
        indices += [index for one in self.components for index in (one.weight, *one.arguments)]
        return indices + [index for pole in self.poles for index in (pole.weight, pole.time)]


class CategorySet(NamedTuple):
    """Categories whose total mass between two bounds is needed, such as those of a tree.

    Their survival function is that of the `components`. For process times, it is that of the
    components' motor times plus the densities of the `tails`. `outputs` lists all that these use.
    """

    components: tuple[Component, ...]
    tails: tuple[Category, ...]
    outputs: Annotated[Indices, "output"]
    trial_counts: Annotated[LaneArray, "unit"]


class Truncation(NamedTuple):
    """With `returns_masses`, the result is each set's mass instead of the likelihood's term."""

    lower: float = -math.inf
    upper: float = math.inf
    category_sets: tuple[CategorySet, ...] = ()
    returns_masses: int = 0


class Mixtures(NamedTuple):
    """A unit is a row of each participant of a block. Its trials of a category are the packets from
    `starts[unit, category]` up to the next entry, in the lanes where they are `present`.

    `address` is that of the C function in outcomes.py, or of that in truncation.py, which reads
    `truncation` instead of the categories and trials.
    """

    address: int
    family: int
    program: Program
    categories: tuple[Category, ...]
    starts: Annotated[Indices, "unit end"]
    values: Annotated[LaneArray, "packet"]
    present: Annotated[LaneArray, "packet"]
    room: int
    truncation: Truncation = Truncation()
