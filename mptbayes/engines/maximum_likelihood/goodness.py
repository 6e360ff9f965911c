"""The test of a maximum-likelihood fit against the saturated model."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from mptbayes.engines.maximum_likelihood import bootstrap, testing
from mptbayes.engines.maximum_likelihood.analysis import Maximum
from mptbayes.engines.maximum_likelihood.bootstrap import bootstrap_p
from mptbayes.engines.maximum_likelihood.clusters import Clusters
from mptbayes.engines.maximum_likelihood.solution import Layout, Solution, solve

_EXACT = 1e-6


def needs_bootstrap(maximum: Maximum) -> bool:
    """Whether χ² cannot judge the fit: summed, under orders, or with only bounds to break."""
    solution = maximum.solution
    at_bounds = not solution.df.sum() and solution.g2.sum() > _EXACT
    irregular = not maximum.pooled or bool(solution.layout.forest.restricting) or at_bounds
    return bool(irregular and maximum.clusters is None)


def _clustered_p(solution: Solution, clusters: Clusters, rows: Any, statistic: float) -> float:
    forest, df = solution.layout.forest, int(solution.df[rows].sum())
    if not isinstance(rows, slice):
        solution = Solution(Layout(forest, 1), solution.rows[rows], solution.theta[rows])
        clusters = Clusters(forest, [clusters.members[rows[0]]])
    orders = (len(forest.orders) or len(forest.restricting)) * len(solution.rows)
    constraints = testing.Constraints(df, 0, orders)
    return testing.run_clustered_test(statistic, clusters, solution, None, constraints).p_value


def goodness(
    maximum: Maximum, exponent: float, samples: int, constant: float, rng: np.random.Generator
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The test by group and, in the last row, overall; and the test by row of counts."""
    solution, layout, clusters = maximum.solution, maximum.solution.layout, maximum.clusters
    if constant:
        corrected = bootstrap.with_zero_correction(solution.rows, layout.forest, constant)
        solution = solve(layout, corrected, maximum.starts)
    statistic = testing.power_divergence(solution.rows, solution.expected, exponent)
    parts: dict[str, Any] = {n: maximum.rows_of(n) for n in maximum.groups if n is not None}
    parts["overall" if "overall" not in parts else "all groups together"] = slice(None)
    df = np.full(layout.n_rows, np.nan) if layout.shared else solution.df
    sums, freedom = np.array([(statistic[own].sum(), df[own].sum()) for own in parts.values()]).T
    freedom[-1] = solution.df.sum()
    table = {"statistic": sums, "df": freedom, "p": testing.chi_square_p(sums, freedom)}
    by_row = {"statistic": statistic, "df": df, "p": testing.chi_square_p(statistic, df)}
    # A saturated model can still break an order or a bound.
    fewest = 0 if layout.forest.restricting or sums[-1] > _EXACT else 1
    if clusters is not None:
        table["p_clustered"] = np.array(
            [
                _clustered_p(solution, clusters, own, value) if size >= fewest else np.nan
                for own, value, size in zip(parts.values(), sums, freedom, strict=True)
            ]
        )
    scale: Any = 1
    if samples:
        null, double = replace(maximum.solution, theta=solution.theta), not maximum.pooled
        levels = bootstrap.deviances(null, samples, rng, double=double, constant=constant)
        units = [slice(None) if layout.shared else own for own in parts.values()]
        totals = np.stack([levels[..., own].sum(axis=-1) for own in units], axis=-1)
        references = {"p_bootstrap": totals[0]}
        if double:
            references["p_double"] = bootstrap.unbiased(totals)
        for column, replicated in references.items():
            table[column] = np.where(freedom >= fewest, bootstrap_p(sums, replicated), np.nan)
        by_row["p_bootstrap"] = np.where(df >= fewest, bootstrap_p(statistic, levels[0]), np.nan)
        scale = np.maximum(levels[0].mean(axis=0) / np.maximum(df, 1), 1)
    if not maximum.pooled and not maximum.textbook:
        # One person's counts are sparse. Each estimate on a bound may add a degree of freedom, and
        # the bootstrap gives Bartlett's correction. Its own p is too coarse for Holm's adjustment.
        on_bounds = np.isin(solution.theta, (0, 1)).sum(axis=1)
        p = testing.chi_square_p(statistic / scale, np.maximum(df + on_bounds, 1))
        by_row["p"] = np.where(df >= fewest, p, np.nan)
    if maximum.errors != "multinomial" and (clusters or (samples and needs_bootstrap(maximum))):
        table |= {"p": table[testing.decisive_p(table)], "p_chi_square": table["p"]}
    return (
        pd.DataFrame(table, pd.Index(list(parts), name="group")),
        pd.DataFrame(by_row | {"p_holm": testing.holm(by_row["p"])}),
    )
