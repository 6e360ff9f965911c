"""Bayesian checks of fit by level and along predictors.

Each experiment simulates its own trials from the replication's seed, once as the model assumes and
once with the misfit that the check should find.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr

import mptbayes as mpt
from reproductions.error_rates.harness import Outcome, build_seeded_experiment, claims
from reproductions.error_rates.scenarios import RECOGNITION, SIGMA

TRIALS, POSITIONS = 40, 8
OUTPUT = "LatentTrait: check_fit"

type Outcomes = Iterator[Outcome]


def simulate_counts(
    rng: np.random.Generator, detection: Any, guessing: Any, trials: int, **columns: Any
) -> pd.DataFrame:
    """Return a row of recognition counts for each pair of probit values."""
    d, g = ndtr(detection), ndtr(guessing)
    hit, fa = rng.binomial(trials, [d + (1 - d) * g, (1 - d) * g])
    return pd.DataFrame(columns | {"hit": hit, "miss": trials - hit, "fa": fa, "cr": trials - fa})


def record_check(data: Any, seed: int, is_misspecified: bool, **options: Any) -> Outcomes:
    fit = mpt.LatentTrait(RECOGNITION, **options).fit(data, seed=seed, progress=False)
    if fit.converged:
        yield claims(OUTPUT, not fit.check_fit().passed, true=is_misspecified)


def check_variances(fit: Any, _: str) -> Outcomes:
    """Ten patients and 40 controls. The misfit is SDs of D of 0.8 and 0.3 under one shared SD."""
    rng, sizes = np.random.default_rng(fit.seed), [10, 40]
    for is_misspecified, sds in ((False, [SIGMA, SIGMA]), (True, [0.8, 0.3])):
        detection, guessing = rng.normal(0, np.repeat(sds, sizes)), rng.normal(0, 0.3, sum(sizes))
        group = np.repeat(["patient", "control"], sizes)
        table = simulate_counts(rng, detection, guessing, TRIALS, group=group)
        options = {"formulas": "D ~ group", "equal_variances": True}
        yield from record_check(table, fit.seed, is_misspecified, **options)


def check_levels(fit: Any, _: str) -> Outcomes:
    """Eight cells of 10 and two covariates. The misfit is an interaction that the formula lacks."""
    rng, (task, site, _participant) = np.random.default_rng(fit.seed), np.indices((2, 4, 10))
    task, site = task.ravel(), site.ravel()
    for is_misspecified in (False, True):
        age, score = rng.normal(size=(2, len(task)))
        interaction = is_misspecified * (task - 0.5) * np.where(site < 2, 0.6, -0.6)
        detection, guessing = rng.normal(0, SIGMA, (2, len(task)))
        detection += 0.3 * task + 0.2 * age + interaction
        columns = {"task": task, "site": site, "age": age, "score": score}
        table = simulate_counts(rng, detection, guessing, TRIALS, **columns)
        options = {"formulas": "D ~ task + site + age + score", "factors": ["task", "site"]}
        yield from record_check(table, fit.seed, is_misspecified, **options)


def check_covariate(fit: Any, _: str) -> Outcomes:
    """Sixty participants. The misfit is that D peaks at the middle age, 1 probit above the ends."""
    rng = np.random.default_rng(fit.seed)
    for is_misspecified in (False, True):
        age, (detection, guessing) = rng.uniform(-1, 1, 60), rng.normal(0, SIGMA, (2, 60))
        detection += -0.3 * age + is_misspecified * (1 / 3 - age**2)
        table = simulate_counts(rng, detection, guessing, TRIALS, age=age)
        yield from record_check(table, fit.seed, is_misspecified, formulas="D ~ age")


def check_position(fit: Any, _: str) -> Outcomes:
    """Twenty participants. The misfit is that D is 0.8 probits higher at the ends of the list."""
    rng, (participant, index) = (
        np.random.default_rng(fit.seed),
        np.indices((20, POSITIONS)).reshape(2, -1),
    )
    position = np.linspace(-1, 1, POSITIONS)[index]
    for is_misspecified in (False, True):
        intercept, slope, guessing = rng.normal(0, [[SIGMA], [0.2], [SIGMA]], (3, 20))[
            :, participant
        ]
        detection = intercept + (0.2 + slope) * position + is_misspecified * 0.8 * position**2
        columns = {"id": participant, "row": index, "position": position}
        table = simulate_counts(rng, detection - 0.3, guessing, TRIALS // POSITIONS, **columns)
        data = mpt.read_data(table, RECOGNITION, participant="id", within="row")
        yield from record_check(data, fit.seed, is_misspecified, formulas="D ~ position")


EXPERIMENTS = [
    build_seeded_experiment("variances", check_variances, 40),
    build_seeded_experiment("levels", check_levels, 40),
    build_seeded_experiment("covariate", check_covariate, 40),
    build_seeded_experiment("position", check_position, 40),
]
