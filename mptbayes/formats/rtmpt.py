"""The files of the R package rtmpt: directives in EQN and easy format, and tables of trials."""

import re
from collections.abc import Iterator

import numpy as np

from mptbayes.errors import MPTError, quote, unknown
from mptbayes.formats.files import numbered_lines, without_comment
from mptbayes.formats.table import Table
from mptbayes.trees.equations import NAME
from mptbayes.trees.forest import Forest
from mptbayes.trees.restrictions import Rule

_AFTER_EQUATION = re.compile(r"([^;,]*)(?:;|(?<!\d),|, )\s*(\d+)\s*")
_OWN_LINE = re.compile(r"resp\w*\s*:\s*([^\s;,]+)\s*[;,]\s*([^\s;,]+)\s*[;,]\s*(\w+)", re.I)
_CONSTANTS = re.compile(r"const(?:_\w+)?\s*:(.*)", re.I)
_SUPPRESSED = re.compile(r"suppr\w*\s*:(.*)", re.I)
_DIRECTIVES = (_OWN_LINE, _CONSTANTS, _SUPPRESSED)
_COLUMNS = {"subj", "group", "tree", "cat", "rt"}


def strip_directives(text: str) -> str:
    """Return the text without responses, constants and suppressed times. Line numbers stay."""
    kept = []
    for _, line in numbered_lines(text):
        content = without_comment(line)
        if _is_directive(content):
            line = ""
        elif (found := _AFTER_EQUATION.fullmatch(content)) and re.search(r"[^\W\d]", found[1]):
            line = found[1]
        kept.append(line)
    return "\n".join(kept)


def _is_directive(content: str) -> bool:
    return any(pattern.fullmatch(content) for pattern in _DIRECTIVES)


def _find_entries(text: str, pattern: re.Pattern[str], source: str) -> Iterator[tuple[str, str]]:
    """Yield each comma-separated entry of the matching lines, and its location."""
    for number, line in numbered_lines(text):
        if directive := pattern.fullmatch(without_comment(line)):
            for entry in filter(None, map(str.strip, re.split(r";|,(?![0-9])", directive[1]))):
                yield entry, f"{source}, line {number}"


def parse_constants(text: str, source: str) -> list[Rule]:
    """Return the restrictions of lines such as `const_prob: g=0.5`."""
    return [Rule(*entry) for entry in _find_entries(text, _CONSTANTS, source)]


def parse_suppressed_times(text: str, forest: Forest, source: str) -> tuple[tuple[str, str], ...]:
    """Return (process, "plus" or "minus") for lines such as `suppress_process: dn-, do+`."""
    known, times = [*forest.reported, *dict(forest.restricted)], []
    for entry, where in _find_entries(text, _SUPPRESSED, source):
        if not (parts := re.fullmatch(rf"({NAME})\s*([-+])", entry)):
            raise MPTError(
                f"{where}: {quote(entry)} is not a process with an outcome. Write it like"
                " 'suppress_process: dn-, do+'."
            )
        if parts[1] not in known:
            raise unknown("parameter", parts[1], known, where)
        times.append((parts[1], "plus" if parts[2] == "+" else "minus"))
    return tuple(times)


def responses_in(text: str, forest: Forest, source: str) -> tuple[tuple[str, str], ...]:
    """By category, if the file gives any. The default is 0."""
    given, equations = {}, []
    for number, line in numbered_lines(text):
        if response := _OWN_LINE.fullmatch(content := without_comment(line)):
            if (cell := (response[1], response[2])) not in forest.category_of:
                cells = map(";".join, forest.cells)
                raise unknown("tree;category", ";".join(cell), cells, f"{source}, line {number}")
            given[forest.category_of[cell]] = response[3]
        elif content and not _is_directive(content):
            equations.append(content)
    if len(equations) == len(forest.categories):
        pairs = zip(forest.categories, map(_AFTER_EQUATION.fullmatch, equations), strict=True)
        given |= {name: own[2] for name, own in pairs if own}
    return tuple((name, given.get(name, "0")) for name in forest.categories if given)


def _has_layout(table: Table) -> bool:
    return {name.casefold() for name in table.names} >= _COLUMNS


def codes(table: Table, telling: list[int], forest: Forest) -> dict[int, str] | None:
    """rtmpt counts trees and categories from 0, and an easy-format model counts them from 1."""
    numbered = forest.categories == tuple(str(k + 1) for k in range(len(forest.categories)))
    if not (numbered and _has_layout(table) and telling == [table.find("cat")]):
        return None
    return dict(enumerate(forest.categories)) if 0 in table.numbers(table.find("tree")) else None


def unit(table: Table, column: int) -> str | None:
    """Its format has whole milliseconds."""
    own = _has_layout(table) and column == table.find("rt")
    return "ms" if own and not np.any(table.numbers(column) % 1 > 0) else None
