"""The fast engine: NUTS on the compiled density."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mptbayes.design.matrices import Design
from mptbayes.engines.fast.evidence import integrand
from mptbayes.engines.fast.layout import quickest_lanes
from mptbayes.engines.fast.nuts import Segment, run_chains
from mptbayes.engines.fast.pilot import pilot
from mptbayes.engines.fast.prior_tables import Unsupported, coefficient_priors, units_of
from mptbayes.engines.fast.records import build_group_models
from mptbayes.engines.fast.target import GroupTarget, Owners, Target
from mptbayes.engines.fast.valleys import missed_bounds
from mptbayes.engines.sampling import Batch, Engine, Integrand, Run, Settings, Umbrella, Windows
from mptbayes.families.fixed import Fixed
from mptbayes.families.trait import Trait
from mptbayes.kernel.lanes import LanesType
from mptbayes.posterior.analysis import Analysis
from mptbayes.posterior.convergence import MAX_DIVERGENT
from mptbayes.progress import Progress
from mptbayes.trees.program import Floats

_TUNE, _COSTLY_TUNE, _WINDOW_TUNE = 200, 100, 60
# Where tails need a bend, larger steps nearly always diverge, and their draws would be discarded.
_ACCEPTANCE_AT_BOUNDS = 0.95
# Jumps and a beta population's tails make a step so many times as costly.
_COST_AT_BOUNDS = 4
# With many coordinates a step's error is a sum of small ones, and larger steps seldom diverge.
_MANY_COORDINATES, _ACCEPTANCE_WITH_MANY = 500, 0.7


def targets_of(analysis: Analysis, jointly: bool = False) -> list[Target]:
    """Groups that share nothing are sampled apart, which takes fewer steps."""
    designs, lanes = list(analysis.designs.values()), quickest_lanes(analysis.designs.values())
    if jointly or not analysis.has_independent_groups:
        return [_build_target(analysis, designs, lanes)]
    return [_build_target(analysis, [design], lanes) for design in designs]


def _build_target(analysis: Analysis, designs: Sequence[Design], lanes: LanesType) -> Target:
    """Give each group a `GroupTarget`, or one for each of its strata that has its own SDs."""
    family, shared, parts = analysis.family, analysis.shared, list[GroupTarget]()
    powers = family.prior.powers if isinstance(family, Fixed) else []
    for group_index, design in enumerate(designs):
        first_of_group = len(parts)
        strata: list[Any] = list(family.get_strata(design).values())
        for members in strata or [None]:
            owners = _find_owners(analysis, len(parts), first_of_group)
            part = design if members is None else design.of(members)
            units = units_of(family, part, shared, owners)
            priors = coefficient_priors(family, part, owners)
            options = powers, shared, lanes, owners, group_index, members
            parts.append(GroupTarget(part, units, priors, *options))
    return Target(tuple(parts))


def _find_owners(analysis: Analysis, index: int, first_of_group: int) -> Owners:
    """Return who owns the shared coordinates of the target's `index`th part."""
    family, columns, owners = analysis.family, analysis.cells.columns, Owners()
    if index > first_of_group:
        locations = dict.fromkeys(range(len(columns)), first_of_group)
        owners = Owners(locations, correlations=first_of_group, items=first_of_group)
    if index == 0:
        return owners
    tied = {
        column: 0
        for column, term in enumerate(columns)
        if term.parameter in analysis.shared and not term.predictors
    }
    owners = owners._replace(locations={**owners.locations, **tied})
    if isinstance(family, Trait) and family.variances == "nobody":
        owners = owners._replace(spreads=0, correlations=0)
    return owners._replace(items=0) if family.shared_items else owners


class _FastRun(Run):
    def __init__(
        self,
        target: Target,
        names: list[str | None],
        analysis: Analysis,
        settings: Settings,
        rng: np.random.Generator,
        progress: Progress,
    ) -> None:
        super().__init__(analysis, settings, rng, progress)
        self.names, self._given = names, target
        self._adapts = settings.draws is None
        self._missed: list[frozenset[int]] = []
        if settings.target_accept is None and target.n_coordinates > _MANY_COORDINATES:
            self.target_accept = _ACCEPTANCE_WITH_MANY
        self._pilot()

    def _pilot(self) -> None:
        self.target, self.starts, self.jumps = pilot(
            self._given, self.chains, self.rng, self.progress
        )
        if self._adapts and any(group.people.bent for group in self.target.groups):
            self.target_accept = max(self.target_accept, _ACCEPTANCE_AT_BOUNDS)

    def relearned(self) -> bool:
        if not any(self._missed):
            return False
        known = (
            own | group.people.bent | group.people.crowded
            for own, group in zip(self._missed, self.target.groups, strict=True)
        )
        self._given = replace(
            self._given,
            groups=tuple(
                replace(group, units=(replace(group.people, crowded=own),))
                for group, own in zip(self._given.groups, known, strict=True)
            ),
        )
        self._pilot()
        return True

    @property
    def n_coordinates(self) -> int:
        return self.target.n_coordinates

    @property
    def _step_cost(self) -> float:
        at_bounds = any(plan.at_bounds for plan in self.jumps)
        return super()._step_cost * (_COST_AT_BOUNDS if at_bounds else 1)

    def sample(self, draws: int, stage: str, positions: bool) -> Batch:
        tune = _COSTLY_TUNE if self.costly else _TUNE
        segment = Segment(
            tune, draws, self.target_accept, self.thin, positions=positions, jumps=self.jumps
        )
        own = f" {self.names[0]}" if len(self.names) < len(self.analysis.groups) else ""
        self.progress.stage(f"Sampling{own} {stage}", self.chains * segment.transitions)
        chains = run_chains(self.target, self.starts, segment, self.rng, self.progress.update)
        self.starts = [chain.positions[-1] for chain in chains]
        divergences = sum(chain.divergences for chain in chains)
        diverging = divergences > MAX_DIVERGENT * self.chains * draws * self.thin
        self._missed = [
            missed_bounds([chain.records[k][0] for chain in chains], group.people, diverging)
            for k, group in enumerate(self.target.groups)
        ]
        models = build_group_models(self.target, [chain.records for chain in chains])
        groups = dict(zip(self.names, models, strict=True))
        return Batch.of(
            self.analysis,
            groups,
            {name: np.array([c.statistics[name] for c in chains]) for name in chains[0].statistics},
            divergences,
            np.array([chain.positions for chain in chains]) if positions else None,
        )

    def integrand(self, positions: Floats) -> Integrand:
        return integrand(self.target, self.analysis, positions)


class FastEngine(Engine):
    name = "fast"

    def supports(self, analysis: Analysis) -> bool:
        try:
            targets_of(analysis)
        except Unsupported:
            return False
        return True

    def runs(
        self, analysis: Analysis, settings: Settings, rng: np.random.Generator, progress: Progress
    ) -> list[Run]:
        targets, names = targets_of(analysis), list(analysis.groups)
        members = [names] if len(targets) == 1 else [[name] for name in names]
        return [
            _FastRun(target, own, analysis, settings, stream, progress)
            for target, own, stream in zip(targets, members, rng.spawn(len(targets)), strict=True)
        ]

    def under(
        self, umbrella: Umbrella, analysis: Analysis, rng: np.random.Generator, progress: Progress
    ) -> Run:
        target = replace(targets_of(analysis, jointly=True)[0], umbrella=umbrella)
        return _FastRun(target, list(analysis.groups), analysis, Settings(), rng, progress)

    def windows(self, analysis: Analysis, rng: np.random.Generator, progress: Progress) -> Windows:
        target, starts, _ = pilot(targets_of(analysis, jointly=True)[0], 4, rng, progress)

        def sample(
            umbrellas: Sequence[Umbrella], draws: int, rng: np.random.Generator, progress: Progress
        ) -> Floats:
            segment = Segment(_WINDOW_TUNE, draws)
            progress.stage("Sampling the posterior's tail", len(umbrellas) * segment.transitions)
            own = [starts[k % len(starts)] for k in range(len(umbrellas))]
            chains = run_chains(target, own, segment, rng, progress.update, umbrellas)
            models = build_group_models(target, [chain.records for chain in chains])
            return np.stack(list(map(analysis.family.locations, models)), axis=-2)

        return sample
