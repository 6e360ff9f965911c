"""R's .rda, .RData and .rds files. They are read as plain data, and nothing in them is run."""

import bz2
import gzip
import io
import lzma
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from mptbayes import limits
from mptbayes.formats.files import FilePath, read_bytes, refusing_damage
from mptbayes.formats.frames import from_frame, unnamed
from mptbayes.formats.grid import Sought, choose_table
from mptbayes.formats.table import Table, label

_PACKERS: dict[bytes, Any] = {b"\x1f\x8b": gzip, b"BZ": bz2, b"\xfd7": lzma}
# The flags that R writes before each text in ASCII, and in UTF-8.
_TEXT_FLAGS = (b"\x00\x04\x00\x09", b"\x00\x00\x80\x09")


def read_r_data(path: FilePath, sought: Sought) -> Table:
    frames = _read_frames(path)
    scores = {
        name: (
            frame.shape[1] >= len(sought.columns or ()),
            sum(sought.is_expected(label(column)) for column in frame.columns),
            len(frame) > 1,
        )
        for name, frame in frames.items()
    }
    name = choose_table(scores, sought, "table", str(path))
    return from_frame(frames[name], f"{path}, table {name!r}" if name else str(path))


def _read_frames(path: FilePath) -> dict[str, pd.DataFrame]:
    from rdata import conversion, parser

    content = read_bytes(path, limits.DATA_BYTES)
    constructors = {**conversion.DEFAULT_CLASS_MAP, "data.frame": _data_frame}
    with refusing_damage(
        f"{path} is not an R data file, or it is damaged or holds an object that cannot be "
        "read. Save it again in R, the table alone, with saveRDS() or write.csv()."
    ):
        # The library would unpack without a limit.
        if packer := _PACKERS.get(content[:2]):
            content = packer.open(io.BytesIO(content)).read(limits.DATA_BYTES + 1)
            limits.enforce(len(content), limits.DATA_BYTES, "bytes when unpacked", str(path))
        texts = sum(map(content.count, _TEXT_FLAGS))
        remedy = "In R, make factors of the text columns, or use write.csv()."
        limits.enforce(texts, limits.TEXTS_IN_R_FILE, "cells of text", str(path), remedy)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about classes such as tibble, read as data frames
            parsed = parser.parse_data(content)
            encoding = parsed.extra.encoding or "utf-8"
            return dict(
                _frames("", conversion.convert(parsed, constructors, default_encoding=encoding))
            )


def _data_frame(columns: Mapping[str, Any], attributes: Mapping[str, Any]) -> pd.DataFrame:
    """As write.csv lays it out: a matrix `y` inside the frame becomes the columns y.1, y.2, ..."""
    from rdata.conversion import dataframe_constructor

    flat: list[tuple[str, Any]] = []
    # Going by the names keeps a repeated one repeated, so that it is refused if it is used.
    for name in attributes.get("names", ()):
        values = columns[name]
        if isinstance(values, list | dict):
            continue
        if np.ndim(values) < 2:
            flat.append((name, values.to_numpy() if hasattr(values, "dims") else values))
        elif np.shape(values)[1] == 1:  # as scale() returns
            flat.append((name, _as_frame(values).iloc[:, 0].to_numpy()))
        else:
            for position, (inner, part) in enumerate(_as_frame(values).items(), start=1):
                flat.append((f"{name}.{inner or position}", part.to_numpy()))
    numbered = {str(position): values for position, (_, values) in enumerate(flat)}
    return dataframe_constructor(numbered, attributes).set_axis([name for name, _ in flat], axis=1)


def _frames(name: str, value: Any) -> Iterator[tuple[str, pd.DataFrame]]:
    """The data frames, and the matrices and vectors of numbers, also inside named lists."""
    if isinstance(value, dict):
        for inner, item in value.items():
            yield from _frames(f"{name}${inner}" if name else str(inner), item)
    elif isinstance(value, pd.DataFrame) or (
        getattr(value, "ndim", 0) in (1, 2) and value.dtype.kind in "iuf" and value.size > 1
    ):
        yield name, _as_frame(value)


def _as_frame(value: Any) -> pd.DataFrame:
    if isinstance(value, pd.DataFrame):
        return value
    if not hasattr(value, "dims"):
        return unnamed(pd.DataFrame(np.ma.atleast_2d(value)))
    frame = pd.DataFrame(np.atleast_2d(value.to_numpy()))
    *rows, columns = (value.indexes.get(dimension) for dimension in value.dims)
    if rows and rows[0] is not None:
        frame.index = rows[0].rename(None) if rows[0].name == "dim_0" else rows[0]
    return unnamed(frame) if columns is None else frame.set_axis(columns, axis=1)
