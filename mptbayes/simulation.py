"""`simulate` and `example_data`."""

import numpy as np
import pandas as pd

from mptbayes.data.settings import by_column
from mptbayes.dataset import Data, seed_of
from mptbayes.errors import MPTError
from mptbayes.model import Columns, Model, forest_of
from mptbayes.populations.simulation import (
    Items,
    Populations,
    Sizes,
    neutral_population,
    simulate_sample,
)
from mptbayes.posterior.next_study import FittedPopulation, PopulationSource
from mptbayes.progress import lasting
from mptbayes.trees.forest import Forest
from mptbayes.trees.links import Unit, checked_unit
from mptbayes.trees.nodes import at_values
from mptbayes.trees.timing import in_unit


def split_source(
    model: Model | PopulationSource,
    population: Populations | PopulationSource | None,
    columns: Columns | None,
    unit: Unit | None = None,
) -> tuple[Forest, Populations | FittedPopulation]:
    """A fit may stand for the population, or for the model too."""
    if (columns or unit) and (
        isinstance(model, PopulationSource) or isinstance(population, PopulationSource)
    ):
        raise MPTError("A fit brings its own columns and unit. Leave columns= and unit= out.")
    if isinstance(model, PopulationSource) and population is None:
        return model._population.design.forest, model._population.estimated()
    forest = forest_of(model)
    if population is None:
        raise MPTError("Give a population too: one from mpt.Population, or a fit.")
    if not isinstance(population, PopulationSource):
        if bool(forest.definitions.distributions) != (unit is not None):
            raise MPTError(
                "A model of response times needs the unit of the population's times,"
                " unit='ms' or unit='s'. Other models take none."
            )
        forest = forest if unit is None else in_unit(forest, checked_unit(unit))
        return at_values(forest, columns or {}), population
    if model != population.model:
        raise MPTError(
            "A fit is a population of its own model only. Pass fit.model, or the fit alone."
        )
    return split_source(population, None, None)


@lasting
def simulate(
    model: Model | PopulationSource,
    population: Populations | PopulationSource | None = None,
    *,
    participants: Sizes | None = None,
    items: Items | None = None,
    columns: Columns | None = None,
    unit: Unit | None = None,
    seed: int | None = None,
) -> Data:
    """Simulate an experiment.

    `items` is each participant's number of trials by tree; 0 leaves a tree out. For groups,
    `population` and `participants` are dictionaries by group, and the data get a `group` column.

    A fit gives its estimated population and its design, as in `simulate(fit, participants=60)`.
    `participants` is then for each combination of between-participant levels, and `items` for each
    within-participant cell. Both are by default the fit's own.

    If the model's formulas use `columns`, give their values, as in {"lag": [1, 2, 4]}. Each
    participant then has `items` trials at each value in the trees that depend on it.

    A model of response times needs the `unit` of the population's medians, "ms" or "s".

    Example:
    >>> population = mpt.Population.latent_trait(median={"D": 0.6, "g": 0.4}, sigma=0.4)
    >>> data = mpt.simulate(model, population, participants=30, items=40, seed=1)
    """
    rng, (forest, source) = (
        np.random.default_rng(seed_of(seed)),
        split_source(model, population, columns, unit),
    )
    if isinstance(source, FittedPopulation):
        sample, theta = source.sample(source.sizes(participants), source.trials(items), 0, rng)
    else:
        sample, theta = simulate_sample(forest, source, participants, items, rng)
    people = pd.Index(sample.participants, name="participant")
    truth = pd.DataFrame(forest.shown(theta), people, list(forest.parameters))
    for name in forest.outcomes:
        truth[name] = forest.value_of(name, theta)
    return Data(by_column(sample), truth)


def example_data(model: Model, *, columns: Columns | None = None) -> Data:
    """Simulated counts of 20 participants, which show the layout of a table for this model.

    Example:
    >>> mpt.example_data(model).to_frame()
    """
    population = neutral_population(forest_of(model), sigma=0.5)
    unit = "s" if model.forest.definitions.distributions else None
    return simulate(
        model, population, participants=20, items=20, columns=columns, unit=unit, seed=1
    )
