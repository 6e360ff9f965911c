"""The app as a user meets it."""

import http.client
import re
import signal
import subprocess
import sys
from urllib.parse import urlsplit

import pandas as pd
import psutil
import pytest
from playwright.sync_api import expect, sync_playwright

import mptbayes as mpt
from tests.support.browser import QUIET, chromium
from tests.support.paths import ROOT

EXAMPLES = ROOT / "mptbayes/examples"
SCRIPT = "<img src=x onerror=document.title='run'>"
PATIENCE = 180_000
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def server():
    command = [sys.executable, "-m", "mptbayes", "app", "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        process.address = process.stdout.readline().split()[-1]
        yield process
        process.send_signal(signal.SIGTERM)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium(), args=QUIET)


@pytest.fixture
def tab(server, browser):
    context, asked = browser.new_context(), []
    context.on("request", lambda request: asked.append(request.url))

    def opened():
        page = context.new_page()
        page.goto(server.address)
        expect(page.locator("#model_status")).to_contain_text("identified")
        return page

    yield opened
    context.close()
    assert all(url.startswith((server.address, "data:")) for url in asked)


def load(page, path, text):
    page.set_input_files("#table_file", path)
    expect(page.locator("#data_status")).to_contain_text(text)


def fit(page):
    expect(page.locator("#analysis_status")).to_contain_text("Ready")
    page.get_by_role("button", name="Fit", exact=True).press("Enter")
    expect(page.locator("#fit_status")).to_contain_text("Finished", timeout=PATIENCE)


def download(page, name, folder):
    with page.expect_download() as event:
        page.get_by_role("link", name=name, exact=True).click()
    event.value.save_as(path := folder / event.value.suggested_filename)
    return path


def test_it_listens_on_loopback_and_answers_only_its_own_page(server):
    listening = {own.laddr.ip for own in psutil.Process(server.pid).net_connections()}
    assert listening == {"127.0.0.1"}
    statuses = []
    for headers in ({}, {"Host": "example.test"}, {"Origin": "http://example.test"}):
        connection = http.client.HTTPConnection(urlsplit(server.address).netloc, timeout=60)
        connection.request("GET", "/", headers=headers)
        statuses.append(connection.getresponse().status)
        connection.close()
    assert statuses == [200, 403, 403]


def test_the_tree_follows_the_keyboard_and_errors_lose_nothing(tab):
    page = tab()
    expect(page.locator("#tree")).to_contain_text("hit 0.75")
    for _ in range(10):
        page.locator("#sliders .irs-line").first.press("ArrowRight")
    expect(page.locator("#tree")).to_contain_text("hit 0.80")
    page.select_option("#model", "own")
    expect(page.locator("#equations")).to_have_value(re.compile("Two-high-threshold"))
    page.set_input_files("#model_file", ROOT / "mptbayes/models/1ht.eqn")
    expect(page.locator("#restrictions")).to_have_value("")
    expect(page.locator("#tree")).to_contain_text("miss")
    page.fill("#equations", "t yes a\nt no (1-b)")
    expect(page.locator("#model_status")).to_contain_text("do not sum to 1")
    expect(page.locator("#equations")).to_have_value("t yes a\nt no (1-b)")
    page.set_input_files("#model_file", ROOT / "mptbayes/models/2ht.eqn")
    expect(page.locator("#tree")).to_contain_text("miss")
    page.fill("#restrictions", str(ROOT / "README.md"))
    expect(page.locator("#model_status")).to_contain_text("Write the restriction")


@pytest.mark.slow
def test_a_mixed_design_gives_the_numbers_of_python_and_a_plan_that_repeats_them(tab, tmp_path):
    page = tab()
    load(page, EXAMPLES / "encoding_simulated.csv", "Columns of conditions")
    page.locator("#within").get_by_label("depth").check()
    page.select_option("#group", "group")
    page.locator("#shared").get_by_label("g").check()
    expect(page.locator("#analysis_status")).to_contain_text("depth: deep, shallow")
    page.wait_for_timeout(1000)
    fit(page)
    page.fill("#hypotheses", "Do[yung] > Do[old]")
    page.get_by_role("button", name="Test").click()
    expect(page.locator("#test_status")).to_contain_text("Did you mean 'young'", timeout=PATIENCE)
    page.fill("#hypotheses", "Do[young] > Do[old]")
    page.get_by_role("button", name="Test").click()
    expect(page.locator("#findings")).to_contain_text("was supported", timeout=PATIENCE)

    model = mpt.builtin_model("2ht").restrict("Do = Dn")
    model = model.for_conditions({"depth": ["deep", "shallow"]}, shared="g")
    data = mpt.read_data(EXAMPLES / "encoding_simulated.csv", model, within="depth")
    expected = mpt.LatentTrait(model, group="group").fit(data, seed=1)
    expect(page.locator("#findings")).to_contain_text(expected.write_up().results)
    saved = mpt.load_fit(download(page, "Fit", tmp_path))
    download(page, "The plan's table", tmp_path)
    repeated = mpt.run_plan(download(page, "Plan", tmp_path))
    assert repeated.verdicts.loc["H1", "verdict"] == "supported"
    for own in (saved, repeated.fit):
        pd.testing.assert_frame_equal(own.summary(), expected.summary())
    assert "was supported" in download(page, "Report", tmp_path).read_text("utf-8")


@pytest.mark.slow
def test_tabs_are_apart_text_stays_text_and_a_fit_can_be_cancelled(server, tab, tmp_path):
    table = pd.read_csv(EXAMPLES / "words_simulated.csv")
    table[SCRIPT] = table["participant"].mod(2).map({0: SCRIPT, 1: "plain"})
    table.to_csv(tmp_path / "<b>trials.csv", index=False)
    page, other = tab(), tab()
    page.get_by_label("A row for each trial").check()
    load(page, tmp_path / "<b>trials.csv", "cannot tell which column")
    page.select_option("#stimulus", "type")
    page.select_option("#response", "said")
    page.fill("#mapping", "old, yes = hit\nold, no = miss\nnew, yes = fa\nnew, no = cr")
    page.select_option("#group", SCRIPT)
    page.select_option("#estimator", "pooled")
    expect(page.locator("#analysis_status")).to_contain_text(SCRIPT)
    page.get_by_role("button", name="Fit", exact=True).click()
    expect(page.locator("#fit_status progress")).to_be_visible()
    page.get_by_role("button", name="Cancel").click()
    expect(page.locator("#fit_status")).to_have_text("Cancelled.")
    assert not psutil.Process(server.pid).children()
    fit(page)
    expect(page.locator("#findings")).to_contain_text(f"effect of {SCRIPT}")
    assert page.title() == "mptbayes"
    assert not page.locator("img[src=x]").count()
    expect(other.locator("#data_status")).to_contain_text("Upload a table")
    other.get_by_role("button", name="Use a simulated example").click()
    expect(other.locator("#data_status")).to_contain_text("20 participants")
    expect(page.locator("#data_status")).to_contain_text("40 participants")
