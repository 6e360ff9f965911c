"""Simulate a plan's example data without the pilot participants' numeric covariates."""

from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import stats

from mptbayes.data.identity import as_names, combine
from mptbayes.data.sample import Sample, is_steady
from mptbayes.data.settings import by_column, by_setting
from mptbayes.observations.contaminants import SHARE, with_contaminants
from mptbayes.populations.simulation import Sizes
from mptbayes.posterior.next_study import FittedPopulation

# A column is a design variable, such as a dose, if this many participants share each value.
_MIN_PARTICIPANTS_PER_VALUE = 5
_MAX_BETWEEN_LEVELS = 4


def simulate_example(population: FittedPopulation, participants: Sizes | None, seed: int) -> Sample:
    """Simulate from the estimated population, at newly drawn values of the covariates."""
    rng, analysis = np.random.default_rng(seed), population.analysis
    sample, settings = analysis.sample, analysis.sample.forest.settings
    continuous = [name for name, part in population.design.predictors.items() if not part.levels]
    in_formulas = settings.original.definitions.columns if settings else ()
    design_columns = {name.casefold() for name in as_names(analysis.group)}
    plain = by_column(sample)

    def select_private(names: list[str]) -> list[str]:
        return [n for n in names if n.casefold() not in design_columns and _is_private(plain, n)]

    # Each value of a column in a model's formula has its own trees, so only those that are
    # constant within participants can be replaced without multiplying the trees.
    between = [name for name in in_formulas if is_steady(plain.column(name), plain.person_of_row)]
    if private := select_private(between):
        for name in private:
            plain = _redraw_column(plain, name, rng)
        sample = by_setting(plain)
        if SHARE in analysis.sample.forest.parameters and SHARE not in sample.forest.parameters:
            sample = replace(sample, forest=with_contaminants(sample.forest))
    for name in select_private([name for name in continuous if name not in in_formulas]):
        sample = _redraw_column(sample, name, rng)
    source = replace(population.estimated(), analysis=replace(analysis, sample=sample))
    return by_column(source.sample(source.sizes(participants), source.trials(None), 0, rng)[0])


def _is_private(sample: Sample, name: str) -> bool:
    """Return whether the column's values describe individuals, and not the design or the items."""
    column, participants = sample.column(name), sample.person_of_row
    if sample.item and is_steady(column, pd.factorize(sample.column(sample.item))[0]):
        return False
    holders = pd.Series(participants).groupby(column.to_numpy()).nunique()
    if is_steady(column, participants) and len(holders) > _MAX_BETWEEN_LEVELS:
        return True
    return bool(holders.min() < min(_MIN_PARTICIPANTS_PER_VALUE, len(sample.participants)))


def _redraw_column(sample: Sample, name: str, rng: np.random.Generator) -> Sample:
    """Give each participant an independent draw in place of each of their values."""
    column = sample.column(name)
    values = pd.to_numeric(column.astype(object), errors="coerce").to_numpy(float, copy=True)
    rows = np.flatnonzero(np.isfinite(values))
    units = combine([sample.person_of_row[rows], pd.factorize(values[rows])[0]], len(rows))
    values[rows] = _draw_values(values[rows][np.unique(units, return_index=True)[1]], rng)[units]
    is_integer = np.all(values == np.round(values))
    redrawn = {str(column.name): values.astype(np.int64) if is_integer else values}
    return replace(sample, others=sample.others.assign(**redrawn))


def _draw_values(observed: NDArray[np.float64], rng: np.random.Generator) -> NDArray[np.float64]:
    """Draw from a normal distribution that is truncated inside the observed range.

    The plan states its seed, so the distribution's parameters are recoverable. They are therefore
    summaries of the sample, and never its extreme values.
    """
    mean, sd = observed.mean(), observed.std()
    if sd == 0:
        return observed
    # The bounds are in SDs, rounded inwards to a multiple of 0.25.
    lower = np.ceil(4 * (observed.min() - mean) / sd) / 4
    upper = max(np.floor(4 * (observed.max() - mean) / sd) / 4, lower + 0.25)
    drawn = stats.truncnorm.rvs(lower, upper, mean, sd, len(observed), random_state=rng)
    rounded = np.round(drawn)
    keeps_integers = np.all(observed == np.round(observed)) and np.ptp(rounded) > 0
    return np.asarray(rounded if keeps_integers else drawn)
