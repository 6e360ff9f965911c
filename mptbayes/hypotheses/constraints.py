"""Equalities and inequalities on a vector of estimates."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mptbayes.trees.program import Floats

_STEP = 1e-5


def linearised(function: Callable[[Floats], Floats], point: Floats) -> tuple[Floats, Floats]:
    """The values and the Jacobian of a function from (point, coordinate) to (point, value)."""
    steps = _STEP * np.eye(len(point))
    values = function(np.vstack([point, point + steps, point - steps]))
    return values[0], np.subtract(*np.split(values[1:], 2)).T / (2 * _STEP)


def independent_rows(matrix: Floats) -> list[int]:
    """Those that do not follow from earlier ones."""
    kept, basis = [], np.zeros((0, matrix.shape[1]))
    for index, row in enumerate(matrix):
        rest = row - row @ basis.T @ basis
        if np.linalg.norm(rest) > 1e-8 + 1e-6 * np.linalg.norm(row):
            kept.append(index)
            basis = np.vstack([basis, rest / np.linalg.norm(rest)])
    return kept


class Constraints(NamedTuple):
    """They hold where the first `n_equalities` margins are 0, and the others positive."""

    margins: Callable[[Floats], Floats]
    n_equalities: int

    def nearest(self, mean: Floats, covariance: Floats) -> tuple[Floats, NDArray[np.intp]]:
        """The most probable point of a normal distribution that meets them, and those that bind."""
        from scipy.optimize import lsq_linear

        point, reach = mean, np.maximum(np.maximum(abs(mean), np.sqrt(np.diag(covariance))), 1)
        for attempt in range(60):
            margins, slopes = linearised(self.margins, point)
            scales = np.sqrt(np.einsum("ka,ab,kb->k", slopes, covariance, slopes)) + 1e-30
            gaps, slopes = (margins + slopes @ (mean - point)) / scales, slopes / scales[:, None]
            root = np.linalg.cholesky(slopes @ covariance @ slopes.T + 1e-9 * np.eye(len(gaps)))
            equal = np.arange(len(gaps)) < self.n_equalities
            bounds = np.where(equal, -np.inf, 0), np.inf
            forces = lsq_linear(root.T, -np.linalg.solve(root, gaps), bounds, method="bvls").x
            step = mean + covariance @ slopes.T @ forces - point
            # A curved constraint can throw a full step far off.
            point = point + step / max(abs(step / reach).max(), 1) / (1 + (attempt > 20))
            if abs(step).max() < 1e-6:
                break
        binding = np.flatnonzero(equal | (forces > 1e-6))
        return point, binding[independent_rows(slopes[binding])]
