"""python -m tests.jags.write: simulate a table, and store what JAGS makes of it.

It needs the program `jags`; the stored means are from JAGS 4.3.1. The models are written out
here, with the default priors of TreeBUGS, so that they owe nothing to the package.
"""

import tempfile
from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
from scipy.special import ndtr

from benchmarks.jags import read_chains, run_chains

HERE = Path(__file__).parent
# So few that the priors matter.
PARTICIPANTS, PAIRS, SINGLETONS = 12, 30, 15
PARAMETERS = "cru"
SEEDS, ITERATIONS = (1, 2), 200_000

PAIR_CLUSTERING = """
for (i in 1:N) {
  c[i] <- theta[i, 1]
  r[i] <- theta[i, 2]
  u[i] <- theta[i, 3]
  p[i, 1] <- c[i] * r[i]
  p[i, 2] <- (1 - c[i]) * u[i] * u[i]
  p[i, 3] <- (1 - c[i]) * 2 * u[i] * (1 - u[i])
  p[i, 4] <- c[i] * (1 - r[i]) + (1 - c[i]) * (1 - u[i]) * (1 - u[i])
  E[i, 1:4] ~ dmulti(p[i, 1:4], pairs)
  F1[i] ~ dbin(u[i], singletons)
}
"""
# The scaled inverse Wishart. `shift` is each participant's predicted probit of r.
LATENT_TRAIT = """
precision ~ dwish(identity, 4)
Q <- inverse(precision)
for (i in 1:N) {
  delta[i, 1:3] ~ dmnorm(zero, precision)
  for (s in 1:3) { theta[i, s] <- phi(mu[s] + xi[s] * delta[i, s] + equals(s, 2) * shift[i]) }
}
for (s in 1:3) {
  mu[s] ~ dnorm(0, 1)
  xi[s] ~ dunif(0, 10)
  theta_median[s] <- phi(mu[s])
  sigma[s] <- xi[s] * sqrt(Q[s, s])
  for (t in 1:3) { rho[s, t] <- Q[s, t] / sqrt(Q[s, s] * Q[t, t]) }
}
"""
NO_SLOPE = "for (i in 1:N) { shift[i] <- 0 }"
SLOPE = """
g ~ dgamma(0.5, 0.5)
slope ~ dnorm(0, g * pow(sd(age), 2))
for (i in 1:N) { shift[i] <- slope * (age[i] - mean(age)) }
"""
BETA = """
for (s in 1:3) {
  alpha[s] ~ dgamma(1, 0.1) T(1,)
  beta[s] ~ dgamma(1, 0.1) T(1,)
  theta_mean[s] <- alpha[s] / (alpha[s] + beta[s])
  theta_sd[s] <- sqrt(theta_mean[s] * (1 - theta_mean[s]) / (alpha[s] + beta[s] + 1))
  for (i in 1:N) { theta[i, s] ~ dbeta(alpha[s], beta[s]) }
}
"""
CASES = {
    "trait": (LATENT_TRAIT + NO_SLOPE, ("theta_median", "sigma", "rho")),
    "slope": (LATENT_TRAIT + SLOPE, ("theta_median", "sigma", "rho", "slope")),
    "beta": (BETA, ("theta_mean", "theta_sd")),
}


def simulated_table():
    rng = np.random.default_rng(1)
    age = rng.integers(20, 80, PARTICIPANTS)
    probits = rng.multivariate_normal([0, 0.2, -0.2], 0.15 * np.eye(3) + 0.15, PARTICIPANTS)
    c, r, u = ndtr(probits - np.outer(age - 50, [0, 0.02, 0])).T
    recalled = [c * r, (1 - c) * u**2, (1 - c) * 2 * u * (1 - u)]
    pairs = rng.multinomial(PAIRS, np.column_stack([*recalled, 1 - sum(recalled)]))
    singletons = rng.binomial(SINGLETONS, u)
    table = pd.DataFrame(pairs, columns=["E1", "E2", "E3", "E4"])
    return table.assign(F1=singletons, F2=SINGLETONS - singletons, age=age)


def posterior_means(case, table):
    population, monitored = CASES[case]
    values = {
        "N": PARTICIPANTS,
        "pairs": PAIRS,
        "singletons": SINGLETONS,
        "E": table[["E1", "E2", "E3", "E4"]].to_numpy(),
        "F1": table["F1"],
        "age": table["age"],
        "zero": np.zeros(3),
        "identity": np.eye(3),
    }
    with tempfile.TemporaryDirectory() as folder:
        model = f"model {{{population}{PAIR_CLUSTERING}}}"
        run_chains(model, values, monitored, SEEDS, ITERATIONS, Path(folder))
        nodes = read_chains(SEEDS, Path(folder))
    for node, draws in nodes.items():
        quantity, _, places = node.rstrip("]").partition("[")
        names = [PARAMETERS[int(place) - 1] for place in (places or "2").split(",")]
        if len(names) == 1 or names[0] < names[1]:
            # The squared deviations test the posterior's width, as the means test its place.
            yield {
                "case": case,
                "quantity": quantity,
                "parameters": " ".join(names),
                "mean": draws.mean(),
                "mean_mcse": float(az.mcse(draws)),
                "variance": draws.var(),
                "variance_mcse": float(az.mcse((draws - draws.mean()) ** 2)),
                "ess": float(az.ess(draws)),
                "r_hat": float(az.rhat(draws)),
            }


if __name__ == "__main__":
    table = simulated_table()
    table.to_csv(HERE / "counts_simulated.csv", index=False)
    means = pd.DataFrame(row for case in CASES for row in posterior_means(case, table))
    means.to_csv(HERE / "posterior.csv", index=False, float_format="%.6g")
