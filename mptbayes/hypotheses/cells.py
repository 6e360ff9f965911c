"""Cells such as `D[young, deep]`, alike for groups, formulas and copies of the trees."""

import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr

from mptbayes.data.identity import as_names
from mptbayes.data.sample import GroupColumns, Sample
from mptbayes.design.matrices import Design
from mptbayes.design.predictors import Term
from mptbayes.errors import MPTError, listing, quote, unknown
from mptbayes.expressions import QUOTED, evaluate, names_in
from mptbayes.formats.table import distinct_labels, label, to_float
from mptbayes.trees.copying import UNNAMED
from mptbayes.trees.forest import Copy, Forest
from mptbayes.trees.links import PROBIT, Link
from mptbayes.trees.program import Floats

# A level for each factor, and a number for each continuous predictor.
type Setting = Mapping[str, str | float]

_PART = rf"""\s*(?:{QUOTED}|`[^`]*`|[^,="'`]*?)\s*"""
_ENTRY = re.compile(rf"(?:({_PART})==?)?({_PART})(?:,|$)")


class Cell(NamedTuple):
    """A parameter, averaged over these `copies` and `groups`, with predictors at `setting`.

    If it `is_total`, each of the `copies` is a sum of process times.
    """

    copies: tuple[str, ...]
    groups: tuple[int, ...]
    setting: tuple[tuple[str, str | float], ...] = ()
    link: Link = PROBIT
    is_total: bool = False

    @property
    def single(self) -> bool:
        """Whether it is one of the model's own parameters, in one group."""
        return len(self.copies) == len(self.groups) == 1 and not (self.setting or self.is_total)

    def averaged(self, probability: Callable[[int, str], Floats]) -> Floats:
        """On the link's scale, of a function of group and copy."""
        parts = [probability(group, name) for group in self.groups for name in self.copies]
        if len(parts) == 1:
            return parts[0]
        return np.asarray(self.link.value(np.mean([*map(self.link.inverse, parts)], axis=0)))


class Values:
    """Each cell's value, by draw or by point.

    `probit` is the same on the scale of the cell's link, which `of_probit` may give more exactly.
    A total of process times follows from its parts, unless the functions `has_totals` themselves.
    """

    def __init__(
        self,
        of: Callable[[Cell], Floats],
        of_probit: Callable[[Cell], Floats] | None = None,
        has_totals: bool = False,
    ) -> None:
        def get_value(cell: Cell) -> Floats:
            return self._compute_total(cell) if cell.is_total and not has_totals else of(cell)

        def get_probit(cell: Cell) -> Floats:
            if of_probit is None or (cell.is_total and not has_totals):
                return np.asarray(cell.link.inverse(self.of(cell)))
            return of_probit(cell)

        self.of, self.probit = _remembered(get_value), _remembered(get_probit)

    def _compute_total(self, cell: Cell) -> Floats:
        def add_parts(group: int, text: str) -> Floats:
            part = cell._replace(groups=(group,), is_total=False)
            return np.asarray(evaluate(text, lambda name: self.of(part._replace(copies=(name,)))))

        return cell.averaged(add_parts)


def value_of(cell: Cell, values: Values) -> Floats:
    return values.of(cell)


def _remembered(function: Callable[[Cell], Floats]) -> Callable[[Cell], Floats]:
    known: dict[Cell, Floats] = {}
    return lambda cell: known[cell] if cell in known else known.setdefault(cell, function(cell))


def _find_matching(candidates: Sequence[Mapping[str, str]], setting: Setting) -> list[int]:
    """Return the indices of the combinations of levels that `setting` does not contradict."""
    return [
        index
        for index, levels in enumerate(candidates)
        if all(setting.get(factor, level) == level for factor, level in levels.items())
    ]


@dataclass(frozen=True, eq=False)
class Factors:
    """All that divides a fit into cells. `design` gives each group's columns.

    `group_levels` has each group's level in each column of `group=`.
    `conditions` has the forest's factors, by the names that the data give them. `summed` are the
    within-participant columns that play no part.
    """

    design: Design
    group_levels: tuple[Mapping[str, str], ...]
    groups: tuple[str | None, ...]
    shared: tuple[str, ...] = ()
    conditions: tuple[str, ...] = ()
    summed: tuple[str, ...] = ()

    @classmethod
    def of(
        cls, sample: Sample, design: Design, group: GroupColumns, shared: tuple[str, ...]
    ) -> Self:
        spare = {
            name: {text.casefold() for text in distinct_labels(sample.others[name].to_numpy())[1]}
            for name in sample.within
            if name not in design.predictors
        }
        conditions = []
        for factor, levels in sample.forest.conditions.factors:
            spellings = [{text.casefold(), label(to_float(text)) or text} for text in levels]
            fitting = (name for name, own in spare.items() if all(own & s for s in spellings))
            conditions.append(next(fitting, factor) if factor.startswith(UNNAMED) else factor)
            spare.pop(conditions[-1], None)
        columns = as_names(group)
        crossing = itertools.product(*(map(str, sample.groups(name)) for name in columns))
        group_levels = tuple(dict(zip(columns, levels, strict=True)) for levels in crossing)
        groups = tuple(sample.groups(group))
        return cls(design, group_levels, groups, shared, (*conditions,), (*spare,))

    @property
    def group_columns(self) -> tuple[str, ...]:
        return tuple(self.group_levels[0])

    @property
    def forest(self) -> Forest:
        return self.design.forest

    @cached_property
    def levels(self) -> dict[str, tuple[str, ...]]:
        """By factor. A continuous predictor has none."""
        groups = {
            column: tuple(dict.fromkeys(levels[column] for levels in self.group_levels))
            for column in self.group_columns
        }
        copied = zip(self.conditions, self.forest.conditions.factors, strict=True)
        predictors = {name: part.levels for name, part in self.design.predictors.items()}
        return groups | predictors | {name: levels for name, (_, levels) in copied}

    @property
    def between(self) -> list[str]:
        predictors = [name for name, part in self.design.predictors.items() if part.between]
        return [*self.group_columns, *predictors]

    @cached_property
    def _copies(self) -> list[Copy]:
        """The model's copies, then each total of process times as a copy of its original's."""
        copies = {copy.name: copy for copy in self.forest.conditions.copies}
        totals = []
        for text in self.forest.splits.totals:
            parts = [copies[name] for name in names_in(text) if name in copies]
            levels = tuple(dict.fromkeys(level for part in parts for level in part.levels))
            original = text
            for part in parts:
                original = re.sub(
                    rf"(?<![\w.]){re.escape(part.name)}(?![\w.])", part.original, original
                )
            totals += [Copy(text, original, levels)] if parts else []
        return [*copies.values(), *totals]

    def get_original(self, name: str) -> str:
        """Return the parameter, or the total of process times, of which this may be a copy."""
        return next((copy.original for copy in self._copies if copy.name == name), name)

    @cached_property
    def parameters(self) -> list[str]:
        """The user's, with the original in place of its copies, then the totals of times."""
        names = (*self.forest.determined, *self.forest.splits.totals)
        return list(dict.fromkeys(map(self.get_original, names)))

    def _get_targets(self, cell: Cell) -> set[str | float]:
        """Return the parameters that the cell averages or adds, or what they are restricted to."""
        names = [
            name for text in cell.copies for name in (names_in(text) if cell.is_total else [text])
        ]
        aliases = dict(self.forest.restricted)
        return {aliases.get(name, name) for name in names}

    def is_derived(self, cell: Cell) -> bool:
        """Whether the cell's probit value is no linear function of the free locations."""
        return cell.is_total or not self._get_targets(cell).isdisjoint(self.forest.defined)

    def is_participant_relative(self, cell: Cell) -> bool:
        """Whether the cell refers to each participant's own bounds between time bins."""
        return not self._get_targets(cell).isdisjoint(self.forest.participant_relative)

    def get_prior_levels(self, name: str) -> Sequence[str | float]:
        """Return a factor's levels, or a predictor's values one SD above and below its mean."""
        if levels := self.levels[name]:
            return levels
        predictor = self.design.predictors[name]
        return predictor.centre + predictor.scale, predictor.centre - predictor.scale

    def factor(self, name: str, where: str = "") -> str:
        """In any letter case. A factor of copies also answers to its name in the model."""
        own = (factor for factor, _ in self.forest.conditions.factors)
        known = dict(zip(own, self.conditions, strict=True)) | {one: one for one in self.levels}
        folded = {text.casefold(): factor for text, factor in known.items()}
        if factor := known.get(name) or folded.get(name.casefold()):
            return factor
        raise self._unknown("factor or predictor", name, list(self.levels), where)

    def _unknown(self, kind: str, name: str, known: list[str], where: str) -> MPTError:
        error = unknown(kind, name, known, where)
        added = f" This fit adds up over {listing(self.summed)}: put it into a formula or copy the"
        return MPTError(f"{error}{added} trees with for_conditions.") if self.summed else error

    def level(self, text: str, factor: str | None = None, where: str = "") -> tuple[str, str]:
        """The factor and level that a label stands for."""
        names = [factor] if factor else self.levels
        pairs = [(name, level) for name in names for level in self.levels[name]]
        number = to_float(text)
        found = [pair for pair in pairs if pair[1] == text] or [
            pair
            for pair in pairs
            if pair[1].casefold() == text.casefold() or to_float(pair[1]) == number
        ]
        if len(found) > 1:
            options = " or ".join(f"{name}={level}" for name, level in found)
            raise MPTError(
                f"{where}: {quote(text)} is a level of several factors. Write {options}."
            )
        if not found:
            kind = f"level of {factor}" if factor else "level"
            raise self._unknown(kind, text, [level for _, level in pairs], where)
        return found[0]

    def setting(self, name: str) -> tuple[str, dict[str, str | float]]:
        """The parameter of a name such as `D[young, age=70]` or `young.D`, and what it sets."""
        parameter, bracket, inside = name.partition("[")
        where, setting = f"In {quote(name)}", dict[str, str | float]()
        for group, levels in zip(self.groups, self.group_levels, strict=True):
            if (
                group
                and parameter.startswith(f"{group}.")
                and parameter not in self.forest.reported
            ):
                parameter, setting = parameter.removeprefix(f"{group}."), dict(levels)
        inside, position = inside.removesuffix("]"), 0
        while bracket and position < max(len(inside), 1):
            if not (entry := _ENTRY.match(inside, position)) or not entry[2].strip():
                raise MPTError(f"{where}: write levels between commas, and odd ones in quotes.")
            key, text = (
                label(re.sub(r"""^\s*(["'`])(.*)\1\s*$""", r"\2", part or ""))
                for part in entry.groups()
            )
            factor, position = key and self.factor(key, where), entry.end()
            value: str | float = to_float(text)
            if not factor or self.levels[factor]:
                factor, value = self.level(text, factor or None, where)
            elif not np.isfinite(value):
                raise MPTError(f"{where}: {factor} is continuous, and needs a number.")
            if setting.setdefault(factor, value) != value:
                raise MPTError(f"{where}: a cell has one level of {factor}. Leave one out.")
        return parameter, setting

    def is_bare(self, name: str) -> bool:
        """Whether the name stands for a parameter in each group."""
        return self.setting(name)[0] == name

    def read(self, name: str, group: int = 0) -> Cell:
        """`group` is that of a bare name."""
        parameter, setting = self.setting(name)
        if parameter == name:
            setting.update(self.group_levels[group])
        return self.cell(parameter, setting)

    def cell(self, parameter: str, setting: Setting) -> Cell:
        forest = self.forest
        own = (factor for factor, _ in forest.conditions.factors)
        chosen = {name: setting.get(one) for name, one in zip(own, self.conditions, strict=True)}
        known = [*self.parameters, *forest.reported, *dict(forest.restricted)]
        copies = [copy for copy in self._copies if parameter in (copy.original, copy.name)]
        if not copies and parameter not in known:
            raise unknown("parameter", parameter, dict.fromkeys(known))
        names = [c.name for c in copies if all(chosen[f] in (None, at) for f, at in c.levels)]
        if copies and not names:
            raise MPTError(
                f"{quote(parameter)} is another condition's. Write {copies[0].original}."
            )
        groups = _find_matching(self.group_levels, setting)
        predictors = ((name, setting[name]) for name in self.design.predictors if name in setting)
        names = names or [parameter]
        is_total = names[0] in forest.splits.totals and names[0] not in forest.reported
        link = forest.link(names_in(names[0])[0] if is_total else names[0])
        return Cell(tuple(names), tuple(groups), tuple(predictors), link, is_total)

    def get_strata(self, cell: Cell) -> list[int]:
        """Return the indices of the design's strata that the cell covers."""
        return _find_matching(self.design.stratum_levels, dict(cell.setting))

    def terms(self, parameter: str) -> list[tuple[str, ...]]:
        """The formulas' terms that act on a parameter, each as its predictors."""
        forest = self.forest
        names = self._get_targets(self.cell(parameter, {}))
        parts = (part for one in forest.bounded if one.name in names for part in one.value)
        names |= {factor.parameter for part in parts for factor in part.factors}
        terms = (t for t in (*self.design.effects, *self.design.terms) if t.parameter in names)
        return list(
            dict.fromkeys(tuple(p.name for p in t.predictors) for t in terms if t.predictors)
        )

    def copied_for(self, parameter: str) -> list[str]:
        copies = (copy for copy in self._copies if copy.original == parameter)
        used = {name for copy in copies for name, _ in copy.levels}
        pairs = zip(self.conditions, self.forest.conditions.factors, strict=True)
        return [name for name, (own, _) in pairs if own in used]

    def acting_on(self, parameter: str) -> list[str]:
        used = {*self.group_columns, *sum(self.terms(parameter), ()), *self.copied_for(parameter)}
        return [name for name in self.levels if name in used]

    @property
    def terms_in_order(self) -> tuple[Term, ...]:
        return (*self.design.effects, *self.design.terms)

    @cached_property
    def columns(self) -> list[Term]:
        return self.design.effect_columns + self.design.term_columns

    @cached_property
    def _loadings(self) -> dict[tuple[tuple[str, str | float], ...], Floats]:
        return {}

    def loadings(self, cell: Cell) -> Floats:
        """By (free parameter, column). Predictors that the cell does not set stand at 0."""
        if cell.setting not in self._loadings:
            design, setting = self.design, dict(cell.setting)
            coded = {
                name: part.coded(setting.get(name)) for name, part in design.predictors.items()
            }
            values = np.hstack(
                [term.columns(1, coded) for term in (*design.effects, *design.terms)]
            )
            owners = np.eye(len(self.forest.parameters))[:, design.targets(self.columns)]
            self._loadings[cell.setting] = owners * values
        return self._loadings[cell.setting]

    @cached_property
    def places(self) -> NDArray[np.intp]:
        """Each (group, column)'s place among the free locations, or -1 where it is fixed at 0."""
        places = np.arange(len(self.groups) * len(self.columns)).reshape(len(self.groups), -1)
        tied = [term.parameter in self.shared and not term.predictors for term in self.columns]
        places = np.where(tied, places[0], places)
        free = np.unique(places[:, [term.has_mean for term in self.columns]])
        return np.where(np.isin(places, free), np.searchsorted(free, places), -1)

    def free[T: np.generic](self, locations: NDArray[T]) -> NDArray[T]:
        """The free ones of locations by (..., group, column)."""
        found, first = np.unique(self.places, return_index=True)
        return locations.reshape(*locations.shape[:-2], -1)[..., first[found >= 0]]

    def at(self, points: Floats) -> Values:
        """The cells of the average participant, for free locations by (..., location)."""
        forest = self.forest

        def of_group(cell: Cell, group: int, name: str) -> Floats:
            places = self.places[group]
            loadings = self.loadings(cell)[:, places >= 0]
            if (target := dict(forest.restricted).get(name, name)) not in forest.parameters:
                theta = ndtr(points[..., places[places >= 0]] @ loadings.T)
                return np.asarray(cell.link.inverse(forest.value_of(name, theta)))
            own = loadings[forest.parameters.index(target)]
            return np.asarray(points[..., places[places >= 0][own != 0]] @ own[own != 0])

        def of_probit(cell: Cell) -> Floats:
            parts = [of_group(cell, group, name) for group in cell.groups for name in cell.copies]
            return np.asarray(sum(parts) / len(parts))

        return Values(lambda cell: cell.link.value(of_probit(cell)), of_probit)

    def anywhere(self, count: int) -> Floats:
        """Fixed points from all over the free locations' range."""
        return np.random.default_rng(0).normal(0, 1.5, (count, self.places.max() + 1))
