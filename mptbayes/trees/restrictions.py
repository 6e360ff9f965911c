"""Equality, constant, product and order restrictions."""

import contextlib
import itertools
import math
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from mptbayes.errors import MPTError, quote, unknown
from mptbayes.trees.equations import NAME, constant_of, is_name, parse_equation
from mptbayes.trees.forest import Forest, Order, Side
from mptbayes.trees.links import PROBIT, Link
from mptbayes.trees.orders import impose
from mptbayes.trees.outcomes import with_outcomes
from mptbayes.trees.rewriting import (
    Sum,
    define,
    expand,
    renamed_orders,
    substitute,
    sums,
    with_own_ratios,
)

_TREEBUGS_COMMON = ("FE", "FIXED_EFFECT")


class Rule(NamedTuple):
    text: str
    where: str

    @property
    def names(self) -> list[str]:
        return re.findall(rf"(?<![\w.]){NAME}", self.text)

    @property
    def problem(self) -> str:
        return f"{self.where}: cannot use the restriction {quote(self.text)}"

    @property
    def is_order(self) -> bool:
        return bool(re.search("[<>]", self.text))

    @property
    def is_product(self) -> bool:
        plain = sum(is_name(side.strip()) for side in self.text.split("="))
        return not self.is_order and plain < len(self.names)


def restrict(forest: Forest, rules: Sequence[Rule]) -> Forest:
    """Apply rules such as `a = b = c`, `g = 1/2`, `c2 = s * c1` and `a < b`.

    Equalities come first, then products, and then these orders with any earlier ones.
    """
    if not rules:
        return imposed(forest, (), "the model") if forest.remainders else forest
    for rule in rules:
        _check_links(forest, rule)
    if any(name in forest.auxiliary for rule in rules for name in rule.names):
        forest = with_own_ratios(forest)
    orders = forest.orders
    forest = _equate(forest.unordered or forest, rules)
    for rule in rules:
        if rule.is_product:
            forest = _multiply(forest, rule)
        elif rule.is_order:
            orders += _orders(forest, rule)
    return imposed(forest, orders, rules[-1].where)


def imposed(written: Forest, orders: Iterable[Order], where: str) -> Forest:
    """The model in free parameters, from one whose orders and outcomes stand as written."""
    orders = renamed_orders(orders, dict(written.restricted))
    for side in itertools.chain(*orders):
        if isinstance(side, str):
            written.resolve(side, where)
    return with_outcomes(written, impose(written, orders, where), where)


def _check_links(forest: Forest, rule: Rule) -> None:
    for name in rule.names:
        if name in dict(forest.definitions.nodes):
            forest.resolve(name, rule.where)
    known = [name for name in rule.names if name in {*forest.reported, *dict(forest.restricted)}]
    links = set(map(forest.link, known))
    if links - {PROBIT} and (len(links) > 1 or rule.is_order or rule.is_product):
        raise MPTError(
            f"{rule.problem}. A positive or real parameter can equal a number or another of its"
            " kind. For anything else use define, or put a hypothesis to the fit."
        )


def _orders(forest: Forest, rule: Rule) -> tuple[Order, ...]:
    if re.search("(?<![<>])=", rule.text) or ("<" in rule.text and ">" in rule.text):
        raise MPTError(
            f"{rule.where}: {quote(rule.text)} mixes kinds of restriction. Write equalities and"
            " orders such as 'a < b < c' as separate rules."
        )
    sides = _sides(rule, [*forest.reported, *dict(forest.restricted)], "[<>]=?")
    return tuple(itertools.pairwise(sides[::-1] if ">" in rule.text else sides))


def _multiply(forest: Forest, rule: Rule) -> Forest:
    """One factor may be a new parameter. A second unknown name is taken for a typing error."""
    sides = sorted((side.strip() for side in re.split("==?", rule.text)), key=is_name)
    if len(sides) != 2 or not is_name(sides[1]):
        raise MPTError(
            f"{rule.problem}. Write it like 'c2 = s * c1' or 'g2 = 1 - g1', one to a line."
        )
    target = forest.resolve(sides[1], rule.where)
    meaning = {name: (value, complement) for name, value, complement in forest.bounded}
    meaning |= {name: meaning.get(str(to)) or sums(to) for name, to in forest.restricted}
    known = [*forest.parameters, *meaning]
    factors = dict.fromkeys(Rule(sides[0], "").names)
    new = [name for name in factors if name not in known]
    if len(new) > 1 or len(new) == len(factors):
        raise unknown("parameter", new[-1], known, rule.where)
    value, complement = (expand(part, meaning) for part in _product(sides[0], rule.problem))
    if any(factor.parameter == target for part in value for factor in part.factors):
        raise MPTError(
            f"{rule.problem}: it defines {quote(target)} by itself. Drop one of the rules."
        )
    return define(forest, target, value, complement)


def _product(text: str, problem: str) -> tuple[Sum, Sum]:
    """A product or 1 minus a product, and its complement. Only these must stay probabilities."""
    subtracted = re.fullmatch(r"1\s*-(.*)", text)
    parts = parse_equation(subtracted[1] if subtracted else text, problem)
    if len(parts) > 1 or parts[0].weight > 1:
        raise MPTError(
            f"{problem}: {quote(text)} may leave the range from 0 to 1. Write one product, or 1"
            " minus one product."
        )
    product, rest = tuple(parts), tuple(parse_equation(f"1-{parts[0]}", problem))
    return (rest, product) if subtracted else (product, rest)


def _equate(forest: Forest, all_rules: Sequence[Rule]) -> Forest:
    """The order of the rules changes only the names shown."""
    rules = [rule for rule in all_rules if not (rule.is_order or rule.is_product)]
    # Every name ever used maps to the free parameter or the constant that it stands for.
    meaning: dict[str, Side] = {name: name for name in forest.parameters}
    meaning.update(forest.restricted)
    # A name that the model lacks is a typing error, unless several rules agree on it.
    uses = Counter(name for rule in all_rules for name in set(rule.names))
    tied = [name for rule in rules if meaning.keys() & rule.names for name in rule.names]
    taken = {*meaning, *forest.reported, *_TREEBUGS_COMMON}
    new = [name for name in tied if name not in taken and uses[name] > 1]
    meaning.update(zip(new, new, strict=True))
    shown = dict.fromkeys(new, -1)
    for rule in rules:
        link = next((forest.link(name) for name in rule.names if name in taken), PROBIT)
        sides = _sides(rule, [*meaning, *forest.defined], "==?", link)
        for side in sides:
            if isinstance(side, str) and meaning.get(side, side) in forest.defined:
                forest.resolve(side, rule.where)
        targets = {meaning[side] if isinstance(side, str) else side for side in sides}
        for side in sides:
            if isinstance(side, str) and meaning[side] == side:
                shown.setdefault(side, len(shown))
        constants = sorted(target for target in targets if not isinstance(target, str))
        if constants and not math.isclose(constants[0], constants[-1], abs_tol=1e-12):
            raise MPTError(
                f"{rule.where}: {quote(rule.text)} makes one parameter both {constants[0]:g} "
                f"and {constants[-1]:g}. Remove one of the restrictions."
            )
        names = sorted(target for target in targets if isinstance(target, str))
        winner = constants[0] if constants else min(names, key=lambda n: shown.get(n, math.inf))
        for name, target in meaning.items():
            if target in names:
                meaning[name] = winner
    return substitute(forest, meaning)


def _sides(rule: Rule, known: Collection[str], sign: str, link: Link = PROBIT) -> list[str | float]:
    parts = [part.strip() for part in re.split(sign, rule.text)]
    if len(parts) < 2 or not all(parts) or not any(map(is_name, parts)):
        raise MPTError(f"{rule.problem}. Write it like 'a = b = c' or 'g = 0.5', one to a line.")
    sides: list[str | float] = []
    for part in parts:
        if part in known:
            sides.append(part)
        elif part in _TREEBUGS_COMMON:
            raise MPTError(
                f"{rule.problem}: TreeBUGS's {part} is a choice of the estimator here. Remove it "
                "and pass common=[...] to LatentTrait or BetaMPT."
            )
        elif is_name(part):
            raise unknown("parameter", part, known, rule.where)
        else:
            sides.append(_constant(part, link, rule.problem))
    return sides


def _constant(text: str, link: Link, problem: str) -> float:
    with contextlib.suppress(MPTError):
        size = constant_of(parse_equation(text.removeprefix("-"), problem))
        if size is not None and link.allows(value := 0 - size if text[0] == "-" else size):
            return value
    raise MPTError(f"{problem}: {quote(text)} is neither a parameter nor {link.words}.")
