"""From what the chains recorded to the description's own terms."""

import itertools
from collections.abc import Sequence

import numpy as np

from mptbayes.engines.fast.compiled.memory import TRAIT, Record
from mptbayes.engines.fast.target import GroupTarget, Target
from mptbayes.engines.fast.units import UnitsTarget
from mptbayes.families.levels import GroupLevel, GroupModel, pool_strata
from mptbayes.populations.population import BetaPopulation, Population, TraitPopulation
from mptbayes.trees.program import Floats


def _population(units: UnitsTarget, records: Sequence[Record], names: Sequence[str]) -> Population:
    def by_effect(field: str) -> Floats:
        original = units.parameterisation.original
        return np.array([getattr(record, field)[:, original] for record in records])

    if units.priors.family != TRAIT:
        return BetaPopulation.from_shapes(names, by_effect("alpha"), by_effect("beta"))
    # One chain at a time, since with many effects each step copies a large array.
    original, shape = units.parameterisation.original, (len(records), *records[0].centre.shape)
    mu, sigma, rho = np.empty(shape), np.empty(shape), np.empty((*shape, units.size))
    for k, record in enumerate(records):
        scale = record.scale[:, original]
        root = record.root[:, original] * np.sign(scale[..., None])
        np.matmul(root, root.mT, out=rho[k])
        rho[k][:, range(units.size), range(units.size)] = 1
        own = TraitPopulation(tuple(names), record.centre[:, original], abs(scale), rho[k])
        own = own.transformed(units.basis)
        mu[k], sigma[k], rho[k] = own.mu, own.sigma, own.rho
    return TraitPopulation(tuple(names), mu, sigma, rho)


def group_model(group: GroupTarget, records: Sequence[Sequence[Record]]) -> GroupModel:
    """`records` are by chain, and then by kind of units."""
    design, by_kind = group.design, list(zip(*records, strict=True))
    coefficients = np.array([record.coefficients for record in by_kind[0]])
    names = tuple(factor.name for factor in design.crossed)
    sigma = np.empty((*coefficients.shape[:2], len(names)))
    rho = np.zeros((*sigma.shape, len(names)))
    for kind, places in enumerate(design.crossed_by_column.values(), start=1):
        own = _population(group.units[kind], by_kind[kind], [names[k] for k in places]).as_normal()
        sigma[..., places], rho[..., *np.ix_(places, places)] = own.sigma, own.rho
    level = GroupLevel(
        _population(group.people, by_kind[0], design.effect_names),
        coefficients,
        TraitPopulation(names, 0 * sigma, sigma, rho),
        list(map(np.array, zip(*map(group.levels, records), strict=True))),
    )
    effects = np.empty((len(records), *by_kind[0][0].effects.shape), dtype=np.float32)
    for record, chain in zip(by_kind[0], effects, strict=True):
        np.matmul(record.effects, group.people.to_design.T.astype(np.float32), out=chain)
    return GroupModel(level, lambda: effects)


def build_group_models(
    target: Target, records: Sequence[Sequence[Sequence[Record]]]
) -> list[GroupModel]:
    """Return each group's model, from `records` by chain, by the target's part and by kind."""
    parts = [
        (part, group_model(part, [chain[index] for chain in records]))
        for index, part in enumerate(target.groups)
    ]
    by_group = itertools.groupby(parts, lambda pair: pair[0].group_index)
    return [join_strata(*zip(*pairs, strict=True)) for _, pairs in by_group]


def join_strata(parts: Sequence[GroupTarget], models: Sequence[GroupModel]) -> GroupModel:
    """Return the model of the group that these parts make up."""
    if parts[0].members is None:
        return models[0]
    strata = {
        int(part.design.stratum[0]): model.level.population.as_normal()
        for part, model in zip(parts, models, strict=True)
    }
    population = pool_strata(list(strata.values()), parts[0].people.basis)
    order = np.argsort(np.concatenate([part.members for part in parts]))
    effects = np.concatenate([model.effects() for model in models], axis=-2)[..., order, :]
    return GroupModel(
        models[0].level._replace(population=population, strata=strata), lambda: effects
    )
