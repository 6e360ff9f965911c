"""`Data`, and the ways to get it."""

import secrets
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import pandas as pd

from mptbayes.data.conditions import read_by_condition
from mptbayes.data.covariates import join_covariates
from mptbayes.data.identity import Names
from mptbayes.data.outcomes import in_outcome_unit, trial_frame
from mptbayes.data.rematching import rematch
from mptbayes.data.sample import Sample
from mptbayes.data.settings import by_column, by_setting
from mptbayes.data.trials import TrialLayout, read_long
from mptbayes.data.wide import read_wide
from mptbayes.display import as_html, wrapped
from mptbayes.errors import MPTError, counted, listing, quote, whole_number
from mptbayes.formats.files import FilePath, write_text
from mptbayes.formats.mdt import write_mdt
from mptbayes.formats.tables import TableSource
from mptbayes.model import Model, forest_of
from mptbayes.progress import waiting
from mptbayes.streams import Printable
from mptbayes.trees.forest import Forest


@dataclass(frozen=True, repr=False, eq=False)
class Data(Printable):
    """Counts matched to a model's categories.

    Make it with `read_data`, `read_trials` or `simulate`.

    Example:
    >>> data = mpt.read_data("recognition_simulated.csv", model)
    >>> data.exclude("fa >= hit").counts
    """

    sample: Sample
    _truth: pd.DataFrame | None = None

    @property
    def participants(self) -> tuple[str, ...]:
        """The participants' labels: their ids as text, or row numbers if there are none."""
        return self.sample.participants

    @property
    def counts(self) -> pd.DataFrame:
        """The counts alone, indexed by participant."""
        index = pd.Index(self.sample.people, name="participant")
        return pd.DataFrame(
            self.sample.counts, index, list(self.sample.forest.categories), copy=True
        )

    @property
    def excluded(self) -> pd.DataFrame:
        """Who was left out, and by which rule."""
        return pd.DataFrame(list(self.sample.exclusions), columns=["participant", "rule"])

    @property
    def left_out(self) -> pd.DataFrame:
        """How many trials or rows were dropped in reading, and which."""
        return pd.DataFrame(list(self.sample.left_out), columns=["number", "what"])

    @property
    def true_values(self) -> pd.DataFrame:
        """For simulated data, the parameters that each participant was given."""
        if self._truth is None:
            raise MPTError("Only data from mpt.simulate have true values.")
        return self._truth.loc[list(self.participants)].copy()

    def exclude(self, rule: str) -> Data:
        """Leave out the participants for whom a condition holds, and record who and why.

        The condition may use categories and other columns: "fa >= hit or age > 60". One that
        cannot be decided for someone is an error; "missing(age) or age > 60" decides it.
        """
        return Data(self.sample.exclude(rule), self._truth)

    def to_frame(self) -> pd.DataFrame:
        """The other columns, then a column for each category."""
        return self.sample.frame()

    def to_trials(self) -> pd.DataFrame:
        """A row for each trial: the other columns, `category`, and the outcome that was read."""
        return trial_frame(self.sample)

    def to_mdt(self, path: FilePath | None = None) -> str:
        """A data set for each participant, for multiTree, also written to `path` if one is
        given.
        """
        totals = self.sample.by_participant
        text = write_mdt(
            [f"Participant {name}" for name in totals.people],
            totals.forest.categories,
            totals.counts,
        )
        if path is not None:
            write_text(path, text)
        return text

    def __len__(self) -> int:
        return len(self.participants)

    def _description(self, list_other_columns: bool = True) -> list[str]:
        """Reports are shared, so they omit the other columns, whose names may be confidential."""
        sample = self.sample
        trials = sample.forest.tree_totals(sample.by_participant.counts)
        spans = [
            f"{tree} {low}" if low == high else f"{tree} {low} to {high}"
            for tree, low, high in zip(
                sample.forest.trees, trials.min(axis=0), trials.max(axis=0), strict=True
            )
        ]
        lines = [
            (
                f"Data: {counted(len(self), 'participant')} in"
                f" {counted(len(sample.counts), 'row')}, from {sample.source}"
            ),
            (
                "Participants are identified by"
                f" {listing(sample.id_columns) if sample.id_columns else 'row'}."
            ),
            f"Trials per participant and tree: {', '.join(spans)}",
        ]
        if sample.assignment:
            pairs = (f"{column} as {category}" for column, category in sample.assignment)
            lines.append(f"Counts were read from {', '.join(pairs)}.")
        if outcome := sample.outcome:
            unit = f"in {outcome.unit}" if isinstance(outcome.unit, str) else "in its own unit"
            lines.append(f"Each trial has the outcome {quote(outcome.name)}, {unit}.")
        if repeated := [*sample.within, *filter(None, [sample.item])]:
            lines.append(f"A participant's rows differ by {listing(repeated)}.")
        unused = [name for name in sample.others if name not in (*sample.id_columns, *repeated)]
        if list_other_columns:
            lines.append(f"Other columns, available as groups or covariates: {listing(unused)}")
        if list_other_columns and (
            by_trial := [n for n in sample.trials.table.names if n not in sample.others]
            if sample.trials
            else []
        ):
            lines.append(f"Columns that vary by trial, available in formulas: {listing(by_trial)}")
        lines += [f"Left out in reading: {number} {what}" for number, what in sample.left_out]
        for rule, rows in self.excluded.groupby("rule", sort=False):
            lines.append(f"Excluded by {quote(rule, 200)}: {listing(rows['participant'])}")
        return lines

    def __repr__(self) -> str:
        return "\n".join(wrapped(self._description()))

    def _repr_html_(self) -> str:
        return as_html(*self._description(), self.to_frame().head())


def sample_of(data: object, forest: Forest) -> Sample:
    """Counts for this model, from `Data` or a plain DataFrame."""
    if isinstance(data, pd.DataFrame):
        return as_fitted(read_wide(data, forest))
    if not isinstance(data, Data):
        raise MPTError(
            f"Expected Data or a DataFrame, not {quote(data)}. Read a file with mpt.read_data."
        )
    return as_fitted(rematch(by_column(data.sample), forest))


def as_fitted(sample: Sample) -> Sample:
    """With the model in the unit of the outcome, and at the values of the columns."""
    return by_setting(in_outcome_unit(sample))


def seed_of(seed: int | None) -> int:
    """Without a seed one is drawn, so that a result can still record it."""
    return secrets.randbits(32) if seed is None else whole_number("seed", seed, 0)


def read_data(
    source: TableSource,
    model: Model,
    *,
    participant: Names = None,
    within: Names = None,
    columns: Sequence[str] | Literal["sorted", "model"] | None = None,
    header: bool | None = None,
    covariates: TableSource | None = None,
    sheet: str | None = None,
    hidden_rows: Literal["keep", "drop"] | None = None,
) -> Data:
    """Read a table with a column for each category, matched by name.

    `source` is a DataFrame, a list, array or dictionary, or a CSV, TSV, .dat, .xlsx, .sav, .rda,
    .rds, .mdt or .mpt file. It has a row for each participant, or for each participant and level
    of the `within` columns.

    `columns` names the columns by position, in place of any header: "model" is the order of
    `model.categories`, and "sorted" is MPTinR's. `header` says whether there is one, where that
    cannot be told. `covariates` is a second table, joined by participant if it has the id column
    and otherwise by row. `sheet` names a workbook's sheet or a table in an R file, and
    `hidden_rows` says what becomes of a workbook's hidden rows.

    Example:
    >>> data = mpt.read_data("recognition_simulated.csv", model, participant="participant")
    """

    def read(forest: Forest) -> Sample:
        layout = participant, within, columns, sheet, header, hidden_rows
        return read_wide(source, forest, *layout, model.description.irregular_order)

    return _assemble(read, model, within, covariates, hidden_rows)


def read_trials(
    source: TableSource,
    model: Model,
    *,
    participant: Names = None,
    item: str | None = None,
    within: Names = None,
    category: str | None = None,
    stimulus: Names = None,
    response: str | None = None,
    mapping: Mapping[Any, str] | None = None,
    count: str | Sequence[str] | Mapping[Any, str] | Literal[False] | None = None,
    total: str | None = None,
    drop_missing: bool | Sequence[Any] = False,
    outcome: str | None = None,
    unit: Literal["ms", "s"] | float | None = None,
    exclude_trials: Names = None,
    truncate: bool = True,
    covariates: TableSource | None = None,
    sheet: str | None = None,
    hidden_rows: Literal["keep", "drop"] | None = None,
) -> Data:
    """Read a long table, with a row for each trial or with a `count` column.

    A trial's category stands in the column `category`, or follows from the columns `stimulus`
    and `response`: through `mapping`, such as {("old", "yes"): "hit"}, or else as tree and
    category label. Trials are added up for each participant, `item` and level of `within`.
    Formulas can still use any column that varies from trial to trial, such as the position.

    For a row per participant and tree, `stimulus` names the tree's column, and `count` has a
    column for each response: ["yes", "no"], or {"yes": "n_yes", "no": "n_no"}. With a column of
    trials as `total`, one response needs no column.

    `drop_missing=True` leaves out trials whose response is empty, NA or NaN, and counts them in
    `data.left_out`. A list, such as [-99], names further codes for a missing response.
    `exclude_trials` leaves out those for which a rule holds, such as "rt < 200 or rt > 3000".

    `outcome` names a column of response times, and `unit` says whether they are in "ms" or "s".
    Results are in that unit. For an outcome that is no time, give its typical size instead.
    A model with distributions is truncated at the bounds that `exclude_trials` puts on the outcome.
    `truncate=False` fits the kept trials as if there were no bounds, which biases the estimates.

    Example:
    >>> mpt.read_trials("times_simulated.csv", model, category="category", outcome="rt", unit="ms")
    """
    layout = TrialLayout(
        participant,
        item,
        within,
        category,
        stimulus,
        response,
        mapping,
        count,
        sheet,
        hidden_rows,
        drop_missing,
        outcome,
        unit,
        exclude_trials,
        truncate,
        total,
    )
    return _assemble(
        lambda forest: read_long(source, forest, layout), model, within, covariates, hidden_rows
    )


def _assemble(
    read: Callable[[Forest], Sample],
    model: Model,
    within: Names,
    covariates: TableSource | None,
    hidden_rows: str | None,
) -> Data:
    forest = forest_of(model)
    with waiting("Reading the table"):
        sample = read(forest) if within is None else read_by_condition(read, forest)
        if covariates is not None:
            sample = join_covariates(sample, covariates, hidden_rows)
    return Data(sample)
