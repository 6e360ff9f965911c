"""Read saved fits and estimators, of this release or an earlier one."""

import io
import json
from dataclasses import replace
from typing import Any

import xarray as xr

from mptbayes.data.outcomes import with_outcomes
from mptbayes.dataset import Data, as_fitted
from mptbayes.errors import MPTError, quote
from mptbayes.estimators.codec import JSON_FORMAT, StoredSample, built
from mptbayes.estimators.estimator import Estimator
from mptbayes.estimators.registry import estimator_named
from mptbayes.estimators.storage import FORMAT_VERSION, TRIAL_VARIABLES
from mptbayes.formats.files import FilePath, as_path, refusing_damage
from mptbayes.progress import lasting


def as_spelled(stored: dict[str, Any]) -> Estimator:
    """The estimator with these options today, whatever they meant when they were stored."""
    options = {name: value for name, value in stored.items() if name not in ("type", "format")}
    return built(estimator_named(stored["type"]), options)


def estimator_from_json(text: str) -> Estimator:
    """The estimator that `estimator.to_json()` wrote.

    Example:
    >>> mpt.estimator_from_json(fit.estimator.to_json())
    """
    try:
        stored = json.loads(text)
        if (version := stored.get("format", 1)) > JSON_FORMAT:
            raise MPTError(f"This estimator has format {version}. Upgrade mptbayes to read it.")
        estimator = as_spelled(stored)
    except MPTError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise MPTError(
            f"This is not the JSON of an estimator ({error!r}). Use to_json()'s text unchanged."
        ) from error
    if version < JSON_FORMAT:
        from mptbayes.estimators.migration import migrate_estimator

        return migrate_estimator(estimator, version)
    return estimator


@lasting
def load_fit(path: FilePath) -> Any:
    """Read a fit that `fit.save` wrote. It is of the class that its estimator's `fit` returns.

    Example:
    >>> fit.save("fit.nc")
    >>> mpt.load_fit("fit.nc").summary()
    """
    try:
        # Python reads it: HDF5 would want a lock, and reports the system's errors as damage.
        content = as_path(path).read_bytes()
    except FileNotFoundError, IsADirectoryError:
        raise MPTError(
            f"There is no file {quote(path, 300)}. Check the path and the working directory."
        ) from None
    except OSError as error:
        raise MPTError(
            f"Cannot read {quote(path, 300)}: {error.strerror}. Close any program that has it open,"
            " and check its permissions."
        ) from None
    with refusing_damage(
        f"{path} is not a fit saved by mptbayes, or it is damaged or cut short. Copy it again "
        "from its source, or fit the model again."
    ):
        with xr.open_datatree(io.BytesIO(content), engine="h5netcdf") as tree:
            header = tree.attrs
            if (version := header["mptbayes_format"]) > FORMAT_VERSION:
                raise MPTError(
                    f"{path} has format {version}, and this release reads up to {FORMAT_VERSION}."
                    " Upgrade mptbayes."
                )
            groups = {str(name): node.to_dataset().load() for name, node in tree.children.items()}
        estimator = as_spelled(json.loads(header["estimator"]))
        counts = groups["observed_data"]["counts"].to_numpy()
        sample = StoredSample(**json.loads(header["data"])).sample(estimator.model.forest, counts)
        if trials := groups.get("trials"):
            sample = with_outcomes(sample, *(trials[n].to_numpy() for n in TRIAL_VARIABLES))
        if version < FORMAT_VERSION:
            from mptbayes.estimators.migration import migrate_estimator

            estimator = migrate_estimator(estimator, version, sample)
        fit = estimator._restored(groups, Data(as_fitted(sample)), int(header["seed"]))
        versions = json.loads(header["versions"])
        if version == 2:
            versions["mptbayes"] = "0.2.0"  # the only release with this format, which wrote 0.1.0
        return replace(fit, versions=versions)
