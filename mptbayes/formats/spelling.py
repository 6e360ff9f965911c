"""Labels that are probably one label, typed in two ways."""

import re
import unicodedata
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from mptbayes import limits
from mptbayes.formats.table import Table

# Marks that a finger or an export adds. Signs, and marks beside digits, can carry meaning.
_STRAY = re.compile(
    r"""^[,;:"'`´]+|^\.(?!\d)|[.,;:!"'`´]+$|(?<=[^\W\d_])[-_.](?=[^\W\d_])|(?<=\d)\.0$| """
)
_MARKUP = re.compile(r"</?(b|i|u|em|strong|span|p|br)\b[^>]*>|&nbsp;|\x1b\[[0-9;]*m|\*\*")


def normalize_label(text: str) -> str:
    plain = _MARKUP.sub("", unicodedata.normalize("NFKC", text))
    return _STRAY.sub("", plain.casefold()) or text


def is_slip(first: str, second: str) -> bool:
    """Whether only stray marks differ, or one letter of a word, or the order of two."""
    if normalize_label(first) == normalize_label(second):
        return True
    short, long = sorted((first, second), key=len)
    at = next((k for k, (a, b) in enumerate(zip(short, long, strict=False)) if a != b), len(short))
    before, one, two = long[:at], long[at : at + 1], long[at + 1 : at + 2]
    edits = [before + long[at + 1 :], before + two + one + long[at + 2 :]]
    if len(long) > 3 and short[at : at + 1].islower():
        edits.append(before + short[at] + long[at + 1 :])
    # Series such as groupA, list_b and block2 differ in one character on purpose.
    in_a_word = one.islower() and (before[-1:].isalpha() or two.isalpha())
    return len(long) > 2 and in_a_word and short in edits


def meant_label(text: str, labels: Iterable[str]) -> str | None:
    return next((other for other in labels if other != text and is_slip(text, other)), None)


def checked_keys(
    table: Table, column: int, unit_of_row: NDArray[np.intp] | None = None
) -> tuple[NDArray[np.intp], list[str]]:
    """As `Table.keys`, but labels that differ by stray marks are refused too.

    With units, such as participants, so is a label that only one unit has and that is a letter
    away from a more common one.
    """
    codes, labels = table.keys(column)
    seen: dict[str, str] = {}
    pairs = [(text, seen.setdefault(normalize_label(text), text)) for text in labels]
    if unit_of_row is not None and len(labels) <= limits.FACTOR_LEVELS:
        users = np.bincount(np.unique(unit_of_row * len(labels) + codes) % len(labels))
        common = [text for text, count in zip(labels, users, strict=True) if count > 1]
        pairs += [
            (text, meant_label(text, common) or text) for text in labels if text not in common
        ]
    for text, other in pairs:
        if text != other:
            raise table.alike(text, other, column, "what looks like a typing error")
    return codes, labels
