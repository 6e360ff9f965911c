"""The priors under which equalities and intervals are tested.

A prior for an effect replaces the fitted one only in the distance from the equalities. The
posterior under it follows by weighting the fit's draws, so nothing is fitted again.
"""

from abc import ABC, abstractmethod

import numpy as np
from scipy.special import gammaln

from mptbayes.engines.local_density import LogMass, log_mass
from mptbayes.errors import MPTError
from mptbayes.evidence.spaces import ClaimSpace
from mptbayes.hypotheses.equalities import EqualitySet, Margins
from mptbayes.trees.program import Floats

# The stated scale, then those of `log_bf_narrow` and `log_bf_wide`.
SCALE_FACTORS = (1.0, 0.5, 2.0)
_N_PRIOR_DRAWS = 20_000


def compute_log_mean(log_weights: Floats) -> LogMass:
    """Return the log of the mean weight with its error, from draws in the order of their chains."""
    return log_mass(np.empty((len(log_weights), 0)), 0, log_weights, 0)


class EffectPrior(ABC):
    """A prior for the distance from the equalities, over the fitted prior."""

    def __init__(self, space: ClaimSpace, margins: Margins) -> None:
        self.space = space
        self.null = EqualitySet.from_margins(margins, space.draws.mean(axis=0), space.covariance)
        self._projected_draws: Floats | None = None

    def _project(self, points: Floats) -> Floats:
        if points is not self.space.draws:
            return self.null.project(points)
        if self._projected_draws is None:
            self._projected_draws = self.null.project(points)
        return self._projected_draws

    def compute_log_weights(self, points: Floats) -> Floats:
        """Return ln(this prior / fitted prior) by (entry of `SCALE_FACTORS`, point)."""
        projected = self._project(points)
        # A point from which the equalities cannot be reached is far from them, and gets no weight.
        is_valid = np.isfinite(projected).all(axis=1)
        log_weights = np.full((len(SCALE_FACTORS), len(points)), -np.inf)
        densities = self._compute_log_densities(points[is_valid], projected[is_valid])
        log_weights[:, is_valid] = densities - self.space.compute_log_prior(points[is_valid])
        return log_weights

    @abstractmethod
    def _compute_log_densities(self, points: Floats, projected: Floats) -> Floats:
        """Return this prior's log density by (entry of `SCALE_FACTORS`, point)."""


class FittedPrior(EffectPrior):
    """The fit's own prior, with the distance from the equalities rescaled."""

    def _compute_log_densities(self, points: Floats, projected: Floats) -> Floats:
        size = self.null.margins(points[:1]).shape[1]
        return np.array([
            self.space.compute_log_prior(projected + (points - projected) / factor)
            - size * np.log(factor)
            for factor in SCALE_FACTORS
        ])  # fmt: skip


class CauchyPrior(EffectPrior):
    """The distance from the equalities is multivariate Cauchy with this `scale`.

    All else has the reference prior given the equalities, whether they hold or not.
    """

    def __init__(self, space: ClaimSpace, margins: Margins, scale: float) -> None:
        super().__init__(space, margins)
        if not len(self.null.probes):
            raise MPTError(
                "The equalities cannot be met near the estimates. Write each as two sides that are"
                " finite for all values of the parameters, or pass effect_scale='fitted'."
            )
        self.metric = scale**2 * space.compute_metric(self.null.spanned_normals)

    def compute_distances(self, points: Floats) -> Floats:
        """Return the margins in units of the scale, by (point, equality)."""
        return self.null.compute_local_distances(points, self.metric)

    def compute_null_log_weight(self, points: Floats) -> Floats:
        """Return ln(reference prior / fitted prior), which is the weight under the equalities."""
        return self.space.compute_log_reference(points) - self.space.compute_log_prior(points)

    def _compute_log_densities(self, points: Floats, projected: Floats) -> Floats:
        distances = self.null.compute_distances(points, projected, self.metric)
        squares, size = (distances**2).sum(axis=1), distances.shape[1]
        factors, power = np.array(SCALE_FACTORS)[:, None], (size + 1) / 2
        constant = gammaln(power) - power * np.log(np.pi) - size * np.log(factors)
        cauchy = constant - power * np.log1p(squares / factors**2)
        return np.asarray(cauchy + self.space.compute_log_reference(projected))

    def draw(self, rng: np.random.Generator) -> Floats:
        """Draw by (entry of `SCALE_FACTORS`, draw, coordinate), with the reference as a normal."""
        space, null = self.space, self.null
        normal = rng.multivariate_normal(space.mean, space.covariance, _N_PRIOR_DRAWS, "ignore")
        projected = null.project(normal)
        projected = projected[np.isfinite(projected).all(axis=1)]
        jacobians = null.get_jacobians(projected)
        factors = np.linalg.cholesky(jacobians @ self.metric @ jacobians.mT)
        distances = rng.standard_normal((len(projected), jacobians.shape[1]))
        distances /= abs(rng.standard_normal((len(projected), 1)))
        steps = null.compute_steps(jacobians, np.matvec(factors, distances))
        return np.array([projected + factor * steps for factor in SCALE_FACTORS])
