"""Response times, nodes that formulas define, and contaminants."""

import time
from pathlib import Path

import mptbayes as mpt
from benchmarks.measures import SEEDS, python, timed
from benchmarks.tables import Rows
from benchmarks.workloads import SHARED

_TIMES = SHARED.with_name("response-times")
_NEW_PROCESS = """import mptbayes as mpt
model, medians, design, options = {}
people = mpt.Population.latent_trait(median=medians, sigma=0.4)
data = mpt.simulate(model, people, participants=80, items=30, seed=1, **design)
assert mpt.LatentTrait(model, **options).fit(data, seed=1).converged"""
_MODELS = {
    "Signal detection": """mpt.parse_model("o hit h\\no miss (1-h)\\nn fa f\\nn cr (1-f)").define(
        "h = phi(d / 2 - c)", "f = phi(-d / 2 - c)", real=["d", "c"]
    ), {"d": 1.5, "c": 0.2}, {}, {}""",
    "Forgetting curve": """mpt.builtin_model("1ht").define(
        "D = D0 * exp(-rate * lag)", columns="lag", positive="rate"
    ), {"D0": 0.8, "rate": 0.25, "g": 0.3}, {"columns": {"lag": [0, 1, 2, 4, 8]}}, {}""",
    "Guessing at 1/n": """mpt.builtin_model("1ht").define(
        "g = 1 / n", columns="n"
    ), {"D": 0.6}, {"columns": {"n": [2, 4, 8]}}, {}""",
    "Contaminants": """mpt.builtin_model("2ht").restrict(
        "Do = Dn"
    ), {"Do": 0.7, "g": 0.4}, {}, {"contaminants": True}""",
}


def wider_models(folder: Path) -> Rows:
    """80 participants in a new process with empty caches."""
    for k, (name, model) in enumerate(_MODELS.items()):
        seconds, _ = python("-c", _NEW_PROCESS.format(model), cache=folder / str(k))
        yield {"model": name, "seconds": seconds}


def response_times(folder: Path) -> Rows:
    if not _TIMES.is_dir():
        return
    model = mpt.read_model(
        _TIMES / "gpt_heck2016_model.txt", latent="exgauss", restrictions=["dn_s=do_s", "dn_w=do_w"]
    )
    data = mpt.read_trials(_TIMES / "gpt_heck2016_data.csv", model, category="cat", outcome="rt")
    for which in ("first", "later"):
        seconds, _ = timed(lambda: mpt.MaximumLikelihood(model).fit(data, seed=1).summary())
        yield {"case": f"gpt_heck2016, a process's {which} fit", "seconds": seconds, "ESS/s": ""}

    model = mpt.read_model(_TIMES / "rtmpt_sim_model.txt").with_process_times()
    columns = {"participant": "subj", "category": "cat", "outcome": "rt"}
    data = mpt.read_trials(_TIMES / "rtmpt_sim_data.csv", model, **columns)
    mpt.LatentTrait(model).fit(data, seed=0, draws=1, chains=1, progress=False)
    for seed in SEEDS:
        start = time.process_time()
        fit = mpt.LatentTrait(model).fit(data, seed=seed, progress=False)
        seconds = time.process_time() - start
        case = f"rtmpt_sim_data, seed {seed}" + ", not converged" * (not fit.converged)
        rate = fit.diagnostics().table["ess_bulk"].min() / seconds
        yield {"case": case, "seconds": seconds, "ESS/s": rate}
