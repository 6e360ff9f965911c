"""Large models are maximised by their blocks, and large bootstraps from fewer starts."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import mptbayes as mpt
from benchmarks.workloads import hard_real_data
from mptbayes.engines.maximum_likelihood.bootstrap import _enough_starts
from mptbayes.engines.maximum_likelihood.errors import observed_information
from mptbayes.engines.maximum_likelihood.maximum import log_likelihoods
from mptbayes.progress import Progress


def test_the_information_by_colours_is_the_whole_hessian():
    rng = np.random.default_rng(1)
    base = mpt.builtin_model("2htsm")
    for n_shared in range(len(base.parameters)):
        shared = rng.choice(base.parameters, n_shared, replace=False).tolist()
        forest = base.for_conditions(list("xyz"), shared=shared).forest
        assert forest.arrowhead.n_colours <= len(base.parameters) + 2 * n_shared
        theta = rng.uniform(0.2, 0.8, len(forest.parameters))
        counts = rng.integers(0, 30, len(forest.categories))
        steps = 1e-4 * np.eye(len(theta))
        expected = -sum(
            a * b * log_likelihoods(forest, counts, theta + a * steps[:, None] + b * steps)
            for a in (-1, 1)
            for b in (-1, 1)
        )
        found = observed_information(forest, theta, counts)
        assert found == pytest.approx(expected / 4e-8, abs=1e-2)


def test_intervals_of_41_parameters_match_nested_searches(recognition):
    model = recognition.for_conditions([f"c{k}" for k in range(40)], shared=["g"])
    rng = np.random.default_rng(1)
    hits, rejections = rng.binomial(50, [[0.8], [0.7]], (2, 40))
    counts = np.column_stack([hits, 50 - hits, 50 - rejections, rejections])
    names = [f"c{k}_{c}" for k in range(40) for c in ("hit", "miss", "fa", "cr")]
    table = (
        mpt.MaximumLikelihood(model).fit(pd.DataFrame([counts.ravel()], columns=names)).summary()
    )

    def heights(d, g):
        hit, fa = d + (1 - d) * g, (1 - d) * g
        return special.xlogy(counts, np.column_stack([hit, 1 - hit, fa, 1 - fa])).sum(axis=1)

    def given_g(g, first=None):
        low, high = np.zeros(40), np.ones(40)
        for _ in range(60):
            left, right = (2 * low + high) / 3, (low + 2 * high) / 3
            rising = heights(left, g) < heights(right, g)
            low, high = np.where(rising, left, low), np.where(rising, high, right)
        return heights(low if first is None else np.r_[first, low[1:]], g).sum()

    def best(first=None):
        return -optimize.minimize_scalar(lambda g: -given_g(g, first), bounds=(0.3, 0.9)).fun

    for end in ("lower", "upper"):
        for height in (given_g(table.loc["g", end]), best(table.loc["D_c0", end])):
            assert 2 * (best() - height) == pytest.approx(stats.chi2.ppf(0.95, 1), abs=1e-3)


@pytest.mark.parametrize(("name", "one"), [("2htsm-arnold2013", True), ("quad-calanchini", False)])
def test_a_bootstrap_keeps_its_starts_where_maxima_are_many(shared, name, one):
    workload = next(own for own in hard_real_data() if own.name == name)
    fit = mpt.MaximumLikelihood(workload.model, pooling="none").fit(workload.data, seed=1)
    rng, silent = np.random.default_rng(1), Progress(False)
    assert (_enough_starts(fit._maximum.solution, 1000, rng, silent) == 1) == one
