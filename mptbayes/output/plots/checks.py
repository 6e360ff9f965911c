"""Observed against predicted. Dictionaries are by group."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mptbayes.output.plots.style import GREY, colour, decorate, legible, panels, points
from mptbayes.output.plots.text import plain


def _diagonal(ax: Axes) -> None:
    low, high = min(ax.get_xlim()[0], ax.get_ylim()[0]), max(ax.get_xlim()[1], ax.get_ylim()[1])
    ax.plot([low, high], [low, high], color=GREY, lw=0.8, zorder=0)
    ax.set(xlim=(low, high), ylim=(low, high), aspect="equal")


@legible
def frequencies(tables: Mapping[Any, pd.DataFrame], ax: Any = None) -> Figure:
    names = list(next(iter(tables.values())).index)
    figure, axes = panels(len(tables), (1.5 + 0.24 * len(names), 2.6), ax, columns=1)
    for (group, table), panel in zip(tables.items(), axes, strict=True):
        if "lower" in table:
            panel.vlines(
                range(len(names)), table["lower"], table["upper"], color=colour(0), lw=4, alpha=0.35
            )
        handles = panel.plot(table["predicted"].to_numpy(), "_", color=colour(0), markersize=9)
        handles += panel.plot(table["observed"].to_numpy(), **points(1, 3))
        panel.set_xticks(range(len(names)), list(map(plain, names)), rotation=90)
        panel.set(
            title=plain(group or ""),
            ylabel="Mean count",
            xlim=(-0.6, len(names) - 0.4),
            ylim=(0, None),
        )
    labels = ["predicted" + ", with 95% interval" * ("lower" in table), "observed"]
    return decorate(figure, axes, handles=handles, labels=labels)


@legible
def covariances(tables: Mapping[Any, pd.DataFrame], ax: Any = None) -> Figure:
    figure, axes = panels(len(tables), (3.4, 3.1), ax, columns=3)
    for index, ((group, table), panel) in enumerate(zip(tables.items(), axes, strict=True)):
        panel.plot(table["predicted"], table["observed"], alpha=0.6, **points(index, 3))
        panel.set_title(plain(group or ""))
        _diagonal(panel)
    return decorate(figure, axes, "Predicted covariance of counts", "Observed")


@legible
def fit_statistics(draws: Mapping[Any, pd.DataFrame], ax: Any = None) -> Figure:
    figure, axes = panels(2 * len(draws), (3.1, 2.9), ax, columns=2)
    for place, panel in enumerate(axes):
        group, table, name = *list(draws.items())[place // 2], f"T{place % 2 + 1}"
        observed, predicted = table[f"{name}_observed"], table[f"{name}_predicted"]
        panel.plot(observed, predicted, ".", color=colour(place // 2), markersize=2, alpha=0.4)
        p = "not available" if observed.isna().all() else f"p = {np.mean(predicted > observed):.2f}"
        panel.set_title(plain(f"{group or ''} {name}: {p}".strip()), fontsize=10)
        _diagonal(panel)
    return decorate(figure, axes, "Observed data", "Replicated data")


@legible
def quantiles(tables: Mapping[Any, pd.DataFrame], label: str, ax: Any = None) -> Figure:
    """A panel for each category. Each observed quantile should lie on its predicted bar."""
    names = list(dict.fromkeys(name for own in tables.values() for name in own.index.unique(0)))
    figure, axes = panels(len(names), (2.3, 2.1), ax)
    handles = {}
    for name, panel in zip(names, axes, strict=True):
        for index, (group, table) in enumerate(tables.items()):
            if name not in table.index:
                continue
            own = table.loc[name]
            x = own.index.to_numpy() + 0.1 * ((index + 0.5) / len(tables) - 0.5)
            panel.vlines(x, own["lower"], own["upper"], color=colour(index), lw=4, alpha=0.3)
            panel.plot(x, own["predicted"], color=colour(index), lw=0.8)
            handles[group] = panel.plot(x, own["observed"], **points(index, 3))[0]
            panel.set(title=plain(name), xticks=own.index)
    x_label = "Quantile. Points are observed; lines and 95% bars are predicted."
    return decorate(figure, axes, x_label, plain(label), list(handles.values()), list(handles))
