"""Where the reproductions keep their work and put their results."""

import argparse
from pathlib import Path

import pandas as pd

import mptbayes as mpt


def arguments(description: str | None, replications: int) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--replications", type=int, default=replications)
    parser.add_argument(
        "--work",
        type=Path,
        default=Path("build/reproductions"),
        help="resumable results, and tables",
    )
    parser.add_argument("--output", type=Path, default=Path("docs/reproductions"), help="figures")
    parser.add_argument("--small", action="store_true", help="a few conditions only")
    parsed = parser.parse_args()
    for folder in (parsed.work, parsed.output):
        folder.mkdir(parents=True, exist_ok=True)
    return parsed


def publish(table: pd.DataFrame, path: Path, digits: int = 3) -> None:
    print(mpt.export_table(table, path, digits=digits))
