"""Exported tables keep their labels, in every format."""

import docx
import openpyxl
import pandas as pd
import pytest

import mptbayes as mpt
from mptbayes.display import results


def lines(table, **options):
    return mpt.export_table(table, format="csv", **options).splitlines()[1:]


def test_signed_labels_stay_and_formulas_do_not_run():
    table = pd.DataFrame({"n": 1}, pd.Index(["-1", "+0.5", "-", "-1+2", "=A1", "@a"], name="level"))
    assert [line[:-2] for line in lines(table)] == ["-1", "+0.5", "-", "'-1+2", "'=A1", "'@a"]


def test_a_factor_named_p_is_no_p_value():
    assert lines(pd.DataFrame({"p": [0.0, 0.125], "p_old": [0.0004, 1.0]})) == [
        "0,0.0004",
        "0.125,1",
    ]
    study = {
        "condition": 0,
        "p": 0.0,
        "sigma": 0.125,
        "estimator": "ml",
        "mean": 0.5,
        "p_holm": 0.0,
    }
    assert lines(pd.DataFrame([study])) == ["0,0,0.125,ml,.50,< .001"]
    assert lines(pd.DataFrame({"statistic": [20.0], "p": [0.0]})) == ["20.00,< .001"]


def test_latex_gets_commands_for_greek_letters_and_symbols():
    greek = "".join(map(chr, [*range(0x391, 0x3A2), *range(0x3A3, 0x3AA), *range(0x3B1, 0x3CA)]))
    table = pd.DataFrame({"ΔG² ≥ λ": [1]}, pd.Index([f"{greek} ± × − µ ₁"], name="σ"))
    text = mpt.export_table(table, format="latex")
    assert text.isascii()
    assert r"$\sigma$ & $\Delta$G$^2$ $\geq$ $\lambda$" in text
    assert r"\Alpha" not in text


def test_excel_can_tell_a_csv_files_encoding(tmp_path):
    text = mpt.export_table(pd.DataFrame({"group": ["jünger"]}), tmp_path / "t.csv")
    assert (tmp_path / "t.csv").read_bytes().startswith(b"\xef\xbb\xbf")
    assert pd.read_csv(tmp_path / "t.csv")["group"].tolist() == text.split()[1:] == ["jünger"]


def test_workbooks_hold_labels_as_text_and_numbers_in_full(tmp_path):
    labels = ["=1+1", "-1", "007", "年轻组", "#N/A", "a\x01b"]
    table = pd.DataFrame(
        {"mean": 0.123456, "p": 0.0004, "se": float("nan"), "n": 3, "bf": float("inf")},
        pd.Index(labels, name="=g"),
    )
    mpt.export_table(table, tmp_path / "t.xlsx")
    header, *rows = openpyxl.load_workbook(tmp_path / "t.xlsx").active.iter_rows()
    assert [row[0].value for row in (header, *rows)] == ["=g", *labels[:-1], "a b"]
    assert {row[0].data_type for row in (header, *rows)} == {"s"}
    assert [cell.value for cell in rows[0][1:]] == [0.123456, 0.0004, None, 3, "inf"]
    assert rows[0][1].number_format == ".00"
    with pytest.raises(mpt.MPTError, match=r"ends in .*\.xlsx"):
        mpt.export_table(table, tmp_path / "t.pdf")


def test_each_estimate_has_the_digits_that_its_error_supports():
    rows = [
        [0.00213, 0.00042, 0.0013, 0.003],
        [0.512, 0.03, 0.451, 0.57],
        [531.4, 12.6, 507.2, 556.1],
    ]
    table = results(pd.DataFrame(rows, columns=["mean", "sd", "lower", "upper"]))
    assert lines(table) == ["0.0021,0.0004,0.0013,0.0030", "0.51,0.03,0.45,0.57", "531,13,507,556"]
    assert lines(table, digits=2)[0] == "0.00,0.00,0.00,0.00"
    for text in (repr(table), table._repr_html_()):
        assert all(part in text for part in ("0.0021", "0.512", "531"))
        assert "531.4" not in text


def test_word_gets_a_table_with_its_title_and_notes(tmp_path):
    frame = pd.DataFrame({"mean": [0.5], "p": [0.0]}, pd.Index(["<b>\x01&"], name="group"))
    mpt.export_table(results(frame, ["The title."], ["A note."]), tmp_path / "t.docx")
    document = docx.Document(tmp_path / "t.docx")
    assert [own.text for own in document.paragraphs] == ["The title.", "A note."]
    assert [cell.text for cell in document.tables[0].rows[1].cells] == ["<b> &", ".50", "< .001"]
