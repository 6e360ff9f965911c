"""`fit.plot`. Each method returns its figure, and draws into `ax` if given."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from mptbayes.data.groups import group_name
from mptbayes.errors import MPTError
from mptbayes.output.plots import checks, estimates
from mptbayes.output.plots.style import warn
from mptbayes.output.plots.tree import tree_diagram
from mptbayes.progress import LastingMethods

if TYPE_CHECKING:
    from mptbayes.estimators.fit import Fit

LABELS = {"theta_median": "Population median", "theta_mean": "Mean", "theta_sd": "Population SD"}
RANGES = {"theta_median": (0, 1), "theta_mean": (0, 1), "theta_sd": (0, 0.5), "rho": (-1, 1)}


def split(table: pd.DataFrame) -> dict[str | None, pd.DataFrame]:
    if "group" not in table.index.names:
        return {None: table}
    return {str(name): own.droplevel("group") for name, own in table.groupby("group", sort=False)}


class Plots(LastingMethods):
    """The plots of any fit."""

    def __init__(self, fit: "Fit") -> None:
        self._fit, self._groups = fit, fit._groups

    def _done(self, figure: Figure) -> Figure:
        return warn(figure, self._fit.converged)

    def _range(self, on: str = "theta_mean") -> tuple[float, float] | None:
        return None if self._fit.model.forest.linked and on != "rho" else RANGES.get(on)

    def _of_estimates(self) -> dict[str, Figure]:
        """The report's figures of the estimates, by caption."""
        return {"Group-level estimates.": self.estimates()}

    def _of_checks(self) -> dict[str, Figure]:
        timed = self._fit.model.forest.definitions.distributions
        return {"Observed and predicted quantiles.": self.quantiles()} if timed else {}

    def quantiles(self, *, ax: Any = None) -> Figure:
        """For a model of response times: each category's quantiles against the predicted ones."""
        sample = self._fit.data.sample
        if not (sample.outcome and sample.forest.definitions.distributions):
            raise MPTError("Only a model whose branches have distributions predicts quantiles.")
        check: Any = self._fit._check
        name, unit, *_ = sample.outcome
        label = f"{name} in {unit}" if isinstance(unit, str) else name
        return self._done(checks.quantiles(split(check.quantiles), label, ax))

    def tree(self, group: object = None, *, ax: Any = None) -> Figure:
        """The trees, with the estimates of one group (by default the first) on their branches."""
        tables = split(self._fit.estimates()[1])
        name = next(iter(tables)) if group is None else group_name(self._groups, group)
        forest = self._fit.data.sample.forest
        forest, values = forest.unordered or forest, tables[name].iloc[:, 0]
        values = values.reindex(forest.parameters, fill_value=1)  # withheld times play no part
        theta = np.array([forest.link(own).to_theta(values[own]) for own in forest.parameters])
        return self._done(tree_diagram(forest, theta, ax, self._fit.model.meanings))

    def estimates(self, *, on: str | None = None, level: float = 0.95, ax: Any = None) -> Figure:
        """Each group's estimates and intervals."""
        on, table = self._fit.estimates(on, level)
        label = f"{LABELS.get(on, on)}, with {100 * level:g}% interval"
        meanings = self._fit.model.meanings
        return self._done(
            estimates.forest(split(table), label, self._range(on), ax, meanings, self._times(table))
        )

    def _times(self, table: pd.DataFrame) -> set[str]:
        """The rows that are no probabilities, if they need an axis of their own."""
        forest, names = self._fit.model.forest, set(table.index.get_level_values("parameter"))
        kinds = dict(forest.definitions.links)
        times = {name for name in names if kinds.get(name) in ("time", "signed time")}
        return times | names.intersection(forest.splits.totals)

    def differences(
        self,
        first: object,
        second: object,
        *,
        on: str | None = None,
        level: float = 0.95,
        ax: Any = None,
    ) -> Figure:
        """The first group minus the second."""
        on, table = self._fit._differences(first, second, on, level)
        label = f"{first} − {second} ({LABELS.get(on, on).lower()}), with {100 * level:g}% interval"
        return self._done(
            estimates.forest({None: table}, label, None, ax, apart=self._times(table))
        )
