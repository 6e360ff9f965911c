"""Predictors that vary by trial or are missing for some trees, and correlated effects."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtr

import mptbayes as mpt
from tests.support.simulated import coin_counts, coins

ONE_HIGH = mpt.parse_model(
    "old hit D\nold hit (1-D)*g\nold miss (1-D)*(1-g)\nnew fa g\nnew cr (1-g)"
)


@pytest.fixture(scope="module")
def trials():
    """Simulated. D falls by 0.02 a position, and words' effects on D and g correlate by 0.8."""
    rng = np.random.default_rng(0)
    person, word = np.indices((40, 120)).reshape(2, -1)
    old, position = (person + word) % 2 == 0, rng.integers(1, 61, len(word))
    words = rng.multivariate_normal([0, 0], [[0.49, 0.392], [0.392, 0.49]], 120)[word]
    eta = rng.normal(0, 0.3, (40, 2))[person] + words
    detection, guess = ndtr(eta[:, 0] - 0.02 * (position - 30)), ndtr(eta[:, 1] - 0.5)
    yes = rng.random(len(word)) < np.where(old, detection + (1 - detection) * guess, guess)
    columns = {"id": person, "word": word, "position": np.where(old, position, np.nan)}
    columns["depth"] = np.where(old, np.where(word % 4 < 2, "deep", "flat"), "")
    category = np.where(old, np.where(yes, "hit", "miss"), np.where(yes, "fa", "cr"))
    return pd.DataFrame(columns | {"category": category})


@pytest.fixture(scope="module")
def fit(trials):
    estimator = mpt.LatentTrait(ONE_HIGH, formulas=["D ~ position", "D + g ~ (1 | word)"])
    return estimator.fit(mpt.read_trials(trials, ONE_HIGH), seed=1)


def design(table, formulas, **options):
    data = mpt.read_trials(table, ONE_HIGH, **options)
    return mpt.LatentTrait(ONE_HIGH, formulas=formulas)._analysis(data.sample).design


def test_trial_columns_need_no_announcement_and_leave_the_counts_alone(trials, fit):
    data = mpt.read_trials(trials, ONE_HIGH)
    assert data.counts.shape == (40, 4)
    assert "available in formulas: 'word', 'position', 'depth'" in str(data)
    row = fit.summary().loc["slope", "D ~ position"]
    assert abs(row["mean"] + 0.02) < 4 * row["sd"] < 0.02


def test_item_effects_correlate_and_have_a_table(fit, tmp_path):
    row = fit.correlations().loc["D with g | word"]
    assert abs(row["mean"] - 0.8) < 4 * row["sd"] and row["lower"] > 0
    assert "D with D ~ position" in fit.correlations().index
    items = fit.items().loc["g ~ (1 | word)"]
    rates = fit.data.to_frame().groupby("word")[["fa", "cr"]].sum()
    assert np.corrcoef(items["theta"], rates["fa"] / rates.sum(axis=1))[0, 1] > 0.9
    assert (len(fit.plot.items().axes), len(fit.plot.correlations().axes)) == (3, 2)
    again = mpt.load_fit(fit.save(tmp_path / "fit.nc"))
    pd.testing.assert_frame_equal(again.items(), fit.items())
    np.testing.assert_array_equal(
        again.posterior.levels[None].items.rho, fit.posterior.levels[None].items.rho
    )


def test_two_bars_turn_correlations_off(trials):
    formulas = ["D ~ position + (position || id)", "D + g ~ (1 || word)"]
    data = mpt.read_trials(trials[trials["word"] < 20], ONE_HIGH)
    fit = mpt.LatentTrait(ONE_HIGH, formulas=formulas).fit(data, seed=1, draws=50)
    assert fit.correlations().index.tolist() == ["D:g"]
    assert "(1 || word)" in str(fit.summary())


@pytest.mark.parametrize("blank", [-95, "NA", ""])
def test_a_predictor_is_coded_where_it_acts(trials, blank):
    table = trials.assign(
        position=trials["position"].astype(object).where(trials["position"] > 0, blank)
    )
    part = design(table, "D ~ position").predictors["position"]
    assert (part.centre, part.scale) == pytest.approx(
        tuple(trials["position"].agg(["mean", "std"]))
    )
    with pytest.raises(mpt.MPTError, match="missing"):
        design(table, "g ~ position")


@pytest.mark.parametrize("within", [None, "depth"])
def test_distractors_need_no_level(trials, within):
    found = design(trials, "D ~ depth", within=within)
    assert found.predictors["depth"].levels == ("deep", "flat")
    assert len(found.counts) == 3 * 40


def test_a_level_that_is_missing_on_some_trials_of_a_tree_is_an_error(trials):
    table = trials.copy()
    table.loc[0, "depth"] = ""
    with pytest.raises(mpt.MPTError, match="the cell is empty"):
        mpt.read_trials(table, ONE_HIGH, within="depth")


def test_exclusions_and_other_models_keep_the_trials(trials):
    model = ONE_HIGH.for_conditions(["deep", "flat"], shared_trees="new")
    assert (model.parameters, model.trees) == (
        ("D_deep", "g", "D_flat"),
        ("deep_old", "flat_old", "new"),
    )
    data = mpt.read_trials(trials, model, within="depth").exclude("id < 10")
    kept = trials[trials["id"] >= 10]
    assert data.counts.sum()["fa"] == (kept["category"] == "fa").sum()
    sample = mpt.LatentTrait(model, formulas="D_deep ~ position")._analysis(data.sample).sample
    frame, own = sample.frame(), kept.query("depth == 'deep' and category == 'hit'")
    assert (frame["deep_hit"] * frame["position"]).sum() == own["position"].sum()


def test_shared_trees_that_would_share_everything_are_refused(recognition):
    with pytest.raises(mpt.MPTError, match="every parameter occurs in 'new'"):
        recognition.for_conditions(["a", "b"], shared_trees="new")


def test_copies_have_the_prior_of_a_formulas_slopes(recognition):
    prior = mpt.LatentTrait(recognition.for_conditions(["a", "b"], shared="g")).sample_prior(
        draws=4000, seed=1
    )["prior"]
    (a, b), rho = prior["sigma"].sel(parameter=["D_a", "D_b"])[0].T, prior["rho"][0, :, 0, 2]
    level, contrast = (a**2 + b**2 + 2 * rho * a * b) / 4, (a**2 + b**2 - 2 * rho * a * b) / 2
    # Both SDs are half-normal, so their squares have the mean 1 and the variance 2.
    np.testing.assert_allclose([level.mean(), contrast.mean()], 1, atol=4 * np.sqrt(2 / 4000))


def test_many_copies_may_correlate_highly():
    names, rng, tables = list("abcdefgh"), np.random.default_rng(0), []
    eta = rng.multivariate_normal([0.25, 0], [[0.25, 0.225], [0.225, 0.25]], (8, 50))
    for k, level in enumerate("xy"):
        hits = dict(zip(names, rng.binomial(40, ndtr(eta[..., k])), strict=True))
        tables.append(coin_counts(hits, 40).add_prefix(f"{level}_"))
    fit = mpt.LatentTrait(coins(names).for_conditions(["x", "y"])).fit(
        pd.concat(tables, axis=1), seed=1
    )
    rows = fit.correlations().loc[[f"{name}_x:{name}_y" for name in names]]
    assert abs(rows["mean"].mean() - 0.9) < 4 * rows["sd"].mean() / np.sqrt(8)


@pytest.mark.slow
def test_words_and_test_positions_of_ott2024(shared):
    model = mpt.builtin_model("2htsm").restrict("D1 = D2 = D3", "d1 = d2", "a = g")
    sources, answers = {"left": "A", "right": "B", "nosou": "N"}, {"L": "A", "R": "B", "N": "N"}
    mapping = {(s, r): sources[s] + answers[r] for s in sources for r in answers}
    path = shared.parent / "paradigms/source-trials-ott2024/E3_trials.exported.csv"
    data = mpt.read_trials(
        path, model, stimulus="ori_source", response="moni_response", mapping=mapping
    )
    formulas = ["D1 ~ trial_no + (1 | word)", "d1 ~ study_pos + (1 | word)"]
    fit = mpt.LatentTrait(model, formulas=formulas).fit(data, seed=1)
    assert fit.converged
    assert fit.effects().loc[("D1", "trial_no"), "upper"] < 0
    assert fit.posterior.analysis.design.predictors["study_pos"].centre > 0
