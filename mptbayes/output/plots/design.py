"""Cells, regression lines and items. Dictionaries of lines are by parameter, then by label."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from mptbayes.output.plots.style import GREY, colour, decorate, legible, line, panels, points
from mptbayes.output.plots.text import plain

type Lines = Mapping[str, Mapping[str, pd.DataFrame]]

_MOST_NAMED_ITEMS, _LONGEST_UPRIGHT = 30, 24

type Limits = tuple[float, float] | None


def _padded(limits: Limits) -> Limits:
    return limits and (limits[0] - 0.02, limits[1] + 0.02)


@legible
def interactions(lines: Lines, x: str, y: str, limits: Limits, ax: Any = None) -> Figure:
    figure, axes = panels(len(lines), (2.5, 2.7), ax, sharey=limits is not None)
    for (name, tables), panel in zip(lines.items(), axes, strict=True):
        handles = []
        for index, table in enumerate(tables.values()):
            places = np.arange(len(table)) + 0.25 * ((index + 0.5) / len(tables) - 0.5)
            panel.vlines(places, table["lower"], table["upper"], color=colour(index), lw=1.2)
            handles += panel.plot(places, table["y"], lw=1, **points(index, 5) | line(index))
        labels = list(map(plain, table.index))
        slanted: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
        long = len(labels) * max(map(len, labels)) > _LONGEST_UPRIGHT
        panel.set_xticks(range(len(labels)), labels, **(slanted if long else {}))
        panel.set(title=plain(name), ylim=_padded(limits), xlim=(-0.5, len(labels) - 0.5))
        panel.grid(axis="y", lw=0.4, alpha=0.5)
    return decorate(figure, axes, plain(x), y, handles, list(tables))


@legible
def regressions(
    lines: Lines, people: Mapping[str, pd.DataFrame], x: str, y: str, limits: Limits, ax: Any = None
) -> Figure:
    """`people` has the columns `x`, `y` and `line`."""
    figure, axes = panels(len(lines), (2.7, 2.7), ax, sharey=limits is not None)
    for (name, tables), panel in zip(lines.items(), axes, strict=True):
        handles = []
        if (own := people.get(name)) is not None:
            colours = {label: colour(index) for index, label in enumerate(tables)}
            inks = [colours.get(label, GREY) for label in own["line"]]
            panel.scatter(own["x"], own["y"], s=9, c=inks, alpha=0.5, lw=0)
        for index, table in enumerate(tables.values()):
            band = table.index, table["lower"], table["upper"]
            panel.fill_between(*band, color=colour(index), alpha=0.2, lw=0)
            handles += panel.plot(table.index, table["y"], **line(index))
        panel.set(title=plain(name), ylim=_padded(limits))
    return decorate(figure, axes, plain(x), y, handles, list(tables))


@legible
def caterpillars(tables: Mapping[str, pd.DataFrame], ax: Any = None) -> Figure:
    """A panel for each table of items. Of many, only some are named."""
    rows = min(max(map(len, tables.values())), _MOST_NAMED_ITEMS)
    figure, axes = panels(len(tables), (2.9, 1 + 0.14 * rows), ax, columns=3, sharex=True)
    for (name, table), panel in zip(tables.items(), axes, strict=True):
        table, places = table.sort_values("mean"), np.arange(len(table))
        thin = min(1.2, 60 / len(table))
        panel.hlines(places, table["lower"], table["upper"], color=colour(0), lw=thin, alpha=0.6)
        panel.plot(table["mean"], places, **points(0, 3 if thin > 1 else 1))
        panel.axvline(0, color=GREY, lw=0.8)
        named = np.unique(np.linspace(0, len(table) - 1, rows).round().astype(int))
        panel.set_yticks(named, list(map(plain, table.index[named])), fontsize=7)
        panel.set_title(plain(name))
    return decorate(figure, axes, "Distance from the average item, in probits")
