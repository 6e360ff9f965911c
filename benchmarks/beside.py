"""python -m benchmarks.beside CHECKOUT: time ordinary calls here and in another checkout.

The two take turns, in a process each, until the time is used up. Both get this checkout's
workloads, through the public API alone. The package is imported only inside those processes.
"""

import argparse
import multiprocessing
import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.tables import Rows, print_table

type Figures = dict[str, float]

RATE = "ESS per processor s"
FIRST_FIT = """
import mptbayes as mpt
model = mpt.builtin_model("pair_clustering")
population = mpt.Population.latent_trait(median=dict.fromkeys("cru", 0.5), sigma=0.5)
data = mpt.simulate(model, population, participants=24, items=20, seed=1)
print(mpt.LatentTrait(model).fit(data, seed=1).summary())
"""
COMMANDS = {
    "import and read a model": ("-c", "import mptbayes; mptbayes.builtin_model('2ht')"),
    "import the estimators": ("-c", "from mptbayes import LatentTrait"),
    "a new process's first fit and summary": ("-c", FIRST_FIT),
    "mptbayes --help": ("-m", "mptbayes", "--help"),
}
# The parts of the time that each workload gets, where the commands get 4.
PARTS = {"source24": 1, "binding80": 3, "pair1000": 2, "hindsight80": 4, "quad1221": 8}


def _enter(checkout: Path) -> None:
    os.chdir(checkout)
    sys.path.insert(0, str(checkout))
    import mptbayes

    assert Path(mptbayes.__file__).is_relative_to(checkout), mptbayes.__file__


def _processor_seconds[T](call: Callable[[], T]) -> tuple[float, T]:
    def used() -> float:
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        return time.process_time() + children.ru_utime + children.ru_stime

    start, result = used(), call()
    return used() - start, result


@cache
def _workload(name: str) -> Any:
    from benchmarks.workloads import main_workload

    return main_workload(name)


def _fit(name: str, seed: int) -> Figures:
    import mptbayes as mpt

    workload, start = _workload(name), time.perf_counter()
    seconds, fit = _processor_seconds(
        lambda: mpt.LatentTrait(workload.model).fit(workload.data, seed=seed, progress=False)
    )
    figures = {"fit, elapsed s": time.perf_counter() - start}
    if name in ("source24", "binding80"):
        figures["summary, processor s"] = _processor_seconds(lambda: str(fit.summary()))[0]
        figures["check_fit, processor s"] = _processor_seconds(fit.check_fit)[0]
    ess = fit.diagnostics().table.loc[["theta_median", "sigma", "rho"], "ess_bulk"].min()
    figures = {RATE: ess / seconds} | figures
    return {f"{workload.name}, {measure}": value for measure, value in figures.items()}


def _commands(_seed: int) -> Figures:
    return {
        f"{name}, processor s": _processor_seconds(
            partial(subprocess.run, [sys.executable, *arguments], capture_output=True, check=True)
        )[0]
        for name, arguments in COMMANDS.items()
    }


def _take_turns(
    sides: list[ProcessPoolExecutor], measure: Callable[[int], Figures], seconds: float
) -> Rows:
    """One round, and more while another fits into the time. The side that starts alternates."""
    start, rounds = time.perf_counter(), list[dict[int, Figures]]()
    while not rounds or (time.perf_counter() - start) * (1 + 1 / len(rounds)) < seconds:
        seed = len(rounds) + 1
        order = (0, 1) if seed % 2 else (1, 0)
        rounds.append({side: sides[side].submit(measure, seed).result() for side in order})
    for name in rounds[0][0]:
        here, there = np.log([[own[side][name] for own in rounds] for side in (0, 1)])
        gains = here - there if name.endswith(RATE) else there - here
        ratio, count = np.exp(gains.mean()), len(rounds)
        yield {
            "measure": name,
            "here": np.exp(here.mean()),
            "there": np.exp(there.mean()),
            "times as fast here": ratio,
            "SE": ratio * gains.std(ddof=1) / np.sqrt(count) if count > 1 else "",
            "rounds": count,
        }


def beside(other: Path, seconds: float, names: list[str]) -> Rows:
    end, spawn = time.perf_counter() + seconds, multiprocessing.get_context("spawn")
    with ExitStack() as stack:
        sides = [
            stack.enter_context(ProcessPoolExecutor(1, spawn, _enter, (checkout.resolve(),)))
            for checkout in (Path(__file__).parents[1], other)
        ]
        # Untimed, since the first calls load or compile the kernel.
        first_calls = (partial(_fit, "source24"), _commands)
        for warming in [side.submit(call, 0) for side in sides for call in first_calls]:
            warming.result()
        measures = [(_commands, 4), *((partial(_fit, name), PARTS[name]) for name in names)]
        for index, (measure, part) in enumerate(measures):
            share = part / sum(part for _, part in measures[index:])
            yield from _take_turns(sides, measure, share * (end - time.perf_counter()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--seconds", type=float, default=210, help="for everything (default: 210)")
    parser.add_argument("--workloads", nargs="+", choices=PARTS, default=list(PARTS))
    options = parser.parse_args()
    if not (options.checkout / "mptbayes/__init__.py").is_file():
        parser.error(f"{options.checkout} is no checkout of mptbayes")
    print_table(beside(options.checkout, options.seconds, options.workloads))
