"""Tables with a row for each participant and tree, and a count column for each response."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mptbayes.data.identity import as_names, combine
from mptbayes.data.matching import CategoryNames, UnmatchedError
from mptbayes.data.responses import spell_categories
from mptbayes.errors import MPTError, listing, quote
from mptbayes.formats.table import Table, distinct_labels, is_missing, label

type CountColumns = str | Sequence[str] | Mapping[Any, str]

# The columns that `melt_responses` adds.
CATEGORY, COUNT = "(category)", "(count)"


def get_columns_by_response(count: CountColumns) -> dict[str, str]:
    """A column that is given without a response is named after its response."""
    if isinstance(count, Mapping):
        return {label(response): str(column) for response, column in count.items()}
    return {name: name for name in as_names(count)}


def melt_responses(
    table: Table,
    names: CategoryNames,
    stimulus: Sequence[str],
    count: CountColumns,
    total: str | None,
    mapping: Mapping[Any, str] | None,
) -> Table:
    """Return a row for each response, in `CATEGORY` and `COUNT`.

    With `total`, the remaining trials go to the only category of the tree that has no column.
    """
    columns = {key: table.find(name) for key, name in get_columns_by_response(count).items()}
    if not columns or len(set(columns.values())) < len(columns):
        raise MPTError(f"count= needs a different column for each response, not {quote(count)}.")
    coded = [distinct_labels(table.columns[table.find(name)]) for name in stimulus]
    stimulus_codes = combine([codes for codes, _ in coded], len(table))
    parts: list[tuple[NDArray[np.intp], int, NDArray[np.int64]]] = []
    for code in range(stimulus_codes.max() + 1):
        rows = np.flatnonzero(stimulus_codes == code)
        key, subset = tuple(labels[codes[rows[0]]] for codes, labels in coded), table.take(rows)
        counts = _read_counts(subset, key, columns, names, mapping)
        if total is not None:
            counts |= _count_remainder(subset, counts, table.find(total), names)
        parts += [(rows, category, values) for category, values in counts.items()]
    all_rows = np.concatenate([rows for rows, _, _ in parts])
    order = np.argsort(all_rows, kind="stable")
    categories = np.concatenate([np.full(len(rows), category) for rows, category, _ in parts])
    added = [
        np.array(names.forest.categories, dtype=object)[categories[order]],
        np.concatenate([values for _, _, values in parts])[order],
    ]
    consumed = {*columns.values(), *map(table.find, as_names(total))}
    kept = [column for column in range(len(table.names)) if column not in consumed]
    melted = table.take(all_rows[order])
    return replace(
        melted,
        names=[*(table.names[column] for column in kept), CATEGORY, COUNT],
        columns=[*(melted.columns[column] for column in kept), *added],
    )


def _read_counts(
    table: Table,
    stimulus: tuple[str, ...],
    columns: Mapping[str, int],
    names: CategoryNames,
    mapping: Mapping[Any, str] | None,
) -> dict[int, NDArray[np.int64]]:
    """Return the counts by category. A response that the tree lacks must be empty or 0."""
    keys = [(*stimulus, response) for response in columns]
    counts: dict[int, NDArray[np.int64]] = {}
    unmatched = []
    for key, name in zip(keys, spell_categories(keys, mapping), strict=True):
        column = columns[key[-1]]
        if name and (match := names.look_up(name)):
            counts[match[1]] = counts.get(match[1], 0) + table.counts(column)
        else:
            texts = distinct_labels(table.columns[column])[1]
            unmatched.append((key, all(is_missing(text) or text == "0" for text in texts)))
    if stimulus and not counts and not _is_known_stimulus(stimulus, names, mapping):
        raise UnmatchedError(
            f"{table.where(0)}: the stimulus {listing(stimulus)} is neither in mapping= nor one of"
            f" the trees {listing(names.forest.trees)}. Correct the row, or add it to mapping=."
        )
    for key, is_empty in unmatched:
        if not (is_empty and counts):
            raise UnmatchedError(
                f"{table.where(0, columns[key[-1]])}: {quote(key)} is none of the categories"
                f" {listing(names.forest.categories)}. Name the column's response, as in"
                f" count={{'yes': {table.names[columns[key[-1]]]!r}}}, or translate with mapping=."
            )
    return counts


def _is_known_stimulus(
    stimulus: tuple[str, ...], names: CategoryNames, mapping: Mapping[Any, str] | None
) -> bool:
    mapped = [":".join(map(label, key[:-1])) for key in mapping or () if isinstance(key, tuple)]
    return ":".join(stimulus).casefold() in map(str.casefold, [*names.forest.trees, *mapped])


def _count_remainder(
    table: Table, counts: Mapping[int, NDArray[np.int64]], total: int, names: CategoryNames
) -> dict[int, NDArray[np.int64]]:
    forest = names.forest
    in_tree = np.isin(forest.tree_of_category, forest.tree_of_category[list(counts)])
    remaining = [int(index) for index in np.flatnonzero(in_tree) if index not in counts]
    if len(remaining) > 1:
        raise MPTError(
            f"{table.where(0, total)}: total= can determine one category of a tree, but"
            f" {listing(forest.categories[index] for index in remaining)} have no column. Add"
            " their columns to count=."
        )
    counted = np.sum(list(counts.values()), axis=0)
    remainder = table.counts(total) - counted
    if len(invalid := np.flatnonzero(remainder < 0 if remaining else remainder != 0)):
        row = invalid[0]
        raise MPTError(
            f"{table.where(row, total)}: the total is {remainder[row] + counted[row]}, but the"
            f" counts sum to {counted[row]}. Correct the row, or check count= and total=."
        )
    return dict.fromkeys(remaining, remainder)
