"""The latent-trait model by marginal maximum likelihood (Nestler & Erdfelder, 2023)."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from scipy import special

from mptbayes.engines.integration.adaptive import Quadrature
from mptbayes.engines.integration.approximation import without_negative_curvature
from mptbayes.engines.marginal.likelihood import integration_rule
from mptbayes.engines.marginal.objective import Objective, climb, differences, observed_information
from mptbayes.engines.marginal.strata import Strata
from mptbayes.engines.maximum_likelihood.maximum import maximise, tied_maxima
from mptbayes.progress import Progress
from mptbayes.trees.program import Floats

_ROUNDS, _MANY_EFFECTS = 8, 6
# A maximum is reached when a Newton step promises less log likelihood than this.
TOLERANCE = 1e-3
_STEP_IN_SINGLE = 3e-4
# The optimiser stops at a step that gains less than this share of its gain, or of 1.
_LEAST_GAIN, _LEAST_GAIN_WITH_MANY = 1e-9, 1e-5
# Of the pooled counts' tied maxima so many are tried. Medians this far apart are another maximum.
_MOST_TIES, _APART = 4, 0.02
# Small models get further starts if some direction has less information than _WEAK.
_MOST_EFFECTS_TO_RESTART, _WEAK = 4, 1


class Optimum(NamedTuple):
    """`integration_error` is how far a finer rule moves the log likelihood.

    `information` is the negative Hessian. Files of format 1 lack it.
    """

    point: Floats
    covariance: Floats
    log_likelihood: float
    remaining_gain: float
    integration_error: float
    information: Floats | None = None


class _Ascent(NamedTuple):
    """`gain` and `objective` are those of the last round."""

    height: float
    point: Floats
    gain: float
    objective: Objective


_HEIGHT = attrgetter("height")


class MarginalProblem(Strata):
    """The sum of the strata's log likelihoods, and its maximum."""

    @cached_property
    def start(self) -> Floats:
        """From each group's pooled estimates."""
        point = np.zeros(self.places.max() + 1)
        for design, members in zip(self.designs, self.members, strict=True):
            pooled = maximise(design.forest, design.counts.sum(axis=0), starts=16)[0]
            point[self.places[members]] = self.strata[members[0]].start(pooled)
        return point

    def objective(
        self, rule: Quadrature, around: Floats | None, strata: Sequence[int] | None = None
    ) -> Objective:
        """With nodes placed for `around`, or else by Laplace. By default over all strata."""
        chosen = [(self.strata[g], self.places[g]) for g in strata or range(len(self.strata))]
        parts = [
            (g, place, None if around is None else g.approximation(around[place], exact=False))
            for g, place in chosen
        ]

        def objective(point: Floats) -> tuple[float, Floats]:
            total, rows = 0.0, []
            for group, place, approximation in parts:
                values, gradients = group.evaluate(point[place], rule, approximation)
                total += float(values.sum())
                rows.append(np.zeros((len(gradients), len(point))))
                rows[-1][:, place] = gradients
            return total, np.concatenate(rows)

        return objective

    def forget_modes(self) -> None:
        """So that a result does not depend on what was computed before it."""
        for group in self.strata:
            group.modes = np.zeros_like(group.modes)

    def is_tied(self, optimum: Optimum, method: str, points: int | None) -> bool:
        """Whether other medians fit as well as the optimum's."""
        rule = integration_rule(method, self.strata[0].size, points)
        intercepts = self.places[:, self.strata[0].design.intercepts]
        medians, laplace = special.ndtr(optimum.point[intercepts]), method == "laplace"
        slack = 20 * TOLERANCE + (0 if laplace else optimum.integration_error)
        with Progress(False) as silent:
            others = _Maximiser(self, rule, laplace, silent).from_other_maxima(optimum.point)
            return any(
                value > optimum.log_likelihood - slack
                and abs(special.ndtr(point[intercepts]) - medians).max() > _APART
                for value, point, *_ in others
            )

    def solve(self, method: str, points: int | None, progress: Progress) -> Optimum:
        point, size = self.start, self.strata[0].size
        rule, laplace = integration_rule(method, size, points), method == "laplace"
        maximiser = _Maximiser(self, rule, laplace, progress)
        first = maximiser.ascend(point)
        best = max([first, *maximiser.from_other_maxima(first.point)], key=_HEIGHT)
        information = maximiser.information(best)
        # Where the data say little, correlations of either sign can each have their own maximum.
        if size <= _MOST_EFFECTS_TO_RESTART and np.linalg.eigvalsh(information)[0] < _WEAK:
            other = max(maximiser.from_correlations(point), key=_HEIGHT)
            if other.height > best.height + 10 * TOLERANCE:
                best = other
                information = maximiser.information(best)

        value, point, gain, objective = best
        gradient = objective(point)[1].sum(axis=0)
        covariance = np.linalg.pinv(
            without_negative_curvature(information[None])[0], rtol=1e-7, hermitian=True
        )
        finer = integration_rule(
            "qmc" if laplace else method, size, None if laplace else points, finer=True
        )
        error = abs(self.objective(finer, point)(point)[0] - value)
        remaining = max(float(gradient @ covariance @ gradient) / 2, gain / 100)
        return Optimum(point, covariance, value, remaining, error, information)


class _Maximiser(NamedTuple):
    problem: MarginalProblem
    rule: Quadrature
    laplace: bool
    progress: Progress

    def ascend(self, point: Floats) -> _Ascent:
        self.problem.forget_modes()
        self.progress.stage("Maximising", _ROUNDS)
        highest, setbacks, gain, scales = -np.inf, 0, np.inf, None
        quick = self.quick_rule
        least = _LEAST_GAIN_WITH_MANY if quick else _LEAST_GAIN
        # The nodes stay put while the optimiser runs, so that it sees a smooth function.
        for done in range(_ROUNDS):
            rule = quick if quick and gain > 1 and done < _ROUNDS - 2 else self.rule
            objective = self.problem.objective(rule, None if self.laplace else point)
            height = objective(point)[0]
            # Gains that vanish with new nodes were errors of the rule, which more rounds repeat.
            highest, setbacks = max(highest, height), setbacks + (height < highest - 1)
            if setbacks == 2:
                return _Ascent(height, point, highest - height, objective)
            point, height, gain, learned = climb(objective, point, scales, least)
            # With many effects, participants' gradients are too few to give good scales.
            scales = learned if quick else None
            self.progress.update(done + 1)
            if gain < 10 * TOLERANCE and rule is self.rule:
                break
        return _Ascent(height, point, gain, objective)

    @property
    def quick_rule(self) -> Quadrature | None:
        """With many effects, the rule in single precision, if that suits the data."""
        groups = self.problem.strata
        exact = any(group.design.observed.precision is np.float64 for group in groups)
        if exact or self.laplace or groups[0].size < _MANY_EFFECTS:
            return None
        return self.rule.astype(np.float32)

    def information(self, best: _Ascent) -> Floats:
        if (rule := self.quick_rule) is not None:
            quick = self.problem.objective(rule, best.point)
            found, error = differences(quick, best.point, _STEP_IN_SINGLE, self.progress)
            if np.linalg.eigvalsh(found)[0] > 2 * error:
                return found
        return observed_information(best.objective, best.point, self.progress)

    def from_other_maxima(self, point: Floats) -> Iterator[_Ascent]:
        """Ascents with one group moved to each of the tied maxima of its pooled counts."""
        problem = self.problem
        for design, members in zip(problem.designs, problem.members, strict=True):
            maxima = tied_maxima(design.forest, design.counts.sum(axis=0))
            for pooled in maxima[:_MOST_TIES] if len(maxima) > 1 else ():
                start = point.copy()
                start[problem.places[members]] = problem.strata[members[0]].start(pooled)
                yield self.ascend(start)

    def from_correlations(self, point: Floats) -> Iterator[_Ascent]:
        """Ascents from positive and from negative correlations."""
        group, places = self.problem.strata[0], self.problem.places
        below_diagonal = places[:, len(group.spread) :][:, np.not_equal(*group.entries)]
        for entry in (0.4, -0.4):
            start = point.copy()
            start[below_diagonal] = entry
            yield self.ascend(start)
