"""An answer does not depend on how its question was written, within Monte Carlo error."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from scipy.special import ndtr
from typer.testing import CliRunner

import mptbayes as mpt
from mptbayes.cli.main import _commands
from tests.support.simulated import coins

MODELS = {
    "coins": coins("ab"),
    "2ht": mpt.builtin_model("2ht").restrict("Do = Dn"),
    "pairs": mpt.builtin_model("pair_clustering"),
}
ESTIMATORS = [mpt.LatentTrait, mpt.BetaMPT, mpt.MaximumLikelihood, mpt.MarginalML]
LABELS = ["young", "18-25, urban", "a b", "x=1", "[1]", "it's", "0.5", "-1", "é:ü", "D", "a and b"]
EQUALITIES = [
    "{1} = {0}",
    "{0} - {1} = 0",
    "{0} / {1} = 1",
    "logit({0}) = logit({1})",
    "log({1} / {0}) = 0",
    "1 - {0} = 1 - {1}",
]
CURVED_EQUALITIES = ["{0} - {1} = 0.1", "({0} - 0.1) / {1} = 1", "exp({1} - {0}) = exp(-0.1)"]
# Four Monte Carlo SEs of a difference between two fits' ln BF, and of their estimates.
MAX_LOG_BF_GAP, MAX_ESTIMATE_GAP = 4 * np.hypot(0.1, 0.1), 0.01
# Shrinking would refit for minutes, and data from another seed are no simpler.
NO_SHRINKING = (Phase.generate,)


@dataclass(frozen=True)
class Experiment:
    """Groups a and b of 14, or also c, do two conditions. `parameter` has small effects."""

    model: mpt.Model
    parameter: str
    table: pd.DataFrame

    def read(self, table=None, model=None):
        table = self.table if table is None else table
        return mpt.read_data(table, model or self.model, participant="id", within="depth")

    def fit(self, kind=mpt.LatentTrait, table=None, model=None, **options):
        model = model or self.model
        return kind(model, **options).fit(self.read(table, model), seed=1, progress=False)


@st.composite
def experiments(draw, max_groups=3):
    model = MODELS[draw(st.sampled_from(list(MODELS)))]
    n_groups, rng = (
        draw(st.integers(2, max_groups)),
        np.random.default_rng(draw(st.integers(0, 99))),
    )
    participant, depth = np.indices((14 * n_groups, 2)).reshape(2, -1)
    probits = rng.normal(0, 0.3, (14 * n_groups, len(model.parameters)))[participant]
    probits[:, 0] += 0.15 * (participant // 14) + rng.normal(0.1, 0.2, len(depth)) * (depth - 0.5)
    forest, rows = model.forest, []
    for theta in ndtr(probits):
        values = (
            model.probabilities(dict(zip(model.parameters, theta, strict=True))).to_numpy().ravel()
        )
        rows.append(np.hstack([rng.multinomial(80, values[tree]) for tree in forest.tree_slices]))
    table = pd.DataFrame(rows, columns=model.categories).assign(
        id=participant,
        group=np.array(list("abc"))[participant // 14],
        depth=np.array(["deep", "flat"])[depth],
        age=rng.uniform(20, 80, 14 * n_groups)[participant],
    )
    return Experiment(model, model.parameters[0], table)


def assert_same_test(first, second):
    if hasattr(first, "log_bf"):
        assert abs(first.log_bf - second.log_bf) < MAX_LOG_BF_GAP
    else:
        assert first.p_value == pytest.approx(second.p_value, rel=0.02, abs=1e-4)


def assert_same_effects(first, second):
    """Tests of the same terms, whose contrasts may have other signs and units."""
    assert set(first.index) == set(second.index)
    second = second.loc[first.index]
    if "p" in first:
        np.testing.assert_allclose(first["p"], second["p"], rtol=0.05, atol=1e-3)
    else:
        errors = np.hypot(first["error"], second["error"])
        assert (errors < 0.5).all()
        assert (abs(first["log_bf"] - second["log_bf"]) < np.log(1.5) + 2 * errors).all()


@settings(max_examples=3, phases=NO_SHRINKING)
@given(experiments())
def test_the_notation_of_the_design(experiment):
    model, name = experiment.model, experiment.parameter
    copies = model.for_conditions({"depth": ["deep", "flat"]}, shared=model.parameters[1:])
    fits = [
        experiment.fit(formulas=f"{name} ~ group * depth"),
        experiment.fit(group="group", formulas=f"{name} ~ depth"),
        experiment.fit(model=copies, group="group"),
    ]
    for fit in fits[1:]:
        assert_same_effects(fits[0].effects().loc[name], fit.effects().loc[name])
        first, second = (one.derive(cell=f"{name}[b, flat]").iloc[0] for one in (fits[0], fit))
        assert abs(first["mean"] - second["mean"]) < 0.25 * first["sd"]


@settings(max_examples=5, phases=NO_SHRINKING)
@given(experiments(2), st.sampled_from(ESTIMATORS), st.sampled_from([None, "fitted"]))
def test_the_notation_of_an_equality(experiment, kind, effect_scale):
    fit = experiment.fit(kind, group="group")
    cells = f"{experiment.parameter}[a]", f"{experiment.parameter}[b]"
    options = {"effect_scale": effect_scale} if hasattr(fit, "posterior") else {}
    for texts in (["{0} = {1}", *EQUALITIES], CURVED_EQUALITIES):
        first, *others = (fit.test(text.format(*cells), **options) for text in texts)
        for other in others:
            assert_same_test(first, other)


@settings(max_examples=5, phases=NO_SHRINKING)
@given(experiments(), st.sampled_from(ESTIMATORS), st.permutations(LABELS), st.randoms())
def test_the_order_and_spelling_of_levels_categories_and_rows(experiment, kind, labels, random):
    table, name = experiment.table, experiment.parameter
    options = {"group": "group"}
    if kind is mpt.LatentTrait and random.random() < 0.5:
        options = {"formulas": f"{name} ~ group", "factors": "group"}
    changed = table.sample(frac=1, random_state=random.randrange(100))
    changed = changed[random.sample(list(table), table.shape[1])]
    changed["group"] = changed["group"].map(dict(zip("abc", labels, strict=False)))
    first, second = (experiment.fit(kind, own, **options) for own in (table, changed))
    assert_same_effects(first.effects(), second.effects())
    cells = [f'{name}["{label}"]' for label in labels[:2]]
    assert_same_test(first.test(f"{name}[a] = {name}[b]"), second.test(" = ".join(cells)))
    gaps = first.contrast("group", "a", "b"), second.contrast("group", *labels[:2])
    np.testing.assert_allclose(gaps[0].iloc[:, 0], gaps[1].iloc[:, 0], atol=MAX_ESTIMATE_GAP)


@settings(max_examples=3, phases=NO_SHRINKING)
@given(st.permutations(["a < b", "b < c", "c < 0.95"]), st.sampled_from(ESTIMATORS[:3]))
def test_the_order_and_direction_of_rules(rules, kind):
    population = mpt.Population.latent_trait(median={"a": 0.3, "b": 0.5, "c": 0.7}, sigma=0.2)
    data = mpt.simulate(coins("abc"), population, participants=15, items=40, seed=1).to_frame()
    reversed_rules = [" > ".join(rule.split(" < ")[::-1]) for rule in rules]
    first, second = (
        kind(coins("abc").restrict(*own)).fit(data, seed=1, progress=False).derive(b="b").iloc[0, 0]
        for own in (["a < b < c < 0.95"], reversed_rules)
    )
    assert first == pytest.approx(second, abs=MAX_ESTIMATE_GAP)


@settings(max_examples=3, phases=NO_SHRINKING)
@given(
    experiments(2),
    st.sampled_from([mpt.LatentTrait, mpt.MarginalML]),
    st.sampled_from([1e-3, 12, -365]),
)
def test_the_unit_of_a_covariate(experiment, kind, factor):
    tables = experiment.table, experiment.table.assign(age=factor * experiment.table["age"] + 7)
    formulas = f"{experiment.parameter} ~ age"
    first, second = (experiment.fit(kind, table, formulas=formulas).effects() for table in tables)
    assert_same_effects(first, second)
    width = first["upper"] - first["lower"]
    assert (abs(first["mean"] - factor * second["mean"]) < 0.05 * width).all()


@settings(max_examples=2, phases=NO_SHRINKING)
@given(st.integers(0, 99), st.sampled_from([0.2, 3, 60]))
def test_the_unit_of_a_column_in_a_node(seed, factor):
    model = mpt.builtin_model("1ht").define(
        "D = D0 * exp(-rate * lag)", columns="lag", positive="rate"
    )
    population = mpt.Population.latent_trait(median={"D0": 0.8, "rate": 0.5, "g": 0.3}, sigma=0.1)
    table = mpt.simulate(
        model, population, participants=10, items=30, columns={"lag": [0, 1, 2, 4]}, seed=seed
    ).to_frame()
    first, second = (
        mpt.MaximumLikelihood(model).fit(mpt.read_data(own, model, within="lag"), seed=1).summary()
        for own in (table, table.assign(lag=factor * table["lag"].astype(float)))
    )
    expected = first.loc["rate", ["estimate", "lower", "upper"]]
    np.testing.assert_allclose(factor * second.loc["rate", expected.index], expected, rtol=0.01)


@settings(max_examples=2, phases=NO_SHRINKING)
@given(st.integers(0, 99))
def test_the_unit_of_a_time(seed):
    model = mpt.parse_model("t; yes; p; fast, sd\nt; no; (1-p); slow, sd", latent="normal")
    medians = {"p": 0.6, "fast": 500, "slow": 700, "sd": 80}
    groups = dict.fromkeys("ab", mpt.Population.latent_trait(median=medians, sigma=0.05))
    trials = mpt.simulate(model, groups, participants=8, items=30, unit="ms", seed=seed).to_trials()
    first, second = (
        mpt.LatentTrait(model, group="group")
        .fit(
            mpt.read_trials(
                trials.assign(rt=trials["rt"] * factor),
                model,
                category="category",
                outcome="rt",
                unit=unit,
            ),
            seed=1,
        )
        .test("slow[a] = slow[b]")
        for unit, factor in (("ms", 1), ("s", 0.001))
    )
    assert_same_test(first, second)


@settings(max_examples=4, phases=NO_SHRINKING)
@given(experiments(), st.sampled_from(ESTIMATORS), st.booleans())
def test_the_interface_and_a_round_trip(experiment, kind, as_formula):
    name = experiment.parameter
    has_formula = as_formula and kind in (mpt.LatentTrait, mpt.MarginalML)
    fit = experiment.fit(
        kind, **({"formulas": f"{name} ~ group"} if has_formula else {"group": "group"})
    )
    hypothesis = f"{name}[a] = {name}[b]"
    result = fit.test(hypothesis)
    with tempfile.TemporaryDirectory() as directory:
        path = fit.save(Path(directory, "fit.nc"))
        assert str(mpt.load_fit(path).test(hypothesis)) == str(result)
        pd.testing.assert_frame_equal(mpt.load_fit(path).effects(), fit.effects())
        printed = CliRunner().invoke(_commands(), ["test", str(path), hypothesis]).stdout
        assert printed.split() == str(result).split()

        experiment.table.to_csv(Path(directory, "data.csv"), index=False)
        plan = mpt.write_plan(Path(directory, "plan.toml"), fit, [hypothesis, f"{name} ~ group"])
        results = mpt.run_plan(plan)
    assert results.fit.estimator == fit.estimator
    expected = [result.verdict, fit.effects().loc[(name, "group"), "verdict"]]
    assert results.verdicts["verdict"].tolist() == expected
