"""How well a Bayesian fit predicts: PSIS-LOO for new participants, and the conditional WAIC."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from mptbayes.design.matrices import Design
from mptbayes.engines.integration.adaptive import Integral, quasi_monte_carlo
from mptbayes.engines.integration.approximation import (
    NormalApproximation,
    regressed_information,
    without_negative_curvature,
)
from mptbayes.families.levels import GroupLevel
from mptbayes.machine import threaded
from mptbayes.observations.contaminants import SHARE, ContaminatedCounts
from mptbayes.posterior.draws import Picks, Posterior
from mptbayes.progress import Progress
from mptbayes.summaries.importance import leave_each_out
from mptbayes.trees.program import CERTAIN, Floats

_SCRAMBLES = 16


def _if_genuine(design: Design, coefficients: Floats) -> Floats:
    """A contaminant's likelihood is flat, which the nodes of the integral would miss."""
    shares = [term.parameter == SHARE for term in design.term_columns]
    return np.where(shares, -CERTAIN, coefficients) if design.forest.contaminated else coefficients


def _build_approximator(
    posterior: Posterior, group: str | None, design: Design, members: Picks | slice
) -> Callable[[GroupLevel], NormalApproximation]:
    """Return the approximation of the members' likelihoods as a function of one draw.

    It is regressed over the posterior draws, as in the fast engine's pilots. A draw's slopes and
    item effects move each likelihood, by more than its width where participants have many trials.
    """
    picks = posterior.picks(300)
    effects = posterior.picked_effects(group, picks)[:, members]
    average = posterior.level(group, picks).mapped(lambda own: own.mean(axis=0))

    def compute_scores(points: Floats, level: GroupLevel) -> Floats:
        coefficients = _if_genuine(design, level.coefficients)
        return design.log_likelihood(points, coefficients, level.crossed_levels, True)[1]

    centres, scores = effects.mean(axis=0), compute_scores(effects, average)
    information = without_negative_curvature(
        regressed_information(effects.swapaxes(0, 1), scores.swapaxes(0, 1))
    )
    offset = scores.mean(axis=0) - compute_scores(centres, average)
    return lambda level: NormalApproximation.through(
        information, centres, offset + compute_scores(centres, level)
    )


def integrated_log_likelihood(
    posterior: Posterior, group: str | None, picks: Picks, progress: Progress
) -> Floats:
    """Each participant's ln p(counts | population), by (draw, participant)."""
    design = posterior.analysis.designs[group]
    if not (strata := posterior.analysis.family.get_strata(design)):
        return _integrate_stratum(posterior, group, design, slice(None), picks, progress)
    values = np.empty((len(picks), design.n_participants))
    for members in strata.values():
        part = design.of(members)
        values[:, members] = _integrate_stratum(posterior, group, part, members, picks, progress)
    return values


def _integrate_stratum(
    posterior: Posterior,
    group: str | None,
    design: Design,
    members: Picks | slice,
    picks: Picks,
    progress: Progress,
) -> Floats:
    """Integrate out the effects of the group's `members`, who have one population and `design`."""
    draws, size = posterior.level(group, picks), len(design.effect_columns)
    approximate = _build_approximator(posterior, group, design, members)
    rules = [
        quasi_monte_carlo(size, 64 if size <= 3 else 256, seed).astype(design.observed.precision)
        for seed in range(_SCRAMBLES)
    ]

    def of_draw(draw: int) -> Floats:
        level = draws.mapped(lambda values: values[draw])
        population = level.get_population(design.stratum[:1])
        coefficients, levels = level.coefficients, level.crossed_levels
        normal = population.as_normal()

        def likelihood(effects: Floats) -> tuple[Floats, Floats]:
            eta = design.probits(effects, _if_genuine(design, coefficients), levels)
            return design.by_participant(design.observed.at_nodes(eta)), np.empty(0)

        centres, rule = np.tile(normal.mu, (design.n_participants, 1)), rules[draw % _SCRAMBLES]
        other = None if normal is population else population.log_density
        approximation = approximate(level)
        found = Integral(likelihood, approximation, centres, normal.root, rule, other).log_marginals
        if isinstance(design.observed, ContaminatedCounts):
            share = coefficients[design.intercepts[-1] - size]
            return design.observed.mixed(found, share)[0]
        return found

    rows = []
    progress.stage("Integrating over participants", len(picks))
    for row in threaded(of_draw, range(len(picks))):
        rows.append(row)
        progress.update(len(rows))
    return np.array(rows)


def pointwise_log_likelihood(posterior: Posterior, picks: Picks, progress: Progress) -> Floats:
    """By (draw, participant). Their effects are integrated out where there is a population."""
    analysis, parts = posterior.analysis, []
    for group, people in analysis.groups.items():
        if analysis.family.has_population:
            parts.append(integrated_log_likelihood(posterior, group, picks, progress))
        else:
            design = analysis.design.of(people)
            parts.append(design.observed.log_likelihood(posterior.probits(group, picks, design))[0])
    return np.hstack(parts)[:, analysis.participant_order]


class Pointwise(NamedTuple):
    """`elpd` and `pareto_k` are by participant. `penalty` is the effective number of parameters."""

    elpd: Floats
    penalty: float
    pareto_k: Floats


def leave_one_out(posterior: Posterior, draws: int, progress: Progress) -> Pointwise:
    posterior.require_own_model("Cross-validation")
    analysis = posterior.analysis
    if analysis.unpooled:
        # Nothing is learned from other participants, so a new one is predicted by the prior.
        picks = posterior.picks(4 * _SCRAMBLES)
        parts = [integrated_log_likelihood(posterior, g, picks, progress) for g in analysis.groups]
        elpd = special.logsumexp(np.hstack(parts), axis=0, b=1 / len(picks))
        return Pointwise(elpd[analysis.participant_order], 0, np.zeros(len(elpd)))
    values = pointwise_log_likelihood(posterior, posterior.picks(draws), progress)
    elpd, shapes = leave_each_out(values.T)
    within_sample = special.logsumexp(values, axis=0, b=1 / len(values))
    return Pointwise(elpd, float((within_sample - elpd).sum()), shapes)


def conditional_waic(posterior: Posterior, draws: int) -> tuple[Pointwise, float]:
    """The unit is a participant's counts in one tree.

    Also TreeBUGS's own variant of the criterion.
    """
    analysis, picks = posterior.analysis, posterior.picks(draws)
    forest = analysis.sample.forest
    forest.require_counts("The conditional WAIC", "Use criterion='loo'.")
    elpd = np.zeros(len(analysis.sample.participants))
    penalty = 0.0
    deviance = 0.0
    for group, everyone in analysis.groups.items():
        for people in np.array_split(np.arange(len(everyone)), -(-len(everyone) // 50)):
            design = analysis.design.of(everyone[people])
            eta = posterior.probits(group, picks, design, people=everyone[people])
            eta = design.observed.settled(eta, np.random.default_rng(0), fitted=True)
            rows = forest.tree_totals(
                special.xlogy(design.counts, design.observed.probabilities(eta))
            )
            units = np.add.reduceat(rows, design.first_rows, axis=1)
            variance = units.var(axis=0, ddof=1)
            elpd[everyone[people]] = (
                special.logsumexp(units, axis=0) - np.log(len(picks)) - variance
            ).sum(axis=1)
            penalty += variance.sum()
            deviance -= 2 * (units.mean(axis=0).sum() + design.observed.log_coefficient)
    return Pointwise(elpd, penalty, np.full(len(elpd), np.nan)), deviance + penalty


def ranking(scores: dict[str, Pointwise], people: list[pd.Index]) -> pd.DataFrame:
    """Best first. Differences are paired by participant."""
    elpd = pd.DataFrame(
        {
            name: pd.Series(own.elpd, index)
            for (name, own), index in zip(scores.items(), people, strict=True)
        }
    )
    gaps, root_n = elpd.sub(elpd[elpd.sum().idxmax()], axis=0), np.sqrt(len(elpd))
    table = pd.DataFrame(
        {
            "elpd": elpd.sum(),
            "se": elpd.std() * root_n,
            "elpd_diff": gaps.sum(),
            "se_diff": gaps.std() * root_n,
        }
    )
    table["effective_parameters"] = [own.penalty for own in scores.values()]
    return table.rename_axis("model")
