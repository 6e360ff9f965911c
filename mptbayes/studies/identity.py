"""Tell whether a user's statistic, with all that it depends on, is still the same."""

import builtins
import copyreg
import dis
import functools
import hashlib
import sys
import sysconfig
import types
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import fields, is_dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from mptbayes.estimators import meaning
from mptbayes.estimators.estimator import Estimator
from mptbayes.formats.descriptions import Description
from mptbayes.trees.forest import Forest

_LIBRARIES = (Path(sysconfig.get_path("stdlib")), Path(__file__).parents[1])
# What Python notes about a class as it goes.
_BOOKKEEPING = {"__module__", "__doc__", "__firstlineno__", "__slotnames__", "_abc_impl"}


def digest(value: Any) -> str:
    """It follows the user's own code through helpers, constants and objects.

    Installed libraries count by name. It is the same in every process of one Python version.
    """
    return _Walk().digest(value)


def _is_library(file: str | None) -> bool:
    if file is None or file.startswith("<frozen"):
        return True
    path = Path(file)
    installed = {"site-packages", "dist-packages"} & set(path.parts)
    return bool(installed) or any(map(path.is_relative_to, _LIBRARIES))


def _is_users(module: types.ModuleType | None) -> bool:
    """A notebook's module has no file, and one that `exec` stands in for is not listed."""
    if module is None or module.__name__ == "__main__":
        return True
    folders = getattr(module, "__path__", ())
    return not _is_library(getattr(module, "__file__", None) or next(iter(folders), None))


def _instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from _instructions(inner)


class _Walk:
    def __init__(self) -> None:
        # The objects are kept, so that no other takes their id.
        self._seen: dict[int, tuple[Any, str]] = {}

    def digest(self, value: Any) -> str:
        if isinstance(value, str | bytes | int | float | complex | None):
            return repr(value)
        if id(value) not in self._seen:
            self._seen[id(value)] = value, "itself"
            text = repr([type(value).__name__, *map(self.digest, self._parts(value))])
            self._seen[id(value)] = value, hashlib.sha256(text.encode()).hexdigest()
        return self._seen[id(value)][1]

    def _parts(self, value: Any) -> Any:
        match value:
            case Description():
                # Later fields count only if they change the model, so stored studies still resume.
                constraints = value.suppressed_times, value.rtmpt_text
                return [
                    *value[: value._fields.index("suppressed_times")],
                    *filter(None, constraints),
                ]
            case list() | tuple():
                return value
            case set() | frozenset():
                return sorted(map(self.digest, value))
            case Mapping():
                return list(value.items())
            case np.ndarray() | np.generic():
                if value.dtype.hasobject:
                    return [value.tolist()]
                return str(value.dtype), value.shape, hashlib.sha256(value.tobytes()).digest()
            case np.random.RandomState() if value is np.random.mtrand._rand:
                return []  # SciPy's distributions hold this unseeded generator
            case pd.DataFrame() | pd.Series():
                return [pd.DataFrame(value).to_csv(lineterminator="\n")]
            case xr.DataArray():
                coordinates = {name: own.values for name, own in value.coords.items()}
                return value.dims, value.values, sorted(coordinates.items())
            case Forest():
                return value.parameters, meaning.of_model(value)
            case Estimator() if not _is_users(sys.modules.get(type(value).__module__)):
                return value.model.parameters, meaning.of_estimator(value)
            case types.CodeType():
                return value.co_code, value.co_names, value.co_consts, value.co_exceptiontable
            case types.FunctionType():
                return self._function(value)
            case types.MethodType():
                return value.__func__, value.__self__
            case types.ModuleType():
                return _members(value, set(vars(value)))
            case property():
                return [value.fget]
            case functools.cached_property():
                return [value.func]
            case type():
                return self._class(value)
        return self._instance(value)

    def _function(self, function: types.FunctionType) -> Any:
        code, enclosed = function.__code__, []
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # not yet assigned
                enclosed.append(cell.cell_contents)
        if _is_library(code.co_filename):
            # A library's decorator may hold the user's function.
            return function.__module__, code.co_qualname, list(filter(callable, enclosed))
        steps, scope = list(_instructions(code)), function.__globals__
        used = [*enclosed, *(function.__defaults__ or ()), function.__kwdefaults__, vars(function)]
        for step in steps:
            if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                used.append(scope.get(step.argval))
            elif step.opname == "IMPORT_NAME":
                for name in (step.argval, f".{step.argval}"):
                    with suppress(ImportError, TypeError, ValueError):
                        used.append(import_module(name, scope.get("__package__")))
        names = {step.argval for step in steps if isinstance(step.argval, str)}
        return code, *(_members(v, names) if isinstance(v, types.ModuleType) else v for v in used)

    def _class(self, kind: type) -> Any:
        # Classes that `exec` made claim to be builtins.
        made = kind.__module__ == "builtins" and getattr(builtins, kind.__name__, None) is not kind
        if not (made or _is_users(sys.modules.get(kind.__module__))):
            return [kind.__qualname__]
        members = {
            name: member
            for name, member in vars(kind).items()
            if name not in _BOOKKEEPING and (callable(member) or not name.startswith("__"))
        }
        return kind.__bases__, members

    def _instance(self, value: Any) -> Any:
        if hasattr(value, "__wrapped__"):
            return [value.__wrapped__]
        kind = type(value)
        if is_dataclass(value):
            state = {f.name: getattr(value, f.name, None) for f in fields(value)}
            state |= getattr(value, "__dict__", {})
            return kind, _uncached(kind, state)
        try:
            reduce = copyreg.dispatch_table.get(kind)
            parts = reduce(value) if reduce else value.__reduce_ex__(4)
        except Exception:  # such as a lock or an open file, which hold no setting
            return [kind]
        if isinstance(parts, str):
            return [parts]
        return kind, *(
            list(part)
            if isinstance(part, Iterator)
            else _uncached(kind, part)
            if isinstance(part, dict)
            else part
            for part in parts
        )


def _uncached(kind: type, state: dict[Any, Any]) -> dict[Any, Any]:
    return {
        name: item
        for name, item in state.items()
        if not isinstance(getattr(kind, str(name), None), functools.cached_property)
    }


def _members(module: types.ModuleType, names: set[str]) -> Any:
    """What code that mentions these names can reach in a module."""
    if not _is_users(module):
        return [module.__name__]
    return [
        (name, _members(item, names - {name}) if isinstance(item, types.ModuleType) else item)
        for name, item in sorted(vars(module).items())
        if name in names and not name.startswith("__")
    ]
