"""Models that come from R's mptspec, and that go to other programs."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

import mptbayes as mpt

VALUES = {"r": 0.3, "b": 0.2}
EXPECTED = [0.44, 0.56, 0.2, 0.8]
EQUATIONS = ["r + (1 - r)*b", "(1 - r)*(1 - b)", "b", "1 - b"]


@given(
    st.sampled_from(["{} = ", '"{}" = ', "`{}`=", ""]),
    st.sampled_from([", ", ",\n  ", ", # a note, (with marks\n"]),
    st.sampled_from(["mptspec({})", "library(mpt)\ns <- mpt::mptspec(\n{}\n)\nprint(s)", "{}"]),
    st.booleans(),
)
def test_mptspec_however_it_is_laid_out(naming, comma, call, broken):
    names = ["old.yes", "old.no", "new.yes", "new.no"]
    text = comma.join(naming.format(name) + e for name, e in zip(names, EQUATIONS, strict=True))
    call = call if naming else call.replace("{}", "mptspec({})", call == "{}")
    model = mpt.parse_model(call.format(text.replace("+ ", "+\n ") if broken else text))
    assert model.probabilities(VALUES).tolist() == pytest.approx(EXPECTED)
    assert model.trees == (("old", "new") if naming else ("1", "2"))


def test_mptspec_with_restrictions_and_data():
    model = mpt.parse_model(
        "mptspec(a.yes = x, a.no = 1 - x, b.yes = y, b.no = 1 - y, .restr = list(x = d, y = d))"
    )
    assert model.parameters == ("d",)
    rows = {"tree": list("aab"), "said": ["yes", "no", "no"]}
    data = mpt.read_trials(rows, model, stimulus="tree", response="said", participant=[])
    assert data.counts.to_numpy().tolist() == [[1, 1, 0, 1]]
    assert mpt.parse_model("t.yes = p\nt.no = 1 - p").categories == ("t.yes", "t.no")
    assert mpt.parse_model("N = 40, k = 2\nt yes p\nt no 1-p").categories == ("yes", "no")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('mptspec("1HT")', "Write the equations out"),
        ("mptspec(p, 1 - p, .replicates = 2)", "for_conditions"),
        ("mptspec(p, 1 - p", "not closed"),
        ("t.yes = p,\nt.no = 1 - p)", "line 2"),
        ("mptspec(p, 1 - p)\nmptspec(q, 1 - q)", "2 times"),
        ("t.yes = p,\nt.no = 1 - q", "sum to 1"),
    ],
)
def test_mptspec_that_cannot_be_read(text, message):
    with pytest.raises(mpt.MPTError, match=message):
        mpt.parse_model(text)


@pytest.mark.parametrize("name", ["m.eqn", "m.model", "m.R"])
def test_a_tree_that_sums_to_1_only_under_its_restrictions(tmp_path, name):
    texts = {"m.eqn": "t a x\nt b 1-y", "m.model": "x\n1-y", "m.R": "mptspec(x, 1 - y)"}
    (path := tmp_path / name).write_text(texts[name])
    for rules in ([], "x = 0.5", "x < y"):
        with pytest.raises(mpt.MPTError, match=r"sum to 1.*restrictions="):
            mpt.read_model(path, restrictions=rules)
    model = mpt.read_model(path, restrictions="x = y")
    assert model.probabilities({"x": 0.3}).tolist() == pytest.approx([0.3, 0.7])
    assert mpt.estimator_from_json(mpt.LatentTrait(model).to_json()).model == model


@pytest.mark.parametrize("rule", ["g = 0.25", "g = 0.5", "g = 1/3", "g = 0"])
@pytest.mark.parametrize(
    "text", ["t a d\nt a (1-d)*g\nt b (1-d)*(1-g)", "t a d\nt b 1-d\ns c g\ns e 1-g"]
)
def test_constants_for_multitree(text, rule):
    model = mpt.parse_model(text, restrictions=rule)
    expected = model.probabilities({"d": 0.3}).to_dict()
    try:
        written, settings = model.to_eqn(), []
    except mpt.MPTError as refusal:
        assert "program=" in str(refusal)
        with pytest.warns(UserWarning, match="constants") as caught:
            written = model.to_eqn(program="multiTree")
        settings = str(caught[0].message).partition(": ")[2]
    equations = [line.split("\t")[2] for line in written.splitlines()[1:]]
    assert all(re.fullmatch(r"[a-z]\w*|\(1-[a-z]\w*\)", f) for e in equations for f in e.split("*"))
    again = mpt.parse_model(written, restrictions=settings)
    assert again.probabilities({"d": 0.3}).to_dict() == pytest.approx(expected)


def test_whole_numbers_become_repeated_branches():
    model = mpt.parse_model("t a u^2\nt b 2*u*(1-u)\nt c (1-u)^2")
    assert model.to_eqn().splitlines()[2:4] == ["t\tb\tu*(1-u)"] * 2


def test_mptinr_keeps_its_order_of_columns():
    lines = [
        f"{t} {k} {'a*' * (k - 1)}{'(1-a)' if k < 11 else 1}" for t in (1, 2) for k in range(1, 12)
    ]
    model = mpt.parse_model("\n".join(lines))
    with pytest.raises(mpt.MPTError, match=r"order of columns.*program='mptinr'"):
        model.to_eqn()
    again = mpt.parse_model(model.to_eqn(program="mptinr"))
    assert mpt.read_data(range(22), again, columns="sorted").counts.iloc[0].tolist() == [*range(22)]
    assert again == model
