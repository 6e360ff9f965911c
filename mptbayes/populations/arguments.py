"""Check what users write to describe a population."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from mptbayes.errors import MPTError, quote, unknown

type Values = Mapping[str, float]
type Correlations = Mapping[tuple[str, str], float] | None
type Vector = tuple[float, ...]


def _numbers(values: object, name: str, low: float, high: float) -> dict[Any, float]:
    if not isinstance(values, Mapping):
        raise MPTError(f"{name} must be a dictionary, not {quote(values)}.")
    for key, value in values.items():
        if not isinstance(value, Real) or not low <= float(value) <= high:
            raise MPTError(
                f"{name}: {quote(key)} must be a number from {low:g} to {high:g}, not {value!r}."
            )
    return {key: float(value) for key, value in values.items()}


def probabilities(values: Values, name: str, low: float = 0, high: float = 1) -> dict[str, float]:
    if not (checked := _numbers(values, name, low, high)):
        raise MPTError(f"{name} is empty. Give a value for each parameter.")
    return checked


def spreads(values: Values | float, names: tuple[str, ...], what: str) -> Vector:
    given = _numbers(
        dict.fromkeys(names, values) if isinstance(values, Real) else values, what, 0, 1e6
    )
    for name in given.keys() - set(names):
        raise unknown("parameter", name, names, what)
    return tuple(given.get(name, 0.0) for name in names)


def moments(mean: Values, sd: Values | float) -> tuple[tuple[str, ...], Vector, Vector]:
    means = probabilities(mean, "mean")
    sds = spreads(sd, tuple(means), "sd")
    for (name, centre), spread in zip(means.items(), sds, strict=True):
        if spread and spread**2 >= centre * (1 - centre) * (1 - 1e-9):
            raise MPTError(
                f"No population of probabilities with mean {centre:g} has the SD {spread:g} "
                f"(parameter {quote(name)}). It must be 0, or below √(mean (1 - mean)) = "
                f"{np.sqrt(centre * (1 - centre)):.4g}."
            )
    return tuple(means), tuple(means.values()), sds


def correlations(rho: Correlations, names: tuple[str, ...]) -> tuple[Vector, ...]:
    matrix, given = np.eye(len(names)), _numbers({} if rho is None else rho, "rho", -1, 1)
    for pair, value in given.items():
        if (
            not isinstance(pair, tuple)
            or len(set(pair)) != 2
            or given.get(pair[::-1], value) != value
        ):
            raise MPTError(
                f"rho: {quote(pair)} must be a pair of two parameters, given once, like ('c', 'r')."
            )
        for name in set(pair) - set(names):
            raise unknown("parameter", name, names, "rho")
        first, second = map(names.index, pair)
        matrix[first, second] = matrix[second, first] = value
    if (smallest := np.linalg.eigvalsh(matrix)[0]) < -1e-9:
        raise MPTError(
            f"rho: no population has all these correlations at once (the matrix has the eigenvalue "
            f"{smallest:.3g}). Move some towards 0, or set the pairs that were left out."
        )
    return tuple(map(tuple, matrix.tolist()))
