"""One progress bar for terminals and notebooks. It appears only if the work takes a while."""

import _thread
import functools
import html
import inspect
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from types import TracebackType
from typing import Any, Self

_PATIENCE = 0.5
# Work that has reported nothing for so long shows all the same.
_SILENCE = 1.0
_REFRESH, _AFTER_CALLBACK = 0.1, 0.01
_inside_another = ContextVar("inside_another", default=False)
_shared_line = ContextVar["_Line | None"]("shared_line", default=None)
_listener = ContextVar[Callable[[float, str], None] | None]("listener", default=None)


@contextmanager
def listening(listener: Callable[[float, str], None]) -> Iterator[None]:
    """Meanwhile it gets each share and text, and no bar is drawn."""
    with _listener.set(listener):
        yield


@contextmanager
def _repeating_lost_interrupts() -> Iterator[None]:
    """Python drops a Ctrl-C that lands in a finaliser or a C callback, as many do in compiling."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    usual = sys.unraisablehook

    def repeat(lost: Any) -> None:
        if lost.exc_type is KeyboardInterrupt:
            threading.Timer(_AFTER_CALLBACK, _thread.interrupt_main).start()
        else:
            usual(lost)

    sys.unraisablehook = repeat
    try:
        yield
    finally:
        sys.unraisablehook = usual


@contextmanager
def waiting(text: str, enabled: bool = True) -> Iterator[None]:
    """Say what goes on in work that cannot count its steps. Bars inside it take its place."""
    with _repeating_lost_interrupts(), Progress(enabled) as bar:
        bar.stage(text, 1)
        with _inside_another.set(not bar._enabled), _shared_line.set(bar._line):
            yield


def lasting[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """For a call that is slow on large input. It heeds the call's `progress=False`."""

    @functools.wraps(function)
    def shown(*arguments: P.args, **options: P.kwargs) -> T:
        with waiting("Working", options.get("progress") is not False):
            return function(*arguments, **options)

    return shown


class LastingMethods:
    """Makes the public methods of its subclasses `lasting`."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for name, member in list(vars(cls).items()):
            if inspect.isfunction(member) and not name.startswith("_"):
                setattr(cls, name, lasting(member))


def say(text: str) -> None:
    """Print while `waiting`, whose bar steps aside and returns if the work goes on."""
    line = None if _inside_another.get() else _shared_line.get()
    if line:
        line.close()
    print(text, flush=True)
    if line:
        line.open()


class Progress:
    """Only the outermost bar is drawn. `at_once` is for work whose first step may be long."""

    def __init__(self, enabled: bool = True, at_once: bool = False) -> None:
        self._enabled, self._at_once = enabled and not _inside_another.get(), at_once
        self._opened = self._stage_start = self._drawn = time.monotonic()
        self._total = 1.0
        self._line = _shared_line.get() or _Line()

    def __enter__(self) -> Self:
        self._token, self._outer_stage = _inside_another.set(True), self._line.stage
        self._owns_line = self._enabled and self._line is not _shared_line.get()
        if self._owns_line:
            self._line.open()
        return self

    def __exit__(self, *_: type[BaseException] | BaseException | TracebackType | None) -> None:
        _inside_another.reset(self._token)
        if self._owns_line:
            self._line.close()
        self._line.stage = self._outer_stage

    def stage(self, text: str, total: float, at_once: bool = False) -> None:
        self._total, self._stage_start = total, time.monotonic()
        if self._enabled:
            self._line.stage = text
            if at_once or self._at_once:
                self._line.draw(0)

    def batches(self, text: str, total: int, step: int) -> Iterator[int]:
        """A stage that is done in parts of at most `step`. Yields their sizes."""
        self.stage(text, total)
        for done in range(0, total, step):
            yield min(step, total - done)
            self.update(min(done + step, total))

    def update(self, done: float) -> None:
        now = time.monotonic()
        if not self._enabled or now - self._opened < _PATIENCE or now - self._drawn < _REFRESH:
            return
        self._drawn = now
        if not done:
            self._line.draw(0)
            return
        left = (now - self._stage_start) * max(self._total - done, 0) / done
        minutes, seconds = divmod(round(left), 60)
        self._line.draw(done / max(self._total, 1), f", {minutes}:{seconds:02} left")


class _Line:
    """Where a bar is drawn. While it is open, a thread shows any stage that stays silent."""

    def __init__(self) -> None:
        self.stage, self._drawn_stage, self._unseen = "Working", "", False
        self._live: Any = None
        self._handle: Any = None
        self._lock = threading.Lock()

    def open(self) -> None:
        self._closing = threading.Event()
        self._watcher = threading.Thread(target=self._watch, daemon=True, context=copy_context())
        self._watcher.start()

    def close(self) -> None:
        self._closing.set()
        self._watcher.join()
        if self._live is not None:
            self._live.stop()
        if self._handle is not None:
            self._handle.update({"text/plain": "", "text/html": ""}, raw=True)
        self._live, self._drawn_stage = None, ""

    def _watch(self) -> None:
        while not self._closing.wait(_SILENCE):
            if self.stage != self._drawn_stage:
                self.draw(0)

    def draw(self, share: float, remark: str = "") -> None:
        with self._lock:
            self._drawn_stage = self.stage
            if listener := _listener.get():
                listener(share, self.stage + remark)
            elif not self._unseen:
                self._show(share, self.stage + remark)

    def _show(self, share: float, text: str) -> None:
        from rich.console import Console

        console = self._live.console if self._live else Console(stderr=True)
        if console.is_jupyter:
            # rich would need ipywidgets here.
            from IPython.display import display

            bar = {"text/html": f'<progress value="{share:.3f}"></progress> {html.escape(text)}'}
            if self._handle is None:
                self._handle = display(bar, raw=True, display_id=True)
            self._handle.update(bar, raw=True)
        elif console.is_terminal:
            from rich import progress

            if self._live is None:
                columns = (
                    progress.SpinnerColumn("line"),
                    progress.BarColumn(),
                    progress.TextColumn("{task.description}", markup=False),
                )
                # rich would move what is printed meanwhile from a file or pipe to the terminal.
                self._live = progress.Progress(
                    *columns, console=console, transient=True, redirect_stdout=sys.stdout.isatty()
                )
                self._live.add_task(text, total=1)
                self._live.start()
            self._live.update(self._live.task_ids[0], completed=share, description=text)
        else:
            self._unseen = True
