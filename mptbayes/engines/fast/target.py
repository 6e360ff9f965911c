"""A posterior in the sampler's coordinates, and the memory in which a chain evaluates it."""

import ctypes
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mptbayes.design.matrices import Design
from mptbayes.engines.fast.compiled.callbacks import callbacks
from mptbayes.engines.fast.compiled.memory import (
    ChainMemory,
    CoefficientPriors,
    CrossedTerm,
    GroupMemory,
    Record,
    Rows,
    Units,
)
from mptbayes.engines.fast.compiled.rows import compiled_rows
from mptbayes.engines.fast.layout import Layout
from mptbayes.engines.fast.units import UnitsTarget, entries
from mptbayes.engines.sampling import Umbrella
from mptbayes.kernel.lanes import WIDTH, LanesType, to_blocks
from mptbayes.kernel.likelihood import scratch_length
from mptbayes.kernel.structs import Indices, Packed, allocate
from mptbayes.trees.program import Floats
from mptbayes.trees.rewriting import Sum


class Owners(NamedTuple):
    """For the coordinates that a group shares, the index of the first such group in its target.

    `locations` is by column of the design. None, or a missing column, means that they are its own.
    """

    locations: Mapping[int, int] = {}
    spreads: int | None = None
    correlations: int | None = None
    items: int | None = None


@dataclass(frozen=True, eq=False)
class GroupTarget:
    """The participants with one population: the `members` of a group, or with None all of it.

    `units` are the participants, and then the levels of each crossed column.

    `shared` names the parameters whose average is the same in all groups of the target. `powers`
    are polynomials, with exponents, that multiply each participant's prior. The likelihood is
    computed in `lanes`.
    """

    design: Design
    units: tuple[UnitsTarget, ...]
    priors: CoefficientPriors
    powers: list[tuple[Sum, float]]
    shared: tuple[str, ...]
    lanes: LanesType
    owners: Owners = field(default_factory=Owners)
    group_index: int = 0
    members: NDArray[np.intp] | None = None

    @property
    def owned_units(self) -> tuple[UnitsTarget, ...]:
        return self.units if self.owners.items is None else self.units[:1]

    def align_with(self, earlier: Sequence[GroupTarget]) -> GroupTarget:
        """Return this group with its owners' parameterisation of the shared coordinates."""
        people, *items = self.units
        if (owner := self.owners.correlations) is not None:
            order = earlier[owner].people.parameterisation.order
            people = replace(people, learned=people.parameterisation._replace(order=order))
        if self.owners.items is not None:
            items = list(earlier[self.owners.items].units[1:])
        return replace(self, units=(people, *items))

    @property
    def people(self) -> UnitsTarget:
        return self.units[0]

    @property
    def explained_by_counts(self) -> bool:
        """Whether each participant's own counts say which effects explain them."""
        return self.design.observed.sufficient and not self.design.crossed

    @cached_property
    def starts(self) -> list[int]:
        """Where in `hyper` each population starts, then the coefficients, and lastly its length."""
        lengths = [*(units.n_population for units in self.units), len(self.design.term_columns)]
        return np.cumsum([0, *lengths]).tolist()

    def intercept_place(self, parameter: str) -> int:
        """Where in `hyper` the coordinate of a parameter's average lies."""
        parameters = self.design.forest.parameters
        return self.get_location_index(self.design.intercepts[parameters.index(parameter)])

    def get_location_index(self, column: int) -> int:
        """Return the index in `hyper` of the mean or coefficient of a column of the design."""
        if column < self.people.size:
            return int(self.people.parameterisation.original[column])
        return self.starts[-2] + column - self.people.size

    @cached_property
    def crossed_places(self) -> list[tuple[int, int]]:
        """For each crossed term, its kind of units and its place among their effects."""
        places = {
            k: (kind, int(self.units[kind].parameterisation.original[position]))
            for kind, terms in enumerate(self.design.crossed_by_column.values(), start=1)
            for position, k in enumerate(terms)
        }
        return [places[k] for k in sorted(places)]

    def levels(self, records: Sequence[Record]) -> list[Floats]:
        """Each crossed term's effects by (draw, level), from the records of all units."""
        return [records[kind].effects[..., s].astype(float) for kind, s in self.crossed_places]

    def shifts(self, coefficients: Floats, levels: Sequence[Floats] = ()) -> Floats:
        """What pilots' records add to effects, by (participant, effect in the sampler's order)."""
        return self.design.shifts(coefficients, levels) @ self.people.to_sampler.T

    @cached_property
    def layout(self) -> Layout:
        return Layout(self.design, self.powers, self.lanes)

    def _find_sweep(self, crossed_index: int) -> tuple[int, float] | None:
        """Return the column whose location a crossed effect's mean trades off against, if any, and
        the weight of that mean.
        """
        design, factor = self.design, self.design.crossed[crossed_index]
        terms, parameter = (*design.effects, *design.terms), factor.term.parameter
        names = [name if term.has_mean else "" for term in terms for name in term.column_names]
        if factor.term.predictors and factor.effect_name in names:
            return names.index(factor.effect_name), 1.0
        if parameter in self.shared or not all(part.is_group for part in factor.term.predictors):
            return None
        intercept = design.intercepts[design.forest.parameters.index(parameter)]
        return intercept, float(design.crossed_values[0, crossed_index])

    @cached_property
    def _crossed(self) -> list[dict[str, Any]]:
        design, layout, found = self.design, self.layout, []
        for k, (kind, effect) in enumerate(self.crossed_places):
            term, (block, place) = design.crossed[k].term, divmod(design.crossed_level[:, k], WIDTH)
            flat = (block * self.units[kind].size + effect) * WIDTH + place
            column, weight = self._find_sweep(k) or (0, 0.0)
            found.append({
                "kind": kind,
                "effect": effect,
                "target": design.forest.parameters.index(term.parameter),
                "swept": weight,
                "intercept": self.get_location_index(column),
                **layout.places(flat),
                "values": layout.by_row(design.crossed_values[:, k]),
            })  # fmt: skip
        return found

    @cached_property
    def rows(self) -> Rows:
        design, people, layout = self.design, self.people, self.layout
        program, by_row = layout.program, layout.by_row
        parameters = np.eye(program.n_parameters)[design.targets(design.effect_columns)]
        return Rows(
            address=compiled_rows(self.lanes).address,
            program=program,
            single_trials=int(not self.powers and design.counts.sum(axis=1).max() <= 1),
            counts=by_row(layout.counts),
            shift_weights=by_row(design.shift_weights),
            to_parameters=entries(parameters.T @ people.to_design),
            to_shifts=entries(people.to_sampler),
            effect_target=design.targets(design.effect_columns),
            loadings=by_row(design.loadings[:, people.parameterisation.order]),
            at_random=to_blocks(getattr(design.observed, "at_random", np.empty(0))),
            term_target=design.targets(design.term_columns),
            term_values=by_row(design.term_values),
            further=design.observed.further(by_row),
        )

    def memory(
        self,
        hyper_index: Indices,
        z_starts: list[int],
        umbrella: Floats,
        draws: int,
        scores: bool,
        earlier: Sequence[GroupMemory],
    ) -> GroupMemory:
        lengths = {
            "one": 1,
            "effect": self.people.size,
            "hyper": len(hyper_index),
            "row": self.rows.counts.shape[1],
            "parameter": self.rows.program.n_parameters,
            "slot": max(
                [
                    scratch_length(self.rows.program) + self.rows.program.n_categories,
                    *(1 + own.room for own in self.rows.further),
                ]
            ),
            "coefficient": len(self.design.term_columns),
            "draw": draws,
            "scored_draw": draws if scores else 0,
        }
        is_swept = [
            np.array([self._find_sweep(index) is not None for index in indices])
            for indices in self.design.crossed_by_column.values()
        ]
        places = zip(self.owned_units, self.starts, z_starts, [None, *is_swept], strict=False)
        units: list[Units] = [
            own.memory(start, z, lengths, swept) for own, start, z, swept in places
        ]
        if self.owners.items is not None:
            units += earlier[self.owners.items].units[1:]
        crossed = (
            CrossedTerm(
                effects=units[term["kind"]].effects.reshape(-1),
                scores=units[term["kind"]].scores.reshape(-1),
                **term,
            )
            for term in self._crossed
        )
        columns = np.r_[self.people.parameterisation.order, self.people.size : umbrella.shape[1]]
        memory: GroupMemory = allocate(
            GroupMemory,
            lengths,
            self.lanes,
            units=tuple(units),
            n_owned_kinds=len(self.owned_units),
            first_coefficient=self.starts[-2],
            hyper_index=hyper_index,
            rows=self.rows,
            crossed=tuple(crossed),
            priors=self.priors,
            umbrella=np.ascontiguousarray(umbrella[:, columns]),
        )
        return memory


@dataclass(frozen=True, eq=False)
class Target:
    """Groups that are sampled together, as when they share the averages of some parameters."""

    groups: tuple[GroupTarget, ...]
    umbrella: Umbrella | None = None

    @cached_property
    def hyper_indices(self) -> list[Indices]:
        """Where each group's `hyper` lies in the position."""
        indices, used = list[Indices](), 0
        for group in self.groups:
            index = np.full(group.starts[-1], -1, dtype=np.int64)
            for column, owner in group.owners.locations.items():
                source = self.groups[owner].get_location_index(column)
                index[group.get_location_index(column)] = indices[owner][source]
            size, (_, spreads, correlations, items) = group.people.size, group.owners
            for other, part in (
                (spreads, slice(size, 2 * size)),
                (correlations, slice(2 * size, group.starts[1])),
                (items, slice(group.starts[1], group.starts[-2])),
            ):
                if other is not None:
                    index[part] = indices[other][part]
            leaders = np.arange(len(index))
            if group.people.sd_leaders is not None:
                spread_indices = size + group.people.parameterisation.original
                leaders[spread_indices] = spread_indices[group.people.sd_leaders]
            is_new = (index < 0) & (leaders == np.arange(len(index)))
            index[is_new] = used + np.arange(is_new.sum())
            index, used = index[leaders], used + int(is_new.sum())
            indices.append(index)
        return indices

    @cached_property
    def n_hyper(self) -> int:
        return int(np.concatenate(self.hyper_indices).max(initial=-1)) + 1

    @cached_property
    def z_starts(self) -> list[list[int]]:
        """Where each group's kinds of units start in the position."""
        starts, used = list[list[int]](), self.n_hyper
        for group in self.groups:
            *owned, used = np.cumsum([used, *(units.n_z for units in group.owned_units)]).tolist()
            borrowed = [] if group.owners.items is None else starts[group.owners.items][1:]
            starts.append(owned + borrowed)
        return starts

    @property
    def n_coordinates(self) -> int:
        return self.n_hyper + sum(own.n_z for group in self.groups for own in group.owned_units)


_BY_ADDRESS = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_uint64, *[ctypes.c_void_p] * 4)
_EVALUATE = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3, ctypes.c_int64)


class Workspace:
    """The memory of one chain. The callbacks receive `packed`."""

    def __init__(
        self,
        target: Target,
        tune: int = 0,
        draws: int = 0,
        thin: int = 1,
        scores: bool = False,
        positions: bool = False,
        jumping: bool = False,
    ) -> None:
        self.target = target
        first = target.groups[0]
        shape = (
            0,
            target.groups[-1].group_index + 1,
            first.people.size + len(first.design.term_columns),
        )
        weights, centre = target.umbrella or (np.zeros(shape), np.zeros(0))
        groups: list[GroupMemory] = []
        group_indices = [group.group_index for group in target.groups]
        for index, group in enumerate(target.groups):
            # The strata of a group have the same locations, which the umbrella counts once.
            is_first = group_indices.index(group.group_index) == index
            umbrella = is_first * weights[:, group.group_index]
            starts = target.hyper_indices[index], target.z_starts[index]
            groups.append(group.memory(*starts, umbrella, draws, scores, groups))
        self.memory: ChainMemory = allocate(
            ChainMemory,
            {
                "one": 1,
                "kept_draw": draws if positions else 1,
                "coordinate": target.n_coordinates,
                "jumping_coordinate": target.n_coordinates * jumping,
            },
            evaluate=callbacks().evaluate.address,
            n_hyper=target.n_hyper,
            tune=tune,
            thin=thin,
            umbrella_centre=np.array(centre, dtype=float),
            groups=tuple(groups),
        )
        self.packed = Packed(self.memory, first.lanes)

    def log_density(self, position: Floats) -> tuple[float, Floats]:
        """The log density, up to a constant, and its gradient."""
        return float(self.log_densities(position[None])[0]), self.memory.gradient.copy()

    def find_effects(self, position: Floats) -> None:
        """Only fill in the populations and their effects."""
        assert position.shape == self.memory.gradient.shape and position.flags.c_contiguous
        arrays = self.packed.table, position, self.memory.gradient
        _EVALUATE(self.memory.evaluate)(*(array.ctypes.data for array in arrays), 0)

    def place(
        self, position: Floats, group: int, kind: int, effects: Floats, max_z: float = np.inf
    ) -> None:
        """Change the z in `position` so that these units have `effects`, in the sampler's order,
        as far as z up to `max_z` in size allow.
        """
        self.find_effects(position)
        units, memory = self.target.groups[group].units[kind], self.memory.groups[group].units[kind]
        z = position[memory.z_start :][: units.n_z].reshape(units.n_blocks, units.size, WIDTH)
        block, lane = np.divmod(np.arange(units.count), WIDTH)
        z[block, :, lane] = units.whitened(effects, memory).clip(-max_z, max_z)

    def log_densities(
        self, rows: Floats, after_each: Callable[[int], object] | None = None
    ) -> Floats:
        rows, values = np.ascontiguousarray(rows, dtype=float), np.empty(len(rows))
        assert rows.shape[1:] == self.memory.gradient.shape
        call, size = _BY_ADDRESS(callbacks().log_density.address), rows.shape[1]
        arrays = rows, self.memory.gradient, values, self.packed.table
        first, gradient, result, table = (array.ctypes.data for array in arrays)
        for k in range(len(rows)):
            if call(size, first + 8 * size * k, gradient, result + 8 * k, table):
                values[k] = -np.inf
            elif after_each:
                after_each(k)
        return values
