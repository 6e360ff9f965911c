"""Correlations of participants' parameters with variables outside the model."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
from scipy import special

from mptbayes.design.predictors import predictor
from mptbayes.display import by_group, ordered_index
from mptbayes.errors import MPTError, quote, tails
from mptbayes.posterior.draws import Posterior
from mptbayes.summaries.tables import correlate, describe
from mptbayes.trees.program import Floats

_FEWEST = 4
_GRID = np.linspace(-1, 1, 1002)[1:-1]


def correlation_draws(posterior: Posterior, group: str | None, covariate: str) -> Floats:
    """Pearson's r within each draw, by (parameter, chain, draw).

    As in TreeBUGS, it is on the probit scale for the latent-trait model, and otherwise on θ.
    """
    analysis = posterior.analysis
    people, column = analysis.groups[group], predictor(analysis.sample.by_participant, covariate)
    if column.levels or analysis.pooled or len(people) < _FEWEST:
        raise MPTError(
            f"A correlation with {quote(covariate)} needs numbers in that column, and at least "
            f"{_FEWEST} participants with parameters of their own in each group."
        )
    scale = np.asarray if analysis.family.scale == "probit" else special.ndtr
    parts = [
        correlate(scale(eta[:, people]), column.codes[people, None])
        for _, eta in posterior.participant_probits()
    ]
    return np.concatenate(parts)[..., 0].T.reshape(-1, *posterior.shape)


def population_density(r: Floats, n: int) -> Floats:
    """The posterior of ρ on a grid under a uniform prior, averaged over sample correlations."""
    product = r[:, None] * _GRID
    # Hotelling's (1953) form of the likelihood, which stays finite for large n.
    log_density = (n - 1) / 2 * np.log1p(-(_GRID**2)) - (n - 1.5) * np.log1p(-product)
    density = special.softmax(
        log_density + np.log(special.hyp2f1(0.5, 0.5, n - 0.5, (product + 1) / 2)), axis=1
    )
    return np.asarray(density.mean(axis=0))


def joint_correlation_draws(joint: Posterior, group: str | None, covariate: str) -> Floats:
    """ρ on the probit scale by (parameter, chain, draw), where the covariate is a predictor.

    A Bayesian bootstrap adds the uncertainty about the predictors' own covariances.
    """
    analysis, rng, parts = joint.analysis, np.random.default_rng(0), []
    design = analysis.designs[group].typical
    values = predictor(analysis.sample.by_participant, covariate).codes[analysis.groups[group]]
    nobody = np.zeros((len(values), len(design.effect_columns)))
    total = joint.shape[0] * joint.shape[1]
    for picks in np.array_split(np.arange(total), 1 + total * nobody.size // 2_000_000):
        level, weights = joint.level(group, picks), rng.dirichlet(np.ones(len(values)), len(picks))
        eta = design.probits(nobody[None].repeat(len(picks), axis=0), level.coefficients, [])
        eta -= np.einsum("dp,dps->ds", weights, eta)[:, None]
        x = values - (weights @ values)[:, None]
        variance = np.einsum("dp,dps->ds", weights, eta**2)
        for index, members in design.participants_by_stratum.items():
            stratum = level._replace(population=level.get_population([index]))
            residual = stratum.of_parameters(design).as_normal().sigma
            variance += weights[:, members].sum(axis=1, keepdims=True) * residual**2
        with np.errstate(invalid="ignore"):
            scale = np.sqrt(variance * (weights * x**2).sum(axis=1, keepdims=True))
            parts.append(np.einsum("dp,dps->ds", weights * x, eta) / scale)
    return np.concatenate(parts).T.reshape(-1, *joint.shape)


def _two_step(r: Floats, n: int, level: float) -> list[float]:
    density = population_density(np.quantile(r, (np.arange(200) + 0.5) / 200), n)
    mean, ends = density @ _GRID, np.interp(tails(level), density.cumsum() - density / 2, _GRID)
    return [float(mean), float(np.sqrt(density @ (_GRID - mean) ** 2)), *ends]


def covariate_correlations(
    posterior: Posterior,
    covariates: Sequence[str],
    joint: Callable[[str], Posterior] | None,
    level: float,
) -> pd.DataFrame:
    """`joint` fits a model in which a covariate predicts each parameter."""
    analysis, tables = posterior.analysis, {}
    withheld = analysis.sample.forest.splits.withheld

    def described(draws: Floats) -> list[float]:
        return list(describe(draws[None], pd.RangeIndex(1), level).iloc[0])

    for group, people in analysis.groups.items():
        keys, rows = [], []
        for covariate in covariates:
            draws = correlation_draws(posterior, group, covariate)
            rho = joint_correlation_draws(joint(covariate), group, covariate) if joint else None
            for s, name in enumerate(analysis.sample.forest.parameters):
                if name in (*analysis.common, *withheld) or not np.isfinite(draws[s]).all():
                    continue
                keys += [(covariate, name, "sample"), (covariate, name, "population")]
                rows += [
                    described(draws[s]),
                    _two_step(draws[s], len(people), level) if rho is None else described(rho[s]),
                ]
        tables[group] = pd.DataFrame(
            rows,
            ordered_index(keys, ["covariate", "parameter", "scope"]),
            ["mean", "sd", "lower", "upper"],
        )
    return by_group(tables)
