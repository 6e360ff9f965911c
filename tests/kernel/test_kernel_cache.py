"""Whatever happens to the files of compiled code, the present source runs."""

import os
import re
import runpy
import subprocess
import sys
import tempfile

import pytest

from mptbayes.kernel import jit
from tests.support.paths import ROOT

SOURCE = "from mptbayes.kernel.jit import entry\n@entry\ndef add(x):\n    return x + {}\n"


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Load a kernel afresh, and give its result and whether it came from disk."""
    monkeypatch.setattr("numba.config.CACHE_DIR", "")

    def load(step=1):
        (tmp_path / "kernel.py").write_text(SOURCE.format(step))
        jit._source_digest.cache_clear()
        add = runpy.run_path(str(tmp_path / "kernel.py"))["add"]
        return add(1), bool(add._cache_hits.total())

    return load


def refuse(*_, **__):
    raise OSError(28, "No space left on device")


@pytest.mark.parametrize(
    "damage",
    [
        lambda code: b"",
        lambda code: code[:-100],
        lambda code: code[:999] + bytes([code[999] ^ 1]) + code[1000:],
    ],
)
def test_a_damaged_file_heals(run, tmp_path, damage):
    assert [run(), run()] == [(2, False), (2, True)]
    (file,) = tmp_path.rglob("*.nbc")
    file.write_bytes(damage(file.read_bytes()))
    assert [run(), run()] == [(2, False), (2, True)]


def test_a_failed_write_leaves_no_old_code_in_use(run, tmp_path, monkeypatch):
    run(1)
    with monkeypatch.context() as full:
        full.setattr(os, "fsync", refuse)
        assert run(5) == (6, False)
    assert [run(5), run(5)] == [(6, False), (6, True)]
    assert len(list((tmp_path / "__pycache__").iterdir())) == 1


def test_without_a_writable_folder_it_compiles_in_memory(run, monkeypatch, capsys):
    jit._say_once.cache_clear()
    monkeypatch.setattr(tempfile, "TemporaryFile", refuse)
    assert [run(), run()] == [(2, False), (2, False)]
    assert "NUMBA_CACHE_DIR" in capsys.readouterr().err


def test_two_cpus_share_a_folder(run, tmp_path):
    run()
    (ours,) = tmp_path.rglob("*.nbc")
    subprocess.run(
        [sys.executable, "-c", "import kernel; assert kernel.add(1) == 2"],
        cwd=tmp_path,
        env=os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": ""},
        check=True,
    )
    (theirs,) = set(tmp_path.rglob("*.nbc")) - {ours}
    assert run() == (2, True)
    ours.write_bytes(theirs.read_bytes())
    assert run() == (2, False)


def test_compiled_code_and_all_it_uses_lie_in_the_folders_of_the_cache_key():
    keyed = ("mptbayes.kernel.", "mptbayes.engines.fast.compiled.")
    for path in (ROOT / "mptbayes").rglob("*.py"):
        name = ".".join(path.relative_to(ROOT).with_suffix("").parts)
        imports = re.findall(r"^ *(?:from|import) ([\w.]+)", path.read_text("utf-8"), re.MULTILINE)
        if any(own.startswith(("numba.", "llvmlite")) for own in imports):
            assert name.startswith("mptbayes.kernel.")
        if "mptbayes.kernel.jit" in imports:
            assert name.startswith(keyed)
            ours = {own for own in imports if own.startswith("mptbayes")}
            assert {own for own in ours if not f"{own}.".startswith(keyed)} <= {
                "mptbayes.trees",  # for its steps
                "mptbayes.trees.program",
                "mptbayes.trees.sparsity",
                "mptbayes.trees.steps",
            }, name
