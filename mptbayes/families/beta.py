"""The beta-MPT family: each parameter follows its own beta distribution."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import ndtr

from mptbayes.design.matrices import Design
from mptbayes.design.predictors import Term
from mptbayes.families.family import (
    Family,
    by_parameter,
    intercept_names,
    prior_lines,
    prior_phrases,
)
from mptbayes.families.levels import GroupLevel, GroupModel, level_of
from mptbayes.populations.population import BetaPopulation
from mptbayes.priors import treebugs
from mptbayes.priors.choices import Priors
from mptbayes.priors.distributions import Beta, HalfNormal, Law, Shape
from mptbayes.priors.sources import Source
from mptbayes.trees.forest import Forest
from mptbayes.trees.program import Floats


class _Participants(Law):
    """Their probabilities, given α and β."""

    def draw(self, size: Shape, rng: np.random.Generator, *given: Floats) -> Floats:
        alpha, beta = (np.maximum(shapes, 1e-300)[..., None, :] for shapes in given)
        return rng.beta(alpha, beta, size)

    def to_pymc(self, pm: Any, name: str, shape: Shape, *given: Any) -> Any:
        return pm.Beta(name, *given, shape=shape)


@dataclass(frozen=True)
class BetaFamily(Family):
    """`mean` is the prior of α/(α + β), or of a common parameter."""

    mean: dict[str, Beta]

    @staticmethod
    def of(forest: Forest, priors: Priors) -> BetaFamily:
        default = priors.base == "default"
        priors.allow_only(["mean", "dispersion"] * default, f"BetaMPT with {priors.base} priors")
        mean = priors.by_parameter("mean", forest, Beta())
        if default:
            return MeanAndDispersion(
                mean, priors.by_parameter("dispersion", forest, HalfNormal(0.7))
            )
        return ExponentialShapes(mean, floor=float(priors.base == "treebugs"))

    @property
    def claim(self) -> str:
        return "participants' parameters follow beta distributions"

    def priors(self, predicted: bool) -> dict[str, Any]:
        return {"mean": self.mean}

    def describe(self, varying: Sequence[str], common: Sequence[str], predicted: bool) -> list[str]:
        first = "theta ~ Beta(alpha, beta) across participants"
        return [first, *self._shape_lines(varying), *prior_lines("theta", self.mean, common)]

    def term_prior(self, term: Term) -> Law:
        return self.mean[term.parameter]

    def _shape_lines(self, varying: Sequence[str]) -> list[str]:
        raise NotImplementedError

    def _shapes(
        self, source: Source, effects: Sequence[Term], n_groups: int, shared: Sequence[str]
    ) -> tuple[Any, Any]:
        """α and β by (..., group, effect)."""
        raise NotImplementedError

    def build(
        self, source: Source, designs: Sequence[Design], shared: Sequence[str]
    ) -> list[GroupModel]:
        design, groups = designs[0], range(len(designs))
        alpha, beta = self._shapes(source, design.effect_columns, len(groups), shared)
        common = self._terms(
            source,
            "common_free",
            design.term_columns,
            len(groups),
            shared,
            lambda g: ndtr(g.level.coefficients),
        )

        def participants(g: int) -> Any:
            shape, shapes = (
                (designs[g].n_participants, len(design.effects)),
                (alpha[..., g, :], beta[..., g, :]),
            )
            return source.probit(
                source.effects(f"theta_{g}", _Participants(), shape, partial(thetas, g), *shapes)
            )

        def each(varying: Any, others: Any, missing: Any = 0) -> list[Any]:
            return [
                by_parameter(design, varying[..., g, :], others[..., g, :]) + missing
                for g in groups
            ]

        absent = np.where(np.array(design.intercepts) < len(design.effects), 0, np.nan)
        source.publish("theta_mean", lambda: each(alpha / (alpha + beta), common), "parameter")
        source.publish("alpha", lambda: each(alpha, common, absent), "parameter")
        source.publish("beta", lambda: each(beta, common, absent), "parameter")
        return [
            GroupModel(
                GroupLevel.without_items(
                    BetaPopulation.from_shapes(
                        design.effect_names, alpha[..., g, :], beta[..., g, :]
                    ),
                    source.probit(common[..., g, :]),
                ),
                partial(participants, g),
            )
            for g in groups
        ]

    def level(self, quantities: xr.Dataset, design: Design) -> GroupLevel:
        own = quantities.sel(parameter=[term.parameter for term in design.effects])
        moments = (own[name].to_numpy() for name in ("theta_mean", "theta_sd"))
        return level_of(BetaPopulation(design.effect_names, *moments), quantities, design)


@dataclass(frozen=True)
class MeanAndDispersion(BetaFamily):
    """`dispersion` is the prior of 1/√(α + β)."""

    dispersion: dict[str, Law]

    def priors(self, predicted: bool) -> dict[str, Any]:
        return {"mean": self.mean, "dispersion": self.dispersion}

    def _shape_lines(self, varying: Sequence[str]) -> list[str]:
        means = prior_lines("alpha/(alpha+beta)", self.mean, varying)
        return means + prior_lines("1/sqrt(alpha+beta)", self.dispersion, varying)

    def in_words(self, design: Design) -> list[str]:
        varying, common = intercept_names(design)
        means = prior_phrases("the means", self.mean, varying + common)
        return means + prior_phrases("the dispersions 1/√(α + β)", self.dispersion, varying)

    def _shapes(
        self, source: Source, effects: Sequence[Term], n_groups: int, shared: Sequence[str]
    ) -> tuple[Any, Any]:
        mean = self._terms(
            source,
            "mean_free",
            effects,
            n_groups,
            shared,
            lambda g: g.level.population.moments()[0],
        )
        laws = [self.dispersion[term.parameter] for term in effects]
        dispersion = source.table(
            "dispersion", laws, n_groups, lambda g: sum(g.level.population.shapes) ** -0.5
        )
        return mean / dispersion**2, (1 - mean) / dispersion**2


@dataclass(frozen=True)
class ExponentialShapes(BetaFamily):
    """TreeBUGS's priors: α and β are exponential above `floor`."""

    floor: float

    def _shape_lines(self, varying: Sequence[str]) -> list[str]:
        return [f"alpha, beta ~ {self.floor:g} + {treebugs.Exponential()}"]

    def in_words(self, design: Design) -> list[str]:
        shapes = f"{f'{self.floor:g} + ' * bool(self.floor)}{treebugs.Exponential()} for α and β"
        return [shapes, *prior_phrases("shared values", self.mean, intercept_names(design)[1])]

    def location_prior(self, term: Term, varies: bool) -> Law | None:
        return None if varies and self.floor else self.term_prior(term)

    def _shapes(
        self, source: Source, effects: Sequence[Term], n_groups: int, shared: Sequence[str]
    ) -> tuple[Any, Any]:
        def shape(k: int, name: str) -> Any:
            laws = [treebugs.Exponential()] * len(effects)
            return self.floor + source.table(
                name, laws, n_groups, lambda g: g.level.population.shapes[k] - self.floor
            )

        return shape(0, "alpha_excess"), shape(1, "beta_excess")


def thetas(g: int, fit: Sequence[Any]) -> Floats:
    """A group's participants' probabilities, inside the bounds."""
    return np.asarray(ndtr(fit[g].effects.astype(float)).clip(1e-300, 1 - 1e-16))
