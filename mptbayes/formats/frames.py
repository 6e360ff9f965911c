"""Tables that are in memory: DataFrames, and lists, arrays and dictionaries of counts."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from mptbayes import limits
from mptbayes.errors import MPTError
from mptbayes.formats.grid import Grid, Sought, build_table
from mptbayes.formats.table import Table, label


def from_frame(frame: pd.DataFrame, source: str = "the DataFrame") -> Table:
    """Rows are counted from 1. A named or labelled index becomes a column."""
    # A pivot table names a column by tree and response.
    names = [
        "_".join(filter(None, map(label, name))) if isinstance(name, tuple) else label(name)
        for name in frame.columns
    ]
    limits.enforce(len(names), limits.COLUMNS, "columns", source)
    columns = [_array(frame.iloc[:, index]) for index in range(len(names))]
    row_labels = 0
    for level, name in enumerate(frame.index.names):
        values = frame.index.get_level_values(level)
        if values.dtype.kind == "O" if name is None else label(name) not in names:
            names.insert(row_labels, label(name))
            columns.insert(row_labels, _array(values))
            row_labels += 1
    table = Table(source, names, columns, np.arange(1, len(frame) + 1), "row", row_labels)
    table = table.take(np.flatnonzero(frame.notna().any(axis=1)))
    if not len(table):
        raise MPTError(f"{source} has no rows. It needs at least one row of data.")
    return table


def _array(values: Any) -> Any:
    if isinstance(values.dtype, pd.CategoricalDtype):
        return values.array.copy()
    if isinstance(values.dtype, pd.StringDtype):
        # So that a label that repeats is kept once.
        codes, labels = pd.factorize(values, use_na_sentinel=False)
        return labels.to_numpy(dtype=object)[codes]
    plain = isinstance(values.dtype, np.dtype) and values.dtype.kind in "iufb"
    return values.to_numpy(dtype=None if plain else object, copy=True)


def from_values(values: Any, sought: Sought) -> Table:
    """One row of counts or several, with names or without."""
    source = "the Series" if isinstance(values, pd.Series) else f"the {type(values).__name__}"
    try:
        frame = _as_frame(values)
    except ValueError, TypeError:
        raise MPTError(
            f"Cannot read {source} as a table. Give one row of counts, or rows of equal length."
        ) from None
    if not isinstance(frame.columns, pd.RangeIndex):
        return from_frame(frame, source)
    if frame.size and all(isinstance(cell, str) for cell in frame.iloc[0]):
        return build_table(Grid(enumerate(frame.to_numpy().tolist(), 1)), sought, source, "row")
    return from_frame(unnamed(frame), source)


def unnamed(frame: pd.DataFrame) -> pd.DataFrame:
    """Positions must not pass for the labels of numbered categories."""
    return frame.set_axis([""] * frame.shape[1], axis=1)


def _as_frame(values: Any) -> pd.DataFrame:
    if isinstance(values, pd.Series):
        return pd.DataFrame([values.to_numpy()], columns=values.index)
    cells = values.values() if isinstance(values, Mapping) else values
    is_one_row = all(map(pd.api.types.is_scalar, cells))
    if len({len(row) for row in cells if isinstance(row, list | tuple)}) > 1:
        raise ValueError
    return pd.DataFrame([values] if is_one_row else values)
