"""The built-in models: their words, their examples, and the results that others published."""

import numpy as np
import pandas as pd
import pytest

import mptbayes as mpt
from mptbayes.library import builtin_texts, example_constants


def builtin(name):
    return mpt.builtin_model(name, **example_constants(builtin_texts()[name]))


def textbook(model, counts, **options):
    return mpt.MaximumLikelihood(model, errors="multinomial", **options).fit(counts)


@pytest.mark.parametrize("name", mpt.builtin_models())
def test_each_model_is_described_and_identified_as_it_says(name, tmp_path):
    model = builtin(name)
    assert set(model.meanings) == {*model.forest.named, *model.categories}
    assert model.description.source in " ".join(repr(model).split())
    assert model.identifiability().identified == (not model.usual_restrictions)
    assert model.restrict(model.usual_restrictions).identifiability().identified
    example = mpt.example_data(model)
    example.to_frame().to_csv(tmp_path / "example.csv", index=False)
    assert mpt.read_data(tmp_path / "example.csv", model).counts.equals(example.counts)
    assert "simulated" in repr(example)


def test_the_size_of_the_library():
    assert len(mpt.builtin_models()) >= 18


@pytest.mark.parametrize(
    ("constants", "message"),
    [
        ({}, r"builtin_model\('lineup', size=6\).*lineup:size=6"),
        ({"size": 1}, "between 0 and 1"),
        ({"size": "6"}, "between 0 and 1"),
        ({"sise": 6}, "sise.*size"),
    ],
)
def test_a_design_constant_is_never_guessed(constants, message):
    with pytest.raises(mpt.MPTError, match=message):
        mpt.builtin_model("lineup", **constants)


def test_words_follow_restrictions_renaming_copies_and_storage():
    model = mpt.builtin_model("2ht").restrict("Do = Dn").rename(Do="D")
    assert model.meanings["D"] == "detect an old item; detect a new item"
    assert not model.usual_restrictions
    copied = model.for_conditions(["deep", "flat"], shared="g")
    assert copied.meanings["D_deep"].startswith("detect an old item (deep)")
    stored = mpt.estimator_from_json(mpt.LatentTrait(copied).to_json()).model
    assert stored.meanings == copied.meanings


def test_a_users_file_carries_words_into_reports_and_plots(tmp_path):
    (tmp_path / "own.eqn").write_text(
        "# Title: Tossing <b>coins</b>\n# p: land $on$ heads, when it is\n#    thrown hard\n"
        "# todo: a mere note\n# h, t: a side\n1 h p\n1 t (1-p)\n"
    )
    model = mpt.read_model(tmp_path / "own.eqn")
    words = "land $on$ heads, when it is thrown hard"
    assert model.meanings == {"p": words, "h": "a side", "t": "a side"}
    assert model == mpt.parse_model("1 h p\n1 t (1-p)")
    fit = textbook(model, pd.DataFrame({"h": [3], "t": [7]}))
    page = fit.report(tmp_path / "report.html").read_text(encoding="utf-8")
    assert words in page
    assert "Tossing &lt;b&gt;coins" in page
    assert any("thrown hard" in text.get_text() for text in model.plot().axes[0].texts)
    (key,) = fit.plot.estimates().axes[0].child_axes
    assert "thrown hard" in key.get_yticklabels()[0].get_text()


@pytest.fixture
def paradigms(shared):
    return shared.parent / "paradigms"


def test_the_r_model(paradigms):
    table = pd.read_csv(paradigms / "recognition-heuristic/WorldCities.exported.csv")
    model = builtin("r_model")
    fit = textbook(model, table.rename(columns=lambda name: name.removeprefix("y.")), group="group")
    assert (fit.df, fit.g2) == (2, pytest.approx(0.3889, abs=1e-4))
    assert fit.test(equal_across_groups="r").g2 == pytest.approx(49.074, abs=1e-3)


def test_the_cni_model(paradigms):
    table, model = (
        pd.read_csv(paradigms / "cni-moral-dilemmas/MDreplication.exported.csv"),
        builtin("cni"),
    )
    trees = {"IncIna": "proscriptive_greater", "IncAct": "prescriptive_smaller"}
    trees |= {"ConIna": "proscriptive_smaller", "ConAct": "prescriptive_greater"}
    # The columns are in the order of the owners' model, in which "Yes" can stand for inaction.
    sides = {"Ina": {"Yes": "action", "No": "inaction"}, "Act": {"Yes": "inaction", "No": "action"}}
    names = {f"y.{t}{s}": f"{trees[t]}_{own}" for t in trees for s, own in sides[t[3:]].items()}
    fit = textbook(model, table.rename(columns=names), group="selfrel")
    assert (fit.df, fit.g2) == (2, pytest.approx(21.6708, abs=1e-4))
    assert fit.test(equal_across_groups="N").g2 == pytest.approx(2.347, abs=1e-3)


def test_the_lineup_model(paradigms):
    table = pd.read_csv(paradigms / "lineups-winter2022/experiment1.csv")
    model = mpt.builtin_model("lineup", size=6)
    assert model.parameters == ("dP", "b", "g", "dA")
    assert list(model.categories) == list(table.columns[1:])
    fit = textbook(model, table, group="cell", equal_across_groups=["b", "dA"])
    assert (fit.df, fit.g2) == (6, pytest.approx(3.91, abs=0.005))


def test_the_rating_model(shared):
    table = pd.read_csv(shared / "roc-jaeger2012/Jaeger_2012.csv")
    table.columns = table.columns.str.lower().str.replace(r"(\d)(old|new)", r"\2\1", regex=True)
    model = builtin("2ht_rating")
    fit = textbook(model, table[list(model.categories)])
    assert (fit.df, fit.g2) == (1, pytest.approx(17.81322, abs=1e-4))
    assert fit.summary().loc["Do", "estimate"] == pytest.approx(0.72645, abs=1e-4)


def test_who_said_what(shared):
    lines = (shared / "wsw-klauer-wegener/klauerdata.mdt").read_text().splitlines()[1:23]
    counts = dict(map(str.split, lines))
    model = builtin("who_said_what")
    names = ["AAC", "AAI", "ABI", "ANN", "BBC", "BBI", "BAI", "BNN", "NAI", "NBI", "NNN"]
    rows = pd.DataFrame([[int(counts[name + kind]) for name in names] for kind in "FM"])
    table = rows.set_axis(model.categories, axis=1).assign(kind=["F", "M"])
    fit = textbook(model.restrict(model.usual_restrictions), table, group="kind")
    assert (fit.df, fit.g2) == (2, pytest.approx(1.06329, abs=1e-5))


def test_the_hindsight_model_is_the_first_part_of_coolins(shared):
    theirs, ours = (
        mpt.read_model(shared / "hindsight-coolin2016/HB_Coolin2016.eqn"),
        builtin("hindsight"),
    )
    values = dict(zip(theirs.parameters, np.random.default_rng(0).random(19), strict=True))
    expected = theirs.probabilities(values)[
        [f"C{k}" for k in range(1, 11)] + [f"E{k}" for k in range(11, 21)]
    ]
    own = {name: values.get(name, values["h2"]) for name in ours.parameters}
    np.testing.assert_allclose(ours.probabilities(own), expected)


def test_the_wason_model_is_that_of_rs_package(paradigms):
    theirs, ours = mpt.read_model(paradigms / "wason-klauer2007/WST.eqn"), builtin("wason")
    values = dict(zip(ours.parameters, np.random.default_rng(0).random(12), strict=True))
    names = {"p": "P", "not_p": "p", "q": "Q", "not_q": "q"}
    expected = theirs.probabilities({names.get(name, name): own for name, own in values.items()})
    np.testing.assert_allclose(ours.probabilities(values), expected)


def test_conjoint_recognition_has_its_closed_form():
    model, counts = builtin("conjoint_recognition"), [70, 20, 10, 25, 55, 20, 8, 12, 80]
    found = textbook(model, pd.DataFrame([counts], columns=model.categories)).summary()["estimate"]
    # A target is called related only without its verbatim trace, and new without either.
    b, a = 0.2, 0.4
    without_verbatim = 0.2 / (1 - a) + 0.1
    expected = {
        "a": a,
        "b": b,
        "Vt": 1 - without_verbatim,
        "Gt": 1 - 0.1 / (1 - b) / without_verbatim,
    }
    assert found[list(expected)].to_dict() == pytest.approx(expected, abs=1e-6)


def test_randomized_response_has_clark_and_desharnais_closed_form():
    model, yes = mpt.builtin_model("randomized_response", first=0.75, second=0.25), (0.6, 0.35)
    table = pd.DataFrame([[600, 400, 350, 650]], columns=model.categories)
    honest_no = (yes[0] - yes[1]) / 0.5
    carrier = yes[1] - 0.25 * honest_no
    found = textbook(model, table).summary()["estimate"].to_dict()
    assert found == pytest.approx(
        {"carrier": carrier, "cheater": 1 - carrier - honest_no}, abs=1e-6
    )


def test_the_crosswise_model_has_its_closed_form():
    fit = textbook(builtin("crosswise"), pd.DataFrame({"same": [620], "different": [380]}))
    assert fit.summary()["estimate"].item() == pytest.approx((0.62 + 0.25 - 1) / (2 * 0.25 - 1))
