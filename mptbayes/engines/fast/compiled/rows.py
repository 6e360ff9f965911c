"""From a block of participants' effects, and the predictors, to the likelihood of their rows.

This is a C function that is called by its address, and compiled for each type of lanes that a fit
needs. Formulas in nodes, contaminants and continuous outcomes need exact lanes.
"""

import functools
from typing import Any

from numba import types

from mptbayes.engines.fast.compiled.memory import GroupMemory
from mptbayes.kernel.gathering import gather, gather_alike, scatter, scatter_alike
from mptbayes.kernel.jit import callback, exact_only, merged
from mptbayes.kernel.lanes import (
    LaneArray,
    LanesType,
    absolute,
    broadcast,
    folded,
    if_less,
    like,
    zero,
)
from mptbayes.kernel.likelihood import block_likelihood
from mptbayes.kernel.structs import call_at, struct_type
from mptbayes.kernel.vector_math import exp, log, log_normal
from mptbayes.trees.program import CERTAIN

# VALUE is the LIKELIHOOD without gradients.
OFFSETS, LIKELIHOOD, VALUE, OFFSETS_BACKWARD = range(4)


@merged
def _likelihood(group: GroupMemory, block: int, backward: int) -> None:
    """Fills in its value, and any gradient by each effect and by each row's probit values."""
    rows, work, people = group.rows, group.row_buffers, group.units[0]
    effects, scores, probits = work.effects, work.effect_scores, work.probits
    for q in range(len(effects)):
        effects[q], scores[q] = like(effects, people.effects[block, q]), zero(effects)
    work.density[0] = broadcast(0.0)
    for row in range(len(work.offsets)):
        loadings, by_probit = rows.loadings[block, row], work.scores[row]
        for s in range(len(probits)):
            probits[s] = work.offsets[row, s]
        for entry in rows.to_parameters:
            probits[entry.target] += entry.weight * loadings[entry.source] * effects[entry.source]
        if len(rows.at_random):
            probits[len(probits) - 1] = like(probits, -CERTAIN)
        work.density[0] += folded(
            block_likelihood(
                rows.program,
                probits,
                rows.counts[block, row],
                by_probit,
                work.slots,
                rows.single_trials,
                backward,
            )
        )
        if len(rows.further):
            _add_further(group, block, row, by_probit)
        if not backward:
            continue
        for entry in rows.to_parameters:
            scores[entry.source] += entry.weight * loadings[entry.source] * by_probit[entry.target]
    if len(rows.at_random):
        _mix_with_contaminants(group, block, scores)
    for q in range(len(effects) * backward):
        people.scores[block, q] = folded(scores[q])


@exact_only
def _add_further(group: GroupMemory, block: int, row: int, scores: LaneArray) -> None:
    work = group.row_buffers
    for term in group.rows.further:
        unit, room = block * len(work.offsets) + row, work.slots
        call_at(term.address, (term, unit, 1, 1, work.probits, scores, room, room[1:]))
        work.density[0] += room[0]


@exact_only
def _mix_with_contaminants(group: GroupMemory, block: int, scores: LaneArray) -> None:
    """The mixture of observations/contaminants.py."""
    work = group.row_buffers
    by_row, last = work.scores, len(work.probits) - 1
    log_share, log_rest, rise, fall = log_normal(work.offsets[0, last])
    genuine, random = work.density[0] + log_rest, group.rows.at_random[block] + log_share
    odds = exp(-1.0 * absolute(genuine - random))
    chance = if_less(random, genuine, odds, 1.0) / (1.0 + odds)
    for q in range(len(scores)):
        scores[q] *= 1.0 - chance
    for row in range(len(by_row)):
        for s in range(last):
            by_row[row, s] *= 1.0 - chance
    by_row[0, last] = chance * rise - (1.0 - chance) * fall
    work.density[0] = if_less(random, genuine, genuine, random) + log(1.0 + odds)


@merged
def _offsets(group: GroupMemory, block: int) -> None:
    """What terms and crossed effects add to each row, and in effect to each participant."""
    rows, offsets, shift = group.rows, group.row_buffers.offsets, group.units[0].shifts[block]
    values = rows.term_values[block]
    for row in range(len(offsets)):
        for s in range(offsets.shape[1]):
            offsets[row, s] = zero(offsets)
    for k, target in enumerate(rows.term_target):
        coefficient = like(offsets, group.hyper[group.first_coefficient + k])
        for row in range(len(offsets)):
            offsets[row, target] += coefficient * values[row, k]
    for term in group.crossed:
        effects, places, weights = term.effects, term.place[block], term.values[block]
        for row in range(len(offsets)):
            if term.alike:
                gathered = gather_alike(effects, places[row], offsets)
            else:
                gathered = gather(effects, places[row], offsets)
            offsets[row, term.target] += gathered * weights[row]
    for q in range(len(shift)):
        shift[q] = zero(shift)
    for entry in rows.to_shifts:
        mean, target = zero(offsets), rows.effect_target[entry.source]
        for row in range(len(offsets)):
            mean += rows.shift_weights[block, row, entry.source] * offsets[row, target]
        shift[entry.target] += entry.weight * folded(mean)


@merged
def _offsets_backward(group: GroupMemory, block: int) -> None:
    rows, work, shift_gradient = group.rows, group.row_buffers, group.units[0].whitening.gradient
    scores, values = work.scores, rows.term_values[block]
    for entry in rows.to_shifts:
        by_mean = like(scores, entry.weight * shift_gradient[entry.target])
        target = rows.effect_target[entry.source]
        for row in range(len(scores)):
            scores[row, target] += rows.shift_weights[block, row, entry.source] * by_mean
    for k, target in enumerate(rows.term_target):
        summed = zero(scores)
        for row in range(len(scores)):
            summed += scores[row, target] * values[row, k]
        work.coefficient_gradient[k] += folded(summed)
    for term in group.crossed:
        places, weights = term.place[block], term.values[block]
        for row in range(len(scores)):
            weighted = scores[row, term.target] * weights[row]
            if term.alike:
                scatter_alike(term.scores, places[row], weighted)
            else:
                scatter(term.scores, places[row], weighted)


def _rows(group: GroupMemory, task: int, block: int) -> None:
    if task == OFFSETS:
        _offsets(group, block)
    elif task == OFFSETS_BACKWARD:
        _offsets_backward(group, block)
    else:
        _likelihood(group, block, int(task == LIKELIHOOD))


@functools.cache
def compiled_rows(lanes: LanesType) -> Any:
    return callback(_rows, types.void(struct_type(GroupMemory, lanes), types.int64, types.int64))
