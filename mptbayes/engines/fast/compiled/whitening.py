"""Participants' or items' share of the density, in partially non-centred coordinates.

**The whitening.** A participant's effects are η = m + s∘v, where v has precision K in the
population, and ∘ multiplies entry by entry. Predictors add a shift t to η. In the normal
approximation, the log likelihood is h'(η + t) - (η + t)'H(η + t)/2. Were that exact, v would be
normal with precision P and mean P⁻¹b, where

    r = h - H(m + t),    b = s∘r,    P = K + (ss')∘H = GG',    a = G⁻¹b,

and G is lower triangular. NUTS moves z = G'v - a, which would then be standard normal whatever m, s
and K are. That removes the funnel: a well-measured effect is centred, a barely measured one is not,
and the rest lie between. With the true log likelihood l, the log density of z is

    f = l(η + t) - v'Kv/2 - ln|G|,    where v = G'⁻¹(z + a).

The last term is the Jacobian, so a poor approximation costs time and never changes the posterior.
In a beta population K is I, the log density of η stands for the second term, and all this holds for
the y of tails.py in the place of η.

**Its adjoint.** Write dx for the gradient of f with respect to x. Going through the steps
backwards, from the score dη:

    dv = s∘dη - Kv
    dz = da = G⁻¹dv
    db = G'⁻¹da
    M  = -I - ((z + a)dz' + dz a'), with its lower triangle copied to the upper
    dP = G'⁻¹MG⁻¹
    dK = dP - vv'
    ds = dη∘v + db∘r + (dP∘H)s
    dt = dη - H(s∘db), and dm is the same

dP and dK are symmetric, and scaled so that a change ΔP changes f by trace(dP ΔP)/2. They are linear
in M, so participants who share an H share one factorisation and one adjoint of it.

Items have no shift, and their scores come from the participants' pass. engines/integration/ places
its nodes by the same map, with a root of the covariance for s.
"""

import math

from mptbayes.engines.fast.compiled.ceilings import SOFTNESS, below
from mptbayes.engines.fast.compiled.factors import (
    factor_backward,
    factor_forward,
    informed,
    solve,
    solve_transposed,
)
from mptbayes.engines.fast.compiled.memory import FIXED_BETA, TRAIT, GroupMemory, Units
from mptbayes.engines.fast.compiled.rows import LIKELIHOOD, OFFSETS, OFFSETS_BACKWARD
from mptbayes.engines.fast.compiled.tails import stretched
from mptbayes.kernel.jit import inlined, inner
from mptbayes.kernel.lanes import LaneArray, Lanes, broadcast, lanes_at, sqrt, total, zero
from mptbayes.kernel.squares import FULL, apply
from mptbayes.kernel.structs import call_at
from mptbayes.kernel.vector_math import log, log_normal
from mptbayes.trees.program import Floats


@inner
def units_density(
    group: GroupMemory, kind: int, x: Floats, x_gradient: Floats, complete: bool
) -> float:
    """The sum of f, which leaves out ln|K| and ln B(α, β). Fills in the gradients.

    Unless it is `complete`, it only finds the effects. For items, `x` has only their z.
    """
    units = group.units[kind]
    start = units.z_start if kind == 0 else 0
    z = lanes_at(x, start, units.effects.shape)
    z_gradient = lanes_at(x_gradient, start, units.effects.shape)
    population, work = units.population, units.whitening
    size, nothing, own = len(population.centre), zero(z), len(units.own_information) > 0
    sampled = units.priors.family != FIXED_BETA
    for s in range(size):
        work.linear_term_total[s] = nothing
        population.centre_gradient[s] = population.scale_gradient[s] = nothing
        population.alpha_gradient[s] = population.beta_gradient[s] = nothing
        for t in range((s + 1) * sampled):
            work.middle[s, t] = work.spread[s, t] = nothing

    density, log_factor = nothing, nothing
    has_terms = kind == 0 and len(group.crossed) + len(group.rows.term_target) > 0
    for block in range(len(z)):
        if own or block == 0:
            log_factor = factor_forward(units, block)
        if has_terms:
            call_at(group.rows.address, (group, OFFSETS, block))
        if own or has_terms or block == 0:
            for s in range(size):
                work.room[s] = population.centre[s] + units.shifts[block, s]
            informed(units, block, work.room, work.informed_centre)
        _block_effects(units, block, z[block])
        if not complete:
            continue
        units.densities[block] = -1.0 * units.present[block] * log_factor
        if kind == 0:
            call_at(group.rows.address, (group, LIKELIHOOD, block))
            units.densities[block] += group.row_buffers.density[0]
        units.densities[block] += _block_density(units, block, z[block], z_gradient[block])
        density += units.densities[block]
        if own or has_terms or block + 1 == len(z):
            informed(units, block, work.linear_term_total, work.gradient)
            for s in range(size):
                population.centre_gradient[s] += work.gradient[s]
                work.gradient[s] -= work.ceiling_gradient[s]
                work.linear_term_total[s] = nothing
        if has_terms:
            call_at(group.rows.address, (group, OFFSETS_BACKWARD, block))
        if sampled and (own or block + 1 == len(z)):
            factor_backward(units, block)
    return total(density)


@inlined
def _block_effects(units: Units, block: int, z: LaneArray) -> None:
    population, work = units.population, units.whitening
    size, present, scale = len(z), units.present[block], population.scale
    eta, residual, v = units.effects[block], work.residual, work.standardised
    for s in range(size):
        residual[s] = units.information_vector[block, s] - work.informed_centre[s]
        work.linear_term[s] = present * scale[s] * residual[s]
    solve(units, work.linear_term, work.whitened_mean)
    for s in range(size):
        work.whitened[s] = work.whitened_mean[s] + present * z[s]
    solve_transposed(units, work.whitened, v)
    for s in range(size):
        work.bounded[s] = v[s]
        if units.has_ceiling[s]:
            sign = math.copysign(1.0, scale[s])
            work.bounded[s] = sign * below(sign * v[s], _ceiling(units, block, s))[0]
        eta[s] = population.centre[s] + scale[s] * work.bounded[s]
        if units.bend[s]:
            eta[s] = stretched(eta[s], units.bend[s])


@inlined
def _ceiling(units: Units, block: int, s: int) -> Lanes:
    room = units.ceilings[block, s] - units.shifts[block, s] - units.population.centre[s]
    return room * (1 / abs(units.population.scale[s]))


@inner
def _ceiling_density(units: Units, block: int, s: int) -> Lanes:
    """ln J. It turns du into dv, and adds the gradients that pass through the ceiling."""
    population, work, ceiling = units.population, units.whitening, _ceiling(units, block, s)
    sign = math.copysign(1.0, population.scale[s])
    _, log_jacobian, held = below(sign * work.standardised[s], ceiling)
    by_ceiling = held * (sign * work.gradient[s] + 1 / SOFTNESS)
    work.gradient[s] -= sign * by_ceiling
    work.ceiling_gradient[s] = by_ceiling = by_ceiling * (sign / population.scale[s])
    population.centre_gradient[s] -= by_ceiling
    population.scale_gradient[s] -= by_ceiling * sign * ceiling
    return log_jacobian


@inlined
def _block_density(units: Units, block: int, z: LaneArray, z_gradient: LaneArray) -> Lanes:
    """All of f but the likelihood and ln|G|."""
    population, work = units.population, units.whitening
    size, present, scale = len(z), units.present[block], population.scale
    eta, score, density = units.effects[block], units.scores[block], broadcast(0.0)
    gradient, b_gradient, u = work.gradient, work.linear_term_gradient, work.bounded
    if units.priors.family == TRAIT:
        apply(units.correlations.precision, FULL, size, u, work.room, 1)
    for s in range(size):
        by_eta, precision_v = score[s], broadcast(0.0)
        if units.priors.family == TRAIT:
            precision_v = work.room[s]
            density -= 0.5 * precision_v * u[s]
        else:
            log_theta, log_rest, rise, fall = log_normal(eta[s])
            alpha, beta = population.alpha[s] - 1, population.beta[s] - 1
            density += present * (alpha * log_theta + beta * log_rest - 0.5 * eta[s] * eta[s])
            by_eta += present * (alpha * rise - beta * fall - eta[s])
            if units.priors.family == FIXED_BETA:
                by_eta += present * population.location_gradient[s]
            if units.bend[s]:
                bent = eta[s] * units.bend[s]
                slope = sqrt(1.0 + bent * bent)
                density += present * log(slope)
                by_eta = by_eta * slope + present * bent * units.bend[s] / slope
            population.alpha_gradient[s] += present * log_theta
            population.beta_gradient[s] += present * log_rest
        population.centre_gradient[s] += by_eta
        population.scale_gradient[s] += by_eta * u[s]
        gradient[s] = scale[s] * by_eta - precision_v
        if units.has_ceiling[s]:
            density += _ceiling_density(units, block, s)

    dz, a = work.z_gradient, work.whitened_mean
    solve(units, gradient, dz)
    solve_transposed(units, dz, b_gradient)
    for s in range(size):
        # The lanes that pad the last block are independent standard normals.
        padding = (1.0 - present) * z[s]
        density -= 0.5 * padding * padding
        z_gradient[s] = dz[s] - padding
        population.scale_gradient[s] += b_gradient[s] * work.residual[s]
        work.linear_term_total[s] -= scale[s] * b_gradient[s]
        middle, spread = work.middle[s], work.spread[s]
        whitened, own_dz, own_u = work.whitened[s], dz[s], u[s]
        for t in range((s + 1) * (units.priors.family != FIXED_BETA)):
            middle[t] += whitened * dz[t] + own_dz * a[t]
            spread[t] += own_u * u[t]
        middle[s] += present
    return density
