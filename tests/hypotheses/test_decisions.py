"""One rule gives the verdict, through every interface."""

import math

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import mptbayes as mpt
from mptbayes.engines.local_density import LogMass
from mptbayes.evidence.spaces import LocationSpace
from mptbayes.hypotheses.decisions import DecisionRule
from tests.support import anova
from tests.support.simulated import recognition_counts, standardised


@pytest.mark.parametrize("log_bf", [-math.inf, -50, 50, math.inf, math.nan])
@pytest.mark.parametrize("error", [math.inf, math.nan])
def test_an_estimate_without_a_finite_error_decides_nothing(log_bf, error):
    rule = DecisionRule()
    assert rule.decide_equality(log_bf, error) == "undecided"
    assert rule.decide_effect(log_bf, error) == "undecided"
    assert rule.decide_order(float(log_bf > 0), log_bf, error) == "undecided"


def test_a_study_counts_no_effect_from_a_density_without_an_error(monkeypatch):
    def estimate_nothing(*_):
        return LogMass(-math.inf, math.inf)

    monkeypatch.setattr(LocationSpace, "estimate_near_mass", estimate_nothing)
    monkeypatch.setattr(LocationSpace, "estimate_far_mass", estimate_nothing)
    population = mpt.Population.latent_trait(median={"D": 0.5}, sigma=0.5)
    condition = mpt.Condition(anova.COIN, dict.fromkeys("ab", population), participants=8, items=20)
    estimator = mpt.LatentTrait(anova.COIN, group="group")
    study = mpt.Study(condition, estimator, statistics="D ~ group", replications=2, seed=1)
    assert study.run(workers=1).table["significant"].tolist() == [0] * 4


@pytest.mark.parametrize(
    ("probability", "bayes_factor", "expected"),
    [
        (0.96, 24, "supported"),
        (0.96, 2, "undecided"),
        (0.9, 50, "undecided"),
        (0.04, 1 / 24, "contradicted"),
    ],
)
def test_an_order_needs_its_probability_and_its_bayes_factor(probability, bayes_factor, expected):
    assert DecisionRule().decide_order(probability, math.log(bayes_factor), 0.1) == expected


def fit_groups(recognition, detection, n_participants):
    residuals = standardised(rng := np.random.default_rng(1), n_participants, 4)
    groups = np.repeat(["young", "old"], n_participants)
    probits = np.repeat(detection, n_participants) + 0.4 * residuals[:, :2].T.ravel()
    table = recognition_counts(rng, probits, 0.2 * residuals[:, 2:].T.ravel(), 400, group=groups)
    return mpt.LatentTrait(recognition, group="group").fit(table, seed=1), table


def test_a_conjunction_is_supported_only_if_each_part_is(recognition):
    fit, table = fit_groups(recognition, [0.2, 0.28], 100)
    scores = (table["hit"] - table["fa"]).groupby(table["group"])
    assert stats.ttest_ind(scores.get_group("young"), scores.get_group("old")).statistic < 0
    assert fit.test("g = 0.5").verdict == "supported"
    result = fit.test("D[young] > D[old] and g = 0.5")
    assert result.log_bf > math.log(10)
    assert result.verdict == "undecided"
    assert "its part D[young] > D[old] is not supported" in result.evidence
    assert fit.test("D[young] > 0.5 and g = 0.5").verdict == "supported"


def test_the_text_explains_an_interval_that_includes_0_beside_a_supported_order(recognition):
    fit, _ = fit_groups(recognition, [0.3 + 1.8 * 0.4 * (2 / 50) ** 0.5, 0.3], 50)
    result = fit.test("D[young] > D[old]")
    assert (result.verdict, result.table["lower"].item() < 0) == ("supported", True)
    assert "is one-sided" in " ".join(str(result).split())
    assert "is one-sided" in fit.write_up("D[young] > D[old]").results


PLAN = """
seed = {seed}
[model]
equations = "t yes D\\nt no (1-D)"
[data]
file = "data.csv"
[estimator]
family = "LatentTrait"
group = "group"
[[hypotheses]]
name = "effect"
kind = "effect"
parameter = "D"
term = "group"
[[hypotheses]]
name = "equality"
kind = "test"
hypothesis = "D[a] = D[b]"
"""
SENTENCES = {
    "supported": "There was evidence for an effect",
    "contradicted": "There was evidence against an effect",
    "undecided": "The evidence was undecided about an effect",
}
OPPOSITES = {"supported": "contradicted", "contradicted": "supported", "undecided": "undecided"}


@pytest.mark.parametrize(
    ("difference", "sigma", "n_participants", "expected"),
    [(0, 0.5, 6, "undecided"), (0, 0.04, 80, "contradicted"), (0.7, 0.5, 20, "supported")],
)
def test_every_interface_gives_the_same_verdict(
    tmp_path, difference, sigma, n_participants, expected
):
    """With 6 participants a group, even t = 0 gives a default BF₀₁ of only 2.1."""
    populations = {
        name: mpt.Population.latent_trait(median={"D": special.ndtr(mean)}, sigma=sigma)
        for name, mean in (("a", difference), ("b", 0))
    }
    estimator = mpt.LatentTrait(anova.COIN, group="group")
    study = mpt.Study(
        mpt.Condition(anova.COIN, populations, participants=n_participants, items=1000),
        estimator,
        statistics=["D ~ group", {"seed": lambda fit: fit.seed}],
        replications=1,
        seed=1,
    )
    rows = study.run(workers=1).table.set_index("statistic")
    is_found, is_absent = rows.loc[["D ~ group", "D ~ group: for the null"], "significant"]
    assert (is_found, is_absent) == (expected == "supported", expected == "contradicted")

    data, seed = study.data(0, 0), int(rows.loc["seed", "estimate"])
    fit = estimator.fit(data, seed=seed)
    table = fit.effects()
    assert table["verdict"].item() == expected
    assert DecisionRule().describe_bayes_factors() in " ".join(table.attrs["notes"])
    assert fit.test("D[a] = D[b]").verdict == OPPOSITES[expected]
    assert SENTENCES[expected] in fit.write_up().results
    assert SENTENCES[expected] in fit.report(tmp_path / "report.html").read_text(encoding="utf-8")

    data.to_frame().to_csv(tmp_path / "data.csv", index=False)
    (tmp_path / "plan.toml").write_text(PLAN.format(seed=seed))
    verdicts = mpt.run_plan(tmp_path / "plan.toml").verdicts
    assert verdicts["verdict"].tolist() == [expected, OPPOSITES[expected]]
    assert verdicts.loc["effect", "log_bf"] == pytest.approx(table["log_bf"].item())


def test_a_sentence_sizes_an_effect_with_several_df_by_its_largest_contrast():
    scores = anova.simulate_scores([[0.2], [-0.4], [0.6]], 30)
    fit = mpt.LatentTrait(anova.COIN, formulas="D ~ group").fit(anova.build_data(scores), seed=1)
    text = fit.write_up().results.split("largest contrast, ")[1]
    name, size = text.split(",")[0].split(": ")
    # The fitted prior shrinks 30 participants' mean by 1/31, and the text has two decimals.
    expected = special.ndtr(-0.4 * 30 / 31) - special.ndtr(0.6 * 30 / 31)
    assert (name, float(size)) == ("g1 − g2", pytest.approx(expected, abs=0.01))


def test_an_expression_of_means_is_not_called_a_mean(trait_fit):
    table = trait_fit.derive(product="D * g", on="theta_mean")
    means = trait_fit.idata["posterior"]["theta_mean"].sel(group="young")
    assert table.loc["young", "mean"].item() == pytest.approx(means.prod("parameter").mean().item())
    text = " ".join(str(table).split())
    assert "each name stands for its theta_mean" in text
    assert "A product of means is not the mean of participants' products." in text
    assert isinstance(table, pd.DataFrame)
