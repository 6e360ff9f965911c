"""The tree diagram."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mptbayes.output.plots.style import GREY, colour, legible, panels
from mptbayes.output.plots.text import columns_of, folded, plain
from mptbayes.trees.equations import Factor, Product
from mptbayes.trees.forest import Forest
from mptbayes.trees.program import Floats, probabilities

_ROW, _CHARACTER, _ROWS_IN_COLUMN = 0.27, 0.075, 34
_KEY_ROW, _NARROWEST_KEY = 0.6, 4.0


@dataclass
class _Node:
    """Children are keyed by the label of the edge that leads to them."""

    children: dict[str, _Node] = field(default_factory=dict)
    leaves: list[str] = field(default_factory=list)

    def height(self) -> int:
        return len(self.leaves) + sum(child.height() for child in self.children.values())

    def depth(self) -> int:
        return max((1 + child.depth() for child in self.children.values()), default=0)

    def labels(self) -> list[str]:
        return [text for edge, child in self.children.items() for text in (edge, *child.labels())]


def _grow(forest: Forest, theta: Floats | None) -> dict[str, _Node]:
    roots = {tree: _Node() for tree in forest.trees}
    names, distributions = forest.category_of, forest.definitions.distributions
    if theta is not None:
        distinct = list({f.parameter for branch in forest.branches for f in branch.product.factors})
        program = forest.program_with([[Product(1.0, (Factor(name),))] for name in distinct])
        chances = dict(zip(distinct, probabilities(program, theta)[len(names) :], strict=True))
    for tree, label, (weight, factors) in forest.branches:
        if not weight:
            continue
        node, edges = roots[tree], []
        for name, complement in factors:
            value = (
                ""
                if theta is None or name in distributions
                else f" = {abs(complement - chances[name]):.2f}"
            )
            edges.append(f"{'1−' * complement}{name}{value}")
        for edge in edges + [f"{weight:.3g}"] * (weight != 1):
            node = node.children.setdefault(edge, _Node())
        leaf = names[tree, label]
        if theta is not None:
            parts = (abs(complement - chances[name]) for name, complement in factors)
            leaf += f" ({weight * math.prod(parts):.2f})"
        node.leaves.append(leaf)
    return roots


def _draw(ax: Axes, node: _Node, x: float, top: float, step: float, end: float) -> float:
    """Draw what grows from a node, and return the node's height on the page."""
    heights = []
    for text in node.leaves:
        ax.plot([x, end], [top, top], color=GREY, lw=0.6, ls=":")
        ax.text(end + 0.05, top, plain(text), va="center", fontsize=8, color=colour(0))
        heights.append(top)
        top += 1
    for edge, child in node.children.items():
        heights.append(_draw(ax, child, x + step, top, step, end))
        ax.plot([x, x + step], [heights[-1]] * 2, color="black", lw=0.8)
        ax.text(x + 0.06, heights[-1] - 0.06, plain(edge), va="bottom", fontsize=8)
        top += child.height()
    ax.plot([x, x], [heights[0], heights[-1]], color="black", lw=0.8)
    return (heights[0] + heights[-1]) / 2


@legible
def tree_diagram(
    forest: Forest, theta: Floats | None = None, ax: Any = None, meanings: Mapping[str, str] = {}
) -> Figure:
    """Horizontal distances are in inches, and each branch has one row."""
    roots = _grow(forest, theta)
    step = 0.27 + _CHARACTER * max(
        (columns_of(plain(text)) for root in roots.values() for text in root.labels()), default=1
    )
    length = step * max(root.depth() for root in roots.values())
    longest = max(columns_of(plain(name)) for name in forest.categories)
    width = length + 0.5 + _CHARACTER * (longest + 7 * (theta is not None))
    width = max(width, *(1.3 * _CHARACTER * columns_of(plain(name)) for name in roots))
    rows = sum(root.height() + 2 for root in roots.values())
    limit, column, top, places = rows / min(math.ceil(rows / _ROWS_IN_COLUMN), 2), 0, 0, []
    for root in roots.values():
        if top + root.height() / 2 > limit and top and not column:
            column, top = 1, 0
        places.append((column * width, top, top := top + root.height() + 2))
    bottom = max(place[-1] for place in places)
    key = [f"{name} = {text}" for name, text in forest.definitions.nodes]
    key += [f"{name}: {words}" for name, words in meanings.items() if name not in forest.categories]
    width = max(width, _NARROWEST_KEY / (column + 1) * bool(key))
    key = [
        line
        for text in key
        for line in folded(plain(text), int(width * (column + 1) / _CHARACTER)).splitlines()
    ]
    top_of_key, end = bottom - 0.5, bottom + _KEY_ROW * len(key)
    figure, (ax,) = panels(1, (width * (column + 1) + 0.2, _ROW * end - 0.4), ax)
    for number, line in enumerate(key):
        ax.text(0, top_of_key + _KEY_ROW * number, line, fontsize=8, va="center")
    for (name, root), (left, start, _) in zip(roots.items(), places, strict=True):
        ax.text(left, start, plain(name), fontsize=9, fontweight="bold", va="center")
        middle = _draw(ax, root, left + 0.15, start + 1.3, step, left + length + 0.25)
        ax.plot([left, left + 0.15], [middle] * 2, color="black", lw=0.8)
    ax.set(xlim=(-0.05, width * (column + 1)), ylim=(end - 1, -0.6))
    ax.set_axis_off()
    return figure
