"""Parametric bootstraps for latent-class and marginal fits."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import ndtr

from mptbayes.checks import klauer
from mptbayes.engines.latent_class import Classes, best_of_starts, run_em
from mptbayes.engines.marginal.likelihood import GroupLikelihood
from mptbayes.engines.maximum_likelihood.bootstrap import bootstrap_p
from mptbayes.observations.counts import both_tails, draw_counts
from mptbayes.populations.expectation import normal_points
from mptbayes.progress import Progress
from mptbayes.trees.program import Floats, jacobian, probabilities

_BOOTSTRAP_STARTS, _TOLERANCE = 8, 1e-4


def _batches(samples: int, cells: int, progress: Progress) -> Iterator[int]:
    return progress.batches("Bootstrapping", samples, min(max(1, 1_000_000 // cells), 50))


def _discrepancies(means: Floats, covariances: Floats, expected: Floats, gamma: Floats) -> Floats:
    """T1 and T2 on the last axis."""
    t1 = klauer.discrepancies(means, expected, "X2").sum(axis=-1)
    return np.stack([t1, klauer.t2(covariances, gamma)], axis=-1)


def _table(observed: Floats, replicated: Floats) -> pd.DataFrame:
    columns = {
        "observed": observed,
        "predicted": replicated.mean(axis=0),
        "p": bootstrap_p(observed, replicated),
    }
    return pd.DataFrame(columns, pd.Index(["T1", "T2"], name="statistic"))


def _class_discrepancies(solution: Classes, counts: Floats, sizes: Floats, theta: Floats) -> Floats:
    forest = solution.forest
    trials = forest.cell_trials(solution.counts)
    cells = probabilities(forest.program, theta)
    mean = (sizes[..., None] * cells).sum(axis=-2)
    squares = np.swapaxes(sizes[..., None] * cells, -1, -2) @ cells
    outer = mean[..., :, None] * mean[..., None, :]
    same_tree = forest.tree_of_category[:, None] == forest.tree_of_category
    within = trials.mean(axis=0) * (mean[..., None] * np.eye(mean.shape[-1]) - squares * same_tree)
    gamma = (
        klauer.covariance(trials) * outer
        + trials.T @ trials / len(trials) * (squares - outer)
        + within
    )
    return _discrepancies(
        counts.mean(axis=-2), klauer.covariance(counts), trials.mean(axis=0) * mean, gamma
    )


def class_structure(
    solution: Classes, samples: int, rng: np.random.Generator, progress: Progress
) -> pd.DataFrame:
    """Do the classes reproduce the counts' means and covariances? Each sample is refitted."""
    replicated = []
    for size in _batches(samples, solution.counts.size, progress):
        counts = solution.simulate(size, rng)
        start = np.tile(solution.theta.clip(1e-3, 1 - 1e-3), (size, 1, 1))
        sizes, theta, *_ = run_em(
            solution.forest, counts, np.tile(solution.sizes, (size, 1)), start, 500, _TOLERANCE
        )
        replicated.append(_class_discrepancies(solution, counts, sizes, theta))
    return _table(
        _class_discrepancies(solution, solution.counts, solution.sizes, solution.theta),
        np.concatenate(replicated),
    )


def one_more_class(
    fewer: Classes, samples: int, rng: np.random.Generator, progress: Progress
) -> Floats:
    """Likelihood-ratio statistics for one more class, in data from `fewer`."""
    statistics, count = [], len(fewer.sizes)
    for size in _batches(samples, fewer.counts.size * _BOOTSTRAP_STARTS, progress):
        counts = fewer.simulate(size, rng)
        small, large = (
            best_of_starts(fewer.forest, counts, k, _BOOTSTRAP_STARTS, rng, _TOLERANCE)[2]
            for k in (count, count + 1)
        )
        statistics.append(2 * (large - small))
    return np.concatenate(statistics).clip(0)


def _sensitivity(group: GroupLikelihood, point: Floats) -> Floats:
    """How the average participant's counts move with each probit, by (category, parameter)."""
    forest, (centres, root) = group.design.forest, group.population(point)
    points = normal_points(group.size, 256)
    eta = centres[np.arange(len(points)) % len(centres)] + points @ root.T
    density = np.exp(-(eta**2) / 2) / np.sqrt(2 * np.pi)
    gradients = (jacobian(forest.program, ndtr(eta)) * density[:, None]).mean(axis=0)
    return np.asarray(forest.cell_trials(group.design.counts).mean(axis=0)[:, None] * gradients)


def _unexplained(residuals: Floats, directions: Floats) -> Floats:
    """Squared lengths of residuals by (data set, cell), less their parts along the directions.

    A direction in which a unit step is lost in the noise, as on a bound, absorbs little.
    """
    noise = (residuals[1:] ** 2).mean() + 1e-12
    absorbed = np.linalg.solve(
        directions.T @ directions + noise * np.eye(directions.shape[1]), directions.T @ residuals.T
    )
    return np.asarray(((residuals - (directions @ absorbed).T) ** 2).sum(axis=1))


def trait_structure(
    group: GroupLikelihood,
    point: Floats,
    has_own_mean: NDArray[np.bool_],
    has_own_covariance: bool,
    samples: int,
    rng: np.random.Generator,
    progress: Progress,
) -> pd.DataFrame:
    """The same tests for one stratum of a marginal fit.

    Refitting each sample would take minutes. Instead data and samples alike lose the part of their
    residuals that a change in the stratum's own estimates would absorb.
    """
    forest, (centres, root) = group.design.forest, group.population(point)
    observed: NDArray[Any] = group.design.counts
    means, covariances = [observed.mean(axis=0)[None]], [klauer.covariance(observed)[None]]
    for size in _batches(samples, observed.size, progress):
        eta = centres + rng.standard_normal((size, len(centres), group.size)) @ root.T
        counts = draw_counts(
            forest,
            probabilities(forest.program, *both_tails(eta)),
            forest.tree_totals(observed),
            rng,
        )
        means.append(counts.mean(axis=1))
        covariances.append(klauer.covariance(counts))
    mean, covariance = np.concatenate(means), np.concatenate(covariances)
    expected, gamma = mean.mean(axis=0), covariance.mean(axis=0)
    gradients = _sensitivity(group, point)

    weights = (expected + 1e-12) ** -0.5
    t1 = _unexplained((mean - expected) * weights, gradients[:, has_own_mean] * weights[:, None])

    weights = (np.diagonal(gamma) + 1e-12) ** -0.5
    effects = weights[:, None] * gradients @ group.spread[: group.size].T
    products = effects[:, None, group.entries[0]] * effects[None, :, group.entries[1]]
    products = products * has_own_covariance
    t2 = _unexplained(
        ((covariance - gamma) * np.outer(weights, weights)).reshape(len(mean), -1),
        (products + products.swapaxes(0, 1)).reshape(gamma.size, -1),
    )
    statistics = np.column_stack([t1, t2])
    return _table(statistics[0], statistics[1:])
