import io
import sys
import time

import pytest

import mptbayes as mpt
from mptbayes import progress
from mptbayes.progress import Progress, listening, say, waiting


@pytest.fixture
def drawn():
    texts = []
    with listening(lambda _, text: texts.append(text)):
        yield texts


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(progress, "_SILENCE", 0.001)


def until(condition):
    for _ in range(10_000):
        if condition():
            return
        time.sleep(0.001)
    pytest.fail("It never happened.")


def test_only_the_outermost_bar_is_drawn(drawn):
    with Progress(at_once=True) as outer, Progress(at_once=True) as inner:
        outer.stage("outer", 1)
        inner.stage("inner", 1)
    with Progress(at_once=True) as later:
        later.stage("later", 1)
    assert drawn == ["outer", "later"]


def test_a_silent_stage_shows_only_if_it_lasts(drawn, monkeypatch):
    monkeypatch.setattr(progress, "_SILENCE", 1000)
    with Progress() as quick:
        quick.stage("quick", 1)
    assert drawn == []
    monkeypatch.setattr(progress, "_SILENCE", 0.001)
    with Progress() as slow:
        slow.stage("slow", 1)
        until(lambda: "slow" in drawn)


def test_a_bar_takes_the_place_of_waiting_and_gives_it_back(drawn, impatient):
    with waiting("outer"):
        with Progress(at_once=True) as inner:
            inner.stage("inner", 1)
            assert drawn[-1] == "inner"
        until(lambda: drawn[-1] == "outer")


def test_a_method_that_counts_no_steps_shows_that_it_works(drawn, impatient, monkeypatch):
    model = mpt.parse_model("t yes p\nt no (1-p)")
    data = mpt.example_data(model)
    drawn.clear()
    fit = mpt.MaximumLikelihood(model).fit(data, progress=False)
    assert drawn == []
    monkeypatch.setattr(type(fit), "_as_netcdf", lambda *_: until(lambda: drawn) or 1 / 0)
    with pytest.raises(ZeroDivisionError):
        fit.save("never_written.nc")


def test_what_is_printed_meanwhile_stays_in_its_pipe(impatient, monkeypatch, capsys):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TTY_INTERACTIVE", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", terminal := io.StringIO())
    with waiting("a long wait"):
        until(lambda: "a long wait" in terminal.getvalue())
        print("first")
        say("second")
        seen = terminal.tell()
        until(lambda: "a long wait" in terminal.getvalue()[seen:])
    assert capsys.readouterr().out == "first\nsecond\n"


def test_turning_progress_off_silences_the_steps_inside(drawn):
    with Progress(False, at_once=True) as outer, Progress(at_once=True) as inner:
        outer.stage("outer", 1)
        inner.stage("inner", 1)
    assert drawn == []


def test_ctrl_c_in_a_finaliser_still_stops_the_work(terminal):
    class Interrupted:
        def __del__(self):
            raise KeyboardInterrupt

    usual = sys.unraisablehook
    with pytest.raises(KeyboardInterrupt), waiting("compiling", enabled=False):
        Interrupted()
        until(lambda: False)
    assert sys.unraisablehook is usual
