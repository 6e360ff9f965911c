"""Local identifiability, from the rank of the Jacobian at generic points."""

from dataclasses import dataclass
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from mptbayes.errors import counted, listing
from mptbayes.streams import Printable
from mptbayes.trees.forest import Forest
from mptbayes.trees.program import Floats, Program, jacobian, probabilities
from mptbayes.trees.timing import observables


@dataclass(frozen=True, repr=False)
class Identifiability(Printable):
    """Whether the category probabilities determine the parameters, at least locally."""

    confounded: tuple[str, ...]
    rank: int
    n_parameters: int
    independent_categories: int

    @property
    def identified(self) -> bool:
        return self.rank == self.n_parameters

    @property
    def df(self) -> int:
        return self.independent_categories - self.n_parameters

    def __bool__(self) -> bool:
        return self.identified

    def __repr__(self) -> str:
        if self.identified:
            return f"Locally identified: the Jacobian has full rank, {self.rank}."
        return (
            f"Not identified: the data cannot determine {listing(self.confounded)}. The Jacobian "
            f"has rank {self.rank} for {self.n_parameters} parameters, so it needs at least "
            f"{counted(self.n_parameters - self.rank, 'more restriction')}."
        )


def identifiability(forest: Forest, used_trees: NDArray[np.bool_] | None = None) -> Identifiability:
    """Judge the model from the trees that have trials (by default all)."""
    if used_trees is None:
        used_trees = np.ones(len(forest.trees), dtype=bool)
    program, (outputs, categories) = observables(forest)
    rows = np.unique(
        outputs[(used_trees[forest.tree_of_category] & ~forest.impossible)[categories]]
    )
    size = len(forest.parameters)
    null_space = np.eye(size)
    points = forest.generic_points(3)
    # A formula such as min(k / n, 1) is flat over a part of its parameters' range.
    for point in np.vstack([points, points**3, 1 - points**3]) if forest.in_formulas else points:
        if len(null_space) and len(rows):
            null_space = min(null_space, _null_space(program, point, rows), key=len)
    involved = np.linalg.norm(null_space, axis=0) > 1e-6
    return Identifiability(
        confounded=tuple(compress(forest.parameters, involved)),
        rank=size - len(null_space),
        n_parameters=size,
        independent_categories=int(len(rows) - used_trees.sum()),
    )


def _null_space(program: Program, point: Floats, rows: NDArray[np.intp]) -> Floats:
    # On the log scale the rare categories of a deep tree weigh as much as the others.
    scale = np.maximum(abs(probabilities(program, point)[rows, None]), 1e-300)
    _, singular, directions = np.linalg.svd(jacobian(program, point)[rows] / scale)
    return np.asarray(directions[np.count_nonzero(singular > 1e-9) :])
