"""What a fit says of its own computation, in tables and in the report."""

from dataclasses import replace

import numpy as np
import pytest

import mptbayes as mpt
from tests.support.paths import ROOT


def saved(name):
    return mpt.load_fit(ROOT / "tests/format1" / f"{name}.nc")


@pytest.mark.parametrize(
    ("engine", "named"),
    [("fast", {"nutpie"}), ("pymc", {"nutpie", "PyMC"}), ("external", {"PyMC"})],
)
def test_the_methods_name_the_sampler_that_ran(engine, named):
    fit = saved("trait")
    fit.posterior.statistics.attrs["engine"] = engine
    text = " ".join(fit._methods())
    assert {name for name in ("nutpie", "PyMC") if name in text} == named


@pytest.mark.parametrize(("name", "kind"), [("marginal", "profile"), ("classes", "Wilson")])
def test_the_methods_name_the_default_intervals(name, kind):
    assert f"95% {kind}" in saved(name)._methods()[0]


def test_a_warning_stays_with_each_table_and_its_export(coin):
    data = mpt.read_data({"yes": [3, 9], "no": [7, 1], "group": ["a", "b"]}, coin)
    good = mpt.MaximumLikelihood(coin, group="group").fit(data)
    bad = replace(good, _maximum=replace(good._maximum, stored=np.array([[0.35], [0.5]])))
    for fit in (good, bad):
        for table in (fit.summary(), fit.summary().loc["a"], fit.difference("a", "b")):
            for text in (repr(table), table._repr_html_(), mpt.export_table(table)):
                assert text.count("NOT CONVERGED") == (fit is bad)
