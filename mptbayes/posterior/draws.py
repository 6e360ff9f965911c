"""The draws of a finished Bayesian fit."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import DTypeLike, NDArray
from scipy.special import ndtri

from mptbayes.design.matrices import Design
from mptbayes.display import ordered_index
from mptbayes.errors import MPTError
from mptbayes.families.levels import GroupDraws, GroupLevel, GroupModel
from mptbayes.posterior.analysis import Analysis
from mptbayes.posterior.clustering import with_clustering
from mptbayes.posterior.convergence import (
    MAX_DIVERGENT,
    MAX_R_HAT,
    Convergence,
    diagnose,
    in_separate_modes,
    remedy,
    segments,
    shortfall,
)
from mptbayes.posterior.quantities import flatten, selected
from mptbayes.priors.sources import Fitted
from mptbayes.progress import Progress
from mptbayes.trees.links import probit
from mptbayes.trees.program import Floats

# Larger variables of an extended model belong to participants or trials, not in a summary.
_MOST_ROWS_OF_EXTENSION = 20

type Picks = NDArray[np.intp]


@dataclass(frozen=True, eq=False)
class Posterior:
    """`effects` holds participants' probit values by (chain, draw, participant, effect).

    They are kept once, in single precision, which unlike θ stays exact in both tails. A pooled
    fit has none. `sampled` holds the group level, and `diagnosed` any diagnostics that sampling
    already computed. `extension` has a user's own variables, if the draws came from PyMC.
    """

    analysis: Analysis
    sampled: xr.Dataset
    effects: NDArray[np.float32] | None
    statistics: xr.Dataset
    diagnosed: pd.DataFrame | None = None
    extension: xr.Dataset | None = None

    @property
    def shape(self) -> tuple[int, int]:
        return self.sampled.sizes["chain"], self.sampled.sizes["draw"]

    @cached_property
    def quantities(self) -> xr.Dataset:
        """The group level as it is reported."""
        data, shared = self.sampled, {"parameter": list(self.analysis.shared)}
        if self.analysis.clustered:
            data = with_clustering(data, self.effects, self.analysis)
        for name in self.analysis.family.tied if self.analysis.shared else ():
            # Rounding errors would pass for a difference.
            data = data.assign({name: data[name].copy()})
            data[name].loc[shared] = data[name].loc[shared].isel(group=0, drop=True)
        return data

    @cached_property
    def flat(self) -> tuple[pd.MultiIndex, Floats]:
        return self._flat(self.quantities)

    def _flat(self, quantities: xr.Dataset) -> tuple[pd.MultiIndex, Floats]:
        labels, draws = flatten(quantities)
        if self.extension is None:
            return labels, draws
        own, prefix = {}, (*["all groups"] * (labels.nlevels - 2), "extension")
        for name, variable in self.extension.items():
            values = variable.to_numpy()
            if values[0, 0].size > _MOST_ROWS_OF_EXTENSION:
                continue
            for k in np.ndindex(values.shape[2:]):
                if np.ptp(element := values[:, :, *k].astype(float)) > 0:
                    own[*prefix, f"{name}{list(k) or ''}"] = element
        return ordered_index([*labels, *own], labels.names), np.array([*draws, *own.values()])

    def require_own_model(self, what: str) -> None:
        if self.extension is not None:
            raise MPTError(
                f"{what} needs the whole model, and mptbayes cannot know what was added to it in"
                " PyMC. Compute that in PyMC, or use estimator.fit."
            )

    @cached_property
    def convergence(self) -> Convergence:
        labels, draws = self._flat(self.sampled) if self.analysis.clustered else self.flat
        table = self.diagnosed
        if table is None or len(table) != len(labels):
            with Progress() as progress:
                progress.stage("Checking convergence", len(draws))
                table = diagnose(draws, report=progress.update).set_index(labels)
        table = table.reindex(labels)
        worst = np.argsort(-table["r_hat"].to_numpy())[:5]
        split = [
            k for k in worst if table["r_hat"].iloc[k] > MAX_R_HAT and in_separate_modes(draws[k])
        ]
        attrs = self.statistics.attrs
        return Convergence(
            table,
            int(attrs["divergences"]),
            float(attrs["largest_divergent_share"]),
            pd.DataFrame([segments(draws[k]).mean(axis=1) for k in split], index=labels[split]),
            remedy(attrs),
        )

    def converged_on(self, names: tuple[str, ...] | None) -> bool:
        """Judge only these quantities, or with None all of them."""
        if names is None:
            return self.convergence.converged
        labels, draws = selected(self.sampled, names)
        table = self.diagnosed
        if table is None or set(table.index) != set(labels):
            table = diagnose(draws)
        return shortfall(table) <= 1 and bool(
            self.statistics.attrs["largest_divergent_share"] <= MAX_DIVERGENT
        )

    def thinned(self, step: int) -> Posterior:
        def each(data: Any) -> Any:
            own = data.isel(draw=slice(None, None, step))
            return own.assign_coords(draw=np.arange(own.sizes["draw"]))

        effects = None if self.effects is None else self.effects[:, ::step]
        extension = self.extension if not self.extension else each(self.extension)
        return Posterior(
            self.analysis, each(self.sampled), effects, each(self.statistics), None, extension
        )

    def of_group(self, name: str | None) -> xr.Dataset:
        return self.quantities if name is None else self.quantities.sel(group=name)

    def picks(self, count: int) -> Picks:
        """At most `count` draws, evenly from all chains, as indices into the joined chains."""
        total = self.shape[0] * self.shape[1]
        return np.linspace(0, total, min(count, total), endpoint=False).astype(np.intp)

    @cached_property
    def levels(self) -> dict[str | None, GroupLevel]:
        analysis = self.analysis
        return {
            name: analysis.family.level(
                self.sampled if name is None else self.sampled.sel(group=name), design
            )
            for name, design in analysis.designs.items()
        }

    @cached_property
    def locations(self) -> Floats:
        """What hypotheses are about, by (chain, draw, group, column of the design)."""
        family, names = (
            self.analysis.family,
            [term.parameter for term in self.analysis.cells.columns],
        )
        parts = [
            family.locations(GroupModel(level, list))
            if family.has_population
            else probit(self.of_group(name)["theta_mean"].sel(parameter=names).to_numpy())
            for name, level in self.levels.items()
        ]
        return np.stack(parts, axis=-2)

    def level(self, group: str | None, picks: Picks) -> GroupLevel:
        """With one leading axis, for the picked draws."""
        return self.levels[group].mapped(lambda values: values[divmod(picks, self.shape[1])])

    def picked_effects(
        self, group: str | None, picks: Picks, people: Picks | None = None
    ) -> Floats:
        """By (draw, participant of the group, effect). A pooled group is one participant."""
        chain, draw = divmod(picks, self.shape[1])
        if self.effects is None:
            design = self.analysis.designs[group]
            means = self.sampled["theta_mean"].sel({} if group is None else {"group": group})
            return np.asarray(
                ndtri(means.to_numpy()[chain, draw][:, None, design.targets(design.effects)])
            )
        members = self.analysis.groups[group] if people is None else people
        return self.effects[chain[:, None], draw[:, None], members].astype(float)

    def as_variables(self, picks: Picks) -> Fitted:
        """These draws as the variables of the PyMC model."""
        groups = [
            GroupDraws(self.level(name, picks), self.picked_effects(name, picks))
            for name in self.levels
        ]
        source = Fitted(groups, (len(picks),))
        for group in self.analysis.build(source).values():
            group.effects()
        return source

    def probits(
        self,
        group: str | None,
        picks: Picks,
        design: Design,
        rng: np.random.Generator | None = None,
        people: Picks | None = None,
        precision: DTypeLike = float,
    ) -> Floats:
        """By (draw, row of the group's design, parameter). With `rng`, for new participants.

        `people` is for a design that has only these of the group.
        """
        level = self.level(group, picks)
        if rng is not None and not self.analysis.pooled:
            effects = level.draw_effects(design, len(picks), rng)
        else:
            effects = self.picked_effects(group, picks, people)
        fitted = self.analysis.designs[group] if self.analysis.pooled else design
        eta = fitted.probits(
            effects.astype(precision, copy=False), level.coefficients, level.crossed_levels
        )
        # A broadcast array is read-only, and the kernels would copy it.
        shape = (len(picks), len(design.counts), eta.shape[-1])
        return eta if eta.shape == shape else np.broadcast_to(eta, shape)

    def participant_probits(self, picks: Picks | None = None) -> Iterator[tuple[slice, Floats]]:
        """Each participant's typical probit values by (draw, participant, parameter), in
        batches.
        """
        picks = np.arange(self.shape[0] * self.shape[1]) if picks is None else picks
        design, groups = self.analysis.design, self.analysis.groups
        typical = {name: design.of(people).typical for name, people in groups.items()}
        shape = (design.n_participants, len(design.forest.parameters))
        step = max(1, 2_000_000 // (shape[0] * shape[1]))
        for start in range(0, len(picks), step):
            batch = slice(start, start + step)
            eta = np.empty((len(picks[batch]), *shape))
            for name, people in groups.items():
                eta[:, people] = self.probits(name, picks[batch], typical[name])
            yield batch, eta

    def participant_thetas(self, picks: Picks | None = None) -> Iterator[tuple[slice, Floats]]:
        """The same on their own scales, for the parameters of `forest.reported`."""
        forest = self.analysis.sample.forest
        for batch, eta in self.participant_probits(picks):
            yield batch, forest.reported_at(eta)

    def theta(self, names: Sequence[str]) -> NDArray[Any]:
        """By (chain, draw, participant, parameter), in single precision if there are many."""
        sample = self.analysis.sample
        shape = (*self.shape, len(sample.participants), len(names))
        values = np.empty(shape, dtype=np.float32 if np.prod(shape) > 25_000_000 else float)
        columns = [sample.forest.reported.index(name) for name in names]
        for batch, theta in self.participant_thetas():
            values.reshape(-1, *shape[2:])[batch] = theta[..., columns]
        return values
