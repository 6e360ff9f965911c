"""Intervals, tests and verdicts of marginal and latent-class fits, on simulated data."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import mptbayes as mpt
from tests.support.coins import COINS, tossed
from tests.support.paths import FORMAT_1


def ends(table, *key):
    return table.loc[key if len(key) > 1 else key[0], ["lower", "upper"]].tolist()


@pytest.fixture(scope="module")
def probits():
    return np.random.default_rng(1).multivariate_normal([0.2, -0.3], [[0.2, 0.1], [0.1, 0.3]], 18)


@pytest.mark.parametrize("intervals", ["profile", "closed_form"])
def test_nine_participants_get_students_intervals(probits, intervals):
    table = mpt.MarginalML(COINS).fit(tossed(probits[:9])).population(intervals=intervals)
    a = probits[:9, 0]
    student = stats.ttest_1samp(a, 0).confidence_interval()
    assert ends(table, "mu", "a") == pytest.approx(student, abs=2e-3)
    assert ends(table, "theta_median", "a") == pytest.approx(special.ndtr(student), abs=1e-3)
    lower, upper = np.sqrt(9 * a.var() / stats.chi2.ppf([0.975, 0.025], 8))
    assert table.loc[("sigma", "a"), "upper"] == pytest.approx(upper, rel=5e-3)
    assert 0 < table.loc[("sigma", "a"), "lower"] < lower


def test_a_correlations_interval_reaches_0_at_the_level_of_its_t_test(probits):
    fit, p = mpt.MarginalML(COINS).fit(tossed(probits)), stats.pearsonr(*probits.T).pvalue
    assert fit.summary(on="rho", level=1 - p)["lower"].item() == pytest.approx(0, abs=3e-3)
    independent = mpt.MarginalML(COINS, correlated=False).fit(fit.data)
    assert mpt.likelihood_ratio_test(independent, fit).p_value == pytest.approx(p, rel=0.02)
    plain = mpt.likelihood_ratio_test(independent, fit, correction=False)
    assert plain.p_value == pytest.approx(stats.chi2.sf(plain.g2, 1))


def test_differences_and_slopes_match_linear_models(probits):
    x = np.arange(18.0)
    frame = tossed(probits, group=np.repeat(["u", "v"], 9), x=x)
    difference = mpt.MarginalML(COINS, group="group").fit(frame).difference("u", "v", on="mu")
    welch = stats.ttest_ind(probits[:9, 0], probits[9:, 0], equal_var=False)
    assert difference.loc["a", "p"] == pytest.approx(welch.pvalue, rel=0.03)
    assert ends(difference, "a") == pytest.approx(welch.confidence_interval(), abs=0.015)

    slopes = mpt.MarginalML(COINS, formulas="a ~ x").fit(frame).summary(on="slope")
    line = stats.linregress(x, probits[:, 1])
    expected = stats.t.interval(0.95, 16, line.slope, line.stderr)
    assert ends(slopes, "b ~ x") == pytest.approx(expected, abs=2e-4)
    assert "b ~ x" in " ".join(slopes.attrs["notes"])


def test_a_profile_with_few_trials_matches_brute_force(coin):
    yes = np.array([12, 12, 11, 12, 9, 12, 10, 12, 12, 7, 11, 12])
    z = np.linspace(-7, 7, 561)[:, None]

    def loss(mean, sigma):
        theta = special.ndtr(special.ndtri(mean) * np.hypot(1, sigma) + sigma * z)
        return -2 * np.log((stats.binom.pmf(yes, 12, theta) * stats.norm.pdf(z)).sum(axis=0)).sum()

    def profile(mean):
        return optimize.minimize_scalar(lambda sigma: loss(mean, sigma), bounds=(0, 4)).fun

    best = optimize.minimize_scalar(profile, bounds=(0.7, 0.99))
    limit = best.fun + 12 * np.log1p(stats.t.ppf(0.975, 11) ** 2 / 11)
    expected = [optimize.brentq(lambda m: profile(m) - limit, best.x, end) for end in (0.5, 0.999)]
    fit = mpt.MarginalML(coin).fit(pd.DataFrame({"yes": yes, "no": 12 - yes}))
    assert ends(fit.summary(), "p") == pytest.approx(expected, abs=1e-3)
    wald = fit.summary(intervals="wald").loc["p"]
    assert wald["lower"] == pytest.approx(wald["estimate"] - stats.norm.ppf(0.975) * wald["se"])


def test_a_perfect_correlation_keeps_a_wide_interval():
    yes = np.array([13, 17, 14, 18, 12, 19, 11, 16, 20, 10])
    fit = mpt.MarginalML(COINS).fit(tossed(special.ndtri(np.c_[yes, yes] / 30), 30))
    for intervals in ("profile", "closed_form"):
        row = fit.summary(on="rho", intervals=intervals).iloc[0]
        assert row["estimate"] == pytest.approx(1, abs=1e-3)
        assert row["lower"] < 0.5
        assert np.isnan(row["se"])


@pytest.mark.parametrize("family", [mpt.MarginalML, mpt.LatentClass])
def test_guessing_is_unknown_where_nobody_guesses(recognition, two_groups, family):
    frame = two_groups.to_frame()
    frame.loc[frame["group"] == "young", ["hit", "miss", "cr", "fa"]] = [40, 0, 40, 0]
    fit = family(recognition, group="group").fit(frame, seed=1)
    pooled = mpt.MaximumLikelihood(recognition, group="group").fit(frame).summary()
    table = fit.summary()
    assert table["estimate"].isna().tolist() == pooled["estimate"].isna().tolist()
    assert ends(table, "young", "g") == [0, 1]
    assert 0.85 < table.loc[("young", "D"), "lower"] < 1
    assert "cannot identify 'young g'" in repr(table)
    difference = fit.difference("young", "old")
    assert difference.loc["g"].isna().all()
    assert difference.loc["D", "p"] < 1e-4


def test_a_difference_that_the_model_sets_to_0_has_no_p(recognition, two_groups):
    fit = mpt.MarginalML(recognition, group="group", equal_across_groups="D").fit(two_groups)
    row = fit.difference("young", "old", on="theta_median").loc["D"]
    assert row["estimate"] == 0
    assert np.isnan(row["p"])
    check, apart = fit.check_fit(), mpt.MarginalML(recognition, group="group").fit(two_groups)
    assert not check.passed
    p = check.table.xs("G2", level="statistic")["p"].item()
    assert p == pytest.approx(mpt.likelihood_ratio_test(fit, apart).p_value)


@pytest.mark.parametrize("family", [mpt.MarginalML, mpt.LatentClass])
def test_mirrored_maxima_are_not_one_answer(family, tmp_path):
    """Both and neither of two coins tell their probabilities, but not whose is which."""
    lines = ["t both a*b", "t one a*(1-b)", "t one (1-a)*b", "t none (1-a)*(1-b)"]
    model = mpt.parse_model("\n".join(lines))
    people = mpt.Population.latent_trait(median={"a": 0.85, "b": 0.25}, sigma=0.15)
    frame = mpt.simulate(model, people, participants=20, items=200, seed=1).to_frame()
    fit = family(model).fit(frame, seed=1)
    assert not fit.converged
    assert "not globally identified" in fit.summary().attrs["warning"]
    assert not mpt.load_fit(fit.save(tmp_path / "fit.nc")).converged
    assert family(model.restrict("b < a")).fit(frame, seed=1).converged


@pytest.mark.parametrize("family", [mpt.MarginalML, mpt.LatentClass])
def test_orders_report_the_users_parameters(family):
    rng = np.random.default_rng(1)
    b = special.ndtr(rng.normal(0.5, 0.3, 40))
    theta = np.c_[b * special.ndtr(rng.normal(0, 0.3, 40)), b]
    table = family(COINS.restrict("a < b")).fit(tossed(special.ndtri(theta), 500), seed=1).summary()
    assert sorted(table.index) == ["a", "b"]
    student = stats.ttest_1samp(theta[:, 0], 0).confidence_interval()
    # Half a standard error: the estimators are not the sample's mean.
    assert ends(table, "a") == pytest.approx(student, abs=stats.sem(theta[:, 0]) / 2)


def test_the_means_of_classes_allow_for_differences_within_them(probits):
    frame = tossed(probits, 1000, group=np.repeat(["u", "v"], 9))
    shares = frame["ya"].to_numpy().reshape(2, 9) / 1000
    fit = mpt.LatentClass(COINS, group="group").fit(frame, seed=1)
    table = fit.summary().xs("a", level="parameter")
    np.testing.assert_allclose(table["estimate"], shares.mean(axis=1), atol=1e-6)
    np.testing.assert_allclose(table["se"], stats.sem(shares, axis=1), rtol=1e-3)
    welch = stats.ttest_ind(*shares, equal_var=False)
    assert fit.difference("u", "v").loc["a", "p"] == pytest.approx(welch.pvalue, rel=0.05)


def test_the_interval_of_a_mean_allows_for_aggregation_bias(recognition):
    """Pooling gives most weight to the guesses of those who detect least."""
    people = mpt.Population.latent_trait(
        median={"D": 0.5, "g": 0.5}, sigma=0.7, rho={("D", "g"): 0.9}
    )
    data = mpt.simulate(recognition, people, participants=400, items=200, seed=1)
    row = mpt.LatentClass(recognition, classes=1).fit(data, seed=1).summary().loc["g"]
    assert row["estimate"] + 3 * row["se"] < 0.5 < row["upper"]


def test_the_verdict_on_fit_allows_for_the_number_of_tests(recognition, two_groups):
    table = mpt.LatentClass(recognition, group="group").fit(two_groups, seed=1).check_fit().table
    assert table["p_holm"].min() == pytest.approx(min(4 * table["p"].min(), 1))


def test_a_verdict_can_fail_with_few_samples(recognition, two_groups):
    fit = mpt.LatentClass(recognition, classes=1, group="group").fit(two_groups, seed=1)
    assert not fit.check_fit(bootstrap=20).passed


def test_a_missing_correlation_misfits(probits):
    frame = tossed(np.c_[probits[:, 0], probits[:, 0] + 0.3 * probits[:, 1]], 200)
    assert mpt.MarginalML(COINS).fit(frame, seed=1).check_fit().passed
    check = mpt.MarginalML(COINS, correlated=False).fit(frame, seed=1).check_fit()
    assert check.table.loc["T2", "p_holm"] < 0.05 < check.table.loc["T1", "p"]


def test_unidentified_formulas_and_unknown_intervals_are_refused(recognition, two_groups):
    with pytest.raises(mpt.MPTError, match="identif"):
        mpt.MarginalML(mpt.builtin_model("2ht")).fit(two_groups.to_frame())
    for family in (mpt.MarginalML, mpt.LatentClass):
        with pytest.raises(mpt.MPTError, match="intervals"):
            family(recognition).fit(two_groups, seed=1).summary(intervals="exact")


def test_wald_intervals_are_those_of_format_1():
    saved = FORMAT_1 / "marginal_one_parameter.nc"
    expected = pd.read_csv(saved.with_suffix(".csv"), index_col=0)
    np.testing.assert_allclose(mpt.load_fit(saved).summary(intervals="wald"), expected, atol=1e-6)
