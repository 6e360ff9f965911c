"""Published estimates for four real data sets in `../shared`, beside ours."""

import pandas as pd

import mptbayes as mpt
from benchmarks.workloads import SHARED, Workload, hard_real_data
from reproductions.common import arguments, publish

# Our name of a method, and the published tables' pooling and name.
METHODS = {
    "asymptotic_complete": ("complete", "asymptotic"),
    "asymptotic_no": ("no", "asymptotic"),
    "pb_no": ("no", "PB/MLE"),
    "simple": ("no", "simple"),
    "simple_pooling": ("complete", "simple"),
    "trait": ("partial", "trait"),
    "trait_uncorrelated": ("partial", "trait_uncorrelated"),
}
GROUPS = {"low_WM": "1", "high_WM": "2", "weak_naming": "weak", "strong_naming": "strong"}
# TreeBUGS's Φ(μ) for Coolin et al. (2016), from the mpt-network reanalysis.
HINDSIGHT = {
    "b": 0.384, "bw": 0.436, "c": 0.004, "cw": 0.021, "gg1": 0.778, "gg2": 0.447, "gg3": 0.784,
    "gg3w": 0.824, "gl1": 0.832, "gl2": 0.493, "gl3": 0.866, "gl3w": 0.743, "h2": 0.022,
    "lc": 0.462, "le": 0.472, "lew": 0.460, "rc": 0.257, "re": 0.217, "rew": 0.178,
}  # fmt: skip
KEYS = ["method", "group", "parameter"]


def published(name: str) -> pd.DataFrame:
    if name == "hindsight-coolin2016":
        columns = {"parameter": list(HINDSIGHT), "published": list(HINDSIGHT.values())}
        return pd.DataFrame({"method": "trait", "group": "", **columns})
    (path,) = (SHARED / name).glob("*_estimates.csv")
    table, names = pd.read_csv(path), {theirs: ours for ours, theirs in METHODS.items()}
    return table.assign(
        method=[names[key] for key in zip(table["pooling"], table["method"], strict=True)],
        group=table["condition"].map(GROUPS).fillna(""),
        published=table["est"],
    )[[*KEYS, "published"]]


def compared(workload: Workload, methods: list[str]) -> pd.DataFrame:
    """The published latent-trait estimates are medians, and the others means."""
    name, model, data, group = workload
    ours = mpt.multiverse(model, data, group=group, methods=methods, seed=1, max_draws=32_000).table
    kind = ours["method"].str.startswith("trait").map({True: "median", False: "mean"})
    table = ours[ours["kind"] == kind].merge(published(name), on=KEYS, validate="1:1")
    return table.assign(data=name, gap=(table["estimate"] - table["published"]).abs())


def main() -> None:
    given, workloads = arguments(__doc__, replications=1), {w.name: w for w in hard_real_data()}
    tables = [compared(workloads["pm-smith2011"], list(METHODS))] + [
        compared(workloads[name], ["trait"])
        for name in ("roc-jaeger2012", "roc-broeder-exp1", "hindsight-coolin2016")
    ]
    table = pd.concat(tables, ignore_index=True)
    table.to_csv(given.work / "published.csv", index=False)
    fits = table.groupby(["data", "method"], sort=False)
    worst = table.loc[fits["gap"].idxmax()].set_index(["data", "method"])
    shown = pd.DataFrame(
        {
            "converged": worst["converged"],
            "median gap": fits["gap"].median(),
            "largest gap at": worst["parameter"] + worst["group"].map(lambda g: g and f" ({g})"),
            **worst[["published", "estimate", "se"]],
        }
    )
    publish(shown, given.work / "published.md")


if __name__ == "__main__":
    main()
