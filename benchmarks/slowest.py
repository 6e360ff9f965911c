"""python -m benchmarks.slowest CHECKOUT: time the slowest kinds of analysis here and there.

Each case runs in a process of its own, through the public API alone, and is timed in processor
seconds after a small fit has loaded the kernel. Only those processes import the package.
"""

import argparse
import json
import os
import resource
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks.beside import FIRST_FIT
from benchmarks.tables import Rows, print_table

HERE = Path(__file__).resolve().parents[1]


def run_case(name: str) -> None:
    """Prints a line of JSON as each call starts and ends."""
    from benchmarks import slow_cases

    slow_cases.warm_up()
    for label, call in slow_cases.CASES[name]():
        print(json.dumps({"label": label, "start": time.process_time()}), flush=True)
        start, clock = time.process_time(), time.perf_counter()
        converged = getattr(call(), "converged", True)
        seconds = {"seconds": time.process_time() - start, "elapsed": time.perf_counter() - clock}
        memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        print(
            json.dumps({"label": label, "converged": converged, "GB": memory} | seconds), flush=True
        )


def _python(checkout: Path, code: str, **options: Any) -> subprocess.CompletedProcess[str]:
    """With that checkout's package, and this one's cases."""
    start = f"import sys; sys.path[:0] = [{str(HERE)!r}]; import benchmarks"
    start += f"; sys.path[0] = {str(checkout)!r}"
    return subprocess.run(
        [sys.executable, "-c", f"{start}\n{code}"], capture_output=True, text=True, **options
    )


def measured(checkout: Path, name: str, limit: int) -> dict[str, dict[str, Any]]:
    """By call. One that the limit on processor seconds stopped has the time until then."""
    code = f"import resource; resource.setrlimit(resource.RLIMIT_CPU, ({limit}, {limit}))\n"
    done = _python(checkout, f"{code}from benchmarks.slowest import run_case; run_case({name!r})")
    if done.returncode not in (0, -signal.SIGKILL, -signal.SIGXCPU):
        sys.exit(f"{name} ended with status {done.returncode}.\n{done.stderr}")
    found = {own["label"]: own for own in map(json.loads, done.stdout.splitlines())}
    return {
        label: own if "seconds" in own else {"seconds": limit - own["start"], "stopped": True}
        for label, own in found.items()
    }


def first_run(checkout: Path) -> dict[str, dict[str, Any]]:
    with tempfile.TemporaryDirectory() as folder:
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        clock = time.perf_counter()
        _python(checkout, FIRST_FIT, env=os.environ | {"NUMBA_CACHE_DIR": folder}, check=True)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return {
        "The first run after installing": {
            "seconds": seconds,
            "elapsed": time.perf_counter() - clock,
        }
    }


def _shown(figures: dict[str, Any]) -> str:
    remark = "" if figures.get("converged", True) else ", not converged"
    return f"{'over ' * ('stopped' in figures)}{figures['seconds']:.3g}{remark}"


def compared(other: Path | None, names: list[str], limit: int) -> Rows:
    for name in names:
        sides = [
            first_run(checkout) if name == "first_run" else measured(checkout, name, limit)
            for checkout in filter(None, (HERE, other))
        ]
        for label, here in sides[0].items():
            row = {
                "case": label,
                "processor s": _shown(here),
                "on the clock": here.get("elapsed", ""),
            }
            row["peak GB"] = here.get("GB", "")
            if other and (there := sides[1].get(label)):
                ratio = f"{'over ' * ('stopped' in there)}{there['seconds'] / here['seconds']:.2g}"
                row |= {"there": _shown(there), "times as fast": ratio}
            print(row, file=sys.stderr, flush=True)
            yield row


if __name__ == "__main__":
    from benchmarks.slow_cases import CASES, LARGEST

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, nargs="?", help="without one, only this is timed")
    usual = [*(name for name in CASES if name not in LARGEST), "first_run"]
    parser.add_argument("--cases", nargs="+", choices=[*CASES, "first_run"], default=usual)
    parser.add_argument("--largest", action="store_true", help="the largest cases instead")
    parser.add_argument("--limit", type=int, default=400, help="processor seconds for each case")
    options = parser.parse_args()
    checkout = options.checkout and options.checkout.resolve()
    print_table(compared(checkout, LARGEST if options.largest else options.cases, options.limit))
