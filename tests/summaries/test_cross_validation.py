"""Leave-one-out and WAIC, against closed forms and refitting."""

import numpy as np
import pandas as pd
import pytest
from arviz_stats.base import array_stats
from scipy import special, stats

import mptbayes as mpt
from mptbayes.progress import Progress
from mptbayes.summaries.cross_validation import integrated_log_likelihood, leave_one_out
from mptbayes.summaries.importance import leave_each_out
from tests.support.quadrature import COIN, YES


def test_integrating_out_a_beta_population_gives_the_beta_binomial(coin):
    posterior = mpt.BetaMPT(coin).fit(COIN, seed=1).posterior
    picks = posterior.picks(200)
    alpha, beta = posterior.level(None, picks).population.shapes
    errors = (
        integrated_log_likelihood(posterior, None, picks, Progress(False))
        - special.betaln(alpha + YES, beta + 10 - YES)
        + special.betaln(alpha, beta)
    )
    assert abs(errors.mean()) < 4 * errors.mean(axis=1).std() / 4 and np.median(abs(errors)) < 0.02


def test_loo_of_a_pooled_binomial_is_exact(coin):
    frame = pd.DataFrame({"yes": np.arange(30) % 4 + 3, "no": 7 - np.arange(30) % 4})
    yes, no = frame.sum() + 1
    exact = (special.betaln(yes, no) - special.betaln(yes - frame["yes"], no - frame["no"])).sum()
    table = mpt.compare(
        {
            "pooled": mpt.NonHierarchical(coin).fit(frame, seed=1),
            "alone": mpt.NonHierarchical(coin, pooling="none").fit(frame, seed=1),
        },
        draws=4000,
    )
    assert table["elpd"].tolist() == pytest.approx(
        [exact, special.betaln(frame["yes"] + 1, frame["no"] + 1).sum()], abs=0.1
    )


@pytest.mark.slow
def test_loo_agrees_with_refitting_source24(shared, source_model):
    from mptbayes.kernel.likelihood import log_likelihood

    frame = pd.read_csv(shared / "benchmark/source24.csv")
    estimator = mpt.LatentTrait(source_model)
    rng = np.random.default_rng(0)
    ours = leave_one_out(estimator.fit(frame, seed=1).posterior, 2000, Progress(False))
    exact = []
    variance = 0
    for k in range(24):
        posterior = estimator.fit(frame.drop(index=k), seed=k).posterior
        new = posterior.level(None, posterior.picks(2000)).population.draw_probits((2000, 400), rng)
        by_draw = np.exp(
            log_likelihood(
                source_model.forest.program,
                new,
                frame.loc[[k], list(source_model.categories)].to_numpy(),
            )[0]
        ).mean(axis=1)
        exact.append(np.log(by_draw.mean()))
        variance += by_draw.var() / by_draw.mean() ** 2 / 2000
    print("elpd", ours.elpd.sum(), "by refitting", sum(exact), "±", variance**0.5)
    # Importance sampling from as many draws has an error of the same order.
    assert abs(ours.elpd.sum() - sum(exact)) < 4 * np.sqrt(2 * variance)


def test_conditional_waic_follows_its_formula(coin):
    fit = mpt.BetaMPT(coin).fit(COIN, seed=1)
    densities = stats.binom.logpmf(
        YES, 10, fit.idata["posterior"]["theta"].to_numpy().reshape(-1, 6)
    )
    found = mpt.compare({"beta": fit}, criterion="waic", draws=10**6).loc["beta", "waic_treebugs"]
    assert found == pytest.approx(
        (-2 * densities.mean(axis=0) + densities.var(axis=0, ddof=1)).sum(), rel=1e-6
    )


@pytest.mark.parametrize("draws", [100, 1000])
def test_smoothed_importance_sampling_is_that_of_arviz(draws):
    rng = np.random.default_rng(draws)
    values = -(rng.normal(size=(12, draws)) ** 2) * np.geomspace(0.01, 2, 12)[:, None] - 30
    elpd, shapes, _ = array_stats.loo(values[:, None], chain_axis=1, draw_axis=2)
    assert np.ptp(shapes) > 1
    assert np.array(leave_each_out(values)) == pytest.approx(np.array([elpd, shapes]), abs=1e-9)


def test_a_constant_likelihood_is_its_own_prediction():
    assert leave_each_out(np.full((1, 200), -3.0))[0] == pytest.approx([-3])
