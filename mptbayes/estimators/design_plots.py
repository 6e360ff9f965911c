"""`fit.plot` of a fit with cells: pictures of its design."""

import itertools
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from numpy.typing import NDArray

from mptbayes.data.identity import Names, as_names
from mptbayes.errors import MPTError, quote, unknown
from mptbayes.estimators.plots import Plots
from mptbayes.formats.table import label
from mptbayes.hypotheses.cells import value_of
from mptbayes.output.plots import checks, design

if TYPE_CHECKING:
    from mptbayes.estimators.factorial_fit import FactorialFit
    from mptbayes.estimators.maximum_likelihood_fit import MaximumLikelihoodFit

_GRID = 25
_MOST_LINES = 12


class DesignPlots(Plots):
    """The plots of any fit, and those of its cells."""

    _fit: "FactorialFit"

    def _of_design(self) -> dict[str, Figure]:
        levels = self._fit._factors.levels
        figures = {"The cells of the design.": self.effects()} if any(levels.values()) else {}
        continuous = (name for name, own in levels.items() if not own and self._moved_by(name))
        return figures | {f"Against {name}.": self.covariate(name) for name in continuous}

    def _moved_by(self, name: str) -> list[str]:
        factors = self._fit._factors
        return [own for own in factors.parameters if name in factors.acting_on(own)]

    def _chosen(self, parameters: Names, known: list[str]) -> list[str]:
        for name in set(as_names(parameters)) - set(known):
            raise unknown("parameter", name, known, "parameters")
        return as_names(parameters) or known

    def _lines(
        self, parameters: list[str], x: str, places: Any, by: list[str], level: float
    ) -> dict[str, dict[str, pd.DataFrame]]:
        """By parameter and then by combination of levels, the estimates at each place on `x`."""
        factors = self._fit._factors
        lines = list(itertools.product(*(factors.levels[name] for name in by)))
        functions = [
            partial(value_of, factors.cell(name, {x: place, **dict(zip(by, line, strict=True))}))
            for name, line, place in itertools.product(parameters, lines, places)
        ]
        values = self._fit._estimated(functions, level).iloc[:, [0, 2, 3]].to_numpy()
        links = (factors.cell(name, {}).link for name in parameters)
        by_parameter = values.reshape(len(parameters), len(lines), len(places), 3)
        blocks = [
            own.clip(link.lowest, link.highest)
            for own, link in zip(by_parameter, links, strict=True)
        ]
        return {
            name: {
                ", ".join(line): pd.DataFrame(rows, places, ["y", "lower", "upper"])
                for line, rows in zip(lines, own, strict=True)
            }
            for name, own in zip(parameters, blocks, strict=True)
        }

    def _label(self, level: float) -> str:
        return f"{self._fit._averages.capitalize()}, {100 * level:g}% intervals"

    def effects(
        self, *factors: str, parameters: Names = None, level: float = 0.95, ax: Any = None
    ) -> Figure:
        """Each parameter's cells with their intervals, as an interaction plot.

        The first of the `factors` is on the x axis, by default one within participants, and the
        others get a line for each level. Those that are left out are averaged.
        """
        known, fit = self._fit._factors, self._fit
        names = fit._crossing(factors)[0]
        if not factors:
            names = [name for name, levels in known.levels.items() if levels]
            names.sort(key=lambda name: name in known.between)
            while np.prod([len(known.levels[name]) for name in names[1:]]) > _MOST_LINES:
                names.pop()
        moved = self._chosen(parameters, fit._crossing(names)[1])
        lines = self._lines(moved, names[0], list(known.levels[names[0]]), names[1:], level)
        return self._done(
            design.interactions(lines, names[0], self._label(level), self._range(), ax)
        )

    def _placed(self, people: NDArray[np.intp], covariate: str) -> pd.DataFrame:
        """Participants' values of a covariate."""
        sample = self._fit.data.sample
        part = self._fit._factors.design.predictors[covariate]
        first = np.unique(sample.person_of_row, return_index=True)[1][people]
        return pd.DataFrame({"x": part.centre + part.scale * part.codes[first], "person": people})

    def _participants(self, parameter: str, group: int, covariate: str) -> pd.DataFrame | None:
        """A group's participants by `x`, `person` and their estimate `y`, if the fit has those."""
        return None

    def covariate(
        self, name: str, *, parameters: Names = None, level: float = 0.95, ax: Any = None
    ) -> Figure:
        """Each parameter against a continuous predictor of the formulas, with its band.

        Points are the participants' estimates, which a hierarchical model draws towards the line.
        """
        factors = self._fit._factors
        if factors.levels[name := factors.factor(name)] or not self._moved_by(name):
            raise MPTError(f"{quote(name)} is no continuous predictor. Use fit.plot.effects().")
        part, moved = (
            factors.design.predictors[name],
            self._chosen(parameters, self._moved_by(name)),
        )
        places = part.centre + part.scale * np.linspace(part.codes.min(), part.codes.max(), _GRID)
        beside = {
            own for one in moved for term in factors.terms(one) if name in term for own in term
        }
        by = [
            own
            for own, levels in factors.levels.items()
            if levels and (own in beside or own in factors.between)
        ]
        points = {}
        for parameter in moved:
            found = [self._participants(parameter, g, name) for g in range(len(factors.groups))]
            if parts := [own for own in found if own is not None]:
                points[parameter] = self._with_lines(pd.concat(parts), by)
        lines = self._lines(moved, name, places.tolist(), by, level)
        return self._done(
            design.regressions(lines, points, name, self._label(level), self._range(), ax)
        )

    def _with_lines(self, people: pd.DataFrame, by: list[str]) -> pd.DataFrame:
        """With the line that each participant belongs to, if no factor within them has lines."""
        if not set(by) <= set(self._fit._factors.between):
            return people.assign(line=None)
        table = self._fit.data.sample.by_participant.others.iloc[people["person"]]
        rows = zip(
            *(map(label, table[self._fit.data.sample.column(n).name]) for n in by), strict=True
        )
        return people.assign(line=[", ".join(row) for row in rows] if by else "")


class MaximumLikelihoodPlots(DesignPlots):
    """The plots of a maximum-likelihood fit."""

    _fit: "MaximumLikelihoodFit"

    def _of_checks(self) -> dict[str, Figure]:
        return {"Observed and predicted counts.": self.frequencies()}

    def frequencies(self, *, ax: Any = None) -> Figure:
        """Observed and expected mean counts, over the participants with trials in each tree."""
        maximum, tables = self._fit._maximum, {}
        for name, people in maximum.groups.items():
            both = {"observed": maximum.solution.rows, "predicted": maximum.solution.expected}
            sample = maximum.sample.by_participant
            sizes = (sample.forest.cell_trials(sample.counts[people]) > 0).sum(axis=0)
            tables[name] = pd.DataFrame(
                {
                    key: rows[maximum.rows_of(name)].sum(axis=0) / np.where(sizes, sizes, np.nan)
                    for key, rows in both.items()
                },
                maximum.sample.forest.categories,
            )
        return self._done(checks.frequencies(tables, ax))
