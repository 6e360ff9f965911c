"""Smith and Batchelder's (2008) tests of whether participants, or items, differ."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mptbayes.checks.klauer import discrepancies
from mptbayes.data.sample import Sample
from mptbayes.engines.maximum_likelihood.bootstrap import bootstrap_p
from mptbayes.engines.maximum_likelihood.testing import chi_square_p
from mptbayes.errors import MPTError
from mptbayes.progress import Progress
from mptbayes.trees.forest import Forest


def _statistic(forest: Forest, counts: NDArray[Any]) -> float:
    return float(discrepancies(counts, forest.if_alike(counts), "X2").sum())


def _df(forest: Forest, counts: NDArray[Any]) -> int:
    """Units without trials in a tree, and categories that nobody used, give no freedom."""
    units = np.count_nonzero(forest.tree_totals(counts), axis=0)
    categories = forest.tree_totals(counts.any(axis=0).astype(int))
    return int(((units - 1).clip(0) * (categories - 1).clip(0)).sum())


def heterogeneity_test(
    sample: Sample, of_items: bool, permutations: int, rng: np.random.Generator, progress: Progress
) -> dict[str, float]:
    """The permutation test shuffles responses within each tree and item, or tree and
    participant.
    """
    forest, width = sample.forest, len(sample.forest.categories)
    if of_items and sample.item is None:
        raise MPTError(
            "A test of items needs to know them. Read the data with read_trials(..., item=...)."
        )
    items = (
        np.zeros(len(sample.counts), dtype=np.intp)
        if sample.item is None
        else pd.factorize(sample.others[sample.item])[0]
    )
    unit, held = (items, sample.person_of_row) if of_items else (sample.person_of_row, items)
    counts = np.zeros((unit.max() + 1, width), dtype=np.int64)
    np.add.at(counts, unit, sample.counts)
    statistic, df = _statistic(forest, counts), _df(forest, counts)
    result = {"statistic": statistic, "df": df, "p": float(chi_square_p(statistic, df))}
    if not permutations:
        return result
    if sample.counts.sum() > 20_000_000:
        raise MPTError(
            "The permutation test takes at most 20 million trials. Use the χ² test, with"
            " permutations=0."
        )

    rows, responses = divmod(np.repeat(np.arange(sample.counts.size), sample.counts.ravel()), width)
    strata = held[rows] * len(forest.trees) + forest.tree_of_category[responses]
    order = np.argsort(strata, kind="stable")
    slots, responses, strata = unit[rows][order] * width, responses[order], strata[order]
    replicated = np.empty(permutations)
    progress.stage("Permuting", permutations)
    for index in range(permutations):
        shuffled = responses[np.argsort(strata + rng.random(len(strata)))]
        replicated[index] = _statistic(
            forest, np.bincount(slots + shuffled, minlength=counts.size).reshape(counts.shape)
        )
        progress.update(index + 1)
    return result | {"p_permutation": float(bootstrap_p(statistic, replicated)) if df else np.nan}
