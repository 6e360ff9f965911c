"""Choose the reader for a table."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from mptbayes import limits
from mptbayes.errors import MPTError, one_of
from mptbayes.formats.delimited import read_delimited
from mptbayes.formats.files import FilePath, as_path, read_text
from mptbayes.formats.frames import from_frame, from_values
from mptbayes.formats.grid import Sought
from mptbayes.formats.mdt import read_mdt, table_of_blocks
from mptbayes.formats.multitree import read_project
from mptbayes.formats.r_data import read_r_data
from mptbayes.formats.spss import read_spss
from mptbayes.formats.table import Table
from mptbayes.formats.workbooks import read_workbook

type TableSource = (
    FilePath | pd.DataFrame | pd.Series | np.ndarray | Sequence[Any] | Mapping[Any, Any]
)


def load_table(source: TableSource, sought: Sought) -> Table:
    one_of("hidden_rows", sought.hidden_rows, None, "keep", "drop")
    if isinstance(source, pd.DataFrame):
        return from_frame(source)
    if not isinstance(source, str) and isinstance(
        source, pd.Series | np.ndarray | Sequence | Mapping
    ):
        return from_values(source, sought)
    suffix = as_path(source).suffix.lower()
    if sought.columns is not None and suffix in (".mdt", ".mpt"):
        raise MPTError(f"{source} labels its own categories. Leave columns= out.")
    match suffix:
        case ".xlsx" | ".xlsm":
            return read_workbook(source, sought)
        case ".sav" | ".zsav":
            return read_spss(source, sought)
        case ".rda" | ".rdata" | ".rds":
            return read_r_data(source, sought)
        case ".mdt":
            text = read_text(source, limits.MDT_BYTES, "Give the counts as CSV.")
            return read_mdt(text, str(source), sought)
        case ".mpt":
            data_sets = read_project(source).data_sets
            blocks = [list(enumerate(lines, start=1)) for lines in data_sets if lines]
            return table_of_blocks(blocks, f"{source}, data", sought)
        case ".xls" | ".ods" | ".numbers":
            raise MPTError(f"{source}: {suffix} files cannot be read. Save it as .xlsx or CSV.")
    return read_delimited(read_text(source, limits.DATA_BYTES), str(source), sought)
