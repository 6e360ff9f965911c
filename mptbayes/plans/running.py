"""Run a plan, and write what it yields."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import pandas as pd

from mptbayes.display import Described, results
from mptbayes.errors import MPTError
from mptbayes.estimators import meaning
from mptbayes.estimators.factorial_fit import FactorialFit
from mptbayes.estimators.findings import Findings
from mptbayes.estimators.fit import Fit
from mptbayes.estimators.report import report_of
from mptbayes.formats.files import FilePath, as_path, make_folder, write_together
from mptbayes.output.reports.blocks import Report, Section
from mptbayes.output.reports.page import as_page
from mptbayes.plans.descriptives import describe
from mptbayes.plans.schema import read_plan
from mptbayes.plans.specification import Specification
from mptbayes.plans.verdicts import (
    NO_VERDICT,
    check,
    describe_hypothesis,
    find_common_options,
    judge,
)
from mptbayes.progress import lasting

FORMAT_VERSION = 3
_FILES = ("results.json", "fit.nc", "report.html")


@dataclass(frozen=True, repr=False, eq=False)
class PlanResults(Described):
    """`verdicts` is empty if the fit did not converge. `complete` says that nothing is missing."""

    fingerprint: str
    dry_run: bool
    fit: Fit
    comparisons: dict[str, Fit]
    descriptives: tuple[pd.DataFrame, ...]
    verdicts: pd.DataFrame

    @property
    def complete(self) -> bool:
        """Whether every fit converged and every hypothesis has a verdict."""
        converged = all(fit.converged for fit in (self.fit, *self.comparisons.values()))
        return converged and NO_VERDICT not in list(self.verdicts.get("verdict", ()))

    def side_by_side(self) -> pd.DataFrame:
        """The main estimates beside those of the plan's comparisons."""
        tables = {}
        for name, fit in [("planned", self.fit), *self.comparisons.items()]:
            on, table = fit.estimates()
            label = (
                f"{name} ({on.removeprefix('theta_')}{'' if fit.converged else ', NOT CONVERGED'})"
            )
            tables[label] = pd.DataFrame(table).rename(columns={"mean": "estimate"})[
                ["estimate", "lower", "upper"]
            ]
        alike = {
            name: table
            for name, table in tables.items()
            if table.index.names == next(iter(tables.values())).index.names
        }
        return results(pd.concat(alike, axis=1), ["Group-level estimates with 95% intervals."])

    def __repr__(self) -> str:
        verdicts = self.verdicts.drop(columns=["claim", "evidence"], errors="ignore")
        parts = [
            "DRY RUN on simulated data." if self.dry_run else "",
            *(
                repr(table)
                for table in (*self.descriptives, self.side_by_side(), verdicts)
                if len(table)
            ),
            "" if self.fit.converged else f"No verdicts. {self.fit._warning}",
            f"Fingerprint of the plan: {self.fingerprint} (version {meaning.VERSION})",
        ]
        return "\n\n".join(filter(None, parts))


@lasting
def run_plan(
    path: FilePath,
    *,
    output: FilePath | None = None,
    dry_run: bool = False,
    overwrite: bool = False,
) -> PlanResults:
    """Run a TOML plan. With `output`, write results.json, fit.nc and report.html into that folder.

    A dry run uses simulated data, and never opens the data file.

    Example:
    >>> mpt.run_plan("plan.toml", dry_run=True).verdicts
    """
    specification = Specification(read_plan(path), as_path(path))
    folder = None if output is None else as_path(output)
    _ = specification.fingerprint  # any error in the plan comes before any work
    if folder is not None:
        _prepare(folder, overwrite)
    sources = {} if dry_run else specification.data_fingerprints()
    found = carried_out(specification, dry_run)
    if folder is not None:
        _write(found, specification, sources, folder)
    return found


def carried_out(
    specification: Specification, dry_run: bool = False, fit: Fit | None = None
) -> PlanResults:
    """A `fit` of the plan's estimator to its data saves making that again."""
    plan, mark = specification.plan, specification.fingerprint
    data = specification.data(dry_run)
    check(specification.estimator, data.sample, plan.hypotheses)
    descriptives = describe(data.sample, specification.estimator.group, plan.descriptives)
    fit = fit or specification.estimator._fit_with(data, plan.seed, specification.sampling)
    comparisons = {
        name: estimator._fit_with(data, plan.seed, specification.sampling)
        for name, estimator in specification.comparisons.items()
    }
    # A dry run checks every hypothesis, whatever becomes of its simulated fit.
    judged = plan.hypotheses if fit.converged or dry_run else []
    rows = [judge(fit, one, specification.sampling) for one in judged]
    verdicts = pd.DataFrame(rows).set_index("name") if rows and fit.converged else pd.DataFrame()
    note = (
        "An interval that includes zero is no evidence that an effect is absent; a ROPE or a Bayes"
        " factor can be."
    )
    return PlanResults(
        mark, dry_run, fit, comparisons, descriptives, results(verdicts, ["Verdicts."], [note])
    )


def _prepare(folder: Path, overwrite: bool) -> None:
    if not overwrite and any((folder / name).exists() for name in _FILES):
        raise MPTError(
            f"{folder} holds earlier results. Choose another folder, or pass --overwrite"
            " (overwrite=True)."
        )
    make_folder(folder)


def _records(table: pd.DataFrame) -> Any:
    return json.loads(
        pd.DataFrame(table).reset_index().to_json(orient="records", double_precision=15)
    )


def _write(
    found: PlanResults, specification: Specification, sources: dict[str, str], folder: Path
) -> None:
    fit = found.fit
    content = {
        "format": FORMAT_VERSION,
        "title": specification.plan.title,
        "dry_run": found.dry_run,
        "converged": fit.converged,
        "plan_fingerprint": found.fingerprint,
        "fingerprint_version": meaning.VERSION,
        "data_fingerprints": sources,
        "versions": dict(fit.versions),
        "hypotheses": _records(found.verdicts),
        "excluded": fit.data.excluded.to_dict("records"),
        "left_out": fit.data.left_out.to_dict("records"),
        "descriptives": _records(found.descriptives[0]),
        "descriptive_tests": _records(found.descriptives[1]),
        "estimates": _records(fit.summary()),
        "fit": _records(fit.check_fit().table),
        "comparisons": {
            name: {"converged": own.converged, "estimates": _records(own.summary())}
            for name, own in found.comparisons.items()
        },
        "specification": specification.full,
    }
    page = as_page(plan_report(found, specification, sources))
    write_together(
        {
            folder / "fit.nc": fit._as_netcdf(),
            folder / "report.html": page.encode(),
            folder / "results.json": json.dumps(content, indent=2).encode(),
        }
    )


def plan_report(
    found: PlanResults, specification: Specification, sources: dict[str, str]
) -> Report:
    plan, rows = specification.plan, found.verdicts.to_dict("index")
    marks = [
        f"Fingerprint of the plan: {found.fingerprint} (version {meaning.VERSION})",
        *(f"SHA-256 of {name}: {mark}" for name, mark in sources.items()),
    ]
    further = [
        Section("Descriptives", [table for table in found.descriptives if len(table)]),
        Section("Comparison of methods", [found.side_by_side()] if found.comparisons else []),
        Section("Registration", [*marks, *[found.verdicts] * bool(rows)], folded=True),
    ]
    verdicts = {describe_hypothesis(one): rows[one.name] for one in plan.hypotheses if rows}
    findings = Findings(
        cast(FactorialFit, found.fit), verdicts, find_common_options(plan.hypotheses)
    )
    title = plan.title + " (DRY RUN on simulated data)" * found.dry_run
    return report_of(findings, title, further)
