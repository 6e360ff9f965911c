"""From a model's distributions and the trials of rows to what the kernel reads."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mptbayes.kernel import mixtures as kernel
from mptbayes.kernel.likelihood import scratch_length
from mptbayes.kernel.outcomes import compiled
from mptbayes.trees.distributions import DISTRIBUTIONS
from mptbayes.trees.equations import Factor, Product
from mptbayes.trees.forest import Forest
from mptbayes.trees.program import Floats, Program
from mptbayes.trees.timing import Component, Outputs


def _ratio(a: str, b: str) -> Factor:
    """a / (a - b). It stays finite at a tie, and the two ratios of a pair still cancel."""
    first, second = sorted([a, b])
    return Factor(f"{'-' * (a != first)}({a}) / (({first}) - ({second}) + 1e-25)")


def _partial_fractions(times: Sequence[str]) -> Iterator[tuple[str, int, tuple[Factor, ...]]]:
    """The terms of a sum of exponential times: a time, a pole's order, and a part of its weight."""
    for time, repeats in Counter(times).items():
        others = [own for own in times if own != time]
        shared = tuple(_ratio(time, other) for other in others)
        for lower in range(repeats):
            for chosen in itertools.combinations_with_replacement(others, lower):
                yield time, repeats - 1 - lower, shared + tuple(_ratio(own, time) for own in chosen)


def _poles(components: Sequence[Component], outputs: Outputs) -> dict[str, Any]:
    weights = defaultdict[tuple[str, int], list[Product]](list)
    alone, closeness = list[Product](), dict[Product, None]()
    for one in components:
        times = one.call.arguments[2:]
        alone += one.branches * (not times)
        for time, order, ratios in _partial_fractions(times):
            weights[time, order] += [Product(w, factors + ratios) for w, factors in one.branches]
        for pair in itertools.combinations(sorted(set(times)), 2):
            closeness[Product(1.0, (Factor(f"abs({_ratio(*pair)})"),))] = None
    poles = (
        kernel.Pole(outputs.of(own), outputs.of_formula(time), order)
        for (time, order), own in weights.items()
    )
    return {"poles": (*poles,), "alone": outputs.of(alone), "closeness": outputs.of([*closeness])}


def build_category(
    components: Sequence[Component], outputs: Outputs, with_poles: bool
) -> kernel.Category:
    parts = (kernel.Component(one.weight, np.array(one.arguments, np.int64)) for one in components)
    return kernel.Category(tuple(parts), **_poles(components, outputs) if with_poles else {})


def get_family_number(forest: Forest) -> int:
    call = next(iter(forest.definitions.distributions.values()))
    return list(DISTRIBUTIONS).index(call.distribution.name)


def count_scratch_lanes(program: Program, categories: Sequence[kernel.Category]) -> int:
    """The `room` that the kernel needs for this program and any one of these categories."""
    max_terms = max((len(one.components) + len(one.poles) for one in categories), default=0)
    for_program = scratch_length(program) + 2 * program.n_categories + program.n_parameters
    return for_program + kernel.ROOM_FOR_EACH * max_terms + kernel.SPARE_ROOM


@lru_cache(maxsize=8)
def _compiled(forest: Forest) -> tuple[int, Program, tuple[kernel.Category, ...]]:
    outputs, family, categories = Outputs(forest), get_family_number(forest), []
    for category in range(len(forest.categories)):
        own = [one for one in outputs.components if one.category == category]
        categories.append(build_category(own, outputs, family == kernel.PROCESS_TIMES))
    return family, outputs.program(), tuple(categories)


def mixtures_of(forest: Forest, counts: Floats, outcomes: Floats) -> kernel.Mixtures:
    """From counts by (unit, category, lane), and outcomes by (unit, trial, lane)."""
    family, program, categories = _compiled(forest)
    sizes = counts.astype(np.int64)
    widths: NDArray[np.int64] = sizes.max(axis=2)
    ends = widths.cumsum().reshape(widths.shape)
    unit, category = np.divmod(np.arange(widths.size).repeat(widths.ravel()), widths.shape[1])
    place = (np.arange(len(unit)) - (ends - widths)[unit, category])[:, None]
    present = place < sizes[unit, category]
    trial = np.where(present, (sizes.cumsum(axis=1) - sizes)[unit, category] + place, 0)
    values = outcomes[unit[:, None], trial, np.arange(trial.shape[1])]
    # An empty lane gets another's trial, so that it computes nothing absurd.
    stand_in = np.where(present, values, -np.inf).max(axis=1, keepdims=True, initial=-np.inf)
    return kernel.Mixtures(
        compiled().address,
        family,
        program,
        categories,
        np.column_stack([ends[:, 0] - widths[:, 0], ends]),
        np.where(present, values, stand_in),
        present.astype(float),
        count_scratch_lanes(program, categories),
    )
