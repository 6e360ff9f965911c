"""The result of `MaximumLikelihood` for a model whose branches have distributions."""

import itertools
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from mptbayes.checks.distributions import DistributionCheck, distribution_check, with_counts
from mptbayes.display import by_group
from mptbayes.engines.maximum_likelihood.joint import JointMaximum
from mptbayes.engines.maximum_likelihood.significance import CHI_SQUARE, SignificanceTest
from mptbayes.engines.maximum_likelihood.testing import chi_square_p
from mptbayes.engines.maximum_likelihood.wald import NormalEstimates, at_points
from mptbayes.errors import MPTError, counted
from mptbayes.estimators.frequentist_fit import FrequentistFit, find_restrictions, unidentified_note
from mptbayes.estimators.methods_text import times_in_words
from mptbayes.hypotheses.claims import Claim, Expression
from mptbayes.posterior.next_study import FittedPopulation
from mptbayes.trees.program import Floats

if TYPE_CHECKING:
    import xarray as xr

    from mptbayes.estimators.maximum_likelihood import MaximumLikelihood


@dataclass(frozen=True, repr=False, eq=False)
class OutcomeFit(FrequentistFit):
    """Estimates, tests and information criteria for responses together with their times."""

    estimator: "MaximumLikelihood"
    _: KW_ONLY
    _maximum: JointMaximum

    def _problems(self) -> list[str]:
        problem = (
            "no proper maximum was reached twice. Fit again with more starts=, tie the parameters"
            " of rare branches, leave out extreme times, or use LatentTrait."
        )
        return [] if all(peak.reached for peak in self._maximum.peaks) else [problem]

    @property
    def log_likelihood(self) -> float:
        """Of all trials' categories and outcomes, with densities in the outcome's unit."""
        return float(self._maximum.log_likelihoods.sum())

    @property
    def n_parameters(self) -> int:
        """Over all groups or participants."""
        return sum(len(peak.point) for peak in self._maximum.peaks)

    @property
    def errors(self) -> str:
        """The kind of standard errors: "clustered", or for independent trials "multinomial"."""
        return "clustered" if self._maximum.clustered else "multinomial"

    @property
    def _averages(self) -> str:
        return "pooled parameters" if self._maximum.pooled else "means of participants' estimates"

    @cached_property
    def _normal(self) -> NormalEstimates:
        if self._maximum.pooled:
            return self._maximum.normal
        return self._normal_means(self._maximum.mean_estimates())

    @cached_property
    def _population(self) -> FittedPopulation:
        if len(self.data) == len(self._groups):
            raise MPTError(
                "A fit of one participant has no population. Simulate from the model, with its"
                " estimates in mpt.Population.latent_trait(median=...)."
            )
        return super()._population

    @property
    def _shown(self) -> pd.Index:
        forest = self.data.sample.forest
        return pd.Index([*forest.determined, *forest.splits.totals], name="parameter")

    def _of_group(self, group: int) -> list[Expression]:
        return [Expression.of(self._factors, text, group) for text in self._shown]

    def summary(self, *, level: float = 0.95) -> pd.DataFrame:
        """Estimates by (group and) parameter. Without pooling, the participants' averages."""
        maximum, tables = self._maximum, {}
        for k, name in enumerate(self._groups):
            tables[name] = self._estimated(self._of_group(k), level).set_axis(self._shown)
            if maximum.pooled:
                tables[name].update(maximum.intervals(k, level))
        table, people = by_group(tables), len(self.data)
        title = (
            f"Maximum likelihood for {counted(people, 'participant')},"
            f" {'pooled' if maximum.pooled else 'each alone'}, from {self.data.sample.source}."
        )
        notes = [self._errors_in_words(level), *times_in_words(self.data.sample)]
        if maximum.pooled and people > len(tables):
            notes.append(
                "Pooling takes differences between participants for spread within branches, which"
                " biases the distributions' parameters. LatentTrait does not."
            )
        return self._results(
            table, title, notes=[*notes, unidentified_note(table), self._criteria()]
        )

    def _errors_in_words(self, level: float) -> str:
        if not self._maximum.pooled:
            return (
                "These are means over the participants whose data identify the parameter, with"
                f" {100 * level:g}% t intervals. Few trials each can bias them."
            )
        basis = (
            "are clustered by participant"
            if self._maximum.clustered
            else "take trials to be independent"
        )
        return f"Standard errors and {100 * level:g}% Wald intervals {basis}."

    def participants(self) -> pd.DataFrame:
        """Each participant's estimates. One that their data cannot identify is NaN."""
        if self._maximum.pooled:
            raise MPTError(
                "A pooled fit has no estimates for participants. Fit with pooling='none'."
            )
        forest, index = (
            self.data.sample.forest,
            pd.Index(self.data.participants, name="participant"),
        )
        values = pd.DataFrame(self._maximum.individual, index, list(forest.reported))
        table = values.assign(**forest.splits.totals_at(dict(values.items())))[self._shown]
        return self._results(pd.DataFrame({"estimate": table.stack()}), "Participants' estimates.")

    def difference(self, first: object, second: object, *, level: float = 0.95) -> pd.DataFrame:
        """The first group minus the second, by parameter, with the two-sided p of `test`."""
        return self._compare_groups(first, second, list(self._shown), level)

    def _test_null(self, claim: Claim) -> SignificanceTest:
        """With independent trials, equalities that are restrictions get a likelihood-ratio test."""
        comparisons = (*claim.tested, *claim.on_bounds)
        differences = at_points([one.difference for one in comparisons], self._normal.values_at)
        if np.isnan(differences(self._normal.point[None])).any():
            return SignificanceTest.from_unidentified(len(comparisons))
        are_equalities = all(comparison.equality for comparison in comparisons)
        if self._textbook and are_equalities and (rules := find_restrictions(claim)):
            with suppress(MPTError):
                null = replace(self.estimator, model=self.model.restrict(*rules))
                fitted = null.fit(self.data, seed=self.seed)
                if fitted.converged and (df := self.n_parameters - fitted.n_parameters):
                    g2 = max(2 * (self.log_likelihood - fitted.log_likelihood), 0)
                    p = chi_square_p(g2, df)
                    return SignificanceTest.from_likelihood_ratio(g2, df, p, CHI_SQUARE)
        return super()._test_null(claim)

    def check_fit(self, *, seed: int | None = None) -> DistributionCheck:
        """Test the counts, and each category's distribution of the outcome.

        The tests are conservative, since they do not allow for the estimation of the parameters.
        """
        maximum, rng = self._maximum, self._rng(seed)
        parts = {name: maximum.design.of(people) for name, people in self._groups.items()}
        eta = {name: maximum.probits[people] for name, people in self._groups.items()}
        check = distribution_check(
            parts, lambda name, count: itertools.repeat(eta[name], count), 1000, rng, self._warning
        )
        return with_counts(check, {name: self._of_counts(parts[name], eta[name]) for name in parts})

    def _of_counts(self, design: Any, eta: Floats) -> tuple[float, int]:
        """Pearson's X², divided by the participants' overdispersion, and its free cells."""
        forest, counts = design.forest, design.counts

        def pearson(observed: Floats, expected: Floats) -> tuple[float, int]:
            df = np.count_nonzero(expected) - np.count_nonzero(forest.tree_totals(expected))
            return float(((observed - expected) ** 2 / np.maximum(expected, 1e-100)).sum()), int(df)

        expected = design.observed.probabilities(eta) * forest.cell_trials(counts)
        statistic, df = pearson(counts.sum(axis=0), expected.sum(axis=0))
        between, free = pearson(counts, forest.if_alike(counts))
        inflation = between / max(free - df, 1) if self._maximum.clustered else 1
        return statistic / max(inflation, 1), df

    def _printed_checks(self, extras: Mapping[str, Any]) -> Iterator[object]:
        if extras:
            self.model.forest.require_counts(f"--{next(iter(extras))}")
        yield self._check

    def _stored(self) -> "dict[str, xr.Dataset]":
        import xarray as xr

        peaks, coords = self._maximum.peaks, {"parameter": list(self.model.parameters)}
        variables = {
            "probit": (("participant", "parameter"), self._maximum.probits),
            "reached": ("maximum", [int(peak.reached) for peak in peaks]),
        }
        return {"estimates": xr.Dataset(variables, coords)}

    def _methods(self) -> list[str]:
        return [
            self._errors_in_words(0.95),
            "Fit was tested with Pearson's X² for the counts, and by simulation for each category's"
            " distribution.",
        ]

    @property
    def _textbook(self) -> bool:
        return self._maximum.pooled and not self._maximum.clustered

    def _alike(self) -> object:
        return 1 if self._maximum.pooled else None

    def _own_likelihoods(self) -> list[Floats]:
        return [self._maximum.log_likelihoods[people] for people in self._groups.values()]
