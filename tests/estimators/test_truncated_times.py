"""Fits of trials that `exclude_trials` selected by their response time."""

import json

import numpy as np
import pytest
from scipy import optimize, stats

import mptbayes as mpt
from tests.format2.write_times import describe_fit, simulate_trials
from tests.support.paths import FORMAT_2
from tests.support.timed import family, simulated

MODEL, VALUES = family("exgauss")
VALUES = VALUES | {"t2": 400}
LOWER, UPPER = 480, 1000
RULE = f"rt > {UPPER} or rt < {LOWER}"


def read(table, **options):
    options = {"outcome": "rt", "unit": "ms", "exclude_trials": RULE} | options
    return mpt.read_trials(table, MODEL, **options)


def get_distributions(mu, s, t1, t2):
    return [stats.exponnorm(tau / s, mu, s) for tau in (t1, t2)]


def compute_masses(distributions):
    return np.array([one.cdf(UPPER) - one.cdf(LOWER) for one in distributions])


@pytest.fixture(scope="module")
def trials():
    return simulated(MODEL, VALUES, participants=10, items=80, sigma=0.05).to_trials()


@pytest.fixture(scope="module")
def pooled(trials):
    return mpt.MaximumLikelihood(MODEL, starts=2).fit(read(trials), seed=1)


@pytest.fixture(scope="module")
def hierarchical(trials):
    estimator = mpt.LatentTrait(MODEL, correlated=False, common=["s", "t1", "t2"])
    return estimator.fit(read(trials), seed=1, chains=2)


def test_maximum_is_that_of_scipys_truncated_likelihood(pooled):
    kept = pooled.data.to_trials()
    correct, said_old = (kept["category"].isin(["hit", other]).to_numpy() for other in ("cr", "fa"))

    def compute_loss(point):
        d, g = point[:2]
        detect, guess = distributions = get_distributions(*100 * point[2:])
        densities = d * correct * detect.pdf(kept["rt"])
        densities += (1 - d) * np.where(said_old, g, 1 - g) * guess.pdf(kept["rt"])
        return -np.log(densities / (compute_masses(distributions) @ [d, 1 - d])).sum()

    bounds = [(0.1, 0.9)] * 2 + [(0.1, 20)] * 4
    expected = optimize.minimize(compute_loss, [0.6, 0.4, 5, 0.6, 1.2, 4], bounds=bounds, tol=1e-13)
    estimates = pooled.summary().loc[["D", "g", "mu", "s", "t1", "t2"], "estimate"]
    assert pooled.log_likelihood == pytest.approx(-expected.fun, abs=1e-4)
    np.testing.assert_allclose(estimates, expected.x * ([1] * 2 + [100] * 4), rtol=2e-3)


@pytest.mark.slow
def test_posterior_covers_the_generating_values(hierarchical):
    table = hierarchical.summary(on="theta_median")
    for name, value in VALUES.items():
        assert abs(table.loc[name, "mean"] - value) < 3.3 * table.loc[name, "sd"], name


def test_pooled_check_predicts_the_counts_and_times_of_kept_trials(pooled):
    assert pooled.check_fit(seed=1).table["p"].min() > 0.005


@pytest.mark.slow
def test_predictive_check_predicts_the_counts_and_times_of_kept_trials(hierarchical):
    """The bounds remove a third of the guesses, so untruncated predictions have too many errors."""
    check = hierarchical.check_fit(draws=200, seed=1)
    assert check.table["p"].min() > 0.005
    np.testing.assert_allclose(check.cells["predicted"], check.cells["observed"], rtol=0.12)
    assert check.quantiles["upper"].max() < UPPER


@pytest.mark.slow
def test_simulation_from_a_fit_keeps_its_bounds(hierarchical):
    data = mpt.simulate(hierarchical, participants=20, items=1000, seed=1)
    table, expected = data.to_trials(), []
    for row in data.true_values.itertuples():
        detected, guessed = compute_masses(get_distributions(row.mu, row.s, row.t1, row.t2))
        guessed *= 1 - row.D
        expected.append(guessed * row.g / (row.D * detected + guessed))
    assert table["rt"].between(LOWER, UPPER).all()
    assert stats.binomtest(data.counts["fa"].sum(), 20_000, np.mean(expected)).pvalue > 1e-3
    assert data.sample.outcome.bounds == (LOWER, UPPER)


def test_bounds_survive_saving_and_are_in_the_methods(pooled, tmp_path):
    pooled.save(tmp_path / "fit.nc")
    loaded = mpt.load_fit(tmp_path / "fit.nc")
    assert loaded.log_likelihood == pytest.approx(pooled.log_likelihood)
    assert "was truncated below 480 ms and above 1000 ms" in loaded.write_up().methods


@pytest.mark.slow
def test_written_plan_keeps_the_bounds(pooled, trials, tmp_path):
    trials.to_csv(tmp_path / "data.csv", index=False)
    plan = mpt.write_plan(tmp_path / "plan.toml", pooled, "t2 > t1", participants=4)
    assert mpt.run_plan(plan).fit.log_likelihood == pytest.approx(pooled.log_likelihood)


@pytest.mark.parametrize(
    ("line", "expected"), [("", (None, 1200)), ("truncate = false", (None, None))]
)
def test_plans_and_their_dry_runs_truncate_unless_told_not_to(line, expected, tmp_path):
    table = simulate_trials().rename(columns={"rt": "latency"}).assign(block=1)
    table.to_csv(tmp_path / "data.csv", index=False)
    (tmp_path / "plan.toml").write_text(f"""seed = 1
[model]
builtin = "2ht"
restrictions = ["Do = Dn"]
process_times = {{ restrictions = ["tau_Do_minus = 0"] }}
[data]
file = "data.csv"
[data.trials]
outcome = "latency"
unit = "ms"
exclude_trials = ["latency > 1200", "block == 0"]
{line}
[estimator]
family = "MaximumLikelihood"
starts = 2
[dry_run]
participants = 4
""")
    for dry_run in (True, False):
        fit = mpt.run_plan(tmp_path / "plan.toml", dry_run=dry_run).fit
        assert fit.data.sample.forest.outcome_bounds == expected


def test_fits_with_different_bounds_are_not_compared(pooled, trials):
    untruncated = pooled.estimator.fit(read(trials, truncate=False), seed=1)
    with pytest.raises(mpt.MPTError, match="different bounds on the outcome"):
        mpt.compare({"truncated": pooled, "untruncated": untruncated})


@pytest.mark.parametrize("name", ["excluded_ml", "excluded_bayesian", "two_bins", "three_bins"])
def test_fits_of_format_2_open_as_the_models_that_they_were(name):
    expected = json.loads((FORMAT_2 / "times_results.json").read_text())[f"times_{name}"]
    fit = mpt.load_fit(FORMAT_2 / f"times_{name}.nc")
    np.testing.assert_allclose(describe_fit(fit), expected, rtol=1e-4)
    assert "likelihood was truncated" not in fit.write_up().methods


def test_truncate_false_repeats_the_analysis_of_format_2():
    saved = mpt.load_fit(FORMAT_2 / "times_excluded_ml.nc")
    data = read(simulate_trials(), exclude_trials="rt > 1200", truncate=False)
    assert saved.estimator.fit(data).log_likelihood == pytest.approx(saved.log_likelihood)


@pytest.mark.slow
def test_pymc_model_divides_by_the_probability_of_a_kept_trial(trials):
    estimator, log_densities = mpt.LatentTrait(MODEL, correlated=False), []
    for truncate in (False, True):
        model = estimator.to_pymc(data := read(trials, truncate=truncate))
        point = model.initial_point()
        log_densities.append(model.compile_logp(mode="FAST_COMPILE")(point))
    (theta,) = model.replace_rvs_by_values([model["theta"]])
    options = {"inputs": model.value_vars, "on_unused_input": "ignore", "mode": "FAST_COMPILE"}
    expected = 0
    for row, count in zip(
        model.compile_fn(theta, **options)(point), data.counts.sum(axis=1), strict=True
    ):
        values = dict(zip(MODEL.parameters, row, strict=True))
        masses = compute_masses(get_distributions(*(values[n] for n in ("mu", "s", "t1", "t2"))))
        expected -= count * np.log(masses @ [values["D"], 1 - values["D"]])
    assert log_densities[1] - log_densities[0] == pytest.approx(expected)
