"""Means, SDs and covariances on the probability scale, from those on the probit scale."""

import numpy as np
from numpy.polynomial.legendre import leggauss
from scipy.optimize import brentq
from scipy.special import ndtr, ndtri

from mptbayes.trees.program import Floats

_NODES, _WEIGHTS = leggauss(16)


def _variance(h: Floats | float, angle: Floats | float) -> Floats:
    """Φ₂(h, h; sin angle) - Φ(h)², as an integral over the correlation, which cannot cancel."""
    total = sum(
        weight * np.exp(-np.square(h) / (1 + np.sin(angle * (node + 1) / 2)))
        for node, weight in zip(_NODES, _WEIGHTS, strict=True)
    )
    return np.asarray(total * angle / (4 * np.pi))


def probit_moments(mu: Floats, sigma: Floats) -> tuple[Floats, Floats]:
    """The mean and SD of Φ(η) for normal η."""
    total = 1 + sigma**2
    h = np.clip(mu / np.sqrt(total), -40, 40)
    return ndtr(h), np.sqrt(_variance(h, np.arcsin(sigma**2 / total)))


def probit_from_moments(mean: float, sd: float) -> tuple[float, float]:
    """The inverse of `probit_moments`, for an SD below √(mean (1 - mean))."""
    h = float(ndtri(mean))
    if sd == 0:
        return h, 0.0
    share = np.sin(brentq(lambda angle: _variance(h, angle) - sd**2, 0, np.pi / 2, xtol=1e-15))
    return h / float(np.sqrt(1 - share)), float(np.sqrt(share / (1 - share)))


def matrix_root(matrix: Floats) -> Floats:
    """The symmetric square root, which unlike Cholesky's exists for singular matrices."""
    values, vectors = np.linalg.eigh(matrix)
    scaled = vectors * np.sqrt(np.where(values > 1e-12, values, 0))[..., None, :]
    return np.asarray(scaled @ vectors.mT)
