"""The power that a study really has at the size that `sample_size` recommends for a power of .8.

The pilot's estimates are the true population. Each replication runs one study, with a full fit.
All share one recommendation, whose own Monte Carlo error is about 7 points of power.
"""

from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import ndtr

import mptbayes as mpt
from reproductions.error_rates.harness import Outcome, build_seeded_experiment, claims
from reproductions.error_rates.scenarios import COIN, SIGMA

SIMULATION_COUNT = 36
HYPOTHESES = {"items": "p[high] > p[low]", "six groups": "p ~ group"}


def fit_item_pilot(effect: float, item_count: int, item_sd: float) -> Any:
    """Twenty participants answer `item_count` words of each frequency, once each."""
    rng, (participant, level, item) = np.random.default_rng(1), np.indices((20, 2, item_count))
    item_effects = item_sd * stats.zscore(rng.normal(size=(2, item_count)), axis=1, ddof=1)
    probits = item_effects + effect * (0.5 - level) + rng.normal(0, 0.3, (20, 1, 1))
    yes = rng.binomial(1, ndtr(probits))
    columns = {"id": participant, "word": level * item_count + item, "yes": yes, "no": 1 - yes}
    columns["frequency"] = np.array(["high", "low"])[level]
    table = pd.DataFrame({name: values.ravel() for name, values in columns.items()})
    data = mpt.read_data(table, COIN, participant="id", within=["frequency", "word"])
    estimator = mpt.LatentTrait(COIN, formulas="p ~ frequency + (1 | word)")
    return estimator.fit(data, seed=1, progress=False)


def fit_group_pilot() -> Any:
    """Six groups of 20, whose means are evenly spaced over 0.6 probits."""
    residuals = stats.zscore(np.random.default_rng(1).normal(size=(6, 20)), axis=1, ddof=1)
    probits = np.linspace(-0.3, 0.3, 6)[:, None] + SIGMA * residuals
    yes = np.round(100 * ndtr(probits)).astype(int).ravel()
    table = pd.DataFrame({"group": np.repeat(list("abcdef"), 20), "yes": yes, "no": 100 - yes})
    estimator = mpt.LatentTrait(COIN, formulas="p ~ group", equal_variances=True)
    return estimator.fit(table, seed=1, progress=False)


@cache
def _plan_study(scenario: str) -> tuple[Any, int]:
    """Return the pilot's fit and the recommended size of each group."""
    pilot = fit_item_pilot(0.6, 12, 0.4) if scenario == "items" else fit_group_pilot()
    options = {"replications": SIMULATION_COUNT, "seed": 1, "workers": 1, "progress": False}
    size = mpt.sample_size(pilot, HYPOTHESES[scenario], uncertainty=False, **options)
    return pilot, size.participants


def run_planned_study(fit: Any, scenario: str) -> Iterator[Outcome]:
    pilot, size = _plan_study(scenario)
    data = mpt.simulate(pilot, participants=size, seed=fit.seed)
    if (study := pilot.estimator.fit(data, seed=fit.seed, progress=False)).converged:
        if scenario == "items":
            is_success = study.test(HYPOTHESES[scenario]).verdict == "supported"
        else:
            is_success = study.effects()["verdict"].item() == "supported"
        yield claims("sample_size, for 80%", is_success, true=True)


EXPERIMENTS = [build_seeded_experiment(name, run_planned_study, 40) for name in HYPOTHESES]
