"""Everything that adds to a row's probit values, as arrays."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from mptbayes.data.outcomes import by_row, modelled_outcomes, trials_of
from mptbayes.data.sample import Sample, is_steady
from mptbayes.design.completion import add_item_slopes, completed, with_participant_named
from mptbayes.design.formulas import PARTICIPANT, Formula, Interaction
from mptbayes.design.predictors import Predictor, Term, column_table, predictor
from mptbayes.errors import MPTError, listing, quote
from mptbayes.observations.choice import observed
from mptbayes.observations.counts import Counts
from mptbayes.trees.forest import Forest
from mptbayes.trees.program import Floats

_SLOPE_RIDGE = 1e-3
_ROW_KEYS = (
    *("person", "stratum", "cell"),
    *("loadings", "term_values", "crossed_level", "crossed_values"),
)


class Crossed(NamedTuple):
    """Normal effects, one for each level of a column such as the item.

    They belong to the term's column `term_column`, since a factor has one for each contrast.
    """

    term: Term
    column: str
    labels: tuple[str, ...]
    term_column: int = 0

    @property
    def effect_name(self) -> str:
        return self.term.column_names[self.term_column]

    @property
    def name(self) -> str:
        return self.effect_name.replace(" ~ ", " ~ (", 1) + f" | {self.column})"


@dataclass(frozen=True, eq=False)
class Design:
    """Rows of counts and what predicts them.

    `effects` vary between participants: first the intercepts, then any random slopes. `terms`
    have one set of coefficients for everyone. `loadings` and `term_values` hold their columns.
    `cell` numbers the combinations of within-participant factors, and `stratum` those of the
    formulas' between-participant factors. Rows are sorted by `person`.
    `formulas` are those that were fitted, as text. Any `outcomes` are by (row, trial).
    """

    forest: Forest
    counts: NDArray[np.int64]
    person: NDArray[np.intp]
    effects: tuple[Term, ...]
    loadings: Floats
    terms: tuple[Term, ...]
    term_values: Floats
    crossed: tuple[Crossed, ...]
    crossed_level: NDArray[np.intp]
    crossed_values: Floats
    cell: NDArray[np.intp]
    cell_names: tuple[str, ...]
    outcomes: Floats
    stratum: NDArray[np.intp]
    stratum_levels: tuple[Mapping[str, str], ...] = ({},)
    formulas: tuple[str, ...] = ()

    @property
    def plain(self) -> bool:
        """Whether the effects are the participants' probit values, with nothing added."""
        return not (self.predictors or self.terms or self.crossed)

    @cached_property
    def observed(self) -> Counts:
        return observed(self.forest, self.counts, self.person, self.outcomes)

    @property
    def effect_names(self) -> tuple[str, ...]:
        return tuple(name for term in self.effects for name in term.column_names)

    @property
    def n_participants(self) -> int:
        return int(self.person.max()) + 1

    @property
    def stratum_names(self) -> tuple[str, ...]:
        return tuple(", ".join(levels.values()) for levels in self.stratum_levels)

    @cached_property
    def participants_by_stratum(self) -> dict[int, NDArray[np.intp]]:
        """The indices of the participants in each stratum that has any."""
        stratum = self.stratum[self.first_rows]
        return {index: np.flatnonzero(stratum == index) for index in np.unique(stratum).tolist()}

    @cached_property
    def effect_columns(self) -> list[Term]:
        return [term for term in self.effects for _ in range(term.width)]

    @cached_property
    def term_columns(self) -> list[Term]:
        return [term for term in self.terms for _ in range(term.width)]

    @cached_property
    def crossed_by_column(self) -> dict[str, list[int]]:
        """The places in `crossed` of the terms that vary over each column."""
        columns = [factor.column for factor in self.crossed]
        return {name: [k for k, own in enumerate(columns) if own == name] for name in columns}

    @cached_property
    def first_rows(self) -> NDArray[np.intp]:
        """Where each participant's rows start."""
        return np.unique(self.person, return_index=True)[1]

    @property
    def cell_labels(self) -> list[str]:
        """Each category within each combination of within-participant factors."""
        return [
            f"{cell} {name}".strip() for cell in self.cell_names for name in self.forest.categories
        ]

    @cached_property
    def intercepts(self) -> list[int]:
        """Each parameter's intercept, counting through the effects' and then the terms' columns."""
        columns = self.effect_columns + self.term_columns
        place = {term.parameter: k for k, term in enumerate(columns) if not term.predictors}
        return [place[name] for name in self.forest.parameters]

    @cached_property
    def predictors(self) -> dict[str, Predictor]:
        terms = (*self.effects, *self.terms, *(factor.term for factor in self.crossed))
        return {part.name: part for term in terms for part in term.predictors if not part.is_group}

    def targets(self, terms: Sequence[Term]) -> NDArray[np.int64]:
        return np.array([self.forest.parameters.index(t.parameter) for t in terms], dtype=np.int64)

    @cached_property
    def shift_weights(self) -> Floats:
        """By (row, effect): least-squares weights from a participant's rows to their effects.

        So a term such as group:depth counts as a shift of the participant's slope of depth.
        """
        targets, weights = self.targets(self.effect_columns), np.zeros(self.loadings.shape)
        for target in np.unique(targets):
            columns = np.flatnonzero(targets == target)
            loadings = self.loadings[:, columns]
            products = np.add.reduceat(loadings[:, :, None] * loadings[:, None], self.first_rows)
            # A participant's rows need not determine all their slopes.
            ridge = _SLOPE_RIDGE * np.diag(np.arange(len(columns)) > 0)
            weights[:, columns] = np.matvec(np.linalg.inv(products + ridge)[self.person], loadings)
        return weights

    def shifts(self, coefficients: Floats, levels: Sequence[Floats]) -> Floats:
        """What terms and crossed effects add to each effect, by (participant, effect)."""
        nobody = np.zeros((self.n_participants, len(self.effect_columns)))
        offsets = self.probits(nobody, coefficients, levels)[:, self.targets(self.effect_columns)]
        return np.asarray(np.add.reduceat(offsets * self.shift_weights, self.first_rows))

    def of(self, people: NDArray[np.intp]) -> Self:
        """The rows of these participants, who are numbered anew."""
        chosen = self.take(np.isin(self.person, people))
        return replace(chosen, person=np.searchsorted(people, chosen.person))

    def take(self, rows: NDArray[Any]) -> Self:
        return replace(
            self, **{name: getattr(self, name)[rows] for name in ("counts", "outcomes", *_ROW_KEYS)}
        )

    @cached_property
    def typical(self) -> Self:
        """A row for each participant, at the average of all that varies within participants."""
        first = self.take(np.unique(self.person, return_index=True)[1])
        return replace(
            first,
            loadings=first.loadings * [term.between for term in self.effect_columns],
            term_values=first.term_values * [term.between for term in self.term_columns],
            crossed_values=0 * first.crossed_values,
        )

    def probits(self, effects: Any, coefficients: Any, levels: Sequence[Any]) -> Any:
        """Each row's probit values, from (..., participant, effect) and (..., coefficient).

        They may be PyTensor's tensors, or arrays, whose precision is then that of the effects.
        """
        if self.plain:
            return effects
        parts = [coefficients, *levels]
        if not all(isinstance(own, np.ndarray) for own in (effects, *parts)):
            return self._tensor_probits(effects, coefficients, levels)
        parts.insert(0, effects.reshape(*effects.shape[:-2], math.prod(effects.shape[-2:])))
        batch = np.broadcast_shapes(*(own.shape[:-1] for own in parts))
        values, start = np.zeros((self._matrix.shape[1], math.prod(batch)), effects.dtype), 0
        for own in parts:
            start += own.shape[-1]
            np.moveaxis(values.reshape(-1, *batch), 0, -1)[..., start - own.shape[-1] : start] = own
        # The batch stays on the last axis in memory, which is where the kernels want it.
        matrix = self._single_matrix if effects.dtype == np.float32 else self._matrix
        eta = (matrix @ values).reshape(len(self.counts), -1, *batch)
        return np.moveaxis(eta, (0, 1), (-2, -1))

    @cached_property
    def _matrix(self) -> Any:
        """From all effects, coefficients and crossed levels to (row, parameter)."""
        from scipy.sparse import csr_array

        size, n_parameters = len(self.effect_columns), len(self.forest.parameters)
        lengths = [len(factor.labels) for factor in self.crossed]
        starts = np.cumsum([self.n_participants * size, len(self.term_columns), *lengths])
        sources = np.hstack([
            self.person[:, None] * size + np.arange(size),
            np.tile(np.arange(starts[0], starts[1]), (len(self.counts), 1)),
            starts[1:-1] + self.crossed_level,
        ])  # fmt: skip
        terms = self.effect_columns + self.term_columns + [factor.term for factor in self.crossed]
        targets = np.arange(len(self.counts))[:, None] * n_parameters + self.targets(terms)
        weights = np.hstack([self.loadings, self.term_values, self.crossed_values])
        used, shape = weights != 0, (len(self.counts) * n_parameters, starts[-1])
        return csr_array((weights[used], (targets[used], sources[used])), shape)

    @cached_property
    def _single_matrix(self) -> Any:
        return self._matrix.astype(np.float32)

    def _tensor_probits(self, effects: Any, coefficients: Any, levels: Sequence[Any]) -> Any:
        spread = np.eye(len(self.forest.parameters))
        eta = (effects[..., self.person, :] * self.loadings) @ spread[
            self.targets(self.effect_columns)
        ]
        if self.terms:
            weights = coefficients[..., None] * spread[self.targets(self.term_columns)]
            eta = eta + self.term_values @ weights
        for k, values in enumerate(levels):
            own = values[..., self.crossed_level[:, k]] * self.crossed_values[:, k]
            eta = eta + own[..., None] * spread[self.targets([self.crossed[k].term])]
        return eta

    def log_likelihood(
        self,
        effects: Floats,
        coefficients: Floats,
        levels: Sequence[Floats],
        gradient: bool = False,
    ) -> tuple[Floats, Floats]:
        """By (..., participant). With `gradient`, the second array is that by their effects."""
        values, scores = self.observed.log_likelihood(self.probits(effects, coefficients, levels))
        if gradient and not self.plain:
            scores = scores[..., self.targets(self.effect_columns)] * self.loadings
            scores = np.add.reduceat(scores, self.first_rows, axis=-2)
        return self.by_participant(values), scores

    def by_participant(self, rows: Floats) -> Floats:
        """Sums over the last axis."""
        return rows if self.plain else np.add.reduceat(rows, self.first_rows, axis=-1)


def plain_design(forest: Forest, counts: NDArray[np.int64], common: Sequence[str] = ()) -> Design:
    """A row for each participant, and no predictors."""
    return _assemble(forest, counts, np.arange(len(counts)), *_intercepts(forest, common), [], [])


def _intercepts(forest: Forest, common: Sequence[str]) -> tuple[list[Term], list[Term]]:
    varying = [Term(name) for name in forest.parameters if name not in common]
    return varying, [Term(name) for name in forest.parameters if name in common]


def build_design(
    sample: Sample,
    formulas: Sequence[Formula],
    common: Sequence[str],
    factors: Sequence[str],
    literal: bool = False,
    item_slopes: bool = True,
    group_columns: Sequence[str] = (),
) -> Design:
    """Unless `literal`, the formulas are completed to the safe model, with any `item_slopes`.

    Its rows are the sample's, until it is `merged`.
    """
    forest, written = sample.forest, formulas
    as_factors = {str(sample.column(name).name) for name in factors} | set(sample.within)
    grouping = {str(sample.column(name).name) for name in group_columns}

    @cache
    def coded(name: str) -> Predictor:
        users = [one.parameter for one in written if name in one.predictors]
        column = sample.column(name).name
        part = predictor(sample, name, column in as_factors | grouping, users)
        return replace(part, is_group=column in grouping)

    @cache
    def get_item_codes(column: str) -> tuple[NDArray[np.intp], list[str]]:
        return column_table(sample, column).keys(0)

    @cache
    def varies_within(parameter: str, name: str, column: str) -> bool:
        rows = forest.tree_totals(sample.counts)[:, forest.trees_with([parameter])].any(axis=1)
        # Without any responses, as when priors are sampled, all rows count.
        rows |= not rows.any()
        return not is_steady(sample.column(name).to_numpy()[rows], get_item_codes(column)[0][rows])

    def term(parameter: str, variables: Interaction, *kind: bool) -> Term:
        return Term(parameter, [coded(name) for name in variables], *kind)

    effects, terms = _intercepts(forest, common)
    formulas = with_participant_named(formulas, sample)
    if formulas and not literal:
        varying = [effect.parameter for effect in effects]
        formulas = completed(formulas, varying, lambda name: coded(name).between)
        if item_slopes:
            formulas = [add_item_slopes(one, group_columns, varies_within) for one in formulas]
    crossed, levels = [], []
    for formula in formulas:
        name, slopes = formula.parameter, formula.by_participant
        if slopes and name in common:
            raise MPTError(f"{quote(name)} is in common=, so it cannot vary by participant.")
        fixed = list(map(set, formula.fixed))
        apart = [v for column, v in formula.uncorrelated if column == PARTICIPANT]
        if apart == [()]:
            raise MPTError(f"{quote(formula)}: for uncorrelated parameters, pass correlated=False.")
        effects += [
            _checked_slope(term(name, v, set(v) in fixed, v not in apart)) for v in slopes if v
        ]
        terms += [term(name, v) for v in formula.fixed if set(v) not in map(set, slopes)]
        for column, variables in formula.varying:
            if column != PARTICIPANT:
                codes, labels = get_item_codes(column)
                correlated = (column, variables) not in formula.uncorrelated
                item_term = term(name, variables, False, correlated)
                for index in range(item_term.width):
                    crossed.append(Crossed(item_term, column, tuple(labels), index))
                    levels.append(codes)
    design = _assemble(forest, sample.counts, sample.person_of_row, effects, terms, crossed, levels)
    design = replace(design, formulas=tuple(map(str, formulas)), outcomes=modelled_outcomes(sample))
    names = dict.fromkeys(name for formula in formulas for name in formula.predictors)
    categorical = [part for part in map(coded, names) if part.levels and not part.is_group]
    if within := [part for part in categorical if not part.between]:
        cell, cell_levels = _cross_factors(within)
        cell_names = tuple(":".join(levels.values()) for levels in cell_levels)
        design = replace(design, cell=cell, cell_names=cell_names)
    if between := [part for part in categorical if part.between]:
        stratum, stratum_levels = _cross_factors(between)
        design = replace(design, stratum=stratum, stratum_levels=stratum_levels)
    return design


def _cross_factors(
    factors: Sequence[Predictor],
) -> tuple[NDArray[np.intp], tuple[dict[str, str], ...]]:
    """Return each row's index among the combinations that occur, and their levels by factor."""
    combinations, index = np.unique([part.codes for part in factors], axis=1, return_inverse=True)
    pairs = (zip(factors, codes, strict=True) for codes in combinations.T)
    return index, tuple(
        {part.name: part.levels[code] for part, code in pair if code >= 0} for pair in pairs
    )


def _checked_slope(term: Term) -> Term:
    if term.between:
        raise MPTError(
            f"{quote(term.name)} cannot vary by participant, since its predictor has one value for "
            "each. Write it as a plain term."
        )
    return term


def _assemble(
    forest: Forest,
    counts: NDArray[np.int64],
    person: NDArray[np.intp],
    effects: list[Term],
    terms: list[Term],
    crossed: list[Crossed],
    levels: list[NDArray[np.intp]],
) -> Design:
    def stacked(parts: Sequence[Term]) -> Floats:
        return np.hstack(
            [np.empty((len(counts), 0)), *(part.columns(len(counts)) for part in parts)]
        )

    crossed_values = (one.term.columns(len(counts))[:, one.term_column] for one in crossed)
    return Design(
        forest,
        counts,
        person,
        tuple(effects),
        stacked(effects),
        tuple(terms),
        stacked(terms),
        tuple(crossed),
        np.array(levels, dtype=np.intp).reshape(len(levels), len(counts)).T,
        np.column_stack([np.empty((len(counts), 0)), *crossed_values]),
        np.zeros(len(counts), dtype=np.intp),
        ("",),
        np.empty((len(counts), 0)),
        np.zeros(len(counts), dtype=np.intp),
    )


def merged(design: Design) -> Design:
    """Add up a participant's rows where no predictor tells them apart."""
    keys = np.column_stack([getattr(design, name) for name in _ROW_KEYS])
    _, first, row = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    counts = np.zeros((len(first), design.counts.shape[1]), dtype=np.int64)
    np.add.at(counts, row, design.counts)
    if not design.outcomes.size:
        return replace(design.take(first), counts=counts)
    before, category, values = trials_of(design.counts, design.outcomes)
    outcomes = by_row(row[before], category, values, len(first))
    return replace(design.take(first), counts=counts, outcomes=outcomes)


def refuse_collinear(design: Design, where: str) -> None:
    columns = np.hstack([design.loadings, design.term_values])
    terms = design.effect_columns + design.term_columns
    for parameter in design.forest.parameters:
        own = [index for index, term in enumerate(terms) if term.parameter == parameter]
        if len(own) > 1 and np.linalg.matrix_rank(columns[:, own]) < len(own):
            names = dict.fromkeys(terms[index].name for index in own)
            raise MPTError(
                f"{where}the terms {listing(names)} cannot be told apart: one follows from the "
                "others, or a cell is empty. Drop a term, or pass allow_unidentified=True."
            )
