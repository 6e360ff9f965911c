"""The power curve behind `sample_size`, against the noncentral t and F distributions."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from scipy.special import ndtr

import mptbayes as mpt
from mptbayes.hypotheses.effects import claim_or_effect
from mptbayes.studies.item_variance import ItemVariance
from mptbayes.studies.power_curve import NormalTheory, PowerCurve
from mptbayes.studies.sample_size import _build_result
from reproductions.error_rates.planning import fit_group_pilot, fit_item_pilot

ITEM_COUNT, ORDER = 8, "p[high] > p[low]"


def build_curve(margins, *, is_order, item_variance=0.0):
    """Each margin is the first group's mean minus another's, and participants have an SD of 1."""
    margins = np.atleast_2d(margins)
    df = margins.shape[1]
    items = item_variance * np.eye(df)[None]
    arguments = margins.mean(axis=0), np.eye(df) + 1, items, 14, df + 1, is_order, 0.95, None
    return PowerCurve(NormalTheory(margins, *arguments))


def compute_t_power(noncentrality, df):
    return stats.nct.sf(stats.t.ppf(0.95, df), df, noncentrality)


# Both approximations are documented to about 0.01.
@pytest.mark.parametrize("size", [10, 40, 160])
def test_normal_theory_has_the_power_of_the_t_and_f_tests(size):
    expected = compute_t_power(0.5 * np.sqrt(size / 2), 2 * size - 2)
    assert build_curve([0.5], is_order=True).compute_power(size) == pytest.approx(
        expected, abs=0.015
    )
    means, df = np.linspace(0, 0.6, 6), (5, 6 * (size - 1))
    expected = stats.ncf.sf(stats.f.ppf(0.95, *df), *df, 6 * size * means.var())
    assert build_curve(means[1:], is_order=False).compute_power(size) == pytest.approx(
        expected, abs=0.015
    )


def test_items_cap_the_power_at_that_of_a_t_test_over_items():
    curve = build_curve([0.5], is_order=True, item_variance=0.0625)
    assert curve.compute_ceiling() == pytest.approx(compute_t_power(2, 14), abs=0.015)
    assert curve.find_size(0.8) == np.inf and curve.compute_ceiling(with_items=False) == 1


def test_an_effect_against_the_direction_of_the_pilot_is_no_success():
    draws = stats.norm.ppf(np.linspace(0.0005, 0.9995, 1000), 0.1, 0.2)[:, None]
    assert build_curve(draws, is_order=False).compute_ceiling() == pytest.approx(
        ndtr(0.5), abs=0.002
    )


def test_an_answer_as_small_as_its_error_is_refused():
    curve = build_curve([0.5], is_order=True, item_variance=0.0625)
    curve = PowerCurve(curve.theory, covariance=0.1**2 * np.eye(2))
    result = _build_result(curve, 0.3, "support it", [])
    assert result.error < result.participants and result.ceiling == curve.compute_ceiling()
    with pytest.raises(mpt.MPTError, match="no larger than its Monte Carlo error"):
        _build_result(curve, curve.compute_ceiling() - 0.02, "support it", [])


def compute_item_variance(fit, hypothesis):
    items = ItemVariance.from_posterior(fit.posterior, claim_or_effect(fit._factors, hypothesis))
    return items.compute_covariance(fit._population.estimated()).item(), items.df


def compute_item_ceiling(fit):
    effect = fit.derive(on="mu", gap="p[high] - p[low]")["mean"].item()
    item_sd = fit.summary(on="item_sigma")["mean"].item()
    return compute_t_power(effect / (item_sd * np.sqrt(2 / ITEM_COUNT)), 2 * ITEM_COUNT - 2)


def test_a_power_above_the_ceiling_of_nested_items_is_refused_with_that_ceiling():
    fit = fit_item_pilot(0.7, ITEM_COUNT, 0.3)
    item_sd = fit.summary(on="item_sigma")["mean"].item()
    variance, df = compute_item_variance(fit, ORDER)
    assert (variance, df) == (pytest.approx(2 * item_sd**2 / ITEM_COUNT, rel=0.1), 14)
    with pytest.raises(mpt.MPTError, match="more items") as caught:
        mpt.sample_size(fit, ORDER, power=0.9, uncertainty=False)
    ceiling = float(str(caught.value).partition("ceiling of ")[2][:4])
    assert ceiling == pytest.approx(compute_item_ceiling(fit), abs=0.03)


@pytest.mark.parametrize("item_slopes", [False, True])
def test_items_that_all_groups_share_matter_only_through_their_slopes(coin, item_slopes):
    rng, (participant, word) = np.random.default_rng(0), np.indices((16, 12)).reshape(2, -1)
    yes = rng.binomial(4, ndtr(rng.normal(0, 0.6, 12)[word]))
    columns = {"id": participant, "word": word, "group": np.where(participant < 8, "a", "b")}
    table = pd.DataFrame(columns | {"yes": yes, "no": 4 - yes})
    data = mpt.read_data(table, coin, participant="id", within="word")
    options = {"group": "group", "formulas": "p ~ (1 || word)", "item_slopes": item_slopes}
    fit = mpt.LatentTrait(coin, **options).fit(data, seed=1)
    # The slope multiplies an orthonormal contrast, whose two values differ by √2.
    slope_sd = fit._population.estimated().levels[0].items.sigma[0, 1] if item_slopes else 0
    variance = compute_item_variance(fit, "p[a] > p[b]")[0]
    assert variance == pytest.approx(2 * slope_sd**2 / 12, rel=0.01, abs=1e-8)


def compute_default_anova_power(size, means, sd):
    """Return P(BF ≥ 3) for a known `sd`, if the contrasts are Cauchy with the scale 0.35 / √2."""
    df, variance = len(means) - 1, sd**2 / size

    def compute_bayes_factor(chi_square):
        def compute_given_g(g):
            ratio = 1 + g * 0.35**2 / 2 / variance
            return ratio ** (-df / 2) * np.exp(chi_square / 2 * (1 - 1 / ratio))

        return stats.invgamma(0.5, scale=0.5).expect(compute_given_g)

    critical = optimize.brentq(lambda value: compute_bayes_factor(value) - 3, 0, 60, xtol=0.01)
    return stats.ncx2.sf(critical, df, len(means) * means.var() / variance)


@pytest.mark.slow
def test_the_promised_power_holds_for_an_effect_with_five_df():
    fit = fit_group_pilot()
    options = {"uncertainty": False, "replications": 72, "seed": 1, "workers": 1}
    result = mpt.sample_size(fit, "p ~ group", **options)
    means = stats.norm.ppf(fit.cells()["mean"].to_numpy())
    # A participant's probit estimate from 100 trials has a sampling variance of about π / 200.
    sd = np.sqrt(fit.summary(on="sigma")["mean"].item() ** 2 + np.pi / 200)
    power = compute_default_anova_power(result.participants, means, sd)
    assert power == pytest.approx(0.8, abs=3 * np.sqrt(0.8 * 0.2 / 72))
    assert result.ceiling == 1
