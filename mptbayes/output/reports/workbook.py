"""Tables as an Excel workbook: numbers at full precision, shown as in the other formats."""

import io
import itertools
import math
from collections.abc import Mapping
from typing import Any

from mptbayes.output.reports.cells import Number


def as_workbook(sheets: Mapping[str, list[list[str]]]) -> bytes:
    import openpyxl

    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        _fill(book.create_sheet(name), rows)
    book.save(content := io.BytesIO())
    return content.getvalue()


def _fill(sheet: Any, rows: list[list[str]]) -> None:
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE

    for row, texts in enumerate(rows, start=1):
        for column, text in enumerate(texts, start=1):
            cell = sheet.cell(row, column)
            if isinstance(text, Number) and math.isfinite(text.value):
                cell.value, cell.number_format = text.value, _number_format(text)
            elif text:
                cell.value = ILLEGAL_CHARACTERS_RE.sub(" ", text)
                # Text that starts with = stays text, also when the cell is edited.
                cell.data_type, cell.number_format = "s", "@"
    # A paragraph, which is alone in its row, runs over the empty cells beside it.
    columns = itertools.zip_longest(*([own for own in rows if len(own) > 1] or rows), fillvalue="")
    for cells, shown in zip(sheet.columns, columns, strict=False):
        sheet.column_dimensions[cells[0].column_letter].width = min(max(map(len, shown)) + 3, 60)


def _number_format(text: Number) -> str:
    if text.startswith("<"):
        return '[<0.001]"< .001";.000'
    whole, point, decimals = text.partition(".")
    if not point or not decimals.isdigit() or len(decimals) > 9:
        return "General"
    return f"{'0' * bool(whole.strip('-'))}.{'0' * len(decimals)}"
