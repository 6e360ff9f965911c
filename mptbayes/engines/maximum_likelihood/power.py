"""The power of a pooled G² test: by noncentral χ², or simulated for participants who differ."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import optimize, stats

from mptbayes.engines.maximum_likelihood.clusters import Clusters
from mptbayes.engines.maximum_likelihood.maximum import maximise
from mptbayes.engines.maximum_likelihood.solution import Layout, Solution, solve
from mptbayes.engines.maximum_likelihood.testing import (
    constraints_of,
    n_on_boundary,
    run_clustered_test,
)
from mptbayes.errors import MPTError
from mptbayes.populations.simulation import Groups, simulate_counts
from mptbayes.progress import Progress
from mptbayes.streams import Printable
from mptbayes.trees.forest import Forest
from mptbayes.trees.program import Floats, probabilities

_UNREACHABLE = (
    "No sample size gives that power: the values must break the null, and the power must exceed"
    " alpha."
)
_REPLICATIONS, _PILOT, _AT_ONCE, _MOST_PARTICIPANTS = 2000, 150, 50, 5000


@dataclass(frozen=True, repr=False)
class Power(Printable):
    """`items` is the number of trials in each tree, over all participants.

    With a population, `participants` is their number, by group if there are groups, and `error`
    the Monte Carlo SE of `power`.
    """

    power: float
    alpha: float
    df: int
    noncentrality: float
    items: dict[str, int]
    participants: int | dict[str, int] | None = None
    error: float = 0.0

    def __repr__(self) -> str:
        trials = ", ".join(f"{tree} {count:,}" for tree, count in self.items.items())
        if self.participants is not None:
            return (
                f"Power {self.power:.3f} (Monte Carlo SE {self.error:.3f}) at alpha ="
                f" {self.alpha:g} (df = {self.df}) with {self.participants} participants, and these"
                f" trials in all: {trials}."
            )
        return (
            f"Power {self.power:.3f} at alpha = {self.alpha:g} (df = {self.df}, noncentrality "
            f"{self.noncentrality:.2f}) with these trials in all: {trials}. This assumes that "
            "participants do not differ; population= does not."
        )


def _refuse_impossible(full: Forest, null: Forest) -> None:
    if (null.impossible & ~full.impossible).any():
        raise MPTError(
            "That null makes a category impossible, so one such response refutes it. It needs no"
            " test."
        )


def power_of_test(
    full: Forest,
    null: Forest,
    theta: Floats,
    trials: np.ndarray,
    alpha: float,
    target: float | None,
) -> Power:
    """With `target`, the trials are scaled, in their proportions, until the power reaches it."""

    def effect(trials: np.ndarray) -> tuple[float, int]:
        expected = (probabilities(full.program, theta) * trials[full.tree_of_category])[None]
        free, held = (solve(Layout(forest, 1), expected, 64) for forest in (full, null))
        return max(float(held.g2[0] - free.g2[0]), 0), free.n_parameters - held.n_parameters

    _refuse_impossible(full, null)
    noncentrality, df = effect(trials)
    on_bounds = n_on_boundary(null, full)
    if df < 1 or (on_bounds and df > 1) or set(null.parameters) - set(full.reported):
        raise MPTError(
            "Analytic power needs a null of equalities and constants, or of one parameter at 0 or"
            " 1. For others, pass population= and participants=."
        )

    def power(shift: float) -> float:
        if on_bounds:
            return float(stats.norm.sf(stats.norm.isf(alpha) - np.sqrt(shift)))
        return float(stats.ncx2.sf(stats.chi2.isf(alpha, df), df, shift))

    if target is not None:
        if noncentrality < 1e-9 * trials.sum() or target <= alpha:
            raise MPTError(_UNREACHABLE)
        needed = optimize.brentq(lambda shift: power(shift) - target, 0, 1e4)
        trials = np.ceil(trials * needed / noncentrality).astype(np.int64)
        noncentrality, _ = effect(trials)
    return Power(
        power(noncentrality),
        alpha,
        df,
        noncentrality,
        dict(zip(full.trees, trials.tolist(), strict=True)),
    )


def _smallest_size(
    power: Callable[[int, int], float], target: float, alpha: float, most: int
) -> int:
    """The size from which `power(size, replications)` reaches `target`, to a few percent."""

    def next_guess(size: int, replications: int) -> int:
        # On the probit scale, power grows with the root of the size.
        reached = np.clip(power(size, replications), alpha, 1 - 1 / replications)
        wanted, found = stats.norm.ppf([target, reached]) + stats.norm.isf(alpha / 2)
        return int(np.clip(np.ceil(size * min((wanted / found) ** 2, 6)), 2, most))

    size = min(20, most)
    for _ in range(5):
        size = next_guess(size, _PILOT)
    if size < most:
        size = next_guess(size, _REPLICATIONS)
    while power(size, _REPLICATIONS if size < most else _PILOT) < target:
        if size == most:
            raise MPTError(
                f"That power needs more than {_MOST_PARTICIPANTS:,} participants. Plan for a larger"
                " effect, more items or a lower target."
            )
        size = min(max(size + 1 + size // 50, next_guess(size, _REPLICATIONS)), most)
    while 2 < size < 50 and power(size - 1, _REPLICATIONS) >= target:
        size -= 1
    return size


def power_in_population(
    full: Forest,
    null: Layout,
    groups: Groups,
    trials: np.ndarray,
    alpha: float,
    target: float | None,
    seed: int,
) -> Power:
    """The share of simulated experiments in which the default test rejects.

    With `target`, the groups grow in their proportions until the power reaches it.
    """
    _refuse_impossible(full, null.forest)
    layouts, given = (null, Layout(full, len(groups))), np.array([n for _, n in groups.values()])
    cells = np.array(
        [population.for_model(full).expectation(full) for population, _ in groups.values()]
    )

    def limits(sizes: np.ndarray) -> list[Solution]:
        rows = cells * trials[full.tree_of_category] * sizes[:, None]
        return [solve(layout, rows, 64) for layout in layouts]

    def noncentrality(sizes: np.ndarray) -> float:
        held, free = limits(sizes)
        return max(float(held.g2.sum() - free.g2.sum()), 0)

    def sizes_from(smallest: int) -> np.ndarray:
        return np.asarray(-(-given * smallest // given.min()))

    constraints = constraints_of(*limits(given))

    @cache
    def power(smallest: int, replications: int) -> float:
        sizes, rng, rejected = sizes_from(smallest), np.random.default_rng([seed, smallest]), 0
        sized = {name: (groups[name][0], int(n)) for name, n in zip(groups, sizes, strict=True)}
        for size in bar.batches(f"Simulating {sizes.sum():,} participants", replications, _AT_ONCE):
            counts = simulate_counts(full, sized, trials, (size,), rng)[0]
            members = np.split(counts, np.cumsum(sizes)[:-1], axis=1)
            rows = np.stack([own.sum(axis=1) for own in members], axis=1)
            fits = [maximise(one.unit_forest, one.to_units(rows)) for one in layouts]
            for k, g2 in enumerate(2 * (fits[1][1].sum(axis=1) - fits[0][1].sum(axis=1))):
                held, free = (Solution(layouts[m], rows[k], fits[m][0][k]) for m in (0, 1))
                clusters = Clusters(full, [own[k] for own in members])
                rejected += (
                    run_clustered_test(g2, clusters, held, free, constraints).p_value < alpha
                )
        return rejected / replications

    smallest = int(given.min())
    with Progress() as bar:
        if target is not None:
            if noncentrality(given) < 1e-7 * trials.sum() * given.sum() or target <= alpha:
                raise MPTError(_UNREACHABLE)
            most = max(_MOST_PARTICIPANTS * smallest // int(given.sum()), 2)
            smallest = _smallest_size(power, target, alpha, most)
        elif smallest < 2:
            raise MPTError("participants must be at least 2, for the test to see how they differ.")
        reached, sizes = power(smallest, _REPLICATIONS), sizes_from(smallest)
    return Power(
        reached,
        alpha,
        constraints.df,
        noncentrality(sizes),
        dict(zip(full.trees, (trials * sizes.sum()).tolist(), strict=True)),
        smallest if None in groups else dict(zip(map(str, groups), sizes.tolist(), strict=True)),
        float(np.sqrt(reached * (1 - reached) / _REPLICATIONS)),
    )
