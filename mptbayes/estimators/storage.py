"""A fit's file: netCDF, with the estimator and the data's other columns as JSON in its header."""

import io
import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import PureWindowsPath
from typing import Any

import xarray as xr

from mptbayes.data.identity import Names, as_names
from mptbayes.data.outcomes import timed_trials
from mptbayes.data.sample import Sample
from mptbayes.errors import MPTError
from mptbayes.estimators.codec import StoredSample

FORMAT_VERSION = 3
TRIAL_VARIABLES = ("row", "category", "outcome")


def for_sharing(sample: Sample, used: list[str], columns: Names | bool) -> Sample:
    """People upload fits, and their tables and paths hold names and free text."""
    sample = replace(sample, source=PureWindowsPath(sample.source).name)
    if not sample.forest.definitions.distributions:
        sample = replace(sample, outcome=None)
    if columns is True:
        return sample
    kept = {sample.column(name).name for name in as_names(columns or ())}
    for name in [*used, *as_names(sample.item), *sample.id_columns, *sample.within]:
        with suppress(MPTError):  # a formula's `participant` and `item` need not be columns
            kept.add(sample.column(name).name)
    return replace(sample, others=sample.others[[name for name in sample.others if name in kept]])


def as_netcdf(header: Mapping[str, str], sample: Sample, groups: dict[str, xr.Dataset]) -> bytes:
    """Built in memory, because HDF5 crashes the interpreter after a failed write."""
    data = json.dumps(StoredSample.of(sample).model_dump())
    root = xr.Dataset(attrs={"mptbayes_format": FORMAT_VERSION, **header, "data": data})
    observed = xr.Dataset(
        {"counts": (("row", "category"), sample.counts)},
        {"category": list(sample.forest.categories)},
    )
    if sample.outcome:
        trials, _, values = timed_trials(sample, "This fit")
        columns = zip(TRIAL_VARIABLES, (trials.row, trials.category, values), strict=True)
        groups = groups | {"trials": xr.Dataset({name: ("trial", own) for name, own in columns})}
    tree = xr.DataTree.from_dict({"/": root, "observed_data": observed, **groups})
    # Checksums turn a damaged file into an error, where it would give other numbers.
    encoding = {
        node.path: {
            name: {"fletcher32": True}
            for name, values in node.data_vars.items()
            if values.size and values.ndim
        }
        for node in tree.descendants
    }
    content: Any = io.BytesIO()
    tree.to_netcdf(content, engine="h5netcdf", encoding=encoding)
    return content.getvalue()
