"""SDs by cell, item slopes and shared items, against the classical tests of those designs."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import mptbayes as mpt
from reproductions.error_rates import checks
from tests.support.anova import COIN
from tests.support.simulated import standardised

N_TRIALS = 1000


def build_table(probits, **columns):
    successes = np.round(N_TRIALS * special.ndtr(probits)).astype(int)
    return pd.DataFrame({**columns, "yes": successes, "no": N_TRIALS - successes})


@pytest.fixture(scope="module")
def patients():
    """20 patients with an SD of 0.8, and 60 controls with one of 0.3, at two sites."""
    rng = np.random.default_rng(1)
    probits = np.append(0.8 * standardised(rng, 20, 1), 0.3 * standardised(rng, 60, 1))
    groups = np.repeat(["patient", "control"], [20, 60])
    return build_table(probits, group=groups, site=["north", "south"] * 40)


def get_difference_sd(fit):
    return fit.derive(gap="probit(D[patient]) - probit(D[control])")["sd"].item()


@pytest.mark.parametrize("options", [{"group": "group"}, {"formulas": "D ~ group"}], ids=str)
def test_each_level_has_its_own_sd_unless_variances_are_equal(patients, options):
    welch = np.hypot(0.8 / 20**0.5, 0.3 / 60**0.5)
    pooled = np.sqrt((19 * 0.8**2 + 59 * 0.3**2) / 78 * (1 / 20 + 1 / 60))
    # The posterior is like t, whose SD exceeds its scale by up to 9% with 18 df.
    fit = mpt.LatentTrait(COIN, **options).fit(patients, seed=1)
    assert get_difference_sd(fit) == pytest.approx(welch, rel=0.1)
    fit = mpt.LatentTrait(COIN, equal_variances=True, **options).fit(patients, seed=1)
    assert get_difference_sd(fit) == pytest.approx(pooled, rel=0.1)


def test_everything_that_draws_participants_uses_the_sd_of_their_cell(patients, tmp_path):
    fit = mpt.LatentTrait(COIN, formulas="D ~ group").fit(patients, seed=1)
    fit, expected = mpt.load_fit(fit.save(tmp_path / "fit.nc")), [0.8, 0.3]
    sds = fit.summary(on="cell_sigma")["mean"]
    assert sds[["D[patient]", "D[control]"]].tolist() == pytest.approx(expected, rel=0.1)
    assert fit.summary(on="sigma")["mean"].item() == pytest.approx(np.mean(sds**2) ** 0.5, rel=0.03)
    derived = fit.derive(on="sigma", first="D[patient]", second="D[control]")["mean"]
    assert derived.tolist() == pytest.approx(expected, rel=0.1)
    shares = fit.share("D > 0.7")["mean"].droplevel(-1)[["patient", "control"]]
    assert shares.tolist() == pytest.approx(
        stats.norm.sf(special.ndtri(0.7), 0, expected), abs=0.03
    )
    simulated = mpt.simulate(fit, participants=2000, seed=1).to_frame()
    probits = special.ndtri((simulated["yes"] + 0.5) / (N_TRIALS + 1)).groupby(simulated["group"])
    assert probits.std()[["patient", "control"]].tolist() == pytest.approx(expected, rel=0.12)


def test_cross_validation_predicts_with_the_sd_of_each_cell(patients):
    fits = {
        "formula": mpt.LatentTrait(COIN, formulas="D ~ group"),
        "equal": mpt.LatentTrait(COIN, formulas="D ~ group", equal_variances=True),
    }
    elpd = mpt.compare({name: one.fit(patients, seed=1) for name, one in fits.items()})["elpd"]
    pooled_sd = np.sqrt((20 * 0.8**2 + 60 * 0.3**2) / 80)
    gain = 20 * np.log(pooled_sd / 0.8) + 60 * np.log(pooled_sd / 0.3)
    assert elpd["formula"] - elpd["equal"] == pytest.approx(gain, abs=4)


@pytest.mark.parametrize("kind", [mpt.LatentTrait, mpt.MaximumLikelihood, mpt.BetaMPT])
def test_crossed_group_columns_are_one_column_of_their_combinations(patients, kind, tmp_path):
    table = patients.assign(both=patients["group"] + ", " + patients["site"])
    crossed = kind(COIN, group=["group", "site"]).fit(table, seed=1)
    crossed = mpt.load_fit(crossed.save(tmp_path / "fit.nc"))
    single = kind(COIN, group="both").fit(table, seed=1)
    pd.testing.assert_frame_equal(crossed.summary(), single.summary(), check_like=True)
    assert crossed.effects().loc["D"].index.tolist() == ["group", "site", "group:site"]
    expected = single.difference("patient, north", "control, north").iloc[0, 0]
    assert crossed.difference(("patient", "north"), ("control", "north")).iloc[0, 0] == expected
    assert crossed.contrast("group", "patient", "control").loc["north"].iloc[0, 0] == pytest.approx(
        expected
    )
    assert crossed.derive(gap="D[patient, north] - D[control, north]").iloc[0, 0] == pytest.approx(
        expected
    )
    assert "of group × site on D" in crossed.write_up().results
    plan = mpt.write_plan(tmp_path / "plan.toml", crossed, "D ~ group:site")
    assert mpt.run_plan(plan, dry_run=True).fit.estimator == crossed.estimator


def test_a_crossing_with_an_empty_cell_is_refused(patients):
    table = patients.query("group == 'control' or site == 'north'")
    with pytest.raises(mpt.MPTError, match="'patient, south' has no participant"):
        mpt.LatentTrait(COIN, group=["group", "site"]).fit(table)


def simulate_words(slope_sd, n_groups=2):
    """Groups of 20 see the same 16 words, whose SD is 0.8. Participants have an SD of 0.2."""
    rng, (group, member, word) = (
        np.random.default_rng(1),
        np.indices((n_groups, 20, 16)).reshape(3, -1),
    )
    words, members = standardised(rng, 16, 2), standardised(rng, 20, n_groups)
    probits = (
        0.8 * words[word, 0]
        + slope_sd * words[word, 1] * (0.5 - group)
        + 0.2 * members[member, group]
    )
    columns = {
        "participant": 20 * group + member,
        "group": np.array(list("abc"))[group],
        "word": word,
    }
    return mpt.read_data(build_table(probits, **columns), COIN, within="word")


ROUTES = {
    "formula": {"formulas": "D ~ group + (1 | word)"},
    "group": {"formulas": "D ~ (1 | word)", "group": "group"},
}


@pytest.mark.parametrize("slope_sd", [0, 0.6])
@pytest.mark.parametrize("route", ROUTES)
def test_the_error_of_a_group_effect_has_the_items_slopes_but_not_their_levels(route, slope_sd):
    fit = mpt.LatentTrait(COIN, **ROUTES[route]).fit(simulate_words(slope_sd), seed=1)
    expected = np.sqrt(2 * 0.2**2 / 20 + slope_sd**2 / 16)
    sd = fit.derive(gap="probit(D[a]) - probit(D[b])")["sd"].item()
    assert sd == pytest.approx(expected, rel=0.15)


def get_fitted_formula(data, **options):
    return mpt.LatentTrait(COIN, **options)._analysis(data.sample).design.formulas[0]


def test_which_item_slopes_are_added():
    data = simulate_words(0.3, n_groups=3)
    table = data.to_frame().assign(length=lambda rows: rows["word"].astype(int) % 5)
    data = mpt.read_data(table, COIN, within="word")
    formulas = "D ~ group + length + (1 | participant) + (1 | word)"
    assert get_fitted_formula(data, formulas=formulas).endswith("(1 + group | word)")
    assert get_fitted_formula(data, formulas=formulas.replace("1 | w", "1 || w")).endswith(
        "(1 + group || word)"
    )
    for options in ({"item_slopes": False}, {"priors": "treebugs"}):
        assert get_fitted_formula(data, formulas=formulas, **options).endswith("(1 | word)")
    assert get_fitted_formula(data, **ROUTES["group"]) == "D ~ (1 + group | word)"
    fit = mpt.LatentTrait(COIN, **ROUTES["formula"]).fit(data, seed=1, chains=2, draws=50)
    assert fit.items().index.unique("term").tolist() == [
        "D ~ (1 | word)",
        "D ~ (group #1 | word)",
        "D ~ (group #2 | word)",
    ]


def test_no_chain_starts_far_outside_a_small_cell_s_population(recognition):
    """With this seed, one of eight cells has an SD near 0 and a participant who fits it badly."""
    seed, (task, site, _) = 2725559953, np.indices((2, 4, 10)).reshape(3, -1)
    rng = np.random.default_rng(seed)
    age, score = rng.normal(size=(2, 80))
    detection, guessing = rng.normal(0, 0.5, (2, 80))
    columns = {"task": task, "site": site, "age": age, "score": score}
    table = checks.simulate_counts(
        rng, detection + 0.3 * task + 0.2 * age, guessing, checks.TRIALS, **columns
    )
    formula = "D ~ task + site + age + score"
    estimator = mpt.LatentTrait(recognition, formulas=formula, factors=["task", "site"])
    assert estimator.fit(table, seed=seed, draws=1000).converged
