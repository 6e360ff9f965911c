"""Fits of release 0.1.0 open as the models that they were, though defaults have changed."""

import json

import numpy as np
import pytest

import mptbayes as mpt
from tests.support.paths import FORMAT_1

EVIDENCE = json.loads((FORMAT_1 / "marginal_likelihoods.json").read_text())


@pytest.mark.parametrize("name", EVIDENCE)
def test_the_marginal_likelihood_is_that_of_the_old_model(name):
    """It samples the model anew, so it depends on every prior and term."""
    found, (value, error) = (
        mpt.load_fit(FORMAT_1 / f"{name}.nc").marginal_likelihood(),
        EVIDENCE[name],
    )
    assert abs(found.value - value) < 4 * np.hypot(found.error, error)


def test_an_estimator_s_json():
    estimator = mpt.estimator_from_json((FORMAT_1 / "estimator.json").read_text())
    assert estimator == mpt.load_fit(FORMAT_1 / "within.nc").estimator
    assert estimator.formulas == ("D ~ cond", "D ~ (1 | participant)", "D + g ~ 1")
    assert mpt.estimator_from_json(estimator.to_json()) == estimator
