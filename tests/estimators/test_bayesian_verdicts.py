"""Intervals and verdicts that must allow for what a model leaves out. All data are simulated."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import mptbayes as mpt
from mptbayes.plans.schema import Correlation, Difference
from mptbayes.plans.verdicts import judge
from tests.support.monte_carlo import assert_mean
from tests.support.simulated import coin_counts, coins, recognition_counts, standardised


@pytest.fixture(scope="module")
def varied():
    rng = np.random.default_rng(1)
    yes = rng.binomial(200, rng.beta(8, 8, 24))
    return pd.DataFrame({"group": list("ab") * 12, "yes": yes, "no": 200 - yes})


@pytest.mark.parametrize("pooling", ["complete", "none"])
def test_non_hierarchical_differences_are_as_wide_as_those_of_a_t_test(coin, varied, pooling):
    fit = mpt.NonHierarchical(coin, group="group", pooling=pooling).fit(varied, seed=1)
    row, shares = fit.difference("a", "b").loc["p"], (varied["yes"] / 200).groupby(varied["group"])
    # The SD of a sum of two t variables with 11 degrees of freedom.
    assert row["sd"] == pytest.approx(np.hypot(*shares.sem()) * np.sqrt(11 / 9), rel=0.1)
    assert row["mean"] == pytest.approx(-shares.mean().diff().iloc[1], abs=0.2 * row["sd"])


def test_the_textbook_posterior_is_there_by_name(coin, varied):
    total = varied[["yes", "no"]].sum()
    fit = mpt.NonHierarchical(coin, errors="multinomial").fit(varied, seed=1)
    assert fit.summary()["sd"].item() == pytest.approx(stats.beta.std(*total + 1), rel=0.08)
    default = [mpt.NonHierarchical(coin, group=g).fit(varied, seed=1) for g in (None, "group")]
    with pytest.raises(mpt.MPTError, match=r"LatentTrait.*errors='multinomial'"):
        mpt.bayes_factor(*default)


def test_the_population_correlation_is_not_attenuated(recognition):
    rng = np.random.default_rng(1)
    x, rest, g = standardised(rng, 300, 3).T
    data = recognition_counts(rng, 0.25 + 0.4 * (0.6 * x + 0.8 * rest), 0.3 * g, 20, x=x)
    fit = mpt.LatentTrait(recognition).fit(data, seed=1)
    joint, two_step = (
        fit.covariate_correlations("x", joint=joint).loc["x", "D", "population"]
        for joint in (True, False)
    )
    assert abs(joint["mean"] - 0.6) < 2.5 * joint["sd"] < 0.25
    assert two_step["upper"] < 0.6


def test_with_known_parameters_the_correlation_has_fisher_s_error(recognition):
    rng = np.random.default_rng(1)
    x, rest, g = standardised(rng, 100, 3).T
    data = recognition_counts(rng, 0.4 * (0.8 * x + 0.6 * rest), 0.3 * g, 20_000, x=x)
    row = mpt.BetaMPT(recognition).fit(data, seed=1).covariate_correlations("x").iloc[1]
    assert row["sd"] == pytest.approx((1 - 0.8**2) / 10, rel=0.2)
    assert abs(row["mean"] - 0.8) < row["sd"]


def test_check_fit_sees_a_false_equality_and_passes_a_true_one(recognition):
    rng = np.random.default_rng(1)
    d, g = np.vstack([standardised(rng, 30, 2), standardised(rng, 30, 2)]).T
    estimator = mpt.LatentTrait(recognition, group="group", equal_across_groups="D")
    for gap in (0, 0.55):
        detection = 0.3 + np.repeat([gap, -gap], 30) + 0.4 * d
        data = recognition_counts(rng, detection, 0.4 * g, 60, group=np.repeat(["a", "b"], 30))
        fit = estimator.fit(data, seed=1)
        check = fit.check_fit()
        assert check.passed == fit.check_fit(new_participants=True).passed == (gap == 0)
        assert check.table.loc[("overall", "T1"), "p"] > 0.05
    assert "population" in check.sentence


def test_new_participants_scatter_as_the_beta_binomial_says(coin):
    data = mpt.simulate(
        coin, mpt.Population.beta(mean={"p": 0.5}, sd=0.2), participants=20, items=50, seed=1
    )
    fit = mpt.BetaMPT(coin).fit(data, seed=1)
    posterior = fit.idata["posterior"]
    # T1 of one binomial tree is the design effect over N, and 200 participants give its centre.
    effect = 1 + 49 / (1 + posterior["alpha"] + posterior["beta"])
    draws = fit.check_fit(new_participants=True, draws=4000).draws["T1_predicted"]
    assert_mean(draws.to_numpy()[None], float(effect.mean()) * (1 / 20 + 1 / 200))


def test_a_plan_supports_nothing_without_evidence(recognition):
    rng = np.random.default_rng(1)
    d, other = standardised(rng, 30, 2).T
    # A sample correlation of .25 among 30 has p = .18, however well each person is measured.
    data = recognition_counts(rng, 0.5 * d, 0.5 * (0.25 * d + 0.968 * other), 2000)
    fit = mpt.BetaMPT(recognition).fit(data, seed=1)
    assert fit.correlations(scope="sample")["lower"].item() > 0
    for rule in ("excludes_zero", "includes_zero"):
        plan = Correlation(name="H", kind="correlation", parameters=["D", "g"], rule=rule)
        assert judge(fit, plan, None)["verdict"] == "undecided"


@pytest.mark.parametrize("family", [mpt.BetaMPT, mpt.LatentTrait, mpt.NonHierarchical])
def test_a_difference_that_is_zero_by_construction_has_no_p(recognition, two_groups, family):
    estimator = family(recognition, group="group", equal_across_groups="g")
    fit = estimator.fit(two_groups, seed=1, draws=100)
    assert fit.difference("young", "old")["prob_positive"].isna().tolist() == [False, True]
    assert fit.derive(x="young.g - old.g")["prob_positive"].isna().all()
    with pytest.raises(mpt.MPTError, match="whatever the data"):
        fit.probability("young.g > old.g")
    plan = Difference(
        name="H", kind="difference", parameter="g", groups=["young", "old"], rule="rope",
        rope=[-0.1, 0.1],
    )  # fmt: skip
    with pytest.raises(mpt.MPTError, match="fixes this quantity"):
        judge(fit, plan, None)


def test_the_prior_on_a_common_parameter_is_used():
    data = coin_counts({"a": np.array([2, 5, 8]), "b": np.array([1, 2, 3])}, 10)
    estimator = mpt.BetaMPT(
        coins("ab"), common="b", priors=mpt.Priors(mean={"b": mpt.Beta(80, 20)})
    )
    fit, flat = (own.fit(data, seed=1) for own in (estimator, mpt.BetaMPT(coins("ab"), common="b")))
    assert_mean(fit.idata["posterior"]["theta_mean"].sel(parameter="b"), 86 / 130)
    found = mpt.bayes_factor(fit, flat, seed=1)
    expected = stats.betabinom.logpmf(6, 30, 80, 20) - stats.betabinom.logpmf(6, 30, 1, 1)
    assert abs(found.log_bf - expected) < 4 * found.error
    assert "priors" in found.favoured


@pytest.mark.parametrize("common", [(), "c"])
def test_mirrored_modes_are_never_reported_as_one(common):
    model = mpt.parse_model(
        "t two 0.5*a*a + 0.5*b*b\nt one a*(1-a) + b*(1-b)\nt none 0.5*(1-a)*(1-a) + 0.5*(1-b)*(1-b)"
        "\nu yes c\nu no (1-c)"
    )
    people = mpt.Population.latent_trait(median={"a": 0.85, "b": 0.25, "c": 0.5}, sigma=0.15)
    data = mpt.simulate(model, people, participants=30, items=60, seed=1)
    for seed in range(4):
        fit = mpt.LatentTrait(model, common=common).fit(data, seed=seed, draws=500)
        assert 0.2 < fit.probability("a > b")["probability"].item() < 0.8


def test_a_needless_difference_is_not_ranked_first(recognition):
    rng = np.random.default_rng(1)
    d, g = np.vstack([standardised(rng, 20, 2), standardised(rng, 20, 2)]).T
    for t, first in ((1.8, "null"), (4, "full")):
        gap = t * 0.4 * np.sqrt(2 / 20) * np.repeat([0.5, -0.5], 20)
        data = recognition_counts(
            rng, 0.4 * d + gap, 0.4 * g, 5000, group=np.repeat(["a", "b"], 20)
        )
        fits = {
            name: mpt.LatentTrait(recognition, group="group", equal_across_groups=shared).fit(
                data, seed=1
            )
            for name, shared in (("full", ()), ("null", "D"))
        }
        table = mpt.compare(fits)
        assert table.index[0] == first
        assert table["parameters"].to_dict() == {"full": 10, "null": 9}
