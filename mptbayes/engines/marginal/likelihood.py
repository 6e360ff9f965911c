"""One stratum's marginal likelihood and its gradient, under a rule of integration."""

from functools import cached_property, partial

import numpy as np
from scipy import special

from mptbayes.design.matrices import Design
from mptbayes.engines.integration.adaptive import (
    Integral,
    Quadrature,
    gauss_hermite,
    quasi_monte_carlo,
)
from mptbayes.engines.integration.approximation import (
    NormalApproximation,
    curvature,
    find_modes,
    without_negative_curvature,
)
from mptbayes.kernel.integration import log_likelihood_at_nodes
from mptbayes.kernel.likelihood import log_likelihood
from mptbayes.machine import threaded
from mptbayes.trees.program import Floats

# Gauss-Hermite nodes on each axis, by the number of effects.
_ORDERS = {1: 31, 2: 15, 3: 7, 4: 5, 5: 4}
_QMC_POINTS, _NUMBERS_AT_ONCE = 512, 400_000


def integration_rule(method: str, size: int, points: int | None, finer: bool = False) -> Quadrature:
    if method == "qmc":
        return quasi_monte_carlo(
            size, 2 ** int(np.ceil(np.log2(max(points or _QMC_POINTS, 2))) + 2 * finer), int(finer)
        )
    return gauss_hermite(
        size, 1 if method == "laplace" else (points or _ORDERS.get(size, 3)) + 2 * finer
    )


class GroupLikelihood:
    """Its coordinates are the coefficients of the design's columns, then a root of the
    covariance.
    """

    def __init__(self, design: Design, correlated: bool) -> None:
        self.design, self.size = design, len(design.effect_columns)
        self.columns = np.hstack([design.loadings, design.term_values])
        self.spread = np.eye(len(design.forest.parameters))[
            design.targets(design.effect_columns + design.term_columns)
        ]
        self.entries = np.tril_indices(self.size) if correlated else np.diag_indices(self.size)
        self.likelihood = partial(log_likelihood, design.forest.program, counts=design.counts)
        self.modes = np.zeros((len(design.counts), self.size))

    def start(self, pooled: Floats) -> Floats:
        """From the pooled estimates."""
        coefficients = np.zeros(len(self.spread))
        coefficients[self.design.intercepts] = special.ndtri(pooled.clip(0.03, 0.97))
        return np.concatenate([coefficients, 0.5 * np.eye(self.size)[self.entries]])

    def own_root(self, point: Floats) -> Floats:
        root = np.zeros((*point.shape[:-1], self.size, self.size))
        root[..., *self.entries] = point[..., len(self.spread) :]
        return root

    def population(self, point: Floats) -> tuple[Floats, Floats]:
        """Centres by (participant, parameter), and the root by (parameter, effect)."""
        centres = (self.columns * point[: len(self.spread)]) @ self.spread
        return centres, self.spread[: self.size].T @ self.own_root(point)

    def approximation(self, point: Floats, exact: bool) -> NormalApproximation:
        centres, root = self.population(point)
        self.modes = find_modes(self.likelihood, centres, root, self.modes)
        eta = centres + self.modes @ root.T
        information = curvature(self.likelihood, eta)
        saddle = np.linalg.eigvalsh(root.T @ information @ root)[:, 0] < (-0.9 if exact else np.inf)
        information[saddle] = without_negative_curvature(information[saddle])
        return NormalApproximation.through(information, eta, self.likelihood(eta)[1])

    @cached_property
    def _rotations(self) -> Floats:
        """With the same nodes, participants' errors would add up, and the optimiser would seek out
        populations for which they are large. The order of participants does not matter.
        """
        ranks = np.argsort(np.lexsort(np.hstack([self.design.counts, self.columns]).T))
        normal = np.random.default_rng(0).standard_normal((len(ranks), self.size, self.size))
        return np.linalg.qr(normal)[0][ranks]

    def _integral(
        self,
        centres: Floats,
        root: Floats,
        rule: Quadrature,
        approximation: NormalApproximation,
        people: slice,
    ) -> Integral:
        function = log_likelihood_at_nodes if len(rule.nodes) > 1 else log_likelihood
        return Integral(
            partial(function, self.design.forest.program, counts=self.design.counts[people]),
            NormalApproximation(*(part[people] for part in approximation)),
            centres[people],
            root,
            rule,
            rotations=self._rotations[people] if rule.random else None,
        )

    def _add_moving_curvature(self, integral: Integral, centres: Floats) -> None:
        """Laplace's curvature moves with the mode, and that acts like an addition to the score."""
        root = integral.root
        eta = centres + integral.mean @ root.T
        axes = 0.01 * (integral.inverse @ root.T).swapaxes(0, 1)
        bend = self.likelihood(eta + axes)[1] + self.likelihood(eta - axes)[1] - 2 * integral.scores
        integral.scores = integral.scores + bend.sum(axis=0) / (2 * 0.01**2)

    def evaluate(
        self, point: Floats, rule: Quadrature, approximation: NormalApproximation | None
    ) -> tuple[Floats, Floats]:
        """Each participant's log likelihood and gradient. None asks for Laplace's method."""
        centres, root = self.population(point)
        placing = approximation or self.approximation(point, exact=True)

        def of(people: slice) -> tuple[Floats, ...]:
            integral = self._integral(centres, root, rule, placing, people)
            if approximation is None:
                self._add_moving_curvature(integral, centres)
            return integral.log_marginals, *integral.gradients()

        count = len(self.columns)
        n_parts = 1 if approximation is None else -(-count * rule.nodes.size // _NUMBERS_AT_ONCE)
        step = -(-count // n_parts)
        parts = threaded(of, (slice(start, start + step) for start in range(0, count, step)))
        values, by_centre, by_root = map(np.concatenate, zip(*parts, strict=True))
        by_entry = (self.spread[: self.size] @ by_root)[:, *self.entries]
        return values, np.hstack([by_centre @ self.spread.T * self.columns, by_entry])
