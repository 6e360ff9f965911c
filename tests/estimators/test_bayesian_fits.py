import _thread
import os
import threading
import time

import arviz as az
import numpy as np
import pandas as pd
import pytest
from scipy import integrate, special, stats

import mptbayes as mpt
from mptbayes.engines.fast.jumps import Jumps
from mptbayes.posterior.convergence import diagnose
from tests.support.monte_carlo import assert_mean, assert_share
from tests.support.quadrature import COIN, YES, beta_grid, trait_grid, treebugs_sigma


def test_non_hierarchical_matches_the_conjugate_posterior(coin):
    priors = mpt.Priors(theta=mpt.Beta(2, 0.5))
    pooled = (
        mpt.NonHierarchical(coin, priors=priors)
        .fit(COIN, seed=1)
        .idata["posterior"]["theta_mean"][..., 0]
    )
    alone = (
        mpt.NonHierarchical(coin, priors=priors, pooling="none")
        .fit(COIN, seed=1)
        .idata["posterior"]["theta"][..., 0]
    )
    for draws, yes, no in [
        (pooled, 33, 27),
        *((alone[..., i], n, 10 - n) for i, n in enumerate(YES)),
    ]:
        exact = stats.beta(2 + yes, 0.5 + no)
        assert_mean(draws, exact.mean())
        assert_mean(draws < exact.ppf(0.1), 0.1)


@pytest.mark.parametrize(("priors", "grid"), [("default", ()), ("treebugs", (treebugs_sigma, 25))])
def test_one_parameter_latent_trait_matches_quadrature(coin, priors, grid):
    mu, sigma, joint = trait_grid(*grid)
    posterior = mpt.LatentTrait(coin, priors=priors).fit(COIN, seed=1).idata["posterior"]
    weights = joint / joint.sum()
    for name, values in {
        "mu": mu,
        "sigma": sigma,
        "theta_mean": special.ndtr(mu / np.hypot(1, sigma)),
    }.items():
        assert_mean(posterior[name][..., 0], (weights * values).sum(), what=name)


def test_one_parameter_beta_matches_quadrature(coin):
    mean, dispersion, joint = beta_grid()
    posterior = mpt.BetaMPT(coin).fit(COIN, seed=1).idata["posterior"]
    for name, values in {
        "theta_mean": mean,
        "theta_sd": np.sqrt(mean * (1 - mean) / (dispersion**-2 + 1)),
    }.items():
        assert_mean(posterior[name][..., 0], (joint * values).sum() / joint.sum(), what=name)


def test_population_moments_match_integration():
    population = mpt.Population.latent_trait(median={"a": 0.1}, sigma=1.7)
    first, second = (
        integrate.quad(
            lambda z, k=k: special.ndtr(special.ndtri(0.1) + 1.7 * z) ** k * stats.norm.pdf(z),
            -9,
            9,
        )[0]
        for k in (1, 2)
    )
    np.testing.assert_allclose(
        population.summary().loc["a"], [first, np.sqrt(second - first**2)], rtol=1e-7
    )
    assert mpt.Population.from_moments(mean={"a": first}, sd=np.sqrt(second - first**2)).sigma[
        0
    ] == pytest.approx(1.7)


def test_the_result_has_the_promised_shape(trait_fit):
    posterior, summary = trait_fit.idata["posterior"], trait_fit.summary()
    assert posterior["rho"].dims == ("chain", "draw", "group", "parameter", "other_parameter")
    assert posterior["theta"].dims == ("chain", "draw", "participant", "parameter")
    assert (
        list(summary.columns)
        == list(trait_fit.participants().columns)
        == ["mean", "sd", "lower", "upper", "ess_bulk", "r_hat"]
    )
    assert list(summary.loc["old"].index.unique("quantity")) == [
        "theta_median",
        "theta_mean",
        "theta_sd",
        "mu",
        "sigma",
        "rho",
    ]
    theirs = az.summary(trait_fit.idata, var_names="sigma", ci_prob=0.95, round_to="none").loc[
        "sigma[old, g]"
    ]
    np.testing.assert_allclose(
        summary.loc["old", "sigma", "g"],
        theirs[["mean", "sd", "eti95_lb", "eti95_ub", "ess_bulk", "r_hat"]].astype(float),
    )
    assert trait_fit.converged
    assert list(trait_fit.check_fit().table.index) == [
        (g, t)
        for g in ("young", "old", "overall")
        for t in ("T1", "T2", "T1_population", "T2_population")
    ]


def test_participants_estimates_follow_their_own_counts(recognition):
    frame = pd.DataFrame({"group": list("abab"), "hit": [990, 600, 700, 900]}).eval(
        "miss = 1000 - hit\ncr = hit\nfa = miss"
    )
    estimates = (
        mpt.LatentTrait(recognition, group="group")
        .fit(frame, seed=1, draws=300)
        .participants()
        .xs("D", level="parameter")
    )
    assert (
        abs(estimates["mean"].to_numpy() - [0.98, 0.2, 0.4, 0.8]) < 2 * estimates["sd"].to_numpy()
    ).all()


def test_derived_quantities(trait_fit):
    median = trait_fit.idata["posterior"]["theta_median"]
    table = trait_fit.derive(hit="Dn + (1 - D) * g", gap="young.D - old.D", bare="1 - D * g")
    own = median.sel(group="old")
    assert table.loc[("old", "hit"), "mean"] == pytest.approx(
        float((own[..., 0] + (1 - own[..., 0]) * own[..., 1]).mean())
    )
    assert table.loc[("old", "gap"), "lower"] == pytest.approx(
        trait_fit.difference("young", "old").loc["D", "lower"]
    )
    assert np.isnan(table.loc[("old", "bare"), "prob_positive"])


def test_misfit_is_detected_and_traced_to_its_cells(recognition):
    wrong = recognition.restrict("g = 0.5")
    data = mpt.simulate(
        recognition,
        mpt.Population.beta(mean={"D": 0.5, "g": 0.85}, sd=0.1),
        participants=30,
        items=60,
        seed=1,
    )
    for options in ({}, {"statistic": "G2"}, {"new_participants": True}):
        check = mpt.LatentTrait(wrong).fit(data, seed=1).check_fit(**options)
        assert not check.passed
        assert set(check.cells.index[:2]) == {"miss", "fa"}


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs control of the cores")
def test_the_seed_alone_decides_the_draws(trait_fit):
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        again = trait_fit.estimator.fit(trait_fit.data, seed=1)
    finally:
        os.sched_setaffinity(0, cores)
    assert again.idata["posterior"].equals(trait_fit.idata["posterior"])
    assert not trait_fit.estimator.fit(trait_fit.data, seed=2).summary().equals(trait_fit.summary())


def test_a_short_run_says_so_at_the_top_of_every_table(trait_fit):
    for options in ({"draws": 30}, {"max_draws": 30}):
        fit = trait_fit.estimator.fit(trait_fit.data, seed=1, chains=2, **options)
        assert fit.posterior.shape == (2, 30)
        assert not fit.converged
        for table in (
            fit,
            fit.summary(),
            fit.correlations(),
            fit.participants(),
            fit.difference("young", "old"),
            fit.derive(x="D*g"),
            fit.check_fit(),
        ):
            assert repr(table).startswith("NOT CONVERGED")
            assert "NOT CONVERGED" in table._repr_html_()


def test_separate_modes_are_crossed_or_else_named_and_not_averaged_away(monkeypatch):
    mirrored = mpt.NonHierarchical(mpt.parse_model("t same a*a + (1-a)*(1-a)\nt differ 2*a*(1-a)"))
    counts = pd.DataFrame({"same": [820], "differ": [180]})
    fit = mirrored.fit(counts, seed=1)
    row = fit.summary().iloc[0]
    assert fit.converged
    assert abs(row["mean"] - 0.5) < 4 * row["sd"] / row["ess_bulk"] ** 0.5
    monkeypatch.setattr("mptbayes.engines.fast.pilot.planned", lambda *_: Jumps())
    fit = mirrored.fit(counts, seed=1)
    assert not fit.converged
    assert "several modes" in fit.diagnostics().sentence


@pytest.mark.usefixtures("terminal")
def test_ctrl_c_stops_sampling_and_yields_no_fit(trait_fit):
    threading.Timer(1, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        trait_fit.estimator.fit(trait_fit.data, seed=1, draws=500_000)
    # No chain runs on: the process is idle.
    time.sleep(0.3)
    before = time.process_time()
    time.sleep(0.5)
    assert time.process_time() - before < 0.1


def test_long_runs_are_thinned_to_fit_in_memory(recognition, two_groups, monkeypatch):
    monkeypatch.setattr("mptbayes.engines.sampling._EFFECT_BYTES", 1)
    monkeypatch.setattr("mptbayes.posterior.convergence.MIN_ESS", 10**6)
    fit = mpt.LatentTrait(recognition).fit(two_groups, seed=1, chains=2, max_draws=4000)
    assert fit.posterior.shape == fit.posterior.effects.shape[:2] == (2, 1000)
    assert "thinned by 4" in " ".join(fit.summary().attrs["notes"])


def test_unidentified_models_are_refused_per_group(recognition, two_groups):
    with pytest.raises(mpt.MPTError, match="'Do', 'g', 'Dn'"):
        mpt.LatentTrait(mpt.builtin_model("2ht")).fit(two_groups)
    frame = two_groups.to_frame()
    frame.loc[frame["group"] == "old", ["cr", "fa"]] = 0
    with pytest.raises(mpt.MPTError, match=r"group 'old'.*tree 'new'"):
        mpt.BetaMPT(recognition, group="group").fit(frame)
    assert mpt.BetaMPT(recognition, group="group", allow_unidentified=True).fit(
        frame, seed=1, draws=20
    ).posterior.shape == (4, 20)
    assert (
        mpt.MaximumLikelihood(recognition, group="group", equal_across_groups="g").fit(frame).df
        == 0
    )


@pytest.mark.parametrize(
    "make",
    [
        lambda m: mpt.LatentTrait(m, priors="jags"),
        lambda m: mpt.LatentTrait(m, priors=mpt.Priors(mu={"x": mpt.Normal()})),
        lambda m: mpt.LatentTrait(m, priors=mpt.Priors(sigma=mpt.Normal())),
        lambda m: mpt.LatentTrait(m, priors=mpt.Priors(base="treebugs", sigma=mpt.HalfNormal())),
        lambda m: mpt.BetaMPT(m, priors=mpt.Priors(mu=mpt.Normal())),
        lambda m: mpt.LatentTrait(m, priors=mpt.Priors(mu=mpt.Normal(0, -1))),
        lambda m: mpt.LatentTrait(m, common=["D", "g"]),
        lambda m: mpt.LatentTrait(m, equal_across_groups="D"),
        lambda m: mpt.LatentTrait(m, formulas="x ~ age"),
        lambda m: mpt.LatentTrait(m, formulas="D ~ np.log(age)"),
        lambda m: mpt.NonHierarchical(m, pooling="partial"),
        lambda m: mpt.LatentTrait("model.eqn"),
    ],
)
def test_bad_specifications(recognition, make):
    with pytest.raises(mpt.MPTError):
        make(recognition)


def test_treebugs_prior_draws_follow_the_documented_law(pairs):
    prior = mpt.LatentTrait(pairs, priors="treebugs").sample_prior(draws=20_000, seed=1)["prior"]
    assert_share(float((prior["sigma"][..., 0] < 1).mean()), 0.1 * np.sqrt(np.pi / 2), 20_000)
    assert_share(float((prior["rho"][..., 0, 1] < 0.5).mean()), 0.75, 20_000)


def test_simulation_follows_its_population(pairs):
    population = mpt.Population.from_moments(
        mean={"c": 0.3, "r": 0.6, "u": 0}, sd={"c": 0.2, "r": 0.1}, rho={("c", "r"): 1}
    )
    data = mpt.simulate(
        pairs,
        {"a": population},
        participants={"a": 5000},
        items={"pairs": 10, "singles": 0},
        seed=1,
    )
    truth = data.true_values
    assert truth["c"].mean() == pytest.approx(0.3, abs=4 * 0.2 / 5000**0.5)
    assert special.ndtri(truth[["c", "r"]]).corr().iloc[0, 1] == pytest.approx(1)
    assert_share(data.counts["E1"].mean() / 10, (truth["c"] * truth["r"]).mean(), 50_000)
    assert not data.counts[["E2", "E3", "F1", "F2"]].any(axis=None)
    for bad in (
        {"sd": 0.5},
        {"sd": 0.1, "rho": {("c", "r"): 0.9, ("c", "u"): 0.9, ("r", "u"): -0.9}},
        {"sd": {"x": 0.1}},
    ):
        with pytest.raises(mpt.MPTError):
            mpt.Population.from_moments(mean=dict.fromkeys("cru", 0.5), **bad)


@pytest.mark.parametrize("shape", [(4, 1000), (2, 301)])
def test_diagnostics_are_arvizs_also_with_ties(shape):
    walks = np.random.default_rng(1).normal(size=(3, *shape)).cumsum(axis=-1)
    draws = np.array([walks[0], walks[1].round(), np.diff(walks[2], prepend=0) ** 3])
    expected = [[az.ess(values), az.rhat(values)] for values in draws]
    np.testing.assert_allclose(diagnose(draws)[["ess_bulk", "r_hat"]], expected)
    tails = [az.ess(values, method="tail", prob=(0.05, 0.95)) for values in draws]
    np.testing.assert_allclose(diagnose(draws)["ess_tail"], tails)


@pytest.mark.parametrize(("kind", "count"), [(mpt.BetaMPT, 61), (mpt.MarginalML, 21)])
def test_too_many_varying_parameters_are_refused(recognition, kind, count):
    model = recognition.for_conditions([f"c{k}" for k in range(count)])
    with pytest.raises(mpt.MPTError, match=f"{2 * count} parameters and slopes vary"):
        kind(model).fit(pd.DataFrame(5, range(50), list(model.categories)))
