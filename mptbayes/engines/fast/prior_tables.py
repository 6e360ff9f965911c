"""A family's priors, as the tables that compiled code reads."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cache

import numpy as np

from mptbayes.design.matrices import Design
from mptbayes.engines.fast.compiled import priors as kinds
from mptbayes.engines.fast.compiled.memory import (
    BETA,
    FIXED_BETA,
    TRAIT,
    CauchyBlock,
    CoefficientPriors,
    PopulationPriors,
    ScalarPrior,
)
from mptbayes.engines.fast.target import Owners
from mptbayes.engines.fast.units import UnitsTarget
from mptbayes.families.beta import ExponentialShapes, MeanAndDispersion
from mptbayes.families.family import Family
from mptbayes.families.fixed import Fixed
from mptbayes.families.trait import Trait
from mptbayes.priors import treebugs
from mptbayes.priors.distributions import LKJ, Beta, Law, Normal, StudentFamily, Zero
from mptbayes.trees.program import Floats

_ELSEWHERE = ScalarPrior(kinds.ELSEWHERE)


class Unsupported(Exception):
    """The compiled density has no code for this family or prior."""


def _log_density(prior: Law, value: float) -> float:
    return float(prior.log_density(np.array(value)))


@cache
def _student(prior: Law) -> ScalarPrior:
    if not isinstance(prior, StudentFamily):
        raise Unsupported
    df, location, scale = prior.student
    kind = kinds.STUDENT if math.isfinite(df) else kinds.NORMAL
    return ScalarPrior(kind, _log_density(prior, location), location, scale, df)


def _spread(prior: Law) -> ScalarPrior:
    if prior == treebugs.GammaPrecision():
        return ScalarPrior(kinds.INVERSE_CHI, _log_density(prior, 1), location=1, df=1)
    return _student(prior)


@cache
def _beta(prior: Law, kind: int = kinds.PROBIT_BETA) -> ScalarPrior:
    if type(prior) is not Beta:
        raise Unsupported
    log_jacobian = _log_density(Normal(), 0) if kind == kinds.PROBIT_BETA else math.log(1 / 4)
    height = _log_density(prior, 0.5) + log_jacobian
    return ScalarPrior(kind, height, alpha=prior.alpha, beta=prior.beta)


def _normal_population(
    centres: list[Law], spreads: list[ScalarPrior], rho: Law, n_correlated: int
) -> PopulationPriors:
    if type(rho) not in (LKJ, Zero, treebugs.WishartCorrelations):
        raise Unsupported
    # The inverse Wishart's density of R has a factor like LKJ's.
    eta = rho.eta if isinstance(rho, LKJ) else float(-n_correlated)
    constant = float(rho.log_density(np.eye(n_correlated))) if n_correlated else 0
    return PopulationPriors(TRAIT, tuple(map(_student, centres)), tuple(spreads), eta, 0, constant)


def _trait(family: Trait, design: Design) -> PopulationPriors:
    effects, size = design.effect_columns, len(design.effect_columns)
    if family.wishart:
        # So near 0, the density of σ is at its height.
        height = treebugs.WishartSpreads().log_density(np.full(size, 1e-9), np.eye(size))[0]
        spreads = [ScalarPrior(kinds.SCALED_WISHART, height, scale=treebugs.XI_MAX, df=size + 1)]
        spreads *= size
    else:
        spreads = [_spread(family.sigma[term.parameter]) for term in effects]
    means = [family.mean_prior(term) if term.has_mean else Normal() for term in effects]
    leaders = family.get_sd_leaders(design)
    spreads = [prior if leaders[k] == k else _ELSEWHERE for k, prior in enumerate(spreads)]
    n_correlated = len(family.get_correlated_effects(design))
    return _normal_population(means, spreads, family.rho, n_correlated)


def _population(family: Family, design: Design) -> PopulationPriors:
    """A subclass of a family may be another model, so types must match exactly."""
    effects = design.effect_columns
    if type(family) is Trait:
        return _trait(family, design)
    if type(family) is Fixed:
        return PopulationPriors(FIXED_BETA, tuple(_beta(family.mean_prior(t)) for t in effects), ())
    if type(family) is MeanAndDispersion:
        centres = tuple(_beta(family.mean_prior(term), kinds.LOGIT_BETA) for term in effects)
        spreads = tuple(_spread(family.dispersion[term.parameter]) for term in effects)
        return PopulationPriors(BETA, centres, spreads)
    if type(family) is ExponentialShapes:
        # Of two exponential variables, the first one's share is uniform and the sum is gamma.
        total = 1 / treebugs.SHAPE_RATE
        height = 2 * (_log_density(treebugs.Exponential(), total / 2) + math.log(total))
        sums = (ScalarPrior(kinds.LOG_GAMMA, height, math.log(total), alpha=2),) * len(effects)
        shares = (_beta(Beta(), kinds.LOGIT_BETA),) * len(effects)
        return PopulationPriors(BETA, shares, sums, shape_floor=family.floor)
    raise Unsupported


def _unless_borrowed(
    priors: Iterable[ScalarPrior], first_column: int, owners: Owners
) -> tuple[ScalarPrior, ...]:
    """A location that another group owns has its prior counted there."""
    return tuple(
        _ELSEWHERE if column in owners.locations else prior
        for column, prior in enumerate(priors, first_column)
    )


def coefficient_priors(family: Family, design: Design, owners: Owners) -> CoefficientPriors:
    laws, blocks = list(map(family.term_prior, design.term_columns)), dict[Law, list[int]]()
    for column, law in enumerate(laws):
        if type(law) is treebugs.MultivariateCauchy:
            blocks.setdefault(law, []).append(column)
    scalar = _student if isinstance(family, Trait) else _beta
    each = (_ELSEWHERE if law in blocks else scalar(law) for law in laws)
    return CoefficientPriors(
        _unless_borrowed(each, len(design.effect_columns), owners),
        tuple(CauchyBlock(np.array(own, dtype=np.int64)) for own in blocks.values()),
        sum(float(law.log_density(np.zeros(len(own)))) for law, own in blocks.items()),
    )


def units_of(
    family: Family, design: Design, shared: Sequence[str], owners: Owners
) -> tuple[UnitsTarget, ...]:
    effects, priors = design.effect_columns, _population(family, design)
    priors = priors._replace(centres=_unless_borrowed(priors.centres, 0, owners))
    if owners.spreads is not None:
        priors = priors._replace(spreads=(_ELSEWHERE,) * len(effects))
    if owners.correlations is not None:
        priors = priors._replace(log_constant=0, has_correlation_prior=0)
    is_stratum = bool(family.get_strata(design))
    basis, correlating, leaders = np.eye(len(effects)), [], None
    if isinstance(family, Trait):
        basis, correlating = family.basis(design), family.get_correlated_effects(design)
        leaders = family.get_sd_leaders(design)
    free = [
        not term.predictors and term.parameter not in shared and not is_stratum for term in effects
    ]
    people = UnitsTarget(
        design.n_participants,
        priors,
        np.array([term.has_mean for term in effects], dtype=bool),
        np.isin(range(len(effects)), correlating),
        np.array(free, dtype=bool) & (np.count_nonzero(basis, axis=1) == 1),
        basis,
        ceilings=_ceilings(design, basis),
        sd_leaders=leaders,
        unsigned=is_stratum and bool(correlating),
    )
    return people, *(_items(family, design) if isinstance(family, Trait) else ())


def _ceilings(design: Design, basis: Floats) -> Floats | None:
    """For the effects that are, with what predicts participants, a parameter's whole value."""
    if (by_row := design.observed.ceilings()) is None:
        return None
    terms = (*design.effects, *design.terms)
    moving = {term.parameter for term in terms if term.predictors and not term.between}
    moving |= {factor.term.parameter for factor in design.crossed}
    whole = [term.parameter not in moving for term in design.effect_columns]
    lowest = np.minimum.reduceat(by_row, design.first_rows)[
        :, design.targets(design.effect_columns)
    ]
    return np.where(whole & (np.count_nonzero(basis, axis=1) == 1), lowest, np.inf)


def _items(family: Trait, design: Design) -> Iterator[UnitsTarget]:
    columns = zip(design.crossed_by_column.values(), family.item_blocks(design), strict=True)
    for places, block in columns:
        crossed, none = [design.crossed[k] for k in places], np.zeros(len(places), dtype=bool)
        spreads = [_spread(family.item_sigma[factor.term.parameter]) for factor in crossed]
        priors = _normal_population([Normal()] * len(places), spreads, family.item_rho, len(block))
        yield UnitsTarget(
            len(crossed[0].labels), priors, none, np.isin(places, block), none, np.eye(len(places))
        )
