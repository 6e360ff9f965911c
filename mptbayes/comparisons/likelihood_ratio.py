"""Likelihood-ratio tests between `MarginalML` fits."""

from mptbayes.comparisons.comparable import require_comparable
from mptbayes.engines.maximum_likelihood.significance import CHI_SQUARE, SignificanceTest
from mptbayes.engines.maximum_likelihood.testing import chi_square_p
from mptbayes.errors import MPTError
from mptbayes.estimators.fit import Fit
from mptbayes.estimators.marginal_fit import MarginalFit
from mptbayes.progress import lasting


@lasting
def likelihood_ratio_test(
    restricted: Fit, full: Fit, *, correction: bool = True
) -> SignificanceTest:
    """Test a `MarginalML` fit against one that it is nested in.

    The p has a `correction` for the number of participants: that of `fit.test` if only means are
    restricted, and otherwise Bartlett's. For a variance of 0, as with `common=`, it is
    conservative.

    Example:
    >>> same = mpt.MarginalML(model, group="group", equal_across_groups="D").fit(data)
    >>> mpt.likelihood_ratio_test(same, mpt.MarginalML(model, group="group").fit(data))
    """
    require_comparable({"The restricted fit": restricted, "The full fit": full})
    if not (isinstance(restricted, MarginalFit) and isinstance(full, MarginalFit)):
        raise MPTError(
            "This test is for two MarginalML fits. MaximumLikelihood has fit.test, and LatentClass"
            " fit.compare_classes."
        )
    statistic = 2 * (full.log_likelihood - restricted.log_likelihood)
    df = full.n_parameters - restricted.n_parameters
    if df < 1 or statistic < -0.1 - 2 * (
        full._optimum.integration_error + restricted._optimum.integration_error
    ):
        raise MPTError(
            "The first model is not nested in the second. Pass the restricted fit first, or use"
            " mpt.compare."
        )
    statistic = max(statistic, 0)
    if not correction:
        p = chi_square_p(statistic, df)
        return SignificanceTest.from_likelihood_ratio(statistic, df, p, CHI_SQUARE)
    return full._test_restriction(restricted, statistic)
