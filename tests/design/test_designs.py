"""Predictors, within-subject factors and item effects. The real analyses are ten lines or fewer."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import mptbayes as mpt
from benchmarks.workloads import crossed_workload
from tests.support.examples import pairs_model


def test_groups_by_trials_of_riefer2002(shared):
    model = pairs_model()
    path = shared / "pairclustering-riefer2002/MemoryDeficits.exported.csv"
    data = mpt.read_data(path, model, participant="ID", within="trial")
    fit = mpt.LatentTrait(model, formulas="c + r + u ~ group * trial").fit(data, seed=1, draws=300)
    cells, learning = fit.cells(), fit.contrast("trial", 6, 1, by="group")
    assert len(cells) == 3 * 4 * 6
    assert (learning.loc["r", "mean"] > 0).all()
    assert fit.contrast("group", "SchizoCtl", "Schizo").loc["r", "lower"] > 0
    assert len(fit.check_fit().cells) == 6 * 4


def test_within_subject_workshop_data(shared):
    base = mpt.read_model(shared / "2htm-workshop/2htm.eqn").restrict("do = dn").rename(do="d")
    model = base.for_conditions(["high", "low"], shared="g")
    fit = mpt.LatentTrait(model).fit(
        mpt.read_data(shared / "2htm-workshop/2htm_within.csv", model), seed=1
    )
    assert fit.derive(gain="d_high - d_low").loc["gain", "lower"] > 0
    assert fit.probability("d_high > d_low")["probability"].item() == 1
    assert fit.share("d_high > d_low")["mean"].item() > 0.5


@pytest.mark.slow
def test_six_conditions_of_the_quad_data(shared):
    model = mpt.read_model(shared / "quad-calanchini/quad.eqn")
    data = mpt.read_data(
        shared / "quad-calanchini/Errors.noid.csv",
        model,
        covariates=shared / "quad-calanchini/Conditions.csv",
    )
    estimator = mpt.LatentTrait(
        model, formulas="ACbb1 + ACwg1 + D1 ~ condition", factors="condition"
    )
    cells = estimator.fit(data, seed=1, draws=200, chains=2).cells()
    pooled = mpt.MaximumLikelihood(model, group="condition").fit(data).summary()["estimate"]
    assert np.corrcoef(cells.loc["D1", "mean"], pooled.xs("D1", level="parameter"))[0, 1] > 0.8


def within_data(recognition, seed, size=30):
    """Probit D is 0.2 ± 0.3 by condition, the effect varies with SD 0.2, and age has the
    slope 0.02.
    """
    rng, (person, level) = np.random.default_rng(seed), np.indices((size, 2)).reshape(2, -1)
    age, own = rng.uniform(20, 60, size), rng.normal(0, [0.4, 0.2, 0.3], (size, 3))[person]
    d = special.ndtr(
        0.2 + own[:, 0] + (0.3 + own[:, 1]) * (1 - 2 * level) + 0.02 * (age - age.mean())[person]
    )
    g = special.ndtr(own[:, 2])
    hit, fa = rng.binomial(40, d + (1 - d) * g), rng.binomial(40, (1 - d) * g)
    frame = pd.DataFrame(
        {
            "id": person,
            "depth": np.array(["deep", "flat"])[level],
            "age": age[person],
            "hit": hit,
            "miss": 40 - hit,
            "fa": fa,
            "cr": 40 - fa,
        }
    )
    return mpt.read_data(frame, recognition, within="depth")


WITHIN_TRUTH = special.ndtr(0.5) - special.ndtr(-0.1)


def test_slopes_contrasts_and_their_units(recognition):
    data = within_data(recognition, 1, size=150)
    fit = mpt.LatentTrait(recognition, formulas="D ~ age + depth").fit(data, seed=1)
    summary, contrast = fit.summary(), fit.contrast("depth", "deep", "flat").loc["D"]
    truths = {
        ("slope", "D ~ age"): 0.02,
        ("factor_effect", "D ~ depth[flat]"): -0.3,
        ("slope_sigma", "D ~ depth"): 0.2 * 2**0.5,
        ("sigma", "D"): 0.4,
    }
    for key, truth in truths.items():
        assert abs(summary.loc[key, "mean"] - truth) < 4 * summary.loc[key, "sd"], key
    assert abs(contrast["mean"] - WITHIN_TRUTH) < 4 * contrast["sd"]
    assert "age is continuous, centred at" in " ".join(summary.attrs["notes"])
    assert fit.check_fit().passed


def test_rows_by_condition_fit_a_model_of_copies(recognition):
    data = within_data(recognition, 1)
    model = recognition.for_conditions(["flat", "deep"], shared="g")
    counts = mpt.MaximumLikelihood(model).fit(data).data.counts
    assert counts["deep_hit"].sum() == data.to_frame().query("depth == 'deep'")["hit"].sum()


@pytest.mark.slow
def test_a_within_subject_effect_has_nominal_coverage(recognition):
    estimator, covered = mpt.LatentTrait(recognition, formulas="D ~ age + depth"), []
    for seed in range(100):
        row = (
            estimator.fit(within_data(recognition, seed), seed=seed, draws=400, chains=2)
            .contrast("depth", "deep", "flat")
            .loc["D"]
        )
        covered.append(row["lower"] < WITHIN_TRUTH < row["upper"])
    print("coverage", np.mean(covered))
    assert sum(covered) >= stats.binom.ppf(0.001, 100, 0.95)


@pytest.mark.slow
def test_both_crossed_variances_have_nominal_coverage():
    covered = []
    for seed in range(60):
        _, model, data, _ = crossed_workload(seed, participants=24, items=32)
        summary = (
            mpt.LatentTrait(model, formulas="D + g ~ (1 | item)")
            .fit(data, seed=seed, draws=300, chains=2)
            .summary()
        )
        covered.append(
            [
                (summary.loc[name, "lower"] < truth) & (truth < summary.loc[name, "upper"])
                for name, truth in (("sigma", 0.5), ("item_sigma", 0.4))
            ]
        )
    print("coverage", np.mean(covered, axis=0))
    assert (np.sum(covered, axis=0) >= stats.binom.ppf(0.001, 60, 0.95)).all()


def test_bad_predictors(recognition, two_groups):
    frame = two_groups.to_frame().assign(code=lambda f: f.index % 3, twice=lambda f: 2 * f["age"])
    cases = {
        "D ~ agee": "Did you mean 'age'",
        "D ~ age + twice": "cannot be told apart",
        "D ~ (age | participant)": "cannot vary",
    }
    for formula, message in cases.items():
        with pytest.raises(mpt.MPTError, match=message):
            mpt.LatentTrait(recognition, formulas=formula).fit(frame)
    with pytest.raises(mpt.MPTError, match=r"participant '3', column 'age'.*missing"):
        mpt.LatentTrait(recognition, formulas="D ~ age").fit(
            frame.assign(age=frame["age"].mask(frame.index == 2))
        )
    assert "factors=['code']" in repr(
        mpt.LatentTrait(recognition, formulas="D ~ code").fit(frame, seed=1, draws=10)
    )


def test_orders_and_common_parameters_in_hierarchical_models(recognition, two_groups):
    ordered = mpt.LatentTrait(recognition.restrict("g < D")).fit(two_groups, seed=1, draws=200)
    assert ordered.derive(gap="D - g").loc["gap", "lower"] > 0
    with pytest.raises(mpt.MPTError, match="whatever the data"):
        ordered.probability("g < D")
    for family in (mpt.LatentTrait, mpt.BetaMPT):
        fit = family(recognition, common="g", group="group", equal_across_groups="D").fit(
            two_groups, seed=1, draws=200
        )
        theta = fit.idata["posterior"]["theta"].sel(parameter="g")
        assert (theta.isel(participant=0) == theta.isel(participant=1)).all()
        assert fit.difference("young", "old").loc["D", "sd"] < 1e-12
