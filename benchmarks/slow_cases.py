"""The cases of `benchmarks.slowest`. Each yields its named calls, which 0.1.0 can run too."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr

import mptbayes as mpt
from benchmarks.workloads import SHARED, crossed_workload, hard_real_data, simulated

type Calls = Iterator[tuple[str, Callable[[], Any]]]

RECOGNITION = mpt.builtin_model("2ht").restrict("Do = Dn").rename(Do="D")


def warm_up() -> None:
    """So that no case pays for compiling."""
    data, brief = simulated("", RECOGNITION, 8, 10).data, {"draws": 10, "progress": False}
    mpt.LatentTrait(RECOGNITION).fit(data, seed=1, **brief).check_fit(draws=10)
    mpt.MarginalML(RECOGNITION).fit(data, seed=1)
    crossed = mpt.LatentTrait(RECOGNITION, formulas="D + g ~ (1 | item)")
    crossed.fit(crossed_workload(items=20).data, seed=1, **brief)
    rare = pd.DataFrame({"yes": [0] * 57 + [1, 4, 12]}).eval("no = 40 - yes")
    mpt.BetaMPT(mpt.parse_model("t yes p\nt no (1-p)")).fit(rare, seed=1, **brief)


def _fitting(estimator: Any, data: mpt.Data) -> Callable[[], Any]:
    return cache(partial(estimator.fit, data, seed=1, progress=False))


def real(kind: str, name: str) -> Calls:
    if SHARED.is_dir():
        workload = next(own for own in hard_real_data() if own.name == name)
        estimator = getattr(mpt, kind)(workload.model, group=workload.group)
        yield f"{kind} on {name}", _fitting(estimator, workload.data)


def crossed_slopes() -> Calls:
    model = mpt.parse_model(
        "old yes a+(1-a)*(1-u)*y\nold maybe (1-a)*u\nold no (1-a)*(1-u)*(1-y)\n"
        "new yes (1-b)*(1-u)*y\nnew maybe (1-b)*u\nnew no b+(1-b)*(1-u)*(1-y)"
    )
    rng, (person, word) = np.random.default_rng(1), np.divmod(np.arange(8400), 200)
    old, side = rng.random(8400) < 0.5, word % 2 * 2 - 1
    a, b, u, y = (
        rng.random(8400)
        < ndtr(
            mu
            + rng.normal(0, people, 42)[person]
            + rng.normal(0, 0.2, 42)[person] * side
            + rng.normal(0, words, 200)[word]
        )
        for mu, people, words in [
            (0.1, 0.5, 0.4),
            (-0.5, 0.8, 0.9),
            (-1.3, 1, 0.1),
            (-0.3, 0.5, 0.4),
        ]
    )
    guess = np.where(u, "maybe", np.where(y, "yes", "no"))
    columns = {"id": person, "word": word, "side": np.where(side > 0, "L", "R")}
    columns["kind"] = np.where(old, "old", "new")
    columns["answer"] = np.where(np.where(old, a, b), np.where(old, "yes", "no"), guess)
    layout = {"stimulus": "kind", "response": "answer", "item": "word", "within": "side"}
    data = mpt.read_trials(pd.DataFrame(columns), model, **layout)
    formula = "a + b + u + y ~ side + (side | id) + (1 | word)"
    yield (
        "Crossed items with slopes, 42 × 200",
        _fitting(mpt.LatentTrait(model, formulas=formula), data),
    )


def _with_check(label: str, estimator: Any, data: mpt.Data) -> Calls:
    yield label, (fit := _fitting(estimator, data))
    yield f"{label}: check_fit", fit().check_fit


def items(count: int) -> Calls:
    estimator = mpt.LatentTrait(RECOGNITION, formulas="D + g ~ (1 | item)")
    return _with_check(f"{count} items, N = 60", estimator, crossed_workload(items=count).data)


def trials(count: int) -> Calls:
    rng, (person, trial) = np.random.default_rng(1), np.divmod(np.arange(100 * count), count)
    old, lag, effects = trial % 2 == 0, rng.normal(size=len(trial)), rng.normal(0, 0.4, (3, 100))
    detected = rng.random(len(lag)) < ndtr(
        effects[0, person] + (effects[1, person] / 2 - 0.3) * lag
    )
    yes = np.where(detected, old, rng.random(len(lag)) < ndtr(effects[2, person]))
    category = np.where(old, np.where(yes, "hit", "miss"), np.where(yes, "fa", "cr"))
    table = pd.DataFrame({"id": person, "trial": trial, "lag": lag, "category": category})
    estimator = mpt.LatentTrait(RECOGNITION, formulas="D ~ lag + (1 + lag | id)")
    data = mpt.read_trials(table, RECOGNITION, participant="id", item="trial")
    return _with_check(f"{len(lag):,} trials with a predictor", estimator, data)


def _copies(parameters: int, participants: int = 50) -> tuple[mpt.Model, mpt.Data]:
    model = RECOGNITION.for_conditions([f"c{k}" for k in range(parameters // 2)])
    medians = {name: 0.6 if name[0] == "D" else 0.45 for name in model.parameters}
    population = mpt.Population.latent_trait(median=medians, sigma=0.4)
    return model, mpt.simulate(model, population, participants=participants, items=30, seed=1)


def parameters(count: int) -> Calls:
    model, data = _copies(count)
    yield f"{count} parameters, N = 50", _fitting(mpt.LatentTrait(model), data)


def participants(count: int) -> Calls:
    _, model, data, _ = simulated("", mpt.builtin_model("pair_clustering"), count, 20)
    return _with_check(f"N = {count:,}", mpt.LatentTrait(model), data)


def comparing(label: str, data: mpt.Data, other: Any) -> Calls:
    estimators = {"trait": mpt.LatentTrait(other.model), "other": other}
    fits = {name: _fitting(estimator, data)() for name, estimator in estimators.items()}
    yield f"compare, {label}", partial(mpt.compare, fits)
    yield f"bayes_factor, {label}", partial(mpt.bayes_factor, *fits.values(), seed=1)


def compare_parameters() -> Calls:
    model, data = _copies(14)
    return comparing("14 parameters", data, mpt.BetaMPT(model))


def compare_participants() -> Calls:
    _, model, data, _ = simulated("", mpt.builtin_model("pair_clustering"), 1000, 20)
    return comparing("N = 1,000", data, mpt.LatentTrait(model, correlated=False))


def unpooled_check() -> Calls:
    def ratings(path: str, first: str, high: str, low: str) -> list[str]:
        ends = [
            f"{first}*{high}",
            f"(1-{first})*{low}",
            f"{first}*(1-{high})",
            f"(1-{first})*(1-{low})",
        ]
        return [f"{path}*{end}" for end in ends]

    lines = []
    for n, g in enumerate(["g", "g*k1", "g*k1*k2"]):
        for tree, known, own in [("old", "a", 0), ("new", "b", 1)]:
            for side, guess in enumerate([g, f"(1-{g})"]):
                sure = ratings(known, *(f"{name}{side}" for name in "fhs"))
                damped = (
                    f"({name}{side}*{by}{side})" for name, by in zip("fhs", "uvw", strict=True)
                )
                for k, path in enumerate(ratings(f"(1-{known})*{guess}", *damped)):
                    lines.append(
                        f"{tree}{n} {tree}{n}_{side}{k} {path}" + f"+{sure[k]}" * (side == own)
                    )
    model = mpt.parse_model("\n".join(lines))
    population = mpt.Population.latent_trait(
        median=dict.fromkeys(model.parameters, 0.65), sigma=0.8
    )
    data = mpt.simulate(model, population, participants=47, items=50, seed=1)
    fit = mpt.MaximumLikelihood(model, pooling="none").fit(data, seed=1)
    yield "check_fit without pooling, 17 parameters, N = 47", fit.check_fit


def ml_summary(trees: int) -> Calls:
    guesses = ["g1*g2", "g1*(1-g2)", "(1-g1)*g3", "(1-g1)*(1-g3)*g4", "(1-g1)*(1-g3)*(1-g4)"]
    lines, rng = [], np.random.default_rng(1)
    for t in range(trees):
        known = [f"a{t}", f"(1-a{t})*b{t}", f"(1-a{t})*(1-b{t})"]
        lines += [f"t{t} c{t}_{j} (1-k{t})*{guess}" for j, guess in enumerate(guesses)]
        lines += [f"t{t} c{t}_{(t + j) % 5} k{t}*{path}" for j, path in enumerate(known)]
    model = mpt.parse_model("\n".join(lines))
    counts = np.concatenate([rng.multinomial(150, rng.dirichlet(np.ones(5))) for _ in range(trees)])
    fit = _fitting(mpt.MaximumLikelihood(model), pd.DataFrame([counts], columns=model.categories))
    yield f"ML fit and summary, {len(model.parameters)} parameters", lambda: fit().summary()


def marginal() -> Calls:
    model, data = _copies(20)
    yield "MarginalML, 20 parameters", _fitting(mpt.MarginalML(model), data)


def categories(*counts: int) -> Calls:
    for count in counts:
        model = RECOGNITION.for_conditions([f"c{k}" for k in range(count // 4)], shared=["D", "g"])
        fit = _fitting(mpt.LatentTrait(model), simulated("", model, 50, 10).data)()
        yield f"check_fit, {count} categories", fit.check_fit


# With items, trials and categories, these have ten times the usual size.
LARGEST = ["participants10000", "parameters120"]
CASES: dict[str, Callable[[], Calls]] = {
    "beta_pm": partial(real, "BetaMPT", "pm-smith2011"),
    "beta_hindsight": partial(real, "BetaMPT", "hindsight-coolin2016"),
    "beta_quad": partial(real, "BetaMPT", "quad-calanchini"),
    "trait_pm": partial(real, "LatentTrait", "pm-smith2011"),
    "crossed_slopes": crossed_slopes,
    "items": partial(items, 800),
    "trials": partial(trials, 500),
    "parameters": partial(parameters, 60),
    "compare_parameters": compare_parameters,
    "compare_participants": compare_participants,
    "unpooled_check": unpooled_check,
    "ml160": partial(ml_summary, 52),
    "ml500": partial(ml_summary, 165),
    "marginal": marginal,
    "categories": partial(categories, 40, 400),
    "participants10000": partial(participants, 10_000),
    "parameters120": partial(parameters, 120),
}
