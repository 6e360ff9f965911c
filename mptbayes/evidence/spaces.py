"""The coordinates in which a claim is weighed, with the posterior and the prior in them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
import xarray as xr

from mptbayes.engines.local_density import LogMass, log_mass
from mptbayes.evidence.location_priors import LocationPriors
from mptbayes.evidence.tails import UmbrellaSampler, extrapolate_mass
from mptbayes.hypotheses.cells import Cell, Values
from mptbayes.hypotheses.claims import Comparison, stack_margins
from mptbayes.hypotheses.constraints import Constraints
from mptbayes.hypotheses.effect_metric import compute_cell_metric, compute_location_metric
from mptbayes.hypotheses.equalities import Margins, compute_jacobians
from mptbayes.posterior.draws import Posterior
from mptbayes.posterior.prior import group_level_prior
from mptbayes.summaries.expressions import cell_draws
from mptbayes.trees.program import Floats

# From (point, coordinate) to a log weight or density by point.
type LogWeight = Callable[[Floats], Floats]

_N_CELL_PRIOR_DRAWS = 4000


class ClaimSpace(ABC):
    """`draws` are the posterior's, by (draw, coordinate), and `cells` those of the claim.

    `mean` and `covariance` describe the reference prior as a normal distribution.
    """

    draws: Floats
    mean: Floats
    covariance: Floats
    max_prior_batches: int

    def __init__(self, posterior: Posterior, cells: Sequence[Cell]) -> None:
        self.posterior, self.factors, self.cells = posterior, posterior.analysis.cells, cells

    @abstractmethod
    def get_values(self, points: Floats) -> Values: ...

    @abstractmethod
    def draw_prior(self, rng: np.random.Generator) -> Floats:
        """Draw a batch from the fitted prior, by (draw, coordinate)."""

    @abstractmethod
    def compute_log_prior(self, points: Floats) -> Floats:
        """Return the fitted prior's log density, up to a constant."""

    @abstractmethod
    def compute_metric(self, normals: Floats) -> Floats:
        """Return the covariance in which an equality with these normals has effects of size 1."""

    def compute_log_reference(self, points: Floats) -> Floats:
        """Return the log density, up to a constant, for all that a claim leaves free."""
        return self.compute_log_prior(points)

    def compute_log_normal(self, points: Floats) -> Floats:
        deviations = points - self.mean
        return np.asarray(-np.vecdot(deviations @ self._precision, deviations) / 2)

    @cached_property
    def _precision(self) -> Floats:
        return np.linalg.pinv(self.covariance, 1e-9, hermitian=True)

    def build_margins(self, comparisons: Sequence[Comparison]) -> Margins:
        return lambda points: stack_margins(comparisons, self.get_values(points))

    def estimate_near_mass(self, constraints: Constraints, log_weight: LogWeight) -> LogMass:
        """Return the constraints' weighted posterior mass, as far as the fit's draws can tell."""
        margins, log_weights = constraints.margins(self.draws), log_weight(self.draws)
        return log_mass(margins, constraints.n_equalities, log_weights, 0.4 * len(self.draws))

    def estimate_far_mass(
        self, constraints: Constraints, log_weight: LogWeight, target_error: float, max_draws: int
    ) -> LogMass:
        """Return the same beyond the draws, with `target_error` if `max_draws` more suffice."""
        return self.extrapolate_mass(constraints, log_weight)

    def extrapolate_mass(self, constraints: Constraints, log_weight: LogWeight) -> LogMass:
        """Return a coarse estimate beyond the draws, which needs no further sampling."""
        analysis = self.posterior.analysis
        sizes = [analysis.design.n_participants - len(analysis.groups) + 1]
        sizes += [len(factor.labels) for factor in analysis.design.crossed]
        df = np.inf if analysis.pooled and not analysis.clustered else max(min(sizes) - 1, 2)
        return extrapolate_mass(constraints, log_weight, self.draws, df)


class LocationSpace(ClaimSpace):
    """The free locations of the claim's parameters, for cells that are linear in them."""

    max_prior_batches = 100

    def __init__(
        self,
        posterior: Posterior,
        cells: Sequence[Cell],
        priors: LocationPriors,
        sampler: UmbrellaSampler,
    ) -> None:
        super().__init__(posterior, cells)
        self.priors, self._sampler = priors, sampler
        self._size = len(priors.laws)

        def get_probits(points: Floats) -> Floats:
            values = self.factors.at(points)
            return np.stack([values.probit(cell) for cell in cells], axis=-1)

        gradients = compute_jacobians(get_probits, self.factors.anywhere(1) / 5)
        self.indices = priors.find_related(gradients.any(axis=(0, 1)))
        self.draws = sampler.draws[:, self.indices]
        size = len(self.indices)
        self.mean, self.covariance = np.zeros(size), np.eye(size)
        if priors.has_closed_form:
            self.mean, self.covariance = (
                priors.moments[0][self.indices],
                self._select(priors.moments[1]),
            )
        self._is_factorial = False

    def use_factorial_reference(self) -> None:
        """Give what the claim leaves free the prior that is the same for every notation."""
        if (covariance := self.priors.factorial_covariance) is not None:
            self.covariance, self._is_factorial = self._select(covariance), True

    def _select(self, matrix: Floats) -> Floats:
        return matrix[np.ix_(self.indices, self.indices)]

    def _embed(self, points: Floats) -> Floats:
        embedded = np.zeros((*points.shape[:-1], self._size))
        embedded[..., self.indices] = points
        return embedded

    def get_values(self, points: Floats) -> Values:
        return self.factors.at(self._embed(points))

    def draw_prior(self, rng: np.random.Generator) -> Floats:
        return self.priors.draw(rng)[:, self.indices]

    def compute_log_prior(self, points: Floats) -> Floats:
        if not self.priors.has_closed_form:
            return self.compute_log_normal(points)
        return self.priors.compute_log_density(points, self.indices)

    def compute_log_reference(self, points: Floats) -> Floats:
        if self._is_factorial:
            return self.compute_log_normal(points)
        return self.compute_log_prior(points)

    def compute_metric(self, normals: Floats) -> Floats:
        return self._select(compute_location_metric(self.factors, self.cells, self._embed(normals)))

    def estimate_far_mass(
        self, constraints: Constraints, log_weight: LogWeight, target_error: float, max_draws: int
    ) -> LogMass:
        # Draws that were widened for clustering come from no density that a chain could follow.
        if self.posterior.analysis.clustered:
            return self.extrapolate_mass(constraints, log_weight)
        indices = self.indices
        return self._sampler.estimate_mass(
            constraints._replace(margins=lambda points: constraints.margins(points[:, indices])),
            lambda points: log_weight(points[:, indices]),
            target_error,
            max_draws,
        )


class CellSpace(ClaimSpace):
    """The cells' own probit values, with a normal approximation of their prior's shape.

    This is for cells that also depend on the SDs, as the median of a product does.
    """

    max_prior_batches = 5

    def __init__(
        self,
        posterior: Posterior,
        cells: Sequence[Cell],
        priors: LocationPriors,
        rng: np.random.Generator,
    ) -> None:
        super().__init__(posterior, cells)
        self._priors = priors
        self.draws = self._stack_cells(self._get_fitted_values(posterior))
        prior = self.draw_prior(rng)
        # By quartiles, since some priors have no variance.
        lower, self.mean, upper = np.quantile(prior, [0.25, 0.5, 0.75], axis=0)
        bound = 4 * (upper - lower) / 1.349
        clipped = (prior - self.mean).clip(-bound, bound)
        self.covariance = np.atleast_2d(np.cov(clipped, rowvar=False))

    def _get_fitted_values(self, posterior: Posterior) -> Values:
        return cell_draws(posterior, self.factors, posterior.analysis.family.central)

    def _stack_cells(self, values: Values) -> Floats:
        return np.stack([values.probit(cell).ravel() for cell in self.cells], axis=-1)

    def get_values(self, points: Floats) -> Values:
        def get_probit(cell: Cell) -> Floats:
            return points[..., self.cells.index(cell)]

        return Values(lambda cell: cell.link.value(get_probit(cell)), get_probit, has_totals=True)

    def draw_prior(self, rng: np.random.Generator) -> Floats:
        analysis = self.posterior.analysis
        if not (analysis.family.has_population and any(map(self.factors.is_derived, self.cells))):
            return self._stack_cells(self.factors.at(self._priors.draw(rng)))
        quantities = group_level_prior(analysis, _N_CELL_PRIOR_DRAWS, rng)
        prior = Posterior(analysis, quantities, None, xr.Dataset())
        return self._stack_cells(self._get_fitted_values(prior))

    def compute_log_prior(self, points: Floats) -> Floats:
        return self.compute_log_normal(points)

    def compute_metric(self, normals: Floats) -> Floats:
        return compute_cell_metric(self.factors, self.cells)
