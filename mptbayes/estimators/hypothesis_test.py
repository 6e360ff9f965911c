"""The result of a frequentist fit's `test`, and its evidence in words."""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import cached_property

import pandas as pd

from mptbayes.display import as_html, wrapped
from mptbayes.engines.maximum_likelihood.significance import SignificanceTest
from mptbayes.hypotheses.decisions import Verdict
from mptbayes.output.reports.phrases import estimate_and_interval, probability

_MAX_SIZES_IN_TEXT = 4


def describe_evidence(test: SignificanceTest, p_symbol: str = "p") -> str:
    """Return the test's name, statistic, df and p value."""
    if math.isnan(test.p_value):
        return "no test, since these data cannot identify it"
    return f"{test.describe_statistic()}, {probability(test.p_value, p_symbol)}"


@dataclass(frozen=True, repr=False, eq=False)
class HypothesisTest(SignificanceTest):
    """The `verdict` on a hypothesis, with the test that has this hypothesis as its null.

    A small `p_value` contradicts it. For an order, `p_opposite` has the opposite as its null, and
    a small one supports the order; of several parts it is the largest.
    """

    _: KW_ONLY
    hypothesis: str
    verdict: Verdict
    evidence: str
    p_opposite: float
    level: float
    _warning: str
    _is_bounded: bool
    _estimate_sizes: Callable[[], pd.DataFrame]

    @property
    def null(self) -> str:
        """What a small `p_value` speaks against."""
        return f"The null is that {self.hypothesis}, against this fit."

    @cached_property
    def table(self) -> pd.DataFrame:
        """Each comparison's left side minus its right side, with its interval at `level`."""
        return self._estimate_sizes()

    def _describe_sizes(self) -> list[str]:
        table = self.table.dropna(subset="estimate")
        if table.empty:
            return []
        if len(table) > _MAX_SIZES_IN_TEXT:
            return ["The differences and their intervals are in .table."]
        sizes = []
        for text, (estimate, lower, upper) in table[["estimate", "lower", "upper"]].iterrows():
            is_bounded = self._is_bounded and max(abs(lower), abs(upper)) <= 1
            point, interval = estimate_and_interval(estimate, lower, upper, is_bounded)
            suffix = f" for {text}" if len(self.table) > 1 else ""
            sizes.append(f"{point}, {100 * self.level:g}% CI {interval}{suffix}")
        sentences = [f"Left side minus right side: {'; '.join(sizes)}."]
        includes_zero = ((table["lower"] < 0) & (table["upper"] > 0)).any()
        is_single_order = len(self.table) == 1 and not math.isnan(self.p_opposite)
        if includes_zero and (
            self.verdict == "supported" or (self.verdict == "contradicted" and is_single_order)
        ):
            sentences.append("The test is one-sided, so a two-sided interval can include 0.")
        return sentences

    def _describe(self) -> list[str]:
        sentences = [
            f"{self.verdict.capitalize()}: {self.hypothesis} ({self.evidence}).",
            *self._describe_sizes(),
        ]
        if math.isnan(self.p_opposite) and self.verdict == "undecided" and self.p_value >= 0:
            sentences.append("A large p does not show that it holds.")
        return [text for text in (self._warning, " ".join(sentences)) if text]

    def __repr__(self) -> str:
        return "\n".join(wrapped(self._describe()))

    def _repr_html_(self) -> str:
        return as_html(*self._describe())
