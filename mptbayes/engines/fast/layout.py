"""How a design's rows lie in lanes, and in which precision their likelihood is computed."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mptbayes.design.matrices import Design
from mptbayes.kernel.lanes import EXACT, PACKETS, SINGLES, WIDTH, LanesType, to_blocks
from mptbayes.trees.program import Floats, Program, merge_equal_categories
from mptbayes.trees.rewriting import Sum

_FEWEST_ROWS_FOR_PACKETS = 12
# A row for each level is worth so many times the rows that are needed.
_MOST_PADDING = 1.3


def quickest_lanes(designs: Collection[Design]) -> LanesType:
    first = next(iter(designs))
    counts = np.concatenate([design.counts for design in designs])
    if replace(first.observed, values=counts).precision is np.float64:
        return EXACT
    return PACKETS if np.bincount(first.person).max() >= _FEWEST_ROWS_FOR_PACKETS else SINGLES


@dataclass(frozen=True, eq=False)
class Layout:
    """A prior's `powers` act like further categories, whose counts are the exponents."""

    design: Design
    powers: list[tuple[Sum, float]]
    lanes: LanesType

    @cached_property
    def _merged(self) -> tuple[Program, Floats]:
        polynomials = [polynomial for polynomial, _ in self.powers]
        return merge_equal_categories(self.design.forest.program_with(polynomials))

    @property
    def program(self) -> Program:
        return self._merged[0]

    @cached_property
    def counts(self) -> Floats:
        """By (row, category of the program)."""
        counts = self.design.counts
        exponents = np.tile([exponent for _, exponent in self.powers], (len(counts), 1))
        return np.asarray(np.hstack([counts, exponents]) @ self._merged[1])

    @cached_property
    def _rank(self) -> NDArray[np.intp]:
        """Each row's place among its participant's. Where possible, a place has one item."""
        design = self.design
        rank = np.arange(len(design.person)) - design.first_rows[design.person]
        for level in design.crossed_level.T:
            once = len(np.unique(design.person * (level.max() + 1) + level)) == len(level)
            if once and level.max() <= _MOST_PADDING * rank.max():
                return np.asarray(level)
        return np.asarray(rank)

    def _in_blocks(self, values: NDArray[Any]) -> Floats:
        together = self.lanes.width // WIDTH
        length = -(-(self._rank.max() + 1) // together) * together
        padded = np.zeros((self.design.n_participants, length, *values.shape[1:]))
        padded[self.design.person, self._rank] = values
        return to_blocks(padded)

    def _in_packets(self, blocks: NDArray[Any], dtype: Any) -> NDArray[Any]:
        count, length, *axes, _ = blocks.shape
        together = self.lanes.width // WIDTH
        parts = blocks.reshape(count, length // together, together, *axes, WIDTH)
        shape = (count, length // together, *axes, self.lanes.width)
        return np.ascontiguousarray(np.moveaxis(parts, 2, -2).reshape(shape), dtype)

    def by_row(self, values: NDArray[Any]) -> NDArray[Any]:
        """From (row, ...), sorted by participant, to (block, participant's row, ...) in lanes."""
        return self._in_packets(self._in_blocks(values), self.lanes.element)

    def places(self, flat: NDArray[Any]) -> dict[str, Any]:
        """The `place` and `alike` of a crossed term, from each row's place."""
        blocks, present = self._in_blocks(flat), self._in_blocks(np.ones(len(flat))) > 0
        highest = blocks.max(axis=-1, keepdims=True)
        blocks = np.where(present, blocks, highest)
        return {
            "place": self._in_packets(blocks, np.uint32),
            "alike": int((blocks == highest).all()),
        }
