"""Parse formulas such as `D + d ~ age * condition + (1 | item)`."""

import itertools
import re
from typing import Any, NamedTuple

from mptbayes.errors import MPTError, quote
from mptbayes.trees.forest import Forest

_MAX_TERMS = 200
PARTICIPANT = "participant"

# The variables that a term multiplies. The intercept has none.
type Interaction = tuple[str, ...]
type Varying = tuple[tuple[str, Interaction], ...]


class Formula(NamedTuple):
    """One parameter's predictors. `varying` pairs a grouping column with what varies over it.

    If `closed`, as by `g ~ 1`, it takes no predictors from other parameters' formulas.
    `uncorrelated` are those of `varying` that stand before `||`.
    """

    parameter: str
    fixed: tuple[Interaction, ...] = ()
    varying: Varying = ()
    closed: bool = False
    uncorrelated: Varying = ()

    @property
    def by_participant(self) -> list[Interaction]:
        return [term for column, term in self.varying if column == PARTICIPANT]

    @property
    def predictors(self) -> list[str]:
        terms = (*self.by_participant, *self.fixed, *(term for _, term in self.varying))
        return list(dict.fromkeys(itertools.chain(*terms)))

    def __str__(self) -> str:
        def written(*term: str) -> str:
            names = (name if name.isidentifier() else f"`{name}`" for name in term)
            return ":".join(names) or "1"

        terms = [written(*term) for term in self.fixed]
        brackets: dict[str, list[str]] = {}
        for column, term in self.varying:
            bars = "||" if (column, term) in self.uncorrelated else "|"
            brackets.setdefault(f"{bars} {written(column)}", []).append(written(*term))
        terms += [f"({' + '.join(own)} {ending})" for ending, own in brackets.items()]
        return f"{self.parameter} ~ {' + '.join(terms) or 1}"


def targets(text: str) -> list[str]:
    """The names on the left of a formula."""
    return re.findall(r"[^\s+,]+", text.partition("~")[0])


def parse_formulas(texts: tuple[str, ...], forest: Forest) -> tuple[Formula, ...]:
    formulas: dict[str, Formula] = {}
    for text in texts:
        where = f"The formula {quote(text)}"
        names, (_, tilde, right) = targets(text), text.partition("~")
        if not (tilde and names and right.strip()):
            raise MPTError(f"{where} needs parameters, ~ and predictors, as in 'D + d ~ age'.")
        fixed, varying, uncorrelated = _terms(right, where)
        for parameter in dict.fromkeys(forest.resolve(name, where) for name in names):
            earlier = formulas.get(parameter, Formula(parameter))
            formulas[parameter] = Formula(
                parameter,
                distinct(earlier.fixed + fixed),
                tuple(dict.fromkeys(earlier.varying + varying)),
                earlier.closed or not (fixed or varying),
                tuple(dict.fromkeys(earlier.uncorrelated + uncorrelated)),
            )
    return tuple(formulas.values())


def distinct(terms: tuple[Interaction, ...]) -> tuple[Interaction, ...]:
    return tuple({frozenset(term): term for term in reversed(terms)}.values())[::-1]


def _terms(text: str, where: str) -> tuple[tuple[Interaction, ...], Varying, Varying]:
    from formulae import model_description

    bare = re.sub(r"`[^`]*`", "x", text)
    advice = (
        f"{where} cannot be read. Use column names with +, * and :, and terms like (1 | item) or "
        "(1 + condition | participant). Transform a predictor in the table, not in the formula."
    )
    if re.search(r"[\w.)]\s+[\w.(]|\)[\w.(]", bare.strip()):
        raise MPTError(f"{where} has two terms side by side. Put + between them.")
    depths = list(itertools.accumulate((sign == "(") - (sign == ")") for sign in bare))
    if min(depths) < 0 or depths[-1]:
        raise MPTError(f"{where} has a bracket without its partner. Add or remove one.")
    # Calls, powers and removals never reach the library, which would look names up and run them.
    if (
        re.search(r"[^\w\s.+*:|()]|\*\*|[\w.]\s*\(|(?<![\w.])0", bare)
        or 2 ** bare.count("*") > _MAX_TERMS
    ):
        raise MPTError(advice)
    try:
        # The library knows no ||, so the bars become part of the column's name.
        description = model_description(
            re.sub(r"\|\|\s*(?:`([^`]*)`|([\w.]+))", r"| `||\1\2`", text)
        )
        fixed = tuple(term for term in map(_variables, description.common_terms) if term)
        varying, uncorrelated = [], []
        for term in description.group_terms:
            (column,) = _variables(term.factor)
            varying.append((column.removeprefix("||"), _variables(term.expr)))
            uncorrelated += varying[-1:] * column.startswith("||")
    except Exception as error:
        raise MPTError(advice) from error
    return fixed, tuple(varying), tuple(uncorrelated)


def _variables(term: Any) -> Interaction:
    return tuple(str(component.name) for component in getattr(term, "components", ()))
