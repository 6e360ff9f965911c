"""`results.plot`. Each method returns its figure, and draws into `ax` if given."""

from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from mptbayes.errors import unknown
from mptbayes.output.plots.studies import curves


class StudyPlots:
    """The plots of a study. `x` is a label of the conditions; the other labels get a line each."""

    def __init__(self, summary: pd.DataFrame, labels: list[str]) -> None:
        self._table, self._labels = pd.DataFrame(summary), labels

    def _curves(
        self, x: str | None, label: str, reference: float | None, ax: Any, *band: pd.Series
    ) -> Figure:
        x = x or next(iter(self._labels), "condition")
        if x not in (known := [*self._labels, "condition", "true"]):
            raise unknown("label", x, known)
        lines = ["estimator", "group", *([] if x == "true" else self._labels)]
        table = self._table.assign(**dict(zip(("y", "low", "high"), band, strict=True)))
        return curves(table, x, lines, label, reference, ax)

    def recovery(self, *, ax: Any = None) -> Figure:
        """Average estimates against true values, with the range that holds 95% of the estimates."""
        band = (self._table[name] for name in ("mean", "q025", "q975"))
        return self._curves("true", "Estimate", None, ax, *band)

    def bias(self, x: str | None = None, *, ax: Any = None) -> Figure:
        """Bias, with the band that holds 95% of the errors."""
        ends = (self._table[name] - self._table["true"] for name in ("q025", "q975"))
        return self._curves(x, "Bias", 0, ax, self._table["bias"], *ends)

    def power(self, x: str | None = None, *, ax: Any = None) -> Figure:
        """Power, with a band of two Monte Carlo SEs and a line at 0.8."""
        power, margin = self._table["power"], 2 * self._table["power_mcse"]
        ends = (power - margin).clip(0), (power + margin).clip(upper=1)
        return self._curves(x, "Power", 0.8, ax, power, *ends)
