"""Print to streams without Greek letters, such as redirected output on Windows."""

import codecs
import io
import sys
import unicodedata

_HANDLER = "mptbayes.spell"
_SIGNS = {"−": "-", "≤": "<=", "≥": ">=", "≠": "!=", "≈": "~", "√": "sqrt", "×": "x", "²": "2"}
_SIGNS |= {"±": "+/-", "→": "->", "∞": "inf", "–": "-", "λ": "lambda"}


def _spelled(character: str) -> str:
    if character in _SIGNS:
        return _SIGNS[character]
    match unicodedata.name(character, "").split():
        case ["GREEK", case, "LETTER", name]:
            return name.lower() if case == "SMALL" else name.title()
    return character.encode("ascii", "backslashreplace").decode()


def _spell(error: UnicodeError) -> tuple[str, int]:
    if not isinstance(error, UnicodeEncodeError):
        raise error
    return "".join(map(_spelled, error.object[error.start : error.end])), error.end


codecs.register_error(_HANDLER, _spell)


class Printable:
    """Its text has χ spelled as chi, and so on, where the output stream lacks it."""

    def __str__(self) -> str:
        encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
        return repr(self).encode(encoding, _HANDLER).decode(encoding)


def protect_output() -> None:
    """Do the same for plain text, such as a check's sentence, where `print` would raise."""
    stream = sys.stdout
    if (
        isinstance(stream, io.TextIOWrapper)
        and stream.errors in ("strict", "surrogateescape")
        and not codecs.lookup(stream.encoding).name.startswith("utf")
    ):
        stream.reconfigure(errors=_HANDLER)
