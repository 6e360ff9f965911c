"""`MarginalML` gives each between-participant cell its own SDs."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import mptbayes as mpt
from tests.support.coins import COINS, tossed
from tests.support.monte_carlo import assert_share
from tests.support.paths import FORMAT_2

SIZES = (10, 40)
GROUPS = np.repeat(["patient", "control"], SIZES)


@pytest.fixture(scope="module")
def probits():
    means, sds = np.repeat([[0.3, 0], [0.8, 0.3]], SIZES, axis=1)[..., None]
    return np.random.default_rng(1).normal(means, sds, (len(GROUPS), 2))


@pytest.fixture(scope="module")
def frame(probits):
    return tossed(probits, group=GROUPS)


@pytest.fixture(scope="module")
def by_formula(frame):
    return mpt.MarginalML(COINS, formulas="a ~ group").fit(frame, seed=1)


def test_a_factor_gets_welchs_test(probits, frame, by_formula):
    for name, scores in zip("ab", probits.T, strict=True):
        welch = stats.ttest_ind(scores[:10], scores[10:], equal_var=False)
        result = by_formula.test(f"{name}[patient] = {name}[control]")
        assert result.p_value == pytest.approx(welch.pvalue, rel=0.05)
        assert result.residual_df == pytest.approx(welch.df, rel=0.01)
        row = by_formula.effects().loc[name, "group"]
        expected = welch.confidence_interval()
        assert row[["lower", "upper"]].tolist() == pytest.approx(expected, abs=0.015)
    by_group = mpt.MarginalML(COINS, group="group").fit(frame)
    assert by_formula.n_parameters == by_group.n_parameters
    assert by_formula.log_likelihood == pytest.approx(by_group.log_likelihood, abs=0.01)


def test_cell_sigmas_are_the_cells_sds(probits, by_formula):
    sds = np.array([probits[:10, 0].std(), probits[10:, 0].std()])
    table = by_formula.summary(on="cell_sigma").loc[["a[patient]", "a[control]"]]
    np.testing.assert_allclose(table["estimate"], sds, rtol=2e-3)
    upper = sds * np.sqrt(SIZES / stats.chi2.ppf(0.025, np.subtract(SIZES, 1)))
    np.testing.assert_allclose(table["upper"], upper, rtol=5e-3)
    sigma = by_formula.summary(on="sigma").loc["a", "estimate"]
    assert sigma == pytest.approx(np.sqrt(np.mean(sds**2)), rel=2e-3)
    mean = by_formula.derive(on="theta_mean", x="a[patient]")["estimate"].item()
    assert mean == pytest.approx(
        special.ndtr(probits[:10, 0].mean() / np.hypot(1, sds[0])), rel=1e-3
    )


@pytest.mark.parametrize("design", [{"formulas": "a ~ group"}, {"group": "group"}])
def test_equal_variances_give_students_test_and_fail_the_check(probits, frame, design):
    fit = mpt.MarginalML(COINS, equal_variances=True, **design).fit(frame, seed=1)
    student, result = (
        stats.ttest_ind(*np.split(probits[:, 0], [10])),
        fit.test("a[patient] = a[control]"),
    )
    assert (result.p_value, result.residual_df) == pytest.approx((student.pvalue, 48), rel=0.01)
    check = fit.check_fit()
    assert not check.passed
    assert check.table.loc[("patient", "T2"), "p_holm"] < 0.05


def test_the_check_passes_with_sds_by_cell(by_formula):
    check = by_formula.check_fit()
    assert check.passed
    assert set(check.table.index.get_level_values("group")) == set(GROUPS)


def test_several_levels_match_normal_theory():
    rng, sizes = np.random.default_rng(1), np.array([8, 12, 20, 20])
    probits = rng.normal(0, np.repeat([0.6, 0.4, 0.2, 0.3], sizes)[:, None], (60, 2))
    probits[:8] += 0.5
    frame = tossed(probits, group=np.repeat(list("wxyz"), sizes))
    samples = np.split(probits[:, 0], np.cumsum(sizes)[:-1])
    equal, unequal = (
        mpt.MarginalML(COINS, formulas="a ~ group", equal_variances=option)
        .fit(frame)
        .test("a[w] = a[x] = a[y] = a[z]")
        for option in (True, False)
    )
    assert np.log(equal.p_value) == pytest.approx(np.log(stats.f_oneway(*samples).pvalue), rel=0.02)

    def compute_ratios(means, variances):
        common = np.linspace(-0.4, 0.4, 161)[:, None, None]
        return (np.log1p((means - common) ** 2 / variances) @ sizes).min(axis=0)

    means, variances = np.array([(sample.mean(), sample.var()) for sample in samples]).T
    assert unequal.g2 == pytest.approx(compute_ratios(means, variances).item(), abs=0.02)
    shape = (10_000, len(sizes))
    null_means = rng.normal(0, np.sqrt(variances / sizes), shape)
    null_ratios = compute_ratios(null_means, variances * rng.chisquare(sizes - 1, shape) / sizes)
    assert_share(np.mean(null_ratios > unequal.g2), unequal.p_value, len(null_ratios))


def test_a_comparison_of_two_fits_gives_the_p_value_of_test(frame, by_formula):
    expected = by_formula.test("a[patient] = a[control]").p_value
    without_factor = mpt.MarginalML(COINS, formulas=["a ~ 1", "b ~ group"]).fit(frame)
    shared_mean = mpt.MarginalML(COINS, group="group", equal_across_groups="a").fit(frame)
    for restricted in (without_factor, shared_mean):
        result = mpt.likelihood_ratio_test(restricted, by_formula)
        assert result.p_value == pytest.approx(expected, rel=5e-3)


def test_large_fits_get_welchs_test_by_walds_method(probits, frame, monkeypatch):
    monkeypatch.setattr("mptbayes.estimators.marginal_fit._MOST_EFFECTS_TO_PROFILE", 0)
    fit = mpt.MarginalML(COINS, formulas="a ~ group").fit(frame)
    welch = stats.ttest_ind(*np.split(probits[:, 0], [10]), equal_var=False)
    row = fit.effects().loc["a", "group"]
    expected = [welch.statistic**2, welch.df, welch.pvalue, *welch.confidence_interval()]
    found = row[["statistic", "residual_df", "p", "lower", "upper"]].tolist()
    assert found == pytest.approx(expected, rel=0.01, abs=2e-3)


def test_a_cell_at_the_ceiling_has_the_interval_of_its_group(probits):
    frame = tossed(probits, 40, group=GROUPS)
    frame.loc[GROUPS == "patient", ["ya", "na"]] = [40, 0]
    row = mpt.MarginalML(COINS, formulas="a ~ group").fit(frame).cells().loc["a", "patient"]
    # Without an error in 400 trials the SD is 0, and the likelihood ratio is -800 ln a.
    critical = 10 * np.log1p(stats.t.ppf(0.975, 9) ** 2 / 9)
    assert row[["lower", "upper"]].tolist() == pytest.approx([np.exp(-critical / 800), 1], abs=1e-3)


def test_within_groups_shares_only_among_the_formulas_cells(frame):
    frame = frame.assign(site=np.resize(["p", "q"], len(frame)))
    # Two groups with four coefficients each, and three entries in a covariance matrix.
    for equal_variances, matrix_count in ((False, 4), ("within_groups", 2), (True, 1)):
        estimator = mpt.MarginalML(
            COINS, group="group", formulas="a ~ site", equal_variances=equal_variances
        )
        assert estimator.fit(frame).n_parameters == 8 + 3 * matrix_count


def test_a_cell_of_one_takes_the_largest_cells_sds(frame):
    frame = frame.assign(group=[*GROUPS[:-1], "other"])
    table = mpt.MarginalML(COINS, formulas="a ~ group").fit(frame).summary(on="cell_sigma")
    assert table.loc["a[other]", "estimate"] == table.loc["a[control]", "estimate"]
    assert "largest cell: 'other'" in " ".join(table.attrs["notes"])


def test_saved_fits_keep_their_variances(by_formula, tmp_path):
    loaded = mpt.load_fit(by_formula.save(tmp_path / "fit.nc"))
    pd.testing.assert_frame_equal(loaded.effects(), by_formula.effects())
    released = mpt.load_fit(FORMAT_2 / "marginal_factor.nc")
    assert released.estimator.equal_variances == "within_groups"
    expected = pd.read_csv(FORMAT_2 / "marginal_factor.csv", index_col=0)
    np.testing.assert_allclose(released.summary(), expected, atol=1e-3)
    refitted = released.estimator.fit(released.data)
    assert refitted.log_likelihood == pytest.approx(released.log_likelihood, abs=0.01)
