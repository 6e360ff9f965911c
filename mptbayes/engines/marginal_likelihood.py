"""A Bayesian fit's marginal likelihood."""

import numpy as np

from mptbayes.engines.bridge import Evidence, bridge
from mptbayes.engines.choice import engine_for
from mptbayes.engines.local_density import LogMass
from mptbayes.engines.sampling import Run, Settings, Umbrella, gathered
from mptbayes.errors import MPTError
from mptbayes.machine import one_blas_thread
from mptbayes.posterior.analysis import Analysis
from mptbayes.posterior.convergence import diagnose
from mptbayes.posterior.draws import Posterior
from mptbayes.progress import Progress
from mptbayes.trees.program import Floats

_MOST_STORED = 100_000_000
_LARGEST_ERROR, _FEWEST_IN_OVERLAP = 0.5, 10
_FIRST_DRAWS, _MOST_DRAWS = 2000, 8000
_DRAWS_UNDER_UMBRELLA = 500
_MANY_COORDINATES, _FIRST_DRAWS_WITH_MANY = 300, 500
# Two such errors make 0.1 in ln BF.
_WANTED_ERROR, _NEAR = 0.07, 1.15


def log_marginal_likelihood(
    posterior: Posterior, draws: int | None, rng: np.random.Generator, progress: Progress
) -> Evidence:
    """Bridge sampling needs the sampler's own coordinates, which a fit does not keep, so it
    samples anew.
    """
    posterior.require_own_model("A marginal likelihood")
    settings = Settings(target_accept=float(posterior.statistics.attrs["target_accept"]))
    with one_blas_thread():
        runs = engine_for(posterior.analysis, None).runs(
            posterior.analysis, settings, rng, progress
        )
        parts = []
        for run in runs:
            parts.append(_of_run(run, draws, _WANTED_ERROR / np.sqrt(len(runs))))
            run.batches.clear()
            if np.isnan(parts[-1].value):
                raise MPTError(
                    "The marginal likelihood is unstable: its chains disagree. Raise draws=, or"
                    " simplify the model."
                )
    values, errors, overlaps = zip(*parts, strict=True)
    total = Evidence(sum(values), float(np.linalg.norm(errors)), min(overlaps))
    if not _stable(total):
        raise MPTError(
            f"The marginal likelihood is unstable: its error is {total.error:.2f}, from"
            f" {total.overlap:.0f} effective draws in the overlap. Raise draws=, or compare the"
            " models with mpt.compare."
        )
    return total


def under_umbrella(
    umbrella: Umbrella, analysis: Analysis, rng: np.random.Generator, progress: Progress
) -> tuple[LogMass, Floats]:
    """The log marginal likelihood with this factor in it, and the locations of its draws."""
    with one_blas_thread():
        run = engine_for(analysis, None).under(umbrella, analysis, rng, progress)
        found = _of_run(run, _DRAWS_UNDER_UMBRELLA, _WANTED_ERROR)
    locations = gathered(analysis, [run.batches], run.quantities(), [], {}).locations
    return LogMass(found.value, found.error if _stable(found) else np.inf), locations


def _stable(found: Evidence) -> bool:
    return found.error <= _LARGEST_ERROR and found.overlap >= _FEWEST_IN_OVERLAP


def _of_run(run: Run, draws: int | None, wanted: float) -> Evidence:
    """Without `draws`, a short run tells how long a run the wanted error takes."""
    room = max(_MOST_STORED // (run.chains * run.n_coordinates), 300)
    first = _FIRST_DRAWS_WITH_MANY if run.n_coordinates > _MANY_COORDINATES else _FIRST_DRAWS
    count, most = min(draws or first, room), min(_MOST_DRAWS, room)
    found = _bridged(run, count)
    while count < most and not (_stable(found) if draws else found.error <= _NEAR * wanted):
        # More draws also give a better warp, and a short run's was poor.
        power = 1.3 if count < _FIRST_DRAWS / 2 else 2
        count = int(min(most, count * np.clip((found.error / wanted) ** power, 1.5, 4)))
        found = _bridged(run, count)
    return found


def _bridged(run: Run, count: int) -> Evidence:
    """From `count` draws a chain. The value is NaN if the chains disagree."""
    run.extend_adapting(count, positions=True)
    positions = np.concatenate([batch.positions for batch in run.batches], axis=1)
    integrand = run.integrand(positions)
    hyper = np.moveaxis(integrand.draws[..., : integrand.n_hyper], -1, 0)
    if len(hyper) and diagnose(hyper, tail=False)["r_hat"].max() > 1.05:
        return Evidence(np.nan, np.inf, 0)
    return bridge(integrand, run.rng, run.progress)
