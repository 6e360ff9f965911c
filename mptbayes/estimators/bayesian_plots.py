"""`fit.plot` of a Bayesian fit."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.special import ndtr

from mptbayes.data.groups import group_name
from mptbayes.errors import MPTError
from mptbayes.estimators.design_plots import DesignPlots
from mptbayes.estimators.plots import LABELS, split
from mptbayes.output.plots import checks, design, estimates

if TYPE_CHECKING:
    from mptbayes.estimators.bayesian_fit import BayesianFit


class BayesianPlots(DesignPlots):
    """The plots of a Bayesian fit."""

    _fit: "BayesianFit"

    def _of_estimates(self) -> dict[str, Figure]:
        return super()._of_estimates() | {"Their posteriors.": self.posteriors()}

    def _of_checks(self) -> dict[str, Figure]:
        return {
            "Observed and predicted counts.": self.frequencies(),
            "T1 and T2, draw by draw.": self.fit_statistics(),
        } | super()._of_checks()

    def posteriors(self, *, on: str | None = None, ax: Any = None) -> Figure:
        """Each parameter's posterior, by group."""
        from mptbayes.posterior.quantities import flatten

        on, draws = self._fit.estimates(on)[0], {}
        for name in self._groups:
            labels, values = flatten(self._fit.posterior.of_group(name), [on])
            draws[name] = dict(zip(labels.get_level_values("parameter"), values, strict=True))
        return self._done(estimates.densities(draws, LABELS.get(on, on), self._range(on), ax))

    def prior_posterior(
        self, group: object = None, *, on: str | None = None, ax: Any = None
    ) -> Figure:
        """Prior against posterior, for one group (by default the first)."""
        from mptbayes.estimators.sensitivity import prior_and_posterior

        on = self._fit.estimates(on)[0]
        labels, *both = prior_and_posterior(self._fit.posterior, self._fit.seed, 10_000)
        name = next(iter(self._groups)) if group is None else group_name(self._groups, group)
        rows = {
            key[-1]: k
            for k, key in enumerate(labels)
            if key[-2] == on and (name is None or key[0] == name)
        }
        if not rows:
            raise MPTError(f"This model puts no prior on {on}. Choose another quantity with on=.")
        draws = {
            f"{kind} {name or ''}".strip(): {key: values[k] for key, k in rows.items()}
            for kind, values in zip(("posterior", "prior"), both[::-1], strict=True)
        }
        return self._done(estimates.densities(draws, LABELS.get(on, on), self._range(on), ax))

    def populations(self, *, ax: Any = None) -> Figure:
        """How each parameter is distributed over new participants, by group."""
        posterior, rng, draws = self._fit.posterior, np.random.default_rng(0), {}
        if not posterior.analysis.family.has_population:
            raise MPTError("Only LatentTrait and BetaMPT fits have a population to plot.")
        for name, fitted in posterior.analysis.designs.items():
            picks, forest = posterior.picks(1000), fitted.forest
            population = posterior.level(name, picks).of_parameters(fitted)
            theta = population.draw((len(picks), 40), rng)[0]
            varying = [own for own in forest.determined if own not in posterior.analysis.common]
            draws[name] = {own: forest.value_of(own, theta) for own in varying}
        return self._done(estimates.densities(draws, "A participant's value", self._range(), ax))

    def participants(self, *, ax: Any = None) -> Figure:
        """Shrinkage: each participant's own ML estimate, their estimate in the fit, and the
        group's.
        """
        from mptbayes.engines.maximum_likelihood.analysis import Maximum
        from mptbayes.engines.maximum_likelihood.joint import JointMaximum

        fit, forest = self._fit, self._fit.data.sample.forest
        centres = split(fit.estimates()[1])
        names = list(next(iter(centres.values())).index)
        kind = JointMaximum if forest.definitions.distributions else Maximum
        alone = kind(fit.data.sample, self._groups, False, (), None, 8, None).individual
        picks = fit.posterior.picks(500)
        together: Any = sum(
            theta.sum(axis=0) for _, theta in fit.posterior.participant_thetas(picks)
        ) / len(picks)
        own, fitted = (
            {
                name: pd.DataFrame(values[people], columns=forest.reported)[names]
                for name, people in self._groups.items()
            }
            for values in (alone, together)
        )
        return self._done(estimates.shrinkage(own, fitted, centres, self._range(), ax))

    def _participants(self, parameter: str, group: int, covariate: str) -> pd.DataFrame | None:
        posterior, factors = self._fit.posterior, self._fit._factors
        if not factors.design.predictors[covariate].between:
            return None
        picks, people = posterior.picks(200), self._groups[factors.groups[group]]
        theta = ndtr(np.vstack([eta[:, people] for _, eta in posterior.participant_probits(picks)]))
        cell = factors.cell(parameter, {})._replace(groups=(group,))
        own = cell.averaged(lambda _, name: factors.forest.value_of(name, theta))
        return self._placed(people, covariate).assign(y=own.mean(axis=0))

    def items(self, *, ax: Any = None) -> Figure:
        """Each item's effect with its interval, from the lowest to the highest."""
        tables = {
            f"{term} {group or ''}".strip(): own.droplevel("term")
            for group, table in split(self._fit.items()).items()
            for term, own in table.groupby("term", sort=False)
        }
        return self._done(design.caterpillars(tables, ax))

    def correlations(self, *, ax: Any = None) -> Figure:
        """The correlations between parameters, as a matrix for each group."""
        table = self._fit.correlations()
        table = table[~table.index.get_level_values("parameter").str.contains(" with ")]
        pairs = table.index.get_level_values("parameter")
        names = list(dict.fromkeys(name for pair in pairs for name in pair.split(":")))
        return self._done(estimates.correlation_matrices(split(table), names, ax))

    def frequencies(self, *, ax: Any = None) -> Figure:
        """Observed and predicted mean counts, over the participants with trials in each tree."""
        analysis, cells, tables = self._fit.posterior.analysis, split(self._fit._check.cells), {}
        for name, participants in self._groups.items():
            rows = analysis.design.of(participants)
            has_trials = pd.DataFrame(rows.forest.cell_trials(rows.counts) > 0)
            by_cell = has_trials.groupby([rows.cell, rows.person]).any().groupby(level=0).sum()
            sizes = by_cell.reindex(range(len(rows.cell_names))).to_numpy(float).ravel()
            table = cells[name].loc[rows.cell_labels]
            # The check's means are over all participants, or for pooled counts over one row.
            divisor = rows.counts.sum() / table["observed"].sum()
            tables[name] = table.mul(divisor / np.where(sizes > 0, sizes, np.nan), axis=0)
        return self._done(checks.frequencies(tables, ax))

    def covariances(self, *, ax: Any = None) -> Figure:
        """Observed covariances of the counts against predicted ones."""
        tables = split(self._fit._check.covariances)
        if not any(map(len, tables.values())):
            raise MPTError("Covariances need at least two participants.")
        return self._done(
            checks.covariances({name: tables[name] for name in self._groups if name in tables}, ax)
        )

    def fit_statistics(self, *, ax: Any = None) -> Figure:
        """T1 and T2 of the data against those of replications, draw by draw."""
        draws = split(self._fit._check.draws)
        return self._done(checks.fit_statistics({name: draws[name] for name in self._groups}, ax))
