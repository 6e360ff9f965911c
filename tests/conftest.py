import signal

import matplotlib
import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, settings

import mptbayes as mpt
from tests.support.paths import ROOT
from tests.support.simulated import mixed_design

matplotlib.use("Agg")
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

SHARED = ROOT.parent / "shared"


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("other researchers' files in ../shared are not part of this repository")
    return SHARED / "data"


@pytest.fixture(scope="session")
def source_model(shared):
    return mpt.read_model(shared / "benchmark/source.eqn")


@pytest.fixture(scope="session")
def arnold2013(shared, source_model):
    return mpt.read_data(
        shared / "2htsm-arnold2013/arnold2013.csv", source_model, participant="subject"
    )


@pytest.fixture(scope="session")
def recognition():
    return mpt.builtin_model("2ht").restrict("Do = Dn").rename(Do="D")


@pytest.fixture(scope="session")
def pairs():
    return mpt.builtin_model("pair_clustering")


@pytest.fixture(scope="session")
def coin():
    return mpt.parse_model("t yes p\nt no (1-p)")


@pytest.fixture(scope="session")
def two_groups(recognition):
    populations = {
        name: mpt.Population.latent_trait(median={"D": d, "g": 0.4}, sigma=0.4)
        for name, d in (("young", 0.7), ("old", 0.4))
    }
    frame = mpt.simulate(recognition, populations, participants=20, items=40, seed=1).to_frame()
    return mpt.read_data(frame.assign(age=frame.index * 7 % 23 + 20.5), recognition)


@pytest.fixture(scope="session")
def trait_fit(recognition, two_groups):
    return mpt.LatentTrait(recognition, group="group").fit(two_groups, seed=1)


@pytest.fixture(scope="session")
def data(pairs):
    """Simulated counts with a column of every kind, for tests.support.configurations."""
    rng, (person, trial) = np.random.default_rng(0), np.indices((8, 3)).reshape(2, -1)
    counts = pd.DataFrame(rng.poisson(2, (24, 6)), columns=pairs.categories)
    frame = counts.assign(
        participant=person,
        trial=trial,
        item=(person + trial) % 4,
        age=person**1.5,
        dose=trial**2 + person,
        group=person % 2,
        site=person // 4,
    )
    return mpt.read_data(frame.iloc[1:], pairs, participant="participant", within="trial")


@pytest.fixture(scope="session")
def mixed(recognition):
    return mpt.read_data(mixed_design(1), recognition, participant="id", within="depth")


@pytest.fixture(scope="session")
def copied(recognition):
    return recognition.for_conditions(["deep", "flat"], shared="g")


@pytest.fixture(scope="session")
def routes(recognition, copied, mixed):
    """Three descriptions of one design."""
    estimators = {
        "formulas": mpt.LatentTrait(recognition, formulas="D ~ group * depth"),
        "group": mpt.LatentTrait(recognition, group="group", formulas="D ~ depth"),
        "copies": mpt.LatentTrait(copied, group="group"),
    }
    return {name: estimator.fit(mixed, seed=1) for name, estimator in estimators.items()}


@pytest.fixture
def read(tmp_path, recognition):
    def reader(
        text, name="d.csv", model=recognition, encoding="utf-8", function=mpt.read_data, **options
    ):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return function(tmp_path / name, model, **options)

    return reader


@pytest.fixture(autouse=True)
def close_figures():
    yield
    from matplotlib import pyplot

    pyplot.close("all")


@pytest.fixture
def terminal():
    """A process that a shell starts in the background ignores Ctrl-C."""
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, inherited)
