"""What formulas mean, on simulated data whose sample moments are exact."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import mptbayes as mpt
from mptbayes.design.formulas import parse_formulas
from tests.support.simulated import recognition_counts, standardised

SLOPE_SD = 0.5


def within(recognition, effect, size=40):
    rng = np.random.default_rng(1)
    level, slope, g, span = standardised(rng, size, 4).T
    rows = pd.concat(
        recognition_counts(
            rng,
            0.4 * level + code * (effect + SLOPE_SD * slope),
            0.3 * g,
            400,
            cond=name,
            span=span,
        )
        for name, code in (("a", 0.5), ("b", -0.5))
    )
    rows["age"] = np.where(rows["id"] % 2, "old", "young")
    return mpt.read_data(rows, recognition, participant="id", within="cond")


@pytest.mark.parametrize(
    ("formulas", "options", "fitted"),
    [
        ("D ~ age", {}, "D ~ age; g ~ age"),
        (["D ~ age", "g ~ 1"], {}, "D ~ age; g ~ 1"),
        (["D ~ age", "g ~ span"], {}, "D ~ age + span; g ~ span + age"),
        (["D ~ age", "g ~ span", "D + g ~ 1"], {}, "D ~ age; g ~ span"),
        ("D ~ age", {"common": "g"}, "D ~ age"),
        ("D ~ age * cond", {}, "D ~ age + cond + age:cond + (1 + cond | participant); g ~ age"),
        ("D ~ cond + (1 | id)", {}, "D ~ cond + (1 | participant); g ~ 1"),
        ("g ~ cond", {"common": "g"}, "g ~ cond; D ~ 1"),
        ("D ~ age + cond", {"priors": "treebugs"}, "D ~ age + cond"),
    ],
)
def test_the_formulas_as_fitted(recognition, formulas, options, fitted):
    estimator = mpt.LatentTrait(recognition, formulas=formulas, **options)
    fit = estimator.fit(within(recognition, 0, 8), seed=1, draws=5, chains=1)
    assert f"The formulas as fitted: {fitted}." in fit.summary().attrs["notes"]


def test_the_estimator_prints_what_it_will_add(recognition):
    text = repr(mpt.LatentTrait(recognition, formulas="D ~ x"))
    assert "D ~ x; g ~ x" in text
    assert "D ~ x + (1 + x | participant)" in text


def test_a_difference_in_a_correlated_parameter_does_not_pass_for_one_in_d(recognition):
    rng = np.random.default_rng(1)
    d, other = np.vstack([standardised(rng, 50, 2), standardised(rng, 50, 2)]).T
    g = 0.4 * (0.6 * d + 0.8 * other) + np.repeat([0.4, -0.4], 50)
    data = recognition_counts(rng, 0.4 * d, g, 2000, group=np.repeat(["a", "b"], 50))
    safe, literal = (
        mpt.LatentTrait(recognition, formulas=formulas)
        .fit(data, seed=1)
        .contrast("group", "a", "b")
        for formulas in ("D ~ group", ["D ~ group", "g ~ 1"])
    )
    # Two groups of 50 with SD 0.4 differ by 0.08 by chance, which Φ's slope at 0 scales.
    assert safe.loc["D", "sd"] == pytest.approx(0.08 * stats.norm.pdf(0), rel=0.15)
    assert abs(safe.loc["D", "mean"]) < safe.loc["D", "sd"]
    assert literal.loc["D", "upper"] < 0


def test_a_within_effect_has_the_error_of_a_paired_t_test(recognition):
    fit = mpt.LatentTrait(recognition, formulas="D ~ cond").fit(within(recognition, 0), seed=1)
    half = fit.summary().loc["factor_effect", "D ~ cond[a]"]
    assert 2 * half["sd"] == pytest.approx(SLOPE_SD / np.sqrt(40), rel=0.2)


@pytest.mark.parametrize("effect", [0.15, 0.5])
def test_a_slope_without_its_fixed_term_is_the_null_of_the_mean(recognition, effect):
    data = within(recognition, effect)
    full, null = (
        mpt.LatentTrait(recognition, formulas=formula).fit(data, seed=1)
        for formula in ("D ~ cond", "D ~ (1 + cond | id)")
    )
    assert null.contrast("cond", "a", "b").loc["D", "sd"] == 0
    found = mpt.bayes_factor(full, null, seed=1)
    assert "there is an average effect of cond on D" in found.favoured
    assert "there is no average effect of cond on D" in found.against

    # With 400 trials the slopes are nearly known, which leaves a Bayesian t test on them.
    slopes = (effect + SLOPE_SD * standardised(np.random.default_rng(0), 40, 1)) / np.sqrt(2)
    mean, sd = np.linspace(-2, 2, 801), np.linspace(0.01, 2, 400)[:, None]
    noisy = np.hypot(sd, 0.07)
    heights = stats.norm.logpdf(slopes[..., None], mean, noisy).sum(axis=0) - sd**2 / 2
    free = special.logsumexp(heights + stats.norm.logpdf(mean, 0, 0.5)) + np.log(0.005)
    expected = free - special.logsumexp(heights[:, 400])
    # The counts' noise moves t by about 0.2, and ln BF by t times that.
    assert found.log_bf == pytest.approx(expected, abs=3 * 0.2 * effect / SLOPE_SD * 40**0.5)
    if effect < 0.2:
        ratio = full.savage_dickey("D ~ cond")
        assert abs(ratio.log_bf - found.log_bf) < 4 * np.hypot(ratio.error, found.error)


def test_a_model_is_not_compared_with_itself(recognition):
    data = within(recognition, 0, 12)
    fits = [
        mpt.LatentTrait(recognition, formulas=formulas).fit(data, seed=1)
        for formulas in ("D ~ age + cond", ["g ~ age", "D ~ cond + (cond | id)"])
    ]
    with pytest.raises(mpt.MPTError, match="same model"):
        mpt.bayes_factor(*fits)


def test_identifiability_is_judged_by_cell(recognition):
    frame = within(recognition, 0, 8).to_frame()
    frame.loc[frame["cond"] == "b", ["fa", "cr"]] = 0
    data = mpt.read_data(frame, recognition, participant="id", within="cond")
    # One hit rate in b can tell one parameter, not two.
    mpt.LatentTrait(recognition, formulas="D ~ cond").fit(data, draws=5)
    with pytest.raises(mpt.MPTError, match=r"cannot determine.*'g ~ cond'"):
        mpt.LatentTrait(recognition, formulas="D + g ~ cond").fit(data)


def test_a_manipulation_of_bias_identifies_the_full_model(recognition):
    model, data = mpt.builtin_model("2ht"), within(recognition, 0, 8)
    assert (
        "Dn" in mpt.LatentTrait(model, formulas="g ~ cond").fit(data, draws=5).estimates()[1].index
    )
    with pytest.raises(mpt.MPTError, match="Not identified"):
        mpt.LatentTrait(model, formulas="g ~ age").fit(data)


def test_a_common_parameter_with_a_slope_converges(recognition, two_groups):
    fit = mpt.LatentTrait(recognition, common="g", formulas="g ~ age").fit(two_groups, seed=1)
    assert fit.converged
    assert list(fit.summary().loc["slope_std"].index) == ["D ~ age"]


@given(st.lists(st.sampled_from(["a", "b:c", "`x y`", "(1 + a | item)", "(1 | s)"]), min_size=1))
def test_a_formula_reads_back_as_it_prints(recognition, terms):
    (formula,) = parse_formulas((f"D ~ {' + '.join(terms)}",), recognition.forest)
    (again,) = parse_formulas((str(formula),), recognition.forest)
    assert (again.fixed, set(again.varying)) == (formula.fixed, set(formula.varying))


@pytest.mark.parametrize("formula", ["D ~ group) + age", "D ~ (group + age", "D ~ a) + (b"])
def test_a_stray_bracket_is_refused(recognition, formula):
    with pytest.raises(mpt.MPTError, match="bracket"):
        mpt.LatentTrait(recognition, formulas=formula)
