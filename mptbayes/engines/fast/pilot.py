"""Short runs from dispersed starts, from which the sampler's parameterisation is learned."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mptbayes.engines.fast.compiled.factors import is_diagonal
from mptbayes.engines.fast.compiled.memory import TRAIT, Record
from mptbayes.engines.fast.jumps import Jumps
from mptbayes.engines.fast.modes import disputed_participants, most_diverse, released, settle
from mptbayes.engines.fast.nuts import Chain, Segment, joined, run_chains
from mptbayes.engines.fast.starts import dispersed_starts
from mptbayes.engines.fast.target import GroupTarget, Target, Workspace
from mptbayes.engines.fast.units import Parameterisation, UnitsTarget, squeezed
from mptbayes.engines.fast.valleys import needing_bends, planned
from mptbayes.engines.integration.approximation import (
    NormalApproximation,
    from_eigen,
    regressed_information,
)
from mptbayes.engines.maximum_likelihood.maximum import tied_maxima
from mptbayes.progress import Progress
from mptbayes.trees.program import Floats

# Shallow trees: these runs need to find the bulk, not to mix well.
_FIRST = Segment(tune=30, draws=30, max_depth=5, scores=True)
_SECOND = Segment(tune=40, draws=50, max_depth=5, scores=True)
_FEW_CHAINS, _MANY_CHAINS = 4, 16
# With so few coordinates, many pilot chains cost next to nothing.
_TINY = 40
_DISPUTED_SHARE = 0.005
# A participant who is moved to their own best explanation can be hundreds of a small cell's SDs
# away. Where cells are sampled together, a chain that starts at a z above about 10 can stay there.
_MAX_START_Z = 8.0
# Above this, factorising a matrix for each participant costs more than it gains.
_MOST_EFFECTS_FOR_OWN_INFORMATION = 3


def pilot(
    target: Target, chains: int, rng: np.random.Generator, progress: Progress
) -> tuple[Target, list[Floats], list[Jumps]]:
    """The reparameterised target, a start for each chain, and the jumps that each group needs.

    Where a first few pilot chains disagree, the posterior may have several modes. Many more then
    look for them, and those that end furthest apart go on.
    """
    maxima = [
        tied_maxima(own.forest, own.counts.sum(axis=0)) if own.observed.sufficient else np.empty(0)
        for own in (group.design for group in target.groups)
    ]
    tied = any(len(own) > 1 for own in maxima)
    few = _MANY_CHAINS if tied or target.n_coordinates <= _TINY else _FEW_CHAINS
    for count in dict.fromkeys([max(chains, few), max(chains, _MANY_CHAINS)]):
        progress.stage("Warming up", count * _SECOND.transitions)
        starts = list(dispersed_starts(target, maxima, count, rng))
        runs = run_chains(target, starts, _FIRST, rng, progress.update)
        # One approximation cannot serve two modes, and would throw chains from one into the other.
        if tied:
            first, starts = target, [run.positions[-1] for run in runs]
        else:
            first, starts, *_ = _reparameterised(target, runs, None)
        runs = run_chains(first, starts, _SECOND, rng, progress.update)
        second = _reparameterised(first, runs, rng, learn_if_disputed=not tied)
        if not second.disputed:
            break
    starts = [second.starts[k] for k in most_diverse(second.places, chains)]
    return second.target, starts, second.jumps


class _Stage(NamedTuple):
    """A better target, each chain's position in it, and its participants' average effects."""

    target: Target
    starts: list[Floats]
    places: Floats
    disputed: bool
    jumps: list[Jumps]


def _reparameterised(
    target: Target,
    runs: list[Chain],
    rng: np.random.Generator | None,
    learn_if_disputed: bool = True,
) -> _Stage:
    """Without `rng`, chains go on to look for modes; with it, they leave those without mass."""
    groups: list[GroupTarget] = []
    positions, places, jumps, disputed = [], [], [], False
    for index, group in enumerate(target.groups):
        records = [run.records[index][0] for run in runs]
        if rng is None:
            leaders, effects = np.arange(len(runs)), released(records, group)
        else:
            leaders, effects = settle(records, group, rng)
        kept = list(zip(*(runs[k].records[index] for k in np.unique(leaders)), strict=True))
        disputed |= bool(disputed_participants(kept[0]).mean() > _DISPUTED_SHARE)
        learn = learn_if_disputed or not disputed
        units = tuple(
            _learned(own, was, kind, rng is not None) if learn else was
            for kind, (own, was) in enumerate(zip(kept, group.units, strict=True))
        )
        groups.append(replace(group, units=units).align_with(groups))
        hypers = (runs[k].positions[-1][target.hyper_indices[index]] for k in leaders)
        positions.append([
            _carried_over(hyper, runs[k].records[index], own, group, groups[-1])
            for hyper, k, own in zip(hypers, leaders, effects, strict=True)
        ])  # fmt: skip
        # Gibbs steps know nothing of an umbrella.
        jumps.append(
            planned(kept[0], group, groups[-1]) if rng and not target.umbrella else Jumps()
        )
        places.append([records[k].effects.mean(axis=0).ravel() for k in leaders])
    space = Workspace(replace(target, groups=tuple(groups)))
    starts = [_joined(space, parts) for parts in zip(*positions, strict=True)]
    return _Stage(space.target, starts, np.hstack(places), disputed, jumps)


def _carried_over(
    hyper: Floats, records: list[Record], effects: Floats, before: GroupTarget, after: GroupTarget
) -> tuple[Floats, list[Floats]]:
    """A chain's `hyper` and its units' effects in a new parameterisation. Correlations restart."""
    levels = [own[-1] for own in before.levels(records)]
    effects, by_kind = effects - before.shifts(records[0].coefficients[-1], levels), []
    for kind, (record, was, now) in enumerate(zip(records, before.units, after.units, strict=True)):
        old, new, size = was.parameterisation, now.parameterisation, now.size
        own, moved = hyper[after.starts[kind] : after.starts[kind + 1]], old.original[new.order]
        centre, scale = record.centre[-1, moved], record.scale[-1, moved]
        if len(own):
            own[: 2 * size], own[2 * size :] = own[: 2 * size].reshape(2, size)[:, moved].ravel(), 0
        if now.priors.family == TRAIT:
            first, second = (
                1 + (one.attenuation * now.attenuated)[new.order] * scale**2 for one in (old, new)
            )
            # The centre lacks any mean of crossed effects, which is not attenuated.
            own[:size] += centre * (second**-0.5 - first**-0.5)
        by_kind.append((record.effects[-1] if kind else effects)[:, moved])
    return hyper, by_kind


def _joined(space: Workspace, parts: Sequence[tuple[Floats, list[Floats]]]) -> Floats:
    start = np.zeros(space.target.n_coordinates)
    for index, (hyper, _) in zip(space.target.hyper_indices, parts, strict=True):
        start[index] = hyper
    # nutpie sets its first scales from the gradient, which must not be 0.
    start[start == 0] = 0.1
    max_z = _MAX_START_Z if len(parts) > 1 else np.inf
    for group, (_, by_kind) in enumerate(parts):
        # Participants' z depend on the items' effects.
        for kind in reversed(range(len(by_kind))):
            space.place(start, group, kind, by_kind[kind], max_z)
    return start


def _learned(
    records: Sequence[Record], units: UnitsTarget, crossed: int, last: bool
) -> UnitsTarget:
    """Regress each participant's or item's scores on their effects.

    Unlike the curvature at a mode, this averages over the whole posterior, and it exists where a
    participant's likelihood has no maximum.
    """
    original, draws = units.parameterisation.original, joined(records)
    effects, scores = (
        own[..., original].astype(float).swapaxes(0, 1) for own in (draws.effects, draws.scores)
    )
    if crossed and units.count > 1:
        # The items' mean trades off against an intercept, and moves without changing any score.
        effects -= effects.mean(axis=0)
    centre, scale = (own[:, original] for own in (draws.centre, abs(draws.scale)))
    bend = np.zeros(units.size)
    if last:
        bend[list(needing_bends(draws, units))] = 1
        high, low = (squeezed(end, bend) for end in (centre + scale, centre - scale))
        scale, scores = (high - low) / 2, scores * np.hypot(1, effects * bend)
        effects = squeezed(effects, bend)
    scale = scale.mean(axis=0)
    scales = np.outer(scale, scale)
    if is_diagonal(units.priors.family, units.size):
        spread = scores.std(axis=1) / (effects.std(axis=1) + 1e-6)
        information = spread[:, None] * np.eye(units.size)
    else:
        information = regressed_information(effects, scores)
    strengths, directions = np.linalg.eigh(information * scales)
    # The share of the population's variance that a participant's data leave.
    left = from_eigen(1 / (1 + np.maximum(strengths, 0)), directions)
    unmeasured = np.diagonal(left.mean(axis=0))
    if crossed or units.size > _MOST_EFFECTS_FOR_OWN_INFORMATION:
        left = left.mean(axis=0, keepdims=True)
    information = (np.linalg.inv(left) - np.eye(units.size)) / scales
    through = NormalApproximation.through(information, effects.mean(axis=1), scores.mean(axis=1))
    order = units.ordering(unmeasured)
    return replace(units, learned=Parameterisation(through, order, unmeasured, bend))
