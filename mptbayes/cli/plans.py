"""`mptbayes init`, `run` and `report`."""

from importlib import resources
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from mptbayes.cli.options import NOT_CONVERGED, Overwrite, Tests, refuse_to_replace, show
from mptbayes.progress import say


def init(
    plan: Annotated[Path, Argument(help="The plan to write.")] = Path("plan.toml"),
    example: Annotated[
        bool, Option("--example", help="The binding study, with its simulated data.")
    ] = False,
    overwrite: Overwrite = False,
) -> None:
    """Write a commented plan for a preregistered analysis."""
    from mptbayes.formats.files import write_text

    files = (
        {plan: "binding.toml", plan.with_name("binding_simulated.csv"): "binding_simulated.csv"}
        if example
        else {plan: "template.toml"}
    )
    for path in files:
        refuse_to_replace(path, overwrite)
    for path, name in files.items():
        write_text(
            path, (resources.files("mptbayes") / "examples" / name).read_text(encoding="utf-8")
        )
    print(
        f"Wrote {' and '.join(map(str, files))}. Check the plan with: mptbayes run {plan} --dry-run"
    )


def run(
    plan: Annotated[Path, Argument(help="A TOML plan.")],
    output: Annotated[
        Path | None, Option("--output", "-o", help="The folder for results. Default: PLAN-results.")
    ] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Use simulated data, and write files only with --output.")
    ] = False,
    overwrite: Overwrite = False,
) -> None:
    """Run a plan, and write results.json, fit.nc and report.html.

    The exit status is 3 if a fit did not converge.
    """
    import mptbayes as mpt

    folder = output if output or dry_run else plan.with_name(f"{plan.stem}-results")
    found = mpt.run_plan(plan, output=folder, dry_run=dry_run, overwrite=overwrite)
    show(found, *([f"Results are in {folder}."] if folder else []))
    if not found.complete:
        raise typer.Exit(NOT_CONVERGED)


def report(
    fit: Annotated[Path, Argument(help="A saved fit.")],
    output: Annotated[Path, Argument(help="The file to write: .html, .docx or .xlsx.")],
    test: Tests = None,
    overwrite: Overwrite = False,
) -> None:
    """Write the report of a saved fit."""
    import mptbayes as mpt

    refuse_to_replace(output, overwrite)
    say(f"Wrote {mpt.load_fit(fit).report(output, hypotheses=test)}.")
