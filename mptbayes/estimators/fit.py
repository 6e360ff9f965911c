"""What all fits share."""

import json
import platform
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from mptbayes.data.groups import Groups, pairs_to_show
from mptbayes.data.identity import Names
from mptbayes.data.settings import by_column
from mptbayes.dataset import Data
from mptbayes.display import Check, Results, results
from mptbayes.errors import MPTError, one_of, whole_number
from mptbayes.estimators.estimator import Estimator
from mptbayes.formats.files import FilePath, as_path, replacing
from mptbayes.model import Model
from mptbayes.progress import LastingMethods
from mptbayes.streams import Printable
from mptbayes.version import __version__

if TYPE_CHECKING:
    import xarray as xr

    from mptbayes.estimators.plots import Plots


@cache
def library_versions() -> dict[str, str]:
    names = ("nutpie", "numba", "numpy", "scipy", "pandas", "arviz-stats", "pymc")
    versions = {"python": platform.python_version(), "mptbayes": __version__}
    return versions | {name: metadata.version(name) for name in names}


@dataclass(frozen=True, repr=False, eq=False)
class Fit(Printable, LastingMethods, ABC):
    """A fitted model, with all that is needed to repeat it."""

    estimator: Estimator
    data: Data
    seed: int
    versions: Mapping[str, str] = field(default_factory=lambda: dict(library_versions()))

    @property
    def model(self) -> Model:
        """The estimator's model."""
        return self.estimator.model

    @property
    def _groups(self) -> Groups:
        return self.data.sample.groups(self.estimator.group)

    @property
    @abstractmethod
    def converged(self) -> bool:
        """Whether the numbers can be trusted as far as their computation goes."""

    def _converged_on(self, quantities: tuple[str, ...] | None) -> bool:
        return self.converged

    @abstractmethod
    def _convergence(self) -> str:
        """The sentence that says whether the fit has converged, and if not what to do."""

    @property
    def _warning(self) -> str:
        return "" if self.converged else self._convergence()

    def _results(self, frame: pd.DataFrame, *heading: str, notes: Iterable[str] = ()) -> Results:
        table, forest = results(frame, heading, notes, self._warning), self.data.sample.forest
        if forest.linked:
            table.attrs["unbounded"] = [*dict(forest.definitions.links), *forest.splits.totals]
        return table

    @abstractmethod
    def summary(self, *, level: float = 0.95) -> pd.DataFrame:
        """The estimates, with intervals."""

    def estimates(self, on: str | None = None, level: float = 0.95) -> tuple[str, pd.DataFrame]:
        """One quantity's name, and its bare table by (group and) parameter."""
        one_of("on", on, None, "theta_mean")
        return "theta_mean", self.summary(level=level)

    @abstractmethod
    def difference(self, first: object, second: object, *, level: float = 0.95) -> pd.DataFrame:
        """The first group minus the second, by parameter."""

    def _differences(
        self, first: object, second: object, on: str | None, level: float, parameters: Names = None
    ) -> tuple[str, pd.DataFrame]:
        """One quantity's name, and the bare table of its differences.

        Where rows are costly, it may leave out all but those of `parameters`.
        """
        one_of("on", on, None, "theta_mean")
        return "theta_mean", self.difference(first, second, level=level)

    def _pairwise(self) -> list[pd.DataFrame]:
        return [self.difference(*pair) for pair in pairs_to_show(self._groups)]

    @abstractmethod
    def check_fit(self) -> Check:
        """Test whether the model describes the data."""

    @cached_property
    def _check(self) -> Any:
        """With the default options, for the report and its figures."""
        return self.check_fit()

    def _printed_checks(self, extras: Mapping[str, Any]) -> Iterator[object]:
        """What `mptbayes fit` prints last. The estimator's listing names the `extras`."""
        yield self._check

    def _printed_answers(
        self, hypotheses: Sequence[str], derived: Mapping[str, str], options: Mapping[str, Any]
    ) -> list[Any]:
        """What the command line prints about the design."""
        if hypotheses or derived:
            raise MPTError(f"A {type(self).__name__} takes no hypotheses or expressions.")
        return []

    @property
    def plot(self) -> "Plots":
        """Figures, such as `fit.plot.estimates()`."""
        from mptbayes.estimators.plots import Plots

        return Plots(self)

    @abstractmethod
    def report(self, path: FilePath, *, title: str = "MPT analysis") -> Path:
        """Write the findings, paragraphs for a paper, and all details into one file."""

    def _reported_tables(self) -> list[pd.DataFrame]:
        return [self.summary()]

    @abstractmethod
    def _methods(self) -> list[str]:
        """How the numbers were computed, as sentences for a methods section."""

    def _rng(self, seed: int | None) -> np.random.Generator:
        """By default a check repeats with its fit, on a stream apart from the sampler's."""
        return np.random.default_rng(
            [self.seed if seed is None else whole_number("seed", seed, 0), 1]
        )

    @abstractmethod
    def _stored(self) -> "dict[str, xr.Dataset]":
        """The groups of the fit's file, from which the estimator's `_restored` builds it again."""

    def save(self, path: FilePath, *, columns: Names | bool = ()) -> Path:
        """Write one netCDF file. An existing file is replaced only once the new one is complete.

        It holds the counts, the ids and the columns that the analysis uses. `columns` names further
        ones to keep, or is True for all.
        """
        content = self._as_netcdf(columns)
        with replacing(path) as draft:
            draft.write_bytes(content)
        return as_path(path)

    def _as_netcdf(self, columns: Names | bool = ()) -> bytes:
        from mptbayes.estimators.storage import as_netcdf, for_sharing

        header = {
            "kind": type(self).__name__,
            "estimator": self.estimator.to_json(),
            "seed": str(self.seed),
            "versions": json.dumps(dict(self.versions)),
        }
        sample = for_sharing(by_column(self.data.sample), self.estimator._columns(), columns)
        return as_netcdf(header, sample, self._stored())

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return str(self.summary()._repr_html_())
