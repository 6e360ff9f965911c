"""Hypotheses about the population, such as `D[young] > D[old]`, and expressions of cells."""

import itertools
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from mptbayes.errors import MPTError, quote
from mptbayes.expressions import CELL, QUOTED, evaluate, lone_name, names_in
from mptbayes.hypotheses.cells import Cell, Factors, Values
from mptbayes.hypotheses.constraints import Constraints, independent_rows, linearised
from mptbayes.hypotheses.splits import require_determined
from mptbayes.trees.program import Floats

type Function = Callable[[Values], Floats]
type Hypotheses = str | Sequence[str]

_EXAMPLE = "as in 'D[young] > D[old]', 'g = 0.5' or '0.45 < g < 0.55'"
_POINTS = 4000
RELATIVE_NOTE = (
    "The parameters of time bins refer to each participant's own bounds, so they are not compared"
    " between participants. For that, use bin_times(..., bounds='common')."
)


@dataclass(frozen=True)
class Expression:
    """A function of cells. `term` is the cell or the number that it is, if it is no more."""

    text: str
    cells: dict[str, Cell]
    term: Cell | float | None

    @classmethod
    def of(cls, factors: Factors, text: str, group: int = 0) -> Expression:
        own = cls.side(factors, text, group)
        _validate_cells(factors, text, own.cells.values(), own)
        return own

    @classmethod
    def side(cls, factors: Factors, text: str, group: int) -> Expression:
        """Of a comparison, which the data may determine though they do not determine its sides."""
        cells = {name: factors.read(name, group) for name in names_in(text)}
        if not cells and np.asarray(value := evaluate(text, cells.get)).dtype.kind == "f":
            return cls(text, cells, float(value))
        if (total := _find_total(factors, text, cells)) is not None:
            return cls(text, {text: total}, total)
        return cls(text, cells, next(iter(cells.values())) if lone_name(text) else None)

    def __call__(self, values: Values, /) -> Floats:
        if isinstance(self.term, Cell):
            return np.asarray(values.of(self.term))
        return np.asarray(evaluate(self.text, lambda name: values.of(self.cells[name])))


def _find_total(factors: Factors, text: str, cells: Mapping[str, Cell]) -> Cell | None:
    """Return the cell of a total of process times, if `text` is the sum of its parts."""
    if sorted(part.strip() for part in _split(text, r"\+")[::2]) != sorted(cells):
        return None
    names = sorted(name for cell in cells.values() for name in cell.copies)
    first, *others = {cell._replace(copies=()) for cell in cells.values()}
    if others or len(first.groups) > 1 or len(names) > len(cells):
        return None
    for total in factors.forest.splits.totals:
        if len(names) > 1 and sorted(total.split(" + ")) == names:
            return first._replace(copies=(total,), is_total=True)
    return None


def groups_of(factors: Factors, texts: Iterable[str]) -> list[tuple[int, str | None]]:
    """The groups that get a row each in a table of expressions. Cells mean the same in all."""
    plain = any("[" not in name for text in texts for name in names_in(text))
    return list(enumerate(factors.groups)) if plain else [(0, None)]


class Comparison(NamedTuple):
    """It holds where `margin` is 0, or for an inequality positive.

    `difference` is the left side minus the right. `terms` are the greater and the lesser side, if
    both are cells or numbers. `source` is the hypothesis that it is a part of.
    """

    text: str
    equality: bool
    margin: Function
    difference: Function
    terms: tuple[Cell | float, Cell | float] | None = None
    source: str = ""

    @property
    def on_bound(self) -> bool:
        """Whether it says that a process is absent, or certain."""
        match self.terms:
            case Cell(link=link), float() as number if self.equality:
                return number in (link.lowest, link.highest)
        return False

    def reversed(self) -> Comparison:
        terms = self.terms and (self.terms[1], self.terms[0])
        return self._replace(margin=lambda values: -self.margin(values), terms=terms)


@dataclass(frozen=True, eq=False)
class Claim:
    """`written` is what the user said. Of that, `tested` is what does not follow from the rest or
    from the model, equalities first, and `on_bounds` puts cells at 0 or 1.
    """

    factors: Factors
    written: tuple[Comparison, ...]
    tested: tuple[Comparison, ...]
    on_bounds: tuple[Comparison, ...] = ()

    @property
    def n_equalities(self) -> int:
        return sum(one.equality for one in self.tested)

    @property
    def ordinal(self) -> bool:
        return not (self.n_equalities or self.on_bounds)

    def constraints(self, values_at: Callable[[Floats], Values]) -> Constraints:
        def margins(points: Floats) -> Floats:
            return stack_margins(self.tested, values_at(points))

        return Constraints(margins, self.n_equalities)

    def __str__(self) -> str:
        return " and ".join(one.text for one in self.written)


def stack_margins(comparisons: Iterable[Comparison], values: Values) -> Floats:
    return np.stack([one.margin(values) for one in comparisons], axis=-1).astype(float)


def find_cells(factors: Factors, comparisons: Iterable[Comparison]) -> list[Cell]:
    """Return the cells on which the comparisons' margins depend."""
    cells, values = dict[Cell, None](), factors.at(factors.anywhere(1))

    def record(cell: Cell) -> Floats:
        cells[cell] = None
        return values.of(cell)

    stack_margins(comparisons, Values(record, has_totals=True))
    return list(cells)


def compares_relative_cells(factors: Factors, cells: Iterable[Cell]) -> bool:
    """Whether cells that refer to each participant's own time bins belong to other participants."""
    populations = {
        (cell.groups, *(pair for pair in cell.setting if pair[0] in factors.between))
        for cell in cells
        if factors.is_participant_relative(cell)
    }
    return len(populations) > 1


def _validate_cells(
    factors: Factors, text: str, cells: Collection[Cell], function: Function
) -> None:
    require_determined(factors.forest, text, cells, function)
    if compares_relative_cells(factors, cells):
        raise MPTError(f"{quote(text, 200)} cannot be answered. {RELATIVE_NOTE}")


def reduced(factors: Factors, comparisons: Sequence[Comparison]) -> Claim:
    """Nothing is left to test of a claim that the model makes itself."""
    points = factors.anywhere(_POINTS * any(not one.equality for one in comparisons) + 1)
    equalities = [one for one in comparisons if one.equality and not one.on_bound]
    tested, values = [], factors.at(points)
    if equalities:
        slopes = linearised(lambda x: stack_margins(equalities, factors.at(x)), points[0] / 5)[1]
        tested = [equalities[k] for k in independent_rows(slopes)]
    point = points[0] / 5
    if tested:
        own = Constraints(lambda x: stack_margins(tested, factors.at(x)), len(tested))
        point = own.nearest(point, np.eye(len(point)))[0]
    impossible = [one for one in equalities if not abs(one.margin(factors.at(point))) < 1e-4]
    for one in comparisons:
        if not one.equality:
            holds = one.margin(values) > 0
            impossible += [one] * (not holds.any())
            tested += [one] * (not holds.all())
    if impossible:
        raise MPTError(
            f"{quote(impossible[0].text, 200)} cannot hold, given the model and the rest of the"
            " hypothesis. Check it, or test it in a fit without the restriction that rules it out."
        )
    on_bounds = [one for one in comparisons if one.on_bound and np.ptp(_on_bound(one, factors))]
    return Claim(factors, tuple(comparisons), tuple(tested), tuple(on_bounds))


def _on_bound(comparison: Comparison, factors: Factors) -> Floats:
    return comparison.difference(factors.at(factors.anywhere(2)))


def as_texts(hypotheses: Iterable[Hypotheses]) -> list[str]:
    texts: list[Any] = [
        t for one in hypotheses for t in (one if isinstance(one, list | tuple) else [one])
    ]
    if not texts or not all(isinstance(text, str) for text in texts):
        raise MPTError(f"Give a hypothesis as text, {_EXAMPLE}.")
    return texts


def parse_claim(factors: Factors, hypotheses: Iterable[Hypotheses]) -> Claim:
    """All of the hypotheses at once. One with a bare name holds in each group."""
    comparisons = [
        comparison
        for text in as_texts(hypotheses)
        for chain in _split(text, r";|\n|&&?|\band\b")[::2]
        if chain.strip()
        for comparison in _comparisons(factors, chain)
    ]
    if not comparisons:
        raise MPTError(f"The hypothesis is empty. Write one, {_EXAMPLE}.")
    claim = reduced(factors, comparisons)
    if not (claim.tested or claim.on_bounds):
        raise MPTError(
            f"{quote(claim, 200)} is settled by the model, whatever the data. To ask whether a"
            " process d is absent, test 'd = 0'."
        )
    return claim


def _split(text: str, sign: str) -> list[str]:
    """The parts and the signs between them, where these stand outside cells and quotes."""
    parts, start = [], 0
    for found in re.finditer(rf"{CELL}|{QUOTED}|`[^`]*`|({sign})", text):
        if found[1]:
            parts += [text[start : found.start()], found[1]]
            start = found.end()
    return [*parts, text[start:]]


def _comparisons(factors: Factors, chain: str) -> Iterator[Comparison]:
    parts = [part.strip() for part in _split(chain, r"[<>=!]=?|[≤≥≠]|\|\|?|\b(?:or|not)\b")]
    texts, signs = parts[::2], [{"≤": "<", "≥": ">"}.get(sign, sign[0]) for sign in parts[1::2]]
    if set(signs) & set("!≠"):
        raise MPTError(f"{quote(chain, 200)}: test the equality, whose opposite this is.")
    if not signs or not all(texts) or not set(signs) <= set("<>="):
        raise MPTError(f"{quote(chain, 200)} is no hypothesis. Compare two sides, {_EXAMPLE}.")
    bare = len(factors.groups) > 1 and any(
        factors.is_bare(name) for text in texts for name in names_in(text)
    )
    for group, name in enumerate(factors.groups if bare else [None]):
        sides = [Expression.side(factors, text, group) for text in texts]
        pairs = list(itertools.pairwise(sides))
        numbers = [side for side in sides if not side.cells]
        if numbers and set(signs) == {"="}:
            pairs = [(side, numbers[0]) for side in sides if side is not numbers[0]]
        for (left, right), sign in zip(pairs, signs, strict=True):
            text = f"{left.text} {sign} {right.text}{'' if name is None else f' in {name}'}"
            one, cells = _comparison(text, left, sign, right), (left.cells | right.cells).values()
            _validate_cells(factors, text, cells, one.difference)
            yield one._replace(source=chain)


def _comparison(text: str, left: Expression, sign: str, right: Expression) -> Comparison:
    if not (left.cells or right.cells):
        raise MPTError(f"{quote(text)} names no parameter. Write it {_EXAMPLE}.")
    greater, lesser = (right, left) if sign == "<" else (left, right)

    def difference(values: Values) -> Floats:
        return np.asarray(np.subtract(left(values), right(values), dtype=float))

    def as_written(values: Values) -> Floats:
        return -difference(values) if sign == "<" else difference(values)

    link, *other_links = {cell.link for side in (left, right) for cell in side.cells.values()}
    if other_links:
        return Comparison(text, sign == "=", as_written, difference)
    terms = greater.term, lesser.term
    if None in terms:
        cells = list(dict.fromkeys((left.cells | right.cells).values()))
        terms = _find_simple_terms(as_written, cells, sign == "=")
    first, second = terms
    if first is None or second is None:
        return Comparison(text, sign == "=", as_written, difference)

    def on_probit_scale(values: Values) -> Floats:
        minuend, subtrahend = (
            values.probit(term) if isinstance(term, Cell) else link.inverse(term)
            for term in (first, second)
        )
        return np.asarray(minuend - subtrahend)

    numbers = [term for term in (first, second) if isinstance(term, float)]
    inside = all(link.lowest < number < link.highest for number in numbers)
    margin = on_probit_scale if inside else as_written
    return Comparison(text, sign == "=", margin, difference, (first, second))


def _find_simple_terms(
    margin: Function, cells: Sequence[Cell], is_equality: bool
) -> tuple[Cell | float | None, Cell | float | None]:
    """Return the greater and the lesser side, if the margin only compares two cells, or a cell with
    a number. Every estimator then treats a / b = 1 as it does a = b.
    """
    from scipy.optimize import brentq

    def evaluate_at(*probits: Any) -> Floats:
        def get_value(cell: Cell) -> Floats:
            return np.asarray(cell.link.value(probits[cells.index(cell)]))

        return margin(Values(get_value, has_totals=True))

    grid = np.linspace(-5.01, 4.99, 41)
    if len(cells) == 2:
        first, second = np.meshgrid(grid, grid + 0.11)
        signs = np.unique(np.sign(evaluate_at(first, second) * (first - second)))
        step = abs(evaluate_at(grid + 0.1, grid))
        if len(signs) == 1 and (abs(evaluate_at(grid, grid)) < 1e-6 * step).all():
            return (cells[0], cells[1]) if signs[0] > 0 or is_equality else (cells[1], cells[0])
    elif len(cells) == 1:
        values = evaluate_at(grid)
        (changes,) = np.nonzero(np.diff(np.sign(values)))
        if len(changes) == 1 and np.isfinite(values).all():
            root = brentq(evaluate_at, *grid[changes[0] : changes[0] + 2], xtol=1e-14)
            if abs(evaluate_at(root)) < 1e-6 * abs(values[changes[0]]):
                number = float(f"{cells[0].link.value(root):.12g}")
                return (cells[0], number) if values[-1] > 0 or is_equality else (number, cells[0])
    return None, None
