"""CSV, TSV and .dat files, with whichever separator lays out the expected table."""

import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator

from mptbayes.errors import MPTError
from mptbayes.formats.grid import HEAD_ROWS, Grid, Sought, build_table, find_header
from mptbayes.formats.table import Table
from mptbayes.progress import Progress

# On a tie the comma loses, since it may be a decimal mark.
_SEPARATORS = "\t;,| "
# Whole lines, about two million characters at a time.
_PIECE = re.compile(r".{1,2000000}[^\r\n]*[\r\n]*", re.DOTALL)
_MOST_SHARED_TEXTS = 500_000


def read_delimited(text: str, source: str, sought: Sought) -> Table:
    # Excel's hint "sep=;" is a title line like any other.
    text = text.rstrip("\x1a")
    with Progress() as progress:
        pieces = _pieces(text, progress)
        first = next(pieces, "")
        head = "\n".join(itertools.islice(filter(str.strip, first.split("\n")), 4 * HEAD_ROWS))
        separator = max(_SEPARATORS, key=lambda candidate: _fitness(head, candidate, sought))
        rows = Grid(_sharing_texts(_rows(itertools.chain([first], pieces), separator, source)))
    if rows and sought.header is not False:
        _name_row_labels(rows, find_header(rows.head(), sought).row, separator, head)
    return build_table(rows, sought, source, "line")


def _pieces(text: str, progress: Progress) -> Iterator[str]:
    progress.stage("Reading the file", len(text))
    for piece in _PIECE.finditer(text):
        yield re.sub(r"\r+\n?", "\n", piece[0])
        progress.update(piece.end())


def _sharing_texts(rows: Iterable[tuple[int, list[str]]]) -> Iterator[tuple[int, list[str]]]:
    """A label that repeats is kept once, since a string takes seven times a pointer's room."""
    seen: dict[str, str] = {}
    for place, row in rows:
        if len(seen) > _MOST_SHARED_TEXTS:
            seen.clear()
        yield place, list(map(seen.setdefault, row, row, strict=True))


def _fitness(head: str, separator: str, sought: Sought) -> tuple[int, ...]:
    try:
        rows = [
            row
            for _, row in itertools.islice(_rows([head], separator, "", strict=False), HEAD_ROWS)
        ]
    except MPTError:
        return (-1,)
    header = find_header(rows, sought)
    # A separator that splits every line alike, the header included, beats one inside cells.
    widths = [len(row) for row in rows[header.row :]]
    if separator != "," and len(widths) > 1 and widths[1] - 1 == widths[0] > 1:
        widths[0] += 1  # for R's row names
    regular = len(set(widths)) == 1
    # That takes a header of names: the halves of decimal numbers line up as well.
    regular = regular and any(map(str.isalpha, "".join(rows[header.row])))
    if sought.columns is not None:
        return (header.width >= len(sought.columns), header.numeric_cells)
    return (
        header.matches,
        regular and header.width > 1 and separator != " ",
        regular,
        header.numeric_cells,
    )


def _lines(text: str, separator: str) -> Iterator[str]:
    if " # " in text:
        # A note after a row. Unless blanks separate cells, only a number shows that one has ended.
        ending = r"\S" if separator == " " else f"[{separator}][0-9]+"
        text = re.sub(rf'(?m)({ending}) +# [^"\n]*$', r"\1", text)
    return io.StringIO(text)


def _rows(
    pieces: Iterable[str], separator: str, source: str, strict: bool = True
) -> Iterator[tuple[int, list[str]]]:
    lines: Iterator[str] = itertools.chain.from_iterable(_lines(own, separator) for own in pieces)
    if separator == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    previous = 0
    try:
        for row in reader:
            content = "".join(row).strip()
            # A quotation mark that is never closed would swallow the rows below it.
            if (
                strict
                and reader.line_num > previous + 1
                and any(
                    part.count(separator) >= max(len(row) - 1, 2)
                    for part in content.split("\n")[1:]
                )
            ):
                raise csv.Error("a quotation mark is not closed")
            if content and not (content[0] == "#" and content == row[0].strip()):
                yield previous + 1, row
            previous = reader.line_num
    except csv.Error as error:
        raise MPTError(
            f"{source}, line {previous + 1}: {error}. Check the quotation marks on that line."
        ) from None


def _name_row_labels(rows: Grid, header: int, separator: str, head: str) -> None:
    """R's write.table leaves the header one cell short, for the column of row names."""
    # Between commas the extra cell could be a decimal comma, unless R's quotes say otherwise.
    if separator == "," and not head.rpartition("\n")[2].startswith('"'):
        return
    widths, bounds = rows.widths[header:], rows.bounds[header + 1 :]
    if len(widths) > 1 and (widths[1:] == widths[0] + 1).all():
        names, ends = rows.cells[bounds[:-1]], rows.cells[bounds[1:] - 1]
        if (
            len(set(names)) == len(names)
            and all(map(str.strip, ends))
            and (separator == " " or '"' in head or _counts_up(names))
        ):
            rows.indent(header)


def _counts_up(names: Iterable[str]) -> bool:
    return all(name == str(number) for number, name in enumerate(names, start=1))
