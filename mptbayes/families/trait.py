"""The latent-trait family: participants' probit values are multivariate normal."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, Self

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from mptbayes.design.matrices import Design
from mptbayes.design.predictors import Term, get_contrast_terms, level_and_contrasts
from mptbayes.errors import MPTError
from mptbayes.families.family import (
    Family,
    by_parameter,
    intercept_names,
    prior_lines,
    prior_phrases,
)
from mptbayes.families.levels import (
    SAMPLES,
    GroupDraws,
    GroupLevel,
    GroupModel,
    level_of,
    pool_strata,
)
from mptbayes.observations.contaminants import SHARE
from mptbayes.populations.population import TraitPopulation
from mptbayes.priors import treebugs
from mptbayes.priors.choices import Priors
from mptbayes.priors.distributions import LKJ, HalfNormal, HalfStudentT, Law, Normal, Zero
from mptbayes.priors.sources import Source
from mptbayes.trees.forest import Conditions, Copy, Forest
from mptbayes.trees.program import Floats

type Reading = Callable[[GroupDraws], TraitPopulation]

# Of contaminants, on the probit scale: most likely a tenth, and with 95% less than half.
_PRIOR_OF_SHARE = Normal(-1.25, 0.75)


@dataclass(frozen=True)
class Trait(Family):
    """`rho` is `Zero` without correlations. TreeBUGS's inverse Wishart is `sigma` with `rho`.

    For the copies in `conditions`, `sigma` and `rho` are priors of their level and contrasts.
    `variances` says who has their own SDs: each "stratum" of each group, each "group", or "nobody".
    The strata of a group share their correlations, and with "nobody" all groups do. Then the
    contrasts of a within-participant term also share one SD and do not correlate, as in an ANOVA.
    """

    central, tied, scale = "theta_median", ("mu", "theta_median"), "probit"

    mu: dict[str, Law]
    sigma: dict[str, Law]
    rho: Law
    slope: dict[str, Law]
    item_sigma: dict[str, Law]
    conditions: Conditions = Conditions()
    variances: Literal["stratum", "group", "nobody"] = "group"

    @classmethod
    def of(cls, forest: Forest, priors: Priors, correlated: bool) -> Self:
        if priors.base == "treebugs_cpp":
            raise MPTError("priors='treebugs_cpp' is for BetaMPT. Use 'treebugs' for LatentTrait.")
        defaults: dict[str, Law] = {"mu": Normal(), "sigma": HalfNormal()}
        defaults |= {"slope": Normal(0, 0.5), "item_sigma": HalfNormal()}
        rho: Law = (priors.rho or LKJ()) if correlated else Zero()
        entries = [*defaults, *["rho"] * correlated]
        kind = "correlations" if correlated else "no correlations"
        if priors.base == "treebugs":
            defaults |= {"sigma": HalfStudentT(1), "slope": treebugs.MultivariateCauchy()}
            defaults["item_sigma"] = treebugs.GammaPrecision()
            if correlated:
                defaults["sigma"], rho = treebugs.WishartSpreads(), treebugs.WishartCorrelations()
                entries, kind = ["mu", "slope", "item_sigma"], "TreeBUGS's inverse Wishart"
        priors.allow_only(entries, f"LatentTrait with {kind}")
        special = _of_distributions(forest)
        laws: dict[str, Any] = {
            name: priors.by_parameter(name, forest, law, special[name] if name in entries else {})
            for name, law in defaults.items()
        }
        if forest.contaminated and not (isinstance(priors.mu, Mapping) and SHARE in priors.mu):
            laws["mu"][SHARE] = _PRIOR_OF_SHARE
        return cls(
            rho=rho, conditions=forest.conditions if "rho" in entries else Conditions(), **laws
        )

    @property
    def correlated(self) -> bool:
        return self.rho != Zero()

    @property
    def wishart(self) -> bool:
        return self.rho == treebugs.WishartCorrelations()

    @property
    def item_rho(self) -> Law:
        """TreeBUGS's crossed effects are independent."""
        return Zero() if self.wishart else self.rho

    def get_strata(self, design: Design) -> dict[int, NDArray[np.intp]]:
        has_strata = self.variances == "stratum" and len(design.stratum_levels) > 1
        return design.participants_by_stratum if has_strata else {}

    def get_variance_factors(self, design: Design, group_columns: Sequence[str]) -> list[str]:
        strata = [design.stratum_levels[index] for index in self.get_strata(design)]
        factors = dict.fromkeys(name for levels in strata for name in levels)
        return [] if self.variances == "nobody" else [*group_columns, *factors]

    def get_sd_leaders(self, design: Design) -> NDArray[np.intp]:
        """Return for each column of the basis the first column that has the same SD."""
        keys: list[object] = list(range(len(design.effect_columns)))
        if self.variances == "nobody" and not self.wishart:
            keys = [term.name for term in design.effect_columns]
            varying = intercept_names(design)[0]
            for copies in self._sets_of_copies(varying):
                terms = get_contrast_terms([copy.levels for copy in copies])
                for copy, term in zip(copies, terms, strict=True):
                    keys[varying.index(copy.name)] = copy.original, term
        return np.array([keys.index(key) for key in keys], dtype=np.intp)

    def get_correlated_effects(self, design: Design) -> list[int]:
        """Return the columns of the basis that have correlations."""
        leaders = self.get_sd_leaders(design)
        has_own_sd = np.bincount(leaders)[leaders] == 1
        columns = [k for k in self.correlating(design.effect_columns, self.rho) if has_own_sd[k]]
        return columns if len(columns) > 1 else []

    def count_shared_parameters(self, design: Design) -> int:
        count = 0
        if self.variances == "nobody":
            n_sds = len(set(self.get_sd_leaders(design)))
            count += n_sds + math.comb(len(self.get_correlated_effects(design)), 2)
        if self.shared_items:
            blocks = self.item_blocks(design)
            count += len(design.crossed) + sum(math.comb(len(block), 2) for block in blocks)
        return count

    def correlating(self, terms: Sequence[Term], rho: Law) -> list[int]:
        """The places of the terms that have correlations."""
        places = [k for k, term in enumerate(terms) if term.correlated and rho != Zero()]
        if rho == treebugs.WishartCorrelations() and len(places) < len(terms):
            raise MPTError("TreeBUGS's prior correlates all effects. Write | in place of ||.")
        return places if len(places) > 1 else []

    def _sets_of_copies(self, varying: Sequence[str]) -> list[list[Copy]]:
        """Copies to which the user gave different priors keep those."""
        sets = (
            [copy for copy in self.conditions.of(original) if copy.name in varying]
            for original in self.conditions.originals
        )
        return [own for own in sets if len(own) > 1 == len({self.sigma[c.name] for c in own})]

    def basis(self, design: Design) -> Floats:
        """By (effect, what `sigma` and `rho` are priors of).

        Under a prior on the copies themselves, high correlations would be all but ruled out.
        """
        varying = [term.parameter for term in design.effects if not term.predictors]
        basis = np.eye(len(design.effect_columns))
        for copies in self._sets_of_copies(varying):
            places = [varying.index(copy.name) for copy in copies]
            basis[np.ix_(places, places)] = level_and_contrasts([copy.levels for copy in copies])
        return basis

    @property
    def claim(self) -> str:
        kind = "correlated" if self.correlated else "uncorrelated"
        return f"participants' probit values are normal and {kind}"

    def priors(self, predicted: bool) -> dict[str, Any]:
        names = ["mu", *["slope", "item_sigma"] * predicted]
        names += ["sigma", *["rho"] * self.correlated] * (not self.wishart)
        return {name: getattr(self, name) for name in names}

    def describe(self, varying: Sequence[str], common: Sequence[str], predicted: bool) -> list[str]:
        everyone = [*varying, *common]
        text = ["probit(theta) ~ MultivariateNormal(mu, sigma, rho) across participants"]
        text += prior_lines("mu", self.mu, everyone)
        if self.wishart:
            scales = f"xi ~ Uniform(0, {treebugs.XI_MAX:g})"
            text.append(f"covariance ~ InverseWishart(I, df=S+1), scaled by {scales}")
        else:
            text += prior_lines("sigma", self.sigma, varying)
            text.append(f"rho ~ {self.rho}" if self.correlated else "rho = 0")
        if sets := self._sets_of_copies(varying):
            names = ", ".join(copies[0].original for copies in sets)
            text.append(
                f"sigma and rho are those of the level and contrasts of the copies of {names}"
            )
        if predicted:
            text += prior_lines("slopes and contrasts", self.slope, everyone)
            text += prior_lines("item_sigma", self.item_sigma, everyone)
            text += [f"item_rho ~ {self.item_rho}"] * (self.item_rho != Zero())
        return text

    def in_words(self, design: Design) -> list[str]:
        varying, common = intercept_names(design)
        terms = [term for term in (*design.effects, *design.terms) if term.predictors]
        scale = "latent" if design.forest.linked else "probit"
        text = prior_phrases(f"the means on the {scale} scale", self.mu, varying + common)
        if self.wishart:
            text.append("a scaled inverse Wishart distribution for the covariances")
        else:
            text += prior_phrases("the SDs between participants", self.sigma, varying)
            correlating = self.get_correlated_effects(design)
            text += [f"{self.rho.words} for the correlations"] * bool(correlating)
            if self._sets_of_copies(varying):
                text[-1] += ", taken over the level and the contrasts of conditions"
        slopes = {
            term.parameter: self.mean_prior(term)
            if term in design.effects
            else self.term_prior(term)
            for term in terms
            if term.has_mean
        }
        text += prior_phrases("contrasts and standardised slopes", slopes, list(slopes))
        crossed = [factor.term.parameter for factor in design.crossed]
        text += prior_phrases("the SDs between items", self.item_sigma, crossed)
        return text + [f"{self.item_rho.words} for their correlations"] * any(
            self.item_blocks(design)
        )

    def n_parameters(self, design: Design) -> int:
        size = len(set(self.get_sd_leaders(design)))
        means = sum(term.has_mean for term in design.effect_columns)
        blocks = [self.get_correlated_effects(design), *self.item_blocks(design)]
        n_sds = size * max(len(self.get_strata(design)), 1)
        return means + n_sds + sum(len(own) * (len(own) - 1) // 2 for own in blocks)

    def item_blocks(self, design: Design) -> list[list[int]]:
        """For each crossed column, the places in `design.crossed` of the terms that correlate."""
        return [
            [own[k] for k in self.correlating([design.crossed[j].term for j in own], self.item_rho)]
            for own in design.crossed_by_column.values()
        ]

    def term_prior(self, term: Term) -> Law:
        if not term.predictors:
            return self.mu[term.parameter]
        if (prior := self.slope[term.parameter]) != treebugs.MultivariateCauchy():
            return prior
        # In TreeBUGS a parameter's slopes share one precision, and each factor has its own.
        return treebugs.MultivariateCauchy(term.name if term.n_factors else term.parameter)

    def mean_prior(self, term: Term) -> Law:
        """TreeBUGS has no slopes that vary, so under its priors their means are like μ."""
        prior = self.term_prior(term) if term.has_mean else Zero()
        return Normal() if isinstance(prior, treebugs.MultivariateCauchy) else prior

    def _means(
        self, source: Source, designs: Sequence[Design], shared: Sequence[str]
    ) -> tuple[Any, Any]:
        """μ and the coefficients, by (..., group, column)."""
        effects, terms, n_groups = designs[0].effect_columns, designs[0].term_columns, len(designs)
        tied = [term.parameter in shared and not term.predictors for term in effects]
        means = list(map(self.mean_prior, effects))
        return (
            source.table("mu_free", means, n_groups, lambda g: g.level.population.mu, tied),
            self._terms(
                source, "coefficient_free", terms, n_groups, shared, lambda g: g.level.coefficients
            ),
        )

    def location_parts(self, group: GroupModel, source: Source) -> tuple[Any, Any]:
        return group.level.population.as_normal().mu, group.level.coefficients

    def draw_locations(
        self, source: Source, designs: Sequence[Design], shared: Sequence[str]
    ) -> Floats:
        return np.concatenate(self._means(source, designs, shared), axis=-1)

    def location_prior(self, term: Term, varies: bool) -> Law | None:
        return self.mean_prior(term) if varies else self.term_prior(term)

    def build(
        self, source: Source, designs: Sequence[Design], shared: Sequence[str]
    ) -> list[GroupModel]:
        design, groups = designs[0], range(len(designs))
        effects, basis = design.effect_columns, self.basis(design)
        mu, coefficients = self._means(source, designs, shared)

        inverse = np.linalg.inv(basis)

        def read_in_basis(level: GroupLevel) -> list[TraitPopulation]:
            """Return the population of each stratum, or the only one, as the priors are on it."""
            populations = list(level.strata.values()) or [level.population.as_normal()]
            return [population.transformed(inverse) for population in populations]

        def drawn(group: GroupDraws) -> TraitPopulation:
            return read_in_basis(group.level)[0]

        blocks = [self.get_correlated_effects(design)]
        roots = [
            _root(source, f"rho_root_{g}", self.rho, len(effects), blocks, partial(_of, drawn, g))
            for g in (groups[:1] if self.variances == "nobody" else groups)
        ]
        row_counts = [max(len(self.get_strata(own)), 1) for own in designs[: len(roots)]]
        sigmas = self._build_sigmas(source, design, roots, row_counts, read_in_basis)
        if self.variances == "nobody":
            roots, sigmas = roots * len(designs), sigmas * len(designs)
        populations, strata = [], []
        for g, root in enumerate(roots):
            rows = []
            for sigma in sigmas[g]:
                in_basis = TraitPopulation(design.effect_names, 0 * sigma, sigma, root @ root.mT)
                rows.append(replace(in_basis.transformed(basis), mu=mu[..., g, :]))
            strata.append(dict(zip(self.get_strata(designs[g]), rows, strict=False)))
            populations.append(pool_strata(rows, basis) if strata[g] else rows[0])

        def participants(g: int) -> Any:
            members = self.get_strata(designs[g]).values()
            n_participants = designs[g].n_participants
            # By row of `sigmas`, whether each participant has that SD.
            masks: list[Any] = [np.isin(range(n_participants), own)[:, None] for own in members]
            masks = masks or [1]

            def offsets(fit: Sequence[GroupDraws]) -> Floats:
                in_basis, rows = fit[g].effects @ inverse.T, read_in_basis(fit[g].level)
                parts = zip(masks, rows, strict=True)
                return np.asarray(sum(mask * _standardised(in_basis, row) for mask, row in parts))

            z = source.effects(f"offsets_{g}", Normal(), (n_participants, len(effects)), offsets)
            scales = sum(
                mask * sigma[..., None, :] for mask, sigma in zip(masks, sigmas[g], strict=True)
            )
            own = scales * (z @ roots[g].mT)
            return mu[..., g, None, :] + (own @ basis.T if self.conditions.copies else own)

        _publish(source, design, populations, coefficients)
        items = list(self._items(source, design, 1 if self.shared_items else len(designs)))
        return [
            GroupModel(
                GroupLevel(
                    populations[g], coefficients[..., g, :], *items[g % len(items)], strata[g]
                ),
                partial(participants, g),
            )
            for g in groups
        ]

    def _build_sigmas(
        self,
        source: Source,
        design: Design,
        roots: list[Any],
        row_counts: list[int],
        read_in_basis: Callable[[GroupLevel], list[TraitPopulation]],
    ) -> list[list[Any]]:
        """Return the SDs by (..., effect), for each of a group's `row_counts` strata."""
        leaders, positions = np.unique(self.get_sd_leaders(design), return_inverse=True)
        laws = [self.sigma[design.effect_columns[column].parameter] for column in leaders]
        if not self.wishart:

            def get_rows(fit: Sequence[GroupDraws]) -> list[TraitPopulation]:
                return [row for group in fit for row in read_in_basis(group.level)]

            n_rows = sum(row_counts)
            sigma = source.table(
                "sigma_free", laws, n_rows, lambda row: row.sigma[..., leaders], get_rows=get_rows
            )
            sigma = sigma if len(leaders) == len(positions) else sigma[..., positions]
            rows = iter(range(n_rows))
            return [[sigma[..., next(rows), :] for _ in range(count)] for count in row_counts]

        def read(g: int, fit: Sequence[Any]) -> Floats:
            return np.asarray(fit[g].level.population.sigma)

        return [
            [source.variable(f"sigma_free_{g}", laws[0], (len(laws),), partial(read, g), root)]
            for g, root in enumerate(roots)
        ]

    def _items(
        self, source: Source, design: Design, n_groups: int
    ) -> Iterator[tuple[TraitPopulation, list[Any]]]:
        """Each group's population of crossed effects, and those effects."""
        crossed, names = design.crossed, tuple(factor.name for factor in design.crossed)
        laws = [self.item_sigma[factor.term.parameter] for factor in crossed]
        sigma = source.table("item_sigma_free", laws, n_groups, lambda g: g.level.items.sigma)
        together = [design.crossed_by_column[factor.column] for factor in crossed]

        def read(k: int, fit: Sequence[GroupDraws]) -> Floats:
            fit = fit[:n_groups]
            levels = (np.stack([g.level.crossed_levels[j] for j in together[k]], -1) for g in fit)
            populations = (g.level.items.select(together[k]) for g in fit)
            return np.stack([*map(_standardised, levels, populations, strict=True)], -3)[
                ..., together[k].index(k)
            ]

        z = [
            source.effects(
                f"item_offsets_{k}", Normal(), (n_groups, len(factor.labels)), partial(read, k)
            )
            for k, factor in enumerate(crossed)
        ]
        for g in range(n_groups):
            of_fit, blocks = partial(_of, lambda own: own.level.items, g), self.item_blocks(design)
            root = _root(source, f"item_root_{g}", self.item_rho, len(names), blocks, of_fit)
            levels = [
                sigma[..., g, k, None] * sum(root[..., k, j, None] * z[j][..., g, :] for j in own)
                for k, own in enumerate(together)
            ]
            spreads = sigma[..., g, :]
            yield TraitPopulation(names, 0 * spreads, spreads, root @ root.mT), levels

    def level(self, quantities: xr.Dataset, design: Design) -> GroupLevel:
        varying = [term.parameter for term in design.effects if not term.predictors]
        own = quantities.sel(parameter=varying, other_parameter=varying)
        mu, sigma, rho = (own[name].to_numpy() for name in ("mu", "sigma", "rho"))
        if slopes := list(design.effect_names[len(varying) :]):
            mu = np.append(mu, quantities["coefficient"].sel(column=slopes).data, axis=-1)
            sigma = np.append(sigma, quantities["slope_sigma"].sel(varying=slopes).data, axis=-1)
            rho = quantities["effect_rho"].to_numpy()
        population = TraitPopulation(design.effect_names, mu, sigma, rho)
        strata, basis = {}, self.basis(design)
        for index in self.get_strata(design):
            in_basis = population.transformed(np.linalg.inv(basis))
            scales = quantities["stratum_scale"].to_numpy()[..., index, :]
            strata[index] = replace(replace(in_basis, sigma=scales).transformed(basis), mu=mu)
        return level_of(population, quantities, design)._replace(strata=strata)

    def quantities(self, group: GroupModel, design: Design) -> xr.Dataset:
        """`stratum_scale` has the SDs that the priors are on, by (stratum, column of the basis)."""
        data, inverse = super().quantities(group, design), np.linalg.inv(self.basis(design))
        if strata := group.level.strata:
            shape = (data.sizes["chain"], data.sizes["draw"], len(design.stratum_levels))
            scales = np.full((*shape, len(inverse)), np.nan)
            for index, population in strata.items():
                scales[..., index, :] = population.transformed(inverse).sigma
            data["stratum_scale"] = ((*SAMPLES, "stratum", "basis_column"), scales)
        return data


def _of_distributions(forest: Forest) -> dict[str, dict[str, Law]]:
    """Times are near their typical values, and differ less than probits do."""
    found = defaultdict[str, dict[str, Law]](dict)
    for name in forest.roles:
        found["mu"][name] = Normal(forest.typical(name), 1)
        found["sigma"][name] = found["item_sigma"][name] = HalfNormal(0.5)
        found["slope"][name] = Normal(0, 0.25)
    return found


def _of(reading: Reading, g: int, fit: Sequence[GroupDraws]) -> TraitPopulation:
    return reading(fit[g])


def _root(
    source: Source,
    name: str,
    prior: Law,
    size: int,
    blocks: list[list[int]],
    of_fit: Callable[[Sequence[GroupDraws]], TraitPopulation],
) -> Any:
    """The Cholesky factor of correlations that exist only within the `blocks`."""

    def read(block: list[int], fit: Sequence[GroupDraws]) -> Floats:
        return np.linalg.cholesky(of_fit(fit).select(block).rho)

    root: Any = np.broadcast_to(np.eye(size), (*source.leading, size, size))
    for number, block in enumerate(filter(None, blocks)):
        label = f"{name}_{number + 1}" if number else name
        own = source.variable(label, prior, (len(block),) * 2, partial(read, block))
        if len(block) == size:
            return own
        places = np.eye(size)[block]
        root = places.T @ (own - np.eye(len(block))) @ places + root
    return root


def _standardised(effects: Floats, population: TraitPopulation) -> Floats:
    standard = (effects - population.mu[..., None, :]) / population.sigma[..., None, :]
    return np.asarray(standard @ np.linalg.inv(np.linalg.cholesky(population.rho)).mT)


def _publish(
    source: Source, design: Design, populations: list[TraitPopulation], coefficients: Any
) -> None:
    def each(value: Any) -> list[Any]:
        common = (coefficients[..., g, :] for g in range(len(populations)))
        return [
            value(by_parameter(design, own.mu, others), by_parameter(design, own.sigma, 0 * others))
            for own, others in zip(populations, common, strict=True)
        ]

    for name, value in {
        "mu": lambda mu, sigma: mu,
        "sigma": lambda mu, sigma: sigma,
        "theta_median": lambda mu, sigma: source.shown(design.forest, mu),
        "theta_mean": lambda mu, sigma: source.shown(design.forest, mu, sigma**2),
    }.items():
        source.publish(name, partial(each, value), "parameter")
    if [term.parameter for term in design.effect_columns] == list(design.forest.parameters):
        source.publish(
            "rho", lambda: [own.rho for own in populations], "parameter", "other_parameter"
        )
