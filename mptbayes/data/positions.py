"""`columns=`: name a table's columns by their position."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from mptbayes.data.header_evidence import match_header, match_trees
from mptbayes.data.identity import is_id_name
from mptbayes.data.matching import CategoryNames, UnmatchedError, suggest_columns
from mptbayes.errors import MPTError, listing, quote
from mptbayes.formats.eqn import sorted_categories
from mptbayes.formats.table import Table, is_number, label
from mptbayes.trees.forest import Forest


def column_names(columns: Iterable[str] | None, forest: Forest) -> list[str] | None:
    if columns is None:
        return None
    if isinstance(columns, Iterable) and not isinstance(columns, str | Mapping | set):
        return [label(name) for name in columns]
    match str(columns).casefold():
        case "sorted" | "mptinr":
            return sorted_categories(forest)
        case "model":
            return list(forest.categories)
    raise MPTError(
        "columns must be a list of names, 'model' for the model's order, or 'sorted' for MPTinR's,"
        f" not {quote(columns)}."
    )


def renamed(
    table: Table,
    given: list[str],
    known: CategoryNames,
    reserved: Sequence[str],
    overrule: bool,
    irregular_order: str = "",
) -> Table:
    """Names for the categories alone go to the columns that can hold counts.

    Unless it is overruled, a header that contradicts the names is an error. `irregular_order`
    describes an order that the caller did not spell out, and which the header must confirm.
    """
    places = _places(table, given, known, {name.casefold() for name in reserved})
    names, header = list(table.names), [table.names[index] for index in places]
    assigned = [match[1] if (match := known.look_up(name)) else None for name in given]
    evident = _infer_categories(header, known)
    for index, name in zip(places, given, strict=True):
        names[index] = name
    conflict = None if overrule else _find_conflict(header, assigned, evident, known.forest)
    if conflict is not None:
        raise MPTError(
            f"{table.source}: columns= would read the column {quote(header[conflict])} as the"
            f" category {quote(given[conflict])}. {_advise_on_header(table, known)} If the header"
            " is wrong, pass header=True as well."
        )
    if irregular_order and evident != assigned:
        raise MPTError(
            f"{table.source}: columns='model' is unsafe for this model, because {irregular_order}."
            " List the categories in the order of your table. The model's order is"
            f" columns=[{listing(given, len(given))}]."
        )
    return replace(table, names=names)


def _infer_categories(header: list[str], known: CategoryNames) -> list[int | None]:
    """Return the index of the category that each name shows, or None."""
    similar: dict[int, int] = {}
    for match in match_header(header, known.forest)[:1]:
        similar = match.categories
    exact = [None if is_number(name) else known.look_up(name) for name in header]
    return [found[1] if found else similar.get(column) for column, found in enumerate(exact)]


def _find_conflict(
    header: list[str], assigned: list[int | None], evident: list[int | None], forest: Forest
) -> int | None:
    """Return the index of the first name that contradicts its assigned category."""
    categories = {column: index for column, index in enumerate(assigned) if index is not None}
    trees = match_trees([header[column] for column in categories], forest)
    for position, (column, index) in enumerate(categories.items()):
        if evident[column] is not None:
            if evident[column] != index:
                return column
        elif is_id_name(header[column]) or (trees and trees[position] != forest.cells[index][0]):
            return column
    return None


def _advise_on_header(table: Table, known: CategoryNames) -> str:
    suggested = suggest_columns(table, known.forest)
    if suggested and sum(map(known.knows, table.names)) < len(known.forest.categories):
        return f"To follow the header, pass columns=[{listing(suggested, len(suggested))}]."
    return "Leave columns= out to match by name, or list the names in the table's order."


def describe_assignment(
    header: Sequence[str], count_columns: Sequence[int], forest: Forest
) -> tuple[tuple[str, str], ...]:
    """Return (column, category) in the table's order. A column without a name has its number."""
    return tuple(
        (quote(header[column]) if header[column] else f"column {column + 1}", category)
        for column, category in sorted(zip(count_columns, forest.categories, strict=True))
    )


def _places(table: Table, given: list[str], known: CategoryNames, reserved: set[str]) -> list[int]:
    width = len(table.names)
    for start in (table.row_labels, 0):
        if len(given) == width - start:
            return list(range(start, width))
    problem = f"{table.source} has {width} columns, but columns= names {len(given)}."
    if len(given) > width or not all(map(known.knows, given)):
        raise UnmatchedError(f"{problem} Give one name for each.", 0)
    numeric = [
        column
        for column, name in enumerate(table.names)
        if column >= table.row_labels
        and name.casefold() not in reserved
        and not is_id_name(name)
        and not np.isnan(table.numbers(column)).all()
    ]
    if len(numeric) == len(given):
        return numeric
    if suggest_columns(table, known.forest):
        raise UnmatchedError(f"{problem} {_advise_on_header(table, known)}", 0.5)
    leading = [
        name or f"column_{column + 1}" for column, name in enumerate(table.names[: -len(given)])
    ]
    raise UnmatchedError(
        f"{problem} Give one name for each. If the counts are the last {len(given)}, that is "
        f"columns=[{listing(leading + given, width)}].",
        0.5,
    )
