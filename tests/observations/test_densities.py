"""The densities of outcomes against references, SciPy and finite differences."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, linalg, stats

import mptbayes as mpt
from mptbayes.dataset import sample_of
from mptbayes.design.matrices import build_design
from mptbayes.engines.fast.engine import targets_of
from mptbayes.engines.fast.target import Workspace
from mptbayes.observations.outcomes import Outcomes
from mptbayes.trees.distributions import PROCESS_TIMES, Call
from mptbayes.trees.timing import in_unit, with_distributions
from tests.support.timed import (
    FAMILIES,
    MEDIANS,
    RT_MPT,
    family,
    get_probits,
    get_scipy_family,
    simulated,
)

STEP = 1e-5


def one_branch(times):
    """With the motor time m - 1, which may be negative."""
    call = Call(PROCESS_TIMES, ("m - 1", "s", *times))
    return with_distributions(mpt.parse_model("t only 1").forest, [call], "test")


def log_density(forest, values, times, category=0):
    """By time, after checking the gradient against differences."""
    counts = np.eye(len(forest.categories), dtype=np.int64)[[category] * len(times)]
    observed, eta = (
        Outcomes(forest, counts, np.c_[times]),
        np.tile(get_probits(forest, values), (len(times), 1)),
    )
    value, gradient = observed.log_likelihood(eta)
    steps = 1e-4 * np.eye(eta.shape[1])[:, None]
    near, far = (
        np.subtract(*(observed.log_likelihood(eta + sign * k * steps)[0] for sign in (1, -1)))
        for k in (1, 2)
    )
    np.testing.assert_allclose(gradient, (8 * near - far).T / 12e-4, rtol=1e-4, atol=1e-3)
    return value


@pytest.mark.parametrize("declared", [False, True])
def test_process_times_match_the_reference_with_ties_and_large_rates(shared, declared):
    table = pd.read_csv(
        shared.parent / "response-times/density_reference.csv", dtype={"rates": str}
    )
    for (text, mu, sigma), rows in table.groupby(["rates", "mu", "sigma"]):
        rates = text.split()
        names = [f"t{rates.index(rate) if declared else k}" for k, rate in enumerate(rates)]
        values = {"m": mu + 1, "s": sigma} | {
            n: 1 / float(r) for n, r in zip(names, rates, strict=True)
        }
        found = log_density(one_branch(names), values, rows["t"].to_numpy())
        np.testing.assert_allclose(found, rows["log_density"], rtol=0, atol=1e-6, err_msg=text)


@given(
    st.lists(st.sampled_from([0.02, 0.1, 0.1 + 1e-9, 0.1001, 0.11, 0.3, 2.0]), max_size=6),
    st.floats(0.03, 0.3),
    st.floats(0.2, 2),
    st.booleans(),
)
def test_process_times_match_a_convolution_by_quadrature(means, sd, time, declared):
    names = [f"t{means.index(mean) if declared else k}" for k, mean in enumerate(means)]
    motor, rates = stats.truncnorm(-0.4 / sd, np.inf, 0.4, sd), 1 / np.array(means)
    expected = motor.logpdf(time)
    if means:
        chain = np.diag(-rates) + np.diag(rates[:-1], 1)
        x = np.linspace(0, time, 4097)
        step, states = linalg.expm(chain * x[1]), [np.eye(len(means))[0]]
        for _ in x[1:]:
            states.append(states[-1] @ step)
        expected = np.log(
            integrate.romb(rates[-1] * np.array(states)[:, -1] * motor.pdf(time - x), x[1])
        )
    values = {"m": 1.4, "s": sd} | dict(zip(names, means, strict=True))
    assert log_density(one_branch(names), values, [time]) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("name", FAMILIES)
def test_each_family_has_scipys_density_and_draws(name):
    model, values = family(name)
    detect, guess = map(get_scipy_family(name, values), "12")
    times = np.array([310.0, 450, 600, 1000, 5000])
    expected = np.logaddexp(np.log(0.6) + detect.logpdf(times), np.log(0.16) + guess.logpdf(times))
    found = log_density(in_unit(model.forest, "ms"), values, times)
    np.testing.assert_allclose(found, expected, atol=1e-8)
    hits = simulated(model, values, items=5000).to_trials().query("category == 'hit'")["rt"]
    assert (
        stats.kstest(hits, lambda t: (0.6 * detect.cdf(t) + 0.16 * guess.cdf(t)) / 0.76).pvalue
        > 1e-3
    )


def test_drawn_process_times_follow_the_density():
    hits = simulated(RT_MPT, MEDIANS, items=5000).to_trials().query("category == 'hit'")["rt"]
    grid = np.linspace(1, 6000, 2000)
    density = np.exp(log_density(in_unit(RT_MPT.forest, "ms"), MEDIANS, grid))
    assert integrate.trapezoid(density, grid) == pytest.approx(0.76, abs=1e-5)
    cumulative = integrate.cumulative_trapezoid(density, grid, initial=0) / 0.76
    assert stats.kstest(hits, lambda t: np.interp(t, grid, cumulative)).pvalue > 1e-3


def test_rows_of_any_lengths_add_up_their_own_trials():
    data = simulated(RT_MPT, MEDIANS, participants=11, items=4, sigma=0.3)
    sample = sample_of(data, RT_MPT.forest)
    eta = np.tile(get_probits(sample.forest, MEDIANS), (11, 1))
    found = build_design(sample, (), (), ()).observed.log_likelihood(eta)[0]
    expected = np.zeros(11)
    for category, own in data.to_trials().groupby("category"):
        values = log_density(sample.forest, MEDIANS, own["rt"], RT_MPT.categories.index(category))
        np.add.at(expected, own["participant"] - 1, values)
    np.testing.assert_allclose(found, expected)


@pytest.mark.parametrize("formulas", [(), "D ~ age", "D ~ block"])
@pytest.mark.parametrize("name", ["process times", "gamma"])
def test_the_samplers_gradient_with_outcomes_and_ceilings(name, formulas):
    model, values = family(name) if name in FAMILIES else (RT_MPT, MEDIANS)
    table = simulated(model, values, participants=9, items=6, sigma=0.1).to_trials()
    table = table.assign(age=table["participant"] % 4, block=table.index % 2)
    data = mpt.read_trials(table, model, outcome="rt", unit="ms")
    estimator = mpt.LatentTrait(model, formulas=formulas)
    (target,) = targets_of(estimator._analysis(sample_of(data, model.forest)))
    space, rng = Workspace(target), np.random.default_rng(1)
    assert space.memory.groups[0].units[0].has_ceiling.sum() == (name == "gamma")
    x = rng.uniform(0.2, 0.7, target.n_coordinates) * rng.choice([-1, 1], target.n_coordinates)
    x[model.parameters.index("t0" if name == "gamma" else "motor")] = -1.1
    steps = STEP * np.eye(len(x))
    expected = (space.log_densities(x + steps) - space.log_densities(x - steps)) / (2 * STEP)
    density, gradient = space.log_density(x)
    assert density > -1e5
    np.testing.assert_allclose(gradient, expected, rtol=1e-4, atol=1e-4)
