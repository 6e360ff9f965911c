"""Averages of polynomials over a population: categories' probabilities and derived parameters."""

from collections import Counter
from collections.abc import Callable
from functools import cache

import numpy as np
from scipy import special

from mptbayes.populations.moments import matrix_root
from mptbayes.trees.equations import Factor
from mptbayes.trees.forest import Branch, Forest
from mptbayes.trees.program import Floats, compile_branches, probabilities
from mptbayes.trees.rewriting import times

# For smooth integrands the trapezoid rule converges geometrically.
_GRID = np.linspace(-8, 8, 641)
_GRID_WEIGHTS = np.exp(-(_GRID**2) / 2) / np.exp(-(_GRID**2) / 2).sum()
_POINTS, _POPULATIONS_AT_ONCE = 1024, 250

# E[θ^a (1 - θ)^b] of one parameter, from (parameter, a, b).
type Moment = Callable[[int, int, int], Floats]


@cache
def normal_points(size: int, count: int, seed: int = 0) -> Floats:
    """Evenly spread standard normal points, in mirrored pairs."""
    from scipy.stats import qmc

    half = special.ndtri(
        qmc.Sobol(size, rng=np.random.default_rng(seed)).random(count // 2).clip(1e-12, 1 - 1e-12)
    )
    return np.concatenate([half, -half])


def _independent(forest: Forest, moment: Moment, leading: tuple[int, ...]) -> Floats:
    forest.require_polynomial("The average over a population")
    cells, known = np.zeros((*leading, len(forest.cells))), cache(moment)
    for tree, label, (weight, factors) in forest.branches:
        powers, value = Counter(factors), weight * np.ones(leading)
        for name in {factor.parameter for factor in factors}:
            successes, failures = powers[Factor(name)], powers[Factor(name, True)]
            value = value * known(forest.parameters.index(name), successes, failures)
        cells[..., forest.cells.index((tree, label))] += value
    return cells


def trait_expectation(
    forest: Forest, mu: Floats, sigma: Floats, rho: Floats, points: int
) -> Floats:
    """By (..., category): exact without correlations, plus their effect by quasi-Monte Carlo."""

    def moment(s: int, a: int, b: int) -> Floats:
        eta = mu[..., s, None] + sigma[..., s, None] * _GRID
        return np.asarray((special.ndtr(eta) ** a * special.ndtr(-eta) ** b) @ _GRID_WEIGHTS)

    cells, size = _independent(forest, moment, mu.shape[:-1]), mu.shape[-1]
    for k in np.ndindex(mu.shape[:-1]):
        if (rho[k] != np.eye(size)).any():
            z = normal_points(size, points)
            theta = special.ndtr(mu[k] + sigma[k] * np.array([z @ matrix_root(rho[k]), z]))
            with_rho, without = probabilities(forest.program, theta).mean(axis=1)
            cells[k] += with_rho - without
    return cells.clip(0)


def beta_expectation(forest: Forest, mean: Floats, sd: Floats) -> Floats:
    """By (..., category), exactly. An SD may be 0."""
    dispersion = sd**2 / np.where(sd > 0, mean * (1 - mean) - sd**2, 1)

    def moment(s: int, a: int, b: int) -> Floats:
        steps, own = dispersion[..., s, None] * np.arange(a + b), mean[..., s, None]
        rising = np.append(own + steps[..., :a], 1 - own + steps[..., :b], axis=-1)
        return np.asarray((rising / (1 + steps)).prod(axis=-1))

    return _independent(forest, moment, mean.shape[:-1])


def trait_derived(forest: Forest, centre: Floats, root: Floats) -> Floats:
    """Median, mean and SD by (these three, ..., parameter of `forest.bounded`).

    Probit values are centre + root·z, with `root` by (..., free parameter, effect).
    """
    parts = [(k, part) for k, bounded in enumerate(forest.bounded) for part in bounded.value]
    names = list(dict.fromkeys(factor.parameter for _, part in parts for factor in part.factors))
    program = compile_branches(parts, names, len(forest.bounded))
    involved = [forest.parameters.index(name) for name in names]
    centres = centre.reshape(-1, 1, centre.shape[-1])[..., involved]
    roots = root.reshape(len(centres), *root.shape[-2:])[:, involved].swapaxes(1, 2)
    z, found = normal_points(root.shape[-1], _POINTS), []
    for start in range(0, len(centres), _POPULATIONS_AT_ONCE):
        batch = slice(start, start + _POPULATIONS_AT_ONCE)
        values = probabilities(program, special.ndtr(centres[batch] + z @ roots[batch])).swapaxes(
            1, 2
        )
        # The middle sixteenth gives a median that is smooth in the population's parameters.
        middle = np.sort(values)[..., 15 * _POINTS // 32 : 17 * _POINTS // 32]
        found.append([middle.mean(axis=-1), values.mean(axis=-1), values.std(axis=-1)])
    return np.concatenate(found, axis=1).reshape(3, *centre.shape[:-1], -1)


def beta_derived(forest: Forest, mean: Floats, sd: Floats) -> Floats:
    """Mean and SD by (these two, ..., parameter of `forest.bounded`), from the free ones'."""
    branches = tuple(
        Branch(name, power, part)
        for name, value, _ in forest.bounded
        for power, parts in (("first", value), ("second", times(value, value)))
        for part in parts
    )
    moments = beta_expectation(Forest(branches, forest.parameters), mean, sd)
    first, second = np.moveaxis(moments.reshape(*mean.shape[:-1], -1, 2), -1, 0)
    return np.array([first, np.sqrt((second - first**2).clip(0))])
