"""What a study does with each replication."""

import itertools
from dataclasses import dataclass
from typing import Any, TypeGuard

import numpy as np
import pandas as pd

from mptbayes.dataset import Data
from mptbayes.engines.maximum_likelihood.solution import Layout, solve
from mptbayes.estimators.estimator import Estimator
from mptbayes.estimators.fit import Fit
from mptbayes.estimators.maximum_likelihood import MaximumLikelihood
from mptbayes.studies import outcomes
from mptbayes.studies.experiments import Experiment, FromPopulations
from mptbayes.studies.statistics import Estimates, Statistic


def _failure(error: Exception) -> dict[str, Any]:
    return {"status": outcomes.FAILED, "message": f"{type(error).__name__}: {error}"}


@dataclass(frozen=True)
class Recipe:
    """What happens to each replication. It is sent to the workers."""

    estimators: dict[str, Estimator]
    statistics: tuple[Statistic, ...]
    sampling: dict[str, Any]

    def _batched(
        self, estimator: Estimator, experiment: Experiment
    ) -> TypeGuard[MaximumLikelihood]:
        return (
            isinstance(estimator, MaximumLikelihood)
            and isinstance(experiment, FromPopulations)
            and estimator.pooling == "complete"
            and not (estimator._shared or estimator.model.forest.definitions.nodes)
            and (estimator.group is None) == (None in experiment.groups)
            and estimator.model.categories == experiment.forest.categories
            and self.statistics == (Estimates(intervals=False),)
        )

    def task_size(self, experiment: Experiment) -> int:
        estimators = self.estimators.values()
        if all(self._batched(estimator, experiment) for estimator in estimators):
            return 1000
        quick = all(isinstance(one, MaximumLikelihood) for one in estimators)
        return 25 if quick and not experiment.forest.definitions.distributions else 1

    def run(self, experiment: Experiment, replications: range) -> pd.DataFrame:
        tables = [
            self._batch(estimator, experiment, replications).assign(estimator=name)
            if self._batched(estimator, experiment)
            else self._one_by_one(estimator, experiment, replications).assign(estimator=name)
            for name, estimator in self.estimators.items()
        ]
        return outcomes.tidy(
            pd.concat(tables, ignore_index=True).assign(condition=experiment.number)
        )

    def _batch(
        self, estimator: MaximumLikelihood, experiment: Experiment, replications: range
    ) -> pd.DataFrame:
        assert isinstance(experiment, FromPopulations)
        forest = estimator.model.forest
        counts = experiment.pooled_counts(replications).reshape(-1, len(forest.categories))
        solution = solve(Layout(forest, len(counts)), counts, estimator.starts)
        theta = np.where(solution.identified, solution.theta, np.nan)
        keys = [
            (group, name, experiment.truth(group, "theta_mean", name))
            for group in experiment.groups
            for name in forest.parameters
        ]
        table = pd.DataFrame(keys, columns=["group", "parameter", "true"]).iloc[
            np.tile(range(len(keys)), len(replications))
        ]
        return table.assign(
            replication=np.repeat(replications, len(keys)),
            estimate=theta.ravel(),
            statistic="theta_mean",
            status=outcomes.OK,
        )

    def _one_by_one(
        self, estimator: Estimator, experiment: Experiment, replications: range
    ) -> pd.DataFrame:
        rows = []
        for replication in replications:
            data, seed = Data(experiment.sample(replication)), experiment.fit_seed(replication)
            # Errors are counted and shown: one bad data set must not end a long run.
            try:
                fit, converged = self._fit(estimator, data, seed)
            except Exception as error:
                rows.append(_failure(error) | {"replication": replication})
                continue
            status = outcomes.OK if converged else outcomes.NOT_CONVERGED
            for statistic in self.statistics:
                try:
                    own = [row | {"status": status} for row in statistic.rows(fit, experiment)]
                except Exception as error:
                    own = [_failure(error) | {"statistic": statistic.label}]
                rows += [row | {"replication": replication} for row in own]
        return pd.DataFrame(rows)

    def _fit(self, estimator: Estimator, data: Data, seed: int) -> tuple[Fit, bool]:
        default = "theta_median" if estimator._has_medians else "theta_mean"
        judged = [statistic.judged(default) for statistic in self.statistics]
        on = tuple(dict.fromkeys(itertools.chain(*judged))) if all(judged) else None
        fit = estimator._fit_with(data, seed, self.sampling | {"converge_on": on}, progress=False)
        return fit, fit._converged_on(on)
