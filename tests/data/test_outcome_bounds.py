"""The bounds that `exclude_trials` puts on the outcome, however they are spelled."""

import numpy as np
import pandas as pd
import pytest

import mptbayes as mpt
from tests.support.timed import RECOGNITION, RT_MPT

TRIALS = pd.DataFrame(
    {
        "participant": np.arange(40) // 20,
        "category": ["hit", "miss", "cr", "fa"] * 10,
        "block": ["a", "a", "b", "b", "practice"] * 8,
        "deadline": 1500,
        "cutoff": 1400 + 200 * (np.arange(40) // 20),
        "rt": 100 + 50 * (np.arange(40) * 7 % 40),
    }
)


def read(rules, **options):
    options = {"participant": "participant", "outcome": "rt", "unit": "ms"} | options
    return mpt.read_trials(TRIALS, RECOGNITION, exclude_trials=rules, **options)


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        ("rt > 1500", (None, 1500)),
        ("1500 <= RT", (None, 1500)),
        ("`rt` / 1000 > 1.5", (None, 1500)),
        ("rt > deadline", (None, 1500)),
        ("rt > 5000", (None, 5000)),
        ("rt <= 0", (0, None)),
        ("log(rt) < log(212.5)", (212.5, None)),
        ("rt > 1500 or rt < 200", (200, 1500)),
        ("not (200 < rt < 1500)", (200, 1500)),
        ("abs(rt - 850) > 650", (200, 1500)),
        (["rt < 200", "rt > 1800", "block == 'practice'", "rt > 1500"], (200, 1500)),
        (["rt < 200", "block == 'practice' | rt > 1500"], (200, 1500)),
        (["rt > 1500 and block == 'a'", "rt > 1500 and block != 'a'"], (None, 1500)),
        ("missing(rt) or rt == 600 or rt in [0, 9999]", (None, None)),
        ("block == 'practice'", (None, None)),
    ],
)
def test_bounds_do_not_depend_on_the_spelling(rules, expected):
    outcome = read(rules).sample.outcome
    assert (outcome.bounds, outcome.unsupported_rules) == (expected, ())
    assert read(rules, truncate=False).sample.outcome.bounds == (None, None)


def test_bounds_of_a_signed_outcome_may_be_negative():
    assert read("abs(rt) > 1500", unit=500).sample.outcome.bounds == (-1500, 1500)


@pytest.mark.parametrize(
    "rule",
    [
        "rt > cutoff",
        "rt > 1500 and block == 'b'",
        "rt > 1500 and category == 'fa'",
        "rt > 1500 or (600 < rt < 601 and block == 'b')",
        "600 < rt < 700",
        "1500 < rt < 9000",
    ],
)
def test_other_rules_on_the_outcome_are_refused_only_by_models_of_times(rule):
    data = read(rule)
    with pytest.raises(mpt.MPTError, match=r"one upper bound.*'rt > \d+'.*truncate=False"):
        mpt.MaximumLikelihood(RT_MPT).fit(data)
    assert mpt.MaximumLikelihood(RECOGNITION).fit(data).converged
    assert not read(rule, truncate=False).sample.outcome.unsupported_rules
