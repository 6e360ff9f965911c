"""The engine that samples any analysis: its PyMC model, and the way back from a trace."""

import threading
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, cast

import numpy as np
import nutpie
import pymc as pm
import pytensor.tensor as pt
import xarray as xr

from mptbayes.engines.sampling import (
    STATISTICS,
    Batch,
    Engine,
    Integrand,
    Run,
    Settings,
    Umbrella,
    Windows,
    gathered,
)
from mptbayes.errors import MPTError
from mptbayes.families.levels import SAMPLES
from mptbayes.observations.choice import observed
from mptbayes.observations.counts import Counts
from mptbayes.posterior.analysis import Analysis
from mptbayes.posterior.draws import Posterior
from mptbayes.priors.distributions import Law, Shape
from mptbayes.priors.sources import Reader, Source, Trace
from mptbayes.progress import Progress
from mptbayes.trees.program import Floats

_TUNE = 500


class _Graph(Source):
    """Variables of the current PyMC model."""

    def __init__(self, grouped: bool) -> None:
        self.grouped = grouped

    def variable(self, name: str, law: Law, shape: Shape, read: Reader, *given: Any) -> Any:
        return law.to_pymc(pm, name, shape, *map(pt.as_tensor_variable, given))

    def publish(self, name: str, by_group: Callable[[], Sequence[Any]], *dims: str) -> None:
        values = pt.stack(list(by_group()))
        pm.Deterministic(
            name, values if self.grouped else values[0], dims=("group",) * self.grouped + dims
        )

    def exp(self, values: Any) -> Any:
        return pt.exp(values)

    def phi(self, values: Any) -> Any:
        return pm.math.invprobit(values)

    def probit(self, values: Any) -> Any:
        return pm.math.probit(values)


def _observed(analysis: Analysis) -> tuple[Counts, Any]:
    """The fitted rows and their order, which is the sample's if each participant has one."""
    counts = np.concatenate([design.counts for design in analysis.designs.values()])
    by_participant = not analysis.pooled and len(counts) == len(analysis.sample.participants)
    order = analysis.participant_order if by_participant else None
    starts = np.cumsum([0, *(design.n_participants for design in analysis.designs.values())])
    people = [own.person + k for own, k in zip(analysis.designs.values(), starts, strict=False)]
    parts = [design.outcomes for design in analysis.designs.values()]
    outcomes, rows = np.concatenate(parts), slice(None) if order is None else order
    forest = analysis.sample.forest
    return observed(forest, counts[rows], np.concatenate(people), outcomes[rows]), order


def build_pymc(analysis: Analysis, umbrella: bool = False) -> pm.Model:
    forest, designs = analysis.sample.forest, analysis.designs
    coords = {
        "parameter": forest.parameters,
        "other_parameter": forest.parameters,
        "category": forest.categories,
        "participant": analysis.sample.participants,
    }
    source, (counts, order) = _Graph(None not in designs), _observed(analysis)
    with pm.Model(coords=coords | ({"group": tuple(designs)} if source.grouped else {})) as model:
        groups = {
            name: own._replace(effects=cache(own.effects))
            for name, own in analysis.build(source).items()
        }
        rows = [
            designs[name].probits(effects(), level.coefficients, level.crossed_levels)
            for name, (level, effects) in groups.items()
        ]
        if umbrella:
            parts = (analysis.family.location_parts(own, source) for own in groups.values())
            locations = pt.concatenate([part for own in parts for part in own])
            width = len(designs) * len(analysis.cells.columns)
            gaps = pm.Data("weights", np.zeros((1, width))) @ locations - pm.Data(
                "centre", np.zeros(1)
            )
            pm.Potential("umbrella", -0.5 * (gaps**2).sum())
        eta, dim = pt.concatenate(rows), "group" if analysis.pooled and source.grouped else "row"
        if order is not None:
            eta, dim = eta[order], "participant"
            pm.Deterministic("theta", source.shown(forest, eta), dims=(dim, "parameter"))
        elif dim == "row":
            model.add_coord(dim, range(len(counts.values)))
        if analysis.pooled:
            source.publish("theta_mean", lambda: [source.phi(row[0]) for row in rows], "parameter")
        counts.to_pymc(pm, eta, dim)
    return model


def _batch(analysis: Analysis, trace: xr.DataTree, thin: int = 1) -> tuple[Batch, set[str]]:
    """The draws, and the names of the variables that they used."""
    kept = slice(thin - 1, None, thin)
    draws = trace["posterior"].to_dataset().transpose(*SAMPLES, ...).isel(draw=kept)
    source = Trace(draws, (draws.sizes["chain"], draws.sizes["draw"]))
    groups = {
        name: own._replace(effects=np.asarray(own.effects()).view)
        for name, own in analysis.build(source).items()
    }
    known = trace["sample_stats"].to_dataset() if "sample_stats" in trace else xr.Dataset()
    statistics = {
        ours: known[name].to_numpy()[:, kept]
        for theirs, ours in STATISTICS.items()
        for name in {theirs, ours} & known.keys()
    }
    divergences = int(known["diverging"].sum()) if "diverging" in known else 0
    positions = known["unconstrained_draw"].to_numpy() if "unconstrained_draw" in known else None
    return Batch.of(analysis, groups, statistics, divergences, positions), source.used


def posterior_from(analysis: Analysis, trace: object) -> Posterior:
    """From draws of `build_pymc`'s model, to which a user may have added."""
    if not isinstance(trace, xr.DataTree) or "posterior" not in trace:
        raise MPTError("from_pymc needs the result of pm.sample, with its group 'posterior'.")
    counts = trace["observed_data"].get("counts") if "observed_data" in trace else None
    if counts is not None and not np.array_equal(counts, _observed(analysis)[0].values):
        raise MPTError("The trace is of other counts. Pass the data that you gave to to_pymc.")
    batch, used = _batch(analysis, trace)
    if not all(np.isfinite(effects).all() for effects in batch.effects):
        raise MPTError("The trace has missing draws, as after Ctrl-C. Sample the model again.")
    chains, draws = batch.effects[0].shape[:2]
    notes = {"engine": "external", "divergences": batch.divergences, "thinning": 1}
    notes |= {"largest_divergent_share": batch.divergences / (chains * draws), "until_converged": 0}
    posterior = gathered(analysis, [[batch]], batch.quantities, [], notes)
    own = trace["posterior"].to_dataset().transpose(*SAMPLES, ...)
    own = own[[name for name in own if name not in {*used, "theta", "theta_mean"}]]
    if clashes := own.keys() & posterior.sampled.keys():
        raise MPTError(f"The fit needs the name {clashes.pop()!r} itself. Rename your variable.")
    coords = {name: posterior.sampled[name] for name in SAMPLES}
    return replace(posterior, extension=own.assign_coords(coords).drop_attrs())


class _PyMCRun(Run):
    """nutpie cannot continue a compiled model's chains, so each batch starts afresh."""

    def __init__(
        self,
        analysis: Analysis,
        settings: Settings,
        rng: np.random.Generator,
        progress: Progress,
        umbrella: bool = False,
    ) -> None:
        super().__init__(analysis, settings, rng, progress)
        progress.stage("Compiling the PyMC model", 1, at_once=True)
        self._model = model = build_pymc(analysis, umbrella)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "PyTensor could not link to a BLAS")
            warnings.filterwarnings("ignore", "Numba will use object mode to run RowDensity")
            free = [variable.name for variable in model.free_RVs]
            self.compiled = nutpie.compile_pymc_model(model, var_names=free)

    @property
    def n_coordinates(self) -> int:
        return int(self.compiled.n_dim)

    def sample(self, draws: int, stage: str, positions: bool) -> Batch:
        return _batch(self.analysis, self.trace(draws, stage, positions), self.thin)[0]

    def trace(self, draws: int, stage: str, positions: bool = False) -> xr.DataTree:
        self.progress.stage(f"Sampling {stage}", self.chains * (_TUNE + draws * self.thin))
        done = [0]
        sampler = nutpie.sample(
            self.compiled,
            tune=_TUNE,
            draws=draws * self.thin,
            chains=self.chains,
            seed=int(self.rng.integers(2**63)),
            target_accept=self.target_accept,
            save_warmup=False,
            store_unconstrained=positions,
            progress_bar=False,
            progress_callback=lambda chains: done.append(sum(own.finished_draws for own in chains)),
            blocking=False,
        )
        while True:
            try:
                return cast(xr.DataTree, sampler.wait(timeout=0.1))
            except TimeoutError:
                self.progress.update(done[-1])
            except KeyboardInterrupt:
                sampler.cancel()
                raise

    def hold_under(self, umbrella: Umbrella) -> None:
        weights = umbrella.weights.reshape(len(umbrella.centre), -1)
        data = {"weights": weights, "centre": umbrella.centre}
        # The sampler has its own copy of the data, and `logp_func` reads the model's.
        self.compiled = self.compiled.with_data(**data)
        pm.set_data(data, model=self._model)

    def integrand(self, positions: Floats) -> Integrand:
        lock = threading.Lock()

        def log_density(rows: Floats) -> tuple[Floats, Floats]:
            with lock:  # a PyTensor function keeps its inputs in one place
                values = np.array([self.compiled.logp_func(row)[0] for row in rows])
            return np.where(np.isnan(values), -np.inf, values), np.empty((len(rows), 0))

        # Offsets correlate with the population here, so all do as far as the draws can tell.
        n_dense = min(self.n_coordinates, positions.shape[0] * positions.shape[1] // 30)
        return Integrand(
            positions, log_density, n_dense, -_observed(self.analysis)[0].log_coefficient
        )


class PyMCEngine(Engine):
    name = "pymc"

    def runs(
        self, analysis: Analysis, settings: Settings, rng: np.random.Generator, progress: Progress
    ) -> list[Run]:
        return [_PyMCRun(analysis, settings, rng, progress)]

    def under(
        self, umbrella: Umbrella, analysis: Analysis, rng: np.random.Generator, progress: Progress
    ) -> Run:
        run = _PyMCRun(analysis, Settings(), rng, progress, umbrella=True)
        run.hold_under(umbrella)
        return run

    def windows(self, analysis: Analysis, rng: np.random.Generator, progress: Progress) -> Windows:
        run = _PyMCRun(analysis, Settings(chains=1), rng, progress, umbrella=True)

        def window(umbrella: Umbrella, draws: int) -> Floats:
            run.hold_under(umbrella)
            source = Trace(
                run.trace(draws, "the posterior's tail")["posterior"].to_dataset(), (1, draws)
            )
            return analysis.family.draw_locations(
                source, [*analysis.designs.values()], analysis.shared
            )[0]

        def sample(
            umbrellas: Sequence[Umbrella], draws: int, rng: np.random.Generator, progress: Progress
        ) -> Floats:
            run.rng, run.progress = rng, progress
            return np.array([window(umbrella, draws) for umbrella in umbrellas])

        return sample
