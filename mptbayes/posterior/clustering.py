"""Let a non-hierarchical fit's group means allow for having sampled participants who differ."""

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from scipy.linalg import eigh
from scipy.special import ndtr

from mptbayes.posterior.analysis import Analysis
from mptbayes.trees.forest import Forest
from mptbayes.trees.program import Floats, jacobian, probabilities


def _t_factors(df: int, count: int, rng: np.random.Generator) -> Floats:
    """They turn normal deviations into t ones, for a variance that was estimated with `df`."""
    return np.sqrt(df / rng.chisquare(df, (count, 1)))


def with_clustering(
    sampled: xr.Dataset, effects: NDArray[np.float32] | None, analysis: Analysis
) -> xr.Dataset:
    """`sampled` with wider draws of `theta_mean`. The same fit always gives the same ones."""
    forest, rng, draws = analysis.sample.forest, np.random.default_rng(0), sampled["theta_mean"]
    # By (draw, group, parameter).
    means = draws.to_numpy().reshape(-1, len(analysis.groups), draws.shape[-1]).copy()
    counts = analysis.sample.by_participant.counts
    if effects is not None:
        joined = effects.reshape(-1, *effects.shape[2:])
        # One factor for all groups, so that equal biases cancel in a difference.
        bias_factors = rng.standard_normal((len(joined), 1))
        for own, people in zip(means.swapaxes(0, 1), analysis.groups.values(), strict=True):
            if len(people) > 1:
                bias = _shrinkage(forest, joined[:: 1 + len(joined) // 200, people], counts[people])
                own[:] = (_resampled(forest, joined, people, rng) + bias_factors * bias).clip(0, 1)
    else:
        clusters = [
            counts[people][counts[people].any(axis=1)] for people in analysis.groups.values()
        ]
        everyone = range(len(clusters))
        for tied in [list(everyone)] if analysis.shared else [[k] for k in everyone]:
            free = means[:, tied, : len(forest.parameters)]
            free = _widened(forest, free, [clusters[k] for k in tied], analysis.shared, rng)
            means[:, tied] = probabilities(forest.report_program, free)
    return sampled.assign(theta_mean=draws.copy(data=means.reshape(draws.shape)))


def _shrinkage(forest: Forest, effects: NDArray[np.float32], counts: NDArray[np.int64]) -> Floats:
    """How far the priors pull the mean: the step that would restore the observed total counts."""
    theta, trials = ndtr(effects.astype(float)), forest.cell_trials(counts)
    expected = (probabilities(forest.program, theta).mean(axis=0) * trials).sum(axis=0)
    slopes = (jacobian(forest.program, theta.mean(axis=0)) * trials[..., None]).sum(axis=0)
    weights = np.maximum(expected, 1e-9) ** -0.5
    step = np.linalg.lstsq(slopes * weights[:, None], (counts.sum(axis=0) - expected) * weights)[0]
    return np.asarray(jacobian(forest.report_program, theta.mean(axis=(0, 1))) @ step)


def _resampled(
    forest: Forest, effects: NDArray[np.float32], people: NDArray[np.intp], rng: np.random.Generator
) -> Floats:
    """Rubin's (1981) Bayesian bootstrap over participants, scaled to Student's t."""
    size, means = len(people), []
    for batch in np.array_split(effects, 1 + effects.size // 2_000_000):
        theta = probabilities(forest.report_program, ndtr(batch[:, people].astype(float)))
        weights = rng.dirichlet(np.ones(size), len(batch)) - 1 / size
        weights *= np.sqrt((size + 1) / (size - 1)) * _t_factors(size - 1, len(batch), rng)
        means.append(np.einsum("dp,dps->ds", weights + 1 / size, theta))
    return np.concatenate(means)


def _widened(
    forest: Forest,
    theta: Floats,
    clusters: list[NDArray[np.int64]],
    shared: tuple[str, ...],
    rng: np.random.Generator,
) -> Floats:
    """Rescale draws by (draw, group, parameter) to the sandwich covariance (Shaby, 2014).

    This works on the arcsine scale, where binomial variance is constant and the bounds reflect. No
    direction is shrunk, since a few participants can agree by chance.
    """
    if not (sizes := [len(counts) for counts in clusters if len(counts) > 1]):
        return theta
    places = np.arange(theta[0].size).reshape(theta.shape[1:])
    tied = [name in shared for name in forest.parameters]
    free, places = np.unique(np.where(tied, places[0], places), return_inverse=True)
    angles = np.arcsin(np.sqrt(theta.reshape(len(theta), -1)[:, free]))
    centre = angles.mean(axis=0)
    excess = np.zeros((len(free), len(free)))
    for counts, place in zip(clusters, places, strict=True):
        if len(counts) > 1:
            excess[np.ix_(place, place)] += _excess_scatter(forest, centre[place], counts)
    deviations = angles - centre
    root = np.linalg.cholesky(deviations.T @ deviations / len(angles) + 1e-14 * np.eye(len(free)))
    strengths, directions = eigh(root.T @ excess @ root)
    adjustment = (
        root @ (directions * np.sqrt(1 + strengths.clip(0))) @ directions.T @ np.linalg.inv(root)
    )
    adjusted = deviations @ adjustment.T * _t_factors(min(sizes) - 1, len(angles), rng)
    return np.asarray(np.sin(centre + adjusted)[:, places] ** 2)


def _excess_scatter(forest: Forest, angles: Floats, counts: NDArray[np.int64]) -> Floats:
    """The covariance of the summed scores over participants, less the multinomial one."""
    theta = np.sin(angles) ** 2
    cells = np.maximum(probabilities(forest.program, theta), 1e-12)
    scores = jacobian(forest.program, theta) * np.sin(2 * angles) / cells[:, None]
    own = (counts - forest.if_alike(counts)) @ scores
    expected = cells * forest.cell_trials(counts.sum(axis=0))
    return np.asarray(
        own.T @ own * len(counts) / (len(counts) - 1) - (scores.T * expected) @ scores
    )
