"""Files that are meant to be shared hold no participant's covariates and no unused names."""

import numpy as np
import pandas as pd
import pytest

import mptbayes as mpt

MODEL = mpt.parse_model("t yes p\nt no 1-p")


@pytest.fixture(scope="module")
def pilot():
    rng = np.random.default_rng(1)
    income = rng.uniform(1, 9, 24).round(4)
    yes = rng.binomial(100, income / 10)
    columns = {"income": income, "dose": [0.5, 1.5, 4.5] * 8, "group": ["a", "b"] * 12}
    return pd.DataFrame(columns).assign(yes=yes, no=100 - yes, hiv_status="negative")


@pytest.mark.parametrize(
    "estimator",
    [
        mpt.LatentTrait(MODEL, formulas="p ~ income + dose"),
        mpt.LatentTrait(
            MODEL.define(
                "p = phi(a + b * (income - 5) + c * (dose - 2))",
                columns=["income", "dose"],
                real=["a", "b", "c"],
            ),
            common=["b", "c"],
        ),
    ],
)
def test_a_plan_draws_new_covariates(pilot, estimator, tmp_path):
    fit = estimator.fit(pilot, seed=1, progress=False)
    mpt.write_plan(tmp_path / "plan.toml", fit, "p > 0.5" if estimator.formulas else "b > 0")
    simulated = pd.read_csv(tmp_path / "plan-simulated.csv")
    assert set(simulated["income"]).isdisjoint(pilot["income"])
    assert simulated["income"].between(pilot["income"].min(), pilot["income"].max()).all()
    assert set(simulated["dose"]) == set(pilot["dose"])
    assert simulated["income"].corr(simulated["yes"]) > 0.8


def test_a_report_omits_unused_columns(pilot, tmp_path):
    fit = mpt.MaximumLikelihood(MODEL, group="group").fit(pilot, seed=1)
    text = fit.report(tmp_path / "report.html").read_text(encoding="utf-8")
    assert not [word for word in ("hiv_status", "income", "Unused") if word in text]
