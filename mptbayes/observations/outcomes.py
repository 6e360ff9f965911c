"""Counts, and for each trial a continuous outcome whose distribution depends on the branch."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from mptbayes import limits
from mptbayes.data.outcomes import trials_of, with_outcomes
from mptbayes.data.sample import Outcome, Sample
from mptbayes.observations.counts import Counts, both_tails
from mptbayes.trees.forest import Forest
from mptbayes.trees.links import link_of
from mptbayes.trees.program import Floats, Program, probabilities
from mptbayes.trees.timing import Component, Outputs

if TYPE_CHECKING:
    from mptbayes.kernel.mixtures import Mixtures
    from mptbayes.kernel.structs import Packed

# On the log scale. A shift starts at half the fastest time, so this must stay below ln 2.
_SCATTER = 0.4
# Candidates for each pending trial in each round of rejection sampling. For trials that remain, the
# distribution function is inverted on a grid.
_CANDIDATE_COUNTS, _GRID_CELLS = (3, 16, 128), 1024


@dataclass(frozen=True, eq=False)
class Outcomes(Counts):
    """`outcomes` are by (row, trial), sorted by category and padded with zeros."""

    sufficient = False

    outcomes: Floats

    def further(self, in_lanes: Callable[[NDArray[Any]], Floats]) -> "tuple[Mixtures, ...]":
        from mptbayes.observations.mixtures import mixtures_of

        counts, outcomes = map(in_lanes, (self.values, self.outcomes))
        units = (own.reshape(-1, *own.shape[-2:]) for own in (counts, outcomes))
        return (mixtures_of(self.forest, *units),)

    @cached_property
    def _terms(self) -> "list[tuple[Mixtures, Packed]]":
        from mptbayes.kernel.lanes import to_blocks
        from mptbayes.kernel.structs import Packed

        return [(term, Packed(term)) for term in self.further(to_blocks)]

    def __reduce__(self) -> tuple[Any, ...]:
        """Addresses mean nothing to another process."""
        return type(self), (self.forest, self.values, self.outcomes)

    def given_categories(self, eta: Floats) -> tuple[Floats, Floats]:
        """What the outcomes add to the log likelihood of `Counts`, and its gradient."""
        from mptbayes.kernel.outcomes import call_term

        rows = np.broadcast_to(eta, (*eta.shape[:-2], len(self.values), eta.shape[-1]))
        (values, gradient), *others = (call_term(*term, rows) for term in self._terms)
        for more_values, more_gradient in others:
            values, gradient = values + more_values, gradient + more_gradient
        return values[..., 0], gradient

    def log_likelihood(self, eta: Floats) -> tuple[Floats, Floats]:
        """Of categories and outcomes together, as a density in the outcomes' own unit."""
        (first, scores), (second, more) = super().log_likelihood(eta), self.given_categories(eta)
        return first + second, scores + more

    def to_pymc(self, pm: Any, eta: Any, dim: str) -> None:
        from mptbayes.kernel.op import RowDensity

        super().to_pymc(pm, eta, dim)
        pm.Potential("outcomes", RowDensity(self.given_categories)(eta)[0].sum())

    def ceilings(self) -> Floats:
        """A shift lies below each trial of a category whose branches all have it."""
        forest, (row, category, values) = self.forest, trials_of(self.values, self.outcomes)
        found = np.full((len(self.values), len(forest.parameters)), np.inf)
        for number, components in _mixture(forest)[1].items():
            shift, *others = {one.call.shift for one in components}
            if shift in forest.parameters and not others:
                own, place = category == number, forest.parameters.index(shift)
                np.minimum.at(found[:, place], row[own], forest.link(shift).inverse(values[own]))
        return found

    def rough_probits(self, count: int, rng: np.random.Generator) -> Floats:
        """Scattered guesses by (count, parameter), at which every trial is possible."""
        values, forest = trials_of(self.values, self.outcomes)[2], self.forest
        moments = float(values.mean()), float(values.std()) + 1e-9, float(values.min())
        eta = rng.uniform(-1, 1, (count, len(forest.parameters)))
        for k, link in forest.linked.items():
            eta[:, k] *= _SCATTER
            if (role := forest.roles.get(forest.parameters[k])) is None:
                continue
            guess = role.distribution.rough(*moments)[role.place]
            if link.scale == "log":
                eta[:, k] += link.inverse(abs(guess) if role.leads else 0.05 * abs(guess))
            elif role.argument.kind == "log time":
                eta[:, k] += link.inverse(guess) * role.leads
            else:
                eta[:, k] = link.inverse(guess * role.leads + moments[1] * eta[:, k] / 4)
        return eta


@lru_cache(maxsize=8)
def _mixture(forest: Forest) -> tuple[Program, dict[int, list[Component]]]:
    outputs = Outputs(forest)
    ordered = sorted(outputs.components, key=lambda one: one.category)
    grouped = itertools.groupby(ordered, lambda one: one.category)
    return outputs.program(), {category: list(own) for category, own in grouped}


def draw_outcomes(
    forest: Forest,
    eta: Floats,
    row: NDArray[np.intp],
    category: NDArray[np.intp],
    rng: np.random.Generator,
) -> Floats:
    """One for each trial, given its category and its row of `eta`, within any bounds."""
    outputs = probabilities(_mixture(forest)[0], *both_tails(eta)).T
    values = _draw_untruncated(forest, outputs, row, category, rng)
    if not forest.outcome_bounds.is_truncated:
        return values
    lower, upper = forest.outcome_bounds.limits
    pending = np.flatnonzero((values < lower) | (values > upper))
    for candidate_count in _CANDIDATE_COUNTS:
        trials = pending.repeat(candidate_count)
        candidates = _draw_untruncated(forest, outputs, row[trials], category[trials], rng)
        accepted = (lower <= candidates) & (candidates <= upper)
        values[trials[accepted]] = candidates[accepted]
        pending = pending[~accepted.reshape(-1, candidate_count).any(axis=1)]
        if not len(pending):
            return values
    for row_index, category_index in np.unique([row[pending], category[pending]], axis=1).T:
        trials = pending[(row[pending] == row_index) & (category[pending] == category_index)]
        values[trials] = _invert_truncated(
            forest, eta[row_index], category_index, rng.random(len(trials))
        )
    return values


def _invert_truncated(forest: Forest, eta: Floats, category: int, levels: Floats) -> Floats:
    """Quantiles of a category's outcome within bounds that hold little of its mass.

    That mass is then spread thinly or lies next to a bound, where the grid is finest.
    """
    lower, upper = forest.outcome_bounds.limits
    if _mixture(forest)[1][category][0].call.distribution.is_positive:
        lower = max(lower, 0.0)
    if np.isfinite(upper - lower):
        edges = lower + (upper - lower) * np.sin(np.linspace(0, np.pi / 2, _GRID_CELLS + 1)) ** 2
    else:
        scale = link_of("time", forest.definitions.unit).factor
        distances = np.append(0, scale * np.geomspace(1e-6, 1e4, _GRID_CELLS))
        edges = lower + distances if np.isfinite(lower) else upper - distances[::-1]
    counts = np.zeros((_GRID_CELLS, len(forest.categories)), dtype=np.int64)
    counts[:, category] = 1
    untruncated = Outcomes(forest, counts, (edges[:-1, None] + edges[1:, None]) / 2)
    log_densities = untruncated.given_categories(eta[None])[0]
    masses = np.exp(log_densities - log_densities.max()) * np.diff(edges)
    return np.asarray(np.interp(levels * masses.sum(), np.append(0, masses.cumsum()), edges))


def _draw_untruncated(
    forest: Forest,
    outputs: Floats,
    row: NDArray[np.intp],
    category: NDArray[np.intp],
    rng: np.random.Generator,
) -> Floats:
    """`outputs` are those of the mixture's program, by (output, row)."""
    components, values = _mixture(forest)[1], np.empty(len(row))
    for number, own in components.items():
        trials = np.flatnonzero(category == number)
        weights = outputs[[one.weight for one in own]].cumsum(axis=0)[:, row[trials]]
        chosen = (weights[:-1] < rng.random(len(trials)) * weights[-1]).sum(axis=0)
        for k, one in enumerate(own):
            places = trials[chosen == k]
            arguments: Sequence[Floats] = [outputs[j, row[places]] for j in one.arguments]
            values[places] = one.call.distribution.draw(rng, *arguments)
    return values


def with_drawn_outcomes(
    sample: Sample, eta: Floats, rng: np.random.Generator, name: str | None = None
) -> Sample:
    """For simulated counts, with `eta` by row. A model without distributions has none."""
    if not (definitions := sample.forest.definitions).distributions:
        return sample
    limits.enforce(int(sample.counts.sum()), limits.TIMED_TRIALS, "trials with an outcome", "items")
    row, category, _ = trials_of(sample.counts)
    values = draw_outcomes(sample.forest, eta, row, category, rng)
    outcome = Outcome(name or "rt", definitions.unit, sample.forest.outcome_bounds)
    return with_outcomes(replace(sample, outcome=outcome), row, category, values)
