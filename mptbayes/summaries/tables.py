"""Tables of posterior means, SDs and intervals."""

import itertools
import re
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mptbayes.data.groups import two_groups
from mptbayes.display import by_group, ordered_index
from mptbayes.errors import MPTError, quote, tails, unknown
from mptbayes.observations.contaminants import ContaminatedCounts
from mptbayes.posterior.convergence import diagnose
from mptbayes.posterior.draws import Posterior
from mptbayes.posterior.quantities import flatten, pair_name
from mptbayes.progress import Progress
from mptbayes.trees.equations import NAME
from mptbayes.trees.program import Floats

MEANINGS = {
    "theta_median": "population median, Φ(mu), which TreeBUGS calls the mean",
    "total_time": "sum of a branch's median process times",
    "theta_mean": "population mean on the probability scale",
    "theta_sd": "population SD on the probability scale",
    "mu": "population mean on the probit scale",
    "sigma": "population SD on the probit scale",
    "cell_sigma": "the same in each between-participant cell, whose mean variance is sigma²",
    "alpha": "first shape of the beta population",
    "beta": "second shape of the beta population",
    "rho": "correlation on the probit scale",
    "slope": "probit change per unit of the predictor",
    "slope_std": "standardised slope",
    "factor_effect": "a level's probit distance from the mean of all levels",
    "slope_sigma": "SD of a slope across participants",
    "slope_rho": "correlation of a slope across participants",
    "item_sigma": "SD of crossed effects on the probit scale",
    "item_rho": "correlation of crossed effects",
    "extension": "a variable that was added in PyMC",
}


def describe(draws: NDArray[Any], index: pd.Index, level: float) -> pd.DataFrame:
    """For draws by (quantity, chain, draw)."""
    flat = draws.reshape(len(draws), draws.shape[1] * draws.shape[2])
    lower, upper = np.quantile(flat, tails(level), axis=1)
    spread = flat.std(axis=1, ddof=1, dtype=float) if flat.shape[1] > 1 else np.nan
    return pd.DataFrame(
        {"mean": flat.mean(axis=1, dtype=float), "sd": spread, "lower": lower, "upper": upper},
        index,
    )


def describe_fully(draws: NDArray[Any], index: pd.Index, level: float) -> pd.DataFrame:
    table = describe(draws, index, level)
    with Progress() as progress:
        progress.stage("Computing diagnostics", len(draws))
        diagnostics = diagnose(draws, tail=False, report=progress.update)
    return _with_diagnostics(table, diagnostics)


def _with_diagnostics(table: pd.DataFrame, diagnostics: pd.DataFrame) -> pd.DataFrame:
    return table.assign(
        ess_bulk=diagnostics["ess_bulk"].to_numpy(), r_hat=diagnostics["r_hat"].to_numpy()
    )


def describe_signed(draws: Floats, index: pd.Index, level: float) -> pd.DataFrame:
    """With the Bayesian p. It is undefined for a difference that the model fixes at 0."""
    positive = np.where(draws.any(axis=(1, 2)), (draws > 0).mean(axis=(1, 2)), np.nan)
    return describe(draws, index, level).assign(prob_positive=positive)


def summary(posterior: Posterior, level: float) -> pd.DataFrame:
    labels, draws = posterior.flat
    return _with_diagnostics(describe(draws, labels, level), posterior.convergence.table)


def participants(posterior: Posterior, level: float) -> pd.DataFrame:
    sample = posterior.analysis.sample
    theta = posterior.theta(sample.forest.determined)
    index = ordered_index(
        itertools.product(sample.participants, sample.forest.determined),
        ["participant", "parameter"],
    )
    draws = np.moveaxis(theta.reshape(*posterior.shape, -1), -1, 0)
    parts = [slice(start, start + 2000) for start in range(0, len(index), 2000)]
    return pd.concat(
        [
            describe_fully(np.array(draws[part], dtype=float, order="C"), index[part], level)
            for part in parts
        ]
    )


def contaminants(posterior: Posterior) -> pd.DataFrame:
    """Each participant's posterior probability to be one."""
    analysis, parts = posterior.analysis, []
    for name, design in analysis.designs.items():
        if not isinstance(observed := design.observed, ContaminatedCounts):
            raise MPTError(
                "This fit has no contaminants. Use LatentTrait(model, contaminants=True)."
            )
        picks = posterior.picks(4000)
        batches = np.array_split(
            picks, min(1 + len(picks) * design.counts.size // 10**7, len(picks))
        )
        chances = (observed.chances(posterior.probits(name, own, design)) for own in batches)
        parts.append(sum(own.sum(axis=0) for own in chances) / len(picks))
    index = pd.Index(analysis.sample.participants, name="participant")
    return pd.DataFrame({"probability": np.hstack(parts)[analysis.participant_order]}, index)


def reliability(posterior: Posterior) -> pd.DataFrame:
    """The variance of participants' posterior means, as a share of that plus their
    posterior variance.
    """
    analysis, picks = posterior.analysis, posterior.picks(2000)
    if analysis.pooled:
        raise MPTError(
            "A pooled fit has no estimates for participants, so they have no reliability."
        )
    sums = sum(
        np.array([theta.sum(axis=0), (theta**2).sum(axis=0)])
        for _, theta in posterior.participant_thetas(picks)
    )
    means, squares = np.asarray(sums) / len(picks)
    forest, tables = analysis.sample.forest, {}
    index = pd.Index(forest.reported, name="parameter")
    varying = [name for name in forest.determined if name not in analysis.common]
    for group, people in analysis.groups.items():
        between = pd.DataFrame(means[people], columns=index).var()
        within = (squares - means**2)[people].mean(axis=0)
        tables[group] = (between / (between + within))[varying].to_frame("reliability")
    return by_group(tables)


def items(posterior: Posterior, level: float) -> pd.DataFrame:
    tables = {}
    for name, design in posterior.analysis.designs.items():
        if not design.crossed:
            raise MPTError("This fit has no item effects. Add them, as in 'D ~ (1 | word)'.")
        own, parts = posterior.levels[name], []
        centres = own.of_parameters(design).as_normal().mu
        for k, (factor, draws) in enumerate(zip(design.crossed, own.crossed_levels, strict=True)):
            seen = np.unique(design.crossed_level[:, k])
            index = ordered_index(((factor.name, factor.labels[j]) for j in seen), ["term", "item"])
            effects = np.moveaxis(draws[..., seen], -1, 0)
            eta = effects + centres[..., design.targets([factor.term])[0]]
            theta = design.forest.link(factor.term.parameter).value(eta).mean(axis=(1, 2))
            parts.append(describe(effects, index, level))
            parts[-1]["theta"] = np.nan if factor.term.predictors else theta
        tables[name] = pd.concat(parts)
    return by_group(tables)


def varying_pairs(posterior: Posterior) -> NDArray[np.intp]:
    """The pairs that can correlate, as places in `forest.determined`."""
    analysis = posterior.analysis
    names = analysis.sample.forest.determined
    varying = [k for k, name in enumerate(names) if name not in analysis.common]
    if analysis.pooled or len(varying) < 2 or min(map(len, analysis.groups.values())) < 3:
        raise MPTError(
            "Correlations need two parameters that vary, and three participants in each group."
        )
    return np.array(list(itertools.combinations(varying, 2)))


def sample_correlations(posterior: Posterior, level: float) -> pd.DataFrame:
    """Pearson correlations of participants' θ within each draw."""
    analysis, pairs = posterior.analysis, varying_pairs(posterior)
    names, tables = analysis.sample.forest.determined, {}
    theta = posterior.theta(names)
    for name, people in analysis.groups.items():
        matrices = np.array([correlate(chain[:, people], chain[:, people]) for chain in theta])
        index = pd.Index([pair_name(names[a], names[b]) for a, b in pairs], name="parameter")
        tables[name] = describe_fully(
            np.moveaxis(matrices[..., pairs[:, 0], pairs[:, 1]], -1, 0), index, level
        )
    return by_group(tables)


def correlate(first: NDArray[Any], second: NDArray[Any]) -> Floats:
    """Correlations between the columns of two arrays by (..., participant, column)."""
    with np.errstate(invalid="ignore"):
        centred = [values - values.mean(axis=-2, keepdims=True) for values in (first, second)]
        left, right = (
            values / np.linalg.norm(values, axis=-2, keepdims=True) for values in centred
        )
    return np.asarray(np.swapaxes(left, -1, -2) @ right, dtype=float)


def chosen_quantity(posterior: Posterior, on: str | None) -> str:
    available = [name for name in MEANINGS if name in posterior.quantities]
    if on is not None and on not in available:
        raise unknown("quantity", on, available, "on")
    return on or posterior.analysis.family.central


def difference_draws(
    posterior: Posterior, first: object, second: object, on: str
) -> tuple[pd.Index, Floats]:
    names = two_groups(posterior.analysis.groups, first, second)
    (labels, minuend), (others, subtrahend) = (
        flatten(posterior.of_group(name), [on]) for name in names
    )
    if not len(labels) or not labels.equals(others):
        raise MPTError(
            f"{quote(on)} is not estimated in both groups. Choose another quantity for on=."
        )
    keys, relative = (
        labels.get_level_values("parameter"),
        posterior.analysis.sample.forest.participant_relative,
    )
    is_kept = [set(re.findall(NAME, key)).isdisjoint(relative) for key in keys]
    return keys[is_kept], (minuend - subtrahend)[is_kept]
