import numpy as np
import pytest
from scipy import special

import mptbayes as mpt
from mptbayes.kernel.vector_math import log_tails
from mptbayes.observations.counts import Counts


@pytest.mark.parametrize("most", [1, 8, 200, 900])
def test_replicates_scatter_around_the_expected_counts_as_stated(most):
    forest, rng, draws = mpt.builtin_model("2htsm").forest, np.random.default_rng(most), 20_000
    values = rng.integers(0, most + 1, (11, 9)) * (np.arange(9) % 3 == 0)
    eta = rng.normal(0, 0.5, (11, len(forest.parameters)))
    counts, places = Counts(forest, values), np.column_stack(np.divmod(np.arange(11), 2))
    expected, scatter, drawn = counts.moments(np.tile(eta, (draws, 1, 1)), places, (6, 2), rng)

    rows = counts.probabilities(eta) * forest.cell_trials(values)
    assert expected[0].reshape(-1, 9)[:11] == pytest.approx(rows)
    trials = forest.tree_totals(drawn.reshape(draws, -1, 9)[:, :11])
    assert (trials == forest.tree_totals(values)).all()
    residuals = (drawn - expected).sum(axis=1)
    products = residuals[:, :, None] * residuals[:, None]
    covariance = np.zeros((18, 18))
    covariance[scatter.first, scatter.second] = scatter.values[0]
    for sample, truth in ((residuals, 0), (products, covariance)):
        assert (abs(sample.mean(axis=0) - truth) <= 4.5 * sample.std(axis=0) / draws**0.5).all()


@pytest.mark.parametrize(
    ("trials", "share"), [(1, 0.3), (5, 0.999), (40, 0.02), (200, 0.5), (500, 0.9)]
)
def test_replicates_are_binomial(trials, share):
    counts = Counts(mpt.parse_model("t yes p\nt no (1-p)").forest, np.array([[trials, 0]]))
    eta, places = np.full((50_001, 1, 1), special.ndtri(share)), np.zeros((1, 2), dtype=np.int64)
    drawn = counts.moments(eta, places, (1, 1), np.random.default_rng(1))[2][:, 0, 0]
    shares = np.bincount(drawn.astype(int), minlength=trials + 1).cumsum() / len(drawn)
    # Kolmogorov's critical value at 0.001.
    gaps = abs(shares - special.bdtr(np.arange(trials + 1), trials, share))
    assert gaps.max() < 1.95 / len(drawn) ** 0.5


def test_log_tails_are_exact_far_out():
    x = np.linspace(-60, 60, 1001)
    assert log_tails(x) == pytest.approx(special.log_ndtr([x, -x]), rel=1e-12, abs=1e-14)
