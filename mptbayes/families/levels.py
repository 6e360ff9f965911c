"""What stands above the participants, and the named quantities that follow from it."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
import xarray as xr

from mptbayes.design.matrices import Design
from mptbayes.populations.population import Population, TraitPopulation
from mptbayes.trees.program import Floats

SAMPLES = ("chain", "draw")


class GroupLevel(NamedTuple):
    """What stands above one group's participants, in the order of its design.

    `population` is that of the participants' effects, and `items` that of the crossed effects
    in `crossed_levels`. Where strata have their own SDs, `strata` has their populations by the
    design's index, and `population` has their mean variance. Leading axes count draws.
    """

    population: Population
    coefficients: Any
    items: TraitPopulation
    crossed_levels: list[Any]
    strata: Mapping[int, TraitPopulation] = {}

    @classmethod
    def without_items(cls, population: Population, coefficients: Any) -> GroupLevel:
        none = coefficients[..., :0]
        return cls(
            population, coefficients, TraitPopulation((), none, none, none[..., None][..., :0]), []
        )

    def mapped(self, change: Callable[..., Floats], *others: Self) -> GroupLevel:
        """With each array changed, by a function of it and those of the `others`."""
        populations, coefficients, items, levels, strata = zip(self, *others, strict=True)
        return GroupLevel(
            populations[0].mapped(change, *populations[1:]),
            change(*coefficients),
            items[0].mapped(change, *items[1:]),
            list(map(change, *levels, strict=True)),
            {
                index: population.mapped(change, *(other[index] for other in strata[1:]))
                for index, population in self.strata.items()
            },
        )

    def draw_item_effects(self, design: Design, rng: np.random.Generator) -> list[Floats]:
        """Draw new `crossed_levels` from `items`, for each of this level's draws."""
        effects = dict[int, Floats]()
        for indices in design.crossed_by_column.values():
            shape = (*self.coefficients.shape[:-1], len(design.crossed[indices[0]].labels))
            values = self.items.select(indices).draw_probits(shape, rng)
            effects.update(zip(indices, np.moveaxis(values, -1, 0), strict=True))
        return [effects[index] for index in sorted(effects)]

    def get_population(self, stratum_indices: Iterable[int]) -> Population:
        """Return the population of the effects within these strata, with their mean covariance."""
        selected = [self.strata[index] for index in stratum_indices if index in self.strata]
        if len(selected) in (0, len(self.strata)):
            return self.population
        covariances = [population.covariance for population in selected]
        return selected[0].with_covariance(sum(covariances) / len(selected))

    def draw_effects(self, design: Design, n_draws: int, rng: np.random.Generator) -> Floats:
        """Draw new participants in the design's strata, by (draw, participant, effect)."""
        if not self.strata:
            return self.population.draw_probits((n_draws, design.n_participants), rng)
        effects = np.empty((n_draws, design.n_participants, len(design.effect_columns)))
        for index, members in design.participants_by_stratum.items():
            effects[:, members] = self.strata[index].draw_probits((n_draws, len(members)), rng)
        return effects

    def of_parameters(self, design: Design) -> Population:
        """The population of the model's parameters, at the predictors' average."""
        size = len(design.effect_columns)
        # Each step below copies all draws of the correlations.
        if list(design.intercepts) == list(range(size)):
            return self.population
        common = [k - size for k in design.intercepts if k >= size]
        names = [design.term_columns[k].parameter for k in common]
        joined = self.population.with_common(names, self.coefficients[..., common])
        columns = [*range(size), *(size + k for k in common)]
        return joined.select([columns.index(k) for k in design.intercepts])


def pool_strata(strata: Sequence[TraitPopulation], basis: Floats) -> TraitPopulation:
    """Return the population with the strata's mean variance and their common correlations.

    Both are those of the columns of `basis`, which is by (effect, independent column).
    """
    in_basis = [population.transformed(np.linalg.inv(basis)) for population in strata]
    sigma = (sum(population.sigma**2 for population in in_basis) / len(strata)) ** 0.5
    return replace(replace(in_basis[0], sigma=sigma).transformed(basis), mu=strata[0].mu)


class GroupDraws(NamedTuple):
    """`effects` are the participants' probit values by (..., participant, effect)."""

    level: GroupLevel
    effects: Any


class GroupModel(NamedTuple):
    """A group as a source gives it. Its participants are made only if `effects` is called."""

    level: GroupLevel
    effects: Callable[[], Any]


def name_quantities(level: GroupLevel, design: Design) -> xr.Dataset:
    """From draws by (chain, draw, ...)."""
    forest, population = design.forest, level.of_parameters(design)
    dims = (*SAMPLES, "parameter", "other_parameter")
    data = xr.Dataset(
        {n: (dims[: own.ndim], own) for n, own in population.quantities_in(forest).items()}
    )
    axes = [dim for dim in dims[2:] if dim in data.dims]
    data = data.assign_coords({dim: list(forest.parameters) for dim in axes})
    if not design.plain:
        _add_predictors(data, level, design)
    if forest.bounded:
        data = data.reindex({dim: list(forest.reported) for dim in axes})
        for name, values in population.derived(forest).items():
            data[name][..., len(forest.parameters) :] = values
        data.attrs["named"] = " ".join(forest.named)
    if (splits := forest.splits).totals:
        medians = {n: data["theta_median"].sel(parameter=n).to_numpy() for n in splits.point}
        _add(data, "total_time", "branch", splits.totals_at(medians))
        data.attrs["withheld"] = " ".join(splits.withheld)
    return data


def _add(data: xr.Dataset, name: str, dim: str, parts: dict[str, Floats]) -> None:
    if parts:
        values = np.stack(list(parts.values()), axis=-1)
        data[name] = xr.DataArray(values, dims=(*SAMPLES, dim), coords={dim: list(parts)})


def _add_predictors(data: xr.Dataset, level: GroupLevel, design: Design) -> None:
    # Only a latent-trait model has effects with predictors, and so any use for their means.
    effects = level.population.quantities() if design.predictors else {}
    means = effects.get(
        "mu", np.zeros((*level.coefficients.shape[:-1], len(design.effect_columns)))
    )
    coefficients = np.concatenate([means, level.coefficients], axis=-1)
    raw, slopes, standardised, factors = (dict[str, Floats]() for _ in range(4))
    start = 0
    for term in (*design.effects, *design.terms):
        own = coefficients[..., start : start + term.width]
        if term.predictors or start >= len(design.effect_columns):
            raw.update(zip(term.column_names, np.moveaxis(own, -1, 0), strict=True))
        start += term.width
        cells = dict(zip(term.cell_names, np.moveaxis(own @ term.contrasts.T, -1, 0), strict=True))
        if term.is_slope:
            unit = np.prod([part.scale for part in term.predictors])
            sigma = data["sigma"].sel(parameter=term.parameter).to_numpy()
            slopes.update({name: value / unit for name, value in cells.items()})
            # A common parameter has no variance for a slope to explain a share of.
            if sigma.any():
                standardised.update(
                    {name: value / np.hypot(value, sigma) for name, value in cells.items()}
                )
        elif term.predictors:
            factors.update(cells)
    _add(data, "coefficient", "column", raw)
    _add(data, "cell_sigma", "cell", _get_cell_sigmas(level, design))
    _add(data, "slope", "predictor", slopes)
    _add(data, "slope_std", "predictor", standardised)
    _add(data, "factor_effect", "level", factors)
    _add(
        data,
        "item_sigma",
        "crossed",
        {f.name: level.items.sigma[..., k] for k, f in enumerate(design.crossed)},
    )
    _add(
        data,
        "item_rho",
        "crossed_pair",
        {n: level.items.rho[..., *at] for n, at in _item_pairs(design).items()},
    )
    levels = {
        f"{factor.name}[{text}]": values[..., k]
        for factor, values in zip(design.crossed, level.crossed_levels, strict=True)
        for k, text in enumerate(factor.labels)
    }
    _add(data, "item_effect", "item", levels)
    names = design.effect_names
    slopes_at = [k for k, term in enumerate(design.effect_columns) if term.predictors]
    _add(data, "slope_sigma", "varying", {names[k]: effects["sigma"][..., k] for k in slopes_at})
    short = [name.removesuffix(" ~ 1") for name in names]
    pairs = {
        f"{short[a]} with {short[b]}": effects["rho"][..., a, b]
        for b in slopes_at
        for a in range(b)
    }
    _add(data, "slope_rho", "varying_pair", pairs)
    if slopes_at:
        coords = {"effect": list(names), "other_effect": list(names)}
        data["effect_rho"] = xr.DataArray(effects["rho"], dims=(*SAMPLES, *coords), coords=coords)


def _get_cell_sigmas(level: GroupLevel, design: Design) -> dict[str, Floats]:
    """Return each effect's SD in each stratum, which is NaN if this group lacks the stratum."""
    sigmas = {}
    for column, effect in enumerate(design.effect_names if level.strata else ()):
        name = effect.removesuffix(" ~ 1") if effect.endswith(" ~ 1") else f"({effect})"
        for index, stratum in enumerate(design.stratum_names):
            is_present = index in level.strata
            sigma = level.get_population([index]).as_normal().sigma[..., column]
            sigmas[f"{name}[{stratum}]"] = sigma if is_present else np.nan * sigma
    return sigmas


def _item_pairs(design: Design) -> dict[str, tuple[int, int]]:
    names = [factor.effect_name.removesuffix(" ~ 1") for factor in design.crossed]
    return {
        f"{names[a]} with {names[b]} | {column}": (a, b)
        for column, places in design.crossed_by_column.items()
        for a, b in itertools.combinations(
            [k for k in places if design.crossed[k].term.correlated], 2
        )
    }


def level_of(population: Population, data: xr.Dataset, design: Design) -> GroupLevel:
    """The inverse of `name_quantities`, given the population."""

    def picked(name: str, dim: str, labels: list[str]) -> Floats:
        if not labels:
            return np.empty((data.sizes["chain"], data.sizes["draw"], 0))
        return data[name].sel({dim: labels}).to_numpy()

    names, pairs = [factor.name for factor in design.crossed], _item_pairs(design)
    sigma = picked("item_sigma", "crossed", names)
    rho = np.tile(np.eye(len(names)), (*sigma.shape[:2], 1, 1))
    first, second = np.array([*pairs.values()], dtype=int).reshape(-1, 2).T
    rho[..., first, second] = rho[..., second, first] = picked("item_rho", "crossed_pair", [*pairs])
    return GroupLevel(
        population,
        picked("coefficient", "column", [name for t in design.terms for name in t.column_names]),
        TraitPopulation(tuple(names), 0 * sigma, sigma, rho),
        [
            picked("item_effect", "item", [f"{f.name}[{text}]" for text in f.labels])
            for f in design.crossed
        ],
    )
