"""What a Bayesian family is: a kind of population, with every prior filled in."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from mptbayes.design.matrices import Design
from mptbayes.design.predictors import Term
from mptbayes.families.levels import GroupDraws, GroupLevel, GroupModel, name_quantities
from mptbayes.priors.distributions import Law
from mptbayes.priors.sources import Source
from mptbayes.trees.program import Floats


@dataclass(frozen=True)
class Family:
    """Priors are by parameter.

    `central` is the quantity that is reported by default, and `tied` are those in which groups
    agree on a shared parameter. `scale` is where participants' values are correlated. With
    `shared_items`, an item has one effect in all groups.
    """

    has_population: ClassVar[bool] = True
    central: ClassVar[str] = "theta_mean"
    tied: ClassVar[tuple[str, ...]] = ("theta_mean",)
    scale: ClassVar[str] = "probability"

    shared_items: bool = field(default=False, kw_only=True)

    @property
    def pooled(self) -> bool:
        """Whether each group's counts are added up."""
        return False

    def get_strata(self, design: Design) -> dict[int, NDArray[np.intp]]:
        """Return the participants of each stratum, if strata have their own SDs."""
        return {}

    def get_variance_factors(self, design: Design, group_columns: Sequence[str]) -> list[str]:
        """Return the between-participant factors whose levels have their own SDs."""
        return list(group_columns) if self.has_population else []

    def count_shared_parameters(self, design: Design) -> int:
        """Count the SDs and correlations, of participants or items, that all groups share."""
        return 0

    @property
    def claim(self) -> str:
        """What it says about participants."""
        raise NotImplementedError

    def priors(self, predicted: bool) -> dict[str, Any]:
        """The entries of `Priors` that are in force, with or without formulas."""
        raise NotImplementedError

    def describe(self, varying: Sequence[str], common: Sequence[str], predicted: bool) -> list[str]:
        """Every prior in words, defaults included."""
        raise NotImplementedError

    def in_words(self, design: Design) -> list[str]:
        """The priors that this design uses, each as a phrase for a methods section."""
        varying, common = intercept_names(design)
        return self.describe(varying, common, bool(design.formulas))

    def n_parameters(self, design: Design) -> int:
        """Of one group's population."""
        return 2 * len(design.effect_columns)

    def term_prior(self, term: Term) -> Law:
        """Of a coefficient that all participants share."""
        raise NotImplementedError

    def mean_prior(self, term: Term) -> Law:
        """Of the average of an effect that varies."""
        return self.term_prior(term)

    def build(
        self, source: Source, designs: Sequence[Design], shared: Sequence[str]
    ) -> list[GroupModel]:
        """The model of each group. Their designs have the same columns."""
        raise NotImplementedError

    def location_parts(self, group: GroupModel, source: Source) -> tuple[Any, Any]:
        """What hypotheses are about, as probit values: the effects' averages, and coefficients."""
        population: Any = group.level.population
        return source.probit(population.mean), group.level.coefficients

    def locations(self, group: GroupModel) -> Floats:
        """By (..., column of the design)."""
        return np.concatenate(self.location_parts(group, Source()), axis=-1)

    def draw_locations(
        self, source: Source, designs: Sequence[Design], shared: Sequence[str]
    ) -> Floats:
        """By (..., group, column)."""
        return np.stack(list(map(self.locations, self.build(source, designs, shared))), axis=-2)

    def location_prior(self, term: Term, varies: bool) -> Law | None:
        """Of a location, or with a beta prior of its probability. None if it has no closed form."""
        return self.term_prior(term)

    def quantities(self, group: GroupModel, design: Design) -> xr.Dataset:
        """What a summary shows of one group's draws, and all that `level` needs."""
        return name_quantities(group.level, design)

    def level(self, quantities: xr.Dataset, design: Design) -> GroupLevel:
        """The inverse of `quantities`."""
        raise NotImplementedError

    def _terms(
        self,
        source: Source,
        name: str,
        terms: Sequence[Term],
        n_groups: int,
        shared: Sequence[str],
        read: Callable[[GroupDraws], Floats],
    ) -> Any:
        tied = [term.parameter in shared and not term.predictors for term in terms]
        return source.table(name, list(map(self.term_prior, terms)), n_groups, read, tied)


def prior_lines(symbol: str, priors: Mapping[str, Law], names: Sequence[str]) -> list[str]:
    users: dict[str, list[str]] = {}
    for name in names:
        users.setdefault(str(priors[name]), []).append(name)
    return [f"{symbol} ~ {prior} for {', '.join(own)}" for prior, own in users.items()]


def intercept_names(design: Design) -> list[list[str]]:
    """The parameters that vary between participants, and the others."""
    return [
        [t.parameter for t in own if not t.predictors] for own in (design.effects, design.terms)
    ]


def prior_phrases(what: str, priors: Mapping[str, Law], names: Sequence[str]) -> list[str]:
    """As in "Normal(0, 1) for the means", with the parameters' names if their priors differ."""
    users: dict[str, list[str]] = {}
    for name in dict.fromkeys(names):
        users.setdefault(priors[name].words, []).append(name)
    if len(users) == 1:
        return [f"{next(iter(users))} for {what}"]
    return [f"{prior} for {what} ({', '.join(own)})" for prior, own in users.items()]


def by_parameter(design: Design, varying: Any, common: Any) -> Any:
    """The intercepts among one group's effects and coefficients, in the model's order."""
    size = len(design.effect_columns)
    choice = np.eye(size + len(design.term_columns))[:, design.intercepts]
    return varying @ choice[:size] + (common @ choice[size:] if design.terms else 0)
