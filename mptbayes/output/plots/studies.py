"""Figures of simulation studies and of the multiverse."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import stats

from mptbayes.errors import MPTError
from mptbayes.output.plots.estimates import draw_intervals
from mptbayes.output.plots.style import GREY, colour, decorate, legible, line, panels, points
from mptbayes.output.plots.text import plain


def _names(table: pd.DataFrame, columns: Sequence[str]) -> pd.Series:
    """Each row's values in those of the columns that vary."""
    varying = [name for name in columns if table[name].nunique() > 1]
    plainly = ("estimator", "statistic", "group", "parameter")
    parts = [
        table[name].astype(str) if name in plainly else f"{name} = " + table[name].astype(str)
        for name in varying
    ]
    return pd.concat(parts, axis=1).agg(", ".join, axis=1) if parts else pd.Series("", table.index)


@legible
def curves(
    table: pd.DataFrame,
    x: str,
    lines: Sequence[str],
    label: str,
    reference: float | None,
    ax: Any = None,
) -> Figure:
    """The columns `y`, `low` and `high` against `x`.

    Without a `reference` level, the diagonal is drawn.
    """
    table = table.dropna(subset=[x, "y"]).sort_values(x, kind="stable")
    if table.empty:
        raise MPTError(
            f"This study has no values of {label.lower()} to plot. Check its statistics."
        )
    title = table["parameter"].where(table["parameter"] != "", table["statistic"])
    if table.groupby("parameter")["statistic"].nunique().drop("", errors="ignore").max() > 1:
        title = table["statistic"] + " " + table["parameter"]
    keys = _names(table, [name for name in lines if name != x])
    figure, axes = panels(title.nunique(), (2.7, 2.5), ax)
    order, handles = list(keys.unique()), {}
    for (name, part), panel in zip(table.groupby(title, sort=False), axes, strict=True):
        for key, own in part.groupby(keys, sort=False):
            index, joined = order.index(key), own[x].is_unique and len(own) > 1
            if joined:
                panel.fill_between(
                    own[x], own["low"], own["high"], color=colour(index), alpha=0.2, lw=0
                )
            else:
                panel.vlines(own[x], own["low"], own["high"], color=colour(index), lw=1)
            (handles[key],) = panel.plot(
                own[x], own["y"], **points(index) | (line(index) if joined else {})
            )
        if reference is None:
            panel.axline((0, 0), slope=1, color=GREY, lw=0.8)
        else:
            panel.axhline(reference, color=GREY, lw=0.8)
        panel.set_title(plain(name), fontsize=10)
    return decorate(figure, axes, plain(x), label, list(handles.values()), list(handles))


@legible
def rank_histograms(ranks: pd.DataFrame, n_ranks: int, n_bins: int) -> Figure:
    groups = ranks.groupby(["quantity", "parameter"], sort=False)["rank"]
    figure, axes = panels(groups.ngroups, (2.6, 1.7), columns=3, sharex=True, sharey=True)
    for (key, own), panel in zip(groups, axes, strict=True):
        panel.axhspan(
            *stats.binom.interval(0.99, len(own), 1 / n_bins), color=GREY, alpha=0.25, lw=0
        )
        panel.hist(own, n_bins, range=(0, n_ranks), color=colour(0), alpha=0.8, rwidth=0.9)
        panel.set_title(plain(" ".join(map(str, key))), fontsize=10)
    return decorate(figure, axes, "Rank of the true value (simulated data)", "Replications")


@legible
def multiverse_forest(table: pd.DataFrame) -> Figure:
    rows = table[table["kind"].isin(["mean", "median"])]
    if rows.empty:
        raise MPTError("No method gave estimates. See .failures.")
    names = (
        rows["method"]
        + np.where(rows["kind"] == "median", " (median)", "")
        + np.where(rows["converged"], "", " (not converged)")
    )
    order = list(names.loc[rows.sort_values(["kind", "pooling"], kind="stable").index].unique())
    figure, axes = panels(rows["parameter"].nunique(), (2.2, 0.6 + 0.24 * len(order)), sharey=True)
    for (parameter, part), panel in zip(
        rows.set_index(names).groupby("parameter", sort=False), axes, strict=True
    ):
        tables = {
            group: own[["estimate", "lower", "upper"]]
            for group, own in part.groupby("group", sort=False)
        }
        handles = draw_intervals(panel, tables, order)
        panel.set(title=plain(parameter), xlim=(-0.02, 1.02))
    return decorate(figure, axes, "Population mean, with 95% interval", "", handles, list(tables))
