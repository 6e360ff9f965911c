"""Write the simulated tables that the manual, the notebooks and the app use."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import ndtr

import mptbayes as mpt

FOLDER = Path(__file__).resolve().parents[1] / "mptbayes/examples"
MODEL = mpt.builtin_model("2ht").restrict("Do = Dn").rename(Do="D")


def _groups(model: mpt.Model, medians: dict[str, dict[str, float]], **more: object) -> pd.DataFrame:
    populations = {
        name: mpt.Population.latent_trait(median=own, sigma=0.4, **more)
        for name, own in medians.items()
    }
    return mpt.simulate(model, populations, participants=24, items=40, seed=1).to_frame()


def recognition() -> pd.DataFrame:
    return _groups(MODEL, {"young": {"D": 0.7, "g": 0.4}, "old": {"D": 0.45, "g": 0.4}})


def masking() -> pd.DataFrame:
    return _groups(MODEL, {"masked": {"D": 0, "g": 0.5}, "visible": {"D": 0.3, "g": 0.5}})


def encoding() -> pd.DataFrame:
    """A row for each participant and depth."""
    model = MODEL.for_conditions(["deep", "shallow"], shared="g")
    medians = {
        group: {"D_deep": deep, "D_shallow": shallow, "g": 0.5}
        for group, (deep, shallow) in {"young": (0.8, 0.5), "old": (0.52, 0.42)}.items()
    }
    wide = _groups(model, medians, rho={("D_deep", "D_shallow"): 0.8})
    parts = (
        wide[["participant", "group"]].assign(
            depth=depth, **{name: wide[f"{depth}_{name}"] for name in MODEL.categories}
        )
        for depth in ("deep", "shallow")
    )
    return pd.concat(parts).sort_values("participant", kind="stable")


def words() -> pd.DataFrame:
    """A row for each trial. Detection falls with age, and differs between words."""
    rng = np.random.default_rng(1)
    person, word = np.indices((40, 48)).reshape(2, -1)
    age, old = rng.integers(20, 80, 40)[person], (person + word) % 2
    probit = 1.5 - 0.025 * age + rng.normal(0, 0.3, 40)[person] + rng.normal(0, 0.5, 48)[word]
    detected = rng.random(len(word)) < ndtr(probit)
    guessed = rng.random(len(word)) < ndtr(rng.normal(-0.2, 0.3, 40))[person]
    table = pd.DataFrame({"participant": person + 1, "age": age, "word": [f"w{k}" for k in word]})
    table["type"] = np.where(old, "old", "new")
    return table.assign(said=np.where(np.where(detected, old, guessed), "yes", "no"))


def times() -> pd.DataFrame:
    """A row for each trial. One in a hundred is an anticipation."""
    medians = {"D": 0.6, "g": 0.45, "motor": 480, "motor_sd": 55, "tau_D_plus": 130}
    medians |= {"tau_D_minus": 100, "tau_g_plus": 220, "tau_g_minus": 220}
    sigma = dict.fromkeys(medians, 0.15) | {"D": 0.4, "g": 0.3}
    population = mpt.Population.latent_trait(median=medians, sigma=sigma)
    data = mpt.simulate(
        MODEL.with_process_times(), population, participants=20, items=40, unit="ms", seed=1
    )
    table, rng = data.to_trials().sample(frac=1, random_state=1), np.random.default_rng(1)
    early = rng.random(len(table)) < 0.01
    table["rt"] = (
        np.where(early, rng.integers(20, 190, len(table)), table["rt"]).round().astype(int)
    )
    return table.sort_values("participant", kind="stable")


if __name__ == "__main__":
    for table in (recognition, masking, encoding, words, times):
        table().to_csv(FOLDER / f"{table.__name__}_simulated.csv", index=False)
