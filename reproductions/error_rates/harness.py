"""Run experiments as studies, and turn their outcomes into rates."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import mptbayes as mpt
from mptbayes.studies.statistics import Statistic
from reproductions.error_rates.scenarios import COIN

ALPHA = 0.05
FALSE_POSITIVES, COVERAGE, POWER = "false positives", "coverage", "power"
MOST_FALSE_POSITIVES, LEAST_COVERAGE = 0.075, 0.92


class Outcome(NamedTuple):
    """One event in one replication. `value` is NaN if the product gave no answer.

    Outcomes of the same `output` and `measure` are averaged; `label` tells them apart.
    """

    output: str
    measure: str
    value: float
    label: str = ""


def covers(output: str, row: pd.Series, truth: float, label: str = "") -> Outcome:
    """`row` has `lower` and `upper`."""
    known = row[["lower", "upper"]].notna().all()
    value = float(row["lower"] <= truth <= row["upper"]) if known else np.nan
    return Outcome(output, COVERAGE, value, label)


def claims(output: str, claimed: bool, *, true: bool, label: str = "") -> Outcome:
    """A claim of an effect, a misfit or support, and whether that claim is `true`."""
    return Outcome(output, POWER if true else FALSE_POSITIVES, float(claimed), label)


def rejects(output: str, p: float, *, true: bool, label: str = "") -> Outcome:
    outcome = claims(output, p < ALPHA, true=true, label=label)
    return outcome._replace(value=np.nan) if np.isnan(p) else outcome


def excludes_zero(output: str, row: pd.Series, *, true: bool, label: str = "") -> Outcome:
    value = 1 - covers(output, row, 0).value
    return Outcome(output, POWER if true else FALSE_POSITIVES, value, label)


def judge_effect(output: str, row: pd.Series, *, true: bool, label: str = "") -> Iterator[Outcome]:
    """The verdict in a Bayesian row of `effects`, and what a factor of 3 for the null would say."""
    yield claims(f"{output}: effect found", row["verdict"] == "supported", true=true, label=label)
    for name, is_claimed in (
        ("null supported", row["verdict"] == "contradicted"),
        ("BF > 3 for the null", row["log_bf"] < -np.log(3)),
        ("BF > 10 for the null", row["log_bf"] < -np.log(10)),
    ):
        yield claims(f"{output}: {name}", is_claimed, true=not true, label=label)


class Experiment(NamedTuple):
    """`estimator` is fitted to each data set of `condition`, and `outcomes(fit, scenario)` run.

    `outcomes` is a function at the top of a module. It may fit further models to `fit.data`, with
    `fit.seed`. `scenario` is the name of a column of the table.
    """

    scenario: str
    condition: mpt.Condition
    estimator: Any
    outcomes: Callable[[Any, str], Iterable[Outcome]]
    replications: int = 200


def build_seeded_experiment(
    scenario: str, outcomes: Callable[[Any, str], Iterable[Outcome]], replications: int
) -> Experiment:
    """For `outcomes` that simulate their own data, and use only the `seed` of a trivial fit."""
    population = mpt.Population.latent_trait(median={"p": 0.5}, sigma=0.1)
    condition = mpt.Condition(COIN, population, participants=3, items=50)
    return Experiment(scenario, condition, mpt.MaximumLikelihood(COIN), outcomes, replications)


@dataclass(frozen=True)
class _Outcomes(Statistic):
    module: str
    function: str
    scenario: str

    def rows(self, fit: Any, experiment: Any) -> Iterator[dict[str, Any]]:
        for found in getattr(import_module(self.module), self.function)(fit, self.scenario):
            names = {"statistic": found.output, "group": found.measure, "parameter": found.label}
            yield names | {"estimate": found.value}


def rates(
    experiment: Experiment, share: float = 1, work: Path | None = None, workers: int | None = None
) -> pd.DataFrame:
    """A row for each output and measure, from `share` of the replications.

    Fits that did not converge say so, and are left out; `lost` counts them with those that failed.
    """
    function, count = experiment.outcomes, max(round(share * experiment.replications), 2)
    name = f"{function.__module__.rpartition('.')[2]}-{function.__name__}-{experiment.scenario}"
    study = mpt.Study(
        experiment.condition,
        experiment.estimator,
        statistics=[_Outcomes(function.__module__, function.__name__, experiment.scenario)],
        replications=count,
        seed=2027,
    )
    results = study.run(work and work / f"{name}-{count}", workers=workers)
    for message in set(results.failures["message"]) - {""}:
        print(f"{name}: {message}")
    table = results.table.query("status == 'ok'").rename(
        columns={"statistic": "output", "group": "measure"}
    )
    keys = ["output", "measure"]
    each = table.groupby([*keys, "replication"], sort=False)["estimate"].mean()
    found = each.groupby(keys, sort=False).agg(rate="mean", se="sem", replications="count")
    by_label = table.groupby([*keys, "parameter"])["estimate"].mean().groupby(keys)
    return found.assign(
        lowest=by_label.min(),
        highest=by_label.max(),
        scenario=experiment.scenario,
        lost=results.failures["replication"].nunique(),
    ).reset_index()


def misses(table: pd.DataFrame, standard_errors: float = 2) -> pd.DataFrame:
    """The rates that are beyond their target by more than Monte Carlo error.

    The error is that of a rate on the target, since few replications can show none.
    """
    target = table["measure"].map({FALSE_POSITIVES: MOST_FALSE_POSITIVES, COVERAGE: LEAST_COVERAGE})
    excess = (table["rate"] - target).where(table["measure"] != COVERAGE, target - table["rate"])
    return table[excess > standard_errors * np.sqrt(target * (1 - target) / table["replications"])]


def for_readers(table: pd.DataFrame) -> pd.DataFrame:
    """Percentages by output and scenario. A test's cell has its false positives, then its power."""

    def cell(rows: pd.DataFrame) -> str:
        rate = rows.groupby("measure")["rate"].mean().dropna()
        order = [COVERAGE] if COVERAGE in rate else [FALSE_POSITIVES, POWER]
        return " / ".join(f"{100 * rate[name]:.0f}" if name in rate else "–" for name in order)

    kind = np.where(table["measure"] == COVERAGE, "coverage", "false / power")
    groups = table.assign(rate_of=kind).groupby(["output", "rate_of", "scenario"], sort=False)
    return groups.apply(cell).unstack(sort=False).fillna("")
