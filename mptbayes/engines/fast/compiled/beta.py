"""The beta population: from coordinates to α and β, and the way back.

The coordinates are the log ratio of α - floor and β - floor, whose prior is that of the centre, and
their sum: its log under a gamma prior, and otherwise 1/√(α + β) as a signed spread. In a fixed
population, α and β are those of the centre's prior. Participants are sampled on the probit scale,
where a beta distribution has normal tails even if α or β is below 1. tails.py shortens those.
"""

import math

from mptbayes.engines.fast.compiled.memory import BETA, PopulationPriors, Units
from mptbayes.engines.fast.compiled.priors import LOG_GAMMA, log_prior, spread, spread_backward
from mptbayes.engines.fast.compiled.special import digamma
from mptbayes.engines.fast.compiled.tails import squeezed
from mptbayes.kernel.jit import inlined, inner
from mptbayes.kernel.lanes import broadcast, lane, total
from mptbayes.kernel.vector_math import lower_probit
from mptbayes.trees.program import Floats

# Beyond these, rounding errors would pass for density. The priors have no mass to speak of there.
_SOFTENING, _SMALLEST_SHAPE = 1e-8, 1e-10

# The 16% and 84% quantiles of an exponential variable lie so far from 1.
_EXPONENTIAL_REACH = 0.83
_ROOT_2PI = math.sqrt(2 * math.pi)


@inlined
def _logit_interval(alpha: float, beta: float) -> tuple[float, float]:
    """Roughly the centre and half-width of the middle 68% of logit θ, for shapes of any size."""
    centre = math.log((alpha + 0.5) / (beta + 0.5)) - 1 / alpha + 1 / beta
    tails = _EXPONENTIAL_REACH**2 * (1 / (alpha * alpha) + 1 / (beta * beta))
    return centre, math.sqrt(1 / (alpha + 0.5) + 1 / (beta + 0.5) + tails)


@inlined
def _rough_probit(logit: float) -> tuple[float, float]:
    """With its derivative. Its slope is right at 0 and in the tails."""
    base = 6.5 + logit * logit / 4
    factor = 1 / math.sqrt(math.sqrt(base))
    return logit * factor, (1 - logit * logit / (8 * base)) * factor


@inner
def _end(logit: float, offset: float, bend: float) -> tuple[float, float, float]:
    """An end of the interval in the y of tails.py, and its derivatives by the first two."""
    probit, slope = _rough_probit(logit)
    y, by_offset = squeezed(probit + offset, bend)
    return y, slope * by_offset, by_offset


@inner
def shapes(priors: PopulationPriors, x: Floats, s: int) -> tuple[float, float, float]:
    """One effect's α and β, and the sign of its scale, which is 0 if they are absurd."""
    alpha, beta, sign = priors.centres[s].alpha, priors.centres[s].beta, 1.0
    if priors.family == BETA:
        coordinate = x[len(priors.centres) + s]
        odds, excess = math.exp(x[s]), math.exp(coordinate)
        if priors.spreads[s].kind != LOG_GAMMA:
            dispersion, sign = spread(coordinate), math.copysign(1.0, coordinate)
            excess = 1 / (dispersion * dispersion + _SOFTENING)
        alpha = priors.shape_floor + excess * odds / (1 + odds)
        beta = priors.shape_floor + excess / (1 + odds)
    sensible = min(alpha, beta) > _SMALLEST_SHAPE and (alpha + beta) * _SOFTENING < 100
    return alpha, beta, sign * sensible


@inner
def shapes_prior(
    priors: PopulationPriors, x: Floats, s: int, excess: float, by_log_excess: float
) -> tuple[float, float, float]:
    """The log prior of one effect's two coordinates, and their gradients.

    The second includes `by_log_excess`, where `excess` is α + β less the floors.
    """
    of_odds, by_odds = log_prior(priors.centres[s], x[s])
    coordinate = x[len(priors.centres) + s]
    if priors.spreads[s].kind == LOG_GAMMA:
        of_sum, by_sum = log_prior(priors.spreads[s], coordinate)
        return of_odds + of_sum, by_odds, by_sum + by_log_excess
    dispersion = spread(coordinate)
    by_spread = -2 * by_log_excess * dispersion * excess
    of_sum, by_sum = spread_backward(priors.spreads[s], dispersion, by_spread)
    return of_odds + of_sum, by_odds, by_sum


@inner
def beta_forward(units: Units, x: Floats) -> float:
    """Fill in α and β, with a rough centre and scale of the probit values that they imply."""
    population = units.population
    for s in range(len(population.centre)):
        alpha, beta, sign = shapes(units.priors, x, s)
        if not sign:
            return -math.inf
        lower = lower_probit(broadcast(min(alpha, beta) / (alpha + beta)))[0]
        probit = math.copysign(lane(lower, 0), alpha - beta)
        population.alpha[s], population.beta[s] = alpha, beta
        population.location[s], population.location_gradient[s] = probit, 0.0
        # A narrow population needs an exact centre.
        offset = probit - _rough_probit(math.log(alpha / beta))[0]
        middle, reach = _logit_interval(alpha, beta)
        high = _end(middle + reach, offset, units.bend[s])[0]
        low = _end(middle - reach, offset, units.bend[s])[0]
        population.centre[s] = (high + low) / 2
        population.scale[s] = math.copysign((high - low) / 2, sign)
    return 0.0


@inlined
def _interval_backward(alpha: float, by_logit: float, by_middle: float, by_square: float) -> float:
    """The gradient of α, from those of logit(mean), the centre and half the squared half-width."""
    near, far = 1 / (alpha + 0.5), 1 / alpha
    of_square = -near * near / 2 - _EXPONENTIAL_REACH**2 * far * far * far
    return by_logit * far + by_middle * (near + far * far) + by_square * of_square


@inner
def beta_backward(units: Units, x: Floats, gradient: Floats) -> float:
    """Return the density's terms in α and β alone, and carry all gradients back."""
    population, priors = units.population, units.priors
    size, count = len(population.centre), units.n_units
    density = 0.0
    for s in range(size):
        alpha, beta, scale = population.alpha[s], population.beta[s], population.scale[s]
        concentration, probit = alpha + beta, population.location[s]
        log_beta = math.lgamma(alpha) + math.lgamma(beta) - math.lgamma(concentration)
        density += count * (math.log(abs(scale)) - log_beta)

        rough, rough_slope = _rough_probit(math.log(alpha / beta))
        middle, reach = _logit_interval(alpha, beta)
        by_centre = total(population.centre_gradient[s])
        by_width = (total(population.scale_gradient[s]) + count / scale) * math.copysign(1.0, scale)
        by_middle, by_reach, by_offset = 0.0, 0.0, 0.0
        for side in (-1.0, 1.0):
            _, of_logit, of_offset = _end(middle + side * reach, probit - rough, units.bend[s])
            by_end = (by_centre + side * by_width) / 2
            by_middle += by_end * of_logit
            by_reach += by_end * of_logit * side
            by_offset += by_end * of_offset
        slope = alpha * beta / concentration**2 * _ROOT_2PI * math.exp(probit * probit / 2)
        by_logit = (by_offset + population.location_gradient[s]) * slope - by_offset * rough_slope
        both = count * digamma(concentration)
        by_alpha = total(population.alpha_gradient[s]) + both - count * digamma(alpha)
        by_beta = total(population.beta_gradient[s]) + both - count * digamma(beta)
        by_alpha += _interval_backward(alpha, by_logit, by_middle, by_reach / reach)
        by_beta += _interval_backward(beta, -by_logit, -by_middle, by_reach / reach)

        # From here on, gradients are by the logs of α - floor and β - floor.
        first, second = alpha - priors.shape_floor, beta - priors.shape_floor
        by_first, by_second = first * by_alpha, second * by_beta
        excess, by_log_excess = first + second, by_first + by_second

        of_prior, by_odds, gradient[size + s] = shapes_prior(priors, x, s, excess, by_log_excess)
        gradient[s] = by_odds + (by_first * second - by_second * first) / excess
        density += of_prior
    return density
