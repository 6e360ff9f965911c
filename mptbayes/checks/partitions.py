"""Partitions of a design's counts by a predictor, with the contrasts that a check of fit tests."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mptbayes.design.matrices import Design, merged
from mptbayes.posterior.analysis import Analysis
from mptbayes.trees.program import Floats

_MAX_DISTINCT_VALUES, _QUANTILE_BINS = 10, 8
_MAX_INTERACTION_ORDER = 3


class Partition(NamedTuple):
    """`bin_index` is by (row, category), and -1 for counts that are left out.

    `contrasts` holds, by the name of a term, blocks of contrasts by (contrast, bin). Each block is
    tested on its own.
    """

    predictor: str
    is_continuous: bool
    labels: list[str]
    bin_index: NDArray[np.intp]
    contrasts: dict[str, list[Floats]]


def partition_groups(analysis: Analysis) -> dict[str | None, tuple[Design, list[Partition]]]:
    """Return each group's rows with their partitions, for the groups that have any.

    A fit without a population has none, since it cannot replicate new participants.
    """
    predictors = analysis.design.predictors
    if not (analysis.family.has_population and (predictors or analysis.design.forest.settings)):
        return {}
    design, width = analysis.design, len(analysis.design.term_columns)
    if predictors:
        # Predictors are coded on the unmerged rows, so their codes go through the merge as columns.
        design = analysis.unmerged_design
        columns = [design.term_values, *(predictor.codes for predictor in predictors.values())]
        design = merged(replace(design, term_values=np.column_stack(columns)))
    groups = {}
    for group, participant_indices in analysis.groups.items():
        rows = design.of(participant_indices)
        codes = dict(zip(predictors, rows.term_values[:, width:].T, strict=True))
        rows = replace(rows, term_values=rows.term_values[:, :width])
        candidates = [
            *_partition_by_factors(rows, codes),
            *_partition_by_covariates(rows, codes),
            *_partition_by_node_columns(rows),
        ]
        if partitions := [partition for partition in candidates if len(partition.labels) > 1]:
            groups[group] = rows, partitions
    return groups


def _orthonormalize(columns: Floats, nuisance: Floats, weights: Floats) -> Floats:
    """Return contrasts that span `columns` apart from `nuisance`, with a weighted mean square of 1.

    Both arrays are by (bin, column). The result is by (contrast, bin), and may be empty.
    """
    scale = np.sqrt(weights / weights.sum())[:, None]
    columns, nuisance = scale * columns, scale * nuisance
    residuals = columns - nuisance @ np.linalg.lstsq(nuisance, columns)[0]
    basis, singular_values, _ = np.linalg.svd(residuals, full_matrices=False)
    return np.asarray((basis[:, singular_values > 1e-8] / scale).T)


def _partition_by_factors(design: Design, codes: Mapping[str, Floats]) -> Iterator[Partition]:
    """Yield the strata, with a block for each main effect and interaction, fitted or not."""
    factors = [name for name, part in design.predictors.items() if part.between and part.levels]
    if not factors:
        return
    strata, first_rows, index = np.unique(design.stratum, return_index=True, return_inverse=True)
    weights = np.maximum(np.bincount(index, design.counts.sum(axis=1)), 1)
    indicators = {(): np.ones((len(strata), 1))} | {
        term: _build_indicators(np.column_stack([codes[name][first_rows] for name in term]))
        for order in range(1, _MAX_INTERACTION_ORDER + 1)
        for term in itertools.combinations(factors, order)
    }
    contrasts = {}
    for term in filter(None, indicators):
        nuisance = [values for other, values in indicators.items() if not set(term) <= set(other)]
        if len(block := _orthonormalize(indicators[term], np.hstack(nuisance), weights)):
            contrasts[":".join(term)] = [block]
    labels = [design.stratum_names[stratum] for stratum in strata]
    bin_index = np.broadcast_to(index[:, None], design.counts.shape)
    yield Partition(":".join(factors), False, labels, bin_index, contrasts)


def _build_indicators(keys: Floats) -> Floats:
    distinct, index = np.unique(keys, axis=0, return_inverse=True)
    return np.eye(len(distinct))[index]


def _partition_by_covariates(design: Design, codes: Mapping[str, Floats]) -> Iterator[Partition]:
    forest = design.forest
    terms = (*design.effects, *design.terms, *(factor.term for factor in design.crossed))
    for name, predictor in design.predictors.items():
        if predictor.levels:
            continue
        parameters = [t.parameter for t in terms if name in (p.name for p in t.predictors)]
        applies = forest.trees_with(parameters)[forest.tree_of_category] | predictor.between
        values = predictor.centre + predictor.scale * codes[name]
        yield _partition_by_values(name, np.where(applies, values[:, None], np.nan), design)


def _partition_by_node_columns(design: Design) -> Iterator[Partition]:
    """Yield a partition for each column of `model.define`, whose values are copies of trees."""
    forest = design.forest
    if forest.settings is None:
        return
    for name in forest.settings.original.definitions.columns:
        if name not in design.predictors:
            by_tree = [dict(setting).get(name, np.nan) for _, setting in forest.settings.trees]
            values = np.array(by_tree)[forest.tree_of_category]
            yield _partition_by_values(name, np.broadcast_to(values, design.counts.shape), design)


def _partition_by_values(name: str, values: Floats, design: Design) -> Partition:
    """Bin `values`, which are by (row, category) and NaN where the predictor does not apply.

    The blocks are the linear trend, the quadratic trend, and all other differences between bins.
    """
    is_used = np.isfinite(values) & (design.forest.cell_trials(design.counts) > 0)
    distinct, value_index = np.unique(values[is_used], return_inverse=True)
    bin_index = np.full(values.shape, -1)
    if len(distinct) < 2:
        return Partition(name, True, [], bin_index, {})
    trials, bin_of_value = (
        np.bincount(value_index, design.counts[is_used]),
        np.arange(len(distinct)),
    )
    if len(distinct) > _MAX_DISTINCT_VALUES:
        quantiles = (trials.cumsum() - trials / 2) / trials.sum()
        bin_of_value = np.unique(np.floor(_QUANTILE_BINS * quantiles), return_inverse=True)[1]
    bin_index[is_used] = bin_of_value[value_index]
    weights = np.bincount(bin_of_value, trials)
    z_scores = (distinct - distinct.mean()) / distinct.std()
    powers = (np.bincount(bin_of_value, trials * z_scores) / weights)[:, None] ** np.arange(3)
    blocks = [
        _orthonormalize(powers[:, 1:2], powers[:, :1], weights),
        _orthonormalize(powers[:, 2:], powers[:, :2], weights),
        _orthonormalize(np.eye(len(weights)), powers, weights),
    ]
    ranges = (distinct[bin_of_value == index][[0, -1]] for index in range(len(weights)))
    labels = [" to ".join(dict.fromkeys(f"{round(x, 12):zg}" for x in ends)) for ends in ranges]
    return Partition(name, True, labels, bin_index, {name: [b for b in blocks if len(b)]})
