import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mptbayes as mpt
from tests.support.examples import BODY
from tests.support.strategies import model_texts, naive_probabilities

EXPECTED = {"hit": 0.72, "miss": 0.28, "fa": 0.3, "cr": 0.7}


def probabilities(model, **values):
    return model.probabilities(values).to_dict()


@pytest.mark.parametrize(
    "head",
    [
        "",
        "5\n",
        "99\n",
        "\n",
        "# note\n",
        "My model\n",
        "Tree Category Equation\n",
        "old items, model 1\n",
        "One-high-threshold (1HT) model\n3\n\n",
    ],
)
def test_the_first_line_may_be_anything_and_no_branch_is_lost(head):
    assert probabilities(mpt.parse_model(head + BODY), D=0.6, g=0.3) == pytest.approx(EXPECTED)


@pytest.mark.parametrize(
    "change",
    [
        ("\n", "\r\n"),
        ("\n", "\r"),
        (" ", "\t"),
        (" ", ";"),
        (" ", ", "),
        ("*", " * "),
        ("\n", " # why\n\n"),
        ("1-", "1 \N{MINUS SIGN} "),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_dialects(tmp_path, change, encoding):
    (tmp_path / "m.EQN").write_bytes(BODY.replace(*change).encode(encoding))
    assert probabilities(mpt.read_model(tmp_path / "m.EQN"), D=0.6, g=0.3) == pytest.approx(
        EXPECTED
    )


def test_constants_powers_sums_and_bare_complements():
    model = mpt.parse_model(
        "t a u^2 + 1/4*2*u*(1-u)\nt b (1-(1/4))*2*u*(1-u)\nt c (1-u)**2\ns x 1-u*v\ns y"
        " 0,5*u*v+.5*v*u"
    )
    assert probabilities(model, u=0.4, v=0.5) == pytest.approx(
        {"a": 0.28, "b": 0.36, "c": 0.36, "x": 0.8, "y": 0.2}
    )


def test_easy_format_numbers_its_categories_and_a_comment_ends_a_tree():
    model = mpt.parse_model("# old\nD + (1-D) * g  # hit\n(1-D)*(1-g)\n# new\ng\n1 - g\n")
    assert model.trees == ("1", "2")
    assert probabilities(model, D=0.6, g=0.3) == pytest.approx(
        dict(zip("1234", EXPECTED.values(), strict=True))
    )


def test_labels_that_trees_share_are_qualified():
    assert mpt.parse_model("old yes a\nold no (1-a)\nnew yes b\nnew no (1-b)").categories == (
        "old_yes",
        "old_no",
        "new_yes",
        "new_no",
    )


@pytest.mark.parametrize(
    "equation",
    ["exp(a)", "a/b", "a-b", "a^b", "a^0.5", "a*", "(a", "a b", "1/0", "-a", "a$"],
)
def test_what_is_no_mpt_polynomial_is_refused_with_its_line(equation):
    with pytest.raises(mpt.MPTError, match=r"line 2.*not an MPT polynomial"):
        mpt.parse_model(f"t x (1-a)\nt y {equation}")


@pytest.mark.parametrize(
    "text",
    [
        BODY.replace("old hit D\n", ""),
        BODY.replace("old hit D", "odl hit D"),
        BODY + "\nold hit D",
        BODY.replace("(1-D)*g", "(1-d)*g"),
    ],
)
def test_a_tree_that_does_not_sum_to_one_is_refused(text):
    with pytest.raises(mpt.MPTError, match=r"tree '(old|odl)' do not sum to 1"):
        mpt.parse_model(text)


@pytest.mark.parametrize(
    "text",
    [
        "t x " + "(" * 5000 + "a" + ")" * 5000,
        "t x a^1000000000",
        "t x (a+b)^90",
        "t x (a^99)^99",
        "t x a\n" * 20_000,
        "\n".join(f"t{k} x{k} p{k}\nt{k} y{k} (1-p{k})" for k in range(600)),
        "#" * 3_000_000,
    ],
    ids=range(7),
)
def test_limits(text):
    with pytest.raises(mpt.MPTError, match="limit"):
        mpt.parse_model(text)


@pytest.mark.parametrize(
    "rules", list(itertools.permutations(["D1 = D2", "D3=D2", "a = .5", "g = a", "d2 = d1"]))
)
def test_equalities_are_transitive_in_any_order(rules):
    model = mpt.builtin_model("2htsm").restrict(*rules)
    assert len(model.parameters) == 3
    assert probabilities(model, D3=0.4, d1=0.5, b=0.2)["NA"] == pytest.approx(0.6 * 0.2 * 0.5)


def test_restrictions_from_lists_and_files(tmp_path):
    (tmp_path / "r.txt").write_text('# from the paper\n"D2 = D1 = D3",\n\nd1=d2; g = 1/2\n')
    full = mpt.builtin_model("2htsm")
    assert (
        full.restrict(tmp_path / "r.txt")
        == full.restrict(str(tmp_path / "r.txt"))
        == full.restrict(["D2=D1=D3", "d1=d2", "g=0,5"])
    )
    assert full.restrict(tmp_path / "r.txt").parameters == ("D2", "d1", "a", "b")


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("gg = .5", "no parameter 'gg'. Did you mean 'g'"),
        ("g = 1.5", "from 0 to 1"),
        ("g = .2 = .3", "both 0.2 and 0.3"),
        ("g =", "Write it like"),
        ("g = FE", "common="),
        ("a < b = g", "mixes"),
        ("nofile.txt", "neither a rule"),
        ("a < b < a", "leave no room"),
    ],
)
def test_bad_restrictions(rule, message):
    with pytest.raises(mpt.MPTError, match=message):
        mpt.builtin_model("2htsm").restrict(rule)


@pytest.mark.parametrize(
    "rules",
    [
        ["c < r < u"],
        ["u > r > c"],
        ["c < r", "r < u"],
        ["r < u", "c < r"],
        ["c < r", "c < u"],
        ["0.2 < c < 0.7"],
    ],
)
def test_order_restrictions_keep_the_probabilities_and_fill_their_region(pairs, rules):
    from mptbayes.expressions import evaluate

    forest = pairs.restrict(rules).forest
    theta = np.random.default_rng(0).beta(0.3, 0.3, (2000, 3))
    values = {name: forest.value_of(name, theta) for name in pairs.parameters}
    assert all(
        evaluate(
            rule.replace("<", "<=").replace(">", ">="), lambda name: values[name].round(12)
        ).all()
        for rule in rules
    )
    assert np.ptp(values["c"]) > (0.49 if "0.2" in rules[0] else 0.98)
    ordered = mpt.Model(forest).probabilities(dict(zip(forest.parameters, theta[0], strict=True)))
    np.testing.assert_allclose(
        ordered, pairs.probabilities({name: value[0] for name, value in values.items()})
    )


def test_identifiability_names_the_confounded_parameters(pairs):
    assert pairs.identifiability().identified
    verdict = mpt.parse_model(
        "t x a*b\nt y a*(1-b)\nt y (1-a)\ns u c\ns v (1-c)\nr k c\nr l (1-c)"
    ).identifiability()
    assert (verdict.identified, verdict.confounded, verdict.df) == (False, ("a", "b"), 0)


@pytest.mark.parametrize(
    ("name", "rules", "file", "renamed"),
    [
        ("binding", [], "benchmark/binding.eqn", {}),
        ("binding_full", [], "benchmark/binding_full.eqn", {}),
        ("2htsm", [], "2htsm-arnold2013/2htsm.eqn", {}),
        ("pair_clustering", [], "benchmark/pair.eqn", {}),
        ("prospective_memory", ["g = .01", "c = .5"], "pm-smith2011/PM.eqn", {}),
        ("process_dissociation", [], "pd-hmmtree/pd.eqn", {"c": "C", "u": "A"}),
        (
            "quad",
            [],
            "quad-calanchini/quad.eqn",
            {"ACwg1": "ACwg", "ACbb1": "ACbb", "D1": "D", "G1": "G", "OB1": "OB"},
        ),
    ],
)
def test_builtin_models_agree_with_researchers_files(shared, name, rules, file, renamed):
    ours = mpt.builtin_model(name).restrict(rules)
    theirs = mpt.read_model(shared / file).rename(**renamed)
    values = dict(zip(ours.parameters, np.random.default_rng(1).random(40), strict=False))
    np.testing.assert_allclose(
        sorted(ours.probabilities(values)), sorted(theirs.probabilities(values))
    )


def test_for_conditions_matches_a_file_that_treebugs_wrote(shared, recognition):
    ours = recognition.rename(D="d").for_conditions(["high", "low"], shared="g")
    values = {"d_high": 0.8, "d_low": 0.3, "g": 0.4}
    assert probabilities(ours, **values) == pytest.approx(
        probabilities(mpt.read_model(shared / "2htm-workshop/2htm_within.eqn"), **values)
    )


def test_renaming_onto_another_parameter_is_refused(pairs):
    assert pairs.rename(c="r", r="c").parameters == ("r", "c", "u")
    with pytest.raises(mpt.MPTError, match="two parameters"):
        pairs.rename(c="r")


@given(model_texts(), st.integers(0, 100))
def test_writing_then_reading_keeps_the_probabilities(text, seed):
    model = mpt.parse_model(text)
    values = dict(zip(model.parameters, np.random.default_rng(seed).random(20), strict=False))
    again = mpt.parse_model(written := model.to_eqn(program="treebugs"))
    assert again.probabilities(values).to_dict() == pytest.approx(
        naive_probabilities(text, values), abs=1e-14
    )
    assert int(written.split()[0]) == len(written.splitlines()) - 1
    if model.parameters:
        assert mpt.estimator_from_json(mpt.LatentTrait(model).to_json()).model == model


def test_reading_a_model_loads_no_heavy_library():
    import subprocess
    import sys

    script = (
        "import sys, mptbayes, mptbayes.cli.main;"
        " print(mptbayes.builtin_model('quad').identifiability()); print({'pymc', 'numba', 'arviz',"
        " 'scipy'} & set(sys.modules))"
    )
    assert subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout.endswith("set()\n")
