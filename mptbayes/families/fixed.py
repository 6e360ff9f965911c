"""The non-hierarchical family: beta priors on each group's, or each participant's, parameters."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import xarray as xr
from scipy.special import ndtr, ndtri

from mptbayes.design.matrices import Design
from mptbayes.design.predictors import Term
from mptbayes.errors import MPTError, listing
from mptbayes.families.beta import thetas
from mptbayes.families.family import Family, prior_lines, prior_phrases
from mptbayes.families.levels import SAMPLES, GroupLevel, GroupModel
from mptbayes.observations.counts import both_tails
from mptbayes.populations.population import BetaPopulation
from mptbayes.priors.choices import Priors
from mptbayes.priors.cut import CutPrior
from mptbayes.priors.distributions import Beta, Law
from mptbayes.priors.sources import Source
from mptbayes.trees.forest import Forest
from mptbayes.trees.program import Floats, probabilities


@dataclass(frozen=True)
class _PriorPopulation(BetaPopulation):
    """Nothing is learned from other participants, so a new one follows the prior."""

    cut: CutPrior = field(compare=False)

    def log_density(self, eta: Floats) -> Floats:
        return super().log_density(eta) + self.cut.log_factor(*both_tails(eta)) - self.cut.log_mass


@dataclass(frozen=True)
class Fixed(Family):
    """`theta` also has the ordered parameters. The ratios that impose their orders are uniform."""

    has_population = False

    theta: dict[str, Beta]
    forest: Forest
    pooling: bool

    @classmethod
    def of(cls, forest: Forest, priors: Priors, pooling: bool) -> Self:
        priors.allow_only(["theta"], "NonHierarchical")
        named = set(priors.theta) if isinstance(priors.theta, Mapping) else set()
        for name in named & set(forest.outcomes):
            forest.resolve(name, "priors, theta")
        if ratios := named & set(forest.ratios):
            raise MPTError(
                f"Under orders, priors are on your own parameters, not on {listing(ratios)}."
                " For those, write the order as a product, as in 'a = a_ratio * b'."
            )
        written = forest.unordered or forest
        names = tuple(forest.alone.get(name, name) for name in written.parameters)
        own = priors.by_parameter("theta", replace(written, parameters=names), Beta())
        return cls(own | dict.fromkeys(forest.ratios, Beta()), forest, pooling)

    @property
    def pooled(self) -> bool:
        return self.pooling

    @cached_property
    def prior(self) -> CutPrior:
        """Of one group's or participant's parameters."""
        return CutPrior(self.forest, self.theta)

    @property
    def claim(self) -> str:
        return f"participants are {'all alike' if self.pooled else 'unrelated'}"

    def priors(self, predicted: bool) -> dict[str, Any]:
        return {"theta": {n: own for n, own in self.theta.items() if n not in self.forest.ratios}}

    def describe(self, varying: Sequence[str], common: Sequence[str], predicted: bool) -> list[str]:
        lines = prior_lines("theta", self.theta, list(self.priors(predicted)["theta"]))
        orders = ", ".join(f"{small} < {large}" for small, large in self.forest.orders)
        return lines + [f"cut to the region where {orders}"] * bool(orders)

    def in_words(self, design: Design) -> list[str]:
        text = prior_phrases("the parameters", self.theta, list(self.priors(False)["theta"]))
        text[-1] += ", cut to the region that the orders leave" * bool(self.forest.orders)
        return text

    def n_parameters(self, design: Design) -> int:
        return len(design.effect_columns) * design.n_participants

    def term_prior(self, term: Term) -> Law:
        return self.theta[term.parameter]

    def location_parts(self, group: GroupModel, source: Source) -> tuple[Any, Any]:
        return group.effects()[..., 0, :], group.level.coefficients

    def location_prior(self, term: Term, varies: bool) -> Law | None:
        return None if self.forest.orders else self.term_prior(term)

    def build(
        self, source: Source, designs: Sequence[Design], shared: Sequence[str]
    ) -> list[GroupModel]:
        none = np.zeros((*source.leading, 0))
        population = self._population(designs[0], source.leading)
        if shared:
            return self._sharing(source, designs, shared, population)

        def participants(g: int) -> Any:
            shape = (designs[g].n_participants, len(self.forest.parameters))
            make = source.variable if self.pooled else source.effects
            return source.probit(make(f"theta_{g}", self.prior, shape, partial(thetas, g)))

        level = GroupLevel.without_items(population, none)
        return [GroupModel(level, partial(participants, g)) for g in range(len(designs))]

    def _sharing(
        self,
        source: Source,
        designs: Sequence[Design],
        shared: Sequence[str],
        population: BetaPopulation,
    ) -> list[GroupModel]:
        """Orders tie the groups' own parameters to the shared ones, so all are one variable."""
        joint, design = self.prior.across_groups(len(designs), shared), designs[0]
        place = joint.forest.parameters.index
        common = [place(term.parameter) for term in design.terms]
        own = [
            [place(f"{t.parameter}_group{g + 1}") for t in design.effects]
            for g in range(len(designs))
        ]

        def read(fit: Sequence[Any]) -> Floats:
            parts = [fit[0].level.coefficients, *(group.effects[..., 0, :] for group in fit)]
            return np.asarray(
                ndtr(np.concatenate(parts, -1))[..., np.argsort(np.concatenate([common, *own]))]
            )

        eta = source.probit(
            source.variable("theta_free", joint, (len(joint.forest.parameters),), read)
        )
        level = GroupLevel.without_items(population, eta[..., common])
        rows = (eta[..., None, np.array(places, dtype=int)] for places in own)
        return [GroupModel(level, partial(lambda row: row, row)) for row in rows]

    def _population(self, design: Design, leading: tuple[int, ...]) -> BetaPopulation:
        shapes = self.prior.shapes[:, design.targets(design.effects)]
        alpha, beta = (np.broadcast_to(own, (*leading, len(own))) for own in shapes)
        return _PriorPopulation.from_shapes(design.effect_names, alpha, beta, cut=self.prior)

    def quantities(self, group: GroupModel, design: Design) -> xr.Dataset:
        """With no population, the mean and SD are those of the participants within each draw."""
        forest, chains = self.forest, []
        for effects, common in zip(group.effects(), group.level.coefficients, strict=True):
            theta = ndtr(design.probits(effects.astype(float), common, []))
            theta = probabilities(forest.report_program, theta) if forest.bounded else theta
            spread = [theta.std(axis=1, ddof=1)] if design.n_participants > 1 else []
            chains.append([theta.mean(axis=1), *spread])
        values = zip(("theta_mean", "theta_sd"), np.swapaxes(chains, 0, 1), strict=False)
        return xr.Dataset(
            {name: ((*SAMPLES, "parameter"), own) for name, own in values},
            {"parameter": list(forest.reported)},
            {"named": " ".join(forest.named)},
        )

    def level(self, quantities: xr.Dataset, design: Design) -> GroupLevel:
        shared = ndtri(quantities["theta_mean"].to_numpy()[..., design.targets(design.terms)])
        return GroupLevel.without_items(self._population(design, shared.shape[:2]), shared)
