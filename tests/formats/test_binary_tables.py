"""Workbooks, SPSS files and R files, as their programs save them."""

import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest
import rdata
import xlsxwriter

import mptbayes as mpt

FRAME = pd.DataFrame({"id": [1, 2, 3, 4], "yes": [7, 5, 9, 10], "no": [3, 5, 1, 0]})
COUNTS = FRAME[["yes", "no"]].to_numpy().tolist()


def counts(*arguments, **options):
    return mpt.read_data(*arguments, **options).counts.to_numpy().tolist()


@pytest.mark.parametrize("engine", ["openpyxl", "xlsxwriter"])
@pytest.mark.parametrize("column", ["no", "age"])
def test_formulas_that_were_never_calculated(tmp_path, coin, engine, column):
    formulas = {column: [f"=10-B{row}" for row in range(2, 6)]}
    FRAME.assign(**formulas).to_excel(tmp_path / "d.xlsx", index=False, engine=engine)
    with pytest.raises(mpt.MPTError, match=r"cell [CD]2.*never calculated.*save"):
        mpt.read_data(tmp_path / "d.xlsx", coin)


def test_calculated_formulas_are_read_even_where_all_give_zero(tmp_path, coin):
    with xlsxwriter.Workbook(tmp_path / "d.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, [*FRAME, "errors"])
        for row, (person, yes, no) in enumerate(FRAME.to_numpy().tolist(), start=1):
            sheet.write_row(row, 0, [person, yes])
            sheet.write_formula(row, 2, f"=10-B{row + 1}", value=no)
            sheet.write_formula(row, 3, "=1-1", value=0)
    # Saving in Excel drops the request to calculate.
    with (
        zipfile.ZipFile(tmp_path / "d.xlsx") as old,
        zipfile.ZipFile(tmp_path / "e.xlsx", "w") as new,
    ):
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b' fullCalcOnLoad="1"', b""))
    assert counts(tmp_path / "e.xlsx", coin) == COUNTS


def test_hidden_rows_need_a_choice(tmp_path, coin):
    FRAME.to_excel(path := tmp_path / "d.xlsx", index=False, startrow=1, engine="openpyxl")
    book = openpyxl.load_workbook(path)
    book.active["A1"] = "A hidden title"
    for row in (1, 9):
        book.active.row_dimensions[row].hidden = True
    book.save(path)
    assert counts(path, coin) == COUNTS
    book.active.row_dimensions[4].hidden = True
    book.save(path)
    with pytest.raises(mpt.MPTError, match=r"row 4.*hidden_rows='keep'.*hidden_rows='drop'"):
        mpt.read_data(path, coin)
    assert counts(path, coin, hidden_rows="keep") == COUNTS
    data = mpt.read_data(path, coin, hidden_rows="drop")
    assert data.participants == ("1", "3", "4")
    assert "1 hidden row" in repr(data)


def test_labelled_spss_variables(tmp_path, coin):
    measures = {"fear": "scale", "school": "ordinal", "site": "nominal", "sex": "scale"}
    labels = {name: {1: "low", 2: "mid", 3: "high"} for name in measures} | {
        "sex": {1: "f", 2: "m"}
    }
    frame = FRAME.assign(**{name: [1, 2, 3, 3] for name in measures} | {"sex": [1, 2, 1, 2]})
    path = str(tmp_path / "d.sav")
    pyreadstat.write_sav(frame, path, variable_value_labels=labels, variable_measure=measures)
    data = mpt.read_data(path, coin)
    for rule in (
        "fear > 2",
        "fear_label == 'high'",
        "school_code > 2",
        "school == 'high'",
        "site == 'high'",
    ):
        assert data.exclude(rule).participants == ("1", "2")
    assert list(data.sample.groups("sex")) == ["f", "m"]
    model = mpt.parse_model("t low a\nt mid (1-a)*b\nt high (1-a)*(1-b)")
    assert mpt.read_trials(path, model, category="fear", participant=[]).counts.sum().tolist() == [
        1,
        1,
        2,
    ]


@pytest.mark.parametrize("compression", ["gzip", "bzip2", "xz", None])
def test_r_files(tmp_path, coin, compression):
    frame = FRAME.assign(
        dose=pd.Categorical(pd.Index(["1", "2", "4", "1"], dtype=object)),
        site=["Köln", None, "a", "a"],
    )
    frame = frame.astype({"site": object})  # for the library's writer
    rdata.write_rds(tmp_path / "d.rds", frame, compression=compression)
    workspace = {"n": 4, "notes": frame[["site"]], "study": frame}
    rdata.write_rda(tmp_path / "d.RData", workspace, compression=compression)
    for name in ("d.rds", "d.RData"):
        data = mpt.read_data(tmp_path / name, coin)
        assert data.counts.to_numpy().tolist() == COUNTS
        assert data.exclude("missing(site) or site == 'Köln'").participants == ("3", "4")
        assert data.to_frame()["dose"].dtype == "category"


def test_several_tables_in_an_r_file(tmp_path, coin):
    rdata.write_rda(path := tmp_path / "d.rda", {"one": FRAME[:2], "two": FRAME})
    with pytest.raises(mpt.MPTError, match=r"'one', 'two'.*sheet="):
        mpt.read_data(path, coin)
    assert counts(path, coin, sheet="two") == COUNTS


def test_vectors_and_matrices_that_r_wrote():
    six, three = ("\n".join(["1/{0}"] * size).format(size) for size in (6, 3))
    folder = rdata.TESTDATA_PATH
    for name in ("matrix", "named_matrix", "half_named_matrix", "full_named_matrix"):
        path = next(folder.rglob(f"test_{name}[._]*rda"))
        model = mpt.parse_model(three.replace("1/3", "a/3 + (1-a)/3"))
        assert counts(path, model, columns="model") == [[1, 2, 3], [4, 5, 6]]
    with pytest.raises(mpt.MPTError, match="columns= names 6"):
        mpt.read_data(path, mpt.parse_model(six.replace("1/6", "a/6 + (1-a)/6")), columns="model")


def test_damaged_r_files(tmp_path, coin):
    rdata.write_rds(path := tmp_path / "d.rds", FRAME)
    for content in (path.read_bytes()[:60], b"", b"yes,no\n1,2\n"):
        path.write_bytes(content)
        with pytest.raises(mpt.MPTError, match="Save it again"):
            mpt.read_data(path, coin)


def test_a_matrix_inside_an_r_data_frame(shared):
    folder = shared.parent / "paradigms/recognition-heuristic"
    model, plain = (
        mpt.read_model(folder / "rmodel.eqn"),
        pd.read_csv(folder / "WorldCities.exported.csv"),
    )
    columns = [*plain.columns[:-8], *model.categories]
    for name, sheet in (("citysize.rda", "WorldCities"), ("WorldCities.exported.csv", None)):
        data = mpt.read_data(folder / name, model, columns=columns, sheet=sheet)
        np.testing.assert_array_equal(data.counts, plain.iloc[:, -8:])
        assert data.to_frame()["group"].tolist() == plain["group"].tolist()
