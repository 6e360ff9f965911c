"""The Fisher information approximation (FIA) to minimum description length."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.stats import qmc

from mptbayes.engines.maximum_likelihood.solution import Solution
from mptbayes.errors import MPTError
from mptbayes.trees.forest import Forest
from mptbayes.trees.program import Floats, jacobian, probabilities

_REPEATS, _POINTS = 8, 4096


class FIA(NamedTuple):
    """`value` is -ln L + `penalty`, as in multiTree; MPTinR prints G²/2 + `penalty`.

    `complexity` is ln ∫ √det I, and `error` its Monte Carlo SE.
    """

    value: float
    penalty: float
    complexity: float
    error: float


def log_volume(forest: Forest, shares: Floats, rng: np.random.Generator) -> tuple[float, float]:
    """ln ∫ √det I(θ) dθ and its SE, for one trial that falls in each tree by `shares`."""
    size, estimates = len(forest.parameters), []
    for _ in range(_REPEATS):
        # Beta(1/2, 1/2) points match the information's poles at 0 and 1.
        theta = (
            np.sin(qmc.Sobol(size, rng=rng).random(_POINTS).clip(1e-7, 1 - 1e-7) * np.pi / 2) ** 2
        )
        values = []
        for part in np.array_split(theta, -(-size * size // 64)):
            weights = shares[forest.tree_of_category] / np.maximum(
                probabilities(forest.program, part), 1e-300
            )
            gradients = jacobian(forest.program, part) * np.sqrt(
                weights[:, :, None] * (part * (1 - part))[:, None, :]
            )
            values.append(np.sqrt(abs(np.linalg.det(gradients.swapaxes(1, 2) @ gradients))))
        estimates.append(np.concatenate(values).mean())
    mean = np.mean(estimates)
    return float(np.log(mean) + size * np.log(np.pi)), float(
        np.std(estimates, ddof=1) / np.sqrt(_REPEATS) / mean
    )


def fia(solution: Solution, rng: np.random.Generator) -> FIA:
    forest, trials = solution.forest, solution.forest.tree_totals(solution.counts)
    if solution.n_parameters < solution.theta.size:
        raise MPTError(
            "FIA needs a model that is identified from the trees with trials. Restrict it."
        )
    totals = trials.sum(axis=1, keepdims=True)
    designs, uses = np.unique(
        (trials / totals).round(3 if len(trials) > 20 else 12), axis=0, return_counts=True
    )
    volumes, errors = np.array([log_volume(forest, shares, rng) for shares in designs]).T
    penalty = float(
        len(forest.parameters) / 2 * np.log(totals / (2 * np.pi)).sum() + uses @ volumes
    )
    return FIA(
        penalty - solution.log_likelihood,
        penalty,
        float(uses @ volumes),
        float(np.linalg.norm(uses * errors)),
    )


def lower_bound_n(sizes: Sequence[int], penalties: Sequence[float], n: float) -> float:
    """The total trials above which FIA ranks these models' complexities as it does in the limit.

    `penalties` hold at `n` trials. This is the bound of Heck, Moshagen and Erdfelder (2014).
    """
    pairs = itertools.combinations(zip(sizes, penalties, strict=True), 2)
    return max(
        (n * float(np.exp(2 * (pb - pa) / (a - b))) for (a, pa), (b, pb) in pairs if a != b),
        default=0.0,
    )
