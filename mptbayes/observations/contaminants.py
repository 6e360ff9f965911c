"""Counts of participants of whom some answer at random within each tree.

The model gets one more parameter, the last, which all participants share. Its trees first branch
into random responding and the rest, and each participant takes one of those two ways in all trials.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from mptbayes.errors import MPTError
from mptbayes.observations.counts import Counts
from mptbayes.trees.equations import Factor, Product
from mptbayes.trees.forest import Branch, Forest
from mptbayes.trees.program import CERTAIN, Floats

SHARE = "contaminants"


def with_contaminants(forest: Forest) -> Forest:
    if forest.contaminated:
        return forest
    forest.require_counts("contaminants=True", "Leave out such participants with data.exclude.")
    if SHARE in {*forest.reported, *dict(forest.restricted)}:
        raise MPTError(f"The share of random responders is called {SHARE}. Rename your parameter.")
    sizes = np.bincount(forest.tree_of_category)[forest.tree_of_category].tolist()
    branches = [
        Branch(tree, label, Product(weight, (*factors, Factor(SHARE, True))))
        for tree, label, (weight, factors) in forest.branches
    ]
    branches += [
        Branch(*cell, Product(1 / size, (Factor(SHARE),)))
        for cell, size in zip(forest.cells, sizes, strict=True)
    ]
    return replace(
        forest,
        branches=tuple(branches),
        parameters=(*forest.parameters, SHARE),
        unordered=forest.unordered and with_contaminants(forest.unordered),
        contaminated=True,
    )


@dataclass(frozen=True, eq=False)
class ContaminatedCounts(Counts):
    """A participant's rows follow each other, and have equal parts of their log likelihood."""

    person: NDArray[np.intp]

    @cached_property
    def _first_rows(self) -> NDArray[np.intp]:
        return np.unique(self.person, return_index=True)[1]

    def _summed(self, rows: Floats) -> Floats:
        return np.add.reduceat(rows, self._first_rows, axis=-1)

    @cached_property
    def at_random(self) -> Floats:
        """Each participant's Σ n ln p, if they are a contaminant."""
        return self._summed(_at_random(self.forest, self.values))

    def mixed(self, genuine: Floats, share: Floats) -> tuple[Floats, Floats]:
        """Participants' log likelihoods, and their chances to be a contaminant.

        `genuine` has their log likelihoods as none, and `share` the probit value of the share.
        """
        random = self.at_random + special.log_ndtr(share)
        total = np.logaddexp(genuine + special.log_ndtr(-share), random)
        return total, np.exp(random - total)

    def _genuine(self, eta: Floats) -> tuple[Floats, Floats]:
        values, scores = super().log_likelihood(_with_status(eta, False))
        return self._summed(values), scores

    def chances(self, eta: Floats) -> Floats:
        """To be a contaminant, by (..., participant)."""
        return self.mixed(self._genuine(eta)[0], eta[..., self._first_rows, -1])[1]

    def log_likelihood(self, eta: Floats) -> tuple[Floats, Floats]:
        (genuine, scores), share = self._genuine(eta), eta[..., self._first_rows, -1]
        total, chances = self.mixed(genuine, share)
        tails, rows = special.ndtr(share) * special.ndtr(-share), np.bincount(self.person)
        by_share = (chances - special.ndtr(share)) * np.exp(-(share**2) / 2) / np.sqrt(2 * np.pi)
        scores *= (1 - chances)[..., self.person, None]
        scores[..., -1] = (by_share / np.maximum(tails, 1e-300) / rows)[..., self.person]
        return (total / rows)[..., self.person], scores

    def settled(self, eta: Floats, rng: np.random.Generator, fitted: bool = False) -> Floats:
        chances = self.chances(eta) if fitted else special.ndtr(eta[..., self._first_rows, -1])
        return _with_status(eta, (rng.random(chances.shape) < chances)[..., self.person])

    def _tensor_log_likelihood(self, eta: Any, counts: Any) -> Any:
        import pytensor.tensor as pt

        share, rows = eta[..., self._first_rows, -1], np.bincount(self.person)
        own = super()._tensor_log_likelihood(pt.set_subtensor(eta[..., -1], -CERTAIN), counts)
        ends = self._first_rows + rows - 1
        genuine, random = (
            pt.diff(pt.concatenate([0 * sums[..., :1], sums[..., ends]], axis=-1))
            for sums in (
                pt.cumsum(part, axis=-1) for part in (own, _at_random(self.forest, counts))
            )
        )
        tails = (pt.log(pt.erfc(sign * share / np.sqrt(2)) / 2) for sign in (1, -1))
        total = pt.logaddexp(genuine + next(tails), random + next(tails))
        return (total / rows)[..., self.person]


def _at_random(forest: Forest, counts: Any) -> Any:
    return counts @ -np.log(np.bincount(forest.tree_of_category))[forest.tree_of_category]


def _with_status(eta: Floats, contaminant: Any) -> Floats:
    own = np.array(eta)
    own[..., -1] = np.where(contaminant, CERTAIN, -CERTAIN)
    return own
