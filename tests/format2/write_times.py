"""Wrote the `times_*` files of this directory. It needs release 0.2.0.

All data are simulated. The files are permanent: never write them again.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd

import mptbayes as mpt

DIRECTORY = Path(__file__).parent
MODEL = mpt.builtin_model("2ht").restrict("Do = Dn").rename(Do="D")
EQUATIONS = """
old; hit;  D;           mu, sigma, detect
old; hit;  (1-D)*g;     mu, sigma, guess
old; miss; (1-D)*(1-g); mu, sigma, guess
new; cr;   D;           mu, sigma, detect
new; cr;   (1-D)*(1-g); mu, sigma, guess
new; fa;   (1-D)*g;     mu, sigma, guess
"""


def simulate_trials(participant_count=4, trial_count=60):
    rng, size = np.random.default_rng(1), participant_count * trial_count
    is_old, detected = np.arange(size) % 2 == 0, rng.random(size) < 0.6
    said_old = np.where(detected, is_old, rng.random(size) < 0.5)
    category = np.where(is_old, np.where(said_old, "hit", "miss"), np.where(said_old, "fa", "cr"))
    times = rng.normal(500, 60, size) + rng.exponential(np.where(detected, 150, 400))
    participant = np.arange(size) // trial_count
    return pd.DataFrame({"participant": participant, "category": category, "rt": times.round()})


def describe_fit(fit):
    """Numbers that depend on the likelihood, and that a loaded fit computes anew."""
    if isinstance(fit.estimator, mpt.LatentTrait):
        return fit.check_fit(seed=1).cells["predicted"].sort_index().tolist()
    return [fit.log_likelihood, *fit.summary()["se"]]


def fit_cases():
    options = {"outcome": "rt", "unit": "ms", "exclude_trials": "rt > 1200"}
    data = mpt.read_trials(simulate_trials(), MODEL, **options)
    exgauss = mpt.parse_model(EQUATIONS, latent="exgauss")
    yield "times_excluded_ml", mpt.MaximumLikelihood(exgauss).fit(data, seed=1)
    estimator = mpt.LatentTrait(exgauss, correlated=False, common=["g", "sigma", "detect", "guess"])
    yield "times_excluded_bayesian", estimator.fit(data, seed=1, chains=2, draws=50, max_draws=50)
    for name, bins, rules in (("two", 2, ["fast_guess < fast_detect"]), ("three", 3, [])):
        binned = mpt.bin_times(MODEL, data, {"detect": "D", "guess": "(1-D)"}, bins=bins)
        estimator = mpt.MaximumLikelihood(binned.model.restrict(rules))
        yield f"times_{name}_bins", estimator.fit(binned.data, seed=1)


if __name__ == "__main__":
    results = {}
    for name, fit in fit_cases():
        fit.save(DIRECTORY / f"{name}.nc")
        results[name] = describe_fit(fit)
    (DIRECTORY / "times_results.json").write_text(json.dumps(results, indent=1) + "\n")
