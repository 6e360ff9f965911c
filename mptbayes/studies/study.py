"""`Study`: conditions × replications × estimators."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from mptbayes.data.groups import checked_groups
from mptbayes.dataset import Data, sample_of
from mptbayes.display import Described
from mptbayes.errors import MPTError, counted, quote, whole_number
from mptbayes.estimators import meaning
from mptbayes.estimators.estimator import Estimator
from mptbayes.estimators.migration import as_in_format_2
from mptbayes.estimators.options import checked_sampling
from mptbayes.formats.files import FilePath
from mptbayes.model import Columns, Model
from mptbayes.populations.simulation import Items, Populations, Sizes, by_group, trials_by_tree
from mptbayes.posterior.next_study import FittedPopulation, PopulationSource
from mptbayes.progress import lasting
from mptbayes.simulation import split_source
from mptbayes.studies import format1, outcomes
from mptbayes.studies.experiments import Experiment, FromFit, FromPopulations
from mptbayes.studies.identity import digest
from mptbayes.studies.recipe import Recipe
from mptbayes.studies.results import StudyResults
from mptbayes.studies.runner import Store, run_tasks
from mptbayes.studies.statistics import (
    Custom,
    Differences,
    Estimates,
    FitTests,
    Hypothesis,
    Statistic,
)

type Functions = Mapping[str, Callable[[Any], Any]]

_USUAL = (Estimates(),)


@dataclass(frozen=True)
class Condition:
    """What generates one cell's data, as for `simulate`. `labels` become columns of the results.

    Example:
    >>> mpt.Condition.grid(model, population, participants=[20, 40], items=40)
    """

    model: Model | PopulationSource
    population: Populations | PopulationSource | None = None
    _: KW_ONLY
    participants: Sizes | None = None
    items: Items | None = None
    columns: Columns | None = None
    unit: str | float | None = None
    labels: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def grid(
        cls,
        model: Model | PopulationSource,
        population: Any = None,
        *,
        participants: Any = None,
        items: Any = None,
        unit: str | float | None = None,
        **factors: Sequence[Any],
    ) -> list[Condition]:
        """All combinations of the arguments that are lists.

        With further `factors`, `population` is a function of them:
        `Condition.grid(model, lambda d: Population.beta(mean={"d": d, "g": 0.5}), d=[0.2, 0.4],
        ...)`.
        """
        if bool(factors) != callable(population):
            raise MPTError("Give further factors exactly when population is a function of them.")
        given = {"population": population, "participants": participants, "items": items, **factors}
        axes = {
            name: list(values)
            for name, values in given.items()
            if isinstance(values, list | tuple | range | np.ndarray)
        }
        conditions = []
        for places in itertools.product(*map(enumerate, axes.values())):
            own: dict[str, Any] = given | {
                name: value for name, (_, value) in zip(axes, places, strict=True)
            }
            labels = {
                name: value if np.isscalar(value) else k + 1
                for name, (k, value) in zip(axes, places, strict=True)
            }
            made = (
                population(**{name: own[name] for name in factors})
                if factors
                else own["population"]
            )
            conditions.append(
                cls(
                    model,
                    made,
                    participants=own["participants"],
                    items=own["items"],
                    unit=unit,
                    labels=labels,
                )
            )
        return conditions


class Study(Described):
    """Simulate each condition `replications` times, and fit every estimator to each data set.

    `estimators` is one, or a dictionary by name. `statistics` lists `Estimates`, `Differences`,
    `FitTests`, each `Hypothesis` or its text, and dictionaries of your own functions of a fit.
    `sampling` holds arguments for Bayesian fits, such as `{"chains": 2}`; they run until the
    reported quantities converge.

    Example:
    >>> condition = mpt.Condition(model, population, participants=30, items=40)
    >>> study = mpt.Study(condition, mpt.MaximumLikelihood(model), replications=20, seed=1)
    >>> study.run().summary()
    """

    def __init__(
        self,
        conditions: Condition | Sequence[Condition],
        estimators: Estimator | Mapping[str, Estimator],
        *,
        replications: int,
        seed: int,
        statistics: Sequence[Statistic | Functions | str] | Functions | str = _USUAL,
        sampling: Mapping[str, Any] | None = None,
    ) -> None:
        self._conditions = (conditions,) if isinstance(conditions, Condition) else tuple(conditions)
        named = (
            dict(estimators)
            if isinstance(estimators, Mapping)
            else {type(estimators).__name__: estimators}
        )
        listed = [
            Hypothesis(one) if isinstance(one, str) else one
            for one in (statistics if isinstance(statistics, list | tuple) else [statistics])
        ]
        chosen: list[Any] = [
            s
            for one in listed
            for s in (itertools.starmap(Custom, one.items()) if isinstance(one, Mapping) else [one])
        ]
        for values, kind in (
            (self._conditions, Condition),
            (named.values(), Estimator),
            (chosen, Statistic),
        ):
            if not values or not all(isinstance(value, kind) for value in values):
                raise MPTError(
                    f"A study needs one or more of {kind.__name__}, not {quote(list(values))}."
                )
        self._replications = whole_number("replications", replications, 1)
        self._seed = whole_number("seed", seed, 0)
        self._recipe = Recipe(named, tuple(chosen), checked_sampling(sampling or {}, "sampling"))
        self._experiments = [
            self._experiment(number, condition) for number, condition in enumerate(self._conditions)
        ]
        self._refuse_hopeless_fits()

    def _experiment(self, number: int, condition: Condition) -> Experiment:
        try:
            forest, source = split_source(
                condition.model, condition.population, condition.columns, condition.unit
            )
            which = forest, self._seed, number
            if isinstance(source, FittedPopulation):
                sizes, trials = source.sizes(condition.participants), source.trials(condition.items)
                return FromFit(*which, source, sizes, trials)
            groups = by_group(forest, source, condition.participants)
            return FromPopulations(*which, groups, trials_by_tree(forest, condition.items))
        except MPTError as error:
            raise MPTError(f"Condition {number}: {error}") from None

    def _refuse_hopeless_fits(self) -> None:
        """An error that every replication would meet is raised now."""
        kinds = {
            (id(own.forest), tuple(own.groups), tuple(own.trials > 0))
            if isinstance(own, FromPopulations)
            else id(own): own
            for own in self._experiments
        }
        for experiment, estimator in itertools.product(
            kinds.values(), self._recipe.estimators.values()
        ):
            sample = sample_of(Data(experiment.sample(0)), estimator.model.forest)
            checked_groups(sample, estimator.group, estimator._shared, estimator.allow_unidentified)
            for statistic in self._recipe.statistics:
                statistic.check(estimator, sample)

    def data(self, condition: int, replication: int) -> Data:
        """The data of one replication, to look into. Both numbers count from 0."""
        if not 0 <= condition < len(self._experiments):
            raise MPTError(
                f"condition must be from 0 to {len(self._experiments) - 1}, not {condition}."
            )
        return Data(
            self._experiments[condition].sample(whole_number("replication", replication, 0))
        )

    def _models(self) -> tuple[list[Model], list[int]]:
        """The distinct generating models, and each condition's place among them."""
        by_id = {id(own.forest): own.forest for own in self._experiments}
        forests = list(dict.fromkeys(by_id.values()))
        places = {key: forests.index(forest) for key, forest in by_id.items()}
        return list(map(Model, forests)), [places[id(own.forest)] for own in self._experiments]

    def _spelled(self) -> dict[str, Any]:
        models, places = self._models()
        return {
            "models": models,
            "conditions": [
                [place, *experiment.spelled()]
                for place, experiment in zip(places, self._experiments, strict=True)
            ],
            "replications": self._replications,
            "seed": self._seed,
            "estimators": self._recipe.estimators,
            "statistics": self._recipe.statistics,
            "sampling": self._recipe.sampling,
        }

    def _design(self) -> dict[str, Any]:
        """All that decides what the folder's files hold."""
        design = self._spelled()
        design["models"] = [meaning.of_model(model.forest) for model in design["models"]]
        # The order of groups decides which random numbers each gets.
        design["conditions"] = [
            [place, list(groups.items()), trials] for place, groups, trials in design["conditions"]
        ]
        design["estimators"] = {
            name: meaning.of_estimator(one) for name, one in design["estimators"].items()
        }
        design["statistics"] = [
            one
            if type(one) in (Estimates, Differences, FitTests, Hypothesis)
            else [one.label, digest(one)]
            for one in design["statistics"]
        ]
        design["tasks"] = [self._recipe.task_size(experiment) for experiment in self._experiments]
        return meaning.plain(design)

    def _recipe_in_format_1(self, stored: Any, experiment: Experiment) -> Recipe:
        spelled, data = stored["estimators"]["items"], Data(experiment.sample(0))
        estimators = {name: format1.estimator(one, data) for name, one in spelled.items()}
        return replace(self._recipe, estimators=estimators)

    def _build_format_2_recipe(self) -> Recipe:
        """Return the recipe with the defaults under which a folder of format 2 was begun."""
        estimators, statistics = self._recipe.estimators, self._recipe.statistics
        return replace(
            self._recipe,
            estimators={name: as_in_format_2(one) for name, one in estimators.items()},
            statistics=tuple(
                replace(one, effect_scale="fitted", null_threshold=one.threshold)
                if isinstance(one, Hypothesis)
                else one
                for one in statistics
            ),
        )

    @lasting
    def run(
        self,
        folder: FilePath | None = None,
        *,
        workers: int | None = None,
        client: Any = None,
        progress: bool = True,
    ) -> StudyResults:
        """Run on `workers` local cores (by default all), or on a Dask `distributed` client.

        With a `folder`, results go to disk as they finish, and running again resumes.
        """
        store = Store(folder, self._design, lambda old: format1.is_same(old, self._spelled()))
        earlier, everything, tasks = store.earlier, range(self._replications), []
        for experiment in self._experiments:
            recipe = self._build_format_2_recipe() if store.format_version == 2 else self._recipe
            recipe = self._recipe_in_format_1(earlier, experiment) if earlier else recipe
            size = recipe.task_size(experiment)
            tasks += [
                partial(recipe.run, experiment, everything[start : start + size])
                for start in everything[::size]
            ]
        run_tasks(tasks, store, workers, client, progress)
        labels = pd.DataFrame(
            [dict(condition.labels) for condition in self._conditions],
            index=range(len(self._experiments)),
        )
        clashing = {*outcomes.COLUMNS, "mean", "sd", "bias", "power", "width"}
        return StudyResults(
            store,
            len(tasks),
            labels.rename(columns=lambda name: f"{name}_label" if name in clashing else name),
            store.describe_format(),
        )

    def __repr__(self) -> str:
        return (
            f"Study: {counted(len(self._conditions), 'condition')} ×"
            f" {counted(self._replications, 'replication')} × "
            f"{', '.join(self._recipe.estimators)}; seed {self._seed}"
        )
