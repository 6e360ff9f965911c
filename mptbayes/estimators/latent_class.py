"""`LatentClass` and its fit."""

from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import Annotated, Literal

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special

from mptbayes.checks.structure import class_structure, one_more_class
from mptbayes.data.groups import checked_groups, in_group
from mptbayes.dataset import Data, sample_of, seed_of
from mptbayes.display import Check, by_group, ordered_index
from mptbayes.engines.latent_class import Classes, fit_classes
from mptbayes.engines.maximum_likelihood.bootstrap import bootstrap_p
from mptbayes.engines.maximum_likelihood.maximum import log_likelihoods
from mptbayes.engines.maximum_likelihood.wald import NormalEstimates
from mptbayes.errors import MPTError, counted, one_of, tails, whole_number
from mptbayes.estimators.estimator import Estimator, Listing
from mptbayes.estimators.frequentist_fit import TIED, FrequentistFit, unidentified_note
from mptbayes.progress import Progress
from mptbayes.trees.program import Floats

type Intervals = Literal["robust", "wald"]

SIZE = "(size)"
_WORDS = {
    "robust": "Wilson intervals that allow for differences within classes",
    "wald": "Wald intervals, which take all members of a class to be alike",
}


def _wilson(estimate: Floats, margin: Floats) -> tuple[Floats, Floats]:
    """Wilson's interval, for the number of trials that would give this Wald margin."""
    # On a bound the margin is that of one trial's distance from it.
    weight = margin**2 / np.maximum(estimate * (1 - estimate), margin / 4 + 1e-100)
    centre, half = (
        estimate + weight / 2,
        np.sqrt(weight * abs(estimate * (1 - estimate)) + weight**2 / 4),
    )
    return (centre - half) / (1 + weight), (centre + half) / (1 + weight)


@dataclass(frozen=True, repr=False)
class LatentClass(Estimator):
    """Each group is a mixture of `classes` kinds of participant (Klauer, 2006), fitted by EM.

    Example:
    >>> mpt.LatentClass(model, classes=2).fit(data, seed=1).classes()
    """

    _listing = Listing(
        family="latent-class",
        kind="latent class",
        words="a latent-class model (Klauer, 2006)",
        reference="Klauer, K. C. (2006). Hierarchical multinomial processing tree models: A"
        " latent-class approach. Psychometrika, 71, 7–31.",
        extras=("intervals",),
    )

    _: KW_ONLY
    classes: Annotated[int, "The number of classes."] = 2
    starts: Annotated[int, "The number of starting points."] = 40

    def __post_init__(self) -> None:
        super().__post_init__()
        whole_number("classes", self.classes, 1)
        whole_number("starts", self.starts, 1)
        if self._shared:
            raise MPTError(
                "One group's classes do not correspond to another's, so LatentClass cannot use"
                " equal_across_groups."
            )

    def fit(
        self, data: Data | pd.DataFrame, *, seed: int | None = None, progress: bool = True
    ) -> LatentClassFit:
        """Run EM from random starts and keep the best. Classes are numbered from the largest."""
        sample, seed = sample_of(data, self.model.forest), seed_of(seed)
        sample.forest.require_polynomial("LatentClass", "Use LatentTrait or MaximumLikelihood.")
        groups = checked_groups(sample, self.group, (), self.allow_unidentified)
        rng = np.random.default_rng(seed)
        if min(map(len, groups.values())) < 2 * self.classes:
            raise MPTError(
                f"classes={self.classes} needs at least {2 * self.classes} participants in each"
                " group."
            )
        solutions = {}
        with Progress(progress) as bar:
            bar.stage("Running EM", len(groups))
            for name, people in groups.items():
                counts = sample.by_participant.counts[people]
                solutions[name] = fit_classes(sample.forest, counts, self.classes, self.starts, rng)
                bar.update(len(solutions))
        return LatentClassFit(self, Data(sample), seed, _solutions=solutions)

    def _restored(self, groups: dict[str, xr.Dataset], data: Data, seed: int) -> LatentClassFit:
        stored = (groups["estimates"][name].to_numpy() for name in ("sizes", "theta", "settled"))
        counts = data.sample.by_participant.counts.astype(float)
        solutions = {
            name: Classes(data.sample.forest, counts[people], sizes, theta, bool(settled))
            for (name, people), sizes, theta, settled in zip(
                data.sample.groups(self.group).items(), *stored, strict=True
            )
        }
        return LatentClassFit(self, data, seed, _solutions=solutions)


@dataclass(frozen=True, repr=False, eq=False)
class LatentClassFit(FrequentistFit):
    """Class sizes and parameters, memberships, and tests."""

    estimator: LatentClass
    _: KW_ONLY
    _solutions: dict[str | None, Classes]

    @property
    def log_likelihood(self) -> float:
        """Without the multinomial coefficients."""
        return sum(solution.log_likelihood for solution in self._solutions.values())

    @property
    def n_parameters(self) -> int:
        """Each class's parameters, and all sizes but one."""
        return sum(
            solution.theta.size + len(solution.sizes) - 1 for solution in self._solutions.values()
        )

    def _problems(self) -> list[str]:
        return [
            f"EM did not settle{in_group(name)}. Try fewer classes."
            for name, own in self._solutions.items()
            if not own.settled
        ] + [TIED] * any(own.tied for own in self._solutions.values())

    @cached_property
    def _normal(self) -> NormalEstimates:
        return self._normal_means([own.mean_estimates() for own in self._solutions.values()])

    def _rows(
        self, group: str | None, by_class: bool, level: float, intervals: str
    ) -> pd.DataFrame:
        one_of("intervals", intervals, *_WORDS)
        own, names, robust = self._solutions[group], self.model.forest.named, intervals == "robust"
        if by_class:
            keys = ((c + 1, name) for c in range(len(own.sizes)) for name in (SIZE, *names))
            index: pd.Index = ordered_index(keys, ["class", "parameter"])
        else:
            index = pd.Index(names, name="parameter")
        estimate, variance, df = own.by_class(robust) if by_class else own.means(robust)
        bias = own.aggregation_bias if robust and not by_class else 0
        margin = special.stdtrit(df, tails(level)[1]) * np.sqrt(variance)
        lower, upper = (
            _wilson(estimate, margin) if robust else (estimate - margin, estimate + margin)
        )
        columns = {
            "estimate": estimate,
            "se": np.sqrt(variance),
            "lower": np.fmax(lower - np.maximum(bias, 0), 0),
            "upper": np.fmin(upper - np.minimum(bias, 0), 1),
        }
        return pd.DataFrame(columns, index)

    def _table(self, by_class: bool, title: str, level: float, intervals: str) -> pd.DataFrame:
        table = by_group(
            {name: self._rows(name, by_class, level, intervals) for name in self._solutions}
        )
        return self._results(
            table,
            f"{title}, for {counted(len(self.data), 'participant')} from"
            f" {self.data.sample.source}.",
            notes=[
                f"{100 * level:g}% {_WORDS[intervals]}. {self._criteria()}",
                unidentified_note(table),
            ],
        )

    def summary(self, *, level: float = 0.95, intervals: Intervals = "robust") -> pd.DataFrame:
        """Population means by (group and) parameter: the classes' values, weighted by size.

        "robust" `intervals` allow for differences within classes and for few participants.
        "wald" gives the textbook ones. What the data cannot identify is NaN.
        """
        classes = counted(self.estimator.classes, "latent class", "latent classes")
        title = f"Means over {classes}; see .classes()"
        return self._table(False, title, level, intervals)

    def classes(self, *, level: float = 0.95, intervals: Intervals = "robust") -> pd.DataFrame:
        """Each class's "(size)" and parameters."""
        return self._table(True, "Latent classes", level, intervals)

    def memberships(self) -> pd.DataFrame:
        """Each participant's probability of belonging to each class of their group."""
        values = np.empty((len(self.data), self.estimator.classes))
        for name, people in self._groups.items():
            values[people] = self._solutions[name].memberships
        columns = pd.RangeIndex(1, values.shape[1] + 1, name="class")
        people = pd.Index(self.data.participants, name="participant")
        return self._results(pd.DataFrame(values, people, columns), "Membership probabilities.")

    def difference(
        self, first: object, second: object, *, level: float = 0.95, intervals: Intervals = "robust"
    ) -> pd.DataFrame:
        """The first group's means minus the second's, with the two-sided p of `test`.

        `intervals="wald"` gives the textbook's z test instead.
        """
        one_of("intervals", intervals, *_WORDS)
        normal = None
        if intervals == "wald":
            groups = []
            for solution in self._solutions.values():
                mean, variance, _ = solution.means(False)
                df, bias = np.full(len(mean), 1e9), np.zeros(len(mean))
                groups.append((mean, np.diag(np.nan_to_num(variance)), df, bias))
            normal = self._normal_means(groups)
        return self._compare_groups(first, second, self.model.forest.named, level, normal)

    def check_fit(self, *, bootstrap: int = 200, seed: int | None = None) -> Check:
        """Bootstrap tests of the mean structure (T1) and the covariance structure (T2)."""
        rng, samples = self._rng(seed), self._samples(bootstrap, len(self._groups))
        with Progress() as progress:
            tables = {
                name: class_structure(own, samples, rng, progress)
                for name, own in self._solutions.items()
            }
        return self._structure_check(tables, f"p is from {samples:,} refitted parametric samples.")

    def compare_classes(self, *, bootstrap: int = 100, seed: int | None = None) -> pd.DataFrame:
        """AIC and BIC from one class up to this fit's, and a bootstrap test of each against
        one fewer.
        """
        rng, samples = self._rng(seed), whole_number("bootstrap", bootstrap, 0)
        fits = [
            replace(self.estimator, classes=k).fit(self.data, seed=self.seed)
            for k in range(1, self.estimator.classes)
        ] + [self]
        rows = [fit._criteria_row() for fit in fits]
        with Progress() as progress:
            for row, fewer, more in zip(rows[1:], fits, fits[1:], strict=False):
                row["statistic"] = max(2 * (more.log_likelihood - fewer.log_likelihood), 0)
                if samples:
                    replicated = np.sum(
                        [
                            one_more_class(own, samples, rng, progress)
                            for own in fewer._solutions.values()
                        ],
                        axis=0,
                    )
                    row["p"] = bootstrap_p(row["statistic"], replicated)
        table = pd.DataFrame(rows, pd.RangeIndex(1, len(rows) + 1, name="classes"))
        note = (
            "AIC tends to choose too many. Classes also imitate continuous differences, so they do"
            " not prove that there are kinds of people."
        )
        best = counted(int(table["bic"].idxmin()), "class", "classes")
        return self._results(table, f"BIC prefers {best}.", notes=[note])

    def _stored(self) -> dict[str, xr.Dataset]:
        solutions = self._solutions.values()
        variables = {
            "sizes": (("group", "class"), [own.sizes for own in solutions]),
            "theta": (("group", "class", "parameter"), [own.theta for own in solutions]),
            "settled": (("group",), [own.settled for own in solutions]),
        }
        return {"estimates": xr.Dataset(variables, {"parameter": list(self.model.parameters)})}

    def _reported_tables(self) -> list[pd.DataFrame]:
        return [self.summary(), self.classes()]

    def _methods(self) -> list[str]:
        return [
            f"We fitted {counted(self.estimator.classes, 'class', 'classes')} by EM from"
            f" {counted(self.estimator.starts, 'start')}. We report population means with 95%"
            " Wilson intervals from sandwich errors over participants."
        ]

    def _alike(self) -> object:
        return self.estimator.classes

    def _own_likelihoods(self) -> list[Floats]:
        forest, counts = self.data.sample.forest, self.data.sample.by_participant.counts
        return [
            special.logsumexp(
                log_likelihoods(forest, counts[people, None], own.theta), 1, own.sizes
            )
            for people, own in zip(self._groups.values(), self._solutions.values(), strict=True)
        ]

    def __repr__(self) -> str:
        return repr(self.classes())
