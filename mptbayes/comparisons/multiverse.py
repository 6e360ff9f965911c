"""One analysis under every estimation method (Singmann et al., 2024)."""

import itertools
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from mptbayes.data.groups import checked_groups
from mptbayes.dataset import Data, sample_of, seed_of
from mptbayes.display import as_html, results, row_names, wrapped
from mptbayes.engines.maximum_likelihood.testing import decisive_p
from mptbayes.errors import fraction, listing, unknown, whole_number
from mptbayes.estimators.bayesian import BetaMPT, NonHierarchical
from mptbayes.estimators.bayesian_fit import BayesianFit
from mptbayes.estimators.estimator import Estimator
from mptbayes.estimators.fit import Fit
from mptbayes.estimators.latent_class import LatentClass
from mptbayes.estimators.latent_trait import LatentTrait
from mptbayes.estimators.marginal import MarginalML
from mptbayes.estimators.maximum_likelihood import MaximumLikelihood
from mptbayes.estimators.maximum_likelihood_fit import MaximumLikelihoodFit
from mptbayes.estimators.registry import estimators
from mptbayes.model import Model, forest_of
from mptbayes.progress import Progress, lasting
from mptbayes.streams import Printable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_LEVEL, _MOST_CLASSES, _BOOTSTRAP = 0.95, 4, 500
_KEYS = ["method", "pooling", "kind", "group", "parameter"]
_COLUMNS = [*_KEYS, "estimate", "se", "lower", "upper", "p", "converged"]


class Method(NamedTuple):
    """An estimator with its options, and those of its `check_fit`."""

    estimator: type[Estimator]
    options: Mapping[str, Any] = {}
    check: Mapping[str, Any] = {}


_G2, _TEXTBOOK = {"statistic": "G2"}, {"errors": "multinomial"}
_APART = _TEXTBOOK | {"pooling": "none"}
METHODS = {
    # The ten methods of MPTmultiverse, under its names.
    "asymptotic_complete": Method(MaximumLikelihood, _TEXTBOOK),
    "asymptotic_no": Method(MaximumLikelihood, _APART, {"bootstrap": 0}),
    "pb_no": Method(MaximumLikelihood, _APART),
    "npb_no": Method(MaximumLikelihood, _APART),
    "simple": Method(NonHierarchical, _APART, _G2),
    "simple_pooling": Method(NonHierarchical, _TEXTBOOK, _G2),
    "trait": Method(LatentTrait, {"priors": "treebugs"}, _G2),
    "trait_uncorrelated": Method(LatentTrait, {"priors": "treebugs", "correlated": False}, _G2),
    "beta": Method(BetaMPT, {"priors": "treebugs"}, _G2),
    "betacpp": Method(BetaMPT, {"priors": "treebugs_cpp"}, _G2),
    "clustered_complete": Method(MaximumLikelihood, {"errors": "clustered"}),
    "trait_default": Method(LatentTrait, {}, _G2),
    "beta_default": Method(BetaMPT, {}, _G2),
    "marginal_ml": Method(MarginalML),
    "latent_class": Method(LatentClass),
}


def all_methods() -> dict[str, Method]:
    """An estimator that no named method uses takes part with its defaults."""
    used = {method.estimator for method in METHODS.values()}
    others = (kind for kind in estimators() if kind not in used)
    return METHODS | {kind._listing.family: Method(kind) for kind in others}


@dataclass(frozen=True, repr=False, eq=False)
class Multiverse(Printable):
    """`table` is tidy: its `kind` is mean, median, difference (of means) or fit."""

    table: pd.DataFrame
    failures: pd.DataFrame
    fits: dict[str, Fit]
    seconds: dict[str, float]
    sentence: str

    def _of_kind(self, kind: str) -> pd.DataFrame:
        return (
            self.table[self.table["kind"] == kind]
            .drop(columns="kind")
            .dropna(axis=1, how="all")
            .reset_index(drop=True)
        )

    @property
    def estimates(self) -> pd.DataFrame:
        """Population means, by method, group and parameter."""
        means = self.table[self.table["kind"] == "mean"]
        return means.drop(columns=["kind", "p"]).reset_index(drop=True)

    @property
    def medians(self) -> pd.DataFrame:
        """The latent-trait methods' medians, which TreeBUGS calls means."""
        return self._of_kind("median")

    @property
    def differences(self) -> pd.DataFrame:
        """Differences of the groups' means, with two-sided p."""
        return self._of_kind("difference")

    def plot(self) -> "Figure":
        """A forest plot with a panel for each parameter."""
        from mptbayes.output.plots.studies import multiverse_forest

        return multiverse_forest(self.table)

    def _parts(self) -> list[Any]:
        means = self.estimates
        marked = means.assign(
            method=means["method"].where(means["converged"], means["method"] + " (not converged)")
        )
        keys = ["group", "parameter"] if means["group"].any() else "parameter"
        wide = (
            marked.pivot_table("estimate", "method", keys, sort=False, dropna=False)
            if len(means)
            else means
        )
        return [
            self.sentence,
            results(wide, ["Population means."]),
            *(f"{row.method} failed: {row.error}" for row in self.failures.itertuples()),
        ]

    def __repr__(self) -> str:
        return "\n".join(
            wrapped([part])[0] if isinstance(part, str) else repr(part) for part in self._parts()
        )

    def _repr_html_(self) -> str:
        return as_html(*self._parts())


@lasting
def multiverse(
    model: Model,
    data: Data | pd.DataFrame,
    *,
    group: str | None = None,
    methods: Sequence[str] | None = None,
    seed: int | None = None,
    tolerance: float = 0.05,
    max_draws: int = 8000,
    progress: bool = True,
) -> Multiverse:
    """Fit complete, no and partial pooling, frequentist and Bayesian, and compare population means.

    Methods disagree where their means span more than `tolerance`. One that fails is listed in
    `failures`, and one that does not converge within `max_draws` is marked and left out of the
    verdict.

    Example:
    >>> mpt.multiverse(model, data, methods=["asymptotic_complete", "trait_default"], seed=1)
    """
    sample, seed = sample_of(data, forest_of(model)), seed_of(seed)
    model.forest.require_counts("multiverse", "Use LatentTrait or MaximumLikelihood.")
    known = all_methods()
    asked = [methods] if isinstance(methods, str) else methods
    names = list(known if asked is None else dict.fromkeys(asked))
    for name in set(names) - set(known):
        raise unknown("method", name, known)
    fraction("tolerance", tolerance)
    whole_number("max_draws", max_draws, 1)
    pairs = list(itertools.combinations(checked_groups(sample, group, (), False), 2))
    fits, seconds, failures, rows = {}, {}, [], []
    with Progress(progress, at_once=True) as bar:
        bar.stage("Fitting methods", len(names))
        for done, name in enumerate(names, start=1):
            start = time.perf_counter()
            try:
                estimator = known[name].estimator(model, group=group, **known[name].options)
                fit = _fit(estimator, Data(sample), seed, max_draws)
                pooling = estimator._choices().get("pooling", "partial")
                own = {"method": name, "pooling": pooling, "converged": fit.converged}
                rows += [row | own for row in _rows(name, fit, pairs, known[name].check)]
                fits[name] = fit
            except Exception as error:  # one method must not cost the others
                failures.append((name, f"{type(error).__name__}: {error}"))
            seconds[name] = time.perf_counter() - start
            bar.update(done)
    table = pd.DataFrame(rows, columns=_COLUMNS).astype({"converged": bool})
    return Multiverse(
        table,
        pd.DataFrame(failures, columns=["method", "error"]),
        fits,
        seconds,
        _verdict(table, fits, tolerance),
    )


def _fit(estimator: Estimator, data: Data, seed: int, max_draws: int) -> Fit:
    if not isinstance(estimator, LatentClass):
        return estimator._fit_with(data, seed, {"max_draws": max_draws}, progress=False)
    smallest = min(map(len, data.sample.groups(estimator.group).values()))
    counts = range(1, max(min(_MOST_CLASSES, smallest // 2), 1) + 1)
    fits = (replace(estimator, classes=k).fit(data, seed=seed, progress=False) for k in counts)
    return min(fits, key=lambda fit: fit.bic)


def _rows(
    name: str, fit: Fit, pairs: list[tuple[Any, Any]], check: Mapping[str, Any]
) -> Iterator[dict[str, Any]]:
    tables: list[tuple[str, tuple[str, str] | None, pd.DataFrame]]
    if isinstance(fit, MaximumLikelihoodFit) and name in ("pb_no", "npb_no"):
        # These leave out an estimate whose bootstrap interval covers the whole range.
        lower, upper = fit._maximum.uncertainty.bootstrap(
            _LEVEL, _BOOTSTRAP, np.random.default_rng(fit.seed), name == "pb_no"
        )
        usable = upper - lower < 0.99
        tables = [("mean", None, fit._maximum.averages(_LEVEL, usable))]
        tables += [
            ("difference", pair, fit._maximum.difference(*pair, _LEVEL, usable)) for pair in pairs
        ]
    else:
        tables = [("mean", None, fit.estimates("theta_mean")[1])]
        tables += [
            ("difference", pair, fit._differences(*pair, "theta_mean", _LEVEL)[1]) for pair in pairs
        ]
    if fit.estimator._has_medians:
        tables.append(("median", None, fit.estimates("theta_median")[1]))
    for kind, pair, table in tables:
        named = pd.DataFrame(table).reset_index().rename(columns={"mean": "estimate", "sd": "se"})
        if "prob_positive" in named:
            named["p"] = 2 * np.minimum(named["prob_positive"], 1 - named["prob_positive"])
        group = {"group": " - ".join(pair)} if pair else {} if "group" in named else {"group": ""}
        yield from named.assign(kind=kind, **group).to_dict("records")

    for key, row in fit.check_fit(**check).table.iterrows():
        p = row[decisive_p(row)]
        *group_name, statistic = (
            (key, "G2") if "df" in row else key if isinstance(key, tuple) else (key,)
        )
        yield {
            "kind": "fit",
            "group": "".join(group_name),
            "parameter": statistic,
            "estimate": row.iloc[0],
            "p": p,
        }


def _verdict(table: pd.DataFrame, fits: dict[str, Fit], tolerance: float) -> str:
    means = table[(table["kind"] == "mean") & table["converged"]].dropna(subset="estimate")
    left_out = [name for name, fit in fits.items() if not fit.converged]
    aside = f" Not converged, and left out of this: {listing(left_out)}." if left_out else ""
    if means["method"].nunique() < 2:
        return f"Too few methods gave results to compare.{aside}"
    keys = means["group"].str.cat(means["parameter"], sep=" ").str.strip()
    spans = means.groupby(keys, sort=False)["estimate"].agg(np.ptp)
    if spans.max() <= tolerance:
        return f"The methods agree: no mean differs by more than {spans.max():.3f}.{aside}"
    worst = means[keys == spans.idxmax()].set_index("method")["estimate"]
    disputed = spans.index[spans > tolerance]
    text = (
        f"The methods differ by more than {tolerance:g} on {listing(disputed)}; most on"
        f" {spans.idxmax()}, from {worst.min():.2f} ({worst.idxmin()}) to {worst.max():.2f}"
        f" ({worst.idxmax()})."
    )
    trait = next(
        (fits[n] for n in ("trait_default", "trait") if n in fits and fits[n].converged), None
    )
    if not isinstance(trait, BayesianFit):
        return f"{text} Whether pooling explains this takes a converged latent-trait fit.{aside}"
    bias = trait.check_aggregation(tolerance=tolerance, draws=400).table
    credible = ((bias["lower"] > 0) | (bias["upper"] < 0)) & (bias["mean"].abs() > tolerance / 2)
    if explained := [name for name in disputed if name in row_names(bias.index[credible])]:
        text += (
            " A failure of aggregation invariance credibly biases the pooled estimates of"
            f" {listing(explained)}."
        )
    if rest := [name for name in disputed if name not in explained]:
        text += (
            f" For {listing(rest)} no failure of aggregation invariance is evident; priors, misfit"
            " or the small-sample bias of individual estimates may be the cause."
        )
    return text + aside
