"""Tolerances from Monte Carlo error."""

import arviz as az
import numpy as np


def mcse(draws):
    """The SE of the mean of (chain, draw)."""
    return float(az.mcse(np.asarray(draws, dtype=float)))


def assert_mean(draws, expected, expected_se=0.0, what=""):
    error = np.hypot(mcse(draws), expected_se)
    mean = float(np.mean(draws))
    assert abs(mean - expected) <= 4 * error, (
        f"{what}: {mean:.5f} against {expected:.5f}, SE {error:.5f}"
    )


def assert_share(share, expected, n):
    assert abs(share - expected) <= 4 * np.sqrt(expected * (1 - expected) / n), (
        f"{share} against {expected}"
    )
