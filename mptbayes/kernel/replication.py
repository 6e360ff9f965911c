"""Expected and replicated counts for many posterior draws, summed without storing each row's.

Here the lanes hold draws, not participants.
"""

import numpy as np
from numba.extending import register_jitable

from mptbayes.kernel.jit import entry
from mptbayes.kernel.lanes import (
    WIDTH,
    Lanes,
    broadcast,
    folded,
    if_less,
    lane,
    lanes_at,
    total,
    with_lane,
)
from mptbayes.kernel.likelihood import multiply_out
from mptbayes.kernel.vector_math import exp, log, normal
from mptbayes.trees.program import Floats, Program

# Beyond so many trials, NumPy's rejection sampler is quicker, lane by lane.
_MOST_TO_INVERT = 200


@register_jitable
def _successes(trials: Lanes, most: int, share: Lanes, rng: np.random.Generator) -> Lanes:
    """Binomial draws, for at `most` so many trials."""
    count = uniform = broadcast(0.0)
    if most > _MOST_TO_INVERT:
        for k in range(WIDTH):
            count = with_lane(count, k, rng.binomial(int(lane(trials, k)), lane(share, k)))
        return count
    for k in range(WIDTH):
        uniform = with_lane(uniform, k, rng.random())
    if most == 1:
        return if_less(uniform, share, trials, 0.0)
    # The distribution function of the rarer outcome is inverted.
    rarer = if_less(share, 0.5, share, 1.0 - share)
    odds, mass = rarer / (1.0 - rarer), exp(trials * log(1.0 - rarer))
    for k in range(most):
        uniform -= mass
        beyond = if_less(0.0, uniform, if_less(k, trials, 1.0, 0.0), 0.0)
        if not total(beyond):
            break
        count += beyond
        mass *= (trials - k) * odds * (1 / (k + 1))
    return if_less(share, 0.5, count, trials - count)


@entry
def summed_rows(
    program: Program,
    eta: Floats,
    trials: np.ndarray,
    places: np.ndarray,
    expected: Floats,
    scatter: Floats,
    counts: Floats,
    chances: Floats,
    room: np.ndarray,
    rng: np.random.Generator,
) -> None:
    """Adds to three arrays, of which `scatter` and `counts` may be empty.

    `eta` is by (row, parameter, draw), in whole lanes. `expected` and `counts` are by (block of
    draws, participant, level, category, lane), and the multinomial covariance `scatter` by (block,
    level, pair of a tree's categories, lane). `trials` lists each row's trees that have any, as
    (row, first category, end, first pair, trials). `places` has each row's participant and level.
    `chances` and `room` are scratch, the latter in the precision of `eta`.
    """
    (n_rows, size, n_draws), terms, width = eta.shape, program.terms, program.n_categories
    blocks = n_draws // WIDTH
    cells, values = lanes_at(chances, 0, (width,)), lanes_at(room, 0, (len(room),))
    unused = values[len(values) // 2 :]
    probits = lanes_at(eta, 0, (n_rows, size, blocks))
    means, drawn = lanes_at(expected, 0, expected.shape[:4]), lanes_at(counts, 0, counts.shape[:4])
    pairs = lanes_at(scatter, 0, scatter.shape[:3])
    for block in range(blocks):
        for tree in range(len(trials)):
            row, first, end = trials[tree, 0], trials[tree, 1], trials[tree, 2]
            if tree == 0 or row != trials[tree - 1, 0]:
                for s in range(size):
                    values[s], values[size + s], _ = normal(probits[row, s, block])
                multiply_out(program, values, unused)
                for j in range(width):
                    cells[j] = broadcast(0.0)
                for k in range(len(terms)):
                    cells[terms[k, 0]] += program.weights[k] * folded(values[terms[k, 1]])

            person, level = places[row, 0], places[row, 1]
            pair, n, mass = trials[tree, 3], trials[tree, 4], broadcast(0.0)
            for j in range(first, end):
                mean = n * cells[j]
                means[block, person, level, j] += mean
                mass += cells[j]
                for k in range(first, end if scatter.size else first):
                    pairs[block, level, pair] += mean * ((1.0 if j == k else 0.0) - cells[k])
                    pair += 1
            if counts.size:
                left = broadcast(n)
                for j in range(first, end - 1):
                    share = if_less(cells[j], mass, cells[j] / mass, 1.0)
                    successes = _successes(left, n, share, rng)
                    drawn[block, person, level, j] += successes
                    left, mass = left - successes, mass - cells[j]
                drawn[block, person, level, end - 1] += left
