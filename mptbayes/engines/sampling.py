"""Sample until converged, or for a given number of draws, with any engine."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from mptbayes.display import by_group
from mptbayes.families.levels import SAMPLES, GroupModel
from mptbayes.machine import one_blas_thread
from mptbayes.posterior.analysis import Analysis
from mptbayes.posterior.convergence import MAX_DIVERGENT, diagnose, in_separate_modes, shortfall
from mptbayes.posterior.draws import Posterior
from mptbayes.posterior.quantities import SUMMARISED, merge_groups, selected
from mptbayes.progress import Progress
from mptbayes.trees.program import Floats

FIRST_DRAWS = 1000
# Where a gradient takes about this many probits, or as long, fewer draws are tried first.
_COSTLY, _FIRST_COSTLY_DRAWS = 20_000, 600
# Runs grow by multiples of this, which every thinning divides.
_STEP, _MOST_THINNING = 200, 8
# Chains that have not mixed between modes after this many draws will not within the budget.
_PATIENCE_WITH_MODES = 16_000
# Smaller steps, one rung at a time, until few enough transitions diverge.
_ACCEPTANCE_LADDER = (0.8, 0.9, 0.95, 0.98, 0.995)
# Longer automatic runs are thinned to keep participants' draws within this.
_EFFECT_BYTES = 600_000_000
# nutpie's names, and ArviZ's.
STATISTICS = {
    "diverging": "diverging",
    "energy": "energy",
    "depth": "tree_depth",
    "n_steps": "n_steps",
    "step_size": "step_size",
    "mean_tree_accept": "acceptance_rate",
    "maxdepth_reached": "reached_max_treedepth",
}
# How the statistics of groups that were sampled apart make up those of one joint transition.
_JOINED: dict[str, Any] = {
    "energy": np.sum,
    "n_steps": np.sum,
    "step_size": np.min,
    "acceptance_rate": np.min,
}


@dataclass(frozen=True)
class Settings:
    """Without `draws`, sampling goes on until `judged` has converged or `max_draws` is reached."""

    chains: int = 4
    draws: int | None = None
    max_draws: int = 64_000
    target_accept: float | None = None
    judged: tuple[str, ...] = SUMMARISED
    engine: str | None = None


class Batch(NamedTuple):
    """Consecutive draws of all chains, by (chain, draw, ...). The lists are by group.

    `positions` are in the engine's own coordinates, and are kept only on request.
    """

    quantities: list[xr.Dataset]
    effects: list[NDArray[np.float32]]
    statistics: dict[str, NDArray[Any]]
    divergences: int
    positions: Floats | None

    @classmethod
    def of(cls, analysis: Analysis, groups: dict[str | None, GroupModel], *others: Any) -> Batch:
        named = [
            analysis.family.quantities(own, analysis.designs[name]) for name, own in groups.items()
        ]
        return cls(
            named, [np.asarray(own.effects(), np.float32) for own in groups.values()], *others
        )

    def thinned(self, step: int) -> Batch:
        kept = slice(step - 1, None, step)
        return self._replace(
            quantities=[own.isel(draw=kept) for own in self.quantities],
            effects=[own[:, kept].copy() for own in self.effects],
            statistics={name: values[:, kept] for name, values in self.statistics.items()},
        )


NO_PARTICIPANTS = np.empty((0, 0), dtype=np.int64)


class Integrand(NamedTuple):
    """For bridge sampling: draws by (chain, draw, coordinate), and their log density by row.

    Adding `log_constant` makes that likelihood times prior, without the multinomial coefficients.
    The first `n_hyper` coordinates lie above the participants. Any coordinates that are `own`, by
    (effect, participant), enter only that participant's share of the log density. `log_density`
    also gives those shares, by (row, participant), and may overwrite its rows.
    """

    draws: Floats
    log_density: Callable[[Floats], tuple[Floats, Floats]]
    n_hyper: int
    log_constant: float = 0
    own: NDArray[np.int64] = NO_PARTICIPANTS


class Umbrella(NamedTuple):
    """Multiplies the posterior by exp(-|weights · locations - centre|² / 2).

    `weights` are by (form, group, column of the design).
    """

    weights: Floats
    centre: Floats


# Runs a chain of so many draws under each umbrella. It gives locations by (umbrella, draw, ...).
type Windows = Callable[[Sequence[Umbrella], int, np.random.Generator, Progress], Floats]


class Run:
    """The chains for some of an analysis's groups, which can be continued or started again."""

    def __init__(
        self, analysis: Analysis, settings: Settings, rng: np.random.Generator, progress: Progress
    ) -> None:
        self.analysis, self.chains, self.rng, self.progress = (
            analysis,
            settings.chains,
            rng,
            progress,
        )
        self.target_accept, self.thin = settings.target_accept or _ACCEPTANCE_LADDER[0], 1
        self.batches: list[Batch] = []

    @property
    def n_coordinates(self) -> int:
        raise NotImplementedError

    @property
    def costly(self) -> bool:
        return self._step_cost > _COSTLY

    @property
    def _step_cost(self) -> float:
        design = self.analysis.design
        probits = len(design.counts) * len(design.forest.parameters)
        return probits + len(design.effect_columns) ** 3 / 8

    def sample(self, draws: int, stage: str, positions: bool) -> Batch:
        """Warm up, and keep `draws` a chain, each the last of `thin` transitions."""
        raise NotImplementedError

    def integrand(self, positions: Floats) -> Integrand:
        raise NotImplementedError

    def relearned(self) -> bool:
        """Change the way of sampling if the last draws show a better one, and say whether."""
        return False

    @property
    def draws(self) -> int:
        return sum(batch.statistics["diverging"].shape[1] for batch in self.batches)

    @property
    def divergences(self) -> int:
        return sum(batch.divergences for batch in self.batches)

    @property
    def divergent(self) -> float:
        return self.divergences / (self.draws * self.thin * self.chains)

    def extend_to(self, draws: int, thin: int = 1, positions: bool = False) -> None:
        if thin > self.thin:
            self.batches = [batch.thinned(thin // self.thin) for batch in self.batches]
            self.thin = thin
        if draws > self.draws:
            stage = f"to {draws * thin:,} draws a chain"
            self.batches.append(self.sample(draws - self.draws, stage, positions))

    def extend_adapting(
        self, draws: int, thin: int = 1, positions: bool = False, afresh: int | None = None
    ) -> None:
        """Draws are discarded while they show that the sampler can do much better.

        The run then starts with as many as before, or with `afresh`.
        """
        self.extend_to(draws, thin, positions)
        while self.relearned() or self._slowed_down():
            self.batches = []
            self.extend_to(afresh or draws, thin, positions)

    def _slowed_down(self) -> bool:
        higher = [rung for rung in _ACCEPTANCE_LADDER if rung > self.target_accept]
        if self.divergent <= MAX_DIVERGENT or not higher:
            return False
        self.target_accept = higher[min(self.divergent > 0.02, len(higher) - 1)]
        return True

    def quantities(self) -> list[xr.Dataset]:
        of_groups = zip(*(batch.quantities for batch in self.batches), strict=True)
        return [parts[0] if len(parts) == 1 else xr.concat(parts, "draw") for parts in of_groups]


class Engine:
    """A way to sample the posterior of an analysis."""

    name: ClassVar[str]

    def supports(self, analysis: Analysis) -> bool:
        return True

    def runs(
        self, analysis: Analysis, settings: Settings, rng: np.random.Generator, progress: Progress
    ) -> list[Run]:
        """Between them they have all groups, in order."""
        raise NotImplementedError

    def under(
        self, umbrella: Umbrella, analysis: Analysis, rng: np.random.Generator, progress: Progress
    ) -> Run:
        """For all groups together."""
        raise NotImplementedError

    def windows(self, analysis: Analysis, rng: np.random.Generator, progress: Progress) -> Windows:
        raise NotImplementedError

    def fit(
        self, analysis: Analysis, settings: Settings, seed: int, progress: Progress
    ) -> Posterior:
        with one_blas_thread():
            runs = self.runs(analysis, settings, np.random.default_rng(seed), progress)
            if settings.draws is None:
                quantities, tables = _until_converged(runs, settings, progress)
            else:
                for run in runs:
                    run.extend_to(settings.draws)
                quantities, tables = [own for run in runs for own in run.quantities()], []
        notes = {
            "engine": self.name,
            "divergences": sum(run.divergences for run in runs),
            "largest_divergent_share": max(run.divergent for run in runs),
            "target_accept": max(run.target_accept for run in runs),
            "thinning": max(run.thin for run in runs),
            "until_converged": int(settings.draws is None),
        }
        return gathered(analysis, [run.batches for run in runs], quantities, tables, notes)


def gathered(
    analysis: Analysis,
    runs: Sequence[Sequence[Batch]],
    quantities: Sequence[xr.Dataset],
    diagnostics: Sequence[pd.DataFrame],
    notes: dict[str, Any],
) -> Posterior:
    """`quantities` and any `diagnostics` are by group."""
    groups = analysis.groups
    sampled = merge_groups(dict(zip(groups, quantities, strict=True)))
    statistics = {
        name: _JOINED.get(name, np.max)(
            [np.hstack([b.statistics[name] for b in run]) for run in runs], axis=0
        )
        for name in runs[0][0].statistics
    }
    coords = {name: sampled[name] for name in SAMPLES}
    stored = xr.Dataset({name: (SAMPLES, own) for name, own in statistics.items()}, coords, notes)
    effects = None
    if not analysis.pooled:
        shape = (analysis.design.n_participants, len(analysis.design.effect_columns))
        effects = np.empty((*(sampled.sizes[name] for name in SAMPLES), *shape), dtype=np.float32)
        of_groups = (own for run in runs for own in zip(*(b.effects for b in run), strict=True))
        for people, parts in zip(groups.values(), of_groups, strict=True):
            ends = np.cumsum([part.shape[1] for part in parts])
            for part, end in zip(parts, ends, strict=True):
                effects[:, end - part.shape[1] : end, people] = part
    diagnosed = by_group(dict(zip(groups, diagnostics, strict=True))) if diagnostics else None
    return Posterior(analysis, sampled, effects, stored, diagnosed)


def _until_converged(
    runs: Sequence[Run], settings: Settings, progress: Progress
) -> tuple[list[xr.Dataset], list[pd.DataFrame]]:
    design = runs[0].analysis.design
    per_draw = 4 * settings.chains * design.n_participants * len(design.effect_columns)
    per_draw *= not runs[0].analysis.pooled
    first = _FIRST_COSTLY_DRAWS if runs[0].costly else FIRST_DRAWS
    draws, thins = min(first, settings.max_draws), [1] * len(runs)
    while True:
        for run, thin in zip(runs, thins, strict=True):
            run.extend_adapting(draws, thin, afresh=min(first, draws) if len(runs) == 1 else None)
        draws = runs[0].draws
        by_run = [run.quantities() for run in runs]
        judged = [[_judge(own, settings.judged, progress) for own in part] for part in by_run]
        wanted = [
            _wanted(draws * thin, own, settings) for thin, own in zip(thins, judged, strict=True)
        ]
        if wanted == [draws * thin for thin in thins]:
            tables = [table for part in judged for table, _ in part]
            return [own for part in by_run for own in part], tables
        draws, thins = _thinned(wanted, thins, per_draw, settings.max_draws)


def _wanted(transitions: int, judged: list[tuple[pd.DataFrame, bool]], settings: Settings) -> int:
    """How long a run's chains should be: as they are, if more is not needed or will not help."""
    needed = max(shortfall(table) for table, _ in judged)
    stuck = any(modes for _, modes in judged) and transitions >= _PATIENCE_WITH_MODES
    if needed <= 1 or stuck or transitions + _STEP > settings.max_draws:
        return transitions
    wanted = transitions * min(max(1.2 * needed, 1.4), 4)
    return _STEP * min(math.ceil(wanted / _STEP), settings.max_draws // _STEP)


def _thinned(
    wanted: list[int], thins: list[int], per_draw: int, most: int
) -> tuple[int, list[int]]:
    """All runs keep the same number of draws, so a slow one is thinned to spare the others.

    Of the ways to give each what it wants, this takes one that fits in memory, with the fewest
    transitions.
    """
    steps = [2**k for k in range(_MOST_THINNING.bit_length())]
    ways = []
    for draws in sorted({own // step for own in wanted for step in steps}, reverse=True):
        needed = [
            max(thin, 2 ** math.ceil(math.log2(max(own / draws, 1))))
            for own, thin in zip(wanted, thins, strict=True)
        ]
        enough = draws >= FIRST_DRAWS or needed == thins
        if enough and max(needed) <= _MOST_THINNING and draws * max(needed) <= most:
            ways.append((draws, needed))
    return min(ways, key=lambda way: (max(way[0] * per_draw, _EFFECT_BYTES), way[0] * sum(way[1])))


def _judge(
    quantities: xr.Dataset, judged: tuple[str, ...], progress: Progress
) -> tuple[pd.DataFrame, bool]:
    labels, draws = selected(quantities, judged)
    progress.stage("Checking convergence", len(draws))
    table = diagnose(draws, report=progress.update).set_index(labels)
    return table, len(draws) > 0 and in_separate_modes(draws[np.argmax(table["r_hat"].fillna(0))])
