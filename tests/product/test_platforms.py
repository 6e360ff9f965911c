"""Windows' text streams, and the memory limits of clusters."""

import os
import subprocess
import sys

import pytest

import mptbayes as mpt
from mptbayes.engines.fast import nuts

PRINTING = """
import sys, mptbayes as mpt
fit = mpt.load_fit(sys.argv[1])
ml = mpt.MaximumLikelihood(fit.model, group="group").fit(fit.data)
check = mpt.heterogeneity(fit.data)
difference = fit.difference("young", "old")
tests = ml.check_fit(), ml.test("g = 0.5"), check
for shown in (fit, fit.summary(), fit.estimator, fit.data, difference, *tests):
    str(shown).encode(sys.stdout.encoding)
    print(shown)
print([check], check.sentence)
print("Φ(μ) ≥ χ², Größe, 年")
"""


def test_printing_to_a_windows_pipe(trait_fit, tmp_path):
    text = subprocess.check_output(
        [sys.executable, "-c", PRINTING, trait_fit.save(tmp_path / "fit.nc")],
        env=os.environ | {"PYTHONIOENCODING": "cp1252"},
        encoding="cp1252",
    )
    ours, last = text.rstrip().rsplit("\n", 1)
    assert last == r"Phi(mu) >= chi², Größe, \u5e74"
    assert "Phi(" in ours
    assert "\\u" not in ours


def test_a_unicode_stream_gets_the_letters(trait_fit):
    assert "Φ" in str(trait_fit.summary())


def test_the_trace_on_disk_gives_the_same_fit(recognition, two_groups, monkeypatch, tmp_path):
    def fit():
        return mpt.LatentTrait(recognition).fit(two_groups, draws=37, chains=2, seed=1).idata

    in_memory = fit()
    monkeypatch.setattr(nuts, "_can_reserve", lambda size: False)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    assert fit().equals(in_memory)
    assert not list(tmp_path.iterdir())


# In memory, nutpie would reserve 1.6 GB for these chains.
LIMITED = """
import resource, psutil, mptbayes as mpt
model = mpt.builtin_model("2ht").restrict("Do = Dn")
people = mpt.Population.latent_trait(median={"Do": 0.6, "g": 0.4}, sigma=0.4)
data = mpt.simulate(model, people, participants=1000, items=30, seed=1)
mpt.LatentTrait(model).fit(data, draws=10, seed=1)
limit = psutil.Process().memory_info().vms + 900_000_000
resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
mpt.LatentTrait(model).fit(data, draws=2300, seed=1)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs ulimit -v")
def test_a_fit_within_an_address_space_limit():
    subprocess.run([sys.executable, "-c", LIMITED], check=True)
