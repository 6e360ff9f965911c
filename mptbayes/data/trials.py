"""Long tables: a row for each trial, or for each response with its count."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mptbayes import limits
from mptbayes.data import identity, response_columns
from mptbayes.data.covariates import other_columns
from mptbayes.data.identity import Names, as_names
from mptbayes.data.matching import CategoryNames, UnmatchedError
from mptbayes.data.outcome_bounds import add_outcome_bounds
from mptbayes.data.outcomes import read_outcome
from mptbayes.data.responses import categories_of_rows
from mptbayes.data.restarting_ids import validate_unique_ids
from mptbayes.data.sample import Exclusion, Sample, Trials, is_steady
from mptbayes.data.trial_rules import (
    holds_for,
    lacking,
    left_without_trials,
    with_responses,
    without,
)
from mptbayes.data.wide import TOTAL
from mptbayes.errors import MPTError, listing, one_of, quote, unknown
from mptbayes.formats import rtmpt
from mptbayes.formats.grid import Sought
from mptbayes.formats.spelling import checked_keys
from mptbayes.formats.table import Table, distinct_labels, is_missing, is_number, label
from mptbayes.formats.tables import TableSource, load_table
from mptbayes.trees.forest import Forest
from mptbayes.trees.links import Unit

_COUNT_NAME = re.compile(
    r"n([ ._].*)?|(.*[ ._])?counts?|freq(uency)?|total|anzahl|häufigkeit", re.IGNORECASE
)
_USUAL_NAME = re.compile(r"category|response|resp|stimulus|tree|trial|item", re.IGNORECASE)


@dataclass(frozen=True)
class TrialLayout:
    participant: Names = None
    item: str | None = None
    within: Names = None
    category: str | None = None
    stimulus: Names = None
    response: str | None = None
    mapping: Mapping[Any, str] | None = None
    count: response_columns.CountColumns | Literal[False] | None = None
    sheet: str | None = None
    hidden_rows: str | None = None
    drop_missing: bool | Sequence[Any] = False
    outcome: str | None = None
    unit: Unit | None = None
    exclude_trials: Names = None
    truncate: bool = True
    total: str | None = None

    @property
    def droppable(self) -> list[str] | None:
        codes = self.drop_missing
        if isinstance(codes, bool):
            return [] if codes else None
        if not isinstance(codes, list | tuple):
            raise MPTError(
                f"drop_missing must be True, False or a list such as [-99], not {quote(codes)}."
            )
        return [label(code) for code in codes]

    def expects(self, name: str) -> bool:
        units = (self.participant, self.item, self.within)
        given = (
            *units,
            self.category,
            self.stimulus,
            self.response,
            list(response_columns.get_columns_by_response(self.count or ()).values()),
            self.total,
            self.outcome,
        )
        named = {own.casefold() for names in given for own in as_names(names)}
        return (
            name.casefold() in named
            or identity.is_id_name(name)
            or bool(_USUAL_NAME.fullmatch(name))
        )


def read_long(source: TableSource, forest: Forest, layout: TrialLayout) -> Sample:
    sought = Sought(layout.expects, sheet=layout.sheet, hidden_rows=layout.hidden_rows)
    table, names = load_table(source, sought), CategoryNames(forest)
    if layout.total is not None or isinstance(layout.count, list | tuple | Mapping):
        table, layout = _melt_response_columns(table, names, layout)
    count = layout.count if layout.count is None or layout.count is False else str(layout.count)
    levels, items, ids = (
        [table.find(name) for name in as_names(names)]
        for names in (layout.within, layout.item, layout.participant)
    )
    if layout.participant is None:
        ids = identity.likely_id_columns(table, levels + items)[:1]
    measured = [table.find(name) for name in as_names(layout.outcome)]
    if len(measured) > 1 or (layout.unit is not None and not measured):
        raise MPTError("outcome= names one column, and unit= needs it.")
    telling = _telling_columns(table, layout, names, ids + levels + items + measured)
    tally = (
        None
        if measured and not layout.count
        else _count_column(table, count, ids + levels + items + telling)
    )
    if measured and tally is not None:
        raise MPTError("With outcome=, each row is one trial. Leave count= out.")
    everyone = table
    for rule in as_names(layout.exclude_trials):
        leaving = holds_for(table, rule, next(iter(measured), None))
        table = without(table, leaving, tally, f"for which {rule}")
    mapping = layout.mapping or rtmpt.codes(table, telling, forest)
    category = categories_of_rows(table, telling, mapping, names, layout.droppable)
    table, category = with_responses(table, category, telling[-1], tally)
    outcome, values = None, None
    for column in measured:
        if layout.droppable is not None:
            leaving = lacking(table, column, layout.droppable)
            table = without(table, leaving, None, f"without a value of {table.names[column]}")
            category = category[~leaving]
        scale = rtmpt.unit(table, column) if layout.unit is None else layout.unit
        outcome, values = read_outcome(table, column, scale)
        one_of("truncate", layout.truncate, True, False)
        if layout.truncate:
            rules = as_names(layout.exclude_trials)
            outcome = add_outcome_bounds(outcome, values, table, column, rules)
    why = "no trial left" if layout.exclude_trials or measured else "no trial with a response"
    lost = tuple(Exclusion(name, why) for name in left_without_trials(everyone, table, ids))

    spare = [
        j
        for j in range(len(table.names))
        if j not in (*ids, *levels, *items, *telling, *measured, tally)
    ]
    if layout.participant is not None and not ids and tally is not None:
        cells = [category, *(table.keys(column)[0] for column in levels + items)]
        ids = _pooled_groups(table, spare, identity.combine(cells, len(table)))
    person, labels = identity.identify(table, ids)
    if layout.participant is None:
        _refuse_doubtful_guess(table, ids, spare, category, len(labels))
    validate_unique_ids(table, ids, person, [j for j in spare if j not in ids])
    tree = forest.tree_of_category[category]
    repeated = [_condition_codes(table, column, person, tree) for column in levels]
    repeated += [table.keys(column)[0] for column in items]
    unit = identity.combine([person, *repeated], len(table))
    first = np.unique(unit, return_index=True)[1]
    limits.enforce(
        len(first) * len(forest.categories), limits.CELLS, "cells of counts", table.source
    )
    counts = np.zeros((len(first), len(forest.categories)), dtype=np.int64)
    number = np.ones(len(table), dtype=np.int64) if tally is None else table.counts(tally)
    np.add.at(counts, (unit, category), number)
    _refuse_totals(table, counts, labels, person, first)

    described = [
        column
        for column, name in enumerate(table.names)
        if column != tally
        and column not in telling[-1:] + measured
        and name not in forest.categories
    ]
    kept = [column for column in described if is_steady(table.columns[column], unit)]
    varying = [column for column in described if column not in kept and table.names[column]]
    own = replace(
        table, names=[table.names[j] for j in varying], columns=[table.columns[j] for j in varying]
    )
    return Sample(
        forest,
        counts,
        labels[person[first]],
        other_columns(table.take(first), kept),
        table.name,
        id_columns=tuple(table.names[column] for column in ids),
        within=tuple(table.names[column] for column in levels),
        item=table.names[items[0]] if items else None,
        exclusions=lost,
        left_out=table.left_out,
        check_spelling=True,
        trials=Trials(unit, category, number, own, values) if varying or measured else None,
        outcome=outcome,
    )


def _melt_response_columns(
    table: Table, names: CategoryNames, layout: TrialLayout
) -> tuple[Table, TrialLayout]:
    """Return the table with one count column, and the layout that reads it."""
    if not layout.count or layout.category or layout.response or layout.outcome:
        raise MPTError(
            "A table with a count column for each response takes stimulus=, count= and optionally"
            " total=. Leave category=, response= and outcome= out."
        )
    melted = response_columns.melt_responses(
        table, names, as_names(layout.stimulus), layout.count, layout.total, layout.mapping
    )
    category, count = response_columns.CATEGORY, response_columns.COUNT
    return melted, replace(layout, category=category, count=count, stimulus=None, mapping=None)


def with_trial_columns(sample: Sample, names: Sequence[str]) -> Sample:
    """Split the sample's rows by those of the named columns that vary from trial to trial."""
    if sample.trials is None:
        return sample
    row, category, number, table, _ = sample.trials
    present = {name.casefold() for name in sample.others}
    absent = [name for name in names if name.casefold() not in {*present, "participant"}]
    if any(table.search(name) is None for name in absent):
        name = next(name for name in absent if table.search(name) is None)
        raise unknown("column", name, [*sample.others, *table.names], sample.source)
    if not (columns := sorted(set(map(table.find, absent)))):
        return sample
    codes = [distinct_labels(table.columns[column])[0] for column in columns]
    unit = identity.combine([row, *codes], len(table))
    first = np.unique(unit, return_index=True)[1]
    first = first[np.argsort(row[first], kind="stable")]
    size = len(sample.forest.categories)
    limits.enforce(len(first) * size, limits.CELLS, "cells of counts", sample.source)
    unit, counts = np.argsort(unit[first])[unit], np.zeros((len(first), size), dtype=np.int64)
    np.add.at(counts, (unit, category), number)
    rows = replace(sample, trials=None).take(row[first])
    others = pd.concat([rows.others, other_columns(table.take(first), columns)], axis=1)
    return replace(rows, counts=counts, others=others, trials=sample.trials._replace(row=unit))


def _condition_codes(
    table: Table, column: int, person: NDArray[np.intp], tree: NDArray[np.intp]
) -> NDArray[np.intp]:
    """A whole tree may be without a level, as distractors were studied in no condition."""
    codes, labels = distinct_labels(table.columns[column])
    rows = np.flatnonzero(np.isin(tree, tree[np.array(labels, dtype=object)[codes] != ""]))
    if 0 < len(rows) < len(table):
        table, person = table.take(rows), person[rows]
    checked_keys(table, column, person)
    return codes


def _pooled_groups(table: Table, spare: list[int], cell: NDArray[np.intp]) -> list[int]:
    """In a table of pooled counts, the columns that tell apart the counts of one category."""
    coded = {column: distinct_labels(table.columns[column])[0] for column in spare}
    chosen = []
    for column, codes in sorted(coded.items(), key=lambda pair: pair[1].max()):
        finer = identity.combine([cell, codes], len(table))
        # A value that occurs once is a percentage or a row's number, and no group.
        if finer.max() > cell.max() and np.bincount(codes).min() > 1:
            chosen.append(column)
            cell = finer
    return [] if identity.first_repeat(cell) else sorted(chosen)


def _refuse_totals(
    table: Table,
    counts: NDArray[np.int64],
    labels: NDArray[Any],
    person: NDArray[np.intp],
    first: NDArray[np.intp],
) -> None:
    for code, name in enumerate(labels):
        own = counts[person[first] == code] if TOTAL.fullmatch(name) else None
        if own is not None and np.array_equal(2 * own.sum(axis=0), counts.sum(axis=0)):
            raise MPTError(
                f"{table.where(np.argmax(person == code))}: the counts of {quote(name)} are the "
                "sum of all others, and would count every response twice. Delete these rows."
            )


def _refuse_doubtful_guess(
    table: Table, ids: list[int], spare: list[int], category: NDArray[np.intp], n_people: int
) -> None:
    """Without `participant=`, trials must not all fall to one person, or each to their own."""
    doubtful = ids * (n_people == len(table) > 1)
    for column in spare * (not ids):
        codes, labels = distinct_labels(table.columns[column])
        in_runs = np.count_nonzero(np.diff(codes)) == len(labels) - 1
        could_be_id = 1 < len(labels) <= len(table) / 2 and (
            in_runs or not all(map(is_number, labels))
        )
        if could_be_id and not is_steady(table.columns[column], category):
            doubtful.append(column)
    if doubtful:
        raise MPTError(
            f"{table.source}: cannot tell whether {listing(table.names[j] for j in doubtful)} says"
            " who is who. Name the id column with participant= (for pooled groups, the group's"
            " column), or pass participant=[] for one person."
        )


def _telling_columns(
    table: Table, layout: TrialLayout, names: CategoryNames, taken: list[int]
) -> list[int]:
    """The columns whose values together tell a row's category."""
    if layout.category is not None and (layout.stimulus or layout.response):
        raise MPTError("Pass either category=, or stimulus= and response=, but not both.")
    given = [*as_names(layout.stimulus), *as_names(layout.response), *as_names(layout.category)]
    if given:
        columns = [table.find(name) for name in given]
        is_plain = layout.category is not None and layout.mapping is None
        return _find_tree_column(table, columns[0], names) * is_plain + columns
    if (column := table.search("category")) is not None:
        return [column]
    # Trial numbers or block numbers could pass for numeric labels, so those are never guessed.
    fitting = []
    for column, cells in enumerate(table.columns):
        texts = [text for text in distinct_labels(cells[:500])[1] if not is_missing(text)]
        if column not in taken and texts and all(names.knows(t) and not t.isdigit() for t in texts):
            fitting.append(column)
    if len(fitting) != 1 or layout.mapping is not None:
        raise UnmatchedError(
            f"{table.source}: cannot tell which column holds each trial's category. Name it with"
            " category=, or pass stimulus=, response= and mapping=. Columns:"
            f" {listing(table.names)}."
        )
    return fitting


def _find_tree_column(table: Table, category: int, names: CategoryNames) -> list[int]:
    """Return the column `tree` if the categories are labels that trees share, as rtmpt allows."""
    shared = {text for _, text in names.forest.cells if not names.knows(text)}
    if not shared or shared.isdisjoint(distinct_labels(table.columns[category])[1]):
        return []
    return [] if (column := table.search("tree")) is None else [column]


def _count_column(table: Table, count: str | Literal[False] | None, taken: list[int]) -> int | None:
    if count is not None:
        return None if count is False else table.find(count)
    for column, name in enumerate(table.names):
        if column in taken or not _COUNT_NAME.fullmatch(name):
            continue
        # A word's frequency, as high and low or per million, is no count.
        values = table.numbers(column)
        whole = np.count_nonzero(values == np.floor(values))
        if whole and 2 * whole >= np.count_nonzero(~np.isnan(values)):
            raise MPTError(
                f"{table.source}: the column {quote(name)} may hold counts. Pass count={name!r} if "
                "it does, or count=False if each row is one trial."
            )
    return None
