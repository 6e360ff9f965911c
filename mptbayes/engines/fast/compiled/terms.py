"""Coefficients of predictors with their priors, and the means of crossed effects.

The mean of a crossed effect trades off against the intercept, so the sampler moves their sum in the
intercept's place. The same holds for the mean of an item slope and its coefficient.

The likelihood then does not depend on that mean, although it measures each item. So in the whitened
z the mean is far less certain than all else, and the sampler's coordinates are shrunk along it.
"""

import math

from mptbayes.engines.fast.compiled.memory import GroupMemory, Units
from mptbayes.engines.fast.compiled.priors import log_prior
from mptbayes.kernel.jit import inlined, inner
from mptbayes.kernel.lanes import broadcast, lanes_at, total
from mptbayes.trees.program import Floats


@inner
def stretch_means(
    units: Units, source: Floats, source_start: int, target: Floats, target_start: int
) -> None:
    """Copy the items' z, with each effect's mean multiplied by its `mean_stretch`.

    The map is symmetric, so it also carries the gradient back.
    """
    values = lanes_at(source, source_start, units.effects.shape)
    stretched = lanes_at(target, target_start, units.effects.shape)
    for s in range(len(units.mean_stretch)):
        summed = broadcast(0.0)
        for block in range(len(values)):
            summed += units.present[block] * values[block, s]
        step = (units.mean_stretch[s] - 1) * total(summed) / units.n_units
        for block in range(len(values)):
            stretched[block, s] = values[block, s] + step * units.present[block]


@inlined
def sweep(group: GroupMemory) -> None:
    """Also clears the crossed effects' scores."""
    for term in group.crossed:
        units, summed = group.units[term.kind], broadcast(0.0)
        for block in range(len(units.effects)):
            summed += units.effects[block, term.effect]
            units.scores[block, term.effect] = broadcast(0.0)
        group.hyper[term.intercept] -= term.swept * total(summed) / units.n_units


@inlined
def sweep_backward(group: GroupMemory) -> None:
    for term in group.crossed:
        units = group.units[term.kind]
        by_effect = term.swept * group.hyper_gradient[term.intercept] / units.n_units
        for block in range(len(units.effects)):
            units.scores[block, term.effect] -= by_effect * units.present[block]


@inlined
def coefficients_backward(group: GroupMemory) -> float:
    """Return their log priors, and complete their gradient."""
    first, density = group.first_coefficient, 0.0
    values, gradient = group.hyper[first:], group.hyper_gradient[first:]
    for k, prior in enumerate(group.priors.each):
        own, by_value = log_prior(prior, values[k])
        density += own
        gradient[k] += by_value + total(group.row_buffers.coefficient_gradient[k])
    for block in group.priors.cauchy_blocks:
        power, base = len(block.members) + 1, 1.0
        for k in block.members:
            base += values[k] * values[k]
        density -= 0.5 * power * math.log(base)
        for k in block.members:
            gradient[k] -= power * values[k] / base
    return density
