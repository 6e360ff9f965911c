"""Run nutpie's NUTS on a compiled target."""

import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import nutpie
from numpy.typing import NDArray
from nutpie.compile_pymc import CompiledPyMCModel

from mptbayes.engines.fast.compiled.callbacks import callbacks
from mptbayes.engines.fast.compiled.memory import LANDED, Record
from mptbayes.engines.fast.jumps import Jumper, Jumps
from mptbayes.engines.fast.landing import JumpingChain, PlainChain
from mptbayes.engines.fast.target import Target, Workspace
from mptbayes.engines.sampling import STATISTICS, Umbrella
from mptbayes.trees.program import Floats

# nutpie's trace in memory reserves this for each dimension and transition, and never uses it.
_RESERVED_BYTES = 80
# With fewer z, leapfrog steps are long enough, and the gap from a normal score is too noisy.
_FEWEST_NORMAL, _LARGEST_GAP = 200, 0.06


@dataclass(frozen=True)
class Segment:
    """Warm-up, then `draws` kept draws, each the last of `thin`."""

    tune: int
    draws: int
    target_accept: float = 0.8
    thin: int = 1
    max_depth: int = 10
    scores: bool = False
    positions: bool = False
    jumps: Sequence[Jumps] = ()

    @property
    def transitions(self) -> int:
        return self.tune + self.draws * self.thin


class Chain(NamedTuple):
    records: list[list[Record]]  # by group and kind of units
    positions: Floats
    statistics: dict[str, NDArray[Any]]
    divergences: int


def joined(records: Sequence[Record]) -> Record:
    """Their draws, one after another."""
    return Record._make(map(np.concatenate, zip(*records, strict=True)))


def run_chains(
    target: Target,
    starts: Sequence[Floats],
    segment: Segment,
    rng: np.random.Generator,
    report: Callable[[int], None],
    umbrellas: Sequence[Umbrella] = (),
) -> list[Chain]:
    """Run a chain from each start, at once. `report` receives the transitions made so far.

    Each chain is a sampler of its own, with its own seed and memory, so the draws do not depend
    on the number of cores. Ctrl-C stops them all and is raised: no partial run is returned.
    """
    kept = (segment.tune, segment.draws, segment.thin, segment.scores, segment.positions)
    jumping = any(plan.needed for plan in segment.jumps)
    targets = [replace(target, umbrella=own) for own in umbrellas] or [target] * len(starts)
    spaces = [Workspace(own, *kept, jumping) for own in targets]
    drivers = [
        JumpingChain(space, segment.transitions, Jumper(target, segment.jumps, *rng.spawn(1)))
        if jumping
        else PlainChain(space, segment.transitions)
        for space in spaces
    ]
    normal = not jumping and _nearly_normal(spaces[0], starts)
    samplers, traces = list[Any](), list[Any]()
    # A refused reservation would abort Python. Twice the amount leaves room for its threads.
    roomy = _can_reserve(2 * _RESERVED_BYTES * sum(map(len, starts)) * segment.transitions)
    with ExitStack() as stack:
        folders = [
            None
            if roomy
            else stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
            for _ in starts
        ]
        try:
            for driver, start, folder in zip(drivers, starts, folders, strict=True):
                seed = int(rng.integers(2**63))
                samplers.append(_start(driver, start, segment, normal, seed, folder))
            while len(traces) < len(samplers):
                try:
                    traces.append(samplers[len(traces)].wait(timeout=0.1))
                except TimeoutError:
                    report(sum(int(space.memory.transitions[0]) for space in spaces))
        finally:
            # Cancelling waits for a trajectory's end, which a refused step brings about at once.
            for space in spaces[len(traces) :]:
                space.memory.jump.phase[0] = LANDED
            for sampler in samplers[len(traces) :]:
                sampler.cancel()
        report(len(spaces) * segment.transitions)
        return [
            _chain(driver.space, driver.statistics(_statistics(trace, folder, segment)), segment)
            for driver, trace, folder in zip(drivers, traces, folders, strict=True)
        ]


def _nearly_normal(space: Workspace, starts: Sequence[Floats]) -> bool:
    """Whether the scores of z are about -z, as they are if the whitening succeeds.

    An integrator that is exact for a normal density (Shahbaba, Lan, Johnson & Neal, 2014) then
    takes steps twice as long. Otherwise it gains nothing, and diverges more often.
    """
    gaps = np.array([(x + space.log_density(x)[1])[space.target.n_hyper :] for x in starts])
    return bool(gaps.shape[1] >= _FEWEST_NORMAL and np.mean(gaps**2) < _LARGEST_GAP)


def _can_reserve(size: int) -> bool:
    """Unused memory costs nothing, except under `ulimit -v` and on Windows."""
    try:
        np.empty(size, dtype=np.uint8)
    except MemoryError:
        return False
    return True


def _start(
    driver: PlainChain, start: Floats, segment: Segment, normal: bool, seed: int, folder: str | None
) -> Any:
    """With a `folder`, the trace goes there. That is slower, and gives the same draws."""
    # nutpie asks again where the density is not finite.
    attempts = (start * 0.9**attempt for attempt in range(1000))
    # This is nutpie's holder for C callbacks, which run without Python's lock. PyMC is not loaded.
    model = CompiledPyMCModel(
        dims={},
        compiled_logp_func=callbacks().log_density,
        compiled_expand_func=driver.after_transition,
        initial_point_func=lambda _: next(attempts),
        shared_data={},
        shared_var_keys={},
        user_data=driver.space.packed.table,
        n_expanded=1,
        shape_info=(["unused"], None, [()]),
        logp_func=driver,
        expand_func=None,
        _n_dim=len(start),
        _shapes={},
        _coords={},
    )
    return nutpie.sample(
        model,
        tune=segment.tune,
        draws=driver.transitions - segment.tune,
        chains=1,
        cores=1,
        seed=seed,
        target_accept=segment.target_accept,
        maxdepth=segment.max_depth,
        exact_normal_trajectory=normal,
        progress_bar=False,
        return_raw_trace=True,
        zarr_store=None if folder is None else nutpie.zarr_store.LocalStore(folder),
        blocking=False,
    )


def _statistics(trace: Any, folder: str | None, segment: Segment) -> dict[str, NDArray[Any]]:
    """Those of each transition after warm-up."""
    if folder is None:
        table = trace.get_arrow_trace()[1][0]
        return {
            ours: table.column(name).to_numpy()[segment.tune :] for name, ours in STATISTICS.items()
        }
    import zarr

    stored: Any = zarr.open_group(folder, mode="r")
    return {ours: stored[f"sample_stats/{name}"][0] for name, ours in STATISTICS.items()}


def _chain(space: Workspace, columns: dict[str, NDArray[Any]], segment: Segment) -> Chain:
    assert space.memory.transitions[0] == segment.transitions, "nutpie reports each transition once"
    kept = {
        name: values[segment.thin - 1 :: segment.thin].copy() for name, values in columns.items()
    }
    kept["diverging"] = columns["diverging"].reshape(segment.draws, segment.thin).any(axis=1)
    records = [[units.record for units in group.units] for group in space.memory.groups]
    return Chain(records, space.memory.positions, kept, int(columns["diverging"].sum()))
