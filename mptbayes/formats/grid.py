"""Find the table in rows of cells: its header, below any titles, and its body."""

import itertools
from array import array
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mptbayes import limits
from mptbayes.errors import MPTError, listing, unknown
from mptbayes.formats.headers import is_header, is_word, spells
from mptbayes.formats.table import Table, distinct_labels, is_number, label

# How far down the header may stand.
HEAD_ROWS = 60

type Row = Sequence[Any]


class Grid:
    """Numbered rows of any length, end to end in one array: a list for each would cost more."""

    def __init__(self, numbered: Iterable[tuple[int, Row]]) -> None:
        places, widths = array("q"), array("q", [0])

        def noted() -> Iterator[Row]:
            for place, row in numbered:
                places.append(place)
                widths.append(len(row))
                yield row

        self.cells = np.fromiter(itertools.chain.from_iterable(noted()), object)
        self.places, self.bounds = np.asarray(places), np.cumsum(widths)

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, index: int) -> list[Any]:
        return list(self.cells[self.bounds[index] : self.bounds[index + 1]])

    @property
    def widths(self) -> NDArray[np.int64]:
        return np.diff(self.bounds)

    def head(self) -> list[Row]:
        return [self[index] for index in range(min(len(self), HEAD_ROWS))]

    def indent(self, index: int) -> None:
        """Put an empty cell at the start of a row."""
        self.cells = np.insert(self.cells, self.bounds[index], "")
        self.bounds[index + 1 :] += 1


class Sought(NamedTuple):
    """What the caller looks for: a test for the names it expects, or names for its columns."""

    is_expected: Callable[[str], bool]
    columns: Sequence[str] | None = None
    sheet: str | None = None
    header: bool | None = None
    hidden_rows: str | None = None


class Header(NamedTuple):
    """Ordered so that the better candidate is the greater."""

    matches: int
    numeric_cells: int
    width: int
    row: int


def find_header(head: Sequence[Row], sought: Sought) -> Header:
    """The row with the most expected names, or else the first that is as wide as the table."""
    rows = [[text for cell in row if (text := label(cell))] for row in head]
    # R leaves the name of its first column, the row names, empty.
    unnamed = [len(row) > 1 and not label(row[0]) and all(map(label, row[1:])) for row in head]
    widths = [len(row) + extra for row, extra in zip(rows, unnamed, strict=True)]
    usual = int(np.median([width for width in widths if width][-9:] or [0]))
    numeric = [sum(map(is_number, row)) for row in rows]
    scores: list[int] = []
    for index, (row, numbers) in enumerate(zip(rows, numeric, strict=True)):
        expected = {text for text in row if sought.is_expected(text)}
        # Counts can spell numeric category labels by chance, so the search ends at the data.
        at_data = len(row) >= usual - 1 >= 0 and 2 * numbers >= len(row) > 1
        # So can a title such as "Study 1". Nor do numbers outdo a row of names above them, which
        # R leaves one short.
        above = widths[index - 1] if index else 0
        named = above == len(row) or (above == len(row) - 1 > 1 and len(expected) < numbers)
        by_chance = min(len(expected), usual) < 2 or (at_data and named)
        scores.append(0 if by_chance and all(map(is_number, expected)) else len(expected))
        if at_data:
            break
    wide = [
        index for index, width in enumerate(widths) if width >= max(usual - 1, min(usual, 2), 1)
    ]
    best = max(range(len(scores)), key=lambda index: (scores[index], widths[index]), default=0)
    if not any(scores) or (2 * widths[best] < usual and wide):
        best = wide[0] if wide else 0
    return Header(max(scores, default=0), sum(numeric), usual, best)


def choose_table(scores: Mapping[str, Any], sought: Sought, kind: str, source: str) -> str:
    """Of a file's several tables, the one that was named, or else the only one that fits best."""
    if sought.sheet is not None:
        if sought.sheet not in scores:
            raise unknown(kind, sought.sheet, scores, source)
        return sought.sheet
    if not scores:
        raise MPTError(f"{source} is empty, or holds no table. Check that it is the right file.")
    best = max(scores.values())
    if len(names := [name for name, score in scores.items() if score == best]) > 1:
        raise MPTError(
            f"{source}: {len(names)} {kind}s could hold the data ({listing(names)}). "
            "Name one with sheet=."
        )
    return names[0]


def build_table(rows: Grid, sought: Sought, source: str, unit: str) -> Table:
    """`rows` holds no empty rows."""
    if not rows:
        raise MPTError(f"{source} is empty. It needs a header and at least one row of data.")
    if sought.columns is None:
        start, has_header = find_header(rows.head(), sought).row + 1, True
    else:
        start, has_header = _first_data_row(rows, sought, f"{source}, {unit}")
    names = [label(cell) for cell in rows[start - 1]] if has_header else [""] * len(rows[start])
    if start >= len(rows):
        raise MPTError(
            f"{source} has no rows below its header. If it has no header, name its columns "
            "with columns=[...]."
        )
    limits.enforce(int(rows.widths.max()), limits.COLUMNS, "columns", source)
    named = max((index + 1 for index, name in enumerate(names) if name), default=0)
    named = named if has_header else min(len(names), len(sought.columns or ()))
    cells = _body(rows, start, named, len(names), f"{source}, {unit}")
    used = [j for j, name in enumerate(names) if name or distinct_labels(cells[:, j])[1] != [""]]
    if not has_header and len(used) < len(sought.columns or ()):
        used = sorted({*used, *range(named)})
    return Table(
        source,
        [names[j] for j in used],
        [cells[:, j] for j in used],
        rows.places[start:],
        unit,
        row_labels=int(has_header and bool(used) and not names[used[0]]),
        header_was_sought=True,
    )


def _first_data_row(rows: Grid, sought: Sought, where: str) -> tuple[int, bool]:
    """Where the counts start in a table that is read by position, and if a header precedes them."""
    names = sought.columns or ()
    head = [[label(cell) for cell in row] for row in rows.head()]
    filled = [sum(map(bool, row)) for row in head]
    # Titles are narrower than the table.
    usual = max(float(np.median(filled[-9:])), len(names))
    start = next(
        (
            index
            for index, (row, width) in enumerate(zip(head, filled, strict=True))
            if width >= max(usual - 1, 2) or (2 * width > usual and any(map(is_number, row)))
        ),
        0,
    )
    if sought.header is not None:
        return start + sought.header, sought.header
    for index, row in enumerate(head[start:], start):
        verdict = is_header(row, head[index + 1 :], names)
        if index > start and any(map(is_number, row)) and not spells(row, names):
            # Below a header, only zero-padded patterns make a second one.
            verdict = verdict and not any(map(is_word, row))
            if not verdict:
                return index, True
        if verdict is None:
            remedy = (
                "Pass header=True if it is a header, or header=False if it is counts."
                if index == start
                else "Delete the row above if this is the header, or pass header=True if not."
            )
            raise MPTError(
                f"{where} {rows.places[index]}: {listing(row, 8)} could be a header or counts. "
                + remedy
            )
        if not verdict:
            return index, index > start
    return len(head), True


def _body(rows: Grid, start: int, named: int, width: int, where: str) -> NDArray[np.object_]:
    """The rows from `start` on, all of that width."""
    odd = start + np.flatnonzero(rows.widths[start:] != width)
    if not len(odd):
        return rows.cells[rows.bounds[start] :].reshape(-1, width)
    cells = np.empty((len(rows) - start, width), dtype=object)
    for column in range(width):
        cells[:, column] = rows.cells.take(rows.bounds[start:-1] + column, mode="clip")
    for index in map(int, odd):
        cells[index - start] = _fitted(rows[index], named, width, f"{where} {rows.places[index]}")
    return cells


def _fitted(row: Row, named: int, width: int, where: str) -> Row:
    filled = max((index + 1 for index, cell in enumerate(row) if label(cell)), default=0)
    if len(row) < named or filled > width:
        raise MPTError(
            f"{where}: {filled} cells where the table has {named} columns. Look for a missing "
            "cell, a decimal comma between comma separators, or a note that should be deleted."
        )
    return [*row[:width], *[""] * (width - len(row))]
