"""What a report consists of, whatever its format."""

import io
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.figure import Figure

from mptbayes.output.reports.cells import cells
from mptbayes.progress import Progress

_DPI = 130


class Verbatim(NamedTuple):
    text: str


class Heading(NamedTuple):
    heading: str


class Picture(NamedTuple):
    caption: str
    png: bytes
    inches: float


class Table(NamedTuple):
    """The first of the `rows` is the header."""

    rows: list[list[str]]
    captions: Sequence[str] = ()
    notes: Sequence[str] = ()


# A figure comes after its caption.
type Block = str | pd.DataFrame | Verbatim | Heading | tuple[str, Figure]
type Part = str | Table | Verbatim | Heading | Picture


class Section(NamedTuple):
    """`blocks` that take time are given as a function, so that progress shows."""

    title: str
    blocks: Iterable[Block] | Callable[[], Iterable[Block]]
    folded: bool = False


class Chapter(NamedTuple):
    title: str
    parts: list[Part]
    folded: bool


class Report(NamedTuple):
    title: str
    warning: str
    chapters: list[Chapter]


def _part(block: Block) -> Part:
    if isinstance(block, pd.DataFrame):
        # Its warning is left out: the report carries that once, at the top.
        return Table(cells(block), block.attrs.get("heading", ()), block.attrs.get("notes", ()))
    if isinstance(block, str | Verbatim | Heading):
        return block
    caption, figure = block
    figure.savefig(content := io.BytesIO(), format="png", dpi=_DPI)
    plt.close(figure)
    return Picture(caption, content.getvalue(), figure.get_figwidth())


def assembled(title: str, warning: str, sections: Sequence[Section]) -> Report:
    """Without the sections that are empty."""
    chapters = []
    with Progress(at_once=True) as progress:
        progress.stage("Writing the report", len(sections))
        for done, (name, blocks, folded) in enumerate(sections, start=1):
            if parts := list(map(_part, blocks() if callable(blocks) else blocks)):
                chapters.append(Chapter(name, parts, folded))
            progress.update(done)
    return Report(title, warning, chapters)
