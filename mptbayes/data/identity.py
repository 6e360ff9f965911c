"""Who each row belongs to."""

import itertools
import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mptbayes.errors import MPTError, quote
from mptbayes.formats.spelling import checked_keys
from mptbayes.formats.table import Table, distinct_labels, is_missing, is_number

type Names = str | Sequence[str] | None

_ID_NAME = re.compile(
    r"(participant|subject|subj|sub|person|proband|versuchsperson|vpn?|pp|ppt?n?)"
    r"[ ._-]?(id|nr|no|num|number|nummer|code)?|[psu]?id",
    re.IGNORECASE,
)


def as_names(names: Names) -> list[str]:
    if names is None:
        return []
    return [str(name) for name in names] if isinstance(names, list | tuple) else [str(names)]


def is_id_name(name: str) -> bool:
    return _ID_NAME.fullmatch(name) is not None


def likely_id_columns(table: Table, taken: Sequence[int]) -> list[int]:
    """Columns named like a participant id. A bare "id" may number rows or items, so it is last."""
    found = [j for j, name in enumerate(table.names) if j not in taken and is_id_name(name)]
    return sorted(found, key=lambda column: table.names[column].casefold() == "id")


def combine(codes: Sequence[NDArray[np.intp]], n_rows: int) -> NDArray[np.intp]:
    """One code for each combination, numbered in order of first appearance."""
    combined = np.zeros(n_rows, dtype=np.intp)
    for more in codes:
        combined = pd.factorize(combined * (more.max() + 1) + more)[0]
    return combined


def identify(table: Table, columns: Sequence[int]) -> tuple[NDArray[np.intp], NDArray[Any]]:
    """Each row's participant as a code, and each participant's label."""
    keys = [checked_keys(table, column) for column in columns]
    for column, (_, names) in zip(columns, keys, strict=True):
        words = [name for name in names if not is_number(name)]
        if len(words) < len(names) and words and all(map(is_missing, words)):
            raise MPTError(
                f"{table.where_first(words[0], column)}: the id is missing. Fill it in or drop "
                "the row."
            )
    person = combine([codes for codes, _ in keys], len(table))
    first = np.unique(person, return_index=True)[1]
    labels = [":".join(names[codes[row]] for codes, names in keys) or "1" for row in first]
    if len(set(labels)) < len(labels):
        raise MPTError(f"{table.source}: the id columns, joined by ':', clash. Use one id column.")
    return person, np.array(labels, dtype=object)


def first_repeat(codes: NDArray[np.intp]) -> tuple[int, int] | None:
    """The rows of the first code that occurs twice."""
    repeats = np.flatnonzero(pd.Series(codes).duplicated())
    return (int(np.argmax(codes == codes[repeats[0]])), int(repeats[0])) if len(repeats) else None


def repeated_participant(table: Table, rows: tuple[int, int], who: str, column: str) -> MPTError:
    return MPTError(
        f"{table.where(rows[1])}: {column} {quote(who)} is also on {table.unit} "
        f"{table.places[rows[0]]}, and one person must not count as several. For repeated "
        "measures, name the id column with participant= and the columns that tell a person's rows "
        "apart with within=. If ids restart in each group, pass participant=[group column, id "
        "column]. Otherwise delete the repeated row."
    )


def refuse_hidden_repeats(table: Table, candidates: Sequence[int]) -> None:
    """With no id column named, look for one that is crossed with one or two condition columns.

    Covariates do not fill most cells of such a grid, once each, by chance.
    """
    coded = {column: distinct_labels(table.columns[column]) for column in candidates[:30]}
    for column, (codes, labels) in coded.items():
        if len(labels) < 5 or (rows := first_repeat(codes)) is None:
            continue
        others = [own for other, own in coded.items() if other != column and len(own[1]) > 1]
        for factors in [*zip(others, strict=True), *itertools.combinations(others, 2)]:
            cells = math.prod(len(levels) for _, levels in factors)
            if cells > len(labels) or not 0.75 <= len(table) / (cells * len(labels)) <= 1:
                continue
            if not first_repeat(combine([codes, *(own for own, _ in factors)], len(table))):
                name = table.names[column] or f"column {column + 1}"
                error = repeated_participant(table, rows, labels[codes[rows[0]]], name)
                raise MPTError(
                    f"{error} If each row is another person, add an id column or pass "
                    "participant=[]."
                )
