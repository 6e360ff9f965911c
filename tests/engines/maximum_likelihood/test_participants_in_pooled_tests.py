"""Pooled results allow for participants' differences. All data are simulated."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import mptbayes as mpt
from mptbayes.engines.maximum_likelihood.clusters import residual_df, unbiased_residuals
from tests.support.monte_carlo import assert_share


def coins(*names):
    return mpt.parse_model("\n".join(f"t{p} y{p} {p}\nt{p} n{p} (1-{p})" for p in names))


def tosses(trials, **heads):
    columns = {f"y{p}": np.array(own) for p, own in heads.items()}
    return pd.DataFrame(columns | {f"n{p}": trials - np.array(own) for p, own in heads.items()})


def two_groups(first, second, trials=100):
    return tosses(trials, a=[*first, *second]).assign(g=["x"] * len(first) + ["y"] * len(second))


def test_residuals_are_unbiased_with_unequal_trials():
    trials = np.array([5, 10, 40, 200])
    # The residuals are linear in the participants' rates, which here have variance 1.
    tiled = np.tile(trials[:, None], 4)
    operator, df = unbiased_residuals(np.diag(trials * 1.0), tiled), residual_df(tiled)
    strengths = np.linalg.eigvalsh(operator.T @ operator)
    assert strengths.sum() == pytest.approx(trials @ trials)
    assert df[0] == pytest.approx(strengths.sum() ** 2 / (strengths**2).sum())


@pytest.mark.parametrize("heads", [[44, 62], [40, 55, 67], [38, 45, 52, 57, 60, 64, 66]])
def test_few_participants_get_the_t_test(heads):
    fit = mpt.MaximumLikelihood(coins("a")).fit(tosses(100, a=heads))
    # G² and t² agree to the second order in the distance from the null.
    expected = pytest.approx(stats.ttest_1samp(heads, 50).pvalue, rel=0.01)
    assert fit.test("a = 0.5").p_value == expected
    fixed = mpt.MaximumLikelihood(coins("a", "b").restrict("a = 0.5"))
    fit = fixed.fit(tosses(100, a=heads, b=heads))
    assert fit.p_value == expected
    assert fit.check_fit().table["p"].item() == expected
    textbook = replace(fixed, errors="multinomial").fit(fit.data)
    assert textbook.p_value == pytest.approx(stats.chi2.sf(fit.g2, 1))


def test_unequal_groups_get_welchs_test():
    first, second = [35, 52, 60, 71], np.linspace(38, 58, 21).astype(int)
    fit = mpt.MaximumLikelihood(coins("a"), group="g").fit(two_groups(first, second))
    welch = pytest.approx(stats.ttest_ind(first, second, equal_var=False).pvalue, rel=0.02)
    assert fit.test(equal_across_groups="a").p_value == welch
    # The interval bends with the likelihood, by more in a group of four.
    assert fit.difference("x", "y").loc["a", "se"] == pytest.approx(
        np.hypot(stats.sem(first), stats.sem(second)) / 100
    )


def test_groups_in_trees_of_their_own_have_their_own_df():
    first, second = [35, 52, 60, 71], np.linspace(38, 58, 21).astype(int)
    frame = pd.concat([tosses(100, a=first), tosses(100, b=second)]).fillna(0)
    test = mpt.MaximumLikelihood(coins("a", "b")).fit(frame.reset_index(drop=True)).test("a = b")
    welch = stats.ttest_ind(first, second, equal_var=False)
    assert test.p_value == pytest.approx(welch.pvalue, rel=0.02)


def test_a_group_of_one_is_refused_but_single_rows_are_multinomial():
    estimator = mpt.MaximumLikelihood(coins("a"), group="g")
    with pytest.raises(mpt.MPTError, match=r"group 'x'.*errors='multinomial'"):
        estimator.fit(two_groups([40], [50, 60]))
    assert estimator.fit(two_groups([40], [50])).errors == "multinomial"


def test_an_order_is_tested_with_the_scatter_in_its_own_direction():
    level = np.linspace(25, 70, 10).astype(int)
    a, b = level + np.tile([-9, 17], 5), level
    fit = mpt.MaximumLikelihood(coins(*"abc")).fit(tosses(100, a=a, b=b, c=[50] * 10))
    paired = stats.ttest_rel(a, b, alternative="greater").pvalue
    assert fit.test("a < b").p_value == pytest.approx(paired, rel=0.01)
    assert fit.test("a > b").p_value == pytest.approx(1 - fit.test("a < b").p_value)
    alone = stats.ttest_1samp(a, 48, alternative="greater").pvalue
    assert fit.test("a < 0.48").p_value == pytest.approx(alone, rel=0.01)


@pytest.mark.parametrize("pooling", ["complete", "none"])
@pytest.mark.parametrize("rows", [1, 6])
def test_a_broken_order_is_a_misfit(pooling, rows):
    estimator = mpt.MaximumLikelihood(coins("a", "b").restrict("a < b"), pooling=pooling)
    high, low = 90 - np.arange(rows), 10 + np.arange(rows)
    fit = estimator.fit(tosses(100, a=high, b=low), seed=1)
    assert fit.df == 0
    assert fit.p_value < 0.01
    assert not fit.check_fit()
    assert not fit.check_fit(power=1)
    assert estimator.fit(tosses(100, a=low, b=high), seed=1).check_fit()


def test_the_bootstrap_of_a_chain_finds_the_least_favourable_mixture():
    fit = mpt.MaximumLikelihood(coins(*"abc")).fit(tosses(1000, a=[510], b=[470], c=[495]), seed=1)
    test = fit.test("a < b < c", bootstrap=4000)
    # Three equal means give χ² with 1 and 2 df the weights 1/2 and 1/3 (Bartholomew, 1959).
    assert_share(test.p_value, stats.chi2.sf(test.g2, [1, 2]) @ [1 / 2, 1 / 3], 4000)


@pytest.mark.parametrize("rule", ["a < b", "a = s * b"])
def test_an_ordered_parameter_has_its_profile_interval(rule):
    frame = tosses(40, a=[19], b=[21])
    table = mpt.MaximumLikelihood(coins("a", "b").restrict(rule)).fit(frame).summary()
    assert set(table.index) - {"s"} == {"a", "b"}

    def height(a):
        return stats.binom.logpmf([19, 21], 40, [a, max(a, 21 / 40)]).sum()

    for end in table.loc["a", ["lower", "upper"]]:
        assert 2 * (height(19 / 40) - height(end)) == pytest.approx(stats.chi2.isf(0.05, 1), 1e-4)


def test_compare_goes_by_participants():
    first, second = np.linspace(30, 74, 5).astype(int), np.linspace(24, 64, 5).astype(int)
    for errors, winner in ((None, "equal"), ("multinomial", "free")):
        data = two_groups(10 * first, 10 * second, 1000)
        free = mpt.MaximumLikelihood(coins("a"), group="g", errors=errors)
        for equal in (replace(free, equal_across_groups="a"), replace(free, group=None)):
            fits = {"free": free.fit(data), "equal": equal.fit(data)}
            for criterion in ("bic", "aic", "fia"):
                assert mpt.compare(fits, criterion=criterion).index[0] == winner
            table = mpt.compare(fits)
            if errors:
                np.testing.assert_allclose(table["delta"], table["bic"] - table["bic"].min())
            else:
                chi_square = stats.chi2.isf(stats.ttest_ind(first, second).pvalue, 1)
                assert table.loc["free", "delta"] == pytest.approx(np.log(10) - chi_square, 0.02)


@pytest.mark.slow
def test_power_is_that_of_the_t_test():
    sd = np.sqrt(0.1**2 + (0.56 * 0.44 - 0.1**2) / 50)
    people = mpt.Population.beta(mean={"a": 0.56}, sd=0.1)

    def t_test(n):
        return stats.ncf.sf(stats.f.isf(0.05, 1, n - 1), 1, n - 1, n * (0.06 / sd) ** 2)

    found = mpt.power(coins("a"), "a = 0.5", population=people, items=50, target=0.8)
    assert found.power >= 0.8
    assert_share(found.power, t_test(found.participants), 2000)
    assert t_test(found.participants - 1) < 0.8 + 3 * found.error
    with pytest.raises(mpt.MPTError, match="No sample size"):
        mpt.power(coins("a"), "a = 0.56", population=people, items=50, target=0.8)
    with pytest.raises(mpt.MPTError, match="participants="):
        mpt.power(coins("a"), "a = 0.5", population=people, items=50)


def test_power_for_groups_is_that_of_the_two_sample_t_test():
    people = {k: mpt.Population.beta(mean={"a": m}, sd=0.1) for k, m in (("x", 0.45), ("y", 0.55))}
    found = mpt.power(
        coins("a"), equal_across_groups="a", population=people, participants=15, items=50
    )
    shift = 15 / 2 * 0.1**2 / (0.1**2 + (0.45 * 0.55 - 0.1**2) / 50)
    assert_share(found.power, stats.ncf.sf(stats.f.isf(0.05, 1, 28), 1, 28, shift), 2000)


def test_heterogeneity_allows_for_the_number_of_groups():
    frame = tosses(100, a=[42, 58, *[50, 51] * 3]).assign(g=np.repeat(list("wxyz"), 2))
    check = mpt.heterogeneity(mpt.read_data(frame, coins("a")), group="g")
    p = stats.chi2_contingency([[42, 58], [58, 42]], correction=False).pvalue
    assert p < 0.05
    assert check.table.loc["w", "p_holm"] == pytest.approx(4 * p)
    assert check


def test_the_mean_of_biased_individual_estimates_is_covered(recognition):
    # Estimates cannot fall below 0, so their mean lies well above a small D.
    people = mpt.Population.latent_trait(median={"D": 0.05, "g": 0.4}, sigma=0.3)
    data = mpt.simulate(recognition, people, participants=300, items=12, seed=1)
    truth = special.ndtr(special.ndtri(0.05) / np.hypot(1, 0.3))
    default, textbook = (
        mpt.MaximumLikelihood(recognition, pooling="none", errors=errors).fit(data).summary()
        for errors in (None, "multinomial")
    )
    assert default.loc["D", "lower"] < truth < textbook.loc["D", "lower"]


def test_compare_gives_up_an_order_only_if_it_is_refuted():
    level, model = np.linspace(25, 60, 10).astype(int), coins("a", "b")
    for shift, winner in ((2, "ordered"), (15, "free")):
        a = level + np.tile([-10, 10], 5) + shift
        assert (stats.ttest_rel(a, level).pvalue < 0.05) == (winner == "free")
        fits = {
            name: mpt.MaximumLikelihood(own).fit(tosses(100, a=a, b=level))
            for name, own in (("free", model), ("ordered", model.restrict("a < b")))
        }
        assert mpt.compare(fits).index[0] == winner


@pytest.mark.parametrize(
    ("family", "options"), [(mpt.LatentClass, {"classes": 1}), (mpt.MarginalML, {"common": "a"})]
)
def test_compare_allows_for_the_differences_that_a_fit_leaves_out(family, options):
    rates = np.r_[np.linspace(300, 740, 8), np.linspace(240, 640, 8)].astype(int)
    frame = tosses(1000, a=rates, b=np.tile(rates[:8], 2)).assign(g=np.repeat(["x", "y"], 8))
    assert stats.ttest_ind(rates[:8], rates[8:]).pvalue > 0.2
    fits = {
        name: family(coins("a", "b"), group=group, **options).fit(frame, seed=1)
        for name, group in (("apart", "g"), ("together", None))
    }
    table = mpt.compare(fits)
    assert (table["bic"].idxmin(), table.index[0]) == ("apart", "together")


def test_a_table_taken_in_parts_has_the_same_errors(monkeypatch):
    model = mpt.builtin_model("pair_clustering")
    counts = mpt.example_data(model).counts
    counts.iloc[:6, :4] *= 3
    counts.iloc[14:, 4:] = 0
    whole = mpt.MaximumLikelihood(model).fit(counts.reset_index()).summary()
    monkeypatch.setattr("mptbayes.engines.maximum_likelihood.clusters._CELLS_AT_ONCE", 7)
    parts = mpt.MaximumLikelihood(model).fit(counts.reset_index()).summary()
    np.testing.assert_allclose(*(own[["se", "lower", "upper"]] for own in (parts, whole)))
