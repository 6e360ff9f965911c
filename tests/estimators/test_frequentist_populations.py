"""Latent classes and marginal maximum likelihood."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import mptbayes as mpt
from mptbayes.engines.marginal.likelihood import GroupLikelihood, integration_rule
from tests.support.examples import TABLE_1

THREE_COINS = mpt.parse_model("\n".join(f"{p} {p}1 {p}\n{p} {p}0 (1-{p})" for p in "abc"))


def test_the_four_classes_of_table_1_are_recovered():
    data = mpt.simulate(
        THREE_COINS,
        mpt.Population.latent_class(sizes=[0.25] * 4, values=TABLE_1),
        participants=1000,
        items=30,
        seed=1,
    )
    fit = mpt.LatentClass(THREE_COINS, classes=4).fit(data, seed=1)
    estimate, se = (
        fit.classes(intervals="wald")[name].unstack()[["(size)", *"abc"]]
        for name in ("estimate", "se")
    )
    truth = np.where(estimate > 0.5, 0.8, 0.2) + np.array([0.05, 0, 0, 0])
    assert sorted(truth[:, 1:].tolist()) == sorted(np.array(list(TABLE_1.values())).T.tolist())
    assert (abs(estimate - truth) < 4 * se).all(axis=None)
    assert estimate["(size)"].is_monotonic_decreasing
    # The classes are so far apart that errors are those of known memberships.
    np.testing.assert_allclose(
        se["a"],
        np.sqrt(estimate["a"] * (1 - estimate["a"]) / (30_000 * estimate["(size)"])),
        rtol=0.01,
    )
    np.testing.assert_allclose(
        truth[fit.memberships().to_numpy().argmax(axis=1), 1:], data.true_values
    )
    # With 59 samples p can be as low as 1/60, which Holm's adjustment leaves below 0.05.
    assert fit.check_fit(bootstrap=59).passed
    too_few = mpt.LatentClass(THREE_COINS, classes=2).fit(data, seed=1).check_fit(bootstrap=59)
    assert not too_few.passed
    assert too_few.table.loc["T2", "p"] == 1 / 60


def test_one_class_is_pooled_ml(recognition, two_groups):
    one = mpt.LatentClass(recognition, classes=1, group="group").fit(two_groups)
    pooled = mpt.MaximumLikelihood(recognition, group="group", errors="multinomial").fit(two_groups)
    assert (one.log_likelihood, one.aic, one.bic) == pytest.approx(
        (pooled.log_likelihood, pooled.aic, pooled.bic)
    )
    np.testing.assert_allclose(
        one.summary(intervals="wald"), pooled.summary(intervals="wald"), atol=1e-6
    )


def test_the_number_of_classes_is_found(coin):
    data = mpt.simulate(
        coin,
        mpt.Population.latent_class(sizes=[0.6, 0.4], values={"p": [0.3, 0.7]}),
        participants=100,
        items=20,
        seed=1,
    )
    table = mpt.LatentClass(coin, classes=3).fit(data, seed=1).compare_classes(bootstrap=39)
    assert table["bic"].idxmin() == 2
    assert table.loc[2, "p"] == 1 / 40 < table.loc[3, "p"]


def test_class_errors_match_a_numerical_hessian(coin):
    data = mpt.simulate(
        coin,
        mpt.Population.latent_class(sizes=[0.6, 0.4], values={"p": [0.35, 0.65]}),
        participants=300,
        items=12,
        seed=1,
    )
    table = mpt.LatentClass(coin).fit(data, seed=1).classes(intervals="wald").iloc[[0, 1, 3]]
    yes = data.counts["yes"].to_numpy()

    def height(x):
        return np.log(
            x[0] * stats.binom.pmf(yes, 12, x[1]) + (1 - x[0]) * stats.binom.pmf(yes, 12, x[2])
        ).sum()

    x, steps = table["estimate"].to_numpy(), 1e-4 * np.eye(3)
    hessian = (
        np.array(
            [
                [
                    height(x + a + b) - height(x + a - b) - height(x - a + b) + height(x - a - b)
                    for a in steps
                ]
                for b in steps
            ]
        )
        / 4e-8
    )
    np.testing.assert_allclose(
        table["se"], np.sqrt(np.diagonal(np.linalg.inv(-hessian))), rtol=2e-3
    )


def test_latent_classes_of_real_data(shared, pairs):
    dissociation = mpt.read_model(shared / "pd-hmmtree/pd.eqn")
    klauer = mpt.read_data(
        shared / "pairclustering-klauer2006/PairClustering.exported.csv",
        pairs,
        participant="ID",
        within="trial",
    )
    for model, data in (
        (dissociation, mpt.read_data(shared / "pd-hmmtree/pd.dat", dissociation)),
        (pairs.for_conditions([1, 2]), klauer),
    ):
        fit = mpt.LatentClass(model, classes=2).fit(data, seed=1)
        assert fit.converged
        assert fit.compare_classes(bootstrap=0)["aic"].idxmin() == 2
        assert fit.log_likelihood == pytest.approx(
            mpt.LatentClass(model, classes=2, starts=300).fit(data, seed=2).log_likelihood, abs=1e-4
        )


def brute_force(counts, mu, root):
    z = np.linspace(-6, 6, 121)
    grid = np.stack(np.meshgrid(z, z), axis=-1).reshape(-1, 2)
    d, g = special.ndtr(mu + grid @ root.T).clip(1e-12, 1 - 1e-12).T
    cells = np.log([d + (1 - d) * g, (1 - d) * (1 - g), d + (1 - d) * (1 - g), (1 - d) * g])
    return special.logsumexp(
        counts @ cells + stats.norm.logpdf(grid).sum(axis=1), b=0.01, axis=1
    ).sum()


def test_marginal_likelihood_and_its_maximum_match_brute_force(recognition, two_groups):
    counts = two_groups.counts[["hit", "miss", "cr", "fa"]].to_numpy()

    def loss(x):
        return -brute_force(counts, x[:2], np.array([[x[2], 0], x[3:]]))

    best, steps = optimize.minimize(loss, [0, 0, 0.5, 0, 0.5]), 1e-3 * np.eye(5)
    hessian = [
        [sum(s * t * loss(best.x + s * a + t * b) for s in (1, -1) for t in (1, -1)) for b in steps]
        for a in steps
    ]
    errors = np.sqrt(np.diagonal(np.linalg.inv(np.array(hessian) / 4e-6)))[:2]
    for method, tolerance in (("quadrature", 1e-3), ("qmc", 0.05), ("laplace", 1)):
        fit = mpt.MarginalML(recognition, method=method).fit(two_groups)
        assert fit.converged
        assert fit.log_likelihood == pytest.approx(-best.fun, abs=tolerance)
        np.testing.assert_allclose(
            fit.summary(on="mu")["estimate"], best.x[:2], atol=max(tolerance / 50, 1e-3)
        )
        np.testing.assert_allclose(fit.summary(on="mu")["se"], errors, rtol=0.02)


@pytest.mark.parametrize("method", ["laplace", "quadrature", "qmc"])
def test_marginal_gradient(pairs, method):
    frame = mpt.simulate(
        pairs,
        mpt.Population.beta(mean=dict.fromkeys("cru", 0.5), sd=0.2),
        participants=12,
        items=20,
        seed=1,
    ).to_frame()
    estimator = mpt.MarginalML(pairs, common="r", formulas="c + r ~ participant")
    group = GroupLikelihood(
        estimator._analysis(mpt.read_data(frame, pairs).sample).designs[None], True
    )
    x, rule = group.start(np.full(3, 0.5)) + 0.1, integration_rule(method, 2, 4)
    approximation = None if method == "laplace" else group.approximation(x - 0.1, exact=False)
    expected = [
        (
            group.evaluate(x + step, rule, approximation)[0].sum()
            - group.evaluate(x - step, rule, approximation)[0].sum()
        )
        / 2e-3
        for step in 1e-3 * np.eye(len(x))
    ]
    np.testing.assert_allclose(
        group.evaluate(x, rule, approximation)[1].sum(axis=0), expected, rtol=1e-3, atol=1e-3
    )


def test_errors_of_integration_do_not_add_up_over_participants(recognition):
    model = recognition.for_conditions(["a", "b", "c"])
    median = {name: 0.6 if name[0] == "D" else 0.45 for name in model.parameters}
    population = mpt.Population.latent_trait(median=median, sigma=0.4)
    frame = mpt.simulate(model, population, participants=1000, items=30, seed=1).to_frame()
    # Without correlations, each condition has its own integral, which quadrature can take.
    alone, exact = mpt.MarginalML(recognition, correlated=False), 0
    for own in np.reshape(model.categories, (3, -1)):
        exact += alone.fit(frame[own].set_axis(recognition.categories, axis=1)).log_likelihood
    estimator = mpt.MarginalML(model, correlated=False)
    fit = estimator.fit(frame)
    assert (estimator.method, fit.converged) == ("qmc", True)
    assert fit.log_likelihood == pytest.approx(exact, abs=0.5), "what converged promises"
    assert estimator.fit(frame[::-1]).log_likelihood == pytest.approx(fit.log_likelihood, abs=0.01)


def test_covariates_and_likelihood_ratio_tests(recognition, two_groups):
    full, flat = (
        mpt.MarginalML(recognition, formulas=formulas).fit(two_groups)
        for formulas in (["D ~ age", "g ~ 1"], ())
    )
    test, slope = mpt.likelihood_ratio_test(flat, full), full.summary(on="slope").loc["D ~ age"]
    assert test.df == 1
    assert np.sqrt(test.g2) == pytest.approx(abs(slope["estimate"] / slope["se"]), abs=0.05)
    apart, equal = (
        mpt.MarginalML(recognition, group="group", equal_across_groups=names).fit(two_groups)
        for names in ((), "D")
    )
    assert mpt.likelihood_ratio_test(equal, apart).p_value < 0.001
    assert list(mpt.compare({"flat": flat, "apart": apart}, criterion="aic").index) == [
        "apart",
        "flat",
    ]
    with pytest.raises(mpt.MPTError, match="not nested"):
        mpt.likelihood_ratio_test(full, flat)


@pytest.mark.slow
def test_marginal_estimates_agree_with_the_bayesian_fit_of_pair1000(shared):
    model = mpt.read_model(shared / "benchmark/pair.eqn")
    frame = pd.read_csv(shared / "benchmark/pair1000.csv")
    marginal = mpt.MarginalML(model).fit(frame)
    bayes = mpt.LatentTrait(model).fit(frame, seed=1).summary()
    assert marginal.converged
    assert (abs(marginal.population()["estimate"] - bayes["mean"]) < 0.25 * bayes["sd"]).all()
    np.testing.assert_allclose(marginal.population()["se"], bayes["sd"], rtol=0.1)


def test_climbing_in_single_precision_ends_at_the_exact_maximum(recognition, monkeypatch):
    model = recognition.for_conditions(["a", "b", "c"])
    population = mpt.Population.latent_trait(median=dict.fromkeys(model.parameters, 0.5), sigma=0.4)
    data = mpt.simulate(model, population, participants=40, items=30, seed=1)
    quick = mpt.MarginalML(model).fit(data)._optimum
    monkeypatch.setattr("mptbayes.observations.counts._LARGEST_NORM", 0)
    exact = mpt.MarginalML(model).fit(data)._optimum
    assert quick.log_likelihood != exact.log_likelihood
    assert quick.log_likelihood == pytest.approx(exact.log_likelihood, abs=0.01)
    # That loss of log likelihood would move an estimate by 0.14 SEs.
    errors = np.sqrt(np.diagonal(exact.covariance)[:6])
    assert (abs(quick.point - exact.point)[:6] < 0.14 * errors).all()
    assert np.sqrt(np.diagonal(quick.covariance)[:6]) == pytest.approx(errors, rel=0.01)
