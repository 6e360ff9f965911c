"""Whether the population's means and coefficients are identified, as a design has them."""

from collections.abc import Sequence

import numpy as np
from scipy.special import ndtr

from mptbayes.design.matrices import Design
from mptbayes.trees.program import Floats, jacobian, probabilities
from mptbayes.trees.timing import observables

_ENTRIES_AT_ONCE = 2_000_000


def confounded_terms(designs: Sequence[Design], shared: Sequence[str]) -> list[str]:
    """From the Jacobian over each cell's trees with trials. Groups have `shared` intercepts.

    Slopes stand at 0, so that the probit's curvature alone identifies nothing.
    """
    terms = designs[0].effect_columns + designs[0].term_columns
    places = np.arange(len(designs) * len(terms)).reshape(len(designs), -1)
    tied = [term.parameter in shared and not term.predictors for term in terms]
    free, places = np.unique(np.where(tied, places[0], places), return_inverse=True)
    own = [terms[k % len(terms)] for k in free]
    varies = np.array([term.has_mean and not term.is_slope for term in own])
    point = np.random.default_rng(0).uniform(-0.5, 0.5, len(free)) * varies
    slopes = np.vstack(
        [
            _triangular_jacobian(design, point[place]) @ np.eye(len(free))[place]
            for design, place in zip(designs, places, strict=True)
        ]
    )
    estimated = [k for k, term in enumerate(own) if term.has_mean]
    _, singular, directions = np.linalg.svd(slopes[:, estimated])
    null_space = directions[np.count_nonzero(singular > 1e-9 * singular[0]) :]
    involved = np.linalg.norm(null_space, axis=0) > 1e-6
    return list(dict.fromkeys(own[k].name for k in np.array(estimated)[involved]))


def _triangular_jacobian(design: Design, coefficients: Floats) -> Floats:
    """A small matrix with the null space of the log probabilities' Jacobian."""
    forest = design.forest
    program, (outputs, categories) = observables(forest)
    targets = design.targets(design.effect_columns + design.term_columns)
    used = (forest.cell_trials(design.counts) > 0) & ~forest.impossible
    rows = np.unique(np.hstack([design.loadings, design.term_values, used]), axis=0)
    factor = np.zeros((1, len(targets)))
    for part in np.array_split(
        rows, 1 + len(rows) * len(outputs) * len(targets) // _ENTRIES_AT_ONCE
    ):
        columns, used = np.hsplit(part, [len(targets)])
        theta = ndtr(columns * coefficients @ np.eye(len(forest.parameters))[targets])
        values = abs(probabilities(program, theta))[:, outputs]
        weights = used[:, categories] / np.maximum(values, 1e-300)
        slopes = jacobian(program, theta)[:, outputs][..., targets]
        slopes = slopes * weights[..., None] * columns[:, None]
        factor = np.linalg.qr(np.vstack([factor, *slopes]), mode="r")
    return factor
