"""The command line reaches every way of reading, and its refusals name its own options."""

import shlex
from pathlib import Path

import pytest

from mptbayes.cli.main import main


@pytest.fixture
def check(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("m.eqn").write_text("t yes p\nt no 1-q\n")

    def run(table, options):
        Path("d.csv").write_text(table)
        monkeypatch.setattr("sys.argv", shlex.split(f"mptbayes check m.eqn d.csv -r p=q {options}"))
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code or capsys.readouterr().out

    return run


SAID = "kind,said\nt,yes\nt,yes\nt,no\n"


@pytest.mark.parametrize(
    ("table", "options", "remedy"),
    [
        ("a,b\n2,1\n", "", "--columns 'model'"),
        ("age,a,b\n20,2,1\n", "--columns model", "--columns 'age,yes,no'"),
        ("1,2\n2,1\n", "--columns model", "--header"),
        ("0,1\n2,0\n", "--columns model", "--no-header"),
        (SAID + "t,NA\n", "--stimulus kind --response said", "--drop-missing"),
        (
            "said\ny\ny\nn\n-9\n",
            "--response said --mapping y=yes --mapping n=no",
            "--missing-code='-9'",
        ),
        ("said,n\nyes,2\nno,1\n", "--category said", "--count 'n'"),
        (
            "block,said\na,yes\na,no\nb,yes\nb,NA\n" + "a,NA\n",
            "--category said --drop-missing",
            None,
        ),
    ],
)
def test_remedies(check, table, options, remedy):
    if remedy:
        assert remedy in check(table, options)
    assert "Total counts: yes 2, no 1" in check(
        table, f"{options} {remedy or '--participant none'}"
    )
