"""A report as a Word document, with tables in APA style."""

import io
import re
from typing import Any

import docx
from docx.enum.text import WD_ALIGN_PARAGRAPH
from docx.oxml import OxmlElement
from docx.oxml.ns import qn
from docx.shared import Inches, Pt

from mptbayes.output.reports.blocks import Heading, Part, Picture, Report, Table, Verbatim
from mptbayes.output.reports.cells import Number

_WIDEST = 6.0


def _text(paragraph: Any, text: str, size: int | None = None) -> Any:
    run = paragraph.add_run(re.sub(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]", " ", text))
    run.font.size = size and Pt(size)
    return run


def _rule(cell: Any, *sides: str) -> None:
    borders = OxmlElement("w:tcBorders")
    for side in sides:
        borders.append(OxmlElement(f"w:{side}", {qn("w:val"): "single", qn("w:sz"): "6"}))
    cell._tc.get_or_add_tcPr().append(borders)


def _table(document: Any, table: Table) -> None:
    for caption in table.captions:
        _text(paragraph := document.add_paragraph(), caption).italic = True
        paragraph.paragraph_format.keep_with_next = True
    grid, last = document.add_table(0, len(table.rows[0])), len(table.rows) - 1
    for number, row in enumerate(table.rows):
        for cell, text, kind in zip(grid.add_row().cells, row, table.rows[-1], strict=True):
            _text(paragraph := cell.paragraphs[0], text, 9)
            paragraph.paragraph_format.space_after = Pt(2)
            if isinstance(kind, Number):
                paragraph.alignment = WD_ALIGN_PARAGRAPH.RIGHT
            if number in (0, last):
                _rule(cell, *["top"] * (number == 0), "bottom")
    _text(document.add_paragraph(), " ".join(table.notes), 9)


def _add(document: Any, part: Part) -> None:
    match part:
        case Table():
            _table(document, part)
        case Picture(caption, png, inches):
            document.add_picture(io.BytesIO(png), width=Inches(min(inches, _WIDEST)))
            _text(document.add_paragraph(style="Caption"), caption)
        case Heading(heading):
            _text(document.add_heading(level=2), heading)
        case Verbatim(text):
            _text(document.add_paragraph(), text, 8).font.name = "Courier New"
        case str():
            _text(document.add_paragraph(), part)


def as_word(report: Report) -> bytes:
    document = docx.Document()
    document.core_properties.author = document.core_properties.comments = ""
    if report.title:
        _text(document.add_heading(level=0), report.title)
    if report.warning:
        _text(document.add_paragraph(), report.warning).bold = True
    for chapter in report.chapters:
        if chapter.title:
            _text(document.add_heading(level=1), chapter.title)
        for part in chapter.parts:
            _add(document, part)
    document.save(content := io.BytesIO())
    return content.getvalue()
