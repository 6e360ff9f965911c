"""EQN files for other programs, which differ in what they make of labels and constants."""

import math
import warnings
from collections.abc import Iterator
from typing import Literal

from mptbayes import limits
from mptbayes.errors import MPTError, one_of
from mptbayes.formats.eqn import mptinr_order
from mptbayes.trees.equations import Factor, Product, format_number
from mptbayes.trees.forest import Branch, Forest

type Program = Literal["mptinr", "treebugs", "multitree"]


def write_eqn(forest: Forest, program: Program | None) -> str:
    """A count, then one product to a line. Without a program, only what all three read alike."""
    program = program and str(program).casefold()  # type: ignore[assignment]
    one_of("program", program, None, "mptinr", "treebugs", "multitree")
    forest.require_counts("An EQN file")
    if nodes := dict(forest.definitions.nodes):
        raise MPTError(f"An EQN file cannot hold the formula of {', '.join(nodes)}.")
    branches = list(forest.branches)
    if program in (None, "multitree"):
        branches = list(_without_whole_numbers(forest))
    if program == "multitree":
        branches = _with_named_constants(branches, forest)
    elif program is None:
        _refuse_differences(branches, forest)
    # MPTinR alone allows a label in several trees, and it sorts by the labels.
    names = {cell: cell[1] for cell in forest.cells} if program == "mptinr" else forest.category_of
    lines = [f"{b.tree}\t{names[b.tree, b.label]}\t{b.product}" for b in branches]
    return "\n".join([str(len(lines)), *lines, ""])


def _is_constant(product: Product) -> bool:
    return product.weight != 1 or not product.factors


def _without_whole_numbers(forest: Forest) -> Iterator[Branch]:
    """2*a*b is the branch a*b twice, and 0*a is none, unless its category has no other."""
    possible = {(b.tree, b.label) for b in forest.branches if b.product.weight}
    copies = [
        math.ceil(b.product.weight) or int((b.tree, b.label) not in possible)
        for b in forest.branches
    ]
    limits.enforce(sum(copies), limits.BRANCHES, "branches", "to_eqn")
    pairs = list(zip(forest.branches, copies, strict=True))
    if not all(copies):
        pairs.sort(key=lambda pair: forest.cells.index(pair[0][:2]))  # keeps the categories' order
    for branch, number in pairs:
        share = branch.product._replace(weight=branch.product.weight / max(number, 1))
        yield from [branch._replace(product=share)] * number


def _refuse_differences(branches: list[Branch], forest: Forest) -> None:
    renamed = [(tree, name) for (tree, _), name in forest.category_of.items()]
    if constants := [b.product.weight for b in branches if _is_constant(b.product)]:
        problem = f"multiTree would take the constant {constants[0]:g} for a free parameter"
    elif mptinr_order(renamed) != mptinr_order(forest.cells):
        problem = "the unique labels that others need would change MPTinR's order of columns"
    else:
        return
    raise MPTError(
        f"No one EQN file suits every program: {problem}. Say which it is for, with "
        "program='mptinr', 'treebugs' or 'multitree'. mptbayes reads either of the first two back."
    )


def _with_named_constants(branches: list[Branch], forest: Forest) -> list[Branch]:
    """An EQN file cannot tell multiTree that a value is fixed, so the user has to."""
    prefix, fixed = "fix", dict[str, float]()
    while any(name.startswith(f"{prefix}_") for name in forest.parameters):
        prefix += "ed"

    def named(product: Product) -> Product:
        if not _is_constant(product):
            return product
        value = round(min(product.weight, 1 - product.weight), 12)
        name = f"{prefix}_{format_number(value).replace('.', '_')}"
        fixed[name] = value
        return Product(1.0, (*product.factors, Factor(name, product.weight > 0.5)))

    branches = [branch._replace(product=named(branch.product)) for branch in branches]
    if fixed:
        settings = ", ".join(f"{name} = {format_number(value)}" for name, value in fixed.items())
        warnings.warn(f"In multiTree, set these parameters to constants: {settings}", stacklevel=4)
    return branches
