"""The error that users can cause, and the wording that its messages share."""

import difflib
from collections.abc import Iterable
from numbers import Real


class MPTError(ValueError):
    """A model, file, table or argument cannot be used. The message gives the remedy.

    Example:
    >>> try:
    ...     model.restrict("x = 1")
    ... except mpt.MPTError as error:
    ...     print(error)
    """


def quote(text: object, limit: int = 80) -> str:
    """Quote a user's text, shortened so that a damaged file cannot flood a message."""
    text = str(text)
    return repr(text if len(text) <= limit else text[:limit] + "...")


def listing(names: Iterable[object], limit: int = 30) -> str:
    quoted = [quote(name) for name in names]
    rest = f" and {len(quoted) - limit} more" if len(quoted) > limit else ""
    return ", ".join(quoted[:limit]) + rest if quoted else "none"


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def nearest(name: object, known: Iterable[object]) -> str | None:
    by_folded = {str(candidate)[:80].casefold(): str(candidate) for candidate in known}
    matches = difflib.get_close_matches(str(name)[:80].casefold(), by_folded, n=1, cutoff=0.5)
    return by_folded[matches[0]] if matches else None


def unknown(kind: str, name: object, known: Iterable[object], where: str = "") -> MPTError:
    """The error for a name that matches nothing."""
    known = list(known)
    suggestion = nearest(name, known)
    hint = f" Did you mean {quote(suggestion)}?" if suggestion else ""
    start = f"{where}: there" if where else "There"
    return MPTError(f"{start} is no {kind} {quote(name)}.{hint} Choose from: {listing(known)}.")


def whole_number(name: str, value: object, minimum: int) -> int:
    """Check an argument that counts something."""
    if isinstance(value, bool) or not hasattr(value, "__index__") or value.__index__() < minimum:
        raise MPTError(f"{name} must be a whole number of at least {minimum}, not {value!r}.")
    return int(value.__index__())


def fraction(name: str, value: object) -> float:
    """Check an argument that lies strictly between 0 and 1."""
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise MPTError(f"{name} must be a number between 0 and 1, not {value!r}.")
    return float(value)


def tails(level: float) -> tuple[float, float]:
    """The quantiles of an equal-tailed interval."""
    outside = (1 - fraction("level", level)) / 2
    return outside, 1 - outside


def one_of(name: str, value: object, *options: object) -> None:
    if value not in options:
        raise MPTError(f"{name} must be one of {', '.join(map(repr, options))}, not {value!r}.")
