"""Intervals for marginal fits that are too large to profile.

They treat each participant's estimates as normal scores, whose covariance is the population's plus
that of measurement. Unlike Wald's they do not shrink to nothing at a singular covariance.
"""

from functools import cached_property

import numpy as np
from scipy import special

from mptbayes.engines.marginal.profile import Quantity, Surface
from mptbayes.engines.maximum_likelihood.significance import FStatistic, SignificanceTest
from mptbayes.errors import tails
from mptbayes.trees.program import Floats


class ClosedForm:
    def __init__(self, surface: Surface, level: float) -> None:
        self.surface, self.problem, self.level = surface, surface.problem, level

    @cached_property
    def _covariances(self) -> list[tuple[Floats, Floats]]:
        """For each block, that of the population and that of the scores."""
        problem, point = self.problem, self.surface.optimum.point
        problem.forget_modes()
        size = problem.strata[0].size
        effects, identity, pairs = problem.strata[0].spread[:size], np.eye(size), []
        for block in problem.blocks:
            root = problem.get_root(block[0], point)
            information = np.concatenate([
                problem.strata[k].approximation(point[problem.places[k]], exact=False).information
                for k in block
            ])  # fmt: skip
            measured = effects @ information @ effects.T
            precisions = np.linalg.solve(identity + measured @ root @ root.T, measured)
            pairs.append((root @ root.T, np.linalg.inv(precisions.mean(axis=0) + 1e-6 * identity)))
        return pairs

    @cached_property
    def _excursions(self) -> list[Floats]:
        """For each block, points with one SD at an end of its interval, by (side, effect)."""
        problem, excursions = self.problem, []
        size, rows = problem.strata[0].size, problem.strata[0].entries[0]
        for block, n, df, (population, scores) in zip(
            problem.blocks, problem.block_sizes, problem.block_df, self._covariances, strict=True
        ):
            # Below, the normal margin is the wider one, and covers noise in the measurement's part.
            upper_tail = tails(self.level)[1]
            widening = np.array([
                1 - special.ndtri(upper_tail) * np.sqrt(2 / n),
                n / special.chdtri(df, upper_tail),
            ])  # fmt: skip
            own = np.diagonal(population)
            ends = (own + np.outer(widening - 1, np.diagonal(scores))).clip(0)
            factors = np.sqrt(ends / (own + 1e-200))
            points = np.tile(self.surface.optimum.point, (2, size, 1))
            indices = problem.places[block[0], problem.coefficient_count :]
            points[:, rows, indices] *= factors[:, rows]
            excursions.append(points)
        return excursions

    def _correlation_variance(self, group: int, a: int, b: int) -> float:
        """Of the correlation in the mean covariance matrix of the group's cells."""
        problem, variance = self.problem, 0.0
        strata = list(problem.stratum_of_cell[group].values())
        for index in problem.get_blocks([group]):
            weight, scores = (
                np.isin(strata, problem.blocks[index]).mean(),
                self._covariances[index][1],
            )
            products = scores[a, a] * scores[b, b] + scores[a, b] ** 2
            variance += weight**2 * products / problem.block_sizes[index]
        return float(
            variance / self.surface.sigma(group, self.surface.optimum.point)[[a, b]].prod() ** 2
        )

    def _of_coefficients(self, quantity: Quantity) -> Floats:
        """The step of the coefficients that raises the quantity by their standard error."""
        means = self.problem.coefficient_indices
        step = np.zeros(len(quantity.gradient))
        step[means] = (
            self.surface.optimum.covariance[np.ix_(means, means)] @ quantity.gradient[means]
        )
        return np.asarray(step / np.sqrt(abs(step @ quantity.gradient) + 1e-100))

    def margins(self, quantity: Quantity) -> Floats:
        """Below and above. Those of the coefficients and of each SD add in squares."""
        reference = self.surface.reference(quantity)
        critical = reference.t(self.level) * np.sqrt(
            reference.inflation * reference.n / reference.df
        )
        if quantity.effects:
            variance = sum(
                self._correlation_variance(g, *quantity.effects) for g in quantity.groups
            )
            return np.full(2, critical * np.sqrt(variance))
        steps = np.multiply.outer([[-critical], [critical]], self._of_coefficients(quantity))
        parts = [
            self.surface.optimum.point + steps,
            *(self._excursions[index] for index in self.problem.get_blocks(quantity.groups)),
        ]
        points = np.concatenate(parts, axis=1)
        moved = quantity.function(points.reshape(-1, points.shape[-1])).reshape(2, -1)
        moved = moved - quantity.estimate
        return np.linalg.norm(np.array([-moved.min(axis=0), moved.max(axis=0)]).clip(0), axis=1)

    def interval(self, quantity: Quantity) -> tuple[float, float]:
        lower, upper = (quantity.estimate + self.margins(quantity) * [-1, 1]).clip(*quantity.bounds)
        return lower, upper

    def test(self, quantity: Quantity) -> SignificanceTest:
        """That it is 0, by the margin on the side of 0."""
        reference, margin = self.surface.reference(quantity), self.margins(quantity)
        t = (
            reference.t(self.level)
            * abs(quantity.estimate)
            / (margin[int(quantity.estimate < 0)] + 1e-100)
        )
        return SignificanceTest.from_wald(FStatistic(float(t**2), 1, reference.df))
