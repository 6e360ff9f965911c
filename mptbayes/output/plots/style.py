"""What all figures share."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, cast
from weakref import WeakSet

import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mptbayes.errors import MPTError, counted
from mptbayes.output.plots.text import choose_fonts, columns_of, folded, make_room, plain

# Okabe and Ito's colours, which stay apart under colour blindness. Markers and dashes differ too.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_MARKERS, _DASHES = "os^Dv<>P", ("-", "--", "-.", ":")
GREY = "#777777"
_unsized = WeakSet[Figure]()


def colour(index: int) -> str:
    return _COLOURS[index % len(_COLOURS)]


def points(index: int, size: int = 4) -> dict[str, Any]:
    return {
        "color": colour(index),
        "marker": _MARKERS[index % len(_MARKERS)],
        "markersize": size,
        "linestyle": "none",
    }


def line(index: int) -> dict[str, Any]:
    return {"color": colour(index), "linestyle": _DASHES[index % len(_DASHES)]}


def legible[**P](draw: Callable[P, Figure]) -> Callable[P, Figure]:
    """For each function that draws a figure. One that the user made keeps its size."""

    @functools.wraps(draw)
    def drawn(*arguments: P.args, **options: P.kwargs) -> Figure:
        figure = draw(*arguments, **options)
        choose_fonts(figure)
        if figure in _unsized:
            _unsized.remove(figure)
            for ax in figure.axes:
                ax.title.set_text(folded(ax.get_title(), 36))
            make_room(figure)
        return figure

    return drawn


def panels(
    count: int, size: tuple[float, float], ax: Any = None, columns: int = 4, **sharing: Any
) -> tuple[Figure, list[Axes]]:
    """`count` axes in rows, each of `size` inches, unless the user gave their own."""
    if ax is not None:
        axes = [ax] if isinstance(ax, Axes) else list(getattr(ax, "flat", ax))
        if len(axes) != count:
            raise MPTError(f"This plot has {counted(count, 'panel')}, so ax= needs that many axes.")
        return cast(Figure, axes[0].get_figure(root=True)), axes
    columns = min(count, columns)
    rows = math.ceil(count / columns)
    figure, grid = plt.subplots(
        rows,
        columns,
        figsize=(max(size[0] * columns, 4), size[1] * rows + 0.5),
        squeeze=False,
        layout="constrained",
        **sharing,
    )
    _unsized.add(figure)
    for index, one in enumerate(grid.flat):
        one.spines[["top", "right"]].set_visible(False)
        if index >= count:
            one.remove()
        elif index + columns >= count:
            one.tick_params(labelbottom=True)
    # A notebook shows the returned figure, and would show an open one a second time.
    if "inline" in plt.get_backend():
        plt.close(figure)
    return figure, list(grid.flat[:count])


def decorate(
    figure: Figure,
    axes: Sequence[Axes],
    x: str = "",
    y: str = "",
    handles: Sequence[Any] = (),
    labels: Sequence[object] = (),
) -> Figure:
    """Add axis labels and a legend: around the panels of our figure, or in the user's axes."""
    own = figure in _unsized
    if len(labels) > 1:
        texts = [folded(plain(label), 60) for label in labels]
        fitting = int(figure.get_figwidth() / (0.6 + 0.07 * max(map(columns_of, texts))))
        above = {"loc": "outside upper center", "ncols": max(min(len(labels), 4, fitting), 1)}
        place: dict[str, Any] = above if own else {}
        (figure if own else axes[0]).legend(handles, texts, frameon=False, fontsize=9, **place)
    if own and len(axes) > 1 and (x or y):
        figure.supxlabel(x, fontsize=10)
        figure.supylabel(y, fontsize=10)
    else:
        axes[0].set(xlabel=x or axes[0].get_xlabel(), ylabel=y or axes[0].get_ylabel())
    return figure


def warn(figure: Figure, converged: bool) -> Figure:
    if not converged:
        look: dict[str, Any] = {"rotation": 20, "fontsize": 26, "color": colour(1), "alpha": 0.5}
        figure.text(0.5, 0.5, "NOT CONVERGED", ha="center", va="center", **look)
    return figure
