"""Klauer's (2010) statistics T1 and T2, by TreeBUGS's conventions."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from mptbayes.observations.counts import Scatter
from mptbayes.trees.program import Floats

_EXPECTED_ZERO = 1e-8


def discrepancies(observed: NDArray[Any], expected: Floats, statistic: str) -> Floats:
    """Each cell's share of X² or G²."""
    expected = np.where(expected > 0, expected, _EXPECTED_ZERO)
    if statistic == "G2":
        return np.asarray(2 * observed * np.log(np.where(observed > 0, observed / expected, 1)))
    shares: Floats = observed - expected
    shares *= shares
    shares /= expected
    if expected.min() <= _EXPECTED_ZERO:
        # A cell that can hold nothing adds nothing.
        shares *= observed + expected > _EXPECTED_ZERO
    return shares


def covariance(values: NDArray[Any], precision: DTypeLike = float) -> Floats:
    """Across participants, for (..., participant, cell)."""
    return _mean_covariance(values[..., None, :, :], precision)


def _mean_covariance(samples: NDArray[Any], precision: DTypeLike) -> Floats:
    *batch, copies, count, cells = samples.shape
    centred = np.empty(samples.shape, precision)
    np.subtract(samples, samples.mean(axis=-2, keepdims=True), out=centred)
    centred = centred.reshape(*batch, -1, cells)
    return np.asarray((centred / (copies * (count - 1))).mT @ centred)


def expected_covariance(
    expected: Floats, scatter: Scatter, trials: NDArray[Any], precision: DTypeLike = float
) -> Floats:
    """Γ from (draw, sample, participant, cell) and the summed multinomial covariance.

    `trials` is by (participant, cell). A participant without trials in a tree is left out of that
    tree's average scatter.
    """
    count, (first, second, values) = expected.shape[-2], scatter
    taking_part = np.maximum(np.count_nonzero(trials, axis=0), 1)
    gamma = _mean_covariance(expected, precision)
    gamma[:, first, second] += values * ((count - 1) / count / taking_part[second])
    return gamma


def _squares_and_weights(observed: Floats, gamma: Floats) -> tuple[Floats, Floats]:
    variances, gaps = np.diagonal(gamma, axis1=-2, axis2=-1), observed - gamma
    weights = np.where(variances > 1e-12, 1 / np.sqrt(np.maximum(variances, 1e-12)), 0)
    return np.square(gaps, out=gaps), weights


def covariance_discrepancies(observed: Floats, gamma: Floats) -> Floats:
    """Each pair of cells' share of T2."""
    shares, weights = _squares_and_weights(observed, gamma)
    shares *= weights[..., :, None]
    shares *= weights[..., None, :]
    return shares


def t2(observed: Floats, gamma: Floats) -> Floats:
    squares, weights = _squares_and_weights(observed, gamma)
    return np.asarray(np.vecdot(weights, np.matvec(squares, weights)), float)
