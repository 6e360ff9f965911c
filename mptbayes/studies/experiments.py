"""What a condition of a study simulates, and its replications' data."""

from abc import ABC, abstractmethod
from collections import namedtuple
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mptbayes.data.sample import Sample
from mptbayes.errors import MPTError
from mptbayes.hypotheses.cells import Factors, Values
from mptbayes.populations.population import Population
from mptbayes.populations.simulation import simulate_counts, simulate_groups, simulated_sample
from mptbayes.posterior.next_study import FittedPopulation
from mptbayes.studies.identity import digest
from mptbayes.trees.forest import Forest
from mptbayes.trees.program import Floats

_PARTICIPANTS_IN_BLOCK, _LARGEST_BLOCK = 10_000, 250
# The name and the fields of this type are part of stored fingerprints.
_HashedLevel = namedtuple("GroupLevel", "population coefficients items crossed_levels")  # type: ignore[name-match]


@dataclass(frozen=True, eq=False)
class Experiment(ABC):
    """A replication's data depend on the seed and on its own and the condition's number alone."""

    forest: Forest
    seed: int
    number: int

    @abstractmethod
    def sample(self, replication: int) -> Sample: ...

    @abstractmethod
    def spelled(self) -> list[Any]:
        """The groups by name, and all else that decides the data."""

    @abstractmethod
    def truth(self, group: str | None, quantity: str, parameter: str) -> float:
        """NaN where the generating population does not define it."""

    def true_cells(self, factors: Factors, on: str) -> Values:
        def value(group: int, name: str) -> Floats:
            return np.array([self.truth(factors.groups[group], on, name)])

        return Values(lambda cell: cell.averaged(value) * (np.nan if cell.setting else 1))

    def fit_seed(self, replication: int) -> int:
        return int(
            np.random.SeedSequence([self.seed, self.number, replication, 1]).generate_state(1)[0]
        )


@dataclass(frozen=True, eq=False)
class FromFit(Experiment):
    """Replication k has the population of `draws[k]`, or without `draws` that of the first."""

    population: FittedPopulation
    sizes: dict[str | None, int]
    trials: NDArray[np.int64]
    draws: tuple[int, ...] = ()

    def sample(self, replication: int) -> Sample:
        rng = np.random.default_rng([self.seed, self.number, replication, 0])
        draw = self.draws[replication] if self.draws else 0
        return self.population.sample(self.sizes, self.trials, draw, rng)[0]

    def spelled(self) -> list[Any]:
        own = self.population
        data = own.analysis.sample.others, own.design.formulas, own.design.person, self.trials
        levels = [_HashedLevel(*level[:4]) for level in own.levels]
        strata = [level.strata for level in own.levels if level.strata]
        return [self.sizes, digest([levels, *data, *strata])]

    def truth(self, group: str | None, quantity: str, parameter: str) -> float:
        factors = self.population.analysis.cells
        try:
            setting = {} if group is None else dict([factors.level(group)])
            values = self.population.values(quantity)
            return float(values.of(factors.cell(parameter, setting))[0])
        except MPTError:
            return np.nan

    def true_cells(self, factors: Factors, on: str) -> Values:
        """For a fit with other groups than the population's, they are unknown."""
        own = self.population.analysis.cells
        if (factors.levels.keys(), factors.groups) == (own.levels.keys(), own.groups):
            return self.population.values(on)
        return Values(lambda _: np.array([np.nan]))


@dataclass(frozen=True, eq=False)
class FromPopulations(Experiment):
    groups: dict[str | None, tuple[Population, int]]
    trials: NDArray[np.int64]

    def spelled(self) -> list[Any]:
        return [self.groups, self.trials.tolist()]

    @cached_property
    def block_size(self) -> int:
        """Small replications are drawn in fixed blocks, which is far quicker than one by one."""
        return min(
            max(_PARTICIPANTS_IN_BLOCK // sum(size for _, size in self.groups.values()), 1),
            _LARGEST_BLOCK,
        )

    def counts(self, replication: int) -> NDArray[np.int64]:
        block, place = divmod(replication, self.block_size)
        return np.asarray(_block(self, block)[place])

    def pooled_counts(self, replications: range) -> NDArray[np.int64]:
        """By (replication, group, category)."""
        first, last = (replications[k] // self.block_size for k in (0, -1))
        starts = np.cumsum([0, *(size for _, size in self.groups.values())])[:-1]
        sums = [
            np.add.reduceat(_block(self, block), starts, axis=1) for block in range(first, last + 1)
        ]
        return np.concatenate(sums)[replications[0] - first * self.block_size :][
            : len(replications)
        ]

    def sample(self, replication: int) -> Sample:
        if self.forest.definitions.distributions:
            rng = np.random.default_rng([self.seed, self.number, replication, 0])
            return simulate_groups(self.forest, self.groups, self.trials, rng)[0]
        return simulated_sample(self.forest, self.groups, self.counts(replication).copy())

    @cached_property
    def _truths(self) -> dict[str | None, dict[str, Any]]:
        return {name: own.quantities_in(self.forest) for name, (own, _) in self.groups.items()}

    def truth(self, group: str | None, quantity: str, parameter: str) -> float:
        values = self._truths.get(group, {}).get(quantity)
        target = dict(self.forest.restricted).get(parameter, parameter)
        if values is None or quantity == "rho" or target not in self.forest.parameters:
            fixed = quantity in ("theta_mean", "theta_median") and not isinstance(target, str)
            return float(target) if fixed else np.nan
        return float(values[self.forest.parameters.index(target)])


@lru_cache(maxsize=1)
def _block(experiment: FromPopulations, block: int) -> NDArray[np.int64]:
    rng = np.random.default_rng([experiment.seed, experiment.number, block, 0])
    return simulate_counts(
        experiment.forest, experiment.groups, experiment.trials, (experiment.block_size,), rng
    )[0]
