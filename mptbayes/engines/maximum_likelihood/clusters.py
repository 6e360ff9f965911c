"""How much the differences between participants add to the variance of pooled counts."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from mptbayes.engines.maximum_likelihood.significance import FStatistic
from mptbayes.errors import tails
from mptbayes.trees.forest import Forest
from mptbayes.trees.program import Floats

_TINY = 1e-100
# Larger tables are taken in parts, which bounds the memory and the wait after Ctrl-C.
_CELLS_AT_ONCE = 1_000_000


class DesignEffect(NamedTuple):
    """G² / `inflation`, for each of its degrees of freedom, follows F(`numerator`, `df`)."""

    inflation: Floats
    numerator: Floats
    df: Floats

    def correct_statistic(self, statistic: float, size: int) -> FStatistic:
        """Rao and Scott's (1984) second-order correction, for `size` tested directions."""
        value = statistic / size / self.inflation
        return FStatistic(float(value), float(self.numerator), float(self.df))

    def if_alike(self, statistic: float, size: int) -> float:
        """The χ² that is as surprising, for an effect measured in the one observed direction."""
        p = special.fdtrc(size, self.df, statistic / size / self.inflation)
        return float(min(special.chdtri(size, p), statistic / self.inflation))

    def t(self, level: float) -> Floats:
        return np.asarray(special.stdtrit(self.df, tails(level)[1]))


def _leverages(trials: NDArray[Any]) -> tuple[Floats, Floats, Floats]:
    shares = trials / np.maximum(trials.sum(axis=0), 1)
    overlap = (shares**2).sum(axis=0) / 2 - shares
    return shares, overlap, np.maximum(1 + 2 * overlap, 1e-12)


def unbiased_residuals(values: NDArray[Any], trials: NDArray[Any]) -> Floats:
    """Residuals whose squares add up to the variance of each column's total.

    They follow Bell and McCaffrey (2002), for participants who differ more than their trials do.
    """
    shares, _, kept = _leverages(trials)
    return np.asarray((values - shares * values.sum(axis=0)) / np.sqrt(kept))


def residual_df(trials: NDArray[Any]) -> Floats:
    """Of the variance that `unbiased_residuals` give."""
    shares, overlap, kept = _leverages(trials)
    weights = shares**2 / kept
    squares = (
        (weights**2 * (1 + 4 * overlap)).sum(axis=0)
        + 2 * weights.sum(axis=0) * (weights * overlap**2).sum(axis=0)
        + 2 * (weights * overlap).sum(axis=0) ** 2
    )
    df = (shares**2).sum(axis=0) ** 2 / np.maximum(squares, _TINY)
    return np.asarray(df.clip(1))


def _parts(indices: NDArray[np.intp], cells_of_each: int) -> list[NDArray[np.intp]]:
    return np.array_split(
        indices, min(1 + len(indices) * cells_of_each // _CELLS_AT_ONCE, len(indices))
    )


def satterthwaite(parts: Floats, df: Floats) -> Floats:
    """The df of a sum of independent covariance matrices, by (..., part, q, q)."""
    total = np.einsum("...bqq->...", parts)
    return np.asarray(total**2 / (np.einsum("...bqr,...bqr->...b", parts, parts) / df).sum(axis=-1))


def effect_of_gains(gains: Floats, trials: NDArray[Any], strata: NDArray[Any]) -> DesignEffect:
    """From each participant's gain in log likelihood.

    If the models allow for all that differs, the gains' squares add up to twice their sum.
    """
    parts = []
    for own in (strata == k for k in np.unique(strata)):
        residuals, df = unbiased_residuals(gains[own], trials[own]), residual_df(trials[own])
        scatter = residuals if own.sum() > 1 else gains[own]
        parts.append((scatter @ scatter + _TINY, abs(gains[own].sum()) + _TINY, df))
    seen, expected, own_df = np.array(parts).T
    both = satterthwaite(np.array([seen, expected])[..., None, None], own_df)
    inflation = np.maximum(seen.sum() / max(2 * gains.sum(), 1e-9), 1)
    return DesignEffect(inflation, np.ones(()), np.asarray(both.min()))


def same_trees(forest: Forest, counts: NDArray[Any]) -> list[NDArray[np.intp]]:
    """The participants who have trials, by the trees that they have them in."""
    used = forest.tree_totals(counts) > 0
    if used.all():
        return [np.arange(len(counts))]
    patterns, kind = np.unique(np.packbits(used, axis=1), axis=0, return_inverse=True)
    return [np.flatnonzero(kind == k) for k in np.flatnonzero(patterns.any(axis=1))]


class _Strata(NamedTuple):
    """Participants of one row who have trials in the same trees."""

    row: NDArray[np.intp]
    trials: Floats
    covariance: Floats
    df: Floats


@dataclass(frozen=True, eq=False)
class Clusters:
    """`members` holds, for each row of pooled counts, the counts of its participants."""

    forest: Forest
    members: list[NDArray[np.int64]]

    @cached_property
    def _strata(self) -> _Strata:
        found, tree = [], self.forest.tree_of_category
        for row, counts in enumerate(self.members):
            trials, residuals = self.forest.tree_totals(counts), np.empty(counts.shape)
            for part in _parts(np.arange(len(tree)), len(counts)):
                residuals[:, part] = unbiased_residuals(counts[:, part], trials[:, tree[part]])
            for own in same_trees(self.forest, counts):
                used = _parts(np.flatnonzero(trials[own[0]]), len(own))
                df = min(residual_df(trials[np.ix_(own, part)]).min() for part in used)
                blocks = (residuals[part] for part in _parts(own, len(tree)))
                covariance = sum(block.T @ block for block in blocks)
                found.append((row, trials[own].sum(axis=0)[tree], covariance, df))
        return _Strata(*map(np.array, zip(*found, strict=True)))

    def _scatter(self, weights: Floats) -> Floats:
        own = np.moveaxis(weights[..., self._strata.row, :], -2, -3)
        return np.asarray(own @ self._strata.covariance @ np.swapaxes(own, -1, -2))

    def _multinomial(self, weights: Floats, cells: Floats) -> Floats:
        own = np.moveaxis(weights[..., self._strata.row, :], -2, -3)
        cells = cells[..., self._strata.row, None, :]
        own = own - self.forest.cell_trials(own * cells)
        return np.asarray((own * cells * self._strata.trials[:, None]) @ np.swapaxes(own, -1, -2))

    def variance(self, weights: Floats) -> Floats:
        """Of the sum of the pooled counts times `weights`, by (..., row, category)."""
        return np.asarray(self._scatter(weights[..., None, :, :]).sum(axis=(-1, -2, -3)))

    def effect(self, weights: Floats, fitted: Floats, null: Floats | None = None) -> DesignEffect:
        """For the directions `weights`, by (..., direction, row, category).

        `fitted` and `null` are the probabilities, by (..., row, category), of the estimates and of
        the values that are tested.
        """
        scatter, plain = self._scatter(weights), self._multinomial(weights, fitted)
        supposed = plain if null is None else self._multinomial(weights, null)
        supposed = supposed + _TINY * np.eye(weights.shape[-3])
        seen, expected, tested = (np.einsum("...bqq->...", v) for v in (scatter, plain, supposed))
        expected = np.maximum(expected, 1e-9 * tested)
        # Participants cannot be more alike than their trials allow, so less than 1 is chance.
        lacking = np.maximum(1 - seen / expected, 1e-9) * expected / tested
        parts = scatter + lacking[..., None, None, None] * supposed
        # People differ less near a bound. A sample that lies too near one understates its scatter.
        excess = np.maximum(seen / expected - 1, 0) * np.sqrt(np.maximum(tested / expected, 1))
        # A small group's variance may be small by chance, so its share by design counts as well.
        df = np.minimum(*(satterthwaite(one, self._strata.df) for one in (parts, supposed)))
        return DesignEffect(
            1 + excess, satterthwaite(parts.sum(axis=-3, keepdims=True), np.ones(1)), df
        )

    def resampled(self, samples: int, rng: np.random.Generator) -> NDArray[np.int64]:
        """Pooled counts by (sample, row, category), of participants drawn with replacement."""
        rows = np.zeros((samples, len(self.members), len(self.forest.cells)), dtype=np.int64)
        for row, counts in enumerate(self.members):
            strata = [counts[own] for own in same_trees(self.forest, counts)]
            # A participant who is alone in a stratum would never vary.
            for own in strata if min(map(len, strata)) > 1 else [counts]:
                times = rng.multinomial(len(own), np.full(len(own), 1 / len(own)), samples)
                rows[:, row] += times @ own
        return rows

    def effect_between(self, fitted: Floats, null: Floats) -> DesignEffect:
        """In the one direction that leads from `fitted` to `null`."""
        weights = np.where(fitted > 1e-12, null / np.maximum(fitted, 1e-12) - 1, 0)
        # A step into an empty category is weighted too, so that its row's df count.
        weights = np.where((fitted <= 1e-12) & (null > 1e-9), 1, weights)
        return self.effect(weights[..., None, :, :], fitted, null)
