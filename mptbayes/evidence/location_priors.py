"""The prior of a design's free locations: as it was fitted, and as effects are tested under it."""

from collections import defaultdict
from functools import cached_property

import numpy as np
from scipy.special import ndtr

from mptbayes.design.predictors import Term, level_and_contrasts
from mptbayes.families.trait import Trait
from mptbayes.populations.densities import LOG_ROOT_2PI
from mptbayes.posterior.analysis import Analysis
from mptbayes.priors.distributions import Beta, Law, Normal
from mptbayes.priors.sources import PriorDraws
from mptbayes.trees.links import probit
from mptbayes.trees.program import Floats

_N_DRAWS, _MAX_VALUES, _N_VARIANCES = 50_000, 4_000_000, 4000


class LocationPriors:
    """`laws` has each free location's group and prior, which is None if it has no closed form."""

    def __init__(self, analysis: Analysis, rng: np.random.Generator) -> None:
        self.analysis, self.factors, self._rng = analysis, analysis.cells, rng
        n_effects, by_index = len(self.factors.design.effect_columns), {}
        # A location that groups share belongs to the first of them.
        for (group, column), index in reversed(list(np.ndenumerate(self.factors.places))):
            by_index[int(index)] = group, column
        self._positions = [by_index[index] for index in range(self.factors.places.max() + 1)]
        self.laws: list[tuple[int, Law | None]] = [
            (
                group,
                analysis.family.location_prior(self.factors.columns[column], column < n_effects),
            )
            for group, column in self._positions
        ]

    @property
    def has_closed_form(self) -> bool:
        return all(law is not None for _, law in self.laws)

    def draw(self, rng: np.random.Generator) -> Floats:
        """Draw a batch by (draw, free location)."""
        analysis = self.analysis
        source = PriorDraws(min(_N_DRAWS, _MAX_VALUES // self.factors.places.size), rng)
        locations = analysis.family.draw_locations(
            source, list(analysis.designs.values()), analysis.shared
        )
        return self.factors.free(locations[0])

    def _get_blocks(self, indices: list[int]) -> list[tuple[Law, list[int]]]:
        """Return each prior with its positions in `indices`, group by group."""
        blocks = defaultdict(list)
        for position, index in enumerate(indices):
            blocks[self.laws[index]].append(position)
        return [(law, positions) for (_, law), positions in blocks.items() if law is not None]

    def compute_log_density(self, points: Floats, indices: list[int]) -> Floats:
        """Return the fitted prior's log density of the locations `indices`, by (point, index)."""
        total = np.zeros(len(points))
        for law, positions in self._get_blocks(indices):
            values = points[:, positions]
            if isinstance(law, Beta):
                density = law.log_density(ndtr(values).clip(1e-15, 1 - 1e-15))
                density = density - values**2 / 2 - LOG_ROOT_2PI
            else:
                density = law.log_density(values)
            total += density.reshape(len(points), -1).sum(axis=1)
        return total

    @cached_property
    def mixture(self) -> tuple[Floats, Floats] | None:
        """If the priors are normal given their variances: the means, and draws of the variances."""
        if not self.has_closed_form:
            return None
        size, rng = len(self.laws), self._rng
        means, variances = np.empty(size), np.empty((_N_VARIANCES, size))
        for law, positions in self._get_blocks(list(range(size))):
            if not (mixture := law.as_mixture((_N_VARIANCES, len(positions)), rng)):
                return None
            means[positions], variances[:, positions] = mixture
        return means, variances if np.ptp(variances, axis=0).any() else variances[:1]

    @cached_property
    def moments(self) -> tuple[Floats, Floats]:
        """The means and covariance of a normal distribution with each prior's quartiles."""
        by_law = {law: _fit_normal(law) for _, law in dict.fromkeys(self.laws) if law is not None}
        means, sds = np.array([by_law[law] for _, law in self.laws if law is not None]).T
        return means, np.diag(sds**2)

    @cached_property
    def factorial_covariance(self) -> Floats | None:
        """The covariance that the default priors give a formula with all of the design's terms.

        Groups and copies have independent priors, under which their average has a narrower prior
        than a formula's intercept. This one is the same for every notation.
        """
        family, factors = self.analysis.family, self.factors
        if not isinstance(family, Trait) or any(type(law) is not Normal for _, law in self.laws):
            return None
        copy_levels = {copy.name: copy.levels for copy in factors.forest.conditions.copies}
        names = [name for term in factors.terms_in_order for name in term.column_names]
        tables = defaultdict(list)
        for index, (group, column) in enumerate(self._positions):
            term = factors.columns[column]
            is_shared = (factors.places[:, column] == index).all()
            levels = () if is_shared else factors.group_levels[group].items()
            key = factors.get_original(term.parameter), names[column].partition(" ~ ")[2]
            tables[key].append((index, (*copy_levels.get(term.parameter, ()), *levels), term))
        covariance = self.moments[1].copy()
        for rows in tables.values():
            indices, cells, terms = zip(*rows, strict=True)
            variances = np.full(len(rows), _fit_normal(family.slope[terms[0].parameter])[1] ** 2)
            variances[0] = covariance[indices[0], indices[0]]
            basis = level_and_contrasts(cells)
            covariance[np.ix_(indices, indices)] = basis * variances @ basis.T
        return covariance

    def find_related(self, is_involved: np.ndarray) -> list[int]:
        """Return all locations of the involved ones' parameters, and any with a joint prior."""
        terms: list[Term] = [self.factors.columns[column] for _, column in self._positions]
        originals = np.array([self.factors.get_original(term.parameter) for term in terms])
        return np.flatnonzero(np.isin(originals, originals[is_involved])).tolist()


def _fit_normal(law: Law) -> tuple[float, float]:
    if isinstance(law, Normal):
        return law.mean, law.sd
    draws = law.draw((_N_DRAWS, 1), np.random.default_rng(0))
    lower, median, upper = np.quantile(
        probit(draws) if isinstance(law, Beta) else draws, [0.25, 0.5, 0.75]
    )
    return float(median), float(upper - lower) / 1.349
