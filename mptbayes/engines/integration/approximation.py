"""Normal approximations to participants' likelihoods, and the posteriors that they imply."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mptbayes.trees.program import Floats

# From effects by (point, participant, effect) to log likelihoods and their gradients.
type Likelihood = Callable[[Floats], tuple[Floats, Floats]]

_STEP = 1e-4


class NormalApproximation(NamedTuple):
    """ln L(e) ≈ constant + h'e - e'He/2, with information H and information vector h.

    Both are by participant, but a single H may serve all.
    """

    information: Floats
    information_vector: Floats

    @classmethod
    def flat(cls, count: int, size: int) -> NormalApproximation:
        return cls(np.zeros((1, size, size)), np.zeros((count, size)))

    @classmethod
    def through(cls, information: Floats, effects: Floats, scores: Floats) -> NormalApproximation:
        """With these gradients at these points."""
        return cls(information, scores + times(information, effects))


class Whitening:
    """The approximate posterior of each participant's u, for effects = centre + root·u.

    In the population u is standard normal. engines/fast/compiled/whitening.py has the derivation:
    `inverse` is its G⁻¹, `covariance` P⁻¹ and `residual` r.
    """

    def __init__(self, approximation: NormalApproximation, centres: Floats, root: Floats) -> None:
        from mptbayes.kernel.integration import inverse_factors

        self.information, self.root = approximation.information, root
        halfway = each_times(self.information, root).swapaxes(1, 2)
        self.inverse = inverse_factors(np.eye(root.shape[1]) + each_times(halfway, root))
        self.residual = approximation.information_vector - times(self.information, centres)
        self.mean = times(self.inverse.swapaxes(1, 2), times(self.inverse, self.residual @ root))

    @property
    def covariance(self) -> Floats:
        return self.inverse.swapaxes(1, 2) @ self.inverse


def each_times(matrices: Floats, shared: Floats) -> Floats:
    """Each matrix times the same one, as a single product."""
    return (matrices.reshape(-1, len(shared)) @ shared).reshape(*matrices.shape[:2], -1)


def without_negative_curvature(information: Floats) -> Floats:
    strengths, directions = np.linalg.eigh(information)
    return from_eigen(np.maximum(strengths, 0), directions)


def curvature(likelihood: Likelihood, effects: Floats) -> Floats:
    """The negative Hessian at effects by (participant, effect)."""
    steps = _STEP * np.eye(effects.shape[1])[:, None]
    differences = likelihood(effects - steps)[1] - likelihood(effects + steps)[1]
    information = differences.swapaxes(0, 1) / (2 * _STEP)
    return np.asarray((information + information.swapaxes(1, 2)) / 2)


def find_modes(likelihood: Likelihood, centres: Floats, root: Floats, start: Floats) -> Floats:
    """Each participant's most probable u, for effects = centre + root·u with standard normal u."""

    def climb(u: Floats) -> tuple[Floats, Floats]:
        values, scores = likelihood(centres + u @ root.T)
        return values - (u**2).sum(axis=-1) / 2, scores @ root - u

    u, fractions = start, np.array([1, 0.5, 0.2, 0.05, 0.005, 0])[:, None, None]
    for _ in range(100):
        gradient = climb(u)[1]
        if abs(gradient).max(initial=0) < 1e-7:
            break
        strengths, directions = np.linalg.eigh(
            np.eye(u.shape[1]) + root.T @ curvature(likelihood, centres + u @ root.T) @ root
        )
        step = times(from_eigen(1 / np.maximum(abs(strengths), 0.05), directions), gradient)
        trials = u + fractions * step
        u = trials[np.argmax(climb(trials)[0] + 1e-10 * fractions[:, 0], axis=0), np.arange(len(u))]
    return u


def regressed_information(effects: Floats, scores: Floats) -> Floats:
    """The symmetric H that best gives scores = constant - H effects, for each participant."""
    centred = effects - effects.mean(axis=1, keepdims=True)
    spread = centred.std(axis=1, keepdims=True) + 1e-6
    transposed = (centred / spread).swapaxes(1, 2) / effects.shape[1]
    cross = transposed @ (scores * spread)
    variances, axes = np.linalg.eigh(transposed @ (centred / spread))
    rotated = axes.swapaxes(1, 2) @ (cross + cross.swapaxes(1, 2)) @ axes
    solved = rotated / (variances[:, :, None] + variances[:, None, :] + 1e-6)
    return np.asarray(-axes @ solved @ axes.swapaxes(1, 2) / (spread * spread.swapaxes(1, 2)))


def times(matrices: Floats, vectors: Floats) -> Floats:
    if len(matrices) == 1:
        return vectors @ matrices[0].T
    return np.asarray(np.einsum("...st,...t->...s", matrices, vectors))


def from_eigen(values: Floats, vectors: Floats) -> Floats:
    return np.asarray((vectors * values[:, None, :]) @ vectors.swapaxes(1, 2))
