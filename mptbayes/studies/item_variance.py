"""The sampling variance of a hypothesis's margins that comes from the items.

It does not shrink with more participants. With infinitely many, each row's probit values are known,
and the estimates still err by the generalised least-squares projection of the items' effects on the
fixed terms. That is 0 for a predictor that varies within items and has no item slope.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from mptbayes.hypotheses.claims import Claim
from mptbayes.hypotheses.constraints import linearised
from mptbayes.posterior.analysis import Analysis
from mptbayes.posterior.draws import Posterior
from mptbayes.posterior.next_study import FittedPopulation
from mptbayes.trees.program import Floats

# The residual variance of the projection, relative to that of the items. It stands for 0.
_RESIDUAL_VARIANCE = 1e-6


@dataclass(frozen=True, eq=False)
class ItemVariance:
    """`weights` has, for each crossed term, the margins' derivatives by (item set, margin, item).

    There is one item set, or one for each group if the groups do not share their items' effects.
    `df` is that of the estimated item variance.
    """

    weights: list[Floats]
    df: int

    @classmethod
    def from_posterior(cls, posterior: Posterior, claim: Claim) -> Self:
        factors = posterior.analysis.cells
        point = factors.free(posterior.locations).mean(axis=(0, 1))
        jacobian = linearised(claim.constraints(factors.at).margins, point)[1]
        projections = _project_items(posterior.analysis)
        weights = [jacobian @ projection for projection in projections]
        dominant = np.hstack(list(projections[np.argmax([np.sum(w**2) for w in weights])]))
        item_count = np.count_nonzero(abs(dominant).max(axis=0) > 1e-9)
        return cls(weights, max(int(item_count - np.linalg.matrix_rank(dominant, tol=1e-4)), 1))

    def compute_covariance(self, population: FittedPopulation) -> Floats:
        """Return the margins' covariance over new samples of items, by (draw, margin, margin)."""
        covariance: Any = 0
        for indices in population.design.crossed_by_column.values():
            weights = np.stack([self.weights[index] for index in indices], axis=1)
            for level, set_weights in zip(population.levels, weights, strict=False):
                factor = level.items.select(indices).root
                products = np.einsum("sai,tbi->stab", set_weights, set_weights)
                covariance += np.einsum("dst,stab->dab", factor @ factor.mT, products)
        return np.asarray(covariance)

    def compute_shifts(self, posterior: Posterior, draw_count: int) -> Floats:
        """Return what the pilot's own items add to the margins, by (draw, margin)."""
        draw_indices, shifts = posterior.picks(draw_count), []
        for set_index, group in enumerate(list(posterior.analysis.groups)[: len(self.weights[0])]):
            effects = posterior.level(group, draw_indices).crossed_levels
            pairs = zip(effects, self.weights, strict=True)
            shifts += [values @ weights[set_index].T for values, weights in pairs]
        return np.asarray(np.sum(shifts, axis=0))


def _project_items(analysis: Analysis) -> list[Floats]:
    """Return, for each crossed term, the estimates' derivatives by (item set, location, item)."""
    from scipy import sparse
    from scipy.sparse.linalg import splu

    design, factors = analysis.design, analysis.cells
    group_index = np.empty(design.n_participants, dtype=np.intp)
    for index, participant_indices in enumerate(analysis.groups.values()):
        group_index[participant_indices] = index
    row_groups = group_index[design.person]
    set_count = 1 if analysis.family.shared_items else len(analysis.groups)
    location_count, projections = factors.places.max() + 1, {}
    for parameter in dict.fromkeys(factor.term.parameter for factor in design.crossed):
        trials = design.forest.tree_totals(design.counts)[:, design.forest.trees_with([parameter])]
        rows = np.flatnonzero(trials.any(axis=1))
        is_target = [term.parameter == parameter for term in factors.columns]
        # The last column collects the terms without a mean, whose location index is -1.
        fixed = np.zeros((len(rows), location_count + 1))
        values = np.hstack([design.loadings, design.term_values])[rows] * is_target
        np.put_along_axis(fixed, factors.places[row_groups[rows]], values, axis=1)
        fixed, blocks = fixed[:, :-1], {}
        for index, factor in enumerate(design.crossed):
            if factor.term.parameter == parameter:
                offsets = row_groups[rows] % set_count * len(factor.labels)
                coordinates = np.arange(len(rows)), offsets + design.crossed_level[rows, index]
                shape = len(rows), set_count * len(factor.labels)
                entries = design.crossed_values[rows, index], coordinates
                blocks[index] = sparse.csc_array(entries, shape)
        items = sparse.hstack(list(blocks.values()), format="csc")
        gram = items.T @ items + _RESIDUAL_VARIANCE * sparse.eye_array(items.shape[1])
        coefficients = splu(gram.tocsc()).solve(items.T @ fixed)
        residuals = fixed - items @ coefficients
        precision = residuals.T @ residuals / _RESIDUAL_VARIANCE + coefficients.T @ coefficients
        projection = np.linalg.pinv(precision, hermitian=True) @ coefficients.T
        ends = np.cumsum([block.shape[1] for block in blocks.values()])
        for index, part in zip(blocks, np.hsplit(projection, ends[:-1]), strict=True):
            projections[index] = np.stack(np.hsplit(part, set_count))
    return [projections[index] for index in range(len(design.crossed))]
