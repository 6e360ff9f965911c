import os
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import mptbayes as mpt
from tests.support.monte_carlo import assert_share
from tests.support.paths import ROOT
from tests.support.studies import coin_study


def test_the_summary_matches_binomial_theory():
    results = coin_study(4000, statistics=[mpt.Estimates(intervals=False)]).run(workers=1)
    row = results.summary().query("p_label == 0.3 and participants == 2").iloc[0]
    error = np.sqrt(0.21 / 100)
    assert abs(row["bias"]) < 4 * row["bias_mcse"] == pytest.approx(4 * error / 4000**0.5, rel=0.05)
    assert (
        abs(row["rmse"] - error)
        < 4 * row["rmse_mcse"]
        == pytest.approx(4 * error / 8000**0.5, rel=0.1)
    )
    for plot in (results.plot.recovery, results.plot.bias):
        assert plot().axes


@pytest.mark.slow
def test_batches_single_fits_and_workers_give_the_same_numbers():
    one = coin_study().run(workers=1)
    pd.testing.assert_frame_equal(coin_study().run(workers=2).table, one.table)
    batched = coin_study(60, statistics=[mpt.Estimates(intervals=False)]).run(workers=1).table
    np.testing.assert_allclose(
        batched["estimate"], one.table.query("replication < 60")["estimate"], atol=1e-9
    )
    assert coin_study().data(3, 7).counts["yes"].sum() / 100 == pytest.approx(
        one.table.query("condition == 3 and replication == 7")["estimate"].item()
    )
    assert_share(one.summary()["coverage"].iloc[-1], 0.95, 100)


@pytest.mark.parametrize("intervals", [True, False])
def test_estimates_that_the_data_leave_open_are_counted(intervals):
    model = mpt.parse_model("t both a*b\nt one a*(1-b)\nt none (1-a)")
    population = mpt.Population.beta(mean={"a": 0.2, "b": 0.9})
    summary = (
        mpt.Study(
            mpt.Condition(model, population, participants=1, items=3),
            mpt.MaximumLikelihood(model),
            replications=100,
            seed=1,
            statistics=[mpt.Estimates(intervals=intervals)],
        )
        .run(workers=1)
        .summary()
    )
    a, b = summary.iloc[0], summary.iloc[1]
    assert a["not_identified"] == 0
    assert b["not_identified"] + b["used"] == 100
    assert_share(b["not_identified"] / 100, 0.8**3, 100)
    assert abs(b["bias"]) < 4 * b["bias_mcse"]
    assert "left open" in repr(summary)


def test_failed_and_unconverged_fits_are_counted(recognition):
    populations = {
        "a": mpt.Population.latent_trait(median={"D": 0.8, "g": 0.5}, sigma=0.3),
        "b": mpt.Population.latent_trait(median={"D": 0, "g": 0.5}),
    }
    condition = mpt.Condition(recognition, populations, participants=8, items=30)
    estimator = mpt.LatentTrait(recognition, group="group")
    good = mpt.Study(
        condition,
        estimator,
        replications=2,
        seed=1,
        statistics=[mpt.Differences("a", "b", parameters="D")],
    ).run(workers=1)
    assert good.summary().iloc[0][["true", "power", "used"]].tolist() == pytest.approx([0.8, 1, 2])
    assert good.plot.power().axes

    short = mpt.Study(condition, estimator, replications=2, seed=1, sampling={"draws": 10}).run(
        workers=1
    )
    assert short.summary()[["used", "not_converged"]].iloc[0].tolist() == [0, 2]
    assert "2 did not converge" in repr(short)

    odd = coin_study(
        20, statistics={"inverse": lambda fit: 1 / int(fit.data.counts["yes"].sum())}
    ).run(workers=1)
    assert odd.summary()["failed"].tolist() == [20, 0, 20, 0]
    assert odd.failures["message"].str.startswith("ZeroDivisionError").all()


def test_hopeless_studies_are_refused_at_once(pairs):
    population = mpt.Population.beta(mean=dict.fromkeys("cru", 0.5))
    with pytest.raises(mpt.MPTError, match="cannot be fitted"):
        mpt.Study(
            mpt.Condition(pairs, population, participants=5, items={"pairs": 0, "singles": 5}),
            mpt.MaximumLikelihood(pairs),
            replications=5,
            seed=1,
        )
    with pytest.raises(mpt.MPTError, match="Condition 0: items"):
        mpt.Study(
            mpt.Condition(pairs, population, participants=5, items={"pairs": 5}),
            mpt.MaximumLikelihood(pairs),
            replications=5,
            seed=1,
        )


@pytest.mark.slow
def test_a_killed_study_resumes_and_guards_its_folder(tmp_path):
    # A script with no __main__ guard, as in a notebook.
    script = tmp_path / "script.py"
    script.write_text(
        f"from tests.support.studies import coin_study\n"
        f"coin_study(200).run({str(tmp_path / 'out')!r},"
        " workers=2)"
    )
    process = subprocess.Popen(
        [sys.executable, script],
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        start_new_session=True,
    )
    while len(list(tmp_path.glob("out/part-*"))) < 3:
        assert process.poll() is None
        time.sleep(0.01)
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    kept = {path: path.stat().st_mtime_ns for path in tmp_path.glob("out/part-*")}
    assert len(kept) < 32
    pd.testing.assert_frame_equal(
        coin_study(200).run(tmp_path / "out", workers=1).table, coin_study(200).run(workers=1).table
    )
    assert kept == {path: path.stat().st_mtime_ns for path in kept}
    for other, folder in ((coin_study(200, seed=2), tmp_path / "out"), (coin_study(200), tmp_path)):
        with pytest.raises(mpt.MPTError, match="Choose a new folder"):
            other.run(folder)


@pytest.mark.slow
def test_a_dask_cluster_survives_losing_a_worker(tmp_path):
    distributed = pytest.importorskip("distributed")
    dask = [sys.executable, "-m", "dask"]
    address = [
        "--scheduler-file",
        tmp_path / "scheduler.json",
        "--host",
        "127.0.0.1",
        "--no-dashboard",
        "--dashboard-address",
        "127.0.0.1:0",
    ]
    commands = [
        [*dask, "scheduler", "--port", "0", *address],
        *[[*dask, "worker", "--nthreads", "1", "--no-nanny", *address]] * 2,
    ]
    processes = [
        subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL) for command in commands
    ]
    seen = []

    def kill_midway():
        deadline = time.monotonic() + 200
        while len(list(tmp_path.glob("out/part-*"))) < 4 and time.monotonic() < deadline:
            time.sleep(0.01)
        processes[1].kill()
        seen.append(len(list(tmp_path.glob("out/part-*"))))

    try:
        with distributed.Client(
            scheduler_file=str(tmp_path / "scheduler.json"), timeout=60
        ) as client:
            client.wait_for_workers(2, timeout=60)
            threading.Thread(target=kill_midway, daemon=True).start()
            table = coin_study(200).run(tmp_path / "out", client=client).table
    finally:
        for process in processes:
            process.kill()
            process.wait()
    assert 4 <= seen[0] < 32
    pd.testing.assert_frame_equal(table, coin_study(200).run(workers=1).table)


@pytest.mark.slow
def test_calibration_passes_a_right_sampler_and_fails_a_wrong_one(coin, monkeypatch):
    options = {
        "participants": 3,
        "items": 5,
        "replications": 50,
        "seed": 1,
        "workers": 1,
        "max_draws": 200,
    }
    check = mpt.calibrate(mpt.NonHierarchical(coin), **options)
    assert stats.kstest((check.ranks["rank"] + 0.5) / 100, "uniform").pvalue > 0.001
    assert len(check.plot().axes) == 1
    wrong = mpt.NonHierarchical(coin, priors=mpt.Priors(theta=mpt.Beta(30, 3)))
    right_fit = mpt.NonHierarchical.fit
    monkeypatch.setattr(
        mpt.NonHierarchical, "fit", lambda self, *data, **given: right_fit(wrong, *data, **given)
    )
    assert not mpt.calibrate(mpt.NonHierarchical(coin), **options).passed


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "replications"),
    [("arnold2019", 2), ("erdfelder2024", 10), ("erdfelder2024_tests", 10), ("calibration", 50)],
)
def test_small_reproductions(tmp_path, name, replications):
    command = [
        sys.executable,
        "-m",
        f"reproductions.{name}",
        "--small",
        "--replications",
        str(replications),
        "--work",
        tmp_path / "work",
        "--output",
        tmp_path,
    ]
    subprocess.run(command, check=True, cwd=ROOT)
    tables = [path.read_text() for path in tmp_path.glob("work/*.md")]
    assert tables
    assert all(
        len(table.splitlines()) > 2 and "|  |" not in table.splitlines()[-1] for table in tables
    )
