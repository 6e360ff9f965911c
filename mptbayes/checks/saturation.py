"""Whether a fit's means and coefficients can reproduce any mean counts."""

import numpy as np

from mptbayes.hypotheses.constraints import independent_rows, linearised
from mptbayes.observations.counts import both_tails
from mptbayes.posterior.analysis import Analysis
from mptbayes.trees.program import Floats, probabilities


def is_saturated(analysis: Analysis) -> bool:
    """Compare the number of free cells with the rank of their probabilities' Jacobian.

    Each group and each combination of the predictors' values has its own cells. So tied groups,
    shared parameters, an omitted interaction and a linear slope all leave degrees of freedom.
    """
    factors, forest = analysis.cells, analysis.design.forest
    groups, free_cell_count = [], 0
    for design, location_indices in zip(analysis.designs.values(), factors.places, strict=True):
        columns, index = np.unique(
            np.hstack([design.loadings, design.term_values]), axis=0, return_inverse=True
        )
        is_used = np.zeros((len(columns), len(forest.categories)), dtype=bool)
        np.logical_or.at(is_used, index, forest.cell_trials(design.counts) > 0)
        is_used &= ~forest.impossible
        free_cell_count += int(np.maximum(forest.tree_totals(is_used.astype(int)) - 1, 0).sum())
        groups.append((columns * (location_indices >= 0), location_indices, is_used))
    point = factors.anywhere(1)[0] / 5
    if free_cell_count > len(point):
        return False
    to_parameters = np.eye(len(forest.parameters))[analysis.design.targets(factors.columns)]

    def compute_log_probabilities(points: Floats) -> Floats:
        parts = []
        for columns, location_indices, is_used in groups:
            eta = (columns * points[:, None, location_indices]) @ to_parameters
            parts.append(probabilities(forest.program, *both_tails(eta))[:, is_used])
        return np.asarray(np.log(np.hstack(parts).clip(1e-300)))

    jacobian = linearised(compute_log_probabilities, point)[1]
    return len(independent_rows(jacobian)) >= free_cell_count
