"""Rows by condition, for a model that has a copy of its trees for each condition."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from mptbayes.data.matching import CategoryNames, UnmatchedError
from mptbayes.data.sample import Sample
from mptbayes.errors import MPTError, listing
from mptbayes.formats.table import LeftOut, distinct_labels, to_float
from mptbayes.trees.copying import format_level
from mptbayes.trees.equations import Product
from mptbayes.trees.forest import Branch, Forest


def read_by_condition(read: Callable[[Forest], Sample], forest: Forest) -> Sample:
    """The table may name the categories as the model does, or as one copy of its trees does."""
    errors = []
    for labelled in itertools.chain([forest], _single_copies(forest)):
        try:
            sample = read(labelled)
        except MPTError as error:
            errors.append(error)
            continue
        if labelled is forest:
            return sample
        widened = widen(sample, CategoryNames(forest))
        if widened is None or widened.counts.sum() < sample.counts.sum():
            levels = sample.others[list(sample.within)].to_numpy().ravel()
            raise MPTError(
                f"{sample.source}: the levels of {listing(sample.within)} are "
                f"{listing(distinct_labels(levels)[1])}, but the model's trees are "
                f"{listing(forest.trees)}. Give for_conditions exactly those levels."
            )
        return widened
    # The reading that got furthest is the one that was meant.
    raise max(errors[::-1], key=lambda e: e.matched if isinstance(e, UnmatchedError) else 1)


def _single_copies(forest: Forest) -> Iterator[Forest]:
    """The labels that `for_conditions` could have made these from. Equations play no part."""
    shared = [cell for cell in forest.cells if cell[0] in forest.conditions.shared_trees]
    copied = [cell for cell in forest.cells if cell not in shared]
    first_tree, first_label = copied[0]
    for end, mark in enumerate(first_tree, start=1):
        if mark == "_" and first_label.startswith(prefix := first_tree[:end]):
            own = [(tree[end:], name[end:]) for tree, name in copied if tree.startswith(prefix)]
            if all(any(name.endswith(f"_{ending}") for _, ending in own) for _, name in copied):
                yield Forest(tuple(Branch(*cell, Product(1.0)) for cell in own + shared), ())


def widen(sample: Sample, names: CategoryNames) -> Sample | None:
    """Move each row's counts to the categories of its condition, if the model has such."""
    coded = [distinct_labels(sample.others[name].to_numpy()) for name in sample.within]
    levels = [level for _, labels in names.forest.conditions.factors for level in labels]
    cells = [
        np.array([_match_level(text, levels) for text in labels], dtype=object)[codes]
        for codes, labels in coded
    ]
    for size in range(1, min(len(cells), 3) + 1):
        for chosen in itertools.permutations(cells, size):
            conditions = np.array(["_".join(row) for row in zip(*chosen, strict=True)])
            if (widened := _by_condition(sample, names, conditions)) is not None:
                return widened
    return None


def _match_level(text: str, levels: list[str]) -> str:
    """Return the part of the category names for a table's label. 1 matches the level 1.0."""
    equal = [level for level in levels if to_float(level) == to_float(text)]
    return format_level(equal[0] if equal and text not in levels else text)


def _by_condition(sample: Sample, names: CategoryNames, conditions: np.ndarray) -> Sample | None:
    forest, categories = names.forest, sample.forest.categories

    def place(name: str) -> int:
        return match[1] if (match := names.look_up(name)) else -1

    uncopied = np.isin(forest.trees, forest.conditions.shared_trees)[forest.tree_of_category]
    shared = np.array([k if k >= 0 and uncopied[k] else -1 for k in map(place, categories)])
    places = np.tile(shared, (len(conditions), 1))
    filled, left_out = shared[shared >= 0].tolist(), list[LeftOut]()
    for level in map(str, dict.fromkeys(conditions)):
        cells = np.ix_(conditions == level, shared < 0)
        found = [place(f"{level}_{name}") for name in itertools.compress(categories, shared < 0)]
        if min(found, default=-1) >= 0:
            places[cells] = found
            filled += found
        elif max(found, default=-1) >= 0:
            return None
        elif lost := int(sample.counts[cells].sum()):
            reason = f"of the condition {level!r}, which the model does not have"
            left_out.append(LeftOut.of(lost, "trial", reason))
    if sorted(filled) != list(range(len(forest.categories))):
        return None
    return replace(sample.recategorised(forest, places), left_out=(*sample.left_out, *left_out))
