"""Run tasks on local cores or a Dask cluster, and keep each result as it finishes."""

import hashlib
import json
import os
import threading
import time
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import closing, suppress
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd
import psutil

from mptbayes.errors import MPTError, quote, whole_number
from mptbayes.formats.files import FilePath, as_path, replacing, write_text
from mptbayes.machine import process_cores
from mptbayes.progress import Progress

FORMAT_VERSION = 3
_EARLIER_RELEASES = {1: "0.1.0", 2: "0.2.0"}


def fingerprint(specification: Any) -> str:
    """The SHA-256 of JSON values, whatever the order of their keys."""
    return hashlib.sha256(json.dumps(specification, sort_keys=True).encode()).hexdigest()


class Store:
    """A table for each task, in a folder of Parquet files or else in memory.

    A folder of format 1 is taken if `recognises` accepts its design, which then is `earlier`.
    `format_version` is that of the release that began the folder.
    """

    def __init__(
        self, folder: FilePath | None, design: Callable[[], Any], recognises: Callable[[Any], bool]
    ) -> None:
        self.folder = None if folder is None else as_path(folder)
        self._memory = dict[int, pd.DataFrame]()
        self.format_version, self.earlier = FORMAT_VERSION, None
        if self.folder is not None:
            self.format_version, self.earlier = _claim(self.folder, design(), recognises)

    def describe_format(self) -> tuple[str, ...]:
        """Return the note on a folder that an earlier release began, if it is one."""
        if not (release := _EARLIER_RELEASES.get(self.format_version)):
            return ()
        return (
            f"Release {release} began this folder, so all its estimators have that release's"
            " meaning. For today's defaults, run the study in a new folder.",
        )

    def _path(self, task: int) -> Path:
        assert self.folder is not None
        return self.folder / f"part-{task:06}.parquet"

    def __contains__(self, task: int) -> bool:
        return task in self._memory if self.folder is None else self._path(task).exists()

    def __setitem__(self, task: int, table: pd.DataFrame) -> None:
        if self.folder is None:
            self._memory[task] = table
            return
        with replacing(self._path(task)) as draft:
            table.to_parquet(draft, index=False)

    def __getitem__(self, task: int) -> pd.DataFrame:
        if self.folder is None:
            return self._memory[task]
        try:
            return pd.read_parquet(self._path(task))
        except (OSError, ValueError) as error:
            raise MPTError(
                f"{self._path(task)} is missing or damaged. Delete it and run the study again."
            ) from error


def _claim(folder: Path, design: Any, recognises: Callable[[Any], bool]) -> tuple[int, Any]:
    record = folder / "design.json"
    header = {"format": FORMAT_VERSION, "fingerprint": fingerprint(design), "design": design}
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if not any(not path.name.startswith(".") for path in folder.iterdir()):
            write_text(record, json.dumps(header))
        found = json.loads(record.read_text(encoding="utf-8")) if record.exists() else {}
    except (OSError, ValueError) as error:
        raise MPTError(
            f"Cannot use the folder {quote(folder, 300)}: {error}. Choose another."
        ) from error
    contents = "other files"
    with suppress(AttributeError, KeyError, TypeError, ValueError):
        if found["format"] in (2, FORMAT_VERSION):
            if found["fingerprint"] == header["fingerprint"]:
                return found["format"], None
            changed = [key for key in design if found["design"][key] != design[key]]
            contents = f"a study that differs in its {' and '.join(changed)}"
        elif found["format"] == 1:
            contents = "another study, of release 0.1.0"
            if recognises(found["design"]) and _is_as_first_seen(folder, header):
                return 1, found["design"]
        else:
            contents = "a study of a later release"
    raise MPTError(f"The folder {quote(folder, 300)} holds {contents}. Choose a new folder.")


def _is_as_first_seen(folder: Path, header: dict[str, Any]) -> bool:
    """Format 1 misses what custom statistics depend on, so that is recorded from now on."""
    record = folder / ".fingerprint"
    if record.exists():
        return bool(record.read_text(encoding="utf-8") == header["fingerprint"])
    with suppress(MPTError):  # an archive may be read-only
        write_text(record, header["fingerprint"])
    return True


def run_tasks(
    tasks: Sequence[Callable[[], pd.DataFrame]],
    store: Store,
    workers: int | None,
    client: Any,
    progress: bool,
) -> None:
    """Run the tasks whose results are not yet stored."""
    pending = [(index, task) for index, task in enumerate(tasks) if index not in store]
    count = process_cores() if workers is None else whole_number("workers", workers, 1)
    with Progress(progress, at_once=True) as bar:
        bar.stage("Simulating", len(pending))
        finished = (
            _locally(pending, min(count, len(pending)))
            if client is None
            else _on_cluster(pending, client)
        )
        try:
            with closing(finished):
                for done, (index, table) in enumerate(finished, start=1):
                    store[index] = table
                    bar.update(done)
        except BrokenExecutor:
            kept = (
                "With a folder, as in run('results'), a study keeps what has finished and resumes"
                if store.folder is None
                else f"What has finished is in {quote(store.folder, 300)}. Run it again to resume"
            )
            raise MPTError(
                f"A worker process was killed, often for lack of memory. {kept}. If it happens "
                "again, use fewer workers."
            ) from None


def _numbered(pair: tuple[int, Callable[[], pd.DataFrame]]) -> tuple[int, pd.DataFrame]:
    # A worker shares the terminal, where its bars would cross the study's.
    with Progress(False):
        return pair[0], pair[1]()


@cache
def _end_with(parent: int) -> None:
    """A worker would otherwise outlive a study that is killed."""

    def watch() -> None:
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(parent)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.5)
        os._exit(1)

    if parent != os.getpid():
        threading.Thread(target=watch, daemon=True).start()


def _in_worker(pair: Any, parent: int) -> tuple[int, pd.DataFrame]:
    _end_with(parent)
    return _numbered(pair)


def _locally(pending: list[Any], workers: int) -> Generator[tuple[int, pd.DataFrame]]:
    if workers <= 1:
        yield from map(_numbered, pending)
        return
    from joblib import Parallel, delayed

    # joblib's workers need no __main__ guard, and take functions that a notebook defined.
    yield from Parallel(workers, return_as="generator_unordered", max_nbytes=None)(
        delayed(_in_worker)(pair, os.getpid()) for pair in pending
    )


def _on_cluster(pending: list[Any], client: Any) -> Generator[tuple[int, pd.DataFrame]]:
    from distributed import KilledWorker, as_completed

    # Only the queue holds the futures, so the cluster frees each result once it is stored.
    queue = as_completed(
        [client.submit(_numbered, pair, pure=False) for pair in pending], loop=client.loop
    )
    try:
        for future in queue:
            yield future.result()
    except KilledWorker as error:
        raise BrokenExecutor from error
    finally:
        client.cancel(list(queue.futures))
