"""Use counts that were read for one model with another."""

from dataclasses import replace

import numpy as np

from mptbayes.data.conditions import widen
from mptbayes.data.matching import CategoryNames
from mptbayes.data.sample import Sample
from mptbayes.errors import MPTError
from mptbayes.formats.frames import from_frame
from mptbayes.trees.forest import Forest


def rematch(sample: Sample, forest: Forest) -> Sample:
    if forest == sample.forest:
        return sample
    binnings = sample.forest.binning, forest.binning
    if len({binning.common_bounds for binning in binnings if binning}) > 1:
        raise MPTError(
            "The model and the data come from calls of bin_times with different bounds=. Use the"
            " model and the data of one call."
        )
    if forest.categories == sample.forest.categories:
        return replace(sample, forest=forest)
    names = CategoryNames(forest)
    if (widened := widen(sample, names)) is not None:
        return widened
    frame = sample.frame()
    table = from_frame(frame, sample.source)
    columns = names.columns_in(table, [])
    own = np.array(columns) - len(sample.others.columns)
    if sorted(own) == list(range(len(sample.forest.categories))):
        return sample.recategorised(forest, np.argsort(own))
    counts = np.column_stack([table.counts(column) for column in columns])
    others = frame.drop(columns=frame.columns[columns])
    return replace(sample, forest=forest, counts=counts, others=others, trials=None)
