"""How often the pooled G², the summed G² and its bootstrap reject a true model (Erdfelder
et al., 2024).
"""

import pandas as pd

import mptbayes as mpt
from reproductions.common import arguments, publish

MODEL = mpt.builtin_model("pair_clustering")


def population(spread: float) -> mpt.Population:
    return mpt.Population.from_moments(mean=dict.fromkeys(MODEL.parameters, 0.5), sd=spread)


def main() -> None:
    given = arguments(__doc__, replications=1000)
    sizes, items = ([10], [8]) if given.small else ([10, 100], [4, 8, 20])
    conditions = mpt.Condition.grid(
        MODEL, population, participants=sizes, items=items, spread=[0, 0.1, 0.2]
    )
    summaries = []
    for pooling, options in (
        ("complete", {}),
        ("none", {"zero_correction": 0.1, "bootstrap": 500}),
    ):
        estimators = {
            pooling: mpt.MaximumLikelihood(MODEL, pooling=pooling, errors="multinomial", starts=8)
        }
        study = mpt.Study(
            conditions,
            estimators,
            replications=given.replications,
            seed=2024,
            statistics=[mpt.FitTests(options=options)],
        )
        summaries.append(
            pd.DataFrame(study.run(given.work / f"erdfelder-tests-{pooling}").summary())
        )
    names = {
        "complete fit p": "pooled",
        "none fit p": "summed",
        "none fit p_bootstrap": "summed, bootstrap",
        "none fit p_double": "summed, double bootstrap",
    }
    summary = pd.concat(summaries)
    summary["test"] = (summary["estimator"] + " " + summary["statistic"]).map(names)
    print("Failed fits:", summary["failed"].sum())
    publish(
        summary.pivot_table("power", ["participants", "items", "spread"], "test"),
        given.work / "erdfelder_rejections.md",
    )


if __name__ == "__main__":
    main()
