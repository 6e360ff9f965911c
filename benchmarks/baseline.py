"""The speed baseline: an MPT model as a competent user writes it in PyMC, sampled by nutpie.

    python benchmarks/baseline.py trait|beta|crossed MODEL.eqn COUNTS.csv DRAWS SEED...

It does not import mptbayes, and prints one JSON object. It has the package's default priors,
non-centred normal effects, and 2 chains with 500 tuning steps.
"""

import json
import math
import re
import sys
import time
from pathlib import Path

import arviz as az
import numpy as np
import nutpie
import pandas as pd
import pymc as pm
import pytensor.tensor as pt


def latent_trait(size: int, n_participants: int) -> pt.TensorVariable:
    mu = pm.Normal("mu", shape=size)
    spread = pm.HalfNormal.dist(1, shape=size)
    root, rho, sigma = pm.LKJCholeskyCov(
        "root", n=size, eta=1, sd_dist=spread, store_in_trace=False
    )
    pm.Deterministic("theta_median", pm.math.invprobit(mu))
    pm.Deterministic("sigma", sigma)
    pm.Deterministic("rho", rho[np.tril_indices(size, -1)])
    return mu[:, None] + root @ pm.Normal("offsets", shape=(size, n_participants))


def parameters(family: str, size: int, table: pd.DataFrame) -> pt.TensorVariable:
    """By (parameter, row)."""
    if family == "trait":
        return pm.math.invprobit(latent_trait(size, len(table)))
    if family == "crossed":
        (person, people), (item, items) = map(pd.factorize, (table["participant"], table["item"]))
        item_sigma = pm.HalfNormal("item_sigma", 1, shape=size)
        by_item = item_sigma[:, None] * pm.Normal("item_offsets", shape=(size, len(items)))
        return pm.math.invprobit(latent_trait(size, len(people))[:, person] + by_item[:, item])
    mean = pm.Beta("theta_mean", 1, 1, shape=size)
    dispersion = pm.HalfNormal("dispersion", 0.7, shape=size)
    pm.Deterministic("theta_sd", pt.sqrt(mean * (1 - mean) / (dispersion**-2 + 1)))
    alpha, beta = mean / dispersion**2, (1 - mean) / dispersion**2
    return pm.Beta("theta", alpha[:, None], beta[:, None], shape=(size, len(table)))


def build(family: str, equations: str, table: pd.DataFrame) -> pm.Model:
    branches = [line.split() for line in equations.splitlines()[1:]]
    names = sorted(
        {name for *_, product in branches for name in re.findall(r"[A-Za-z]\w*", product)}
    )
    with pm.Model() as model:
        theta = parameters(family, len(names), table)

        def value(factor: str) -> pt.TensorVariable | float:
            if factor.startswith("(1-"):
                return 1 - value(factor[3:-1])
            return theta[names.index(factor)] if factor in names else float(factor)

        trees: dict[str, dict[str, pt.TensorVariable]] = {}
        for tree, category, product in branches:
            cells = trees.setdefault(tree, {})
            cells[category] = cells.get(category, 0) + math.prod(map(value, product.split("*")))
        for tree, cells in trees.items():
            counts, p = table[list(cells)].to_numpy(), pt.stack(list(cells.values()), axis=1)
            if not (used := counts.any(axis=1)).all():
                counts, p = counts[used], p[np.flatnonzero(used)]
            pm.Multinomial(f"counts_{tree}", n=counts.sum(axis=1), p=p, observed=counts)
    return model


def main(family: str, model_path: str, counts_path: str, draws: str, *seeds: str) -> None:
    model = build(family, Path(model_path).read_text(), pd.read_csv(counts_path))
    reported = ("theta_median", "theta_mean", "theta_sd", "sigma", "rho", "item_sigma")
    names = [name for name in reported if name in model.named_vars]
    compiled = nutpie.compile_pymc_model(model, var_names=names, freeze_model=True)
    runs = []
    for seed in seeds:
        start = time.perf_counter()
        trace = nutpie.sample(
            compiled, chains=2, tune=500, draws=int(draws), seed=int(seed), progress_bar=False
        )
        seconds, ess = time.perf_counter() - start, az.ess(trace["posterior"].to_dataset()[names])
        runs.append({"seconds": seconds, "ess": min(float(ess[name].min()) for name in names)})
    print(json.dumps(runs))


if __name__ == "__main__":
    main(*sys.argv[1:])
