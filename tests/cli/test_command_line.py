import json
import re
import shlex

import pandas as pd
import pytest

import mptbayes as mpt
from mptbayes.cli.main import main
from tests.support.simulated import mixed_design
from tests.support.timed import MEDIANS, RT_MPT, simulated


@pytest.fixture
def run(tmp_path, monkeypatch, capsys, two_groups):
    monkeypatch.chdir(tmp_path)
    frame = two_groups.to_frame().rename(columns={"participant": "subject"})
    frame.assign(condition=frame["group"].map({"young": "deep", "old": "shallow"})).to_csv(
        "data.csv", index=False
    )
    (tmp_path / "model.eqn").write_text(mpt.builtin_model("2ht").to_eqn())

    def runner(command):
        monkeypatch.setattr("sys.argv", ["mptbayes", *shlex.split(command)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, capsys.readouterr().out

    return runner


FIT = "fit model.eqn data.csv -r Do=Dn --group group --seed 1"


def test_check_shows_what_was_understood(run):
    status, text = run("check model.eqn data.csv --group group")
    assert status == 0
    for part in (
        "hit  = Do + (1-Do)*g",
        "= -1",
        "Not identified",
        "aggregation invariant",
        "old 40, new 40",
        "'age', 'condition'",
        "participants differ",
    ):
        assert part in text


def test_fit_saves_what_the_api_gives_and_replaces_nothing_unasked(run, trait_fit):
    status, text = run(f"{FIT} -o fit.nc --aggregation")
    assert (status, "'young' minus 'old'" in text, "limit of the pooled estimate" in text) == (
        0,
        True,
        True,
    )
    assert (
        mpt.load_fit("fit.nc").summary().to_numpy().tolist()
        == trait_fit.summary().to_numpy().tolist()
    )
    assert "exists" in run(f"{FIT} -o fit.nc")[0]
    assert run("report fit.nc report.html")[0] == 0


@pytest.mark.parametrize(
    ("options", "shown"),
    [
        ("-f ml --test g=.5 --fia --intervals bootstrap", "FIA ="),
        ("-f ml --pooling none", "p_holm"),
        ("-f beta --common g", "alpha"),
        ("--formula 'g ~ age'", "slope_std"),
        ("-f marginal", "theta_mean"),
        ("-f latent-class --classes 2", "latent class"),
    ],
)
def test_families(run, options, shown):
    status, text = run(f"{FIT} {options}")
    assert (status, shown in text) == (0, True)


def test_exit_statuses(run):
    assert run(f"{FIT} --draws 10")[0] == 3
    assert run(f"{FIT} -f ml --priors treebugs")[0].startswith(
        "Error: --family ml has no use for priors"
    )
    assert run("fit model.eqn missing.csv")[0].startswith("Error: Cannot read 'missing.csv'")


def test_multiverse(run, tmp_path):
    status, text = run(
        "multiverse 2ht data.csv -r Do=Dn --method simple_pooling --method asymptotic_no -o m.csv"
        " --plot m.png"
    )
    assert (status, "The methods agree" in text, (tmp_path / "m.png").exists()) == (0, True, True)


def test_demo(run):
    status, text = run("demo")
    assert status == 0
    assert all(
        part in text
        for part in ("SIMULATED", "Converged", "Table 3", "prob_positive", "d:e2", "T2")
    )


def test_a_plan_from_dry_run_to_results(run, tmp_path):
    assert run("init")[0] == 0
    (tmp_path / "data.csv").rename(tmp_path / "later.csv")
    status, text = run("run plan.toml --dry-run")
    registered = re.search("[0-9a-f]{64}", text)[0]
    assert (status, "DRY RUN" in text) == (0, True)
    (tmp_path / "later.csv").rename(tmp_path / "data.csv")

    assert run("run plan.toml")[0] == 0
    found = json.loads((tmp_path / "plan-results/results.json").read_text())
    assert found["plan_fingerprint"] == registered
    assert found["hypotheses"][0]["verdict"] == "supported"
    assert found["hypotheses"][0]["lower"] == pytest.approx(
        mpt.load_fit("plan-results/fit.nc").difference("deep", "shallow").loc["Do", "lower"]
    )
    assert registered in (tmp_path / "plan-results/report.html").read_text()
    assert "earlier results" in run("run plan.toml")[0]

    plan = (tmp_path / "plan.toml").read_text()
    (tmp_path / "plan.toml").write_text(plan + "\n[sampling]\ndraws = 10\n")
    assert run("run plan.toml --overwrite")[0] == 3
    found = json.loads((tmp_path / "plan-results/results.json").read_text())
    assert (found["converged"], found["hypotheses"], found["plan_fingerprint"] == registered) == (
        False,
        [],
        False,
    )


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("exclude =", "exlude =", "data.exlude is not a key.*'exclude'"),
        ('priors = "default"', 'prior = "treebugs"', "Did you mean 'priors'"),
        ('rule = "rope"', 'rule = "larger"', "hypotheses.2"),
        ("Do[deep] >", "Do[depe] >", "Hypothesis 'H1'.*'deep'"),
        ('parameter = "g"', 'parameter = "h"', "Hypothesis 'H2'.*no parameter 'h'"),
        (
            'kind = "difference"\nparameter = "g"\ngroups = ["deep", "shallow"]\n'
            'rule = "rope"\nrope = [-0.1, 0.1]',
            'kind = "derived"\nexpression = "Do"\ngroup = "deep"\nrule = "positive"',
            "never contains 0",
        ),
        ("seed = 1", "seed = ", "not valid TOML"),
    ],
)
def test_mistakes_in_a_plan_show_in_the_dry_run(run, tmp_path, old, new, message):
    run("init")
    plan = re.sub(" +#.*", "", (tmp_path / "plan.toml").read_text())
    assert old in plan
    (tmp_path / "plan.toml").write_text(plan.replace(old, new))
    assert re.search(message, run("run plan.toml --dry-run")[0])


def test_descriptive_tests_match_scipy(two_groups):
    from scipy import stats

    from mptbayes.plans.descriptives import describe
    from mptbayes.plans.schema import Descriptive

    values = two_groups.to_frame().eval("(hit - fa) / 40")
    table, tests = describe(
        two_groups.sample,
        "group",
        [Descriptive(name="pr", expression="(hit - fa) / 40", test="student")],
    )
    assert table["mean"].tolist() == pytest.approx([values[:20].mean(), values[20:].mean()])
    assert tests.loc["pr", "p"] == pytest.approx(stats.ttest_ind(values[:20], values[20:]).pvalue)


@pytest.mark.slow
def test_the_binding_example(run, tmp_path):
    run("init binding.toml --example")
    assert run("run binding.toml")[0] == 0
    found = json.loads((tmp_path / "binding-results/results.json").read_text())
    assert len(found["hypotheses"]) == 11
    table = pd.read_csv(tmp_path / "binding_simulated.csv")
    misses = table[["AA_N", "AB_N", "BA_N", "BB_N"]].sum(axis=1)
    kept = (misses < 2 * table["N_N"]).sum()
    assert len(found["excluded"]) == len(table) - kept > 0
    assert [row["df"] for row in found["descriptive_tests"]] == [str(kept - 2)] * 2
    assert all(row["log_bf"] > 0 for row in found["hypotheses"][:2])


def test_cells_on_the_command_line(run):
    mixed_design(1, count=10).to_csv("mixed.csv", index=False)
    fit = "fit 2ht mixed.csv -r Do=Dn --within depth --conditions deep,flat --shared g -g group"
    asked = "--test 'Do[deep] > Do[flat]' --derive 'gain = Do[young, depth=deep] - Do[young, flat]'"
    code, text = run(f"{fit} {asked} --seed 1 -o mixed.nc")
    assert not code
    assert all(part in text for part in ("group:depth", "posterior probability", "gain = Do["))
    assert "BF₀₁ = " in run("test mixed.nc 'g = 0.5'")[1]
    assert "group:depth" in run("test mixed.nc")[1]
    assert "ΔG²" in run(f"{fit} {asked} --family ml")[1]
    assert "no level 'shallow'" in run(f"{fit} --test 'Do[shallow] > 0.5' -o other.nc")[0]
    assert "the other way" in run("sample-size mixed.nc 'Do[deep] < Do[flat]'")[0]


def test_a_built_in_models_example_can_be_fitted(run):
    status, text = run("models")
    assert (status, len(re.findall(r"^\w+  +\S", text, re.MULTILINE))) == (
        0,
        len(mpt.builtin_models()),
    )
    status, text = run("models lineup --example lineup.csv")
    assert "dP: detect the culprit's presence" in text
    assert "participant,tp_suspect," in text.partition("SIMULATED")[2]
    assert run("fit lineup:size=6 lineup.csv --family ml")[0] == 0
    assert "lineup:size=6" in run("fit lineup lineup.csv")[0]


def test_fit_takes_response_times(run):
    data = simulated(RT_MPT, MEDIANS, items=200)
    data.to_trials().to_csv("trials.csv", index=False)
    rules = "-r Do=Dn -r tau_Do_minus=tau_Dn_minus=0 --motor hit,fa=old --motor miss,cr=new"
    status, text = run(f"fit 2ht trials.csv -f ml --process-times {rules} --outcome rt --unit ms")
    assert (status, "motor_old" in text, "distribution of hit" in text) == (0, True, True)
    assert "--unit" in run("fit 2ht trials.csv --outcome rt --unit s")[0]
