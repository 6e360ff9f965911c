"""Which parameters meet in a category, and so where the likelihood's Hessian is not 0.

Large models are copies of a small one that share a few parameters. With the shared ones last, the
Hessian is an arrowhead of small blocks, whose Cholesky factor has the same shape.
"""

from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mptbayes.trees.program import Program


class Arrowhead(NamedTuple):
    """Parameter s of `program` is parameter `order[s]` of the model.

    Its row of the Hessian starts in column `first[s]`. Rows of one `colour` have no column in
    common, so one directional derivative gives them all (Curtis, Powell & Reid, 1974).
    """

    program: Program
    n_colours: int
    order: Annotated[NDArray[np.uint32], "parameter"]
    first: Annotated[NDArray[np.uint32], "parameter"]
    colour: Annotated[NDArray[np.uint32], "parameter"]

    def meeting(self, chosen: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """By (..., parameter of the model), those in a block with any of the `chosen`.

        The shared parameters count as part of the first block.
        """
        blocks = self.first[np.argsort(self.order)]
        return np.asarray(chosen.astype(float) @ (blocks[:, None] == blocks) > 0)


def _neighbours(program: Program) -> NDArray[np.bool_]:
    size = program.n_parameters
    slots = [*[{s} for s in range(size)] * 2, set()]
    for _, a, b in program.steps.tolist():
        slots.append(slots[a] | slots[b])
    for left, right in program.products.tolist():
        slots.append(slots[left] | slots[right])
    uses = np.zeros((program.n_categories, size))
    for category, slot in program.terms.tolist():
        uses[category, list(slots[slot])] = 1
    return uses.T @ uses > 0


def arrowhead(program: Program) -> Arrowhead:
    """Sets apart so many of the best-connected parameters that the colours are fewest."""
    from scipy.sparse.csgraph import connected_components

    size, neighbours = program.n_parameters, _neighbours(program)
    by_degree = np.argsort(neighbours.sum(axis=0), kind="stable")
    order, first, colour = np.arange(size), np.zeros(size), np.arange(size)
    for shared in range(size):
        if shared >= colour.max():
            break
        own = by_degree[: size - shared]
        blocks = connected_components(neighbours[own][:, own], directed=False)[1]
        if (widest := np.bincount(blocks).max()) + shared <= colour.max():
            starts = np.searchsorted(np.sort(blocks), np.sort(blocks))
            order = np.r_[own[np.argsort(blocks, kind="stable")], by_degree[len(own) :]]
            first = np.r_[starts, np.zeros(shared)]
            colour = np.r_[np.arange(len(own)) - starts, widest + np.arange(shared)]
    places = np.argsort(order)
    slots = np.r_[
        places, size + places, 2 * size + np.arange(1 + len(program.steps) + len(program.products))
    ]
    slots, terms = slots.astype(np.uint32), program.terms.copy()
    terms[:, 1] = slots[terms[:, 1]]
    steps = np.hstack([program.steps[:, :1], slots[program.steps[:, 1:]]])
    renumbered = program._replace(products=slots[program.products], terms=terms, steps=steps)
    tables = (part.astype(np.uint32) for part in (order, first, colour))
    return Arrowhead(renumbered, int(colour.max()) + 1, *tables)
