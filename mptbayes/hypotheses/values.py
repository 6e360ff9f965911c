"""The values of cells, from what fits estimate."""

from collections.abc import Callable, Sequence

import numpy as np

from mptbayes.design.matrices import Design
from mptbayes.errors import MPTError, quote
from mptbayes.families.levels import GroupLevel
from mptbayes.hypotheses.cells import Cell, Factors, Values
from mptbayes.populations.expectation import trait_derived
from mptbayes.populations.moments import probit_moments
from mptbayes.populations.population import TraitPopulation
from mptbayes.trees.forest import Forest
from mptbayes.trees.links import PROBIT
from mptbayes.trees.program import Floats

_ON_PROBABILITY_SCALE = ("theta_median", "theta_mean", "theta_sd")


def averaged(cell: Cell, on: str, value: Callable[[int, str], Floats]) -> Floats:
    if on not in ("theta_median", "theta_mean") and len(cell.copies) * len(cell.groups) > 1:
        raise MPTError(f"{quote(on)} has no average over cells. Name a level of every factor.")
    return cell.averaged(value)


def of_means(forest: Forest, means: Floats) -> Values:
    """From means by (..., group, parameter of `forest.named`)."""

    def value(group: int, name: str) -> Floats:
        target = dict(forest.restricted).get(name, name)
        if not isinstance(target, str):
            return np.full(means.shape[:-2], target)
        if target not in forest.named:
            raise MPTError(f"{quote(name)} is not estimated. Use the parameters that it orders.")
        return means[..., group, forest.named.index(target)]

    return Values(lambda cell: cell.averaged(value))


def population_values(
    factors: Factors, levels: Sequence[GroupLevel], design: Design, on: str
) -> Values:
    """From each group's population. Only a normal one has all quantities, and others their mean."""
    if isinstance(levels[0].population, TraitPopulation) and on in (
        *_ON_PROBABILITY_SCALE,
        "mu",
        "sigma",
    ):
        return Values(lambda cell: normal_value(factors, levels, cell, on))
    means = [level.of_parameters(design).moments()[0] for level in levels]
    known = 1 if on == "theta_mean" else np.nan
    return Values(
        lambda cell: known * cell.averaged(lambda g, name: factors.forest.value_of(name, means[g]))
    )


def normal_value(factors: Factors, levels: Sequence[GroupLevel], cell: Cell, on: str) -> Floats:
    """A quantity of a cell's population, where each group's effects are normal."""
    forest, loadings = factors.forest, factors.loadings(cell)
    size = len(factors.design.effect_columns)
    targets = [dict(forest.restricted).get(name, name) for name in cell.copies]

    def get_population(group: int) -> TraitPopulation:
        return levels[group].get_population(factors.get_strata(cell)).as_normal()

    def centres(group: int) -> Floats:
        level = levels[group]
        return np.append(level.population.as_normal().mu, level.coefficients, -1) @ loadings.T

    def defined(group: int, name: str) -> Floats:
        if (target := targets[cell.copies.index(name)]) not in forest.defined:
            return normal_value(factors, levels, cell._replace(copies=(name,), groups=(group,)), on)
        if on not in _ON_PROBABILITY_SCALE:
            forest.resolve(name)
        root = loadings[:, :size] @ get_population(group).root
        found = trait_derived(forest, centres(group), root)[_ON_PROBABILITY_SCALE.index(on)]
        return np.asarray(found[..., forest.defined.index(target)])

    if set(targets) & set(forest.defined):
        return averaged(cell, on, defined)
    weights = np.array([targets.count(name) for name in forest.parameters]) / len(targets)
    fixed = sum(cell.link.inverse(one) for one in targets if not isinstance(one, str)) / len(
        targets
    )
    mu = np.mean([centres(group) @ weights for group in cell.groups], axis=0) + fixed
    if on in ("mu", "theta_median"):
        return np.asarray(mu if on == "mu" else cell.link.value(mu))
    populations = map(get_population, cell.groups)
    parts = ((weights @ loadings[:, :size] * own.sigma, own.rho) for own in populations)
    variances = [np.einsum("...s,...st,...t->...", own, rho, own) for own, rho in parts]
    sigma = np.sqrt(np.mean(variances, axis=0).clip(0))
    moments = probit_moments if cell.link is PROBIT else cell.link.moments
    return sigma if on == "sigma" else moments(mu, sigma)[on == "theta_sd"]
