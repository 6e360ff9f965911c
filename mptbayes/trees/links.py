"""The scales of parameters.

Inside, every free parameter is a probability θ with the probit value η. A positive parameter stands
for exp(η) and a real one for η, so that engines need not tell them apart. For a time, those are
seconds, whatever the unit in which users see it.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from mptbayes.errors import MPTError, quote

# Of time, or for another outcome a number: its typical size, which takes the place of a second.
type Unit = str | float

_IN_A_SECOND = {"s": 1.0, "ms": 1000.0}
_SPELLINGS = {"sec": "s", "seconds": "s", "msec": "ms", "milliseconds": "ms"}


def probit(values: Any) -> Any:
    from scipy.special import ndtri

    return np.asarray(ndtri(np.clip(values, 1e-300, 1 - 1e-16)))


class Link:
    """From η to the values that users see. This one is for probabilities."""

    scale, lowest, highest = "probit", 0.0, 1.0
    words = "a number from 0 to 1"
    factor, offset = 1.0, 0.0

    def value(self, eta: Any) -> Any:
        from scipy.special import ndtr

        return ndtr(eta)

    def inverse(self, value: Any) -> Any:
        return probit(value)

    def from_theta(self, theta: Any) -> Any:
        return theta

    def to_theta(self, value: Any) -> Any:
        return value

    def slope(self, theta: Any) -> Any:
        """Of `from_theta`."""
        return np.ones_like(theta)

    def moments(self, mu: Any, sigma: Any) -> tuple[Any, Any]:
        """The mean and SD of the values, for normal η. Populations have those of probabilities."""
        raise NotImplementedError

    def allows(self, value: Any) -> bool:
        number = isinstance(value, int | float | np.number) and math.isfinite(value)
        return bool(number and self.lowest <= value <= self.highest)


@dataclass(frozen=True)
class _Identity(Link):
    scale, lowest, highest = "identity", -math.inf, math.inf
    words = "a finite number"

    factor: float = 1.0
    offset: float = 0.0

    def value(self, eta: Any) -> Any:
        return self.factor * eta + self.offset

    def inverse(self, value: Any) -> Any:
        return (np.asarray(value, dtype=float) - self.offset) / self.factor

    def from_theta(self, theta: Any) -> Any:
        from scipy.special import ndtri

        return self.value(ndtri(theta))

    def to_theta(self, value: Any) -> Any:
        return PROBIT.value(self.inverse(value))

    def slope(self, theta: Any) -> Any:
        return self.factor * math.sqrt(2 * math.pi) * np.exp(probit(theta) ** 2 / 2)

    def moments(self, mu: Any, sigma: Any) -> tuple[Any, Any]:
        return self.value(mu), self.factor * sigma


class _Log(_Identity):
    scale, lowest = "log", 0.0
    words = "a number of at least 0"

    def value(self, eta: Any) -> Any:
        return self.factor * np.exp(eta)

    def inverse(self, value: Any) -> Any:
        return np.log(np.maximum(value, 1e-300) / self.factor)

    def slope(self, theta: Any) -> Any:
        return super().slope(theta) * np.exp(probit(theta))

    def moments(self, mu: Any, sigma: Any) -> tuple[Any, Any]:
        mean = self.value(mu + sigma**2 / 2)
        return mean, mean * np.expm1(sigma**2) ** 0.5


PROBIT = Link()


def link_of(kind: str, unit: Unit = "s") -> Link:
    second = _IN_A_SECOND[unit] if isinstance(unit, str) else unit
    return {
        "positive": _Log(),
        "real": _Identity(),
        "time": _Log(second),
        "signed time": _Identity(second),
        "log time": _Identity(offset=math.log(second)),
    }[kind]


def checked_unit(unit: object) -> Unit:
    name = _SPELLINGS.get(text := str(unit).strip().casefold(), text)
    if name in _IN_A_SECOND:
        return name
    if isinstance(unit, int | float) and not isinstance(unit, bool) and 0 < unit < math.inf:
        return float(unit)
    raise MPTError(
        f"unit must be 'ms' or 's', or for an outcome that is no time its typical size, not"
        f" {quote(unit)}."
    )
