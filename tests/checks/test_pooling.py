import numpy as np
import pandas as pd
import pytest
from scipy import stats

import mptbayes as mpt
from tests.support.examples import TABLE_1
from tests.support.monte_carlo import assert_share


@pytest.mark.parametrize("kind", [mpt.Population.from_moments, mpt.Population.beta])
def test_limits_in_closed_form(pairs, kind):
    # E(u²) = .34, so pairs give .25, .17, .16 and .42, which the saturated model reproduces.
    table = mpt.aggregation_bias(
        pairs, kind(mean=dict.fromkeys("cru", 0.5), sd=0.3), items={"pairs": 20, "singles": 0}
    )
    u = 2 * 0.17 / (2 * 0.17 + 0.16)
    np.testing.assert_allclose(
        table["limit"], [1 - 0.17 / u**2, 0.25 / (1 - 0.17 / u**2), u], atol=1e-7
    )
    np.testing.assert_allclose(table["limit"], [0.632, 0.395, 0.680], atol=5e-4)
    four = kind(mean={"c": 0.3, "r": 0.6, "u": 0.5, "a": 0.2}, sd=0.3)
    np.testing.assert_allclose(
        mpt.aggregation_bias(mpt.builtin_model("pair_clustering_4"), four)["bias"], 0, atol=1e-7
    )


def test_a_correlation_biases_by_the_orthant_probability():
    population = mpt.Population.latent_trait(
        median=dict.fromkeys("crua", 0.5), sigma=1, rho={("c", "r"): 0.5}
    )
    limit = mpt.aggregation_bias(mpt.builtin_model("pair_clustering_4"), population).loc[
        "r", "limit"
    ]
    assert limit == pytest.approx((1 / 4 + np.arcsin(0.25) / (2 * np.pi)) / 0.5, abs=1e-4)


def test_the_papers_table_1():
    model = mpt.parse_model("t all a*b*c\nt two a*b*(1-c)\nt one a*(1-b)\nt none (1-a)")
    table = mpt.aggregation_bias(
        model, mpt.Population.latent_class(sizes=[0.25] * 4, values=TABLE_1)
    )
    assert (table["limit"].prod(), table["true"].prod()) == pytest.approx((0.098, 0.125))


@pytest.mark.parametrize(
    ("spread", "size", "verdict"),
    [(0.3, 150, "beyond"), (0.02, 150, "within"), (0.15, 6, "undecided")],
)
def test_verdicts_on_a_hierarchical_fit(pairs, spread, size, verdict):
    population = mpt.Population.from_moments(mean=dict.fromkeys("cru", 0.5), sd=spread)
    items = {"pairs": 40, "singles": 5}
    check = (
        mpt.LatentTrait(pairs)
        .fit(mpt.simulate(pairs, population, participants=size, items=items, seed=1), seed=1)
        .check_aggregation()
    )
    assert (check.verdict, check.passed) == (verdict, verdict == "within")
    assert list(check.correlations.index) == ["c:r", "c:u"]
    assert (
        abs(check.table["mean"] - mpt.aggregation_bias(pairs, population, items=items)["bias"])
        < 4 * check.table["sd"]
    ).all()


def test_heterogeneity_matches_treebugs(arnold2013):
    table = mpt.heterogeneity(arnold2013, group="group").table
    np.testing.assert_allclose(
        table[["statistic", "df"]], [[325.11665, 138], [472.90010, 138]], atol=1e-5
    )


def test_the_permutation_test_allows_for_item_differences(coin):
    rng, (person, item) = np.random.default_rng(0), np.indices((12, 20)).reshape(2, -1)

    def data():
        said = np.where(rng.random(240) < np.linspace(0.02, 0.98, 20)[item], "yes", "no")
        return mpt.read_trials(
            pd.DataFrame({"participant": person, "item": item, "category": said}), coin, item="item"
        )

    one = data()
    items = mpt.heterogeneity(one, of="items", permutations=200, seed=1)
    assert not items.passed
    assert items.table["statistic"].iloc[0] == pytest.approx(
        stats.chi2_contingency(one.to_frame().groupby("item")[["yes", "no"]].sum()).statistic
    )
    p = [
        mpt.heterogeneity(data(), permutations=49, seed=seed).table["p_permutation"].iloc[0]
        for seed in range(150)
    ]
    assert_share(np.mean(np.array(p) <= 0.3), 0.3, 150)
