"""Each function measures one section of docs/speed.md, and yields its rows."""

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any
from unittest import mock

import numpy as np

import mptbayes as mpt
from benchmarks import jags, workloads
from benchmarks.tables import Rows
from benchmarks.workloads import Workload

SEEDS = (1, 2, 3)
BASELINE = str(Path(__file__).with_name("baseline.py"))


def timed[T](call: Callable[..., T], *arguments: Any, **options: Any) -> tuple[float, T]:
    start = time.perf_counter()
    result = call(*arguments, **options)
    return time.perf_counter() - start, result


def python(*arguments: object, cache: Path | None = None) -> tuple[float, str]:
    """Time a new process. With `cache`, all that it compiles goes there."""
    caches = (
        {}
        if cache is None
        else {
            "NUMBA_CACHE_DIR": str(cache / "numba"),
            "PYTENSOR_FLAGS": f"base_compiledir={cache / 'pytensor'}",
        }
    )
    seconds, done = timed(
        subprocess.run,
        [sys.executable, *map(str, arguments)],
        env=os.environ | caches,
        capture_output=True,
        text=True,
        check=True,
    )
    return seconds, done.stdout


def _our_rate(estimator: Any, workload: Workload, names: list[str]) -> float:
    estimator.fit(workload.data, seed=0, draws=1, chains=1, progress=False)
    rates = []
    for seed in SEEDS:
        seconds, fit = timed(
            estimator.fit, workload.data, seed=seed, draws=2000, chains=2, progress=False
        )
        rates.append(fit.diagnostics().table.loc[names, "ess_bulk"].min() / seconds)
    return median(rates)


def _ratio(
    family: str, estimator: Any, workload: Workload, names: list[str], folder: Path
) -> dict[str, Any]:
    runs = json.loads(python(BASELINE, family, *workload.write(folder), 2000, *SEEDS)[1])
    ours = _our_rate(estimator, workload, names)
    theirs = median(run["ess"] / run["seconds"] for run in runs)
    return {
        "workload": f"{workload.name}, {family}",
        "mptbayes ESS/s": ours,
        "baseline ESS/s": theirs,
        "ratio": ours / theirs,
    }


def _trait_ratios(chosen: list[Workload], folder: Path) -> Rows:
    ratios = []
    for workload in chosen:
        row = _ratio(
            "trait",
            mpt.LatentTrait(workload.model),
            workload,
            ["theta_median", "sigma", "rho"],
            folder,
        )
        ratios.append(row["ratio"])
        yield row
    yield {
        "workload": "geometric mean",
        "mptbayes ESS/s": "",
        "baseline ESS/s": "",
        "ratio": geometric_mean(ratios),
    }


def sampling(folder: Path) -> Rows:
    yield from _trait_ratios([workloads.main_workload(name) for name in workloads.MAIN], folder)


def other_models(folder: Path) -> Rows:
    yield from _trait_ratios(workloads.untuned_workloads(), folder)
    source, crossed = workloads.main_workload("source24"), workloads.crossed_workload()
    yield _ratio("beta", mpt.BetaMPT(source.model), source, ["theta_mean", "theta_sd"], folder)
    estimator = mpt.LatentTrait(crossed.model, formulas="D + g ~ (1 | item)")
    yield _ratio(
        "crossed", estimator, crossed, ["theta_median", "sigma", "rho", "item_sigma"], folder
    )


def against_jags(folder: Path) -> Rows:
    if shutil.which("jags"):
        source = workloads.main_workload("source24")
        ours = _our_rate(
            mpt.LatentTrait(source.model, priors="treebugs"),
            source,
            ["theta_median", "sigma", "rho"],
        )
        theirs = median(jags.ess_per_second(source, seed, folder) for seed in SEEDS)
        yield {
            "workload": source.name,
            "mptbayes ESS/s": ours,
            "JAGS ESS/s": theirs,
            "ratio": ours / theirs,
        }


def new_process(folder: Path) -> Rows:
    """First with empty caches; then other models, with only what the first run left on disk."""
    script = (
        "import sys, mptbayes as m; t = m.read_model(sys.argv[1]);"
        " print(m.LatentTrait(t).fit(m.read_data(sys.argv[2], t), seed=1).summary())"
    )
    first = workloads.untuned_workloads()[0]
    for workload in (first, *map(workloads.main_workload, ("source24", "binding80", "pair1000"))):
        caches = [folder / f"{side}-{workload.name}" for side in ("ours", "theirs")]
        for side, cache in zip(("ours", "theirs"), caches, strict=True):
            if workload is not first:
                shutil.copytree(folder / f"{side}-{first.name}", cache)
        ours = python("-c", script, *workload.write(folder), cache=caches[0])[0]
        seconds, output = python(
            BASELINE, "trait", *workload.write(folder), 2000, 1, cache=caches[1]
        )
        (run,) = json.loads(output)
        # Its 500 tuning steps, and as many of its 2,000 draws as ESS 400 needs.
        theirs = seconds + run["seconds"] * 0.8 * (400 / run["ess"] - 1)
        name = f"first run after installing ({first.name})" if workload is first else workload.name
        yield {
            "new process": name,
            "mptbayes s": ours,
            "baseline s": theirs,
            "share": ours / theirs,
        }


def overheads(folder: Path) -> Rows:
    from mptbayes.engines.fast import engine, nuts, pilot

    def row(name: str, seconds: float) -> dict[str, Any]:
        return {"measure": name, "seconds": seconds}

    source, binding = map(workloads.main_workload, ("source24", "binding80"))
    mpt.LatentTrait(source.model).fit(source.data, seed=0, progress=False)
    for workload in (
        workloads.untuned_workloads()[2],
        workloads.main_workload("pair1000"),
        binding,
    ):
        inside = []

        def counted(*arguments: Any) -> Any:
            seconds, chains = timed(nuts.run_chains, *arguments)
            inside.append(seconds)  # noqa: B023
            return chains

        with (
            mock.patch.object(pilot, "run_chains", counted),
            mock.patch.object(engine, "run_chains", counted),
        ):
            seconds, fit = timed(
                mpt.LatentTrait(workload.model).fit, workload.data, seed=1, progress=False
            )
        yield row(
            f"outside sampling in a later default fit, {workload.name}", seconds - sum(inside)
        )
    yield row(
        "T1 and T2 from 1,000 draws, binding80",
        median(timed(fit.check_fit, seed=seed)[0] for seed in SEEDS),
    )
    read = f"import mptbayes; mptbayes.read_model({source.write(folder)[0]!r})"
    for name, arguments in {
        "import and read a model": ("-c", read),
        "mptbayes --help": ("-m", "mptbayes", "--help"),
        "mptbayes demo": ("-m", "mptbayes", "demo"),
    }.items():
        yield row(name, median(python(*arguments)[0] for _ in SEEDS))


def scaling(folder: Path) -> Rows:
    script = (
        "import resource, sys, time, mptbayes as m; t = m.read_model(sys.argv[1]); e ="
        " m.LatentTrait(t);d = m.read_data(sys.argv[2], t); e.fit(d.to_frame().head(9), draws=1);"
        " start = time.perf_counter();f = e.fit(d, seed=1); f.summary(); f.check_fit();"
        " f.save(sys.argv[3]); assert f.converged;print(time.perf_counter() - start,"
        " resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6)"
    )
    for size in (1000, 10_000):
        workload = workloads.simulated(
            f"pair{size}", mpt.builtin_model("pair_clustering"), size, 20
        )
        seconds, peak = map(
            float, python("-c", script, *workload.write(folder), folder / "fit.nc")[1].split()
        )
        yield {
            "participants": size,
            "fit, summary, checks and saving, s": seconds,
            "peak memory, GB": peak,
        }


def maximum_likelihood(folder: Path) -> Rows:
    from mptbayes.engines.maximum_likelihood.maximum import maximise

    model = mpt.builtin_model("pair_clustering")
    population = mpt.Population.from_moments(mean=dict.fromkeys(model.parameters, 0.5), sd=0.3)
    maximise(model.forest, np.ones((1, 6)))
    for items in (4, 20, 20_000):
        counts = mpt.simulate(
            model, population, participants=20_000, items=items, seed=1
        ).sample.counts
        with mock.patch("mptbayes.machine.process_cores", lambda: 1):
            seconds = median(timed(maximise, model.forest, counts)[0] for _ in SEEDS)
        yield {
            "measure": f"µs a fit on one core, {items:,} pairs and singletons",
            "value": seconds / len(counts) * 1e6,
        }
    fit = mpt.MaximumLikelihood(model, pooling="none").fit(
        mpt.simulate(model, population, participants=100, items=20, seed=1)
    )
    yield {
        "measure": "s for 500 bootstrap samples of the summed G², N = 100",
        "value": median(timed(fit.check_fit, seed=seed)[0] for seed in SEEDS),
    }


def reading(folder: Path) -> Rows:
    workload = workloads.crossed_workload(participants=5000, items=200)
    wide = workload.data.to_frame()
    wide[["participant", "item"]].assign(
        category=wide[list(workload.model.categories)].idxmax(axis=1), rt=np.arange(len(wide)) % 997
    ).to_csv(folder / "trials.csv", index=False)
    for item in (None, "item"):
        seconds = median(
            timed(
                mpt.read_trials,
                folder / "trials.csv",
                workload.model,
                participant="participant",
                item=item,
            )[0]
            for _ in SEEDS
        )
        yield {"measure": f"a million trial rows, item={item!r}", "seconds": seconds}


def analyses(folder: Path) -> Rows:
    """Whole analyses with default settings."""
    crossed, binding = workloads.crossed_workload(), workloads.main_workload("binding80")
    estimator = mpt.LatentTrait(crossed.model, formulas="D + g ~ (1 | item)")
    estimator.fit(crossed.data, draws=1)
    seconds, fit = timed(estimator.fit, crossed.data, seed=1)
    yield {"analysis": crossed.name, "seconds": seconds, "result": f"converged: {fit.converged}"}

    def evidence() -> Any:
        models = (binding.model, binding.model.restrict("d = 0"))
        fits = [mpt.LatentTrait(model).fit(binding.data, seed=1) for model in models]
        return mpt.bayes_factor(*fits, seed=1)

    seconds, found = timed(evidence)
    yield {
        "analysis": f"{binding.name}, two fits and the Bayes factor for d against d = 0",
        "seconds": seconds,
        "result": f"ln BF = {found.log_bf:.2f} ± {found.error:.2f}",
    }
    if workloads.SHARED.is_dir():
        name, model, data, group = workloads.hard_real_data()[0]
        seconds, found = timed(mpt.multiverse, model, data, group=group, seed=1)
        yield {
            "analysis": f"multiverse of {name}",
            "seconds": seconds,
            "result": f"{sum(fit.converged for fit in found.fits.values())} methods converged",
        }


def convergence(folder: Path) -> Rows:
    """Default settings on real data, over five seeds. Times are on the clock."""
    for workload in workloads.hard_real_data() if workloads.SHARED.is_dir() else ():
        for family in (mpt.LatentTrait, mpt.BetaMPT):
            estimator, runs = family(workload.model, group=workload.group), []
            for seed in range(1, 6):
                start = time.perf_counter()
                fit = estimator.fit(workload.data, seed=seed, progress=False)
                seconds, verdict = time.perf_counter() - start, fit.posterior.convergence
                runs.append(
                    (
                        fit.converged,
                        seconds,
                        verdict.table[["ess_bulk", "ess_tail"]].min().min(),
                        verdict.table["r_hat"].max(),
                        verdict.divergent,
                    )
                )
            converged, seconds, ess, r_hat, divergent = zip(*runs, strict=True)
            yield {
                "data": workload.name,
                "family": family.__name__,
                "converged": f"{sum(converged)} of 5",
                "median s": median(seconds),
                "longest s": max(seconds),
                "smallest ESS": min(ess),
                "largest R-hat": f"{max(r_hat):.3f}",
                "divergent at most": f"{max(divergent):.3%}",
            }
