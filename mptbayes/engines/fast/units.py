"""Participants, or the levels of a crossed column, in the sampler's coordinates."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mptbayes.engines.fast.compiled.ceilings import SOFTNESS, UNBOUNDED
from mptbayes.engines.fast.compiled.memory import FIXED_BETA, TRAIT, Entry, PopulationPriors, Units
from mptbayes.engines.integration.approximation import NormalApproximation, times
from mptbayes.kernel.lanes import WIDTH, from_blocks, to_blocks
from mptbayes.kernel.structs import Indices, allocate
from mptbayes.trees.program import Floats


def entries(matrix: Floats) -> tuple[Entry, ...]:
    """Of a matrix by (target, source). Along diagonals, so that no sum waits for another."""
    places = sorted(np.argwhere(abs(matrix) > 1e-12), key=lambda own: own[0] - own[1])
    return tuple(Entry(j, i, matrix[i, j]) for i, j in places)


def squeezed(effects: Floats, bend: Floats) -> Floats:
    """The y of compiled/tails.py."""
    return np.divide(np.arcsinh(effects * bend), bend, out=np.array(effects, float), where=bend > 0)


class Parameterisation(NamedTuple):
    """What pilot runs learn about coordinates that suit NUTS. It never changes the posterior.

    `approximation` sets the whitening. `order` lists the effects that correlate, from worst to
    best measured, and then the others. `attenuation` is each one's λ in compiled/trait.py,
    and `bend` its b in compiled/tails.py, to whose y the approximation refers.
    """

    approximation: NormalApproximation
    order: Indices
    attenuation: Floats
    bend: Floats

    @property
    def original(self) -> NDArray[np.intp]:
        """The index that undoes `order`."""
        return np.argsort(self.order)


@dataclass(frozen=True, eq=False)
class UnitsTarget:
    """The design's effects are `basis` times those that are sampled. Arrays are by effect.

    The means of `attenuated` effects may have coordinates that depend on their spread.
    `crowded` numbers the effects whose beta population is known to need a bend and jumps.
    Any `ceilings` are by (unit, effect). An effect has the SD of its entry of any `sd_leaders`.
    """

    count: int
    priors: PopulationPriors
    has_mean: NDArray[np.bool_]
    correlates: NDArray[np.bool_]
    attenuated: NDArray[np.bool_]
    basis: Floats
    crowded: frozenset[int] = frozenset()
    learned: Parameterisation | None = None
    ceilings: Floats | None = None
    unsigned: bool = False
    sd_leaders: NDArray[np.intp] | None = None

    @property
    def size(self) -> int:
        return len(self.basis)

    @cached_property
    def parameterisation(self) -> Parameterisation:
        """Until a pilot has run, it is non-centred."""
        flat, none = NormalApproximation.flat(self.count, self.size), np.zeros(self.size)
        return self.learned or Parameterisation(flat, self.ordering(none), none, none)

    @cached_property
    def bent(self) -> frozenset[int]:
        return frozenset(np.flatnonzero(self.parameterisation.bend).tolist())

    def ordering(self, unmeasured: Floats) -> Indices:
        return np.lexsort([-unmeasured, ~self.correlates])

    @property
    def n_blocks(self) -> int:
        return -(-self.count // WIDTH)

    @property
    def n_z(self) -> int:
        return self.n_blocks * self.size * WIDTH

    @property
    def n_correlated(self) -> int:
        return int(self.correlates.sum())

    @property
    def n_population(self) -> int:
        if self.priors.family == FIXED_BETA:
            return 0
        return 2 * self.size + self.n_correlated * (self.n_correlated - 1) // 2

    @cached_property
    def to_design(self) -> Floats:
        """By (the design's effect, the sampler's)."""
        return self.basis[:, self.parameterisation.order]

    @cached_property
    def to_sampler(self) -> Floats:
        return np.linalg.inv(self.to_design)

    @cached_property
    def _approximation(self) -> NormalApproximation:
        """In the sampler's order."""
        (information, vector), order, *_ = self.parameterisation
        return NormalApproximation(information[:, order][:, :, order], vector[:, order])

    @property
    def _padded(self) -> int:
        return -(-self.size // WIDTH) * WIDTH

    @property
    def _own(self) -> bool:
        """Whether units differ in their information."""
        return len(self.parameterisation.approximation.information) > 1

    @cached_property
    def _constants(self) -> dict[str, Any]:
        """The fields of `Units` that all chains share."""
        order, priors = self.parameterisation.order, self.priors
        information, vector = self._approximation
        ceilings = np.full((self.n_blocks * WIDTH, self.size), UNBOUNDED)
        if self.ceilings is not None:
            ceilings[: self.count] = np.minimum(self.ceilings[:, order], UNBOUNDED)
        shared, own = np.zeros((self._padded, self._padded)), information[: self.count * self._own]
        shared[: self.size, : self.size] = information[0]
        return {
            "has_ceiling": (ceilings < UNBOUNDED).any(axis=0).astype(np.int64),
            "ceilings": to_blocks(ceilings),
            "n_units": self.count,
            "n_correlated": self.n_correlated,
            "unsigned": int(self.unsigned),
            "present": to_blocks(np.ones(self.count)),
            "priors": priors._replace(
                centres=tuple(priors.centres[s] for s in order),
                spreads=tuple(priors.spreads[s] for s in order if priors.spreads),
            ),
            "has_mean": self.has_mean[order].astype(np.int64),
            "attenuation": (self.parameterisation.attenuation * self.attenuated)[order],
            "bend": self.parameterisation.bend[order],
            "to_centres": entries(self.to_sampler[:, order]),
            "information": shared,
            "own_information": to_blocks(own),
            "information_vector": to_blocks(vector),
        }

    def whitened(self, effects: Floats, memory: Units) -> Floats:
        """The z of compiled/whitening.py, in the population that `memory` last evaluated."""
        (information, vector), population = self._approximation, memory.population
        centre, scale = population.centre, population.scale
        precision = memory.correlations.precision[: self.size, : self.size]
        factor = np.linalg.cholesky(precision + np.outer(scale, scale) * information)
        residual = vector - times(information, centre + from_blocks(memory.shifts, self.count))
        v = ((squeezed(effects, memory.bend) if self.bent else effects) - centre) / scale
        for s in np.flatnonzero(memory.has_ceiling):
            top = from_blocks(memory.ceilings - memory.shifts, self.count)[:, s]
            gap = np.maximum((top - effects[:, s]) / (abs(scale[s]) * SOFTNESS), 1e-3)
            unbent = top - abs(scale[s]) * SOFTNESS * (gap + np.log(-np.expm1(-gap)))
            v[:, s] = (unbent - centre[s]) / scale[s]
        z = times(factor.mT, v) - times(np.linalg.inv(factor), scale * residual)
        return np.asarray(z - (1 - 1 / memory.mean_stretch) * z.mean(axis=0))

    def memory(
        self, start: int, z_start: int, lengths: dict[str, int], is_swept: NDArray[np.bool_] | None
    ) -> Units:
        """`is_swept` is by effect in the design's order, or None for participants."""
        stretch = np.ones(self.size)
        if is_swept is not None and self.learned is not None:
            stretch[is_swept] = self.learned.attenuation[is_swept] ** -0.5
        own = {"one": 1, "unit": self.count, "block": self.n_blocks, "effect": self.size}
        own["trait_effect"] = self.size * (self.priors.family == TRAIT)
        own |= {"padded_effect": self._padded, "own_effect": self.size * self._own}
        own["item_z"] = 0 if is_swept is None else self.n_z
        own["padded_pair"] = -(-math.comb(self.n_correlated, 2) // WIDTH) * WIDTH
        units: Units = allocate(
            Units,
            lengths | own,
            start=start,
            z_start=z_start,
            mean_stretch=stretch[self.parameterisation.order],
            **self._constants,
        )
        work = units.correlations
        for matrix in (work.root, work.inverse_root, work.inverse_root_transposed, work.precision):
            np.fill_diagonal(matrix, 1)
        return units
