"""The latent-trait population: from coordinates to μ, σ and correlations, and the way back.

The coordinates are μ / √(1 + λσ²), a signed spread for each σ, and the inverse tanh of the
canonical partial correlations (Lewandowski, Kurowicka & Joe, 2009). Where participants are barely
measured, the data fix the population mean Φ(μ / √(1 + σ²)), and μ and σ form a curved ridge. The
attenuation λ is then near 1, which straightens it; for well-measured parameters it is near 0.

The priors of centres and spreads are those of μ and σ. An effect without a mean has μ = 0, and its
coordinate merely follows its prior.
"""

import math

from mptbayes.engines.fast.compiled.memory import CorrelationBuffers, Units
from mptbayes.engines.fast.compiled.priors import SCALED_WISHART, log_prior, spread, spread_backward
from mptbayes.engines.fast.compiled.special import log_lower_gamma
from mptbayes.kernel.jit import inlined, inner, merged
from mptbayes.kernel.lanes import WIDTH, absolute, if_less, lanes_at, total
from mptbayes.kernel.squares import FULL, LOWER, invert_upper, multiply
from mptbayes.kernel.vector_math import exp, log
from mptbayes.trees.program import Floats

# Closer to a singular matrix than this, rounding errors would pass for density.
_SINGULAR = 1e-6


@inlined
def _sech_power(units: Units, column: int) -> float:
    """LKJ prior, Jacobian and |K|^(N/2) are all powers of each coordinate's sech."""
    of_prior = 2 * units.priors.lkj_eta + column - 1
    return units.priors.has_correlation_prior * of_prior - units.n_units


@merged
def _partial_correlations(work: CorrelationBuffers, x: Floats, count: int) -> None:
    for k in range(count):
        work.partials[k] = x[k]
    shape = (len(work.partials) // WIDTH,)
    tanh, sech = lanes_at(work.partials, 0, shape), lanes_at(work.sech, 0, shape)
    log_sech = lanes_at(work.log_sech, 0, shape)
    for block in range(len(tanh)):
        decay = exp(-1.0 * absolute(tanh[block]))
        sech[block] = own = 2.0 * decay / (1.0 + decay * decay)
        log_sech[block] = log(own)
        tanh[block] = if_less(tanh[block], 0.0, decay * own - 1.0, 1.0 - decay * own)


@inner
def trait_forward(units: Units, x: Floats) -> float:
    """Fill in the population and K, and return the density's terms in the correlations."""
    population, work = units.population, units.correlations
    size = len(population.centre)
    for s in range(size):
        population.scale[s] = scale = spread(abs(x[size + s]) if units.unsigned else x[size + s])
        widening = 1 + units.attenuation[s] * scale * scale
        population.location[s] = units.has_mean[s] * x[s] * math.sqrt(widening)
        population.centre[s] = population.location_gradient[s] = 0.0
    for part in units.to_centres:
        population.centre[part.target] += part.weight * population.location[part.source]
    if not units.n_correlated:
        return 0.0

    root, size = work.root, units.n_correlated
    density, index = 0.0, 0
    _partial_correlations(work, x[2 * len(population.centre) :], size * (size - 1) // 2)
    for s in range(size - 1, -1, -1):
        remaining = 1.0
        for t in range(size - 1, s, -1):
            sech = work.sech[index]
            root[s, t] = work.partials[index] * remaining
            remaining *= sech
            work.slopes[index] = remaining * sech
            density += _sech_power(units, t) * work.log_sech[index]
            index += 1
        if remaining < _SINGULAR:
            return -math.inf
        root[s, s] = remaining
    invert_upper(root, size, work.inverse_root, work.inverse_root_transposed)
    multiply(
        work.inverse_root_transposed,
        LOWER,
        len(population.centre),
        work.inverse_root,
        work.precision,
    )
    return density


@inner
def trait_backward(units: Units, x: Floats, gradient: Floats) -> float:
    """Return the log priors of μ and σ, and carry all gradients back to the coordinates."""
    population, work = units.population, units.correlations
    density, size = 0.0, len(population.centre)
    for part in units.to_centres:
        by_centre = total(population.centre_gradient[part.target])
        population.location_gradient[part.source] += part.weight * by_centre
    for s in range(size):
        scale, attenuation = population.scale[s], units.attenuation[s]
        prior, mu = units.priors.spreads[s], population.location[s] if units.has_mean[s] else x[s]
        of_mu, by_mu = log_prior(units.priors.centres[s], mu)
        by_mu += units.has_mean[s] * population.location_gradient[s]
        widening = 1 + attenuation * scale * scale
        gradient[s] = by_mu * math.sqrt(widening)
        by_scale = total(population.scale_gradient[s])
        by_scale += (by_mu * mu + 1) * attenuation * scale / widening
        if prior.kind == SCALED_WISHART:
            # With ξ and the raw variance integrated out (docs/methods.md), σ depends on K.
            shape, diagonal = (prior.df + 1) / 2, work.precision[s, s]
            log_mass, elasticity = log_lower_gamma(shape, diagonal * (prior.scale / scale) ** 2 / 2)
            density += log_mass - shape * math.log(diagonal)
            work.precision_gradient[s, s] += 2 * (elasticity - shape) / diagonal
            by_scale -= 2 * elasticity / scale
        of_spread, gradient[size + s] = spread_backward(prior, scale, by_scale)
        if units.unsigned:
            gradient[size + s] *= math.copysign(1.0, x[size + s])
        density += of_mu + of_spread + 0.5 * math.log(widening)
    if not units.n_correlated:
        return density

    root, descent = work.root, work.negative_root_gradient
    multiply(work.precision, FULL, size, work.precision_gradient, work.product)
    multiply(work.product, FULL, size, work.inverse_root_transposed, descent)
    gradient, size = gradient[2 * size :], units.n_correlated
    index = size * (size - 1) // 2
    for s in range(size):
        later = descent[s, s] * root[s, s]
        for t in range(s + 1, size):
            index -= 1
            shrinking = work.partials[index] * (later - _sech_power(units, t))
            gradient[index] = shrinking - descent[s, t] * work.slopes[index]
            later += descent[s, t] * root[s, t]
    return density
