"""The result of a Bayesian estimator."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from mptbayes.checks.distributions import distribution_check, with_predictive_check
from mptbayes.checks.partitions import partition_groups
from mptbayes.checks.predictive import (
    ALPHA,
    SATURATED,
    FitCheck,
    predictive_check,
    select_informative,
)
from mptbayes.checks.predictors import describe_statistic
from mptbayes.data.identity import Names
from mptbayes.display import Check, results
from mptbayes.engines.marginal_likelihood import log_marginal_likelihood
from mptbayes.errors import MPTError, counted, fraction, quote, whole_number
from mptbayes.estimators import sensitivity
from mptbayes.estimators.bayesian_correlations import BayesianCorrelations
from mptbayes.estimators.methods_text import scales_in_words, times_in_words
from mptbayes.families.levels import SAMPLES
from mptbayes.hypotheses.decisions import HypothesisOptions
from mptbayes.output.reports.cells import BOUNDED
from mptbayes.output.reports.phrases import joined, probability
from mptbayes.posterior.analysis import Analysis
from mptbayes.posterior.draws import Posterior
from mptbayes.posterior.quantities import flatten
from mptbayes.priors.choices import Priors
from mptbayes.progress import Progress, lasting
from mptbayes.summaries import datatree
from mptbayes.summaries import tables as summaries
from mptbayes.trees.program import Floats

if TYPE_CHECKING:
    from mptbayes.checks.aggregation import PoolingCheck
    from mptbayes.engines.bridge import Evidence
    from mptbayes.estimators.bayesian_plots import BayesianPlots
    from mptbayes.output.reports.blocks import Block

_NUTS = "with the No-U-Turn sampler (Hoffman & Gelman, 2014), as implemented in nutpie {nutpie}"
_SAMPLERS = {
    "fast": _NUTS,
    "pymc": _NUTS + ", from a model built in PyMC {pymc}",
    "external": "from a model that we built on the MPT model and sampled in PyMC {pymc}",
}


@dataclass(frozen=True, repr=False, eq=False)
class BayesianFit(BayesianCorrelations):
    """Posterior draws, and the tables and checks that follow from them."""

    @property
    def converged(self) -> bool:
        """R-hat ≤ 1.01, bulk and tail ESS ≥ 400 for the group level, and at most 0.1%
        divergences.
        """
        return self.posterior.convergence.converged

    def diagnostics(self) -> Check:
        """Why the fit has or has not converged, with each quantity's R-hat and ESS."""
        convergence = self.posterior.convergence
        return Check(convergence.converged, results(convergence.table), convergence.sentence())

    @cached_property
    @lasting
    def idata(self) -> xr.DataTree:
        """The draws as an ArviZ DataTree.

        It has the variables of `to_pymc`'s model too. A non-hierarchical fit's tables report
        `theta_mean_clustered`, where there is one.
        """
        return datatree.as_datatree(self.posterior)

    def to_arviz(self, *, draws: int = 1000, seed: int | None = None) -> xr.DataTree:
        """`idata` with all the groups that ArviZ can use, thinned to at most `draws` a chain.

        `log_likelihood` is by participant, whose effects are integrated out, so that `az.loo`
        predicts new participants. A fit from `from_pymc` adds only `posterior_predictive`.
        The dimension `group` is `groups` here, since ArviZ's plots use the other name.
        """
        with Progress() as progress:
            count = whole_number("draws", draws, 1)
            return datatree.with_all_groups(self.posterior, count, self._rng(seed), progress)

    def _converged_on(self, quantities: tuple[str, ...] | None) -> bool:
        return self.posterior.converged_on(quantities)

    def _convergence(self) -> str:
        return self.posterior.convergence.sentence()

    def summary(self, *, on: str | None = None, level: float = 0.95) -> pd.DataFrame:
        """Group-level estimates by (group,) quantity and parameter, or only those `on` one
        quantity, such as "theta_median" or "sigma".
        """
        if on is not None:
            table = self.estimates(on, level)[1]
            notes = self._notes_on_units()
            table = self._table(table, f"{on}: {self._meaning(on)}", level, notes)
            table.attrs["bounded"] = on in BOUNDED
            return table
        posterior, analysis = self.posterior, self.posterior.analysis
        table, (chains, draws) = summaries.summary(posterior, level), posterior.shape
        thinning = int(posterior.statistics.attrs["thinning"])
        thinned = f", thinned by {'up to ' * (len(posterior.analysis.groups) > 1)}{thinning}"
        notes = [
            "; ".join(f"{name}: {self._meaning(name)}" for name in table.index.unique("quantity"))
            + "."
        ]
        if formulas := analysis.design.formulas:
            notes.append(f"The formulas as fitted: {'; '.join(formulas)}.")
        if analysis.clustered:
            notes.append("The means' intervals allow for differences between participants.")
        if self.model.forest.ratios and analysis.family.has_population:
            notes.append(
                "The orders hold for every participant. It is their ratios,"
                f" {', '.join(self.model.forest.ratios)}, that follow the population's"
                " distribution."
            )
        if self.model.forest.alone and analysis.family.has_population:
            notes.append(
                f"It is {', '.join(self.model.forest.alone.values())}, each outcome's chance"
                " without its rivals, that follow the population's distribution."
            )
        notes += [f"F{text[1:]}." for text in scales_in_words(self.data.sample.forest)]
        notes += times_in_words(self.data.sample)
        if predictors := analysis.design.predictors:
            notes += [part.describe() for part in predictors.values()]
        if predictors or analysis.design.crossed:
            notes.append(
                "Population values hold at the predictors' average, and their SDs and correlations"
                " are residual."
            )
        if repeated := [n for n in self.data.sample.within if n not in predictors]:
            notes.append(
                f"Counts were added up over {', '.join(repeated)}, except where the model's trees"
                " tell them apart."
            )
        notes.append(
            f"{counted(chains, 'chain')} of {draws:,}"
            f" draws{thinned * (thinning > 1)}, seed {self.seed};"
            " participants' probit values are kept in single precision. "
            + (posterior.convergence.sentence() if self.converged else "")
        )
        title = (
            f"{type(self.estimator).__name__} fit of {counted(len(self.data), 'participant')}, from"
            f" {self.data.sample.source}"
        )
        return self._table(table, title, level, notes)

    def estimates(self, on: str | None = None, level: float = 0.95) -> tuple[str, pd.DataFrame]:
        """One quantity's name, and its bare table by (group and) parameter."""
        on = summaries.chosen_quantity(self.posterior, on)
        labels, draws = flatten(self.posterior.quantities, [on])
        return on, summaries.describe(draws, labels.droplevel("quantity"), level)

    def participants(self, *, level: float = 0.95) -> pd.DataFrame:
        """Each participant's parameters on the probability scale."""
        return self._table(
            summaries.participants(self.posterior, level), "Participants' parameters", level
        )

    def difference(
        self, first: object, second: object, *, on: str | None = None, level: float = 0.95
    ) -> pd.DataFrame:
        """The first group minus the second, by parameter. `prob_positive` is the Bayesian p.

        `on` is a quantity of the summary: by default `theta_median`, or else `theta_mean`.
        """
        on, table = self._differences(first, second, on, level)
        title = f"{quote(first)} minus {quote(second)} on {on} ({self._meaning(on)})"
        table = self._table(table, title, level, self._describe_relative_parameters())
        table.attrs["bounded"] = on in BOUNDED
        return table

    def _differences(
        self, first: object, second: object, on: str | None, level: float, parameters: Names = None
    ) -> tuple[str, pd.DataFrame]:
        on = summaries.chosen_quantity(self.posterior, on)
        index, draws = summaries.difference_draws(self.posterior, first, second, on)
        return on, summaries.describe_signed(draws, index, level)

    def contaminants(self) -> pd.DataFrame:
        """Each participant's probability to have answered at random. `summary` has their share."""
        table = summaries.contaminants(self.posterior)
        note = "For a likely contaminant, participants() shows little more than the population."
        return self._table(table, "The probability of having answered at random", None, [note])

    def _reported_tables(self) -> list[pd.DataFrame]:
        contaminated = self.data.sample.forest.contaminated
        return super()._reported_tables() + ([self.contaminants()] if contaminated else [])

    def reliability(self) -> pd.DataFrame:
        """How much of the variance in participants' parameters their estimates capture."""
        return self._table(
            summaries.reliability(self.posterior),
            "Reliability of participants' estimates of θ",
            None,
        )

    def items(self, *, level: float = 0.95) -> pd.DataFrame:
        """Each item's distance from the average item on the probit scale, by term and item.

        For an intercept, `theta` is the median participant's probability on that item.
        """
        return self._table(summaries.items(self.posterior, level), "Effects of items", level)

    def marginal_likelihood(
        self, *, draws: int | None = None, seed: int | None = None, progress: bool = True
    ) -> "Evidence":
        """ln p(data) without the multinomial coefficients, and its error.

        See `mpt.bayes_factor`.
        """
        count = None if draws is None else whole_number("draws", draws, 300)
        with Progress(progress) as bar:
            return log_marginal_likelihood(self.posterior, count, self._rng(seed), bar)

    def prior_sensitivity(
        self,
        of: Callable[["BayesianFit"], pd.DataFrame] | None = None,
        *,
        priors: Mapping[str, Priors | str] | None = None,
    ) -> pd.DataFrame:
        """Refit under other `priors`, by default narrower and wider ones, and show any estimate
        under each.

        `of` gives the estimates from a fit, as in `lambda fit: fit.difference("a", "b")`.
        """
        of = of or BayesianFit.summary
        usual = sensitivity.usual_alternatives
        alternatives = priors or usual(self.estimator._priors, self.posterior.analysis)
        if not isinstance(alternatives, Mapping):
            raise MPTError("priors must be a dictionary by name, such as {'old': 'treebugs'}.")
        self.posterior.require_own_model("A fit under other priors")
        found = {"fitted": (pd.DataFrame(of(self)), self.converged)}
        if not set(sensitivity.ESTIMATES) <= set(found["fitted"][0]) or "fitted" in alternatives:
            raise MPTError(
                "of= must give a table with mean, sd, lower and upper, as fit.difference does, and"
                " no prior may be named 'fitted'."
            )
        for name, own in alternatives.items():
            fit = replace(self.estimator, priors=own).fit(self.data, seed=self.seed)
            found[name] = of(fit), fit.converged
        table = sensitivity.interleaved(found)
        return self._table(table, "Estimates under other priors; shift is in posterior SDs", None)

    def prior_to_posterior(self) -> pd.DataFrame:
        """How far the data moved each quantity.

        A `contraction` near 0 means that they told little.
        """
        notes = [
            "spread is half the central 68% interval, shift is in prior spreads, and contraction is"
            " 1 - (spread / prior_spread)²."
        ]
        table = sensitivity.movement(self.posterior, self.seed, 4000)
        return self._table(table, "From prior to posterior", None, notes)

    def check_fit(
        self,
        *,
        statistic: str = "X2",
        new_participants: bool = False,
        draws: int = 1000,
        seed: int | None = None,
    ) -> FitCheck:
        """Klauer's (2010) posterior predictive tests of mean counts (T1) and covariances (T2).

        `statistic` is "X2" or "G2", for T1. Data are replicated for the fitted participants, as
        in TreeBUGS, and for new ones from the population, which tests what is assumed about it.
        `new_participants=True` gives only the second. Further rows compare the levels of the
        formulas' between-participant factors, and look along each continuous predictor.

        With response times, each category's distribution is tested too, and the result has
        `quantiles`.
        """
        rng, count, posterior = self._rng(seed), whole_number("draws", draws, 1), self.posterior
        check = predictive_check(posterior, statistic, new_participants, count, rng, self._warning)
        if not self.model.forest.definitions.distributions:
            return check
        designs = posterior.analysis.designs

        def probits(group: str | None, count: int) -> Iterable[Floats]:
            return posterior.probits(group, posterior.picks(count), designs[group])

        own = distribution_check(designs, probits, count, rng, self._warning)
        return with_predictive_check(own, check)

    def check_aggregation(
        self, *, tolerance: float = 0.05, level: float = 0.95, draws: int = 1000
    ) -> "PoolingCheck":
        """Would pooling these data bias the estimates by more than `tolerance`?"""
        from mptbayes.checks.aggregation import pooling_check

        self.model.forest.require_counts("check_aggregation")
        if self.data.sample.forest.contaminated:
            raise MPTError("Pooling assumes no contaminants. Check it in a fit without them.")
        return pooling_check(
            self.posterior,
            fraction("tolerance", tolerance),
            level,
            whole_number("draws", draws, 2),
            self._warning,
        )

    @property
    def plot(self) -> "BayesianPlots":
        """Figures, such as `fit.plot.estimates()`."""
        from mptbayes.estimators.bayesian_plots import BayesianPlots

        return BayesianPlots(self)

    def _design_blocks(self, options: HypothesisOptions) -> "list[Block]":
        blocks = super()._design_blocks(options)
        if not self.posterior.analysis.design.crossed:
            return blocks
        return [*blocks, ("The effects of items.", self.plot.items())]

    def _printed_checks(self, extras: Mapping[str, Any]) -> Iterator[object]:
        yield from self._reported_tables()[1:]
        yield self._check
        if "aggregation" in extras:
            yield (pooling := self.check_aggregation())
            yield pooling.correlations

    def _methods(self) -> list[str]:
        (chains, draws), analysis = self.posterior.shape, self.posterior.analysis
        ours = self.estimator._priors.base == "default"
        source = "" if ours else ", following TreeBUGS (Heck et al., 2018),"
        priors = analysis.family.in_words(next(iter(analysis.designs.values())))
        engine = self.posterior.statistics.attrs.get("engine", "fast")
        external = engine == "external"
        sampler = _SAMPLERS[engine].format_map(self.versions)
        whom = ", for the fitted participants and for new ones" * analysis.family.has_population
        several = max(map(len, analysis.groups.values())) > 1
        statistics = "mean counts (T1) and their covariances (T2" if several else "counts (T1"
        timed = " and of each category's distribution" * bool(times_in_words(self.data.sample))
        widened = (
            "Intervals of the means were widened to allow for differences between participants."
        )
        by_predictor = (
            "Further checks compared the data with their replications at the predictors' values,"
            " with p values adjusted by the maximum statistic."
        )
        table = self.posterior.convergence.table
        converged = (
            f"They converged (R-hat ≤ {np.ceil(1000 * table['r_hat'].max()) / 1000:.3f}, effective"
            f" sample sizes ≥ {int(table[['ess_bulk', 'ess_tail']].min().min()):,})."
        )
        return [
            f"The priors{' of the MPT part' * external}{source} were {joined(priors, '; ')}.",
            f"We drew {counted(chains, 'chain')} of {draws:,} samples {sampler}.",
            converged if self.converged else self._convergence(),
            *[widened] * analysis.clustered,
            "We report posterior means and equal-tailed 95% Bayesian credible intervals (BCIs) of"
            f" the {self._averages}. Fit was tested with posterior predictive checks of the"
            f" {statistics}; Klauer, 2010){timed}{whom}.",
            *[by_predictor] * bool(partition_groups(analysis)),
        ]

    def _fit_statistics(self) -> str:
        check, unpooled = self._check, self.posterior.analysis.unpooled
        p = select_informative(check.table, check.saturated and check.passed)
        if p.empty:
            return ""
        overall = p
        if p.index.nlevels > 1:
            is_overall = p.index.get_level_values("group") == check.table.index.unique("group")[-1]
            overall = p[is_overall].droplevel("group")
        names = ("T1_participants",) if unpooled else ("T1", "T2")
        parts = [
            f"{name.replace('_', ' of ')}: {probability(overall[name])}"
            for name in names
            if name in overall
        ]
        if len(p) > len(parts) and not unpooled:
            parts.append(f"smallest of all {len(p)} checks: {probability(p.min())}")
        return "; ".join(parts)

    def _fit_in_words(self) -> str:
        check = self._check
        if check.saturated and check.passed:
            statistics = self._fit_statistics()
            if not statistics:
                return SATURATED
            return f"{SATURATED} The other checks showed no misfit ({statistics})."
        failed = check.table.index[check.table["p"] < ALPHA].unique("statistic")
        subjects = list(filter(None, map(describe_statistic, failed)))
        detail = f" It did not reproduce {joined(subjects)}." if subjects else ""
        return super()._fit_in_words() + detail

    def _main_estimates(self) -> pd.DataFrame:
        totals = ["total_time"] * ("total_time" in self.posterior.quantities)
        return pd.concat([self.estimates(on)[1] for on in (None, *totals)])

    def _stored(self) -> dict[str, xr.Dataset]:
        posterior = self.posterior
        groups = {"posterior": posterior.sampled, "sample_stats": posterior.statistics}
        if posterior.effects is not None:
            names = list(posterior.analysis.design.effect_names)
            coords = {"participant": list(self.data.participants), "effect": names}
            groups["participant_effects"] = xr.Dataset(
                {"probit": ((*SAMPLES, *coords), posterior.effects)}, coords
            )
        return groups | ({} if posterior.extension is None else {"extension": posterior.extension})


def stored_posterior(analysis: Analysis, groups: dict[str, xr.Dataset]) -> Posterior:
    """The reverse of `BayesianFit._stored`."""
    own = groups.get("participant_effects")
    effects = None if own is None else own["probit"].to_numpy()
    return Posterior(
        analysis,
        groups["posterior"],
        effects,
        groups["sample_stats"],
        extension=groups.get("extension"),
    )
