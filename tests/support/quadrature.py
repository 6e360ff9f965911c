"""Six participants' tosses of a coin, and their posteriors on a grid."""

import numpy as np
import pandas as pd
from scipy import special, stats

YES = np.array([0, 3, 5, 6, 9, 10])

COIN = pd.DataFrame({"yes": YES, "no": 10 - YES})


def trait_grid(log_prior=lambda sigma: stats.halfnorm.logpdf(sigma), top=6):
    """The joint density of the COIN data, μ and σ, times the area of a cell."""
    mu = np.linspace(-4, 4, 81)
    sigma = (np.arange(150) + 0.5) * top / 150
    z = np.linspace(-7, 7, 701)
    eta = mu[:, None, None] + sigma[:, None] * z
    log_theta = special.log_ndtr(eta)
    log_rest = special.log_ndtr(-eta)
    weights = stats.norm.pdf(z) * 0.02
    likelihood = np.prod(
        [np.exp(n * log_theta + (10 - n) * log_rest) @ weights for n in YES], axis=0
    )
    return (
        mu[:, None],
        sigma,
        likelihood * stats.norm.pdf(mu)[:, None] * np.exp(log_prior(sigma)) * 0.1 * top / 150,
    )


def beta_grid():
    mean, dispersion = (np.arange(200)[:, None] + 0.5) / 200, (np.arange(400) + 0.5) / 100
    alpha, beta = mean / dispersion**2, (1 - mean) / dispersion**2
    likelihood = np.exp(
        sum(special.betaln(alpha + n, beta + 10 - n) - special.betaln(alpha, beta) for n in YES)
    )
    return mean, dispersion, likelihood * stats.halfnorm.pdf(dispersion, scale=0.7) / 200 / 100


def treebugs_sigma(sigma):
    # The derivative of P(σ ≤ x) = (x/10) √(π/2) erf(10/(x√2)).
    return np.log(
        np.sqrt(np.pi / 2) / 10 * special.erf(10 / sigma / 2**0.5) - np.exp(-50 / sigma**2) / sigma
    )
