"""Aggregation invariance, as Erdfelder, Quevedo Pütter and Schnuerch (2024) define it."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from mptbayes.errors import MPTError
from mptbayes.trees.equations import Factor, Product
from mptbayes.trees.forest import Branch, Forest
from mptbayes.trees.identifiability import identifiability
from mptbayes.trees.planting import plant

_MOST_TO_PERMUTE = 4


class Violation(NamedTuple):
    """A branch in which parameters occur more than once (against Definition 1)."""

    tree: str
    category: str
    branch: str
    parameters: tuple[str, ...]


def _uses(product: Product) -> Counter[str]:
    return Counter(factor.parameter for factor in product.factors if product.weight)


def violations(forest: Forest) -> tuple[Violation, ...]:
    forest.require_polynomial("Aggregation invariance")
    return tuple(
        Violation(tree, forest.category_of[tree, label], str(product), repeated)
        for tree, label, product in forest.branches
        if (repeated := tuple(name for name, count in _uses(product).items() if count > 1))
    )


def critical_pairs(forest: Forest) -> tuple[tuple[str, str], ...]:
    """The pairs that share a branch, and so must be uncorrelated (Definition 3)."""
    sets = {
        tuple(sorted(map(forest.parameters.index, _uses(branch.product))))
        for branch in forest.branches
    }
    pairs = sorted({pair for members in sets for pair in itertools.combinations(members, 2)})
    return tuple((forest.parameters[first], forest.parameters[second]) for first, second in pairs)


def invariant_extension(forest: Forest) -> Forest | None:
    """An identified model in which each repeat within a branch is a parameter of its own."""
    if not violations(forest):
        return None
    for symmetric, last in itertools.product((False, True), (True, False)):
        try:
            candidate = plant(enumerate(_split(forest, symmetric, last)), "the extension")
        except MPTError:
            continue
        if identifiability(candidate).identified:
            return candidate
    return None


def _split(forest: Forest, symmetric: bool, last: bool) -> Iterator[Branch]:
    """Number the repeats as written, or with `symmetric` in every order, as 2*u*(1-u) needs.

    A tree with fewer repeats than another takes the last copies, or else the first.
    """
    most: dict[str, Counter[str]] = {tree: Counter() for tree in forest.trees}
    for branch in forest.branches:
        most[branch.tree] |= _uses(branch.product)
    copies = {}
    for name in forest.parameters:
        spare = (
            f"{name}_{k}" for k in itertools.count(2) if f"{name}_{k}" not in forest.parameters
        )
        needed = max(1, *(uses[name] for uses in most.values()))
        copies[name] = [name, *itertools.islice(spare, needed - 1)]
    for branch in forest.branches:
        uses, options = _uses(branch.product), []
        for name, count in uses.items():
            own = copies[name][-most[branch.tree][name] :] if last else copies[name]
            shuffle = symmetric and count <= _MOST_TO_PERMUTE
            options.append(
                list(itertools.permutations(own[:count])) if shuffle else [tuple(own[:count])]
            )
        for choice in itertools.product(*options):
            queues = dict(zip(uses, map(iter, choice), strict=True))
            factors = tuple(
                Factor(next(queues[name]), flip) for name, flip in branch.product.factors if uses
            )
            yield branch._replace(
                product=Product(branch.product.weight / math.prod(map(len, options)), factors)
            )
