"""A plan's [data] section reaches the readers' options."""

import pandas as pd
import pytest

from mptbayes.plans.schema import read_plan
from mptbayes.plans.specification import Specification

PLAN = """
title = "Reading"
seed = 1
[model]
equations = "t yes p\\nt no 1-q"
restrictions = ["p = q"]
[estimator]
family = "MaximumLikelihood"
[data]
file = "d.xlsx"
hidden_rows = "drop"
"""


@pytest.mark.parametrize(
    ("rows", "keys"),
    [
        ([[0, 1], [9, 9], [2, 1]], 'columns = "model"\nheader = true'),
        (
            [["category"], ["no"], ["yes"], [-9], ["NA"], ["yes"], ["no"]],
            "trials = { drop_missing = [-9] }",
        ),
    ],
)
def test_options(tmp_path, rows, keys):
    with pd.ExcelWriter(tmp_path / "d.xlsx", engine="openpyxl") as book:
        pd.DataFrame(rows).to_excel(book, header=False, index=False)
        book.sheets["Sheet1"].row_dimensions[2].hidden = True
    (path := tmp_path / "plan.toml").write_text(PLAN + keys)
    data = Specification(read_plan(path), path).read("d.xlsx", None)
    assert data.counts.to_numpy().tolist() == [[2, 1]]


def test_no_id_column_is_another_plan_than_a_guessed_one(tmp_path):
    path, found = tmp_path / "plan.toml", set()
    for keys in ("", "participant = []"):
        path.write_text(PLAN + keys)
        found.add(Specification(read_plan(path), path).fingerprint)
    assert len(found) == 2
