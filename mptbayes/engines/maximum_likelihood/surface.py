"""Maximum likelihood for categories together with a continuous outcome.

A probability is sin² of its coordinate, and a positive parameter the square of its own. So an
estimate on a bound is an ordinary maximum with a curvature, and Wald's intervals stay in range.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import optimize
from scipy.special import ndtr

from mptbayes.data.outcomes import by_row, trials_of
from mptbayes.design.matrices import Design
from mptbayes.kernel.lanes import WIDTH
from mptbayes.observations.choice import observed
from mptbayes.observations.outcomes import Outcomes
from mptbayes.trees.forest import Forest
from mptbayes.trees.links import probit
from mptbayes.trees.program import Floats

# These keep every η within the ±7.9 that a program can recover.
_BOUNDS = {"probit": (1e-4, np.pi / 2 - 1e-4), "log": (0.02, 50.0), "identity": (-7.8, 7.8)}
_STEP = 1e-5
# In log likelihood: maxima that are so close are one, and so much may be left to gain.
_SAME, _LEFT = 1e-3, 1e-4
# With less information, a coordinate's standard error would exceed its range.
_FLAT = 1e-2


@dataclass(frozen=True)
class Coordinates:
    """The last axis has the model's parameters."""

    forest: Forest

    @cached_property
    def scales(self) -> NDArray[np.str_]:
        return np.array([self.forest.link(name).scale for name in self.forest.parameters])

    @cached_property
    def bounds(self) -> Floats:
        return np.array([_BOUNDS[scale] for scale in self.scales]).T

    def _by_scale(self, of_probability: Floats, of_positive: Floats, of_real: Floats) -> Floats:
        others = np.where(self.scales == "log", of_positive, of_real)
        return np.where(self.scales == "probit", of_probability, others)

    def probits(self, x: Floats) -> Floats:
        angle, root = x.clip(0, np.pi / 2), np.maximum(x, 1e-100)
        return self._by_scale(probit(np.sin(angle) ** 2), 2 * np.log(root), x)

    def slopes(self, x: Floats, eta: Floats) -> Floats:
        bell = np.exp(-np.minimum(eta**2, 100) / 2) / np.sqrt(2 * np.pi)
        return self._by_scale(np.sin(2 * x) / bell, 2 / np.maximum(x, 1e-100), np.ones(x.shape))

    def of(self, eta: Floats) -> Floats:
        return self._by_scale(np.arcsin(np.sqrt(ndtr(eta))), np.exp(eta / 2), eta).clip(
            *self.bounds
        )


class Peak(NamedTuple):
    """`reached` says whether several starts ended at this proper maximum."""

    point: Floats
    reached: bool


class Surface:
    """The log likelihood of some participants, whose parameters are the coordinates at `places`."""

    def __init__(self, design: Design, places: NDArray[np.intp]) -> None:
        self.places, self.size = places, int(places.max()) + 1
        self.coordinates, self._whole = Coordinates(design.forest), design.observed
        # A few long rows are dealt out over all of the kernel's lanes.
        self._parts = parts = WIDTH if len(places) < WIDTH else 1
        row, category, values = trials_of(design.counts, design.outcomes)
        row = row * parts + np.arange(len(row)) % parts
        counts = np.zeros((len(places) * parts, design.counts.shape[1]), dtype=np.int64)
        np.add.at(counts, (row, category), 1)
        outcomes = by_row(row, category, values, len(counts))
        self._observed = observed(design.forest, counts, np.arange(len(counts)) // parts, outcomes)
        self._parameter = np.empty(self.size, dtype=np.intp)
        self._parameter[places] = np.arange(places.shape[1])
        self._bounds = self.coordinates.bounds[:, self._parameter]

    def by_participant(self, point: Floats) -> tuple[Floats, Floats]:
        """Log likelihoods, and their gradients by (participant, parameter)."""
        eta = self.coordinates.probits(x := point[self.places])
        values, scores = self._observed.log_likelihood(eta.repeat(self._parts, axis=0))
        scores = scores.reshape(len(x), self._parts, -1).sum(axis=1)
        return values.reshape(len(x), -1).sum(axis=1), scores * self.coordinates.slopes(x, eta)

    def at(self, point: Floats) -> tuple[float, Floats]:
        values, scores = self.by_participant(point)
        return float(values.sum()), np.bincount(self.places.ravel(), scores.ravel())

    def information(self, point: Floats) -> Floats:
        steps = _STEP * np.eye(self.size)
        rows = np.array([self.at(point - step)[1] - self.at(point + step)[1] for step in steps])
        return np.asarray((rows + rows.T) / (4 * _STEP))

    def covariance(self, point: Floats) -> tuple[Floats, NDArray[np.bool_]]:
        """A root of the inverse information, and the coordinates that the data leave open."""
        strengths, directions = np.linalg.eigh(self.information(point))
        flat = np.linalg.norm(directions[:, strengths < _FLAT], axis=1) > 0.1
        return directions / np.sqrt(np.maximum(strengths, _FLAT)), flat

    def _climbed(self, start: Floats, tolerance: float) -> tuple[float, Floats]:
        trials = self._whole.values.sum()

        def loss(point: Floats) -> tuple[float, Floats]:
            value, gradient = self.at(point / 10)
            return -value / trials, -gradient / trials / 10

        # L-BFGS-B's first step has length 1, which without the factor would pass any shift.
        options = {"ftol": tolerance / abs(self.at(start)[0]), "gtol": 0, "maxcor": 30}
        bounds = 10 * self._bounds.T
        found = optimize.minimize(
            loss, 10 * start, jac=True, bounds=bounds, method="L-BFGS-B", options=options
        )
        return -found.fun * trials, found.x / 10

    def _is_proper(self, point: Floats) -> bool:
        """A mixture's likelihood also has spikes, where a distribution narrows on one trial."""
        gradient, (low, high) = self.at(point)[1], self._bounds
        held = ((point <= low + 1e-9) & (gradient < 0)) | ((point >= high - 1e-9) & (gradient > 0))
        # At an even function's top, the gradient is the curvature times the distance from 0.
        spike = held & (self.coordinates.scales[self._parameter] == "log") & (abs(gradient) > 40)
        left = np.sum((np.where(held, 0, gradient) @ self.covariance(point)[0]) ** 2) / 2
        return bool(left < _LEFT and not spike.any())

    def climbs(self, count: int) -> Iterator[Peak]:
        """The best so far after each start. Up to four times `count` try to repeat it."""
        assert isinstance(self._whole, Outcomes)
        guesses = self._whole.rough_probits(4 * count, np.random.default_rng(0))
        best, heights, peak = -np.inf, [], None
        for number, guess in enumerate(self.coordinates.of(guesses), start=1):
            height, point = self._climbed(guess[self._parameter], 1e-6)
            if height > best + _SAME:
                height, point = self._climbed(point, 1e-11)
                if self._is_proper(point):
                    best, peak = height, point
            heights.append(height)
            repeats = np.count_nonzero(abs(np.array(heights) - best) < 10 * _SAME)
            yield (found := Peak(point if peak is None else peak, bool(repeats >= min(count, 2))))
            if number >= count and found.reached:
                return
