from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import xlogy

import mptbayes as mpt
from mptbayes.engines.maximum_likelihood.maximum import search, tied_maxima
from mptbayes.trees.program import probabilities

# Two tosses of one of two coins: the likelihood is symmetric in a and b.
MIRROR = mpt.parse_model(
    "t two .5*a*a\nt two .5*b*b\nt one a*(1-a)\nt one b*(1-b)\n"
    "t none .5*(1-a)*(1-a)\nt none .5*(1-b)*(1-b)"
)


def test_mirrored_maxima_are_both_found():
    # The moments: (a + b) / 2 = 0.55 and (a² + b²) / 2 = 0.4.
    roots = 0.55 + np.sqrt(0.4 - 0.55**2) * np.array([-1, 1])
    found = tied_maxima(MIRROR.forest, np.array([40, 30, 30]))
    np.testing.assert_allclose(found[found[:, 0].argsort()], [roots, roots[::-1]], atol=1e-6)


def test_a_ridge_is_one_maximum():
    product = mpt.parse_model("t yes a*b\nt no a*(1-b)\nt no (1-a)")
    for yes in (0, 30, 99):
        (point,) = tied_maxima(product.forest, np.array([yes, 100 - yes]))
        np.testing.assert_allclose(point.prod(), yes / 100, atol=1e-6)


@pytest.mark.parametrize("pooling", ["complete", "none"])
def test_no_single_one_of_tied_maxima_is_the_estimate(pooling, tmp_path):
    frame = pd.DataFrame({"two": [400, 410], "one": [300, 290], "none": [300, 300]})
    fit = mpt.MaximumLikelihood(MIRROR, pooling=pooling).fit(frame)
    for own in (fit, mpt.load_fit(fit.save(tmp_path / "fit.nc"))):
        assert own.summary()["estimate"].isna().all()
    if pooling == "complete":
        assert "not globally identified" in " ".join(repr(fit).split())
        assert (fit.summary()["lower"] < 0.23).all()
        assert (fit.summary()["upper"] > 0.87).all()
        chosen = mpt.MaximumLikelihood(MIRROR.restrict("a < b")).fit(frame).summary()
        roots = 0.5525 + np.sqrt(0.405 - 0.5525**2) * np.array([-1, 1])
        np.testing.assert_allclose(chosen.loc[["a", "b"], "estimate"], roots, atol=1e-6)


def test_the_search_finds_the_best_of_a_grid_from_few_starts():
    # Two sets of tosses, each of a coin or of its opposite: up to four peaks of unequal height.
    lines = [
        f"{p} {p}{k} {weight}*{count}*" + "*".join([up] * k + [down] * (6 - k))
        for p in "ab"
        for weight, up, down in ((0.55, p, f"(1-{p})"), (0.45, f"(1-{p})", p))
        for k, count in enumerate([1, 6, 15, 20, 15, 6, 1])
    ]
    forest = mpt.parse_model("\n".join(lines)).forest
    counts = np.random.default_rng(0).poisson(1.0, (60, 14))
    found, axis = search(forest, counts, 1), np.linspace(1e-9, 1 - 1e-9, 101)
    grid = probabilities(forest.program, np.stack(np.meshgrid(axis, axis), -1).reshape(-1, 2))
    reached = xlogy(counts, probabilities(forest.program, found.theta)).sum(axis=1)
    assert found.repeated.all()
    assert (reached >= (counts @ np.log(grid).T).max(axis=1) - 1e-9).all()


def test_a_point_below_the_maximum_is_not_converged(coin):
    fit = mpt.MaximumLikelihood(coin).fit(pd.DataFrame({"yes": [30], "no": [70]}))
    short = replace(fit, _maximum=replace(fit._maximum, stored=np.array([[0.35]])))
    assert fit.converged
    assert not short.converged
    assert "NOT CONVERGED" in repr(short)
