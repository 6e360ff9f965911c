"""Tables as CSV, Markdown, LaTeX, Excel and Word. Labels stay text in each."""

import csv
import io
import re
import unicodedata
from typing import Literal

import pandas as pd

from mptbayes.errors import MPTError, one_of, quote, whole_number
from mptbayes.formats.files import FilePath, as_path, replacing, write_text
from mptbayes.output.reports.cells import Digits, Number, cells
from mptbayes.output.reports.workbook import as_workbook

_FORMATS = {".csv": "csv", ".md": "markdown", ".tex": "latex", ".xlsx": "xlsx", ".docx": "docx"}
_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
}
_LATEX |= {mark: f"\\{mark}" for mark in "&%$#_{}"} | {"*": "{*}"}
_SYMBOLS = (
    "^2 ^3 - \\times \\pm \\leq \\geq \\neq \\approx \\infty \\cdot \\to \\mu \\varsigma \\phi '"
)
_MATH = dict(zip("²³−×±≤≥≠≈∞·→µςϕ′", _SYMBOLS.split(), strict=True))
_MATH |= {chr(ord("₀") + digit): f"_{digit}" for digit in range(10)}
_MATH |= {
    letter: "\\" + (name.lower() if letter.islower() else name.title())
    for letter in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ"
    for name in [unicodedata.name(letter).split()[-1].replace("LAMDA", "LAMBDA")]
}
_LATEX |= {mark: f"${code}$" for mark, code in _MATH.items()}
# LaTeX has no commands for the Greek letters that look like Latin ones.
_LATEX |= dict(zip("ΑΒΕΖΗΙΚΜΝΟΡΤΧο", "ABEZHIKMNOPTXo", strict=True))


def _csv(rows: list[list[str]]) -> str:
    def safe(cell: str) -> str:
        # A spreadsheet would run text that starts like a formula. A signed number is none.
        runs = cell.startswith(tuple("=+-@")) and not re.fullmatch(r"[-+][0-9]*[.,]?[0-9]*", cell)
        return f"'{cell}" if runs and not isinstance(cell, Number) else cell

    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(map(safe, row) for row in rows)
    return text.getvalue()


def _markdown(rows: list[list[str]]) -> str:
    def escaped(cell: str) -> str:
        return (
            cell
            if isinstance(cell, Number)
            else re.sub(r"([\\`*\[\]<>|$&~]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", cell)
        )

    lines = [f"| {' | '.join(map(escaped, row))} |" for row in rows]
    return "\n".join(
        [
            lines[0],
            "|" + "".join("---:|" if isinstance(cell, Number) else "---|" for cell in rows[-1]),
            *lines[1:],
            "",
        ]
    )


def _latex(rows: list[list[str]]) -> str:
    def escaped(cell: str) -> str:
        return (
            f"${cell}$".replace("inf", r"\infty")
            if isinstance(cell, Number) and cell
            else cell.translate(str.maketrans(_LATEX))
        )

    lines = [" & ".join(map(escaped, row)) + r" \\" for row in rows]
    columns = "".join("r" if isinstance(cell, Number) else "l" for cell in rows[-1])
    return "\n".join(
        [
            rf"\begin{{tabular}}{{{columns}}}",
            r"\hline",
            lines[0],
            r"\hline",
            *lines[1:],
            r"\hline",
            r"\end{tabular}",
            "",
        ]
    )


def _word(table: pd.DataFrame, rows: list[list[str]]) -> bytes:
    from mptbayes.output.reports.blocks import Chapter, Report, Table
    from mptbayes.output.reports.word import as_word

    own = Table(rows, table.attrs.get("heading", ()), table.attrs.get("notes", ()))
    return as_word(Report("", "", [Chapter("", [own], False)]))


def export_table(
    table: pd.DataFrame,
    path: FilePath | None = None,
    *,
    format: Literal["csv", "markdown", "latex", "xlsx", "docx"] | None = None,
    digits: Digits = "auto",
) -> str:
    """A table as text, also written to `path` if one is given, whose ending can set the `format`.

    By default each estimate has the digits that its error supports, and at least two after the
    point if that is below 1. `digits=None` keeps full precision. A warning that the fit has not
    converged stays with the table. Excel (.xlsx) holds the unrounded numbers. For it and for Word
    (.docx), the text is returned as Markdown.

    Example:
    >>> mpt.export_table(fit.difference("young", "old"), "differences.docx")
    """
    chosen = format or ("markdown" if path is None else _FORMATS.get(as_path(path).suffix.lower()))
    if chosen is None or (chosen in ("xlsx", "docx") and path is None):
        raise MPTError(
            f"Cannot export a table to {quote(path, 300)}. Give a path that ends in "
            f"{', '.join(_FORMATS)}, or for another ending pass format=."
        )
    one_of("format", chosen, *_FORMATS.values())
    rows = cells(table, digits if digits in (None, "auto") else whole_number("digits", digits, 0))
    if table.attrs.get("warning"):
        rows.insert(1, ["NOT CONVERGED", *[""] * (len(rows[0]) - 1)])
    text = {"csv": _csv, "latex": _latex}.get(chosen, _markdown)(rows)
    if path is not None and chosen in ("xlsx", "docx"):
        content = as_workbook({"Table": rows}) if chosen == "xlsx" else _word(table, rows)
        with replacing(path) as draft:
            draft.write_bytes(content)
    elif path is not None:
        # Without the mark, Excel reads a CSV in the computer's old encoding.
        write_text(path, "\ufeff" * (chosen == "csv" and not text.isascii()) + text)
    return text
