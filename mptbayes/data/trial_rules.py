"""Leave out trials of a long table: by a user's rule, or for lack of a response or an outcome."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mptbayes.data.responses import NO_RESPONSE
from mptbayes.errors import MPTError, listing, quote
from mptbayes.expressions import evaluate
from mptbayes.formats.table import LeftOut, Table, distinct_labels, is_missing, label


def read_rule_column(table: Table, column: int, outcome: int | None) -> NDArray[Any]:
    """The values of `column` as a rule sees them. `outcome` is the outcome's column."""
    values = np.asarray(table.numbers(column) if column == outcome else table.values(column))
    return values.astype(float) if values.dtype.kind in "iuf" else values


def holds_for(table: Table, rule: str, outcome: int | None) -> NDArray[np.bool_]:
    """A trial for which a missing value leaves it undecided stays."""
    verdict = np.asarray(
        evaluate(rule, lambda name: read_rule_column(table, table.find(name), outcome))
    )
    undecided = pd.isna(verdict)
    condition = verdict.dtype == bool or (undecided.any() and set(verdict[~undecided]) <= {0, 1})
    if verdict.shape != (len(table),) or not condition:
        raise MPTError(
            f"exclude_trials: {quote(rule, 200)} is not a condition on each trial. Write a"
            " comparison such as 'rt < 200 or rt > 3000'."
        )
    if (verdict == 1).all():
        raise MPTError(
            f"exclude_trials: {quote(rule, 200)} holds for every trial of {table.source}. It names"
            " those that are left out, in the table's own unit."
        )
    return np.asarray(verdict == 1)


def lacking(table: Table, column: int, codes: Collection[str]) -> NDArray[np.bool_]:
    places, labels = distinct_labels(table.columns[column])
    return np.array([is_missing(text) or text in codes for text in labels])[places]


def without(table: Table, leaving: NDArray[np.bool_], tally: int | None, why: str) -> Table:
    """With a record of the trials that are left out."""
    if not leaving.any():
        return table
    if leaving.all():
        raise MPTError(f"{table.source}: there are only trials {why}. Check the column's name.")
    number = leaving.sum() if tally is None else np.nansum(table.numbers(tally)[leaving])
    left_out = (*table.left_out, LeftOut.of(int(number), "trial", why))
    return replace(table.take(np.flatnonzero(~leaving)), left_out=left_out)


def with_responses(
    table: Table, category: NDArray[np.intp], response: int, tally: int | None
) -> tuple[Table, NDArray[np.intp]]:
    if (silent := category == NO_RESPONSE).all():
        raise MPTError(f"{table.source}: no trial has a response. Check the column's name.")
    marks = listing(distinct_labels(table.columns[response][silent])[1]).replace("''", "empty")
    return without(table, silent, tally, f"without a response ({marks})"), category[~silent]


def left_without_trials(before: Table, after: Table, ids: list[int]) -> list[str]:
    """The participants whose trials were all left out."""

    def people(part: Table) -> dict[str, None]:
        rows = zip(*(map(label, part.columns[column]) for column in ids), strict=True)
        return dict.fromkeys(":".join(row) for row in rows if not any(map(is_missing, row)))

    if len(before) == len(after):
        return []
    present = people(after)
    return [name for name in people(before) if name not in present]
