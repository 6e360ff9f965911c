"""Pieces of the page that show a model, a table or a problem. Text is escaped by its tag."""

import base64
import io
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
from shiny import ui

from mptbayes.dataset import Data
from mptbayes.display import as_html
from mptbayes.formats.table import Table, label
from mptbayes.model import Model

MOST_SLIDERS = 30
_MOST_BRANCHES, _PREVIEW = 300, (5, 30)


def problem(text: str) -> Any:
    return ui.p(text, class_="problem", role="alert")


def sliders(names: Sequence[str], values: Mapping[str, float]) -> list[Any]:
    """They are numbered, since a parameter's name need not suit an id."""
    if len(names) > MOST_SLIDERS:
        return []
    return [
        ui.input_slider(f"slider{k}", name, 0, 1, values.get(name, 0.5), step=0.01)
        for k, name in enumerate(names)
    ]


def tree(model: Model, values: Mapping[str, float] | None) -> Any:
    import matplotlib.pyplot as plt

    if len(model.forest.branches) > _MOST_BRANCHES:
        return ui.pre(repr(model))
    figure = model.plot(values)
    figure.savefig(content := io.BytesIO(), format="png", dpi=150)
    plt.close(figure)
    source = f"data:image/png;base64,{base64.b64encode(content.getvalue()).decode()}"
    parts = [ui.img(src=source, alt="The model's trees", width=round(110 * figure.get_figwidth()))]
    if values is not None:
        chances = (f"{name} {p:.2f}" for name, p in model.probabilities(values).items())
        parts.append(
            ui.p(f"Each category's probability, the sum of its branches: {', '.join(chances)}.")
        )
    return ui.div(*parts, ui.tags.details(ui.tags.summary("Equations"), ui.pre(repr(model))))


def understood(data: Data) -> Any:
    totals = ", ".join(f"{name} {total:,}" for name, total in data.counts.sum().items())
    return ui.tags.ul(
        [ui.tags.li(line) for line in (*data._description(), f"Total counts: {totals}")]
    )


def preview(table: Table) -> Any:
    rows, columns = _PREVIEW
    frame = pd.DataFrame([list(map(label, own[:rows])) for own in table.columns[:columns]]).T
    frame.index += 1
    text = as_html("The table begins:", frame.set_axis(table.names[:columns], axis=1))
    return ui.div(ui.HTML(text), class_="report scroll")


def progress(share: float, text: str) -> Any:
    return ui.div(ui.tags.progress(value=f"{share:.2f}", aria_label="Progress"), " ", text)
