"""Cells mean the same however a design is described."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import ndtr, ndtri

import mptbayes as mpt
from mptbayes.hypotheses.claims import parse_claim
from tests.support.simulated import recognition_counts

CONTRASTS = {
    "cell": "D[young, deep]",
    "depth": "D[deep] - D[flat]",
    "group": "D[young] - D[old]",
    "interaction": "D[young, deep] - D[young, flat] - (D[old, deep] - D[old, flat])",
    "bias": "g[old, depth=flat]",
}


def test_three_routes_give_the_same_contrasts(routes):
    first, *others = (fit.derive(**CONTRASTS) for fit in routes.values())
    assert first.index.tolist() == list(CONTRASTS)
    for table in others:
        # The routes differ in their priors and in sharing a covariance, which moves little.
        assert (abs(table["mean"] - first["mean"]) < 0.35 * first["sd"]).all()
        np.testing.assert_allclose(table["sd"], first["sd"], rtol=0.2)


def test_three_routes_give_the_same_effects(routes):
    tables = [fit.effects().loc["D"] for fit in routes.values()]
    for table in tables:
        assert sorted(table.index) == ["depth", "group", "group:depth"]
        assert (table["log_bf"] > 1).all()
        for term, truth in {"group": 0.4, "depth": 0.55, "group:depth": 0.5}.items():
            assert table.loc[term, "lower"] < truth < table.loc[term, "upper"]
            width = table.loc[term, "upper"] - table.loc[term, "lower"]
            assert abs(table.loc[term, "mean"] - tables[0].loc[term, "mean"]) < 0.1 * width


def test_factors_that_are_not_named_are_averaged_on_the_probit_scale(routes):
    fit = routes["copies"]
    mu = fit.idata["posterior"]["mu"].sel(parameter=["D_deep", "D_flat"])
    table = fit.derive(deep="D[deep]", young="D[young]", copy="D_deep[young]", old="D[old, deep]")
    expected = [
        ndtr(mu.sel(parameter="D_deep").mean("group")),
        ndtr(mu.sel(group="young").mean("parameter")),
        ndtr(mu.sel(parameter="D_deep", group="young")),
        ndtr(mu.sel(parameter="D_deep", group="old")),
    ]
    np.testing.assert_allclose(table["mean"], [own.mean() for own in expected], rtol=1e-9)


def test_bare_names_keep_a_row_for_each_group(routes):
    table = routes["copies"].derive(bare="D", dotted="young.D_deep", cell="D[young]")["mean"]
    assert table["young", "bare"] == pytest.approx(table["old", "cell"])
    assert table["old", "bare"] < table["young", "bare"]
    assert table["old", "dotted"] == table["young", "dotted"]


def test_the_spread_of_a_cell_includes_its_slope(routes):
    draws = routes["group"].idata["posterior"].sel(group="young")
    level, slope = draws["sigma"].sel(parameter="D"), draws["slope_sigma"][..., 0] / np.sqrt(2)
    rho = draws["slope_rho"].sel(varying_pair="D with D ~ depth")
    expected = np.sqrt(level**2 + slope**2 + 2 * rho * level * slope).mean()
    found = routes["group"].derive(on="sigma", x="D[young, deep]")["mean"]["x"]
    assert found == pytest.approx(float(expected))


def test_a_continuous_predictor_is_set_in_its_own_unit(recognition, mixed):
    fit = mpt.LatentTrait(recognition, formulas="D ~ age").fit(mixed, seed=1)
    slope = fit.summary().loc[("slope", "D ~ age"), "mean"]
    found = fit.derive(on="mu", x="(D[age=70] - D[AGE = 20]) / 50")["mean"]["x"]
    assert found == pytest.approx(slope)
    assert fit.effects().loc[("D", "age"), "mean"] == pytest.approx(slope)
    assert [axes.get_title() for axes in fit.plot.covariate("age").axes] == ["D", "g"]
    assert len(fit.plot.covariate("age").axes[0].collections[0].get_offsets()) == 60


def test_shares_follow_from_the_slope_and_its_spread(routes):
    draws = routes["group"].idata["posterior"]
    expected = ndtr(draws["coefficient"][..., 0] / draws["slope_sigma"][..., 0])
    expected, spread = (f(expected.to_numpy(), axis=(0, 1)) for f in (np.mean, np.std))
    for name, fit in routes.items():
        table = fit.share("D[deep] > D[flat]")
        assert table.index.get_level_values("group").tolist() == ["young", "old"]
        # 1,000 draws of the fit; the other routes are other models.
        error = 4 * spread / np.sqrt(1000) if name == "group" else np.hypot(table["sd"], spread)
        assert (abs(table["mean"] - expected) < error + 1e-3).all()


def test_cells_contrasts_and_probabilities_work_on_copies(routes):
    fit = routes["copies"]
    cells, derived = fit.cells(), fit.derive(**CONTRASTS)
    assert cells.loc[("young", "D", "deep"), "mean"] == derived.loc["cell", "mean"]
    assert fit.contrast("group", "young", "old").loc["D", "mean"] == derived.loc["group", "mean"]
    found = fit.probability("D[young] > D[old]")["probability"].item()
    assert found == derived.loc["group", "prob_positive"]
    lines = fit.plot.effects().axes[0].get_lines()
    np.testing.assert_allclose(lines[0].get_ydata(), cells.loc["young", "D"]["mean"])


def test_the_report_shows_cells_and_effects(routes, tmp_path):
    page = routes["formulas"].report(tmp_path / "report.html").read_text(encoding="utf-8")
    assert (
        page.index("The cells of the design")
        < page.index("Effects on the")
        < page.rindex("group:depth")
    )


def test_odd_labels_stand_in_quotes(recognition):
    labels = ["a, b", "x = 1]", "7"]
    table = recognition_counts(np.random.default_rng(0), np.zeros(3), np.zeros(3), 50, kind=labels)
    fit = mpt.MaximumLikelihood(recognition, group="kind").fit(table)
    found = fit.derive(a="D['a, b']", b='D[kind="x = 1]"]', c="D[7.0]")["estimate"]
    np.testing.assert_allclose(
        found, fit.summary().xs("D", level="parameter")["estimate"], atol=1e-6
    )
    assert fit.test("D['a, b'] = D[\"x = 1]\"]").df == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("D[yong] > D[old]", "no level 'yong'. Did you mean 'young'"),
        ("D[young, old] > 0.5", "one level of group"),
        ("D[speed=1] > 0.5", "no factor or predictor 'speed'"),
        ("X[young] > 0.5", "no parameter 'X'"),
        ("D[] > 0.5", "levels between commas"),
        ("D[young]", "is no hypothesis"),
        ("D[young] != D[old]", "test the equality"),
        ("D > 0.5 or g > 0.5", "is no hypothesis"),
        ("D > 0", "settled by the model"),
        ("g[deep] = g[flat]", "settled by the model"),
        ("g = 0.5; g = 0.6", "cannot hold"),
        ("g > 1.2", "cannot hold"),
        ("g > 0.6 and g < 0.4", "all but rule out"),
        ("D[deep] = 0", "a formula cannot put one cell at 0"),
        ("1 < 2", "names no parameter"),
    ],
)
def test_hypotheses_that_cannot_be_tested_say_why(routes, text, message):
    with pytest.raises(mpt.MPTError, match=message):
        routes["formulas"].test(text)


def test_a_factor_that_was_added_up_is_named_as_such(recognition, mixed):
    with pytest.raises(mpt.MPTError, match="adds up over 'depth'"):
        mpt.MaximumLikelihood(recognition, group="group").fit(mixed).derive(x="D[deep]")


PIECES = [
    "D",
    "g",
    "[",
    "]",
    "young",
    "deep",
    ",",
    "=",
    "<",
    ">",
    "0.5",
    "1",
    "-",
    "*",
    "'",
    "(",
    ")",
]


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.sampled_from([*PIECES, "D[old]", " and ", "depth=", "log"]), max_size=9))
def test_any_text_is_a_claim_or_a_clear_error(routes, pieces):
    try:
        claim = parse_claim(routes["group"]._factors, ["".join(pieces)])
    except mpt.MPTError:
        return
    assert claim.tested or claim.on_bounds


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.floats(0.01, 0.99), st.sampled_from(["D[young, deep]", "D[flat]", "g[old]"]))
def test_either_spelling_of_an_order_has_one_margin(routes, bound, cell):
    factors = routes["group"]._factors
    values = factors.at(factors.anywhere(5))
    texts = f"{cell} > {bound!r}", f"{bound!r}<={cell}"
    first, second = (parse_claim(factors, [text]).tested[0].margin(values) for text in texts)
    np.testing.assert_allclose(first, second)
    np.testing.assert_allclose(first, values.probit(factors.read(cell)) - ndtri(bound))


def test_two_crossed_factors_of_copies(recognition):
    model = recognition.for_conditions(
        {"depth": ["deep", "flat"], "load": ["hi", "lo"]}, shared={"load": "g"}
    )
    assert set(model.parameters) == {
        *("D_deep_hi", "D_deep_lo", "D_flat_hi", "D_flat_lo", "g_deep", "g_flat")
    }
    values = dict.fromkeys(model.parameters, 0.5) | {"D_deep_hi": 0.8}
    counts = pd.DataFrame([model.probabilities(values) * 1000]).round()
    table = mpt.MaximumLikelihood(model).fit(counts).effects()
    assert table.index.tolist() == [
        ("D", "depth"),
        ("D", "load"),
        ("D", "depth:load"),
        ("g", "depth"),
    ]
    np.testing.assert_allclose(table["mean"], ndtri(0.8) * np.array([0.5, 0.5, 1, 0]), atol=1e-5)
