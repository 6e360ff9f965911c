"""The two C functions that nutpie calls: one for each leapfrog step, one for each draw."""

import functools
import math
from typing import Any, NamedTuple

from numba import carray, types

from mptbayes.engines.fast.compiled.beta import beta_backward, beta_forward
from mptbayes.engines.fast.compiled.memory import (
    BETA,
    FIXED_BETA,
    LANDED,
    LANDING,
    TRAIT,
    ChainMemory,
    GroupMemory,
    Units,
)
from mptbayes.engines.fast.compiled.terms import (
    coefficients_backward,
    stretch_means,
    sweep,
    sweep_backward,
)
from mptbayes.engines.fast.compiled.trait import trait_backward, trait_forward
from mptbayes.engines.fast.compiled.umbrella import umbrella_density
from mptbayes.engines.fast.compiled.whitening import units_density
from mptbayes.kernel.jit import callback, inner, merged
from mptbayes.kernel.lanes import WIDTH, broadcast, lane, total
from mptbayes.kernel.structs import call_at, struct_type
from mptbayes.trees.program import Floats

# nutpie treats a positive status as a divergence and carries on.
_NOT_FINITE = 4


@merged
def _forward(group: GroupMemory, x: Floats, gradient: Floats, umbrella: bool) -> float:
    """Up to the populations, and the crossed effects that participants' rows need."""
    density = 0.0
    for k in range(len(group.hyper)):
        group.hyper[k], group.hyper_gradient[k] = x[group.hyper_index[k]], 0.0
    for kind in range(group.n_owned_kinds - 1, -1, -1):
        units = group.units[kind]
        family, own = units.priors.family, group.hyper[units.start :]
        if kind == 0:
            sweep(group)
        density += trait_forward(units, own) if family == TRAIT else beta_forward(units, own)
        # Without a population, the locations are the effects of the one pooled row.
        pooled = umbrella and family == FIXED_BETA
        if math.isfinite(density) and kind > 0:
            stretch_means(units, x, units.z_start, units.stretched, 0)
            units_density(group, kind, units.stretched, units.stretched_gradient, False)
        elif math.isfinite(density) and pooled:
            units_density(group, kind, x, gradient, True)
        for s in range(len(units.has_mean) * pooled):
            units.population.location[s] = lane(units.effects[0, s], 0)
    for k in range(len(group.rows.term_target)):
        group.row_buffers.coefficient_gradient[k] = broadcast(0.0)
    return density


@merged
def _backward(group: GroupMemory, x: Floats, gradient: Floats) -> float:
    density = 0.0
    for kind in range(group.n_owned_kinds):
        units = group.units[kind]
        own, own_gradient = group.hyper[units.start :], group.hyper_gradient[units.start :]
        if kind == 0:
            density += units_density(group, kind, x, gradient, True)
        else:
            density += units_density(group, kind, units.stretched, units.stretched_gradient, True)
            stretch_means(units, units.stretched_gradient, 0, gradient, units.z_start)
        if units.priors.family == TRAIT:
            density += trait_backward(units, own, own_gradient)
        elif units.priors.family == BETA:
            density += beta_backward(units, own, own_gradient)
        if kind == 0:
            density += coefficients_backward(group)
            sweep_backward(group)
        # Every unit's gradient flows into those of the centres, so these show any overflow.
        for s in range(len(units.has_mean)):
            density += 0.0 * total(units.population.centre_gradient[s])
    for k in range(len(group.hyper)):
        gradient[group.hyper_index[k]] += group.hyper_gradient[k]
    return density


def _evaluate(chain: ChainMemory, position: Any, by_position: Any, complete: int) -> None:
    """Into `chain.density`. Unless it is `complete`, it only finds populations and effects."""
    x, gradient = carray(position, chain.gradient.shape), carray(by_position, chain.gradient.shape)
    density, chain.density[0] = 0.0, -math.inf
    for index in range(chain.n_hyper):
        gradient[index] = 0.0
    for group in chain.groups:
        density += _forward(group, x, gradient, len(chain.umbrella_centre) > 0)
    if not math.isfinite(density):
        return
    if not complete:
        for group in chain.groups:
            units_density(group, 0, x, gradient, False)
        return
    density += umbrella_density(chain)
    # The group that owns shared items comes last, when all their scores are complete.
    for index in range(len(chain.groups) - 1, -1, -1):
        density += _backward(chain.groups[index], x, gradient)
    for index in range(chain.n_hyper):
        density += 0.0 * gradient[index]
    chain.density[0] = density


def _log_density(n_dim: int, position: Any, gradient: Any, result: Any, chain: ChainMemory) -> int:
    x, jump = carray(position, (n_dim,)), chain.jump
    if jump.phase[0] == LANDED:
        return _NOT_FINITE
    for index in range(len(jump.offset)):
        if jump.phase[0] == LANDING:
            jump.offset[index] = jump.position[index] - x[index]
        jump.position[index] = x[index] + jump.offset[index]
    if jump.phase[0] == LANDING:
        jump.phase[0] = LANDED
    x = jump.position if len(jump.offset) else x
    call_at(chain.evaluate, (chain, x, gradient, 1))
    result[0] = jump.lift[0] + chain.density[0]
    return 0 if math.isfinite(result[0]) else _NOT_FINITE


@inner
def _write(units: Units, coefficients: Floats, draw: int) -> None:
    record, population, size = units.record, units.population, len(units.has_mean)
    for k in range(len(coefficients)):
        record.coefficients[draw, k] = coefficients[k]
    for s in range(size):
        record.centre[draw, s], record.scale[draw, s] = population.centre[s], population.scale[s]
        record.alpha[draw, s], record.beta[draw, s] = population.alpha[s], population.beta[s]
        for t in range(record.root.shape[2]):
            record.root[draw, s, t] = units.correlations.root[s, t]
    for unit in range(units.n_units):
        block, place = unit // WIDTH, unit % WIDTH
        for s in range(size):
            effect = units.effects[block, s]
            if len(record.scores):
                # A pilot run, which approximates the likelihood of effects and predictors together.
                effect += units.shifts[block, s]
                record.scores[draw, unit, s] = lane(units.scores[block, s], place)
            record.effects[draw, unit, s] = lane(effect, place)


def _record_draw(n_dim: int, _: int, position: Any, output: Any, chain: ChainMemory) -> int:
    """Write into the chain's own arrays, so that draws are not copied and warm-up is not kept."""
    x = carray(position, (n_dim,))
    output[0] = 0.0
    chain.transitions[0] += 1
    count, remainder = divmod(chain.transitions[0] - chain.tune, chain.thin)
    if remainder == 0 and 0 < count <= len(chain.groups[0].units[0].record.centre):
        scored = len(chain.groups[0].units[0].record.scores)
        call_at(chain.evaluate, (chain, x, chain.gradient, scored))
        kept = chain.positions[(count - 1) % len(chain.positions)]
        for index in range(len(x)):
            kept[index] = x[index]
        for group in chain.groups:
            for units in group.units:
                _write(units, group.hyper[group.first_coefficient :], count - 1)
    return 0


class Callbacks(NamedTuple):
    evaluate: Any
    log_density: Any
    record_draw: Any


@functools.cache
def callbacks() -> Callbacks:
    reals, size, chain = types.CPointer(types.float64), types.uint64, struct_type(ChainMemory)
    return Callbacks(
        callback(_evaluate, types.void(chain, reals, reals, types.int64)),
        callback(_log_density, types.int64(size, reals, reals, reals, chain)),
        callback(_record_draw, types.int64(size, size, reals, reals, chain)),
    )
