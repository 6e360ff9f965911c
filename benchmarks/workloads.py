"""The data that are timed.

Where `../shared` is absent, simulated data of the same size stand in.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtr

import mptbayes as mpt

SHARED = Path(__file__).resolve().parents[2] / "shared" / "data"


class Workload(NamedTuple):
    name: str
    model: mpt.Model
    data: mpt.Data
    group: str | None = None

    def write(self, folder: Path) -> list[str]:
        """A model file and a table, for a program that cannot call this package."""
        paths = [folder / f"{self.name}.{suffix}" for suffix in ("eqn", "csv")]
        self.model.to_eqn(paths[0], program="treebugs")
        self.data.to_frame().to_csv(paths[1], index=False)
        return list(map(str, paths))


def simulated(name: str, model: mpt.Model, participants: int, items: int) -> Workload:
    medians = np.random.default_rng(1).uniform(0.2, 0.7, len(model.parameters))
    population = mpt.Population.latent_trait(
        median=dict(zip(model.parameters, medians, strict=True)), sigma=0.5
    )
    return Workload(
        name, model, mpt.simulate(model, population, participants=participants, items=items, seed=1)
    )


def shared(
    name: str, model_file: str, data_file: str, group: str | None = None, **reading: Any
) -> Workload:
    model = mpt.read_model(SHARED / model_file)
    return Workload(name, model, mpt.read_data(SHARED / data_file, model, **reading), group)


def source_model() -> mpt.Model:
    return mpt.builtin_model("2htsm").restrict("D1 = D2 = D3", "d1 = d2", "g = a")


def _nineteen_parameters() -> mpt.Model:
    return source_model().for_conditions(list("abcdef"), shared="b")


_MAIN: dict[str, tuple[str, str, Callable[[], mpt.Model], int, int]] = {
    "source24": ("benchmark/source.eqn", "benchmark/source24.csv", source_model, 24, 20),
    "binding80": (
        "benchmark/binding.eqn",
        "benchmark/binding80.csv",
        lambda: mpt.builtin_model("binding"),
        80,
        24,
    ),
    "pair1000": (
        "benchmark/pair.eqn",
        "benchmark/pair1000.csv",
        lambda: mpt.builtin_model("pair_clustering"),
        1000,
        20,
    ),
    "quad1221": (
        "quad-calanchini/quad.eqn",
        "quad-calanchini/Errors.noid.csv",
        lambda: mpt.builtin_model("quad"),
        1221,
        15,
    ),
    "hindsight80": (
        "hindsight-coolin2016/HB_Coolin2016.eqn",
        "hindsight-coolin2016/Coolin2016.csv",
        _nineteen_parameters,
        80,
        6,
    ),
}
MAIN = tuple(_MAIN)


def main_workload(name: str) -> Workload:
    model_file, data_file, stand_in, participants, items = _MAIN[name]
    if SHARED.is_dir():
        return shared(name, model_file, data_file)
    return simulated(f"{name}-simulated", stand_in(), participants, items)


def untuned_workloads() -> list[Workload]:
    """Simulated models and sizes that played no part in tuning."""
    memory = mpt.builtin_model("prospective_memory").restrict("g = 0.1", "c = 0.5")
    return [
        simulated("dissociation12", mpt.builtin_model("process_dissociation"), 12, 16),
        simulated("recognition200", mpt.builtin_model("2ht").restrict("Do = Dn"), 200, 300),
        simulated("prospective60", memory, 60, 30),
    ]


def crossed_workload(seed: int = 1, participants: int = 60, items: int = 80) -> Workload:
    """One simulated recognition trial for each participant and item. SDs: 0.5 and 0.4."""
    model = mpt.builtin_model("2ht").restrict("Do = Dn").rename(Do="D")
    rng = np.random.default_rng(seed)
    person, item = np.indices((participants, items)).reshape(2, -1)
    eta = rng.normal(0, 0.5, (participants, 2))[person] + rng.normal(0, 0.4, (items, 2))[item]
    detected, guessed = (rng.random(eta.shape) < ndtr(eta + np.array([0.3, -0.2]))).T
    old = (item + person) % 2 == 0
    category = np.where(
        old, np.where(detected | guessed, "hit", "miss"), np.where(~detected & guessed, "fa", "cr")
    )
    table = pd.DataFrame({"participant": person, "item": item, "category": category})
    return Workload(
        "crossed60x80", model, mpt.read_trials(table, model, participant="participant", item="item")
    )


def hard_real_data() -> list[Workload]:
    pairs = mpt.parse_model(
        "\n".join(mpt.builtin_model("pair_clustering").to_eqn().splitlines()[1:7])
    )
    trials = pd.read_csv(SHARED / "pairclustering-riefer2002/LeeWagenmakers.exported.csv").groupby(
        "trial"
    )
    naming = pd.DataFrame({"naming": ["weak"] * 33 + ["strong"] * 35})
    return [
        shared(
            "2htsm-arnold2013", "benchmark/source.eqn", "2htsm-arnold2013/arnold2013.csv", "group"
        ),
        *(
            Workload(f"riefer2002, trial {trial}", pairs, mpt.read_data(rows, pairs))
            for trial, rows in trials
        ),
        shared("roc-jaeger2012", "roc-jaeger2012/2htm.eqn", "roc-jaeger2012/Jaeger_2012.csv"),
        shared(
            "roc-broeder-exp1",
            "roc-broeder-exp1/model_orig.eqn",
            "roc-broeder-exp1/exp1.txt",
            "naming",
            columns="sorted",
            covariates=naming,
        ),
        shared(
            "pm-smith2011", "pm-smith2011/PM.eqn", "pm-smith2011/Smithetal2011_groups.csv", "WM_EX"
        ),
        main_workload("hindsight80")._replace(name="hindsight-coolin2016"),
        main_workload("quad1221")._replace(name="quad-calanchini"),
    ]
