"""A sample's maximum for categories and outcomes together, and the errors of its estimates."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import linalg, special

from mptbayes.data.groups import Groups
from mptbayes.data.sample import Sample
from mptbayes.design.matrices import Design, build_design, merged
from mptbayes.engines.maximum_likelihood.surface import Coordinates, Peak, Surface
from mptbayes.engines.maximum_likelihood.wald import NormalEstimates
from mptbayes.errors import MPTError, tails
from mptbayes.hypotheses.cells import Values
from mptbayes.hypotheses.values import of_means
from mptbayes.machine import one_blas_thread
from mptbayes.progress import Progress
from mptbayes.trees.program import Floats

_LINEAR_STEP = 1e-4
_STARTS_FOR_EACH, _MANY_DF = 4, 1e9


@dataclass(frozen=True, eq=False)
class JointMaximum:
    """`errors` is None to choose. `stored` has saved `probits`, and which peaks were reached."""

    sample: Sample
    groups: Groups
    pooled: bool
    shared: tuple[str, ...]
    errors: str | None
    starts: int
    stored: tuple[Floats, NDArray[Any]] | None = None

    @cached_property
    def clustered(self) -> bool:
        sizes = [len(people) for people in self.groups.values()]
        wanted = self.errors == "clustered" or (self.errors is None and max(sizes) > 1)
        if self.pooled and wanted and min(sizes) < 2:
            raise MPTError(
                "Clustered errors need two participants in each group. Pass errors='multinomial' to"
                " take all trials as independent."
            )
        return self.pooled and wanted

    @cached_property
    def design(self) -> Design:
        """With a row for each participant."""
        return merged(build_design(self.sample, (), (), ()))

    @cached_property
    def _coordinates(self) -> Coordinates:
        return Coordinates(self.sample.forest)

    @cached_property
    def _surfaces(self) -> list[tuple[NDArray[np.intp], Surface]]:
        """Those who share any parameter, with their likelihood."""
        names, everyone = self.sample.forest.parameters, np.arange(self.design.n_participants)
        places = np.tile(np.arange(len(names)), (len(everyone), 1))
        sets = list(self.groups.values()) if self.pooled else list(everyone[:, None])
        if self.shared:
            for k, people in enumerate(sets):
                places[people] += k * len(names) * ~np.isin(names, self.shared)
            sets, places = [everyone], np.unique(places, return_inverse=True)[1]
        return [(people, Surface(self.design.of(people), places[people])) for people in sets]

    @cached_property
    def peaks(self) -> list[Peak]:
        if self.stored:
            x, points = self._coordinates.of(self.stored[0]), []
            for people, surface in self._surfaces:
                points.append(np.empty(surface.size))
                points[-1][surface.places] = x[people]
            return list(map(Peak, points, map(bool, self.stored[1]), strict=True))
        count, peaks = self.starts if self.pooled else min(self.starts, _STARTS_FOR_EACH), []
        with Progress() as progress, one_blas_thread():
            progress.stage("Maximising the likelihood", len(self._surfaces) * count)
            for k, (_, surface) in enumerate(self._surfaces):
                for number, peak in enumerate(surface.climbs(count), start=1):  # noqa: B007
                    progress.update(k * count + min(number, count))
                peaks.append(peak)
        return peaks

    def _by_participant(self, parts: list[NDArray[Any]]) -> NDArray[Any]:
        order = np.argsort(np.concatenate([people for people, _ in self._surfaces]))
        return np.concatenate(parts)[order]

    def _at_places(self, parts: list[NDArray[Any]]) -> NDArray[Any]:
        """From each surface's coordinates to (participant, parameter)."""
        pairs = zip(parts, self._surfaces, strict=True)
        return self._by_participant([own[surface.places] for own, (_, surface) in pairs])

    @cached_property
    def probits(self) -> Floats:
        return self._coordinates.probits(self._at_places([peak.point for peak in self.peaks]))

    @cached_property
    def log_likelihoods(self) -> Floats:
        return self.design.observed.log_likelihood(self.probits)[0]

    @cached_property
    def _covariances(self) -> list[tuple[Floats, NDArray[np.bool_]]]:
        pairs = zip(self._surfaces, self.peaks, strict=True)
        return [surface.covariance(peak.point) for (_, surface), peak in pairs]

    @cached_property
    def _unknown(self) -> NDArray[np.bool_]:
        """By (participant, parameter). Times that only trade places still have their totals."""
        forest, flat = self.sample.forest, self._at_places([own for _, own in self._covariances])
        return np.asarray(flat & ~np.isin(forest.parameters, forest.splits.withheld))

    def _named(self, eta: Floats, unknown: NDArray[np.bool_]) -> Floats:
        forest = self.sample.forest
        values = forest.reported_at(np.where(unknown, np.nan, eta))
        return values[..., [forest.reported.index(name) for name in forest.named]]

    @property
    def individual(self) -> Floats:
        """By (participant, parameter of `forest.reported`)."""
        return self.sample.forest.reported_at(np.where(self._unknown, np.nan, self.probits))

    def mean_estimates(self) -> list[tuple[Floats, ...]]:
        """By group: the means of participants' estimates, their covariance, df, and no bias."""
        found: list[tuple[Floats, ...]] = []
        for people in self.groups.values():
            own = pd.DataFrame(self._named(self.probits, self._unknown)[people])
            counts = np.maximum(own.count().to_numpy(), 1)
            residuals = (own - own.mean()).fillna(0).to_numpy()
            residuals = residuals / np.sqrt(counts * np.maximum(counts - 1, 1))
            means = own.mean().where(counts > 1).to_numpy()
            found.append(
                (means, residuals.T @ residuals, np.maximum(counts - 1.0, 1), 0.0 * counts)
            )
        return found

    @cached_property
    def _places(self) -> NDArray[np.intp]:
        """By (group, parameter), among all surfaces' coordinates."""
        ends = np.cumsum([surface.size for _, surface in self._surfaces])
        places = self._at_places(np.split(np.arange(ends[-1]), ends[:-1]))
        return places[[people[0] for people in self.groups.values()]]

    @cached_property
    def normal(self) -> NormalEstimates:
        """Of a pooled fit. Clustered errors are never below those of independent trials."""
        point = np.concatenate([peak.point for peak in self.peaks])
        root, members = (
            linalg.block_diag(*(own for own, _ in self._covariances)),
            self.groups.values(),
        )
        unknown, df = (
            self._unknown[[people[0] for people in members]],
            np.full(len(point), _MANY_DF),
        )
        parts = np.eye(len(point))[None]
        if self.clustered:
            pairs = zip(self._surfaces, self.peaks, strict=True)
            scores = self._by_participant(
                [own.by_participant(peak.point)[1] for (_, own), peak in pairs]
            )
            whitened = [
                scores[people] @ root[own]
                for people, own in zip(members, self._places, strict=True)
            ]
            # A participant's score is that at estimates which they have pulled towards themselves.
            parts = np.array([own.T @ own * len(own) / (len(own) - 1) for own in whitened])
            strengths, directions = np.linalg.eigh(parts.sum(axis=0))
            lacking = directions * np.maximum(1 - strengths, 0) @ directions.T
            parts = np.array([*parts, lacking])
            for own, places in zip(whitened, self._places, strict=True):
                df[places] = np.minimum(df[places], len(own) - 1)

        values_at = self._build_value_function(point, unknown)
        return NormalEstimates(point, root @ parts @ root.T, df, values_at)

    def _build_value_function(
        self, estimates: Floats, unknown: NDArray[np.bool_]
    ) -> Callable[[Floats], Values]:
        """Return the cells' values as a function of the coordinates near the `estimates`.

        Times that trade off within a total are linearised. The likelihood's ridge keeps their sum
        constant, and a normal distribution of their logarithms would leave that ridge.
        """
        forest = self.sample.forest

        def compute_named(points: Floats) -> Floats:
            return self._named(self._coordinates.probits(points[..., self._places]), unknown)

        center = compute_named(estimates)
        is_split = np.isin(forest.named, forest.splits.withheld)

        def values_at(points: Floats) -> Values:
            values = compute_named(points)
            near = compute_named(estimates + _LINEAR_STEP * (points - estimates))
            linear = center + (near - center) / _LINEAR_STEP
            return of_means(forest, np.where(is_split, linear, values))

        return values_at if is_split.any() else lambda x: of_means(forest, compute_named(x))

    def intervals(self, group: int, level: float) -> pd.DataFrame:
        """Of one group's free parameters, from those of their coordinates."""
        normal, places, forest = self.normal, self._places[group], self.sample.forest
        se = np.sqrt(np.diag(normal.parts.sum(axis=0)))[places]
        margin = se * special.stdtrit(normal.df[places], tails(level)[1])
        eta = self._coordinates.probits(normal.point[places] + np.outer([-1, 1], margin))
        ends = forest.reported_at(eta)[:, : len(places)].round(12)
        known = ~self._unknown[list(self.groups.values())[group][0]]
        return pd.DataFrame(ends.T, list(forest.parameters), ["lower", "upper"])[known]
