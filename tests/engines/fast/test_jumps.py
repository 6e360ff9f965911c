"""Jumps leave the posterior as it is. All counts are simulated or made up."""

import _thread
import threading
import time
from importlib.resources import files

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import mptbayes as mpt
from mptbayes.engines.fast import jumps, pilot, valleys
from mptbayes.engines.fast.compiled.lattices import turned
from mptbayes.engines.fast.engine import FastEngine
from mptbayes.engines.sampling import Settings
from mptbayes.progress import Progress
from tests.support.configurations import MODEL
from tests.support.monte_carlo import assert_mean, mcse

# Only the product is well measured, so a low one is explained by a low a or by a low b.
PRODUCT = mpt.parse_model("t yes a*b\nt no (1-a)\nt no a*(1-b)\nu hit a\nu miss (1-a)")


def run_of(estimator, data, seed=1):
    analysis, rng = estimator._analysis(data.sample), np.random.default_rng(seed)
    return FastEngine().runs(analysis, Settings(), rng, Progress(False))[0]


@pytest.mark.parametrize(
    ("through", "turns"), [([[0.3], [-14.0]], jumps.LINE), ([[2.0, -1.0]], jumps.PLANE)]
)
def test_a_lattice_is_the_same_from_each_of_its_points(through, turns):
    def lattice(probits):
        return turned.py_func(np.array(probits), turns[:, None])

    points = lattice(through)
    np.testing.assert_allclose(points[0], through)
    np.testing.assert_allclose(lattice(points[7]), np.roll(points, -7, axis=0), rtol=1e-9)


@pytest.fixture(scope="module")
def rare(coin):
    """Nearly all participants never say yes."""
    yes = np.array([0] * 57 + [1, 4, 12])
    return mpt.read_data(pd.DataFrame({"yes": yes, "no": 40 - yes}), coin)


@pytest.mark.parametrize("many", [False, True])
def test_a_population_at_its_bound_has_the_beta_binomial_posterior(coin, rare, many, monkeypatch):
    if many:
        monkeypatch.setattr(jumps, "_MANY", len(rare))
    assert run_of(mpt.BetaMPT(coin), rare).jumps[0].at_bounds == {0}
    logit, dispersion = np.meshgrid(np.linspace(-10, 2, 400), np.linspace(0.005, 4, 400))
    mean, (yes, no) = special.expit(logit), rare.sample.counts.T[..., None, None]
    alpha, beta = mean / dispersion**2, (1 - mean) / dispersion**2
    heights = (special.betaln(alpha + yes, beta + no) - special.betaln(alpha, beta)).sum(axis=0)
    weights = (
        np.exp(heights - heights.max()) * mean * (1 - mean) * stats.norm.pdf(dispersion, 0, 0.7)
    )

    fit = mpt.BetaMPT(coin).fit(rare, seed=1)
    assert fit.converged
    draws = fit.idata["posterior"]
    for ours, exact in [
        (draws["theta_mean"][..., 0], mean),
        (np.log(draws["alpha"][..., 0]), np.log(alpha)),
        (np.log(draws["beta"][..., 0]), np.log(beta)),
        (draws["theta"][..., 57, 0], (alpha + 1) / (alpha + beta + 40)),
    ]:
        assert_mean(ours, np.average(exact, weights=weights))


@pytest.fixture(scope="module")
def outlier():
    """One participant has a low product, and no trials that show a on its own."""
    a, b = special.ndtr(2.2 + 0.25 * np.array([[-2, -1, 0, 1, 2, 0], [1, -1, 2, 0, -2, 0]]))
    yes, hit = np.round(1000 * a * b), np.round(1000 * a)
    others = np.tile(np.array([yes, 1000 - yes, hit, 1000 - hit]).T, (4, 1))
    counts = np.vstack([others, [12, 28, 0, 0]]).astype(int)
    return mpt.read_data(pd.DataFrame(counts, columns=PRODUCT.categories), PRODUCT)


@pytest.mark.slow
def test_two_explanations_get_the_weights_of_quadrature(outlier):
    estimator = mpt.LatentTrait(
        PRODUCT, correlated=False, priors=mpt.Priors(sigma=mpt.HalfNormal(1))
    )
    assert all(24 in run_of(estimator, outlier, seed).jumps[0].axes for seed in range(3))
    grid, rng = np.linspace(-2, 6, 161), np.random.default_rng(0)
    a, b = special.ndtr(grid)[:, None], special.ndtr(grid)
    counts, copies = np.unique(outlier.sample.counts, axis=0, return_counts=True)
    yes, no, hit, miss = counts.T[..., None, None]
    likelihood = stats.binom.pmf(yes, yes + no, a * b) * stats.binom.pmf(hit, hit + miss, a)
    # Importance sampling of μ and σ from a box, with the participants summed over the grid.
    mu, sigma = rng.uniform(1.5, 2.9, (2, 60_000, 1)), rng.uniform(0.1, 1.2, (2, 60_000, 1))
    first, second = stats.norm.pdf(grid, mu, sigma)
    likelihood += 1e-200
    masses = np.array([((first @ own) * second).sum(axis=1) for own in likelihood])
    heights = copies @ np.log(masses) - ((mu**2 + sigma**2) / 2).sum(axis=(0, 2))
    weights = special.softmax(heights)
    low_a = ((first @ (likelihood[0] * (a < b))) * second).sum(axis=1) / masses[0]

    fit = estimator.fit(outlier, seed=1)
    assert fit.converged
    draws = fit.idata["posterior"]
    theta = draws["theta"][..., 24, :].to_numpy()
    for ours, exact in [
        (theta[..., 0] < theta[..., 1], low_a),
        (draws["sigma"][..., 0], sigma[0, :, 0]),
    ]:
        expected = weights @ exact
        assert_mean(ours, expected, np.linalg.norm(weights * (exact - expected)))


@pytest.mark.parametrize(
    "estimator",
    [
        mpt.LatentTrait(MODEL, formulas="c ~ age + dose", common="u"),
        mpt.BetaMPT(MODEL, group="group", equal_across_groups="c", common="r"),
        mpt.BetaMPT(MODEL, priors="treebugs"),
    ],
)
def test_needless_jumps_change_nothing(estimator, data, monkeypatch):
    def everywhere(records, before, after):
        beta = isinstance(estimator, mpt.BetaMPT)
        return jumps.Jumps({0: (0, 1), 3: (1, 0)}, frozenset([0, 1] * beta))

    plain = estimator.fit(data, seed=1, draws=1000).idata
    monkeypatch.setattr(pilot, "planned", everywhere)
    jumping = estimator.fit(data, seed=2, draws=301).idata
    for name in ("theta_mean", "theta_sd", "theta"):
        ours, theirs = (
            own["posterior"][name].to_numpy().reshape(4, own["posterior"].sizes["draw"], -1)
            for own in (jumping, plain)
        )
        for k in np.flatnonzero(theirs.std(axis=(0, 1)))[:6]:
            assert_mean(ours[..., k], theirs[..., k].mean(), mcse(theirs[..., k]), name)
    # The transitions that land a jump are not draws, and its lift is not energy.
    statistics = jumping["sample_stats"]
    assert statistics["diverging"].mean() < 0.05
    assert statistics["energy"].std("draw").max() < 50


def test_a_seed_repeats_the_jumps(coin, rare):
    first, second = (mpt.BetaMPT(coin).fit(rare, seed=3, draws=50).idata for _ in range(2))
    assert first.equals(second)


def test_a_bound_that_the_pilots_missed_is_learned_from_the_draws(coin, rare, monkeypatch):
    with monkeypatch.context() as blind:
        blind.setattr(valleys, "_SMALL_SHAPE", 0)
        run = run_of(mpt.BetaMPT(coin), rare)
    assert not run.jumps[0].needed
    monkeypatch.setattr(valleys, "_SLOW", -1)
    run.extend_adapting(200)
    assert run.jumps[0].at_bounds == run.target.groups[0].people.bent == {0}
    assert len(run.batches) == 1


def test_divergences_at_a_missed_bound_bring_a_bend(recognition, monkeypatch):
    data = mpt.read_data(files("mptbayes") / "examples/masking_simulated.csv", recognition)
    with monkeypatch.context() as blind:
        blind.setattr(valleys, "_SMALL_SHAPE", 0)
        run = run_of(mpt.BetaMPT(recognition, group="group"), data)
    monkeypatch.setattr(valleys, "_SLOW", np.inf)
    run.extend_to(500)
    assert run.divergent > 0.001
    assert run.relearned() and run.target.groups[0].people.bent == {0}


@pytest.mark.usefixtures("terminal")
def test_ctrl_c_stops_jumping_chains(coin, rare):
    mpt.BetaMPT(coin).fit(rare, seed=1, draws=10)
    threading.Timer(1, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        mpt.BetaMPT(coin).fit(rare, seed=1, draws=200_000)
    time.sleep(0.3)
    before = time.process_time()
    time.sleep(0.5)
    assert time.process_time() - before < 0.1
