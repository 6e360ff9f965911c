"""A fit as the population of simulations, studies, plans and sample sizes."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import ndtr, ndtri

import mptbayes as mpt
from tests.support.programs import blocks_of
from tests.support.simulated import mixed_design, recognition_counts, standardised


@pytest.fixture(scope="module")
def pilot(recognition):
    table = mixed_design(1, count=15, trials=40).assign(name="private")
    data = mpt.read_data(table, recognition, participant="id", within="depth")
    return mpt.LatentTrait(recognition, formulas=["D ~ group * depth + age"]).fit(data, seed=1)


def test_simulated_data_have_the_design_and_the_estimates_of_the_fit(pilot):
    data = mpt.simulate(pilot, participants=1500, items={"old": 30, "new": 10}, seed=1)
    frame = data.to_frame()
    assert list(frame)[:4] == ["id", "group", "depth", "age"] and "name" not in frame
    assert set(frame.groupby(["group", "depth"]).size()) == {1500}
    assert set(frame["hit"] + frame["miss"]) == {30} and set(frame["fa"] + frame["cr"]) == {10}
    young = ndtri(data.true_values["D"].iloc[:1500])
    age = frame.loc[frame["group"] == "young", "age"].mean()
    expected = pilot.derive(on="mu", x=f"D[young, age={age}]")["mean"]["x"]
    assert abs(young.mean() - expected) < 4 * young.sem()
    assert len(mpt.simulate(pilot.model, pilot, seed=1)) == 30
    with pytest.raises(mpt.MPTError, match="'young', 'old'"):
        mpt.simulate(pilot, participants={"a": 3})


def test_items_are_drawn_anew_with_the_fitted_spread(coin):
    rng, (person, word) = np.random.default_rng(0), np.indices((20, 150)).reshape(2, -1)
    yes = rng.random(3000) < ndtr(rng.normal(0, 0.8, 150)[word])
    table = pd.DataFrame({"id": person, "word": word, "category": np.where(yes, "yes", "no")})
    fit = mpt.LatentTrait(coin, formulas="p ~ (1 | word)").fit(mpt.read_trials(table, coin), seed=1)
    frames = (mpt.simulate(fit, participants=400, seed=k).to_frame() for k in (1, 2))
    first, second = (ndtri(own.groupby("word")["yes"].mean().clip(0.002, 0.998)) for own in frames)
    spread = fit.summary().loc["item_sigma", "mean"].item()
    assert abs(first.std() - spread) < 4 * spread / np.sqrt(300)
    assert abs(np.corrcoef(first, second)[0, 1]) < 4 / np.sqrt(150)
    with pytest.raises(mpt.MPTError, match="Leave items= out"):
        mpt.simulate(fit, items=3)


def test_a_study_takes_a_fit_and_hypotheses(pilot, tmp_path):
    def study(*statistics):
        conditions = mpt.Condition.grid(pilot, participants=[12])
        return mpt.Study(conditions, pilot.estimator, statistics=statistics, replications=2, seed=1)

    own = study("D[deep] > D[flat]", mpt.Hypothesis("D ~ depth"), mpt.Estimates(parameters="g"))
    table = own.run(tmp_path, workers=1).summary().set_index("statistic")
    assert table["power"].tolist()[:3] == [1, 1, 0]
    expected = pilot.derive(x="D[deep] - D[flat]", g="g")["mean"]
    np.testing.assert_allclose(table["true"].iloc[[0, 3]], expected, atol=0.01)
    assert own.run(tmp_path).summary()["used"].iloc[0] == 2
    with pytest.raises(mpt.MPTError, match="no level 'shallow'"):
        study("D[deep] > D[shallow]")


def test_a_written_plan_repeats_the_analysis(pilot, tmp_path):
    hypotheses = {"order": "D[deep] > D[flat]", "effect": "D ~ depth", "null": ["g = 0.5"]}
    plan = mpt.write_plan(tmp_path / "plan.toml", pilot, hypotheses, participants=10)
    assert mpt.run_plan(plan, dry_run=True).fit.estimator == pilot.estimator
    pilot.data.to_frame().to_csv(tmp_path / "data.csv", index=False)
    verdicts = mpt.run_plan(plan).verdicts
    assert verdicts["verdict"].tolist()[:2] == ["supported", "supported"]
    assert verdicts.loc["null", "log_bf"] == pilot.test("g = 0.5").log_bf
    assert verdicts.loc["effect", "log_bf"] > 3
    with pytest.raises(mpt.MPTError, match="exists"):
        mpt.write_plan(plan, pilot, "g = 0.5")


PLAN = """seed = 1
model = { builtin = "2ht", restrictions = ["Do = Dn"], conditions = ["deep", "flat"], shared = "g" }
data = { file = "data.csv", participant = "id", within = "depth" }
estimator = { family = "%s", group = "group" }
dry_run = { participants = { young = 8, old = 8 } }
hypotheses = [
  { name = "H1", kind = "test", hypothesis = "Do[depth=deep] > Do[%s]" },
  { name = "H2", kind = "effect", parameter = "Do", term = "depth" },
  { name = "H3", kind = "test", hypothesis = "Do[old] > Do[young]" },
]
"""


def test_frequentist_plans_and_checks_before_sampling(tmp_path, monkeypatch):
    mixed_design(1, shift=0.8).to_csv(tmp_path / "data.csv", index=False)
    (plan := tmp_path / "plan.toml").write_text(PLAN % ("MaximumLikelihood", "flat"))
    assert mpt.run_plan(plan).verdicts["verdict"].tolist() == ["supported"] * 2 + ["contradicted"]
    assert len(mpt.run_plan(plan, dry_run=True).verdicts) == 3
    plan.write_text(PLAN % ("LatentTrait", "shallow"))
    monkeypatch.delattr("mptbayes.engines.sampling.Engine.fit")
    with pytest.raises(mpt.MPTError, match=r"Hypothesis 'H1'.*no level 'shallow'"):
        mpt.run_plan(plan)


@pytest.fixture(scope="module")
def precise(recognition):
    """So many trials that a test of g is a t test of probits, with an effect size of 0.4."""
    z = standardised(np.random.default_rng(0), 60, 2)
    table = recognition_counts(np.random.default_rng(0), 0.2 * z[:, 0], 0.12 + 0.3 * z[:, 1], 5000)
    return mpt.LatentTrait(recognition).fit(table, seed=1)


@pytest.mark.slow
@pytest.mark.parametrize("uncertainty", [False, True])
def test_the_sample_size_is_that_of_a_t_test(precise, uncertainty):
    draws = precise.idata["posterior"].sel(parameter="g")
    mu, sigma = (draws[name].to_numpy().ravel() for name in ("mu", "sigma"))
    sizes = mu / sigma if uncertainty else mu.mean() / sigma.mean()
    found = mpt.sample_size(precise, "g > 0.5", uncertainty=uncertainty, workers=1)
    n = found.participants
    exact = np.mean(stats.nct.sf(stats.t.ppf(0.95, n - 1), n - 1, sizes * np.sqrt(n)))
    row = found.curve.loc[n]
    assert abs(exact - 0.8) < 4 * row["mcse"] < 0.15
    assert row["power"] == pytest.approx(0.8, abs=0.01)


def test_a_sample_size_for_another_analysis_and_one_out_of_reach(precise, recognition):
    pooled = mpt.MaximumLikelihood(recognition)
    found = mpt.sample_size(precise, "g = 0.5", estimator=pooled, replications=60, workers=1)
    assert found.curve["power"].is_monotonic_increasing
    assert 20 < found.participants == found.total < 200
    assert "to reject g = 0.5" in str(found)
    assert found.plot().axes[0].get_ylabel() == "Power"
    with pytest.raises(mpt.MPTError, match="the other way"):
        mpt.sample_size(precise, "g < 0.5")


@pytest.mark.slow
def test_the_published_design_of_the_docs_runs_in_fifteen_lines(shared, tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/designs.md").read_text("utf-8")
    (_, code), names = blocks_of(page, "text")[-1], {}
    monkeypatch.chdir(tmp_path)
    table = shared / "pairclustering-riefer2002/MemoryDeficits.exported.csv"
    shutil.copy(table, "MemoryDeficits.csv")
    pairs = mpt.builtin_model("pair_clustering").to_eqn().splitlines()[:7]
    Path("pairs.eqn").write_text("\n".join(pairs))
    exec(code, names)
    assert len(code.splitlines()) <= 15
    assert len(names["fit"].effects()) == 9
    assert "u[SchizoCtl] > u[Schizo]" in Path("plan.toml").read_text("utf-8")
    assert pd.read_csv("plan-simulated.csv")["ID"].nunique() == 2 * names["size"].participants
    assert Path("interaction.pdf").exists()
