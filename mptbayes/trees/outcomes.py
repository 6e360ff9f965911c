"""Nodes with three or more outcomes, written `a`, `b` and `(1-a-b)`.

Each named outcome gets a free parameter, such as `a_alone`: the chance that it would occur if the
others did not compete. If several would, each is equally likely to win, and if none would, the
remainder occurs. That reaches every set of probabilities once, by a tree of binary nodes, and
treats the named outcomes alike.
"""

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from mptbayes import limits
from mptbayes.errors import MPTError, listing, quote
from mptbayes.trees.equations import Factor, Product, outcomes_in
from mptbayes.trees.forest import Bounded, Forest
from mptbayes.trees.program import probabilities
from mptbayes.trees.rewriting import Sum, rewrite

_ALONE = "_alone"


def with_outcomes(written: Forest, forest: Forest, where: str) -> Forest:
    """`forest` is the model as `written`, with any orders imposed."""
    if not written.remainders:
        return forest
    meaning: dict[str, tuple[Sum, Sum]] = {}
    for remainder in sorted(written.remainders, key=lambda name: -len(outcomes_in(name))):
        names = {name for name in outcomes_in(remainder) if isinstance(name, str)}
        if names.isdisjoint(meaning):
            meaning |= _node(remainder, where)
        elif not _add_shorter(remainder, meaning):
            raise MPTError(
                f"{where}: {quote(remainder)} shares only some outcomes with another node. Give"
                " each node its own parameters, or equate all of them."
            )
    named = [name for name in written.parameters if name in meaning]
    taken = {*forest.reported, *dict(forest.restricted)}
    if clashes := taken.intersection(name + _ALONE for name in named):
        raise MPTError(
            f"{where}: a node with several outcomes needs {listing(clashes)}. Rename it."
        )
    if used := set(named) & {*itertools.chain(*forest.orders), *forest.in_formulas}:
        raise MPTError(
            f"{where}: {listing(used)} is one of a node's several outcomes, which an order or a"
            " formula cannot use. Put an order to the fit instead, with fit.test."
        )
    expanded = rewrite(forest, meaning)
    bounded = (*expanded.bounded, *(Bounded(name, *meaning[name]) for name in named))
    return replace(expanded, bounded=bounded, orders=forest.orders, unordered=written)


def _node(remainder: str, where: str) -> dict[str, tuple[Sum, Sum]]:
    """Each outcome and the remainder, with their complements."""
    outcomes = outcomes_in(remainder)
    copies = Counter(name for name in outcomes if isinstance(name, str))
    limits.enforce(len(copies) + 1, limits.OUTCOMES, "outcomes of a node", where)
    room = 1 - sum(number for number in outcomes if not isinstance(number, str))
    if room <= 0:
        raise MPTError(f"{where}: {quote(remainder)} leaves no room for {listing(copies)}.")
    values: dict[str, Sum] = {}
    for name, count in copies.items():
        others = [other for other in copies if other != name]
        values[name] = tuple(
            Product(
                room / count / (1 + losing.count(False)),
                (
                    Factor(name + _ALONE),
                    *map(Factor, (o + _ALONE for o in others), losing, strict=True),
                ),
            )
            for losing in itertools.product((True, False), repeat=len(others))
        )
    rest: Sum = (Product(room, tuple(Factor(name + _ALONE, True) for name in copies)),)
    meaning = {remainder: (rest, _total(outcomes, values))}
    for name, value in values.items():
        without = list(outcomes)
        without.remove(name)
        meaning[name] = value, rest + _total(without, values)
    return meaning


def _total(outcomes: Sequence[str | float], values: Mapping[str, Sum]) -> Sum:
    parts = (values[one] if isinstance(one, str) else (Product(one),) for one in outcomes)
    return tuple(itertools.chain(*parts))


def _add_shorter(remainder: str, meaning: dict[str, tuple[Sum, Sum]]) -> bool:
    """Beside (1-a-b-c), the remainder (1-a-b) is that one plus c."""
    own, values = Counter(outcomes_in(remainder)), {n: value for n, (value, _) in meaning.items()}
    for longer in values:
        if own <= (theirs := Counter(outcomes_in(longer))):
            rest = values[longer] + _total(list((theirs - own).elements()), values)
            meaning[remainder] = rest, _total(outcomes_in(remainder), values)
            return True
    return False


def free_values(forest: Forest, values: Mapping[str, float], where: str) -> dict[str, float]:
    """With the outcomes' probabilities replaced by the free parameters that give them."""
    names = [name for name in forest.outcomes if name in values]
    if not names:
        return dict(values)
    if missing := [name for name in forest.outcomes if name not in names]:
        raise MPTError(f"{where}: no value for {listing(missing)}. Give one for each outcome.")
    wanted, theta = (
        np.array([values[n] for n in names], float),
        np.full(len(forest.parameters), 0.5),
    )
    free = [forest.parameters.index(forest.alone[name]) for name in names]
    shown = [forest.reported.index(name) for name in names]
    for _ in range(2000):
        reached = probabilities(forest.report_program, theta)[shown]
        if abs(reached - wanted).max() < 1e-13:
            break
        theta[free] = np.minimum(theta[free] * wanted / np.maximum(reached, 1e-300), 1)
    if abs(reached - wanted).max() > 1e-5:
        raise MPTError(
            f"{where}: the outcomes of a node, among {listing(names)}, add up to over 1."
        )
    found = dict(zip(names, theta[free].tolist(), strict=True))
    return {forest.alone.get(name, name): found.get(name, own) for name, own in values.items()}
