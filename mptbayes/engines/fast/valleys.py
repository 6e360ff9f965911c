"""Find, from some chains' records, the valleys that need jumps."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from mptbayes.engines.fast.compiled.memory import BETA, TRAIT, Record
from mptbayes.engines.fast.jumps import Jumps
from mptbayes.engines.fast.modes import DISAGREEMENT, disagreement, misfits
from mptbayes.engines.fast.nuts import joined
from mptbayes.engines.fast.target import GroupTarget
from mptbayes.engines.fast.units import UnitsTarget
from mptbayes.engines.integration.approximation import find_modes
from mptbayes.trees.program import Floats

# With α or β below the first, a tenth of the members are a thousand times nearer the bound than
# the mean is. Below the second, most of them are.
_SMALL_SHAPE, _TINY_SHAPE = 0.3, 0.04
# Below 1, the density has a spike at the bound, into which chains enter slowly.
_SPIKED_SHAPE = 1.0
# A chain whose draws so far apart correlate so highly has an effective size of about 4% of them.
_LAG, _SLOW = 10, 0.45
# A population widens for a member who moves away from the rest.
_WIDENING = 1.5
# In log density: an explanation so far behind the best has no mass to speak of.
_NEGLIGIBLE = 10.0
_MOST_PARTICIPANTS = 24


def _below(record: Record, units: UnitsTarget, shape: float, share: float) -> frozenset[int]:
    """The effects whose α or β is below `shape` in that share of draws, in the design's order."""
    smaller = np.quantile(np.minimum(record.alpha, record.beta), share, axis=0)
    found = units.parameterisation.order[(smaller < shape) & (units.priors.family == BETA)]
    return frozenset(found.tolist())


def _at_bounds(record: Record, units: UnitsTarget) -> frozenset[int]:
    return units.crowded | _below(record, units, _SMALL_SHAPE, 0.75)


def needing_bends(record: Record, units: UnitsTarget) -> frozenset[int]:
    return units.crowded | (_at_bounds(record, units) & _below(record, units, _TINY_SHAPE, 0.25))


def missed_bounds(records: Sequence[Record], units: UnitsTarget, diverging: bool) -> frozenset[int]:
    """Effects without a bend that crowd a bound in some draws, and whose shapes change slowly.

    In `diverging` chains, tiny shapes are reason enough.
    """
    if units.priors.family != BETA or len(records[0].alpha) < 10 * _LAG:
        return frozenset()
    logs = np.log([np.minimum(record.alpha, record.beta) for record in records])
    logs -= logs.mean(axis=(0, 1))
    slow = (logs[:, _LAG:] * logs[:, :-_LAG]).mean(axis=(0, 1)) > _SLOW * logs.var(axis=(0, 1))
    draws = joined(records)
    missed = _below(draws, units, _SMALL_SHAPE, 0.25).intersection(
        units.parameterisation.order[slow].tolist()
    )
    if diverging:
        missed |= _below(draws, units, _TINY_SHAPE, 0.05)
    return missed - units.bent - units.crowded


def planned(records: Sequence[Record], before: GroupTarget, after: GroupTarget) -> Jumps:
    """The jumps for `after`, from a pilot's records in `before`."""
    if not before.explained_by_counts:
        return Jumps()
    gaps, draws = disagreement(records), joined(records)
    if before.people.priors.family == TRAIT:
        people, distances = _second_explanations(draws, before)
        gaps[people] = np.maximum(gaps[people], distances)
    order = before.people.parameterisation.original[after.people.parameterisation.order]
    gaps, widest = gaps[:, order], gaps.max(axis=1, initial=0)
    axes = {
        int(person): tuple(np.argsort(-gaps[person])[:2].tolist())
        for person in np.argsort(-widest)[:_MOST_PARTICIPANTS]
        if widest[person] > DISAGREEMENT
    }
    if at_bounds := _at_bounds(draws, before.people):
        # Once there are jumps, further ones cost little.
        at_bounds |= _below(draws, before.people, _SPIKED_SHAPE, 0.1)
    crowded = after.people.parameterisation.original[list(at_bounds)]
    return Jumps(axes, frozenset(crowded.tolist()))


def _second_explanations(record: Record, group: GroupTarget) -> tuple[NDArray[np.intp], Floats]:
    """Misfits, and how many SDs by effect lie between two maxima of their density, if any.

    All chains may have missed one. So each misfit climbs from where the chains had them, and from
    their own best explanation.
    """
    people, explanations = misfits(record, group)
    explanations, people = explanations[np.argsort(people)], np.sort(people)
    design, to_design = group.design.of(people), group.people.to_design
    coefficients, draws = record.coefficients.mean(axis=0), record.effects[:, people]

    def likelihood(effects: Floats) -> tuple[Floats, Floats]:
        values, scores = design.log_likelihood(effects @ to_design.T, coefficients, [], True)
        return values, scores @ to_design

    roots = _WIDENING * record.scale[..., None] * record.root
    root, centre = np.linalg.cholesky((roots @ roots.mT).mean(axis=0)), record.centre.mean(axis=0)
    starts = np.array([draws[-1], explanations]) - group.shifts(coefficients)[people] - centre
    climb = partial(find_modes, likelihood, centre, root)
    ends = np.array([climb(start) for start in starts @ np.linalg.inv(root).T])
    heights = likelihood(centre + ends @ root.T)[0] - (ends**2).sum(axis=-1) / 2
    distances = abs((ends[0] - ends[1]) @ root.T) / (draws.std(axis=0) + 1e-12)
    return people, distances * (heights[1] > heights[0] - _NEGLIGIBLE)[:, None]
