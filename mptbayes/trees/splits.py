"""Process times that can trade places.

A branch's mean time is the sum of its process times. Where those sums leave a time open, it shows
only in the distribution's shape, and that barely changes when two times swap. Such a time is
`withheld` from results, and the `totals` that it is a part of stand for it.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from mptbayes.errors import listing
from mptbayes.expressions import evaluate, parsed
from mptbayes.trees.definitions import Definitions
from mptbayes.trees.distributions import PROCESS_TIMES

STEP = 1e-6


class Splits(NamedTuple):
    """At `point`, moving the withheld times by `direction` changes no total."""

    totals: tuple[str, ...] = ()
    point: Mapping[str, float] = {}
    direction: Mapping[str, float] = {}

    @property
    def withheld(self) -> tuple[str, ...]:
        return tuple(self.direction)

    def totals_at(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return {text: evaluate(text, values.__getitem__) for text in self.totals}

    def notes(self) -> list[str]:
        text = (
            f"{listing(self.withheld)} can trade places within their branches, so only their totals"
            " are shown. To separate them, fix one at 0 or tie it to another time."
        )
        return [text] * bool(self.totals)


def splits_of(definitions: Definitions) -> Splits:
    if definitions.columns:
        return Splits()
    calls = [c for c in definitions.distributions.values() if c.distribution is PROCESS_TIMES]
    totals = list(dict.fromkeys(filter(None, (" + ".join(c.arguments[2:]) for c in calls))))
    others = [*definitions.formulas.values(), *(text for c in calls for text in c.arguments[:2])]
    elsewhere = {name for text in others for name in parsed(text)[1]}
    used = dict.fromkeys(name for text in totals for name in parsed(text)[1])
    rng = np.random.default_rng(0)
    point = dict(zip(used, rng.uniform(0.25, 0.75, len(used)).tolist(), strict=True))
    if not (names := [n for n in used if n in definitions.scales and n not in elsewhere]):
        return Splits()
    moved = point | {
        n: point[n] + STEP * row for n, row in zip(names, np.eye(len(names)), strict=True)
    }
    high, low = (Splits(tuple(totals)).totals_at(own).values() for own in (moved, point))
    slopes = [np.broadcast_to(a - b, len(names)) / STEP for a, b in zip(high, low, strict=True)]
    _, singular, directions = np.linalg.svd(slopes)
    null_space = directions[np.count_nonzero(singular > 1e-4) :]
    mixed = rng.uniform(1, 2, len(null_space)) @ null_space
    direction = {n: float(own) for n, own in zip(names, mixed, strict=True) if abs(own) > 1e-4}
    kept = (text for text in totals if direction.keys() & parsed(text)[1])
    return Splits(tuple(kept), point, direction)
