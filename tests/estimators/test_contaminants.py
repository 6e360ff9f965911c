"""Participants who answer at random. All counts are simulated."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import mptbayes as mpt
from mptbayes.observations.contaminants import ContaminatedCounts, with_contaminants
from tests.support.monte_carlo import assert_mean

YES = np.array([27, 28, 25, 29, 30, 26, 27, 24, 28, 29, 15, 13, 19, 21])


def test_share_and_probabilities_agree_with_quadrature(coin):
    mu, sigma, share = np.meshgrid(
        np.linspace(-1, 3, 81), np.linspace(0.01, 3, 100), np.linspace(-4.5, 2, 66), sparse=True
    )
    z = np.linspace(-6, 6, 241)
    theta = special.ndtr(mu[..., None] + sigma[..., None] * z)
    genuine = np.array([stats.binom.pmf(n, 30, theta) @ special.softmax(-(z**2) / 2) for n in YES])
    random = stats.binom.pmf(YES, 30, 0.5)[:, None, None, None] * special.ndtr(share)
    each = genuine * special.ndtr(-share) + random
    prior = stats.norm.pdf(mu) * stats.norm.pdf(sigma) * stats.norm.pdf(share, -1.25, 0.75)
    weights = each.prod(axis=0) * prior
    weights /= weights.sum()

    data = mpt.read_data(pd.DataFrame({"yes": YES, "no": 30 - YES}), coin)
    fit = mpt.LatentTrait(coin, contaminants=True).fit(data, seed=1)
    assert fit.converged
    draws = fit.idata["posterior"]
    assert_mean(
        draws["theta_median"].sel(parameter="contaminants"), (weights * special.ndtr(share)).sum()
    )
    assert_mean(draws["mu"][..., 0], (weights * mu).sum())
    # A probability's SD over draws is at most 1/2, and a converged fit has 400 effective ones.
    expected = (weights * random / each).sum(axis=(1, 2, 3))
    np.testing.assert_allclose(fit.contaminants()["probability"], expected, atol=4 * 0.5 / 400**0.5)


def test_the_gradient_of_participants_with_several_rows(recognition):
    rng, forest = np.random.default_rng(0), with_contaminants(recognition.forest)
    counts = ContaminatedCounts(forest, rng.integers(0, 4, (5, 4)), np.array([0, 0, 1, 2, 2]))
    eta, step = rng.normal(0, 0.5, (5, 3)), rng.normal(0, 1e-6, (5, 3))
    eta[:, -1], step[:, -1] = -0.5, 1e-6
    change = (counts.log_likelihood(eta + step)[0] - counts.log_likelihood(eta - step)[0]).sum() / 2
    assert (counts.log_likelihood(eta)[1] * step).sum() == pytest.approx(change, rel=1e-6)


@pytest.fixture(scope="module")
def spoiled(recognition):
    """The last six of 40 answer at random."""
    population = mpt.Population.latent_trait(median={"D": 0.75, "g": 0.3}, sigma=0.3)
    table = mpt.simulate(recognition, population, participants=40, items=50, seed=1).to_frame()
    halves = np.random.default_rng(1).binomial(50, 0.5, (2, 6))
    table.loc[34:, ["hit", "fa", "miss", "cr"]] = np.vstack([halves, 50 - halves]).T
    return mpt.read_data(table, recognition)


@pytest.fixture(scope="module")
def fit(recognition, spoiled):
    return mpt.LatentTrait(recognition, contaminants=True).fit(spoiled, seed=1)


def test_random_responders_are_found_and_no_longer_spoil_the_population(recognition, spoiled, fit):
    found = fit.contaminants()["probability"].to_numpy()
    assert (found[34:] > 0.9).all()
    assert (found[:34] < 0.1).all()
    assert fit.check_fit().passed
    plain = mpt.LatentTrait(recognition).fit(spoiled, seed=1)
    ours, theirs = (own.summary().loc[("sigma", "D")] for own in (fit, plain))
    assert ours["lower"] < 0.3 < ours["upper"] < theirs["lower"]
    assert mpt.compare({"plain": plain, "mixed": fit}).index[0] == "mixed"
    with pytest.raises(mpt.MPTError, match="contaminants=True"):
        plain.contaminants()


def test_the_share_takes_hypotheses(fit):
    assert fit.test("contaminants < 0.4").probability > 0.99
    absent = fit.test("contaminants = 0", seed=1)
    assert absent.log_bf < -3


def test_saving_reporting_and_simulating(fit, tmp_path):
    loaded = mpt.load_fit(fit.save(tmp_path / "fit.nc"))
    pd.testing.assert_frame_equal(loaded.contaminants(), fit.contaminants())
    assert "answered at random" in fit.report(tmp_path / "r.html").read_text(encoding="utf-8")
    assert fit.plot.tree().axes
    assert fit.plot.participants().axes
    counts = mpt.simulate(fit, participants=2000, items=400, seed=1).counts
    at_chance = (abs(counts["hit"] - counts["fa"]) < 50).mean()
    share = special.ndtr(fit.summary().loc[("mu", "contaminants"), "mean"])
    assert at_chance == pytest.approx(share, abs=4 * (share / 2000) ** 0.5)
