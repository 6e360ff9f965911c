"""Effects and hypotheses on data that break the convenient assumptions of a design.

Two independent processes are observed directly. `null` has no effect on average, and `effect` has
one that the classical test of that design finds in about 80% of data sets.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

import mptbayes as mpt
from reproductions.error_rates.harness import (
    Outcome,
    build_seeded_experiment,
    claims,
    covers,
    judge_effect,
)

PARAMETERS = ("null", "effect")
MODEL = mpt.parse_model("\n".join(f"t_{p} yes_{p} {p}\nt_{p} no_{p} (1-{p})" for p in PARAMETERS))
ORDERED = mpt.parse_model("s a1 a\ns a0 (1-a)\nt b1 b\nt b0 (1-b)").restrict("a < b")

type Outcomes = Iterator[Outcome]


def _simulate_data(
    rng: np.random.Generator, probits: np.ndarray, n_trials: int, **columns: Any
) -> mpt.Data:
    """From `probits` by (parameter, row). All columns but participant and group vary within."""
    table = pd.DataFrame({"participant": np.arange(probits.shape[1]), **columns})
    for name, successes in zip(PARAMETERS, rng.binomial(n_trials, ndtr(probits)), strict=True):
        table[f"yes_{name}"], table[f"no_{name}"] = successes, n_trials - successes
    within = [name for name in columns if name in ("word", "condition")]
    return mpt.read_data(table, MODEL, participant="participant", within=within or None)


def _evaluate_effects(
    seed: int, data: mpt.Data, output: str, difference: float | None = None, **options: Any
) -> Outcomes:
    """`difference` is the true size of an effect with 1 df."""
    fit = mpt.LatentTrait(MODEL, **options).fit(data, seed=seed, progress=False)
    for (parameter, _), row in fit.effects().iterrows() if fit.converged else ():
        yield from judge_effect(output, row, true=parameter == "effect")
        if difference is not None:
            yield covers(output, row, difference * (parameter == "effect"), parameter)


def evaluate_unequal_variances(carrier: Any, _: str) -> Outcomes:
    """10 patients with an SD of 0.8, and 40 controls with one of 0.3."""
    rng, is_patient = np.random.default_rng(carrier.seed), np.arange(50) < 10
    means = np.outer([0, -0.8], is_patient) + 0.5
    probits = rng.normal(means, np.where(is_patient, 0.8, 0.3))
    data = _simulate_data(rng, probits, 60, group=np.where(is_patient, "patient", "control"))
    yield from _evaluate_effects(carrier.seed, data, "Formula", -0.8, formulas="null ~ group")
    yield from _evaluate_effects(carrier.seed, data, "group=", -0.8, group="group")


def evaluate_many_levels(carrier: Any, _: str) -> Outcomes:
    """8 groups of 20, whose SDs run from 0.3 to 0.7 and whose means span 0.5."""
    rng, level = np.random.default_rng(carrier.seed), np.repeat(np.arange(8), 20)
    sds = np.linspace(0.3, 0.7, 8)[[3, 7, 0, 4, 6, 1, 5, 2]]
    probits = rng.normal(np.outer([0, 0.5], level / 7), sds[level])
    data = _simulate_data(rng, probits, 60, group=[f"g{index}" for index in level])
    yield from _evaluate_effects(carrier.seed, data, "Formula", formulas="null ~ group")


def evaluate_within_levels(carrier: Any, _: str) -> Outcomes:
    """30 participants in 4 conditions, whose residual SDs run from 0.15 to 0.6."""
    rng, (participant, level) = (
        np.random.default_rng(carrier.seed),
        np.indices((30, 4)).reshape(2, -1),
    )
    probits = rng.normal(np.outer([0, 0.4], level / 3), 0.15 * (1 + level))
    probits += rng.normal(0, 0.4, (2, 30))[:, participant]
    columns = {"participant": participant, "condition": [f"c{index}" for index in level]}
    data = _simulate_data(rng, probits, 60, **columns)
    yield from _evaluate_effects(
        carrier.seed, data, "Formula", formulas="null + effect ~ condition"
    )


def evaluate_item_slopes(carrier: Any, scenario: str) -> Outcomes:
    """Two groups of 20 see the same 10 words, whose group effects have an SD of 0.6."""
    rng, (participant, word) = (
        np.random.default_rng(carrier.seed),
        np.indices((40, 10)).reshape(2, -1),
    )
    sign = np.where(participant < 20, 0.5, -0.5)
    slopes = rng.normal([[0], [0.7]], 0.6, (2, 10))
    probits = rng.normal(0, 0.4, (2, 10))[:, word] + sign * slopes[:, word]
    probits += rng.normal(0, 0.2, (2, 40))[:, participant]
    columns = {"participant": participant, "word": word, "group": np.where(sign > 0, "a", "b")}
    data = _simulate_data(rng, probits, 4, **columns)
    routes: dict[str, dict[str, Any]] = {
        "Formula": {"formulas": "null + effect ~ group + (1 | word)"},
        "group=": {"formulas": "null + effect ~ (1 | word)", "group": "group"},
    }
    for output, options in routes.items():
        yield from _evaluate_effects(carrier.seed, data, output, 0.7, **options)


def evaluate_curved_predictor(carrier: Any, _: str) -> Outcomes:
    """Both parameters are U-shaped in a covariate of 80 participants, and one also has a trend."""
    rng, age = np.random.default_rng(carrier.seed), np.linspace(-1, 1, 80)
    probits = rng.normal(np.outer([0, 0.3], age) + 0.9 * age**2 - 0.3, 0.4)
    data = _simulate_data(rng, probits, 60, age=age)
    yield from _evaluate_effects(carrier.seed, data, "Formula", 0.3, formulas="null ~ age")


def evaluate_hypotheses(carrier: Any, _: str) -> Outcomes:
    """Two groups of 30 with SDs of 0.3 and 0.7. The medians of `effect` are .3 and .45."""
    rng, is_second = np.random.default_rng(carrier.seed), np.arange(60) >= 30
    means = np.array([0 * is_second, ndtri(np.where(is_second, 0.45, 0.3))])
    probits = rng.normal(means, np.where(is_second, 0.7, 0.3))
    data = _simulate_data(rng, probits, 60, group=np.where(is_second, "b", "a"))
    fit = mpt.LatentTrait(MODEL, formulas="null ~ group").fit(
        data, seed=carrier.seed, progress=False
    )
    # The false orders and intervals have the truth on their boundary.
    hypotheses = {
        "Order": ("null[b] > null[a]", "effect[b] > effect[a]"),
        "Interval": ("0.5 < null[a] < 0.7", "0.4 < null[a] < 0.6"),
        "Conjunction": (
            "null[b] > null[a] and effect[a] = 0.3",
            "effect[b] > effect[a] and null[a] = 0.5",
        ),
        "Curved equality": ("effect[b] = 2 * effect[a]", "effect[b] = 1.5 * effect[a]"),
    }
    for output, texts in hypotheses.items() if fit.converged else ():
        for text, true in zip(texts, (False, True), strict=True):
            result = fit.test(text, progress=False)
            yield claims(f"{output}: supported", result.verdict == "supported", true=true)
            if output == "Curved equality":
                yield claims(
                    f"{output}: contradicted", result.verdict == "contradicted", true=not true
                )
            if output == "Order":
                yield claims(
                    "Order: BF > 3 against equality", result.log_bf_null > np.log(3), true=true
                )


def evaluate_ordered_parameter(carrier: Any, _: str) -> Outcomes:
    """Under a < b, the groups x and y have one median of a, but not one product of medians."""
    rng, reference = np.random.default_rng(carrier.seed), np.random.default_rng(0)
    median = np.median(ndtr(reference.normal(0.8, 1, (2, 10**6))).prod(axis=0))
    means = np.repeat([0.8, *ndtri(np.sqrt([median, median - 0.18]))], 40)
    larger, ratio = ndtr(rng.normal(means, np.repeat([1, 0.05, 0.05], 40), (2, 120)))
    smaller, larger = rng.binomial(60, [larger * ratio, larger])
    counts = {"a1": smaller, "a0": 60 - smaller, "b1": larger, "b0": 60 - larger}
    table = pd.DataFrame({"group": np.repeat(["x", "y", "z"], 40), **counts})
    fit = mpt.LatentTrait(ORDERED, group="group").fit(table, seed=carrier.seed, progress=False)
    for group, true in (("y", False), ("z", True)) if fit.converged else ():
        result = fit.test(f"a[x] > a[{group}]", progress=False)
        yield claims("Order: supported", result.verdict == "supported", true=true)
        yield claims("Order: BF > 3 against equality", result.log_bf_null > np.log(3), true=true)
        yield covers("Order", result.table.iloc[0], 0.18 * true, group)


EXPERIMENTS = [
    build_seeded_experiment("variances", evaluate_unequal_variances, 100),
    build_seeded_experiment("8 groups", evaluate_many_levels, 40),
    build_seeded_experiment("4 conditions", evaluate_within_levels, 60),
    build_seeded_experiment("item slopes", evaluate_item_slopes, 30),
    build_seeded_experiment("curved", evaluate_curved_predictor, 60),
    build_seeded_experiment("hypotheses", evaluate_hypotheses, 40),
    build_seeded_experiment("ordered", evaluate_ordered_parameter, 20),
]
