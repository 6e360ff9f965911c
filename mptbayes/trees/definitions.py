"""The nodes of a model that are formulas or distributions, and the scales of their parameters."""

import ast
from collections.abc import Collection, Iterator
from typing import NamedTuple

from mptbayes.expressions import parsed
from mptbayes.trees.distributions import Argument, Call, Distribution, as_call
from mptbayes.trees.links import Link, Unit, link_of


class Node(NamedTuple):
    """A factor of branches whose probability is the formula `text`, or their distribution."""

    name: str
    text: str


class Role(NamedTuple):
    """A parameter is a term of this argument of a distribution: the first, if it `leads`."""

    distribution: Distribution
    place: int
    leads: bool

    @property
    def argument(self) -> Argument:
        return self.distribution.arguments[self.place]


class Definitions(NamedTuple):
    """`links` has the kind of each parameter that is no probability.

    `unit` is that of the outcome, once the model has met data.
    """

    nodes: tuple[Node, ...] = ()
    links: tuple[tuple[str, str], ...] = ()
    columns: tuple[str, ...] = ()
    unit: Unit = "s"

    @property
    def scales(self) -> dict[str, Link]:
        return {name: link_of(kind, self.unit) for name, kind in self.links}

    @property
    def distributions(self) -> dict[str, Call]:
        return {name: call for name, text in self.nodes if (call := as_call(text))}

    @property
    def formulas(self) -> dict[str, str]:
        return {name: text for name, text in self.nodes if not as_call(text)}

    def roles(self, plain: Collection[str] = ()) -> dict[str, Role]:
        """Of the names that have an argument's unit: m and s in `m + 2 * k * s`, if k is `plain`.

        Standing alone in one argument decides what a name is in the others.
        """
        found: dict[str, Role] = {}
        arguments = [
            (parsed(text), call.distribution, call.distribution.argument(place))
            for call in self.distributions.values()
            for place, text in enumerate(call.arguments)
        ]
        for (tree, names), *argument in sorted(arguments, key=lambda own: len(own[0][1])):
            for k, name in enumerate(_terms(tree, names, found, {*plain, *self.columns})):
                found.setdefault(name, Role(*argument, k == 0))  # type: ignore[arg-type, call-arg]
        return found

    def with_units(self, new: Collection[str], plain: Collection[str]) -> Definitions:
        """The `new` parameters of distributions get the unit of their argument.

        One that has no link yet is positive, unless it is added to a location.
        """
        links, roles = dict(self.links), self.roles(plain)
        for name in new:
            role = roles.get(name)
            either_sign = role and role.argument.location and not role.leads
            signed = either_sign or (role and role.argument.kind == "signed time")
            sign = links.get(name, "real" if signed else "positive")
            if role and role.argument.kind == "log time":
                links[name] = "log time" if role.leads else links.get(name, "real")
            elif role and role.argument.kind != "positive":
                links[name] = "signed time" if sign == "real" else "time"
            else:
                links[name] = sign
        return self._replace(links=tuple(links.items()))


def _terms(
    tree: ast.expr, names: list[str], known: Collection[str], plain: Collection[str]
) -> Iterator[str]:
    """One name of each product: that whose role is `known`, or else the first."""

    def inside(part: ast.expr) -> list[str]:
        return list(_terms(part, names, known, plain))

    match tree:
        case ast.Name(id=name) if names[int(name[1:])] not in plain:
            yield names[int(name[1:])]
        case ast.BinOp(left=left, op=ast.Add() | ast.Sub(), right=right):
            yield from inside(left) + inside(right)
        case ast.BinOp(left=left, op=ast.Mult(), right=right):
            sides = inside(left), inside(right)
            yield from max(sides, key=lambda own: (any(n in known for n in own), bool(own)))
        case ast.BinOp(left=part, op=ast.Div()) | ast.UnaryOp(operand=part):
            yield from inside(part)
        case ast.Call(func=ast.Name(id="min" | "max" | "abs"), args=parts):
            yield from (name for part in parts for name in inside(part))
