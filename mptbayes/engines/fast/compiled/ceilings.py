"""Coordinates for an effect that the data bound from above, as the fastest trial does a shift.

No step size turns back in time at such an edge. So the sampler's standardised effect v is bent to
one, u, that never reaches it. With the ceiling at w, and signs as for a positive scale,

    u = w - b softplus(q),    q = (w - v) / b,    du/dv = J = sigmoid(q).

u takes the place of v in the effect and in the population's density, and ln J is added.
"""

from mptbayes.kernel.jit import inlined
from mptbayes.kernel.lanes import Lanes, absolute, if_less
from mptbayes.kernel.vector_math import exp, log

SOFTNESS = 0.2
# A ceiling for those who have none.
UNBOUNDED = 1e3


@inlined
def below(v: Lanes, ceiling: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """u, ln J, and 1 - J."""
    q = (ceiling - v) * (1 / SOFTNESS)
    small = exp(-1.0 * absolute(q))
    excess = log(1.0 + small)
    u = if_less(0.0, q, v, ceiling) - SOFTNESS * excess
    return u, if_less(0.0, q, 0.0, q) - excess, if_less(0.0, q, small, 1.0) / (1.0 + small)
