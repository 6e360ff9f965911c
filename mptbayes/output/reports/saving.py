"""The formats of a report, by a file's ending."""

from mptbayes.formats.files import FilePath, as_path
from mptbayes.output.reports.blocks import Report, Table
from mptbayes.output.reports.page import as_page
from mptbayes.output.reports.workbook import as_workbook


def content_for(path: FilePath, report: Report) -> bytes:
    """Word, Excel, or else HTML."""
    match as_path(path).suffix.lower():
        case ".docx":
            from mptbayes.output.reports.word import as_word

            return as_word(report)
        case ".xlsx":
            return as_workbook({name: own for name, own in _sheets(report).items() if own})
    return as_page(report).encode()


def _sheets(report: Report) -> dict[str, list[list[str]]]:
    """A sheet for each chapter, with its paragraphs and tables below each other."""
    sheets = {}
    for title, parts, _ in report.chapters:
        rows = [[report.warning]] * bool(report.warning)
        for part in parts:
            if isinstance(part, Table):
                rows += [*([t] for t in part.captions), *part.rows, *([t] for t in part.notes), []]
            elif isinstance(part, str):
                rows += [[part], []]
        sheets[title] = rows
    return sheets
