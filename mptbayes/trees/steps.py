"""Compile the formulas of nodes into steps, each of which fills one slot of a `Program`."""

import ast
import functools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from mptbayes.errors import MPTError, quote
from mptbayes.expressions import parsed
from mptbayes.trees.distributions import DISTRIBUTIONS
from mptbayes.trees.links import Link

# PROBIT takes a probability and its complement. Other steps with one argument repeat it.
CONSTANT, ADD, SUBTRACT, MULTIPLY, DIVIDE, MINIMUM, MAXIMUM, EXP, LOG, PHI, PROBIT = range(11)
# These keep values and their first two derivatives finite. The first ends probits at ±7.9.
SMALLEST_TAIL, SMALLEST_IN_LOG, LARGEST_IN_EXP = 1e-15, 1e-100, 100.0
_SIGNS = {ast.Add: ADD, ast.Sub: SUBTRACT, ast.Mult: MULTIPLY, ast.Div: DIVIDE}
_MOST_MULTIPLIED = 8

type Operations = Mapping[int, Callable[[Any, Any], Any]]


class Steps:
    """Slots are numbered as in `Program`. `links` has the parameters that are no probabilities."""

    def __init__(self, parameters: Sequence[str], links: Mapping[str, Link]) -> None:
        self._places, self._links = {name: k for k, name in enumerate(parameters)}, links
        self.slots: dict[tuple[int, int, int, float], int] = {}

    def _step(self, operation: int, a: int, b: int | None = None, constant: float = 0.0) -> int:
        free = 2 * len(self._places) + 1 + len(self.slots)
        return self.slots.setdefault((operation, a, a if b is None else b, constant), free)

    def _number(self, value: float) -> int:
        return self._step(CONSTANT, 2 * len(self._places), constant=float(value))

    def _minus(self, number: float, slot: int) -> int:
        return self._step(SUBTRACT, self._number(number), slot)

    def _parameter(self, name: str) -> int:
        if name not in self._links:
            return self._places[name]
        link, place = self._links[name], self._places[name]
        slot = self._step(PROBIT, place, len(self._places) + place)
        slot = self._step(EXP, slot) if link.scale == "log" else slot
        slot = slot if link.factor == 1 else self._step(MULTIPLY, slot, self._number(link.factor))
        return self._step(ADD, slot, self._number(link.offset)) if link.offset else slot

    def node(self, text: str, complement: bool) -> int:
        """The slot of a formula's value, or of 1 minus that."""
        tree, names = parsed(text)
        walk = functools.partial(self._walk, text, names)
        match tree:
            case ast.Call(func=ast.Name(id=name)) if name in DISTRIBUTIONS:
                return 2 * len(self._places)
            case _ if not complement:
                return walk(tree)
            case ast.Call(func=ast.Name(id="phi"), args=[argument]):
                return self._step(PHI, self._minus(0, walk(argument)))
        return self._step(MAXIMUM, self._minus(1, walk(tree)), self._number(0))

    def _walk(self, text: str, names: list[str], tree: ast.expr) -> int:
        walk = functools.partial(self._walk, text, names)
        match tree:
            case ast.Constant(value=int() | float() as number):
                return self._number(number)
            case ast.Name(id=name):
                return self._parameter(names[int(name[1:])])
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return self._minus(0, walk(operand))
            case ast.BinOp(left=left, op=ast.Pow(), right=ast.Constant(value=int() as times)) if (
                0 < times <= _MOST_MULTIPLIED
            ):
                return self._folded(MULTIPLY, [walk(left)] * times)
            case ast.BinOp(left=left, op=ast.Pow(), right=right):
                return self._power(walk(left), walk(right))
            case ast.BinOp(left=left, op=sign, right=right) if type(sign) in _SIGNS:
                return self._step(_SIGNS[type(sign)], walk(left), walk(right))
            case ast.Call(func=ast.Name(id="min" | "max" as name), args=[_, _, *_], keywords=[]):
                return self._folded(MINIMUM if name == "min" else MAXIMUM, [*map(walk, tree.args)])
            case ast.Call(func=ast.Name(id=name), args=[argument], keywords=[]):
                if (slot := self._function(name, walk(argument))) is not None:
                    return slot
        raise MPTError(
            f"{quote(text, 200)} is no formula for a node. Use names, numbers, + - * / ^, and the"
            " functions exp, log, sqrt, abs, phi, probit, logit, min and max."
        )

    def _folded(self, operation: int, slots: list[int]) -> int:
        return functools.reduce(functools.partial(self._step, operation), slots)

    def _power(self, base: int, exponent: int) -> int:
        return self._step(EXP, self._step(MULTIPLY, exponent, self._step(LOG, base)))

    def _function(self, name: str, x: int) -> int | None:
        match name:
            case "exp" | "log" | "phi":
                return self._step({"exp": EXP, "log": LOG, "phi": PHI}[name], x)
            case "sqrt":
                return self._power(x, self._number(0.5))
            case "abs":
                return self._step(MAXIMUM, x, self._minus(0, x))
            case "probit":
                return self._step(PROBIT, x, self._minus(1, x))
            case "logit":
                return self._step(SUBTRACT, self._step(LOG, x), self._step(LOG, self._minus(1, x)))
        return None


def _with_slope(x: Any, value: Any, slope: Any) -> Any:
    """Carry a complex step through a function that takes only real numbers."""
    return value + 1j * x.imag * slope if np.iscomplexobj(x) else value


def _bell(x: Any) -> Any:
    return np.exp(-(x**2) / 2) / math.sqrt(2 * math.pi)


def _exp(x: Any, _: Any) -> Any:
    value = np.exp(np.minimum(x.real, LARGEST_IN_EXP))
    return _with_slope(x, value, value)


def _log(x: Any, _: Any) -> Any:
    kept = np.where(abs(x.real) < SMALLEST_IN_LOG, SMALLEST_IN_LOG, x.real)
    return _with_slope(x, np.log(kept), 1 / kept)


def _phi(x: Any, _: Any) -> Any:
    from scipy.special import ndtr

    return _with_slope(x, ndtr(x.real), _bell(x.real))


def _probit(x: Any, complement: Any) -> Any:
    from scipy.special import ndtri

    lower = ndtri(np.maximum(np.minimum(x.real, complement.real), SMALLEST_TAIL))
    return _with_slope(x, np.where(x.real < complement.real, lower, -lower), 1 / _bell(lower))


ARITHMETIC: Operations = {
    ADD: operator.add,
    SUBTRACT: operator.sub,
    MULTIPLY: operator.mul,
    DIVIDE: operator.truediv,
}
ON_ARRAYS: Operations = {
    **ARITHMETIC,
    MINIMUM: lambda a, b: np.where(a.real < b.real, a, b),
    MAXIMUM: lambda a, b: np.where(b.real < a.real, a, b),
    EXP: _exp,
    LOG: _log,
    PHI: _phi,
    PROBIT: _probit,
}
