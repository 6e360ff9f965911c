"""The design of Arnold et al. (2019). Run this file to write the demo's simulated data again."""

from pathlib import Path

import mptbayes as mpt

MODEL = mpt.builtin_model("binding")
ITEMS = {"AA": 20, "AB": 20, "BA": 20, "BB": 20, "N": 40}
SIGMA = {"D": 0.6, "d": 0.2, "e1": 0.8, "e2": 0.8, "b": 0.6, "a1": 0.2, "a21": 0.2, "a22": 0.2}
# Their Table 3.
ESTIMATES = {
    "separate": [0.39, 0.14, 0.29, 0.18, 0.14, 0.57, 0.59, 0.43],
    "simultaneous": [0.40, 0.19, 0.27, 0.08, 0.21, 0.55, 0.47, 0.50],
}


def population(medians: list[float]) -> mpt.Population:
    return mpt.Population.latent_trait(median=dict(zip(SIGMA, medians, strict=True)), sigma=SIGMA)


def planned_population(d: float) -> mpt.Population:
    """Their Table 1."""
    return population([0.6, d, 0.3, 0.1, 0.3, 0.5, 0.5, 0.5])


if __name__ == "__main__":
    populations = {name: population(medians) for name, medians in ESTIMATES.items()}
    sizes = {"separate": 83, "simultaneous": 77}
    data = mpt.simulate(MODEL, populations, participants=sizes, items=ITEMS, seed=2019)
    table = data.to_frame().rename(columns={"group": "condition"})
    table.to_csv(Path(mpt.__file__).parent / "examples" / "binding_simulated.csv", index=False)
