"""The result of a significance test: its name, statistic, degrees of freedom and p value."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Self, SupportsFloat

from scipy import special

from mptbayes.streams import Printable

LIKELIHOOD_RATIO, WALD = "likelihood-ratio test", "Wald test"
CHI_SQUARE = "χ² distribution"
# With more residual df than this, an F statistic is reported as χ².
_MAX_RESIDUAL_DF = 1e5


class FStatistic(NamedTuple):
    value: float
    df: float
    residual_df: float

    @property
    def p_value(self) -> float:
        if self.residual_df > _MAX_RESIDUAL_DF:
            return float(special.chdtrc(self.df, self.df * self.value))
        return float(special.fdtrc(self.df, self.residual_df, self.value))


@dataclass(frozen=True, repr=False, eq=False)
class SignificanceTest(Printable):
    """`statistic` is ΔG², F or χ², as `symbol` says, and `method` its reference distribution.

    `corrected` is the F into which ΔG² was converted, if any. The `statistic` and `p_value` of a
    hypothesis that the data cannot identify are NaN.
    """

    name: str
    symbol: str
    statistic: float
    df: int
    p_value: float
    method: str
    residual_df: float = math.nan
    corrected: FStatistic | None = None

    @classmethod
    def from_likelihood_ratio(
        cls, g2: float, df: int, p_value: SupportsFloat, method: str, name: str = LIKELIHOOD_RATIO
    ) -> Self:
        return cls(name, "ΔG²", float(g2), df, float(p_value), method)

    @classmethod
    def from_wald(cls, f: FStatistic) -> Self:
        if f.residual_df > _MAX_RESIDUAL_DF:
            return cls(WALD, "χ²", f.df * f.value, int(f.df), f.p_value, CHI_SQUARE)
        return cls(WALD, "F", f.value, int(f.df), f.p_value, "F distribution", f.residual_df)

    @classmethod
    def from_unidentified(cls, df: int) -> Self:
        return cls("", "", math.nan, df, math.nan, "")

    @property
    def g2(self) -> float:
        """ΔG², or NaN for a Wald test."""
        return self.statistic if self.symbol == "ΔG²" else math.nan

    def with_correction(self, corrected: FStatistic) -> Self:
        return replace(self, corrected=corrected, residual_df=corrected.residual_df)

    def describe_statistic(self) -> str:
        """Return the name, statistic and df, as in "Wald test, F(1, 17.2) = 4.31"."""
        df = f"{self.df}, {_format_df(self.residual_df)}" if self.symbol == "F" else self.df
        text = f"{self.name}, {self.symbol}({df}) = {self.statistic:.2f}"
        if (f := self.corrected) is None:
            return text
        return f"{text}, F({_format_df(f.df)}, {_format_df(f.residual_df)}) = {f.value:.2f}"

    def __repr__(self) -> str:
        text = f"{self.describe_statistic()}, p = {self.p_value:.4g}, by the {self.method}."
        return text[0].upper() + text[1:]


def _format_df(df: float) -> str:
    return f"{df:.1f}".removesuffix(".0")
