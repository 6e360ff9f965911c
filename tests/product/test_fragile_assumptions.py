"""Assumptions about the platform, the dependencies and the design."""

import os
import tomllib
from importlib.metadata import version

import joblib
import numpy as np
import pandas as pd
import pytest

import mptbayes as mpt
from mptbayes.cli.models import models
from mptbayes.engines.fast import landing
from mptbayes.machine import process_cores
from mptbayes.studies.identity import digest
from tests.support.paths import ROOT


def test_dependencies_are_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    assert f"nutpie=={version('nutpie')}" in project["dependencies"]
    app = {entry.partition(">")[0] for entry in project["optional-dependencies"]["app"]}
    assert app >= {"starlette", "uvicorn"}


def test_the_worker_count_respects_a_cpu_quota(monkeypatch):
    monkeypatch.setattr(os, "process_cpu_count", lambda: 64)
    monkeypatch.setattr(joblib, "cpu_count", lambda: 3)
    assert process_cores() == 3


def test_windows_line_ends_are_not_doubled(monkeypatch, tmp_path):
    import _pyio  # unlike the C implementation, it translates line ends to os.linesep
    import io

    with monkeypatch.context() as windows:
        windows.setattr(os, "linesep", "\r\n")
        windows.setattr(io, "open", _pyio.open)
        models("2ht", tmp_path / "example.csv")
    content = (tmp_path / "example.csv").read_bytes()
    assert content.count(b"\r") == content.count(b"\n") == 21


def test_a_fingerprint_does_not_depend_on_line_ends(monkeypatch):
    table, digests = pd.DataFrame({"x": [1, 2]}), set()
    for line_end in ("\n", "\r\n"):
        monkeypatch.setattr(os, "linesep", line_end)
        digests.add(digest(table))
    assert len(digests) == 1


def test_a_note_on_the_category_order_is_no_part_of_a_fingerprint():
    model = mpt.builtin_model("2ht")
    without_note = mpt.Model(model.forest, model.description._replace(irregular_order=""))
    assert model.description != without_note.description
    assert digest(model) == digest(without_note)


def test_rejected_gibbs_updates_fail_the_fit(coin, monkeypatch):
    yes = np.array([0] * 57 + [1, 4, 12])
    monkeypatch.setattr(landing, "_LIFT", -1e4)
    with pytest.raises(mpt.MPTError, match=r"rejected the positions.*engine='pymc'"):
        mpt.BetaMPT(coin).fit(pd.DataFrame({"yes": yes, "no": 40 - yes}), seed=1, draws=100)


@pytest.mark.parametrize("name", ["sigam", "theta_median x"])
def test_a_mistyped_name_in_converge_on(recognition, two_groups, name):
    with pytest.raises(mpt.MPTError, match=f"converge_on: there is no quantity '{name}'"):
        mpt.LatentTrait(recognition).fit(two_groups, converge_on=["theta_median", name], seed=1)


@pytest.mark.parametrize("kind", [mpt.MaximumLikelihood, mpt.LatentTrait, mpt.NonHierarchical])
def test_frequencies_average_over_participants_who_had_the_tree(kind):
    model = mpt.parse_model("s a p\ns b 1-p\nt c p\nt d 1-p")
    table = pd.DataFrame([[14, 6, 0, 0], [16, 4, 0, 0], [0, 0, 30, 10]] * 2, columns=list("abcd"))
    options = {} if kind is mpt.MaximumLikelihood else {"draws": 100, "chains": 2}
    predicted, observed = kind(model).fit(table, seed=1, **options).plot.frequencies().axes[0].lines
    assert observed.get_ydata() == pytest.approx([15, 5, 30, 10])
    assert predicted.get_ydata().reshape(2, 2).sum(axis=1) == pytest.approx([20, 40], rel=1e-3)
