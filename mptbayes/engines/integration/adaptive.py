"""Adaptive integration of a likelihood over normal effects, e = centre + root·u."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from numpy.typing import DTypeLike
from scipy import special

from mptbayes.engines.integration.approximation import (
    Likelihood,
    NormalApproximation,
    Whitening,
    each_times,
    times,
)
from mptbayes.populations.densities import LOG_ROOT_2PI
from mptbayes.populations.expectation import normal_points
from mptbayes.trees.program import Floats

_TAIL_DF = 8


@dataclass(frozen=True, eq=False)
class Quadrature:
    """Σ exp(log_weights) f(nodes) approximates the mean of f over a standard normal.

    Unlike a grid, a `random` rule is as good in any rotation.
    """

    nodes: Floats
    log_weights: Floats
    random: bool = False

    @cached_property
    def powers(self) -> Floats:
        """1, each coordinate and each product of two, by (power, node)."""
        z = self.nodes.T
        return np.vstack([np.ones_like(z[0]), z, (z[:, None] * z).reshape(-1, z.shape[1])])

    def astype(self, precision: DTypeLike) -> Quadrature:
        nodes, log_weights = self.nodes.astype(precision), self.log_weights.astype(precision)
        return Quadrature(nodes, log_weights, self.random)


@cache
def gauss_hermite(size: int, order: int) -> Quadrature:
    """With one node it is Laplace's approximation."""
    nodes, weights = hermegauss(order)
    grid = np.array(list(itertools.product(range(order), repeat=size)))
    return Quadrature(nodes[grid], np.log(weights / weights.sum())[grid].sum(axis=1))


@cache
def quasi_monte_carlo(size: int, count: int, seed: int = 0) -> Quadrature:
    """Mirrored Sobol points from a t distribution, since a likelihood may be flat on one side.

    One coordinate sets the radius, whose error no rotation would average out.
    """
    points = normal_points(size + 1, count, seed)
    directions = points[:, :-1] / np.linalg.norm(points[:, :-1], axis=1, keepdims=True)
    radii = np.sqrt(size * special.fdtri(size, _TAIL_DF, special.ndtr(points[: count // 2, -1])))
    nodes = directions * np.tile(radii, 2)[:, None]
    squares = (nodes**2).sum(axis=1)
    log_ratio = (_TAIL_DF + size) / 2 * np.log1p(squares / _TAIL_DF) - squares / 2
    return Quadrature(nodes, special.log_softmax(log_ratio), random=True)


class Integral(Whitening):
    """Nodes follow the posterior that the approximation implies.

    At node z, a participant's u is mean + z·inverse. Sums over nodes are written as one matrix
    product for all participants, which never forms u. Nodes lie next to each other in memory, and
    in the precision of the rule.
    """

    def __init__(
        self,
        likelihood: Likelihood,
        approximation: NormalApproximation,
        centres: Floats,
        root: Floats,
        rule: Quadrature,
        log_density: Callable[[Floats], Floats] | None = None,
        rotations: Floats | None = None,
    ) -> None:
        """With a `log_density` of the effects, the normal population only places the nodes.

        With `rotations`, a participant's z are the nodes times their own.
        """
        super().__init__(approximation, centres, root)
        mean, powers, size = self.mean, rule.powers, root.shape[1]
        inverse = self.inverse if rotations is None else rotations @ self.inverse
        self._rotations = rotations
        self._powers, self._affine = powers, powers[: 1 + size]
        placing = np.empty((*centres.shape, 1 + size), powers.dtype)
        placing[..., 0] = centres + mean @ root.T
        placing[..., 1:] = each_times(inverse, root.T).swapaxes(1, 2)
        effects = (placing.reshape(-1, 1 + size) @ self._affine).reshape(*centres.shape, -1)
        values, self.scores = likelihood(effects.transpose(2, 0, 1))
        # ln volume + (z'z - u'u)/2, as a polynomial in z.
        polynomial = np.zeros((len(centres), len(powers)), powers.dtype)
        polynomial[:, 0] = np.log(np.diagonal(self.inverse, axis1=1, axis2=2)).sum(axis=1)
        polynomial[:, 1 + size :] = np.eye(size).ravel() / 2
        if log_density is None:
            polynomial[:, 0] -= np.vecdot(mean, mean) / 2
            polynomial[:, 1 : 1 + size] = -times(inverse, mean)
            polynomial[:, 1 + size :] -= (inverse @ inverse.mT.copy()).reshape(len(inverse), -1) / 2
        else:
            polynomial[:, 0] += np.linalg.slogdet(root)[1] + size * LOG_ROOT_2PI
            values = values + log_density(effects.transpose(2, 0, 1))
        terms = polynomial @ powers
        terms += rule.log_weights
        terms += values.T
        top = terms.max(axis=1)
        terms -= top[:, None]
        self._weights = np.exp(terms, out=terms)
        self._totals = terms.sum(axis=1, keepdims=True)
        self.log_marginals: Floats = top + np.log(self._totals[:, 0], dtype=float)

    def gradients(self) -> tuple[Floats, Floats]:
        """Each participant's exact gradients by centre and root, for a fixed approximation."""
        root, weights, covariance = self.root, self._weights / self._totals, self.covariance
        size, mean, inverse = root.shape[1], self.mean, self.inverse
        # Posterior means of z, zz', the score, and z times the score.
        z, zz = np.split((weights @ self._powers.T)[:, 1:], [size], axis=1)
        weighted = self.scores.transpose(1, 2, 0) * weights[:, None]
        moments = each_times(weighted, self._affine.T)
        score, z_score = moments[..., 0], moments[..., 1:].swapaxes(1, 2)
        zz = zz.reshape(-1, size, size)
        if self._rotations is not None:
            back = self._rotations.mT
            z, zz, z_score = times(back, z), back @ zz @ self._rotations, back @ z_score
        by_u = score @ root - mean - times(inverse.swapaxes(1, 2), z)
        z_by_u = z_score @ root - z[:, :, None] * mean[:, None] - zz @ inverse
        by_linear_term = times(covariance, by_u)
        by_factor = np.tril(z_by_u @ inverse.swapaxes(1, 2)) * (1 - np.eye(size) / 2)
        by_precision = (
            by_linear_term[:, :, None] * self.mean[:, None, :]
            + covariance / 2
            + self.inverse.swapaxes(1, 2) @ by_factor @ self.inverse
        )
        by_root = (
            score[:, :, None] * mean[:, None]
            + z_score.swapaxes(1, 2) @ inverse
            + self.residual[:, :, None] * by_linear_term[:, None, :]
        )
        by_root -= self.information @ root @ (by_precision + by_precision.swapaxes(1, 2))
        return score - times(self.information, by_linear_term @ root.T), by_root
