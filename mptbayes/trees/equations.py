"""Parse one equation into a sum of products of parameters and their complements."""

import math
import re
from collections.abc import Iterable
from decimal import Decimal
from typing import NamedTuple

from mptbayes import limits
from mptbayes.errors import MPTError, quote

NAME = r"[^\W\d][\w.]*"
_NUMBER = r"(?:[0-9]+[.,]?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
_TOKEN = re.compile(rf"{_NUMBER}|{NAME}|\*\*|\S")
_TYPOGRAPHY = str.maketrans(
    "\N{MINUS SIGN}\N{EN DASH}\N{MIDDLE DOT}\N{MULTIPLICATION SIGN}", "--**"
)


class Factor(NamedTuple):
    parameter: str
    complement: bool = False

    def __str__(self) -> str:
        return f"(1-{self.parameter})" if self.complement else self.parameter


class Product(NamedTuple):
    weight: float
    factors: tuple[Factor, ...] = ()

    def __str__(self) -> str:
        parts = [str(factor) for factor in self.factors]
        if self.weight != 1 or not parts:
            parts.append(format_number(self.weight))
        return "*".join(parts)


def format_number(value: float) -> str:
    """Write a constant in full and without an exponent, which other programs reject."""
    return f"{Decimal(repr(value)).normalize():f}"


def as_text(value: str | float) -> str:
    """A name or a number, as it can stand in a formula."""
    if isinstance(value, str):
        return value
    return format_number(value) if value >= 0 else f"({format_number(value)})"


def remainder(outcomes: Iterable[str | float]) -> str:
    """The factor that is left beside several outcomes of a node. Its name is its formula."""
    return f"(1-{'-'.join(sorted(map(as_text, outcomes)))})"


def outcomes_in(factor: str) -> list[str | float]:
    """Those beside a remainder. Other factors have none."""
    parts = factor[3:-1].split("-") if factor.startswith("(") else []
    return [part if is_name(part) else float(part) for part in parts]


def is_name(text: object) -> bool:
    return isinstance(text, str) and re.fullmatch(NAME, text) is not None


def parse_equation(text: str, where: str) -> list[Product]:
    return _Parser(text, where).parse()


class _Parser:
    """Recursive descent that multiplies out as it goes."""

    def __init__(self, text: str, where: str) -> None:
        self.text, self.where = text, where
        self.tokens = _TOKEN.findall(text.translate(_TYPOGRAPHY))[::-1]

    def parse(self) -> list[Product]:
        products = self.sum(depth=0)
        if self.tokens:
            raise self.error(f"expected *, + or the end before {quote(self.tokens[-1])}")
        if not all(math.isfinite(product.weight) for product in products):
            raise self.error("a number is too large")
        return products

    def error(self, problem: str) -> MPTError:
        return MPTError(
            f"{self.where}: {quote(self.text.strip())} is not an MPT polynomial: {problem}. "
            "Write sums of products of parameters, (1-a), (1-a-b) and constants."
        )

    def take(self, *options: str) -> str | None:
        return str(self.tokens.pop()) if self.tokens and self.tokens[-1] in options else None

    def sum(self, depth: int) -> list[Product]:
        limits.enforce(depth, limits.NESTING, "nested brackets", self.where)
        products = self.remainder() or self.product(depth)
        while operator := self.take("+", "-"):
            following = self.product(depth)
            if operator == "+":
                products += following
            else:
                products[-1:] = self.subtract(products[-1], following)
            limits.enforce(len(products), limits.BRANCHES, "branches", self.where)
        return products

    def remainder(self) -> list[Product]:
        """Take `1-a-b` or `1-(a+b)`, if that comes next."""
        ahead = self.tokens[: -4 * limits.OUTCOMES : -1] if self.tokens[-2:] == ["-", "1"] else []
        shape = "".join("x" if re.fullmatch(f"{NAME}|{_NUMBER}", t) else t[0] for t in ahead)
        if not (found := re.match(r"x(?:(?:-x){2,}|-\(x(?:\+x)+\))(?=$|[+)])", shape)):
            return []
        parts = [ahead[k] for k in range(1, found.end()) if shape[k] == "x"]
        if not any(map(is_name, parts)):
            return []
        del self.tokens[-found.end() :]
        outcomes = (part if is_name(part) else float(part.replace(",", ".")) for part in parts)
        return [Product(1.0, (Factor(remainder(outcomes)),))]

    def subtract(self, left: Product, right: list[Product]) -> list[Product]:
        weight, factors = right[0]
        if left.factors or len(right) > 1:
            raise self.error("only one product can be subtracted, and only from a number")
        if weight > left.weight:
            raise self.error("the difference can be negative")
        # 1 - a*b is the chance that a fails, or that a succeeds and b fails.
        failures = [
            Product(weight, (*factors[:index], Factor(name, not complement)))
            for index, (name, complement) in enumerate(factors)
        ]
        rest = left.weight - weight
        return failures if failures and rest == 0 else [Product(rest), *failures]

    def product(self, depth: int) -> list[Product]:
        products = self.power(depth)
        while operator := self.take("*", "/"):
            following = self.power(depth)
            if operator == "/":
                divisor = constant_of(following)
                if not divisor:
                    raise self.error("it divides by a parameter or by zero")
                following = [Product(1 / divisor)]
            products = self.multiply(products, following)
        return products

    def multiply(self, left: list[Product], right: list[Product]) -> list[Product]:
        limits.enforce(len(left) * len(right), limits.BRANCHES, "branches", self.where)
        longest = sum(max(len(product.factors) for product in side) for side in (left, right))
        limits.enforce(longest, limits.FACTORS_IN_BRANCH, "factors in a branch", self.where)
        return [Product(a.weight * b.weight, a.factors + b.factors) for a in left for b in right]

    def power(self, depth: int) -> list[Product]:
        base = self.atom(depth)
        if not self.take("^", "**"):
            return base
        exponent = constant_of(self.atom(depth))
        if exponent is None or not exponent.is_integer():
            raise self.error("an exponent is not a whole number")
        limits.enforce(exponent, limits.EXPONENT, "as an exponent", self.where)
        products = [Product(1.0)]
        for _ in range(int(exponent)):
            products = self.multiply(products, base)
        return products

    def atom(self, depth: int) -> list[Product]:
        if not self.tokens:
            raise self.error("it ends too early")
        token = self.tokens.pop()
        if token == "(":
            products = self.sum(depth + 1)
            if not self.take(")"):
                raise self.error("a bracket is not closed, or a * is missing")
            constant = constant_of(products)
            return products if constant is None else [Product(constant)]
        if re.fullmatch(_NUMBER, token):
            return [Product(float(token.replace(",", ".")))]
        if not is_name(token):
            raise self.error(f"{quote(token)} is neither a parameter nor a number")
        if self.take("("):
            raise self.error(f"{quote(token)} is used as a function, or a * is missing after it")
        return [Product(1.0, (Factor(token),))]


def constant_of(products: list[Product]) -> float | None:
    if any(product.factors for product in products):
        return None
    return sum(product.weight for product in products)
