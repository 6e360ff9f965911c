"""The density of each scalar prior, and the coordinate of standard deviations.

A spread is signed: s = UNIT · sinh(x), and σ = |s|. That turns the long tail that ln σ has near
σ = 0 into an ordinary mode. The sign only flips the effects that s scales, so the posterior of σ is
unchanged. Far from 0 the coordinate is a logarithm, which suits heavy tails.
"""

import math

from mptbayes.engines.fast.compiled.memory import ScalarPrior
from mptbayes.kernel.jit import inlined, inner
from mptbayes.kernel.lanes import broadcast, lane
from mptbayes.kernel.vector_math import log_normal

UNIT = 0.5
_LN2 = math.log(2)

# Kinds of `ScalarPrior`, each with the distribution of x.
NORMAL = 0  # x ~ Normal(location, scale)
STUDENT = 1  # x ~ t(df, location, scale)
PROBIT_BETA = 2  # Φ(x) ~ Beta(alpha, beta)
LOGIT_BETA = 3  # logistic(x) ~ Beta(alpha, beta)
LOG_GAMMA = 4  # exp(x - location) ~ Gamma(alpha, 1)
INVERSE_CHI = 5  # (location / x)² ~ χ²(df)
SCALED_WISHART = 6  # Joint with the correlations, so trait.py adds it. It reads df and scale.
ELSEWHERE = 7  # In a Cauchy block, or in the first of the groups that share the coordinate.


@inner
def log_prior(prior: ScalarPrior, x: float) -> tuple[float, float]:
    """The log density and its gradient."""
    kind, z = prior.kind, (x - prior.location) / prior.scale
    if kind == NORMAL:
        change, gradient = -0.5 * z * z, -z / prior.scale
    elif kind == STUDENT:
        change = -0.5 * (prior.df + 1) * math.log1p(z * z / prior.df)
        gradient = -(prior.df + 1) * z / (prior.scale * (prior.df + z * z))
    elif kind == PROBIT_BETA:
        change, gradient = -0.5 * x * x, -x
        alpha, beta = prior.alpha - 1, prior.beta - 1
        if alpha or beta:
            log_theta, log_rest, rise, fall = log_normal(broadcast(x))
            change += lane(alpha * (log_theta + _LN2) + beta * (log_rest + _LN2), 0)
            gradient += lane(alpha * rise - beta * fall, 0)
    elif kind == LOGIT_BETA:
        theta, shapes = 1 / (1 + math.exp(-x)), prior.alpha + prior.beta
        change = shapes * math.log(2 * theta) - prior.beta * x
        gradient = prior.alpha - shapes * theta
    elif kind == LOG_GAMMA:
        change, gradient = prior.alpha * z - math.expm1(z), prior.alpha - math.exp(z)
    elif kind == INVERSE_CHI:
        square = (prior.location / x) * (prior.location / x)
        change = 0.5 * ((prior.df + 1) * math.log(square) + 1 - square)
        gradient = (square - prior.df - 1) / x
    else:
        change, gradient = 0.0, 0.0
    return prior.log_height + change, gradient


@inlined
def spread(x: float) -> float:
    return UNIT * math.sinh(x)


@inner
def spread_backward(prior: ScalarPrior, s: float, gradient: float) -> tuple[float, float]:
    """The log prior of the coordinate, and its gradient given the other terms' `gradient` by s."""
    jacobian = math.sqrt(UNIT * UNIT + s * s)
    if prior.kind == ELSEWHERE:
        return 0.0, gradient * jacobian
    density, by_sigma = log_prior(prior, abs(s))
    gradient += by_sigma * math.copysign(1.0, s)
    return density + math.log(jacobian), gradient * jacobian + s / jacobian
