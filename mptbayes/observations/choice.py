"""Which observation model some rows have."""

import numpy as np
from numpy.typing import NDArray

from mptbayes.observations.contaminants import ContaminatedCounts
from mptbayes.observations.counts import Counts
from mptbayes.observations.outcomes import Outcomes
from mptbayes.trees.forest import Forest
from mptbayes.trees.program import Floats


def observed(
    forest: Forest, counts: NDArray[np.int64], person: NDArray[np.intp], outcomes: Floats
) -> Counts:
    """`person` numbers each row's participant."""
    if forest.outcome_bounds.is_truncated:
        from mptbayes.observations.truncation import TruncatedOutcomes

        return TruncatedOutcomes(forest, counts, outcomes)
    if outcomes.size:
        return Outcomes(forest, counts, outcomes)
    if forest.contaminated:
        return ContaminatedCounts(forest, counts, person)
    return Counts(forest, counts)
