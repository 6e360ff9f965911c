"""Files of release 0.2.0 open as the models that they were, though defaults have changed."""

import hashlib
import json
import runpy
import shutil

import numpy as np
import pandas as pd
import pytest

import mptbayes as mpt
from tests.support.paths import FORMAT_2

EVIDENCE = json.loads((FORMAT_2 / "marginal_likelihoods.json").read_text())
RESULTS = json.loads((FORMAT_2 / "results.json").read_text())


@pytest.mark.parametrize("name", EVIDENCE)
def test_a_saved_fit_has_its_summary_and_its_marginal_likelihood(name):
    """The marginal likelihood samples the model anew, so it depends on every prior and term."""
    fit, (value, error) = mpt.load_fit(FORMAT_2 / f"{name}.nc"), EVIDENCE[name]
    summary = pd.DataFrame(fit.summary())
    expected = pd.read_csv(FORMAT_2 / f"{name}.csv", index_col=list(range(summary.index.nlevels)))
    assert summary.index.tolist() == expected.index.tolist()
    np.testing.assert_allclose(summary, expected)
    evidence = fit.marginal_likelihood()
    assert abs(evidence.value - value) < 4 * np.hypot(evidence.error, error)
    assert fit.versions["mptbayes"] == "0.2.0"


def test_an_estimator_s_json():
    estimator = mpt.estimator_from_json((FORMAT_2 / "estimator.json").read_text())
    assert estimator == mpt.load_fit(FORMAT_2 / "items_in_groups.nc").estimator
    assert (estimator.item_slopes, estimator.shared_items) == (False, False)
    assert mpt.estimator_from_json(estimator.to_json()) == estimator


def test_a_study_resumes_with_the_model_that_it_began_with(tmp_path):
    directory = shutil.copytree(FORMAT_2 / "study", tmp_path / "study")
    (directory / "part-000001.parquet").unlink()
    results = runpy.run_path(str(FORMAT_2 / "write.py"))["build_study"]().run(directory, workers=1)
    expected = pd.read_csv(FORMAT_2 / "study.csv")
    assert results.table["statistic"].tolist() == expected["statistic"].tolist()
    # With an SD for each level, the summary would have more rows, and sigma another value.
    np.testing.assert_allclose(results.table["estimate"], expected["estimate"], atol=0.03)
    assert "Release 0.2.0 began this folder" in " ".join(str(results.summary()).split())


def test_the_fingerprint_of_old_results_follows_from_their_specification():
    text = json.dumps(RESULTS["specification"], sort_keys=True)
    assert hashlib.sha256(text.encode()).hexdigest() == RESULTS["plan_fingerprint"]


def test_the_changelog_s_lines_keep_a_registered_analysis(tmp_path):
    shutil.copy(FORMAT_2 / "table.csv", tmp_path)
    plan = (FORMAT_2 / "plan.toml").read_text()
    plan = plan.replace("kind = ", 'effect_scale = "fitted"\nnull_threshold = 10\nkind = ')
    plan += 'equal_variances = "within_groups"\nitem_slopes = false\nshared_items = false\n'
    (tmp_path / "plan.toml").write_text(plan)
    results = mpt.run_plan(tmp_path / "plan.toml")
    assert len(results.fit.summary()) == len(RESULTS["estimates"])
    for expected in RESULTS["hypotheses"]:
        row = results.verdicts.loc[expected["name"]]
        assert row["verdict"] == expected["verdict"]
    nulls = {"depth": "Do[deep] = Do[shallow]", "age": "g[young] = g[old]", "bias": "g = 0.5"}
    for expected in RESULTS["hypotheses"]:
        # The stored value has a Monte Carlo error of up to 0.1, which four runs barely add to.
        null = nulls[expected["name"]]
        runs = [results.fit.test(null, effect_scale="fitted", seed=seed) for seed in range(4)]
        log_bf = sum(run.log_bf for run in runs) / len(runs)
        sign = 1 if expected["name"] == "bias" else -1
        assert sign * log_bf == pytest.approx(expected["log_bf"], abs=0.35)
