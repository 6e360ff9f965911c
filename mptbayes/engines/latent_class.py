"""Latent classes of participants (Klauer, 2006), by EM from many starts."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mptbayes.engines.maximum_likelihood.errors import expected_information, observed_information
from mptbayes.engines.maximum_likelihood.maximum import maximise, tied_maxima
from mptbayes.observations.counts import draw_counts
from mptbayes.trees.forest import Forest
from mptbayes.trees.program import Floats, jacobian, probabilities

_SHORT_RUN, _FINALISTS, _LONG_RUN = 10, 4, 3000
# A probability cannot vary by more than 1/4, so no direction has less information than this.
_LEAST_INFORMATION = 4
# A finer mixture has at least this many participants for each class.
_MEMBERS = 4


def _memberships(
    forest: Forest, counts: Floats, sizes: Floats, theta: Floats
) -> tuple[Floats, Floats]:
    """By (..., class, participant), and the log likelihood."""
    joint = np.log(probabilities(forest.program, theta) + 1e-300) @ np.swapaxes(counts, -1, -2)
    joint += np.log(sizes + 1e-300)[..., None]
    # In place, since SciPy's logsumexp would take half of EM's time.
    joint -= (top := joint.max(axis=-2, keepdims=True))
    total = np.exp(joint, out=joint).sum(axis=-2, keepdims=True)
    return np.divide(joint, total, out=joint), (top + np.log(total)).sum(axis=(-1, -2))


def run_em(
    forest: Forest, counts: Floats, sizes: Floats, theta: Floats, steps: int, tolerance: float
) -> tuple[Floats, Floats, Floats, NDArray[np.bool_]]:
    """Advance a batch of runs, each with its own counts: sizes, θ, log likelihood, and
    whether settled.
    """
    sizes, theta, heights = sizes.copy(), theta.copy(), np.full(len(sizes), -np.inf)
    running = np.ones(len(sizes), dtype=bool)
    for step in range(steps + 1):
        weights, reached = _memberships(forest, counts, sizes[running], theta[running])
        rising = reached - heights[running] > tolerance
        heights[running] = reached
        running[running] = rising
        if step == steps or not running.any():
            break
        if not rising.all():
            weights, counts = weights[rising], counts[rising]
        sizes[running] = weights.mean(axis=-1)
        start = theta[running].clip(1e-3, 1 - 1e-3)
        theta[running] = maximise(forest, weights @ counts, own=start)[0]
    return sizes, theta, heights, ~running


def best_of_starts(
    forest: Forest,
    counts: Floats,
    classes: int,
    starts: int,
    rng: np.random.Generator,
    tolerance: float = 1e-8,
) -> tuple[Floats, Floats, Floats, NDArray[np.bool_]]:
    """As `run_em`, for data sets by (batch, participant, category). Classes are sorted by size."""
    batch, starts = len(counts), starts if classes > 1 else 1
    # Each class starts between the whole sample and one participant.
    chosen = counts[
        np.arange(batch)[:, None, None],
        rng.integers(counts.shape[1], size=(batch, starts, classes)),
    ]
    blend = (
        chosen
        + rng.uniform(0.1, 1, (batch, starts, classes, 1)) * counts.mean(axis=1)[:, None, None]
    )
    theta = maximise(forest, blend)[0].clip(0.02, 0.98).reshape(batch * starts, classes, -1)
    sizes = np.full(theta.shape[:2], 1 / classes)
    for steps, kept in ((_SHORT_RUN, min(_FINALISTS, -(-starts // 4))), (_LONG_RUN, 1)):
        own = counts if len(sizes) == batch else np.repeat(counts, len(sizes) // batch, axis=0)
        sizes, theta, heights, settled = run_em(forest, own, sizes, theta, steps, tolerance)
        ranks = np.argsort(-heights.reshape(batch, -1), axis=1)
        best = (ranks[:, :kept] + ranks.shape[1] * np.arange(batch)[:, None]).ravel()
        sizes, theta = sizes[best], theta[best]
    order = np.argsort(-sizes, axis=1, kind="stable")
    return (
        np.take_along_axis(sizes, order, axis=1),
        np.take_along_axis(theta, order[..., None], axis=1),
        heights[best],
        settled[best],
    )


class Estimates(NamedTuple):
    """Probabilities, with NaN for what the data cannot identify. `df` is that of the variance."""

    value: Floats
    variance: Floats
    df: Floats


@dataclass(frozen=True, eq=False)
class Classes:
    """One group's solution. Its coordinates are all sizes, then θ class by class."""

    forest: Forest
    counts: Floats
    sizes: Floats
    theta: Floats
    settled: bool

    @cached_property
    def _posterior(self) -> tuple[Floats, Floats]:
        return _memberships(self.forest, self.counts, self.sizes, self.theta)

    @property
    def memberships(self) -> Floats:
        return self._posterior[0].T

    @property
    def log_likelihood(self) -> float:
        return float(self._posterior[1])

    @cached_property
    def tied(self) -> bool:
        """Whether some class's counts have several maxima."""
        # A vanishing count in an impossible category would make the log likelihood infinite.
        pooled = (self._posterior[0] @ self.counts).round(6)
        return any(len(tied_maxima(self.forest, row)) > 1 for row in pooled)

    @cached_property
    def _information(self) -> tuple[Floats, Floats]:
        """Louis's (1982) observed information, and each participant's score."""
        (n_classes, size), weights = self.theta.shape, self._posterior[0]
        cells = np.maximum(probabilities(self.forest.program, self.theta), 1e-12)
        scores = self.counts @ (jacobian(self.forest.program, self.theta) / cells[..., None])
        information = np.zeros([n_classes * (size + 1)] * 2)
        average = np.zeros((len(self.counts), n_classes * (size + 1)))
        for c, complete in enumerate(
            observed_information(self.forest, self.theta, weights @ self.counts)
        ):
            own = np.r_[c, n_classes + c * size + np.arange(size)]
            gradients = np.column_stack(
                [np.full(len(self.counts), 1 / max(self.sizes[c], 1e-12)), scores[c]]
            )
            information[np.ix_(own, own)] -= (gradients.T * weights[c]) @ gradients
            information[np.ix_(own[1:], own[1:])] += complete
            information[c, c] += weights[c].sum() * gradients[0, 0] ** 2
            average[:, own] = gradients * weights[c][:, None]
        return information + average.T @ average, average

    @cached_property
    def _uncertainty(self) -> tuple[Floats, Floats, Floats]:
        """The model's covariance, each participant's influence, and the flat directions."""
        (information, scores), n_classes = self._information, len(self.sizes)
        inside = ((self.theta > 0) & (self.theta < 1)).ravel()
        # Sizes sum to 1, and a parameter on a bound stays there.
        free = np.eye(len(information))[:, np.r_[1:n_classes, n_classes + np.flatnonzero(inside)]]
        free[0, : n_classes - 1] = -1
        strengths, directions = np.linalg.eigh(free.T @ information @ free)
        directions = free @ directions
        model = directions / np.maximum(strengths, _LEAST_INFORMATION) @ directions.T
        # On a bound the likelihood need not curve, so the expected information serves, taken
        # about one standard error inside.
        trials = self.forest.tree_totals(self._posterior[0] @ self.counts)
        on_bound, errors = ~inside.reshape(self.theta.shape), np.full(self.theta.shape, 0.05)
        for _ in range(4 * on_bound.any()):
            near = expected_information(self.forest, abs(self.theta - errors * on_bound), trials)
            near = np.linalg.inv(near + _LEAST_INFORMATION * np.eye(self.theta.shape[1]))
            errors = np.sqrt(near.diagonal(axis1=1, axis2=2))
        added = np.diag(np.r_[np.zeros(n_classes), (errors**2 * on_bound).ravel()])
        flat = directions[:, strengths < 1e-8 * strengths.max(initial=1)]
        # A parameter on a bound can still be one that no trial reaches.
        reach = abs(jacobian(self.forest.program, self.theta))
        reach = (reach * trials[:, self.forest.tree_of_category, None]).sum(axis=1).ravel()
        idle = np.eye(len(information))[:, n_classes + np.flatnonzero(~inside & (reach < 1e-6))]
        return model + added, scores @ model, np.hstack([flat, idle])

    def _estimates(self, values: Floats, gradients: Floats, robust: bool) -> Estimates:
        """Robust variances also hold if participants differ within classes."""
        covariance, influence, flat = self._uncertainty
        variance, df = np.einsum("qa,ab,qb->q", gradients, covariance, gradients), np.inf + values
        if robust:
            squares = (influence @ gradients.T) ** 2 + 1e-100
            # Satterthwaite's rule: an estimate that rests on few participants has few df.
            carrying = 3 * squares.sum(axis=0) ** 2 / (squares**2).sum(axis=0)
            df = np.clip(carrying - 1, 1, len(squares) - 1)
            variance = np.maximum(variance, squares.sum(axis=0) * len(squares) / (len(squares) - 1))
        unknown = np.linalg.norm(gradients @ flat, axis=1) > 0.3
        return Estimates(*np.where(unknown, np.nan, [values, variance, df]))

    @cached_property
    def aggregation_bias(self) -> Floats:
        """How far each of `means` lies above that of a finer mixture.

        Pooling a class's members biases its parameters if they differ, and no standard error
        shows that.
        """
        finer = min(2 * len(self.sizes) + 2, len(self.counts) // _MEMBERS)
        if finer <= len(self.sizes):
            return np.zeros(len(self.forest.named))
        rng = np.random.default_rng(0)
        sizes, theta, *_ = best_of_starts(self.forest, self.counts[None], finer, 8, rng, 1e-3)
        other = replace(self, sizes=sizes[0], theta=theta[0])
        return np.asarray(self.sizes @ self._reported[0] - other.sizes @ other._reported[0])

    @cached_property
    def _reported(self) -> tuple[Floats, Floats]:
        """The user's parameters by (class, parameter), and their gradients by the free ones."""
        program = self.forest.report_program
        shown = [self.forest.reported.index(name) for name in self.forest.named]
        return probabilities(program, self.theta)[:, shown], jacobian(program, self.theta)[:, shown]

    def means(self, robust: bool) -> Estimates:
        """Over the classes, of the parameters in `forest.named`."""
        return self._estimates(self.sizes @ self._reported[0], self._mean_gradients, robust)

    @property
    def _mean_gradients(self) -> Floats:
        values, gradients = self._reported
        return np.hstack([values.T, *(self.sizes[:, None, None] * gradients)])

    def mean_estimates(self) -> tuple[Floats, Floats, Floats, Floats]:
        """The robust `means`, with their covariance, df and bias."""
        (mean, variance, df), (model, influence, _) = self.means(True), self._uncertainty
        gradients = self._mean_gradients
        covariance = gradients @ (influence.T @ influence + 1e-3 * model) @ gradients.T
        scale = np.nan_to_num(np.sqrt(variance / (np.diagonal(covariance) + 1e-100)))
        return mean, covariance * np.outer(scale, scale), df, self.aggregation_bias

    def by_class(self, robust: bool) -> Estimates:
        """Each class's size and then its parameters."""
        (values, gradients), count = self._reported, len(self.sizes)
        rows = np.zeros((count, 1 + values.shape[1], count + self.theta.size))
        for c, place in enumerate(count + np.arange(self.theta.size).reshape(count, -1)):
            rows[c, 0, c], rows[c][1:, place] = 1, gradients[c]
        values = np.column_stack([self.sizes, values]).ravel()
        return self._estimates(values, rows.reshape(len(values), -1), robust)

    def simulate(self, samples: int, rng: np.random.Generator) -> Floats:
        members = rng.choice(
            len(self.sizes), size=(samples, len(self.counts)), p=self.sizes / self.sizes.sum()
        )
        trials: NDArray[Any] = self.forest.tree_totals(self.counts).astype(np.int64)
        return draw_counts(
            self.forest, probabilities(self.forest.program, self.theta)[members], trials, rng
        ).astype(float)


def fit_classes(
    forest: Forest, counts: NDArray[Any], classes: int, starts: int, rng: np.random.Generator
) -> Classes:
    sizes, theta, _, settled = best_of_starts(
        forest, counts[None].astype(float), classes, starts, rng
    )
    return Classes(forest, counts.astype(float), sizes[0], theta[0], bool(settled[0]))
