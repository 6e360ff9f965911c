"""`mptbayes app`, `notebooks` and `examples`."""

import subprocess
import sys
from importlib import resources
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from mptbayes.errors import MPTError

Browser = Annotated[bool, Option(help="Whether to open it in the browser.")]
Folder = Annotated[Path, Argument(help="Where the files go. Those that exist there are kept.")]


def _require(extra: str, *modules: str) -> None:
    if not all(map(find_spec, modules)):
        raise MPTError(
            f'This needs the extra "{extra}". In the folder of mptbayes, run: "{sys.executable}" -m'
            f' pip install -c constraints.txt -e ".[{extra}]"'
        )


def _copy(source: str, ending: str, folder: Path) -> None:
    from mptbayes.formats.files import make_folder, replacing

    make_folder(folder)
    for file in sorted((resources.files("mptbayes") / source).iterdir(), key=lambda own: own.name):
        if file.name.endswith(ending):
            if not (kept := (target := folder / file.name).exists()):
                with replacing(target) as draft:
                    draft.write_bytes(file.read_bytes())
            print(f"{'Kept' if kept else 'Wrote'} {target}")


def app(
    port: Annotated[int, Option(help="By default, any that is free.")] = 0, browser: Browser = True
) -> None:
    """Analyse your data in the browser, without code. Nothing leaves this computer."""
    _require("app", "shiny")
    from mptbayes.app.server import serve

    serve(port, browser)


def examples(folder: Folder = Path()) -> None:
    """Copy the simulated tables that the manual analyses."""
    _copy("examples", ".csv", folder)


def notebooks(
    folder: Folder = Path("mptbayes-notebooks"),
    start: Annotated[bool, Option("--open/--no-open", help="Whether to start Jupyter.")] = True,
) -> None:
    """Copy the teaching notebooks and their data to a folder, and open them in Jupyter."""
    _copy("notebooks", ".ipynb", folder)
    examples(folder)
    if start:
        _require("notebooks", "notebook", "ipykernel", "ipywidgets")
        subprocess.run([sys.executable, "-m", "notebook"], cwd=folder, check=False)
