"""Detect ids that denote several participants, as in a table of stacked experiments."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mptbayes.data.identity import combine
from mptbayes.data.sample import is_steady
from mptbayes.errors import MPTError, listing, quote
from mptbayes.formats.spelling import normalize_label
from mptbayes.formats.table import Table, distinct_labels, is_missing

_PREFIX, _SUFFIX = r"((participant|subject|subj)[ ._]?)?", r"([ ._]?(id|nr|no|num|number|name))?"
_EXPERIMENT = re.compile(rf"(experiment|expt?|data[ ._]?set){_SUFFIX}", re.IGNORECASE)
_AGE = re.compile(rf"{_PREFIX}(age|alter)([ ._]?years)?", re.IGNORECASE)
# These names can also denote a property of the stimulus, or a within-participant condition.
_ATTRIBUTE = re.compile(
    rf"{_PREFIX}(study|studie|sample|cohort|site|lab|(age[ ._]?)?group|gruppe|sex|gender"
    rf"|geschlecht){_SUFFIX}",
    re.IGNORECASE,
)


def validate_unique_ids(
    table: Table,
    id_columns: Sequence[int],
    participant_codes: NDArray[np.intp],
    other_columns: Sequence[int],
) -> None:
    """Raise if an id occurs with two experiments, ages or sexes in `other_columns`."""
    patterns = (_EXPERIMENT, _ATTRIBUTE, _AGE) if id_columns else ()
    for pattern in patterns:
        for column in (j for j in other_columns if pattern.fullmatch(table.names[j])):
            cells = _read_cells(table, column, participant_codes)
            by_participant = cells.groupby("participant")
            varies = by_participant["value"].nunique() > 1
            if not varies.any() or (pattern is not _EXPERIMENT and _is_condition(cells, varies)):
                continue
            ranges = by_participant["number"].max() - by_participant["number"].min()
            if pattern is _AGE and (ranges <= 1).all():  # a birthday between two sessions
                continue
            conflict = cells[cells["participant"] == varies.idxmax()].drop_duplicates("value")
            first_row, second_row = conflict.index[:2]
            id_names = [table.names[j] for j in id_columns]
            id_text = ":".join(str(table.values(j)[first_row]) for j in id_columns)
            separating = _find_separating_column(table, cells, other_columns, column)
            keyword = listing([*separating, *id_names])
            raise MPTError(
                f"{table.where(second_row, column)}: {':'.join(id_names)} {quote(id_text)} has"
                f" {quote(conflict['text'].iloc[1])} here and {quote(conflict['text'].iloc[0])} on"
                f" {table.unit} {table.places[first_row]}; {varies.sum()} of {len(varies)} ids have"
                " several values. If ids restart in each experiment or group, "
                + (
                    f"pass participant=[{keyword}]."
                    if separating
                    else "add a column that names it, and list it with the id in participant=."
                )
                + f" If each id is one person, correct the cells, or add"
                f" {quote(table.names[column])} to within=."
            )


def _read_cells(table: Table, column: int, participant_codes: NDArray[np.intp]) -> pd.DataFrame:
    """Return the non-missing cells, indexed by row. `value` ignores case and stray marks."""
    codes, labels = distinct_labels(table.columns[column])
    values = pd.factorize(np.array([*map(normalize_label, labels)], dtype=object))[0]
    cells = pd.DataFrame(
        {
            "participant": participant_codes,
            "value": values[codes],
            "text": pd.Categorical.from_codes(codes, labels),
            "number": table.numbers(column),
        }
    )
    return cells[~np.array([*map(is_missing, labels)])[codes]]


def _is_condition(cells: pd.DataFrame, varies: pd.Series) -> bool:
    """Return whether the column varies as a within-participant condition or a stimulus does."""
    value_count = cells["value"].nunique()
    is_stacked = np.count_nonzero(np.diff(cells["value"])) == value_count - 1
    if is_stacked or not varies.all():
        return False
    pair_count = len(cells.drop_duplicates(["participant", "value"]))
    change_count = (cells.groupby("participant")["value"].diff() != 0).sum()
    return bool(pair_count == value_count * len(varies) or change_count > pair_count)


def _find_separating_column(
    table: Table, cells: pd.DataFrame, candidates: Sequence[int], column: int
) -> list[str]:
    """Return the name of the coarsest column that resolves the conflict, or an empty list."""
    name = table.names[column]
    if not _AGE.fullmatch(name) and not re.search("sex|gender|geschlecht", name, re.IGNORECASE):
        return [name]
    participants, level_counts = cells["participant"].to_numpy(), {}
    for candidate in candidates:
        codes, labels = distinct_labels(table.columns[candidate])
        units = combine([participants, codes[cells.index]], len(cells))
        # An experiment has several participants, and a participant several rows.
        is_coarse = len(labels) <= participants.max() + 1 and units.max() + 1 < len(cells)
        if candidate != column and is_coarse and is_steady(cells["value"], units):
            level_counts[table.names[candidate]] = len(labels)
    return sorted(level_counts, key=level_counts.__getitem__)[:1]
