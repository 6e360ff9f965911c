"""Simulation-based calibration of the samplers."""

import pandas as pd

import mptbayes as mpt
from reproductions.common import arguments, publish
from reproductions.error_rates.response_times import EXGAUSS, RT_MPT

MODEL = mpt.builtin_model("pair_clustering")
ESTIMATORS = {
    "trait": mpt.LatentTrait(MODEL),
    "trait_treebugs": mpt.LatentTrait(MODEL, priors="treebugs"),
    "beta": mpt.BetaMPT(MODEL),
    "process_times": mpt.LatentTrait(RT_MPT),
    "exgauss": mpt.LatentTrait(EXGAUSS),
}


def main() -> None:
    given, rows = arguments(__doc__, replications=500), {}
    for name, estimator in list(ESTIMATORS.items())[: 1 if given.small else None]:
        timed = bool(estimator.model.forest.definitions.distributions)
        check = mpt.calibrate(
            estimator,
            participants=8 if timed else 16,
            items=10,
            replications=max(given.replications // 5, 50) if timed else given.replications,
            seed=1,
            max_draws=2000,
            folder=given.work / f"calibration-{name}",
        )
        print(name, check)
        check.plot().savefig(given.output / f"calibration_{name}.png", dpi=80)
        unconverged = check.ranks.loc[~check.ranks["converged"], "replication"].nunique()
        rows[name] = {
            "quantities": len(check.table),
            "p": check.table["p"].min(),
            "p_holm": check.table["p_holm"].min(),
            "not converged": unconverged,
        }
    publish(
        pd.DataFrame.from_dict(rows, orient="index").rename_axis("sampler"),
        given.work / "calibration.md",
    )


if __name__ == "__main__":
    main()
