"""Fitting, testing and downloading, for one browser tab."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from shiny import reactive, render, ui
from shiny.types import SilentException

from mptbayes.app import draft, views
from mptbayes.app.jobs import Job
from mptbayes.app.worker import FINDINGS, FIT

_POLL_SECONDS = 0.3
_DOWNLOADS = {
    "html": ("Report", "report.html"),
    "word": ("Report for Word", "report.docx"),
    "excel": ("Tables for Excel", "report.xlsx"),
    "saved_fit": ("Fit", FIT),
    "plan": ("Plan", draft.PLAN),
    "plans_table": ("The plan's table", ""),
}


def _present(job: Job | None) -> Job:
    """Without a job, Shiny leaves the output empty."""
    if job is None:
        raise SilentException
    return job


def runner(
    inputs: Any, output: Any, session: Any, folder: Path, plan: Callable[[], dict[str, Any]]
) -> None:
    """Results stay until a later job has succeeded."""
    active, done = reactive.value[Job | None](None), reactive.value[Job | None](None)
    # By whether they are about a test.
    messages = {False: reactive.value[Any](""), True: reactive.value[Any]("")}

    def stop(words: str = "") -> None:
        if job := active():
            job.discard()
            messages[job.is_test].set(words)
        active.set(None)

    def start(own: dict[str, Any], files: list[Path]) -> None:
        stop()
        for message in messages.values():
            message.set("")
        active.set(Job(folder, own, inputs.hypotheses(), files))

    @session.on_ended
    def end() -> None:
        with reactive.isolate():
            if job := active():
                job.discard()

    @reactive.effect
    @reactive.event(inputs.fit)
    def fit() -> None:
        try:
            own = plan()
        except SilentException:
            messages[False].set(views.problem("Load a table first, and mend what is marked above."))
            return
        start(own, [folder / own["data"]["file"]])

    @reactive.effect
    @reactive.event(inputs.test)
    def test() -> None:
        if (job := done()) is None or ((other := active()) and not other.is_test):
            messages[True].set(views.problem("These are tested when the next fit has finished."))
            return
        start(job.plan, [job.table, job.folder / FIT])

    @reactive.effect
    @reactive.event(inputs.cancel)
    def cancel() -> None:
        stop("Cancelled.")

    @reactive.effect
    def watch() -> None:
        job = _present(active())
        if job.running:
            messages[job.is_test].set(views.progress(*job.progress))
            reactive.invalidate_later(_POLL_SECONDS)
            return
        error = draft.for_readers(job.error, job.folder)
        with reactive.isolate():
            if outdated := job if error else done():
                outdated.discard()
            if not error:
                done.set(job)
            messages[job.is_test].set(
                views.problem(error) if error else "Finished. The results are below."
            )
            active.set(None)

    @render.ui
    def fit_status() -> Any:
        return messages[False]()

    @render.ui
    def test_status() -> Any:
        return messages[True]()

    @render.ui
    def downloads() -> Any:
        job, changed = (
            _present(done()),
            "The settings have changed. These results are of the last fit.",
        )
        try:
            current = plan() == job.plan
        except SilentException:
            current = False
        buttons = [ui.download_button(name, words) for name, (words, _) in _DOWNLOADS.items()]
        return ui.div("" if current else views.problem(changed), *buttons)

    @render.ui
    def findings() -> Any:
        return ui.HTML((_present(done()).folder / FINDINGS).read_text(encoding="utf-8"))

    def offer(name: str, file: str) -> None:
        def path() -> Path:
            return _present(done()).folder / file if file else _present(done()).table

        @output(id=name)
        @render.download_button(filename=lambda: path().name)
        def content() -> Iterator[bytes]:
            yield path().read_bytes()

    for name, (_, file) in _DOWNLOADS.items():
        offer(name, file)
