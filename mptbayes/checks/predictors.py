"""Posterior predictive checks by between-participant level and along continuous predictors.

The statistics are contrasts between levels or bins, and depend on the data alone. The uncertainty
about the fitted means and SDs cancels in them, so they are less conservative than T1 and T2.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mptbayes.checks.partitions import Partition, partition_groups
from mptbayes.design.matrices import Design
from mptbayes.display import ordered_index
from mptbayes.errors import quote
from mptbayes.machine import threaded
from mptbayes.posterior.draws import Picks, Posterior
from mptbayes.progress import Progress
from mptbayes.trees.program import Floats

_MAX_DRAWS = 500
_COUNTS_PER_BATCH = 200_000
# Added to the variances of contrasts, so that nearly constant ones do not dominate.
_COUNT_RIDGE, _SD_RIDGE = 1.0, 0.05
_CURVE, _MEANS, _VARIANCES = "T1_along_", "T1_by_", "T2_by_"
_SUBJECTS = {_CURVE: "the curve along", _MEANS: "the means by", _VARIANCES: "the variances by"}


class PredictorChecks(NamedTuple):
    """By group: the rows for the table of statistics, and the `proportions` in each bin.

    `diagnoses` has, by (group, statistic), the sentence for a row that fails.
    """

    statistics: dict[str | None, pd.DataFrame]
    proportions: dict[str | None, pd.DataFrame]
    diagnoses: dict[tuple[str | None, str], str]


class _Test(NamedTuple):
    """`distances` are by (block, data set). The first data set is the observed one."""

    distances: Floats
    diagnosis: str


def describe_statistic(name: str) -> str:
    """Return what a row of the table tests, in words, or "" if it is not one of these checks."""
    for prefix, subject in _SUBJECTS.items():
        if name.startswith(prefix):
            return f"{subject} {name.removeprefix(prefix).replace(':', ' × ')}"
    return ""


def check_predictors(
    posterior: Posterior, draws: int, overall_name: str, seed: int, progress: Progress
) -> PredictorChecks:
    """Test all groups' partitions. Each p is adjusted for all others, by the maximum statistic."""
    groups, draw_indices = (
        partition_groups(posterior.analysis),
        posterior.picks(min(draws, _MAX_DRAWS)),
    )
    tests, proportions = dict[tuple[str | None, str], _Test](), {}
    for index, (group, (design, partitions)) in enumerate(groups.items()):
        summaries = [_BinSummary(design, partition) for partition in partitions]
        # The groups have the same new items, and their own new participants.
        item_rng, rng = (np.random.default_rng([seed, stream]) for stream in (0, index + 1))
        replicator = _Replicator(posterior, group, design, draw_indices, item_rng)
        values = replicator.summarize_data_sets(summaries, rng, progress)
        pairs = list(zip(summaries, values, strict=True))
        tests |= {(group, name): test for s, v in pairs for name, test in s.build_tests(v)}
        proportions[group] = pd.concat([summary.tabulate(v) for summary, v in pairs])
    tests |= {(overall_name, name): test for name, test in _sum_over_groups(tests)}
    diagnoses = {key: test.diagnosis for key, test in tests.items()}
    return PredictorChecks(_tabulate_tests(tests), proportions, diagnoses)


def _sum_over_groups(tests: dict[tuple[str | None, str], _Test]) -> Iterator[tuple[str, _Test]]:
    for name in dict.fromkeys(name for _, name in tests):
        parts = [test for (_, other), test in tests.items() if other == name]
        if len(parts) > 1:
            distances = np.zeros_like(max((part.distances for part in parts), key=len))
            for part in parts:
                distances[: len(part.distances)] += part.distances
            worst = max(parts, key=lambda part: _standardize(part.distances)[:, 0].max())
            yield name, _Test(distances, worst.diagnosis)


def _standardize(distances: Floats) -> Floats:
    """Return z scores of the cube roots, which are nearly normal for a sum of squares."""
    roots = np.cbrt(distances)
    deviations = roots - roots.mean(axis=1, keepdims=True)
    return np.asarray(deviations / np.maximum(roots.std(axis=1, keepdims=True), 1e-12))


def _tabulate_tests(tests: dict[tuple[str | None, str], _Test]) -> dict[str | None, pd.DataFrame]:
    if not tests:
        return {}
    scores = {key: _standardize(test.distances) for key, test in tests.items()}
    maxima = np.vstack(list(scores.values())).max(axis=0)
    rows = dict[str | None, dict[str, list[float]]]()
    for (group, name), test in tests.items():
        observed_scores = scores[group, name][:, 0]
        distances = test.distances[observed_scores.argmax()]
        # The observed data count as one of the data sets, so p is valid for any number of draws.
        p = np.mean(maxima >= observed_scores.max() - 1e-9)
        rows.setdefault(group, {})[name] = [distances[0], distances[1:].mean(), p]
    return {
        group: pd.DataFrame.from_dict(
            values, orient="index", columns=["observed", "predicted", "p"]
        ).rename_axis("statistic")
        for group, values in rows.items()
    }


def _compute_distances(features: Floats, ridge: float) -> Floats:
    """Return each data set's squared Mahalanobis distance, from (data set, contrast, cell).

    The mean and the cells' covariance come from all data sets, the observed one included, which
    keeps observed and replicated distances exchangeable.
    """
    deviations = (features - features.mean(axis=0)).reshape(-1, features.shape[-1])
    covariance = deviations.T @ deviations / len(deviations) + ridge * np.eye(features.shape[-1])
    squares = np.vecdot(deviations @ np.linalg.inv(covariance), deviations)
    return np.asarray(squares.reshape(len(features), -1).sum(axis=1))


class _BinSummary:
    """Reduces counts to each bin's totals, and for strata also to the participants' variance.

    A cell is a category within each level of any within-participant factors. The copies of a tree
    for the columns of `model.define` share their cells.
    """

    def __init__(self, design: Design, partition: Partition) -> None:
        self.partition, forest = partition, design.forest
        original = forest.settings.original if forest.settings else forest
        category_index = np.arange(len(forest.categories))
        if forest.settings:
            slices = dict(zip(original.trees, original.tree_slices, strict=True))
            category_index = np.r_[*(slices[tree] for tree, _ in forest.settings.trees)]
        trials = forest.cell_trials(design.counts)
        self._sources = np.flatnonzero((partition.bin_index >= 0) & (trials > 0))
        self._source_count = trials.size
        rows, categories = np.unravel_index(self._sources, trials.shape)
        cells, self._cell_index = np.unique(
            design.cell[rows] * len(original.categories) + category_index[categories],
            return_inverse=True,
        )
        labels = replace(design, forest=original).cell_labels
        self.cell_labels = [labels[cell] for cell in cells]
        bins, bin_count = partition.bin_index[rows, categories], len(partition.labels)
        self._to_bins = self._build_aggregator(bins, bin_count)
        self.trials = self._aggregate(self._to_bins, trials[None])[0]
        if not partition.is_continuous:
            participants = design.person[rows]
            self._to_participants = self._build_aggregator(participants, design.n_participants)
            self._participant_trials = self._aggregate(self._to_participants, trials[None])[0]
            self._membership = np.zeros((bin_count, design.n_participants))
            self._membership[bins, participants] = 1
            self._sizes = self._membership @ (self._participant_trials > 0)

    def _build_aggregator(self, index: NDArray[np.intp], count: int) -> Any:
        from scipy.sparse import csr_array

        targets = index * len(self.cell_labels) + self._cell_index
        shape = (count * len(self.cell_labels), self._source_count)
        return csr_array((np.ones(len(targets)), (targets, self._sources)), shape)

    def _aggregate(self, aggregator: Any, counts: NDArray[Any]) -> Floats:
        totals = aggregator @ counts.reshape(len(counts), -1).T
        return np.asarray(totals.T.reshape(len(counts), -1, len(self.cell_labels)))

    def summarize(self, counts: NDArray[Any]) -> Floats:
        """Map (data set, row, category) to (data set, total or variance, bin, cell)."""
        totals = self._aggregate(self._to_bins, counts)
        if self.partition.is_continuous:
            return totals[:, None]
        proportions = self._aggregate(self._to_participants, counts)
        proportions /= np.maximum(self._participant_trials, 1)
        sums, squares = self._membership @ proportions, self._membership @ proportions**2
        squares -= sums**2 / np.maximum(self._sizes, 1)
        variances = np.where(squares > 1e-12, squares, 0) / np.maximum(self._sizes - 1, 1)
        return np.stack([totals, variances], axis=1)

    def build_tests(self, values: Floats) -> Iterator[tuple[str, _Test]]:
        partition, totals = self.partition, values[:, 0]
        for term, blocks in partition.contrasts.items():
            distances = np.array([_compute_distances(b @ totals, _COUNT_RIDGE) for b in blocks])
            if partition.is_continuous:
                name = _CURVE + term
                diagnosis = (
                    f"The counts do not follow the fitted curve along {quote(term)}: see"
                    " check_fit().predictors, and fit another curve or treat it as a factor."
                )
            else:
                name, worst = _MEANS + term, self._score_bins(totals).sum(axis=1).argmax()
                diagnosis = (
                    f"The counts differ by {quote(term)} in a way that the formulas lack, most in"
                    f" {quote(partition.labels[worst])}: add that term or its interactions."
                )
            yield name, _Test(distances, diagnosis)
        if not partition.is_continuous and (self._sizes > 1).any(axis=1).sum() > 1:
            yield _VARIANCES + partition.predictor, self._test_variances(values[:, 1])

    def _test_variances(self, variances: Floats) -> _Test:
        df = np.maximum(self._sizes - 1, 0)
        pooled = (df * variances).sum(axis=1, keepdims=True) / np.maximum(df.sum(axis=0), 1)
        features = np.sqrt(df * variances / np.maximum(pooled, 1e-12))
        excess = (features[0] - features[1:].mean(axis=0)).sum(axis=1)
        larger, smaller = (self.partition.labels[k] for k in (excess.argmax(), excess.argmin()))
        diagnosis = (
            f"Participants vary more in {quote(larger)}, relative to {quote(smaller)}, than the fit"
            " predicts: leave equal_variances and priors='treebugs' out, or look for outliers."
        )
        return _Test(_compute_distances(features, _SD_RIDGE)[None], diagnosis)

    @staticmethod
    def _score_bins(totals: Floats) -> Floats:
        """Return the squared z score of each observed total, by (bin, cell)."""
        return np.asarray((totals[0] - totals.mean(axis=0)) ** 2 / (totals.var(axis=0) + 1e-12))

    def tabulate(self, values: Floats) -> pd.DataFrame:
        proportions = values[:, 0] / np.maximum(self.trials, 1)
        lower, upper = np.quantile(proportions[1:], [0.025, 0.975], axis=0)
        columns = {"observed": proportions[0], "predicted": proportions[1:].mean(axis=0)}
        columns |= {"lower": lower, "upper": upper}
        if not self.partition.is_continuous:
            sds = np.where(self._sizes > 1, np.sqrt(values[:, 1]), np.nan)
            columns |= {"sd_observed": sds[0], "sd_predicted": sds[1:].mean(axis=0)}
        bins, cells = np.nonzero(self.trials)
        keys = (
            (self.partition.predictor, self.partition.labels[bin_index], self.cell_labels[cell])
            for bin_index, cell in zip(bins, cells, strict=True)
        )
        index = ordered_index(keys, ["predictor", "level", "category"])
        return pd.DataFrame({name: column[bins, cells] for name, column in columns.items()}, index)


class _Replicator:
    """Replicates a group's rows with new participants and new items.

    The fitted effects of either would absorb a misfit along a predictor that describes them.
    """

    def __init__(
        self,
        posterior: Posterior,
        group: str | None,
        design: Design,
        draw_indices: Picks,
        item_rng: np.random.Generator,
    ) -> None:
        self.posterior, self.group, self.design = posterior, group, design
        self.draw_indices = draw_indices
        level = posterior.level(group, draw_indices)
        new_effects = level.draw_item_effects(design, item_rng)
        self.item_shifts = list(map(np.subtract, new_effects, level.crossed_levels, strict=True))

    def replicate_counts(self, batch: slice, rng: np.random.Generator) -> Floats:
        design, observed = self.design, self.design.observed
        eta = self.posterior.probits(
            self.group, self.draw_indices[batch], design, rng, precision=observed.precision
        )
        if design.crossed:
            effects = np.zeros((design.n_participants, len(design.effect_columns)), eta.dtype)
            shifts = [shift[batch] for shift in self.item_shifts]
            eta = eta + design.probits(effects, np.zeros(len(design.term_columns)), shifts)
        row_count = len(design.counts)
        targets = np.column_stack([np.arange(row_count), np.zeros(row_count)]).astype(np.int64)
        eta = observed.settled(eta, rng)
        return observed.moments(eta, targets, (row_count, 1), rng, scatter=False)[2]

    def summarize_data_sets(
        self, summaries: list[_BinSummary], rng: np.random.Generator, progress: Progress
    ) -> list[Floats]:
        """Return each summary's values for the observed counts, and then for each replicate."""
        from mptbayes.kernel.lanes import WIDTH

        def summarize_batch(batch: slice, batch_rng: np.random.Generator) -> list[Floats]:
            counts = self.replicate_counts(batch, batch_rng)
            return [summary.summarize(counts) for summary in summaries]

        step = WIDTH * max(1, _COUNTS_PER_BATCH // (WIDTH * self.design.counts.size))
        batches = [slice(start, start + step) for start in range(0, len(self.draw_indices), step)]
        progress.stage("Checking predictors", len(batches))
        parts = [[summary.summarize(self.design.counts[None]) for summary in summaries]]
        for values in threaded(summarize_batch, batches, rng.spawn(len(batches))):
            progress.update(len(parts))
            parts.append(values)
        return [np.concatenate(values) for values in zip(*parts, strict=True)]
