"""Warp-III bridge sampling (Meng & Schilling, 2002; Gronau, Wagenmakers, Heck & Matzke, 2019).

With many participants, no normal distribution overlaps their joint posterior. So each point has
several values for each participant's coordinates, whose importance weights are averaged, as in
pseudo-marginal sampling (Andrieu & Roberts, 2009). In a posterior draw, one of these values is the
draw's own. The integral stays exact for any number of values.
"""

import itertools
from typing import NamedTuple

import numpy as np
from arviz_stats.base import array_stats
from scipy import optimize, special

from mptbayes.engines.sampling import Integrand
from mptbayes.machine import threaded
from mptbayes.populations.densities import LOG_ROOT_2PI
from mptbayes.progress import Progress
from mptbayes.trees.program import Floats

_NUMBERS_AT_ONCE = 100_000
# Pairs of mirrored values for each participant.
_PAIRS, _PAIRS_WITH_MANY, _MANY_PARTICIPANTS = 2, 4, 200


class Evidence(NamedTuple):
    """A log marginal likelihood, its Monte Carlo SE, and the effective draws in the overlap."""

    value: float
    error: float
    overlap: float


def _shrunken_correlations(standard: Floats) -> Floats:
    """Towards 0, by the share of their squares that is noise (Schäfer & Strimmer, 2005)."""
    sample = standard.T @ standard / len(standard)
    identity = np.eye(len(sample))
    noise = ((standard**2).T @ standard**2 / len(standard) - sample**2) / len(standard)
    signal = ((sample - identity) ** 2).sum()
    weight = min((noise * (1 - identity)).sum() / max(signal, 1e-12), 1)
    return np.asarray(sample + weight * (identity - sample))


def bridge(integrand: Integrand, rng: np.random.Generator, progress: Progress) -> Evidence:
    """The first third of each chain sets the warp.

    That correlates only the coordinates above the participants, since a full covariance of
    thousands would add more noise than it removes.
    """
    draws, log_density, n_dense, log_constant, own = integrand
    split, size = draws.shape[1] // 3, draws.shape[2]
    training = draws[:, :split].reshape(-1, size)
    mean, scale = training.mean(axis=0), training.std(axis=0)
    dense = (training[:, :n_dense] - mean[:n_dense]) / scale[:n_dense]
    root = np.linalg.cholesky(_shrunken_correlations(dense))
    log_volume = np.log(scale).sum() + np.log(np.diagonal(root)).sum() + size * LOG_ROOT_2PI
    inverse, shared = np.linalg.inv(root), np.setdiff1d(np.arange(size), own)
    pairs = _PAIRS_WITH_MANY if own.shape[1] > _MANY_PARTICIPANTS else _PAIRS

    def log_ratios(standard: Floats, rng: np.random.Generator) -> Floats:
        values = [standard[:, own]]
        values += [rng.standard_normal(values[0].shape) for _ in range(pairs - 1)]
        offsets = standard.copy()
        offsets[:, :n_dense] = standard[:, :n_dense] @ root.T
        sides = [averaged(sign * offsets, values) for sign in (1, -1)]
        squares = (standard[:, shared] ** 2).sum(axis=1)
        return np.asarray(np.logaddexp(*sides) - np.log(2) + log_volume + squares / 2)

    def averaged(offsets: Floats, values: list[Floats]) -> Floats:
        if not own.size:
            return log_density(mean + scale * offsets)[0]
        weights, rest = [], np.full(len(offsets), -np.inf)
        for value, sign in itertools.product(values, (1, -1)):
            offsets[:, own] = sign * value
            totals, shares = log_density(mean + scale * offsets)
            rest = np.maximum(rest, totals - shares.sum(axis=1))
            shares[np.isinf(totals)] = -1e100
            weights.append(shares + (value**2).sum(axis=1) / 2)
        top = np.max(weights, axis=0)
        return np.asarray(rest + (top + np.log(np.exp(weights - top).mean(axis=0))).sum(axis=1))

    def of_draws_and_proposals(part: Floats, rng: np.random.Generator) -> Floats:
        standard = (part - mean) / scale
        standard[:, :n_dense] = standard[:, :n_dense] @ inverse.T
        proposed = rng.standard_normal(part.shape)
        return np.array([log_ratios(standard, rng), log_ratios(proposed, rng)])

    step = min(max(_NUMBERS_AT_ONCE // size, 10), 250)
    starts = range(split, draws.shape[1], step)
    parts = [chain[start : start + step] for chain in draws for start in starts]
    progress.stage("Bridge sampling", len(parts))
    ratios = []
    for found in threaded(of_draws_and_proposals, parts, rng.spawn(len(parts))):
        ratios.append(found)
        progress.update(len(ratios))
    ours, theirs = np.hstack(ratios) + log_constant
    return _optimal_bridge(ours.reshape(len(draws), -1), theirs)


def _optimal_bridge(posterior: Floats, proposal: Floats) -> Evidence:
    """Meng and Wong's (1996) fixed point, with Frühwirth-Schnatter's (2004) error."""
    odds = np.log(min(float(array_stats.ess(posterior)), posterior.size) / proposal.size)

    def terms(value: float) -> tuple[Floats, Floats]:
        return special.expit(value - posterior - odds), special.expit(
            proposal + odds - value
        ) / np.exp(odds)

    def imbalance(value: float) -> float:
        first, second = terms(value)
        return float(first.mean() - second.mean())

    value = optimize.brentq(imbalance, posterior.min() - 1e4, posterior.max() + 1e4)
    first, second = terms(value)
    if not min(first.mean(), second.mean()) > 1e-100:
        return Evidence(value, np.inf, 0)
    ess = float(array_stats.ess(first, method="mean"))
    variance = (
        first.var() / first.mean() ** 2 / ess + second.var() / second.mean() ** 2 / second.size
    )
    overlap = min(
        part.sum() ** 2 / (part**2).sum() * share
        for part, share in ((first, ess / first.size), (second, 1))
    )
    return Evidence(float(value), float(np.sqrt(variance)), float(overlap))
