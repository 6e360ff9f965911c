"""Wrote the files of this folder whose meaning a later default changed. It needs release 0.1.0.

All data are simulated. The files are permanent: never write them again.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import ndtr

import mptbayes as mpt

HERE = Path(__file__).parent
MODEL = mpt.builtin_model("2ht").restrict("Do = Dn").rename(Do="D")
COINS = mpt.parse_model("\n".join(f"t{p} y{p} {p}\nt{p} n{p} (1-{p})" for p in "abc"))


def two_conditions():
    rng, rows = np.random.default_rng(1), []
    for person in range(12):
        level, slope, g = rng.normal([0.3, 0.6, 0.4 * (person % 2)], 0.3)
        for cond, code in (("deep", 0.5), ("shallow", -0.5)):
            d = ndtr(level + code * slope)
            hit, fa = rng.binomial(30, [d + (1 - d) * ndtr(g), (1 - d) * ndtr(g)])
            age = ["young", "old"][person % 2]
            rows.append((person, age, person * 5 % 7, cond, hit, 30 - hit, 30 - fa, fa))
    columns = ["vp", "age", "span", "cond", "hit", "miss", "cr", "fa"]
    return mpt.read_data(
        pd.DataFrame(rows, columns=columns), MODEL, participant="vp", within="cond"
    )


def cases():
    data = two_conditions()
    people = mpt.Population.latent_trait(median={"a": 0.3, "b": 0.5, "c": 0.6}, sigma=0.3)
    coins = mpt.simulate(COINS, people, participants=8, items=10, seed=1)
    copies = MODEL.for_conditions(["deep", "shallow"], shared="g")
    slopes = "D ~ (1 + cond | vp)"
    return {
        "within": (mpt.LatentTrait(MODEL, formulas="D ~ cond"), data),
        "random_slope": (mpt.LatentTrait(MODEL, formulas=slopes), data),
        "random_slope_treebugs": (mpt.LatentTrait(MODEL, formulas=slopes, priors="treebugs"), data),
        "one_parameter": (mpt.LatentTrait(MODEL, formulas=["D ~ age", "g ~ span"]), data),
        "marginal_one_parameter": (mpt.MarginalML(MODEL, formulas="D ~ age"), data),
        "conditions": (mpt.LatentTrait(copies), data),
        "common_prior": (
            mpt.BetaMPT(MODEL, common="g", priors=mpt.Priors(mean={"g": mpt.Beta(8, 2)})),
            data,
        ),
        "pooled_groups": (mpt.NonHierarchical(MODEL, group="age"), data),
        "unpooled_groups": (mpt.NonHierarchical(MODEL, group="age", pooling="none"), data),
        "ml_small_groups": (mpt.MaximumLikelihood(MODEL, group="age"), data),
        "order_pooled": (mpt.NonHierarchical(COINS.restrict("a < b < c")), coins),
        "order_trait": (mpt.LatentTrait(COINS.restrict("a < b", "a < c")), coins),
        "order_ml": (mpt.MaximumLikelihood(COINS.restrict("a < b", "c > 0.5")), coins),
    }


def study():
    population = mpt.Population.latent_trait(median={"D": 0.6, "g": 0.4}, sigma=0.4)
    return mpt.Study(
        mpt.Condition(MODEL, {"a": population, "b": population}, participants=6, items=20),
        {
            "ml": mpt.MaximumLikelihood(MODEL, group="group"),
            "trait": mpt.LatentTrait(MODEL, formulas="D ~ group"),
        },
        statistics=[mpt.Estimates(), {"seed": lambda fit: fit.seed}],
        replications=2,
        seed=1,
    )


if __name__ == "__main__":
    assert mpt.__version__ == "0.1.0"
    evidence = {}
    for name, (estimator, data) in cases().items():
        bayesian = hasattr(estimator, "priors")
        fit = estimator.fit(data, seed=1, **({"chains": 2, "draws": 60} if bayesian else {}))
        fit.save(HERE / f"{name}.nc")
        pd.DataFrame(fit.summary()).to_csv(HERE / f"{name}.csv")
        if bayesian:
            evidence[name] = fit.marginal_likelihood(seed=1)[:2]
    (HERE / "marginal_likelihoods.json").write_text(json.dumps(evidence, indent=1))
    (HERE / "estimator.json").write_text(cases()["within"][0].to_json())
    study().run(HERE / "study", workers=1).table.to_csv(HERE / "study.csv", index=False)
