"""Estimates, intervals and distributions. Dictionaries are by group."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mptbayes.output.plots.style import GREY, colour, decorate, legible, line, panels, points
from mptbayes.output.plots.text import folded, plain
from mptbayes.trees.program import Floats

_MOST_LINES, _WORDS_IN_LINE = 150, 45


def draw_intervals(ax: Axes, tables: Mapping[Any, pd.DataFrame], names: Sequence[str]) -> list[Any]:
    """A row for each name. A table's first column is the estimate."""
    handles = []
    for index, table in enumerate(tables.values()):
        rows = table.reindex(names)
        heights = np.arange(len(names)) + 0.6 * ((index + 0.5) / len(tables) - 0.5)
        ax.hlines(heights, rows["lower"], rows["upper"], color=colour(index), lw=1.4)
        handles += ax.plot(rows.iloc[:, 0], heights, **points(index))
    ax.set_yticks(range(len(names)), list(map(plain, names)))
    ax.set_ylim(len(names) - 0.5, -0.5)
    ax.grid(axis="x", lw=0.4, alpha=0.5)
    return handles


@legible
def forest(
    tables: Mapping[Any, pd.DataFrame],
    label: str,
    limits: tuple[float, float] | None,
    ax: Any = None,
    meanings: Mapping[str, str] = {},
    apart: Collection[str] = (),
) -> Figure:
    """The rows `apart` get a second panel."""
    names = list(next(iter(tables.values())).index)
    words = {name: folded(plain(meanings.get(name, "")), _WORDS_IN_LINE) for name in names}
    row = max(0.16 + 0.09 * len(tables), *(0.14 * len(own.splitlines()) for own in words.values()))
    parts = list(filter(None, ([n for n in names if (n in apart) == own] for own in (False, True))))
    size = (5.5 + 2 * any(words.values()), 0.7 + len(names) * row / len(parts))
    heights = [len(part) + 0.5 for part in parts]
    figure, axes = panels(len(parts), size, ax, columns=1, height_ratios=heights)
    for part, panel in zip(parts, axes, strict=True):
        handles = draw_intervals(panel, tables, part)
        if any(map(words.get, part)):
            key = panel.secondary_yaxis("right")
            key.set_yticks(range(len(part)), [words[name] for name in part], fontsize=7)
            key.tick_params(length=0)
        if limits is not None:
            panel.set_xlim(limits[0] - 0.01, limits[1] + 0.01)
        if limits is None or limits[0] < 0:
            panel.axvline(0, color=GREY, lw=0.8)
    return decorate(figure, axes, plain(label), "", handles, list(tables))


def _density(draws: Floats, low: float, high: float) -> tuple[Floats, Floats]:
    """Mirrored at the ends of the range shown, which leaves out some priors' long tails."""
    from arviz_stats.base import array_stats

    shown = draws[(low <= draws) & (draws <= high)]
    if not shown.size or not np.ptp(shown):
        return np.repeat(shown[:1], 2), np.arange(2.0)[: 2 * shown.size]  # a constant is a spike
    # Silverman's rule withstands long tails, but gives no width where half the draws are equal.
    rule = "silverman" if np.ptp(np.quantile(shown, [0.25, 0.75])) > 1e-9 else "scott"
    x, y, _ = array_stats.kde(shown.astype(float), bw=rule, bw_fct=1.2, custom_lims=(low, high))
    return x, y * shown.size / draws.size


@legible
def densities(
    draws: Mapping[Any, Mapping[str, Floats]],
    label: str,
    limits: tuple[float, float] | None,
    ax: Any = None,
) -> Figure:
    """A panel for each parameter, and in it a curve for each key of `draws`."""
    names = list(next(iter(draws.values())))
    figure, axes = panels(len(names), (2.3, 1.8), ax)
    for name, panel in zip(names, axes, strict=True):
        values = np.concatenate([own[name].ravel() for own in draws.values()])
        least, middle, most, last = np.quantile(values, [0.001, 0.5, 0.98, 0.9995])
        low, high = limits or (least, min(last, 2 * most - middle))
        handles = []
        for index, own in enumerate(draws.values()):
            x, y = _density(own[name].ravel(), low, high)
            handles += panel.plot(x, y, **line(index))
            panel.fill_between(x, y, color=colour(index), alpha=0.15, lw=0)
        panel.set(title=plain(name), yticks=[], xlim=(low, high), ylim=(0, None))
        panel.locator_params(axis="x", nbins=3, steps=[1, 2, 5, 10])
    return decorate(figure, axes, plain(label), "Density", handles, list(draws))


@legible
def shrinkage(
    alone: Mapping[Any, pd.DataFrame],
    together: Mapping[Any, pd.DataFrame],
    centres: Mapping[Any, pd.DataFrame],
    limits: tuple[float, float] | None,
    ax: Any = None,
) -> Figure:
    """Each participant's own ML estimate, joined to their posterior mean, beside the group's."""
    names = list(next(iter(together.values())))
    figure, axes = panels(len(names), (2.3, 2.3), ax, sharey=limits is not None)
    for name, panel in zip(names, axes, strict=True):
        handles = []
        for index, group in enumerate(together):
            pairs = np.array([alone[group][name], together[group][name]])[
                :, :: -(-len(together[group]) // _MOST_LINES)
            ]
            shift, row = 0.25 * ((index + 0.5) / len(together) - 0.5), centres[group].loc[name]
            thin: dict[str, Any] = {"lw": 0.5, "alpha": 0.35, "marker": ".", "markersize": 3}
            panel.plot([shift, 1 + shift], pairs, color=colour(index), **thin)
            panel.vlines(1.8 + 2 * shift, row["lower"], row["upper"], color=colour(index))
            handles += panel.plot(1.8 + 2 * shift, row["mean"], **points(index))
        panel.set(title=plain(name), ylim=limits and (-0.03, 1.03), xlim=(-0.3, 2.2))
        panel.set_xticks([0, 1, 1.8], ["alone", "fitted", "group"])
    return decorate(figure, axes, "", "Probability" if limits else "Value", handles, list(together))


@legible
def correlation_matrices(
    tables: Mapping[Any, pd.DataFrame], names: Sequence[str], ax: Any = None
) -> Figure:
    """Tables are indexed by pair. A star marks an interval that excludes 0."""
    side = 1.5 + 0.42 * len(names)
    figure, axes = panels(len(tables), (side + 0.6, side - 0.4), ax, columns=2)
    for (group, table), panel in zip(tables.items(), axes, strict=True):
        matrix = np.full((len(names) - 1, len(names) - 1), np.nan)
        for pair, row in table.iterrows():
            column, place = map(names.index, str(pair).split(":"))
            matrix[place - 1, column] = row["mean"]
            text = f"{row['mean']:z.2f}".replace("0.", ".") + "*" * bool(
                row["lower"] > 0 or row["upper"] < 0
            )
            ink = "white" if abs(row["mean"]) > 0.6 else "black"
            panel.text(column, place - 1, text, ha="center", va="center", fontsize=8, color=ink)
        image = panel.imshow(matrix, cmap="RdBu", vmin=-1, vmax=1)
        panel.set_xticks(
            range(len(matrix)),
            list(map(plain, names[:-1])),
            rotation=90 * (max(map(len, names)) > 3),
        )
        panel.set_yticks(range(len(matrix)), list(map(plain, names[1:])))
        panel.set_title(plain(group or ""))
    figure.colorbar(image, ax=axes, shrink=0.8, label="* BCI excludes 0")
    return figure
