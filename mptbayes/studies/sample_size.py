"""The sample size for the next study, from a pilot's fit.

Simulated studies, each with the population of one posterior draw, calibrate a `PowerCurve` near the
answer.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from mptbayes.dataset import Data, sample_of
from mptbayes.display import Results, results
from mptbayes.errors import MPTError, fraction, quote, whole_number
from mptbayes.estimators.bayesian_fit import BayesianFit
from mptbayes.estimators.estimator import Estimator
from mptbayes.estimators.factorial_fit import FactorialFit
from mptbayes.estimators.maximum_likelihood import MaximumLikelihood
from mptbayes.hypotheses.claims import Claim, Hypotheses
from mptbayes.hypotheses.decisions import DEFAULT_THRESHOLD, EffectScale
from mptbayes.hypotheses.effects import claim_or_effect
from mptbayes.populations.simulation import Items
from mptbayes.posterior.next_study import FittedPopulation
from mptbayes.progress import lasting
from mptbayes.streams import Printable
from mptbayes.studies import outcomes
from mptbayes.studies.experiments import FromFit
from mptbayes.studies.item_variance import ItemVariance
from mptbayes.studies.power_curve import (
    MAX_PARTICIPANTS,
    MIN_PARTICIPANTS,
    NormalTheory,
    PowerCurve,
)
from mptbayes.studies.recipe import Recipe
from mptbayes.studies.runner import Store, run_tasks
from mptbayes.studies.statistics import Hypothesis
from mptbayes.trees.program import Floats

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Each round's share of the replications, and its sizes as multiples of the best guess so far.
_ROUNDS = ((0.2, (0.6, 1, 1.6)), (0.3, (0.75, 1, 1.3)), (0.5, (0.8, 1, 1.25)))
# A verdict needs no long chains.
_SAMPLING = {"chains": 2, "draws": 300}
# Replications times their rows times parameters. It takes about a minute on two cores.
_WORK, _OVERHEAD, _REPLICATIONS = 130_000, 200, (80, 300)
# The further work of each group's SDs, and of the Bayes factor of an equality.
_GROUP_OVERHEAD, _BAYES_FACTOR_OVERHEAD = 50, 200
# If normal theory misses the power even with these a and b, nothing is simulated.
_OPTIMISTIC_COEFFICIENTS = np.array([0.6, 1.0])


@dataclass(frozen=True, repr=False, eq=False)
class SampleSize(Printable):
    """`participants` are for each group, and `total` for all. `error` is the Monte Carlo SE of
    `participants`. `curve` has the `power` and its `mcse` by participants in each group.
    `ceiling` is the power that no number of participants can exceed.
    """

    participants: int
    total: int
    error: float
    power: float
    curve: Results
    ceiling: float

    def plot(self, *, ax: Any = None) -> "Figure":
        """The curve, with a band of two Monte Carlo SEs."""
        from mptbayes.output.plots.studies import curves

        table, margin = self.curve.reset_index(), 2 * self.curve["mcse"].to_numpy()
        ends = {
            "low": (table["power"] - margin).clip(0),
            "high": (table["power"] + margin).clip(0, 1),
        }
        table = table.assign(y=table["power"], parameter="", statistic="Simulated", **ends)
        return curves(table, "participants", [], "Power", self.power, ax)

    def __repr__(self) -> str:
        return repr(self.curve)

    def _repr_html_(self) -> str:
        return self.curve._repr_html_()


def _build_theory(
    fit: FactorialFit, used: FittedPopulation, claim: Claim, level: float, threshold: float | None
) -> NormalTheory:
    """Split the pilot's posterior covariance into the participants' part and the items'."""
    pilot = fit._population
    if not claim.ordinal:
        claim = replace(claim, tested=claim.tested[: claim.n_equalities])
    pilot_margins, margins = (
        np.column_stack(
            [one.margin(population.values(pilot.analysis.family.central)) for one in claim.tested]
        )
        for population in (pilot, used)
    )
    item_covariance, item_df, shifts = np.zeros((1, *2 * margins.shape[1:])), 1, np.zeros(1)
    if pilot.design.crossed and isinstance(fit, BayesianFit):
        items = ItemVariance.from_posterior(fit.posterior, claim)
        item_covariance, item_df = items.compute_covariance(used), items.df
        shifts = items.compute_shifts(fit.posterior, pilot.n_draws)
    # The margins for the pilot's own items are uncertain only through its participants.
    covariance = np.atleast_2d(np.cov((pilot_margins + shifts).T))
    harmonic_size = 1 / np.mean([1 / size for size in pilot.sizes(None).values()])
    return NormalTheory(
        margins,
        pilot_margins.mean(axis=0),
        covariance * harmonic_size,
        item_covariance,
        item_df,
        len(pilot.strata),
        claim.ordinal,
        level,
        threshold,
    )


def _explain_ceiling(curve: PowerCurve, uncertainty: bool) -> tuple[list[str], list[str]]:
    """Return what keeps the power from reaching 1, and the remedies."""
    causes, remedies = [], []
    without_items = curve.compute_ceiling(with_items=False)
    if without_items - curve.compute_ceiling() > 0.005:
        causes.append("the variance between items does not shrink with more participants")
        remedies.append("give the design more items")
    if without_items < 0.995 or not causes:
        causes.append(
            "the pilot leaves it possible that the effect is tiny or goes the other way"
            if uncertainty
            else "the pilot's estimate of the effect is tiny or goes the other way"
        )
        remedies += ["plan for the pilot's estimates with uncertainty=False"] * uncertainty
    return causes, remedies


def _build_reach_error(curve: PowerCurve, power: float, text: str, uncertainty: bool) -> MPTError:
    causes, remedies = _explain_ceiling(curve, uncertainty)
    reachable = np.floor(100 * curve.compute_power(MAX_PARTICIPANTS)) / 100
    first = (
        f"Ask for a power below {reachable:.2f}" if reachable >= 0.1 else "Test another hypothesis"
    )
    return MPTError(
        f"The power for {quote(text, 200)} has a ceiling of {curve.compute_ceiling():.2f}, and even"
        f" {MAX_PARTICIPANTS:,} participants in each group would not reach power={power:g}, since"
        f" {', and '.join(causes)}. {', or '.join([first, *remedies])}."
    )


def _simulated(
    recipe: Recipe, experiments: list[FromFit], workers: int | None, progress: bool
) -> Floats:
    """Each replication's success, or NaN if its fit failed."""
    tasks = [
        partial(recipe.run, one, range(len(one.draws))[start : start + 4])
        for one in experiments
        for start in range(0, len(one.draws), 4)
    ]
    store = Store(None, dict, bool)
    run_tasks(tasks, store, workers, None, progress)
    table = pd.concat([store[k] for k in range(len(tasks))])
    table = table.drop_duplicates(["condition", "replication"])
    if (failed := table["status"] == outcomes.FAILED).mean() > 0.2:
        raise MPTError(f"The simulated studies fail: {table.loc[failed, 'message'].iloc[0]}")
    return table["significant"].to_numpy()


@lasting
def sample_size(
    fit: FactorialFit,
    hypothesis: Hypotheses,
    *,
    power: float = 0.8,
    level: float = 0.95,
    threshold: float = DEFAULT_THRESHOLD,
    effect_scale: EffectScale | None = None,
    uncertainty: bool = True,
    items: Items | None = None,
    estimator: Estimator | None = None,
    replications: int | None = None,
    seed: int | None = None,
    workers: int | None = None,
    progress: bool = True,
) -> SampleSize:
    """How many participants each group needs, if the next study has this fit's design.

    `hypothesis`, `level`, `threshold` and `effect_scale` are as in `Hypothesis`: the aim is to
    support an order or an interval, to reject an equality, or to find an effect such as "D ~
    group:depth". The power allows for the pilot's `uncertainty`; without that, its estimates are
    taken for the truth. An effect counts only in the pilot's direction. `items` changes the trials
    by tree, and `estimator` the analysis. It is an error if `power` is above the `ceiling`, or if
    the answer is no larger than its Monte Carlo error.

    Example:
    >>> mpt.sample_size(fit, "D[young] > D[old]", power=0.9).participants
    """
    if not isinstance(fit, FactorialFit):
        raise MPTError(f"sample_size needs the fit of a pilot study, not {quote(fit)}.")
    statistic, power = (
        Hypothesis(hypothesis, level=level, threshold=threshold, effect_scale=effect_scale),
        fraction("power", power),
    )
    estimator, pilot, rng = estimator or fit.estimator, fit._population, fit._rng(seed)
    if (claim := claim_or_effect(pilot.analysis.cells, hypothesis)).on_bounds:
        raise MPTError(f"To plan for {quote(claim)}, run a Study. Each Bayes factor takes seconds.")
    statistic.check(estimator, sample_of(Data(pilot.analysis.sample), estimator.model.forest))
    used, trials = pilot if uncertainty else pilot.estimated(), pilot.trials(items)
    theory = _build_theory(fit, used, claim, level, threshold if estimator._samples else None)
    curve = PowerCurve(theory)
    if PowerCurve(theory, _OPTIMISTIC_COEFFICIENTS).compute_power(MAX_PARTICIPANTS) < power:
        raise _build_reach_error(curve, power, statistic.label, uncertainty)

    rows = len(pilot.analysis.design.counts) / pilot.design.n_participants * len(pilot.strata)
    each = rows * len(estimator.model.parameters) * (not isinstance(estimator, MaximumLikelihood))
    overhead = _OVERHEAD
    if estimator._samples:
        overhead += _GROUP_OVERHEAD * (len(pilot.strata) - 1)
        overhead += _BAYES_FACTOR_OVERHEAD * (not claim.ordinal)
    largest = (
        max((_WORK / _REPLICATIONS[0] - overhead) / each, 30)
        if each and not replications
        else MAX_PARTICIPANTS
    )
    recipe, base = Recipe({"": estimator}, (statistic,), _SAMPLING), int(rng.integers(2**32))
    x, successes, sizes = [], [], list[int]()
    for share, multiples in _ROUNDS:
        # Near the ceiling, far smaller samples calibrate the curve equally well.
        target = min(power, 0.95 * curve.compute_power(MAX_PARTICIPANTS))
        # A few unlucky replications must not send the next round to far larger, slower samples.
        guess = min(curve.find_size(target), largest, 1.5 * max(sizes, default=np.inf))
        affordable = np.clip(_WORK / (overhead + each * guess), *_REPLICATIONS) * (1 if each else 3)
        total = (
            affordable if replications is None else whole_number("replications", replications, 30)
        )
        experiments = []
        for multiple in multiples:
            size = max(round(guess * multiple), MIN_PARTICIPANTS)
            # Draws whose outcome is in doubt say most about a and b.
            probabilities = curve.compute_success_probabilities(size)
            doubt = (probabilities * (1 - probabilities) + 0.01) * theory.is_aligned
            draws = rng.choice(len(doubt), round(share * total / 3), p=doubt / doubt.sum())
            which = pilot.design.forest, base, len(sizes)
            experiments.append(
                FromFit(*which, used, pilot.sizes(size), trials, tuple(draws.tolist()))
            )
            x += list(theory.compute_probits(size)[draws])
            sizes.append(size)
        # A fit that fails is a study that fails.
        successes += list(np.nan_to_num(_simulated(recipe, experiments, workers, progress)))
        curve = curve.calibrate(np.array(x), np.array(successes))
    if curve.compute_power(MAX_PARTICIPANTS) < power:
        raise _build_reach_error(curve, power, statistic.label, uncertainty)
    aim = "support" if claim.ordinal else "find" if "~" in statistic.label else "reject"
    notes = [
        f"From {len(x)} simulated studies with {min(sizes)} to {max(sizes)} participants in each"
        " group. Other sizes follow from those by normal theory.",
        "The power is averaged over what the pilot leaves possible."
        if uncertainty
        else "The pilot's estimates are taken for the truth, which overstates the power.",
    ]
    if (ceiling := curve.compute_ceiling()) < 0.995:
        causes = ", and ".join(_explain_ceiling(curve, uncertainty)[0])
        notes.append(f"The power has a ceiling of {ceiling:.2f}, since {causes}.")
    return _build_result(curve, power, f"{aim} {statistic.label}", notes)


def _build_result(curve: PowerCurve, power: float, aim: str, notes: list[str]) -> SampleSize:
    size, ceiling = int(np.ceil(curve.find_size(power))), curve.compute_ceiling()
    sigma_points, group_count = curve.build_sigma_points(), curve.theory.group_count
    alternatives = [point.find_size(power) for point in sigma_points]
    error = float(np.std(alternatives)) if np.isfinite(alternatives).all() else np.inf
    if error >= size:
        raise MPTError(
            f"The estimate of {size:,} participants to {aim} is no larger than its Monte Carlo"
            f" error, since the power barely rises there: its ceiling is {ceiling:.2f}. Ask for"
            f" less than power={power:g}, or raise replications."
        )
    sizes = np.unique(np.maximum(np.round(size * 2 ** np.linspace(-2, 1, 10)), 2).astype(int))
    columns = {
        "power": [curve.compute_power(n) for n in sizes],
        "mcse": [np.std([point.compute_power(n) for point in sigma_points]) for n in sizes],
    }
    total = size * group_count
    whom = f" in each of {group_count} groups, {total:,} in all," * (group_count > 1)
    heading = f"{size:,} ± {error:.0f} participants{whom} give a power of {power:g} to {aim}."
    table = results(pd.DataFrame(columns, pd.Index(sizes, name="participants")), [heading], notes)
    return SampleSize(size, total, error, power, table, ceiling)
