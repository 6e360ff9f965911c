"""The category of each row of a long table."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mptbayes.data.identity import combine
from mptbayes.data.matching import ROW_PER_TREE, CategoryNames, UnmatchedError
from mptbayes.errors import MPTError, listing, quote
from mptbayes.formats.table import Table, distinct_labels, is_missing, label

NO_RESPONSE = -1
# What PsychoPy, jsPsych and OpenSesame write when time runs out. "none" can be an answer.
_TIME_OUTS = ("None", "null", "NULL", "undefined", "[]", "timeout")

type Key = tuple[str, ...]


def categories_of_rows(
    table: Table,
    columns: list[int],
    mapping: Mapping[Any, str] | None,
    names: CategoryNames,
    droppable: Collection[str] | None,
) -> NDArray[np.intp]:
    """The last of the `columns` is the response.

    A missing one is an error, unless there are `droppable` codes (perhaps none) beside the usual
    ones: then it is NO_RESPONSE. What the model or the mapping names is never missing.
    """
    coded = [distinct_labels(table.columns[column]) for column in columns]
    combination = combine([codes for codes, _ in coded], len(table))
    first = np.unique(combination, return_index=True)[1]
    keys = [tuple(labels[codes[row]] for codes, labels in coded) for row in first]
    spelled = spell_categories(keys, mapping)
    matches = [names.look_up(name) if name else None for name in spelled]
    found = np.array([match[1] if match else NO_RESPONSE for match in matches], dtype=np.intp)

    for index in np.flatnonzero(found == NO_RESPONSE):
        key, where = keys[index], table.where(first[index], columns[-1])
        unmapped = mapping is None or spelled[index] is None
        if unmapped and (_is_time_out(key[-1]) or key[-1] in (droppable or ())):
            _refuse_lost_labels(key, mapping, names, found, where)
            if droppable is None:
                raise MPTError(
                    f"{where}: the response is missing ({quote(key[-1]) if key[-1] else 'empty'})."
                    " Pass drop_missing=True to leave out such trials, which are then counted in"
                    " the record."
                )
        elif unmapped and "" in key:
            raise MPTError(
                f"{table.where(first[index], columns[key.index('')])}: the stimulus is missing. "
                "Fill it in, or delete the row."
            )
        else:
            problem = (
                f"mapping has no entry for {quote(key)}. Add it."
                if spelled[index] is None
                else f"there is no category {quote(spelled[index])}. Choose from: "
                f"{listing(names.forest.categories)}, or translate with mapping=."
            )
            if (
                mapping is None
                and len(key) == 1
                and any(key[0] == c[1] for c in names.forest.cells)
            ):
                problem += " Several trees have this label: pass stimulus= and response=."
            elif mapping is None and len(key) == 1 and key[0] in names.forest.trees:
                problem += f" {ROW_PER_TREE}"
            # Dropping is no remedy for an unknown stimulus, or a response that counts elsewhere.
            known = [own for own, category in zip(keys, found, strict=True) if category >= 0]
            could_be_code = any(own[:-1] == key[:-1] for own in known) and all(
                own[-1] != key[-1] for own in known
            )
            remedy = f" If it marks a missing response, pass drop_missing=[{quote(key[-1])}]."
            raise UnmatchedError(
                f"{where}: {problem}{remedy * (unmapped and could_be_code)}", np.mean(found >= 0)
            )
    return found[combination]


def _is_time_out(text: str) -> bool:
    return is_missing(text) or text in _TIME_OUTS


def spell_categories(keys: list[Key], mapping: Mapping[Any, str] | None) -> list[str | None]:
    """The category's name for each key, or None where the mapping has no entry."""
    if mapping is None:
        return [":".join(key) for key in keys]
    if not isinstance(mapping, Mapping):
        raise MPTError("mapping must be a dictionary, such as {('old', 'yes'): 'hit'}.")
    exact = {
        tuple(map(label, key if isinstance(key, tuple) else (key,))): label(name)
        for key, name in mapping.items()
    }
    folded = {tuple(map(str.casefold, key)): name for key, name in exact.items()}
    folded = folded if len(folded) == len(exact) else {}
    return [exact.get(key, folded.get(tuple(map(str.casefold, key)))) for key in keys]


def _refuse_lost_labels(
    key: Key, mapping: Mapping[Any, str] | None, names: CategoryNames, found: Any, where: str
) -> None:
    """pandas and R turn a response that is called NA into a missing value."""
    lost = ["NA", "None", "N/A", "null"] if key[-1] == "" else []
    for text, name in zip(
        lost, spell_categories([(*key[:-1], t) for t in lost], mapping), strict=True
    ):
        if name and (match := names.look_up(name)) and match[1] not in found:
            raise MPTError(
                f"{where}: the response is missing, and no trial has the model's response "
                f"{quote(text)}, which pandas and R read as missing. Pass the file itself, or "
                "fill in these cells, or delete these rows if they are time-outs."
            )
