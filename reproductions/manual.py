"""Run the manual's pages, and write their outputs and figures into them.

A block marked `output` or `sampled` holds what the code above it printed. The numbers of a sampled
one can differ between computers by their Monte Carlo error.
"""

import argparse
import contextlib
import io
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
OUTPUTS = "output|sampled"


def blocks_of(page: str, languages: str = "python|sh") -> list[tuple[str, str]]:
    return re.findall(rf"```({languages})\n(.*?)```", page, re.DOTALL)


def pages() -> list[str]:
    paths = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    with_code = (path for path in paths if blocks_of(path.read_text("utf-8")))
    return [path.relative_to(ROOT).as_posix() for path in with_code]


def printed(blocks: Iterable[tuple[str, str]], name: str) -> Iterator[str]:
    """What each block of output should hold. Of a shell's commands, only ours run."""
    namespace: dict[str, Any] = {}
    text = io.StringIO()
    for language, code in blocks:
        if re.fullmatch(OUTPUTS, language):
            yield "".join(f"{line.rstrip()}\n" for line in text.getvalue().strip("\n").split("\n"))
            continue
        text = io.StringIO()
        if language == "python":
            with contextlib.redirect_stdout(text):
                exec(compile(code, name, "exec"), namespace)
        for line in re.findall(r"^mptbayes .*", code.replace("\\\n", ""), re.MULTILINE):
            command = [sys.executable, "-m", *shlex.split(line)]
            text.write(subprocess.check_output(command, encoding="utf-8"))


def rewrite(name: str) -> None:
    page = (ROOT / name).read_text("utf-8")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        outputs = iter(list(printed(blocks_of(page, f"python|sh|{OUTPUTS}"), name)))
        for figure in re.findall(r"\(figures/(.+?)\)", page):
            shutil.copy(figure, ROOT / "docs/figures")
    blocks = re.compile(rf"```({OUTPUTS})\n.*?```", re.DOTALL)
    (ROOT / name).write_text(
        blocks.sub(lambda own: f"```{own[1]}\n{next(outputs)}```", page), "utf-8"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pages", nargs="*", default=pages())
    for own in parser.parse_args().pages:
        rewrite(own)
