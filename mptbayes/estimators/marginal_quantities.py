"""The named quantities of a marginal fit, as functions of its coordinates."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr

from mptbayes.design.matrices import Design
from mptbayes.engines.marginal.maximum import MarginalProblem
from mptbayes.engines.marginal.profile import STEP, Quantity, with_steps
from mptbayes.families.levels import GroupLevel, name_quantities
from mptbayes.hypotheses.cells import Cell, Factors, Values
from mptbayes.hypotheses.values import normal_value
from mptbayes.populations.moments import probit_moments
from mptbayes.populations.population import TraitPopulation
from mptbayes.posterior.quantities import flatten, pair_name
from mptbayes.trees.program import Floats

_BOUNDS = {
    "theta_median": (0, 1),
    "theta_mean": (0, 1),
    "theta_sd": (0, 0.5),
    "sigma": (0, np.inf),
    "cell_sigma": (0, np.inf),
    "rho": (-1, 1),
    "slope_std": (-1, 1),
}
_KINDS: dict[str, Any] = {"rho": "correlation"} | dict.fromkeys(
    ("theta_sd", "sigma", "cell_sigma"), "spread"
)
_OF_MU_AND_SIGMA: dict[str, Callable[[Floats, Floats], Floats]] = {
    "theta_median": lambda mu, _: ndtr(mu),
    "theta_mean": lambda mu, sigma: ndtr(mu / np.hypot(1, sigma)),
    "theta_sd": lambda mu, sigma: probit_moments(mu, sigma)[1],
    "sigma": lambda _, sigma: sigma,
}


def level_at(problem: MarginalProblem, group: int, points: Floats) -> GroupLevel:
    """Points by (..., coordinate) take the place of a posterior's draws."""
    members, size = problem.members[group], problem.strata[0].size
    coefficients = points[..., problem.places[members[0], : problem.coefficient_count]]

    def build_population(root: Floats) -> TraitPopulation:
        sigma = np.linalg.norm(root, axis=-1) + 1e-100
        rho = root @ root.swapaxes(-1, -2) / (sigma[..., None] * sigma[..., None, :])
        names = problem.designs[group].effect_names
        return TraitPopulation(names, coefficients[..., :size], sigma, rho)

    pooled = build_population(problem.compute_pooled_root(group, points))
    level = GroupLevel.without_items(pooled, coefficients[..., size:])
    if len(problem.get_blocks([group])) == 1:
        return level
    populations = {k: build_population(problem.get_root(k, points)) for k in members}
    cells = problem.stratum_of_cell[group].items()
    return level._replace(strata={cell: populations[stratum] for cell, stratum in cells})


def _named(problem: MarginalProblem, group: int, points: Floats) -> tuple[pd.MultiIndex, Floats]:
    """Labels, and values by (label, point)."""
    level = level_at(problem, group, points[None])
    labels, values = flatten(name_quantities(level, problem.designs[group]))
    return labels, values[:, 0]


def _correlated_effects(design: Design) -> dict[str, tuple[int, ...]]:
    names = enumerate(term.parameter for term in design.effects)
    return {pair_name(a, b): (i, j) for (i, a), (j, b) in itertools.combinations(names, 2)}


def _function(
    problem: MarginalProblem,
    group: int,
    name: str,
    label: str,
    gradients: dict[tuple[str, str], Floats],
) -> Callable[[Floats], Floats]:
    """One row of `_named` without its labelled arrays, which would take most of a search's time."""
    design = problem.designs[group]
    parameters = design.forest.parameters

    def sigma(points: Floats, parameter: str) -> Floats:
        effect = design.intercepts[parameters.index(parameter)]
        rows = problem.compute_pooled_root(group, points)[:, effect : effect + 1]
        return np.asarray(np.linalg.norm(rows, axis=(1, 2)))

    def correlation(points: Floats) -> Floats:
        rows = problem.compute_pooled_root(group, points)[:, _correlated_effects(design)[label], :]
        return np.asarray(rows.prod(axis=1).sum(axis=1) / np.linalg.norm(rows, axis=2).prod(axis=1))

    def standardised(points: Floats) -> Floats:
        term = next(term for term in design.terms if label in term.cell_names)
        slope = points @ gradients["slope", label] * np.prod([p.scale for p in term.predictors])
        return np.asarray(slope / (np.hypot(slope, sigma(points, term.parameter)) + 1e-100))

    def under_an_order(points: Floats) -> Floats:
        labels, values = _named(problem, group, points)
        return np.asarray(values[labels.get_loc((name, label))])

    if name in ("mu", "slope", "factor_effect"):
        return lambda points: points @ gradients[name, label]
    if name in ("rho", "slope_std"):
        return correlation if name == "rho" else standardised
    if name == "cell_sigma":
        stratum, effect = next(
            (stratum, effect)
            for cell, stratum in problem.stratum_of_cell[group].items()
            for effect, term in enumerate(design.effects)
            if label == f"{term.parameter}[{design.stratum_names[cell]}]"
        )
        return lambda points: np.linalg.norm(problem.get_root(stratum, points)[:, effect], axis=1)
    if label not in parameters:
        return under_an_order
    mean = problem.places[problem.members[group][0], design.intercepts[parameters.index(label)]]
    return lambda points: _OF_MU_AND_SIGMA[name](points[:, mean], sigma(points, label))


def cell_values(problem: MarginalProblem, factors: Factors, on: str, points: Floats) -> Values:
    levels = [level_at(problem, group, points) for group in range(len(problem.designs))]
    restricted, defined = dict(factors.forest.restricted), factors.forest.defined

    def get_probit(cell: Cell) -> Floats:
        """A free parameter's median has the probit mu, which stays finite at the ceiling."""
        if on == "theta_median" and not any(restricted.get(n, n) in defined for n in cell.copies):
            return normal_value(factors, levels, cell, "mu")
        return np.asarray(cell.link.inverse(normal_value(factors, levels, cell, on)))

    return Values(lambda cell: normal_value(factors, levels, cell, on), get_probit)


def as_quantity(
    problem: MarginalProblem, point: Floats, function: Callable[[Floats], Floats], on: str
) -> Quantity:
    """Any function of points by (point, coordinate), of which `on` is the kind."""
    values = function(with_steps(point))
    gradient = (values[1:] - values[0]) / STEP
    # At the ceiling a gradient can underflow, though the function depends on that coordinate.
    inner = function(with_steps(point.clip(-1, 1)))
    is_used = (gradient != 0) | (inner[1:] != inner[0])
    groups = tuple(g for g, own in enumerate(problem.members) if is_used[problem.places[own]].any())
    kind: Any = _KINDS.get(on, "location") if len(groups) > 1 else "location"
    return Quantity(function, values[0], gradient, groups or (0,), (-np.inf, np.inf), kind)


def quantities_of(
    problem: MarginalProblem, point: Floats, group: int
) -> dict[tuple[str, str], Quantity]:
    """One group's, by (quantity, parameter) as in a Bayesian summary."""
    labels, values = _named(problem, group, with_steps(point))
    gradients = dict(zip(labels, (values[:, 1:] - values[:, :1]) / STEP, strict=True))
    pairs = _correlated_effects(problem.designs[group])
    return {
        (name, label): Quantity(
            _function(problem, group, name, label, gradients),
            estimate,
            gradients[name, label],
            (group,),
            _BOUNDS.get(name, (-np.inf, np.inf)),
            _KINDS.get(name, "location"),
            pairs[label] if name == "rho" else (),
        )
        for (name, label), estimate in zip(labels, values[:, 0], strict=True)
        if not (name == "cell_sigma" and np.isnan(estimate))
    }
