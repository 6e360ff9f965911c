"""The truncated likelihood and its draws against SciPy and quadrature."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import linalg, special, stats

import mptbayes as mpt
from mptbayes.dataset import sample_of
from mptbayes.engines.fast.engine import targets_of
from mptbayes.engines.fast.target import Workspace
from mptbayes.machine import one_blas_thread
from mptbayes.observations.choice import observed
from mptbayes.observations.outcomes import draw_outcomes
from mptbayes.trees.forest import OutcomeBounds
from mptbayes.trees.timing import in_unit
from tests.support.timed import (
    FAMILIES,
    MEDIANS,
    RECOGNITION,
    RT_MPT,
    family,
    get_probits,
    get_scipy_family,
    simulated,
)

BOUNDS = [(None, 900), (520, None), (450, 1100), (250, 2500)]
# The categories hit, miss, cr and fa, each with one trial.
TIMES = np.array([600.0, 850, 530, 700])


def truncate(model, bounds):
    return replace(in_unit(model.forest, "ms"), outcome_bounds=OutcomeBounds(*bounds))


def get_branches(values, detect, guess_old, guess_new):
    """Each category's (probability, distribution) pairs."""
    d, g = values["D"], values["g"]
    old, new = ((1 - d) * g, guess_old), ((1 - d) * (1 - g), guess_new)
    by_name = {
        "hit": [(d, detect[0]), old],
        "miss": [new],
        "cr": [(d, detect[1]), new],
        "fa": [old],
    }
    return [by_name[name] for name in ("hit", "miss", "cr", "fa")]


def assert_matches(model, values, bounds, branches):
    """The log likelihood, its gradient and the categories' probabilities."""
    forest, order = (
        truncate(model, bounds),
        [("hit", "miss", "cr", "fa").index(c) for c in model.categories],
    )
    lower, upper = forest.outcome_bounds.limits
    masses = np.array([sum(p * (x.sf(lower) - x.sf(upper)) for p, x in own) for own in branches])
    kept = masses.reshape(2, 2).sum(axis=1).repeat(2)
    densities = [sum(p * x.pdf(t) for p, x in own) for own, t in zip(branches, TIMES, strict=True)]
    counts, eta = np.eye(4, dtype=np.int64), np.tile(get_probits(forest, values), (4, 1))
    trials = observed(forest, counts, np.arange(4), TIMES[order, None])
    value, gradient = trials.log_likelihood(eta)
    np.testing.assert_allclose(value, np.log(densities / kept)[order], atol=1e-6)
    np.testing.assert_allclose(trials.probabilities(eta)[0], (masses / kept)[order], atol=1e-6)
    steps = 1e-5 * np.eye(eta.shape[1])[:, None]
    differences = trials.log_likelihood(eta + steps)[0] - trials.log_likelihood(eta - steps)[0]
    np.testing.assert_allclose(gradient, differences.T / 2e-5, rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("bounds", BOUNDS)
@pytest.mark.parametrize(
    ("name", "changes"),
    [
        *((name, {}) for name in FAMILIES),
        ("exgauss", {"t1": 2}),
        ("gamma", {"k": 0.6}),
        ("gamma", {"k": 400, "b1": 0.8, "b2": 1.1}),
        ("wald", {"k": 2e5, "m2": 400}),
    ],
)
def test_each_family_is_truncated_as_in_scipy(name, changes, bounds):
    model, values = family(name)
    detect, guess = map(get_scipy_family(name, values := values | changes), "12")
    assert_matches(model, values, bounds, get_branches(values, [detect] * 2, guess, guess))


class ProcessTime:
    """A truncated normal plus exponential times: a phase-type distribution, by quadrature."""

    def __init__(self, motor, sd, *means):
        rates = 1 / np.array([mean for mean in means if mean])
        self.motor, self.exit = stats.truncnorm(-motor / sd, np.inf, motor, sd), rates[-1:]
        self.generator = np.diag(-rates) + np.diag(rates[:-1], 1) if len(rates) else None

    def compute_occupancy(self, time):
        nodes, weights = special.roots_legendre(64)
        motor_times = (nodes + 1) * time / 2
        with one_blas_thread():
            states = linalg.expm(self.generator * (time - motor_times)[:, None, None])[:, 0]
        return (weights * time / 2 * self.motor.pdf(motor_times)) @ states

    def pdf(self, time):
        if self.generator is None:
            return self.motor.pdf(time)
        return self.compute_occupancy(time)[-1] * self.exit[0]

    def sf(self, time):
        running = self.generator is not None and np.isfinite(time)
        return self.motor.sf(time) + (self.compute_occupancy(time).sum() if running else 0)


@pytest.mark.parametrize("bounds", BOUNDS[:3])
@pytest.mark.parametrize(
    ("rules", "changes"),
    [
        ([], {}),
        ([], {"motor_sd": 300}),
        ([], {"tau_D_minus": 200 + 1e-7}),
        (["tau_D_minus = tau_g_plus"], {"tau_g_plus": 100}),
        (["tau_D_plus = 0"], {"tau_D_plus": 0}),
    ],
)
def test_process_times_are_truncated_as_by_quadrature(rules, changes, bounds):
    responses = {"hit": "old", "fa": "old", "miss": "new", "cr": "new"}
    model = RECOGNITION.with_process_times(responses).restrict(rules)
    values = MEDIANS | {"motor_old": 450, "motor_new": 500} | changes

    def build(response, *times):
        means = (values[f"tau_{time}"] for time in times)
        return ProcessTime(values[f"motor_{response}"], values["motor_sd"], *means)

    detect = [build("old", "D_plus"), build("new", "D_plus")]
    guesses = build("old", "D_minus", "g_plus"), build("new", "D_minus", "g_minus")
    assert_matches(model, values, bounds, get_branches(values, detect, *guesses))


@pytest.mark.parametrize("name", [*FAMILIES, "process times"])
def test_likelihood_is_finite_far_from_the_data(name):
    model = family(name)[0] if name in FAMILIES else RT_MPT
    forest, counts = truncate(model, (450, 1100)), np.eye(4, dtype=np.int64)
    eta = np.random.default_rng(1).uniform(-7, 7, (300, 1, len(model.parameters)))
    value, gradient = observed(forest, counts, np.arange(4), TIMES[:, None]).log_likelihood(eta)
    assert np.isfinite(value).all()
    assert np.isfinite(gradient).all()


@pytest.mark.parametrize("mean", [1200, 1400, 1700, 3000])
def test_rounding_never_inflates_the_likelihood_where_almost_no_trial_is_kept(mean):
    model, values = family("normal")
    forest, values = truncate(model, (None, 900)), values | {"m": mean, "extra": 0}
    trials = observed(forest, np.array([[1, 0, 0, 0]]), np.arange(1), np.array([[890.0]]))
    distribution = stats.norm(mean, values["s"])
    expected = np.log(0.76) + distribution.logpdf(890) - distribution.logcdf(900)
    assert trials.log_likelihood(get_probits(forest, values)[None])[0] < expected + 1e-6


@pytest.mark.parametrize(
    "bounds", [(550, 900), (None, 600), (None, 330), (4000, None), (4000, 4500), (700, 701)]
)
def test_draws_follow_the_truncated_mixture_however_little_mass_is_kept(bounds):
    model, values = family("exgauss")
    forest, zeros = truncate(model, bounds), np.zeros(4000, np.intp)
    detect, guess = map(get_scipy_family("exgauss", values), "12")
    lower, upper = forest.outcome_bounds.limits

    def compute_mass(time):
        return sum(p * (x.sf(lower) - x.sf(time)) for p, x in ((0.6, detect), (0.16, guess)))

    hits = draw_outcomes(
        forest, get_probits(forest, values)[None], zeros, zeros, np.random.default_rng(1)
    )
    assert lower <= hits.min() <= hits.max() <= upper
    assert stats.kstest(hits, lambda time: compute_mass(time) / compute_mass(upper)).pvalue > 1e-3


@pytest.mark.parametrize("formulas", [(), "D ~ block"])
def test_fast_engine_adds_the_truncation_and_its_gradient(formulas):
    model, values = family("exgauss")
    table = simulated(model, values, participants=9, items=6, sigma=0.1).to_trials()
    table = table.assign(block=table.index % 2).query("480 < rt < 1000")
    estimator, spaces = mpt.LatentTrait(model, formulas=formulas), []
    for rules in ([], ["rt < 480", "rt > 1000"]):
        data = mpt.read_trials(table, model, outcome="rt", unit="ms", exclude_trials=rules)
        (target,) = targets_of(estimator._analysis(sample_of(data, model.forest)))
        spaces.append(Workspace(target))
    x = np.random.default_rng(1).uniform(-0.7, 0.7, target.n_coordinates)
    steps = 1e-5 * np.eye(len(x))
    expected = (spaces[1].log_densities(x + steps) - spaces[1].log_densities(x - steps)) / 2e-5
    density, gradient = spaces[1].log_density(x)
    assert density > spaces[0].log_density(x)[0] + 1
    np.testing.assert_allclose(gradient, expected, rtol=1e-4, atol=1e-4)
