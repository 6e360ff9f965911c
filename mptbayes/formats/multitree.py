"""multiTree's .mpt projects. They are serialised Java objects, read here as plain data."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from mptbayes import limits
from mptbayes.errors import MPTError, quote
from mptbayes.formats.eqn import parse_eqn
from mptbayes.formats.files import FilePath, read_bytes, refusing_damage
from mptbayes.trees.equations import is_name, parse_equation
from mptbayes.trees.forest import Forest
from mptbayes.trees.restrictions import Rule, restrict

_FREE, _CONSTANT, _FIRST_EQUALITY = 0, 1, 3


class Project(NamedTuple):
    equations: list[str]
    data_sets: list[list[str]]
    constraints: list[tuple[str, int, float]]
    log: str


def read_project(path: FilePath) -> Project:
    from javaobj import v3 as java

    content = read_bytes(path, limits.PROJECT_BYTES)
    with refusing_damage(
        f"{path} is not a multiTree project, or it is damaged. Save it again in multiTree, "
        "or export its equations (.eqn) and data (.mdt)."
    ):
        saved = java.loads(content, max_array_size=limits.PROJECT_BYTES, max_depth=100)
        labels = _strings(saved.paramLabels)
        codes, values = map(int, saved.paramConstraints), map(float, saved.paramValues)
        return Project(
            _strings(saved.equations),
            [_strings(data_set) for data_set in _items(saved.data)],
            list(zip(labels, codes, values, strict=True)),
            str(saved.output),
        )


def _items(vector: Any) -> list[Any]:
    return [] if vector is None else list(vector.elementData)[: vector.elementCount]


def _strings(vector: Any) -> list[str]:
    return [item.value for item in _items(vector)]


def project_model(
    path: FilePath, further: Sequence[Rule] = (), saved_constraints: bool = True
) -> Forest:
    """The project's equations under its saved constraints unless `saved_constraints` is False."""
    project, where = read_project(path), f"{path}, constraints"
    limits.enforce(len(project.constraints), 2 * limits.PARAMETERS, "parameters", where)
    labels = [label for label, _, _ in project.constraints]
    rules = []
    for index, (label, code, value) in enumerate(project.constraints):
        others = labels[:index] + labels[index + 1 :]
        if not is_name(label):
            # multiTree takes a number such as 1/4 for a parameter, which the user then fixes.
            written = sum(product.weight for product in parse_equation(label, where))
            if code != _CONSTANT or not math.isclose(value, written, abs_tol=1e-5):
                raise MPTError(
                    f"{where}: multiTree treats {quote(label)} as a parameter, and it is not "
                    f"fixed at {written:g}. Fix it at that value, or give it a name."
                )
        elif not saved_constraints:
            continue
        elif code == _CONSTANT:
            rules.append(Rule(f"{label} = {value!r}", where))
        elif 0 <= code - _FIRST_EQUALITY < len(others):
            rules.append(Rule(f"{others[code - _FIRST_EQUALITY]} = {label}", where))
        elif code != _FREE:
            raise MPTError(
                f"{where}: {quote(label)} has a kind of constraint (code {code}) that cannot be "
                "read. Export the equations as .eqn and write the restrictions out."
            )
    return parse_eqn(
        "\n".join(project.equations),
        f"{path}, equations",
        lambda forest: restrict(restrict(forest, rules), further),
    )
