"""A maximum-likelihood solution for rows of counts: one for each group, or each participant."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mptbayes.engines.maximum_likelihood.maximum import (
    NUDGE,
    Search,
    expected_counts,
    locally_identified,
    log_likelihoods,
    search,
)
from mptbayes.trees.copying import across_groups
from mptbayes.trees.forest import Forest
from mptbayes.trees.identifiability import identifiability
from mptbayes.trees.program import Floats, jacobian, probabilities


@dataclass(frozen=True)
class Layout:
    """Rows are fitted apart, unless they share parameters: then they are one unit of a
    larger model.
    """

    forest: Forest
    n_rows: int
    shared: tuple[str, ...] = ()

    @cached_property
    def unit_forest(self) -> Forest:
        return across_groups(self.forest, self.n_rows, self.shared) if self.shared else self.forest

    def to_units(self, rows: NDArray[Any]) -> NDArray[Any]:
        return rows.reshape(*rows.shape[:-2], 1, -1) if self.shared else rows

    def to_rows(self, units: NDArray[Any]) -> NDArray[Any]:
        return units.reshape(*units.shape[:-2], self.n_rows, -1)

    def by_row(self, values: NDArray[Any]) -> NDArray[Any]:
        """From (..., unit, reported parameter of the unit) to (..., row, reported parameter)."""
        if not self.shared:
            return values
        names = self.unit_forest.reported
        places = [
            [
                names.index(name if name in self.shared else f"{name}_group{row + 1}")
                for name in self.forest.reported
            ]
            for row in range(self.n_rows)
        ]
        return values[..., 0, np.array(places)]


@dataclass(frozen=True, eq=False)
class Solution:
    """`theta` is by (unit, free parameter of the unit). `found` is the search that led to it."""

    layout: Layout
    rows: NDArray[Any]
    theta: Floats
    found: Search | None = None

    @property
    def forest(self) -> Forest:
        return self.layout.unit_forest

    @cached_property
    def counts(self) -> NDArray[Any]:
        return self.layout.to_units(self.rows)

    @cached_property
    def heights(self) -> Floats:
        """The log likelihood by unit."""
        return log_likelihoods(self.forest, self.counts, self.theta)

    @cached_property
    def _search(self) -> Search:
        return self.found or search(self.forest, self.counts)

    @cached_property
    def converged(self) -> NDArray[np.bool_]:
        """By unit, whether several starts reached this height, and none a greater one."""
        best = log_likelihoods(self.forest, self.counts, self._search.theta)
        return np.asarray(self._search.repeated & (self.heights > best - 1e-6 + 1e-11 * best))

    @cached_property
    def values(self) -> Floats:
        """By (unit, reported parameter)."""
        return probabilities(self.forest.report_program, self.theta)

    @cached_property
    def reach(self) -> Floats:
        """The least and the greatest of `values`, over the maxima that are equally high."""
        ends = np.array([self.values, self.values])
        for unit, points in self._search.summits.items():
            values = probabilities(self.forest.report_program, points)
            ends[:, unit] = values.min(axis=0), values.max(axis=0)
        return ends

    @cached_property
    def identified(self) -> NDArray[np.bool_]:
        """By (unit, free parameter), whether it has one best value."""
        return self.known[:, : self.theta.shape[1]]

    @cached_property
    def known(self) -> NDArray[np.bool_]:
        """The same by (unit, reported parameter)."""
        flat = ~locally_identified(self.forest, self.counts, self.theta)
        depends = abs(jacobian(self.forest.report_program, self.theta)) > 1e-9
        tied = np.ptp(self.reach, axis=0) > NUDGE
        return np.asarray(~tied & ~(depends & flat[:, None]).any(axis=-1))

    @cached_property
    def cells(self) -> Floats:
        """Probabilities by (row, category)."""
        return self.layout.to_rows(probabilities(self.forest.program, self.theta))

    @cached_property
    def expected(self) -> Floats:
        """By row."""
        return self.layout.to_rows(expected_counts(self.forest, self.theta, self.counts))

    @property
    def log_likelihood(self) -> float:
        return float(self.heights.sum())

    @cached_property
    def g2(self) -> Floats:
        """By unit."""
        return np.maximum(2 * (self.forest.saturated(self.counts) - self.heights), 0)

    @cached_property
    def _ranks_and_df(self) -> NDArray[np.int64]:
        patterns, which = np.unique(
            self.forest.tree_totals(self.counts) > 0, axis=0, return_inverse=True
        )
        verdicts = [identifiability(self.forest, used) for used in patterns]
        return np.array([(v.rank, v.independent_categories - v.rank) for v in verdicts])[which].T

    @property
    def n_parameters(self) -> int:
        """Those that the trees with trials can identify, over all units."""
        return int(self._ranks_and_df[0].sum())

    @property
    def df(self) -> NDArray[np.int64]:
        """By unit."""
        return np.asarray(self._ranks_and_df[1])


def solve(layout: Layout, rows: NDArray[Any], starts: int) -> Solution:
    found = search(layout.unit_forest, layout.to_units(rows), starts)
    return Solution(layout, rows, found.theta, found)
