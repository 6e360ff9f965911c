"""Constraints that model files of rtmpt, mptspec and multiTree carry."""

import pytest

import mptbayes as mpt
from mptbayes.formats import multitree

EQN = "o;yes;do\no;yes;(1-do)*g\no;no;(1-do)*(1-g)\nn;yes;(1-dn)*g\nn;no;dn\nn;no;(1-dn)*(1-g)\n"
EASY = "do+(1-do)*g ; 0\n(1-do)*(1-g) ; 1\n\n(1-dn)*g, 0\ndn+(1-dn)*(1-g), 1\n"
RESPONSES = "responses: o;yes;0\nresponses: o;no;1\nresp: n,yes,0\nresp: n,no,1\n"
DIRECTIVES = "const_prob: g=0.5\nsuppress_process: dn-, do-\n"


@pytest.mark.parametrize("layout", ["{directives}{equations}", "{equations}\n{directives}"])
@pytest.mark.parametrize("equations", [EASY, RESPONSES + EQN, EQN + RESPONSES])
def test_rtmpt_constants_and_suppressed_times(layout, equations):
    model = mpt.parse_model(layout.format(directives=DIRECTIVES, equations=equations))
    assert model.parameters == ("do", "dn")
    assert model.probabilities({"do": 0.6, "dn": 0.2}).iloc[0] == pytest.approx(0.8)
    common = {"do", "tau_do_plus", "tau_g_plus", "tau_g_minus", "motor_0", "motor_1", "motor_sd"}
    assert set(model.with_process_times().parameters) == common | {"dn", "tau_dn_plus"}
    assert set(model.restrict("do = dn").with_process_times().parameters) == common
    with pytest.raises(mpt.MPTError, match="directly after reading"):
        model.rename(do="d").with_process_times()


@pytest.mark.parametrize(
    "line", ["const_prob: x=0.5", "suppress_process: x-", "suppress_process: g", "resp: o;x;1"]
)
def test_invalid_rtmpt_directives_name_their_line(line):
    with pytest.raises(mpt.MPTError, match="line 1"):
        mpt.parse_model(f"{line}\n{EQN}")


def test_rtmpt_labels_that_trees_share():
    model = mpt.parse_model(EQN)
    timed = mpt.parse_model(EQN + RESPONSES).with_process_times()
    assert model.with_process_times({"yes": 0, "no": 1}) == timed
    table = {"subj": 1, "group": 0, "tree": list("oon"), "cat": ["yes", "no", "no"], "rt": 900}
    data = mpt.read_trials(table, timed, category="cat", outcome="rt")
    assert data.counts.iloc[0].tolist() == [1, 1, 0, 1]


@pytest.mark.parametrize(
    ("names", "trees"),
    [
        (["old.yes.sure", "old.no.sure", "new.yes.sure", "new.no"], ("old", "new")),
        (["e1.old.yes", "e1.old.no", "e1.new.yes", "e1.new.no"], ("e1.old", "e1.new")),
        (["ABC", ".BC", "A.C", "..C"], ("1", "2")),
    ],
)
def test_mptspec_trees(names, trees):
    text = "mptspec({} = p, {} = 1 - p, {} = q, {} = 1 - q)".format(*names)
    assert mpt.parse_model(text).trees == trees


@pytest.mark.parametrize(
    ("entries", "values", "expected"),
    [
        ("p = q, q = 0.5", {"q": 0.2}, [0.2, 0.5]),
        ("p = q, q = p", {"p": 0.1, "q": 0.2}, [0.2, 0.1]),
        ("p = s*q, q = 1 - q", {"s": 0.5, "q": 0.2}, [0.1, 0.8]),
        ("p = r", {"r": 0.1, "q": 0.2}, [0.1, 0.2]),
    ],
)
def test_mptspec_substitutes_simultaneously(entries, values, expected):
    model = mpt.parse_model(f"mptspec(p, 1 - p, q, 1 - q, .restr = list({entries}))")
    assert model.probabilities(values).tolist()[::2] == pytest.approx(expected)


def test_saved_constraints_of_multitree_can_be_lifted(monkeypatch):
    constraints = [("do", 0, 0.5), ("dn", 3, 0.5), ("g", 1, 0.5)]
    project = multitree.Project(EQN.splitlines(), [], constraints, "")
    monkeypatch.setattr(multitree, "read_project", lambda path: project)
    assert mpt.read_model("m.mpt").parameters == ("do",)
    lifted = mpt.read_model("m.mpt", saved_constraints=False, restrictions="do = dn")
    assert lifted.parameters == ("do", "g")
