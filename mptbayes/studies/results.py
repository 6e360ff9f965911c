"""What a study found."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pandas as pd

from mptbayes.display import results
from mptbayes.errors import counted, listing
from mptbayes.streams import Printable
from mptbayes.studies import outcomes
from mptbayes.studies.runner import Store

if TYPE_CHECKING:
    from mptbayes.studies.plots import StudyPlots


@dataclass(frozen=True, repr=False, eq=False)
class StudyResults(Printable):
    """What a study found. `labels` has a row for each condition."""

    _store: Store
    _n_tasks: int
    labels: pd.DataFrame
    _notes: tuple[str, ...] = ()

    def _batches(self) -> Any:
        return outcomes.in_batches(self._store[task] for task in range(self._n_tasks))

    def _labelled(self, table: pd.DataFrame) -> pd.DataFrame:
        columns = ["condition", *self.labels.columns, *table.columns[1:]]
        return table.join(self.labels, on="condition")[columns].reset_index(drop=True)

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for each condition, replication, estimator and statistic."""
        return self._labelled(pd.concat(self._batches()))

    @cached_property
    def failures(self) -> pd.DataFrame:
        """The fits that failed or did not converge, and the statistics that raised an error."""
        columns = ["condition", "replication", "estimator", "statistic", "status", "message"]
        rows = pd.concat(b.loc[b["status"] != outcomes.OK, columns] for b in self._batches())
        rows["statistic"] = rows["statistic"].where(rows["status"] == outcomes.FAILED, "")
        return self._labelled(rows.drop_duplicates())

    def summary(self, *, include_unconverged: bool = False) -> pd.DataFrame:
        """Bias, RMSE, coverage, interval width and power, each with its Monte Carlo SE.

        `used`, `not_identified`, `not_converged` and `failed` count each row's replications.
        """
        table = self._labelled(
            pd.concat(outcomes.summarise(batch, include_unconverged) for batch in self._batches())
        )
        unconverged, failed = (
            table.groupby(["condition", "estimator"])[["not_converged", "failed"]].max().sum()
        )
        fate = "are included" if include_unconverged else "are left out"
        warning = (
            f"{counted(failed, 'fit')} failed, and {unconverged} did not converge. The latter"
            f" {fate}. See .failures."
        )
        notes = [
            "Results of simulated data.",
            warning if failed + unconverged else "",
            *self._notes,
        ]
        table["failed"] += (raised := table.pop("raised"))
        if raised.any():
            notes.append(
                f"{listing(table.loc[raised > 0, 'statistic'].unique())} raised"
                f" {counted(raised.sum(), 'error')}, and may be biased without those replications."
                " Other statistics keep them. See .failures."
            )
        if left_open := table["not_identified"].sum():
            notes.append(f"Left out: {counted(left_open, 'estimate')} that the data left open.")
        return results(table, notes)

    @property
    def plot(self) -> "StudyPlots":
        """`recovery`, `bias` and `power`."""
        from mptbayes.studies.plots import StudyPlots

        return StudyPlots(self.summary(), list(self.labels.columns))

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return str(self.summary()._repr_html_())
