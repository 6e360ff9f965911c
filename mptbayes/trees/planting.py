"""Make a forest from branches, and check that it is an MPT model."""

from collections import Counter
from collections.abc import Callable, Iterable

import numpy as np

from mptbayes import limits
from mptbayes.errors import MPTError, listing, quote
from mptbayes.trees.definitions import Definitions
from mptbayes.trees.forest import Branch, Forest, parameters_of, with_definitions
from mptbayes.trees.program import probabilities

# Loose enough for 1/3 typed as 0.333333, which is as far as MPTinR checks.
_SUM_TOLERANCE = 2e-6


def plant(
    lines: Iterable[tuple[int, Branch]],
    source: str,
    restricted: Callable[[Forest], Forest] | None = None,
    definitions: Definitions | None = None,
) -> Forest:
    """From (line number, branch) pairs. Trees need to sum to 1 only once they are `restricted`."""
    branches: list[Branch] = []
    lines_of_tree: dict[str, list[int]] = {}
    for number, branch in lines:
        branches.append(branch)
        lines_of_tree.setdefault(branch.tree, []).append(number)
        limits.enforce(len(branches), limits.BRANCHES, "branches", source)
    if not branches:
        raise MPTError(f"{source}: no branches. Write one per line: tree, category, equation.")
    forest = Forest(tuple(branches), parameters_of(branches))
    limits.enforce(len(forest.parameters), limits.PARAMETERS, "parameters", source)
    limits.enforce(len(forest.cells), limits.CATEGORIES, "categories", source)
    if clashes := [name for name, uses in Counter(forest.categories).items() if uses > 1]:
        raise MPTError(
            f"{source}: a label that several trees use is named tree_label, and "
            f"{listing(clashes)} would then name two categories. Rename one of them."
        )
    forest = forest if restricted is None else restricted(forest)
    summed = forest
    if definitions:
        # A formula's node may be taken for a parameter, but a distribution is always 1.
        nodes = tuple(node for node in definitions.nodes if node.name in definitions.distributions)
        summed, forest = (
            with_definitions(forest, own) for own in (Definitions(nodes), definitions)
        )
    with np.errstate(all="ignore"):
        totals = forest.tree_totals(probabilities(summed.program, summed.generic_points(3)))
    for tree, total in zip(forest.trees, totals.T, strict=True):
        if not np.allclose(total, 1, rtol=0, atol=_SUM_TOLERANCE):
            numbers = lines_of_tree[tree]
            raise MPTError(
                f"{source}, lines {numbers[0]} to {numbers[-1]}: the branches of tree "
                f"{quote(tree)} do not sum to 1 (at a test point they give "
                f"{total[np.argmax(abs(total - 1))]:.6g}). Look for a missing or repeated "
                "branch, a mistyped tree or parameter name, or a rounded constant (write 1/3). "
                "If it takes restrictions to sum to 1, pass them as restrictions= when reading."
            )
    return forest
