"""`mptbayes check` and `multiverse`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from mptbayes.cli import options as o
from mptbayes.errors import MPTError, counted


def check(
    model: o.ModelArgument,
    data: Annotated[Path | None, Argument(help="A data file to check against the model.")] = None,
    restrict: o.Restrict = None,
    group: o.GroupColumn = None,
    permutations: Annotated[int, Option(help="Add the permutation test of heterogeneity.")] = 0,
    **reading: Any,
) -> None:
    """Show what was understood of a model and its data."""
    import mptbayes as mpt
    from mptbayes.data.groups import in_group, pooled_counts
    from mptbayes.trees.identifiability import identifiability

    tree = o.load_model(model, restrict)
    verdict = tree.identifiability()
    freedom = (
        f"{verdict.independent_categories} independent categories - {verdict.n_parameters}"
        " parameters"
    )
    o.show(
        tree,
        f"Degrees of freedom: {freedom} = {verdict.df}\n{verdict}",
        tree.aggregation_invariance(),
    )
    if data is None:
        return
    counts = o.load_data(data, tree, **reading)
    totals = ", ".join(f"{name} {total}" for name, total in counts.counts.sum().items())
    o.show(counts, f"Total counts: {totals}")
    groups = counts.sample.groups(group)
    for (name, people), row in zip(
        groups.items(), pooled_counts(counts.sample, groups), strict=True
    ):
        used = tree.forest.tree_totals(row) > 0
        if name is not None or not used.all():
            o.show(
                f"{counted(len(people), 'participant')}{in_group(name)}, with trials in"
                f" {counted(int(used.sum()), 'tree')}. {identifiability(tree.forest, used)}"
            )
    testing: dict[str, Any] = {"group": group, "permutations": permutations, "seed": 0}
    if len(counts) > 1:
        o.show(mpt.heterogeneity(counts, **testing))
    if reading["item"] is not None:
        o.show(mpt.heterogeneity(counts, of="items", **testing))


def multiverse(
    model: o.ModelArgument,
    data: o.DataArgument,
    restrict: o.Restrict = None,
    group: o.GroupColumn = None,
    method: Annotated[list[str] | None, Option(help="Run only this method. Repeatable.")] = None,
    seed: o.Seed = None,
    output: Annotated[
        Path | None, Option("--output", "-o", help="Write the tidy table as CSV.")
    ] = None,
    plot: Annotated[Path | None, Option(help="Write the forest plot (.png, .pdf, .svg).")] = None,
    overwrite: o.Overwrite = False,
    **reading: Any,
) -> None:
    """Fit every estimation method, and say where they disagree."""
    import mptbayes as mpt

    for path in (output, plot):
        o.refuse_to_replace(path, overwrite)
    if plot is not None and plot.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise MPTError(f"Cannot write a plot as {plot}. End its name in .png, .pdf or .svg.")
    tree = o.load_model(model, restrict)
    result = mpt.multiverse(
        tree, o.load_data(data, tree, **reading), group=group, methods=method or None, seed=seed
    )
    o.show(result)
    if output is not None:
        mpt.export_table(result.table, output, format="csv", digits=None)
    if plot is not None:
        result.plot().savefig(plot, dpi=200)
