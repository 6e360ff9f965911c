"""What a Bayesian fit answers about correlations."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, cast

import pandas as pd

from mptbayes.data.identity import as_names
from mptbayes.design.formulas import Formula
from mptbayes.errors import MPTError, one_of
from mptbayes.estimators.bayesian_hypotheses import BayesianHypotheses
from mptbayes.estimators.registry import as_kind
from mptbayes.posterior.draws import Posterior
from mptbayes.summaries import tables as summaries
from mptbayes.summaries.covariates import covariate_correlations


@dataclass(frozen=True, repr=False, eq=False)
class BayesianCorrelations(BayesianHypotheses):
    """The part of a Bayesian fit that relates parameters to each other and to covariates."""

    def _latent_trait(self, *predictors: str) -> BayesianCorrelations:
        """The latent-trait fit of these data, in which the predictors enter all that varies."""
        self.posterior.require_own_model("A joint estimate of correlations")
        own = as_kind(self.estimator, "LatentTrait")
        varying = [name for name in self.model.parameters if name not in as_names(own.common)]
        added = [str(Formula(name, ((column,),))) for name in varying for column in predictors]
        estimator = replace(own, formulas=[*as_names(own.formulas), *added])
        return cast(BayesianCorrelations, estimator.fit(self.data, seed=self.seed))

    @cached_property
    def _with_correlations(self) -> BayesianCorrelations:
        return self._latent_trait()

    def correlations(
        self, *, scope: Literal["population", "sample"] | None = None, level: float = 0.95
    ) -> pd.DataFrame:
        """Correlations between parameters in the population, by (group and) pair.

        They are the latent-trait model's `rho`, so for other models that one is fitted too.
        Those of participants' slopes and of item effects follow.
        `scope="sample"` gives those of these participants' θ within each draw, as TreeBUGS does for
        the beta-MPT, and is the default there under its priors. They test no population.
        """
        one_of("scope", scope, None, "population", "sample")
        has_rho = "rho" in self.posterior.quantities
        replicating = not has_rho and self.estimator._priors.base != "default"
        if scope == "sample" or (scope is None and replicating):
            title = "Correlations of θ among these participants, without the error of sampling them"
            return self._table(summaries.sample_correlations(self.posterior, level), title, level)
        if not has_rho:
            summaries.varying_pairs(self.posterior)
            table = self._with_correlations.correlations(level=level)
            note = (
                "This model has no correlations, so they are from a latent-trait fit of the data."
            )
            table.attrs["notes"] = [note]
            return table
        table = summaries.summary(self.posterior, level)
        kinds = table.index.get_level_values("quantity")
        table = table[kinds.isin(["rho", "slope_rho", "item_rho"])].droplevel("quantity")
        if table.empty:
            raise MPTError(
                "This fit has no correlations: they need correlated=True and two parameters that"
                " vary."
            )
        return self._table(table, "Population correlations on the probit scale (rho)", level)

    def covariate_correlations(
        self, *covariates: str, joint: bool = True, level: float = 0.95
    ) -> pd.DataFrame:
        """Correlations of participants' parameters with columns of the data.

        The "sample" rows are TreeBUGS's, and shrink with the estimates. The "population" rows are
        the ones to report: for them, a latent-trait model is fitted with the covariate in it.
        `joint=False` gives TreeBUGS's `correlationPosterior` instead, which is too near 0.
        """
        fits: dict[str, BayesianCorrelations] = {}

        def with_covariate(name: str) -> Posterior:
            if name not in fits:
                fits[name] = self._latent_trait(name)
            return fits[name].posterior

        table = covariate_correlations(
            self.posterior, covariates, with_covariate if joint else None, level
        )
        title = f"Correlations on the {self.posterior.analysis.family.scale} scale"
        note = "The population rows are from a joint latent-trait model, on the probit scale."
        table = self._table(table, title, level, [note] * joint)
        warnings = (fit._warning for fit in (self, *fits.values()))
        table.attrs["warning"] = next(filter(None, warnings), "")
        return table
