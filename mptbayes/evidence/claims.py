"""The Bayes factors of a claim against the fitted model.

Each is the claim's posterior mass over its prior mass: a probability for inequalities (Klugkist,
Laudy & Hoijtink, 2005), and for equalities a density (Dickey, 1971). Equalities and intervals are
weighed under the prior for effects. The masses of an order are those of the fit itself.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special, stats

from mptbayes.engines.local_density import LogMass, log_mass
from mptbayes.errors import MPTError
from mptbayes.evidence.effect_priors import (
    SCALE_FACTORS,
    CauchyPrior,
    EffectPrior,
    FittedPrior,
    compute_log_mean,
)
from mptbayes.evidence.fitted_prior import FittedRestriction, estimate_prior_mass
from mptbayes.evidence.location_priors import LocationPriors
from mptbayes.evidence.spaces import CellSpace, ClaimSpace, LocationSpace, LogWeight
from mptbayes.evidence.tails import UmbrellaSampler, find_shift
from mptbayes.hypotheses.cells import Values
from mptbayes.hypotheses.claims import Claim, Comparison, find_cells, reduced, stack_margins
from mptbayes.hypotheses.constraints import Constraints
from mptbayes.hypotheses.decisions import EffectScale
from mptbayes.hypotheses.equalities import Margins, compute_jacobians, standardize_margins
from mptbayes.hypotheses.parts import find_intervals
from mptbayes.posterior.draws import Posterior
from mptbayes.trees.program import Floats

MISSING = LogMass(math.nan, math.inf)
# The error in ln BF to aim at, and the most new draws for that, as a multiple of the fit's own.
_PRECISE, _COARSE = (0.1, 2.0), (0.25, 0.3)
_MIN_DRAWS_IN_REGION = 50


class ScaledLogBF(NamedTuple):
    """ln BF and its Monte Carlo SE, and ln BF at half and twice the prior's scale."""

    value: float
    error: float
    narrow: float
    wide: float

    @classmethod
    def from_masses(cls, masses: Sequence[LogMass]) -> ScaledLogBF:
        """Take an entry for each of `SCALE_FACTORS`. Without a finite error there is no value."""
        values = [mass.value if math.isfinite(masses[0].error) else math.nan for mass in masses]
        return cls(values[0], masses[0].error, *values[1:])

    def negate(self) -> ScaledLogBF:
        return ScaledLogBF(-self.value, self.error, -self.narrow, -self.wide)


@dataclass(frozen=True)
class ClaimEvidence:
    """`log_bf` is against the fitted model. `probability` is that of any inequalities.

    Inequalities alone have `opposite`, against their complement, and orders also `null`, against
    the equalities at their boundary.
    """

    log_bf: ScaledLogBF
    probability: float | None = None
    opposite: LogMass | None = None
    null: ScaledLogBF | None = None


class BayesFactorEstimator:
    """Weighs claims about one posterior. A claim's numbers depend only on it and on `rng`."""

    def __init__(self, posterior: Posterior, rng: np.random.Generator) -> None:
        posterior.require_own_model("A Bayes factor")
        for_priors, for_chains, for_claims = rng.spawn(3)
        self.posterior, self.seed = posterior, int(for_claims.integers(2**63))
        self.priors = LocationPriors(posterior.analysis, for_priors)
        self.sampler = UmbrellaSampler(posterior, for_chains)

    def evaluate(
        self,
        claim: Claim,
        effect_scale: EffectScale,
        needs_precision: Callable[[float, float], bool],
        with_null: bool = True,
    ) -> ClaimEvidence:
        """Return the evidence. `needs_precision` takes a first ln BF and its error, and says
        whether to aim at an error of 0.1 in place of 0.25.
        """
        evaluation = _Evaluation(self, claim, effect_scale, needs_precision)
        if claim.n_equalities:
            return evaluation.evaluate_equalities()
        return evaluation.evaluate_inequalities(with_null)


def _get_zero_weights(points: Floats) -> Floats:
    return np.zeros(len(points))


def _complement(mass: LogMass) -> LogMass:
    rest = -math.expm1(min(mass.value, -1e-300))
    return LogMass(math.log(rest), mass.error * (1 - rest) / rest)


def _add_masses(masses: Sequence[LogMass]) -> LogMass:
    values, errors = np.array(masses).T
    if not np.isfinite(errors).all():
        return MISSING
    error = float(np.linalg.norm(special.softmax(values) * errors))
    return LogMass(float(special.logsumexp(values)), error)


class _Evaluation:
    """The work on one claim."""

    def __init__(
        self,
        estimator: BayesFactorEstimator,
        claim: Claim,
        effect_scale: EffectScale,
        needs_precision: Callable[[float, float], bool],
    ) -> None:
        self.claim, self.effect_scale, self.needs_precision = claim, effect_scale, needs_precision
        self.rng = np.random.default_rng(estimator.seed)
        self.space = self._choose_space(estimator)
        self.orders = claim.tested[claim.n_equalities :]
        self.region = Constraints(self.space.build_margins(self.orders), 0)

    def _choose_space(self, estimator: BayesFactorEstimator) -> ClaimSpace:
        posterior, priors, factors = estimator.posterior, estimator.priors, self.claim.factors
        cells, is_fitted = find_cells(factors, self.claim.tested), self.effect_scale == "fitted"
        is_derived = any(map(factors.is_derived, cells))
        # Without a population, a derived parameter is a function of the locations alone.
        is_exact = is_fitted and not posterior.analysis.family.has_population
        if (is_derived and not is_exact) or not (is_fitted or priors.has_closed_form):
            return CellSpace(posterior, cells, priors, self.rng)
        space = LocationSpace(posterior, cells, priors, estimator.sampler)
        if not is_fitted:
            space.use_factorial_reference()
        return space

    def _build_prior(self, margins: Margins) -> EffectPrior:
        if self.effect_scale == "fitted":
            return FittedPrior(self.space, margins)
        return CauchyPrior(self.space, margins, self.effect_scale)

    def _estimate_posterior_mass(
        self, constraints: Constraints, log_weight: LogWeight, baseline: LogMass | None = None
    ) -> LogMass:
        """Return the weighted log mass. With a `baseline`, the difference is a reported ln BF."""
        best = self.space.estimate_near_mass(constraints, log_weight)
        # A first estimate beyond the draws may show that a precise one is needed.
        for _ in range(2):
            is_precise = baseline is not None and self.needs_precision(*(best - baseline))
            target_error, budget = _PRECISE if is_precise else _COARSE
            if best.error <= target_error:
                break
            max_draws = int(budget * len(self.space.draws))
            far = self.space.estimate_far_mass(constraints, log_weight, target_error, max_draws)
            best = min(best, far, key=lambda mass: mass.error)
            if is_precise or baseline is None or not self.needs_precision(*(best - baseline)):
                break
        return best if math.isfinite(best.error) else MISSING

    def _compute_probability(self) -> float:
        return float((self.region.margins(self.space.draws) > 0).all(axis=1).mean())

    def _normalize_margins(self, comparisons: Sequence[Comparison]) -> Margins:
        """Return distances on the parameters' own scales, to first order. Densities of them do not
        depend on how the equalities were written.
        """
        space, cells = self.space, list(self.space.cells)

        def compute_by_cells(values: Floats) -> Floats:
            given = Values(lambda cell: values[:, cells.index(cell)], has_totals=True)
            return stack_margins(comparisons, given)

        def compute_margins(points: Floats) -> Floats:
            cell_values = space.get_values(points)
            values = np.stack([cell_values.of(cell) for cell in cells], axis=-1)
            with np.errstate(all="ignore"):
                jacobians = np.nan_to_num(compute_jacobians(compute_by_cells, values))
                margins = standardize_margins(
                    compute_by_cells(values), jacobians, np.eye(len(cells))
                )
            return np.nan_to_num(margins, nan=-1e6).clip(-1e6, 1e6)

        return compute_margins

    def _weigh_equalities(
        self, equalities: Sequence[Comparison], orders: Sequence[Comparison], is_reported: bool
    ) -> tuple[list[LogMass], EffectPrior]:
        """Return ln BF for the equalities and orders at each scale, and the prior for effects."""
        space, size = self.space, len(equalities)
        prior = self._build_prior(space.build_margins(equalities))

        def add_orders(margins: Margins) -> Constraints:
            parts = [margins, space.build_margins(orders)] if orders else [margins]
            return Constraints(lambda points: np.hstack([part(points) for part in parts]), size)

        if isinstance(prior, CauchyPrior):
            constraints = add_orders(prior.compute_distances)
            log_weight, prior_mass = prior.compute_null_log_weight, LogMass(0, 0)
            if orders:
                prior_mass = estimate_prior_mass(space, constraints, self.rng)
                null = Constraints(prior.compute_distances, size)
                prior_mass = prior_mass - estimate_prior_mass(space, null, self.rng)
        else:
            is_flat = prior.null.normals is not None
            margins = prior.null.margins if is_flat else self._normalize_margins(equalities)
            restriction = FittedRestriction(space, add_orders(margins))
            constraints, log_weight = restriction.constraints, restriction.compute_log_weight
            prior_mass = restriction.estimate_prior_mass(self.rng)
        log_weights = prior.compute_log_weights(space.draws)
        baselines = [prior_mass.plus(*compute_log_mean(row)) for row in log_weights]
        mass = self._estimate_posterior_mass(
            constraints, log_weight, baselines[0] if is_reported else None
        )
        return [mass - baseline for baseline in baselines], prior

    def evaluate_equalities(self) -> ClaimEvidence:
        equalities = self.claim.tested[: self.claim.n_equalities]
        log_bfs = self._weigh_equalities(equalities, self.orders, is_reported=True)[0]
        probability = self._compute_probability() if self.orders else None
        return ClaimEvidence(ScaledLogBF.from_masses(log_bfs), probability)

    def _estimate_complement(
        self, mass: LogMass, prior_mass: LogMass, is_reported: bool
    ) -> LogMass:
        """Return the log posterior probability that some inequality fails."""
        if mass.value < math.log(0.5):
            return _complement(mass)
        margins = self.region.margins(self.space.draws)
        worst = -margins.min(axis=1, keepdims=True)
        best = log_mass(worst, 0, np.zeros(len(worst)), 0)
        if best.error <= _COARSE[0]:
            return best
        # So far out, two inequalities seldom fail at once, and only the likeliest failures count.
        log_tails = stats.norm.logsf(margins.mean(axis=0) / margins.std(axis=0))
        failures = [
            Constraints(self.space.build_margins([order.reversed()]), 0)
            for order, log_tail in zip(self.orders, log_tails, strict=True)
            if log_tail > log_tails.max() - 4
        ]
        coarse = _add_masses([self.space.extrapolate_mass(c, _get_zero_weights) for c in failures])
        best = min(best, coarse, key=lambda mass: mass.error)
        opposite = mass - prior_mass - (best - _complement(prior_mass))
        if is_reported or self.needs_precision(*opposite):
            masses = [self._estimate_posterior_mass(c, _get_zero_weights) for c in failures]
            best = min(_add_masses(masses), best, key=lambda mass: mass.error)
        return best

    def _compute_mean_weights(self, prior: EffectPrior, region: Constraints) -> list[LogMass]:
        """Return ln(mean weight in the region / mean weight), at each scale."""
        draws = self.space.draws
        log_weights = prior.compute_log_weights(draws)
        totals = [compute_log_mean(row) for row in log_weights]
        is_inside = (region.margins(draws) > 0).all(axis=1)
        if is_inside.sum() < _MIN_DRAWS_IN_REGION:
            # The region's mass then lies at its nearest boundary.
            shift = find_shift(region, draws)[0]
            boundary = draws + shift
            direction = np.linalg.lstsq(np.atleast_2d(np.cov(draws, rowvar=False)), shift)[0]
            along = (draws - draws.mean(axis=0)) @ direction / max(float(shift @ direction), 1e-12)
            log_weights = prior.compute_log_weights(boundary - np.outer(along, shift))
            is_inside = np.ones(len(draws), dtype=bool)
        means = (compute_log_mean(row[is_inside]) for row in log_weights)
        return [mean - total for mean, total in zip(means, totals, strict=True)]

    def evaluate_inequalities(self, with_null: bool) -> ClaimEvidence:
        prior_mass = estimate_prior_mass(self.space, self.region, self.rng)
        mass = self._estimate_posterior_mass(self.region, _get_zero_weights, prior_mass)
        complement = self._estimate_complement(mass, prior_mass, is_reported=with_null)
        probability = math.exp(min(mass.value, 0))
        if self._compute_probability() * len(self.space.draws) >= _MIN_DRAWS_IN_REGION:
            probability = self._compute_probability()
        masses, prior_masses, null = [mass] * 3, [prior_mass] * 3, None
        if intervals := find_intervals(self.claim):
            prior = self._build_prior(self._build_centres(intervals))
            weights = self._compute_mean_weights(prior, self.region)
            masses = [mass.plus(*weight) for weight in weights]
            prior_masses = self._estimate_interval_prior(prior)
            if probability < 0.5:
                complement = _complement(masses[0])
            else:
                worst = Constraints(lambda x: -self.region.margins(x).min(axis=1, keepdims=True), 0)
                complement = complement.plus(*self._compute_mean_weights(prior, worst)[0])
        elif with_null:
            null = self._weigh_against_null(mass, prior_mass)
        log_bfs = [part - prior for part, prior in zip(masses, prior_masses, strict=True)]
        opposite = log_bfs[0] - (complement - _complement(prior_masses[0]))
        return ClaimEvidence(ScaledLogBF.from_masses(log_bfs), probability, opposite, null)

    def _build_centres(self, intervals: Sequence[tuple[Comparison, Comparison]]) -> Margins:
        """Return margins that are 0 at the middle of each interval."""
        lower, upper = (self.space.build_margins(sides) for sides in zip(*intervals, strict=True))
        point = self.space.draws.mean(axis=0, keepdims=True)
        lower_norms, upper_norms = (
            np.linalg.norm(compute_jacobians(side, point)[0], axis=1) for side in (lower, upper)
        )
        return lambda points: lower(points) / lower_norms - upper(points) / upper_norms

    def _estimate_interval_prior(self, prior: EffectPrior) -> list[LogMass]:
        """Return the region's log prior probability at each scale."""
        if isinstance(prior, CauchyPrior):
            samples = prior.draw(self.rng)
        else:
            points = self.space.draw_prior(self.rng)
            projected = prior.null.project(points)
            samples = np.array([projected + f * (points - projected) for f in SCALE_FACTORS])
            samples[0] = points
        with np.errstate(all="ignore"):
            margins = [np.nan_to_num(self.region.margins(points), nan=-1) for points in samples]
        return [log_mass(own, 0, np.zeros(len(own)), 0) for own in margins]

    def _weigh_against_null(self, mass: LogMass, prior_mass: LogMass) -> ScaledLogBF | None:
        """Return ln BF for an order against the equalities at its boundary, if those can hold."""
        try:
            null = reduced(self.claim.factors, [one._replace(equality=True) for one in self.orders])
        except MPTError:
            return None
        if null.on_bounds or not null.tested:
            return None
        log_bfs, prior = self._weigh_equalities(null.tested, (), is_reported=False)
        if isinstance(prior, CauchyPrior):
            # The prior is symmetric around the null, so a normal one gives the order's probability.
            jacobian = compute_jacobians(self.region.margins, prior.null.probes[:1])[0]
            covariance = jacobian @ prior.metric @ jacobian.T
            sds = np.sqrt(np.diag(covariance))
            orthant = stats.multivariate_normal.cdf(
                np.zeros(len(sds)),
                cov=covariance / np.outer(sds, sds),
                allow_singular=True,
                abseps=1e-9,
                releps=1e-3,
                maxpts=100_000,
                rng=self.rng,
            )
            prior_mass = LogMass(math.log(max(orthant, 1e-300)), 0)
        weights = self._compute_mean_weights(prior, self.region)
        return ScaledLogBF.from_masses([
            mass.plus(*weight) - prior_mass - log_bf
            for weight, log_bf in zip(weights, log_bfs, strict=True)
        ])  # fmt: skip
