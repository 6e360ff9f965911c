"""Tables with a column for each category."""

import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from mptbayes.data import identity
from mptbayes.data.covariates import other_columns
from mptbayes.data.identity import Names, as_names
from mptbayes.data.matching import CategoryNames
from mptbayes.data.positions import column_names, describe_assignment, renamed
from mptbayes.data.restarting_ids import validate_unique_ids
from mptbayes.data.sample import Exclusion, Sample
from mptbayes.errors import MPTError, quote
from mptbayes.formats.eqn import sorted_categories
from mptbayes.formats.grid import Sought
from mptbayes.formats.spelling import checked_keys
from mptbayes.formats.table import Table, is_number, label
from mptbayes.formats.tables import TableSource, load_table
from mptbayes.trees.forest import Forest

TOTAL = re.compile(
    r"(grand )?totals?|sums?|summe|gesamt(ergebnis|summe)?|insgesamt|all|alle|Σ", re.I
)
_SUMMARY = re.compile(
    r"((grand |sub)?totals?|summe?|gesamt\w*|insgesamt|mean|average|mittelwert|durchschnitt)\b",
    re.I,
)


def read_wide(
    source: TableSource,
    forest: Forest,
    participant: Names = None,
    within: Names = None,
    columns: Sequence[str] | None = None,
    sheet: str | None = None,
    header: bool | None = None,
    hidden_rows: str | None = None,
    irregular_order: str = "",
) -> Sample:
    names, given = CategoryNames(forest), column_names(columns, forest)
    if not isinstance(header, bool | None):
        raise MPTError(f"header must be True or False, not {header!r}.")
    if header is False and given is None:
        raise MPTError("A table without a header needs names for its columns. Pass columns= too.")
    table = load_table(source, Sought(names.knows, given, sheet, header, hidden_rows))
    original_names = table.names
    if given is not None:
        reserved = as_names(participant) + as_names(within)
        is_model_order = isinstance(columns, str) and columns.casefold() == "model"
        caveat = irregular_order if is_model_order else ""
        table = renamed(table, given, names, reserved, bool(header), caveat)
    ids = [table.find(name) for name in as_names(participant)]
    levels = [table.find(name) for name in as_names(within)]
    count_columns = names.columns_in(table, ids + levels)
    if columns is None and header is None and table.header_was_sought:
        _refuse_counts_as_header(table, count_columns, forest)
    rest = [column for column in range(len(table.names)) if column not in count_columns]
    if participant is None:
        ids = identity.likely_id_columns(table, count_columns + levels)[:1]
    if levels and not ids:
        raise MPTError(f"{table.source}: within= needs to know who is who. Pass participant= too.")

    counts = np.column_stack([table.counts(column) for column in count_columns])
    exclusions = []
    if (total := _totals_row(table, counts, rest, ids)) is not None:
        exclusions.append(Exclusion(f"{table.unit} {table.places[total]}", "a row of totals"))
        kept = np.delete(np.arange(len(table)), total)
        table, counts = table.take(kept), counts[kept]
    # A bare "id" may only number the rows.
    surely_named = any(table.names[column].casefold() != "id" for column in ids)
    if participant is None and not levels and not surely_named:
        identity.refuse_hidden_repeats(table, rest)
    by_name = given is None and all(names.knows(table.names[j]) for j in count_columns)
    return Sample(
        forest,
        counts,
        _people(table, ids, levels, [j for j in rest if j not in ids + levels]),
        other_columns(table, rest),
        table.name,
        id_columns=tuple(table.names[column] for column in ids),
        within=tuple(table.names[column] for column in levels),
        exclusions=tuple(exclusions),
        left_out=table.left_out,
        check_spelling=True,
        assignment=() if by_name else describe_assignment(original_names, count_columns, forest),
    )


def _refuse_counts_as_header(table: Table, count_columns: list[int], forest: Forest) -> None:
    """A first row of counts such as 3, 1, 4, 2 spells the categories 1 to 4."""
    written = [table.names[column] for column in sorted(count_columns)]
    usual = (
        list(forest.categories),
        sorted_categories(forest),
        sorted(written, key=lambda n: (len(n), n)),
    )
    if all(map(is_number, table.names)) and written not in usual:
        raise MPTError(
            f"{table.source}: the first row could be counts or a header of shuffled category "
            "numbers. If it is counts, pass columns=[...]; if a header, header=True."
        )


def _totals_row(
    table: Table, counts: NDArray[np.int64], rest: list[int], ids: list[int]
) -> int | None:
    """The row that says it is a total and is one. A row that is only one of these is an error."""
    sums = (counts == counts.sum(axis=0) / 2).all(axis=1) & counts.any(axis=1)
    for row in np.flatnonzero(sums)[::-1]:
        if any(TOTAL.fullmatch(label(table.columns[j][row]).rstrip(":")) for j in rest):
            return int(row)
        if len(counts) > 2 and np.count_nonzero(counts.any(axis=1)) > 2:
            raise MPTError(
                f"{table.where(row)}: these counts are the sum of all other rows, and a totals "
                "row would count every response twice. Delete it."
            )
    for column in rest:
        cells = table.columns[column]
        texts = [label(cell) for cell in cells] if cells.dtype.kind == "O" else []
        flagged = [row for row, text in enumerate(texts) if _SUMMARY.match(text)]
        names = [text for text in texts if not _SUMMARY.match(text)]
        # Only in a column that names people: a group may well be called "total".
        if flagged and names and (column in ids or 1 < len(names) == len(set(names))):
            raise MPTError(
                f"{table.where(flagged[0], column)}: {quote(texts[flagged[0]])} looks like a"
                " summary row, not a participant. Delete the row, or change that label."
            )
    return None


def _people(
    table: Table, ids: list[int], levels: list[int], others: list[int]
) -> NDArray[np.object_]:
    if not ids:
        return np.array([str(row + 1) for row in range(len(table))], dtype=object)
    person, labels = identity.identify(table, ids)
    if levels:
        validate_unique_ids(table, ids, person, others)
    conditions = [checked_keys(table, column, person)[0] for column in levels]
    cells = identity.combine([person, *conditions], len(table))
    if rows := identity.first_repeat(cells):
        name = ":".join(table.names[column] for column in ids)
        raise identity.repeated_participant(table, rows, labels[person[rows[0]]], name)
    return np.asarray(labels[person])
