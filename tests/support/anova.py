"""Factorial designs whose probits are measured almost exactly, and the default Bayesian ANOVA."""

import numpy as np
import pandas as pd
from scipy import linalg, special, stats

import mptbayes as mpt

COIN = mpt.parse_model("t yes D\nt no (1-D)")
SD, N_TRIALS = 0.5, 2000


def simulate_scores(means, n_participants, seed=1):
    """Return probits by (group, participant, condition), for `means` by (group, condition).

    Between groups, participants' averages have the SD `SD`. Within participants the residuals have.
    """
    rng, (n_groups, n_conditions) = np.random.default_rng(seed), np.shape(means)
    noise = rng.normal(size=(n_groups, n_participants, n_conditions))
    # Orthonormal columns make the sample's covariance that of the population.
    noise = np.linalg.qr(noise - noise.mean(axis=1, keepdims=True))[0] * (n_participants - 1) ** 0.5
    basis = np.vstack([np.ones(n_conditions), linalg.helmert(n_conditions)])
    return np.asarray(means)[:, None] + SD * noise @ basis


def build_data(scores, model=COIN):
    group, participant, condition = np.indices(scores.shape).reshape(3, -1)
    yes = np.round(N_TRIALS * special.ndtr(scores)).astype(int).ravel()
    table = pd.DataFrame(
        {
            "participant": group * scores.shape[1] + participant,
            "group": [f"g{index}" for index in group],
            "condition": [f"c{index}" for index in condition],
            "yes": yes,
            "no": N_TRIALS - yes,
        }
    )
    return mpt.read_data(table, model, within="condition")


def compute_anova_log_bf(scores, term, scale=0.5):
    """Return ln BF for a term of a balanced design (Rouder et al., 2012), by quadrature over g.

    Its orthonormal contrasts are normal with the variance g σ², where σ is the SD of the term's own
    error stratum and g is inverse χ² with 1 df and this scale. σ² has Jeffreys's prior.
    """
    n_groups, n_participants, n_conditions = scores.shape
    if term == "group":
        values = scores.mean(axis=2, keepdims=True)
    else:
        values = scores @ linalg.helmert(n_conditions).T
    cell_means = values.mean(axis=1)
    residual = ((values - cell_means[:, None]) ** 2).sum()
    if term == "condition":
        contrasts, size = cell_means.mean(axis=0), n_groups * n_participants
    else:
        contrasts, size = linalg.helmert(n_groups) @ cell_means, n_participants
    df, residual_df = contrasts.size, n_groups * (n_participants - 1) * values.shape[2]
    explained, g = size * (contrasts**2).sum(), np.exp(np.linspace(-12, 12, 2001))
    ratio = (residual + explained / (1 + size * g)) / (residual + explained)
    log_likelihood = -df / 2 * np.log1p(size * g) - (df + residual_df) / 2 * np.log(ratio)
    log_prior = stats.invgamma.logpdf(g, 0.5, scale=scale**2 / 2) + np.log(g * 24 / 2000)
    return float(special.logsumexp(log_likelihood + log_prior))


def build_routes(n_groups, n_conditions, **options):
    """Return an estimator for each notation of the design."""
    copies = (
        COIN.for_conditions({"condition": [f"c{index}" for index in range(n_conditions)]})
        if n_conditions > 1
        else None
    )
    if n_conditions == 1:
        routes = {"group": (COIN, "group", ()), "formula": (COIN, None, "D ~ group")}
    elif n_groups == 1:
        routes = {"copies": (copies, None, ()), "formula": (COIN, None, "D ~ condition")}
    else:
        routes = {
            "copies": (copies, "group", ()),
            "group": (COIN, "group", "D ~ condition"),
            "formula": (COIN, None, "D ~ group * condition"),
        }
    return {
        name: mpt.LatentTrait(model, group=group, formulas=formulas, **options)
        for name, (model, group, formulas) in routes.items()
    }
