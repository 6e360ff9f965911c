"""Bayes factors between fits of the same data."""

import math

from mptbayes.comparisons.claims import contrasted_claims
from mptbayes.comparisons.comparable import require_comparable
from mptbayes.errors import MPTError, whole_number
from mptbayes.estimators.bayesian_fit import BayesianFit
from mptbayes.estimators.fit import Fit
from mptbayes.evidence.results import BayesFactor
from mptbayes.hypotheses.decisions import DecisionRule
from mptbayes.progress import lasting


@lasting
def bayes_factor(
    fit: Fit,
    other: Fit,
    *,
    draws: int | None = None,
    seed: int | None = None,
    progress: bool = True,
) -> BayesFactor:
    """The Bayes factor of `fit` against `other`, by Warp-III bridge sampling.

    The result says which two claims it compared. A restriction claims to hold for every
    participant, not only on average.

    Each model is sampled anew, with 4 chains of `draws`. By default they take 2,000 to 8,000
    draws, aiming at an error of 0.1 in ln BF. An unstable estimate goes on to 8,000 draws, and
    is then an error.

    Example:
    >>> same = mpt.LatentTrait(model, group="group", equal_across_groups="D").fit(data, seed=1)
    >>> mpt.bayes_factor(fit, same)
    """
    require_comparable({"The first fit": fit, "The second fit": other})
    if not (isinstance(fit, BayesianFit) and isinstance(other, BayesianFit)):
        raise MPTError(
            "A Bayes factor needs two Bayesian fits. mpt.compare ranks any fits of one kind."
        )
    analyses = fit.posterior.analysis, other.posterior.analysis
    claims = [f"the claim that {text}" for text in contrasted_claims(*analyses)]
    if all(one.pooled for one in analyses) and any(one.clustered for one in analyses):
        raise MPTError(
            "Both fits pool participants, so their Bayes factor would take differences between"
            " participants for evidence. Compare LatentTrait fits, or for the textbook Bayes factor"
            " fit both with errors='multinomial'."
        )
    first, second = (
        one.marginal_likelihood(
            draws=draws,
            seed=None if seed is None else 2 * whole_number("seed", seed, 0) + k,
            progress=progress,
        )
        for k, one in enumerate((fit, other))
    )
    log_bf, error = first.value - second.value, math.hypot(first.error, second.error)
    verdict = DecisionRule().decide_effect(log_bf, error)
    return BayesFactor(
        log_bf, error, *claims, verdict=verdict, log_bf_narrow=log_bf, log_bf_wide=log_bf
    )
