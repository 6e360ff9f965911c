"""Counts for a model whose formulas use columns: a tree for each of their values, and back."""

from dataclasses import replace

import numpy as np
import pandas as pd

from mptbayes import limits
from mptbayes.data.sample import Sample, is_steady
from mptbayes.data.trials import with_trial_columns
from mptbayes.errors import MPTError, quote
from mptbayes.trees.forest import Setting
from mptbayes.trees.nodes import at_settings, columns_by_tree
from mptbayes.trees.program import Floats


def by_setting(sample: Sample) -> Sample:
    """The same rows, each with its counts in the trees of its own values."""
    forest = sample.forest
    if not forest.definitions.columns:
        return sample
    sample = with_trial_columns(sample, forest.definitions.columns)
    used = forest.tree_totals(sample.counts) > 0
    settings: dict[str, list[Setting]] = {}
    places, width = np.full(sample.counts.shape, -1), 0
    for k, (tree, columns) in enumerate(columns_by_tree(forest).items()):
        rows, part = np.flatnonzero(used[:, k]), forest.tree_slices[k]
        values = np.array([_numbers(sample, name, rows, tree) for name in columns])
        found, which = np.unique(
            values.reshape(len(columns), len(rows)).T, axis=0, return_inverse=True
        )
        settings[tree] = [tuple(zip(columns, own, strict=True)) for own in found.tolist()]
        size = part.stop - part.start
        places[rows, part] = width + size * which[:, None] + np.arange(size)
        width += size * len(found)
    wide = at_settings(forest, settings)
    limits.enforce(len(places) * width, limits.CELLS, "cells of counts", sample.source)
    return sample.recategorised(wide, places)


def _numbers(sample: Sample, name: str, rows: np.ndarray, tree: str) -> Floats:
    column = sample.column(name).iloc[rows]
    numbers = pd.to_numeric(column.astype(object), errors="coerce").to_numpy(float)
    if len(bad := np.flatnonzero(~np.isfinite(numbers))):
        raise MPTError(
            f"{sample.source}: participant {quote(sample.people[rows[bad[0]]])} has trials in the"
            f" tree {quote(tree)}, whose formula needs a number in the column {quote(name)}, not"
            f" {quote(column.iloc[bad[0]])}. Fill it in, or leave those trials out."
        )
    return np.asarray(numbers)


def by_column(sample: Sample) -> Sample:
    """The reverse, with a row for each setting that a row has trials at."""
    if sample.forest.settings is None:
        return sample
    forest, trees = sample.forest.settings
    names = [name for name in forest.definitions.columns if not _has(sample, name)]
    # Columns that the rows have already tell them apart.
    keys = [tuple(pair for pair in setting if pair[0] in names) for _, setting in trees]
    distinct = [key for key in dict.fromkeys(keys) if key] or [()]
    counts = np.zeros((len(sample.counts), len(distinct), len(forest.categories)), dtype=np.int64)
    origins = np.empty((2, len(sample.forest.categories)), dtype=np.intp)
    for (tree, _), key, part in zip(trees, keys, sample.forest.tree_slices, strict=True):
        place = next(k for k, own in enumerate(distinct) if set(key) <= set(own))
        original = forest.tree_slices[forest.trees.index(tree)]
        counts[:, place, original] += sample.counts[:, part]
        origins[0, part], origins[1, part] = place, range(original.start, original.stop)
    if trials := sample.trials:
        places, categories = origins[:, trials.category]
        trials = trials.of_rows(trials.row * len(distinct) + places, categories)
    rows = replace(sample, trials=None).take(np.arange(len(counts)).repeat(len(distinct)))
    added = pd.DataFrame(list(map(dict, distinct)) * len(counts), columns=names)
    return replace(
        rows,
        forest=forest,
        trials=trials,
        counts=counts.reshape(-1, len(forest.categories)),
        others=pd.concat([rows.others, added], axis=1) if names else rows.others,
        within=(*sample.within, *(n for n in names if not is_steady(added[n], rows.person_of_row))),
    )


def _has(sample: Sample, name: str) -> bool:
    return name.casefold() in {str(own).casefold() for own in sample.others}
