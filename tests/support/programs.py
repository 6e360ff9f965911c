"""Run the code blocks of a page of the docs, and compare what they print with the page."""

import difflib
import re

import pytest

from reproductions.manual import OUTPUTS, blocks_of, printed

_NUMBER = r"-?(?:\d[\d,]*\.?\d*|\.\d+)(?:e[-+]\d+)?"
# Of two means, each from at least 400 effective draws: four standard errors, in posterior SDs.
_MONTE_CARLO = 4 * (2 / 400) ** 0.5


def run_blocks(blocks, name):
    assert blocks
    list(printed(blocks, name))


def _means(text):
    """The mean and SD in each row of the tables that have them, and their last digit's unit."""
    width = 0
    for line in text.splitlines():
        words = line.split()
        if words[:2] == ["mean", "sd"]:
            width = len(words)
        elif width and len(words) > width and all(re.fullmatch(_NUMBER, w) for w in words[-width:]):
            mean, sd = words[-width:][:2]
            yield float(mean), float(sd), 10.0 ** -len(mean.partition(".")[2])


def check_page(page, name):
    shown = blocks_of(page, OUTPUTS)
    found = printed(blocks_of(page, f"python|sh|{OUTPUTS}"), name)
    for (kind, old), new in zip(shown, found, strict=True):
        advice = f"Run python -m reproductions.manual {name}. It now prints:\n{new}"
        if kind == "output":
            assert new == old, advice
            continue
        # A number that crosses a threshold can change a word, such as "above".
        words = [re.sub(_NUMBER, "#", text).split() for text in (old, new)]
        assert difflib.SequenceMatcher(None, *words, autojunk=False).ratio() > 0.9, advice
        for (before, sd, digit), (after, *_) in zip(_means(old), _means(new), strict=True):
            assert abs(after - before) <= _MONTE_CARLO * sd + digit, advice


def run_notebook(text, folder):
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    notebook = nbformat.reads(text, as_version=4)
    client = nbclient.NotebookClient(notebook, timeout=600)
    # While it imitates a widget, nbclient can miss the kernel's reply until the timeout.
    client.comm_open_handlers.clear()
    client.execute(cwd=folder)
