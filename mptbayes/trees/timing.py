"""Give a model's branches distributions, and compile each category's mixture of them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mptbayes import limits
from mptbayes.errors import MPTError, listing, quote, unknown
from mptbayes.expressions import evaluate, parsed
from mptbayes.trees.definitions import Node
from mptbayes.trees.distributions import PROCESS_TIMES, Call
from mptbayes.trees.equations import Factor, Product, is_name
from mptbayes.trees.forest import Forest, with_definitions
from mptbayes.trees.links import Unit
from mptbayes.trees.program import Program


def with_distributions(forest: Forest, calls: Sequence[Call], where: str) -> Forest:
    """`calls` are by branch."""
    definitions = forest.definitions
    taken = {*forest.reported, *dict(forest.restricted), *dict(definitions.nodes)}
    used = dict.fromkeys(name for call in calls for name in parsed(str(call))[1])
    stem = "density"
    while any(name.startswith(stem) for name in {*taken, *used}):
        stem += "_"
    names = {text: f"{stem}{k}" for k, text in enumerate(dict.fromkeys(map(str, calls)), start=1)}
    branches = tuple(
        one._replace(product=Product(one.product.weight, (*one.product.factors, Factor(name))))
        for one, name in zip(forest.branches, (names[str(call)] for call in calls), strict=True)
    )
    nodes = (*definitions.nodes, *(Node(name, text) for text, name in names.items()))
    new = [name for name in used if name not in taken]
    definitions = definitions._replace(nodes=nodes).with_units(new, taken)
    timed = with_definitions(replace(forest, branches=branches), definitions)
    limits.enforce(len(timed.parameters), limits.PARAMETERS, "parameters", where)
    return timed


def refuse_rewritten(forest: Forest, what: str) -> None:
    """These need the branches as they were written."""
    if forest.definitions.distributions:
        raise MPTError(f"{what}: the model's branches have distributions already.")
    if forest.outcomes:
        raise MPTError(f"{what} needs binary nodes. Write {listing(forest.outcomes)} as such.")
    if forest.bounded or forest.conditions.factors:
        raise MPTError(f"Call {what} before for_conditions, and before any order or product.")


def with_process_times(forest: Forest, responses: Mapping[str, object]) -> Forest:
    where = "with_process_times"
    refuse_rewritten(forest, where)
    for category in responses.keys() - set(forest.categories):
        raise unknown("category", category, forest.categories, "responses")
    if responses and (missing := [name for name in forest.categories if name not in responses]):
        raise MPTError(f"responses: name the response of {listing(missing)} too.")
    motors = {name: f"motor_{own}" for name, own in responses.items()}
    if odd := [
        responses[name] for name, own in motors.items() if not is_name(own) or own == "motor_sd"
    ]:
        raise MPTError(f"responses: rename {quote(odd[0])}, with letters, digits and underscores.")
    motors = motors if len(set(motors.values())) > 1 else {}
    calls = []
    for tree, label, (_, factors) in forest.branches:
        limits.enforce(len(factors), limits.TIMED_PROCESSES, "timed processes in a branch", where)
        times = (f"tau_{name}_{'minus' if failed else 'plus'}" for name, failed in factors)
        motor = motors.get(forest.category_of[tree, label], "motor")
        calls.append(Call(PROCESS_TIMES, (motor, "motor_sd", *times)))
    known = {*forest.reported, *dict(forest.restricted), *dict(forest.definitions.nodes)}
    if clashes := known.intersection(name for call in calls for name in call.arguments):
        raise MPTError(f"{where} needs the name {listing(clashes)}. Rename your parameter.")
    return with_distributions(forest, calls, where)


def in_unit(forest: Forest, unit: Unit) -> Forest:
    unordered = forest.unordered and in_unit(forest.unordered, unit)
    return replace(forest, definitions=forest.definitions._replace(unit=unit), unordered=unordered)


class Component(NamedTuple):
    """The branches of a category that share a distribution. The numbers are a program's outputs."""

    category: int
    call: Call
    branches: tuple[Product, ...]
    weight: int
    arguments: tuple[int, ...]


class Outputs:
    """Numbers the outputs of a program, which starts with the categories' probabilities."""

    def __init__(self, forest: Forest) -> None:
        self._forest, self._numbers = forest, dict[tuple[Product, ...], int]()
        self.components = self._components()

    def of(self, products: Sequence[Product]) -> int:
        free = len(self._forest.categories) + len(self._numbers)
        return self._numbers.setdefault(tuple(products), free)

    def of_formula(self, text: str) -> int:
        return self.of([Product(1.0, (Factor(f"({text})"),))])

    def add_component(self, category: int, call: Call, branches: Sequence[Product]) -> Component:
        weight, arguments = self.of(branches), tuple(map(self.of_formula, _checked(call)))
        return Component(category, call, tuple(branches), weight, arguments)

    def program(self) -> Program:
        return self._forest.program_with(list(self._numbers))

    def _components(self) -> list[Component]:
        forest, found = self._forest, dict[tuple[int, Call], list[Product]]()
        calls, places = forest.definitions.distributions, {c: k for k, c in enumerate(forest.cells)}
        for tree, label, product in forest.branches:
            for name, _ in product.factors:
                if product.weight and name in calls:
                    found.setdefault((places[tree, label], calls[name]), []).append(product)
        return [self.add_component(*key, products) for key, products in found.items()]


def _checked(call: Call) -> tuple[str, ...]:
    for place, text in enumerate(call.arguments):
        argument = call.distribution.arguments[call.distribution.argument(place)]
        if not (argument.location or parsed(text)[1] or evaluate(text, float) > 0):
            raise MPTError(f"In {call}, the {argument.name} must be above 0. Leave it free.")
    return call.arguments


def observables(forest: Forest) -> tuple[Program, NDArray[np.intp]]:
    """What infinitely many trials would show: outputs, and beside each a category that shows it.

    Beside its probability, a category shows the weights and arguments of its mixture.
    """
    pairs = [(k, k) for k in range(len(forest.categories))]
    if not (components := (outputs := Outputs(forest)).components):
        return forest.program, np.array(pairs).T
    pairs += [(k, own.category) for own in components for k in (own.weight, *own.arguments)]
    return outputs.program(), np.unique(pairs, axis=0).T
