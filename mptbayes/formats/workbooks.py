"""Excel workbooks."""

import io
import itertools
import re
import warnings
import zipfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import IO, Any, NamedTuple
from xml.etree import ElementTree

import numpy as np

from mptbayes import limits
from mptbayes.errors import MPTError
from mptbayes.formats.files import FilePath, read_bytes, refusing_damage
from mptbayes.formats.grid import HEAD_ROWS, Grid, Sought, build_table, choose_table, find_header
from mptbayes.formats.table import LeftOut, Table, label
from mptbayes.progress import Progress

# Without these, a sheet has neither formulas nor hidden rows.
_SIGNS = tuple(re.compile(sign) for sign in (rb"f[ >/](?<=[<:]f.)", rb'hidden="[1t]', rb' ht="0"'))
_PIECE, _LONGEST_SIGN = 2**22, 9


class Sheet(NamedTuple):
    rows: dict[int, list[Any]]
    hidden: list[int]
    uncalculated: list[str]


def read_workbook(path: FilePath, sought: Sought) -> Table:
    sheets = _read_sheets(path)
    scores = {
        name: find_header(list(sheet.rows.values())[:HEAD_ROWS], sought).matches
        for name, sheet in sheets.items()
        if sheet.rows
    }
    name = choose_table(scores, sought, "sheet", str(path))
    (rows, hidden, uncalculated), source = sheets[name], f"{path}, sheet {name!r}"
    if uncalculated:
        raise MPTError(
            f"{source}, cell {uncalculated[0]}: the formula was never calculated, so the file does "
            "not hold its value. Open the file in Excel and save it (in LibreOffice, press "
            "Ctrl+Shift+F9 first)."
        )
    width = max(map(len, rows.values()), default=0)
    limits.enforce(width * len(rows), limits.CELLS, "cells", str(path))
    padded = Grid((place, [*row, *[None] * (width - len(row))]) for place, row in rows.items())
    table = build_table(padded, sought, source, "row")
    return _without_hidden(table, np.isin(table.places, hidden), sought.hidden_rows)


def _without_hidden(table: Table, hidden: np.ndarray, choice: str | None) -> Table:
    if choice == "keep" or not hidden.any():
        return table
    if choice is None or hidden.all():
        raise MPTError(
            f"{table.where(np.argmax(hidden))}: the row is hidden or filtered out, as are "
            f"{hidden.sum()} of {len(table)} in all. Pass hidden_rows='keep' to read them, or "
            "hidden_rows='drop' to leave them out."
        )
    record = LeftOut.of(int(hidden.sum()), "hidden row")
    return replace(table.take(np.flatnonzero(~hidden)), left_out=(record,))


def _read_sheets(path: FilePath) -> dict[str, Sheet]:
    import openpyxl

    content = io.BytesIO(read_bytes(path, limits.DATA_BYTES))
    with refusing_damage(
        f"{path} is not an .xlsx workbook, or it is damaged or encrypted. "
        "Save it again as .xlsx or CSV."
    ):
        archive = zipfile.ZipFile(content)
        unpacked = sum(member.file_size for member in archive.infolist())
        limits.enforce(unpacked, limits.DATA_BYTES, "bytes when unpacked", str(path))
        # Programs that cannot calculate ask Excel to, and Excel drops the request when it saves.
        pending = any(
            re.search(rb'fullCalcOnLoad="(1|true)"', archive.read(name))
            for name in archive.namelist()
            if name.endswith("workbook.xml")
        )
        with warnings.catch_warnings(), Progress() as progress:
            warnings.simplefilter("ignore")  # about styles and extensions, which we do not read
            book, sheets = openpyxl.load_workbook(content, read_only=True, data_only=True), {}
            for sheet in book.worksheets:
                member = archive.getinfo(sheet._worksheet_path)

                def report(start: int = member.header_offset) -> None:
                    progress.update(content.tell() - start)

                progress.stage(f"Reading the sheet {sheet.title}", member.compress_size)
                rows = _filled_rows(sheet, path, report)
                progress.stage(f"Checking the sheet {sheet.title}", member.compress_size)
                with archive.open(member) as xml:
                    sheets[sheet.title] = Sheet(
                        rows, *_hidden_and_uncalculated(xml, pending, report)
                    )
            return sheets


def _has_signs(xml: IO[bytes]) -> bool:
    pieces = itertools.chain(iter(partial(xml.read, _PIECE), b""), [b""])
    overlapping = (own + later[:_LONGEST_SIGN] for own, later in itertools.pairwise(pieces))
    return any(sign.search(piece) for piece in overlapping for sign in _SIGNS)


def _hidden_and_uncalculated(
    xml: IO[bytes], pending: bool, report: Callable[[], None]
) -> tuple[list[int], list[str]]:
    """openpyxl's streaming reader tells neither, and its other reader holds every cell twice."""
    hidden, empty, number = list[int](), list[str](), 0
    results: dict[str, list[tuple[str, str | None]]] = {}
    if not _has_signs(xml):
        return hidden, empty
    xml.seek(0)
    for _, row in ElementTree.iterparse(xml):
        if not row.tag.endswith("}row"):
            continue
        number = int(float(row.get("r", number + 1)))
        if row.get("hidden") in ("1", "true") or row.get("ht") == "0":
            hidden.append(number)
        for cell in row.iterfind("{*}c/{*}f/.."):
            place, value = cell.get("r", f"in row {number}"), cell.findtext("{*}v")
            results.setdefault(place.rstrip("0123456789"), []).append((place, value))
            if not value and cell.get("t") != "str":
                empty.append(place)
        row.clear()
        report()
    # XlsxWriter stores 0 in place of each result.
    zeros = [cells[0][0] for cells in results.values() if all(value == "0" for _, value in cells)]
    return hidden, empty + (zeros if pending else [])


def _filled_rows(sheet: Any, path: FilePath, report: Callable[[], None]) -> dict[int, list[Any]]:
    sheet.reset_dimensions()  # some programs record a wrong size
    rows, cells = {}, 0
    for number, row in enumerate(sheet.iter_rows(), start=1):
        cells += len(row) + 1
        limits.enforce(cells, limits.CELLS, "cells", str(path))
        values = [_shown(cell) for cell in row]
        if any(map(label, values)):
            rows[number] = values
        report()
    return rows


def _shown(cell: Any) -> Any:
    """The number 7 in the format 000 is the id 007."""
    if isinstance(cell.value, int) and re.fullmatch("00+", cell.number_format):
        return str(cell.value).zfill(len(cell.number_format))
    return cell.value
