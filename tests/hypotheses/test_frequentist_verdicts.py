"""Each question to a frequentist fit has one named test, whichever method asks it."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import mptbayes as mpt
from tests.support.coins import COINS, tossed

ESTIMATORS = {
    "pooled": mpt.MaximumLikelihood,
    "multinomial": partial(mpt.MaximumLikelihood, errors="multinomial"),
    "unpooled": partial(mpt.MaximumLikelihood, pooling="none"),
    "marginal": mpt.MarginalML,
    "classes": mpt.LatentClass,
}


@pytest.fixture(scope="module")
def unequal_groups(recognition):
    populations = {
        name: mpt.Population.latent_trait(median={"D": median, "g": 0.4}, sigma=sigma)
        for name, median, sigma in (("young", 0.62, 0.3), ("old", 0.5, 0.7))
    }
    sizes = {"young": 20, "old": 8}
    return mpt.simulate(recognition, populations, participants=sizes, items=40, seed=1)


@pytest.fixture(scope="module", params=ESTIMATORS)
def fit(request, recognition, unequal_groups):
    return ESTIMATORS[request.param](recognition, group="group").fit(unequal_groups, seed=1)


def fit_counts(coin, yes):
    frame = pd.DataFrame({"yes": yes, "no": 100 - np.array(yes), "group": list("abc")[: len(yes)]})
    return mpt.MaximumLikelihood(coin, group="group").fit(frame, seed=1)


def test_all_methods_give_one_p_value(fit):
    difference, effects = fit.difference("young", "old"), fit.effects()
    for name in ("D", "g"):
        result = fit.test(f"{name}[young] = {name}[old]")
        for row in (difference.loc[name], effects.loc[name, "group"]):
            assert (row["p"], row["statistic"]) == pytest.approx((result.p_value, result.statistic))
        is_significant = result.p_value < 0.05
        assert result.verdict == ("contradicted" if is_significant else "undecided")
        assert effects.loc[(name, "group"), "verdict"] == (
            "supported" if is_significant else "undecided"
        )
        # Other notations start the optimiser elsewhere.
        for text in (f"{name}[old] - {name}[young] = 0", f"{name}[young] / {name}[old] = 1"):
            assert fit.test(text).p_value == pytest.approx(result.p_value, rel=0.02)
    contrast = fit.contrast("group", "young", "old")
    np.testing.assert_allclose(contrast, difference[contrast.columns], atol=1e-3)


def test_an_interval_reaches_zero_at_the_level_of_its_test(fit):
    level = 1 - fit.test("g[young] = g[old]").p_value
    for text in ("g[young] = g[old]", "g[young] / g[old] = 1"):
        row = fit.test(text, level=level).table.iloc[0]
        assert abs(row[["lower", "upper"]]).min() < 0.03 * row["se"]


def test_an_order_has_half_the_two_sided_p_value(fit):
    two_sided = fit.test("g[young] = g[old]")
    sign = ">" if two_sided.table["estimate"].item() > 0 else "<"
    observed, reverse = fit.test(f"g[young] {sign} g[old]"), fit.test(f"g[old] {sign} g[young]")
    half = two_sided.p_value / 2
    assert (observed.p_opposite, observed.p_value) == pytest.approx((half, 1 - half), rel=1e-3)
    assert (reverse.p_opposite, reverse.p_value) == pytest.approx((1 - half, half), rel=1e-3)


def test_a_sentence_has_the_verdict_test_statistic_and_size(coin):
    statistic, p = stats.chi2_contingency([[58, 42], [45, 55]], False, lambda_=0)[:2]
    assert 0.05 < p < 0.1
    fit = fit_counts(coin, [58, 45])
    result = fit.test("p[a] > p[b]")
    text = " ".join(repr(result).split())
    assert text.startswith("Supported: p[a] > p[b]")
    assert (
        f"likelihood-ratio test, ΔG²(1) = {statistic:.2f}, one-sided p = {p / 2:.3f}".replace(
            "= 0.", "= ."
        )
        in text
    )
    # .13 ± 1.96 √((.58 · .42 + .45 · .55) / 100)
    assert ".13, 95% CI [-.01, .27]. The test is one-sided" in text
    assert fit.test("p[a] > p[b]", level=0.99).verdict == "undecided"
    assert fit.test("p[a] < p[b]").verdict == "contradicted"
    assert fit.test("p[a] = p[b]").verdict == "undecided"
    assert fit.test(equal_across_groups="p", level=0.9).verdict == "contradicted"


def test_crossed_groups_are_compared_like_single_ones(coin):
    yes = np.array([30, 45, 50, 60])
    frame = pd.DataFrame({"yes": yes, "no": 100 - yes, "age": list("yyoo"), "site": list("pqpq")})
    fit, counts = (
        mpt.MaximumLikelihood(coin, group=["age", "site"]).fit(frame),
        np.c_[yes, 100 - yes],
    )
    overall, pair = (stats.chi2_contingency(own, False, lambda_=0) for own in (counts, counts[1:3]))
    assert fit.test(equal_across_groups="p").p_value == pytest.approx(overall.pvalue)
    assert fit.difference("y, q", "o, p").loc["p", "p"] == pytest.approx(pair.pvalue)


def test_a_fit_of_times_has_one_test_in_results_and_reports():
    model = mpt.parse_model("t; yes; p; fast, sd, 0\nt; no; (1-p); slow, sd, 0", latent="lognormal")
    rng = np.random.default_rng(1)
    log_times = rng.normal(np.repeat([6.2, 6.3], 40), 0.3)
    trials = pd.DataFrame(
        {"id": 1, "category": np.repeat(["yes", "no"], 40), "rt": np.exp(log_times)}
    )
    fit = mpt.MaximumLikelihood(model).fit(mpt.read_trials(trials, model, outcome="rt", unit="ms"))
    within = np.mean([half.var() for half in np.split(log_times, 2)])
    g2 = 80 * np.log(log_times.var() / within)
    p = stats.chi2.sf(g2, 1)
    assert fit.test("fast = slow").g2 == pytest.approx(g2, abs=1e-3)
    assert fit.test("fast < slow").p_opposite == pytest.approx(p / 2, rel=1e-3)
    assert f"p = {p:.3f}".replace("0.", ".") in fit.write_up("fast = slow").results


def test_a_conjunction_needs_each_part(coin):
    fit = fit_counts(coin, [80, 50, 46])
    weakest = stats.chi2_contingency([[50, 50], [46, 54]], False, lambda_=0).pvalue / 2
    result = fit.test("p[a] > p[b] > p[c]")
    assert (result.verdict, result.p_opposite) == ("undecided", pytest.approx(weakest))
    assert "weakest part, p[b] > p[c]" in result.evidence
    assert fit.test("p[a] > p[b]", "p[a] > p[c]").verdict == "supported"
    assert fit.test("p[a] > p[b]", "p[b] = p[c]").verdict == "undecided"
    assert fit.test("p[a] < p[b]", "p[b] > p[c]").verdict == "contradicted"


@pytest.mark.parametrize("estimator", ESTIMATORS.values(), ids=ESTIMATORS)
def test_an_unidentified_parameter_has_no_p_value(recognition, unequal_groups, estimator):
    frame = unequal_groups.to_frame()
    frame.loc[frame["group"] == "young", ["hit", "miss", "cr", "fa"]] = [40, 0, 40, 0]
    fit = estimator(recognition, group="group").fit(frame, seed=1)
    effects = fit.effects()
    assert fit.difference("young", "old").loc["g"].isna().all()
    assert effects.loc["g", "group"].drop(["df", "verdict"]).isna().all()
    for text in ("g[young] = g[old]", "g[young] > g[old]", "g = 0.5"):
        result = fit.test(text)
        assert np.isnan([result.p_value, result.p_opposite, result.statistic]).all()
        assert result.verdict == "undecided"
        assert "cannot identify" in result.evidence
    # Detection is at its ceiling, which is identified.
    assert effects.loc[("D", "group"), "verdict"] == "supported"
    assert fit.test("D[young] > D[old]").verdict == "supported"
    row = fit.contrast("group", "young", "old").loc["D"]
    assert 0 < row["lower"] < row["estimate"] < row["upper"] < 1


def test_unpooled_hypotheses_are_about_the_means():
    probits = np.random.default_rng(1).normal(0.1, 0.4, (9, 2))
    frame = tossed(probits, 1000)
    shares = frame[["ya", "yb"]].to_numpy() / 1000
    fit = mpt.MaximumLikelihood(COINS, pooling="none", errors="multinomial").fit(frame, seed=1)
    student, result = stats.ttest_1samp(shares[:, 0], 0.5), fit.test("a = 0.5")
    assert (result.statistic, result.residual_df, result.p_value) == pytest.approx(
        (student.statistic**2, 8, student.pvalue), rel=1e-4
    )
    gaps = shares.mean(axis=0) - 0.5
    hotelling = 9 * gaps @ np.linalg.solve(np.cov(shares.T), gaps) * 7 / (2 * 8)
    assert fit.test("a = b = 0.5").p_value == pytest.approx(stats.f.sf(hotelling, 2, 7), rel=1e-4)
    counts = frame[["ya", "na"]].to_numpy()
    summed = 2 * special.xlogy(counts, counts / 500).sum()
    assert fit.test("a = 0.5", scope="participants", bootstrap=20).g2 == pytest.approx(summed)


def test_an_ordered_parameter_is_tested_on_its_median():
    """The groups' medians of a agree, but not the products of their free parameters' medians."""
    rng = np.random.default_rng(1)
    median = np.median(special.ndtr(rng.normal(0.8, 1, (2, 10**6))).prod(axis=0))
    assert special.ndtr(0.8) ** 2 - median > 0.08
    scores = stats.norm.ppf(stats.qmc.Sobol(2, rng=rng).random(128))
    factors = special.ndtr([0.8 + scores, special.ndtri(np.sqrt(median)) + 0.15 * scores])
    theta = np.c_[factors.prod(axis=2).ravel(), factors[..., 0].ravel()]
    frame = tossed(special.ndtri(theta), 300, group=np.repeat(["x", "y"], 128))
    fit = mpt.MarginalML(COINS.restrict("a < b"), group="group").fit(frame)
    result = fit.test("a[x] = a[y]")
    assert result.p_value > 0.5
    assert result.table["estimate"].item() == pytest.approx(0, abs=0.02)


def test_a_derived_quantity_is_named_as_a_function_of_means(recognition, unequal_groups):
    fit = mpt.MarginalML(recognition).fit(unequal_groups)
    table = fit.derive(on="theta_mean", x="D * g")
    assert table["estimate"].item() == pytest.approx(fit.summary()["estimate"].prod())
    assert table.attrs["heading"][0].startswith("Functions of the population means")
