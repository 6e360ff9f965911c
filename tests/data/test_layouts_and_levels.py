"""A row for each tree, free-text condition labels, and marks for thousands."""

import pandas as pd
import pytest

import mptbayes as mpt
from mptbayes.cli.options import load_data
from mptbayes.trees import copying

ANSWERS = mpt.parse_model("old yes a\nold no 1-a\nnew yes b\nnew no 1-b")
NAMED = mpt.parse_model("old hit a\nold miss 1-a\nnew fa b\nnew cr 1-b")
BY_TREE = pd.DataFrame(
    {"id": [1, 1, 2, 2], "kind": ["old", "new"] * 2, "yes": [17, 4, 15, 8], "no": [3, 16, 5, 12]}
).assign(n=20, said_yes=lambda table: table["yes"])
EXPECTED = [[17, 3, 4, 16], [15, 5, 8, 12]]


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (ANSWERS, {"count": ["yes", "no"]}),
        (ANSWERS, {"count": ["no", "yes"], "total": "n"}),
        (ANSWERS, {"count": "no", "total": "n"}),
        (ANSWERS, {"count": {"yes": "said_yes"}, "total": "n"}),
        (
            NAMED,
            {
                "count": "yes",
                "total": "n",
                "mapping": {("old", "yes"): "hit", ("new", "yes"): "fa"},
            },
        ),
    ],
)
def test_a_row_for_each_tree(model, options):
    data = mpt.read_trials(BY_TREE, model, stimulus="kind", **options)
    assert data.counts.to_numpy().tolist() == EXPECTED


def test_a_row_for_each_tree_on_the_command_line(tmp_path):
    BY_TREE.to_csv(path := tmp_path / "d.csv", index=False)
    with pytest.raises(mpt.MPTError, match="--count yes --count no"):
        load_data(path, ANSWERS)
    for options in ({"count": ["yes", "no"]}, {"count": ["yes=said_yes"], "total": "n"}):
        data = load_data(path, ANSWERS, stimulus=["kind"], **options)
        assert data.counts.to_numpy().tolist() == EXPECTED


def test_responses_that_a_tree_lacks_may_be_empty_or_zero():
    table = {"kind": ["old", "new"], "hit": [9, 0], "miss": [1, None], "fa": [0, 2], "cr": [0, 8]}
    options = {"stimulus": "kind", "count": NAMED.categories, "participant": []}
    assert mpt.read_trials(table, NAMED, **options).counts.iloc[0].tolist() == [9, 1, 2, 8]
    with pytest.raises(mpt.MPTError, match="column 'fa'"):
        mpt.read_trials(table | {"fa": [1, 2]}, NAMED, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"count": "said_yes"}, "row per participant and tree"),
        ({"count": "said_yes", "total": "n"}, "count={'yes': 'said_yes'}"),
        ({"count": "yes", "total": "no"}, "row 1, column 'no': the total is 3"),
        ({"count": ["yes", "no"], "total": "id"}, "the total is 1"),
        ({"total": "n"}, "count="),
    ],
)
def test_invalid_response_columns(options, message):
    with pytest.raises(mpt.MPTError, match=message):
        mpt.read_trials(BY_TREE, ANSWERS, stimulus="kind", **options)


def test_an_unknown_tree_is_named():
    table = BY_TREE.assign(kind=["old", "new", "odl", "new"])
    with pytest.raises(mpt.MPTError, match="row 3: the stimulus 'odl'"):
        mpt.read_trials(table, ANSWERS, stimulus="kind", count=["yes", "no"])


@pytest.mark.parametrize(
    ("levels", "parameters"),
    [
        (["high load", "pre-test"], ("a_high_load", "a_pre_test")),
        ([-1, 1], ("a_minus1", "a_1")),
        ([0.5, 1.0], ("a_0.5", "a_1.0")),
        (["CS+", "CS-"], ("a_CSplus", "a_CSminus")),
    ],
)
def test_any_text_labels_a_condition(levels, parameters, tmp_path):
    model = NAMED.for_conditions(levels, shared="b")
    assert tuple(name for name in model.parameters if name != "b") == parameters
    table = pd.DataFrame(EXPECTED, columns=NAMED.categories).assign(id=1, phase=levels)
    data = mpt.read_data(table, model, participant="id", within="phase")
    assert data.counts.sum().tolist() == [*EXPECTED[0], *EXPECTED[1]]
    header = [f"{level}_{name}" for level in levels for name in NAMED.categories]
    wide = mpt.read_data(dict(zip(header, data.counts.sum(), strict=True)), model)
    assert wide.counts.sum().equals(data.counts.sum())
    fit = mpt.load_fit(mpt.MaximumLikelihood(model).fit(data, seed=1).save(tmp_path / "fit.nc"))
    difference = fit.derive(difference=f"a[{levels[0]}] - a[phase={levels[1]}]")
    assert difference.iloc[0, 0] == pytest.approx(17 / 20 - 15 / 20, abs=1e-5)


def test_too_many_conditions_are_refused_before_copying(monkeypatch):
    monkeypatch.delattr(copying, "_copied")
    with pytest.raises(mpt.MPTError, match="2,000 categories"):
        NAMED.for_conditions(dict.fromkeys("xyz", range(100)))
    with pytest.raises(mpt.MPTError, match="distinct labels"):
        NAMED.for_conditions(["a b", "a-b"])


def read_times(texts):
    table = {"category": ["hit"] * len(texts), "rt": texts}
    options = {"participant": [], "outcome": "rt", "unit": "ms", "exclude_trials": "rt > 3000"}
    return mpt.read_trials(table, NAMED, **options).to_trials()["rt"].tolist()


@pytest.mark.parametrize(
    "texts",
    [
        ["805.5", "1,167.8", "1,204", "3,100.5"],
        ["805,5", "1.167,8", "1.204", "3.100,5"],
        ["805,5", "1 167,8", "1\N{NO-BREAK SPACE}204", "3 100,5"],
        ["805.5", "1'167.8", "1'204", "3'100.5"],
    ],
)
def test_times_with_a_mark_for_thousands(texts):
    assert read_times(texts) == [805.5, 1167.8, 1204]


@pytest.mark.parametrize("texts", [["805", "1 204"], ["805", "1,204"], ["805,5", "1,167.8"]])
def test_ambiguous_times_are_never_advised_to_be_dropped(texts):
    with pytest.raises(mpt.MPTError, match="thousands") as error:
        read_times(texts)
    assert "drop_missing" not in str(error.value)
