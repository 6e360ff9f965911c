"""Bayes factors under the fit's own priors, within their stated error of other methods."""

from importlib.resources import files

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, special, stats

import mptbayes as mpt
from mptbayes.engines import marginal_likelihood
from mptbayes.engines.choice import engine_for
from mptbayes.engines.local_density import log_mass
from mptbayes.engines.sampling import Umbrella
from mptbayes.evidence.claims import BayesFactorEstimator
from mptbayes.evidence.fitted_prior import FittedRestriction
from mptbayes.evidence.spaces import LocationSpace
from mptbayes.hypotheses.claims import find_cells, parse_claim
from mptbayes.hypotheses.constraints import Constraints
from mptbayes.progress import Progress
from tests.support.simulated import coin_counts, coins, mixed_design

FITTED = {"effect_scale": "fitted"}


def assert_agrees(found, expected, expected_error=0.0, largest=0.3):
    assert found.error < largest
    assert abs(found.log_bf - expected) < 4 * np.hypot(found.error, expected_error), (
        found,
        expected,
    )


def tosses(coin, yes, trials, **options):
    frame = pd.DataFrame(
        {"yes": yes, "no": trials - np.array(yes), "coin": list("abcd"[: len(yes)])}
    )
    return mpt.NonHierarchical(coin, group="coin", **options).fit(frame, seed=1)


def log_evidence(yes, trials):
    return special.betaln(np.add(yes, 1), np.subtract(trials, yes) + 1)


@pytest.mark.parametrize("yes", [50, 62, 70, 85, 99])
def test_a_point_against_the_beta_binomial(coin, yes):
    expected = stats.beta.logpdf(0.5, yes + 1, 101 - yes)
    assert_agrees(tosses(coin, [yes], 100).test("p = 0.5", **FITTED), expected, largest=0.4)


@pytest.mark.parametrize("yes", [[50, 55], [20, 70], [30, 35, 32, 28], [10, 30, 50, 70]])
def test_equal_groups_against_the_beta_binomial(coin, yes):
    fit, names = tosses(coin, yes, 100), "abcd"[: len(yes)]
    expected = log_evidence(sum(yes), 100 * len(yes)) - log_evidence(yes, 100).sum()
    assert_agrees(fit.test(" = ".join(f"p[{name}]" for name in names), **FITTED), expected)
    assert_agrees(fit.effects(**FITTED).loc["p", "coin"], -expected, largest=0.8)


@pytest.mark.parametrize("yes", [55, 35, 15])
def test_one_side_and_an_interval_against_the_beta_distribution(coin, yes):
    fit, posterior = tosses(coin, [yes], 100), stats.beta(yes + 1, 101 - yes)
    found = fit.test("p > 0.5", **FITTED)
    assert_agrees(found, posterior.logsf(0.5) + np.log(2))
    assert abs(np.log(found.probability) - posterior.logsf(0.5)) < 4 * found.error
    inside = posterior.sf(0.45) - posterior.sf(0.55)
    assert_agrees(fit.test("0.45 < p < 0.55", **FITTED), np.log(inside / 0.1))


def test_orders_joint_claims_and_other_equalities_against_quadrature(coin):
    yes = [40, 48, 60]
    fit, (a, b, c) = tosses(coin, yes, 100), (stats.beta(n + 1, 101 - n) for n in yes)

    def log_integral(function):
        return np.log(integrate.quad(function, 0, 1, points=[0.2, 0.3, 0.4, 0.5, 0.6])[0])

    ordered = log_integral(lambda x: a.cdf(x) * b.pdf(x) * c.sf(x)) + np.log(6)
    assert_agrees(fit.test("p[a] < p[b] < p[c]", **FITTED), ordered)
    against = log_integral(lambda x: a.sf(x) * b.pdf(x) * c.cdf(x)) + np.log(6)
    assert_agrees(fit.test("p[a] > p[b]", "p[b] > p[c]", **FITTED), against)
    joint = log_integral(lambda x: a.pdf(x) * b.pdf(x) * c.sf(x)) + np.log(2)
    assert_agrees(fit.test("p[a] = p[b] < p[c]", **FITTED), joint)
    assert_agrees(fit.test("p[a] = 0.5", "p[b] = 0.5", **FITTED), a.logpdf(0.5) + b.logpdf(0.5))
    # Of two uniform variables, the difference has the density 1 - |d|.
    for gap in (0.15, -0.3):
        shifted = log_integral(lambda x, gap=gap: a.pdf(x) * c.pdf(x + gap)) - np.log(1 - abs(gap))
        assert_agrees(fit.test(f"p[c] - p[a] = {gap}", **FITTED), shifted)


def test_groups_that_share_a_parameter_and_priors_of_ones_own():
    frame = coin_counts({"a": np.array([30, 60]), "b": np.array([70, 75])}, 100).assign(g=[1, 2])
    priors = mpt.Priors(theta=mpt.Beta(3, 2))
    estimator = mpt.NonHierarchical(coins("ab"), group="g", equal_across_groups="b", priors=priors)
    expected = stats.beta.logpdf(0.5, 148, 57) - stats.beta.logpdf(0.5, 3, 2)
    assert_agrees(estimator.fit(frame, seed=1).test("b = 0.5", **FITTED), expected)


def log_density_of_mu_at_zero(yes, trials):
    """Of the latent-trait posterior under the default priors, by quadrature."""
    mu, sigma, z = np.linspace(-3, 3, 241), (np.arange(120) + 0.5) / 30, np.linspace(-6, 6, 241)
    eta = mu[:, None, None] + sigma[:, None] * z
    successes, failures = special.log_ndtr(eta), special.log_ndtr(-eta)
    joint = stats.norm.logpdf(mu)[:, None] + stats.halfnorm.logpdf(sigma)
    for value, count in zip(*np.unique(yes, return_counts=True), strict=True):
        terms = value * successes + (trials - value) * failures + stats.norm.logpdf(z)
        joint = joint + count * special.logsumexp(terms, axis=-1)
    return special.logsumexp(joint[120]) - special.logsumexp(joint) - np.log(0.025)


@pytest.mark.parametrize(("mu", "count"), [(0, 40), (0.2, 40), (0.6, 40), (1.2, 40), (1.2, 10)])
def test_the_median_person_against_quadrature(coin, mu, count):
    rng = np.random.default_rng(2)
    yes = rng.binomial(20, special.ndtr(rng.normal(mu, 0.4, count)))
    fit = mpt.LatentTrait(coin).fit(pd.DataFrame({"yes": yes, "no": 20 - yes}), seed=1)
    found = fit.test("p = 0.5", **FITTED)
    assert_agrees(found, log_density_of_mu_at_zero(yes, 20) - stats.norm.logpdf(0))
    assert "population medians, while participants differ" in " ".join(str(found).split())
    assert found.probability is None


@pytest.mark.slow
def test_the_stated_error_is_the_scatter_over_seeds(coin):
    rng = np.random.default_rng(2)
    for mu in (0.2, 0.8):
        yes = rng.binomial(20, special.ndtr(rng.normal(mu, 0.4, 30)))
        exact = log_density_of_mu_at_zero(yes, 20) - stats.norm.logpdf(0)
        frame = pd.DataFrame({"yes": yes, "no": 20 - yes})
        found = [
            mpt.LatentTrait(coin).fit(frame, seed=k).test("p = 0.5", **FITTED) for k in range(30)
        ]
        squares = sum(((own.log_bf - exact) / own.error) ** 2 for own in found)
        assert stats.chi2.sf(squares, 30) > 1e-4


@pytest.mark.slow
def test_effects_against_bridge_sampling_of_the_explicit_null(recognition):
    table = mixed_design(3, count=16, trials=40, gain=(1.0, 0.8), shift=1.2)
    data = mpt.read_data(table, recognition, participant="id", within="depth")

    def fitted(*formulas, **options):
        return mpt.LatentTrait(recognition, formulas=formulas, **options).fit(data, seed=1)

    slope, full = "(1 + depth | participant)", fitted("D ~ group * depth")
    nulls = {
        "depth": fitted(f"D ~ group + group:depth + {slope}"),
        "group:depth": fitted(f"D ~ group + depth + {slope}"),
    }
    for term, null in nulls.items():
        bridged = mpt.bayes_factor(full, null)
        assert_agrees(
            full.effects(**FITTED).loc["D", term], bridged.log_bf, bridged.error, largest=0.8
        )
    assert full.effects(**FITTED).loc[("D", "depth"), "log_bf"] > 10


@pytest.mark.parametrize("kind", [mpt.LatentTrait, mpt.BetaMPT])
@pytest.mark.slow
def test_equal_groups_are_the_model_of_equal_across_groups(recognition, kind):
    data = mpt.read_data(mixed_design(4, 16, 30, shift=1.2), recognition, within="depth")
    full = kind(recognition, group="group").fit(data, seed=1)
    for name in ("D", "g"):
        null = kind(recognition, group="group", equal_across_groups=name).fit(data, seed=1)
        bridged = mpt.bayes_factor(null, full)
        assert_agrees(
            full.test(f"{name}[young] = {name}[old]", **FITTED), bridged.log_bf, bridged.error
        )


@pytest.mark.parametrize("seed", [1, 2, 3])
@pytest.mark.slow
def test_a_large_difference_from_a_group_at_the_bound_has_a_bayes_factor(recognition, seed):
    data = mpt.read_data(files("mptbayes") / "examples/masking_simulated.csv", recognition)
    full, null = (
        mpt.LatentTrait(recognition, group="group", equal_across_groups=equal).fit(data, seed=seed)
        for equal in ((), "D")
    )
    bridged = mpt.bayes_factor(full, null, seed=1)
    assert_agrees(full.effects(**FITTED).loc["D", "group"], bridged.log_bf, bridged.error)
    assert "evidence for an effect of group on D" in full.write_up().results
    pd.testing.assert_frame_equal(
        pd.DataFrame(full.summary(on="sigma")),
        pd.DataFrame(full.summary().xs("sigma", level="quantity").iloc[:, :4]),
    )


@pytest.mark.parametrize("engine", ["fast", pytest.param("pymc", marks=pytest.mark.slow)])
def test_the_marginal_likelihood_under_an_umbrella_matches_quadrature(engine, monkeypatch):
    monkeypatch.setattr(marginal_likelihood, "engine_for", lambda own, _: engine_for(own, engine))
    model, frame = mpt.parse_model("t yes p\nt no (1-p)"), pd.DataFrame({"yes": [30], "no": [10]})
    analysis = mpt.NonHierarchical(model).fit(frame, seed=1).posterior.analysis
    umbrella = Umbrella(np.full((1, 1, 1), 5.0), np.array([-1.0]))
    found, _ = marginal_likelihood.under_umbrella(
        umbrella, analysis, np.random.default_rng(1), Progress(False)
    )
    p = np.linspace(0, 1, 2001)[1:-1]
    weighted = p**30 * (1 - p) ** 10 * np.exp(-((5 * special.ndtri(p) + 1) ** 2) / 2)
    assert found.error < 0.07, "the error that bridge sampling aims at"
    assert found.value == pytest.approx(np.log(np.trapezoid(weighted, p)), abs=4 * found.error)


def test_an_absent_process_against_quadrature():
    model = mpt.parse_model("t yes d\nt yes (1-d)*0.5\nt no (1-d)*0.5")
    frame = pd.DataFrame({"yes": [52, 70], "no": [48, 30], "group": ["a", "b"]})
    fit = mpt.NonHierarchical(model, group="group")
    expected = [
        -np.log(integrate.quad(lambda d, n=n: (1 + d) ** n * (1 - d) ** (100 - n), 0, 1)[0])
        for n in frame["yes"]
    ]
    fit = fit.fit(frame, seed=1)
    assert_agrees(fit.test("d[a] = 0", **FITTED), expected[0])
    assert_agrees(found := fit.test("d = 0", **FITTED), sum(expected))
    assert "for every participant" in found.favoured
    assert fit.test("d = 1", **FITTED).log_bf == -np.inf


def test_an_absent_process_beside_another_claim(recognition, trait_fit):
    restricted = mpt.LatentTrait(recognition.restrict("D = 0"), group="group")
    null = restricted.fit(trait_fit.data, seed=trait_fit.seed)
    parts = mpt.bayes_factor(null, trait_fit), null.test("g[young] > g[old]", **FITTED)
    found = trait_fit.test("D = 0", "g[young] > g[old]", **FITTED)
    assert_agrees(found, sum(own.log_bf for own in parts), np.hypot(*(own.error for own in parts)))


def test_t_priors_of_an_average_over_groups_against_their_convolution(recognition, mixed):
    """The mean of two Cauchy variables is Cauchy again, and of two normal ones narrower."""
    found = {}
    for name, prior in {"cauchy": mpt.StudentT(1, 0, 0.5), "normal": mpt.Normal(0, 0.5)}.items():
        estimator = mpt.LatentTrait(
            recognition, group="group", formulas="g ~ depth", priors=mpt.Priors(slope=prior)
        )
        fit = estimator.fit(mixed, seed=1, draws=20)
        claim = parse_claim(fit._factors, ["g[deep] = g[flat]"])
        rng = np.random.default_rng(1)
        estimator = BayesFactorEstimator(fit.posterior, rng)
        cells = find_cells(claim.factors, claim.tested)
        space = LocationSpace(fit.posterior, cells, estimator.priors, estimator.sampler)
        restriction = FittedRestriction(space, Constraints(space.build_margins(claim.tested), 1))
        found[name] = restriction.estimate_prior_mass(rng)
    scale = 0.5 * np.sqrt(2)  # of the difference between the two levels
    assert abs(found["cauchy"].value - stats.cauchy.logpdf(0, 0, scale)) < 4 * found["cauchy"].error
    assert found["normal"] == pytest.approx((stats.norm.logpdf(0, 0, scale / np.sqrt(2)), 0))


def test_a_saved_fit_gives_the_same_answers(routes, tmp_path):
    fit = routes["copies"]
    again = mpt.load_fit(fit.save(tmp_path / "fit.nc"))
    pd.testing.assert_frame_equal(again.effects(), fit.effects())


def test_a_fit_without_a_population_gives_no_bayes_factor_of_an_equality(recognition, two_groups):
    fit = mpt.NonHierarchical(recognition, group="group").fit(two_groups, seed=1)
    with pytest.raises(mpt.MPTError, match="no population"):
        fit.test("D[young] = D[old]", **FITTED)
    order = "D[young] > D[old]"
    assert fit.test(order, **FITTED).probability == pytest.approx(fit.probability(order).iloc[0, 0])
    assert fit.effects(**FITTED)["log_bf"].isna().all()


@pytest.mark.slow
def test_pymc_samples_the_tail_where_the_fast_engine_cannot(coin, monkeypatch):
    fit = tosses(coin, [20, 70], 100)
    monkeypatch.setattr("mptbayes.engines.fast.engine.FastEngine.supports", lambda *_: False)
    expected = log_evidence(90, 200) - log_evidence([20, 70], 100).sum()
    assert_agrees(fit.test("p[a] = p[b]", **FITTED), expected)


@pytest.mark.parametrize("size", [1, 3, 10])
def test_the_local_density_of_heavy_tails(size):
    law = stats.multivariate_t(np.zeros(size), np.eye(size) + 0.5, df=5, seed=1)
    draws = law.rvs(50_000).reshape(-1, size)
    found = log_mass(draws, size, np.zeros(len(draws)), len(draws) ** 0.75 * size)
    assert abs(found.value - law.logpdf(np.zeros(size))) < 4 * found.error
    assert (found.error < 0.25) == (size < 10), "in many dimensions it must admit to its bias"
