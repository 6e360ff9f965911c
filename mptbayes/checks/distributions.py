"""Does each category's outcome have the distribution that the fit predicts?

Each trial is placed among outcomes that are simulated for its own participant and category. Under
the model, those places are uniform. Their χ² is set against that of a replicate's places.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from mptbayes.checks.predictive import ALPHA, FitCheck
from mptbayes.data.outcomes import trials_of
from mptbayes.design.matrices import Design
from mptbayes.display import Check, by_group, ordered_index, results, row_names
from mptbayes.errors import listing
from mptbayes.machine import threaded
from mptbayes.observations.outcomes import draw_outcomes
from mptbayes.progress import Progress
from mptbayes.trees.program import Floats

QUANTILES = (0.1, 0.3, 0.5, 0.7, 0.9)
_EDGES = np.array([0, 0.01, *QUANTILES, 0.99, 1])
_REFERENCES_FOR_EACH, _FEWEST_REFERENCES = 4, 19
_FEWEST_DRAWS, _MOST_DRAWS, _SIMULATED_TRIALS = 100, 400, 20_000_000
_ALL = "all distributions"


@dataclass(frozen=True, repr=False, eq=False)
class DistributionCheck(Check):
    """`quantiles` has each category's observed and predicted quantiles of the outcome."""

    quantiles: pd.DataFrame


@dataclass(frozen=True, repr=False, eq=False)
class JointCheck(FitCheck):
    """`quantiles` has each category's observed and predicted quantiles of the outcome."""

    quantiles: pd.DataFrame


class _Trials:
    """A cell is a category, within each level of any within-participant factors."""

    def __init__(self, design: Design) -> None:
        self.forest, sizes = design.forest, design.counts.ravel()
        self.row, self.category, self.values = trials_of(design.counts, design.outcomes)
        width = design.counts.shape[1]
        cells, self.cell = np.unique(
            design.cell[self.row] * width + self.category, return_inverse=True
        )
        self.labels = [design.cell_labels[k] for k in cells]
        self.members = [np.flatnonzero(self.cell == k) for k in range(len(cells))]
        sizes = np.maximum(_REFERENCES_FOR_EACH * sizes, _FEWEST_REFERENCES) * (sizes > 0)
        self.key, self.reference_key = (
            self.row * width + self.category,
            np.arange(len(sizes)).repeat(sizes),
        )
        self.references = np.divmod(self.reference_key, width)
        self.n_references, self.first = sizes[self.key], (sizes.cumsum() - sizes)[self.key]
        self.centre, self.spread = np.median(self.values), np.ptp(self.values) + 1e-12

    def _keyed(self, key: Any, values: Floats) -> Floats:
        """Numbers that sort by row and category, and then by value."""
        return np.asarray(key + np.arctan((values - self.centre) / self.spread) / 4)

    def _discrepancies(
        self, values: Floats, references: Floats, rng: np.random.Generator
    ) -> Floats:
        rank = np.searchsorted(references, self._keyed(self.key, values)) - self.first
        place = (rank + rng.random(len(rank))) / (self.n_references + 1)
        bins = self.cell * (len(_EDGES) - 1) + np.searchsorted(_EDGES[1:-1], place)
        counts = np.bincount(bins, minlength=len(self.labels) * (len(_EDGES) - 1))
        table = counts.reshape(len(self.labels), -1)
        expected = table.sum(axis=1, keepdims=True) * np.diff(_EDGES)
        return np.asarray(((table - expected) ** 2 / expected).sum(axis=1))

    def quantiles(self, values: Floats) -> Floats:
        return np.concatenate([np.quantile(values[own], QUANTILES) for own in self.members])

    def replicated(self, eta: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """The χ² of the data and of a replicate by cell, and the replicate's quantiles."""
        references = draw_outcomes(self.forest, eta, *self.references, rng)
        references = np.sort(self._keyed(self.reference_key, references))
        replicate = draw_outcomes(self.forest, eta, self.row, self.category, rng)
        both = [self._discrepancies(own, references, rng) for own in (self.values, replicate)]
        return np.array(both), self.quantiles(replicate)


def distribution_check(
    designs: Mapping[str | None, Design],
    probits: Callable[[str | None, int], Iterable[Floats]],
    draws: int,
    rng: np.random.Generator,
    warning: str,
) -> DistributionCheck:
    """`probits` gives a group's values by (row, parameter), for at most so many draws."""
    groups, tables, quantiles = {name: _Trials(own) for name, own in designs.items()}, {}, {}
    affordable = _SIMULATED_TRIALS // sum(len(own.reference_key) for own in groups.values())
    count = min(draws, _MOST_DRAWS, max(affordable, _FEWEST_DRAWS))
    with Progress() as progress:
        for name, trials in groups.items():
            progress.stage("Replicating outcomes", count)
            points, found = list(probits(name, count)), []
            for own in threaded(trials.replicated, points, rng.spawn(len(points))):
                found.append(own)
                progress.update(len(found))
            statistics, replicated = map(np.array, zip(*found, strict=True))
            statistics = np.concatenate([statistics.sum(axis=2, keepdims=True), statistics], axis=2)
            tables[name] = pd.DataFrame(
                np.column_stack(
                    [
                        *statistics.mean(axis=0),
                        np.mean(statistics[:, 1] >= statistics[:, 0], axis=0),
                    ]
                ),
                pd.Index(
                    [_ALL, *(f"distribution of {own}" for own in trials.labels)], name="statistic"
                ),
                ["observed", "predicted", "p"],
            )
            bounds = np.quantile(replicated, [0.025, 0.975], axis=0)
            quantiles[name] = pd.DataFrame(
                np.column_stack(
                    [trials.quantiles(trials.values), replicated.mean(axis=0), *bounds]
                ),
                ordered_index(
                    ((own, q) for own in trials.labels for q in QUANTILES), ["category", "quantile"]
                ),
                ["observed", "predicted", "lower", "upper"],
            )
    table = by_group(tables)
    overall = table.index.get_level_values("statistic") == _ALL
    levels = ALPHA / np.where(overall, overall.sum(), (~overall).sum())
    failed = table.index[table["p"] < levels]
    sentence = "No misfit of the distributions was detected."
    if len(failed):
        sentence = (
            f"The distributions misfit: see {listing(row_names(failed), 6)}. Look at"
            " fit.plot.quantiles() and at extreme times, or try another family."
        )
    note = (
        "A distribution's χ² compares where each trial falls in its own predicted distribution,"
        f" over {count} replications. The verdict divides {ALPHA} among the categories."
    )
    title = "Quantiles of the outcome, with the 95% interval of their replications."
    return DistributionCheck(
        not len(failed),
        results(table, notes=[note], warning=warning),
        sentence,
        results(by_group(quantiles), [title], warning=warning),
    )


def _stacked(first: pd.DataFrame, second: pd.DataFrame) -> pd.DataFrame:
    notes = [*first.attrs["notes"], *second.attrs["notes"]]
    table = pd.concat([pd.DataFrame(first), pd.DataFrame(second)])
    table.index = (
        ordered_index(table.index, table.index.names) if table.index.nlevels > 1 else table.index
    )
    return results(table, notes=notes, warning=second.attrs["warning"])


def with_predictive_check(check: DistributionCheck, counts: FitCheck) -> JointCheck:
    both = {
        "passed": counts.passed and check.passed,
        "table": _stacked(counts.table, check.table),
        "sentence": f"For the counts: {counts.sentence} {check.sentence}",
    }
    return JointCheck(**vars(counts) | both, quantiles=check.quantiles)


def with_counts(
    check: DistributionCheck, pearson: Mapping[str | None, tuple[float, int]]
) -> DistributionCheck:
    """From each group's X² and free cells."""
    from scipy.special import chdtrc

    index, columns = pd.Index(["counts"], name="statistic"), check.table.columns
    table = by_group(
        {
            name: pd.DataFrame([[x, df, chdtrc(df, x)]], index, columns)
            for name, (x, df) in pearson.items()
        }
    )
    failed = bool((table["p"] < ALPHA / len(table)).any())
    sentence = "The counts misfit." if failed else "No misfit of the counts was detected."
    note = "The counts have Pearson's X², allowing for differences between participants."
    return replace(
        check,
        passed=check.passed and not failed,
        table=_stacked(results(table, notes=[note]), check.table),
        sentence=f"{check.table.attrs['warning']} {sentence} {check.sentence}".strip(),
    )
