"""The set of points where equalities hold, whatever functions were written to describe it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from mptbayes.trees.program import Floats

# From (point, coordinate) to (point, margin).
type Margins = Callable[[Floats], Floats]

_STEP = 1e-5
_MAX_ITERATIONS, _TOLERANCE = 40, 1e-9
_N_PROBES, _PROBE_SD = 6, 0.4


def compute_jacobians(margins: Margins, points: Floats) -> Floats:
    """Return central differences by (point, margin, coordinate)."""
    n_points, size = points.shape
    steps = _STEP * np.vstack([np.eye(size), -np.eye(size)])
    values = margins((points[:, None] + steps).reshape(-1, size)).reshape(n_points, 2, size, -1)
    return np.asarray((values[:, 0] - values[:, 1]).mT / (2 * _STEP))


def standardize_margins(values: Floats, jacobians: Floats, metric: Floats) -> Floats:
    """Return (point, margin) in units in which the covariance `metric` of coordinates is I."""
    covariances = jacobians @ metric @ jacobians.mT
    jitter = 1e-300 + 1e-12 * covariances
    factors = np.linalg.cholesky(covariances + jitter * np.eye(values.shape[-1]))
    return np.asarray(np.matvec(np.linalg.inv(factors), values))


@dataclass(frozen=True, eq=False)
class EqualitySet:
    """The points where all `margins` are 0. If it is flat, they are `normals · point - offsets`.

    `covariance` is that of a normal prior. A point is projected to where that prior expects it,
    given that the equalities hold, so the projection leaves what they do not constrain.
    """

    margins: Margins
    covariance: Floats
    probes: Floats
    normals: Floats | None = None

    @classmethod
    def from_margins(cls, margins: Margins, centre: Floats, covariance: Floats) -> Self:
        """Find whether the set is flat around `centre`, as that of a / b = 1 is in probits."""
        noise = np.random.default_rng(0).normal(0, _PROBE_SD, (_N_PROBES, len(centre)))
        probes = cls(margins, covariance, noise).project(centre + noise)
        probes = probes[np.isfinite(probes).all(axis=1)]
        if len(probes) < 2:
            return cls(margins, covariance, probes)
        jacobians = compute_jacobians(margins, probes)
        normals, directions = jacobians[0], np.linalg.pinv(jacobians) @ jacobians
        is_flat = np.allclose(directions, directions[0], rtol=0, atol=1e-6)
        offsets = probes @ normals.T
        if not (is_flat and np.allclose(offsets, offsets[0], rtol=0, atol=1e-6)):
            return cls(margins, covariance, probes)
        return cls(lambda points: points @ normals.T - offsets[0], covariance, probes, normals)

    @cached_property
    def spanned_normals(self) -> Floats:
        """Rows that span the normals at all the probes."""
        return np.concatenate(self.get_jacobians(self.probes))

    def get_jacobians(self, points: Floats) -> Floats:
        """Return (point, margin, coordinate), where a flat set has one point for all."""
        if self.normals is not None:
            return self.normals[None]
        return compute_jacobians(self.margins, points)

    def compute_steps(self, jacobians: Floats, gaps: Floats) -> Floats:
        """Return the likeliest steps, by (point, coordinate), that change the margins by `gaps`."""
        gains = self.covariance @ jacobians.mT
        return np.asarray(
            np.matvec(gains @ np.linalg.pinv(jacobians @ gains, hermitian=True), gaps)
        )

    def project(self, points: Floats) -> Floats:
        """Project (point, coordinate) by Gauss-Newton steps. A point that fails becomes NaN."""
        projected, active = points.copy(), np.arange(len(points))
        if self.normals is not None:
            return points - self.compute_steps(self.normals[None], self.margins(points))
        for iteration in range(_MAX_ITERATIONS):
            current = projected[active]
            with np.errstate(all="ignore"):
                jacobians, values = self.get_jacobians(current), self.margins(current)
            jacobians = np.nan_to_num(jacobians, posinf=0, neginf=0)
            # Late iterations only restore the equalities, which converges under strong curvature.
            origins = points[active] if iteration < _MAX_ITERATIONS // 2 else current
            gaps = values + np.matvec(jacobians, origins - current)
            steps = origins - self.compute_steps(jacobians, gaps) - current
            lengths = abs(steps).max(axis=1)
            projected[active] += steps / np.maximum(lengths, 1)[:, None]
            is_stuck = ~jacobians.any(axis=(1, 2)) | ~np.isfinite(lengths)
            projected[active[is_stuck]] = np.nan
            if not len(active := active[~is_stuck & (lengths > _TOLERANCE)]):
                break
        projected[active] = np.nan
        return projected

    def compute_distances(self, points: Floats, projected: Floats, metric: Floats) -> Floats:
        """Return the signed distances from the set, by (point, margin), in the `metric`'s SDs."""
        is_valid = np.isfinite(projected).all(axis=1)
        jacobians = self.get_jacobians(projected[is_valid])
        gaps = np.matvec(jacobians, (points - projected)[is_valid])
        distances = np.full((len(points), gaps.shape[1]), np.nan)
        distances[is_valid] = standardize_margins(gaps, jacobians, metric)
        return distances

    def compute_local_distances(self, points: Floats, metric: Floats) -> Floats:
        """Return `compute_distances` to first order, which is exact on the set."""
        with np.errstate(all="ignore"):
            jacobians = np.nan_to_num(self.get_jacobians(points), posinf=0, neginf=0)
            return standardize_margins(self.margins(points), jacobians, metric)
