"""Tests, effects and derived quantities of frequentist fits."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import mptbayes as mpt

LINEUP = """
present tp_suspect dP + (1-dP)*b + (1-dP)*(1-b)*g*(1/6)
present tp_filler  (1-dP)*(1-b)*g*(5/6)
present tp_reject  (1-dP)*(1-b)*(1-g)
absent  ta_suspect (1-dA)*b + (1-dA)*(1-b)*g*(1/6)
absent  ta_filler  (1-dA)*(1-b)*g*(5/6)
absent  ta_reject  dA + (1-dA)*(1-b)*(1-g)
""".replace(" + ", "+")
YES = np.array([30, 45, 50, 80])


@pytest.fixture(scope="module")
def four(coin):
    frame = pd.DataFrame({"yes": YES, "no": 100 - YES, "coin": list("abcd")})
    return mpt.MaximumLikelihood(coin, group="coin").fit(frame)


def g2(p, yes=YES):
    return 2 * (stats.binom.logpmf(yes, 100, yes / 100) - stats.binom.logpmf(yes, 100, p)).sum()


def test_the_lineup_paper(shared):
    model = mpt.parse_model(LINEUP)
    table = pd.read_csv(shared.parent / "paradigms/lineups-winter2022/experiment1.csv")
    table["cell"] = table["cell"].str.removeprefix("exp1_")
    fit = mpt.MaximumLikelihood(model, group="cell", equal_across_groups=["b", "dA"]).fit(table)
    found = fit.test("dP[long_sim] = dP[short_sim]", "dP[long_seq] = dP[short_seq]")
    assert (found.df, round(found.g2, 2)) == (2, 72.21)
    again = fit.test("dP[long_sim] - dP[short_sim] = 0", "dP[long_seq] - dP[short_seq] = 0")
    assert (again.df, round(again.g2, 2)) == (2, 72.21)


def test_equality_among_some_groups(four):
    found, expected = four.test("p[a] = p[b] = p[c]"), g2(YES[:3].mean() / 100, YES[:3])
    assert (found.g2, found.df) == (pytest.approx(expected), 2)
    assert found.p_value == pytest.approx(stats.chi2.sf(expected, 2))
    assert str(found).startswith("Contradicted: p[a] = p[b] and p[b] = p[c]")
    assert four.effects().loc[("p", "coin"), "p"] == pytest.approx(
        four.test(equal_across_groups="p").p_value
    )


def test_an_order_across_groups(four):
    assert four.test("p[a] < p[b] < p[c] < p[d]").p_value == 1
    found, expected = four.test("p[a] > p[b]", bootstrap=1000, seed=1), g2(0.375, YES[:2])
    assert found.g2 == pytest.approx(expected)
    exact = stats.chi2.sf(expected, 1) / 2
    assert abs(found.p_value - exact) < 4 * np.sqrt(exact / 1000)
    assert four.test("p[a] - p[b] > 0").p_value == pytest.approx(exact, rel=1e-3)


def test_a_difference_of_differences_against_a_direct_search(four):
    def loss(x):
        return g2(np.array([x[0], x[0] + x[2], x[1], x[1] + x[2]]))

    expected = optimize.minimize(loss, [0.3, 0.5, 0.2], method="Nelder-Mead", tol=1e-10).fun
    assert four.test("p[b] - p[a] = p[d] - p[c]").g2 == pytest.approx(expected, abs=1e-4)


def test_derived_intervals_are_the_profile_likelihoods(four):
    row = four.derive(gap="p[d] - p[a]").loc["gap"]
    assert row["estimate"] == pytest.approx(0.5)
    assert row["se"] == pytest.approx(np.sqrt(0.21 / 100 + 0.16 / 100))
    for gap in row[["lower", "upper"]]:
        least = optimize.minimize_scalar(
            lambda a, gap=gap: g2(np.array([a, a + gap]), YES[[0, 3]]), bounds=(0.05, 0.99 - gap)
        )
        assert least.fun == pytest.approx(stats.chi2.ppf(0.95, 1), abs=0.01)


def test_a_cell_has_the_interval_of_the_summary(copied, mixed):
    fit = mpt.MaximumLikelihood(copied, group="group").fit(mixed)
    expected = fit.summary().loc["old", "D_deep"]
    np.testing.assert_allclose(fit.cells().loc["old", "D", "deep"], expected, atol=5e-4)
    pairs = ("D[old, deep] = D[young, deep]", "D[old, deep] - D[young, deep] = 0")
    as_restriction, as_constraint = map(fit.test, pairs)
    assert as_restriction.g2 == pytest.approx(as_constraint.g2, abs=1e-3)
    assert np.log(as_restriction.p_value) == pytest.approx(np.log(as_constraint.p_value), rel=0.05)


def test_an_average_with_a_cell_on_its_bound_is_missing(coin):
    frame = pd.DataFrame({"yes": [100, 60], "no": [0, 40], "coin": ["a", "b"]})
    row = mpt.MaximumLikelihood(coin, group="coin").fit(frame).effects().loc["p", "coin"]
    assert np.isnan(row["mean"])
    assert (row["prob_mean"], row["p"] < 1e-9) == (pytest.approx(0.4), True)


def test_without_pooling_a_hypothesis_is_a_t_test_of_the_estimates(copied, mixed):
    estimator = mpt.MaximumLikelihood(copied, group="group", pooling="none", errors="multinomial")
    fit = estimator.fit(mixed)
    own = fit.participants(intervals="wald")["estimate"].unstack().loc[list(mixed.participants)]
    young, old = own[:30], own[30:]
    paired = stats.ttest_rel(young["D_deep"], young["D_flat"]).pvalue
    assert fit.test("D[young, deep] - D[young, flat] = 0").p_value == pytest.approx(
        paired, rel=1e-4
    )
    welch = stats.ttest_ind(young["g"], old["g"], equal_var=False)
    assert fit.test("g[young] - g[old] = 0").p_value == pytest.approx(welch.pvalue, rel=1e-4)
    row = fit.derive(x="g[young] - g[old]").loc["x"]
    np.testing.assert_allclose(row[["lower", "upper"]], welch.confidence_interval(), rtol=1e-4)


def test_marginal_ml_finds_the_bayesian_effects(copied, mixed, routes):
    fit = mpt.MarginalML(copied, group="group").fit(mixed)
    table, bayesian = fit.effects(), routes["copies"].effects()
    width = bayesian["upper"] - bayesian["lower"]
    assert (abs(table["mean"] - bayesian["mean"]) < 0.1 * width).all()
    assert (table.loc["D", "p"] < 0.01).all()
    expected = fit.difference("young", "old", on="theta_mean").loc["g"].iloc[:4]
    found = fit.derive(on="theta_mean", x="g[young] - g[old]").loc["x"]
    np.testing.assert_allclose(found, expected, rtol=1e-3)


def test_latent_classes_derive_their_difference(recognition, two_groups):
    fit = mpt.LatentClass(recognition, group="group").fit(two_groups, seed=1)
    expected = fit.difference("young", "old").loc["D"]
    np.testing.assert_allclose(
        fit.derive(x="D[young] - D[old]").loc["x"], expected.iloc[:4], rtol=1e-4
    )
    assert fit.test("D[young] - D[old] = 0").p_value == pytest.approx(expected["p"], rel=1e-3)
