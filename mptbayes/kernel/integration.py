"""What integrals over participants' effects need. The lanes hold the nodes of one participant."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mptbayes.kernel.jit import entry
from mptbayes.kernel.lanes import (
    WIDTH,
    broadcast,
    from_blocks,
    in_whole_lanes,
    lanes_at,
    like,
    to_blocks,
    widest,
    widest_lanes_at,
)
from mptbayes.kernel.likelihood import block_likelihood, scratch_length
from mptbayes.kernel.triangular import factorise, solve_lower
from mptbayes.trees.program import Floats, Program


@entry
def _at_nodes(
    program: Program, eta: Floats, counts: Floats, values: Floats, gradients: Floats, room: Floats
) -> None:
    n_rows, size, n_categories = len(eta), eta.shape[1], program.n_categories
    blocks, backward = eta.shape[2] // room.shape[1], gradients.size
    probits = widest_lanes_at(eta, 0, (n_rows, size, blocks))
    scores = widest_lanes_at(gradients, 0, (n_rows, size, blocks))
    found, lanes = (
        widest_lanes_at(values, 0, (n_rows, blocks)),
        widest_lanes_at(room, 0, (len(room),)),
    )
    own_eta, own_scores = lanes[:size], lanes[size : 2 * size]
    own_counts, scratch = lanes[2 * size :], lanes[2 * size + n_categories :]
    for row in range(n_rows):
        trials = 0.0
        for j in range(n_categories):
            own_counts[j] = like(lanes, counts[row, j])
            trials += counts[row, j]
        for block in range(blocks):
            for s in range(size):
                own_eta[s] = probits[row, s, block]
            found[row, block] = block_likelihood(
                program, own_eta, own_counts, own_scores, scratch, int(trials == 1), backward
            )
            for s in range(size if backward else 0):
                scores[row, s, block] = own_scores[s]


def log_likelihood_at_nodes(
    program: Program, eta: Floats, counts: NDArray[Any], gradient: bool = True
) -> tuple[Floats, Floats]:
    """Σ n ln p and any gradient, in the precision of `eta`, which is by (node, row, parameter).

    It is quickest if the nodes are next to each other in memory, as they are in the results.
    """
    width, n_nodes = widest(eta.dtype), len(eta)
    eta = in_whole_lanes(eta.transpose(1, 2, 0), width)
    values = np.empty((len(eta), eta.shape[2]), eta.dtype)
    gradients = np.empty((len(eta) * gradient, *eta.shape[1:]), eta.dtype)
    length = 2 * (program.n_parameters + program.n_categories) + scratch_length(program)
    room = np.empty((length, width), eta.dtype)
    _at_nodes(program, eta, np.array(counts, float, order="C"), values, gradients, room)
    return values.T[:n_nodes], gradients.transpose(2, 0, 1)[:n_nodes]


@entry
def _invert_factors(matrices: Floats, transposed: Floats) -> None:
    shape = matrices.shape[:3]
    factors, columns = lanes_at(matrices, 0, shape), lanes_at(transposed, 0, shape)
    for block in range(len(factors)):
        factorise(factors[block])
        for s in range(shape[1]):
            columns[block, s, s] = broadcast(1.0)
            solve_lower(factors[block], columns[block, s], columns[block, s])


def inverse_factors(matrices: Floats) -> Floats:
    """The inverse of each one's lower Cholesky factor."""
    blocks = to_blocks(matrices)
    transposed = np.zeros((*blocks.shape[:3], WIDTH))
    _invert_factors(blocks, transposed)
    return np.ascontiguousarray(from_blocks(transposed.swapaxes(1, 2), len(matrices)))
