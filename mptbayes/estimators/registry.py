"""The estimators: the classes that the package exports from this folder, and no others."""

import ast
from dataclasses import fields
from importlib import resources
from typing import Any

import mptbayes
from mptbayes.errors import unknown
from mptbayes.estimators.estimator import Estimator

# Read and not imported, so that an estimator loads only when it is asked for.
NAMES = [
    export.name
    for line in ast.parse((resources.files(mptbayes) / "__init__.pyi").read_bytes()).body
    if isinstance(line, ast.ImportFrom) and str(line.module).startswith("estimators.")
    for export in line.names
    if export.name[0].isupper()
]


def estimator_named(name: str) -> type[Estimator]:
    if name not in NAMES:
        raise unknown("estimator", name, NAMES)
    return getattr(mptbayes, name)


def estimators() -> list[type[Estimator]]:
    return list(map(estimator_named, NAMES))


def estimator_of_family(family: str) -> type[Estimator] | None:
    # The likeliest names come first, since each wrong one takes up to a second to load.
    names = sorted(NAMES, key=lambda name: name[0].lower() == family[:1])[::-1]
    kinds = map(estimator_named, names)
    return next((kind for kind in kinds if kind._listing.family == family), None)


def as_kind(estimator: Estimator, name: str) -> Any:
    """The named estimator with those of this one's choices that it has, such as the groups."""
    if isinstance(estimator, kind := estimator_named(name)):
        return estimator
    known = {field.name for field in fields(kind)} - {"errors", "pooling"}
    return kind(
        estimator.model, **{n: own for n, own in estimator._choices().items() if n in known}
    )
