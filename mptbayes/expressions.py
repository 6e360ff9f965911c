"""Users' arithmetic and conditions over named arrays. They are parsed, never run as code."""

import ast
import functools
import operator
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from mptbayes.errors import MPTError, quote, unknown

_MAX_LENGTH = 5_000
QUOTED = r""""[^"]*"|'[^']*'"""
# What follows a parameter's name in a cell of the design, as in D[young, age=70].
CELL = rf"""\[(?:{QUOTED}|[^\]"'])*\]"""
_PIECE = re.compile(
    rf"(?P<literal>{QUOTED}|[0-9]+\.?[0-9]*(?:[eE][-+]?[0-9]+)?|\.[0-9]+)"
    r"|(?P<keyword>(?:and|or|not|in)(?![\w.]))|(?P<sign>&&?|\|\|?|\^)"
    rf"|(?:`(?P<quoted>[^`]+)`|(?P<name>[^\W\d][\w.]*))(?:(?P<call>\s*\()|\s*(?P<cell>{CELL}))?"
)
_SIGNS = {"&": " and ", "|": " or ", "^": "**"}
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: np.multiply,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}


def _functions() -> dict[str, Callable[..., Any]]:
    from scipy import special

    return {
        "missing": _is_missing,
        "abs": lambda x: np.abs(x),
        "sqrt": lambda x: np.sqrt(x),
        "exp": lambda x: np.exp(x),
        "log": lambda x: np.log(x),
        "logit": lambda x: special.logit(x),
        "probit": lambda x: special.ndtri(x),
        "phi": lambda x: special.ndtr(x),
        "min": lambda *values: functools.reduce(np.minimum, values),
        "max": lambda *values: functools.reduce(np.maximum, values),
    }


@contextmanager
def _explained(expression: str) -> Iterator[None]:
    try:
        yield
    except MPTError:
        raise
    except (
        SyntaxError,
        TypeError,
        ValueError,
        KeyError,
        OverflowError,
        RecursionError,
        MemoryError,
    ):
        raise MPTError(
            f"Cannot evaluate {quote(expression, 200)}. Use names, numbers, 'text', + - * / ^, "
            "== != < <= > >=, in [...], and, or, not. Compare text with text and numbers with "
            "numbers, and put odd names in `backticks`."
        ) from None


def _name(piece: re.Match[str]) -> str | None:
    if piece["sign"] or piece["literal"] or piece["call"] or piece["keyword"]:
        return None
    return (piece["quoted"] or piece["name"]) + (piece["cell"] or "")


def parsed(expression: str) -> tuple[ast.expr, list[str]]:
    """The syntax tree, in which the name `_k` stands for entry k of the list."""
    if not isinstance(expression, str) or len(expression) > _MAX_LENGTH:
        raise MPTError(f"An expression must be text of at most {_MAX_LENGTH:,} characters.")
    names: list[str] = []

    def mask(piece: re.Match[str]) -> str:
        # Python's parser then never meets a name such as `lambda` or `success.1`.
        if (name := _name(piece)) is None:
            return _SIGNS[piece["sign"][0]] if piece["sign"] else piece[0]
        names.append(name)
        return f"_{len(names) - 1}"

    with _explained(expression):
        tree = ast.parse(_PIECE.sub(mask, " ".join(expression.splitlines())).strip(), mode="eval")
    if isinstance(tree.body, ast.Tuple | ast.List):
        raise MPTError(f"{quote(expression, 200)} has a stray comma. Write decimals with a point.")
    return tree.body, names


def evaluate(expression: str, lookup: Callable[[str], Any]) -> Any:
    """`lookup` gives the value of each name. Names with odd characters stand in `backticks`.

    A condition gives booleans. If a missing value leaves it undecided anywhere, it gives 0, 1 and
    NaN instead.
    """
    tree, names = parsed(expression)
    with _explained(expression), np.errstate(all="ignore"):
        return _value(tree, [lookup(name) for name in names])


def substituted(expression: str, texts: Mapping[str, str]) -> str:
    """With these texts in the place of those names."""
    return _PIECE.sub(lambda piece: texts.get(_name(piece) or "", piece[0]), expression)


def names_in(expression: str) -> list[str]:
    """The names that `evaluate` would look up. An expression that it cannot read is an error."""
    names: dict[str, float] = {}
    evaluate(expression, lambda name: names.setdefault(name, np.float64(0.5)))
    return list(names)


def lone_name(expression: str) -> bool:
    piece = _PIECE.fullmatch(expression.strip())
    return bool(piece and (piece["quoted"] or piece["name"]) and not piece["call"])


def _is_text(value: Any) -> bool:
    if isinstance(value, list):
        return any(map(_is_text, value))
    return np.asarray(value).dtype.kind in "OU"


def _is_missing(value: Any) -> Any:
    values = np.asarray(value)
    missing = values != values
    return missing | np.equal(values, np.array(None)) if values.dtype.kind == "O" else missing


def _condition(holds: Any, undecided: Any) -> Any:
    return np.where(undecided, np.nan, holds) if np.any(undecided) else holds


def _negation(condition: Any) -> Any:
    return _condition(np.logical_not(condition), _is_missing(condition))


def _any(conditions: list[Any]) -> Any:
    """As in R, one part that holds decides it, whatever is missing in the others."""
    missing = [_is_missing(part) for part in conditions]
    sure = [np.logical_and(part, ~gaps) for part, gaps in zip(conditions, missing, strict=True)]
    holds = functools.reduce(np.logical_or, sure)
    return _condition(holds, functools.reduce(np.logical_or, missing) & ~holds)


def _all(conditions: list[Any]) -> Any:
    if len(conditions) == 1:
        return conditions[0]
    return _negation(_any([_negation(part) for part in conditions]))


def _comparison(sign: ast.cmpop, left: Any, right: Any) -> Any:
    if isinstance(sign, ast.In | ast.NotIn):
        # ('old') is no list to Python, but it is one to its author.
        options = right if isinstance(right, list) else [right]
        found = _any([_comparison(ast.Eq(), left, option) for option in options])
        return found if isinstance(sign, ast.In) else _negation(found)
    if isinstance(left, list) or isinstance(right, list):
        raise TypeError  # a list would be compared with the participants one by one
    gaps = _is_missing(left), _is_missing(right)
    if _is_text(left):
        left, right = np.where(gaps[0], "", left), np.where(gaps[1], "", right)
    return _condition(_OPERATORS[type(sign)](left, right), gaps[0] | gaps[1])


def _value(node: ast.expr, variables: list[Any]) -> Any:
    def value(child: ast.expr) -> Any:
        return _value(child, variables)

    match node:
        case ast.Constant(value=str() as text):
            return text
        case ast.Constant(value=int() | float() as number):
            return np.float64(number)
        case ast.Name(id=name):
            return variables[int(name[1:])]
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [value(item) for item in items]
        case ast.UnaryOp(op=ast.Not(), operand=operand):
            return _negation(value(operand))
        case ast.UnaryOp(op=sign, operand=operand):
            return _OPERATORS[type(sign)](value(operand))
        case ast.BinOp(left=left, op=sign, right=right):
            return _OPERATORS[type(sign)](
                *(np.asarray(value(side), float) for side in (left, right))
            )
        case ast.BoolOp(op=sign, values=parts):
            return (_all if isinstance(sign, ast.And) else _any)([value(part) for part in parts])
        case ast.Compare(left=left, ops=signs, comparators=others):
            sides = [value(side) for side in (left, *others)]
            # subject == 7 on text ids would quietly match nobody.
            if len(set(map(_is_text, sides))) > 1:
                raise TypeError
            pairs = zip(signs, sides, sides[1:], strict=False)
            return _all([_comparison(*pair) for pair in pairs])
        case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]):
            if name not in (functions := _functions()):
                raise unknown("function", name, functions)
            return functions[name](*map(value, arguments))
    raise SyntaxError
