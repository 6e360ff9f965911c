"""Make one model from another: substitute, rename, reparameterise and copy."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from mptbayes import limits
from mptbayes.errors import MPTError, listing, quote
from mptbayes.expressions import substituted
from mptbayes.trees.definitions import Definitions, Node
from mptbayes.trees.equations import (
    Factor,
    Product,
    as_text,
    constant_of,
    is_name,
    outcomes_in,
    remainder,
)
from mptbayes.trees.forest import Binning, Bounded, Branch, Forest, Order, Side, parameters_of

type Sum = tuple[Product, ...]


def times(left: Sum, right: Sum) -> Sum:
    limits.enforce(len(left) * len(right), limits.BRANCHES, "branches", "restrict")
    return tuple(Product(a.weight * b.weight, a.factors + b.factors) for a in left for b in right)


def sums(value: str | float) -> tuple[Sum, Sum]:
    """A parameter or constant, and its complement."""
    if isinstance(value, str):
        return (Product(1.0, (Factor(value),)),), (Product(1.0, (Factor(value, True),)),)
    return (Product(value),), (Product(1 - value),)


def _plain(value: Sum) -> str | float | None:
    """The parameter or the constant that a sum is, if it is no more."""
    match value:
        case [Product(1.0, [Factor(name, False)])]:
            return name
    return constant_of(list(value))


def _with_remainder(name: str, meaning: Mapping[str, tuple[Sum, Sum]]) -> tuple[Sum, Sum]:
    """A factor that has no meaning of its own. The outcomes beside a remainder may have one."""
    outcomes = [
        _plain(meaning[one][0]) if isinstance(one, str) and one in meaning else one
        for one in outcomes_in(name)
    ]
    names = [one for one in outcomes if isinstance(one, str)]
    fixed = sum(one for one in outcomes if isinstance(one, float))
    if None in outcomes or fixed > 1 + 1e-12:
        raise MPTError(
            f"The outcomes beside {quote(name)} can be equated, or fixed at numbers that add up to"
            " at most 1. Put an order or a product to the fit instead, with fit.test."
        )
    if not names:
        return sums(max(1 - fixed, 0) if outcomes else name)
    parts: list[str | float] = [*names, *[fixed] * bool(fixed)]
    return sums(remainder(parts)) if len(parts) > 1 else sums(names[0])[::-1]


def expand(products: Iterable[Product], meaning: Mapping[str, tuple[Sum, Sum]]) -> Sum:
    expanded: list[Product] = []
    for weight, factors in products:
        partial: Sum = (Product(weight),)
        for name, complement in factors:
            partial = times(
                partial, (meaning.get(name) or _with_remainder(name, meaning))[complement]
            )
        expanded += partial
    return tuple(expanded)


def _rewritten(definitions: Definitions, meaning: Mapping[str, tuple[Sum, Sum]]) -> Definitions:
    if not definitions.nodes:
        return definitions
    plain = {name: _plain(value) for name, (value, _) in meaning.items()}
    texts = {
        name: f"({' + '.join(map(str, meaning[name][0]))})" if one is None else as_text(one)
        for name, one in plain.items()
    }
    names = {name: one for name, one in plain.items() if isinstance(one, str)}
    return definitions._replace(
        nodes=tuple(
            Node(names.get(n, n), substituted(text, texts)) for n, text in definitions.nodes
        ),
        links=tuple({names.get(name, name): kind for name, kind in definitions.links}.items()),
    )


def _rewrite_binning(binning: Binning, meaning: Mapping[str, tuple[Sum, Sum]]) -> Binning:
    products = expand((Product(1.0, (Factor(name),)) for name in binning.factors), meaning)
    return binning.with_factors(f.parameter for product in products for f in product.factors)


def rewrite(forest: Forest, meaning: Mapping[str, tuple[Sum, Sum]]) -> Forest:
    branches: list[Branch] = []
    for branch in forest.branches:
        branches += [branch._replace(product=part) for part in expand([branch.product], meaning)]
        limits.enforce(len(branches), limits.BRANCHES, "branches", "restrict")
    bounded = tuple(
        Bounded(name, expand(value, meaning), expand(complement, meaning))
        for name, value, complement in forest.bounded
    )
    definitions = _rewritten(forest.definitions, meaning)
    return Forest(
        tuple(branches),
        parameters_of(branches, definitions),
        forest.restricted,
        bounded,
        conditions=forest.conditions,
        definitions=definitions,
        binning=forest.binning and _rewrite_binning(forest.binning, meaning),
        outcome_bounds=forest.outcome_bounds,
    )


def substitute(forest: Forest, meaning: Mapping[str, str | float]) -> Forest:
    """Replace parameters by others or by constants, and remember the old names."""
    restricted = tuple((name, target) for name, target in meaning.items() if name != target)
    if restricted == forest.restricted:
        return forest
    rewritten = rewrite(forest, {name: sums(target) for name, target in restricted})
    return replace(rewritten, restricted=restricted)


def define(forest: Forest, name: str, value: Sum, complement: Sum) -> Forest:
    """Replace a free parameter by a polynomial in others."""
    rewritten = rewrite(forest, {name: (value, complement)})
    return replace(rewritten, bounded=(*rewritten.bounded, Bounded(name, value, complement)))


def with_own_ratios(forest: Forest) -> Forest:
    """The same branches, as if the user had written each order as a product."""
    return replace(forest, orders=(), unordered=None)


def renamed_orders(orders: Iterable[Order], names: Mapping[Any, Side]) -> tuple[Order, ...]:
    return tuple((names.get(small, small), names.get(large, large)) for small, large in orders)


def rename(forest: Forest, names: Mapping[str, str]) -> Forest:
    ordered = {old: names[old] for old in forest.defined if old in names}
    free = forest.by_parameter(
        {old: new for old, new in names.items() if old not in ordered}, "rename"
    )
    new = {name: name for name in forest.reported} | free | ordered
    if invalid := [name for name in new.values() if not is_name(name)]:
        raise MPTError(
            f"rename: {listing(invalid)} cannot name a parameter. Start with a letter and use "
            "letters, digits, dots and underscores."
        )
    aliases = [(name, new[to] if isinstance(to, str) else to) for name, to in forest.restricted]
    restricted = {name: target for name, target in aliases if name != target}
    refuse_clashes(
        [*new.values(), *restricted, *dict(forest.definitions.nodes), *forest.definitions.columns],
        "rename",
    )
    renamed = rewrite(forest, {old: sums(name) for old, name in new.items()})
    bounded = tuple(old._replace(name=new[old.name]) for old in renamed.bounded)
    copies = tuple(
        one._replace(name=new.get(one.name, one.name)) for one in forest.conditions.copies
    )
    return replace(
        renamed,
        conditions=forest.conditions._replace(copies=copies),
        restricted=tuple(restricted.items()),
        bounded=bounded,
        orders=renamed_orders(forest.orders, new),
        unordered=forest.unordered and rename(forest.unordered, {n: new[n] for n in forest.named}),
    )


def refuse_clashes(names: Sequence[str], where: str) -> None:
    if len(set(names)) < len(names):
        clashes = sorted({name for name in names if names.count(name) > 1})
        raise MPTError(
            f"{where}: {listing(clashes)} would name two parameters. "
            "Choose another name, or equate them with restrict()."
        )
