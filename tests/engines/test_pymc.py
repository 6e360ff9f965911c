"""The PyMC engine, and the ways between a fit and PyMC. All data are simulated."""

from dataclasses import dataclass

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special, stats

import mptbayes as mpt
from mptbayes.priors.distributions import Distribution
from tests.support.monte_carlo import assert_mean

YES = np.array([2, 4, 5, 7, 9, 6])
COIN = pd.DataFrame({"yes": YES, "no": 10 - YES})


@dataclass(frozen=True)
class Logistic(Distribution):
    """A prior of which the fast engine knows nothing."""

    support = "real"
    mean: float = 0
    scale: float = 1

    def _scipy(self, stats):
        return stats.logistic(self.mean, self.scale)

    def to_pymc(self, pm, name, shape):
        return pm.Logistic(name, self.mean, self.scale, shape=shape)


def by_quadrature(prior):
    """The log marginal likelihood of COIN and the posterior mean of μ."""
    mu, sigma = np.linspace(-5, 5, 201), (np.arange(100) + 0.5) / 20
    z, weights = np.polynomial.hermite_e.hermegauss(60)
    theta = special.ndtr(mu[:, None, None] + sigma[:, None] * z)
    each = [theta**n * (1 - theta) ** (10 - n) @ weights / weights.sum() for n in YES]
    joint = np.prod(each, axis=0) * prior.pdf(mu)[:, None] * stats.halfnorm.pdf(sigma)
    return np.log(joint.sum() * 0.05**2), joint.sum(axis=1) @ mu / joint.sum()


@pytest.mark.parametrize(
    ("prior", "law", "engine"),
    [
        (mpt.StudentT(2, 1, 0.3), stats.t(2, 1, 0.3), "fast"),
        (Logistic(1, 0.3), stats.logistic(1, 0.3), "pymc"),
    ],
)
def test_a_new_prior_is_sampled_weighed_drawn_and_saved(coin, prior, law, engine, tmp_path):
    estimator = mpt.LatentTrait(coin, priors=mpt.Priors(mu=prior))
    fit, (evidence, mean) = estimator.fit(COIN, seed=1), by_quadrature(law)
    assert fit.converged
    assert fit.idata["sample_stats"].attrs["engine"] == engine
    assert_mean(fit.idata["posterior"]["mu"][..., 0], mean)
    found = fit.marginal_likelihood()
    assert abs(found.value - evidence) < 4 * found.error < 0.2
    drawn = estimator.sample_prior(draws=4000, seed=1)["prior"]["mu"][..., 0]
    assert_mean(drawn < 0.5, law.cdf(0.5))
    assert mpt.load_fit(fit.save(tmp_path / "fit.nc")).estimator == estimator


def test_the_fast_engine_refuses_what_it_lacks(coin):
    with pytest.raises(mpt.MPTError, match="Leave engine= out"):
        mpt.LatentTrait(coin, priors=mpt.Priors(mu=Logistic())).fit(COIN, engine="fast")


def test_a_t_prior_on_a_slope(recognition, two_groups, tmp_path):
    priors = mpt.Priors(slope=mpt.StudentT(1, 0, 0.3))
    sloped, flat = (
        mpt.LatentTrait(recognition, priors=priors, formulas=formulas).fit(two_groups, seed=1)
        for formulas in ("g ~ age", ["D ~ age", "g ~ 1"])
    )
    bridged, ratio = mpt.bayes_factor(sloped, flat), sloped.savage_dickey("g ~ age")
    assert abs(bridged.log_bf - ratio.log_bf) < 4 * np.hypot(bridged.error, ratio.error) < 0.3
    (tmp_path / "plan.toml").write_text(
        'seed = 1\n[model]\nbuiltin = "1ht"\n[data]\nfile = "d.csv"\n[estimator]\n'
        'family = "LatentTrait"\npriors = { mu = { type = "StudentT", df = 3 } }\n'
    )
    fit = mpt.run_plan(tmp_path / "plan.toml", dry_run=True).fit
    assert fit.estimator.priors.mu == mpt.StudentT(3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (mpt.LatentTrait, {"formulas": "D ~ age", "priors": "treebugs"}),
        (mpt.BetaMPT, {"group": "group", "equal_across_groups": "g"}),
        (mpt.NonHierarchical, {"group": "group", "equal_across_groups": "D"}),
    ],
)
def test_both_engines_give_the_same_fit(recognition, two_groups, kind, options):
    estimator = kind(recognition.restrict("g < D" * (kind is mpt.NonHierarchical)), **options)
    fast, slow = (estimator.fit(two_groups, seed=1, engine=name) for name in ("fast", "pymc"))
    assert slow.converged
    ours, theirs = fast.summary(), slow.summary()
    assert ours.index.equals(theirs.index)
    error = np.hypot(*(own["sd"] / np.sqrt(own["ess_bulk"]) for own in (ours, theirs)))
    assert (abs(ours["mean"] - theirs["mean"]) < 4 * error).all()
    assert slow.check_fit().table.index.equals(fast.check_fit().table.index)


def test_pymc_predicts_from_the_posterior_of_a_fit(trait_fit):
    few = trait_fit.idata.isel(draw=slice(50), missing_dims="ignore")
    model = trait_fit.estimator.to_pymc(trait_fit.data)
    predicted = pm.sample_posterior_predictive(
        few, model=model, random_seed=1, progressbar=False, compile_kwargs={"mode": "FAST_COMPILE"}
    )
    hits = predicted["posterior_predictive"]["counts"].sel(category="hit")
    d, g = (few["posterior"]["theta"].sel(parameter=name) for name in "Dg")
    residuals = (hits - 40 * (d + (1 - d) * g)).to_numpy()
    # Each is a binomial's distance from its own expectation.
    assert abs(residuals.mean()) < 4 * np.sqrt(10 / residuals.size)
    assert residuals.var() < 10


def test_arviz_can_use_all_of_a_fit(trait_fit):
    tree = trait_fit.to_arviz(draws=250)
    ours = mpt.compare({"fit": trait_fit}).iloc[0]
    assert az.loo(tree).elpd == pytest.approx(ours["elpd"], abs=0.1 * ours["effective_parameters"])
    one = tree["posterior"].isel(chain=0, draw=0)
    expected = stats.norm.logpdf(one["mu"]).sum() + stats.halfnorm.logpdf(one["sigma"]).sum()
    total = sum(values[0, 0] for values in tree["log_prior"].data_vars.values())
    assert total == pytest.approx(expected + 2 * np.log(0.5))
    assert (az.psense(tree, var_names=["mu"])["mu"] < 0.1).all()
    assert az.plot_prior_posterior(tree, var_names=["mu"])
    assert az.plot_ppc_dist(tree, kind="ecdf", num_samples=5)


@pytest.mark.slow
def test_a_joint_model_comes_back_from_pymc(recognition, tmp_path):
    people = mpt.Population.latent_trait(median={"D": 0.5, "g": 0.4}, sigma=0.5)
    data = mpt.simulate(recognition, people, participants=30, items=20, seed=1)
    scores = np.random.default_rng(1).normal(10 * data.true_values["D"], 0.5)
    estimator = mpt.LatentTrait(recognition)
    with estimator.to_pymc(data) as extended:
        pm.Normal("score", pm.Normal("gain", 0, 20) * extended["theta"][:, 0], 0.5, observed=scores)
        trace = pm.sample(2000, chains=4, random_seed=1, progressbar=False)
    fit = estimator.from_pymc(trace, data, seed=1)
    summary = fit.summary()
    assert abs(summary.loc[("extension", "gain"), "mean"] - 10) < 4 * summary["sd"].iloc[-1]
    for name in ("mu", "sigma", "rho", "theta", "gain", "offsets_0"):
        np.testing.assert_allclose(
            fit.idata["posterior"][name], trace["posterior"][name], atol=1e-4
        )
    assert fit.check_fit().table["p"].notna().all()
    assert "gain" in fit.report(tmp_path / "report.html").read_text(encoding="utf-8")
    again = mpt.load_fit(fit.save(tmp_path / "fit.nc"))
    pd.testing.assert_frame_equal(again.summary(), summary)
    assert "log_likelihood" not in again.to_arviz(draws=10)
    for refused in (
        again.marginal_likelihood,
        again.prior_sensitivity,
        lambda: mpt.compare({"a": again}),
    ):
        with pytest.raises(mpt.MPTError, match="cannot know"):
            refused()
    with pytest.raises(mpt.MPTError, match="other counts"):
        estimator.from_pymc(trace, data.exclude("participant == 1"))
    with pytest.raises(mpt.MPTError, match="lacks the variable"):
        mpt.BetaMPT(recognition).from_pymc(trace, data)
