"""Dispersed starts that are not absurd.

From a wholly random start, a large sample drives σ far too high, and NUTS needs hundreds of draws
to come back. So each random population first takes a few crude EM steps, in which participants
choose among random points by their likelihood. That leaves the chains far apart.
"""

import numpy as np
from scipy.special import log_ndtr, ndtri

from mptbayes.design.matrices import Design
from mptbayes.engines.fast.compiled.memory import BETA, TRAIT
from mptbayes.engines.fast.compiled.priors import UNIT
from mptbayes.engines.fast.target import Target, Workspace
from mptbayes.kernel.lanes import to_blocks
from mptbayes.observations.outcomes import Outcomes
from mptbayes.trees.program import Floats

_STEPS, _POINTS = 5, 128


def dispersed_starts(
    target: Target, maxima: list[Floats], chains: int, rng: np.random.Generator
) -> Floats:
    """By (chain, coordinate), for a non-centred target. `maxima` are the groups' own."""
    starts, people = rng.uniform(-0.2, 0.2, (chains, target.n_coordinates)), []
    for group, index, ties in zip(target.groups, target.hyper_indices, maxima, strict=True):
        design, units, size = group.design, group.people, group.people.size
        centre, scale, eta = _rough_population(design, ties, chains, rng)
        # A random slope starts near 0, with the spread of its parameter.
        own = design.targets(design.effect_columns)
        is_intercept = [not t.predictors for t in design.effect_columns]
        first, second = centre[:, own] * is_intercept + 0.01, scale[:, own]
        effects = np.where(is_intercept, eta[..., own], rng.normal(0, 0.1, (*eta.shape[:2], size)))
        people.append(effects @ units.to_sampler.T)
        first = first[:, units.parameterisation.order]
        second = np.sqrt(second**2 @ units.to_sampler.T**2)
        if units.priors.family == BETA:
            first /= np.sqrt(1 + second**2)
            first, second = log_ndtr(first) - log_ndtr(-first), second / 2
        if units.priors.family in (TRAIT, BETA):
            starts[:, index[: 2 * size]] = np.hstack([first, np.arcsinh(second / UNIT)])
        for term in design.terms:
            if not term.predictors:
                place = index[group.intercept_place(term.parameter)]
                starts[:, place] = centre[:, design.forest.parameters.index(term.parameter)]
        for items, at in zip(group.units[1:], group.starts[1:], strict=False):
            spreads = index[at + items.size : at + 2 * items.size]
            starts[:, spreads] = rng.uniform(0.3, 1, (chains, items.size))

    space = Workspace(target)
    for chain, start in enumerate(starts):
        space.log_density(start)
        for memory, effects in zip(space.memory.groups, people, strict=True):
            population, at = memory.units[0].population, memory.units[0].z_start
            z = to_blocks((effects[chain] - population.centre) / population.scale).ravel()
            start[at : at + len(z)] += z
    return starts


def _rough_population(
    design: Design, ties: Floats, chains: int, rng: np.random.Generator
) -> tuple[Floats, Floats, Floats]:
    """Probit means and SDs by (chain, parameter), and values by (chain, participant, parameter)."""
    size = len(design.forest.parameters)
    if isinstance(design.observed, Outcomes):
        centre = design.observed.rough_probits(chains, rng)
        scale = rng.uniform(0.1, 0.4, centre.shape)
        return centre, scale, centre[:, None].repeat(design.n_participants, axis=1)
    counts = np.add.reduceat(design.counts, design.first_rows).astype(float)
    # Each parameter starts narrow in some chains and wide in others.
    strata = (
        rng.permuted(np.arange(chains)[:, None, None] + rng.random((chains, 1, size)), axis=0)
        / chains
    )
    centre, scale = rng.uniform(-1, 1, strata.shape), 0.4 + 2.6 * strata
    # Equal maxima of the pooled likelihood are modes of like mass, so each gets its chains.
    if len(ties) > 1:
        centre = ndtri(ties.clip(0.02, 0.98))[np.arange(chains) % len(ties), None]
        scale = np.full(centre.shape, 0.2)
    for _ in range(_STEPS):
        points = centre + scale * rng.standard_normal((chains, _POINTS, size))
        log_cells = np.log(design.observed.probabilities(points) + 1e-300)
        chosen = []
        for own, cells in zip(points, log_cells, strict=True):
            heights = counts @ cells.T
            weights = np.exp(heights - heights.max(axis=1, keepdims=True)).cumsum(axis=1)
            chosen.append(
                own[(weights < rng.random((len(counts), 1)) * weights[:, -1:]).sum(axis=1)]
            )
        eta = np.array(chosen)
        centre = eta.mean(axis=1, keepdims=True)
        scale = np.maximum(eta.std(axis=1, keepdims=True), 0.8 * scale)
    return centre[:, 0], scale[:, 0], eta
