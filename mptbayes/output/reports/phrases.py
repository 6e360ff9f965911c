"""Numbers inside sentences, in APA style."""

import math
import re
from collections.abc import Iterable, Sequence

from mptbayes.display import decimals

ONE_SIDED_NOTE = "The test is one-sided, so a two-sided interval can include 0."


def joined(items: Iterable[str], mark: str = ", ") -> str:
    *first, last = items
    return f"{mark.join(first)}{mark if len(first) > 1 else ' '}and {last}" if first else last


def without_zero(text: str) -> str:
    return re.sub(r"^(-?)0\.", r"\1.", text)


def probability(value: float, symbol: str = "p") -> str:
    if not 0.001 <= value <= 0.999:
        return f"{symbol} < .001" if value < 0.001 else f"{symbol} > .999"
    return f"{symbol} = {without_zero(f'{value:.3f}')}"


def bayes_factor(
    log_bf: float,
    symbols: tuple[str, str] = ("BF₁₀", "BF₀₁"),
    at_other_scales: Sequence[float] = (),
) -> str:
    """Turned so that it is at least 1, with any values at half and twice the prior's scale.

    Far out, its Monte Carlo error allows only a bound.
    """
    sign = -1 if log_bf < 0 else 1
    value, *others = (_format_bayes_factor(sign * log) for log in (log_bf, *at_other_scales))
    text = f"{symbols[int(log_bf < 0)]} {value if value.startswith('>') else f'= {value}'}"
    if set(at_other_scales) <= {log_bf} or set(others) == {value} == {"> 1,000"}:
        return text
    return f"{text}, or {joined(others)} at half and twice the prior's scale"


def _format_bayes_factor(log_bf: float) -> str:
    size = math.exp(min(log_bf, 20))
    return "> 1,000" if size > 1000 else f"{size:.{(size < 10) + (size < 1)}f}"


def estimate_and_interval(
    value: float, lower: float, upper: float, bounded: bool
) -> tuple[str, str]:
    """A `bounded` quantity cannot exceed 1."""
    places = decimals((upper - lower) / 4, 2)
    texts = [f"{number:z.{places}f}" for number in (value, lower, upper)]
    point, low, high = map(without_zero, texts) if bounded else texts
    return ("not identified", "") if math.isnan(value) else (point, f"[{low}, {high}]")
