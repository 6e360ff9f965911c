"""The power of a test by the number of participants: normal theory, calibrated by simulation.

With n participants in each group, the estimates of a hypothesis's margins have the covariance
A / n + B, where B comes from the items. The noncentral t or F distribution then gives a population
the power Φ(x). Simulated studies estimate a and b in Φ(a + b x), and the curve is the mean of that
over the pilot's draws: the assurance (O'Hagan, Stevens & Campbell, 2005).
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, special

from mptbayes.trees.program import Floats

MIN_PARTICIPANTS, MAX_PARTICIPANTS = 5, 10_000
_INFINITE_PARTICIPANTS = 1e12
# The prior of a and b is centred on normal theory.
_PRIOR_MEANS, _PRIOR_SDS = np.array([0.0, 1.0]), np.array([0.8, 0.35])
# A default prior's variance of an effect, over the variance of one participant's effect.
_PRIOR_VARIANCE_RATIO = 0.35


@dataclass(frozen=True, eq=False)
class NormalTheory:
    """`margins` are by (draw, margin), and `item_covariance`, B, by (draw, margin, margin).

    `participant_covariance` is A, and `pilot_margins` are the pilot's estimates. An order must be
    supported at `level`. An equality must be rejected, by the Bayes factor `threshold`, or without
    one at 1 - `level`.
    """

    margins: Floats
    pilot_margins: Floats
    participant_covariance: Floats
    item_covariance: Floats
    item_df: int
    group_count: int
    is_order: bool
    level: float
    threshold: float | None

    @cached_property
    def is_aligned(self) -> NDArray[np.bool_]:
        """By draw: whether rejecting the equality would confirm the pilot's direction."""
        direction = np.linalg.solve(self.participant_covariance, self.pilot_margins)
        return np.asarray(self.is_order | (self.margins @ direction > 0))

    def compute_probits(self, size: float) -> Floats:
        """Return x by draw, for `size` participants in each group."""
        covariance = self.participant_covariance / size + self.item_covariance
        variances = np.diagonal(covariance, axis1=1, axis2=2)
        participant_fraction: Any = (
            np.diag(self.participant_covariance) / size / variances.mean(axis=0)
        )
        if not self.is_order:
            participant_fraction = participant_fraction.mean()
        # Satterthwaite's degrees of freedom.
        df = 1 / (
            participant_fraction**2 / (self.group_count * (size - 1))
            + (1 - participant_fraction) ** 2 / self.item_df
        )
        if self.is_order:
            critical = special.stdtrit(df, self.level)
            excess = self.margins / np.sqrt(variances) - critical * (1 - 1 / (4 * df))
            return np.asarray((excess / np.sqrt(1 + critical**2 / (2 * df))).min(axis=1))
        effect_df = self.margins.shape[1]
        weighted = np.linalg.solve(covariance, self.margins[..., None])[..., 0]
        noncentrality = np.vecdot(self.margins, weighted)
        alpha = self._compute_alpha(float(size * participant_fraction))
        # The critical F, times effect_df / df.
        ratio = 1 / special.betaincinv(df / 2, effect_df / 2, alpha) - 1
        # Laubscher's (1960) square-root approximation of the noncentral F distribution.
        variance = (effect_df + 2 * noncentrality) / (effect_df + noncentrality)
        excess = np.sqrt(2 * (effect_df + noncentrality) - variance) - np.sqrt((2 * df - 1) * ratio)
        return np.asarray(excess / np.sqrt(ratio + variance))

    def _compute_alpha(self, effective_size: float) -> float:
        """Return the significance level that rejects the same data as the test does."""
        if self.threshold is None:
            return 1 - self.level
        effect_df, ratio = self.margins.shape[1], 1 + max(_PRIOR_VARIANCE_RATIO * effective_size, 1)
        critical = (2 * np.log(self.threshold) + effect_df * np.log(ratio)) / (1 - 1 / ratio)
        return max(float(special.chdtrc(effect_df, critical)), 1e-300)


@dataclass(frozen=True, eq=False)
class PowerCurve:
    """`coefficients` are a and b, and `covariance` is their Monte Carlo error."""

    theory: NormalTheory
    coefficients: Floats = field(default_factory=_PRIOR_MEANS.copy)
    covariance: Floats = field(default_factory=lambda: np.diag(_PRIOR_SDS**2))

    def compute_success_probabilities(self, size: float) -> Floats:
        a, b = self.coefficients
        probabilities = special.ndtr(a + b * self.theory.compute_probits(size))
        return np.asarray(probabilities * self.theory.is_aligned)

    def compute_power(self, size: float) -> float:
        return float(self.compute_success_probabilities(size).mean())

    def compute_ceiling(self, *, with_items: bool = True) -> float:
        """Return the limit of the power as the number of participants grows."""
        theory = replace(self.theory, item_covariance=self.theory.item_covariance * with_items)
        return replace(self, theory=theory).compute_power(_INFINITE_PARTICIPANTS)

    def find_size(self, power: float) -> float:
        """Return the size that gives `power`, or infinity if MAX_PARTICIPANTS do not."""
        if self.compute_power(MAX_PARTICIPANTS) < power:
            return np.inf
        if self.compute_power(MIN_PARTICIPANTS) >= power:
            return MIN_PARTICIPANTS
        bounds = MIN_PARTICIPANTS, MAX_PARTICIPANTS
        return float(optimize.brentq(lambda n: self.compute_power(n) - power, *bounds, xtol=0.01))

    def calibrate(self, probits: Floats, successes: Floats) -> Self:
        """Estimate a and b by probit regression of simulated studies' `successes` on their x."""
        predictors = np.column_stack([np.ones(len(probits)), probits])

        def compute_loss(coefficients: Floats) -> float:
            penalty = (((coefficients - _PRIOR_MEANS) / _PRIOR_SDS) ** 2).sum() / 2
            signed = (2 * successes - 1) * (predictors @ coefficients)
            return float(penalty - special.log_ndtr(signed).sum())

        optimum = optimize.minimize(
            compute_loss, _PRIOR_MEANS, bounds=[(None, None), (0.1, None)]
        ).x
        z = predictors @ optimum
        weights = np.exp(-(z**2) - special.log_ndtr(z) - special.log_ndtr(-z)) / (2 * np.pi)
        information = (predictors.T * weights) @ predictors + np.diag(_PRIOR_SDS**-2)
        return replace(self, coefficients=optimum, covariance=np.linalg.inv(information))

    def build_sigma_points(self) -> list[Self]:
        """Return four curves whose scatter is the Monte Carlo error."""
        steps = np.sqrt(2) * np.linalg.cholesky(self.covariance).T
        points = np.maximum(self.coefficients + np.vstack([steps, -steps]), [-np.inf, 0.1])
        return [replace(self, coefficients=point) for point in points]
