import io

import numpy as np
import pandas as pd
import pytest

import mptbayes as mpt
from tests.support.examples import CLEAN, TRIALS

COUNTS = [[8, 2, 7, 3], [6, 4, 9, 1], [10, 0, 5, 5]]


def assert_clean(data):
    assert data.counts.to_numpy().tolist() == COUNTS
    assert data.participants == ("007", "08", "x")
    assert data.sample.column("group").tolist() == ["NA", "None", "jünger"]
    assert data.sample.column("age").tolist() == [21.5, 30.25, 44.5]


SAVED = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "blanks": CLEAN.replace(",", "   "),
    "german": CLEAN.replace(",", ";").replace(".", ","),
    "german tabs": CLEAN.replace(",", "\t").replace(".", ","),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "title": "Study 1, hit rates\n\nexported 2020,,,,,,\n" + CLEAN,
    "excel hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "empty rows": "\n" + CLEAN.replace("\n", "\n,,,,,,\n\n"),
    "empty columns": CLEAN.replace("\n", ",,\n"),
    "padded": CLEAN.replace(",", " , "),
    "case": CLEAN.replace("id,group,age,hit", "ID,Group,AGE,Hit"),
    "quoted": '"' + CLEAN.strip().replace(",", '","').replace("\n", '"\n"') + '"',
    "decimal counts": CLEAN.replace(",8,2,", ",8.0,2.00,"),
    "totals": CLEAN + "Total,,,24,6,21,9\n",
    "r row names": "".join(f'"{k or ""}",{line}\n' for k, line in enumerate(CLEAN.splitlines())),
    "r table": "".join(
        f"{k or ''} {line.replace(',', ' ')}\n" for k, line in enumerate(CLEAN.splitlines())
    ),
}


@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
def test_a_table_reads_alike_however_it_was_saved(read, text, encoding):
    assert_clean(read(text, encoding=encoding, participant="id"))


def clean_frame():
    return pd.read_csv(io.StringIO(CLEAN), dtype={"id": str}, keep_default_na=False)


def test_workbooks_spss_files_and_frames(tmp_path, recognition):
    import pyreadstat

    with pd.ExcelWriter(tmp_path / "d.xlsx", engine="openpyxl") as book:
        pd.DataFrame({"about": ["notes"]}).to_excel(book, sheet_name="read me")
        clean_frame().to_excel(book, sheet_name="counts", startrow=2, startcol=1, index=False)
        book.sheets["counts"]["A1"] = "Study 1"
    labels = {"group": {1: "NA", 2: "None", 3: "jünger"}}
    pyreadstat.write_sav(
        clean_frame().assign(group=[1, 2, 3]), str(tmp_path / "d.sav"), variable_value_labels=labels
    )
    for source in (
        tmp_path / "d.xlsx",
        tmp_path / "d.sav",
        clean_frame(),
        clean_frame().set_index("id").iloc[:, ::-1],
    ):
        assert_clean(mpt.read_data(source, recognition))


def test_two_sheets_of_data_are_not_guessed_between(tmp_path, recognition):
    with pd.ExcelWriter(tmp_path / "d.xlsx") as book:
        for name in ("one", "two"):
            clean_frame().to_excel(book, sheet_name=name, index=False)
    with pytest.raises(mpt.MPTError, match="sheet="):
        mpt.read_data(tmp_path / "d.xlsx", recognition)
    assert_clean(mpt.read_data(tmp_path / "d.xlsx", recognition, sheet="two"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace(",6,4,", ",-6,4,"), r"d.csv, line 3, column 'hit'.*negative"),
        (CLEAN.replace(",6,4,", ",6.5,4,"), r"line 3, column 'hit'.*fractional"),
        (CLEAN.replace(",6,4,", ",,4,"), r"line 3, column 'hit'.*missing"),
        (CLEAN.replace(",6,4,", ",NA,4,"), r"line 3, column 'hit'.*missing"),
        (CLEAN.replace(",6,4,", ",1.000,4,"), "thousands"),
        (CLEAN.replace(",8,2,", ",0.8,0.2,"), "proportion"),
        (CLEAN.replace("miss", "mis"), r"'miss' \(is it 'mis'\?\)"),
        (CLEAN.replace("age", "hit"), "columns 3, 4"),
        (CLEAN.replace("age", "hit.1"), "could each be 'hit'"),
        (CLEAN.replace("age", "group"), "could each be 'group'"),
        (CLEAN.replace("08", "007"), r"line 3: id '007' is also on line 2.*within="),
        (CLEAN.replace("08", "X"), "differ only by letter case"),
        (CLEAN + "y,a,1,24,6,21,9\n", "line 5.*sum of all other rows"),
        (CLEAN + "Mean,a,1,8,2,7,3\n", "summary row"),
        (CLEAN.replace("21.5", "21,5"), "line 2.*decimal comma"),
        (CLEAN.replace("None", '"None'), "quotation mark"),
        (CLEAN.splitlines()[0], "no rows"),
        ("", "empty"),
        ("8,2,7,3\n6,4,9,1\n", "columns="),
    ],
)
def test_bad_tables_name_their_cause(read, text, message):
    with pytest.raises(mpt.MPTError, match=message):
        read(text)


def test_repeated_participants_are_found_even_under_an_odd_column_name(read):
    text = "row,trial,hit,miss,cr,fa\n" + "".join(
        f"{p},{t},8,2,7,3\n" for t in (1, 2) for p in range(6)
    )
    with pytest.raises(mpt.MPTError, match="within="):
        read(text)
    assert len(read(text, participant="row", within="trial")) == 6
    assert len(read(text, participant=["trial", "row"])) == 12
    assert len(read(text, participant=[])) == 12


@pytest.mark.parametrize("names", [["NA", "N", "None", "nan"], ["D", "d", "dd", "1"]])
def test_awkward_category_names(read, names):
    model = mpt.parse_model("t {} a\nt {} (1-a)\ns {} b\ns {} (1-b)".format(*names))
    assert read(",".join(names[::-1]) + "\n1,2,3,4\n", model=model).counts.to_numpy().tolist() == [
        [4, 3, 2, 1]
    ]


def test_numeric_categories(read):
    model = mpt.parse_model("10 3 a\n10 4 (1-a)\n2 2 b\n2 1 (1-b)")
    expected = [[7, 8, 6, 5]]
    assert (
        read('"","X1","X2","X3","X4"\n"1",5,6,7,8\n', model=model).counts.to_numpy().tolist()
        == expected
    )
    assert read("1,2,3,4\n5,6,7,8\n", model=model).counts.to_numpy().tolist() == expected
    assert (
        read("Title\n5 6 7 8\n", model=model, columns="sorted").counts.to_numpy().tolist()
        == expected
    )
    assert (
        read("x,8,7,6,5\n", model=model, columns=["id", 4, 3, 2, 1]).counts.to_numpy().tolist()
        == expected
    )
    for headless in ("3,1,4,2\n5,6,7,8\n", "5,6,7,8\n1,2,3,4\n9,9,9,9\n"):
        with pytest.raises(mpt.MPTError, match="columns="):
            read(headless, model=model)


def test_group_labels(read, recognition):
    assert list(read(CLEAN.replace("None", " NA ")).sample.groups("group")) == ["NA", "jünger"]
    for other in ("na", "N A", ""):
        with pytest.raises(mpt.MPTError, match=r"participant '08'.*(differ only|empty)"):
            mpt.MaximumLikelihood(recognition, group="group").fit(
                read(CLEAN.replace("None", other))
            )


def test_counts_that_a_restriction_makes_impossible(read, recognition):
    with pytest.raises(mpt.MPTError, match=r"'007' has 3 response.*'fa'.*impossible"):
        mpt.MaximumLikelihood(recognition.restrict("g = 0")).fit(read(CLEAN))


def test_covariates_join_by_participant_or_row(read, tmp_path):
    def joined(text):
        (tmp_path / "c.csv").write_text(text)
        return read(CLEAN, covariates=tmp_path / "c.csv").to_frame()["iq"].tolist()

    assert joined("ID;iq\nx;3,5\nzz;9\n007;1\n08;2\n") == joined("iq\n1\n2\n3,5\n") == [1, 2, 3.5]
    for text, message in {
        "id,iq\n7,1\n08,2\nx,3": "no row for participant '007'",
        "iq\n1\n2": "2 rows for 3",
        "subject,iq\n1,1\n2,2\n3,3": "id column",
        "age,iq\n1,1\n2,2\n3,3": "other values",
    }.items():
        with pytest.raises(mpt.MPTError, match=message):
            joined(text)


def test_exclusions_are_recorded(read):
    data = read(CLEAN).exclude("fa / (fa + cr) >= 0.5 & age > 40").exclude("group in ['None']")
    assert data.participants == ("007",)
    assert data.excluded["participant"].tolist() == ["x", "08"]
    for rule in (
        "fa + 1",
        "fa >= 0",
        "hits > 1",
        "id == 7",
        "__import__('os').getpid() > 0",
        "fa.real > 1",
        "(" * 900,
    ):
        with pytest.raises(mpt.MPTError):
            data.exclude(rule)


def test_mdt_round_trip(read, tmp_path, recognition):
    read(CLEAN).to_mdt(tmp_path / "d.mdt")
    assert mpt.read_data(tmp_path / "d.mdt", recognition).counts.to_numpy().tolist() == COUNTS
    with pytest.raises(mpt.MPTError, match=r"line 7.*ends with a line of ==="):
        read((tmp_path / "d.mdt").read_text().replace("===\n", "", 1), name="e.mdt")


MAPPING = {("old", "yes"): "hit", ("old", "no"): "miss", ("new", "no"): "cr", ("new", "yes"): "fa"}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"category": "cat"},
        {"item": "word"},
        {"stimulus": "type", "response": "said", "mapping": MAPPING},
    ],
)
@pytest.mark.parametrize("text", [TRIALS, "Title\n\n" + TRIALS.upper().replace(",", ";")])
def test_trials(read, options, text):
    sample = read(text, function=mpt.read_trials, **options).sample.by_participant
    assert sample.counts.tolist() == [[2, 0, 0, 1], [0, 1, 1, 0]]
    assert sample.column("sex").str.lower().tolist() == ["f", "m"]


def test_trials_with_trees_as_stimuli_and_a_count_column(read):
    model = mpt.parse_model("old yes a\nold no (1-a)\nnew yes b\nnew no (1-b)")
    text = "type,said,n\nold,yes,5\nnew,no,7\nold,yes,1\n"
    options = {"model": model, "function": mpt.read_trials, "stimulus": "type", "response": "said"}
    assert read(text, count="n", **options).counts.to_numpy().tolist() == [[6, 0, 0, 7]]
    with pytest.raises(mpt.MPTError, match="count='n'"):
        read(text, **options)
    with pytest.raises(mpt.MPTError, match=r"line 3.*no category 'new:nope'"):
        read(text.replace("no,", "nope,"), count="n", **options)


def test_data_are_not_changed_through_what_they_hand_out(recognition):
    frame = clean_frame()
    data = mpt.read_data(frame, recognition)
    frame.loc[0, ["hit", "age"]] = 99
    frame, counts = data.to_frame(), data.counts
    frame.loc[0, "hit"] = counts.iloc[0, 0] = 99
    assert_clean(data)
    assert not np.shares_memory(data.counts.to_numpy(), data.sample.counts)


def test_an_oversized_file_is_refused_unread(tmp_path, recognition):
    with (tmp_path / "d.csv").open("wb") as file:
        file.truncate(600_000_000)
    with pytest.raises(mpt.MPTError, match="limit"):
        mpt.read_data(tmp_path / "d.csv", recognition)
