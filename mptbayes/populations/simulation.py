"""Responses drawn from a model."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mptbayes import limits
from mptbayes.data.sample import Sample
from mptbayes.errors import MPTError, listing, quote, unknown, whole_number
from mptbayes.observations.counts import draw_counts
from mptbayes.observations.outcomes import with_drawn_outcomes
from mptbayes.populations.population import Population
from mptbayes.trees.forest import Forest
from mptbayes.trees.links import probit
from mptbayes.trees.program import Floats, probabilities

type Items = Mapping[str, int] | int
type Populations = Population | Mapping[str, Population]
type Sizes = int | Mapping[str, int]
type Groups = dict[str | None, tuple[Population, int]]

SOURCE = "simulated data"


def trials_by_tree(forest: Forest, items: Items | None) -> NDArray[np.int64]:
    if forest.settings is not None:
        original, trees = forest.settings
        places = [original.trees.index(tree) for tree, _ in trees]
        return trials_by_tree(original, items)[places]
    by_tree = (
        {str(tree): n for tree, n in items.items()}
        if isinstance(items, Mapping)
        else dict.fromkeys(forest.trees, items)
    )
    for tree in by_tree.keys() - set(forest.trees):
        raise unknown("tree", tree, forest.trees, "items")
    if missing := [tree for tree in forest.trees if tree not in by_tree]:
        raise MPTError(
            f"items: no number for the tree {listing(missing)}. Give 0 to leave a tree out."
        )
    trials = np.array(
        [whole_number(f"items of {quote(tree)}", by_tree[tree], 0) for tree in forest.trees]
    )
    if not trials.any():
        raise MPTError("items: at least one tree needs trials.")
    limits.enforce(trials.max(), limits.COUNT, "trials in a tree", "items")
    return trials


def by_group(forest: Forest, population: Populations, participants: Sizes | None) -> Groups:
    """Each group's population and size. A single value serves all groups."""
    keyed = [list(values) for values in (population, participants) if isinstance(values, Mapping)]
    if keyed and (not keyed[0] or set(keyed[0]) != set(keyed[-1])):
        raise MPTError(
            f"population and participants must name the same groups, not {listing(keyed[0])} and"
            f" {listing(keyed[-1])}."
        )
    groups: Groups = {}
    names: list[Any] = keyed[0] if keyed else [None]
    for name in names:
        own, size = (v[name] if isinstance(v, Mapping) else v for v in (population, participants))
        if not isinstance(own, Population):
            raise MPTError(
                "population must come from mpt.Population, such as Population.beta(...), not"
                f" {quote(own)}."
            )
        count = whole_number("participants", size, 1)
        limits.enforce(
            count * len(forest.categories), limits.CELLS, "cells of counts", "participants"
        )
        groups[None if name is None else str(name)] = (own.for_model(forest), count)
    return groups


def simulate_counts(
    forest: Forest,
    groups: Groups,
    trials: NDArray[np.int64],
    shape: tuple[int, ...],
    rng: np.random.Generator,
) -> tuple[NDArray[np.int64], Floats]:
    """Counts and true parameters, by (*shape, participant, ...)."""
    drawn = [own.draw((*shape, size), rng) for own, size in groups.values()]
    theta, complement = (np.concatenate(parts, axis=-2) for parts in zip(*drawn, strict=True))
    return draw_counts(forest, probabilities(forest.program, theta, complement), trials, rng), theta


def simulated_sample(forest: Forest, groups: Groups, counts: NDArray[np.int64]) -> Sample:
    others = pd.DataFrame({"participant": np.arange(1, len(counts) + 1)})
    if None not in groups:
        others["group"] = np.repeat(np.array(list(groups)), [size for _, size in groups.values()])
    people = others["participant"].to_numpy().astype(str).astype(object)
    return Sample(forest, counts, people, others, SOURCE, id_columns=("participant",))


def simulate_sample(
    forest: Forest,
    population: Populations,
    participants: Sizes | None,
    items: Items | None,
    rng: np.random.Generator,
) -> tuple[Sample, Floats]:
    """The data, and each participant's true parameters."""
    groups = by_group(forest, population, participants)
    return simulate_groups(forest, groups, trials_by_tree(forest, items), rng)


def simulate_groups(
    forest: Forest, groups: Groups, trials: NDArray[np.int64], rng: np.random.Generator
) -> tuple[Sample, Floats]:
    counts, theta = simulate_counts(forest, groups, trials, (), rng)
    return with_drawn_outcomes(simulated_sample(forest, groups, counts), probit(theta), rng), theta


def typical_medians(forest: Forest) -> dict[str, float]:
    """Those of the default priors."""
    return {n: float(forest.link(n).value(forest.typical(n))) for n in forest.parameters}


def neutral_population(forest: Forest, sigma: float = 0.0) -> Population:
    medians = typical_medians(forest)
    return Population.latent_trait(median=medians, sigma=sigma)


def blank_sample(forest: Forest, participants: int, items: Items) -> Sample:
    """A stand-in for data, for when only the numbers of participants and trials matter."""
    everyone = neutral_population(forest)
    return simulate_sample(forest, everyone, participants, items, np.random.default_rng(0))[0]
