"""The programs in the docs of release 0.1.0 run unchanged. They are taken from git."""

import ast
import json
import subprocess

import pytest

import mptbayes as mpt
from reproductions.manual import blocks_of
from tests.support.paths import ROOT
from tests.support.programs import run_blocks, run_notebook

RELEASE = "6661621"
RELEASED_PAGES = ["README.md", "docs/guide.md", "docs/plans.md", "docs/studies.md"]
RELEASED_NOTEBOOKS = [
    "1_first_mpt",
    "2_binding_study",
    "3_when_pooling_misleads",
    "4_sample_size",
    "5_covariates_and_items",
    "6_building_on_pymc",
]


def git(*arguments):
    return subprocess.check_output(["git", *arguments], cwd=ROOT, encoding="utf-8")


def released(name):
    try:
        git("cat-file", "-e", f"{RELEASE}^{{commit}}")
    except OSError, subprocess.CalledProcessError:
        pytest.skip(f"needs git, and a clone whose history has release 0.1.0 ({RELEASE})")
    return git("show", f"{RELEASE}:{name}")


def skip_if_unchanged(name, code_of):
    today = ROOT / name
    if today.exists() and code_of(today.read_text(encoding="utf-8")) == code_of(released(name)):
        pytest.skip("today's docs have the same code, and test_documentation.py runs it")


def code_cells(notebook):
    return [cell["source"] for cell in json.loads(notebook)["cells"] if cell["cell_type"] == "code"]


def test_the_released_names_are_still_public():
    imports = ast.walk(ast.parse(released("mptbayes/__init__.pyi")))
    names = {node.name for node in imports if isinstance(node, ast.alias)}
    assert "LatentTrait" in names
    assert names <= set(mpt.__all__)


@pytest.mark.slow
@pytest.mark.parametrize("page", RELEASED_PAGES)
def test_pages(page, tmp_path, monkeypatch):
    skip_if_unchanged(page, blocks_of)
    monkeypatch.chdir(tmp_path)
    run_blocks(blocks_of(released(page)), page)


@pytest.mark.slow
def test_the_commands_for_a_readers_own_files(tmp_path, monkeypatch):
    blocks = blocks_of(released("README.md"), "text")
    monkeypatch.chdir(tmp_path)
    model = mpt.builtin_model("2htsm").restrict("D1 = D3", "d1 = d2")
    model.to_eqn("model.eqn")
    population = mpt.Population.latent_trait(median=dict.fromkeys(model.parameters, 0.5), sigma=0.3)
    table = mpt.simulate(model, population, participants=20, items=40, seed=1).to_frame()
    table.assign(condition=["deep", "shallow"] * 10).to_csv("counts.csv", index=False)
    run_blocks(blocks, "README.md")
    assert (tmp_path / "report.html").exists()


@pytest.mark.slow
@pytest.mark.parametrize("name", RELEASED_NOTEBOOKS)
def test_notebooks(name, tmp_path):
    path = f"notebooks/{name}.ipynb"
    skip_if_unchanged(path, code_cells)
    run_notebook(released(path), tmp_path)
