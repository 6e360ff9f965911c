"""The posterior mass of constraints that lie beyond a fit's draws."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
from scipy import stats

from mptbayes.engines.choice import engine_for
from mptbayes.engines.local_density import LogMass, log_mass
from mptbayes.engines.marginal_likelihood import log_marginal_likelihood, under_umbrella
from mptbayes.engines.sampling import Umbrella, Windows
from mptbayes.engines.umbrella import tail_mass
from mptbayes.errors import MPTError
from mptbayes.hypotheses.constraints import Constraints
from mptbayes.posterior.draws import Posterior
from mptbayes.progress import Progress
from mptbayes.trees.program import Floats


class UmbrellaSampler:
    """Samples the tails of one posterior. Its pilot run is made once, when it is first needed.

    Each estimate restarts the random stream, so it does not depend on those before it.
    """

    def __init__(self, posterior: Posterior, rng: np.random.Generator) -> None:
        self._posterior, self._factors = posterior, posterior.analysis.cells
        self._pilot_rng, self._evidence_rng, stream = rng.spawn(3)
        self._seed = int(stream.integers(2**63))
        size = self._factors.places.max() + 1
        self.draws = self._factors.free(posterior.locations).reshape(-1, size)

    def estimate_mass(
        self,
        constraints: Constraints,
        log_weight: Callable[[Floats], Floats],
        target_error: float,
        max_draws: int,
    ) -> LogMass:
        """Return the log mass of constraints on the free locations, by umbrella integration."""
        self._rng = np.random.default_rng(self._seed)
        return tail_mass(constraints, log_weight, self.draws, self, target_error, max_draws)

    @cached_property
    def _windows(self) -> Windows:
        analysis = self._posterior.analysis
        with Progress() as progress:
            return engine_for(analysis, None).windows(analysis, self._pilot_rng, progress)

    @cached_property
    def _log_evidence(self) -> LogMass:
        try:
            with Progress() as progress:
                evidence = log_marginal_likelihood(
                    self._posterior, None, self._evidence_rng, progress
                )
        except MPTError:
            return LogMass(np.nan, np.inf)
        return LogMass(evidence.value, evidence.error)

    def _build_umbrella(self, forms: Floats, centre: Floats) -> Umbrella:
        places = self._factors.places
        selection = self._factors.free(np.eye(places.size).reshape(-1, *places.shape))
        return Umbrella((forms @ selection.T).reshape(-1, *places.shape), centre)

    def sample(self, forms: Floats, centres: Sequence[Floats], draws: int) -> Floats:
        umbrellas = [self._build_umbrella(forms, centre) for centre in centres]
        with Progress() as progress:
            return self._factors.free(self._windows(umbrellas, draws, self._rng, progress))

    def bridge(self, forms: Floats, centre: Floats) -> tuple[LogMass, Floats]:
        umbrella, analysis = self._build_umbrella(forms, centre), self._posterior.analysis
        with Progress() as progress:
            evidence, locations = under_umbrella(umbrella, analysis, self._rng, progress)
        draws = self._factors.free(locations).reshape(-1, forms.shape[1])
        return evidence - self._log_evidence, draws


def find_shift(constraints: Constraints, draws: Floats) -> tuple[Floats, int]:
    """Return the step from the draws' mean to the likeliest point that meets the constraints, and
    the number of those that bind there.
    """
    mean, covariance = draws.mean(axis=0), np.atleast_2d(np.cov(draws, rowvar=False))
    nearest, binding = constraints.nearest(mean, covariance)
    return nearest - mean, len(binding)


def extrapolate_mass(
    constraints: Constraints, log_weight: Callable[[Floats], Floats], draws: Floats, df: float
) -> LogMass:
    """Return the log mass, taking the posterior's tail for that of a t distribution with `df`.

    The draws are shifted onto the constraints, which gives the mass there, and the t distribution
    gives the drop from their mean. The error includes half of what normal tails would change.
    """
    shift, n_binding = find_shift(constraints, draws)
    precision = np.linalg.pinv(np.atleast_2d(np.cov(draws, rowvar=False)), hermitian=True)
    distance, shifted = float(np.sqrt(shift @ precision @ shift)), draws + shift
    size = constraints.n_equalities
    mass = log_mass(constraints.margins(shifted), size, log_weight(shifted), 0.4 * len(draws))

    def compute_log_drop(df: float) -> float:
        # The draws give an SD, which exceeds the scale of a t distribution.
        ratio = distance * np.sqrt(1 + 2 / max(df - 2, 1))
        if not size:
            return float(np.log(2) + stats.t.logsf(ratio, df))
        return float(-(df + n_binding) / 2 * np.log1p(ratio**2 / df))

    heavy, normal = compute_log_drop(min(df, 1e6)), -(distance**2) / 2
    # However far out, the tail is no heavier than the t distribution's.
    shape_error = min(abs(heavy - normal), abs(heavy)) / 2
    return mass.plus(heavy, float(np.hypot(shape_error, abs(heavy) * np.sqrt(4 / len(draws)))))
