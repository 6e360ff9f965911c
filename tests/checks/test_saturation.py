"""A saturated Bayesian fit says that T1 cannot test it."""

import numpy as np
import pandas as pd
import pytest

import mptbayes as mpt
from mptbayes.checks.saturation import is_saturated
from tests.support.simulated import mixed_design


def build_analysis(estimator, data):
    return estimator._analysis(data.sample)


@pytest.fixture(scope="module")
def mixed(recognition):
    table = mixed_design(1, count=6)
    table["site"] = np.where(table["id"] % 2, "north", "south")
    return mpt.read_data(table, recognition, participant="id", within="depth")


# The expected values compare 2 free cells for each combination of levels with the coefficients.
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, True),
        ({"common": "g"}, True),
        ({"group": "group"}, True),
        ({"group": "group", "equal_across_groups": "g"}, False),
        ({"formulas": "D ~ group"}, True),
        ({"formulas": ["D ~ group", "g ~ 1"]}, False),
        ({"formulas": "D ~ group * site"}, True),
        ({"formulas": "D ~ group + site"}, False),
        ({"formulas": "D ~ depth"}, False),
        ({"formulas": "D + g ~ depth"}, True),
        ({"formulas": "D + g ~ (1 + depth | participant)"}, False),
        ({"formulas": "D + g ~ depth", "group": "site"}, True),
        ({"formulas": "D ~ age"}, False),
    ],
)
def test_designs_add_degrees_of_freedom(recognition, mixed, options, expected):
    assert is_saturated(build_analysis(mpt.LatentTrait(recognition, **options), mixed)) == expected


@pytest.mark.parametrize("shared", [(), "g"])
@pytest.mark.parametrize("estimator", [mpt.LatentTrait, mpt.BetaMPT, mpt.NonHierarchical])
def test_saturation_is_that_of_maximum_likelihood(recognition, estimator, shared):
    model = recognition.for_conditions(["deep", "flat"], shared=shared)
    data = mpt.read_data(mixed_design(1, count=6), model, participant="id", within="depth")
    df = mpt.MaximumLikelihood(model, group="group").fit(data).df
    assert is_saturated(build_analysis(estimator(model, group="group"), data)) == (df == 0)


def test_the_check_and_the_write_up_do_not_cite_t1_of_a_saturated_fit(trait_fit):
    check, results = trait_fit.check_fit(), trait_fit.write_up().results
    assert check.passed and check.saturated and check.predictors.empty
    for text in (check.sentence, results):
        assert "T1 cannot test it" in text and "No misfit was detected" not in text
    assert "T1: p" not in results and "T2: p" in results


@pytest.mark.parametrize(("hits", "expected"), [(70, "T1 cannot test it."), (10, "did not fit")])
def test_a_saturated_fit_of_one_participant_fails_only_by_its_bounds(recognition, hits, expected):
    table = pd.DataFrame({"hit": [hits], "miss": 100 - hits, "fa": 40, "cr": 60})
    assert expected in mpt.NonHierarchical(recognition).fit(table, seed=1)._fit_in_words()
