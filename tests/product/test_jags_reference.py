"""Against stored JAGS results on a simulated table, within 4 combined Monte Carlo SEs."""

import pandas as pd
import pytest

import mptbayes as mpt
from tests.support.monte_carlo import assert_mean
from tests.support.paths import ROOT

STORED = ROOT / "tests/jags"
CASES = {
    "trait": (mpt.LatentTrait, {}),
    "slope": (mpt.LatentTrait, {"formulas": "r ~ age"}),
    "beta": (mpt.BetaMPT, {}),
}


def fitted(model, case, priors):
    family, options = CASES[case]
    data = mpt.read_data(STORED / "counts_simulated.csv", model)
    fit = family(model, priors=priors, **options).fit(data, seed=1)
    assert fit.converged
    return fit.idata["posterior"]


def assert_matches(posterior, case):
    for row in pd.read_csv(STORED / "posterior.csv", index_col="case").loc[case].itertuples():
        place = dict(zip(("parameter", "other_parameter"), row.parameters.split(), strict=False))
        draws = posterior[row.quantity].sel(
            {"predictor": "r ~ age"} if row.quantity == "slope" else place
        )
        what = f"{row.quantity} of {row.parameters}"
        assert_mean(draws, row.mean, row.mean_mcse, what)
        assert_mean((draws - row.mean) ** 2, row.variance, row.variance_mcse, f"variance, {what}")


@pytest.mark.parametrize("case", CASES)
def test_treebugs_priors_give_the_posterior_of_jags(pairs, case):
    assert_matches(fitted(pairs, case, "treebugs"), case)


@pytest.mark.parametrize("case", CASES)
def test_the_comparison_tells_other_priors_apart(pairs, case):
    posterior = fitted(pairs, case, "default")
    with pytest.raises(AssertionError, match="against"):
        assert_matches(posterior, case)
