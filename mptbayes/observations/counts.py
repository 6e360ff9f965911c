"""Multinomial counts in each tree."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from mptbayes.trees.forest import Forest
from mptbayes.trees.program import Floats, Program, probabilities

# Single precision moves the log likelihood by about 1e-7 times the Euclidean norm of the counts.
_LARGEST_NORM = 10_000
# At θ = 1/2. Single precision ends at 1e-30, which a less likely category could reach.
_LEAST_PROBABILITY = 1e-3


def both_tails(eta: Floats) -> tuple[Floats, Floats]:
    """Φ(η) and Φ(-η), each exact in its tail, for the price of one."""
    tail, positive = special.ndtr(-abs(eta)), eta > 0
    return np.where(positive, 1 - tail, tail), np.where(positive, tail, 1 - tail)


def draw_counts(
    forest: Forest, cells: Floats, trials: NDArray[Any], rng: np.random.Generator
) -> NDArray[np.int64]:
    """From probabilities by (..., category) and trials by (..., tree)."""
    shape = np.broadcast_shapes(cells.shape[:-1], trials.shape[:-1])
    counts = np.zeros((*shape, cells.shape[-1]), dtype=np.int64)
    for tree, part in enumerate(forest.tree_slices):
        if trials[..., tree].any():
            # Rounded constants let a tree's sum miss 1 slightly. einsum is quick on a short axis.
            shares = cells[..., part] / np.einsum("...j->...", cells[..., part])[..., None]
            counts[..., part] = rng.multinomial(trials[..., tree], shares)
    return counts


class Scatter(NamedTuple):
    """The multinomial covariance by (draw, pair), for the pairs of cells that share a tree."""

    first: NDArray[np.intp]
    second: NDArray[np.intp]
    values: Floats


@dataclass(frozen=True, eq=False)
class Counts:
    """Observed `values` by (row, category), as a function of probits by (..., row, parameter).

    They are `sufficient` if nothing else was observed.
    """

    sufficient: ClassVar[bool] = True

    forest: Forest
    values: NDArray[np.int64]

    @cached_property
    def precision(self) -> type[np.floating[Any]]:
        """Single, where that moves the log likelihood by less than about 0.001."""
        forest = self.forest
        chances = probabilities(forest.program, np.full(len(forest.parameters), 0.5))
        exact = (
            len(forest.program.steps)
            or forest.contaminated
            or not self.sufficient
            or np.linalg.norm(self.values.astype(float)) > _LARGEST_NORM
            or chances[self.values.any(axis=0)].min(initial=1) < _LEAST_PROBABILITY
        )
        return np.float64 if exact else np.float32

    def further(self, in_lanes: Callable[[NDArray[Any]], Floats]) -> tuple[Any, ...]:
        """For the fast engine, the log likelihood's other terms. `in_lanes` lays out its rows."""
        return ()

    def ceilings(self) -> Floats | None:
        """By (row, parameter), any probit values from which on the data are impossible."""
        return None

    def probabilities(self, eta: Floats) -> Floats:
        return probabilities(self.forest.program, *both_tails(eta))

    def get_category_program(self, eta: Floats) -> tuple[Program, Floats]:
        """A program and its probit values, whose outputs are `probabilities(eta)`."""
        return self.forest.program, eta

    def settled(self, eta: Floats, rng: np.random.Generator, fitted: bool = False) -> Floats:
        """With any latent states of participants drawn: anew, or for `fitted` ones given counts."""
        return eta

    def draw(self, eta: Floats, rng: np.random.Generator) -> NDArray[np.int64]:
        """A replicate with the same numbers of trials."""
        trials = self.forest.tree_totals(self.values)
        return draw_counts(self.forest, self.probabilities(self.settled(eta, rng)), trials, rng)

    @cached_property
    def _trials(self) -> NDArray[np.int64]:
        totals = self.forest.tree_totals(self.values)
        rows, trees = np.nonzero(totals)
        ends = np.array([(part.start, part.stop) for part in self.forest.tree_slices])
        first_pairs = np.searchsorted(self._pairs[0], ends[trees, 0])
        return np.column_stack([rows, ends[trees], first_pairs, totals[rows, trees]]).astype(
            np.int64
        )

    @cached_property
    def _pairs(self) -> tuple[NDArray[np.intp], ...]:
        trees = self.forest.tree_of_category
        return np.nonzero(trees[:, None] == trees)

    def moments(
        self,
        eta: Floats,
        places: NDArray[np.int64],
        shape: tuple[int, int],
        rng: np.random.Generator,
        *,
        scatter: bool = True,
        replicate: bool = True,
    ) -> tuple[Floats, Scatter, Floats]:
        """By draw: the expected counts, their covariance summed over participants, a replicate.

        `places` has each row's participant and level, and `shape` the numbers of both. Counts are
        by (draw, participant, cell), where the cells are each level's categories. Probabilities
        have the precision of `eta`.
        """
        from mptbayes.kernel.lanes import WIDTH, from_blocks, in_whole_lanes
        from mptbayes.kernel.likelihood import scratch_length
        from mptbayes.kernel.replication import summed_rows

        (n_people, n_levels), width = shape, self.values.shape[1]
        program, eta = self.get_category_program(eta)
        n_draws, eta = len(eta), in_whole_lanes(np.moveaxis(eta, 0, -1))
        expected, pairs, drawn = (
            np.zeros((eta.shape[-1] // WIDTH, *own, WIDTH))
            for own in (
                (n_people, n_levels, width),
                (n_levels * scatter, len(self._pairs[0])),
                (n_people * replicate, n_levels, width),
            )
        )
        room = np.empty((width, WIDTH)), np.empty((scratch_length(program), WIDTH), eta.dtype)
        summed_rows(program, eta, self._trials, places, expected, pairs, drawn, *room, rng)
        expected, pairs, drawn = (from_blocks(own, n_draws) for own in (expected, pairs, drawn))
        starts = width * np.arange(n_levels * scatter)[:, None]
        first, second = ((starts + own).ravel() for own in self._pairs)
        return (
            expected.reshape(n_draws, n_people, -1),
            Scatter(first, second, pairs.reshape(n_draws, len(first))),
            drawn.reshape(n_draws, -1, n_levels * width),
        )

    def log_likelihood(self, eta: Floats) -> tuple[Floats, Floats]:
        """Σ n ln p by (..., row), and its gradient."""
        from mptbayes.kernel.likelihood import log_likelihood

        return log_likelihood(self.forest.program, eta, self.values)

    def at_nodes(self, eta: Floats) -> Floats:
        """The log likelihood by (node, row), in single precision if that suits the counts."""
        from mptbayes.kernel.integration import log_likelihood_at_nodes

        if self.precision is np.float64:
            return self.log_likelihood(eta)[0]
        return log_likelihood_at_nodes(self.forest.program, eta, self.values, gradient=False)[0]

    @property
    def log_coefficient(self) -> float:
        """Of all multinomial coefficients, which `log_likelihood` leaves out."""
        trials = self.forest.tree_totals(self.values)
        return float(special.gammaln(trials + 1).sum() - special.gammaln(self.values + 1).sum())

    def _tensor_log_likelihood(self, eta: Any, counts: Any) -> Any:
        from mptbayes.kernel.op import tensor_log_likelihood

        return tensor_log_likelihood(self.forest.program, eta, counts)

    def to_pymc(self, pm: Any, eta: Any, dim: str) -> None:
        """One variable for all trees, so that a row is the unit of the pointwise log likelihood."""
        import pytensor.tensor as pt

        def logp(value: Any, eta: Any, trials: Any) -> Any:
            orderings = pt.gammaln(trials + 1).sum(axis=-1) - pt.gammaln(value + 1).sum(axis=-1)
            return self._tensor_log_likelihood(eta, value) + orderings

        def random(eta: Any, trials: Any, rng: Any = None, size: Any = None) -> Any:
            eta = eta if size is None else np.broadcast_to(eta, (*size, eta.shape[-1]))
            return draw_counts(self.forest, self.probabilities(self.settled(eta, rng)), trials, rng)

        pm.CustomDist(
            "counts",
            eta,
            self.forest.tree_totals(self.values),
            logp=logp,
            random=random,
            signature=f"(s),(k)->({len(self.forest.categories)})",
            dtype="int64",
            observed=self.values,
            dims=(dim, "category"),
        )
