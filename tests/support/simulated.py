"""Simulated recognition data, made without the package."""

import numpy as np
import pandas as pd
from scipy.special import ndtr

import mptbayes as mpt


def recognition_counts(rng, detection, guessing, trials, **columns):
    """A row for each pair of probit values."""
    d, g = ndtr(detection), ndtr(guessing)
    hit, fa = rng.binomial(trials, d + (1 - d) * g), rng.binomial(trials, (1 - d) * g)
    counts = {"hit": hit, "miss": trials - hit, "fa": fa, "cr": trials - fa}
    return pd.DataFrame({"id": np.arange(len(hit)), **columns, **counts})


def standardised(rng, count, size):
    """Normal columns whose sample means are exactly 0 and sample covariance exactly I."""
    values = rng.normal(size=(count, size))
    return np.linalg.qr(values - values.mean(axis=0))[0] * np.sqrt(count - 1)


def coins(names):
    """A tree of two categories for each parameter."""
    return mpt.parse_model("\n".join(f"t{p} y{p} {p}\nt{p} n{p} (1-{p})" for p in names))


def coin_counts(hits, trials):
    columns = {f"y{p}": n for p, n in hits.items()} | {f"n{p}": trials - n for p, n in hits.items()}
    return pd.DataFrame({name: np.atleast_1d(values) for name, values in columns.items()})


def mixed_design(seed, count=30, trials=60, gain=(0.8, 0.3), shift=0.4):
    """Groups young and old at the depths deep and flat. D's `gain` from depth is by group."""
    rng, rows = np.random.default_rng(seed), []
    for k, group in enumerate(("young", "old")):
        level, slope, bias = rng.normal(0, [[0.4], [0.25], [0.3]], (3, count))
        for depth, sign in (("deep", 0.5), ("flat", -0.5)):
            detection = level + shift * (1 - k) + sign * (gain[k] + slope)
            own = recognition_counts(rng, detection, bias, trials, group=group, depth=depth)
            rows.append(
                own.assign(id=own["id"] + k * count, age=20 + 50 * k + np.arange(count) % 7)
            )
    return pd.concat(rows, ignore_index=True)
