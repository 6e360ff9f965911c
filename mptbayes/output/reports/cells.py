"""A table's cells as text, with numbers in APA style."""

from numbers import Integral, Real
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from mptbayes.display import ESTIMATES, decimals, errors_of
from mptbayes.errors import MPTError
from mptbayes.output.reports.phrases import without_zero

# APA drops the zero before the point where a quantity cannot exceed 1.
BOUNDED = ("theta_median", "theta_mean", "theta_sd", "rho", "slope_std")
_SHARES = ("prob_positive", "probability", "power", "coverage", "reliability", "weight")
_TESTED = (*ESTIMATES, "statistic", "df", "observed", "difference")

type Digits = int | Literal["auto"] | None


class Number(str):
    """A cell that needs no escaping, and its unrounded value."""

    value: float

    def __new__(cls, text: object, value: float) -> Self:
        cell = super().__new__(cls, text)
        cell.value = value
        return cell


def _cell(value: Any, column: str, bounded: bool, digits: int | None) -> str:
    if isinstance(value, Number):
        return value
    if isinstance(value, bool | np.bool_) or not isinstance(value, Real):
        return "" if value is None or value is pd.NA else " ".join(str(value).split())
    number = float(value)
    if np.isnan(number):
        return Number("", number)
    if digits is None or isinstance(value, Integral):
        return Number(value, number)
    if not column:
        return Number(f"{number:z.{max(digits, 6)}g}", number)
    is_p = _named_like_p(column)
    if is_p and number < 0.001:
        return Number("< .001", number)
    places = 3 if is_p or column == "r_hat" else digits
    text = f"{number:z.{0 if column.startswith('ess_') or column == 'df' else places}f}"
    if is_p or column in _SHARES or (bounded and column in ESTIMATES):
        text = without_zero(text)
    return Number(text, number)


def _named_like_p(column: str) -> bool:
    return column == "p" or column.startswith("p_")


def _roles(table: pd.DataFrame, names: list[str]) -> list[str]:
    """The names that set each column's style. Users' own columns get none, and stay unrounded."""
    roles = [name or " " for name in names]
    if names[:1] == ["condition"] and "estimator" in names:
        end = names.index("estimator")  # a study's factors stand before it
        roles[1:end] = [""] * (end - 1)
    # A factor or parameter can be called p. A p value stands beside what it tests.
    has_tests = any(name in _TESTED for name in roles) or table.attrs.get("ours")
    for position, name in enumerate(roles):
        values = table.iloc[:, position]
        outside = values.dtype.kind == "f" and ((values < 0) | (values > 1)).any()
        if _named_like_p(name) and (outside or not has_tests):
            roles[position] = ""
    return roles


def cells(table: pd.DataFrame, digits: Digits = "auto") -> list[list[str]]:
    """The header, then each row with its index."""
    if not isinstance(table, pd.DataFrame):
        raise MPTError(
            f"Expected a table, not {type(table).__name__}. For a check, pass its .table."
        )
    names = [
        " ".join(map(str, name)) if isinstance(name, tuple) else str(name) for name in table.columns
    ]
    within_one = all(
        table.iloc[:, k].dtype.kind != "f" or not (table.iloc[:, k].abs() > 1).any()
        for k, name in enumerate(names)
        if name in ESTIMATES
    )
    levels = (
        []
        if table.index.names == [None] and table.index.dtype.kind == "i"
        else [str(name or "") for name in table.index.names]
    )
    rows, roles = [[*levels, *names]], _roles(table, names)
    for (key, *values), errors in zip(table.itertuples(name=None), errors_of(table), strict=True):
        keys = dict(zip(levels, key if isinstance(key, tuple) else (key,), strict=False))
        bounded = (
            keys["quantity"] in BOUNDED
            if "quantity" in keys and "parameter" in keys
            else table.attrs.get("bounded", True) and within_one
        )
        bounded = bounded and keys.get("parameter") not in table.attrs.get("unbounded", ())
        own = [
            _cell(value, name, bounded, decimals(error, 2) if digits == "auto" else digits)
            for value, name, error in zip(values, roles, errors, strict=True)
        ]
        rows.append(
            [
                *(
                    _cell(part, "", False, None)
                    for part in (key if isinstance(key, tuple) else (key,))[: len(levels)]
                ),
                *own,
            ]
        )
    return rows
