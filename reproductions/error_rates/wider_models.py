"""Nodes that formulas define, and contaminants."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

import mptbayes as mpt
from reproductions.error_rates.harness import Experiment, Outcome, claims, covers, rejects
from reproductions.error_rates.scenarios import RECOGNITION, RHO, SIGMA

PEOPLE, ITEMS, LAGS, SHARE = 40, 30, (0, 1, 2, 4, 8), 0.15
FORGETTING = mpt.builtin_model("1ht").define(
    "D = D0 * exp(-rate * lag)", columns="lag", positive="rate"
)
CURVE = {"D0": 0.8, "rate": 0.25, "g": 0.3}
DETECTION = mpt.parse_model("old hit h\nold miss (1-h)\nnew fa f\nnew cr (1-f)").define(
    "h = phi(d / 2 - c)", "f = phi(-d / 2 - c)", real=["d", "c"]
)
GENUINE = {"D": 0.7, "g": 0.35}

type Outcomes = Iterator[Outcome]


def _condition(model: mpt.Model, medians: dict[str, float], **more: Any) -> mpt.Condition:
    rho = {tuple(medians)[:2]: RHO}
    population = mpt.Population.latent_trait(median=medians, sigma=SIGMA, rho=rho)
    return mpt.Condition(model, population, participants=PEOPLE, items=ITEMS, **more)


def forgetting(fit: Any, scenario: str) -> Outcomes:
    table = fit.summary()
    for name, median in CURVE.items():
        yield covers("LatentTrait: medians", table.loc[("theta_median", name)], median, name)
        yield covers("LatentTrait: sigma", table.loc[("sigma", name)], SIGMA, name)
    yield claims("LatentTrait: check_fit", not fit.check_fit(draws=300).passed, true=False)


def detection(fit: Any, scenario: str) -> Outcomes:
    """Pooled rates are those of d and c shrunk by the SD of each probit value."""
    spreads = np.sqrt(1 + SIGMA**2 * (1.25 + RHO * np.array([-1, 1])))
    hit, alarm = (np.array([0.5, -0.5]) * 1.5 - 0.2) / spreads
    table = fit.summary()
    for name, pooled in {"d": hit - alarm, "c": -(hit + alarm) / 2}.items():
        yield covers("Pooled ML: pooled values", table.loc[name], pooled, name)
        p = fit.test(f"{name} = {pooled:.6f}").p_value
        yield rejects("Pooled ML: test", p, true=False, label=name)


def _spoiled(fit: Any, share: float) -> tuple[pd.DataFrame, np.ndarray]:
    rng, table = np.random.default_rng(fit.seed), fit.data.to_frame()
    at_random = rng.random(len(table)) < share
    halves = rng.binomial(ITEMS, 0.5, (2, at_random.sum()))
    table.loc[at_random, ["hit", "fa", "miss", "cr"]] = np.vstack([halves, ITEMS - halves]).T
    return table, at_random


def _mixed(table: pd.DataFrame, seed: int) -> Any:
    fit = mpt.LatentTrait(RECOGNITION, contaminants=True).fit(table, seed=seed, progress=False)
    if not fit.converged:
        raise mpt.MPTError("The fit with contaminants has not converged.")
    return fit


def contaminants(fit: Any, scenario: str) -> Outcomes:
    table, at_random = _spoiled(fit, SHARE)
    mixed = _mixed(table, fit.seed)
    medians = mixed.summary().loc["theta_median"]
    yield covers("LatentTrait: share of contaminants", medians.loc["contaminants"], SHARE)
    for name, median in GENUINE.items():
        yield covers("LatentTrait: medians", medians.loc[name], median, name)
    flagged = mixed.contaminants()["probability"].to_numpy() > 0.5
    for person, (flag, truth) in enumerate(zip(flagged, at_random, strict=True)):
        yield claims("LatentTrait: contaminants() > .5", flag, true=truth, label=str(person))


def skewed(fit: Any, scenario: str) -> Outcomes:
    """Nobody answers at random, but detection has a long tail of weak participants."""
    rng = np.random.default_rng(fit.seed)
    detect = ndtr(ndtri(GENUINE["D"]) + SIGMA * (1 - rng.gamma(4, 0.25, PEOPLE)) * 2)
    guess = ndtr(ndtri(GENUINE["g"]) + SIGMA * rng.standard_normal(PEOPLE))
    hit, fa = rng.binomial(ITEMS, [detect + (1 - detect) * guess, (1 - detect) * guess])
    table = pd.DataFrame({"hit": hit, "miss": ITEMS - hit, "fa": fa, "cr": ITEMS - fa})
    flagged = _mixed(table, fit.seed).contaminants()["probability"] > 0.5
    for person, flag in flagged.items():
        yield claims("LatentTrait: contaminants() > .5", flag, true=False, label=str(person))


_POOLED = mpt.MaximumLikelihood(RECOGNITION)
EXPERIMENTS = [
    Experiment(
        "forgetting",
        _condition(FORGETTING, CURVE, columns={"lag": LAGS}),
        mpt.LatentTrait(FORGETTING),
        forgetting,
        100,
    ),
    Experiment(
        "detection",
        _condition(DETECTION, {"d": 1.5, "c": 0.2}),
        mpt.MaximumLikelihood(DETECTION),
        detection,
    ),
    Experiment("contaminants", _condition(RECOGNITION, GENUINE), _POOLED, contaminants, 100),
    Experiment("skewed", _condition(RECOGNITION, GENUINE), _POOLED, skewed, 100),
]
