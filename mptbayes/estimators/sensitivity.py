"""How much the priors matter."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from mptbayes.posterior.analysis import Analysis
from mptbayes.posterior.draws import Posterior
from mptbayes.posterior.prior import group_level_prior
from mptbayes.posterior.quantities import flatten
from mptbayes.priors.choices import Priors

ESTIMATES = ["mean", "sd", "lower", "upper"]


def usual_alternatives(priors: Priors, analysis: Analysis) -> dict[str, Priors]:
    """Every prior's scale halved and doubled. TreeBUGS's priors are set against the defaults."""
    if priors.base != "default":
        return {"default": Priors()}
    entries = analysis.family.priors(bool(analysis.formulas))

    def widened(factor: float) -> Priors:
        changes: dict[str, Any] = {
            name: {key: prior.widened(factor) for key, prior in entry.items()}
            for name, entry in entries.items()
            if isinstance(entry, Mapping)
        }
        return replace(priors, **changes)

    return {"narrower": widened(0.5), "wider": widened(2.0)}


def interleaved(found: Mapping[str, tuple[pd.DataFrame, bool]]) -> pd.DataFrame:
    """Each estimate under every prior, from each fit's table and whether it converged."""
    base, tables = found["fitted"][0], {}
    for name, (own, converged) in found.items():
        table = pd.DataFrame(own)[ESTIMATES].reindex(base.index)
        shift = (table["mean"] - base["mean"]) / base["sd"]
        tables[name] = table.assign(shift=shift, converged=converged)
    stacked = pd.concat(tables, names=["priors"])
    rows = np.arange(len(stacked)).reshape(len(tables), -1).T.ravel()
    return stacked.iloc[rows].reorder_levels([*range(1, stacked.index.nlevels), 0])


def prior_and_posterior(
    posterior: Posterior, seed: int, draws: int
) -> tuple[pd.MultiIndex, np.ndarray, np.ndarray]:
    """Labels, and draws by (quantity, draw), for the quantities that both have."""
    rng = np.random.default_rng([seed, 2])
    known, prior = flatten(group_level_prior(posterior.analysis, draws, rng))
    labels, values = posterior.flat
    kept = labels.isin(known)
    return (
        labels[kept],
        prior[known.get_indexer(labels[kept]), 0],
        values[kept].reshape(kept.sum(), -1),
    )


def movement(posterior: Posterior, seed: int, draws: int) -> pd.DataFrame:
    """By quantiles, since some priors have no mean or variance."""
    labels, *both = prior_and_posterior(posterior, seed, draws)
    (prior_low, prior, prior_high), (low, median, high) = (
        np.quantile(values, [0.16, 0.5, 0.84], axis=1) for values in both
    )
    before, after = (prior_high - prior_low) / 2, (high - low) / 2
    columns = {"prior_median": prior, "prior_spread": before, "median": median, "spread": after}
    return pd.DataFrame(
        columns | {"shift": (median - prior) / before, "contraction": 1 - (after / before) ** 2},
        labels,
    )
