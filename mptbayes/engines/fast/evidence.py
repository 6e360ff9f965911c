"""The sampler's density as a proper one, for marginal likelihoods."""

import itertools
import threading

import numpy as np

from mptbayes.engines.fast.compiled.memory import FIXED_BETA
from mptbayes.engines.fast.compiled.priors import LOG_GAMMA
from mptbayes.engines.fast.target import Target, Workspace
from mptbayes.engines.sampling import NO_PARTICIPANTS, Integrand
from mptbayes.families.fixed import Fixed
from mptbayes.kernel.lanes import WIDTH
from mptbayes.kernel.structs import Indices
from mptbayes.populations.densities import LOG_ROOT_2PI
from mptbayes.posterior.analysis import Analysis
from mptbayes.trees.program import Floats

# A spread is mapped to the whole line by a softplus that turns linear above this.
_KNEE = 0.1


def integrand(target: Target, analysis: Analysis, positions: Floats) -> Integrand:
    """It overwrites `positions`."""
    spreads = fold(target, positions)
    positions[..., spreads] += _KNEE * np.log(-np.expm1(-positions[..., spreads] / _KNEE))

    spaces = threading.local()

    def log_density(rows: Floats) -> tuple[Floats, Floats]:
        if not hasattr(spaces, "own"):
            spaces.own = Workspace(target)
        parts = [group.units[0].densities.ravel() for group in spaces.own.memory.groups]
        shares = np.zeros((len(rows), sum(map(len, parts))))
        log_jacobian = -np.logaddexp(0, -rows[:, spreads] / _KNEE).sum(axis=1)
        rows[:, spreads] = _KNEE * np.logaddexp(0, rows[:, spreads] / _KNEE)
        values = spaces.own.log_densities(rows, lambda k: np.concatenate(parts, out=shares[k]))
        return log_jacobian + values, shares

    constant = log_constant(target, analysis)
    # Without a population, an umbrella lies over the pooled rows' effects, and ties them together.
    tied = target.umbrella is not None and analysis.pooled
    own = NO_PARTICIPANTS if tied else _own_coordinates(target)
    return Integrand(positions, log_density, target.n_hyper, constant, own)


def _own_coordinates(target: Target) -> Indices:
    """By (effect, participant). The lanes that pad a block count as participants."""
    parts = [
        np.arange(starts[0], starts[0] + group.people.n_z).reshape(-1, group.people.size, WIDTH)
        for group, starts in zip(target.groups, target.z_starts, strict=True)
        if group.people.size
    ]
    return np.hstack([block for own in parts for block in own]) if parts else NO_PARTICIPANTS


def log_constant(target: Target, analysis: Analysis) -> float:
    """What the compiled density leaves out, where all spreads are positive."""
    space, total = Workspace(target), 0.0
    space.log_density(np.full(target.n_coordinates, 0.1))
    for group, memory in zip(target.groups, space.memory.groups, strict=True):
        total += group.priors.log_constant
        total += sum(own.priors.log_constant - LOG_ROOT_2PI * own.n_z for own in group.owned_units)
        total += sum(np.log(own.mean_stretch).sum() for own in memory.units[: memory.n_owned_kinds])
        if (people := memory.units[0]).priors.family == FIXED_BETA:
            for prior, scale in zip(people.priors.centres, people.population.scale, strict=True):
                # At a probit of 0, the compiled terms of a participant's prior come to this.
                compiled = (prior.alpha + prior.beta - 2) * np.log(0.5) - LOG_ROOT_2PI
                total += people.n_units * (prior.log_height - compiled + np.log(scale))
    if not isinstance(family := analysis.family, Fixed):
        return total
    if analysis.shared:
        return total - family.prior.across_groups(len(target.groups), analysis.shared).log_mass
    return total - family.prior.log_mass * sum(own.design.n_participants for own in target.groups)


def fold(target: Target, positions: Floats) -> Indices:
    """Mirror (..., coordinate), in place, to positive spreads. Returns their places."""
    mirrored: dict[int, Indices] = {}
    for group, index, z_starts in zip(
        target.groups, target.hyper_indices, target.z_starts, strict=True
    ):
        for units, first, start in zip(group.units, group.starts, z_starts, strict=False):
            size, spreads = units.size, units.priors.spreads
            # In the order of the correlations' coordinates.
            pairs = list(itertools.combinations(range(units.n_correlated), 2))[::-1]
            effect_of_z = np.tile(np.repeat(np.arange(size), WIDTH), units.n_blocks)
            for s in range(size if spreads and spreads[0].kind != LOG_GAMMA else 0):
                spread = int(index[first + size + s])
                own = [2 * size + k for k, pair in enumerate(pairs) if s in pair]
                scaled = np.r_[index[first:][own], start + np.flatnonzero(effect_of_z == s)]
                places: Indices = np.r_[spread, scaled[:0] if units.unsigned else scaled]
                mirrored[spread] = np.union1d(mirrored.get(spread, places), places)
    for spread, places in mirrored.items():
        positions[..., places] *= np.sign(positions[..., [spread]])
    return np.array(list(mirrored), dtype=np.int64)
