"""Tell a header from counts where the header's names are not known in advance."""

import math
from collections.abc import Sequence

from mptbayes.formats.table import is_missing, is_number

type Texts = Sequence[str]


def is_word(text: str) -> bool:
    return not is_number(text) and not is_missing(text)


def is_header(row: Texts, below: Sequence[Texts], names: Texts) -> bool | None:
    """Whether a row names the columns below it, or None if that cannot be told.

    `names` are those that the user gave the columns.
    """
    if not below:
        return not any(map(is_number, row))
    columns = [[other[j] for other in below if j < len(other)] for j in range(len(row))]
    numeric = [j for j, cells in enumerate(columns) if 2 * sum(map(is_number, cells)) > len(cells)]
    words = sum(is_word(row[j]) for j in numeric)
    given = {name.casefold() for name in names if is_word(name)}
    if 2 * words > len(numeric) or any(text.casefold() in given for text in row):
        return True
    numbers = [row[j] for j in numeric if is_number(row[j])]
    # Response patterns such as 0001, unless the counts are padded with zeros as well.
    padded = [
        row[j] for j in numeric if _is_padded(row[j]) and not any(map(_is_padded, columns[j]))
    ]
    if padded and _are_patterns(numbers):
        return True
    # The first columns may hold an id and covariates, and R leaves the very first one unnamed.
    tails = [
        numbers[start:]
        for start in range(len(numbers))
        if len(numbers) - start >= min(len(numbers), len(names), 4)
    ]
    labelled = any(_count_up(tail) or _are_patterns(tail) for tail in tails[:30])
    return None if words or labelled or len(padded) > 1 or spells(numbers, names) else False


def spells(numbers: Texts, names: Texts) -> bool:
    """Whether the numbers are the numeric ones among the names, in their order."""
    return bool(numbers) and list(numbers) == [name for name in names if is_number(name)]


def _is_padded(text: str) -> bool:
    return text.isdigit() and len(text) > 1 and text[0] == "0"


def _count_up(numbers: Texts) -> bool:
    """0, 1, 2, ... as pandas writes, 1, 2, 3, ..., or a rating scale once for each tree."""
    size, distinct = len(numbers), len(set(numbers))
    series = [range(size), range(1, size + 1)]
    scale = [k % distinct + 1 for k in range(size)] if distinct > 2 and size % distinct == 0 else []
    return any(list(numbers) == list(map(str, values)) for values in (*series, scale))


def _are_patterns(numbers: Texts) -> bool:
    """Every combination of a few digits once, as in 00, 01, 10, 11, perhaps without the zeros."""
    width = max(map(len, numbers), default=0)
    patterns = [text.zfill(width) for text in numbers]
    digits = [set(place) for place in zip(*patterns, strict=True)]
    return (
        width > 1
        and all(len(own) > 1 and own <= set("0123456789"[: len(own) + 1]) for own in digits)
        and len(set(patterns)) == len(patterns) == math.prod(map(len, digits))
    )
