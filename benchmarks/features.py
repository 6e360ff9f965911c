"""Every public feature, timed once through the API and the command line, at two sizes."""

import io
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import matplotlib.pyplot as plt
import numpy as np

import mptbayes as mpt
from benchmarks.measures import python
from benchmarks.tables import Rows
from mptbayes.progress import Progress

SIZES = (24, 1000)
MODEL = mpt.builtin_model("pair_clustering")
POPULATIONS = {
    name: mpt.Population.latent_trait(median={"c": c, "r": 0.6, "u": 0.4}, sigma=0.5)
    for name, c in {"young": 0.5, "old": 0.35}.items()
}
PLAN = """seed = 1
model = {{ builtin = "pair_clustering" }}
data = {{ file = "counts.csv" }}
estimator = {{ family = "LatentTrait", group = "group" }}
dry_run = {{ participants = {{ young = {half}, old = {half} }}, items = 20 }}
[[hypotheses]]
name = "H1"
kind = "difference"
parameter = "c"
groups = ["young", "old"]
rule = "positive"
"""
PLOTS = (
    *("tree", "estimates", "differences", "posteriors", "prior_posterior", "populations"),
    *("participants", "correlations", "frequencies", "covariances", "fit_statistics"),
)

type Calls = dict[str, Callable[[], Any]]


def _calls(size: int, folder: Path) -> Calls:
    """In order. Later calls use the results of earlier ones, by name."""
    made: dict[str, Any] = {}

    def simulate() -> mpt.Data:
        return mpt.simulate(MODEL, POPULATIONS, participants=size // 2, items=20, seed=1)

    table = simulate().to_frame().assign(age=np.random.default_rng(1).normal(40, 9, size))
    table.to_csv(folder / "counts.csv", index=False)
    (folder / "plan.toml").write_text(PLAN.format(half=size // 2))
    data = mpt.read_data(folder / "counts.csv", MODEL)

    def fit(name: str, family: Any, **options: Any) -> Callable[[], Any]:
        estimator = family(MODEL, **{"group": "group"} | options)
        return lambda: made.update({name: estimator.fit(data, seed=1)})

    def call(name: str, method: str, *arguments: Any, **options: Any) -> Callable[[], Any]:
        return lambda: getattr(made[name], method)(*arguments, **options)

    def plot(name: str) -> None:
        figure = getattr(made["trait"].plot, name)(*(POPULATIONS if name == "differences" else ()))
        figure.savefig(io.BytesIO())
        plt.close(figure)

    condition = mpt.Condition(MODEL, POPULATIONS, participants=size // 2, items=20)
    study = mpt.Study(
        condition, mpt.MaximumLikelihood(MODEL, group="group"), replications=100, seed=1
    )
    return {
        "simulate": simulate,
        "read_data": lambda: mpt.read_data(folder / "counts.csv", MODEL),
        "heterogeneity, 1,000 permutations": lambda: mpt.heterogeneity(data, permutations=1000),
        "aggregation_bias": lambda: mpt.aggregation_bias(MODEL, POPULATIONS["old"]),
        "power": lambda: mpt.power(MODEL, "c = 0.5", values=dict.fromkeys("cru", 0.4), items=size),
        "sample_prior": lambda: mpt.LatentTrait(MODEL).sample_prior(participants=size, items=20),
        "LatentTrait": fit("trait", mpt.LatentTrait),
        "LatentTrait with formulas": fit("slope", mpt.LatentTrait, formulas="r ~ age", group=None),
        "BetaMPT": fit("beta", mpt.BetaMPT),
        "NonHierarchical, no pooling": fit("alone", mpt.NonHierarchical, pooling="none"),
        **{
            method: call("trait", method, *arguments)
            for method, *arguments in (
                ("summary",),
                ("difference", "young", "old"),
                ("participants",),
                ("share", "c < r"),
                ("reliability",),
                ("covariate_correlations", "age"),
                ("check_fit",),
                ("check_aggregation",),
                ("prior_to_posterior",),
                ("prior_sensitivity",),
                ("save", folder / "fit.nc"),
                ("report", folder / "api.html"),
            )
        },
        "load_fit": lambda: mpt.load_fit(folder / "fit.nc"),
        "idata": lambda: made["trait"].idata,
        **{f"plot.{name}": lambda name=name: plot(name) for name in PLOTS},
        "savage_dickey": call("slope", "savage_dickey", "r ~ age"),
        "compare": lambda: mpt.compare({name: made[name] for name in ("trait", "beta")}),
        "bayes_factor": lambda: mpt.bayes_factor(made["trait"], made["beta"], seed=1),
        "MaximumLikelihood": fit("ml", mpt.MaximumLikelihood),
        "its summary": call("ml", "summary"),
        "its test": call("ml", "test", "c < r"),
        "its fia": call("ml", "fia"),
        "MaximumLikelihood, no pooling": fit("each", mpt.MaximumLikelihood, pooling="none"),
        "its participants": call("each", "participants"),
        "its bootstrap check_fit": call("each", "check_fit"),
        "MarginalML": fit("marginal", mpt.MarginalML),
        "its check_fit": call("marginal", "check_fit"),
        "LatentClass": fit("classes", mpt.LatentClass, classes=2),
        "its structure tests": call("classes", "check_fit"),
        "its compare_classes": call("classes", "compare_classes"),
        "Study, 100 ML replications": study.run,
        "multiverse": lambda: mpt.multiverse(MODEL, data, group="group", seed=1),
        "run_plan": lambda: mpt.run_plan(folder / "plan.toml", output=folder / "api"),
    }


def _time_and_silence(call: Callable[[], Any]) -> tuple[float, float]:
    """The seconds of a call, and its longest stretch with no progress bar on show."""
    events, shown, close = [(time.perf_counter(), False)], set(), Progress.__exit__

    def draw(bar: Progress, *_: object) -> None:
        shown.add(bar)
        events.append((time.perf_counter(), True))

    def hide(bar: Progress, *_: object) -> None:
        if bar in shown:
            events.append((time.perf_counter(), False))
        close(bar)

    with mock.patch.multiple(Progress, _draw=draw, __exit__=hide):
        call()
    moments = np.array([*(moment for moment, _ in events), time.perf_counter()])
    return moments[-1] - moments[0], np.diff(moments)[[not on for _, on in events]].max()


def _commands(folder: Path) -> dict[str, list[object]]:
    given = ["pair_clustering", folder / "counts.csv", "--group", "group"]
    fit = ["fit", *given, "--seed", 1]
    families = ("trait", "beta", "nonhierarchical", "ml", "marginal")
    return {
        "check": ["check", *given],
        **{f"fit --family {name}": [*fit, "--family", name] for name in families},
        "fit --family latent-class": [*fit, "--family", "latent-class", "--classes", 2],
        "report": ["report", folder / "fit.nc", folder / "cli.html"],
        "multiverse": ["multiverse", *given, "--seed", 1],
        "run --dry-run": ["run", folder / "plan.toml", "--dry-run"],
        "run": ["run", folder / "plan.toml"],
    }


def features(folder: Path) -> Rows:
    folders = [folder / str(size) for size in SIZES]
    for own in folders:
        own.mkdir()
    calls = list(map(_calls, SIZES, folders, strict=True))
    for name in calls[0]:
        seconds, silences = zip(*(_time_and_silence(own[name]) for own in calls), strict=True)
        yield _row(name, seconds, max(silences))
    commands = list(map(_commands, folders))
    for name in commands[0]:
        seconds = tuple(python("-m", "mptbayes", *own[name])[0] for own in commands)
        yield _row(f"mptbayes {name}", seconds, "")


def _row(name: str, seconds: tuple[float, ...], silence: float | str) -> dict[str, Any]:
    times = {f"N = {size:,}, s": round(own, 2) for size, own in zip(SIZES, seconds, strict=True)}
    return {"feature": name, **times, "longest without progress, s": silence and round(silence, 1)}
