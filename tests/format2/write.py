"""Wrote the files of this directory whose meaning a later default changed. It needs commit 3c42daf.

All data are simulated. The files are permanent: never write them again.
"""

import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import ndtr

import mptbayes as mpt

DIRECTORY = Path(__file__).parent
MODEL = mpt.builtin_model("2ht").restrict("Do = Dn").rename(Do="D")


def simulate_table():
    """12 participants in two age groups and at two sites see 6 words in two conditions."""
    rng = np.random.default_rng(1)
    participant, word, depth = np.indices((12, 6, 2)).reshape(3, -1)
    is_old = participant % 2
    effects = rng.normal(0, 0.2 + 0.6 * (np.arange(12) % 2))[participant] - 0.4 * is_old
    effects += rng.normal(0, 0.6, 6)[word] + rng.normal(0.5, 0.5, 6)[word] * depth
    detect, guess = ndtr(effects), ndtr(rng.normal(0, 0.3, 12))[participant]
    hits, false_alarms = rng.binomial(5, [detect + (1 - detect) * guess, (1 - detect) * guess])
    return pd.DataFrame(
        {
            "participant": participant,
            "age": np.array(["young", "old"])[is_old],
            "site": np.array(["north", "south"])[participant // 6],
            "word": [f"w{index}" for index in word],
            "depth": np.array(["shallow", "deep"])[depth],
            "hit": hits,
            "miss": 5 - hits,
            "fa": false_alarms,
            "cr": 5 - false_alarms,
        }
    )


def build_estimators():
    return {
        "factor": mpt.LatentTrait(MODEL, formulas="D ~ age"),
        "group_and_factor": mpt.LatentTrait(MODEL, group="site", formulas="D ~ age"),
        "items": mpt.LatentTrait(MODEL, formulas="D ~ depth + (1 | word)"),
        "items_in_groups": mpt.LatentTrait(MODEL, group="age", formulas="D ~ (1 | word)"),
        "marginal_factor": mpt.MarginalML(MODEL, formulas="D ~ age"),
    }


def build_study():
    populations = {
        name: mpt.Population.latent_trait(median={"D": 0.6, "g": 0.4}, sigma=sigma)
        for name, sigma in (("a", 0.2), ("b", 0.8))
    }
    return mpt.Study(
        mpt.Condition(MODEL, populations, participants=8, items=30),
        mpt.LatentTrait(MODEL, formulas="D ~ group"),
        statistics=[
            mpt.Estimates(on="sigma"),
            mpt.Hypothesis("D ~ group"),
            {"rows": lambda fit: len(fit.summary())},
        ],
        replications=2,
        seed=1,
    )


if __name__ == "__main__":
    simulate_table().to_csv(DIRECTORY / "table.csv", index=False)
    data = mpt.read_data(DIRECTORY / "table.csv", MODEL, within=["word", "depth"])
    evidence = {}
    for name, estimator in build_estimators().items():
        is_bayesian = hasattr(estimator, "priors")
        fit = estimator.fit(data, seed=1, **({"chains": 2, "draws": 60} if is_bayesian else {}))
        fit.save(DIRECTORY / f"{name}.nc")
        pd.DataFrame(fit.summary()).to_csv(DIRECTORY / f"{name}.csv")
        if is_bayesian:
            evidence[name] = fit.marginal_likelihood(seed=1)[:2]
    (DIRECTORY / "marginal_likelihoods.json").write_text(json.dumps(evidence, indent=1))
    (DIRECTORY / "estimator.json").write_text(build_estimators()["items_in_groups"].to_json())
    results = build_study().run(DIRECTORY / "study", workers=1)
    results.table.to_csv(DIRECTORY / "study.csv", index=False)
    with tempfile.TemporaryDirectory() as output_directory:
        mpt.run_plan(DIRECTORY / "plan.toml", output=output_directory)
        shutil.copy(Path(output_directory) / "results.json", DIRECTORY)
