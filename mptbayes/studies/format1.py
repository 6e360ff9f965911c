"""Recognise the folders of release 0.1.0, which recorded a study as its script spelled it."""

import ast
import dis
import inspect
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import fields, is_dataclass, replace
from typing import Any

from mptbayes.dataset import Data, sample_of
from mptbayes.estimators import meaning
from mptbayes.estimators.codec import untagged
from mptbayes.estimators.estimator import Estimator
from mptbayes.estimators.loading import as_spelled
from mptbayes.estimators.migration import migrate_estimator
from mptbayes.model import Model
from mptbayes.studies.statistics import Custom
from mptbayes.trees.forest import Conditions
from mptbayes.trees.rewriting import with_own_ratios


def estimator(stored: Any, data: Data | None = None) -> Estimator:
    spelled = as_spelled(stored)
    sample = None if data is None else sample_of(data, spelled.model.forest)
    return migrate_estimator(spelled, 1, sample)


def _equations(model: Model) -> Model:
    """Format 1 has the equations that orders and conditions lead to, and not those themselves."""
    return Model(replace(with_own_ratios(model.forest), conditions=Conditions()))


def is_same(stored: Any, today: Any) -> bool:
    """Whether a script gives `today` where it gave `stored`. Newer fields must be at defaults."""
    if isinstance(today, Model):
        earlier = untagged(stored).forest
        return meaning.of_model(earlier) == meaning.of_model(_equations(today).forest)
    if isinstance(today, Estimator):
        today = replace(today, model=_equations(today.model))
        return meaning.of_estimator(as_spelled(stored)) == meaning.of_estimator(today)
    if isinstance(today, Custom):
        return _is_same_statistic(stored, today)
    if is_dataclass(today):
        own = {field.name: getattr(today, field.name) for field in fields(today)}
        own["type"] = type(today).__name__
        return isinstance(stored, dict) and all(is_same(stored[key], own[key]) for key in stored)
    if isinstance(today, list | tuple):
        return len(stored) == len(today) and all(map(is_same, stored, today, strict=True))
    if isinstance(today, Mapping):
        items = stored["items"] if stored.get("type") == "dict" else stored
        return items.keys() == set(map(str, today)) and all(
            is_same(items[str(key)], value) for key, value in today.items()
        )
    return bool(stored == meaning.plain(today))


def _is_same_statistic(stored: Any, statistic: Custom) -> bool:
    """Another Python's bytecode cannot be compared, so there the names and constants must do."""
    today, function = _described(statistic), statistic.function
    if stored == today:
        return True
    if not inspect.isfunction(function) or [stored[0], *stored[2:]] != [today[0], *today[2:]]:
        return False
    code = function.__code__
    # Each minor version of Python numbers the opening instructions differently.
    opening = next(step for step in dis.get_instructions(code) if step.opname == "RESUME")
    same_python = ast.literal_eval(stored[1])[0].startswith(code.co_code[: opening.end_offset])
    return not same_python and _mentioned(stored[1]) <= _mentioned(code)


def _mentioned(value: Any) -> set[str]:
    """The names and constants in code, or in its description."""
    if inspect.iscode(value):
        small = [s.argval for s in dis.get_instructions(value) if s.opname == "LOAD_SMALL_INT"]
        return _mentioned([value.co_names, value.co_consts, small])
    if isinstance(value, slice):
        return _mentioned([value.start, value.stop, value.step])
    if isinstance(value, list | tuple | frozenset):
        return set().union(*map(_mentioned, value))
    if isinstance(value, str):
        with suppress(SyntaxError, ValueError):
            return _mentioned(ast.literal_eval(value))
    return set() if isinstance(value, bytes | None) else {repr(value)}


def _described(statistic: Custom) -> list[str]:
    def content(value: Any) -> str:
        if inspect.iscode(value):
            return repr([value.co_code, value.co_names, list(map(content, value.co_consts))])
        if isinstance(value, set | frozenset):
            return repr(sorted(map(content, value)))
        simple = isinstance(value, str | int | float | tuple | list | dict | None)
        return repr(value) if simple else type(value).__name__

    name, function = statistic.name, statistic.function
    if not inspect.isfunction(function):
        return [name, repr(function)]
    seen = inspect.getclosurevars(function)
    outside = [value for _, value in sorted({**seen.globals, **seen.nonlocals}.items())]
    return [name, *map(content, [function.__code__, function.__defaults__, *outside])]
