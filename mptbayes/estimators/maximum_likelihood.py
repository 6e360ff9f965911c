"""`MaximumLikelihood`."""

from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np
import pandas as pd

from mptbayes.data.groups import checked_groups
from mptbayes.data.sample import Sample
from mptbayes.dataset import Data, sample_of, seed_of
from mptbayes.engines.maximum_likelihood.analysis import Maximum
from mptbayes.errors import MPTError, one_of, whole_number
from mptbayes.estimators.estimator import Estimator, Listing
from mptbayes.estimators.maximum_likelihood_fit import MaximumLikelihoodFit
from mptbayes.estimators.methods_text import POOLING
from mptbayes.progress import waiting

if TYPE_CHECKING:
    import xarray as xr

    from mptbayes.engines.maximum_likelihood.joint import JointMaximum
    from mptbayes.estimators.fit import Fit


@dataclass(frozen=True, repr=False)
class MaximumLikelihood(Estimator):
    """Maximum likelihood for each group's pooled counts, or with `pooling="none"` each participant.

    `errors` is "clustered" (by participant) or "multinomial"; by default, clustered unless each
    group is one row of counts. Each fit climbs from `starts` fixed points, and from more until its
    best maximum repeats.

    Example:
    >>> mpt.MaximumLikelihood(model, group="group").fit(data).test("D[young] = D[old]")
    """

    _listing = Listing(
        family="ml",
        kind="maximum likelihood",
        words="maximum likelihood (Hu & Batchelder, 1994)",
        reference="Hu, X., & Batchelder, W. H. (1994). The statistical analysis of general"
        " processing tree models with the EM algorithm. Psychometrika, 59, 21–47.",
        extras=("intervals", "fia"),
    )
    _takes_links = True

    _: KW_ONLY
    pooling: Annotated[Literal["complete", "none"], "The pooling of participants."] = "complete"
    errors: Annotated[Literal["clustered", "multinomial"] | None, "The kind of errors."] = None
    starts: Annotated[int, "The number of starting points."] = 16

    def __post_init__(self) -> None:
        super().__post_init__()
        one_of("pooling", self.pooling, "complete", "none")
        one_of("errors", self.errors, None, "clustered", "multinomial")
        whole_number("starts", self.starts, 1)
        if self.pooling == "none" and (self._shared or self.errors == "clustered"):
            raise MPTError("equal_across_groups and errors='clustered' need pooling='complete'.")

    def _maximum(self, sample: Sample, stored: np.ndarray | None = None) -> Maximum:
        """This estimator applied to a sample, in the form that the lower layers work on."""
        groups = checked_groups(sample, self.group, self._shared, self.allow_unidentified)
        pooled = self.pooling == "complete"
        return Maximum(sample, groups, pooled, self._shared, self.errors, self.starts, stored)

    def _joint(self, sample: Sample, stored: Any = None) -> "JointMaximum":
        """The same for a model whose branches have distributions."""
        from mptbayes.engines.maximum_likelihood.joint import JointMaximum

        own = self._maximum(sample)
        return JointMaximum(
            sample, own.groups, own.pooled, own.shared, self.errors, self.starts, stored
        )

    def fit(
        self, data: Data | pd.DataFrame, *, seed: int | None = None, progress: bool = True
    ) -> Any:
        """Find the estimates. They need no seed; it serves the fit's bootstraps and FIA.

        The result is a `MaximumLikelihoodFit`, or with response times an `OutcomeFit`.
        """
        with waiting("Finding the maximum", progress):
            sample = sample_of(data, self.model.forest)
            if sample.forest.definitions.distributions:
                joint = self._joint(sample)
                _ = joint.clustered, joint.peaks
                return _outcome_fit(self, Data(sample), seed_of(seed), joint)
            maximum = self._maximum(sample)
            _ = maximum.clusters, maximum.solution
        return MaximumLikelihoodFit(self, Data(sample), seed_of(seed), _maximum=maximum)

    def _restored(self, groups: "dict[str, xr.Dataset]", data: Data, seed: int) -> "Fit":
        stored = {name: own.to_numpy() for name, own in groups["estimates"].items()}
        if "theta" not in stored:
            joint = self._joint(data.sample, (stored["probit"], stored["reached"]))
            return _outcome_fit(self, data, seed, joint)
        maximum = self._maximum(data.sample, stored["theta"])
        return MaximumLikelihoodFit(self, data, seed, _maximum=maximum)

    def _check_questions(
        self, sample: Sample, hypotheses: Iterable[str], expressions: Iterable[str]
    ) -> None:
        """Other hypotheses may be restrictions or their files, and the fit takes no time."""
        super()._check_questions(sample, [text for text in hypotheses if "[" in text], expressions)

    def _methods(self, sample: Sample) -> list[str]:
        return [POOLING[self.pooling], *super()._methods(sample)]


def _outcome_fit(
    estimator: MaximumLikelihood, data: Data, seed: int, joint: "JointMaximum"
) -> "Fit":
    from mptbayes.estimators.outcome_fit import OutcomeFit

    return OutcomeFit(estimator, data, seed, _maximum=joint)
