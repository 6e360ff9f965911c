"""Each refusal about a table's layout names a remedy, and the remedy gives the right data."""

import ast
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mptbayes as mpt

NUMBERED = mpt.parse_model("d+(1-d)*g\n(1-d)*(1-g)\n\n(1-d)*g\nd+(1-d)*(1-g)")
NAMED = mpt.parse_model("old hit a\nold miss 1-a\nnew fa b\nnew cr 1-b")
ANSWERS = mpt.parse_model("old yes a\nold no 1-a\nnew yes b\nnew no 1-b")
COUNTS = [[16, 4, 3, 17], [15, 5, 6, 14], [12, 8, 7, 13]]
H = "hit,miss,fa,cr"


def table(header, *labels, end=""):
    starts = [f"{text}," for text in labels] or [""] * 3
    rows = [start + ",".join(map(str, row)) for start, row in zip(starts, COUNTS, strict=True)]
    return "\n".join([header, *rows, end]).lstrip("\n")


def long(header, template, names=("hit", "miss", "fa", "cr"), one_by_one=True):
    rows = [
        template.format(person=person, name=name, n=n)
        for person, row in zip("abc", COUNTS, strict=True)
        for name, n in zip(names, row, strict=True)
        for _ in range(n if one_by_one else 1)
    ]
    return "\n".join([header, *rows, ""])


PEOPLE = table(f"id,{H}", *"abc")
TRIALS = long("id,category", "{person},{name}")
SAID = long("id,kind,said", "{person},{name}", ("old,yes", "old,no", "new,yes", "new,no"))
BY_ANSWER = {"stimulus": "kind", "response": "said"}
MAPPING = {("old", "yes"): "hit", ("old", "no"): "miss", ("new", "yes"): "fa", ("new", "no"): "cr"}


def copied(keyword):
    """A remedy that the message spells out, taken from it as it stands."""

    def follow(text, message):
        value = re.search(rf"{keyword}=('\w+'|True|False|\[[^.\]].*?\])", message)[1]
        return text, {keyword: ast.literal_eval(value)}

    return follow


def passing(advice, **options):
    def follow(text, message):
        assert advice in message
        return text, options

    return follow


def editing(advice, old, new=""):
    def follow(text, message):
        assert advice in message
        return text.replace(old, new), {}

    return follow


SORTED, HEADER = copied("columns"), copied("header")
WIDE = {
    "R's names": (table('"V1","V2","V3","V4"'), NUMBERED, {}, [SORTED]),
    "own names": (table(H), NUMBERED, {}, [SORTED]),
    "title and own names": ("Study 1\n\n" + table(H), NUMBERED, {}, [SORTED]),
    "blanks": ("Counts of study one\n" + table(H).replace(",", " "), NUMBERED, {}, [SORTED]),
    "label column": (table(f"site,{H}", *"abc"), NUMBERED, {}, [SORTED]),
    "id column": (table(f"subject,{H}", 7, 8, 9), NUMBERED, {}, [SORTED]),
    "write.csv": (table(f'"",{H}', '"1"', '"2"', '"3"'), NUMBERED, {}, [SORTED]),
    "write.table": (table(H, 1, 2, 3).replace(",", " "), NUMBERED, {}, [SORTED]),
    "numeric covariate": (table(f"age,{H}", 20, 31, 25), NUMBERED, {}, [SORTED, copied("columns")]),
    "no header": (table(""), NUMBERED, {}, [SORTED]),
    "no header, labels": (table("", *"abc"), NUMBERED, {}, [SORTED]),
    "no header, ids": (table("", 11, 12, 13), NUMBERED, {}, [SORTED, copied("columns")]),
    "model's order": (table("a,b,c,d"), NAMED, {}, [passing("columns='model'", columns="model")]),
    "patterns": (table("task,00,01,10,11", *"abc"), NUMBERED, {}, [SORTED]),
    "falling patterns": (table("11,10,01,00"), NUMBERED, {}, [SORTED]),
    "patterns below names": ("w,x,y,z\n" + table("00,01,10,11"), NUMBERED, {}, [SORTED]),
    "patterns without zeros": (table("0,1,10,11"), NUMBERED, {}, [SORTED, HEADER]),
    "tree and response": (table("11,12,21,22"), NUMBERED, {}, [SORTED, HEADER]),
    "pandas' numbers": (table("0,1,2,3"), NUMBERED, {}, [SORTED, HEADER]),
    "pandas' index": (table(",0,1,2,3", 0, 1, 2), NUMBERED, {}, [SORTED, HEADER]),
    "numbers for names": (table("1,2,3,4"), NAMED, {"columns": "model"}, [HEADER]),
    "a word over ids": (
        table("code,10,20,30,40", 1, 2, 3),
        NUMBERED,
        {"columns": "model"},
        [HEADER, copied("columns")],
    ),
    "two headers": (
        f"{H}\n" + table("1,2,3,4"),
        NUMBERED,
        {},
        [SORTED, editing("Delete the row above", f"{H}\n"), HEADER],
    ),
    "against the header": (
        table(H),
        NAMED,
        {"columns": "sorted"},
        [passing("Leave columns= out", columns=None)],
    ),
    "a wrong header": (table("cr,fa,miss,hit"), NAMED, {"columns": "model"}, [HEADER]),
    "too many names": (
        table(H),
        NUMBERED,
        {"columns": list("01234")},
        [passing("one name for each", columns=list("1234"))],
    ),
    "only header=": (
        table(""),
        NUMBERED,
        {"header": False},
        [passing("columns=", columns="model")],
    ),
    "mistyped name": (
        table("hit,mis,fa,cr"),
        NAMED,
        {},
        [editing("Correct the name", "mis", "miss")],
    ),
    "name twice": (table(f"hit.1,{H}", 1, 2, 3), NAMED, {}, [editing("Rename", "hit.1", "x")]),
    "row twice": (
        PEOPLE + "a,16,4,3,17\n",
        NAMED,
        {},
        [editing("delete the repeated", "13\na,16,4,3,17", "13")],
    ),
    "ids restart": (
        table(f"g,id,{H}", "x,1", "x,2", "y,1"),
        NAMED,
        {},
        [passing("participant=[group column", participant=["g", "id"])],
    ),
    "within without ids": (
        table(f"who,t,{H}", "a,1", "b,1", "c,1"),
        NAMED,
        {"within": "t"},
        [passing("participant=", participant="who")],
    ),
    "unnamed total": (
        table(H, end="43,17,16,44"),
        NAMED,
        {},
        [editing("Delete it", "43,17,16,44")],
    ),
    "mean": (PEOPLE + "Mean,14,6,5,15", NAMED, {}, [editing("Delete the row", "Mean,14,6,5,15")]),
    "note": (PEOPLE + "checked twice", NAMED, {}, [editing("note", "checked twice")]),
    "open quote": (PEOPLE.replace("b,", '"b,'), NAMED, {}, [editing("quotation", '"')]),
}
LONG = {
    "category": (
        long("id,a,b", "{person},{name},{name}"),
        NAMED,
        {},
        [passing("category=", category="b")],
    ),
    "who": (
        long("worker,category", "{person},{name}"),
        NAMED,
        {},
        [passing("participant=", participant="worker")],
    ),
    "counts": (
        long("id,category,n", "{person},{name},{n}", one_by_one=False),
        NAMED,
        {},
        [copied("count")],
    ),
    "no counts": (
        long("id,category,frequency", "{person},{name},{n}"),
        NAMED,
        {},
        [passing("count=False", count=False)],
    ),
    "pooled groups": (
        long("age,category,n", "{person},{name},{n}", one_by_one=False),
        NAMED,
        {},
        [copied("count"), passing("participant=[]", participant=[])],
    ),
    "totals": (
        long("id,category,n", "{person},{name},{n}", one_by_one=False)
        + (totals := "All,hit,43\nAll,miss,17\nAll,fa,16\nAll,cr,44"),
        NAMED,
        {"count": "n"},
        [editing("Delete these rows", totals)],
    ),
    "own answers": (SAID, NAMED, BY_ANSWER, [passing("mapping=", mapping=MAPPING)]),
    "time-out": (TRIALS + "a,NA\n", NAMED, {}, [copied("drop_missing")]),
    "own code": (SAID + "a,old,-99\n", ANSWERS, BY_ANSWER, [copied("drop_missing")]),
    "own code, mapped": (
        SAID + "a,old,too slow\n",
        NAMED,
        BY_ANSWER | {"mapping": MAPPING},
        [copied("drop_missing")],
    ),
    "no stimulus": (
        SAID + "a,,yes\n",
        ANSWERS,
        BY_ANSWER | {"drop_missing": True},
        [editing("delete the row", "a,,yes\n")],
    ),
    "stray mark": (
        TRIALS.replace("b,hit", "b.,hit", 1),
        NAMED,
        {},
        [editing("Spell them alike", "b.", "b")],
    ),
}


@pytest.mark.parametrize("name", WIDE | LONG)
@pytest.mark.parametrize("separator", [",", ";", "\t"])
def test_following_the_remedies_gives_the_counts(tmp_path, name, separator):
    text, model, options, remedies = (WIDE | LONG)[name]

    def read():
        (path := tmp_path / "d.csv").write_text(text.replace(",", separator))
        return (mpt.read_data if name in WIDE else mpt.read_trials)(path, model, **options)

    for follow in remedies:
        with pytest.raises(mpt.MPTError) as refusal:
            read()
        text, more = follow(text, str(refusal.value))
        options = options | more
    assert read().counts.to_numpy().tolist() == COUNTS


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
@pytest.mark.parametrize("first", [[3, 1, 4, 2], [1, 2, 3, 5], [0, 1, 10, 11]])
def test_counts_that_look_like_a_header(tmp_path, suffix, first):
    frame, path = pd.DataFrame([first, *COUNTS]), tmp_path / f"d{suffix}"
    (frame.to_csv if suffix == ".csv" else frame.to_excel)(path, header=False, index=False)
    with pytest.raises(mpt.MPTError, match="columns="):
        mpt.read_data(path, NUMBERED)
    data = mpt.read_data(path, NUMBERED, columns="sorted", header=False)
    assert data.counts.to_numpy().tolist() == [first, *COUNTS]


def test_padded_counts_and_a_faulty_first_row_are_no_header(tmp_path):
    def read(text):
        (tmp_path / "d.txt").write_text(text)
        return mpt.read_data(tmp_path / "d.txt", NUMBERED, columns="sorted")

    assert read("16 04 03 17\n15 05 06 14\n").counts.to_numpy().tolist() == COUNTS[:2]
    for first in ("16,x,3,17", "NA,NA,NA,NA", "16,,,", "16,4"):
        for header in ("", f"{H}\n"):
            if header or first[-1] not in ",4":
                with pytest.raises(mpt.MPTError, match=f"line {1 + bool(header)}"):
                    read(header + table(first))


@given(
    st.lists(st.lists(st.integers(0, 12), min_size=4, max_size=4), min_size=1, max_size=5),
    st.sampled_from(["", H, "V1,V2,V3,V4", "00,01,10,11", "0,1,2,3", "1,2,3,4", "11,12,21,22"]),
    st.sampled_from(["", "Study 1\n", "# exported\n\n"]),
    st.sampled_from(",;\t "),
)
def test_a_table_by_position_is_right_or_asks(tmp_path, rows, header, title, separator):
    lines = [header, *(",".join(map(str, row)) for row in rows)]
    (path := tmp_path / "d.csv").write_text(title + "\n".join(lines).replace(",", separator))
    try:
        data = mpt.read_data(path, NUMBERED, columns="sorted")
    except mpt.MPTError as error:
        assert "header=" in str(error)
        data = mpt.read_data(path, NUMBERED, columns="sorted", header=bool(header))
    assert data.counts.to_numpy().tolist() == rows


@pytest.mark.parametrize(
    "values", [COUNTS, np.array(COUNTS), np.array(COUNTS, float), tuple(map(tuple, COUNTS))]
)
def test_lists_and_arrays_need_their_order(values):
    with pytest.raises(mpt.MPTError, match="columns='sorted'"):
        mpt.read_data(values, NUMBERED)
    for source, expected in ((values, COUNTS), (values[0], COUNTS[:1])):
        assert mpt.read_data(source, NAMED, columns="model").counts.to_numpy().tolist() == expected


def test_named_counts_in_memory():
    frame = pd.DataFrame(COUNTS, columns=H.split(",")).iloc[:, ::-1]
    for source in (
        frame.to_dict("list"),
        frame.to_dict("records"),
        [list(frame), *frame.to_numpy().tolist()],
    ):
        assert mpt.read_data(source, NAMED).counts.to_numpy().tolist() == COUNTS
    for source in (frame.iloc[0], frame.iloc[0].to_dict()):
        assert mpt.read_data(source, NAMED).counts.to_numpy().tolist() == COUNTS[:1]
    for wrong in (
        [],
        [[1, 2, 3, 4], [1, 2]],
        np.ones((2, 2, 4)),
        np.array(3),
        [1, [2], 3, 4],
        b"abcd",
        7,
    ):
        with pytest.raises(mpt.MPTError):
            mpt.read_data(wrong, NAMED, columns="model")
