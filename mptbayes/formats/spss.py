"""SPSS files."""

import io
from typing import Any

import pandas as pd

from mptbayes import limits
from mptbayes.formats.files import FilePath, read_bytes, refusing_damage
from mptbayes.formats.frames import from_frame
from mptbayes.formats.grid import Sought
from mptbayes.formats.table import Table
from mptbayes.progress import Progress

# The library holds each text of a call on its own, and cannot be interrupted.
_ROWS_AT_ONCE = 500_000


def _read_frame(content: bytes) -> tuple[pd.DataFrame, Any]:
    import pyreadstat

    parts = list[pd.DataFrame]()
    with Progress() as progress:
        progress.stage("Reading the file", len(content))
        while not parts or len(parts[-1]) == _ROWS_AT_ONCE:
            stream, done = io.BytesIO(content), len(parts) * _ROWS_AT_ONCE
            part, details = pyreadstat.read_sav(stream, row_offset=done, row_limit=_ROWS_AT_ONCE)
            parts.append(part)
            progress.update(stream.tell())
    return pd.concat([part for part in parts if len(part)] or parts, ignore_index=True), details


def read_spss(path: FilePath, sought: Sought) -> Table:
    """A labelled scale keeps its numbers, and any other labelled variable becomes its labels.

    Where either could be wanted, the other form follows as `name_label` or `name_code`.
    """
    with refusing_damage(f"{path} is not an SPSS file, or it is damaged. Save it again."):
        frame, details = _read_frame(read_bytes(path, limits.DATA_BYTES))
    other_forms = {}
    for name, labels in details.variable_value_labels.items():
        codes, measure = frame[name], details.variable_measure.get(name)
        # Labels for only some values, such as 0 = "never" on a count, are notes and no factor.
        if not codes.dropna().isin(list(labels)).all():
            continue
        # SPSS calls any number a scale until it is told otherwise, two groups and responses too.
        if measure == "scale" and len(labels) > 2 and not sought.is_expected(name):
            other_forms[f"{name}_label"] = codes.map(labels)
            continue
        frame[name] = codes.map(labels)
        if measure == "ordinal" or len(labels) > 2:
            other_forms[f"{name}_code"] = codes
    if sought.columns is None:
        frame = frame.assign(
            **{name: form for name, form in other_forms.items() if name not in frame}
        )
    return from_frame(frame, str(path))
