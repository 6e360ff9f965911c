"""Order restrictions in Bayesian fits, against quadrature."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, special, stats

import mptbayes as mpt
from tests.support.monte_carlo import assert_mean
from tests.support.simulated import coin_counts, coins

GRID = np.linspace(0, 1, 20_001)


def chain_probability(shapes):
    """That independent beta variables ascend."""
    below = np.ones_like(GRID)
    for alpha, beta in shapes:
        density = stats.beta.pdf(GRID, alpha, beta) * below
        below = integrate.cumulative_trapezoid(density, GRID, initial=0)
    return below[-1]


def assert_bayes_factor(model, rules, data, expected, **options):
    ordered, free = (
        mpt.NonHierarchical(own, **options).fit(data, seed=1)
        for own in (model.restrict(rules), model)
    )
    found = mpt.bayes_factor(ordered, free, seed=1)
    assert abs(found.log_bf - np.log(expected)) < 4 * found.error < 0.2
    return ordered


@pytest.mark.parametrize(
    ("hits", "prior"), [([28, 31, 34, 37], (1, 1)), ([3, 6, 9, 12], (1, 1)), ([9, 6, 20], (3, 7))]
)
def test_a_chain_has_the_encompassing_bayes_factor(hits, prior):
    names = "abcd"[: len(hits)]
    posterior = chain_probability([(prior[0] + n, prior[1] + 40 - n) for n in hits])
    fit = assert_bayes_factor(
        coins(names),
        " < ".join(names),
        coin_counts(dict(zip(names, hits, strict=True)), 40),
        posterior / chain_probability([prior] * len(hits)),
        priors=mpt.Priors(theta=mpt.Beta(*prior)),
    )
    assert list(fit.estimates()[1].index) == list(names)


def test_a_fork_and_constants():
    a, b, c = (stats.beta(n + 1, 41 - n) for n in (3, 6, 9))
    data = coin_counts({"a": 3, "b": 6, "c": 9}, 40)
    fork = 3 * np.trapezoid(a.pdf(GRID) * b.sf(GRID) * c.sf(GRID), GRID)
    assert_bayes_factor(coins("abc"), ["a < c", "a < b"], data, fork)
    assert_bayes_factor(coins("abc"), "0.1 < b < 0.3", data, (b.cdf(0.3) - b.cdf(0.1)) / 0.2)


def test_groups_that_share_the_upper_parameter():
    data = coin_counts({"a": np.array([8, 14]), "b": np.array([12, 13])}, 20).assign(g=["x", "y"])
    below = stats.beta.cdf(GRID, 9, 13) * stats.beta.cdf(GRID, 15, 7)
    expected = 3 * np.trapezoid(stats.beta.pdf(GRID, 26, 16) * below, GRID)
    fit = assert_bayes_factor(
        coins("ab"), "a < b", data, expected, group="g", equal_across_groups="b"
    )
    prior = fit.estimator.sample_prior(data, draws=4000, seed=1)["prior"]["theta_mean"]
    assert_mean(prior.sel(group="y", parameter="b"), 3 / 4)


def test_the_prior_of_a_long_chain_is_that_of_order_statistics():
    names = "abcdefghij"
    estimator = mpt.NonHierarchical(coins(names).restrict(" < ".join(names)))
    draws = estimator.sample_prior(draws=2000, seed=1)["prior"]["theta_mean"]
    for rank, name in enumerate(names, start=1):
        assert_mean(draws.sel(parameter=name), rank / 11)
    data = coin_counts(dict.fromkeys(names, 0), 1)
    cut = estimator._analysis(mpt.read_data(data, estimator.model).sample).family.prior
    assert cut.log_mass == pytest.approx(-special.gammaln(11), abs=0.005)


@pytest.mark.parametrize("family", [mpt.LatentTrait, mpt.BetaMPT])
def test_hierarchical_fits_report_the_population_of_the_ordered_parameter(family, tmp_path):
    model = coins("ab").restrict("a < b")
    rho = {("a_ratio", "b"): 0.7}
    people = mpt.Population.latent_trait(median={"a_ratio": 0.6, "b": 0.6}, sigma=0.8, rho=rho)
    data = mpt.simulate(model, people, participants=30, items=100, seed=1)
    fit = family(model).fit(data, seed=1, draws=200)
    assert list(fit.estimates()[1].index) == ["a", "b"]
    assert list(fit.participants().loc["1"].index) == ["a", "b"]

    one = fit.idata["posterior"].isel(chain=0, draw=0).to_dataset()
    free, rng = one.sel(parameter=["a_ratio", "b"]), np.random.default_rng(1)
    if family is mpt.BetaMPT:
        a = rng.beta(free["alpha"], free["beta"], (400_000, 2)).prod(axis=1)
    else:
        covariance = free["rho"].sel(other_parameter=["a_ratio", "b"]) * np.outer(
            *[free["sigma"]] * 2
        )
        a = special.ndtr(rng.multivariate_normal(free["mu"], covariance, 400_000)).prod(axis=1)
        assert one["theta_median"].sel(parameter="a") == pytest.approx(np.median(a), abs=0.004)
    assert one["theta_mean"].sel(parameter="a") == pytest.approx(a.mean(), abs=0.002)
    assert one["theta_sd"].sel(parameter="a") == pytest.approx(a.std(), abs=0.002)
    means = fit.estimates("theta_mean")[1]["mean"]
    assert fit.derive(on="theta_mean", x="b - a")["mean"].item() == pytest.approx(
        means["b"] - means["a"]
    )
    pd.testing.assert_frame_equal(
        mpt.load_fit(fit.save(tmp_path / "f.nc")).summary(), fit.summary()
    )
    fit.report(tmp_path / "report.html")
    for plot in ("tree", "participants", "populations", "prior_posterior"):
        assert getattr(fit.plot, plot)().axes


def test_cells_show_the_ordered_parameter(recognition, two_groups):
    estimator = mpt.LatentTrait(recognition.restrict("g < D"), formulas="D ~ group")
    cells = estimator.fit(two_groups, seed=1, draws=100).cells()["mean"]
    assert (cells["g"] < cells["D"]).all()
