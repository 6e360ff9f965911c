import re

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import mptbayes as mpt
from mptbayes.engines.maximum_likelihood.maximum import maximise
from mptbayes.formats.multitree import read_project
from tests.support.monte_carlo import assert_share

BAYEN = pd.DataFrame([{"E1": 90, "E2": 14, "E3": 84, "E4": 212, "F1": 102, "F2": 298}])
# From MPTinR 1.14.1: ln L, G², AIC and BIC from G², the FIA penalty; and D, d, b, g with Wald
# limits.
MPTINR = {
    "encoding": (
        [-1471.5385, 2.3664292, 10.366429, 31.714177, 11.564],
        [
            [0.248698, 0.200423, 0.296973],
            [0.692005, 0.459103, 0.924907],
            [0.447140, 0.414977, 0.479304],
            [0.596452, 0.553478, 0.639426],
        ],
    ),
    "retrieval": (
        [-1414.8078, 1.996503, 9.996503, 31.344251, 11.565],
        [
            [0.328125, 0.280925, 0.375325],
            [0.280098, 0.126593, 0.433602],
            [0.529070, 0.493943, 0.564196],
            [0.780599, 0.747551, 0.813648],
        ],
    ),
}


def test_the_multitree_case(pairs):
    fit = mpt.MaximumLikelihood(pairs).fit(BAYEN)
    np.testing.assert_allclose(
        [fit.g2, fit.df, fit.log_likelihood, fit.aic, fit.bic],
        [0.00731, 1, -673.97963, 1353.95926, 1368.01310],
        atol=1e-5,
    )
    np.testing.assert_allclose(
        fit.summary()[["estimate", "se"]],
        [[0.44813, 0.06124], [0.50209, 0.07298], [0.25431, 0.02021]],
        atol=1e-5,
    )


@pytest.mark.parametrize("group", MPTINR)
def test_mptinr(source_model, arnold2013, group):
    fit = mpt.MaximumLikelihood(source_model, errors="multinomial").fit(
        arnold2013.exclude(f"group != '{group}'"), seed=1
    )
    (*numbers, penalty), estimates = MPTINR[group]
    offset = -2 * fit.log_likelihood - fit.g2
    np.testing.assert_allclose(
        [fit.log_likelihood, fit.g2, fit.aic - offset, fit.bic - offset], numbers, rtol=1e-7
    )
    np.testing.assert_allclose(
        fit.summary(intervals="wald").loc[list("Ddbg"), ["estimate", "lower", "upper"]],
        estimates,
        atol=2e-6,
    )
    # MPTinR's two runs of the same integral differ by 0.001.
    assert fit.fia().penalty == pytest.approx(penalty, abs=4 * np.hypot(0.001, fit.fia().error))


def test_the_logs_of_multitree_projects(shared):
    for path in shared.glob("*/*.mpt"):
        model, log = mpt.read_model(path), read_project(path).log.rpartition("Model Fit")[2]
        # This project's constraints were changed after its last analysis.
        if "RT" in path.name:
            model = mpt.parse_model("\n".join(read_project(path).equations)).restrict("L_dn = L_do")
        fit = mpt.MaximumLikelihood(model).fit(mpt.read_data(path, model), seed=1)
        logged = [
            float(re.search(pattern + r"\s*=\s*(\S+)", log)[1])
            for pattern in (r"\(df=\d+\)", r"ln\(likelihood\)", "\nAIC", "\nBIC")
        ]
        np.testing.assert_allclose(
            [fit.g2, fit.log_likelihood, fit.aic, fit.bic], logged, atol=2e-5, err_msg=path.name
        )
        assert f"(df={fit.df})" in log
        # multiTree's EM stops short where the likelihood is flat.
        for name, *values in re.findall(r"^(\w+)\s*= ([\d.]+)\s+\(([\d.]+)\)", log, re.MULTILINE):
            np.testing.assert_allclose(
                fit.summary().loc[name, ["estimate", "se"]],
                np.array(values, float),
                atol=5e-4,
                err_msg=f"{path.name} {name}",
            )
        if "cFIA" in log:
            assert fit.fia().penalty == pytest.approx(
                float(re.search(r"cFIA\s*=\s*(\S+)", log)[1]), abs=0.01
            )


def test_fia_of_a_binomial_is_exact(coin):
    fia = mpt.MaximumLikelihood(coin).fit(pd.DataFrame({"yes": [30], "no": [70]})).fia()
    assert fia.penalty == pytest.approx(np.log(100 / (2 * np.pi)) / 2 + np.log(np.pi))


def test_lower_bound_n(shared):
    data = mpt.read_data(
        shared / "jdm-strategies/jdm-TTB.mpt",
        ttb := mpt.read_model(shared / "jdm-strategies/jdm-TTB.mpt"),
    )
    fits = {
        name: mpt.MaximumLikelihood(model).fit(data, seed=1)
        for name, model in {
            "ttb": ttb,
            "wadd": mpt.read_model(shared / "jdm-strategies/jdm-WADDprob.mpt"),
        }.items()
    }
    table = mpt.compare(fits, criterion="fia")
    # The logged penalties at N = 60 cross here.
    assert table["lower_bound_n"].iloc[0] == pytest.approx(60 * np.exp(1.57660 - 1.30386), rel=0.01)
    assert "DO NOT USE" in repr(table)


def published(shared):
    naming = pd.DataFrame({"condition": ["weak_naming"] * 33 + ["strong_naming"] * 35})
    memory = pd.read_csv(shared / "pm-smith2011/Smithetal2011_groups.csv")
    yield (
        "pm-smith2011/PM.eqn",
        memory.assign(condition=memory["WM_EX"].map({1: "low_WM", 2: "high_WM"})),
        {},
    )
    yield (
        "roc-jaeger2012/2htm.eqn",
        pd.read_csv(shared / "roc-jaeger2012/Jaeger_2012.csv").assign(condition="Jaeger_2012"),
        {},
    )
    yield (
        "roc-broeder-exp1/model_orig.eqn",
        shared / "roc-broeder-exp1/exp1.txt",
        {"columns": "sorted", "covariates": naming},
    )


def test_pooled_rows_of_the_published_tables(shared):
    for file, source, options in published(shared):
        model, folder = mpt.read_model(shared / file), (shared / file).parent
        data = mpt.read_data(source, model, **options)
        fit, everyone = (
            mpt.MaximumLikelihood(model, group=group, errors="multinomial").fit(data)
            for group in ("condition", None)
        )
        estimates, gof = (
            pd.read_csv(next(folder.glob(f"*_{kind}.csv"))).query(
                "pooling == 'complete' and package == 'MPTinR'"
            )
            for kind in ("estimates", "gof")
        )
        assert (everyone.g2, everyone.df) == pytest.approx(
            tuple(gof.iloc[0][["stat_obs", "stat_df"]]), abs=1e-4
        ), file
        ours = fit.summary().loc[pd.MultiIndex.from_frame(estimates[["condition", "parameter"]])]
        np.testing.assert_allclose(
            ours[["estimate", "se"]], estimates[["est", "se"]], atol=1e-4, err_msg=file
        )


def slow_maximum(counts, rng):
    def loss(x):
        c, r, u = x
        cells = np.array(
            [
                c * r,
                (1 - c) * u * u,
                2 * (1 - c) * u * (1 - u),
                c * (1 - r) + (1 - c) * (1 - u) ** 2,
                u,
                1 - u,
            ]
        )
        return -special.xlogy(counts, cells + 1e-300).sum()

    return -min(
        optimize.minimize(loss, start, bounds=[(0, 1)] * 3, method="SLSQP", tol=1e-13).fun
        for start in rng.uniform(0.02, 0.98, (8, 3))
    )


@pytest.mark.parametrize(
    "items",
    [
        {"pairs": 4, "singles": 4},
        {"pairs": 4, "singles": 0},
        {"pairs": 20, "singles": 20},
        {"pairs": 20_000, "singles": 20_000},
    ],
)
def test_batches_reach_the_global_maximum(pairs, items):
    counts = mpt.simulate(
        pairs,
        mpt.Population.beta(mean=dict.fromkeys("cru", 0.5), sd=0.35),
        participants=5000,
        items=items,
        seed=1,
    ).sample.counts
    heights, rng = maximise(pairs.forest, counts)[1], np.random.default_rng(0)
    assert (maximise(pairs.forest, counts, starts=64)[1] - heights).max() < 1e-6
    assert (
        max(
            slow_maximum(row, rng) - height
            for row, height in zip(counts[:40], heights, strict=False)
        )
        < 1e-6
    )


def test_profile_intervals_of_a_binomial(coin):
    for yes in (0, 3):
        row = (
            mpt.MaximumLikelihood(coin)
            .fit(pd.DataFrame({"yes": [yes], "no": [20 - yes]}))
            .summary()
            .loc["p"]
        )
        drops = 2 * (
            stats.binom.logpmf(yes, 20, yes / 20)
            - stats.binom.logpmf(yes, 20, row[["lower", "upper"]].to_numpy(float))
        )
        assert row["estimate"] == pytest.approx(yes / 20, abs=1e-9)
        np.testing.assert_allclose(drops, [3.841459 * bool(yes), 3.841459], atol=1e-5)


def test_clustered_errors_are_those_of_the_participants_mean(coin):
    yes = np.random.default_rng(0).binomial(30, np.linspace(0.1, 0.9, 14))
    fit = mpt.MaximumLikelihood(coin).fit(pd.DataFrame({"yes": yes, "no": 30 - yes}), seed=1)
    assert fit.errors == "clustered"
    assert "clustered" in repr(fit)
    assert fit.summary().loc["p", "se"] == pytest.approx(stats.sem(yes / 30))
    t_interval = stats.t.interval(0.95, 13, yes.mean() / 30, stats.sem(yes / 30))
    np.testing.assert_allclose(
        fit.summary(intervals="wald").loc["p", ["lower", "upper"]], t_interval
    )
    for kind in ("profile", "bootstrap"):
        np.testing.assert_allclose(
            fit.summary(intervals=kind).loc["p", ["lower", "upper"]], t_interval, atol=0.03
        )


@pytest.mark.slow
def test_clustered_intervals_and_tests_keep_their_level_under_heterogeneity():
    model = mpt.builtin_model("2htsm").restrict("D1 = D2 = D3", "d1 = d2", "g = a")
    population = mpt.Population.beta(mean=dict.fromkeys(model.parameters, 0.5), sd=0.25)
    statistics = [
        mpt.Estimates(parameters="b"),
        mpt.FitTests(),
        {"nested": lambda fit: fit.test("b = 0.5").p_value < 0.05},
    ]
    estimators = {
        errors: mpt.MaximumLikelihood(model, errors=errors, starts=8)
        for errors in ("clustered", "multinomial")
    }
    study = mpt.Study(
        mpt.Condition(model, population, participants=40, items=30),
        estimators,
        replications=300,
        seed=1,
        statistics=statistics,
    )
    summary = study.run(workers=1).summary().set_index(["estimator", "statistic"])
    assert_share(summary.loc[("clustered", "theta_mean"), "coverage"], 0.95, 300)
    for name in ("fit p_clustered", "nested"):
        assert_share(summary.loc[("clustered", name), "power"], 0.05, 300)
    assert summary.loc[("multinomial", "theta_mean"), "coverage"] < 0.7


def test_power_divergences_match_scipy(pairs):
    fit = mpt.MaximumLikelihood(pairs).fit(BAYEN.assign(F1=140))
    for power in (0, 1, 2 / 3, -0.5, -1, -2):
        expected = stats.power_divergence(
            fit.data.counts.iloc[0], fit._maximum.solution.expected[0], lambda_=power
        ).statistic
        assert fit.check_fit(power=power).table.loc["overall", "statistic"] == pytest.approx(
            expected
        )


def test_equality_across_groups_is_the_g_test(coin):
    frame = pd.DataFrame({"g": list("abc"), "yes": [30, 45, 20], "no": [70, 55, 40]})
    test = mpt.MaximumLikelihood(coin, group="g").fit(frame).test(equal_across_groups="p")
    expected = stats.chi2_contingency(frame[["yes", "no"]], lambda_=0)
    assert (test.g2, test.df, test.p_value) == pytest.approx(
        (expected.statistic, 2, expected.pvalue)
    )
    assert mpt.MaximumLikelihood(coin, group="g").fit(frame).test("p = 0.5").df == 3


def test_boundary_and_order_nulls_get_half_the_naive_p(recognition):
    fit = mpt.MaximumLikelihood(recognition).fit(
        pd.DataFrame([{"hit": 545, "miss": 455, "cr": 490, "fa": 510}]), seed=1
    )
    test = fit.test("D = 0")
    assert test.p_value == pytest.approx(stats.chi2.sf(test.g2, 1) / 2)
    assert_share(fit.test("D = 0", bootstrap=4000).p_value, test.p_value, 4000)
    ordered = fit.test("g < 0.5", bootstrap=4000)
    assert_share(ordered.p_value, fit.test("g = 0.5").p_value / 2, 4000)
    assert fit.test("D < g").p_value == 1


def test_a_violated_order_ends_at_equality(pairs):
    ordered, equal = (
        mpt.MaximumLikelihood(pairs.restrict(rule)).fit(BAYEN).summary()
        for rule in ("r < c", "c = r")
    )
    assert ordered.loc[["c", "r"], "estimate"].tolist() == pytest.approx(
        [equal.loc["c", "estimate"]] * 2
    )


def test_what_one_participant_cannot_identify_is_not_averaged(pairs):
    frame = pd.DataFrame(
        [[4, 1, 2, 3, 3, 7], [0, 5, 5, 0, 7, 3], [6, 1, 1, 2, 5, 5]], columns=pairs.categories
    )
    fit = mpt.MaximumLikelihood(pairs, pooling="none").fit(frame, seed=1)
    r = fit.participants().xs("r", level="parameter")
    assert r["identified"].tolist() == [True, False, True]
    assert fit.summary().loc["r", ["estimate", "identified"]].tolist() == pytest.approx(
        [r["estimate"].mean(), 2]
    )
    singles = [mpt.MaximumLikelihood(pairs).fit(frame.iloc[[k]] + 0.0).g2 for k in range(3)]
    people = fit.check_fit().participants
    assert people["statistic"].tolist() == pytest.approx(singles, abs=1e-8)
    assert people["p_holm"].min() == pytest.approx(min(3 * people["p"].min(), 1))
    corrected = mpt.MaximumLikelihood(pairs).fit(frame.iloc[[1]] * 10 + 1).g2 / 10
    assert fit.check_fit(zero_correction=0.1).participants["statistic"].iloc[1] == pytest.approx(
        corrected
    )


@pytest.mark.slow
def test_summed_tests_keep_their_level_with_few_trials(pairs):
    population = mpt.Population.from_moments(mean=dict.fromkeys("cru", 0.5), sd=0.1)
    estimator, runs = mpt.MaximumLikelihood(pairs, pooling="none", starts=8), 200
    plain, rejected = 0, 0
    for seed in range(runs):
        data = mpt.simulate(pairs, population, participants=100, items=4, seed=seed)
        check = estimator.fit(data, seed=seed).check_fit(bootstrap=200)
        plain += check.table["p_bootstrap"].item() < 0.05
        rejected += not check
    assert_share(rejected / runs, 0.05, runs)
    assert plain > 4 * rejected


def test_power_matches_simulation(pairs):
    values = {"c": 0.4, "r": 0.6, "u": 0.4}
    for null, model, own in (
        ("c = r", pairs, values),
        ("D = 0", mpt.builtin_model("1ht"), {"D": 0.15, "g": 0.4}),
    ):
        needed = mpt.power(model, null, values=own, items=1, target=0.8)
        assert needed.power == pytest.approx(0.8, abs=0.003)
        counts = mpt.simulate(
            model, mpt.Population.beta(mean=own), participants=2000, items=needed.items, seed=1
        ).sample.counts
        g2 = 2 * (
            maximise(model.forest, counts)[1] - maximise(model.restrict(null).forest, counts)[1]
        )
        assert_share(
            np.mean(g2 > stats.chi2.isf(0.1 if "0" in null else 0.05, 1)), needed.power, 2000
        )
