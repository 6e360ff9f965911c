"""Bayesian checks of fit by level and along predictors, against normal-theory tests."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import ndtr

import mptbayes as mpt
from tests.support.simulated import recognition_counts, standardised

TRIALS = 400
# At this SD counts are nearly linear in the probits, and so nearly normal.
SD = 0.25
SAMPLING = {"seed": 1, "chains": 2, "draws": 400}


def build_cells(means, sizes, sds=SD, **columns):
    """Return counts whose probits have exactly these means and SDs in each cell."""
    rng, sizes = np.random.default_rng(0), np.broadcast_to(sizes, len(means))
    residuals = np.concatenate([standardised(rng, size, 1)[:, 0] for size in sizes])
    probits = (
        np.repeat(means, sizes) + np.repeat(np.broadcast_to(sds, len(means)), sizes) * residuals
    )
    yes = np.round(TRIALS * ndtr(probits)).astype(int)
    predictors = {name: np.repeat(values, sizes) for name, values in columns.items()}
    return pd.DataFrame({**predictors, "yes": yes, "no": TRIALS - yes})


def assert_adjusted_p(actual, single_p, test_count):
    """Compare with Šidák's adjustment, within 4 Monte Carlo SEs of 500 replications."""
    expected = 1 - (1 - single_p) ** test_count
    assert abs(actual - expected) < 4 * np.sqrt(expected * (1 - expected) / 500)


def test_the_p_of_a_missing_interaction_is_that_of_the_anova(coin):
    size, t = 40, 1.9
    means = t * SD / np.sqrt(4 * size) * np.array([1, -1, -1, 1]) + [0.1, 0.1, -0.1, -0.1]
    table = build_cells(means, size, a=["x", "x", "y", "y"], b=["u", "v", "u", "v"])
    p = mpt.LatentTrait(coin, formulas="p ~ a + b").fit(table, **SAMPLING).check_fit().table["p"]
    assert list(p.index[4:]) == ["T1_by_a", "T1_by_b", "T1_by_a:b", "T2_by_a:b"]
    assert_adjusted_p(p["T1_by_a:b"], 2 * stats.t.sf(t, 4 * size - 4), 4)
    assert p["T1_by_a"] > 0.9


def test_a_large_missing_interaction_is_a_misfit_that_names_the_term(coin):
    table = build_cells([0.15, -0.15, -0.15, 0.15], 15, a=list("xxyy"), b=list("uvuv"))
    check = mpt.LatentTrait(coin, formulas="p ~ a + b").fit(table, **SAMPLING).check_fit()
    assert not check.passed and not check.saturated
    assert "differ by 'a:b'" in check.sentence


def test_unequal_variances_under_one_sd_are_a_misfit_that_names_the_level(coin):
    table = build_cells([0, 0], [10, 40], [0.6, 0.25], group=["patient", "control"])
    samples = [rows["yes"] / TRIALS for _, rows in table.groupby("group", sort=False)]
    assert stats.bartlett(*samples).pvalue < 0.001
    fit = mpt.LatentTrait(coin, formulas="p ~ group", equal_variances=True).fit(table, **SAMPLING)
    check = fit.check_fit()
    assert not check.passed and check.table.loc["T2_by_group", "p"] < 0.01
    assert "vary more in 'patient', relative to 'control'" in check.sentence
    sds = check.predictors.xs("yes", level="category").loc["group", "sd_observed"]
    np.testing.assert_allclose(sds[["patient", "control"]], [rows.std() for rows in samples])


def test_the_p_along_a_covariate_is_that_of_the_quadratic_trend_in_any_unit(coin):
    size, t = 50, 1.9
    means = t * SD / np.sqrt(6 * size) * np.array([1, -2, 1]) + [-0.1, 0, 0.1]
    table, estimator = (
        build_cells(means, size, age=[20, 40, 60]),
        mpt.LatentTrait(coin, formulas="p ~ age"),
    )
    for unit in (1, 1e-3):
        check = estimator.fit(table.assign(age=table["age"] * unit), **SAMPLING).check_fit()
        assert_adjusted_p(check.table.loc["T1_along_age", "p"], 2 * stats.t.sf(t, 3 * size - 3), 2)
        assert list(check.predictors.index.unique("level")) == [
            f"{unit * x:g}" for x in (20, 40, 60)
        ]


def test_a_u_shaped_position_curve_is_a_misfit_in_the_check_and_the_write_up(recognition):
    rng, (participant, position) = np.random.default_rng(0), np.indices((20, 24)).reshape(2, -1)
    detection = 1.5 * (position / 11.5 - 1) ** 2 - 0.5 + rng.normal(0, 0.3, 20)[participant]
    counts = recognition_counts(
        rng, detection, 0 * detection - 0.5, 4, position=position, row=position
    )
    counts = counts.assign(id=participant, group=np.where(participant < 10, "a", "b"))
    data = mpt.read_data(counts, recognition, participant="id", within="row")
    estimator = mpt.LatentTrait(recognition, formulas="D ~ position", group="group")
    fit = estimator.fit(data, seed=1)
    check = fit.check_fit()
    assert not check.passed and "curve along 'position'" in check.sentence
    assert list(check.table.index[check.table["p"] < 0.05].unique("statistic")) == [
        "T1_along_position"
    ]
    assert "It did not reproduce the curve along position." in fit._fit_in_words()
    results = fit.write_up().results
    assert "linear effect of position" in results and "an effect of position" not in results


def test_the_effects_of_items_do_not_hide_a_curve_along_their_property(coin):
    rng, (participant, word) = np.random.default_rng(0), np.indices((20, 60)).reshape(2, -1)
    frequency = np.linspace(-1, 1, 60)
    item_effects = 1.8 * frequency**2 - 0.6 + rng.normal(0, 0.2, 60)
    is_yes = rng.random(len(word)) < ndtr(item_effects[word] + rng.normal(0, 0.3, 20)[participant])
    columns = {"id": participant, "word": word, "frequency": frequency[word]}
    data = mpt.read_trials(
        pd.DataFrame(columns | {"category": np.where(is_yes, "yes", "no")}), coin
    )
    fit = mpt.LatentTrait(coin, formulas="p ~ frequency + (1 | word)").fit(data, **SAMPLING)
    check = fit.check_fit()
    assert check.table.loc["T1_along_frequency", "p"] < 0.01
    first_bin = check.predictors.xs("yes", level="category").iloc[0]
    assert first_bin["observed"] == pytest.approx(is_yes[word < 7].mean())


def test_a_between_participant_column_of_a_node_is_checked(coin):
    model = coin.define("p = phi(a + b * dose)", columns="dose", real=["a", "b"])
    dose = np.linspace(-1, 1, 15)
    table = build_cells(0.6 * dose**2 - 0.2, 3, dose=dose)
    check = mpt.LatentTrait(model, common="b").fit(table, **SAMPLING).check_fit()
    assert not check.passed and "curve along 'dose'" in check.sentence
