"""A study's folder gives the numbers of the study that asks, or is refused."""

import os
import runpy
import shutil
import subprocess
import sys
import time

import pandas as pd
import psutil
import pytest

import mptbayes as mpt
from tests.support.paths import FORMAT_1

PREAMBLE = """
import dataclasses, functools, numpy as np, pandas as pd, mptbayes as mpt
from mptbayes.studies.statistics import Statistic
coin = mpt.parse_model("t yes p\\nt no (1-p)")
condition = mpt.Condition(coin, mpt.Population.beta(mean={"p": 0.3}), participants=2, items=20)
def study(statistics, replications=2):
    estimator = mpt.MaximumLikelihood(coin)
    return mpt.Study(condition, estimator, statistics=statistics, replications=replications, seed=1)
"""
# Each defines `own`, whose value depends on the digit that replaces the question mark.
STATISTICS = {
    "constant": "K = ?\nown = lambda fit: K",
    "closure": "own = (lambda k: lambda fit: k)(?)",
    "helper": "def helper(): return ?\nown = lambda fit: helper()",
    "recursive helper": "def f(n): return f(n - 1) if n else ?\nown = lambda fit: f(2)",
    "cached helper": "@functools.cache\ndef helper(): return ?\nown = lambda fit: helper()",
    "vectorised helper": "f = np.vectorize(lambda x: x + ?)\nown = lambda fit: f(1)",
    "nested use": "K = ?\nown = lambda fit: sum(K for _ in 'ab')",
    "long array": "A = np.zeros(5000)\nA[2500] = ?\nown = lambda fit: A.sum()",
    "table": "T = pd.DataFrame({'a': [0.5, ?]})\nown = lambda fit: T['a'].sum()",
    "pattern": "import re\nR = re.compile('a{?}')\nown = lambda fit: R.match('aaa').end()",
    "distribution": "from scipy.stats import norm\nN = norm(?)\n"
    "own = lambda fit: N.cdf(norm.ppf(0.3))",
    "Bayesian fit": "T = pd.DataFrame({'yes': [?], 'no': [9]})\n"
    "F = mpt.NonHierarchical(coin).fit(T, seed=1, draws=20)\n"
    "own = lambda fit: F.check_fit().table.size + F.summary().iloc[0, 0]",
    "priors": "E = mpt.LatentTrait(coin, priors=mpt.Priors(mu=mpt.Normal(?)))\n"
    "own = lambda fit: E.priors.mu.mean",
    "set": "S = {'a', 'b', 'c', 'd' * ?}\nown = lambda fit: len(''.join(S))",
    "keyword default": "def own(fit, *, k=?): return k",
    "partial": "own = functools.partial(lambda fit, k: k, k=?)",
    "null model": "null = mpt.MaximumLikelihood(mpt.parse_model('t yes p*0.?\\nt no (1-p)*0.?\\n'"
    " 't no (1-0.?)'))\nown = lambda fit: null.fit(fit.data).g2",
    "other data": "D = mpt.simulate(coin, condition.population, participants=3, items=9, seed=?)\n"
    "own = lambda fit: D.counts['yes'].sum()",
    "other fit": "T = pd.DataFrame({'yes': [?], 'no': [9]})\n"
    "F = mpt.MaximumLikelihood(coin).fit(T, seed=1)\n"
    "own = lambda fit: F.summary().iloc[0, 0]",
    "object": "class C:\n def __init__(s, k): s.k = k\n"
    " def __call__(s, fit): return s.k\nown = C(?)",
    "method": "class C:\n def get(s, fit): return s.k\n k = property(lambda s: ?)\nown = C().get",
    "dataclass": "@dataclasses.dataclass\nclass C:\n k: int\nc = C(?)\nown = lambda fit: c.k",
    "module": "import helpers\nown = lambda fit: helpers.value()",
    "local import": "def own(fit):\n from helpers import value\n return value()",
}


def script(text):
    exec(PREAMBLE + text, namespace := {"__name__": "__main__"})
    return namespace


@pytest.mark.parametrize("text", STATISTICS.values(), ids=STATISTICS)
def test_an_edit_is_noticed_and_no_edit_resumes(text, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def study(digit):
        (tmp_path / "helpers.py").write_text(f"K = {digit}\ndef value(): return K")
        sys.modules.pop("helpers", None)
        names = script(text.replace("?", digit))
        return names["study"]({"own": names["own"]})

    used = study("1")
    first = used.run(tmp_path / "out", workers=1).table
    assert first["status"].tolist() == ["ok", "ok"]
    assert used.run(tmp_path / "out", workers=1).table.equals(first)
    assert study("1").run(tmp_path / "out", workers=1).table.equals(first)
    with pytest.raises(mpt.MPTError, match="differs in its statistics"):
        study("2").run(tmp_path / "out", workers=1)


def test_statistics_are_the_same_in_another_process(tmp_path):
    (tmp_path / "helpers.py").write_text("def value(): return 1")
    lines = [f"{text.replace('?', '1')}\nprint(digest(own))" for text in STATISTICS.values()]
    code = "\n".join([PREAMBLE, "from mptbayes.studies.identity import digest", *lines])
    (tmp_path / "script.py").write_text(code)
    first, second = (
        subprocess.check_output(
            [sys.executable, tmp_path / "script.py"], env=os.environ | {"PYTHONHASHSEED": seed}
        ).split()
        for seed in "12"
    )
    assert len(set(first)) == len(STATISTICS)
    assert first == second


def test_a_subclass_of_statistic_counts_with_its_code(tmp_path):
    text = """
@dataclasses.dataclass(frozen=True)
class Own(Statistic):
    k: int
    def rows(self, fit, cell):
        yield {{"statistic": "own", "estimate": self.k + {}}}
table = study([Own({})]).run({!r}, workers=1).table
"""
    for _ in range(2):
        assert script(text.format(1, 2, str(tmp_path)))["table"]["estimate"].tolist() == [3, 3]
    for numbers in ((1, 3), (2, 2)):
        with pytest.raises(mpt.MPTError, match="differs in its statistics"):
            script(text.format(*numbers, str(tmp_path)))


def test_a_statistic_that_raises_costs_the_others_nothing():
    def picky(fit):
        return 1 / int(fit.data.counts["yes"].sum() < 12)

    study = script("")["study"]
    alone = study([mpt.Estimates()], 30).run(workers=1)
    both = study([{"picky": picky}, mpt.Estimates()], 30).run(workers=1)
    raised = (alone.table["estimate"] > 11.5 / 40).sum()
    summary = both.summary().set_index("statistic")
    assert 0 < raised < 30
    pd.testing.assert_frame_equal(
        summary.loc[["theta_mean"]], alone.summary().set_index("statistic")
    )
    assert summary.loc["picky", ["used", "failed"]].tolist() == [30 - raised, raised]
    assert both.failures["statistic"].tolist() == ["picky"] * raised
    assert f"'picky' raised {raised} error" in repr(both)
    assert "failed, and" not in repr(both)


def test_a_failed_fit_counts_against_every_statistic(monkeypatch):
    study = script("")["study"]([mpt.Estimates(), {"one": lambda fit: 1}], 3)
    fit, outcomes = mpt.MaximumLikelihood.fit, iter([1, 0, 1])
    monkeypatch.setattr(
        mpt.MaximumLikelihood,
        "fit",
        lambda *data, **given: 1 / next(outcomes) and fit(*data, **given),
    )
    results = study.run(workers=1)
    assert results.summary()[["used", "failed"]].to_numpy().tolist() == [[2, 1], [2, 1]]
    assert "1 fit failed" in repr(results)


KILLING = """
import os, pathlib, psutil, time
def own(fit):
    pathlib.Path(f"worker-{os.getpid()}").touch()
    while len(list(pathlib.Path().glob("worker-*"))) < 2:
        time.sleep(0.01)
    if fit.seed == SEED and not os.path.exists("survive"):
        psutil.Process(PARENT if VICTIM == "study" else None).kill()
    return 1
PARENT = os.getpid()
SEED = study({"a": own}, 100)._experiments[0].fit_seed(99)
try:
    study({"own": own}, 100).run("out", workers=2)
except mpt.MPTError as error:
    print(error)
    print(sum(psutil.pid_exists(int(path.name[7:])) for path in pathlib.Path().glob("worker-*")))
    pathlib.Path("survive").touch()
    print(len(study({"own": own}, 100).run("out", workers=1).table))
"""


def killed(victim, folder):
    code = f"{PREAMBLE}\nVICTIM = {victim!r}\n{KILLING}"
    with (folder / "log").open("w") as log:
        subprocess.run([sys.executable, "-c", code], cwd=folder, stdout=log, timeout=200)
    return (folder / "log").read_text().splitlines()


def test_a_killed_worker_ends_the_others_and_the_study_resumes(tmp_path):
    message, alive, rows = killed("worker", tmp_path)
    assert "Run it again to resume" in message
    assert (alive, rows) == ("0", "100")


def test_workers_end_with_a_killed_study(tmp_path):
    def alive(pid):
        try:
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    assert killed("study", tmp_path) == []
    workers = [int(path.name[7:]) for path in tmp_path.glob("worker-*")]
    deadline = time.monotonic() + 60
    while any(map(alive, workers)) and time.monotonic() < deadline:
        time.sleep(0.1)
    assert list(map(alive, workers)) == [False, False]


@pytest.fixture
def earlier(tmp_path):
    """Python 3.12 wrote this folder."""
    shutil.copytree(FORMAT_1 / "study", tmp_path / "study")
    return runpy.run_path(str(FORMAT_1 / "write.py"))["study"]


def stored_table():
    text = ["group", "parameter", "message"]
    table = pd.read_csv(FORMAT_1 / "study.csv", dtype=dict.fromkeys(text, str))
    return table.fillna(dict.fromkeys(text, ""))


def test_a_folder_of_format_1_opens(earlier, tmp_path):
    results = earlier().run(tmp_path / "study", workers=1)
    pd.testing.assert_frame_equal(results.table, stored_table(), check_dtype=False)
    assert "Release 0.1.0" in repr(results)


def test_a_folder_of_format_1_resumes_with_the_models_that_it_had(earlier, tmp_path, monkeypatch):
    fits, fit = [], mpt.LatentTrait.fit
    monkeypatch.setattr(
        mpt.LatentTrait, "fit", lambda *data, **given: fits.append(fit(*data, **given)) or fits[-1]
    )
    (tmp_path / "study/part-000001.parquet").unlink()
    table, stored = earlier().run(tmp_path / "study", workers=1).table, stored_table()
    exact, columns = stored["estimator"] == "ml", ["estimate", "se", "lower", "upper"]
    pd.testing.assert_frame_equal(table.loc[exact, columns], stored.loc[exact, columns])
    # Today the predictor would enter g too.
    (trait,) = fits
    assert [term.split()[0] for term in trait.estimates("factor_effect")[1].index] == ["D"] * 2
    # Two runs, each with an effective size of at least 400.
    error = stored["se"] * (2 / 400) ** 0.5
    assert not (abs(table["estimate"] - stored["estimate"]) > 4 * error).any()


def test_a_folder_of_format_1_notices_edits_from_its_first_use(earlier, tmp_path, monkeypatch):
    earlier().run(tmp_path / "study")
    monkeypatch.setattr(
        "mptbayes.studies.study.digest", lambda statistic: "after an edit of a helper"
    )
    with pytest.raises(mpt.MPTError, match="another study"):
        earlier().run(tmp_path / "study")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("D ~ group", "g ~ group"),
        ('group="group")', 'group="group", errors="clustered")'),
        ("fit.seed", "fit.g2"),
        ("mpt.Estimates()", "mpt.Estimates(level=0.9)"),
        ("sigma=0.4", "sigma=0.5"),
        ("replications=2", "replications=3"),
    ],
)
def test_a_folder_of_format_1_refuses_another_study(earlier, tmp_path, old, new):
    (tmp_path / "other.py").write_text((FORMAT_1 / "write.py").read_text().replace(old, new))
    with pytest.raises(mpt.MPTError, match="another study"):
        runpy.run_path(str(tmp_path / "other.py"))["study"]().run(tmp_path / "study")
