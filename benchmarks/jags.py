"""The second baseline: the latent-trait model in JAGS, under TreeBUGS's prior."""

import subprocess
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import arviz as az
import numpy as np
from numpy.typing import ArrayLike

from benchmarks.workloads import Workload

_POPULATION = """
for (i in 1:N) {
  delta[i, 1:S] ~ dmnorm(zero, precision)
  for (s in 1:S) { theta[i, s] <- phi(mu[s] + xi[s] * delta[i, s]) }
}
precision ~ dwish(identity, S + 1)
raw <- inverse(precision)
for (s in 1:S) {
  mu[s] ~ dnorm(0, 1)
  xi[s] ~ dunif(0, 10)
  sigma[s] <- xi[s] * sqrt(raw[s, s])
  for (t in 1:S) { rho[s, t] <- raw[s, t] / sqrt(raw[s, s] * raw[t, t]) }
}
"""


def _model_text(workload: Workload) -> str:
    forest, lines = workload.model.forest, []
    for j, cell in enumerate(forest.cells, start=1):
        products = [branch.product for branch in forest.branches if branch[:2] == cell]
        terms = [
            "*".join(
                [
                    str(weight),
                    *(
                        f"({'1-' * flip}theta[i, {forest.parameters.index(name) + 1}])"
                        for name, flip in factors
                    ),
                ]
            )
            for weight, factors in products
        ]
        lines.append(f"p[i, {j}] <- {' + '.join(terms)}")
    for k, part in enumerate(forest.tree_slices, start=1):
        cells = f"[i, {part.start + 1}:{part.stop}]"
        lines.append(f"counts{cells} ~ dmulti(p{cells}, trials[i, {k}])")
    return "model {" + _POPULATION + "for (i in 1:N) {\n" + "\n".join(lines) + "\n}}"


def _dump(values: Mapping[str, ArrayLike]) -> str:
    return "\n".join(
        f'"{name}" <- structure(c({",".join(map(str, np.ravel(array, order="F")))}),'
        f" .Dim=c({','.join(map(str, np.shape(array) or [1]))}))"
        for name, array in values.items()
    )


def run_chains(
    model: str,
    values: Mapping[str, ArrayLike],
    monitored: Sequence[str],
    seeds: Sequence[int],
    iterations: int,
    folder: Path,
) -> None:
    """A process for each seed, with TreeBUGS's default adaptation, burn-in and thinning."""
    (folder / "model.bug").write_text(model)
    (folder / "data.R").write_text(_dump(values))
    processes = []
    for seed in seeds:
        (folder / f"start{seed}.R").write_text(
            f'".RNG.name" <- "base::Mersenne-Twister"\n".RNG.seed" <- {seed}\n'
        )
        script = [
            "model in model.bug",
            "data in data.R",
            "compile",
            f"parameters in start{seed}.R",
            "initialize",
            "adapt 2000",
            "update 2000",
            *(f"monitor {name}, thin(5)" for name in monitored),
            f"update {iterations - 2000}",
            f"coda *, stem(out{seed})",
            "exit",
        ]
        (folder / f"run{seed}.jags").write_text("\n".join(script) + "\n")
        command = ["jags", f"run{seed}.jags"]
        processes.append(subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL))
    statuses = [process.wait() for process in processes]
    if any(statuses):
        raise RuntimeError(f"JAGS ended with the statuses {statuses}.")


def read_chains(seeds: Sequence[int], folder: Path) -> dict[str, np.ndarray]:
    """Draws by (chain, draw) of each node, such as `rho[1,2]`."""
    nodes = (folder / f"out{seeds[0]}index.txt").read_text().split()[::3]
    draws = np.array([np.loadtxt(folder / f"out{seed}chain1.txt")[:, 1] for seed in seeds])
    return dict(zip(nodes, np.split(draws, len(nodes), axis=1), strict=True))


def ess_per_second(workload: Workload, seed: int, folder: Path, iterations: int = 20_000) -> float:
    """Of two chains in parallel."""
    counts, size = workload.data.sample.counts, len(workload.model.parameters)
    values = {
        "N": len(counts),
        "S": size,
        "counts": counts,
        "trials": workload.model.forest.tree_totals(counts),
        "zero": np.zeros(size),
        "identity": np.eye(size),
    }
    start, seeds = time.perf_counter(), (2 * seed + 1, 2 * seed + 2)
    run_chains(_model_text(workload), values, ("mu", "sigma", "rho"), seeds, iterations, folder)
    seconds = time.perf_counter() - start
    draws = read_chains(seeds, folder).values()
    return min(float(az.ess(one)) for one in draws if one.std() > 1e-9) / seconds
