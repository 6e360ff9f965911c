"""A table as it was found, with the place of each cell for error messages."""

import re
import unicodedata
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mptbayes import limits
from mptbayes.errors import MPTError, listing, quote, unknown

_MISSING = frozenset({"", "na", "nan", "n/a", "#n/a", "#nv", "#null!", "."})
_NUMBER = re.compile(r"[-+]?([0-9]+([.,][0-9]*)?|[.,][0-9]+)([eE][-+]?[0-9]+)?")
_MAYBE_THOUSANDS = re.compile(r"[1-9][0-9]{0,2}[.,][0-9]{3}")
# By the mark for thousands: the numbers in which it can be no decimal mark, and all that use it.
_GROUPED = {
    mark: tuple(
        re.compile(rf"[-+]?[1-9][0-9]{{0,2}}([{mark}][0-9]{{3}})+{ending}")
        for ending in (rf"([{mark}][0-9]{{3}}|[{decimal}][0-9]+)", rf"([{decimal}][0-9]+)?")
    )
    for mark, decimal in ((",", "."), (".", ","), ("'", ".,"), ("’", ".,"), (" ", ".,"))
}
# Pasted text brings these along.
_INVISIBLE = dict.fromkeys(map(ord, "\u00ad\u200b\u200e\u200f\u2060\ufeff"))
_PLAIN_DIGITS = str.maketrans("−０１２３４５６７８９．", "-0123456789.")


class LeftOut(NamedTuple):
    """Reads as a phrase: 3 "trials without a response"."""

    number: int
    what: str

    @classmethod
    def of(cls, number: int, noun: str, why: str = "") -> LeftOut:
        return cls(number, f"{noun}{'s' * (number != 1)} {why}".strip())


def label(cell: Any) -> str:
    """A cell as text. Spreadsheets and pandas turn 7 into 7.0; that is undone."""
    if isinstance(cell, str):
        if not cell.isascii():
            cell = unicodedata.normalize("NFC", cell.translate(_INVISIBLE))
            cell = plain if is_number(plain := cell.translate(_PLAIN_DIGITS).strip()) else cell
        return " ".join(cell.split())
    if cell is None or cell is pd.NA or cell != cell:
        return ""
    return (
        str(int(cell)) if isinstance(cell, float | np.floating) and cell.is_integer() else str(cell)
    )


def distinct_labels(cells: Any) -> tuple[NDArray[np.intp], list[str]]:
    """Codes into the distinct labels, so that each label is examined once in a long table."""
    try:
        codes, raw = pd.factorize(cells, use_na_sentinel=False)
    except TypeError:
        codes, raw = np.arange(len(cells)), cells
    merged, labels = pd.factorize(np.array([label(cell) for cell in raw], dtype=object))
    return merged[codes], list(labels)


def is_number(text: str) -> bool:
    return len(text) < 100 and _NUMBER.fullmatch(text) is not None


def is_missing(text: str) -> bool:
    return text.casefold() in _MISSING


def strip_thousands(texts: list[str]) -> list[str]:
    """Remove a mark for thousands from a column's labels, if one such as 1,167.8 identifies it."""
    candidates = [text for text in texts if len(text) > 6 and not is_number(text)]
    for mark, (unambiguous, grouped) in _GROUPED.items():
        if any(map(unambiguous.fullmatch, candidates)):
            return [text.replace(mark, "") if grouped.fullmatch(text) else text for text in texts]
    return texts


def to_float(text: str) -> float:
    return float(text.replace(",", ".")) if is_number(text) else np.nan


@dataclass(frozen=True)
class Table:
    """`names` may repeat or be empty. `places` says where each row stands: "line" 7, "row" 7.

    The first `row_labels` columns were an index or R's row names.
    """

    source: str
    names: list[str]
    columns: list[Any]
    places: NDArray[Any]
    unit: str = "line"
    row_labels: int = 0
    header_was_sought: bool = False
    left_out: tuple[LeftOut, ...] = ()

    def __len__(self) -> int:
        return len(self.places)

    @property
    def name(self) -> str:
        """The source without its folder, which may hold a user's name and would go into reports."""
        return PurePath(self.source).name

    def where(self, row: Any, column: int | None = None) -> str:
        place = f"{self.source}, {self.unit} {self.places[row]}"
        return place if column is None else f"{place}, column {quote(self.names[column])}"

    def where_first(self, text: str, column: int) -> str:
        codes, labels = distinct_labels(self.columns[column])
        return self.where(np.argmax(codes == labels.index(text)), column)

    def take(self, rows: NDArray[Any]) -> Table:
        columns = [column[rows] for column in self.columns]
        return replace(self, columns=columns, places=self.places[rows])

    def search(self, name: str) -> int | None:
        """The column of that name; letter case matters only where it tells columns apart."""
        wanted = label(name)
        found = [index for index, own in enumerate(self.names) if own == wanted] or [
            index for index, own in enumerate(self.names) if own.casefold() == wanted.casefold()
        ]
        if len(found) > 1:
            raise self.repeated(name, found)
        return found[0] if found else None

    def find(self, name: str) -> int:
        if (index := self.search(name)) is None:
            raise unknown("column", name, self.names, self.source)
        return index

    def repeated(self, name: str, columns: list[int]) -> MPTError:
        return MPTError(
            f"{self.source}: columns {', '.join(str(index + 1) for index in columns[:9])} "
            f"({listing([self.names[index] for index in columns], 9)}) could each be "
            f"{quote(name)}. Rename or delete all but one."
        )

    def alike(self, text: str, other: str, column: int, difference: str) -> MPTError:
        return MPTError(
            f"{self.where_first(text, column)}: {quote(text)} and {quote(other)} differ only by "
            f"{difference}. Spell them alike if they are the same, or clearly apart if not."
        )

    def keys(self, column: int) -> tuple[NDArray[np.intp], list[str]]:
        """The labels of a column that tells rows apart, which must be complete and consistent."""
        codes, labels = distinct_labels(self.columns[column])
        if "" in labels:
            raise MPTError(
                f"{self.where_first('', column)}: the cell is empty. Fill it or drop the row."
            )
        seen: dict[str, str] = {}
        for text in labels:
            if (twin := seen.setdefault(text.casefold().replace(" ", ""), text)) != text:
                raise self.alike(text, twin, column, "letter case or blanks")
        return codes, labels

    def numbers(self, column: int) -> NDArray[np.float64]:
        """The cells as numbers, with NaN for all else."""
        cells = self.columns[column]
        if cells.dtype.kind in "iuf":
            return np.asarray(cells, dtype=float)
        codes, labels = distinct_labels(cells)
        return np.array([to_float(text) for text in strip_thousands(labels)])[codes]

    def counts(self, column: int) -> NDArray[np.int64]:
        values = self.numbers(column)
        wrong = ~((values >= 0) & (values <= limits.COUNT) & (values == np.floor(values)))
        if wrong.any():
            row = np.argmax(wrong)
            problem = _why_no_count(label(self.columns[column][row]), values[row])
            raise MPTError(f"{self.where(row, column)}: {problem}")
        if self.columns[column].dtype.kind == "O":
            labels = distinct_labels(self.columns[column])[1]
            doubtful = [text for text in labels if _MAYBE_THOUSANDS.fullmatch(text)]
            if doubtful and not {"0.000", "0,000"} & set(labels):
                raise MPTError(
                    f"{self.where_first(doubtful[0], column)}: "
                    f"{quote(doubtful[0])} could have decimals or thousands. Write plain digits."
                )
        return values.astype(np.int64)

    def values(self, column: int) -> Any:
        """A group or covariate: numbers if all of it is, otherwise text. 007 and NA stay text."""
        cells = self.columns[column]
        if cells.dtype.kind in "iufb":
            return cells
        if isinstance(cells, pd.Categorical):
            return pd.Categorical(replace(self, columns=[cells.astype(object)]).values(0))
        codes, labels = distinct_labels(cells)
        plain = strip_thousands(labels)
        present = [text for text in plain if not is_missing(text)]
        if not present or not all(map(_is_plain_number, present)) or may_be_misread(present):
            return np.array([text or None for text in labels], dtype=object)[codes]
        numbers = np.array([to_float(text) for text in plain])
        whole = np.all(abs(numbers) < 2**53) and np.all(numbers == np.floor(numbers))
        return (numbers.astype(np.int64) if whole else numbers)[codes]


def _is_plain_number(text: str) -> bool:
    return is_number(text) and not re.match(r"0[0-9]|[0-9]{16}", text)


def may_be_misread(numbers: list[str]) -> bool:
    """Whether both marks occur, or 1,234 stands beside 987, or 1.1 beside 1.10."""
    marked = [text for text in numbers if "," in text or "." in text]
    commas = [text for text in marked if "," in text]
    if 0 < len(commas) < len(marked) or len(set(map(to_float, marked))) < len(marked):
        return True
    large = any(text.isdigit() and len(text) == 3 for text in numbers)
    return large and bool(marked) and all(map(_MAYBE_THOUSANDS.fullmatch, marked))


def _why_no_count(text: str, value: float) -> str:
    if is_missing(text):
        return "the count is missing. Write 0 if there were no such responses, or drop the row."
    if np.isnan(value):
        return (
            f"{quote(text)} is not a count. Write a whole number, or drop the row if it is a note."
        )
    if value < 0:
        return (
            f"the count {text} is negative. If it codes a missing value, write 0 or drop the row."
        )
    if value > limits.COUNT:
        return f"the count {text} is above the limit of {limits.COUNT:,}. Check the cell."
    kind = "looks like a proportion" if value < 1 else "is fractional"
    kind += ", or has a mark for thousands" * bool(_MAYBE_THOUSANDS.fullmatch(text))
    return (
        f"{text} {kind}. Give the number of responses in plain digits, not a proportion, "
        "percentage or mean."
    )
