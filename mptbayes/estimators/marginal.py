"""The latent-trait model by marginal maximum likelihood."""

from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Literal, cast

import pandas as pd
import xarray as xr

from mptbayes import limits
from mptbayes.data.sample import Sample
from mptbayes.dataset import Data, sample_of, seed_of
from mptbayes.engines.marginal.maximum import MarginalProblem
from mptbayes.errors import MPTError, one_of, whole_number
from mptbayes.estimators.bayesian import Common
from mptbayes.estimators.estimator import Estimator, Listing
from mptbayes.estimators.latent_trait import (
    Correlated,
    EqualVariances,
    Factors,
    Formulas,
    LatentTrait,
)
from mptbayes.estimators.marginal_fit import MarginalFit, stored_optimum
from mptbayes.estimators.registry import as_kind
from mptbayes.hypotheses import cells
from mptbayes.posterior.analysis import Analysis
from mptbayes.progress import Progress

_MOST_NODES = 20_000


@dataclass(frozen=True, repr=False)
class MarginalML(Estimator):
    """The latent-trait model by marginal maximum likelihood (Nestler & Erdfelder, 2023).

    `method` integrates over each participant's effects: adaptive Gauss-Hermite "quadrature" with
    `points` on each axis, "qmc" with `points` in all, or "laplace". By default it is quadrature
    for up to 4 parameters that vary. `formulas` take predictors with one value per participant.
    Each enters all parameters that vary, unless "g ~ 1" keeps it out.

    Each cell of the between-participant factors has its own SDs and correlations, unless
    `equal_variances=True`. With `equal_variances="within_groups"`, only the levels of `group` have.

    Example:
    >>> mpt.MarginalML(model).fit(data).population()
    """

    _listing = Listing(
        family="marginal",
        kind="marginal maximum likelihood",
        words="a latent-trait model fitted by marginal maximum likelihood (Nestler & Erdfelder,"
        " 2023)",
        reference="Nestler, S., & Erdfelder, E. (2023). Random effects multinomial processing tree"
        " models: A maximum likelihood approach. Psychometrika, 88, 809–829.",
        extras=("intervals",),
    )
    _has_medians = True

    _: KW_ONLY
    correlated: Correlated = True
    common: Common = ()
    formulas: Formulas = ()
    factors: Factors = ()
    method: Annotated[Literal["quadrature", "qmc", "laplace"] | None, "The integration."] = None
    points: Annotated[int | None, "The number of points of the integration."] = None
    equal_variances: EqualVariances = False

    def __post_init__(self) -> None:
        super().__post_init__()
        one_of("method", self.method, None, "quadrature", "qmc", "laplace")
        for name, checked in self._structure._choices().items():
            self._set(name, checked)
        size = len(self.model.parameters) - len(self.common or ())
        self._set("method", self.method or ("quadrature" if size <= 4 else "qmc"))
        points = 3 if self.points is None else whole_number("points", self.points, 2)
        if (points**size if self.method == "quadrature" else points) > _MOST_NODES:
            raise MPTError(
                f"That is more than {_MOST_NODES:,} nodes for each participant. Use fewer points,"
                " or method='qmc'."
            )

    @property
    def _structure(self) -> LatentTrait:
        return cast(LatentTrait, as_kind(self, "LatentTrait"))

    def _columns(self) -> list[str]:
        return self._structure._columns()

    def _methods(self, sample: Sample) -> list[str]:
        return self._structure._methods(sample)

    def _analysis(self, sample: Sample) -> Analysis:
        """This estimator applied to a sample, in the form that the lower layers work on."""
        analysis = self._structure._analysis(sample)
        if analysis.design.crossed or not all(
            part.between for part in analysis.design.predictors.values()
        ):
            raise MPTError(
                "MarginalML takes only predictors with one value per participant. Use LatentTrait,"
                " or Model.for_conditions."
            )
        if min(map(len, analysis.groups.values())) <= len(analysis.design.effects):
            raise MPTError(
                "MarginalML needs more participants in each group than parameters that vary. Use"
                " LatentTrait."
            )
        return analysis

    def _factors(self, sample: Sample) -> cells.Factors:
        return self._analysis(sample).cells

    def _problem(self, analysis: Analysis, shared: tuple[str, ...]) -> MarginalProblem:
        designs = list(analysis.designs.values())
        return MarginalProblem(designs, self.correlated, shared, self.equal_variances)

    @property
    def _integration(self) -> tuple[str, int | None]:
        return str(self.method), self.points

    def fit(
        self, data: Data | pd.DataFrame, *, seed: int | None = None, progress: bool = True
    ) -> MarginalFit:
        """Find the estimates. They need no seed; it serves `check_fit`."""
        analysis = self._analysis(sample_of(data, self.model.forest))
        analysis.sample.forest.require_polynomial(
            "MarginalML", "Use LatentTrait or MaximumLikelihood."
        )
        analysis.refuse_too_many_effects(
            limits.CORRELATED_IN_MARGINAL_ML if self.correlated else limits.VARYING_PARAMETERS
        )
        analysis.refuse_unidentified()
        with Progress(progress) as bar:
            optimum = self._problem(analysis, self._shared).solve(*self._integration, bar)
        return MarginalFit(self, Data(analysis.sample), seed_of(seed), _optimum=optimum)

    def _restored(self, groups: dict[str, xr.Dataset], data: Data, seed: int) -> MarginalFit:
        return MarginalFit(self, data, seed, _optimum=stored_optimum(groups))
