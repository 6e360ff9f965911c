"""Which fits may be compared."""

from collections.abc import Mapping

import numpy as np

from mptbayes.data.outcomes import modelled_outcomes
from mptbayes.errors import MPTError, quote
from mptbayes.estimators.fit import Fit


def require_comparable(fits: Mapping[str, Fit]) -> None:
    reference = None
    for name, fit in fits.items():
        if not isinstance(fit, Fit):
            raise MPTError(
                f"{name} is not a fit but {quote(type(fit).__name__)}. Call fit(data) on the"
                " estimator first."
            )
        if not fit.converged:
            raise MPTError(
                f"{name} has not converged, so a comparison would mislead. Its summary gives the"
                " next step."
            )
        totals = fit.data.counts.groupby(level=0).sum().sort_index(axis=1)
        if reference is not None and not totals.equals(reference):
            raise MPTError(
                f"{name} is a fit of other data: the participants, categories or counts differ. "
                "Fit all models to the same data, with the same exclusions."
            )
        reference = totals
    first, *others = (
        np.sort(own[own != 0]) for own in (modelled_outcomes(f.data.sample) for f in fits.values())
    )
    if not all(np.array_equal(first, own) for own in others):
        raise MPTError(
            "These fits do not all model the same response times, so their likelihoods cannot be"
            " compared. Give each model distributions, and use the same trials and unit."
        )
    outcomes = [fit.data.sample.outcome for fit in fits.values()] if len(first) else []
    if len({outcome.bounds for outcome in outcomes if outcome}) > 1:
        raise MPTError(
            "These fits have different bounds on the outcome, so their likelihoods cannot be"
            " compared. Fit all models to data read with the same exclude_trials= and truncate=."
        )


def all_of[Kind: Fit](fits: Mapping[str, Fit], kind: type[Kind]) -> dict[str, Kind]:
    """The fits if all are of this kind, and otherwise none."""
    found = {name: fit for name, fit in fits.items() if isinstance(fit, kind)}
    return found if len(found) == len(fits) else {}
