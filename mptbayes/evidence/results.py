"""The results of Bayesian tests, and their sentences."""

import math
from dataclasses import KW_ONLY, dataclass

import pandas as pd

from mptbayes.display import as_html, results
from mptbayes.hypotheses.decisions import Verdict
from mptbayes.output.reports import phrases
from mptbayes.streams import Printable


@dataclass(frozen=True, repr=False)
class BayesFactor(Printable):
    """`log_bf` is the natural log, positive in favour of `favoured`; `error` is its Monte Carlo SE.

    `verdict` is that on `favoured`. `log_bf_narrow` and `log_bf_wide` are `log_bf` at half and
    twice the scale of the prior for effects, or equal to it if it does not use that prior.
    """

    log_bf: float
    error: float
    favoured: str
    against: str
    _: KW_ONLY
    verdict: Verdict
    log_bf_narrow: float
    log_bf_wide: float

    @property
    def bf(self) -> float:
        """The Bayes factor itself."""
        return math.exp(self.log_bf) if self.log_bf < 700 else math.inf

    def _describe_bayes_factor(self) -> str:
        text = (
            f"Bayes factor {self.bf:.3g} for {self.favoured}, against {self.against} (ln BF ="
            f" {self.log_bf:.2f} ± {self.error:.2f}"
        )
        if self.log_bf == self.log_bf_narrow == self.log_bf_wide:
            return f"{text})."
        return (
            f"{text}; {self.log_bf_narrow:.2f} and {self.log_bf_wide:.2f} at half and twice the"
            " prior's scale)."
        )

    def __repr__(self) -> str:
        return f"{self.verdict.capitalize()}: {self._describe_bayes_factor()}"


@dataclass(frozen=True, repr=False, eq=False)
class BayesianTest(BayesFactor):
    """The `verdict` on a hypothesis, with its evidence.

    `table` has each left side minus its right side, and the `probability` of each inequality.
    `log_bf` is against the fitted model, and `probability` is the posterior probability of any
    inequalities. Inequalities alone also have `log_bf_opposite`, against their complement, and an
    order has `log_bf_null`, against equality, with `log_bf_null_narrow` and `log_bf_null_wide`.
    What does not apply is None. `evidence` has the deciding numbers in words.
    """

    table: pd.DataFrame
    probability: float | None
    _: KW_ONLY
    evidence: str
    log_bf_opposite: float | None = None
    log_bf_null: float | None = None
    log_bf_null_narrow: float | None = None
    log_bf_null_wide: float | None = None
    _size: str = ""

    def _describe(self) -> list[str]:
        lead = f"{self.verdict.capitalize()}: {self.favoured} ({self._size}{self.evidence})."
        if self.log_bf_opposite is None:
            return [f"{lead} Against {self.against}, ln BF = {self.log_bf:.2f} ± {self.error:.2f}."]
        lower, upper = self.table.iloc[0][["lower", "upper"]]
        if len(self.table) == 1 and self.verdict != "undecided" and lower < 0 < upper:
            return [f"{lead} {phrases.ONE_SIDED_NOTE}"]
        return [lead]

    @property
    def _shown_table(self) -> pd.DataFrame:
        """`prob_positive` is near 0 where a < b holds, which would read as evidence against it."""
        return self.table.drop(columns="prob_positive")

    def __repr__(self) -> str:
        return repr(results(self._shown_table, self._describe(), self.table.attrs["heading"]))

    def _repr_html_(self) -> str:
        return as_html(*self._describe(), self._shown_table, *self.table.attrs["heading"])
