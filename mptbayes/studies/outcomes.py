"""The tidy table of a study, and its summary with Monte Carlo errors."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd

KEYS = ["condition", "estimator", "statistic", "group", "parameter"]
VALUES = ["true", "estimate", "se", "lower", "upper", "p", "significant"]
COLUMNS = ["condition", "replication", *KEYS[1:], *VALUES, "status", "message"]
OK, NOT_CONVERGED, FAILED = "ok", "not converged", "failed"
_TEXT = [*KEYS[1:], "status", "message"]
_ROWS_AT_ONCE = 300_000


def tidy(columns: Any) -> pd.DataFrame:
    """Every column in its place and type, whatever a statistic left out."""
    table = pd.DataFrame(columns).reindex(columns=COLUMNS)
    table[_TEXT] = table[_TEXT].astype(object).fillna("")
    return table.astype(
        {"condition": "int32", "replication": "int32"}
        | dict.fromkeys(VALUES, float)
        | dict.fromkeys(_TEXT, "str")
    )


def in_batches(parts: Iterable[pd.DataFrame]) -> Iterator[pd.DataFrame]:
    """Whole conditions at a time, so that a large study never has to fit in memory."""
    batch, rows = list[pd.DataFrame](), 0
    for part in parts:
        if rows > _ROWS_AT_ONCE and part["condition"].iloc[0] != batch[-1]["condition"].iloc[0]:
            yield pd.concat(batch, ignore_index=True)
            batch, rows = [], 0
        batch.append(part)
        rows += len(part)
    yield pd.concat(batch, ignore_index=True)


def summarise(table: pd.DataFrame, include_unconverged: bool) -> pd.DataFrame:
    """Each measure with its Monte Carlo SE, as in Morris, White and Crowther (2019).

    `failed` counts fits, and `raised` the errors of the row's own statistic.
    """
    used = (table["status"] == OK) | (include_unconverged & (table["status"] == NOT_CONVERGED))
    failed, named = table["status"] == FAILED, table["statistic"] != ""
    values = table[VALUES].where(used)
    error, width = values["estimate"] - values["true"], values["upper"] - values["lower"]
    covered = (values["lower"] <= values["true"]) & (values["true"] <= values["upper"])
    measures = values.assign(
        true=table["true"],
        bias=error,
        squared=error**2,
        coverage=covered.astype(float).where((width + values["true"]).notna()),
        width=width,
        power=values["significant"],
        not_converged=table["status"] == NOT_CONVERGED,
        raised=failed & named,
        not_identified=values["true"].notna() & values["estimate"].isna(),
    )
    groups = measures.groupby([table[key] for key in KEYS], sort=False)
    mean, spread, count = groups.mean(), groups.std(), groups.count()
    mcse = spread / np.sqrt(count)
    summary = pd.DataFrame(
        {
            "true": mean["true"],
            "mean": mean["estimate"],
            "sd": spread["estimate"],
            "mean_se": mean["se"],
        }
    )
    summary[["q025", "q975"]] = (
        groups["estimate"].quantile(np.array([0.025, 0.975])).unstack().reindex(mean.index)
    )
    summary["bias"], summary["bias_mcse"] = mean["bias"], mcse["bias"]
    summary["rmse"] = np.sqrt(mean["squared"])
    summary["rmse_mcse"] = mcse["squared"] / (2 * summary["rmse"])
    for name in ("coverage", "width", "power"):
        summary[name], summary[f"{name}_mcse"] = mean[name], mcse[name]
    summary["used"] = count["estimate"]
    for name in ("not_identified", "not_converged", "raised"):
        summary[name] = groups[name].sum()

    # A failed fit has one blank row, which counts against all of its estimator's statistics.
    lost = (failed & ~named).groupby([table[key] for key in KEYS[:2]]).sum().rename("failed")
    summary = summary.reset_index().join(lost, on=KEYS[:2])
    return summary[
        (summary["statistic"] != "")
        | (summary.groupby(KEYS[:2])["statistic"].transform("size") == 1)
    ]
