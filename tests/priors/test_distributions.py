"""Each prior's density, draws and PyMC form describe one distribution."""

import numpy as np
import pymc as pm
import pytest
from scipy import integrate, stats

import mptbayes as mpt
from mptbayes.priors import treebugs
from mptbayes.priors.distributions import Distribution
from tests.support.monte_carlo import assert_share

SCALARS = [
    (mpt.Normal(0.3, 2), -np.inf),
    (mpt.StudentT(3, 0.3, 2), -np.inf),
    (mpt.HalfNormal(2), 0),
    (mpt.HalfStudentT(3, 2), 0),
    (mpt.Beta(2, 3), 0),
    (treebugs.GammaPrecision(), 0),
    (treebugs.Exponential(), 0),
    (treebugs.MultivariateCauchy(), -np.inf),
]


def test_every_public_prior_is_here():
    public = {kind for name, kind in Distribution.kinds.items() if name in mpt.__all__}
    assert public <= {type(law) for law, _ in SCALARS} | {mpt.LKJ}


@pytest.mark.parametrize(("law", "lowest"), SCALARS, ids=str)
def test_scalar_laws(law, lowest):
    mass = integrate.quad(lambda x: np.exp(law.log_density(np.array([x])).item()), lowest, 0.6)[0]
    assert_share((law.draw((20_000, 1), np.random.default_rng(1)) < 0.6).mean(), mass, 20_000)
    with pm.Model():
        variable, values = law.to_pymc(pm, "x", (1, 2)), np.array([[0.2, 0.7]])
    theirs = pm.logp(variable, values).eval(mode="FAST_COMPILE")
    assert theirs.sum() == pytest.approx(law.log_density(values).sum())


@pytest.mark.parametrize("law", [mpt.LKJ(2), treebugs.WishartCorrelations()], ids=str)
def test_laws_of_correlations(law):
    """Three uniform correlations that form a matrix at all are uniform over such matrices."""
    rng, matrices = np.random.default_rng(1), np.tile(np.eye(3), (100_000, 1, 1))
    matrices[:, *np.tril_indices(3, -1)] = rng.uniform(-1, 1, (100_000, 3))
    valid = np.linalg.eigvalsh(matrices)[:, 0] > 0
    weights = np.zeros(len(valid))
    weights[valid] = 8 * np.exp(law.log_density(np.linalg.cholesky(matrices[valid])))
    inside = weights * (abs(matrices[:, 1, 0]) < 0.5) * (np.linalg.eigvalsh(matrices)[:, 0] > 0.1)
    roots = law.draw((20_000, 3, 3), rng)
    drawn = (abs(roots[:, 1, 0]) < 0.5) & (np.linalg.eigvalsh(roots @ roots.mT)[:, 0] > 0.1)
    assert abs(inside.mean() - drawn.mean()) < 4 * np.hypot(stats.sem(inside), stats.sem(drawn))


def test_the_wishart_s_spreads_are_those_of_treebugs():
    rng, law = np.random.default_rng(1), treebugs.WishartSpreads()
    variances = stats.invwishart(2, np.eye(1)).rvs(20_000, random_state=rng)
    mass = integrate.quad(lambda x: np.exp(law.log_density(np.array([x]), np.eye(1))[0]), 0, 3)[0]
    assert_share((rng.uniform(0, 10, 20_000) * np.sqrt(variances) < 3).mean(), mass, 20_000)
    assert_share((law.draw((20_000, 1), rng, np.eye(1)) < 3).mean(), mass, 20_000)


def test_a_prior_must_suit_its_place():
    with pytest.raises(mpt.MPTError, match=r"mpt\.Normal or mpt\.StudentT"):
        mpt.Priors(mu=mpt.HalfNormal())
    with pytest.raises(mpt.MPTError, match="mean must be 0"):
        mpt.Priors(slope=mpt.StudentT(3, 1))
