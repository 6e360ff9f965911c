"""Each trial's continuous outcome, such as its response time."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mptbayes import limits
from mptbayes.data.sample import Outcome, Sample, Trials
from mptbayes.errors import MPTError, listing, quote
from mptbayes.formats.table import (
    Table,
    distinct_labels,
    is_missing,
    label,
    may_be_misread,
    strip_thousands,
)
from mptbayes.trees.links import Unit, checked_unit, link_of
from mptbayes.trees.program import Floats
from mptbayes.trees.timing import in_unit

type Indices = NDArray[np.intp]

_UNIT_IN_NAME = re.compile(r".*[\s_.(\[](ms|msec|milliseconds|s|sec|seconds)[)\]]?", re.IGNORECASE)
# In seconds. A median outside shows that the stated unit is wrong.
_PLAUSIBLE = (0.01, 100.0)


def read_outcome(table: Table, column: int, unit: Unit | None) -> tuple[Outcome, Floats]:
    """Without `unit`, the column's name may state one, as `rt_ms` does."""
    name, cells, values = table.names[column], table.columns[column], table.numbers(column)
    limits.enforce(len(values), limits.TIMED_TRIALS, "trials with an outcome", table.source)
    named = _UNIT_IN_NAME.fullmatch(name)
    unit = checked_unit(unit) if unit is not None else named and checked_unit(named[1])
    wrong = ~np.isfinite(values) | ((values <= 0) & (not isinstance(unit, float)))
    if wrong.any():
        row = np.argmax(wrong)
        problem = _why_no_time(label(cells[row]), values[row], name)
        raise MPTError(f"{table.where(row, column)}: {problem} There are {wrong.sum():,} such.")
    # 1.5 beside 1.50 is harmless here.
    texts = strip_thousands(distinct_labels(cells)[1]) if cells.dtype.kind == "O" else []
    if may_be_misread(list({float(t.replace(",", ".")): t for t in texts}.values())):
        raise MPTError(
            f"{table.source}, column {quote(name)}: its points or commas could mark decimals or"
            " thousands. Save the numbers without a mark for thousands."
        )
    median = float(np.median(values))
    if isinstance(unit, str) and not (
        _PLAUSIBLE[0] < median / link_of("time", unit).factor < _PLAUSIBLE[1]
    ):
        raise MPTError(
            f"{table.source}, column {quote(name)}: the median would be {median:g} {unit}. Check"
            " unit=. For times that are so short or long, give their typical size as the unit."
        )
    return Outcome(name, unit), values


def as_operand(name: str) -> str:
    """A column's name as a rule must spell it."""
    return name if name.isidentifier() else f"`{name}`"


def format_bound_rules(outcome: Outcome) -> list[str]:
    """The rules of `exclude_trials` that give the outcome's bounds."""
    sides = zip("<>", outcome.bounds, strict=True)
    name = as_operand(outcome.name)
    return [f"{name} {sign} {bound:.12g}" for sign, bound in sides if bound is not None]


def _why_no_time(text: str, value: float, name: str) -> str:
    column = as_operand(name)
    if is_missing(text):
        return "the time is missing. Pass drop_missing=True to leave out such trials."
    if not np.isfinite(value) and re.search("[0-9]", text) and not text.startswith("#"):
        return f"{quote(text)} is no number. Write it without a unit or a mark for thousands."
    if not np.isfinite(value):
        return f"{quote(text)} is no number. Mend it, or pass drop_missing=[{quote(text)}]."
    return (
        f"a time must be above 0, and this one is {text}. Pass exclude_trials='{column} <= 0' to"
        " leave out such trials. For an outcome that is no time, give its typical size as the unit."
    )


def timed_trials(sample: Sample, what: str) -> tuple[Trials, Outcome, Floats]:
    trials = sample.trials
    if trials is None or trials.values is None or sample.outcome is None:
        raise MPTError(
            f"{what} needs each trial's time, and {sample.source} was read without. Read a row for"
            " each trial with mpt.read_trials(..., outcome='rt')."
        )
    return trials, sample.outcome, trials.values


def in_outcome_unit(sample: Sample) -> Sample:
    """With the model's times in the data's unit, and within the data's bounds.

    Without a unit, any scale near the data's serves.
    """
    if not (calls := sample.forest.definitions.distributions):
        return sample
    _, outcome, values = timed_trials(sample, "This model")
    family = next(iter(calls.values())).distribution
    if family.is_positive and values.min() <= 0:
        raise MPTError(
            f"{sample.source}: {family.name} needs outcomes above 0, and {quote(outcome.name)} has"
            f" {values.min():g}. Leave those trials out, or use latent='normal'."
        )
    if outcome.unsupported_rules:
        raise MPTError(
            f"exclude_trials: {listing(outcome.unsupported_rules)} selects trials by"
            f" {quote(outcome.name)}, but not by one lower and one upper bound for all trials, so"
            " the likelihood cannot be truncated to match. Write constant bounds, such as"
            f" '{as_operand(outcome.name)} > {values.max():g}'. Or read the table with"
            " truncate=False (on the command line, --no-truncate) to ignore the selection, which"
            " biases the estimates."
        )
    unit, bounds = outcome.unit or float(np.abs(values).mean()) or 1.0, outcome.bounds
    if family.is_positive and bounds.limits[0] <= 0:
        bounds = bounds._replace(lower=None)
    return replace(sample, forest=replace(in_unit(sample.forest, unit), outcome_bounds=bounds))


def by_row(row: Indices, category: Indices, values: Floats, n_rows: int) -> Floats:
    """By (row, trial), sorted by category and value, and padded with zeros."""
    order, sizes = np.lexsort([values, category, row]), np.bincount(row, minlength=n_rows)
    padded = np.zeros((n_rows, sizes.max(initial=0)))
    padded[np.arange(padded.shape[1]) < sizes[:, None]] = values[order]
    return padded


def modelled_outcomes(sample: Sample) -> Floats:
    """By (row, trial). There are none unless the model has distributions for them."""
    trials = sample.trials
    if trials is None or trials.values is None or not sample.forest.definitions.distributions:
        return np.empty((len(sample.counts), 0))
    return by_row(trials.row, trials.category, trials.values, len(sample.counts))


def trials_of(
    counts: NDArray[Any], padded: Floats | None = None
) -> tuple[Indices, Indices, Floats]:
    """The reverse of `by_row`."""
    row, category = np.divmod(np.arange(counts.size).repeat(counts.ravel()), counts.shape[1])
    if padded is None:
        return row, category, np.empty(0)
    return row, category, padded[np.arange(padded.shape[1]) < counts.sum(axis=1)[:, None]]


def with_outcomes(sample: Sample, row: Indices, category: Indices, values: Floats) -> Sample:
    """For trials that have no other columns."""
    table = Table(sample.source, [], [], np.arange(len(row)))
    return replace(sample, trials=Trials(row, category, np.ones_like(row), table, values))


def trial_frame(sample: Sample) -> pd.DataFrame:
    trials, outcome, values = timed_trials(sample, "A table of trials")
    frame, table = sample.others.iloc[trials.row].reset_index(drop=True), trials.table
    own = {name: table.values(k) for k, name in enumerate(table.names) if name not in frame}
    own["category"] = np.array(sample.forest.categories)[trials.category]
    return frame.assign(**own | {outcome.name: values})
