"""Descriptive measures of the counts, and their classical group tests."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import stats

from mptbayes.data.sample import GroupColumns, Sample
from mptbayes.display import ordered_index, results
from mptbayes.errors import MPTError, quote
from mptbayes.plans.schema import Descriptive


def _group_test(groups: list[pd.Series], kind: str) -> tuple[str, float, str, float]:
    if len(groups) == 2:
        found = stats.ttest_ind(*groups, equal_var=kind == "student")
        return f"{kind} t", found.statistic, f"{found.df:.4g}", found.pvalue
    found = stats.f_oneway(*groups, equal_var=kind == "student")
    return f"{kind} F", found.statistic, f"{len(groups) - 1} between groups", found.pvalue


def describe(
    sample: Sample, group: GroupColumns, measures: Sequence[Descriptive]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Means and SDs by measure and group, and a t test or one-way ANOVA for each measure."""
    keys, rows, tests = [], [], {}
    for measure in measures:
        values = sample.evaluate(measure.expression, measure.name)
        if values.dtype.kind not in "fb" or values.shape != (len(sample.participants),):
            raise MPTError(
                f"{measure.name}: {quote(measure.expression)} must give a number for each"
                " participant."
            )
        parts = {
            name or "all": pd.Series(values[people], dtype=float)
            for name, people in sample.groups(group).items()
        }
        finite = {name: part[np.isfinite(part)] for name, part in parts.items()}
        keys += [(measure.name, name) for name in parts]
        rows += [
            (part.mean(), part.std(), len(part), len(parts[name]) - len(part))
            for name, part in finite.items()
        ]
        if measure.test != "none" and len(parts) > 1:
            tests[measure.name] = _group_test(list(finite.values()), measure.test)
    table = pd.DataFrame(
        rows, ordered_index(keys, ["measure", "group"]), ["mean", "sd", "n", "undefined"]
    )
    tested = pd.DataFrame(
        list(tests.values()),
        pd.Index(list(tests), name="measure"),
        ["test", "statistic", "df", "p"],
    )
    return results(
        table, ["Descriptive measures, over the participants for whom they are defined."]
    ), results(tested, ["Their two-sided group tests."])
