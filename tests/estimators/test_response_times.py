"""Fits of models with response times, and all that follows from them."""

import numpy as np
import pandas as pd
import pytest

import mptbayes as mpt
from tests.support.monte_carlo import assert_mean, mcse
from tests.support.timed import FAMILIES, MEDIANS, RECOGNITION, RT_MPT, family, simulated

SIMPLE = RT_MPT.restrict("tau_D_minus = 0", "tau_g_plus = tau_g_minus")
VALUES = {name: MEDIANS[name] for name in SIMPLE.parameters}
BRANCHES = {"detect": "D", "guess": "(1-D)"}


@pytest.fixture(scope="module")
def groups():
    populations = {
        name: mpt.Population.latent_trait(median=MEDIANS | {"motor": motor}, sigma=0.15)
        for name, motor in {"young": 400, "old": 600}.items()
    }
    return mpt.simulate(RT_MPT, populations, participants=8, items=20, unit="ms", seed=1)


@pytest.fixture(scope="module")
def fit(groups):
    return mpt.LatentTrait(RT_MPT, group="group").fit(groups, seed=1)


def test_gpts_example_is_reproduced(shared):
    stem = shared.parent / "response-times"
    rules = ["dn_s=do_s", "dn_w=do_w"]
    model = mpt.read_model(stem / "gpt_heck2016_model.txt", latent="exgauss", restrictions=rules)
    data = mpt.read_trials(stem / "gpt_heck2016_data.csv", model, category="cat", outcome="rt")
    fit, known = (
        mpt.MaximumLikelihood(model).fit(data),
        pd.read_csv(stem / "gpt_heck2016_estimates.csv"),
    )
    assert fit.converged
    assert fit.log_likelihood >= -8534.0785
    found = fit.summary().loc[known["parameter"], ["estimate", "se"]]
    np.testing.assert_allclose(found, known[["polished_estimate", "polished_se"]], rtol=1e-4)


@pytest.mark.slow
def test_rtmpts_simulation_converges_to_its_well_mixed_results(shared):
    stem = shared.parent / "response-times"
    model = mpt.read_model(stem / "rtmpt_sim_model.txt").with_process_times()
    data = mpt.read_trials(stem / "rtmpt_sim_data.csv", model, category="cat", outcome="rt")
    fit = mpt.LatentTrait(model).fit(data, seed=1)
    assert fit.converged
    assert fit.check_fit()
    ours = fit.derive(
        d="d", g="g", motor="motor_0 / 1000", total="tau_d_minus + tau_g_plus", detect="tau_d_plus"
    )
    names = ["theta_d", "theta_g", "mu_gamma_R0", "tau_ms_d_minus+g_plus", "tau_ms_d_plus"]
    theirs = pd.read_csv(stem / "rtmpt_sim_posterior.csv", index_col=0).loc[names]
    # The priors differ, so this is no test to Monte Carlo error.
    assert (abs(ours["mean"].to_numpy() - theirs["mean"]) < theirs["sd"]).all()


def test_binned_times_reproduce_multitree(shared):
    data = mpt.read_trials(shared / "2htm-rt-bins/2HTM-data.csv", RECOGNITION, outcome="rt")
    model, counts = mpt.bin_times(RECOGNITION, data, BRANCHES)
    fit = mpt.MaximumLikelihood(model).fit(counts)
    assert (fit.g2, fit.df) == (pytest.approx(1.07004, abs=5e-6), 2)
    assert fit.summary().loc["fast_detect", "estimate"] == pytest.approx(0.67986, abs=5e-6)


@pytest.mark.parametrize("bins", [2, 3, 5])
def test_bins_are_each_participants_own_and_faster_compares_their_cumulative_shares(groups, bins):
    binned = mpt.bin_times(RECOGNITION, groups, {"a": ["hit: D", "cr: D"], "b": "(1-D)"}, bins=bins)
    own = groups.to_trials().query("participant == 3")
    below = [(own["rt"] <= bound).sum() for bound in binned.bounds.loc["3"]]
    assert (
        binned.data.counts.loc["3"].to_numpy().reshape(4, bins).sum(axis=0).cumsum()[:-1].tolist()
        == below
    )
    fit = mpt.MaximumLikelihood(binned.model).fit(binned.data)
    shares = binned.model.probabilities(fit.summary()["estimate"].to_dict()).filter(like="miss")
    sides = {f"k{k}": text.split(">")[1] for k, text in enumerate(binned.faster("a", "b"))}
    np.testing.assert_allclose(fit.derive(**sides)["estimate"], shares.cumsum()[:-1] / shares.sum())


@pytest.mark.parametrize(
    ("branches", "message"),
    [
        ({"a": "D"}, r"'hit: \(1-D\)\*g' is in no distribution"),
        ({"a": "D", "b": ["(1-D)", "hit"]}, "is in 'a', 'b'"),
        ({"a": "D", "b": "(1-D)", "c": "q"}, "'q' is in no branch"),
        ({"a": "hit: D", "b": "hit: g", "c": "miss", "d": "new"}, "cannot be fitted.*fast_a"),
    ],
)
def test_distributions_of_bins_must_cover_the_branches_and_be_identified(groups, branches, message):
    with pytest.raises(mpt.MPTError, match=message):
        mpt.bin_times(RECOGNITION, groups, branches)


@pytest.mark.parametrize("name", FAMILIES)
def test_maximum_likelihood_recovers_each_family_in_any_unit(name):
    model, values = family(name)
    data = simulated(model, values, items=1500)
    fit = mpt.MaximumLikelihood(model, starts=4).fit(data)
    table = fit.summary()
    assert fit.converged
    assert (abs(table["estimate"] - pd.Series(values)[table.index]) < 4 * table["se"]).all()
    seconds = mpt.read_trials(
        data.to_trials().eval("rt = rt / 1000"), model, outcome="rt", unit="s"
    )
    other = mpt.MaximumLikelihood(model, starts=4).fit(seconds)
    assert other.log_likelihood == pytest.approx(fit.log_likelihood + 3000 * np.log(1000), abs=1e-3)


def test_the_wrong_family_misfits_and_ranks_last():
    model, values = family("exgauss")
    data = simulated(model, values, items=400)
    fits = {
        name: mpt.MaximumLikelihood(family(name)[0]).fit(data, seed=1)
        for name in ("normal", "exgauss")
    }
    assert [fit.check_fit().passed for fit in fits.values()] == [False, True]
    assert mpt.compare(fits).index[0] == "exgauss"
    assert fits["exgauss"].test("t1 = t2").p_value < 1e-6
    with pytest.raises(mpt.MPTError, match="same response times"):
        mpt.compare(fits | {"counts": mpt.MaximumLikelihood(RECOGNITION).fit(data)})


@pytest.mark.parametrize("options", [{}, {"pooling": "none"}, {"equal_across_groups": "g"}])
def test_maximum_likelihood_compares_groups_and_is_saved(groups, options, tmp_path):
    fit = mpt.MaximumLikelihood(SIMPLE, group="group", **options).fit(groups)
    gap = fit.difference("old", "young").loc["motor"]
    assert abs(gap["estimate"] - 200) < 4 * gap["se"]
    assert gap["p"] < 0.01
    assert fit.effects().loc[("motor", "group"), "p"] < 0.01
    loaded = mpt.load_fit(fit.save(tmp_path / "fit.nc"))
    pd.testing.assert_frame_equal(loaded.summary(), fit.summary(), rtol=1e-4)


def test_totals_are_shown_and_splits_are_not(fit):
    assert fit.converged
    shown = fit.summary().loc["young"]
    total = shown.loc[("total_time", "tau_D_minus + tau_g_plus")]
    assert abs(total["mean"] - 300) < 4 * total["sd"]
    for table in (shown.drop("total_time"), fit.participants(), fit.reliability()):
        assert "tau_g_plus" not in str(list(table.index))
    assert "tau_g_plus" not in fit.effects().index.get_level_values("parameter")
    assert fit.derive(x="tau_D_minus + tau_g_plus").loc["young", "mean"].item() == pytest.approx(
        total["mean"]
    )
    assert fit.test("tau_g_plus[old] > tau_g_minus[old]").probability < 1
    for ask in (fit.test, fit.probability, fit.share, lambda text: fit.derive(x=text)):
        for text in ("tau_D_minus[old] > tau_g_plus[old]", "tau_g_plus[old] > tau_g_plus[young]"):
            with pytest.raises(mpt.MPTError, match="can trade places"):
                ask(text)


@pytest.mark.parametrize("kind", [mpt.MaximumLikelihood, mpt.LatentTrait])
def test_an_effect_on_total_times_is_in_effects_cells_and_the_write_up(kind):
    populations = {
        name: mpt.Population.latent_trait(
            median=MEDIANS | {"tau_g_plus": time, "tau_g_minus": time}, sigma=0.1
        )
        for name, time in {"young": 150, "old": 550}.items()
    }
    data = mpt.simulate(RT_MPT, populations, participants=8, items=30, unit="ms", seed=1)
    fit, total = kind(RT_MPT, group="group").fit(data, seed=1), "tau_D_minus + tau_g_plus"
    effect = fit.effects().loc[(total, "group")]
    assert effect["verdict"] == "supported"
    # 90 trials a group, with an SD of 560 and one of 190, give the difference an SE of 62.
    assert abs(effect["prob_mean"]) == pytest.approx(400, abs=3 * 62)
    assert effect["prob_lower"] * effect["prob_upper"] > 0
    result = fit.test(" = ".join(f"tau_g_plus[{g}] + tau_D_minus[{g}]" for g in populations))
    if kind is mpt.LatentTrait:
        assert -result.log_bf == pytest.approx(effect["log_bf"], abs=np.log(1.5))
    else:
        assert result.p_value == pytest.approx(effect["p"], rel=1e-3)
    cells = fit.cells().xs(total, level="parameter").iloc[:, 0]
    assert cells["old"] - cells["young"] == pytest.approx(abs(effect["prob_mean"]), rel=1e-3)
    assert f"of group on {total} (young − old: " in fit.write_up().results


def test_a_bayesian_fit_is_checked_reported_saved_and_planned(fit, tmp_path):
    assert fit.test("motor[old] > motor[young]").probability > 0.99
    check = fit.check_fit(draws=100)
    assert ("old", "distribution of hit") in check.table.index
    hits = fit.data.to_trials().query("group == 'old' and category == 'hit'")["rt"]
    assert check.quantiles.loc[("old", "hit", 0.5), "observed"] == hits.median()
    loaded = mpt.load_fit(fit.save(tmp_path / "fit.nc"))
    pd.testing.assert_frame_equal(loaded.check_fit(draws=100).table, check.table)
    assert "Klauer, K. C., &amp; Kellen" in fit.report(tmp_path / "r.html").read_text("utf-8")
    again = mpt.simulate(fit, participants=20, seed=1).to_trials()
    assert again.groupby("group")["rt"].median().diff().abs().iloc[1] > 100
    plan = mpt.write_plan(tmp_path / "plan.toml", fit, "motor[old] > motor[young]", participants=4)
    assert 'outcome = "rt"' in plan.read_text()


def test_conditions_and_columns_keep_each_trials_time(tmp_path):
    model = SIMPLE.define(
        "tau_g_plus = base + slope * load", columns="load", positive=["base", "slope"]
    )
    medians = {name: VALUES.get(name, 100) for name in model.parameters}
    population = mpt.Population.latent_trait(median=medians)
    data = mpt.simulate(
        model, population, participants=1, items=300, columns={"load": [0, 3]}, unit="ms", seed=1
    )
    fit = mpt.MaximumLikelihood(model, starts=2).fit(data)
    slope = fit.summary().loc["slope"]
    assert abs(slope["estimate"] - 100) < 4 * slope["se"]
    assert mpt.load_fit(fit.save(tmp_path / "f.nc")).log_likelihood == pytest.approx(
        fit.log_likelihood
    )
    copied = SIMPLE.for_conditions(
        {"load": [0, 3]}, shared=["D", "g", "motor", "motor_sd", "tau_D_plus"]
    )
    other = mpt.MaximumLikelihood(copied, starts=2).fit(data)
    assert other.log_likelihood == pytest.approx(fit.log_likelihood, abs=1e-3)
    assert other.test("tau_g_plus[load=0] > tau_g_plus[load=3]").p_value < 1e-3


def test_a_study_recovers_times():
    population = mpt.Population.latent_trait(median=VALUES)
    condition = mpt.Condition(SIMPLE, population, participants=1, items=300, unit="ms")
    study = mpt.Study(condition, mpt.MaximumLikelihood(SIMPLE, starts=2), replications=5, seed=1)
    table = study.run(workers=1).table.query("parameter == 'motor'")
    assert table["true"].to_numpy() == pytest.approx(450)
    assert abs(table["estimate"].mean() - 450) < 4 * table["se"].mean() / 5**0.5


@pytest.mark.parametrize(
    "section",
    [
        '[model.process_times]\nrestrictions = ["tau_Do_minus = 0"]',
        '[model.time_bins]\ndistributions = { detect = "Do", guess = "(1-Do)" }',
    ],
)
def test_plans_run_with_times(groups, section, tmp_path):
    groups.to_trials().to_csv(tmp_path / "t.csv", index=False)
    (tmp_path / "plan.toml").write_text(f"""seed = 1
[model]
builtin = "2ht"
restrictions = ["Do = Dn"]
{section}
[data]
file = "t.csv"
trials = {{ outcome = "rt", unit = "ms", exclude_trials = ["rt > 1500"] }}
[estimator]
family = "MaximumLikelihood"
starts = 2
[dry_run]
participants = 4
""")
    assert mpt.run_plan(tmp_path / "plan.toml", dry_run=True).fit.converged
    assert (
        mpt.run_plan(tmp_path / "plan.toml").fit.data.left_out["what"].item().endswith("rt > 1500")
    )


@pytest.mark.slow
def test_pymc_samples_the_same_posterior_beside_a_ceiling():
    model, values = family("wald")
    data = simulated(model, values, participants=4, items=10, sigma=0.1)
    estimator = mpt.LatentTrait(model, correlated=False, common=["D", "g", "k", "m2"])
    fast, slow = (
        estimator.fit(data, seed=1, draws=500, chains=2, engine=engine).idata["posterior"]
        for engine in ("fast", "pymc")
    )
    for quantity, name in (("mu", "t0"), ("sigma", "t0"), ("mu", "m1")):
        ours, theirs = (own[quantity].sel(parameter=name) for own in (fast, slow))
        assert_mean(ours, float(theirs.mean()), mcse(theirs), name)
