"""Nodes with three or more outcomes. All counts are simulated or made up."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import mptbayes as mpt
from tests.support.monte_carlo import assert_mean, mcse

THREE = mpt.parse_model("t A a\nt B b\nt C (1-a-b)")
FOUR = mpt.parse_model("t A a\nt B b\nt C c\nt D 1-(c+b+a)\nu E a+b\nu F (1-a-b)")


def estimates(model, *counts):
    return mpt.MaximumLikelihood(model).fit(pd.DataFrame([counts], columns=model.categories))


@pytest.mark.parametrize("counts", [(20, 30, 50), (0, 30, 50), (20, 30, 0), (90, 1, 1)])
def test_the_estimates_are_the_proportions(counts):
    found, shares = estimates(THREE, *counts).summary(), np.array(counts[:2]) / sum(counts)
    assert found.index.tolist() == ["a", "b"]
    np.testing.assert_allclose(found["estimate"], shares, atol=1e-6)
    if all(counts):
        np.testing.assert_allclose(found["se"], (shares * (1 - shares) / sum(counts)) ** 0.5, 1e-5)


@pytest.mark.parametrize("spelling", ["(1-b-a)", "1 - a - b", "(1-(a+b))"])
def test_the_spelling_of_the_remainder_changes_nothing(spelling):
    assert mpt.parse_model(f"t A a\nt B b\nt C {spelling}") == THREE
    assert "C = (1-a-b)" in repr(THREE)


def test_probabilities_are_given_as_written():
    found = FOUR.probabilities({"a": 0.1, "b": 0.2, "c": 0.3})
    np.testing.assert_allclose(found, [0.1, 0.2, 0.3, 0.4, 0.3, 0.7])
    with pytest.raises(mpt.MPTError, match="over 1"):
        THREE.probabilities({"a": 0.7, "b": 0.6})
    assert any(
        "(1-a-b) = 0.50" in text.get_text()
        for text in THREE.plot({"a": 0.2, "b": 0.3}).axes[0].texts
    )


@pytest.mark.parametrize(
    ("rule", "expected"), [("a = b", [25, 25, 50]), ("a = 0.1", [10, 33.75, 56.25])]
)
def test_restrictions_of_outcomes_have_their_closed_forms(rule, expected):
    counts = [20, 30, 50]
    found, g2 = (
        estimates(THREE, *counts).test(rule),
        stats.power_divergence(counts, expected, lambda_=0)[0],
    )
    assert (found.df, found.g2, found.method) == (1, pytest.approx(g2), "χ² distribution")


def test_the_test_of_fit_keeps_its_chi_square():
    check = estimates(FOUR, 10, 20, 30, 40, 40, 60).check_fit()
    assert check.table.columns.tolist() == ["statistic", "df", "p"]


def test_an_order_is_a_hypothesis_and_no_restriction():
    with pytest.raises(mpt.MPTError, match=r"fit\.test"):
        THREE.restrict("a < b")
    assert estimates(THREE, 20, 50, 30).test("a > b").p_value < 0.001
    with pytest.raises(mpt.MPTError, match="shares only some"):
        mpt.parse_model("t A a\nt B b\nt C (1-a-b)\nu D a\nu E c\nu F (1-a-c)")


def test_groups_can_share_an_outcomes_free_parameter_and_conditions_only_a_whole_node():
    table = pd.DataFrame({"A": [20, 20], "B": [30, 10], "C": [50, 70], "group": ["x", "y"]})
    fit = mpt.MaximumLikelihood(THREE, group="group", equal_across_groups="a_alone").fit(table)
    assert (fit.df, len(fit.summary())) == (1, 4)
    assert len(THREE.for_conditions(["x", "y"], shared=["a", "b"]).parameters) == 2
    with pytest.raises(mpt.MPTError, match="share all outcomes"):
        THREE.for_conditions(["x", "y"], shared="a")


def test_copies_renaming_and_storage():
    model = THREE.rename(a="z").for_conditions(["x", "y"])
    assert mpt.estimator_from_json(mpt.LatentTrait(model).to_json()).model == model
    found = estimates(model, 20, 30, 50, 60, 10, 30)
    assert found.summary()["estimate"].to_dict() == pytest.approx(
        {"z_x": 0.2, "b_x": 0.3, "z_y": 0.6, "b_y": 0.1}
    )
    assert found.derive(gain="z[y] - z[x]")["estimate"].item() == pytest.approx(0.4, abs=1e-5)
    assert found.plot.tree().axes


@pytest.mark.parametrize("kind", [mpt.LatentTrait, mpt.BetaMPT, mpt.NonHierarchical])
def test_the_prior_treats_the_named_outcomes_alike(kind):
    prior = kind(FOUR).sample_prior(draws=4000, seed=1)["prior"]["theta"].isel(participant=0)
    first, *others = (prior.sel(parameter=name).to_numpy() for name in "abc")
    for other in others:
        for power in (1, 2):
            assert_mean(first**power - other**power, 0)


def test_a_latent_trait_fit_reports_the_outcomes_whatever_their_order():
    population = mpt.Population.latent_trait(median={"a": 0.5, "b": 0.2}, sigma=0.3)
    data = mpt.simulate(THREE, population, participants=15, items=12, seed=1)
    assert data.true_values["a"].median() == pytest.approx(0.5, abs=0.1)
    reordered = mpt.parse_model("t B b\nt C (1-b-a)\nt A a")
    first, second = (
        mpt.LatentTrait(own).fit(data, seed=k) for k, own in enumerate([THREE, reordered])
    )
    assert first.summary().loc["theta_median"].index.tolist() == ["a", "b"]
    for name in "ab":
        ours, theirs = (
            own.idata["posterior"]["theta_median"].sel(parameter=name) for own in (first, second)
        )
        assert_mean(ours, theirs.mean().item(), mcse(theirs))
