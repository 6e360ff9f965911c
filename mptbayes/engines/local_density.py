"""From weighted draws, the density of some margins at 0 times the chance that others exceed 0.

The density is a local likelihood estimate (Loader, 1996): a normal distribution is fitted to the
draws under a normal kernel at 0. It is exact for normal draws, whatever the bandwidth.
"""

from typing import NamedTuple

import numpy as np

from mptbayes.populations.densities import LOG_ROOT_2PI
from mptbayes.trees.program import Floats

_BLOCKS = 20
_BANDWIDTHS = 0.01 * 1.4 ** np.arange(20)
# Further from the kernel's draws, in their SDs, the estimate rests on normality alone.
_FARTHEST = 2.5


class LogMass(NamedTuple):
    """A logarithm and its error, which is infinite if the draws cannot tell."""

    value: float
    error: float

    def __sub__(self, other: LogMass) -> LogMass:
        return LogMass(self.value - other.value, float(np.hypot(self.error, other.error)))

    def plus(self, value: float, error: float = 0) -> LogMass:
        return self - LogMass(-value, error)


def log_mass(
    margins: Floats, n_equalities: int, log_weights: Floats, effective: float, widest: float = 1
) -> LogMass:
    """For `margins` by (draw, margin), with draws in the order of their chains.

    The kernel holds about `effective` draws, but is at most `widest` SDs wide. The error is a block
    jackknife's. For the kernel's bias it adds half of what a wider kernel changes, and more in
    more dimensions.
    """
    equal, others = margins[:, :n_equalities], margins[:, n_equalities:]
    if not n_equalities:
        return _estimate(equal, np.where((others > 0).all(axis=1), log_weights, -np.inf))
    # By quartiles, since some priors have no variance.
    low, middle, high = np.quantile(equal, [0.25, 0.5, 0.75], axis=0)
    scale = (high - low) / 1.349
    tamed = ((equal - middle) / scale).clip(-4, 4)
    root = scale[:, None] * np.linalg.cholesky(np.atleast_2d(np.cov(tamed, rowvar=False)))
    standard = equal @ np.linalg.inv(root).T
    squares = np.einsum("ij,ij->i", standard, standard)
    for width in np.minimum(_BANDWIDTHS, widest * max(n_equalities / 4, 1) ** 0.5):
        kernel = np.exp((squares.min() - squares) / (2 * width**2))
        if kernel.sum() ** 2 >= effective * (kernel @ kernel):
            break
    if others.size:
        # The other margins as they would be with the equalities met.
        terms = np.column_stack([np.ones(len(equal)), standard]) * np.sqrt(kernel)[:, None]
        slopes = np.linalg.lstsq(terms, others * np.sqrt(kernel)[:, None])[0][1:]
        log_weights = np.where((others - standard @ slopes > 0).all(axis=1), log_weights, -np.inf)
    found, wider = (
        _estimate(standard, log_weights - squares / (2 * own**2)) for own in (width, 1.5 * width)
    )
    if not np.isfinite(found.error):
        return found
    bias = (found.value - wider.value) * (3 + n_equalities) / 8
    return found.plus(-np.log(np.diagonal(root)).sum(), bias)


def _estimate(equal: Floats, log_weights: Floats) -> LogMass:
    top, size = max(log_weights.max(), -1e300), equal.shape[1]
    weights, terms = np.exp(log_weights - top), np.column_stack([np.ones(len(equal)), equal])
    parts = np.array_split(np.arange(len(equal)), _BLOCKS)
    moments = np.array([(terms[own].T * weights[own]) @ terms[own] for own in parts])
    few = weights.sum() ** 2 < 10 * (size + 1) * (weights @ weights)
    if few or np.count_nonzero(moments[:, 0, 0]) < _BLOCKS / 4:
        return LogMass(
            -np.inf if size or not weights.any() else np.log(weights.mean()) + top, np.inf
        )
    # All blocks, and then all but one.
    moments, counts = (
        own.sum(axis=0) - np.concatenate([0 * own[:1], own])
        for own in (moments, np.array(list(map(len, parts))))
    )
    logs = np.log(moments[:, 0, 0] / counts) + top - size * LOG_ROOT_2PI
    moments = moments / moments[:, :1, :1]
    means = moments[:, 0, 1:]
    covariances = moments[:, 1:, 1:] - means[:, :, None] * means[:, None, :]
    distances = (means * np.linalg.solve(covariances, means[..., None])[..., 0]).sum(axis=1)
    logs -= (distances + np.linalg.slogdet(covariances)[1]) / 2
    bias, error = (_BLOCKS - 1) * (logs[1:].mean() - logs[0]), (_BLOCKS - 1) ** 0.5 * logs[1:].std()
    trusted = distances[0] < _FARTHEST**2 + size
    return LogMass(float(logs[0] - bias * (size > 0)), float(error) if trusted else np.inf)
