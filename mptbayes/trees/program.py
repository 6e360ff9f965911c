"""The one compiled form of a model: steps of formulas, products, and weighted sums."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mptbayes.trees.equations import Product
from mptbayes.trees.links import Link
from mptbayes.trees.steps import CONSTANT, ON_ARRAYS, Operations, Steps

type Floats = NDArray[np.float64]

# A probit value that makes a branch certain.
CERTAIN = 40.0


class Program(NamedTuple):
    """Instructions over numbered slots.

    With S parameters, slots 0 to S - 1 hold θ, the next S hold 1 - θ, and slot 2S holds 1.
    Each row of `steps` has an operation of steps.py and its two slots, and fills a new one. Each
    row of `products` multiplies two slots into a new one. Each row of `terms` adds a slot, times
    its entry in `weights`, to a category. Terms are sorted by category.
    """

    n_parameters: int
    n_categories: int
    products: Annotated[NDArray[np.uint32], "product pair"]
    terms: Annotated[NDArray[np.uint32], "term pair"]
    weights: Annotated[Floats, "term"]
    steps: Annotated[NDArray[np.uint32], "step triple"]
    constants: Annotated[Floats, "step"]


def compile_branches(
    branches: Iterable[tuple[int, Product]],
    parameters: Sequence[str],
    n_categories: int,
    formulas: Mapping[str, str] = {},
    links: Mapping[str, Link] = {},
) -> Program:
    """Compile (category index, product) pairs, computing each shared prefix once.

    A factor that is no parameter has an entry in `formulas`, or is a formula itself.
    """
    size, branches, steps = len(parameters), list(branches), Steps(parameters, links)
    position = {name: index for index, name in enumerate(parameters)}
    slots = {
        (name, complement): position[name] + size * complement
        if name in position
        else steps.node(formulas.get(name, name), complement)
        for name, complement in dict.fromkeys(f for _, part in branches for f in part.factors)
    }
    one = 2 * size
    first = one + 1 + len(steps.slots)
    products: dict[tuple[int, int], int] = {}
    terms: dict[tuple[int, int], float] = {}
    for category, (weight, factors) in branches:
        slot = one
        for factor in map(slots.__getitem__, factors):
            pair = (min(slot, factor), max(slot, factor))
            if one not in pair:
                slot = products.setdefault(pair, first + len(products))
            elif slot == one:
                slot = factor
        terms[category, slot] = terms.get((category, slot), 0.0) + weight
    ordered = sorted(terms)
    return Program(
        size,
        n_categories,
        np.array(list(products), dtype=np.uint32).reshape(-1, 2),
        np.array(ordered, dtype=np.uint32).reshape(-1, 2),
        np.array([terms[term] for term in ordered], dtype=float),
        np.array([step[:3] for step in steps.slots], dtype=np.uint32).reshape(-1, 3),
        np.array([step[3] for step in steps.slots], dtype=float),
    )


def merge_equal_categories(program: Program) -> tuple[Program, Floats]:
    """A program for the distinct probabilities, and the matrix that adds up counts for it."""
    sums: dict[int, tuple[tuple[int, float], ...]] = {}
    for (category, slot), weight in zip(
        program.terms.tolist(), program.weights.tolist(), strict=True
    ):
        sums[category] = (*sums.get(category, ()), (slot, weight))
    distinct = {parts: index for index, parts in enumerate(dict.fromkeys(sums.values()))}
    adding = np.zeros((program.n_categories, len(distinct)))
    adding[list(sums), [distinct[parts] for parts in sums.values()]] = 1
    terms = np.array(
        [(index, slot) for parts, index in distinct.items() for slot, _ in parts], dtype=np.uint32
    )
    weights = np.array([weight for parts in distinct for _, weight in parts])
    return program._replace(n_categories=len(distinct), terms=terms, weights=weights), adding


def run(
    program: Program,
    theta: Sequence[Any],
    complement: Sequence[Any],
    one: Any,
    operations: Operations = ON_ARRAYS,
) -> list[Any]:
    """Category probabilities from anything that adds and multiplies: arrays or tensors."""
    slots = [*theta, *complement, one]
    for (kind, a, b), constant in zip(program.steps.tolist(), program.constants, strict=True):
        slots.append(constant * one if kind == CONSTANT else operations[kind](slots[a], slots[b]))
    for left, right in program.products.tolist():
        slots.append(slots[left] * slots[right])
    categories = [0 * one] * program.n_categories
    for (category, slot), weight in zip(program.terms.tolist(), program.weights, strict=True):
        term = slots[slot] if weight == 1 else slots[slot] * weight
        categories[category] = categories[category] + term
    return categories


def probabilities(
    program: Program, theta: NDArray[Any], complement: NDArray[Any] | None = None
) -> NDArray[Any]:
    """Category probabilities. Parameters and categories lie on the last axis."""
    if complement is None:
        complement = 1 - theta
    first, second = (list(np.moveaxis(values, -1, 0)) for values in (theta, complement))
    return np.stack(run(program, first, second, np.ones(theta.shape[:-1])), axis=-1)


def jacobian(program: Program, theta: Floats) -> Floats:
    """Derivatives by (..., category, parameter). A complex step is exact to rounding."""
    step = 1e-30
    shifted = theta[..., None, :] + 1j * step * np.eye(program.n_parameters)
    return np.asarray(np.swapaxes(probabilities(program, shifted).imag, -1, -2) / step)
