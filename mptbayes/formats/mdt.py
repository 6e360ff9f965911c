""".mdt data: blocks of a title and `label count` lines, each closed by a line of = signs."""

import itertools
import re
import sys
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from mptbayes import limits
from mptbayes.errors import MPTError, listing, quote
from mptbayes.formats.files import numbered_lines
from mptbayes.formats.grid import Sought
from mptbayes.formats.table import Table

TITLE_COLUMN = "data_set"
_CLOSING = re.compile("={3,}")

type Block = list[tuple[int, str]]


def read_mdt(text: str, source: str, sought: Sought) -> Table:
    lines = ((number, own) for number, line in numbered_lines(text) if (own := line.strip()))
    runs = itertools.groupby(lines, lambda line: _CLOSING.fullmatch(line[1]) is None)
    return table_of_blocks((list(run) for is_block, run in runs if is_block), source, sought)


def table_of_blocks(blocks: Iterable[Block], source: str, sought: Sought) -> Table:
    """A row for each data set, with its title in the column `data_set`."""
    titles, rows = [], list[dict[str, str]]()
    for position, block in enumerate(blocks, start=1):
        first = block[0][1].split()
        repeated = any(line.split()[:1] == first[:1] for _, line in block[1:])
        untitled = len(first) == 2 and sought.is_expected(first[0]) and not repeated
        titles.append(str(position) if untitled else block[0][1])
        rows.append(_counts(block if untitled else block[1:], source))
        limits.enforce(len(rows[-1]), limits.COLUMNS, "categories", source)
        if odd := sorted(rows[0].keys() ^ rows[-1].keys()):
            raise MPTError(
                f"{source}, line {block[0][0]}: data sets 1 and {position} differ in the labels "
                f"{listing(odd)}. List every category in each, with 0 where there were none."
            )
    if not rows:
        raise MPTError(f"{source} holds no data set. Each needs a title and `label count` lines.")
    columns = [titles, *([row[name] for row in rows] for name in rows[0])]
    return Table(
        source,
        [TITLE_COLUMN, *rows[0]],
        [np.array(column, dtype=object) for column in columns],
        np.arange(1, len(rows) + 1),
        "data set",
    )


def _counts(lines: Block, source: str) -> dict[str, str]:
    counts: dict[str, str] = {}
    for number, line in lines:
        fields = line.split()
        if len(fields) != 2 or fields[0] in counts:
            raise MPTError(
                f"{source}, line {number}: expected a new category label and its count, but found "
                f"{quote(line)}. A data set has one title line and ends with a line of ===."
            )
        counts[sys.intern(fields[0])] = sys.intern(fields[1])
    return counts


def write_mdt(titles: Sequence[str], categories: Sequence[str], counts: NDArray[np.int64]) -> str:
    lines = []
    for title, row in zip(titles, counts, strict=True):
        lines += [
            title,
            *(f"{name}\t{count}" for name, count in zip(categories, row, strict=True)),
            "===",
        ]
    return "\n".join([*lines, ""])
