"""Compile with numba once per installation."""

import functools
import hashlib
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

import llvmlite
import numba
import numpy as np
from numba.core.caching import CompileResultCacheImpl, NullCache
from numba.core.ccallback import CFunc
from numba.core.serialize import dumps
from numba.extending import overload

from mptbayes.errors import MPTError
from mptbayes.formats.files import replacing
from mptbayes.kernel.lanes import lanes_of
from mptbayes.kernel.pipeline import Pipeline

_PACKAGE = Path(__file__).parent.parent


@functools.cache
def _source_digest(folder: Path) -> str:
    """Compiled code may use its own folder, the kernel, and the compiled forms of a tree."""
    sources = {
        *folder.glob("*.py"),
        *_PACKAGE.glob("kernel/*.py"),
        _PACKAGE / "trees/program.py",
        _PACKAGE / "trees/sparsity.py",
        _PACKAGE / "trees/steps.py",
    }
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(sources))).hexdigest()


def source_version() -> int:
    """A number that changes with the kernel's source, for PyTensor's cache."""
    return int(_source_digest(_PACKAGE / "kernel")[:12], 16)


@functools.cache
def _say_once(text: str) -> None:
    print(text, file=sys.stderr)


class _Cache(NullCache):
    """Machine code on disk. Whatever goes wrong with it costs one compilation and no more.

    numba's own cache misses changes to functions in other files, and its index can point to code
    for an older source or another CPU. Here each file is named for all that its code depends on,
    and starts with a checksum of that name and the code.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._source = _source_digest(Path(function.__code__.co_filename).parent)[:12]

    @functools.cached_property
    def _store(self) -> Any:
        """It raises if numba finds no folder to write to."""
        return CompileResultCacheImpl(self._function)

    def _path(self, signature: Any, codegen: Any) -> Path:
        versions = sys.version_info, numba.__version__, llvmlite.__version__, np.__version__
        key = repr((self._function.__module__, signature, codegen.magic_tuple(), versions))
        variant = hashlib.sha256(key.encode()).hexdigest()[:16]
        folder = Path(self._store.locator.get_cache_path())
        return folder / f"{self._function.__name__}-{self._source}-{variant}.nbc"

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        with suppress(Exception):
            path = self._path(signature, context.codegen())
            content = path.read_bytes()
            if content == _sealed(path, code := content[hashlib.sha256().digest_size :]):
                return self._store.rebuild(context, pickle.loads(code))
        _say_once("mptbayes is compiling its kernel. This happens once after installing.")
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        try:
            path = self._path(signature, compiled.codegen)
            if self._store.check_cachable(compiled):
                with replacing(path) as draft:
                    draft.write_bytes(_sealed(path, dumps(self._store.reduce(compiled))))
        except MPTError, OSError, RuntimeError:
            _say_once(
                "mptbayes cannot store its kernel, and will compile it again next time. To avoid "
                "that, set NUMBA_CACHE_DIR to a folder that is writable and has room."
            )
            return
        with suppress(OSError):
            for other in path.parent.glob(f"{self._function.__name__}-*.nbc"):
                if self._source not in other.name:
                    other.unlink()


def _sealed(path: Path, code: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + code).digest() + code


_INNER = {
    "error_model": "numpy",
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
    "_nrt": False,
    "pipeline_class": Pipeline,
}


def _once_for_each_type(dispatcher: Any) -> Any:
    """numba would compile again for each constant that a caller passes."""
    template = dispatcher.get_call_template
    dispatcher.get_call_template = lambda given, named: template(
        tuple(map(numba.types.unliteral, given)), named
    )
    return dispatcher


def inner[F: Callable[..., Any]](function: F) -> F:
    """Compile a function that only compiled code calls. It must not allocate arrays."""
    return cast(F, _once_for_each_type(numba.njit(**_INNER)(function)))


def inlined[F: Callable[..., Any]](function: F) -> F:
    """Like `inner`, for a small function whose call would cost as much as its work."""
    return cast(F, _once_for_each_type(numba.njit(forceinline=True, **_INNER)(function)))


def exact_only[F: Callable[..., None]](function: F) -> F:
    """Like `inner`. It does nothing, and is not compiled, if its lanes have single precision."""

    def stand_in(*arguments: Any) -> None:
        pass

    @overload(stand_in, jit_options=_INNER, strict=False)
    def chosen(*arguments: Any) -> Any:
        return function if lanes_of(*arguments).exact else lambda *arguments: None

    return cast(F, stand_in)


def merged[F: Callable[..., Any]](function: F) -> F:
    """Like `inner`, for a step near the top that is called once.

    Each compiled function is optimised anew with all that it calls, so this shortens the first run.
    """
    return cast(F, numba.njit(inline="always", **_INNER)(function))


def entry[F: Callable[..., Any]](function: F) -> F:
    """Compile a function that Python calls, and keep the machine code on disk.

    It should fill arrays and return none: numba turns Ctrl-C into a SystemError while it wraps one.
    """
    dispatcher = numba.njit(
        error_model="numpy", nogil=True, no_cfunc_wrapper=True, pipeline_class=Pipeline
    )(function)
    dispatcher._cache = _Cache(function)
    return cast(F, dispatcher)


def callback(function: Callable[..., Any], signature: Any) -> Any:
    """Compile a C callback now, or load it from disk."""
    options = {"error_model": "numpy"}
    compiled: Any = CFunc(function, (signature.args, signature.return_type), {}, options, Pipeline)
    compiled._cache = _Cache(function)
    compiled.compile()
    return compiled
