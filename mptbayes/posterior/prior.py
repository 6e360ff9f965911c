"""What the priors imply for populations, participants and counts."""

from collections.abc import Iterable
from functools import cache

import numpy as np
import xarray as xr

from mptbayes.families.levels import SAMPLES, GroupModel
from mptbayes.posterior.analysis import Analysis
from mptbayes.posterior.quantities import merge_groups
from mptbayes.priors.sources import PriorDraws
from mptbayes.trees.program import Floats


def _named(analysis: Analysis, groups: dict[str | None, GroupModel]) -> xr.Dataset:
    named = analysis.family.quantities
    return merge_groups({name: named(groups[name], own) for name, own in analysis.designs.items()})


def group_level_prior(analysis: Analysis, draws: int, rng: np.random.Generator) -> xr.Dataset:
    """The `prior` group without participants, who are simulated only if there is no population."""
    return _named(analysis, analysis.build(PriorDraws(draws, rng)))


def replicated_counts(
    analysis: Analysis, probits: Iterable[Floats], rng: np.random.Generator
) -> xr.Dataset:
    """Counts by participant, from each group's probit values by (chain, draw, row, parameter)."""
    parts = []
    for people, eta in zip(analysis.groups.values(), probits, strict=True):
        design = analysis.design.of(people)
        rows = design.observed.draw(
            np.broadcast_to(eta, (*eta.shape[:2], len(design.counts), eta.shape[-1])), rng
        )
        parts.append(np.add.reduceat(rows, design.first_rows, axis=2))
    sample = analysis.sample
    coords = {"participant": list(sample.participants), "category": list(sample.forest.categories)}
    counts = np.concatenate(parts, axis=2)[:, :, analysis.participant_order]
    samples = {name: np.arange(size) for name, size in zip(SAMPLES, counts.shape, strict=False)}
    return xr.Dataset({"counts": ((*SAMPLES, *coords), counts)}, samples | coords)


def prior_predictive(
    analysis: Analysis, draws: int, rng: np.random.Generator
) -> dict[str, xr.Dataset]:
    """The groups `prior` and `prior_predictive`, as one chain, for the sample's trial numbers."""
    built = analysis.build(PriorDraws(draws, rng))
    groups = {name: GroupModel(own.level, cache(own.effects)) for name, own in built.items()}
    forest, probits, typical = analysis.sample.forest, [], []
    for name, (level, effects) in groups.items():
        design, size = analysis.designs[name], len(analysis.groups[name])
        probits.append(design.probits(effects(), level.coefficients, level.crossed_levels))
        eta = design.typical.probits(effects(), level.coefficients, [])
        typical.append(np.broadcast_to(eta, (1, draws, size, eta.shape[-1])))
    eta = np.concatenate(typical, axis=2)[:, :, analysis.participant_order]
    prior = _named(analysis, groups).assign_coords(participant=list(analysis.sample.participants))
    prior["theta"] = (*SAMPLES, "participant", "parameter"), forest.reported_at(eta)
    return {"prior": prior, "prior_predictive": replicated_counts(analysis, probits, rng)}
