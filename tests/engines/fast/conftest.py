from dataclasses import replace

import numpy as np
import pytest

from mptbayes.dataset import sample_of
from mptbayes.engines.fast.compiled.memory import BETA
from mptbayes.engines.fast.engine import targets_of
from mptbayes.engines.fast.target import Target
from mptbayes.engines.fast.units import Parameterisation
from mptbayes.engines.integration.approximation import NormalApproximation
from mptbayes.kernel.lanes import EXACT


@pytest.fixture
def random_target(data):
    """An estimator's analysis of `data`, and its target in a random parameterisation."""

    def reparameterised(units, rng, shared_information):
        count, size = units.count, units.size
        roots = rng.normal(size=(1 if shared_information else count, size, size))
        approximation = NormalApproximation(roots @ roots.mT, rng.normal(size=(count, size)))
        order = units.ordering(rng.random(size))
        bend = rng.uniform(0.1, 0.3, size) * (np.arange(size) != 1) * (units.priors.family == BETA)
        return replace(
            units, learned=Parameterisation(approximation, order, rng.random(size), bend)
        )

    def make(estimator, rng, shared_information=False):
        analysis = estimator._analysis(sample_of(data, estimator.model.forest))
        (target,) = targets_of(analysis)
        groups = []
        for group in target.groups:
            units = tuple(reparameterised(u, rng, shared_information) for u in group.units)
            groups.append(replace(group, units=units, lanes=EXACT).align_with(groups))
        return analysis, Target(tuple(groups))

    return make
