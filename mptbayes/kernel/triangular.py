"""Cholesky factors of a small matrix in each lane. A factor holds reciprocals on its diagonal."""

import numpy as np

from mptbayes.kernel.jit import inlined, inner
from mptbayes.kernel.lanes import LaneArray, sqrt


@inner
def factorise(matrix: LaneArray) -> None:
    """Overwrite the lower triangle with its factor."""
    for t in range(len(matrix)):
        for s in range(t, len(matrix)):
            entry = matrix[s, t]
            for k in range(t):
                entry -= matrix[s, k] * matrix[t, k]
            matrix[s, t] = 1.0 / sqrt(entry) if s == t else entry * matrix[t, t]


@inlined
def solve_lower(factor: LaneArray, vector: LaneArray, solution: LaneArray) -> None:
    for s in range(len(factor)):
        entry = vector[s]
        for t in range(s):
            entry -= factor[s, t] * solution[t]
        solution[s] = entry * factor[s, s]


@inlined
def solve_upper(factor: LaneArray, vector: LaneArray, solution: LaneArray) -> None:
    for s in range(len(factor) - 1, -1, -1):
        entry = vector[s]
        for t in range(len(factor) - 1, s, -1):
            entry -= factor[t, s] * solution[t]
        solution[s] = entry * factor[s, s]


@inner
def solve_banded(matrix: LaneArray, first: np.ndarray, vector: LaneArray) -> None:
    """Factorise and solve in place, where row s of the lower triangle starts at `first[s]`."""
    for s in range(len(vector)):
        for t in range(first[s], s + 1):
            entry = matrix[s, t]
            for k in range(max(first[s], first[t]), t):
                entry -= matrix[s, k] * matrix[t, k]
            matrix[s, t] = 1.0 / sqrt(entry) if s == t else entry * matrix[t, t]
        for t in range(first[s], s):
            vector[s] -= matrix[s, t] * vector[t]
        vector[s] *= matrix[s, s]
    for s in range(len(vector) - 1, -1, -1):
        vector[s] *= matrix[s, s]
        for t in range(first[s], s):
            vector[t] -= matrix[s, t] * vector[s]
