"""Rank frequentist fits by an information criterion, allowing for participants' differences."""

from collections.abc import Iterable, Mapping
from functools import cache

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special

from mptbayes.comparisons.comparable import all_of
from mptbayes.comparisons.likelihood_ratio import likelihood_ratio_test
from mptbayes.display import results
from mptbayes.engines.maximum_likelihood.clusters import DesignEffect, effect_of_gains
from mptbayes.errors import MPTError
from mptbayes.estimators.frequentist_fit import FrequentistFit
from mptbayes.estimators.marginal_fit import MarginalFit
from mptbayes.estimators.maximum_likelihood_fit import ALPHA, MaximumLikelihoodFit


def _by_participant(fit: FrequentistFit, by_group: Iterable[ArrayLike], kind: type) -> pd.Series:
    values: np.ndarray = np.empty(len(fit.data), dtype=kind)
    for people, own in zip(fit._groups.values(), by_group, strict=True):
        values[people] = own
    return pd.Series(values, fit.data.participants)


def _design_effect(better: FrequentistFit, worse: FrequentistFit) -> DesignEffect | None:
    """Of the gain in likelihood, if both fits leave the same differences between people out."""
    if better._alike() is None or better._alike() != worse._alike():
        return None
    fits = {"better": better, "worse": worse}
    groups = pd.DataFrame(
        {name: _by_participant(fit, range(len(fit._groups)), int) for name, fit in fits.items()}
    ).loc[list(better.data.participants)]
    pairs, full, null = (
        groups.drop_duplicates().sort_values("better"),
        better._pooled,
        worse._pooled,
    )
    if full and null and full.clusters is not None and pairs["better"].is_unique:
        places = pd.Index(null.sample.forest.categories).get_indexer(
            pd.Index(full.sample.forest.categories)
        )
        cells = null.solution.cells[pairs["worse"]][:, places]
        return full.clusters.effect_between(full.solution.cells, cells)
    high, low = (_by_participant(fit, fit._own_likelihoods(), float) for fit in fits.values())
    gains = (high - low)[groups.index].to_numpy()
    trials = better.data.sample.forest.tree_totals(better.data.sample.by_participant.counts)
    strata = np.unique(np.hstack([groups, trials > 0]), axis=0, return_inverse=True)[1]
    return effect_of_gains(gains, trials.sum(axis=1), strata)


def _lead(
    small: FrequentistFit, large: FrequentistFit, penalty: float, criterion: str, alpha: float
) -> tuple[float, bool]:
    """By how much the freer fit leads, as a deviance, and whether it wins."""
    gain = 2 * (large.log_likelihood - small.log_likelihood)
    extra = large.n_parameters - small.n_parameters
    if small._textbook and large._textbook:
        return gain - penalty, gain > penalty
    effect = _design_effect(*((large, small) if gain > 0 else (small, large)))
    if effect is not None:
        gain = float(np.copysign(effect.if_alike(abs(gain), max(extra, 1)), gain))
        if criterion == "bic":
            penalty = extra * np.log(len(large.data))
    # Dropping an order adds no parameter, but claims that the order is false.
    df = extra or max(small._n_orders - large._n_orders, 0)
    if not df or gain <= max(penalty, 0):
        return gain - penalty, gain > penalty and not df
    if extra and effect is None and all(isinstance(fit, MarginalFit) for fit in (small, large)):
        return gain - penalty, likelihood_ratio_test(small, large).p_value < alpha
    return gain - penalty, special.chdtrc(df, gain) < alpha


def _fia_columns(fits: Mapping[str, FrequentistFit], table: pd.DataFrame) -> str:
    """Add them to the table, and say whether they can be used."""
    from mptbayes.engines.maximum_likelihood.complexity import lower_bound_n

    if not (own := all_of(fits, MaximumLikelihoodFit)):
        raise MPTError("FIA is for MaximumLikelihood fits. Use criterion='bic' or 'aic'.")
    table[["fia", "fia_penalty", "fia_complexity", "fia_error"]] = [
        fit.fia() for fit in own.values()
    ]
    trials = int(next(iter(fits.values())).data.sample.counts.sum())
    table["lower_bound_n"] = bound = lower_bound_n(
        list(table["parameters"]), list(table["fia_penalty"]), trials
    )
    note = (
        f"FIA needs more than {bound:,.0f} trials to rank these models' complexity, and there"
        f" are {trials:,}."
    )
    return f"DO NOT USE this ranking. {note}" if trials <= bound else note


def by_information(fits: Mapping[str, FrequentistFit], criterion: str) -> pd.DataFrame:
    """From the most restricted up, each fit challenges the best so far."""
    table = pd.DataFrame(
        [fit._criteria_row() for fit in fits.values()], pd.Index(list(fits), name="model")
    )
    note = _fia_columns(fits, table) if criterion == "fia" else ""
    # FIA is on the scale of -ln L, the others on twice that.
    scale = 2 if criterion == "fia" else 1
    penalties = dict(zip(fits, scale * table[criterion] + 2 * table["log_likelihood"], strict=True))
    names = sorted(fits, key=lambda name: (fits[name].n_parameters, -fits[name]._n_orders))

    @cache
    def lead(small: str, large: str) -> tuple[float, bool]:
        penalty = penalties[large] - penalties[small]
        return _lead(fits[small], fits[large], penalty, criterion, ALPHA / (len(fits) - 1))

    best, place = names[0], 0
    for k, name in enumerate(names[1:], start=1):
        if lead(best, name)[1]:
            best, place = name, k
    behind = {name: lead(name, best)[0] for name in names[:place]} | {best: 0}
    behind |= {name: -lead(best, name)[0] for name in names[place + 1 :]}
    table["delta"] = np.maximum([behind[name] for name in fits], 0.0) / scale
    weights = np.exp(-table["delta"] * scale / 2)
    order = np.lexsort([table["delta"], [name != best for name in fits]])
    allowance = (
        "Go by delta, which allows for differences between participants; the criteria's own"
        " columns are the textbook's. A freer model comes first only if its gain is also"
        " significant, and otherwise it ties."
    )
    return results(
        table.assign(weight=weights / weights.sum()).iloc[order],
        [f"Ranked by {criterion.upper()}; lower is better.", note],
        ["" if all(fit._textbook for fit in fits.values()) else allowance],
    )
