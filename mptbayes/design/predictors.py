"""Code a table's columns as numbers: factors sum to zero, and continuous predictors are
z-scores.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.linalg import helmert

from mptbayes import limits
from mptbayes.data.sample import Sample, is_steady
from mptbayes.errors import MPTError, counted, listing, quote
from mptbayes.formats.table import Table, distinct_labels, is_number, may_be_misread
from mptbayes.trees.program import Floats


@dataclass(frozen=True, eq=False)
class Predictor:
    """`codes` holds each row's level, or for a continuous predictor its z-score.

    In a row to which it does not apply, the level is -1 and all columns are 0. A column of
    `group=` is a predictor only of item slopes, and has `is_group`.
    """

    name: str
    codes: np.ndarray
    between: bool
    levels: tuple[str, ...] = ()
    centre: float = 0.0
    scale: float = 1.0
    looks_like_factor: bool = False
    is_group: bool = False

    @property
    def contrasts(self) -> Floats:
        """By level. They are orthonormal, so a prior treats all levels alike."""
        return np.asarray(helmert(len(self.levels)).T) if self.levels else np.ones((1, 1))

    @property
    def columns(self) -> Floats:
        if not self.levels:
            return self.codes[:, None]
        return np.asarray(self.contrasts[self.codes] * (self.codes >= 0)[:, None])

    def coded(self, value: str | float | None) -> Floats:
        """One row of `columns` for a level or number, or with None for the average."""
        if value is None:
            return np.zeros((1, self.contrasts.shape[1]))
        if isinstance(value, str):
            return self.contrasts[[self.levels.index(value)]]
        return np.array([[(value - self.centre) / self.scale]])

    def describe(self) -> str:
        if self.levels:
            return f"{self.name} is a sum-coded factor with levels {listing(self.levels)}."
        hint = f" It looks like a factor code; if it is one, pass factors=[{self.name!r}]."
        return (
            f"{self.name} is continuous, centred at {self.centre:.4g} and, for the prior, divided"
            f" by its SD {self.scale:.4g}.{hint if self.looks_like_factor else ''}"
        )


def _code_cells(cells: Sequence[Sequence[tuple[str, str]]]) -> list[np.ndarray]:
    """Return each factor's codes by cell. Cells that do not cross fully count as one factor."""
    codes = [
        pd.factorize(pd.Index(own, tupleize_cols=False))[0] for own in zip(*cells, strict=False)
    ]
    is_crossed = np.prod([own.max() + 1 for own in codes]) == len(cells)
    return codes if is_crossed else [np.arange(len(cells))]


def get_contrast_terms(cells: Sequence[Sequence[tuple[str, str]]]) -> list[tuple[bool, ...]]:
    """Return for each column of `level_and_contrasts` which factors it contrasts."""
    by_factor = ([False] + [True] * codes.max() for codes in _code_cells(cells))
    return list(itertools.product(*by_factor))


def level_and_contrasts(cells: Sequence[Sequence[tuple[str, str]]]) -> Floats:
    """The square design matrix of cells given as (factor, level) pairs, coded as in a formula."""
    columns = np.ones((len(cells), 1))
    for own in _code_cells(cells):
        coded = np.hstack([np.ones((own.max() + 1, 1)), helmert(own.max() + 1).T])[own]
        columns = (columns[:, :, None] * coded[:, None, :]).reshape(len(cells), -1)
    return columns


def column_table(sample: Sample, name: str) -> Table:
    """One column, with errors that name the participant."""
    places = np.array([quote(person) for person in sample.people], dtype=object)
    values = sample.column(name)
    return Table(sample.source, [str(values.name)], [values.to_numpy()], places, "participant")


def _is_continuous(table: Table) -> bool:
    """Text that may be numbers, or may mark missing values, is not taken for a factor unasked."""
    if table.columns[0].dtype.kind != "O":
        return bool(table.columns[0].dtype.kind != "b")
    codes, labels = distinct_labels(table.columns[0])
    words = [text for text in labels if not is_number(text)]
    if not words and not may_be_misread(labels):
        return True
    doubtful = ["NA"] if "NA" in words else (words or labels) * (2 * len(words) < len(labels))
    if doubtful:
        raise MPTError(
            f"{table.where(np.argmax(codes == labels.index(doubtful[0])), 0)}: cannot tell whether "
            f"{quote(doubtful[0])} is a number, missing or a level. Write all numbers alike and "
            f"leave out participants without one, or pass factors=[{table.names[0]!r}]."
        )
    return False


def predictor(
    sample: Sample, name: str, as_factor: bool = False, parameters: Sequence[str] = ()
) -> Predictor:
    """A predictor of these `parameters` is coded over the trials of the trees that have them."""
    forest, cells = sample.forest, sample.column(name).to_numpy()
    trees = forest.trees_with(parameters or forest.parameters)
    used = forest.tree_totals(sample.counts) > 0
    rows = np.flatnonzero(used[:, trees].any(axis=1) | ~used.any(axis=1))
    if sample.coded_on_all_rows or not len(rows) or is_steady(cells, sample.person_of_row):
        return _coded(sample, name, as_factor)
    part = replace(sample, trials=None).take(rows)
    coded = _coded(part, name, as_factor)
    _refuse_missing_code(part, coded)
    codes = np.full(len(cells), -1 if coded.levels else 0.0)
    codes[rows] = coded.codes
    if coded.between:
        by_person = np.full(len(sample.participants), -1 if coded.levels else 0.0)
        by_person[sample.person_of_row[rows]] = coded.codes
        codes = by_person[sample.person_of_row]
    return replace(coded, codes=codes)


def _refuse_missing_code(sample: Sample, coded: Predictor) -> None:
    """One far-off number on all trials of a tree, such as -99, is no value."""
    used = sample.forest.tree_totals(sample.counts) > 0
    for tree, rows in zip(sample.forest.trees, used.T, strict=True):
        own, others = coded.codes[rows], coded.codes[~rows]
        if coded.levels or len(np.unique(own)) != 1 or len(np.unique(others)) < 3:
            continue
        if abs(others - own[0]).min() > np.ptp(others) / 2:
            raise MPTError(
                f"{sample.source}: {quote(coded.name)} is {own[0] * coded.scale + coded.centre:g}"
                f" on every trial of the tree {quote(tree)}, far from its other values, and so"
                " looks missing. Use it only for parameters which that tree lacks."
            )


def _coded(sample: Sample, name: str, as_factor: bool) -> Predictor:
    table = column_table(sample, name)
    cells = table.columns[0]
    if (missing := pd.isna(cells)).any():
        raise MPTError(
            f"{table.where(np.argmax(missing), 0)}: the value is missing. Fill it in, or leave the "
            f"participant out with data.exclude('missing({table.names[0]})'). A predictor may be"
            " missing only in trees that lack its parameters."
        )
    between = is_steady(cells, sample.person_of_row)
    declared = as_factor or isinstance(sample.column(name).dtype, pd.CategoricalDtype)
    if declared or not _is_continuous(table):
        codes, levels = sample.levels(table)
        if not 1 < len(levels) <= limits.FACTOR_LEVELS:
            raise MPTError(
                f"{sample.source}: the factor {quote(name)} has {counted(len(levels), 'level')},"
                f" and needs 2 to {limits.FACTOR_LEVELS}. For many levels write (1 | {name})."
            )
        return Predictor(name, codes, between, tuple(levels))
    values = table.numbers(0)
    weights = sample.counts.sum(axis=1)
    if between or sample.coded_on_all_rows or len(np.unique(values[weights > 0])) < 2:
        units = np.unique(sample.person_of_row, return_index=True)[1] if between else slice(None)
        weights = np.zeros_like(weights)
        weights[units] = 1
    distinct = np.unique(values)
    if len(distinct) < 2 or not np.isfinite(distinct).all():
        raise MPTError(f"{sample.source}: {quote(name)} is constant or infinite. Leave it out.")
    centre = float(np.average(values, weights=weights))
    scale = float(np.sqrt(np.cov(values, fweights=weights)))
    coded = len(distinct) <= 8 and bool(np.all(distinct == np.round(distinct)))
    return Predictor(name, (values - centre) / scale, between, (), centre, scale, coded)


@dataclass(frozen=True, eq=False)
class Term:
    """A product of predictors on one parameter. Without any it is the intercept.

    A participant slope without its fixed term does not have a mean: that is 0. An effect that
    is not `correlated` was written with `||`.
    """

    parameter: str
    predictors: Sequence[Predictor] = ()
    has_mean: bool = True
    correlated: bool = True

    @property
    def name(self) -> str:
        return f"{self.parameter} ~ {':'.join(p.name for p in self.predictors) or 1}"

    @property
    def between(self) -> bool:
        return all(p.between for p in self.predictors)

    @property
    def n_factors(self) -> int:
        return sum(bool(p.levels) for p in self.predictors)

    @property
    def is_slope(self) -> bool:
        return self.n_factors < len(self.predictors)

    @property
    def contrasts(self) -> Floats:
        """From coefficients to the effect in each cell."""
        product: np.ndarray = np.ones((1, 1))
        for part in self.predictors:
            product = np.kron(product, part.contrasts)
        return product

    @property
    def width(self) -> int:
        return self.contrasts.shape[1]

    @property
    def cell_names(self) -> list[str]:
        parts = [[f"{p.name}[{level}]" for level in p.levels] or [p.name] for p in self.predictors]
        return [f"{self.parameter} ~ {':'.join(cell)}" for cell in itertools.product(*parts)]

    @property
    def column_names(self) -> list[str]:
        return (
            [self.name] if self.width == 1 else [f"{self.name} #{k + 1}" for k in range(self.width)]
        )

    def columns(self, n_rows: int, replaced: dict[str, Floats] | None = None) -> Floats:
        product = np.ones((n_rows, 1))
        for part in self.predictors:
            columns = part.columns if replaced is None else replaced[part.name]
            product = (product[:, :, None] * columns[:, None, :]).reshape(n_rows, -1)
        return product
