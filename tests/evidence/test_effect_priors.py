"""Bayes factors under the prior for effects, against quadrature and the default Bayesian ANOVA."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import mptbayes as mpt
from tests.support import anova
from tests.support.simulated import standardised

SCALES = {"log_bf": 0.35, "log_bf_narrow": 0.175, "log_bf_wide": 0.7}
# In ln BF. It is the agreement that the docs promise between notations, and with the ANOVA.
FACTOR = np.log(1.5)
GRID = np.linspace(-5, 5, 1001)
STEP = GRID[1] - GRID[0]


def fit_tosses(coin, successes, **options):
    table = pd.DataFrame({"yes": successes, "no": 100 - np.array(successes)})
    table["coin"] = list("abc"[: len(successes)])
    return mpt.NonHierarchical(coin, group="coin", **options).fit(table, seed=1)


def compute_likelihood(successes, probits):
    return stats.binom.pmf(successes, 100, special.ndtr(probits))


def compute_difference_likelihood(first, second):
    """By difference on `GRID`, with the level integrated over the prior of two probits' mean."""
    level, half = GRID[:, None], GRID / 2
    joint = compute_likelihood(first, level + half) * compute_likelihood(second, level - half)
    return stats.norm.pdf(GRID, 0, 0.5**0.5) @ joint


def integrate_cauchy(likelihood, scale, weights=1):
    return (weights * likelihood * stats.cauchy.pdf(GRID, 0, scale)).sum() * STEP


@pytest.mark.parametrize("successes", [50, 60, 66, 80])
def test_a_difference_from_a_constant(coin, successes):
    result = fit_tosses(coin, [successes]).test("p = 0.5")
    likelihood = compute_likelihood(successes, GRID)
    for name, scale in SCALES.items():
        expected = np.log(likelihood[500] / integrate_cauchy(likelihood, scale))
        assert getattr(result, name) == pytest.approx(expected, abs=0.15 if successes < 65 else 0.4)


@pytest.mark.parametrize("successes", [(50, 55), (70, 85), (30, 55)])
def test_a_difference_between_two_cells(coin, successes):
    fit, likelihood = fit_tosses(coin, successes), compute_difference_likelihood(*successes)
    result, row = fit.test("p[a] = p[b]"), fit.effects().loc["p", "coin"]
    for name, scale in SCALES.items():
        expected = np.log(likelihood[500] / integrate_cauchy(likelihood, scale))
        assert getattr(result, name) == pytest.approx(expected, abs=0.35)
        assert row[name] == pytest.approx(-expected, abs=0.6)
    narrow = fit.test("p[a] = p[b]", effect_scale=0.175)
    assert narrow.log_bf == pytest.approx(result.log_bf_narrow, abs=0.1)


@pytest.mark.parametrize("successes", [(58, 50), (50, 58), (75, 50), (45, 75)])
def test_an_order_against_its_opposite_and_against_equality(coin, successes):
    result = fit_tosses(coin, successes).test("p[a] > p[b]")
    first, second = (stats.beta(count + 1, 101 - count) for count in successes)
    theta = np.linspace(0, 1, 4001)
    holds, fails = (
        np.trapezoid(second.pdf(theta) * tail(theta), theta) for tail in (first.sf, first.cdf)
    )
    assert result.log_bf_opposite == pytest.approx(
        np.log(holds / fails), abs=0.15 + 0.45 * (min(holds, fails) < 0.01)
    )
    likelihood, one_sided = compute_difference_likelihood(*successes), 1 + np.sign(GRID.round(9))
    for name, scale in SCALES.items():
        expected = np.log(integrate_cauchy(likelihood, scale, one_sided) / likelihood[500])
        actual = getattr(result, name.replace("log_bf", "log_bf_null"))
        assert actual == pytest.approx(expected, abs=0.2 + 0.5 * (min(holds, fails) < 0.01))
    assert str(result).startswith(result.verdict.capitalize())


def test_a_decisive_order_shows_neither_a_bayes_factor_of_2_nor_a_probability_of_0(coin):
    result = fit_tosses(coin, [25]).test("p < 0.5")
    assert str(result).startswith("Supported: ")
    assert "0.000" not in str(result)
    assert "BF against the opposite > 1,000" in " ".join(str(result).split())
    assert result.log_bf == pytest.approx(np.log(2), abs=0.03)
    assert result.table["probability"].item() == 1


def test_an_interval(coin):
    result = fit_tosses(coin, [54]).test("0.4 < p < 0.6")
    likelihood, bound = compute_likelihood(54, GRID), special.ndtri(0.6)
    is_inside = abs(GRID) < bound
    for name, scale in SCALES.items():
        prior = 2 * stats.cauchy.cdf(bound, 0, scale) - 1
        posterior = integrate_cauchy(likelihood, scale, is_inside) / integrate_cauchy(
            likelihood, scale
        )
        assert getattr(result, name) == pytest.approx(np.log(posterior / prior), abs=0.1)
        if name == "log_bf":
            odds_ratio = special.logit(posterior) - special.logit(prior)
            assert result.log_bf_opposite == pytest.approx(odds_ratio, abs=0.2)
    assert result.log_bf_null is None


def test_the_priors_that_the_user_chose_are_the_default(coin):
    fit = fit_tosses(coin, [60], priors=mpt.Priors(theta=mpt.Beta(3, 3)))
    result = fit.test("p = 0.5")
    expected = stats.beta.logpdf(0.5, 63, 43) - stats.beta.logpdf(0.5, 3, 3)
    assert result.log_bf == pytest.approx(expected, abs=0.15)
    likelihood = compute_likelihood(60, GRID)
    for factor, actual in ((0.5, result.log_bf_narrow), (2, result.log_bf_wide)):
        prior = stats.beta.pdf(special.ndtr(GRID / factor), 3, 3) * stats.norm.pdf(GRID, 0, factor)
        assert actual == pytest.approx(
            np.log(likelihood[500] / (likelihood @ prior * STEP)), abs=0.15
        )
    expected = np.log(likelihood[500] / integrate_cauchy(likelihood, 0.35))
    assert fit.test("p = 0.5", effect_scale=0.35).log_bf == pytest.approx(expected, abs=0.15)


@pytest.mark.parametrize("effect_scale", [0, -1, True, "wide", np.inf])
def test_an_invalid_scale_is_refused(trait_fit, effect_scale):
    with pytest.raises(mpt.MPTError, match="effect_scale must be"):
        trait_fit.effects(effect_scale=effect_scale)


def test_a_slope_is_the_difference_between_one_sd_below_and_above_the_mean():
    age, residuals = standardised(np.random.default_rng(1), 60, 2).T
    successes = np.round(2000 * special.ndtr(0.15 * age + 0.5 * residuals)).astype(int)
    table = pd.DataFrame({"age": 50 + 12 * age, "yes": successes, "no": 2000 - successes})
    fit = mpt.LatentTrait(anova.COIN, formulas="D ~ age").fit(table, seed=1)
    # With a flat prior on the SD, the slope's likelihood is that of t with 57 df.
    likelihood = stats.t.pdf(GRID, 57, 2 * 0.15, 2 * 0.5 / 57**0.5)
    expected = np.log(integrate_cauchy(likelihood, 0.35) / likelihood[500])
    assert fit.effects().loc[("D", "age"), "log_bf"] == pytest.approx(expected, abs=0.3)
    assert fit.savage_dickey("D ~ age").log_bf == pytest.approx(expected, abs=0.3)
    assert fit.test("D[age=30] = D[age=41]").log_bf == pytest.approx(-expected, abs=0.3)
    assert "a linear effect of age on D" in fit.write_up().results


def mark_slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


# The cells' means by (group, condition), and the participants in each group.
DESIGNS = {
    "2 groups": ([[1.2], [1.7]], 20),
    "5 groups": ([[0]] * 4 + [[0.42]], 25),
    "8 groups": ([[0]] * 7 + [[0.52]], 25),
    "2 conditions": ([[0, 0.4]], 25),
    "4 conditions": ([[0, 0.1, 0.3, 0.45]], 25),
    "8 conditions": ([np.linspace(0, 0.5, 8)], 30),
    "2 x 2": ([[0, 0.4], [0.3, 0.3]], 20),
    "3 x 4": ([[0, 0.1, 0.3, 0.45], [0.3] * 4, [0.7, 0.5, 0.6, 1]], 20),
}
QUICK_DESIGNS = ("2 groups", "4 conditions", "2 x 2")


@pytest.mark.parametrize("equal_variances", [True, False])
@pytest.mark.parametrize("name", [n if n in QUICK_DESIGNS else mark_slow(n) for n in DESIGNS])
def test_all_notations_agree_and_match_the_default_anova(name, equal_variances):
    scores = anova.simulate_scores(*DESIGNS[name])
    routes = anova.build_routes(len(scores), scores.shape[2], equal_variances=equal_variances)
    data = anova.build_data(scores)
    tables = [route.fit(data, seed=1).effects().loc["D"] for route in routes.values()]
    for term in tables[0].index:
        rows = [table.loc[term] for table in tables]
        assert max(row["error"] for row in rows) < 0.4
        for first, second in itertools.combinations(rows, 2):
            error = np.hypot(first["error"], second["error"])
            assert abs(first["log_bf"] - second["log_bf"]) < FACTOR + 2 * error
        for row in rows if equal_variances else ():
            expected = anova.compute_anova_log_bf(scores, term)
            assert abs(row["log_bf"] - expected) < FACTOR + 2 * row["error"]


@pytest.fixture(scope="module")
def ordered_fit():
    """Under a < b, x and y have one median of a, though the products of their medians differ."""
    rng = np.random.default_rng(1)
    median = np.median(special.ndtr(rng.normal(0.8, 1, (2, 10**6))).prod(axis=0))
    populations = {"x": (0.8, 1), "y": (special.ndtri(median**0.5), 0.15), "z": (-0.5, 0.15)}
    tables = []
    for group, (mean, sd) in populations.items():
        larger, ratio = special.ndtr(mean + sd * standardised(rng, 100, 2).T)
        a1, b1 = rng.binomial(100, [larger * ratio, larger])
        tables.append(
            pd.DataFrame({"group": group, "a1": a1, "a0": 100 - a1, "b1": b1, "b0": 100 - b1})
        )
    model = mpt.parse_model("s a1 a\ns a0 (1-a)\nt b1 b\nt b0 (1-b)").restrict("a < b")
    return mpt.LatentTrait(model, group="group").fit(pd.concat(tables, ignore_index=True), seed=1)


def test_the_evidence_on_an_ordered_parameter_is_about_its_median(ordered_fit):
    result = ordered_fit.test("a[x] > a[y]")
    assert result.verdict == "undecided"
    assert result.probability == ordered_fit.probability("a[x] > a[y]")["probability"].item()
    assert result.probability == result.table["prob_positive"].item()
    difference = ordered_fit.derive(d="probit(a[x]) - probit(a[y])").iloc[0]
    likelihood = stats.norm.pdf(GRID, difference["mean"], difference["sd"])
    expected = np.log(likelihood[500] / integrate_cauchy(likelihood, 0.35))
    assert ordered_fit.test("a[x] = a[y]").log_bf == pytest.approx(expected, abs=0.2)


@pytest.mark.slow
def test_a_decisive_effect_on_an_ordered_parameter_has_a_verdict(ordered_fit):
    row = ordered_fit.effects().loc["a", "group"]
    assert (row["verdict"], row["log_bf"] > np.log(1000)) == ("supported", True)
    assert ordered_fit.test("a[y] > a[z]").verdict == "supported"
    assert ordered_fit.test("a[y] < a[z]").verdict == "contradicted"
