"""A small version of `python -m reproductions.error_rates`."""

from importlib import import_module

import pandas as pd
import pytest
from scipy import stats

from reproductions.error_rates import harness
from reproductions.error_rates.__main__ import PARTS

SHARE = 0.01


# A few studies say nothing about power, which tests/studies/test_sample_size.py checks instead.
@pytest.mark.slow
@pytest.mark.parametrize("part", [part for part in PARTS if part != "planning"])
def test_no_rate_is_far_from_its_target(part):
    experiments = import_module(f"reproductions.error_rates.{part}").EXPERIMENTS
    table = pd.concat(harness.rates(one, SHARE, workers=1) for one in experiments)
    table = table[table["replications"] > 0]
    assert table["lost"].mean() < 0.5
    assert table.loc[table["measure"] == harness.POWER, "rate"].mean() > 0.4
    for measure, target in (
        (harness.FALSE_POSITIVES, harness.MOST_FALSE_POSITIVES),
        (harness.COVERAGE, 1 - harness.LEAST_COVERAGE),
    ):
        own = table[table["measure"] == measure]
        if own.empty:
            continue
        errors = own["replications"] * (
            1 - own["rate"] if measure == harness.COVERAGE else own["rate"]
        )
        # Few replications show only a gross fault in one row, but a slight one in all.
        tails = stats.binom.sf(errors.round() - 1, own["replications"], target)
        assert own[tails < 0.05 / len(own)].empty, own[tails < 0.05 / len(own)].to_string()
        data_sets = sum(max(SHARE * one.replications, 2) for one in experiments)
        margin = 3 * (target * (1 - target) / data_sets) ** 0.5
        assert errors.sum() / own["replications"].sum() < target + margin
