"""The docs' examples, the notebooks and the install commands run."""

import doctest
import json
import os
import re
import subprocess
import sys
import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

import mptbayes as mpt
from mptbayes import limits
from reproductions import examples, gallery, manual
from tests.support.paths import ROOT
from tests.support.programs import check_page, run_blocks, run_notebook

TESTED_ELSEWHERE_AND_SLOW = {"calibrate", "sample_size"}


def read(name):
    return (ROOT / name).read_text(encoding="utf-8")


@pytest.mark.slow
@pytest.mark.parametrize("page", manual.pages())
def test_examples_print_what_their_page_shows(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    check_page(read(page), page)


@pytest.mark.parametrize(
    ("kind", "shown"),
    [
        ("output", "mean sd\na 0.51 0.10"),
        ("sampled", "mean sd\na 0.60 0.10"),
        ("sampled", "Other."),
    ],
)
def test_a_stale_output_is_noticed(kind, shown):
    page = '```python\nprint("mean sd\\na 0.50 0.10")\n```\n```{}\n{}\n```'
    check_page(page.format("sampled", "mean sd\na 0.51 0.10"), "page")
    with pytest.raises(AssertionError, match=r"reproductions\.manual"):
        check_page(page.format(kind, shown), "page")


def test_the_example_tables_are_those_of_their_script():
    for table in (examples.recognition, examples.masking, examples.encoding, examples.words):
        assert table().to_csv(index=False) == read(
            f"mptbayes/examples/{table.__name__}_simulated.csv"
        )


@pytest.mark.slow
def test_help_has_an_example_for_every_public_name_and_it_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_blocks([("sh", "mptbayes examples\nmptbayes init")], "help")
    model = mpt.builtin_model("2ht").restrict("Do = Dn").rename(Do="D")
    model.to_eqn("model.eqn")
    data = mpt.read_data("recognition_simulated.csv", model)
    known = {"mpt": mpt, "model": model, "data": data}
    known["fit"] = mpt.LatentTrait(model, group="group").fit(data, seed=1)
    known["population"] = mpt.Population.latent_trait(median={"D": 0.6, "g": 0.4}, sigma=0.4)
    for name in sorted(set(mpt.__all__) - {"__version__"}):
        found, namespace = (
            doctest.DocTestParser().get_examples(getattr(mpt, name).__doc__),
            dict(known),
        )
        assert found, name
        for example in found:
            code = compile(example.source, name, "exec")
            if name not in TESTED_ELSEWHERE_AND_SLOW:
                exec(code, namespace)


def test_the_reference_lists_every_public_name():
    listed = re.findall(r"^::: .*\.(\w+)$", read("docs/reference.md"), re.MULTILINE)
    assert set(mpt.__all__) - {"__version__"} <= set(listed)
    assert all(getattr(mpt, name) for name in mpt.__all__)


def test_the_gallery_shows_the_built_in_models():
    assert read("docs/library.md") == gallery.page()
    assert {path.stem for path in (ROOT / "docs/library").iterdir()} == set(mpt.builtin_models())


def test_the_versions_that_ci_tests_are_the_declared_ones():
    pins = dict(re.findall(r"^([\w-]+)==(\S+)", read("constraints.txt"), re.MULTILINE))
    project = tomllib.loads(read("pyproject.toml"))["project"]
    assert project["requires-python"] == f">={read('.python-version').strip()}"
    for needed in map(Requirement, project["dependencies"]):
        (floor,) = (part.version for part in needed.specifier if part.operator in (">=", "=="))
        pinned = Version(pins[needed.name.lower()])
        assert pinned in needed.specifier
        assert pinned.release[:2] == Version(floor).release[:2], needed.name


def test_the_stated_limits_are_the_real_ones():
    units = {"": 1, " MB": 10**6, " million": 10**6, " billion": 10**9}
    table = read("docs/files.md").partition("## Limits")[2]
    stated = {
        int(number.replace(",", "")) * units[unit]
        for number, unit in re.findall(r"\| ([\d,]+)( \w+|) \|", table)
    }
    assert stated == {value for name, value in vars(limits).items() if name.isupper()}


def test_copying_the_notebooks_keeps_a_students_work(tmp_path):
    (edited := tmp_path / "1_first_mpt.ipynb").write_text("mine")
    run_blocks([("sh", f"mptbayes notebooks {tmp_path} --no-open")], "notebooks")
    assert edited.read_text() == "mine"
    assert len(list(tmp_path.glob("*.ipynb"))) == 6


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_notebooks(path, tmp_path):
    run_blocks([("sh", f"mptbayes notebooks {tmp_path} --no-open")], path.name)
    cells = json.loads(text := (tmp_path / path.name).read_text("utf-8"))["cells"]
    assert "## Exercises" in "".join(cells[-1]["source"])
    assert any(
        "image/png" in output.get("data", {})
        for cell in cells
        for output in cell.get("outputs", [])
    )
    run_notebook(text, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("route", ["wheel", "git"])
def test_an_installed_copy_runs_the_demo_without_a_compiler(route, tmp_path):
    if route == "git" and not (ROOT / ".git").exists():
        pytest.skip("needs a git checkout")
    pip, source = [sys.executable, "-m", "pip", "--quiet"], f"git+{ROOT.as_uri()}"
    if route == "wheel":
        subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT], check=True)
        (source,) = tmp_path.glob("*.whl")
    subprocess.run(
        [*pip, "install", "--no-deps", "--target", tmp_path / "site", source], check=True
    )
    environment = os.environ | {
        "PATH": str(tmp_path / "site/bin"),
        "PYTHONPATH": str(tmp_path / "site"),
    }
    done = subprocess.run(
        ["mptbayes", "demo"],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
        check=True,
    )
    assert "Converged" in done.stdout
    assert "compiling" in done.stderr
    assert list(tmp_path.glob("site/mptbayes/engines/fast/compiled/__pycache__/*.nbc"))
    assert (tmp_path / "site/mptbayes/output/reports/page.html").exists()
