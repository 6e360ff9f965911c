"""Print rows as a Markdown table, each as soon as it is measured."""

from collections.abc import Iterator
from typing import Any

type Rows = Iterator[dict[str, Any]]


def _cell(value: object) -> str:
    if not isinstance(value, float):
        return str(value)
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def print_table(rows: Rows) -> None:
    for index, row in enumerate(rows):
        if index == 0:
            print(f"| {' | '.join(row)} |\n|{'---|' * len(row)}")
        print(f"| {' | '.join(map(_cell, row.values()))} |", flush=True)
