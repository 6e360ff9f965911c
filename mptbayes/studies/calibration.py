"""Simulation-based calibration (Talts et al., 2018): does the sampler find the posterior?"""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pandas as pd

from mptbayes.data.wide import read_wide
from mptbayes.dataset import Data
from mptbayes.display import Check, results
from mptbayes.errors import MPTError, counted, whole_number
from mptbayes.estimators import meaning
from mptbayes.estimators.bayesian import BayesianEstimator
from mptbayes.formats.files import FilePath
from mptbayes.observations.outcomes import with_drawn_outcomes
from mptbayes.populations.simulation import Items
from mptbayes.progress import lasting
from mptbayes.studies import format1
from mptbayes.studies.runner import Store, run_tasks

if TYPE_CHECKING:
    from matplotlib.figure import Figure

N_RANKS, N_BINS = 100, 10


@dataclass(frozen=True, repr=False, eq=False)
class Calibration(Check):
    """`ranks` has the rank of each true value among 99 posterior draws, for every replication."""

    ranks: pd.DataFrame

    def plot(self) -> "Figure":
        """A histogram of each quantity's ranks, with the band that holds 99% of uniform bins."""
        from mptbayes.output.plots.studies import rank_histograms

        return rank_histograms(self.ranks, N_RANKS, N_BINS)


def _replicate(
    estimator: BayesianEstimator,
    participants: int,
    items: Items,
    seed: int,
    max_draws: int,
    number: int,
) -> pd.DataFrame:
    from mptbayes.posterior.quantities import flatten

    prior_seed, fit_seed = np.random.SeedSequence([seed, number]).generate_state(2).tolist()
    prior = estimator.sample_prior(draws=1, participants=participants, items=items, seed=prior_seed)
    counts = prior["prior_predictive"].to_dataset()["counts"][0, 0].to_pandas()
    forest, theta = estimator.model.forest, prior["prior"].to_dataset()["theta"][0, 0]
    eta = np.column_stack(
        [forest.link(n).inverse(theta.sel(parameter=n)) for n in forest.parameters]
    )
    sample = with_drawn_outcomes(
        read_wide(counts, forest), eta, np.random.default_rng([prior_seed, 1])
    )
    fit = estimator.fit(Data(sample), seed=fit_seed, progress=False, max_draws=max_draws)
    # The others are functions of these.
    names = (
        ["mu", "sigma", "rho", "total_time"]
        if "mu" in fit.posterior.sampled
        else ["theta_mean", "theta_sd"]
    )
    labels, truth = flatten(prior["prior"].to_dataset(), names)
    own, draws = flatten(fit.posterior.sampled, names)
    spaced = draws[own.get_indexer(labels)].reshape(len(labels), -1)[
        :, fit.posterior.picks(N_RANKS - 1)
    ]
    ranks = (spaced < truth[:, 0]).sum(axis=1)
    return labels.to_frame(index=False).assign(
        replication=number, rank=ranks, converged=fit.converged
    )


@lasting
def calibrate(
    estimator: BayesianEstimator,
    *,
    participants: int,
    items: Items,
    seed: int,
    replications: int = 500,
    max_draws: int = 4000,
    folder: FilePath | None = None,
    workers: int | None = None,
    client: Any = None,
    progress: bool = True,
) -> Calibration:
    """Draw populations from the priors, simulate, fit, and test that the true values' ranks are
    uniform.

    Fits that do not converge within `max_draws` are counted and kept, since dropping them would
    bias the ranks. The last four arguments are as in `Study.run`.

    Example:
    >>> mpt.calibrate(mpt.LatentTrait(model), participants=16, items=10, seed=1)
    """
    from scipy import stats

    from mptbayes.engines.maximum_likelihood.testing import holm

    if not isinstance(estimator, BayesianEstimator) or estimator._columns():
        raise MPTError("calibrate needs a Bayesian estimator without group= or formulas=.")
    count = whole_number("replications", replications, 5 * N_BINS)
    settings = (participants, items, whole_number("seed", seed, 0), max_draws)
    store = Store(
        folder,
        lambda: {"estimator": meaning.of_estimator(estimator), "settings": meaning.plain(settings)},
        lambda old: format1.is_same(old, {"calibration": (estimator, *settings)}),
    )
    fitted = format1.estimator(store.earlier["calibration"][0]) if store.earlier else estimator
    tasks = [
        partial(_replicate, cast(BayesianEstimator, fitted), *settings, number)
        for number in range(count)
    ]
    run_tasks(tasks, store, workers, client, progress)
    ranks = pd.concat([store[number] for number in range(count)], ignore_index=True)

    def uniformity(own: pd.Series) -> float:
        return float(stats.chisquare(np.bincount(own * N_BINS // N_RANKS, minlength=N_BINS)).pvalue)

    table = ranks.groupby(["quantity", "parameter"], sort=False)["rank"].agg(
        mean_rank="mean", p=uniformity
    )
    table["p_holm"] = holm(table["p"].to_numpy())
    passed = bool((table["p_holm"] >= 0.05).all())
    unconverged = ranks.loc[~ranks["converged"], "replication"].nunique()
    sentence = (
        f"The ranks {'are consistent with' if passed else 'DEPART from'} uniformity over {count:,}"
        f" simulated data sets (χ² on {N_BINS} bins, smallest adjusted p ="
        f" {table['p_holm'].min():.3f}). {counted(unconverged, 'fit')} did not converge."
    )
    notes = store.describe_format() if store.earlier else ()
    return Calibration(passed, results(table, notes=notes), sentence, ranks)
