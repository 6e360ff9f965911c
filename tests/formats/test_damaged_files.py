"""Damaged files load or raise MPTError, under a cap on memory and time."""

import contextlib
import faulthandler
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mptbayes as mpt
from tests.support.examples import CLEAN, TRIALS
from tests.support.strategies import mutations

resource = pytest.importorskip("resource")
MODEL = mpt.builtin_model("2ht")


@contextlib.contextmanager
def capped():
    before, size = resource.getrlimit(resource.RLIMIT_AS), Path("/proc/self/statm")
    if size.exists():
        resource.setrlimit(
            resource.RLIMIT_AS,
            (int(size.read_text().split()[0]) * resource.getpagesize() + 2**30, before[1]),
        )
    faulthandler.dump_traceback_later(20, exit=True, file=2)
    try:
        with contextlib.suppress(mpt.MPTError):
            yield
    finally:
        faulthandler.cancel_dump_traceback_later()
        resource.setrlimit(resource.RLIMIT_AS, before)


CASES = {
    "m.eqn": (mpt.builtin_model("pair_clustering").to_eqn().replace("u*u", "u^2"), mpt.read_model),
    "m.model": ("# old\nD + (1-D)*g\n(1-D)*(1-g)\n\n1/2*g\n1-g*0.5\n", mpt.read_model),
    "r.txt": ("Do = Dn\n# note\ng = 1/2\nDo < 0.9\n", MODEL.restrict),
    "d.mdt": (
        "One\nhit 8\nmiss 2\ncr 7\nfa 3\n===\nTwo\nhit 1\nmiss 2\ncr 3\nfa 4\n===\n",
        lambda path: mpt.read_data(path, MODEL),
    ),
    "d.csv": (CLEAN, lambda path: mpt.read_data(path, MODEL)),
    "t.csv": (TRIALS, lambda path: mpt.read_trials(path, MODEL, item="word")),
}


@pytest.mark.parametrize("name", CASES)
@settings(max_examples=300)
@given(data=st.data())
def test_text_files(tmp_path, name, data):
    original, read = CASES[name]
    (tmp_path / name).write_bytes(data.draw(mutations(original.encode())))
    with capped():
        assert repr(read(tmp_path / name))


@settings(max_examples=300)
@given(data=st.data())
def test_projects(shared, tmp_path, data):
    (path := tmp_path / "p.mpt").write_bytes(
        data.draw(mutations((shared / "jdm-strategies/jdm-TTB.mpt").read_bytes()))
    )
    with capped():
        assert repr(mpt.read_data(path, mpt.read_model(path)))


@pytest.mark.parametrize("name", ["d.xlsx", "d.sav", "d.mpt", "d.xls"])
def test_text_under_a_binary_name(tmp_path, name):
    (tmp_path / name).write_text(CLEAN)
    with pytest.raises(mpt.MPTError, match="Save it"):
        mpt.read_data(tmp_path / name, MODEL)
