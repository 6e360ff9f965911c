import io
import os
import re
import subprocess
from dataclasses import replace

import docx
import matplotlib.pyplot as plt
import openpyxl
import pandas as pd
import pytest

import mptbayes as mpt
from tests.support.browser import QUIET, chromium

LABELS = ["<script>document.title='run'</script>", "=1+$x_{$ & 5%"]
PLOTS = [
    "tree",
    "estimates",
    "posteriors",
    "prior_posterior",
    "populations",
    "participants",
    "correlations",
    "frequencies",
    "covariances",
    "fit_statistics",
]


@pytest.fixture(scope="module")
def hostile():
    model = mpt.parse_model(
        "<b>$ _hit$ D\n<b>$ _hit$ (1-D)*_g\n<b>$ =miss (1-D)*(1-_g)\nn $fa _g\nn <i>cr (1-_g)"
    )
    population = mpt.Population.beta(mean={"D": 0.6, "_g": 0.4}, sd=0.1)
    data = mpt.simulate(model, population, participants=dict.fromkeys(LABELS, 12), items=30, seed=1)
    return mpt.LatentTrait(model, group="group").fit(data, seed=1)


@pytest.mark.parametrize("name", PLOTS)
def test_plots_draw_any_label_and_take_axes(hostile, name):
    figure = getattr(hostile.plot, name)()
    figure.savefig(io.BytesIO(), format="png")
    count = len([ax for ax in figure.axes if ax.get_label() != "<colorbar>"])
    own, axes = plt.subplots(1, count)
    assert getattr(hostile.plot, name)(ax=axes) is own
    assert all(ax.has_data() for ax in own.axes)


def test_plots_show_the_tables_numbers(hostile):
    lines = hostile.plot.differences(*LABELS).axes[0].lines
    assert lines[0].get_xdata().tolist() == pytest.approx(
        hostile.difference(*LABELS)["mean"].tolist()
    )
    texts = [text.get_text() for text in hostile.model.plot({"D": 0.6, "_g": 0.25}).axes[0].texts]
    assert {"1−D = 0.40", "_g = 0.25", r"_hit\$ (0.60)", r"_hit\$ (0.10)"} <= set(texts)


def test_exported_tables_keep_text_as_text_and_use_apa_numbers():
    index = pd.MultiIndex.from_product(
        [["theta_median", "sigma"], [LABELS[1]]], names=["quantity", "parameter"]
    )
    table = pd.DataFrame(
        {"mean": [-0.256, 0.5], "p": [0.0004, 0.0312], "note": ["<b>|*", None]}, index
    )
    assert mpt.export_table(table, format="csv").splitlines()[1:] == [
        "theta_median,'=1+$x_{$ & 5%,-.26,< .001,<b>|*",
        "sigma,'=1+$x_{$ & 5%,0.50,.031,",
    ]
    assert r"| theta_median | =1+\$x\_{\$ \& 5% | -.26 | < .001 | \<b\>\|\* |" in mpt.export_table(
        table
    )
    assert (
        r"theta\_median & =1+\$x\_\{\$ \& 5\% & $-.26$ & $< .001$ & \textless{}b"
        in mpt.export_table(table, format="latex")
    )


@pytest.mark.parametrize(
    "family",
    [mpt.BetaMPT, mpt.NonHierarchical, mpt.MaximumLikelihood, mpt.MarginalML, mpt.LatentClass],
)
def test_every_fit_has_a_report(hostile, family, tmp_path):
    page = (
        family(hostile.model, group="group")
        .fit(hostile.data, seed=1)
        .report(tmp_path / "r.html")
        .read_text()
    )
    assert "<script" not in page
    assert "We analysed 1,440 responses of 24 participants" in page
    assert not re.search(r"\(e?s\)|=\(\)|=None|=False|\bnan\b", re.sub(r'"data:[^"]*"', "", page))
    assert page.index("Findings") < page.index("Results") < page.index("<details>")


def test_the_paragraphs_have_the_tables_numbers_and_only_the_fitted_model(trait_fit, tmp_path):
    text, gap = (
        trait_fit.write_up("D[young] > D[old]"),
        trait_fit.difference("young", "old").loc["D"],
    )
    size = "{:.2f}, 95% BCI [{:.2f}, {:.2f}]".format(*gap[["mean", "lower", "upper"]]).replace(
        "0.", "."
    )
    assert f"D[young] > D[old] was supported (difference {size}" in text.results
    assert "evidence for an effect of group on D" in text.results
    assert "LKJ(1)" in text.methods
    assert not re.search("items|slopes|~", text.methods)
    apart = replace(trait_fit.estimator, correlated=False).fit(trait_fit.data, seed=1, draws=20)
    assert "LKJ" not in apart.write_up().methods
    assert "no results to report" in apart.write_up("D[young] > D[old]").results


def test_word_and_excel_reports_have_the_findings(hostile, tmp_path):
    document = docx.Document(hostile.report(tmp_path / "r.docx", title=LABELS[0]))
    assert {LABELS[0], hostile.write_up().results} <= {own.text for own in document.paragraphs}
    sheet = openpyxl.load_workbook(hostile.report(tmp_path / "r.xlsx"))["Findings"]
    cells = [cell for row in sheet.iter_rows() for cell in row]
    assert "f" not in {cell.data_type for cell in cells}
    assert pytest.approx(hostile.estimates()[1]["mean"].iloc[0]) in [cell.value for cell in cells]


def test_the_report_in_a_browser(hostile, tmp_path):
    browser = chromium()
    path = hostile.report(tmp_path / "r.html", title=LABELS[0])
    assert not re.search(r"""(src|href)=["'](?!data:|#)""", path.read_text())
    flags = ["--headless", *QUIET, "--dump-dom"]
    flags += [
        f"--user-data-dir={tmp_path / 'profile'}",
        *["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0),
    ]
    dom = subprocess.run(
        [browser, *flags, path.as_uri()], capture_output=True, text=True, check=True, timeout=120
    ).stdout
    assert not re.search("<(script|b|i)>", dom)
    assert "<title>&lt;script&gt;" in dom
    assert "<td>=1+$x_{$ &amp; 5%</td>" in dom
    assert dom.count("<img") == 6
    assert "Klauer, K. C. (2010)" in dom
