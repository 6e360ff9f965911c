"""Counts and outcomes of the trials whose outcome lies within `forest.outcome_bounds`.

Each trial's likelihood is divided by its tree's probability of an outcome within the bounds. The
bounds remove more trials of some branches than of others, so they change the counts' probabilities.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mptbayes.kernel import mixtures as kernel
from mptbayes.kernel.lanes import WIDTH
from mptbayes.kernel.outcomes import call_term
from mptbayes.kernel.structs import Packed
from mptbayes.kernel.truncation import compile_truncation
from mptbayes.observations.mixtures import build_category, count_scratch_lanes, get_family_number
from mptbayes.observations.outcomes import Outcomes
from mptbayes.trees.distributions import PROCESS_TIMES, Call
from mptbayes.trees.equations import Factor, Product
from mptbayes.trees.forest import Forest
from mptbayes.trees.links import probit
from mptbayes.trees.program import Floats, Program, compile_branches
from mptbayes.trees.timing import Component, Outputs

type Branches = dict[Call, list[Product]]


@dataclass(frozen=True, eq=False)
class TruncatedOutcomes(Outcomes):
    """`probabilities`, and with them all replicated counts, are those of kept trials."""

    def further(self, in_lanes: Callable[[NDArray[Any]], Floats]) -> tuple[kernel.Mixtures, ...]:
        trial_counts = in_lanes(self.forest.tree_totals(self.values)).reshape(
            -1, len(self.forest.trees), WIDTH
        )
        return (*super().further(in_lanes), _build_term(self.forest, trial_counts, False))

    @cached_property
    def _mass_term(self) -> tuple[kernel.Mixtures, Packed]:
        term = _build_term(self.forest, np.ones((1, len(self.forest.categories), WIDTH)), True)
        return term, Packed(term)

    def probabilities(self, eta: Floats) -> Floats:
        forest, rows = self.forest, eta.reshape(-1, eta.shape[-1])
        masses = call_term(*self._mass_term, rows, len(forest.categories))[0] * ~forest.impossible
        return np.reshape(masses / forest.cell_trials(masses), (*eta.shape[:-1], -1))

    def get_category_program(self, eta: Floats) -> tuple[Program, Floats]:
        return _compile_identity(len(self.forest.categories)), probit(self.probabilities(eta))


@lru_cache(maxsize=8)
def _compile_identity(size: int) -> Program:
    """A program whose outputs are its parameters."""
    names = [f"p{index}" for index in range(size)]
    return compile_branches(enumerate(Product(1.0, (Factor(name),)) for name in names), names, size)


def _iterate_tails(branches: Branches) -> Iterator[Branches]:
    """For each motor time, a mixture whose density is what process times add to its survival.

    An outcome exceeds t if the motor time does, or if process k is running at t. The probability of
    the latter is τ_k times the density at t of the motor time plus the first k process times.
    """
    tails = defaultdict[tuple[str, ...], Branches](lambda: defaultdict(list))
    for call, products in branches.items():
        times = call.arguments[2:] if call.distribution is PROCESS_TIMES else ()
        for end, time in enumerate(times, start=3):
            tails[call.arguments[:2]][call._replace(arguments=call.arguments[:end])] += [
                Product(weight, (*factors, Factor(f"({time})"))) for weight, factors in products
            ]
    yield from tails.values()


def _build_category_set(components: Sequence[Component], outputs: Outputs) -> kernel.CategorySet:
    """Without its trial counts."""

    def register(branches: Branches) -> list[Component]:
        return [outputs.add_component(-1, call, products) for call, products in branches.items()]

    branches: Branches = defaultdict(list)
    for component in components:
        branches[component.call] += component.branches
    merged = build_category(register(branches), outputs, with_poles=False)
    tails = [
        build_category(register(tail), outputs, with_poles=True)
        for tail in _iterate_tails(branches)
    ]
    indices = {index for category in (merged, *tails) for index in category.list_outputs()}
    return kernel.CategorySet(
        merged.components, tuple(tails), np.array(sorted(indices), np.int64), np.empty((0, WIDTH))
    )


@lru_cache(maxsize=8)
def _compile_sets(forest: Forest, by_category: bool) -> tuple[Program, list[kernel.CategorySet]]:
    """A set for each category, or for each tree."""
    outputs = Outputs(forest)
    set_indices = np.arange(len(forest.categories)) if by_category else forest.tree_of_category
    members: list[list[Component]] = [[] for _ in range(set_indices.max() + 1)]
    for component in outputs.components:
        members[set_indices[component.category]].append(component)
    category_sets = [_build_category_set(components, outputs) for components in members]
    return outputs.program(), category_sets


def _build_term(forest: Forest, trial_counts: Floats, returns_masses: bool) -> kernel.Mixtures:
    """`trial_counts` are by (unit, set, lane). With `returns_masses`, the sets are categories."""
    program, category_sets = _compile_sets(forest, returns_masses)
    counted_sets = tuple(
        categories._replace(trial_counts=np.ascontiguousarray(counts))
        for categories, counts in zip(category_sets, trial_counts.swapaxes(0, 1), strict=True)
    )
    tails = [tail for categories in category_sets for tail in categories.tails]
    no_packets = np.empty((0, WIDTH))
    return kernel.Mixtures(
        compile_truncation().address,
        get_family_number(forest),
        program,
        (),
        np.zeros((len(trial_counts), 1), np.int64),
        no_packets,
        no_packets,
        # Two more arrays of adjoints, a bound, and the lanes that have trials.
        count_scratch_lanes(program, tails) + 2 * program.n_categories + 2,
        kernel.Truncation(*forest.outcome_bounds.limits, counted_sets, int(returns_masses)),
    )
