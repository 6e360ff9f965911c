"""Nodes whose probability is a formula of new parameters and of columns of the data."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from mptbayes import limits
from mptbayes.errors import MPTError, listing, quote
from mptbayes.expressions import names_in, parsed, substituted
from mptbayes.trees.definitions import Node
from mptbayes.trees.distributions import as_call
from mptbayes.trees.equations import Factor, Product, as_text, is_name
from mptbayes.trees.forest import Branch, Forest, Setting, Settings, parameters_of
from mptbayes.trees.links import PROBIT
from mptbayes.trees.program import Floats, compile_branches, probabilities
from mptbayes.trees.restrictions import imposed
from mptbayes.trees.rewriting import expand, sums

_WHERE, _POINTS, _ROUNDING = "define", 4000, 1e-12


def define(
    forest: Forest, texts: Sequence[str], columns: Sequence[str], links: Mapping[str, str]
) -> Forest:
    """`links` says which of the new parameters are positive or real."""
    written, new = forest.unordered or forest, set[str]()
    if taken := {*columns, *links} & {*forest.reported, *dict(forest.restricted)}:
        raise MPTError(
            f"define: {listing(taken)} is a parameter already. columns=, positive= and real= are"
            " for the new names in the formulas."
        )
    for text in texts:
        name, _, formula = (part.strip() for part in str(text).partition("="))
        if not (is_name(name) and formula) or formula.startswith("="):
            raise MPTError(f"define: write {quote(text, 200)} like 'D = D0 * exp(-rate * lag)'.")
        new.update(names_in(formula))
        written = _with_node(written, written.resolve(name, _WHERE), formula, columns, links)
    if unused := [name for name in (*columns, *links) if name not in new]:
        raise MPTError(f"define: no formula uses {listing(unused)}. Check the spelling.")
    if twice := set(columns) & set(links):
        raise MPTError(f"define: {listing(twice)} cannot be both a column and a parameter.")
    limits.enforce(len(written.parameters), limits.PARAMETERS, "parameters", _WHERE)
    plain = set(written.parameters) - written.definitions.scales.keys()
    written = replace(written, definitions=written.definitions.with_units(links, plain))
    for node in written.definitions.nodes:
        _check(written, node, node.text, "")
    return imposed(written, forest.orders, _WHERE)


def _with_node(
    forest: Forest, name: str, formula: str, columns: Sequence[str], links: Mapping[str, str]
) -> Forest:
    """Formulas never refer to each other: one that would gets a copy of the other's text."""
    nodes, known_links, known_columns, _ = forest.definitions
    columns = tuple(dict.fromkeys([*known_columns, *columns]))
    meaning = {own: f"({text})" for own, text in nodes}
    meaning |= {old: as_text(target) for old, target in forest.restricted}
    formula = substituted(formula, meaning)
    names = [own for own in names_in(formula) if own not in columns]
    if odd := [own for own in names if own == name or own in forest.defined or not is_name(own)]:
        raise MPTError(
            f"define: the formula of {quote(name)} cannot use {listing(odd)}. Use free parameters,"
            " new names, and columns that columns= lists."
        )
    tied = (part for one in forest.bounded for part in one.value)
    if name in {*parameters_of(Branch("", "", part) for part in tied), *forest.in_remainders}:
        raise MPTError(
            f"define: {quote(name)} is part of a product or of a node with several outcomes, so it"
            " cannot have a formula."
        )
    nodes = tuple(Node(own, substituted(text, {name: f"({formula})"})) for own, text in nodes)
    nodes += (Node(name, formula),) * (name in parameters_of(forest.branches))
    kinds = tuple(pair for pair in (dict(known_links) | dict(links)).items() if pair[0] != name)
    definitions = forest.definitions._replace(nodes=nodes, links=kinds, columns=columns)
    return replace(
        forest,
        parameters=parameters_of(forest.branches, definitions),
        restricted=tuple(pair for pair in forest.restricted if pair[1] != name),
        definitions=definitions,
    )


def _values(forest: Forest, text: str, names: Sequence[str], eta: Floats) -> Floats:
    node = [(0, Product(1.0, (Factor(""),)))]
    program = compile_branches(node, names, 1, {"": text}, forest.definitions.scales)
    return probabilities(program, PROBIT.value(eta), PROBIT.value(-eta))[..., 0]


def _check(forest: Forest, node: Node, text: str, where: str) -> None:
    """Try the formula all over its parameters' range, corners included.

    One that still has columns can only be checked for its form.
    """
    if as_call(text):
        return
    names, rng = names_in(text), np.random.default_rng(0)
    eta = rng.normal(0, 2, (_POINTS, len(names))).clip(-7.9, 7.9)
    eta = np.where(rng.random(eta.shape) < rng.random((_POINTS, 1)), 7.9 * np.sign(eta), eta)
    with np.errstate(all="ignore"):
        values = _values(forest, text, names, eta)
    if set(names) & set(forest.definitions.columns):
        return
    if not (outside := ~((values >= -_ROUNDING) & (values <= 1 + _ROUNDING))).any():
        return
    row = min(np.flatnonzero(outside), key=lambda k: abs(eta[k]).sum())
    point = [f"{n} = {forest.link(n).value(x):.3g}" for n, x in zip(names, eta[row], strict=True)]
    raise MPTError(
        f"{node.name} = {node.text} is not always a probability: it is {values[row]:.3g}"
        f"{' at ' * bool(point)}{', '.join(point)}{where}. Bound it, as with phi(...), exp(-...) or"
        " min(..., 1), or change which parameters are positive= or real=."
    )


def columns_by_tree(forest: Forest) -> dict[str, tuple[str, ...]]:
    """The columns that each tree's formulas use."""
    nodes, _, columns, _ = forest.definitions
    found: dict[str, set[str]] = {tree: set() for tree in forest.trees}
    texts = {name: parsed(text)[1] for name, text in nodes}
    for tree, _, product in forest.branches:
        found[tree].update(*(texts.get(name, ()) for name, _ in product.factors))
    return {tree: tuple(name for name in columns if name in own) for tree, own in found.items()}


def at_settings(forest: Forest, by_tree: Mapping[str, Sequence[Setting]]) -> Forest:
    """A model without columns, which has a copy of each tree for each of its settings."""
    size = sum(len(by_tree[tree]) for tree, _ in forest.cells)
    if size > limits.CATEGORIES:
        raise MPTError(
            f"With a tree for each value of {listing(forest.definitions.columns)}, the model has"
            f" {size:,} categories, and the limit is {limits.CATEGORIES:,}. Round those values."
        )
    settings = tuple((tree, own) for tree in forest.trees for own in by_tree[tree])
    branches, nodes = list[Branch](), dict[str, Node]()
    for tree, setting in settings:
        own = [branch for branch in forest.branches if branch.tree == tree]
        suffix = "".join(f"_{column}={value:.12g}" for column, value in setting)
        meaning = {
            node.name: sums(_at(forest, node, dict(setting), nodes))
            for node in forest.definitions.nodes
            if node.name in parameters_of(own)
        }
        suffix *= len(by_tree[tree]) > 1
        branches += [
            Branch(tree + suffix, forest.category_of[branch[:2]] + suffix, product)
            for branch in own
            for product in expand([branch.product], meaning)
        ]
    definitions = forest.definitions._replace(nodes=tuple(nodes.values()), columns=())
    return replace(
        forest,
        branches=tuple(branches),
        definitions=definitions,
        unordered=forest.unordered and at_settings(forest.unordered, by_tree),
        settings=Settings(forest, settings),
    )


def _at(
    forest: Forest, node: Node, setting: Mapping[str, float], nodes: dict[str, Node]
) -> str | float:
    """The constant that a node comes to, or else the name of its copy, which joins `nodes`."""
    used = {name: setting[name] for name in parsed(node.text)[1] if name in setting}
    text = substituted(node.text, {name: as_text(value) for name, value in used.items()})
    if text not in nodes:
        words = " and ".join(f"{name} = {value:g}" for name, value in used.items())
        _check(forest, node, text, f" where {words}" * bool(used))
        if not (as_call(text) or names_in(text)):
            return float(_values(forest, text, [], np.empty(0)).clip(0, 1))
        nodes[text] = Node(f"{node.name}_at{len(nodes) + 1}" if used else node.name, text)
    return nodes[text].name


def at_values(forest: Forest, values: Mapping[str, Sequence[float]]) -> Forest:
    """At every combination of the columns' values."""
    if missing := [name for name in forest.definitions.columns if name not in values]:
        example = ", ".join(f"'{name}': [1, 2, 4]" for name in missing)
        raise MPTError(
            f"The model uses the column {listing(missing)}. Give its values, as in"
            f" columns={{{example}}}."
        )
    if unused := [name for name in values if name not in forest.definitions.columns]:
        raise MPTError(f"columns: the model has no formula that uses {listing(unused)}.")
    if not values:
        return forest
    pairs = {}
    for name, own in values.items():
        numbers = np.unique(np.ravel(own))
        if not len(numbers) or numbers.dtype.kind not in "iuf" or not np.isfinite(numbers).all():
            raise MPTError(f"columns: {quote(name)} needs a list of numbers, not {quote(own)}.")
        pairs[name] = [(name, float(number)) for number in numbers]
    return at_settings(
        forest,
        {
            tree: list(itertools.product(*(pairs[name] for name in columns)))
            for tree, columns in columns_by_tree(forest).items()
        },
    )
