"""MPTinR's easy format: one category on each line, and blank lines between trees."""

from collections.abc import Callable, Iterator

from mptbayes.formats.files import numbered_lines, without_comment
from mptbayes.trees.equations import parse_equation
from mptbayes.trees.forest import Branch, Forest
from mptbayes.trees.planting import plant


def parse_easy(text: str, source: str, restricted: Callable[[Forest], Forest]) -> Forest:
    """The format has no labels, so trees and categories are numbered through the file."""
    return plant(_branches(text, source), source, restricted)


def _branches(text: str, source: str) -> Iterator[tuple[int, Branch]]:
    tree, category, within_tree = 0, 0, False
    for number, line in numbered_lines(text):
        # As in MPTinR, a line that holds only a comment ends the tree.
        if equation := without_comment(line):
            tree += not within_tree
            category += 1
            for product in parse_equation(equation, f"{source}, line {number}"):
                yield number, Branch(str(tree), str(category), product)
        within_tree = bool(equation)
