"""The posterior mass of constraints that lie far from all draws, by umbrella integration
(Kästner & Thiel, 2005).

Let u be the binding margins in posterior SDs, and Z(c) the posterior mean of exp(-|u - c|²/2). At
the posterior mean of u, the fit's own draws give Z. The gradient of ln Z is the mean of u - c under
that umbrella, so a few chains and Gauss's rule carry Z along a line, to the c whose chain sits on
the constraints. That chain then gives their mass.

Where the log density is convex, as near a bound, the gradient can jump. Bridge sampling then gives
Z for a narrower umbrella, without a path.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
from arviz_stats.base import array_stats
from numpy.polynomial.legendre import leggauss

from mptbayes.engines.local_density import LogMass, log_mass
from mptbayes.hypotheses.constraints import Constraints, linearised
from mptbayes.trees.program import Floats

_AIMING_DRAWS, _ATTEMPTS, _FEWEST_DRAWS = 40, 8, 100
# These allow for the error of short chains.
_SLACK, _MOST_VARIANCE = 1.0, 1.7
_FEWEST_EFFECTIVE, _LARGEST_ERROR = 50, 2.0
_STIFFNESS, _BRIDGES, _LARGEST_MISS = 3, 3, 1.5


class Tails(Protocol):
    """Samples under umbrellas, given their weights by (form, coordinate) and their centres."""

    def sample(self, forms: Floats, centres: Sequence[Floats], draws: int) -> Floats:
        """A chain for each centre, by (umbrella, draw, coordinate)."""

    def bridge(self, forms: Floats, centre: Floats) -> tuple[LogMass, Floats]:
        """ln Z, and draws by (draw, coordinate)."""


@dataclass(frozen=True)
class _Margins:
    """u, as a linear function that is 0 at the `null`."""

    constraints: Constraints
    log_weight: Callable[[Floats], Floats]
    null: Floats
    slopes: Floats
    whitening: Floats

    @property
    def forms(self) -> Floats:
        return self.whitening @ self.slopes

    def __call__(self, points: Floats) -> Floats:
        return np.asarray((points - self.null) @ self.forms.T)

    def mass(self, draws: Floats, centre: Floats) -> LogMass:
        """The constraints' mass over Z, from draws under the umbrella at this centre."""
        margins, size = self.constraints.margins(draws), self.constraints.n_equalities
        # The umbrella as it would be with the equalities met, which varies far less.
        gaps = self(draws) - margins[:, :size] @ self.whitening[:, :size].T - centre
        log_weights = self.log_weight(draws) + (gaps**2).sum(axis=1) / 2
        return log_mass(margins, size, log_weights, len(draws), 2)


def tail_mass(
    constraints: Constraints,
    log_weight: Callable[[Floats], Floats],
    draws: Floats,
    tails: Tails,
    wanted: float,
    most: int,
) -> LogMass:
    """As `log_mass`, with the error `wanted` if about `most` new draws can reach it."""
    mean, covariance = draws.mean(axis=0), np.atleast_2d(np.cov(draws, rowvar=False))
    null, binding = constraints.nearest(mean, covariance)
    if not len(binding):
        return LogMass(-np.inf, np.inf)
    slopes = linearised(constraints.margins, null)[1][binding]
    whitening = np.linalg.inv(np.linalg.cholesky(slopes @ covariance @ slopes.T))
    u = _Margins(constraints, log_weight, null, slopes, whitening)
    if (found := _along_a_path(u, draws, tails, wanted, most)).error < _LARGEST_ERROR:
        return found
    bridged = _by_bridge(replace(u, whitening=_STIFFNESS * whitening), tails)
    return min(bridged, found, key=lambda own: own.error)


def _by_bridge(u: _Margins, tails: Tails) -> LogMass:
    centre = np.zeros(len(u.slopes))
    for _ in range(_BRIDGES):
        log_z, draws = tails.bridge(u.forms, centre + u.forms @ u.null)
        if not np.isfinite(log_z.error):
            break
        if np.linalg.norm(miss := u(draws).mean(axis=0)) < _LARGEST_MISS:
            return u.mass(draws, centre).plus(*log_z)
        centre = centre - miss
    return LogMass(np.nan, np.inf)


def _leaps(places: Floats, nodes: Floats, length: float) -> bool:
    """From draws along the path by (umbrella, draw), whose last umbrellas lie at its end.

    Where the log density is concave, a chain's variance is at most 1, and its mean follows the
    umbrella's centre without gaining on it. Otherwise the slope may jump between the nodes. A chain
    that barely mixes may be on its way across such a jump.
    """
    centres = np.append(nodes, [length] * (len(places) - len(nodes)))
    moves = np.diff(places.mean(axis=1))
    gaining = (moves > np.diff(centres) + _SLACK) | (moves < -_SLACK)
    effective = array_stats.ess(places[:, None], method="mean").min()
    slow = effective < min(_FEWEST_EFFECTIVE, places.shape[1] / 4)
    return bool(gaining.any() or slow or places.var(axis=1).max() > _MOST_VARIANCE)


def _along_a_path(u: _Margins, draws: Floats, tails: Tails, wanted: float, most: int) -> LogMass:
    def windows(centres: Sequence[Floats], count: int) -> Floats:
        return tails.sample(u.forms, [centre + u.forms @ u.null for centre in centres], count)

    start, n_binding = u(draws.mean(axis=0)), len(u.slopes)
    distance = float(np.linalg.norm(start))
    # A normal posterior would need the mirror image of the start, and heavier tails need less.
    end = -0.9 * start / max(distance / 5, 1) ** 0.5
    for _ in range(_ATTEMPTS * (distance > 3.5)):
        miss = u(windows([end], _AIMING_DRAWS)[0]).mean(axis=0)
        end -= 1.4 * miss
        if np.linalg.norm(miss) < _LARGEST_MISS:
            break
    length = float(np.linalg.norm(end - start))
    nodes, weights = leggauss(min(2 + (length > 5) + int(length / 14), 8))
    on_path, at_end = (0.9 * length / wanted) ** 2, (2 + n_binding) / wanted**2
    share = min(most / (on_path + at_end), 1)
    count = int(max(share * on_path / len(nodes), _FEWEST_DRAWS))
    copies = int(np.ceil(max(share * at_end, 150 + 25 * n_binding) / count))
    if copies > 2:
        count, copies = int(np.ceil(count * copies / 2)), 2
    centres = [start + (end - start) * (node + 1) / 2 for node in nodes]
    found = windows(centres + [end] * copies, count)
    if _leaps(u(found) @ (end - start) / length, length * (nodes + 1) / 2, length):
        return LogMass(np.nan, np.inf)
    forces = (u(found[: len(nodes)]) - np.array(centres)[:, None]) @ (end - start)
    errors = weights / 2 * array_stats.mcse(forces[:, None])
    near = -((u(draws) - start) ** 2).sum(axis=1) / 2
    first = log_mass(np.empty((len(draws), 0)), 0, near, 0)
    mass = u.mass(found[len(nodes) :].reshape(-1, draws.shape[1]), end)
    return mass.plus(*first).plus(weights / 2 @ forces.mean(axis=1), float(np.linalg.norm(errors)))
