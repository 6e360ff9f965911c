"""Tables and verdicts that print well as text and in a notebook. Users' text stays text."""

import html
import math
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mptbayes.streams import Printable

ESTIMATES = ("mean", "sd", "estimate", "se", "lower", "upper")
_MAX_ROWS = 300
# Without these, a notebook typesets whatever stands between two dollar signs.
_NO_MATH = "tex2jax_ignore mathjax_ignore"


def decimals(error: float, usual: int) -> int:
    """So many places show a small error's first digit, and a large one's first two."""
    if not 1e-12 < error < math.inf:
        return usual
    first = -math.floor(math.log10(error))
    return max(first, usual) if error < 1 else max(first + 1, 0)


def errors_of(frame: pd.DataFrame) -> NDArray[np.float64]:
    """By cell: the standard error of the estimate that it belongs to, or NaN."""
    found, sets = np.full(frame.shape, np.nan), dict[object, dict[str, int]]()
    for place, (name, column) in enumerate(frame.items()):
        *outer, last = name if isinstance(name, tuple) else (name,)
        prefix, _, role = str(last).rpartition("_")
        if role in ESTIMATES and column.dtype.kind == "f":
            sets.setdefault((*outer, prefix), {})[role] = place
    for places in sets.values():
        own = {role: frame.iloc[:, place].to_numpy() for role, place in places.items()}
        width = own.get("upper", np.nan) - own.get("lower", np.nan)
        found[:, list(places.values())] = np.c_[own.get("se", own.get("sd", width / 4))]
    return found


def _rounded(frame: pd.DataFrame) -> pd.DataFrame:
    """Estimates as text, each with the digits that its error supports."""
    shown, errors = pd.DataFrame(frame, copy=True), errors_of(frame)
    for place, name in enumerate(frame.columns):
        values = frame.iloc[:, place]
        if str(name).startswith("ess_"):
            shown.isetitem(place, values.map("{:.0f}".format).to_numpy())
        elif {decimals(error, 3) for error in errors[:, place]} - {3}:
            pairs = zip(values, errors[:, place], strict=True)
            shown.isetitem(place, np.array([f"{x:z.{decimals(error, 3)}f}" for x, error in pairs]))
    return shown


def wrapped(paragraphs: Iterable[str]) -> list[str]:
    return [textwrap.fill(paragraph, 100, break_on_hyphens=False) for paragraph in paragraphs]


def as_html(*parts: str | pd.DataFrame) -> str:
    """Paragraphs and tables."""
    blocks = [
        f"<p>{html.escape(part)}</p>"
        if isinstance(part, str)
        else _rounded(part).to_html(max_rows=_MAX_ROWS, float_format="{:.3f}".format)
        for part in parts
    ]
    return f'<div class="{_NO_MATH}">{"".join(blocks)}</div>'


class Results(Printable, pd.DataFrame):
    """A DataFrame at full precision that prints rounded, under a heading and above its notes."""

    @property
    def _constructor(self) -> type[Results]:
        return Results

    def to_string(self, *args: Any, **options: Any) -> Any:
        if args or options:
            return super().to_string(*args, **options)
        return self._text(max_rows=None)

    def _above(self) -> list[str]:
        return list(filter(None, [self.attrs.get("warning"), *self.attrs.get("heading", ())]))

    def _text(self, max_rows: int | None) -> str:
        table = _rounded(self).to_string(
            max_rows=max_rows, min_rows=60, float_format="{:.3f}".format
        )
        return "\n".join([*wrapped(self._above()), table, *wrapped(self.attrs.get("notes", ()))])

    def __repr__(self) -> str:
        return self._text(_MAX_ROWS)

    def _repr_html_(self) -> str:
        return as_html(*self._above(), self, *self.attrs.get("notes", ()))


def results(
    frame: pd.DataFrame, heading: Iterable[str] = (), notes: Iterable[str] = (), warning: str = ""
) -> Results:
    """A `warning` marks numbers from a fit that has not converged, and says why."""
    table = Results(frame)
    table.attrs = {
        "ours": True,
        "warning": warning,
        "heading": [text for text in heading if text],
        "notes": [text for text in notes if text],
    }
    return table


@dataclass(frozen=True, repr=False, eq=False)
class Check(Printable):
    """A verdict for scripts, a table, and a sentence for people."""

    passed: bool
    table: pd.DataFrame
    sentence: str

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return repr(results(self.table, [self.sentence], self.table.attrs.get("notes", ())))

    def _repr_html_(self) -> str:
        return as_html(self.sentence, self.table, *self.table.attrs.get("notes", ()))


class Described(Printable):
    """For objects whose text form is all that a notebook needs."""

    def _repr_html_(self) -> str:
        return f'<pre class="{_NO_MATH}">{html.escape(repr(self))}</pre>'


def ordered_index(keys: Iterable[Sequence[Any]], names: Sequence[str]) -> pd.MultiIndex:
    """Levels in order of appearance, so that `.loc` on leading levels works without a warning."""
    columns = list(zip(*keys, strict=True)) or [()] * len(names)
    codes, levels = zip(*(pd.factorize(pd.Index(column)) for column in columns), strict=True)
    return pd.MultiIndex(levels, codes, names=names)


def by_group(tables: dict[str | None, pd.DataFrame]) -> pd.DataFrame:
    """Stack tables under a `group` level, unless there are no groups."""
    return tables[None] if None in tables else pd.concat(tables, names=["group"])


def row_names(index: pd.Index) -> list[str]:
    return [" ".join(map(str, key)) if isinstance(key, tuple) else str(key) for key in index]
