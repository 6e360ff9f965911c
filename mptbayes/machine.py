"""What this computer offers."""

import functools
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

_MOST_THREADS = 4


def process_cores() -> int:
    """The cores that this process may use, under its CPU affinity and its container's quota."""
    from joblib import cpu_count

    return min(os.process_cpu_count() or 1, int(cpu_count()))


def threaded[T](function: Callable[..., T], items: Iterable[Any], *more: Any) -> Iterator[T]:
    """Like `map`, for work in NumPy or compiled code, which release Python's lock."""
    if len(items := list(items)) < 2:
        yield from map(function, items, *more, strict=False)
        return
    with one_blas_thread(), ThreadPoolExecutor(min(_MOST_THREADS, process_cores())) as pool:
        yield from pool.map(function, items, *more)


def one_blas_thread() -> Any:
    """A context for many small products, beside which BLAS's idle threads only take up cores."""
    return _thread_pools().limit(limits=1, user_api="blas")


@functools.cache
def _thread_pools() -> Any:
    import scipy.optimize  # noqa: F401  (its BLAS must be loaded to be found)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
