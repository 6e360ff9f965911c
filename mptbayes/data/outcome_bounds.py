"""The bounds that the rules of `exclude_trials` put on the outcome.

The rules are evaluated at test values of the outcome, so their spelling does not matter.
"""

import ast
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mptbayes.data.sample import Outcome
from mptbayes.data.trial_rules import read_rule_column
from mptbayes.expressions import evaluate, parsed
from mptbayes.formats.table import Table
from mptbayes.trees.forest import OutcomeBounds
from mptbayes.trees.program import Floats

# Test values miss round numbers by this factor. A rule such as `rt == 9999` removes a code, which
# has probability 0, and sets no bound.
_OFFSET = 1 + 1e-9 * np.pi
_SIGNIFICANT_DIGITS = 12


def add_outcome_bounds(
    outcome: Outcome, values: Floats, table: Table, column: int, rules: Sequence[str]
) -> Outcome:
    """`table` has the kept trials, whose outcomes in `column` are `values`.

    If the rules do not keep one interval that is the same for all these trials, those that use the
    outcome become its `unsupported_rules`.
    """
    rules = [rule for rule in rules if column in map(table.find, parsed(rule)[1])]
    if not rules:
        return outcome
    names = {name for rule in rules for name in parsed(rule)[1] if table.find(name) != column}
    covariates = {name: read_rule_column(table, table.find(name), column) for name in names}

    def is_excluded(test_values: Any, rows: slice = slice(1)) -> NDArray[np.bool_]:
        """For many values and the first trial, or for one value and many trials."""

        def get_values(name: str) -> Any:
            return covariates[name][rows] if name in covariates else np.atleast_1d(test_values)

        verdicts = np.broadcast_arrays(*(evaluate(rule, get_values) == 1 for rule in rules))
        return np.asarray(np.any(verdicts, axis=0))

    is_time = not isinstance(outcome.unit, float)
    landmarks = _list_landmarks(rules, values)
    grid = np.union1d(landmarks, np.outer([-1, 1], np.geomspace(1e-9, 1e12, 4001) * _OFFSET))
    bounds = _find_interval(is_excluded, grid, float(values[0]))
    edges = [bound for bound in bounds if bound is not None]
    lower, upper = bounds.limits

    def matches_bounds(test_values: Any, rows: slice) -> bool:
        expected = (test_values < lower) | (test_values > upper)
        # No time is negative, whatever a rule such as `log(rt) < 5` makes of one.
        return bool(
            np.all((is_excluded(test_values, rows) == expected) | is_time & (test_values < 0))
        )

    test_values = np.union1d(landmarks, np.outer(edges, [_OFFSET, 1 / _OFFSET]))
    test_values = np.append(test_values[test_values != 0], [grid[0], grid[grid > 0][0], grid[-1]])
    if matches_bounds(grid, slice(1)) and (
        not covariates or all(matches_bounds(value, slice(None)) for value in test_values)
    ):
        return outcome._replace(bounds=bounds)
    return outcome._replace(unsupported_rules=tuple(rules))


def _list_landmarks(rules: Sequence[str], values: Floats) -> Floats:
    """Values on either side of the rules' numbers and of quantiles of the outcomes."""
    numbers = [
        node.value
        for rule in rules
        for node in ast.walk(parsed(rule)[0])
        if isinstance(node, ast.Constant) and isinstance(node.value, int | float)
    ]
    centres = np.concatenate(
        [numbers, np.negative(numbers), np.quantile(values, np.linspace(0, 1, 33))]
    )
    return np.unique(np.outer(centres[centres != 0], [_OFFSET, 1 / _OFFSET]))


def _find_interval(
    is_excluded: Callable[[Any], NDArray[np.bool_]], grid: Floats, kept_value: float
) -> OutcomeBounds:
    """The interval of kept values around `kept_value`, by bisection from the sorted `grid`."""
    excluded_values = grid[is_excluded(grid)]

    def find_bound(outside_values: Floats) -> float | None:
        if not len(outside_values):
            return None
        outside = float(outside_values[0])
        between = grid[(grid - outside) * (grid - kept_value) < 0]
        inside = float(min(between, key=lambda value: abs(value - outside), default=kept_value))
        for _ in range(80):
            middle = (inside + outside) / 2
            inside, outside = (inside, middle) if is_excluded(middle)[0] else (middle, outside)
        return round(float(f"{inside:.{_SIGNIFICANT_DIGITS}g}"), 20) + 0.0

    return OutcomeBounds(
        find_bound(excluded_values[excluded_values < kept_value][::-1]),
        find_bound(excluded_values[excluded_values > kept_value]),
    )
