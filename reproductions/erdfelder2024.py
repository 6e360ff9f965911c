"""The bias of pooled estimates in Erdfelder et al. (2024): all conditions, Figures 2 and 3."""

import itertools
from collections.abc import Iterator
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd

import mptbayes as mpt
from reproductions.common import arguments, publish

THREE, FOUR = mpt.builtin_model("pair_clustering"), mpt.builtin_model("pair_clustering_4")
LEVELS, MEANS = (0, 0.25, 0.5), (0.2, 0.5, 0.8)
# Parameters that do not vary cannot correlate.
VARIATION = [(0, 0, 0, 0), *itertools.product((0.15, 0.3), LEVELS, LEVELS, LEVELS)]
NAMES = ("singletons", "pairs", "n", "mean_c", "mean_r", "spread", "rho_cr", "rho_cu", "rho_ur")


def conditions(model: mpt.Model, designs: list[tuple]) -> Iterator[mpt.Condition]:
    for design, variation in itertools.product(designs, VARIATION):
        singletons, pairs, n, mean_c, mean_r, spread, cr, cu, ur = values = (*design, *variation)
        mean = dict.fromkeys(model.parameters, 0.5) | {"c": mean_c, "r": mean_r}
        rho = {("c", "r"): cr} | {
            (x, single): r for single in "ua" if single in mean for x, r in (("c", cu), ("r", ur))
        }
        population = mpt.Population.from_moments(mean=mean, sd=spread, rho=rho)
        items = {"pairs": pairs, "singles": pairs * singletons}
        yield mpt.Condition(
            model,
            population,
            participants=n,
            items=items,
            labels=dict(zip(NAMES, values, strict=True)),
        )


def figure(summary: pd.DataFrame, path: Path) -> None:
    parameters = summary["parameter"].unique()
    whole = plt.figure(figsize=(10, 9), layout="constrained")
    for parameter, part in zip(parameters, whole.subfigures(2, 2).flat, strict=False):
        part.suptitle(f"Bias in {parameter}")
        axes = part.subplots(3, 3, sharex=True, sharey=True)
        for (cr, cu, singletons), own in summary[summary["parameter"] == parameter].groupby(
            ["rho_cr", "rho_cu", "singletons"]
        ):
            ax, style = (
                axes[LEVELS.index(cr), LEVELS.index(cu)],
                {"color": "#D55E00" if singletons else "#0072B2"},
            )
            ax.fill_between(
                own["spread"],
                own["q025"] - own["true"],
                own["q975"] - own["true"],
                alpha=0.3,
                lw=0,
                **style,
            )
            ax.plot(
                own["spread"],
                own["bias"],
                "o-" if singletons else "^-",
                ms=3,
                label="with singletons" if singletons else "pairs only",
                **style,
            )
            ax.axhline(0, color="grey", lw=0.5)
            ax.set(ylim=(-0.22, 0.22), xticks=(0, 0.15, 0.3))
            ax.set_title(f"ρCR = {cr:g}, ρCU = {cu:g}", fontsize=8)
        axes[0, 0].legend(fontsize=6, frameon=False, loc="lower left")
        part.supxlabel("SD of the parameters (simulated data)", fontsize=9)
    whole.savefig(path, dpi=80)


def main() -> None:
    given = arguments(__doc__, replications=1000)
    three = list(itertools.product((True, False), (20, 8, 4), (1000, 10, 1), MEANS, MEANS))
    four = [
        (True, pairs, n, mean, mean)
        for pairs, n, mean in itertools.product((20, 4), (1000, 10), (0.2, 0.5))
    ]
    for number, model, designs in ((2, THREE, three), (3, FOUR, four)):
        kept = [
            design for design in designs if not given.small or design[1:] == (20, 1000, 0.5, 0.5)
        ]
        cells = list(conditions(model, kept))
        estimator = mpt.MaximumLikelihood(model, starts=8)
        study = mpt.Study(
            cells,
            estimator,
            replications=given.replications,
            seed=2024,
            statistics=[mpt.Estimates(intervals=False)],
        )
        print(study)
        summary = pd.DataFrame(study.run(given.work / f"erdfelder-{number}").summary())
        summary.to_csv(given.work / f"erdfelder-{number}.csv", index=False)

        # Large samples must approach the limit that is computed without simulating.
        large = summary.query(
            "n == 1000 and pairs == 20 and mean_c == 0.5 and mean_r == 0.5 and rho_ur == 0"
        )
        limits = {
            k: mpt.aggregation_bias(model, cells[k].population, items=cells[k].items)["bias"]
            for k in large["condition"].unique()
        }
        large = large.assign(
            limit=[
                limits[k][name]
                for k, name in zip(large["condition"], large["parameter"], strict=True)
            ]
        )
        figure(large, given.output / f"erdfelder_figure{number}.png")
        shown = large.query("rho_cr != 0.25 and rho_cu != 0.25 and spread > 0")
        table = shown.pivot_table(
            ["bias", "limit"], ["singletons", "spread", "rho_cr", "rho_cu"], "parameter", sort=False
        )
        publish(table, given.work / f"erdfelder_table{number}.md")
        print(
            "Largest gap to the limit:"
            f" {((large['bias'] - large['limit']).abs() / large['bias_mcse']).max():.1f} Monte"
            " Carlo SEs"
        )


if __name__ == "__main__":
    main()
