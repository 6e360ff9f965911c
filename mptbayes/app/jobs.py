"""A run of a plan, in a folder and a process of its own."""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from mptbayes.app import draft
from mptbayes.app.worker import FINDINGS, FIT


class Job:
    """`plan` has no hypotheses. `files` are its table, and any fit of it that was made before."""

    def __init__(
        self, parent: Path, plan: dict[str, Any], hypotheses: str, files: list[Path]
    ) -> None:
        self.plan, self.folder = plan, Path(tempfile.mkdtemp(dir=parent))
        self.is_test = any(path.name == FIT for path in files)
        for path in files:
            shutil.copy(path, self.folder)
        text = draft.as_toml(draft.with_hypotheses(plan, hypotheses))
        (self.folder / draft.PLAN).write_text(text, encoding="utf-8")
        self._log = self.folder / "progress.log"
        with self._log.open("wb") as log:
            command = [sys.executable, "-P", "-m", "mptbayes.app.worker", str(self.folder)]
            self._process = subprocess.Popen(command, stdout=log)

    @property
    def table(self) -> Path:
        return self.folder / self.plan["data"]["file"]

    @property
    def running(self) -> bool:
        return self._process.poll() is None

    @property
    def _last_message(self) -> dict[str, Any]:
        lines = [
            own
            for own in self._log.read_text("utf-8", "replace").split("\n")[:-1]
            if own[:1] == "{"
        ]
        return json.loads(lines[-1]) if lines else {}

    @property
    def progress(self) -> tuple[float, str]:
        message = self._last_message
        return message.get("share", 0), message.get("text", "Starting")

    @property
    def error(self) -> str:
        """Of a job that has ended."""
        if (self.folder / FINDINGS).exists():
            return ""
        stopped = "The analysis stopped unexpectedly. The window that started the app may say why."
        return str(self._last_message.get("error", stopped))

    def discard(self) -> None:
        self._process.kill()
        self._process.wait()
        shutil.rmtree(self.folder, ignore_errors=True)
