"""Order restrictions, imposed by ratios between 0 and 1 (Knapp & Batchelder, 2004).

The ratios follow from the partial order alone, so neither the spelling nor the sequence of the
rules changes the model.
"""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import replace

from mptbayes.errors import MPTError, listing, quote
from mptbayes.trees.equations import Factor, Product
from mptbayes.trees.forest import Forest, Order, Side
from mptbayes.trees.rewriting import Sum, define, sums, times


def impose(forest: Forest, orders: Iterable[Order], where: str) -> Forest:
    """`forest` has no orders yet, and their sides are its free parameters or constants."""
    closure = _closure({(a, b) for a, b in orders if a != b and a != 0 and b != 1}, where)
    involved = set(itertools.chain(*closure))
    waiting = [name for name in forest.parameters if name in involved]
    sides: list[Side] = [*sorted(side for side in involved if not isinstance(side, str)), *waiting]
    covers = [
        (lower, side)
        for side in sides
        for lower in _neighbours(side, sides, closure)[0]
        if isinstance(lower, str) or isinstance(side, str)
    ]
    ordered = forest
    while bounds := {
        name: found for name in waiting if any(found := _neighbours(name, sides, closure))
    }:
        for name in _next_to_bound(bounds, closure, where):
            below, above = bounds[name]
            ordered = _between(ordered, name, below, above, where)
            waiting.remove(name)
            sides.remove(name)
    return replace(ordered, orders=tuple(covers), unordered=forest) if covers else forest


def _closure(orders: set[Order], where: str) -> set[Order]:
    """All that the orders imply."""
    sides = set(itertools.chain(*orders))
    constants = sorted(side for side in sides if not isinstance(side, str))
    closure = orders | set(itertools.combinations(constants, 2))
    for middle in sides:
        smaller = [a for a, b in closure if b == middle]
        closure |= set(itertools.product(smaller, [b for a, b in closure if a == middle]))
    if stuck := [a if b == 0 else b for a, b in closure if a in (b, 1) or b == 0]:
        raise MPTError(
            f"{where}: the orders leave no room for {listing(sorted(set(map(str, stuck))))}. Drop"
            " one that contradicts the others, or write an equality."
        )
    return closure


def _neighbours(side: Side, sides: list[Side], closure: set[Order]) -> tuple[list[Side], ...]:
    """The sides directly below, and directly above."""
    below = [other for other in sides if (other, side) in closure]
    above = [other for other in sides if (side, other) in closure]
    return (
        [a for a in below if not any((a, b) in closure for b in below)],
        [b for b in above if not any((a, b) in closure for a in above)],
    )


def _next_to_bound(
    bounds: dict[str, tuple[list[Side], ...]], closure: set[Order], where: str
) -> list[str]:
    """Those under one side, or else those over one, or else the lowest that lie between two."""
    for shape in ([0, 1], [1, 0], [1, 1]):
        if names := [name for name, sides in bounds.items() if list(map(len, sides)) == shape]:
            return [b for b in names if not any((a, b) in closure for a in names)]
    raise MPTError(
        f"{where}: each of {listing(bounds)} has several bounds on one side, which no processing"
        " tree can express. Fit the model without these orders, and ask fit.probability for them."
    )


def _between(forest: Forest, name: str, below: list[Side], above: list[Side], where: str) -> Forest:
    ratio = f"{name}_ratio" if above else f"{name}_gap"
    if ratio in forest.reported or ratio in dict(forest.restricted):
        raise MPTError(
            f"{where}: the order's new parameter {quote(ratio)} exists already. Rename that one."
        )
    success, failure = sums(ratio)
    if below and above:
        value, complement = (
            times(upper, success) + times(lower, failure)
            for upper, lower in zip(sums(above[0]), sums(below[0]), strict=True)
        )
        return define(forest, name, value, complement)
    # Shrink the upper bound towards 0, or else the lower bound's complement.
    limit, rest = sums(above[0]) if above else sums(below[0])[::-1]
    pair = times(limit, success), rest + times(limit, failure)
    return define(forest, name, *(pair if above else pair[::-1]))


def ranges(forest: Forest) -> Iterator[tuple[str, Sum]]:
    """Each ordered parameter, and the distance between its bounds. Weights may be negative.

    The product of the distances is the Jacobian from the ratios to the parameters.
    """
    unmatched = set(forest.ratios)
    for name, value, complement in reversed(forest.restricting):
        if forest.unordered is not None and name in forest.unordered.parameters:
            # Its bounds were themselves bounded later, so their ratios are matched by now.
            (ratio,) = unmatched & {f.parameter for part in value for f in part.factors}
            unmatched.remove(ratio)
            shrinks = not any(Factor(ratio, True) in part.factors for part in complement)
            yield name, _derivative(complement if shrinks else value, ratio)


def _derivative(products: Sum, name: str) -> Sum:
    return tuple(
        Product(-weight if factor.complement else weight, factors[:k] + factors[k + 1 :])
        for weight, factors in products
        for k, factor in enumerate(factors)
        if factor.parameter == name
    )
