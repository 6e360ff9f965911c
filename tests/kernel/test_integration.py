import numpy as np
import pytest
from scipy import special

import mptbayes as mpt
from mptbayes.kernel.integration import inverse_factors, log_likelihood_at_nodes
from mptbayes.observations.counts import Counts


@pytest.mark.parametrize(("precision", "error"), [(np.float64, 1e-12), (np.float32, 2e-5)])
def test_the_likelihood_at_nodes_is_the_multinomial_one(precision, error):
    forest, rng = mpt.builtin_model("2htsm").forest, np.random.default_rng(1)
    values = np.vstack([rng.integers(0, 20, (3, 9)), np.eye(9, dtype=int)[[4]], np.zeros((1, 9))])
    eta, counts = rng.normal(size=(37, 5, len(forest.parameters))), Counts(forest, values)
    found, scores = log_likelihood_at_nodes(forest.program, eta.astype(precision), values)
    exact = special.xlogy(values, counts.probabilities(eta)).sum(axis=-1)
    assert found == pytest.approx(exact, rel=error, abs=error)
    assert scores == pytest.approx(counts.log_likelihood(eta)[1], abs=100 * error)


def test_inverse_factors_are_those_of_numpy():
    halves = np.random.default_rng(1).normal(size=(11, 5, 9))
    matrices = halves @ halves.mT
    assert inverse_factors(matrices) == pytest.approx(np.linalg.inv(np.linalg.cholesky(matrices)))
