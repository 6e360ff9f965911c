"""Lead pilot chains to modes that are hard to find, and out of those that hold no mass.

A participant's responses can have several explanations, with deep valleys between them. If a few
participants fall into a poor one, the population adapts to them and holds them there. Where pilot
chains disagree like this, each chain's population is weighed with the participants integrated
out, over all explanations that any chain found. Only a chain that is hopelessly behind is moved.
Modes of comparable mass keep their chains, so that R-hat shows them.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp, ndtr, ndtri

from mptbayes.engines.fast.compiled.memory import TRAIT, Record
from mptbayes.engines.fast.target import GroupTarget
from mptbayes.engines.maximum_likelihood.maximum import maximise
from mptbayes.populations.densities import log_beta, log_normal
from mptbayes.trees.program import Floats
from mptbayes.trees.rewriting import substitute

# In SDs within a chain.
DISAGREEMENT = 4.0
# In log mass: how far one participant, or a whole chain, may lag before it is moved.
_STRANDED, _HOPELESS = 7.0, 15.0
# How many participants successive chains set free.
_RELEASED = (0, 6, 12, 24)
_POINTS_PER_CHAIN, _POINTS_AT_ONCE = 64, 100_000


def disagreement(records: Sequence[Record]) -> Floats:
    """By (participant, effect): the range of the chains' means, in SDs within a chain."""
    means, spreads = (
        np.array([f(record.effects, axis=0) for record in records]) for f in (np.mean, np.std)
    )
    return np.asarray(np.ptp(means, axis=0) / (spreads.mean(axis=0) + 1e-12))


def disputed_participants(records: Sequence[Record]) -> NDArray[np.bool_]:
    """Those whom the chains explain in clearly different ways."""
    return np.asarray((disagreement(records) > DISAGREEMENT).any(axis=1))


class Misfits(NamedTuple):
    """Participants, costliest first, with their own best explanations as effects and shifts."""

    people: NDArray[np.intp]
    effects: Floats


def misfits(record: Record, group: GroupTarget) -> Misfits:
    """Those whom the population costs most in likelihood."""
    design, people, coefficients = group.design, group.people, record.coefficients.mean(axis=0)
    common = {
        term.parameter: float(ndtr(value))
        for term, value in zip(design.term_columns, coefficients, strict=True)
        if not term.predictors
    }
    forest = substitute(design.forest, common) if common else design.forest
    theta, best = maximise(forest, np.add.reduceat(design.counts, design.first_rows))
    residuals = record.effects - group.shifts(coefficients)
    held = design.log_likelihood(residuals @ people.to_design.T, coefficients, [])[0]
    costliest = np.argsort(held.mean(axis=0) - best)[: max(_RELEASED)]
    moved = record.effects[-1, costliest] @ people.to_design.T
    # The intercepts come first among the effects.
    moved[:, : theta.shape[1]] = ndtri(theta[costliest].clip(0.001, 0.999))
    return Misfits(costliest, moved @ people.to_sampler.T)


def released(records: Sequence[Record], group: GroupTarget) -> Floats:
    """Each chain's last effects, with a few participants moved to their own best explanation.

    A mode that rests on them is hard to come across, and if there is none they soon return.
    """
    effects = np.array([record.effects[-1] for record in records], dtype=float)
    if group.people.priors.family != TRAIT or not group.explained_by_counts:
        return effects
    people, explanations = misfits(records[0], group)
    for own, count in zip(effects, itertools.cycle(_RELEASED)):
        own[people[:count]] = explanations[:count]
    return effects


def most_diverse(places: Floats, count: int) -> list[int]:
    """Rows of `places`, each as far as possible from those chosen before."""
    distances = np.linalg.norm(places[:, None] - places, axis=-1)
    chosen = [0]
    while len(chosen) < count:
        gaps = distances[chosen].min(axis=0)
        gaps[chosen] = -1
        chosen.append(int(np.argmax(gaps)))
    return chosen


def settle(
    records: Sequence[Record], group: GroupTarget, rng: np.random.Generator
) -> tuple[NDArray[np.intp], Floats]:
    """The chain whose population each chain should take, and its participants' effects.

    Effects are by (chain, participant, effect), in the sampler's order.
    """
    draws = np.array([record.effects for record in records], dtype=float).swapaxes(1, 2)
    leaders, effects = np.arange(len(records)), draws[:, :, -1].copy()
    disputed, design = disputed_participants(records), group.design
    if not disputed.any() or design.crossed:
        return leaders, effects

    heights = np.zeros(len(records))
    coefficients = [record.coefficients.mean(axis=0) for record in records]
    shifts = list(map(group.shifts, coefficients))
    rows = _POINTS_PER_CHAIN * len(records) * len(design.counts) // len(disputed)
    step = max(1, _POINTS_AT_ONCE // rows)
    for people in (slice(start, start + step) for start in range(0, len(disputed), step)):
        points, proposal = _proposed_points(draws[:, people], rng)
        part = design.of(np.arange(len(disputed))[people])
        for chain, record in enumerate(records):
            own = points - shifts[chain][people, None]
            if chain == 0 or design.terms:
                in_design = own.swapaxes(0, 1) @ group.people.to_design.T
                likelihood = part.log_likelihood(in_design, coefficients[chain], [])[0].T
            log_weights = likelihood + _log_population(own, record, group) - proposal
            masses = logsumexp(log_weights, axis=1)
            heights[chain] += masses.sum()
            chosen = np.argmax(log_weights + rng.gumbel(size=log_weights.shape), axis=1)
            own_mode = log_weights[:, chain * _POINTS_PER_CHAIN : (chain + 1) * _POINTS_PER_CHAIN]
            stranded = disputed[people] & (logsumexp(own_mode, axis=1) < masses - _STRANDED)
            effects[chain, people][stranded] = points[np.arange(len(points)), chosen][stranded]
    hopeless = heights < heights.max() - _HOPELESS
    leaders[hopeless] = np.argmax(heights)
    return leaders, effects[leaders]


def _proposed_points(draws: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Points by (participant, point, effect) from all chains' modes, and their log density."""
    size = draws.shape[-1]
    means = draws.mean(axis=2)
    centred = draws - means[:, :, None]
    covariance = centred.swapaxes(2, 3) @ centred / draws.shape[2]
    roots = np.linalg.cholesky(covariance * (1.2 + 0.2 * np.eye(size)) + 1e-10 * np.eye(size))
    z = rng.standard_normal((*means.shape[:2], _POINTS_PER_CHAIN, size))
    points = np.concatenate(means[:, :, None] + z @ roots.swapaxes(2, 3), axis=1)
    proposal = logsumexp(
        [log_normal(points, mean, root) for mean, root in zip(means, roots, strict=True)], axis=0
    )
    return points, proposal


def _log_population(points: Floats, record: Record, group: GroupTarget) -> Floats:
    """Under the chain's average population."""
    if group.people.priors.family != TRAIT:
        alpha, beta = np.exp(np.log([record.alpha, record.beta]).mean(axis=1))
        return log_beta(points, alpha, beta)
    roots = record.scale[..., None] * record.root
    covariance = (roots @ roots.mT).mean(axis=0)
    # A chain can be stuck where the correlations are all but singular.
    root = np.linalg.cholesky(covariance * (1 + 1e-8 * np.eye(len(covariance))))
    return log_normal(points, record.centre.mean(axis=0), root)
