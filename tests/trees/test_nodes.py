"""Nodes that formulas define. All counts are simulated or made up."""

import numpy as np
import pandas as pd
import pytensor
import pytensor.tensor as pt
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, special, stats

import mptbayes as mpt
from mptbayes.expressions import evaluate
from mptbayes.kernel.likelihood import log_likelihood
from mptbayes.trees.program import jacobian, probabilities
from tests.support.monte_carlo import assert_mean, mcse

YES_NO = mpt.parse_model("old hit h\nold miss (1-h)\nnew fa f\nnew cr (1-f)")
DETECTION = YES_NO.define("h = phi(d / 2 - c)", "f = phi(-d / 2 - c)", real=["d", "c"])
RECALL = mpt.parse_model("old hit D\nold hit (1-D)*g\nold miss (1-D)*(1-g)\nnew fa g\nnew cr (1-g)")
FORGETTING = RECALL.define("D = D0 * exp(-rate * lag)", columns="lag", positive="rate")
LAGS = {"lag": [0, 1, 2, 4, 8]}
TRUTH = {"D0": 0.8, "rate": 0.25, "g": 0.3}


def row(model, *counts):
    return pd.DataFrame([counts], columns=model.categories)


formulas = st.recursive(
    st.sampled_from(["a", "k", "x", "0.7", "2"]),
    lambda parts: st.one_of(
        st.builds("({} {} {})".format, parts, st.sampled_from("+-*"), parts),
        st.builds("{}({}, {})".format, st.sampled_from(["min", "max"]), parts, parts),
        st.builds("{} / (1 + abs({}))".format, parts, parts),
        st.builds(str.format, st.sampled_from(["exp(-({})^2)", "log(1 + ({})^2)", "-({})"]), parts),
        st.builds(str.format, st.sampled_from(["sqrt(k + ({})^2)", "k^phi({})"]), parts),
        st.builds(str.format, st.sampled_from(["logit(a) * {}", "probit(a) * {}"]), parts),
    ),
    max_leaves=5,
)


@given(formulas)
@settings(max_examples=60, derandomize=True, deadline=None)
def test_any_formula_has_its_value_and_gradient_in_numpy_and_the_kernel(inner):
    text = f"phi(({inner}) / 9 + x / 7 - k / 11) * a"
    forest = YES_NO.define(f"h = {text}", positive="k", real="x").forest
    eta = dict(zip("akxf", [0.3, -0.45, 0.62, 0.1], strict=True))
    point, counts = np.array([[eta[name] for name in forest.parameters]]), np.array([[3, 5, 0, 0]])

    def direct(at):
        values = {
            name: forest.link(name).value(x) for name, x in zip(forest.parameters, at, strict=True)
        }
        return np.log([p := evaluate(text, values.get), 1 - p]) @ counts[0, :2]

    height, gradient = log_likelihood(forest.program, point, counts)
    assert height[0] == pytest.approx(direct(point[0]), rel=1e-10)
    np.testing.assert_allclose(gradient[0], optimize.approx_fprime(point[0], direct), atol=1e-4)
    theta = special.ndtr(point[0])
    slopes = (counts[0] / probabilities(forest.program, theta)) @ jacobian(forest.program, theta)
    np.testing.assert_allclose(slopes * stats.norm.pdf(point[0]), gradient[0], atol=1e-9)


def test_the_kernel_finds_a_real_parameter_again_far_in_the_tails():
    forest, eta = YES_NO.define("h = phi(x / 8)", real="x").forest, np.linspace(-7.9, 7.9, 80)
    found = log_likelihood(forest.program, np.column_stack([eta, eta]), np.array([[1, 0, 0, 0]]))[0]
    np.testing.assert_allclose(found, special.log_ndtr(eta / 8), rtol=1e-12)


def test_a_formula_of_probabilities_is_a_pytensor_graph_too():
    model = YES_NO.define("h = max(phi(probit(a) + log(b)), exp(-1 / min(a, b)))")
    theta = pt.dvector()
    found = pytensor.function([theta], model.to_pytensor(theta), mode="FAST_COMPILE")(
        [0.6, 0.7, 0.2]
    )
    np.testing.assert_allclose(found, model.probabilities({"a": 0.6, "b": 0.7, "f": 0.2}))


@pytest.mark.parametrize(("hits", "alarms"), [(80, 20), (55, 70), (99, 1), (30, 2)])
def test_a_signal_detection_node_gives_d_prime_and_its_textbook_error(hits, alarms):
    fit = mpt.MaximumLikelihood(DETECTION).fit(
        row(DETECTION, hits, 100 - hits, alarms, 100 - alarms)
    )
    rates = np.array([hits, alarms]) / 100
    z = special.ndtri(rates)
    error = np.sqrt((rates * (1 - rates) / 100 / stats.norm.pdf(z) ** 2).sum())
    found = fit.summary()
    np.testing.assert_allclose(found["estimate"], [z[0] - z[1], -z.mean()], atol=1e-6)
    np.testing.assert_allclose(found["se"], [error, error / 2], rtol=1e-4)
    for end in found.loc["d", ["lower", "upper"]]:
        assert fit.test(f"d = {end:.9f}").g2 == pytest.approx(stats.chi2.ppf(0.95, 1), abs=1e-3)


@pytest.mark.parametrize("alarms", [0, 10, 45])
def test_without_misses_neither_parameter_has_a_finite_estimate(alarms):
    fit = mpt.MaximumLikelihood(DETECTION).fit(row(DETECTION, 50, 0, alarms, 50 - alarms))
    assert fit.converged
    assert not np.isfinite(fit.summary()["estimate"]).any()
    assert fit.summary().loc["d", "upper"] == np.inf


def test_0_is_no_bound_of_a_real_parameter():
    fit = mpt.MaximumLikelihood(DETECTION).fit(row(DETECTION, 80, 20, 30, 70))
    assert fit.test("c = 0").method == "χ² distribution"
    assert fit.test("c = -0.5").g2 > fit.test("c = 0").g2
    assert fit.test("d > 2").p_value < 0.01 < fit.test("d < 2").p_value


def test_differences_between_groups_are_on_the_parameters_own_scale():
    table = pd.concat([row(DETECTION, 95, 5, 10, 90), row(DETECTION, 60, 40, 30, 70)])
    fit = mpt.MaximumLikelihood(DETECTION, group="g").fit(table.assign(g=["a", "b"]))
    own, found = fit.summary().xs("d", level="parameter"), fit.difference("a", "b").loc["d"]
    assert found["estimate"] == pytest.approx(np.subtract(*own["estimate"]), abs=1e-5)
    assert found["se"] == pytest.approx(np.hypot(*own["se"]), rel=1e-3)
    assert 1 < found["lower"] < found["estimate"] < found["upper"]
    assert fit.effects().loc[("d", "g"), "mean"] == pytest.approx(found["estimate"], abs=1e-5)


@pytest.fixture(scope="module")
def forgetting():
    population = mpt.Population.latent_trait(median=TRUTH, sigma=0.4)
    return mpt.simulate(FORGETTING, population, participants=30, items=20, columns=LAGS, seed=1)


def test_a_forgetting_curve_has_the_maximum_of_a_general_optimiser(forgetting):
    table = forgetting.to_frame()

    def loss(values):
        start, rate, g = values
        hit = 1 - (1 - start * np.exp(-rate * table["lag"])) * (1 - g)
        cells = np.column_stack([hit, 1 - hit, [g] * len(hit), [1 - g] * len(hit)])
        return -special.xlogy(table[list(FORGETTING.categories)], cells).to_numpy().sum()

    best = optimize.minimize(loss, [0.5, 0.5, 0.5], method="Nelder-Mead", tol=1e-10)
    fit = mpt.MaximumLikelihood(FORGETTING).fit(forgetting)
    assert fit.log_likelihood == pytest.approx(-best.fun, abs=1e-6)
    np.testing.assert_allclose(fit.summary()["estimate"], best.x, atol=1e-5)
    assert fit.df == 6 - 3
    assert fit.test("rate = 0").p_value < 1e-6


def test_trials_may_lack_the_column_where_it_does_not_act(forgetting):
    long = forgetting.to_frame().melt(["participant", "lag"], var_name="category", value_name="n")
    trials = long.loc[long.index.repeat(long["n"])].drop(columns="n")
    trials["lag"] = trials["lag"].where(trials["category"].isin(["hit", "miss"]))
    estimator = mpt.MaximumLikelihood(FORGETTING)
    found = estimator.fit(mpt.read_trials(trials, FORGETTING))
    pd.testing.assert_frame_equal(found.summary(), estimator.fit(forgetting).summary())
    trials.iloc[0, trials.columns.get_loc("lag")] = np.nan
    with pytest.raises(mpt.MPTError, match=r"participant '1'.*tree 'old'.*column 'lag'"):
        estimator.fit(mpt.read_trials(trials, FORGETTING))


@pytest.mark.parametrize(
    "kind", [mpt.MaximumLikelihood, mpt.LatentTrait, mpt.BetaMPT, mpt.MarginalML, mpt.LatentClass]
)
def test_a_constant_column_gives_the_model_with_that_constant(kind):
    free = mpt.parse_model("t right k\nt right (1-k)*f\nt wrong (1-k)*(1-f)")
    fixed, defined = free.restrict("f = 1/4"), free.define("f = 1 / size", columns="size")
    population = mpt.Population.latent_trait(median={"k": 0.5}, sigma=0.7)
    table = mpt.simulate(fixed, population, participants=12, items=40, seed=1).to_frame()
    fits = (kind(model).fit(table.assign(size=4), seed=1) for model in (fixed, defined))
    pd.testing.assert_frame_equal(*(pd.DataFrame(fit.summary()) for fit in fits))


def test_a_capacity_is_found_although_its_formula_is_flat_in_part():
    model = RECALL.define("D = min(k / n, 1)", columns="n", positive="k")
    population = mpt.Population.latent_trait(median={"k": 3.2, "g": 0.3})
    data = mpt.simulate(
        model, population, participants=1, items=10**6, columns={"n": [2, 4, 8]}, seed=1
    )
    found = mpt.MaximumLikelihood(model).fit(data).summary().loc["k"]
    assert abs(found["estimate"] - 3.2) < 4 * found["se"] < 0.02


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("D = k / 4", {"positive": "k"}, "not always a probability.* at k = "),
        ("D = a + b", {}, "not always a probability"),
        ("D = exp(-x)", {"real": "x"}, "not always a probability"),
        ("D = sqrt(x) / 9", {"real": "x"}, "it is nan"),
        ("D = 2", {}, "not always a probability"),
        ("D = a > 0.5", {}, "no formula for a node"),
        ("D = sin(a)", {}, "sin"),
        ("D = D * a", {}, "cannot use 'D'"),
        ("d = a", {}, "'d'"),
        ("D", {}, "like 'D = "),
        ("D = a", {"positive": "rate"}, "no formula uses 'rate'"),
        ("D = exp(-g)", {"positive": "g"}, "is a parameter already"),
    ],
)
def test_a_bad_formula_is_refused(formula, options, message):
    with pytest.raises(mpt.MPTError, match=message):
        RECALL.define(formula, **options)


def test_a_column_that_takes_a_formula_out_of_range_is_refused_before_the_fit(forgetting):
    table = forgetting.to_frame().replace({"lag": {8: -1}})
    with pytest.raises(mpt.MPTError, match=r"not always a probability.*where lag = -1"):
        mpt.LatentTrait(FORGETTING).fit(mpt.read_data(table, FORGETTING, within="lag"))


def test_identifiability_depends_on_the_columns_values(forgetting):
    assert FORGETTING.identifiability(columns=LAGS).identified
    assert FORGETTING.identifiability(columns={"lag": [3]}).confounded == ("D0", "rate")
    with pytest.raises(mpt.MPTError, match=r"columns=\{'lag'"):
        FORGETTING.identifiability()
    table = forgetting.to_frame().query("lag == 0")
    with pytest.raises(mpt.MPTError, match="cannot determine 'rate'"):
        mpt.LatentTrait(FORGETTING).fit(table)


@pytest.mark.parametrize(
    "kind", [mpt.BetaMPT, mpt.NonHierarchical, mpt.MarginalML, mpt.LatentClass]
)
def test_estimators_of_probabilities_refuse_other_parameters(kind):
    with pytest.raises(mpt.MPTError, match="'d', 'c' is none"):
        kind(DETECTION)


def test_formulas_follow_restrictions_renaming_and_copies():
    values = {"d": 1.5, "c": -0.25}
    expected = DETECTION.probabilities(values).to_numpy()
    np.testing.assert_allclose(expected[[0, 2]], special.ndtr([1, -0.5]))
    np.testing.assert_allclose(DETECTION.restrict("c = -1/4").probabilities({"d": 1.5}), expected)
    np.testing.assert_allclose(
        DETECTION.rename(d="c", c="d").probabilities({"c": 1.5, "d": -0.25}), expected
    )
    copied = DETECTION.for_conditions(["a", "b"], shared="c")
    found = copied.probabilities({"d_a": 3, "d_b": 1.5, "c": -0.25})
    np.testing.assert_allclose(found[4:], expected)
    assert mpt.estimator_from_json(mpt.LatentTrait(copied).to_json()).model == copied
    fading = DETECTION.define("d = d0 / (1 + lag)", columns="lag", real="d0")
    np.testing.assert_allclose(fading.probabilities({"d0": 3, "lag": 1, "c": -0.25}), expected)
    for rule in ("d < c", "h = 0.5", "d = s * c"):
        with pytest.raises(mpt.MPTError, match="define"):
            DETECTION.restrict(rule)


def test_a_latent_trait_of_real_parameters_is_probit_regression():
    """With d and c normal, the probit values of h and f are too. So two models describe one."""
    population = mpt.Population.latent_trait(median={"d": 1.6, "c": -0.3}, sigma=0.4)
    data = mpt.simulate(DETECTION, population, participants=40, items=60, seed=2)
    assert data.true_values["d"].mean() == pytest.approx(1.6, abs=4 * 0.4 / 40**0.5)
    plain = mpt.LatentTrait(YES_NO, common="f", priors=mpt.Priors(mu=mpt.Normal(0, 1)))
    shifted = YES_NO.define("h = phi(x)", "f = phi(y)", real=["x", "y"])
    first = plain.fit(data, seed=1).idata["posterior"]
    second = mpt.LatentTrait(shifted, common="y").fit(data, seed=2).idata["posterior"]
    for k in range(2):
        mu = first["mu"].to_numpy()[..., k]
        assert_mean(second["theta_median"].to_numpy()[..., k], mu.mean(), mcse(mu))


@pytest.fixture(scope="module")
def curve(forgetting):
    return mpt.LatentTrait(FORGETTING).fit(forgetting, seed=1)


def test_a_positive_parameter_is_lognormal_in_the_population(curve):
    assert curve.converged
    assert curve.posterior.statistics.attrs["engine"] == "fast"
    draws = curve.idata["posterior"].sel(parameter="rate")
    np.testing.assert_allclose(draws["theta_median"], np.exp(draws["mu"]))
    np.testing.assert_allclose(draws["theta_mean"], np.exp(draws["mu"] + draws["sigma"] ** 2 / 2))
    found = curve.summary().loc["theta_median"]
    assert (abs(found["mean"] - pd.Series(TRUTH)) < 4 * found["sd"]).all()
    half_life = curve.derive(half_life="log(2) / rate")["mean"].item()
    assert half_life == pytest.approx((np.log(2) / draws["theta_median"]).mean().item())
    above = curve.test("rate > 0.25").probability
    assert above == pytest.approx((draws["theta_median"] > 0.25).mean().item(), abs=0.02)


def test_all_that_follows_a_fit_works_with_formulas(curve, forgetting, tmp_path):
    assert curve.check_fit().passed
    loaded = mpt.load_fit(curve.save(tmp_path / "fit.nc"))
    pd.testing.assert_frame_equal(loaded.participants(), curve.participants())
    assert "exp(-rate * lag)" in curve.report(tmp_path / "report.html").read_text(encoding="utf-8")
    for name in ("tree", "populations", "participants", "prior_posterior"):
        assert getattr(curve.plot, name)().axes
    again = mpt.simulate(curve, seed=1)
    assert again.counts.sum(axis=1).tolist() == forgetting.counts.sum(axis=1).tolist()
    plan = mpt.write_plan(tmp_path / "plan.toml", curve, "rate > 0.05")
    assert "supported" in repr(mpt.run_plan(plan, dry_run=True))


def test_a_plan_defines_nodes(tmp_path):
    (tmp_path / "plan.toml").write_text("""
        seed = 1
        [model]
        builtin = "1ht"
        define = ["D = D0 * exp(-rate * lag)"]
        columns = "lag"
        positive = "rate"
        [data]
        file = "data.csv"
        within = "lag"
        [estimator]
        family = "MaximumLikelihood"
        [[hypotheses]]
        name = "H1"
        kind = "test"
        hypothesis = "rate > 0.1"
        [dry_run]
        median = { rate = 0.4 }
        within = { lag = [0, 1, 3] }
    """)
    assert "supported" in repr(mpt.run_plan(tmp_path / "plan.toml", dry_run=True))


def test_a_study_knows_the_truth_on_the_parameters_own_scale():
    population = mpt.Population.latent_trait(median=TRUTH | {"rate": 1.5})
    condition = mpt.Condition(FORGETTING, population, participants=3, items=2000, columns=LAGS)
    study = mpt.Study(condition, mpt.MaximumLikelihood(FORGETTING), replications=2, seed=1)
    found = study.run(workers=1).table.query("parameter == 'rate'")
    np.testing.assert_allclose(found["true"], 1.5)
    np.testing.assert_allclose(found["estimate"], 1.5, atol=0.2)
