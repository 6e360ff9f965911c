"""The equations of `mptspec` in R's package mpt, with or without the call around them."""

import contextlib
import math
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from mptbayes.errors import MPTError, quote, unknown
from mptbayes.formats.files import numbered_lines, without_comment
from mptbayes.trees.equations import NAME, Product, is_name, outcomes_in, parse_equation
from mptbayes.trees.forest import Branch, Forest
from mptbayes.trees.planting import plant
from mptbayes.trees.restrictions import Rule, restrict

CALL = re.compile(r"\bmptspec\s*\(")
NAMED = re.compile(r"""\s*["'`]?([\w.]+)["'`]?[ \t]*=""")

_OPTIONS = (".restr", ".replicates")
_SYMBOL = re.compile(rf"(?<![\w.]){NAME}")

type Argument = tuple[int, str, str]


def parse_mptspec(text: str, source: str, rules: Sequence[Rule] = ()) -> Forest:
    """A category named x.y.z is in tree x. Categories without names are numbered."""
    code = "\n".join(without_comment(line) for _, line in numbered_lines(text))
    calls = list(CALL.finditer(code))
    if len(calls) > 1:
        raise MPTError(f"{source} calls mptspec {len(calls)} times. Keep one model in a file.")
    arguments, substitutions = list[Argument](), list[tuple[str, str, str]]()
    for line, name, value in _arguments(code, calls[0].end() if calls else 0, source):
        where = f"{source}, line {line}"
        if name == ".restr" and (start := re.match(r"list\s*\(", value)):
            parts = _arguments(value, start.end(), source)
            substitutions += [(left, right, where) for _, left, right in parts]
        elif name in _OPTIONS or value.startswith(("'", '"')):
            raise MPTError(
                f"{where}: {quote(name or value)} cannot be read. Write the equations out (R prints"
                " them), and make replicates with model.for_conditions."
            )
        else:
            arguments.append((line, name, value))
    arguments, own_rules = _apply_substitutions(arguments, substitutions)
    equations = [
        (line, name, parse_equation(value, f"{source}, line {line}"))
        for line, name, value in arguments
    ]

    def build_forest(get_tree: Callable[[str], str]) -> Forest:
        restricted = partial(restrict, rules=[*own_rules, *rules])
        return plant(_branches(equations, get_tree), source, restricted)

    try:
        return build_forest(lambda name: name.partition(".")[0] if "." in name else "")
    except MPTError:
        # R's mpt() also takes the trees as treeid=, so names need not follow the convention.
        for get_tree in (lambda name: name.rpartition(".")[0], lambda name: ""):
            with contextlib.suppress(MPTError):
                return build_forest(get_tree)
        raise


def _apply_substitutions(
    arguments: list[Argument], substitutions: list[tuple[str, str, str]]
) -> tuple[list[Argument], list[Rule]]:
    """R substitutes `.restr` simultaneously, so `a = b, b = 0.5` leaves a free parameter b.

    Return the equations and the remaining restrictions. Entries stay restrictions where that is
    equivalent, since the replaced names then still select their parameters.
    """
    parameters = dict.fromkeys(name for *_, text in arguments for name in _SYMBOL.findall(text))
    replacements = {left: right for left, right, _ in substitutions}
    used = [name for right in replacements.values() for name in _SYMBOL.findall(right)]
    is_renaming = any(
        is_name(right) and right not in parameters and used.count(right) == 1
        for right in replacements.values()
    )
    if not is_renaming and replacements.keys().isdisjoint(used):
        return arguments, [Rule(f"{left} = {right}", where) for left, right, where in substitutions]
    for left, _, where in substitutions:
        if left not in parameters:
            raise unknown("parameter", left, parameters, where)

    def replace_symbol(symbol: re.Match[str]) -> str:
        return f"({replacements[symbol[0]]})" if symbol[0] in replacements else symbol[0]

    return [(line, name, _SYMBOL.sub(replace_symbol, text)) for line, name, text in arguments], []


def _arguments(code: str, start: int, source: str) -> Iterator[Argument]:
    """(line, name, value), up to the end of the text or of the call that `start` is in."""
    depth, in_call = 0, start > 0
    for mark in re.compile(r"[(),\n]|\Z").finditer(code, start):
        depth += (mark[0] == "(") - (mark[0] == ")")
        is_last = not mark[0] or (depth < 0 and in_call)
        ends = mark[0] == "," or (mark[0] == "\n" and NAMED.match(code, mark.end()))
        if not is_last and (depth or not ends):
            continue
        if (part := code[start : mark.start()]).strip():
            line = code.count("\n", 0, mark.start() - len(part.lstrip())) + 1
            named = NAMED.match(part)
            name, value = (named[1], part[named.end() :]) if named else ("", part)
            yield line, name, " ".join(value.split())
        if is_last:
            if in_call and not mark[0]:
                raise MPTError(f"{source}: a bracket is not closed. Add the missing ).")
            return
        start = mark.end()


def _branches(
    equations: list[tuple[int, str, list[Product]]], get_tree: Callable[[str], str]
) -> Iterator[tuple[int, Branch]]:
    """Where names do not say so, a tree ends when its probabilities have reached 1."""
    rng, point = np.random.default_rng(0), dict[str, float]()
    tree, total = 1, 0.0

    def value(factor: str | float) -> float:
        if not isinstance(factor, str):
            return factor
        if outcomes := outcomes_in(factor):
            return 1 - sum(map(value, outcomes))
        return point.setdefault(factor, rng.uniform(0.25, 0.75))

    for position, (line, name, products) in enumerate(equations, start=1):
        prefix = get_tree(name)
        for product in products:
            yield line, Branch(prefix or str(tree), name or str(position), product)
            total += product.weight * math.prod(
                1 - value(parameter) if complement else value(parameter)
                for parameter, complement in product.factors
            )
        if abs(total - 1) < 1e-9:
            tree, total = tree + 1, 0.0
