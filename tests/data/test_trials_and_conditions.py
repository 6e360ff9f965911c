"""Missing responses, pooled groups, and rows by condition."""

import numpy as np
import pandas as pd
import pytest

import mptbayes as mpt

MODEL = mpt.parse_model("old yes a\nold no 1-a\nnew yes b\nnew no 1-b")
BY_ANSWER = {"stimulus": "kind", "response": "said"}


def trials(gap):
    rows = [(1, "old", "yes"), (1, "old", gap), (1, "new", "no"), (2, "old", "no"), (3, "new", gap)]
    return pd.DataFrame(rows, columns=["id", "kind", "said"])


@pytest.mark.parametrize("gap", ["NA", "NaN", "nan", "", " ", "None", "null", ".", None, np.nan])
def test_time_outs_are_named_and_counted(tmp_path, gap):
    trials(gap).to_csv(path := tmp_path / "t.csv", index=False)
    for source in (path, trials(gap)):
        with pytest.raises(mpt.MPTError, match="response is missing") as refusal:
            mpt.read_trials(source, MODEL, **BY_ANSWER)
        assert "old_" not in str(refusal.value)
        data = mpt.read_trials(source, MODEL, drop_missing=True, **BY_ANSWER)
        assert data.counts.to_numpy().tolist() == [[1, 0, 0, 1], [0, 1, 0, 0]]
        assert data.exclude("id == 2").left_out["number"].tolist() == [2]
        assert data.excluded["participant"].tolist() == ["3"]
        assert "2 trials without a response" in repr(data)


def test_a_saved_fit_keeps_the_count_and_its_factors(tmp_path):
    frame = pd.concat([trials(None), trials("yes")])
    frame["dose"] = pd.Categorical(frame["id"] // 2)
    data = mpt.read_trials(frame, MODEL, drop_missing=True, **BY_ANSWER)
    mpt.MaximumLikelihood(MODEL).fit(data).save(tmp_path / "fit.nc", columns=["dose"])
    loaded = mpt.load_fit(tmp_path / "fit.nc").data
    assert loaded.left_out["number"].tolist() == [2]
    assert loaded.to_frame()["dose"].dtype == "category"


def test_a_typing_error_is_not_dropped_as_a_time_out():
    for gap in ("yse", "none", -99):
        with pytest.raises(mpt.MPTError, match="no category"):
            mpt.read_trials(trials(gap), MODEL, drop_missing=True, **BY_ANSWER)
    assert len(mpt.read_trials(trials(-99), MODEL, drop_missing=[-99], **BY_ANSWER)) == 2


def test_dropping_is_not_advised_for_an_unknown_stimulus():
    with pytest.raises(mpt.MPTError, match="mapping=") as refusal:
        mpt.read_trials(trials("no").replace("new", "lure"), MODEL, **BY_ANSWER)
    assert "drop_missing" not in str(refusal.value)


def test_a_response_called_na_is_never_dropped(tmp_path):
    model = mpt.parse_model("new NA a\nnew NB 1-a")
    (path := tmp_path / "t.csv").write_text("id,category\n1,NA\n1,NB\n1,NA\n1,\n")
    assert mpt.read_trials(path, model, drop_missing=True).counts.to_numpy().tolist() == [[2, 1]]
    with pytest.raises(mpt.MPTError, match="pandas and R read as missing"):
        mpt.read_trials(pd.read_csv(path), model, drop_missing=True)


def test_a_mapping_can_score_time_outs():
    mapping = {("old", "yes"): "old_yes", ("old", "no"): "old_no", ("new", "no"): "new_no"}
    mapping |= {("old", None): "old_no", ("new", None): "new_no"}
    assert (
        mpt.read_trials(trials(None), MODEL, mapping=mapping, **BY_ANSWER).counts.sum().sum() == 5
    )


def test_a_missing_id_is_no_participant():
    frame = trials("no").assign(id=["1", "1", "NA", "2", "NA"])
    with pytest.raises(mpt.MPTError, match=r"row 3.*id is missing"):
        mpt.read_trials(frame, MODEL, **BY_ANSWER)


@pytest.mark.parametrize("frequency", [["high", "low"], [0.25, 13.7]])
def test_a_words_frequency_is_no_count(coin, frequency):
    frame = pd.DataFrame({"id": 1, "frequency": frequency, "category": ["yes", "no"]})
    assert mpt.read_trials(frame, coin).counts.to_numpy().tolist() == [[1, 1]]


@pytest.mark.parametrize("separator", " ,;\t")
def test_a_note_after_a_row(tmp_path, coin, separator):
    text = "category|n\nyes|7  # said old, twice\nno|3\n".replace("|", separator)
    (tmp_path / "t.txt").write_text(text)
    data = mpt.read_trials(tmp_path / "t.txt", coin, count="n")
    assert data.counts.to_numpy().tolist() == [[7, 3]]


def test_pooled_counts_keep_their_groups(coin):
    frame = pd.DataFrame({"age": list("aabb"), "category": ["yes", "no"] * 2, "n": [7, 3, 4, 6]})
    frame = frame.assign(share=frame["n"] / 10, tree="t")
    data = mpt.read_trials(frame, coin, count="n", participant=[])
    assert data.participants == ("a", "b")
    fit = mpt.MaximumLikelihood(coin, group="age").fit(data)
    assert fit.summary()["estimate"].tolist() == pytest.approx([0.7, 0.4])
    assert len(mpt.read_trials(frame.drop(columns="age"), coin, count="n", participant=[])) == 1


ROWS = pd.DataFrame(
    {"id": [1, 1, 2, 2], "pace": ["slow", "fast"] * 2, "old_yes": [1, 2, 3, 4], "old_no": 5}
).assign(new_yes=[6, 7, 8, 9], new_no=10)
PACED = MODEL.for_conditions(["fast", "slow"], shared="b")
BY_PERSON = [[2, 5, 7, 10, 1, 5, 6, 10], [4, 5, 9, 10, 3, 5, 8, 10]]


def totals(data):
    return data.sample.by_participant.counts.tolist()


def test_rows_by_condition_read_with_the_expanded_model():
    with pytest.raises(mpt.MPTError, match="within="):
        mpt.read_data(ROWS, PACED)
    assert totals(mpt.read_data(ROWS, PACED, within="pace")) == BY_PERSON
    unnamed = ROWS.set_axis(["id", "pace", *"wxyz"], axis=1)
    columns = ["id", "pace", *MODEL.categories]
    assert totals(mpt.read_data(unnamed, PACED, within="pace", columns=columns)) == BY_PERSON
    long = ROWS.melt(["id", "pace"], var_name="category", value_name="n")
    long[["kind", "said"]] = long["category"].str.split("_", expand=True)
    for options in ({}, BY_ANSWER):
        assert (
            totals(mpt.read_trials(long, PACED, within="pace", count="n", **options)) == BY_PERSON
        )


def test_two_factors_of_conditions():
    rows = pd.concat([ROWS.assign(load="hi"), ROWS.assign(load="lo", old_no=0)])
    data = mpt.read_data(rows, PACED.for_conditions(["hi", "lo"]), within=["pace", "load"])
    expected = {"hi_fast_old_no": 10, "lo_fast_old_no": 0, "lo_slow_old_yes": 4}
    assert data.counts.sum()[list(expected)].to_dict() == expected


def test_conditions_that_the_model_lacks():
    rows = pd.concat([ROWS, ROWS[:1].assign(pace="practice")])
    with pytest.raises(mpt.MPTError, match=r"'practice'.*for_conditions"):
        mpt.read_data(rows, PACED, within="pace")
    fit = mpt.MaximumLikelihood(PACED).fit(mpt.read_data(rows, MODEL, within="pace"))
    assert fit.data.left_out["number"].tolist() == [22]
    with pytest.raises(mpt.MPTError, match=r"'new_no' \(is it 'new_n'"):
        mpt.read_data(ROWS.rename(columns={"new_no": "new_n"}), PACED, within="pace")
