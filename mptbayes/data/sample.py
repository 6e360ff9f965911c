"""Counts matched to a model, with everything else that is known about each row."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mptbayes.errors import MPTError, counted, listing, quote, unknown
from mptbayes.expressions import evaluate
from mptbayes.formats.spelling import checked_keys, meant_label
from mptbayes.formats.table import LeftOut, Table, distinct_labels
from mptbayes.trees.forest import Forest, OutcomeBounds

# The column of `group=`, or several whose levels are crossed.
type GroupColumns = str | Sequence[str] | None


class Exclusion(NamedTuple):
    participant: str
    rule: str


class Outcome(NamedTuple):
    """A continuous outcome's column, and its unit if that was stated.

    `bounds` are those that `exclude_trials` put on it, and truncate its likelihood. With
    `unsupported_rules`, trials were selected by their outcome in a way that no bounds describe.
    """

    name: str
    unit: str | float | None
    bounds: OutcomeBounds = OutcomeBounds()
    unsupported_rules: tuple[str, ...] = ()


class BinBounds(NamedTuple):
    """The bounds between time bins that all participants share, in the outcome's `unit`."""

    values: tuple[float, ...]
    unit: str | float | None


class Trials(NamedTuple):
    """What a sample's rows add up. `table` has the columns that vary within a row, and `values` any
    outcome.
    """

    row: NDArray[np.intp]
    category: NDArray[np.intp]
    number: NDArray[np.int64]
    table: Table
    values: NDArray[np.float64] | None = None

    def of_rows(self, places: NDArray[np.intp], categories: NDArray[np.intp]) -> Trials:
        """With new rows and categories for all trials, where -1 leaves a trial out."""
        kept = np.flatnonzero(np.minimum(places, categories) >= 0)
        own = self.number[kept], self.table.take(kept)
        return Trials(
            places[kept], categories[kept], *own, None if self.values is None else self.values[kept]
        )


@dataclass(frozen=True, eq=False)
class Sample:
    """A row for each participant, or for each participant and level of `within` and `item`.

    `people` holds each row's participant label. `others` holds the remaining columns, among them
    those named by `id_columns`, `within` and `item`. `left_out` counts what was dropped in reading.
    `check_spelling` is for labels that come straight from a table, which may hold typing errors.
    `coded_on_all_rows` centres predictors over rows, and not over the trials on which they act.
    `assignment` has (column, category) for counts that were not matched by their exact names.
    """

    forest: Forest
    counts: NDArray[np.int64]
    people: NDArray[np.object_]
    others: pd.DataFrame
    source: str
    id_columns: tuple[str, ...] = ()
    within: tuple[str, ...] = ()
    item: str | None = None
    exclusions: tuple[Exclusion, ...] = ()
    left_out: tuple[LeftOut, ...] = ()
    check_spelling: bool = False
    trials: Trials | None = None
    coded_on_all_rows: bool = False
    outcome: Outcome | None = None
    bin_bounds: BinBounds | None = None
    assignment: tuple[tuple[str, str], ...] = ()

    def __post_init__(self) -> None:
        self.counts.flags.writeable = False
        found = np.argwhere(self.counts[:, self.forest.impossible] > 0)
        if len(found):
            row, category = found[0][0], np.flatnonzero(self.forest.impossible)[found[0][1]]
            raise MPTError(
                f"{self.source}: participant {quote(self.people[row])} has"
                f" {counted(self.counts[row, category], 'response')} in"
                f" {quote(self.forest.categories[category])}, which the model's restrictions make"
                " impossible. Relax the restriction that fixes a parameter at 0 or 1, or remove"
                " the participant from the table."
            )

    @cached_property
    def person_of_row(self) -> NDArray[np.intp]:
        return pd.factorize(self.people)[0]

    @cached_property
    def participants(self) -> tuple[str, ...]:
        return tuple(pd.unique(self.people))

    def take(self, rows: NDArray[Any]) -> Self:
        others = self.others.iloc[rows].reset_index(drop=True)
        trials, places = self.trials, np.full(len(self.counts), -1)
        if trials is not None:
            places[rows] = np.arange(len(others))
            trials = trials.of_rows(places[trials.row], trials.category)
        return replace(
            self, counts=self.counts[rows], people=self.people[rows], others=others, trials=trials
        )

    def recategorised(self, forest: Forest, places: NDArray[np.intp]) -> Self:
        """With each count moved to its entry of `places` among another model's categories, or
        with -1 dropped.
        """
        places, trials = np.broadcast_to(places, self.counts.shape), self.trials
        counts = np.zeros((len(places), len(forest.categories) + 1), dtype=np.int64)
        np.put_along_axis(counts, places % counts.shape[1], self.counts, axis=1)
        if trials is not None:
            trials = trials.of_rows(trials.row, places[trials.row, trials.category])
        return replace(self, forest=forest, counts=counts[:, :-1].copy(), trials=trials)

    def of(self, people: NDArray[np.intp]) -> Self:
        """The rows of these participants, given by position."""
        return self.take(np.flatnonzero(np.isin(self.person_of_row, people)))

    def frame(self) -> pd.DataFrame:
        counts = pd.DataFrame(self.counts, columns=list(self.forest.categories), copy=True)
        return pd.concat([self.others, counts], axis=1)

    @cached_property
    def by_participant(self) -> Self:
        """Counts summed over each participant's rows, with the columns that stay the same."""
        if not self.within and self.item is None and len(self.counts) == len(self.participants):
            return self
        first = np.unique(self.person_of_row, return_index=True)[1]
        counts = np.zeros((len(first), self.counts.shape[1]), dtype=np.int64)
        np.add.at(counts, self.person_of_row, self.counts)
        steady = [name for name in self.others if is_steady(self.others[name], self.person_of_row)]
        return replace(
            self,
            counts=counts,
            people=self.people[first],
            others=self.others[steady].iloc[first].reset_index(drop=True),
            within=(),
            item=None,
            trials=None,
        )

    def column(self, name: str) -> pd.Series[Any]:
        names = list(self.others.columns)
        header = Table(self.source, names, [], np.arange(0))
        if self.trials and header.search(name) is None:
            self._validate_constant(self.trials, name)
        return self.others[names[header.find(name)]]

    def _validate_constant(self, trials: Trials, name: str) -> None:
        """Raise if `name` is a column that varies between the trials of one row."""
        if (column := trials.table.search(name)) is None:
            return
        codes, labels = distinct_labels(trials.table.columns[column])
        first = pd.Series(codes).groupby(trials.row).transform("first").to_numpy()
        for index in np.flatnonzero(codes != first)[:1]:
            raise MPTError(
                f"{trials.table.where(index, column)}: participant"
                f" {quote(self.people[trials.row[index]])} has both {quote(labels[first[index]])}"
                f" and {quote(labels[codes[index]])}, but one value is needed. If they are the"
                " same, spell them alike. If ids restart in each group, pass both columns as"
                " participant=. For repeated measures, pass the column as within=."
            )

    def levels(self, table: Table) -> tuple[NDArray[np.intp], list[str]]:
        """The codes and labels of a group or factor, given as a table of that one column."""
        return checked_keys(table, 0, self.person_of_row) if self.check_spelling else table.keys(0)

    def groups(self, columns: GroupColumns) -> dict[str | None, NDArray[np.intp]]:
        """The participants of each group, by position, in order of first appearance.

        Several columns are crossed, and a group's name has its levels between commas.
        """
        if not columns:
            return {None: np.arange(len(self.participants))}
        names = [columns] if isinstance(columns, str) else columns
        by_column = [self._group_by(name) for name in names]
        groups: dict[str | None, NDArray[np.intp]] = {}
        for levels in itertools.product(*by_column):
            members = (own[level] for own, level in zip(by_column, levels, strict=True))
            name, participants = ", ".join(levels), reduce(np.intersect1d, members)
            if not len(participants) or name in groups:
                problem = "has no participant" if not len(participants) else "is ambiguous"
                raise MPTError(
                    f"{self.source}: group= crosses {listing(names)}, but {quote(name)} {problem}."
                    " Add one column that names each participant's group, and pass that as group=."
                )
            groups[name] = participants
        return groups

    def _group_by(self, column: str) -> dict[str, NDArray[np.intp]]:
        values = self.column(column)
        places = np.array([quote(person) for person in self.people], dtype=object)
        table = Table(self.source, [column], [values.to_numpy()], places, "participant")
        codes, labels = self.levels(table)
        first = np.unique(self.person_of_row, return_index=True)[1]
        if len(moved := np.flatnonzero(codes != codes[first][self.person_of_row])):
            raise MPTError(
                f"{table.where(moved[0], 0)}: the group changes within the participant. group= is "
                "for independent groups. If ids restart in each group, pass both columns as "
                "participant=; for repeated measures see Model.for_conditions."
            )
        return {name: np.flatnonzero(codes[first] == code) for code, name in enumerate(labels)}

    def evaluate(self, expression: str, where: str) -> NDArray[Any]:
        """An expression of each participant's total counts and other columns."""
        frame = self.by_participant.frame()

        def lookup(name: str) -> Any:
            if name in frame:
                values = frame[name].to_numpy()
                return values.astype(float) if values.dtype.kind in "iuf" else values
            if name == "participant":
                return self.by_participant.people
            raise unknown("category or participant-level column", name, frame.columns, where)

        return np.asarray(evaluate(expression, lookup))

    def exclude(self, rule: str) -> Self:
        """Leave out the participants for whose totals the condition holds."""
        verdict = self.evaluate(rule, "exclude")
        self._refuse_mistyped_labels(rule)
        for_each = verdict.shape == (len(self.participants),)
        undecided = pd.isna(verdict)
        if for_each and undecided.any() and set(verdict[~undecided]) <= {0, 1}:
            raise MPTError(
                f"exclude: {quote(rule, 200)} cannot be decided for participant "
                f"{listing(self.by_participant.people[undecided], 8)}, because a value is missing "
                "or is 0/0. With x for that value, write 'missing(x) or (...)' to leave them out, "
                "or 'not missing(x) and (...)' to keep them."
            )
        if verdict.dtype != bool or not for_each:
            raise MPTError(
                f"exclude: {quote(rule)} is not a condition on each participant. Write a "
                "comparison such as 'fa / (fa + cr) >= hit / (hit + miss)'."
            )
        if verdict.all():
            raise MPTError(f"exclude: {quote(rule)} holds for everyone. It names who is left out.")
        leaving = tuple(Exclusion(person, rule) for person in self.by_participant.people[verdict])
        kept = self.of(np.flatnonzero(~verdict))
        return replace(kept, exclusions=self.exclusions + leaving)

    def _refuse_mistyped_labels(self, rule: str) -> None:
        """A label that nobody has is fine, unless somebody has nearly that label."""
        columns = [values for name, values in self.others.items() if str(name) in rule]
        labels = [text for values in columns for text in distinct_labels(values.to_numpy())[1]]
        for _, text in re.findall(r"""(["'])(.*?)\1""", rule):
            if text not in labels and (meant := meant_label(text, labels)):
                raise MPTError(
                    f"exclude: nobody has the label {quote(text)}. Did you mean {quote(meant)}?"
                )


def is_steady(values: Any, unit_of_row: NDArray[np.intp]) -> bool:
    """Whether all rows of each unit have the same value."""
    codes = distinct_labels(values)[0] if values.dtype.kind == "O" else pd.factorize(values)[0]
    last = np.empty(unit_of_row.max() + 1, dtype=np.intp)
    last[unit_of_row] = codes
    return bool(np.array_equal(last[unit_of_row], codes))
