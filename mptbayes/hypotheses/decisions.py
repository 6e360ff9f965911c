"""The one rule that turns evidence into a verdict."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Real
from typing import Literal, NamedTuple, cast

from mptbayes.errors import MPTError, fraction

type Verdict = Literal["supported", "contradicted", "undecided"]
type EffectScale = float | Literal["fitted"]

DEFAULT_EFFECT_SCALE = 0.35
DEFAULT_THRESHOLD = 3.0
DEFAULT_LEVEL = 0.95
# The Bayes factor for a null grows with its df. With several, a factor of 3 supports it too often
# where the effect is real (docs/error-rates.md).
_JOINT_NULL_THRESHOLD = 10.0


def get_verdict(is_supported: bool, is_contradicted: bool) -> Verdict:
    return "supported" if is_supported else "contradicted" if is_contradicted else "undecided"


def negate_verdict(verdict: Verdict) -> Verdict:
    """Return the verdict on the complement, as on an effect given that on its absence."""
    return get_verdict(verdict == "contradicted", verdict == "supported")


def combine_verdicts(joint: Verdict, parts: Iterable[Verdict]) -> Verdict:
    """Return the verdict on a conjunction, which is supported only if each part is.

    Only the joint test can contradict it, since the parts' error rates would add up.
    """
    is_supported = joint == "supported" and all(part == "supported" for part in parts)
    return get_verdict(is_supported, joint == "contradicted")


class Decision(NamedTuple):
    """A verdict with its grounds: the `rule` and `evidence` as text, and the `numbers` by name."""

    verdict: Verdict
    rule: str
    numbers: dict[str, float]
    evidence: str

    def negate(self) -> Decision:
        """Return the decision on an effect, given this one on its absence."""
        numbers = {
            name: -value if name.startswith("log_bf") else value
            for name, value in self.numbers.items()
        }
        return self._replace(verdict=negate_verdict(self.verdict), numbers=numbers)


@dataclass(frozen=True)
class DecisionRule:
    """`threshold` is the Bayes factor that decides, and `level` the posterior probability, or one
    minus the p value. `null_threshold` is the Bayes factor that supports a null. By default it is
    `threshold`, and at least 10 for a null with several degrees of freedom.

    A Bayes factor without a finite Monte Carlo error decides nothing, and neither does NaN.
    """

    threshold: float = DEFAULT_THRESHOLD
    null_threshold: float | None = None
    level: float = DEFAULT_LEVEL

    def __post_init__(self) -> None:
        fraction("level", self.level)
        for name in ("threshold", "null_threshold"):
            value = getattr(self, name)
            is_default = value is None and name == "null_threshold"
            if not (is_default or (isinstance(value, Real) and float(value) > 1)):
                raise MPTError(f"{name} must be a Bayes factor above 1, not {value!r}.")

    def get_null_threshold(self, df: int) -> float:
        if self.null_threshold is not None:
            return self.null_threshold
        return max(self.threshold, _JOINT_NULL_THRESHOLD) if df > 1 else self.threshold

    def _get_limits(self, df: int) -> tuple[float, float]:
        """Return the ln BF for a null that supports it, and the one that contradicts it."""
        return math.log(self.get_null_threshold(df)), -math.log(self.threshold)

    def decide_equality(self, log_bf: float, error: float, df: int = 1) -> Verdict:
        """Decide `df` equalities, or any null model, from ln BF in their favour."""
        if not math.isfinite(error):
            return "undecided"
        upper, lower = self._get_limits(df)
        return get_verdict(log_bf >= upper, log_bf <= lower)

    def decide_effect(self, log_bf: float, error: float) -> Verdict:
        """Decide an effect with one df, or a freer model, from ln BF in its favour."""
        return negate_verdict(self.decide_equality(-log_bf, error))

    def decide_order(self, probability: float, log_bf_opposite: float, error: float) -> Verdict:
        """Decide inequalities from their posterior probability and ln BF against the complement."""
        if not math.isfinite(error):
            return "undecided"
        limit = math.log(self.threshold)
        return get_verdict(
            probability >= self.level and log_bf_opposite >= limit,
            probability <= 1 - self.level and log_bf_opposite <= -limit,
        )

    def decide_p_values(self, p: float, p_opposite: float = math.nan) -> Verdict:
        """Decide a hypothesis from `p` with it as the null, and `p_opposite` with its complement.

        An equality has no `p_opposite`, and so is never supported.
        """
        return get_verdict(p_opposite < 1 - self.level, p < 1 - self.level)

    def is_close(self, log_bf: float, error: float, df: int) -> bool:
        """Whether Monte Carlo error could move ln BF for `df` equalities across a threshold."""
        gaps = (abs(log_bf - limit) for limit in self._get_limits(df))
        return math.isfinite(error) and any(gap < 3 * error for gap in gaps)

    def describe_bayes_factors(self) -> str:
        """Return how to read the verdict on an effect."""
        single, joint = self.get_null_threshold(1), self.get_null_threshold(2)
        suffix = (
            f", or of {joint:g} if it had several degrees of freedom" if joint != single else ""
        )
        return (
            f"An effect counted as supported with a Bayes factor of {self.threshold:g} for it, and"
            f" as contradicted with one of {single:g} against it{suffix}."
        )

    def describe_equality_rule(self, df: int) -> str:
        for_null = self.get_null_threshold(df)
        suffix = f", or ≥ {for_null:g} for the null" if for_null != self.threshold else ""
        return f"BF ≥ {self.threshold:g}{suffix}"

    def describe_order_rule(self) -> str:
        return f"probability ≥ {self.level:g} and BF ≥ {self.threshold:g}"

    def describe_p_value_rule(self) -> str:
        return f"p < {1 - self.level:.3g}"


def validate_effect_scale(effect_scale: object) -> None:
    is_number = isinstance(effect_scale, Real) and not isinstance(effect_scale, bool)
    is_positive = is_number and 0 < float(cast(float, effect_scale)) < math.inf
    if not (is_positive or effect_scale in (None, "fitted")):
        raise MPTError(
            f"effect_scale must be a positive number of probits or 'fitted', not {effect_scale!r}."
        )


@dataclass(frozen=True)
class HypothesisOptions:
    """How a claim is tested. Without an `effect_scale` or a `seed`, the fit has its defaults.

    Unless the test `is_reported`, numbers that cannot change the verdict are left out.
    """

    rule: DecisionRule = DecisionRule()
    effect_scale: EffectScale | None = None
    seed: int | None = None
    is_reported: bool = True

    def __post_init__(self) -> None:
        validate_effect_scale(self.effect_scale)
