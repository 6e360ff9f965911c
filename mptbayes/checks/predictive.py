"""Posterior predictive checks of the mean counts (T1) and their covariances (T2)."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mptbayes.checks import klauer
from mptbayes.checks.predictors import check_predictors
from mptbayes.checks.saturation import is_saturated
from mptbayes.design.matrices import Design
from mptbayes.display import Check, by_group, ordered_index, results, row_names
from mptbayes.errors import MPTError, listing, quote
from mptbayes.machine import threaded
from mptbayes.observations.counts import Scatter
from mptbayes.posterior.draws import Picks, Posterior
from mptbayes.progress import Progress
from mptbayes.trees.program import Floats

ALPHA = 0.05
_CELLS_AT_ONCE = 200_000
# Of covariances. It moves T2 by about a millionth.
_PRECISION: Any = np.float32
# The population's expectation comes from this many new participants, and at least two samples.
_SIMULATED_PARTICIPANTS = 200
_MOST_POPULATION_DRAWS = 500
SATURATED = "The model has as many parameters as the data have free cells, so T1 cannot test it."


@dataclass(frozen=True, repr=False, eq=False)
class FitCheck(Check):
    """`cells` and `covariances` are sorted with the largest share of T1 and of T2 first.

    `draws` holds the observed and predicted statistics of each posterior draw. `predictors`
    has the categories' proportions at each between-participant level and along each continuous
    predictor. A `saturated` model can reproduce any mean counts within its bounds.
    """

    participants: pd.DataFrame
    cells: pd.DataFrame
    covariances: pd.DataFrame
    draws: pd.DataFrame
    predictors: pd.DataFrame
    saturated: bool


def predictive_check(
    posterior: Posterior,
    statistic: str,
    new_participants: bool,
    draws: int,
    rng: np.random.Generator,
    warning: str = "",
) -> FitCheck:
    analysis, picks = posterior.analysis, posterior.picks(draws)
    statistic = str(statistic).upper().replace("²", "2")
    if statistic not in ("X2", "G2"):
        raise MPTError(f"statistic must be 'X2' or 'G2', not {quote(statistic)}.")
    if new_participants and analysis.unpooled:
        raise MPTError(
            "Without pooling there is no population of new participants. Leave new_participants"
            " out."
        )
    labels, parts = np.array(analysis.sample.participants, dtype=object), {}
    both = analysis.family.has_population and not new_participants
    overall = "overall" if "overall" not in analysis.groups else "all groups together"
    with Progress() as progress:
        for name, people in analysis.groups.items():
            group = partial(_Group, posterior, name, analysis.design.of(people), statistic)
            parts[name] = group(new_participants).tables(picks, labels[people], rng, progress)
            if both:
                step = -(-len(picks) // _MOST_POPULATION_DRAWS)
                new = group(True, by_pair=False).tables(
                    picks[::step], labels[people], rng, progress
                )[0]
                new = new.set_axis(new.index * step).rename(columns=_population_name)
                parts[name][0] = parts[name][0].join(new)
        predictors = check_predictors(posterior, draws, overall, int(rng.integers(2**63)), progress)
    by_draw = {name: tables[0] for name, tables in parts.items()}
    if len(by_draw) > 1:
        by_draw[overall] = sum(by_draw.values())
    table = by_group(
        {
            name: pd.concat([_summarised(values), predictors.statistics.get(name)])
            for name, values in by_draw.items()
        }
    )
    participants, cells, covariances = (
        by_group({name: tables[k] for name, tables in parts.items()}) for k in (1, 2, 3)
    )
    cells, covariances = (
        frame.sort_values("contribution", ascending=False) for frame in (cells, covariances)
    )
    whom = "new participants" if new_participants else "the fitted participants"
    note = (
        f"T1 ({statistic[0]}²) compares mean counts and T2 their covariances, for {whom}, over"
        f" {len(picks):,} draws. p is the share of replicated data sets that fit worse than the"
        " data."
    )
    if both:
        note += (
            " The population rows compare data and new participants with the population's"
            " expectation, and so also test what is assumed about the population."
        )
    if predictors.statistics:
        note += (
            " The rows by a factor compare its levels, and those along a predictor its values, for"
            " new participants. Their p values are adjusted for each other."
        )
    decisive = table
    if analysis.unpooled:
        decisive = table[table.index.get_level_values("statistic") == "T1_participants"]
        note += (
            " The verdict goes by T1_participants, the sum of each one's own T1, since the priors'"
            " pull on everyone adds up in T1 and T2."
        )
    level = ALPHA
    # Without a population to absorb chance, p values are not conservative, and their errors add up.
    if not analysis.family.has_population and len(decisive) > 1:
        level = ALPHA / decisive["p"].count()
        note += f" The verdict divides {ALPHA} among its p values (Bonferroni)."
    saturated = is_saturated(analysis)
    sentence = _describe_verdict(decisive, level, saturated) + _describe_causes(
        decisive.index[decisive["p"] < level], cells, covariances, predictors.diagnoses
    )
    if decisive["p"].isna().any():
        sentence += " T2 needs at least two participants."
    return FitCheck(
        not (decisive["p"] < level).any(),
        results(table, notes=[note], warning=warning),
        f"{warning} {sentence}".strip(),
        results(participants, ["T1 of each participant's own counts."], warning=warning),
        results(
            cells, ["Mean counts, with the 95% interval of their replications."], warning=warning
        ),
        results(covariances, ["Covariances of the counts across participants."], warning=warning),
        by_group(by_draw),
        results(
            _stack_proportions(predictors.proportions),
            ["Proportions by predictor, with the 95% interval of their replications."],
            warning=warning,
        ),
        saturated,
    )


def _population_name(column: str) -> str:
    return column.replace("_", "_population_")


def _summarised(values: pd.DataFrame) -> pd.DataFrame:
    rows = {}
    for name in sorted({column.rpartition("_")[0] for column in values}, key=lambda n: (len(n), n)):
        observed, predicted = values[f"{name}_observed"], values[f"{name}_predicted"]
        rows[name] = [
            observed.mean(),
            predicted.mean(),
            (predicted > observed).where(observed.notna()).astype(float).mean(),
        ]
    return pd.DataFrame.from_dict(
        rows, orient="index", columns=["observed", "predicted", "p"]
    ).rename_axis("statistic")


def _stack_proportions(tables: dict[str | None, pd.DataFrame]) -> pd.DataFrame:
    if not tables:
        index = ordered_index([], ["predictor", "level", "category"])
        return pd.DataFrame(index=index, columns=["observed", "predicted", "lower", "upper"])
    table = by_group(tables)
    return table.set_axis(ordered_index(table.index, list(map(str, table.index.names))))


def select_informative(table: pd.DataFrame, saturated: bool) -> pd.Series:
    """Return the p values that exist, without those of T1 if the model is `saturated`."""
    is_t1 = table.index.get_level_values("statistic").str.startswith("T1")
    return table.loc[~(is_t1 & saturated), "p"].dropna()


def _describe_verdict(table: pd.DataFrame, level: float, saturated: bool) -> str:
    if len(failed := table.index[table["p"] < level]):
        return f"The model misfits: p < {level:.2g} for {listing(row_names(failed))}."
    if not saturated:
        return f"No misfit was detected: p is at least {level:.2g} throughout."
    if select_informative(table, saturated).empty:
        return SATURATED
    return f"{SATURATED} The covariances (T2) show no misfit: p is at least {level:.2g}."


def _describe_causes(
    failed: pd.Index,
    cells: pd.DataFrame,
    covariances: pd.DataFrame,
    diagnoses: dict[tuple[str | None, str], str],
) -> str:
    """Return the sentences on the `failed` rows, each with a leading space."""
    keys = [key if isinstance(key, tuple) else (None, key) for key in failed]
    # A statistic that fails in several groups gets one sentence.
    causes = list({key[1]: diagnoses[key] for key in keys if key in diagnoses}.values())
    statistics = [key[1] for key in keys if key not in diagnoses]
    if not all(name.endswith("population") for name in statistics):
        worst = covariances if "T2" in statistics and "T1" not in statistics else cells
        causes.append(f"The largest contributions come from {listing(row_names(worst.index[:3]))}.")
    elif statistics and not causes:
        causes.append(
            "The trees fit the participants, but what is assumed about their population does not:"
            " look at equal_across_groups, the formulas, and outliers."
        )
    return "".join(f" {cause}" for cause in causes)


class _Group:
    """A cell is a category, within each level of any within-participant factors."""

    def __init__(
        self,
        posterior: Posterior,
        name: str | None,
        design: Design,
        statistic: str,
        new: bool,
        by_pair: bool = True,
    ) -> None:
        self.posterior = posterior
        self.name = name
        self.design = design
        self.statistic = statistic
        self.new = new
        self.by_pair = by_pair
        self.copies = max(_SIMULATED_PARTICIPANTS // design.n_participants, 2) if new else 1
        self.places = np.column_stack([design.person, design.cell]).astype(np.int64)
        self.observed = self.by_participant(design.counts)
        self.cell_trials = self.by_participant(design.forest.cell_trials(design.counts))
        self.covariance = klauer.covariance(self.observed) if design.n_participants > 1 else None

    def by_participant(self, rows: NDArray[Any]) -> NDArray[Any]:
        """From (..., row, category) to (..., participant, cell)."""
        design, n_levels = self.design, len(self.design.cell_names)
        if n_levels == 1 and len(design.person) == design.n_participants:
            return rows
        slots, starts = np.unique(design.person * n_levels + design.cell, return_index=True)
        sums = np.zeros((*rows.shape[:-2], design.n_participants * n_levels, rows.shape[-1]))
        sums[..., slots, :] = np.add.reduceat(rows, starts, axis=-2)
        return sums.reshape(*rows.shape[:-2], design.n_participants, -1)

    def batch(
        self, picks: Picks, rng: np.random.Generator
    ) -> tuple[dict[str, Floats], dict[str, Floats]]:
        """Values for each of these draws, and sums over them."""
        expected, scatter, replicated = self.moments(picks, rng, scatter=not self.new)
        samples = expected[:, None]
        # Data and replicate must both be strangers to the participants who give the expectation.
        if self.new:
            others, scatter, _ = self.moments(picks.repeat(self.copies), rng, replicate=False)
            samples = others.reshape(len(picks), self.copies, *others.shape[1:])
            averaged = scatter.values.reshape(len(picks), self.copies, -1).mean(axis=1)
            scatter = scatter._replace(values=averaged)
        mean, observed = samples.mean(axis=(1, 2)), self.observed.mean(axis=0)
        each = {"expected": mean, "replicated": replicated.mean(axis=1)}
        each["cells"] = klauer.discrepancies(observed, mean, "X2")
        for side, means in (("observed", observed), ("predicted", each["replicated"])):
            each[f"T1_{side}"] = klauer.discrepancies(means, mean, self.statistic).sum(axis=1)
        # New participants are nobody in particular.
        sums = {"participants": np.full((len(self.observed), 3), np.nan)}
        if not self.new:
            own, replica = (
                klauer.discrepancies(n, expected, self.statistic).sum(axis=2)
                for n in (self.observed, replicated)
            )
            sums["participants"] = np.stack([own, replica, replica > own], axis=-1).sum(axis=0)
            if self.posterior.analysis.unpooled:
                each["T1_participants_observed"] = own.sum(axis=1)
                each["T1_participants_predicted"] = replica.sum(axis=1)
        each["T2_observed"], each["T2_predicted"], sums["pairs"] = self.t2(
            samples, scatter, replicated
        )
        return each, sums

    def t2(
        self, samples: Floats, scatter: Scatter, replicated: Floats
    ) -> tuple[Floats, Floats, Floats]:
        """Each draw's observed and predicted T2, and the sums of Γ and of the pairs' shares."""
        observed, predicted = np.full((2, len(samples)), np.nan)
        if self.covariance is None:
            return observed, predicted, np.zeros((2, 0, 0))
        ours = self.covariance.astype(_PRECISION)
        sums = np.zeros((2, *ours.shape) if self.by_pair else (2, 0, 0), _PRECISION)
        step = max(_CELLS_AT_ONCE // ours.size, 1)
        for part in (slice(start, start + step) for start in range(0, len(samples), step)):
            own = scatter._replace(values=scatter.values[part])
            gamma = klauer.expected_covariance(samples[part], own, self.cell_trials, _PRECISION)
            observed[part] = klauer.t2(ours, gamma)
            predicted[part] = klauer.t2(klauer.covariance(replicated[part], _PRECISION), gamma)
            if self.by_pair:
                sums[0] += gamma.sum(axis=0)
                sums[1] += klauer.covariance_discrepancies(ours, gamma).sum(axis=0)
        return observed, predicted, sums

    def moments(
        self, picks: Picks, rng: np.random.Generator, **parts: bool
    ) -> tuple[Floats, Scatter, Floats]:
        design, new = self.design, rng if self.new else None
        eta = self.posterior.probits(
            self.name, picks, design, new, precision=design.observed.precision
        )
        eta = design.observed.settled(eta, rng, fitted=not self.new)
        shape = design.n_participants, len(design.cell_names)
        return design.observed.moments(eta, self.places, shape, rng, **parts)

    def tables(
        self, picks: Picks, people: NDArray[Any], rng: np.random.Generator, progress: Progress
    ) -> list[pd.DataFrame]:
        """By draw, by participant, by cell and by pair of cells."""
        from mptbayes.kernel.lanes import WIDTH

        size = self.copies * max(self.design.counts.size, self.observed.size)
        step = WIDTH * max(1, _CELLS_AT_ONCE // (WIDTH * size))
        batches = [picks[start : start + step] for start in range(0, len(picks), step)]
        progress.stage("Replicating data", len(batches))
        kept, totals = [], dict[str, Any]()
        for each, sums in threaded(self.batch, batches, rng.spawn(len(batches))):
            kept.append(each)
            totals = {name: totals.get(name, 0) + value for name, value in sums.items()}
            progress.update(len(kept))
        values = {name: np.concatenate([each[name] for each in kept]) for name in kept[0]}
        names = np.array(self.design.cell_labels)
        lower, upper = np.quantile(values["replicated"], [0.025, 0.975], axis=0)
        cells = {
            "observed": self.observed.mean(axis=0),
            "predicted": values["expected"].mean(axis=0),
        }
        cells |= {"lower": lower, "upper": upper, "contribution": values["cells"].mean(axis=0)}
        totals = {name: value.astype(float) / len(picks) for name, value in totals.items()}
        first, second = np.triu_indices(totals["pairs"].shape[1])
        pairs = np.empty((0, 3))
        if self.covariance is not None and self.by_pair:
            pairs = np.stack([self.covariance, *totals["pairs"]])[:, first, second].T
            pairs[first != second, 2] *= 2
        return [
            pd.DataFrame(
                {name: column for name, column in values.items() if name[0] == "T"}
            ).rename_axis("draw"),
            pd.DataFrame(
                totals["participants"],
                pd.Index(people, name="participant"),
                ["observed", "predicted", "p"],
            ),
            pd.DataFrame(cells, pd.Index(names, name="category")),
            pd.DataFrame(
                pairs,
                pd.MultiIndex.from_arrays(
                    [names[first], names[second]], names=["category", "other_category"]
                ),
                ["observed", "predicted", "contribution"],
            ),
        ]
