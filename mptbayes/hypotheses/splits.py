"""Refuse a question whose answer depends on how process times are split within their branches."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

from mptbayes.errors import MPTError, listing, quote
from mptbayes.hypotheses.cells import Cell, Values
from mptbayes.trees.forest import Forest
from mptbayes.trees.program import Floats
from mptbayes.trees.splits import STEP

_POINTS = 200


def require_determined(
    forest: Forest, text: str, cells: Iterable[Cell], function: Callable[[Values], Floats]
) -> None:
    """A number must stay as it is when the times trade a little, and a condition when they trade
    much.
    """
    splits, aliases, rng = forest.splits, dict(forest.restricted), np.random.default_rng(0)
    if not any(aliases.get(name, name) in splits.direction for c in cells for name in c.copies):
        return
    # Each group and each setting of predictors can trade on its own.
    shares: dict[Any, float] = defaultdict(partial(rng.uniform, 1, 2))
    noise: dict[Cell, Floats] = defaultdict(lambda: rng.normal(0, 0.3, _POINTS))

    def value(step: float, scatter: float, cell: Cell) -> Floats:
        names, share = [str(aliases.get(n, n)) for n in cell.copies], shares[cell[1:3]]
        own = [splits.point.get(n, 0.5) + step * share * splits.direction.get(n, 0) for n in names]
        return np.mean(own) + scatter * noise[cell]

    def at(step: float, scatter: float) -> Floats:
        return np.asarray(function(Values(partial(value, step, scatter))))

    if at(0, 0).dtype == bool:
        moves = (at(0, 1) != at(0.1, 1)).any()
    else:
        moves = (abs(at(STEP, 0) - at(0, 0)) > 1e-3 * STEP * (1 + abs(at(0, 0)))).any()
    if moves:
        raise MPTError(
            f"{quote(text, 200)} depends on how time is split between {listing(splits.withheld)},"
            " which can trade places within their branches. Ask about a branch's total, such as"
            f" {quote(splits.totals[0])}, or fix one of these times at 0."
        )
