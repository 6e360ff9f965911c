"""The columns beside the counts, from the same table or a second one."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from mptbayes.data.identity import first_repeat, identify, likely_id_columns
from mptbayes.data.sample import Sample
from mptbayes.errors import MPTError, listing, quote
from mptbayes.formats.grid import Sought
from mptbayes.formats.table import Table, distinct_labels, label
from mptbayes.formats.tables import TableSource, load_table


def other_columns(table: Table, columns: Sequence[int]) -> pd.DataFrame:
    """A column without a name, such as R's row names, is called by its position."""
    kept: dict[str, int] = {}
    for column in columns:
        name = table.names[column] or f"column_{column + 1}"
        if kept.setdefault(name, column) != column:
            raise table.repeated(name, [kept[name], column])
    values = {name: table.values(column) for name, column in kept.items()}
    return pd.DataFrame(values, index=pd.RangeIndex(len(table)))


def join_covariates(sample: Sample, source: TableSource, hidden_rows: str | None) -> Sample:
    """Join by the id columns if the second table has them, and otherwise by row."""
    wanted = {name.casefold() for name in sample.id_columns}
    table = load_table(
        source, Sought(lambda name: name.casefold() in wanted, hidden_rows=hidden_rows)
    )
    ids = [column for name in sample.id_columns if (column := table.search(name)) is not None]
    if ids and len(ids) == len(sample.id_columns):
        rows = _rows_by_participant(sample, table, ids)
    elif own_ids := likely_id_columns(table, []):
        raise MPTError(
            f"{table.source} has the id column {quote(table.names[own_ids[0]])}, but the counts are"
            f" identified by {listing(sample.id_columns) if sample.id_columns else 'row'}. Give the"
            " id column the same name in both, or delete it to join by row."
        )
    elif len(table) in (len(sample.counts), len(sample.participants)):
        rows = np.arange(len(table)) if len(table) == len(sample.counts) else sample.person_of_row
        ids = []
        if sample.id_columns:
            _refuse_shuffled_ids(sample, table, rows, source)
    else:
        raise MPTError(
            f"{table.source} has {len(table)} rows for {len(sample.participants)} participants, so "
            "it cannot be joined by row. Give it a header and a row for each, or an id column."
        )
    table = table.take(rows)
    joined = other_columns(
        table, [j for j, name in enumerate(table.names) if name and j not in ids]
    )
    for name in list(joined):
        if name in sample.others and _same(joined[name], sample.others[name]):
            del joined[name]
        elif name in sample.others or name in sample.forest.categories:
            raise MPTError(
                f"{table.source}: the column {quote(name)} is also in {sample.source}, with other "
                "values. Rename one, and check that the rows are in the same order."
            )
    return replace(sample, others=pd.concat([sample.others, joined], axis=1))


def _refuse_shuffled_ids(
    sample: Sample, table: Table, rows: np.ndarray, source: TableSource
) -> None:
    """Before a join by row: the ids may be there under another name, in another order."""
    candidates = dict(zip(table.names, table.columns, strict=True))
    if isinstance(source, pd.DataFrame) and not isinstance(source.index, pd.RangeIndex):
        candidates["the index"] = source.dropna(how="all").index.to_numpy()
    for name, cells in candidates.items():
        labels = [label(cell) for cell in cells[rows]]
        if set(labels) == set(sample.people) and labels != list(sample.people):
            raise MPTError(
                f"{table.source}: {quote(name)} holds the participants' ids in another order, so a"
                f" join by row would mix them up. Name it {listing(sample.id_columns)}, as in the"
                " counts."
            )


def _same(*columns: pd.Series) -> bool:
    (codes, labels), (other_codes, other_labels) = (distinct_labels(c.to_numpy()) for c in columns)
    return labels == other_labels and np.array_equal(codes, other_codes)


def _rows_by_participant(sample: Sample, table: Table, ids: list[int]) -> np.ndarray:
    person, labels = identify(table, ids)
    if repeat := first_repeat(person):
        raise MPTError(
            f"{table.where(repeat[1])}: participant {quote(labels[person[repeat[1]]])} is listed "
            "twice. Keep one row of covariates for each."
        )
    rows = pd.Index(labels).get_indexer(pd.Index(sample.people))
    if (rows < 0).any():
        raise MPTError(
            f"{table.source} has no row for participant"
            f" {listing(pd.unique(sample.people[rows < 0]), 8)}. Add them, with the ids written"
            f" alike; it has {listing(labels, 4)}."
        )
    return rows
