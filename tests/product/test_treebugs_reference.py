"""Against TreeBUGS 1.5.3 on the data of Arnold et al. (2013), within 4 combined Monte Carlo SEs."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtri

import mptbayes as mpt
from mptbayes.checks import klauer
from mptbayes.observations.counts import Counts
from mptbayes.trees.program import probabilities
from tests.support.monte_carlo import assert_mean


@pytest.fixture(scope="module")
def reference(shared):
    return pd.read_csv(
        shared.parent / "reference/treebugs.csv", keep_default_na=False, index_col="case"
    )


@pytest.fixture(scope="module")
def both(source_model, arnold2013):
    return mpt.LatentTrait(source_model, group="group", priors="treebugs").fit(arnold2013, seed=1)


def our_draws(fit, group, quantity, parameter):
    posterior = fit.posterior.of_group(group)
    if quantity == "rho":
        first, second = parameter.split(":")
        return posterior["rho"].sel(parameter=first, other_parameter=second)
    if quantity == "log_sigma":
        return np.log(posterior["sigma"].sel(parameter=parameter))
    if quantity.startswith("slope"):
        return posterior[quantity.removesuffix("_g_pc")].sel(predictor="g ~ pc")
    if quantity.startswith("cor_"):
        from mptbayes.summaries.covariates import correlation_draws

        return correlation_draws(fit.posterior, group, "pc")[
            fit.model.parameters.index(quantity[4])
        ]
    if quantity[0] == "T":
        draws = fit.check_fit(draws=2000).draws
        draws, name = draws if group is None else draws.loc[group], quantity[:2]
        values = (
            draws[f"{name}_predicted"] > draws[f"{name}_observed"]
            if quantity[3:] == "p"
            else draws[quantity]
        )
        return values.to_numpy().reshape(4, -1)
    return posterior["theta_median" if quantity == "common" else f"theta_{quantity}"].sel(
        parameter=parameter
    )


def assert_matches(fit, group, rows):
    assert fit.converged
    for row in rows[rows["quantity"] != "sigma"].itertuples():
        assert_mean(
            our_draws(fit, group, row.quantity, row.parameter),
            row.mean,
            row.mcse,
            f"{row.quantity} {row.parameter}",
        )


@pytest.mark.parametrize("group", ["encoding", "retrieval"])
def test_latent_trait(both, reference, group):
    assert_matches(both, group, reference.loc[f"trait-{group}"])


def test_group_differences(both, reference):
    table = both.difference("encoding", "retrieval")
    median = both.idata["posterior"]["theta_median"]
    for name, below in {"D": 0.904, "d": 0.039, "b": 0.920, "g": 0.986}.items():
        first, second = (
            reference.loc[f"trait-{g}"].set_index(["quantity", "parameter"]).loc["median", name]
            for g in ("encoding", "retrieval")
        )
        draws = median.sel(group="encoding", parameter=name) - median.sel(
            group="retrieval", parameter=name
        )
        assert table.loc[name, "mean"] == pytest.approx(float(draws.mean()))
        assert table.loc[name, "prob_positive"] == pytest.approx(float((draws > 0).mean()))
        assert_mean(
            draws, first["mean"] - second["mean"], np.hypot(first["mcse"], second["mcse"]), name
        )
        smaller_ess = min(float(first["ess_bulk"]), float(second["ess_bulk"]))
        assert_mean(draws < 0, below, np.sqrt(below * (1 - below) / smaller_ess), name)


@pytest.mark.parametrize(
    ("case", "family", "options"),
    [
        ("beta-encoding", mpt.BetaMPT, {}),
        ("trait-encoding-fixed-D", mpt.LatentTrait, {"common": "D"}),
        ("trait-retrieval-slope", mpt.LatentTrait, {"formulas": "g ~ pc"}),
    ],
)
def test_other_cases(source_model, arnold2013, reference, case, family, options):
    data = arnold2013.exclude(f"group != '{case.split('-')[1]}'")
    assert_matches(
        family(source_model, priors="treebugs", **options).fit(data, seed=1),
        None,
        reference.loc[case],
    )


def test_t1_and_t2_without_sampling(shared, source_model):
    forest = source_model.forest
    counts = mpt.read_data(shared / "benchmark/source24.csv", source_model).sample.counts
    i = np.arange(1, 25)
    values = {"D": 0.2 + 0.01 * i, "d": 0.7 + 0 * i, "b": 0.6 - 0.01 * i, "g": 0.55 + 0 * i}
    trials = forest.tree_totals(counts)
    expected = (
        probabilities(forest.program, np.column_stack([values[name] for name in forest.parameters]))
        * trials[:, forest.tree_of_category]
    )
    assert klauer.discrepancies(counts.mean(0), expected.mean(0), "X2").sum() == pytest.approx(
        0.9632113179, abs=1e-9
    )
    assert klauer.discrepancies(counts.mean(0), expected.mean(0), "G2").sum() == pytest.approx(
        0.9577082880, abs=1e-9
    )
    eta = ndtri(np.column_stack([values[name] for name in forest.parameters]))[None]
    places = np.column_stack([np.arange(len(counts)), np.zeros(len(counts), dtype=int)])
    rng = np.random.default_rng(1)
    scatter = Counts(forest, counts).moments(eta, places, (len(counts), 1), rng)[1]
    cell_trials = trials[:, forest.tree_of_category]
    gamma = klauer.expected_covariance(expected[None, None], scatter, cell_trials)
    assert klauer.t2(klauer.covariance(counts), gamma) == pytest.approx([377.1992637], abs=1e-6)
    assert klauer.covariance_discrepancies(klauer.covariance(counts), gamma).sum() == pytest.approx(
        377.1992637, abs=1e-6
    )
