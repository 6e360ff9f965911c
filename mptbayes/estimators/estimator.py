"""What all estimators share: a model and analysis choices, and no data."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, fields
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, NamedTuple

from mptbayes.data.identity import Names, as_names
from mptbayes.data.sample import GroupColumns, Sample
from mptbayes.dataset import Data
from mptbayes.display import Described
from mptbayes.errors import MPTError, listing, one_of
from mptbayes.model import Model, forest_of
from mptbayes.progress import LastingMethods
from mptbayes.trees.forest import Forest

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

    from mptbayes.estimators.fit import Fit
    from mptbayes.hypotheses.cells import Factors


class Listing(NamedTuple):
    """How an estimator is known outside Python."""

    family: str  # for `mptbayes fit --family`
    kind: str  # in fingerprints, so it is permanent
    words: str  # in the methods text
    reference: str = ""  # which those words cite
    extras: tuple[str, ...] = ()  # what `mptbayes fit` can add to its output


@dataclass(frozen=True, repr=False)
class Estimator(Described, LastingMethods, ABC):
    """`group` names a column, or several whose levels are crossed.

    `equal_across_groups` lists parameters whose average all groups share.
    """

    _listing: ClassVar[Listing]
    _samples: ClassVar[bool] = False  # whether `fit` takes the sampler's options
    _has_medians: ClassVar[bool] = False  # whether its fits estimate `theta_median`
    _takes_links: ClassVar[bool] = False  # whether parameters may be positive or real

    model: Model
    _: KW_ONLY
    group: Annotated[GroupColumns, "A column of independent groups.", "--group", "-g"] = None
    equal_across_groups: Annotated[Names, "A parameter that the groups share."] = ()
    allow_unidentified: Annotated[bool, "Rely on priors or predictors."] = False

    def __post_init__(self) -> None:
        if not forest_of(self.model).parameters:
            raise MPTError("The model has no free parameter to estimate. Drop a restriction.")
        if not self._takes_links:
            remedy = "Use LatentTrait or MaximumLikelihood."
            self.model.forest.require_counts(type(self).__name__, remedy)
        if not self._takes_links and (places := self.model.forest.linked):
            raise MPTError(
                f"{type(self).__name__} is for probabilities, and"
                f" {listing(self.model.parameters[k] for k in places)} is none. Use LatentTrait or"
                " MaximumLikelihood."
            )
        one_of("allow_unidentified", self.allow_unidentified, True, False)
        columns = self.group if isinstance(self.group, list | tuple) else [self.group]
        if self.group is not None and not all(isinstance(name, str) for name in columns):
            raise MPTError(f"group must be a column's name or a list of names, not {self.group!r}.")
        columns = tuple(dict.fromkeys(as_names(self.group)))
        self._set("group", columns if len(columns) > 1 else next(iter(columns), None))
        self._resolve("equal_across_groups")
        if self.equal_across_groups and self.group is None:
            raise MPTError("equal_across_groups needs groups. Name their column with group=.")

    def _set(self, name: str, value: object) -> None:
        object.__setattr__(self, name, value)

    @property
    def _forest(self) -> Forest:
        """The model, with any parameters that the estimator adds."""
        return self.model.forest

    def _resolve(self, field: str) -> None:
        forest = self._forest
        chosen = {forest.resolve(name, field) for name in as_names(vars(self)[field])}
        self._set(field, tuple(name for name in forest.parameters if name in chosen))

    @property
    def _shared(self) -> tuple[str, ...]:
        """`equal_across_groups`, as free parameters."""
        return tuple(as_names(self.equal_across_groups))

    @abstractmethod
    def fit(
        self, data: "Data | pd.DataFrame", *, seed: int | None = None, progress: bool = True
    ) -> "Fit":
        """Fit the model to data."""

    def _fit_with(
        self, data: Data, seed: int | None, sampling: Mapping[str, Any], progress: bool = True
    ) -> "Fit":
        """For analyses that give one set of sampling options to all their estimators."""
        return self.fit(data, seed=seed, progress=progress, **(sampling if self._samples else {}))

    @abstractmethod
    def _restored(self, groups: "dict[str, xr.Dataset]", data: Data, seed: int) -> "Fit":
        """The fit whose `_stored` gave these groups."""

    def to_json(self) -> str:
        """The whole specification, defaults included. `mpt.estimator_from_json` reads it."""
        from mptbayes.estimators.codec import as_json

        return as_json(self)

    def _columns(self) -> list[str]:
        """The columns of the data that the options name."""
        return [*as_names(self.group), *self.model.forest.definitions.columns]

    def _factors(self, sample: Sample) -> "Factors":
        """What divides a fit of this sample into cells."""
        from mptbayes.design.matrices import plain_design
        from mptbayes.hypotheses.cells import Factors

        design = plain_design(sample.forest, sample.counts[:1])
        return Factors.of(sample, design, self.group, self._shared)

    def _check_questions(
        self, sample: Sample, hypotheses: Iterable[str], expressions: Iterable[str]
    ) -> None:
        """Refuse before the fit what could not be asked of it."""
        from mptbayes.hypotheses.claims import Expression, parse_claim

        for text in hypotheses:
            parse_claim(self._factors(sample), [text])
        for text in expressions:
            Expression.of(self._factors(sample), text)

    def _methods(self, sample: Sample) -> list[str]:
        """The choices, as sentences for a methods section."""
        shared = f", except for the averages of {', '.join(self._shared)}" * bool(self._shared)
        definitions = self.model.forest.definitions
        nodes = " and ".join(f"{name} = {text}" for name, text in definitions.formulas.items())
        families = {call.distribution.words for call in definitions.distributions.values()}
        times = [f"In each branch, the outcome followed {words}." for words in families]
        crossing = " × ".join(as_names(self.group))
        groups = [f"Each level of {crossing} had its own parameters{shared}."] * bool(self.group)
        return [f"We defined {nodes}."] * bool(nodes) + times + groups

    def _priors_in_force(self) -> dict[str, Any] | None:
        """For fingerprints, whether they were written or are defaults."""
        return None

    def _details(self) -> list[str]:
        return []

    def _choices(self) -> dict[str, Any]:
        names = (field.name for field in fields(self))
        return {name: vars(self)[name] for name in names if name not in ("model", "priors")}

    def __repr__(self) -> str:
        choices = ", ".join(f"{name}={value!r}" for name, value in self._choices().items())
        return "\n".join([f"{type(self).__name__}({choices})", *self._details(), repr(self.model)])
