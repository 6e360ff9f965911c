"""Shorter tails for beta populations: the sampler moves y, and the probit value is sinh(by) / b.

With α far below 1, probit values spread over 1/√α, while the likelihood falls within a fraction of
1 as they leave the bound. Steps that suit the first diverge at the second. In y the two are about
as wide. The bend b is 0 for other parameters, whose y is the probit value.
"""

import math

from mptbayes.kernel.jit import inlined
from mptbayes.kernel.lanes import Lanes, absolute, if_less
from mptbayes.kernel.vector_math import exp


@inlined
def stretched(y: Lanes, bend: float) -> Lanes:
    distance = absolute(y) * bend
    growth = exp(if_less(distance, 300.0, distance, 300.0))
    return if_less(y, 0.0, -0.5 / bend, 0.5 / bend) * (growth - 1.0 / growth)


@inlined
def squeezed(eta: float, bend: float) -> tuple[float, float]:
    """y, and its derivative."""
    if not bend:
        return eta, 1.0
    return math.asinh(eta * bend) / bend, 1 / math.sqrt(1 + (eta * bend) ** 2)
