"""A claim's prior mass under the fit's own priors.

Where a claim equates locations, their common value has the prior of one of them, as under
`equal_across_groups`. That takes a weight on the draws (Verdinelli & Wasserman, 1995).
"""

import numpy as np
from scipy.linalg import null_space

from mptbayes.engines.local_density import LogMass, log_mass
from mptbayes.errors import MPTError
from mptbayes.evidence.spaces import ClaimSpace, LocationSpace
from mptbayes.hypotheses.constraints import Constraints, independent_rows, linearised
from mptbayes.populations.densities import log_normal
from mptbayes.trees.program import Floats

# The prior of an order is drawn until it has held so often.
_MIN_PRIOR_HITS = 1000


def estimate_prior_mass(
    space: ClaimSpace, constraints: Constraints, rng: np.random.Generator
) -> LogMass:
    """Return the constraints' log mass from draws of the fitted prior."""
    batches, n_hits, size = list[Floats](), 0, constraints.n_equalities
    while n_hits < _MIN_PRIOR_HITS and len(batches) < space.max_prior_batches:
        with np.errstate(all="ignore"):
            batches.append(constraints.margins(space.draw_prior(rng)))
        n_hits += int((batches[-1][:, size:] > 0).all(axis=1).sum())
    margins = np.nan_to_num(np.concatenate(batches), nan=-1e100, posinf=1e100, neginf=-1e100)
    mass = log_mass(margins, size, np.zeros(len(margins)), len(margins) ** 0.75 * size)
    if not np.isfinite(mass.error):
        raise MPTError(
            "The priors all but rule out the hypothesis. Check whether its parts contradict each"
            " other, or test them one by one."
        )
    return mass


class FittedRestriction:
    """Constraints, with the locations that they fix or equate taken apart from the others."""

    def __init__(self, space: ClaimSpace, constraints: Constraints) -> None:
        self._space, (self._margins, size) = space, constraints
        n_coordinates = space.draws.shape[1]
        here, there = np.random.default_rng(0).normal(0, 0.3, (2, n_coordinates))
        (values, slopes), (_, others) = (linearised(self._margins, x) for x in (here, there))
        linear = np.flatnonzero((abs(slopes - others) < 1e-7).all(axis=1)[:size])
        self._base = base = here - np.linalg.lstsq(slopes[linear], values[linear])[0]
        free = null_space(slopes[linear], 1e-7) if len(linear) else np.eye(n_coordinates)
        # A location follows its leader, or with -1 is fixed at its entry of `_base`.
        self._leaders: dict[int, int] = {}
        is_fixed = np.linalg.norm(free, axis=1) < 1e-6
        only_fixes = is_fixed.sum() == len(values)
        for k in np.flatnonzero(abs(slopes[linear]).sum(axis=0) > 1e-7).tolist():
            same = (abs(free - free[k]).max(axis=1, initial=0) + abs(base - base[k])) < 1e-6
            leader = -1 if is_fixed[k] else int(np.argmax(same))
            law = (
                space.priors.laws[space.indices[k]][1] if isinstance(space, LocationSpace) else None
            )
            if leader != k and law is not None and (law.independent or only_fixes):
                self._leaders[k] = leader
        identity = np.eye(n_coordinates + 1, n_coordinates)
        self._forms = forms = identity[list(self._leaders)] - identity[list(self._leaders.values())]
        rows = independent_rows(np.vstack([forms, slopes[:size]]))[len(forms) :]
        self._n_other_equalities, self._is_linear = len(rows), len(linear) == len(values)
        self._others = [row - len(forms) for row in rows] + list(range(size, len(values)))

    @property
    def constraints(self) -> Constraints:
        def compute_margins(points: Floats) -> Floats:
            others = self._margins(points)[:, self._others]
            return np.hstack([(points - self._base) @ self._forms.T, others])

        return Constraints(compute_margins, len(self._forms) + self._n_other_equalities)

    def _compute_other_margins(self, points: Floats) -> Floats:
        """Return the remaining margins, with the fixed and equated locations imposed."""
        points = points.copy()
        for k, leader in self._leaders.items():
            points[:, k] = self._base[k] if leader < 0 else points[:, leader]
        return self._margins(points)[:, self._others]

    def compute_log_weight(self, points: Floats) -> Floats:
        """Return minus the log prior density of the locations that follow others or are fixed."""
        if not isinstance(space := self._space, LocationSpace):
            return np.zeros(len(points))
        followers, is_fixed = list(self._leaders), [k < 0 for k in self._leaders.values()]
        values = np.where(is_fixed, self._base[followers], points[:, followers])
        return -space.priors.compute_log_density(values, [space.indices[k] for k in followers])

    def estimate_prior_mass(self, rng: np.random.Generator) -> LogMass:
        """Return the log prior mass of the remaining constraints."""
        space = self._space
        if not self._others:
            return LogMass(0, 0)
        if self._is_linear and isinstance(space, LocationSpace) and space.priors.mixture:
            means, variances = (values[..., space.indices] for values in space.priors.mixture)
            gaps, slopes = linearised(self._compute_other_margins, means)
            factors = np.linalg.cholesky(slopes * variances[:, None] @ slopes.T)
            densities = np.exp(log_normal(gaps[None], 0 * gaps, factors))
            error = densities.std() / densities.mean() / len(variances) ** 0.5
            return LogMass(np.log(densities.mean()), error)
        others = Constraints(self._compute_other_margins, self._n_other_equalities)
        return estimate_prior_mass(space, others, rng)
