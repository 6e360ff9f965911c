"""The curves that plots draw through simulated draws."""

import numpy as np
import pytest
from scipy import stats

from mptbayes.output.plots.estimates import densities


def curve(draws):
    return densities({None: {"d": draws}}, "d", (0, 1)).axes[0].lines[0].get_data()


@pytest.mark.parametrize("law", [stats.uniform(), stats.beta(20, 8), stats.norm(0.5, 0.02)])
def test_the_curve_is_the_density_up_to_the_bounds(law):
    x, y = curve(law.rvs(40_000, random_state=1))
    # At this size, noise and smoothing are each about 2% of the peak.
    assert abs(y - law.pdf(x)).max() < 0.08 * law.pdf(x).max()


@pytest.mark.parametrize("share", [0.9, 1])
def test_draws_that_are_mostly_one_value_peak_there(share):
    rng = np.random.default_rng(1)
    x, y = curve(np.where(rng.random(500) < share, 0.25, rng.random(500)))
    assert np.isfinite(y).all()
    assert x[y.argmax()] == pytest.approx(0.25, abs=0.01)
