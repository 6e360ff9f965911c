"""EQN files: tree, category and equation on each line."""

import contextlib
import re
from collections.abc import Callable, Iterable, Iterator, Sequence

from mptbayes.errors import MPTError, quote
from mptbayes.formats.files import numbered_lines, without_comment
from mptbayes.formats.table import is_number, to_float
from mptbayes.trees.equations import NAME, parse_equation
from mptbayes.trees.forest import Branch, Forest
from mptbayes.trees.planting import plant

_SEPARATOR = re.compile(r"[\s;,]+")
_PADDING = " \t;,"


def parse_eqn(text: str, source: str, restricted: Callable[[Forest], Forest]) -> Forest:
    """Lines above the first branch are titles, headers or counts, and are passed over.

    A line that ends in an equation never is, and without a branch its tree would not sum to 1.
    """
    lines = [(number, _fields(line)) for number, line in numbered_lines(text)]
    lines = [(number, fields) for number, fields in lines if fields]
    first = next((index for index in range(min(len(lines), 20)) if _is_branch(lines, index)), 0)
    try:
        return plant(_branches(lines[first:], source), source, restricted)
    except MPTError:
        # A title such as "1 high threshold" looks like a branch of tree 1.
        if not lines or _has_equation(lines, first):
            raise
        with contextlib.suppress(MPTError):
            return plant(_branches(lines[first + 1 :], source), source, restricted)
        raise


def _fields(line: str) -> list[str]:
    content = without_comment(line).replace('"', "").strip(_PADDING)
    return _SEPARATOR.split(content, maxsplit=2) if content else []


def _has_equation(lines: list[tuple[int, list[str]]], index: int) -> bool:
    """Whether a line ends in a product, a complement, 1, or a parameter of the lines below."""
    ending = "".join(lines[index][1][2:])
    if re.fullmatch(
        r"1(\.0*)?|[\w.()*+/^ -]*([\w)] ?\* ?[\w(]|\(1 ?-)[\w.()*+/^ -]*", ending[:1000]
    ):
        return True
    return any(ending in re.findall(NAME, "".join(fields[2:])) for _, fields in lines[index + 1 :])


def _is_branch(lines: list[tuple[int, list[str]]], index: int) -> bool:
    fields = lines[index][1]
    shares_tree = any(other[0] == fields[0] for _, other in lines[index + 1 :])
    return len(fields) == 3 and (shares_tree or _has_equation(lines, index))


def _branches(lines: Iterable[tuple[int, list[str]]], source: str) -> Iterator[tuple[int, Branch]]:
    for number, fields in lines:
        where = f"{source}, line {number}"
        if len(fields) < 3:
            raise MPTError(
                f"{where}: expected a tree, a category and an equation, but found "
                f"{quote(' '.join(fields))}. Complete the line, or start it with # if it is a note."
            )
        for product in parse_equation(fields[2], where):
            yield number, Branch(fields[0], fields[1], product)


def sorted_categories(forest: Forest) -> list[str]:
    return [forest.categories[index] for index in mptinr_order(forest.cells)]


def mptinr_order(cells: Sequence[tuple[str, str]]) -> list[int]:
    """By tree, then category: as numbers if all are, and otherwise as R sorts text."""

    def ranks(labels: Sequence[str]) -> dict[str, int]:
        ordered = sorted(set(labels), key=to_float if all(map(is_number, labels)) else _collation)
        return {text: rank for rank, text in enumerate(ordered)}

    trees, labels = map(ranks, zip(*cells, strict=True))
    keys = [(trees[tree], labels[label]) for tree, label in cells]
    return sorted(range(len(cells)), key=keys.__getitem__)


def _collation(text: str) -> tuple[list[tuple[int, str]], str]:
    """Punctuation, digits, letters; case only breaks ties, lower first."""
    kinds = [(char.isalnum() + char.isalpha(), char.replace("_", " ")) for char in text.casefold()]
    return kinds, text.swapcase()
