"""Comparisons of fits to the same data."""

from collections.abc import Mapping
from typing import Literal

import pandas as pd

from mptbayes.comparisons.comparable import all_of, require_comparable
from mptbayes.comparisons.prediction import by_prediction
from mptbayes.comparisons.ranking import by_information
from mptbayes.errors import MPTError, one_of, quote, whole_number
from mptbayes.estimators.bayesian_fit import BayesianFit
from mptbayes.estimators.fit import Fit
from mptbayes.estimators.frequentist_fit import FrequentistFit
from mptbayes.progress import lasting


@lasting
def compare(
    fits: Mapping[str, Fit],
    *,
    criterion: Literal["loo", "waic", "aic", "bic", "fia"] | None = None,
    draws: int = 1000,
) -> pd.DataFrame:
    """Rank fits of the same data, best first.

    Bayesian fits are ranked by PSIS-LOO for new participants ("loo"), or for comparison with
    TreeBUGS by the conditional "waic". Frequentist fits are ranked by "bic", "aic" or "fia",
    allowing for participants' differences unless they have `errors="multinomial"`.

    Example:
    >>> free, fair = (mpt.MaximumLikelihood(own) for own in (model, model.restrict("g = 0.5")))
    >>> mpt.compare({"free": free.fit(data), "fair": fair.fit(data)})
    """
    if not isinstance(fits, Mapping) or not fits:
        raise MPTError("compare needs a dictionary of fits by name.")
    require_comparable({f"The fit {quote(name)}": fit for name, fit in fits.items()})
    if bayesian := all_of(fits, BayesianFit):
        one_of("criterion", criterion or "loo", "loo", "waic")
        return by_prediction(bayesian, criterion == "waic", whole_number("draws", draws, 100))
    if frequentist := all_of(fits, FrequentistFit):  # type: ignore[type-abstract]
        one_of("criterion", criterion or "bic", "bic", "aic", "fia")
        return by_information(frequentist, criterion or "bic")
    raise MPTError("Bayesian and frequentist fits share no criterion. Compare fits of one kind.")
