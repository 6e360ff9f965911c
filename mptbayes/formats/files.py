"""Read and write files, turning the system's errors into ours."""

import errno
import os
import re
import secrets
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from bs4 import UnicodeDammit

from mptbayes import limits
from mptbayes.errors import MPTError, quote

type FilePath = str | os.PathLike[str]


def as_path(path: FilePath) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise MPTError(f"Expected the path of a file, not {type(path).__name__}.")
    return Path(path).expanduser()


def read_bytes(path: FilePath, limit: int, remedy: str = "") -> bytes:
    file = as_path(path)
    try:
        limits.enforce(file.stat().st_size, limit, "bytes", str(path), remedy)
        with file.open("rb") as stream:
            content = stream.read(limit + 1)
    except OSError as error:
        raise MPTError(
            f"Cannot read {quote(path, 300)}: {error.strerror}. "
            "Check the path and the working directory."
        ) from None
    limits.enforce(len(content), limit, "bytes", str(path), remedy)
    return content


@contextmanager
def refusing_damage(message: str) -> Iterator[None]:
    """Around a library's reader, in which a damaged file can fail in any way."""
    try:
        yield
    except MPTError:
        raise
    except Exception as error:
        raise MPTError(message) from error


def read_text(path: FilePath, limit: int, remedy: str = "") -> str:
    content = read_bytes(path, limit, remedy) or b"\n"
    text = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
    if "\0" in text:
        raise MPTError(f"{path} is not a text file. Save it as plain text or CSV, in UTF-8.")
    return text


def numbered_lines(text: str) -> Iterator[tuple[int, str]]:
    lines = re.finditer(r"([^\r\n]*)(?:\r*\n|\r|\Z)", text.removeprefix("\ufeff"))
    return enumerate((line[1] for line in lines), start=1)


def without_comment(line: str) -> str:
    return line.partition("#")[0].strip()


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise MPTError(
            f"Cannot create the folder {folder}: {error.strerror}. Choose another."
        ) from None


def _beside(target: Path) -> Path:
    # A file in a temporary folder would take that folder's owner-only permissions on Windows.
    return target.with_name(f".mptbayes-{secrets.token_hex(8)}")


def _discard(path: Path) -> None:
    with suppress(OSError):
        path.unlink()


@contextmanager
def _writing(path: FilePath) -> Iterator[Path]:
    """Yield the file that a path leads to, and name it if the system fails."""
    try:
        target = as_path(path).resolve()
        if target.is_dir():
            raise IsADirectoryError(errno.EISDIR, "It is a folder")
        yield target
    except OSError as error:
        raise MPTError(
            f"Cannot write {quote(path, 300)}: {error.strerror or error}. Any earlier file is "
            "unchanged. Check that the folder exists, is writable and has room, and that no other "
            "program has the file open."
        ) from error


@contextmanager
def _draft(target: Path) -> Iterator[Path]:
    draft = _beside(target)
    try:
        draft.touch(target.stat().st_mode | 0o600 if target.is_file() else 0o666, exist_ok=False)
        yield draft
    finally:
        _discard(draft)


def _finish(draft: Path, target: Path) -> None:
    with draft.open("rb+") as stream:
        os.fsync(stream.fileno())
    if os.name == "posix" and target.is_file():
        draft.chmod(target.stat().st_mode)


@contextmanager
def replacing(path: FilePath) -> Iterator[Path]:
    """Yield a path to write to. Only a complete file takes the place of the old one."""
    with _writing(path) as target, _draft(target) as draft:
        yield draft
        _finish(draft, target)
        draft.replace(target)


def write_together(contents: Mapping[Path, bytes]) -> None:
    """Replace all of these files or none.

    The old ones all step aside first, so even a killed process leaves no mixture of old and new.
    """
    with ExitStack() as tidy, ExitStack() as undo:
        drafts, earlier = {}, []
        for path, content in contents.items():
            with _writing(path) as target:
                drafts[path] = tidy.enter_context(_draft(target))
                drafts[path].write_bytes(content)
                _finish(drafts[path], target)
        for path in reversed(drafts):
            with _writing(path) as target:
                if target.exists():
                    earlier.append(target.replace(_beside(target)))
                    undo.callback(earlier[-1].replace, target)
        for path, draft in drafts.items():
            with _writing(path) as target:
                undo.callback(_discard, draft.replace(target))
        undo.pop_all()
    for path in earlier:
        _discard(path)


def write_text(path: FilePath, text: str) -> None:
    """Line ends are written as given, since Windows would turn CR LF into CR CR LF."""
    with replacing(path) as draft:
        draft.write_bytes(text.encode())
