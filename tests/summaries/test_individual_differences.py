"""Correlations with covariates, shares of the population, and reliability."""

import numpy as np
import pytest
from scipy import integrate, special

import mptbayes as mpt
from mptbayes.summaries.covariates import _GRID, population_density
from tests.support.monte_carlo import assert_mean


def test_population_correlation_matches_the_exact_likelihood():
    def likelihood(rho, r=0.4, n=24):
        m, ratio = (n - 1) / 2, np.exp(2 * (special.gammaln(n / 2) - special.gammaln((n - 1) / 2)))
        return (1 - rho**2) ** m * (
            special.hyp2f1(m, m, 0.5, (r * rho) ** 2)
            + 2 * r * rho * ratio * special.hyp2f1(n / 2, n / 2, 1.5, (r * rho) ** 2)
        )

    expected = (
        integrate.quad(lambda rho: rho * likelihood(rho), -1, 1)[0]
        / integrate.quad(likelihood, -1, 1)[0]
    )
    assert population_density(np.array([0.4]), 24) @ _GRID == pytest.approx(expected, abs=1e-6)


def test_covariate_correlations_widen_for_the_population(trait_fit):
    table = trait_fit.covariate_correlations("age").loc["old", "age", "D"]
    assert table.loc["population", "sd"] > max(table.loc["sample", "sd"], 0.15)


def test_share_of_the_population_matches_the_normal_law(trait_fit):
    posterior = trait_fit.idata["posterior"].sel(group="old", parameter="D")
    row = trait_fit.share("D > 0.5").loc["old"].iloc[0]
    assert_mean(
        special.ndtr(posterior["mu"] / posterior["sigma"]), row["mean"], row["sd"] / 1000**0.5
    )


def test_reliability_matches_the_beta_binomial_formula(coin):
    data = mpt.simulate(
        coin, mpt.Population.beta(mean={"p": 0.5}, sd=0.15), participants=300, items=10, seed=1
    )
    fit = mpt.BetaMPT(coin).fit(data, seed=1)
    concentration = (fit.idata["posterior"]["alpha"] + fit.idata["posterior"]["beta"]).to_numpy()
    implied = 10 / (10 + concentration)
    assert fit.reliability().loc["p", "reliability"] == pytest.approx(
        implied.mean(), abs=implied.std()
    )
