"""Files that are read in pieces, or refused for their size."""

import re

import openpyxl
import pandas as pd
import pyreadstat
import pytest
import rdata

import mptbayes as mpt
from mptbayes import limits
from mptbayes.formats import delimited, spss, workbooks


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r", "\r\r\n"])
@pytest.mark.parametrize("size", [30, 31, 32, 41])
def test_rows_and_their_numbers_survive_any_cut_into_pieces(
    tmp_path, monkeypatch, coin, ending, size
):
    pattern = re.sub(r"\{1,\d+\}", f"{{1,{size}}}", delimited._PIECE.pattern)
    monkeypatch.setattr(delimited, "_PIECE", re.compile(pattern, re.DOTALL))
    lines = ["id,note,yes,no", "a,x,1,2", "b,y,3,4 # late", "#", 'c,"two', 'lines",5,6', "d,z,7,8"]
    (path := tmp_path / "d.csv").write_text(ending.join(lines), newline="")
    table = mpt.read_data(path, coin).to_frame()
    assert table["note"].tolist() == ["x", "y", "two lines", "z"]
    assert table["no"].tolist() == [2, 4, 6, 8]
    path.write_text(ending.join([*lines, "e,z,-1,8"]), newline="")
    with pytest.raises(mpt.MPTError, match="line 8, column 'yes'"):
        mpt.read_data(path, coin)


def test_a_hidden_row_is_found_across_pieces(tmp_path, monkeypatch, coin):
    book = openpyxl.Workbook()
    for row in (["yes", "no"], [1, 2], [3, 4]):
        book.active.append(row)
    book.active.row_dimensions[3].hidden = True
    book.save(path := tmp_path / "d.xlsx")
    for size in range(9, 20):
        monkeypatch.setattr(workbooks, "_PIECE", size)
        with pytest.raises(mpt.MPTError, match="row 3: the row is hidden"):
            mpt.read_data(path, coin)


@pytest.mark.parametrize("packing", [{}, {"row_compress": True}, {"compress": True}])
@pytest.mark.parametrize("rows", [2, 4, 6])
def test_an_spss_file_is_the_same_in_parts(tmp_path, monkeypatch, coin, packing, rows):
    table = pd.DataFrame({"yes": range(6), "no": 9, "age": [None, None, 30, 31.5, 32, 33]})
    pyreadstat.write_sav(table.assign(site=list("aabbcc")), path := tmp_path / "d.sav", **packing)
    whole = mpt.read_data(path, coin).to_frame()
    monkeypatch.setattr(spss, "_ROWS_AT_ONCE", rows)
    pd.testing.assert_frame_equal(mpt.read_data(path, coin).to_frame(), whole)
    # A program that writes as it goes records -1 as the number of rows.
    path.write_bytes(path.read_bytes()[:80] + b"\xff" * 4 + path.read_bytes()[84:])
    pd.testing.assert_frame_equal(mpt.read_data(path, coin).to_frame(), whole)


def test_too_large_an_mdt_file_is_refused_unread(tmp_path, coin):
    with (path := tmp_path / "d.mdt").open("wb") as file:
        file.truncate(limits.MDT_BYTES + 1)
    with pytest.raises(mpt.MPTError, match=r"more than 100,000,000 bytes.*as CSV"):
        mpt.read_data(path, coin)


@pytest.mark.parametrize("word", ["tree", "Bäume"])
def test_texts_in_an_r_file_count_unless_they_are_factors(tmp_path, monkeypatch, coin, word):
    monkeypatch.setattr(limits, "TEXTS_IN_R_FILE", 50)
    table = pd.DataFrame({"yes": range(60), "no": 70, "word": pd.Series([word] * 60, dtype=object)})
    rdata.write_rds(path := tmp_path / "d.rds", table)
    with pytest.raises(mpt.MPTError, match=r"more than 50 cells of text.*make factors"):
        mpt.read_data(path, coin)
    rdata.write_rds(path, table.astype({"word": "category"}))
    assert len(mpt.read_data(path, coin)) == 60
