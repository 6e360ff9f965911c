"""A fit as the population of another study, with its design."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr

from mptbayes import limits
from mptbayes.data.identity import as_names
from mptbayes.data.sample import Sample
from mptbayes.design.matrices import Design
from mptbayes.errors import MPTError, listing, whole_number
from mptbayes.families.levels import GroupLevel
from mptbayes.hypotheses.cells import Values
from mptbayes.hypotheses.values import population_values
from mptbayes.observations.counts import draw_counts
from mptbayes.observations.outcomes import with_drawn_outcomes
from mptbayes.populations.population import BetaPopulation
from mptbayes.populations.simulation import SOURCE, Items, Sizes, trials_by_tree
from mptbayes.trees.program import Floats

if TYPE_CHECKING:
    from mptbayes.posterior.analysis import Analysis
    from mptbayes.posterior.draws import Posterior

_DRAWS = 1000


class PopulationSource(ABC):
    """What `simulate` and `Condition` take in place of a population."""

    @property
    @abstractmethod
    def model(self) -> Any: ...

    @property
    @abstractmethod
    def _population(self) -> "FittedPopulation": ...


@dataclass(frozen=True, eq=False)
class FittedPopulation:
    """`levels` are by group, with a leading axis for posterior draws."""

    analysis: "Analysis"
    levels: list[GroupLevel]

    @classmethod
    def of(cls, posterior: "Posterior") -> Self:
        analysis, picks, levels = posterior.analysis, posterior.picks(_DRAWS), []
        for name in analysis.groups:
            level = posterior.level(name, picks)._replace(crossed_levels=[])
            if analysis.pooled:
                parameters = analysis.sample.forest.parameters
                means = posterior.of_group(name)["theta_mean"].sel(parameter=list(parameters))
                theta = means.to_numpy()[divmod(picks, posterior.shape[1])]
                alike = BetaPopulation(parameters, theta, 0 * theta)
                level = GroupLevel.without_items(alike, theta[:, :0])
            levels.append(level)
        return cls(replace(analysis, sample=replace(analysis.sample, trials=None)), levels)

    @property
    def n_draws(self) -> int:
        return len(self.levels[0].coefficients)

    def estimated(self) -> Self:
        """With the posterior means as its only draw."""
        levels = [one.mapped(lambda own: own.mean(axis=0, keepdims=True)) for one in self.levels]
        return replace(self, levels=levels)

    def values(self, on: str) -> Values:
        """Each cell's quantity `on`, by draw."""
        return population_values(self.analysis.cells, self.levels, self.design, on)

    @cached_property
    def design(self) -> Design:
        return self.analysis.unmerged_design

    @cached_property
    def strata(self) -> dict[str | None, tuple[int, NDArray[np.intp]]]:
        """Each combination of between-participant levels, with its group and its participants."""
        first = np.unique(self.design.person, return_index=True)[1]
        factors = [p for p in self.design.predictors.values() if p.between and p.levels]
        found = {}
        for group, (name, people) in enumerate(self.analysis.groups.items()):
            for codes in itertools.product(*(range(len(part.levels)) for part in factors)):
                pairs = list(zip(factors, codes, strict=True))
                inside = np.all([p.codes[first[people]] == code for p, code in pairs], axis=0)
                labels = [*filter(None, [name]), *(part.levels[code] for part, code in pairs)]
                if len(own := people[inside] if factors else people):
                    found[", ".join(labels) or None] = group, own
        return found

    def sizes(self, participants: Sizes | None) -> dict[str | None, int]:
        """A number serves each group. Without one, the sizes are the fit's own."""
        if participants is None:
            return {name: len(people) for name, (_, people) in self.strata.items()}
        given: dict[Any, int] = (
            {str(name): size for name, size in participants.items()}
            if isinstance(participants, Mapping)
            else dict.fromkeys(self.strata, participants)
        )
        if given.keys() != self.strata.keys():
            raise MPTError(
                f"participants must name the fit's groups, {listing(filter(None, self.strata))},"
                f" not {listing(given)}."
            )
        sizes = {name: whole_number("participants", given[name], 1) for name in self.strata}
        cells = sum(sizes.values()) * self.design.counts.size / self.design.n_participants
        limits.enforce(cells, limits.CELLS, "cells of counts", "participants")
        return sizes

    def trials(self, items: Items | None) -> NDArray[np.int64]:
        """By (row of the fit's data, tree). `items` are for each within-participant cell."""
        design = self.design
        trials = design.forest.tree_totals(design.counts)
        if items is None:
            if self.analysis.pooled:
                raise MPTError("These data have no participants. Give each one's trials as items=.")
            return trials
        if (
            design.crossed
            or design.forest.settings
            or not all(p.between or p.levels for p in design.predictors.values())
        ):
            raise MPTError(
                "With item effects, trial-level predictors or columns in formulas, participants get"
                " the trials of those in the fit. Leave items= out."
            )
        cell, found = design.person * len(design.cell_names) + design.cell, np.zeros_like(trials)
        for tree, number in enumerate(trials_by_tree(design.forest, items)):
            rows = np.flatnonzero(trials[:, tree])
            found[rows[np.unique(cell[rows], return_index=True)[1]], tree] = number
        return found

    def sample(
        self,
        sizes: Mapping[str | None, int],
        trials: NDArray[np.int64],
        draw: int,
        rng: np.random.Generator,
    ) -> tuple[Sample, Floats]:
        """The data, and each participant's typical θ.

        Each takes the predictors and trials of one participant of the fit. Items are new.
        """
        design = self.design
        rows_of = np.split(
            np.argsort(design.person, kind="stable"), np.bincount(design.person).cumsum()
        )
        levels = [level.mapped(lambda values: values[draw]) for level in self.levels]
        items = [level.draw_item_effects(design, rng) for level in levels]
        if self.analysis.family.shared_items:
            items = items[:1] * len(levels)
        rows, eta, theta = list[NDArray[np.intp]](), [], []
        for name, (group, people) in self.strata.items():
            size = sizes[name]
            own = [rows_of[k] for k in np.resize(rng.permutation(people), size)]
            person = np.repeat(np.arange(size), list(map(len, own)))
            part, level = replace(design.take(np.concatenate(own)), person=person), levels[group]
            effects = level.get_population(part.stratum[:1]).draw_probits((size,), rng)
            probits = part.probits(
                effects[person] if part.plain else effects, level.coefficients, items[group]
            )
            eta.append(part.observed.settled(probits, rng))
            theta.append(ndtr(part.typical.probits(effects, level.coefficients, [])))
            rows += own
        cells = design.observed.probabilities(np.concatenate(eta))
        counts = draw_counts(design.forest, cells, trials[np.concatenate(rows)], rng)
        outcome = self.analysis.sample.outcome
        sample = with_drawn_outcomes(
            self._as_sample(rows, counts), np.concatenate(eta), rng, outcome and outcome.name
        )
        return sample, np.concatenate(theta)

    def _as_sample(self, rows: list[NDArray[np.intp]], counts: NDArray[np.int64]) -> Sample:
        """Of the fit's other columns, only those of the design come along."""
        old, design = self.analysis.sample, self.design
        used = [
            *as_names(self.analysis.group),
            *design.predictors,
            *design.crossed_by_column,
            old.item,
        ]
        used += old.forest.settings.original.definitions.columns if old.forest.settings else ()
        kept = {*(old.column(name).name for name in filter(None, used)), *old.within}
        name = max(old.id_columns, key=lambda n: old.others[n].nunique(), default="participant")
        ids = np.repeat(np.arange(1, len(rows) + 1), list(map(len, rows)))
        others = old.others[[n for n in old.others if n in kept and n != name]]
        others = others.iloc[np.concatenate(rows)].reset_index(drop=True)
        others.insert(0, name, ids)
        people = ids.astype(str).astype(object)
        return Sample(old.forest, counts, people, others, SOURCE, (name,), old.within, old.item)
