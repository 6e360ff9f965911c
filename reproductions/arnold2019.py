"""The sensitivity simulation of Arnold et al. (2019): Table 1, Figure 2 and the detection rates."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import mptbayes as mpt
from reproductions.binding_design import ITEMS, MODEL, SIGMA, planned_population
from reproductions.common import arguments, publish

# Their Table 1: Mean(M), SD(M) and Mean(S), in the order of SIGMA.
PAPER = {
    "separate": [
        (0.60, 0.03, 0.03),
        (0.02, 0.01, 0.01),
        (0.27, 0.05, 0.05),
        (0.08, 0.03, 0.03),
        (0.30, 0.03, 0.03),
        *[(0.50, 0.01, 0.01)] * 3,
    ],
    "simultaneous": [
        (0.60, 0.03, 0.03),
        (0.14, 0.03, 0.03),
        (0.30, 0.05, 0.06),
        (0.11, 0.04, 0.04),
        (0.30, 0.03, 0.03),
        (0.50, 0.01, 0.01),
        *[(0.50, 0.02, 0.02)] * 2,
    ],
}
PAPER_RATES = {0.15: 0.917, 0.0: 0.0}


def scenario(d: float, replications: int) -> mpt.Study:
    populations = {"separate": planned_population(0), "simultaneous": planned_population(d)}
    difference = mpt.Differences("simultaneous", "separate", parameters="d")
    return mpt.Study(
        mpt.Condition(MODEL, populations, participants=80, items=ITEMS),
        mpt.LatentTrait(MODEL, group="group", priors="treebugs"),
        replications=replications,
        seed=2019 + (d > 0),
        # Table 1 is of the scenario with an effect.
        statistics=[difference, mpt.Estimates()] if d else [difference],
        sampling={"chains": 2, "max_draws": 16_000},
    )


def main() -> None:
    given = arguments(__doc__, replications=750)
    runs = {d: scenario(d, given.replications).run(given.work / f"arnold-{d}") for d in PAPER_RATES}
    summaries = {
        d: run.summary().set_index(["statistic", "group", "parameter"]) for d, run in runs.items()
    }

    paper = pd.concat(
        {
            g: pd.DataFrame(rows, list(SIGMA), ["paper mean", "paper sd", "paper mean_se"])
            for g, rows in PAPER.items()
        },
        names=["group", "parameter"],
    )
    table = paper.join(summaries[0.15].loc["theta_median"])
    publish(
        table[
            [
                "true",
                "mean",
                "bias_mcse",
                "paper mean",
                "sd",
                "paper sd",
                "mean_se",
                "paper mean_se",
            ]
        ],
        given.work / "arnold_table1.md",
    )

    columns = ["mean", "sd", "power", "power_mcse", "used", "not_converged", "failed"]
    rates = pd.DataFrame(
        {d: own.loc["difference in theta_median"].iloc[0][columns] for d, own in summaries.items()}
    ).T.infer_objects()
    publish(
        rates.assign(**{"paper power": PAPER_RATES.values()}).rename_axis("true difference"),
        given.work / "arnold_rates.md",
    )

    figure, ax = plt.subplots(figsize=(6, 3.2), layout="constrained")
    for (d, run), colour in zip(runs.items(), ("#0072B2", "#E69F00"), strict=True):
        estimates = run.table.query("statistic == 'difference in theta_median' and status == 'ok'")[
            "estimate"
        ]
        ax.hist(
            estimates, np.arange(-0.06, 0.27, 0.005), color=colour, label=f"true difference {d}"
        )
    ax.set(xlabel="Estimated difference in d (simulated data)", ylabel="Replications")
    ax.legend(frameon=False)
    figure.savefig(given.output / "arnold_figure2.png", dpi=110)


if __name__ == "__main__":
    main()
