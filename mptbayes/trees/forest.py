"""The trees of one model, as a checked, immutable record."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mptbayes.errors import MPTError, listing, quote, unknown
from mptbayes.expressions import parsed
from mptbayes.trees.definitions import Definitions, Role
from mptbayes.trees.equations import Factor, Product, outcomes_in
from mptbayes.trees.links import PROBIT, Link, link_of
from mptbayes.trees.program import Floats, Program, compile_branches, probabilities
from mptbayes.trees.sparsity import Arrowhead, arrowhead
from mptbayes.trees.splits import Splits, splits_of

_UNDEFINED = Definitions()


class Branch(NamedTuple):
    tree: str
    label: str
    product: Product


# A parameter or a constant, and a pair of them with the smaller first.
type Side = str | float
type Order = tuple[Side, Side]


class Bounded(NamedTuple):
    """A parameter that an order or a product defines: it and its complement, in free parameters."""

    name: str
    value: tuple[Product, ...]
    complement: tuple[Product, ...]


class Copy(NamedTuple):
    """The parameter `name` is `original` at these (factor, level) pairs."""

    name: str
    original: str
    levels: tuple[tuple[str, str], ...]


class Conditions(NamedTuple):
    """How `for_conditions` made a model. Restrictions may since have tied or fixed some copies."""

    factors: tuple[tuple[str, tuple[str, ...]], ...] = ()
    copies: tuple[Copy, ...] = ()
    shared_trees: tuple[str, ...] = ()

    def of(self, original: str) -> list[Copy]:
        return [copy for copy in self.copies if copy.original == original]

    @property
    def originals(self) -> list[str]:
        return list(dict.fromkeys(copy.original for copy in self.copies))


# A value for each column that a tree uses.
type Setting = tuple[tuple[str, float], ...]


class Settings(NamedTuple):
    """Each tree of a model is one of the `original`'s, at a setting of its columns."""

    original: Forest
    trees: tuple[tuple[str, Setting], ...]


class Binning(NamedTuple):
    """How `bin_times` made a model. `factors` are the branch factors that select a trial's bin.

    Without `common_bounds`, each participant has their own bounds between the bins.
    """

    bin_count: int
    common_bounds: bool
    factors: tuple[str, ...]

    def with_factors(self, factors: Iterable[str]) -> Binning:
        return self._replace(factors=tuple(sorted(set(factors))))


class OutcomeBounds(NamedTuple):
    """Trials were kept only if their outcome lay between these bounds. None is no bound."""

    lower: float | None = None
    upper: float | None = None

    @property
    def is_truncated(self) -> bool:
        return self.lower is not None or self.upper is not None

    @property
    def limits(self) -> tuple[float, float]:
        """With infinity for a missing bound."""
        lower, upper = self
        return -math.inf if lower is None else lower, math.inf if upper is None else upper


_UNBOUNDED = OutcomeBounds()


@dataclass(frozen=True)
class Forest:
    """Branches over the free parameters, and what became of the restricted ones.

    With `orders` or nodes of several outcomes, `unordered` is the model as it was written.
    observations/contaminants.py makes a model `contaminated`. `outcome_bounds` are those of the
    data, once a model with distributions has met them.
    """

    branches: tuple[Branch, ...]
    parameters: tuple[str, ...]
    restricted: tuple[tuple[str, str | float], ...] = ()
    bounded: tuple[Bounded, ...] = ()
    orders: tuple[Order, ...] = ()
    unordered: Forest | None = None
    conditions: Conditions = Conditions()
    definitions: Definitions = _UNDEFINED
    contaminated: bool = False
    settings: Settings | None = field(default=None, compare=False)
    binning: Binning | None = None
    outcome_bounds: OutcomeBounds = _UNBOUNDED

    @cached_property
    def trees(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(branch.tree for branch in self.branches))

    @cached_property
    def cells(self) -> tuple[tuple[str, str], ...]:
        """(tree, label) of each category, tree by tree, in order of first appearance."""
        rank = {tree: index for index, tree in enumerate(self.trees)}
        cells = dict.fromkeys((branch.tree, branch.label) for branch in self.branches)
        return tuple(sorted(cells, key=lambda cell: rank[cell[0]]))

    @cached_property
    def categories(self) -> tuple[str, ...]:
        """Unique names: a label that several trees use becomes tree_label."""
        uses = Counter(label for _, label in self.cells)
        return tuple(f"{tree}_{label}" if uses[label] > 1 else label for tree, label in self.cells)

    @cached_property
    def category_of(self) -> dict[tuple[str, str], str]:
        return dict(zip(self.cells, self.categories, strict=True))

    @cached_property
    def tree_of_category(self) -> NDArray[np.intp]:
        rank = {tree: index for index, tree in enumerate(self.trees)}
        return np.array([rank[tree] for tree, _ in self.cells], dtype=np.intp)

    @cached_property
    def tree_slices(self) -> tuple[slice, ...]:
        ends = np.cumsum(np.bincount(self.tree_of_category)).tolist()
        return tuple(slice(start, end) for start, end in zip([0, *ends], ends, strict=False))

    @cached_property
    def program(self) -> Program:
        return self.program_with(())

    @cached_property
    def arrowhead(self) -> Arrowhead:
        return arrowhead(self.program)

    def program_with(self, polynomials: Sequence[Sequence[Product]]) -> Program:
        """The categories' probabilities, then these further outputs."""
        index = {cell: position for position, cell in enumerate(self.cells)}
        parts = [(index[b.tree, b.label], b.product) for b in self.branches if b.product.weight]
        parts += [(k, part) for k, own in enumerate(polynomials, len(index)) for part in own]
        nodes, _, columns, _ = self.definitions
        if columns:
            raise MPTError(
                f"The model uses the column {listing(columns)}, whose values are not known here."
                " Fit it to data, or simulate them with columns=."
            )
        size = len(index) + len(polynomials)
        return compile_branches(parts, self.parameters, size, dict(nodes), self.definitions.scales)

    def require_counts(self, what: str, remedy: str = "") -> None:
        if self.definitions.distributions:
            raise MPTError(
                f"{what} is for models of counts, and this one's branches have distributions."
                f" {remedy}".strip()
            )

    def require_polynomial(self, what: str, remedy: str = "") -> None:
        self.require_counts(what, remedy)
        if self.in_formulas:
            raise MPTError(
                f"{what} needs a model whose nodes are parameters or constants, and this one has"
                f" formulas of {listing(self.in_formulas)}. {remedy}".strip()
            )

    @cached_property
    def in_formulas(self) -> tuple[str, ...]:
        names = {name for _, text in self.definitions.nodes for name in parsed(text)[1]}
        return tuple(name for name in self.parameters if name in names)

    @cached_property
    def in_probabilities(self) -> frozenset[str]:
        """The parameters but those that only distributions have."""
        formulas = tuple(n for n in self.definitions.nodes if n.name in self.definitions.formulas)
        return frozenset(parameters_of(self.branches, self.definitions._replace(nodes=formulas)))

    @cached_property
    def roles(self) -> dict[str, Role]:
        """Of the parameters that are terms of a distribution's arguments."""
        return self.definitions.roles(set(self.parameters) - self.definitions.scales.keys())

    def typical(self, name: str) -> float:
        """The probit value at which a parameter's default prior has its median."""
        if (role := self.roles.get(name)) is None:
            return 0.0
        link = link_of(dict(self.definitions.links)[name])
        value = role.argument.typical if role.leads else 0.1 * (link.scale == "log")
        return round(float(link.inverse(value)), 1)

    @cached_property
    def remainders(self) -> tuple[str, ...]:
        """The factors such as (1-a-b), which only a model as it was written has."""
        names = (factor.parameter for branch in self.branches for factor in branch.product.factors)
        return tuple(filter(outcomes_in, dict.fromkeys(names)))

    @cached_property
    def in_remainders(self) -> tuple[str, ...]:
        names = {name for remainder in self.remainders for name in outcomes_in(remainder)}
        return tuple(name for name in self.parameters if name in names)

    @property
    def outcomes(self) -> tuple[str, ...]:
        """The named outcomes of nodes that have three or more."""
        return self.unordered.in_remainders if self.unordered else ()

    @cached_property
    def alone(self) -> dict[str, str]:
        """Each outcome's free parameter, which leads all of its products."""
        own = (one for one in self.bounded if one.name in self.outcomes)
        return {one.name: one.value[0].factors[0].parameter for one in own}

    @property
    def restricting(self) -> tuple[Bounded, ...]:
        """Those of `bounded` that narrow the model: all but outcomes."""
        return tuple(one for one in self.bounded if one.name not in self.outcomes)

    @property
    def ratios(self) -> tuple[str, ...]:
        """The free parameters that orders brought in, such as `a_ratio`."""
        return tuple(name for name in self.auxiliary if name not in self.alone.values())

    def link(self, name: str) -> Link:
        links = dict(self.definitions.links)
        kind = links.get(name) or links.get(str(dict(self.restricted).get(name)))
        return link_of(kind, self.definitions.unit) if kind else PROBIT

    @cached_property
    def linked(self) -> dict[int, Link]:
        """By place, the free parameters that are no probabilities."""
        links = self.definitions.scales
        return {k: links[name] for k, name in enumerate(self.parameters) if name in links}

    def shown(self, theta: Floats) -> Floats:
        """From θ to the parameters' own scales. The last axis starts with the free parameters."""
        values = theta.copy() if self.linked else theta
        for k, link in self.linked.items():
            values[..., k] = link.from_theta(theta[..., k])
        return values

    def reported_at(self, eta: Floats) -> Floats:
        """The values of `reported` on their own scales, from the free parameters' probit values."""
        theta = PROBIT.value(eta)
        values = probabilities(self.report_program, theta) if self.bounded else theta
        for k, link in self.linked.items():
            values[..., k] = link.value(eta[..., k])
        return np.asarray(values)

    @cached_property
    def defined(self) -> tuple[str, ...]:
        """The parameters that follow from the free ones, by an order or a product."""
        return tuple(bounded.name for bounded in self.bounded)

    @cached_property
    def reported(self) -> tuple[str, ...]:
        return self.parameters + self.defined

    @property
    def named(self) -> tuple[str, ...]:
        """Those of `reported` that the user wrote, in the order to show them."""
        return (self.unordered or self).reported

    @cached_property
    def participant_relative(self) -> tuple[str, ...]:
        """Those of `reported` that refer to each participant's own bounds between time bins.

        They can be compared within a participant, but not between participants. Equated names and
        the originals of copies are not listed: resolve them first.
        """
        if self.settings:
            return self.settings.original.participant_relative
        if self.binning is None or self.binning.common_bounds:
            return ()
        bin_factors = Product(1.0, tuple(map(Factor, self.binning.factors)))
        names = set(parameters_of([Branch("", "", bin_factors)], self.definitions))
        for name, products, _ in self.bounded:
            if any(factor.parameter in names for part in products for factor in part.factors):
                names.add(name)
        return tuple(name for name in self.reported if name in names)

    @cached_property
    def splits(self) -> Splits:
        return splits_of(self.definitions)

    @property
    def determined(self) -> tuple[str, ...]:
        """Those of `named` that results show."""
        return tuple(name for name in self.named if name not in self.splits.direction)

    @property
    def auxiliary(self) -> tuple[str, ...]:
        """The free parameters that the user did not write."""
        return tuple(name for name in self.parameters if name not in self.named)

    @cached_property
    def report_program(self) -> Program:
        """A program whose outputs are the values of `reported`."""
        values = [(Product(1.0, (Factor(name),)),) for name in self.parameters]
        parts = enumerate([*values, *(bounded.value for bounded in self.bounded)])
        pairs = [(index, product) for index, products in parts for product in products]
        return compile_branches(pairs, self.parameters, len(self.reported))

    @cached_property
    def impossible(self) -> NDArray[np.bool_]:
        """Categories that have probability 0 whatever the free parameters are."""
        possible = {branch[:2] for branch in self.branches if branch.product.weight}
        return np.array([cell not in possible for cell in self.cells])

    def trees_with(self, parameters: Iterable[str]) -> NDArray[np.bool_]:
        names = set(parameters)
        using = {
            b.tree
            for b in self.branches
            if names.intersection(parameters_of([b], self.definitions))
        }
        return np.array([tree in using for tree in self.trees])

    def tree_totals[T: np.generic](self, values: NDArray[T]) -> NDArray[T]:
        """Sum the last axis, categories, within each tree."""
        return np.add.reduceat(values, [part.start for part in self.tree_slices], axis=-1)

    def cell_trials(self, counts: NDArray[Any]) -> NDArray[Any]:
        """For each category, the trials in its tree."""
        return self.tree_totals(counts)[..., self.tree_of_category]

    def if_alike(self, counts: NDArray[Any]) -> Floats:
        """The counts to expect, by (row, category), if all rows had the same probabilities."""
        trials = self.cell_trials(counts)
        return np.asarray(trials * counts.sum(axis=0) / np.maximum(trials.sum(axis=0), 1))

    def saturated(self, counts: NDArray[Any]) -> Floats:
        """Σ n ln p with the observed proportions for p."""
        trials = self.cell_trials(counts)
        shares = np.divide(counts, trials, out=np.ones(counts.shape), where=counts > 0)
        return np.asarray((counts * np.log(shares)).sum(axis=-1))

    def generic_points(self, count: int) -> Floats:
        """Fixed, unremarkable parameter values at which to test a polynomial identity."""
        return np.random.default_rng(0).uniform(0.25, 0.75, (count, len(self.parameters)))

    def resolve(self, name: str, where: str = "") -> str:
        """The free parameter that a name selects, through any equalities."""
        target = dict(self.restricted).get(name, name)
        if not isinstance(target, str):
            start = f"{where}: the" if where else "The"
            raise MPTError(
                f"{start} parameter {quote(name)} is fixed at {target:g}. "
                "Leave it out here, or drop the restriction."
            )
        if target in self.defined:
            raise MPTError(
                f"{where or 'Here'}: {quote(name)} follows from an order, a product or a node with"
                " several outcomes, and is no longer a free parameter. Use one of"
                f" {listing(self.parameters)}."
            )
        if text := dict(self.definitions.nodes).get(target):
            raise MPTError(
                f"{where or 'Here'}: {quote(name)} is defined as {text}, and is no longer a free"
                f" parameter. Use one of {listing(self.parameters)}."
            )
        if target not in self.parameters:
            raise unknown("parameter", name, self.parameters, where)
        return target

    def value_of(self, name: str, theta: Floats) -> Floats:
        """Any parameter on its own scale, free or restricted, from θ on the last axis."""
        target = dict(self.restricted).get(name, name)
        if not isinstance(target, str):
            return np.full(theta.shape[:-1], target)
        if target not in self.reported:
            raise unknown("parameter", name, self.reported)
        values = theta if target in self.parameters else probabilities(self.report_program, theta)
        return np.asarray(self.link(target).from_theta(values[..., self.reported.index(target)]))

    def by_parameter[T](self, values: Mapping[str, T], where: str) -> dict[str, T]:
        """Key values by free parameter; equated names must agree."""
        resolved: dict[str, T] = {}
        for name, value in values.items():
            target = self.resolve(name, where)
            if target in resolved and resolved[target] != value:
                raise MPTError(
                    f"{where}: {quote(name)} and {quote(target)} are one parameter but have "
                    "different values. Give one of them."
                )
            resolved[target] = value
        return resolved

    def for_all_parameters[T](self, values: Mapping[str, T], where: str) -> list[T]:
        resolved = self.by_parameter(values, where)
        if missing := [name for name in self.parameters if name not in resolved]:
            raise MPTError(f"{where}: no value for {listing(missing)}. Give one for each.")
        return [resolved[name] for name in self.parameters]


def parameters_of(
    branches: Iterable[Branch], definitions: Definitions = _UNDEFINED
) -> tuple[str, ...]:
    """In order of first appearance, also inside formulas and remainders, then distributions."""
    texts, names = dict(definitions.nodes), list[Any]()
    factors = dict.fromkeys(f.parameter for b in branches for f in b.product.factors)
    for name in sorted(factors, key=definitions.distributions.__contains__):
        names += parsed(texts[name])[1] if name in texts else outcomes_in(name) or [name]
    kept = (name for name in names if isinstance(name, str) and name not in definitions.columns)
    return tuple(dict.fromkeys(kept))


def with_definitions(forest: Forest, definitions: Definitions) -> Forest:
    parameters = parameters_of(forest.branches, definitions)
    return replace(forest, parameters=parameters, definitions=definitions)
