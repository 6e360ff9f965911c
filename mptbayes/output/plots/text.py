"""Users' labels, in any script and of any length."""

import functools
import textwrap
import unicodedata
import warnings
from collections.abc import Iterator
from contextlib import suppress

from matplotlib import font_manager, rcParams
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text

# In inches: what a figure's usual size allows for tick labels, and a panel's margin.
_TICK_ROOM, _MARGIN = 0.6, 0.5


def _has(path: str, character: str) -> bool:
    with suppress(OSError, RuntimeError):
        font = FT2Font(path)
        # The "Last Resort" fonts have a box for everything.
        real = font.scalable and "lastresort" not in font.family_name.replace(" ", "").lower()
        return bool(real and font.get_char_index(ord(character)))
    return False


def _installed() -> Iterator[font_manager.FontEntry]:
    """Regular fonts first. matplotlib's own list lacks any that were installed after it."""
    manager = font_manager.fontManager
    known = {font.fname for font in manager.ttflist}
    yield from sorted(manager.ttflist, key=lambda f: (f.style != "normal", f.weight != 400, f.name))
    for path in sorted(set(font_manager.findSystemFonts()) - known):
        with suppress(OSError, RuntimeError):
            manager.addfont(path)
            yield manager.ttflist[-1]


_fallbacks: dict[str, str] = {}


@functools.cache
def _families(character: str, usual: tuple[str, ...]) -> tuple[str, ...] | None:
    """What must be added to the usual fonts to draw a character. None if nothing can."""
    paths = (font_manager.findfont(font_manager.FontProperties(family=[name])) for name in usual)
    if character.isspace() or any(_has(path, character) for path in paths):
        return ()
    for name, path in _fallbacks.items():
        if _has(path, character):
            return (name,)
    for font in _installed():
        if _has(font.fname, character):
            _fallbacks[font.name] = font.fname
            return (font.name,)
    return None


def _needed(text: str) -> dict[str, tuple[str, ...] | None]:
    usual = tuple(rcParams["font.family"])
    return {one: _families(one, usual) for one in text if not one.isascii()}


def plain(text: object) -> str:
    """Between dollar signs matplotlib would typeset mathematics, and boxes all look alike."""
    text = str(text).replace("$", r"\$")
    if absent := [one for one, families in _needed(text).items() if families is None]:
        warnings.warn(
            "No installed font has all the characters of your labels, so the plot shows their"
            " codes. Install one, such as Noto Sans CJK, and start Python again.",
            stacklevel=1,
        )
        return text.translate({ord(one): f"<U+{ord(one):04X}>" for one in absent})
    return text


def columns_of(text: str) -> int:
    """The longest line's width, in Latin letters."""
    return max(
        sum(1 + (unicodedata.east_asian_width(one) in "WF") for one in line)
        for line in text.split("\n")
    )


def folded(text: str, width: int) -> str:
    return text if len(text) <= width else textwrap.fill(text, width)


def choose_fonts(figure: Figure) -> None:
    for text in figure.findobj(Text):
        added = [name for names in _needed(text.get_text()).values() for name in names or ()]
        if added:
            text.set_fontfamily(list(dict.fromkeys([*text.get_fontfamily(), *added])))


def make_room(figure: Figure) -> None:
    """Enlarge a figure until its labels fit beside panels of the usual size."""

    def inches(artists: list, side: str) -> float:
        sizes = (getattr(one.get_window_extent(), side) for one in artists if one.get_visible())
        return max(sizes, default=0) / figure.dpi

    axes = [ax for ax in figure.axes if ax.axison and ax.get_subplotspec() is not None]
    if not axes:
        return
    rows, columns = axes[0].get_subplotspec().get_topmost_subplotspec().get_geometry()[:2]  # type: ignore[union-attr]
    width, height = figure.get_size_inches()
    above = [text for ax in axes for text in (ax.title, ax.xaxis.label)]
    beside = _TICK_ROOM + 1.2 * (len(figure.axes) > len(axes))  # a colour bar
    width = max(width, columns * (inches(above, "width") + _MARGIN) + beside)
    width += sum(
        max(inches(ax.get_yticklabels(), "width") - _TICK_ROOM, 0) for ax in axes[:columns]
    )
    below = inches(axes[-1].get_xticklabels(), "height") + inches(above, "height")
    height += rows * max(below - _TICK_ROOM, 0) + max(inches(figure.legends, "height") - 0.3, 0)
    figure.set_size_inches(max(width, inches(figure.legends, "width") + 0.2), height)
