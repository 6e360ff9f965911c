"""Tables that could be read in two ways are read as their names show, or refused."""

import ast
import re

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import mptbayes as mpt
from mptbayes.formats.r_data import _data_frame

MODEL = mpt.parse_model("old hit a\nold miss 1-a\nnew cr b\nnew fa 1-b")


def get_suggestion(error, keyword):
    return ast.literal_eval(re.search(rf"{keyword}=(\['.*?\])", str(error.value))[1])


def build_stacked_trials(column, values, sizes=(3, 3)):
    rows = [
        (value, participant, category)
        for value, size in zip(values, sizes, strict=True)
        for participant in range(1, size + 1)
        for category in MODEL.categories
    ]
    return pd.DataFrame(rows, columns=[column, "id", "category"])


@pytest.mark.parametrize("column", ["Experiment", "exp_no", "study", "group", "site"])
@pytest.mark.parametrize(("sizes", "shuffled"), [((3, 3), False), ((4, 3), True)])
def test_restarting_ids_are_refused(column, sizes, shuffled):
    table = build_stacked_trials(column, ["a", "b"], sizes)
    table = table.sample(frac=1, random_state=1) if shuffled else table
    with pytest.raises(mpt.MPTError, match="ids restart") as error:
        mpt.read_trials(table, MODEL, participant="id")
    participant = get_suggestion(error, "participant")
    assert len(mpt.read_trials(table, MODEL, participant=participant)) == sum(sizes)
    assert len(mpt.read_trials(table, MODEL, participant="id", within=column)) == max(sizes)


@pytest.mark.parametrize(
    ("column", "values"), [("age", [20, 31, 44, 25, 31, 60]), ("sex", list("fmfmmf"))]
)
def test_demographics_reveal_restarting_ids(column, values):
    table = build_stacked_trials("file", ["a", "b"]).assign(**{column: np.repeat(values, 4)})
    with pytest.raises(mpt.MPTError, match=f"column '{column}': id '1' has") as error:
        mpt.read_trials(table, MODEL)
    assert get_suggestion(error, "participant") == ["file", "id"]


def test_restarting_ids_in_a_wide_table():
    table = pd.DataFrame({"experiment": [1, 1, 2, 2], "id": 1, "list": list("abcd")})
    table = table.assign(**dict.fromkeys(MODEL.categories, 5))
    with pytest.raises(mpt.MPTError, match=r"participant=\['experiment', 'id'\]"):
        mpt.read_data(table, MODEL, participant="id", within="list")


def test_stimulus_attributes_birthdays_and_missing_cells_are_accepted():
    table = build_stacked_trials("session", [1, 2])
    table["gender"] = ["f", "m"] * 12
    table["age"] = 20 + table["id"] + (table["session"] == 2) * (table["id"] == 1)
    table["sex"] = np.where(table["category"] == "hit", "f", None)
    assert len(mpt.read_trials(table, MODEL, within="session")) == 3


def test_a_group_that_varies_between_trials_names_its_values():
    table = build_stacked_trials("group", ["young"], [3])
    table.loc[1, "group"] = "Young"
    with pytest.raises(mpt.MPTError, match=r"row 2.*participant '1' has both 'young' and 'Young'"):
        mpt.MaximumLikelihood(MODEL, group="group").fit(mpt.read_trials(table, MODEL))


@pytest.mark.parametrize(
    "header",
    [
        ["Hits", "Misses", "false_alarms", "correct rejections"],
        ["n_hit", "n_miss", "n_fa", "n_cr"],
    ],
)
@pytest.mark.parametrize("columns", [None, "model", "sorted", ["age", *MODEL.categories]])
def test_suggested_columns_follow_the_header(header, columns):
    table = pd.DataFrame([[30, 16, 4, 3, 17]], columns=["age", *header])
    with pytest.raises(mpt.MPTError) as error:
        mpt.read_data(table, MODEL, columns=columns)
    data = mpt.read_data(table, MODEL, columns=get_suggestion(error, "columns"))
    assert data.counts.iloc[0].to_dict() == {"hit": 16, "miss": 4, "fa": 3, "cr": 17}
    assert f"'{header[2]}' as fa" in " ".join(str(data).split())


def test_tree_names_in_the_header_contradict_a_position():
    table = pd.DataFrame([[16, 4, 17, 3]], columns=["old_1", "old_2", "new_1", "new_2"])
    with pytest.raises(mpt.MPTError, match="'old_1' as the category 'cr'"):
        mpt.read_data(table, MODEL, columns="sorted")
    assert mpt.read_data(table, MODEL, columns="model").counts["hit"].item() == 16


def test_r_matrix_columns_are_matched_by_name():
    model, names = mpt.builtin_model("2htsm"), [f"{a}.{b}" for a in "abn" for b in "abn"]
    columns = {
        "span_z": np.array([[-1.0], [1.0]]),
        "k": xr.DataArray(np.arange(18).reshape(2, 9), {"dim_1": names}, ["dim_0", "dim_1"]),
    }
    data = mpt.read_data(_data_frame(columns, {"names": list(columns), "row.names": [1, 2]}), model)
    assert data.counts.iloc[0].sort_index().tolist() == list(range(9))
    assert data.to_frame()["span_z"].tolist() == [-1, 1]
    assert "'k.b.a' as BA" in " ".join(str(data).split())


@pytest.mark.parametrize("name", ["quad", "2ht", "2htsm", "2ht_rating", "process_dissociation"])
def test_an_irregular_builtin_order_needs_a_list(name):
    model = mpt.builtin_model(name)
    counts = list(range(len(model.categories)))
    with pytest.raises(mpt.MPTError, match="unsafe") as error:
        mpt.read_data(counts, model, columns="model")
    data = mpt.read_data(counts, model, columns=get_suggestion(error, "columns"))
    assert f"column 1 as {model.categories[0]}" in " ".join(str(data).split())
    assert mpt.read_data(data.counts, model, columns="model").counts.iloc[0].tolist() == counts
