"""The distributions that a branch can give to a continuous outcome, such as the response time.

A branch has its distribution as a last factor: a node whose text is a call, such as
`exgauss(mu, sigma, tau)`. That factor is 1 wherever only categories count. So restrictions, copies
and formulas rewrite it like any other node. kernel/densities.py has the densities.
"""

import ast
import math
import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from mptbayes.expressions import parsed


class Argument(NamedTuple):
    """`kind` is that of a link. `typical`, in seconds, is the median of the default prior.

    A `location` may have terms of either sign added to it, and may be fixed at 0.
    """

    name: str
    kind: str
    typical: float
    location: bool = False


class Distribution(NamedTuple):
    """`rough` guesses the arguments from the outcomes' mean, SD and minimum.

    `draw` takes a generator, and an array for each argument.
    """

    name: str
    words: str
    arguments: tuple[Argument, ...]
    rough: Callable[[float, float, float], tuple[float, ...]]
    draw: Callable[..., Any]

    @property
    def is_positive(self) -> bool:
        """Whether outcomes are always above 0."""
        return self.name not in ("normal", "exgauss")

    def argument(self, place: int) -> int:
        """The last one repeats."""
        return min(place, len(self.arguments) - 1)


def _draw_process_times(rng: np.random.Generator, motor: Any, sd: Any, *times: Any) -> Any:
    from scipy.special import ndtr, ndtri

    truncated = motor - sd * ndtri((1 - rng.random(len(motor))) * ndtr(motor / sd))
    return truncated + sum(map(rng.exponential, times))


_SHIFT = Argument("shift", "time", 0.2, True)
PROCESS_TIMES = Distribution(
    "process_times",
    "a truncated normal motor time plus an exponential time for each process (Klauer & Kellen,"
    " 2018)",
    (
        Argument("motor time", "time", 0.5, True),
        Argument("motor SD", "time", 0.1),
        Argument("process time", "time", 0.2),
    ),
    lambda mean, sd, low: (0.6 * mean, 0.12 * mean, 0.2 * mean),
    _draw_process_times,
)
_FAMILIES = (
    Distribution(
        "normal",
        "a normal distribution (Heck, Erdfelder & Kieslich, 2018)",
        (Argument("mean", "signed time", 0.5, True), Argument("SD", "time", 0.2)),
        lambda mean, sd, low: (mean, sd),
        lambda rng, mean, sd: rng.normal(mean, sd),
    ),
    Distribution(
        "exgauss",
        "an ex-Gaussian distribution (Heck, Erdfelder & Kieslich, 2018)",
        (
            Argument("mu", "time", 0.5, True),
            Argument("sigma", "time", 0.1),
            Argument("tau", "time", 0.2),
        ),
        lambda mean, sd, low: (0.7 * mean, min(0.15 * mean, sd), min(0.3 * mean, sd)),
        lambda rng, mu, sigma, tau: rng.normal(mu, sigma) + rng.exponential(tau),
    ),
    Distribution(
        "lognormal",
        "a shifted lognormal distribution (Heck, Erdfelder & Kieslich, 2018)",
        (Argument("log mean", "log time", -0.7, True), Argument("log SD", "positive", 0.5), _SHIFT),
        lambda mean, sd, low: (math.log(mean - low / 2), 0.5, low / 2),
        lambda rng, mean, sd, shift: shift + rng.lognormal(mean, sd),
    ),
    Distribution(
        "gamma",
        "a shifted gamma distribution (Heck, Erdfelder & Kieslich, 2018)",
        (Argument("shape", "positive", 3), Argument("scale", "time", 0.2), _SHIFT),
        lambda mean, sd, low: (3, (mean - low / 2) / 3, low / 2),
        lambda rng, shape, scale, shift: shift + rng.gamma(shape, scale),
    ),
    Distribution(
        "wald",
        "a shifted Wald distribution (Heck, Erdfelder & Kieslich, 2018)",
        (Argument("mean", "time", 0.5), Argument("shape", "time", 2), _SHIFT),
        lambda mean, sd, low: (mean - low / 2, 3 * (mean - low / 2), low / 2),
        lambda rng, mean, shape, shift: shift + rng.wald(mean, shape),
    ),
)
FAMILIES = {family.name: family for family in _FAMILIES}
DISTRIBUTIONS = FAMILIES | {PROCESS_TIMES.name: PROCESS_TIMES}


class Call(NamedTuple):
    """The arguments are formulas, spelled alike wherever they are alike."""

    distribution: Distribution
    arguments: tuple[str, ...]

    @property
    def shift(self) -> str:
        return self.arguments[-1] if self.distribution.arguments[-1] is _SHIFT else "0"

    def __str__(self) -> str:
        return f"{self.distribution.name}({', '.join(self.arguments)})"


@lru_cache(maxsize=4096)
def as_call(text: str) -> Call | None:
    """None for the text of any other node. A process time that is fixed at 0 is left out."""
    tree, names = parsed(text)
    match tree:
        case ast.Call(func=ast.Name(id=name), args=given) if name in DISTRIBUTIONS:
            texts = [re.sub(r"\b_(\d+)", lambda k: names[int(k[1])], ast.unparse(g)) for g in given]
            if name == PROCESS_TIMES.name:
                texts[2:] = sorted(own for own in texts[2:] if own != "0")
            return Call(DISTRIBUTIONS[name], tuple(texts))
    return None
