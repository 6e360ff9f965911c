import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import mptbayes as mpt
from mptbayes.progress import Progress
from tests.support.configurations import OTHERS, PLAIN
from tests.support.quadrature import COIN, YES, beta_grid, trait_grid, treebugs_sigma


def assert_evidence(fit, exact):
    found = fit.marginal_likelihood(draws=3000)
    assert abs(found.value - exact) < min(0.05, 4 * found.error + 1e-3), (found, exact)


def test_marginal_likelihoods_match_closed_forms(coin):
    assert_evidence(mpt.NonHierarchical(coin).fit(COIN, seed=1), special.betaln(34, 28))
    priors = mpt.Priors(theta=mpt.Beta(2, 3))
    assert_evidence(
        mpt.NonHierarchical(coin, pooling="none", priors=priors).fit(COIN, seed=1),
        (special.betaln(2 + YES, 13 - YES) - special.betaln(2, 3)).sum(),
    )


def test_marginal_likelihoods_match_quadrature(coin):
    assert_evidence(mpt.LatentTrait(coin).fit(COIN, seed=1), np.log(trait_grid()[2].sum()))
    assert_evidence(
        mpt.LatentTrait(coin, priors="treebugs").fit(COIN, seed=1),
        np.log(trait_grid(treebugs_sigma, 25)[2].sum()),
    )
    assert_evidence(mpt.BetaMPT(coin).fit(COIN, seed=1), np.log(beta_grid()[2].sum()))


@pytest.mark.slow
@pytest.mark.parametrize("estimator", (PLAIN | OTHERS).values(), ids=PLAIN | OTHERS)
def test_every_prior_integrates_to_one(estimator, data):
    from dataclasses import replace

    empty = mpt.read_data(
        data.to_frame().assign(**dict.fromkeys(estimator.model.categories, 0)),
        estimator.model,
        within="trial",
    )
    # Without data, the Cauchy tails of many slopes overlap the normal proposal in too few draws, so
    # this keeps one. test_density.py checks the larger model's constant against PyMC.
    if estimator is OTHERS["treebugs"]:
        estimator = replace(estimator, formulas=["c ~ age", "u + r ~ 1 + (1 | item)"])
    fit = replace(estimator, allow_unidentified=True).fit(empty, seed=1, draws=10)
    found = fit.marginal_likelihood()
    assert abs(found.value) < 4 * found.error + 1e-3, found


def test_equality_across_groups_has_the_exact_bayes_factor(coin):
    frame = pd.DataFrame({"g": ["a", "b"], "yes": [30, 45], "no": [70, 55]})
    apart, equal = (
        mpt.NonHierarchical(coin, group="g", equal_across_groups=names).fit(frame, seed=1)
        for names in ([], ["p"])
    )
    exact = special.betaln(31, 71) + special.betaln(46, 56) - special.betaln(76, 126)
    assert mpt.bayes_factor(apart, equal, draws=2000).log_bf == pytest.approx(exact, abs=0.05)


@pytest.mark.parametrize("priors", ["default", "treebugs"])
def test_bridge_sampling_agrees_with_savage_dickey(recognition, two_groups, priors):
    sloped, flat = (
        mpt.LatentTrait(recognition, priors=priors, formulas=formulas).fit(
            two_groups, seed=1, draws=3000
        )
        for formulas in ("D + g ~ age", ["D ~ age", "g ~ 1"])
    )
    bridged, ratio = (
        mpt.bayes_factor(sloped, flat),
        sloped.savage_dickey("g~age", effect_scale="fitted"),
    )
    assert abs(bridged.log_bf - ratio.log_bf) < 4 * np.hypot(bridged.error, ratio.error) < 0.3


def test_refusals(recognition, two_groups, trait_fit):
    fewer = trait_fit.estimator.fit(two_groups.exclude("participant == 1"), seed=1)
    short = trait_fit.estimator.fit(two_groups, seed=1, draws=10)
    for other, message in (
        (fewer, "other data"),
        (short, "not converged"),
        (mpt.MaximumLikelihood(recognition).fit(two_groups), "one kind|needs Bayesian fits"),
    ):
        for call in (
            lambda other=other: mpt.compare({"a": trait_fit, "b": other}),
            lambda other=other: mpt.bayes_factor(trait_fit, other),
        ):
            with pytest.raises(mpt.MPTError, match=message):
                call()


def test_a_bridge_without_overlap_shows_it():
    from mptbayes.engines.bridge import bridge
    from mptbayes.engines.sampling import Integrand

    rng = np.random.default_rng(0)
    draws = rng.choice([-1, 1], (4, 300, 60)) + 0.05 * rng.standard_normal((4, 300, 60))

    def log_density(rows):
        return -((abs(rows) - 1) ** 2).sum(axis=1) / 0.005, np.empty((len(rows), 0))

    assert bridge(Integrand(draws, log_density, 0), rng, Progress(False)).overlap < 10


def test_the_marginal_likelihood_of_many_participants_matches_quadrature(coin):
    rng = np.random.default_rng(1)
    yes = rng.binomial(10, rng.beta(2, 3, 600))
    data = pd.DataFrame({"yes": yes, "no": 10 - yes})
    means, dispersions = np.linspace(0.25, 0.55, 300), np.linspace(0.2, 0.8, 300)
    alpha, beta = means[:, None] / dispersions**2, (1 - means[:, None]) / dispersions**2
    heights = stats.halfnorm.logpdf(dispersions, scale=0.7) + sum(
        copies * (special.betaln(alpha + k, beta + 10 - k) - special.betaln(alpha, beta))
        for k, copies in enumerate(np.bincount(yes))
    )
    exact = special.logsumexp(heights) + np.log(np.diff(means)[0] * np.diff(dispersions)[0])
    found = mpt.BetaMPT(coin).fit(data, seed=1).marginal_likelihood(seed=1)
    assert found.error < 0.07
    assert abs(found.value - exact) < 4 * found.error


def test_the_true_model_predicts_best(recognition, two_groups, trait_fit):
    fits = {"pooled": mpt.NonHierarchical(recognition).fit(two_groups, seed=1), "true": trait_fit}
    for criterion in ("loo", "waic"):
        table = mpt.compare(fits, criterion=criterion, draws=400)
        assert list(table.index) == ["true", "pooled"]
        assert table["elpd_diff"].iloc[1] < -2 * table["se_diff"].iloc[1]


def test_prior_sensitivity_of_a_conjugate_model(coin):
    fit = mpt.NonHierarchical(coin).fit(pd.DataFrame({"yes": [3], "no": [0]}), seed=1)
    table = fit.prior_sensitivity().loc["theta_mean", "p"]
    assert table["mean"].tolist() == pytest.approx([4 / 5, 5 / 7, 3.5 / 4], abs=4 * 0.17 / 400**0.5)
    moved = fit.prior_to_posterior().iloc[0]
    assert moved["contraction"] == pytest.approx(
        1 - ((0.84**0.25 - 0.16**0.25) / 0.68) ** 2, abs=0.04
    )
