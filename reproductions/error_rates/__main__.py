"""Measure every default's error rate. The exit status is 1 if one misses its target."""

import argparse
import sys
from importlib import import_module
from pathlib import Path

import pandas as pd

from reproductions.common import publish
from reproductions.error_rates.harness import for_readers, misses, rates

# Each module has a list EXPERIMENTS.
PARTS = (
    "bayesian",
    "maximum_likelihood",
    "population_ml",
    "designs",
    "assumptions",
    "wider_models",
    "response_times",
    "checks",
    "planning",
    "verdicts",
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=PARTS, help=f"of {', '.join(PARTS)}")
    parser.add_argument("--share", type=float, default=1, help="of the replications")
    parser.add_argument("--only", default="", help="experiments whose name has this text")
    parser.add_argument("--workers", type=int)
    parser.add_argument("--work", type=Path, default=Path("build/error-rates"), help="resumable")
    given, missed = parser.parse_args(), []
    for part in given.parts:
        table = pd.concat(
            [
                rates(experiment, given.share, given.work, given.workers)
                for experiment in import_module(f"reproductions.error_rates.{part}").EXPERIMENTS
                if given.only in f"{experiment.outcomes.__name__}-{experiment.scenario}"
            ],
            ignore_index=True,
        )
        table.to_csv(given.work / f"{part}.csv", index=False)
        publish(for_readers(table), given.work / f"{part}.md")
        missed.append(misses(table))
    if len(beyond := pd.concat(missed)):
        sys.exit(f"Beyond their targets:\n{beyond.to_string()}")


if __name__ == "__main__":
    main()
