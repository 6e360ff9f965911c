import numba
import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

import mptbayes as mpt
from mptbayes.engines.fast.compiled import special as scalar
from mptbayes.kernel import vector_math
from mptbayes.kernel.lanes import lanes_at
from mptbayes.kernel.likelihood import log_likelihood
from mptbayes.kernel.op import tensor_log_likelihood
from tests.support.strategies import model_texts, naive_probabilities


@numba.njit
def _on_lanes(x, out):
    values, results = lanes_at(x, 0, (len(x) // 8,)), lanes_at(out, 0, (9, len(x) // 8))
    for k in range(len(values)):
        results[0, k], results[1, k] = vector_math.exp(values[k]), vector_math.log(values[k])
        results[2, k], results[3, k], results[4, k] = vector_math.normal(values[k])
        results[5, k], results[6, k], results[7, k], results[8, k] = vector_math.log_normal(
            values[k]
        )


def on_lanes(x):
    out = np.empty((9, len(x)))
    _on_lanes(x, out)
    return out


def test_vector_maths_matches_scipy_in_the_tails_too():
    x = np.linspace(-700, 700, 8000)
    np.testing.assert_allclose(on_lanes(x)[0], np.exp(x), rtol=1e-13)
    x = np.concatenate([np.logspace(-300, 300, 4000), np.linspace(0.5, 1.5, 4000)])
    np.testing.assert_allclose(on_lanes(x)[1], np.log(x), rtol=1e-13)
    # SciPy's ndtr rounds x/√2, which costs it x² ulps, so the far tails are judged by erfcx.
    x = np.arange(-37 * 64, 37 * 64) / 64
    tail = special.erfcx(abs(x) / np.sqrt(2)) / 2 * np.exp(-(x**2) / 2)
    theta, rest, density = on_lanes(x)[2:5]
    np.testing.assert_allclose(np.minimum(theta, rest), tail, rtol=1e-13)
    np.testing.assert_allclose(theta[abs(x) < 12], special.ndtr(x[abs(x) < 12]), rtol=1e-13)
    np.testing.assert_allclose(density, np.exp(-(x**2) / 2) / np.sqrt(2 * np.pi), rtol=1e-13)
    x = np.linspace(-300, 300, 8000)
    log_theta, log_rest, rise, fall = on_lanes(x)[5:]
    np.testing.assert_allclose(
        [log_theta, log_rest], special.log_ndtr([x, -x]), rtol=1e-13, atol=1e-15
    )
    np.testing.assert_allclose(
        [rise, fall],
        np.sqrt(2 / np.pi) / special.erfcx([-x / 2**0.5, x / 2**0.5]),
        rtol=1e-12,
        atol=1e-290,
    )


def test_scalar_special_functions_match_scipy():
    for x in np.logspace(-8, 8, 50):
        assert scalar.digamma.py_func(x) == pytest.approx(special.digamma(x), rel=1e-12)
    for shape in (1.5, 3, 10.5):
        for x in np.logspace(-6, 3, 40):
            assert scalar.log_lower_gamma.py_func(shape, x)[0] == pytest.approx(
                np.log(special.gammainc(shape, x)), abs=1e-12
            )


@given(model_texts(), st.integers(0, 1000), st.integers(1, 20))
def test_kernel_matches_the_equations_and_finite_differences(text, seed, n_rows):
    model, rng = mpt.parse_model(text), np.random.default_rng(seed)
    eta = rng.normal(0, 1.5, (n_rows, len(model.parameters)))
    counts = rng.poisson(2, (n_rows, len(model.categories)))
    values, gradients = log_likelihood(model.forest.program, eta, counts)
    cells = naive_probabilities(text, dict(zip(model.parameters, special.ndtr(eta.T), strict=True)))
    expected = sum(
        special.xlogy(counts[:, j], cells[name]) for j, name in enumerate(model.categories)
    )
    np.testing.assert_allclose(values, expected, rtol=1e-8, atol=1e-9)
    for s, step in enumerate(1e-6 * np.eye(eta.shape[1])):
        up, down = (
            log_likelihood(model.forest.program, eta + sign * step, counts)[0] for sign in (1, -1)
        )
        np.testing.assert_allclose(gradients[:, s], (up - down) / 2e-6, rtol=1e-5, atol=1e-6)


def test_a_participant_far_in_the_tail_keeps_a_finite_likelihood(coin):
    value, gradient = log_likelihood(
        coin.forest.program, np.array([[30.0], [60.0]]), np.array([[5, 1], [5, 0]])
    )
    np.testing.assert_allclose(value, [special.log_ndtr(-30), 0], atol=1e-12)
    assert gradient[0, 0] == pytest.approx(-30.0333, abs=1e-3)


@pytest.mark.parametrize("mode", ["NUMBA", "FAST_COMPILE"])
def test_op_matches_a_plain_graph(pairs, mode):
    rng, eta = np.random.default_rng(0), pt.dmatrix("eta")
    counts, point = rng.poisson(3, (11, 6)), rng.normal(size=(11, 3))
    tuned = tensor_log_likelihood(pairs.forest.program, eta, counts)
    plain = (counts * pt.log(pairs.to_pytensor(pt.erfc(-eta / np.sqrt(2)) / 2))).sum(axis=1)
    weights = rng.random(11)
    outputs = [
        tuned,
        plain,
        pytensor.grad(tuned @ weights, eta),
        pytensor.grad(plain @ weights, eta),
    ]
    ours, theirs, our_slope, their_slope = pytensor.function([eta], outputs, mode=mode)(point)
    np.testing.assert_allclose(ours, theirs, rtol=1e-10)
    np.testing.assert_allclose(our_slope, their_slope, rtol=1e-9)
