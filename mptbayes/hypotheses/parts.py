"""The parts of a conjunction, each of which must be supported, and the intervals among them."""

import itertools
from dataclasses import replace

import numpy as np

from mptbayes.hypotheses.claims import Claim, Comparison, find_cells, reduced
from mptbayes.hypotheses.constraints import linearised


def find_intervals(claim: Claim) -> list[tuple[Comparison, Comparison]]:
    """Return the pairs of inequalities that bound one quantity from both sides."""
    factors, orders = claim.factors, claim.tested[claim.n_equalities :]
    if len(orders) < 2:
        return []
    margins = replace(claim, tested=orders).constraints(factors.at).margins
    gradients = linearised(margins, factors.anywhere(1)[0] / 5)[1]
    directions = gradients / (np.linalg.norm(gradients, axis=1, keepdims=True) + 1e-300)
    return [
        (orders[first], orders[second])
        for first, second in itertools.combinations(range(len(orders)), 2)
        if directions[first] @ directions[second] < -1 + 1e-6
    ]


def split_claim(claim: Claim) -> list[Claim]:
    """Return the parts of a conjunction, or nothing if the claim is its only part.

    Equalities that share a cell are one part, as a = b = c is one effect however it is written. An
    interval is one part, and so is each other inequality and each parameter at a bound. Beside
    equalities, all inequalities together are a further part.
    """
    factors, orders = claim.factors, claim.tested[claim.n_equalities :]
    equalities: list[list[Comparison]] = []
    for comparison in (one for one in claim.written if one.equality and not one.on_bound):
        cells = set(find_cells(factors, [comparison]))
        linked = [part for part in equalities if cells.intersection(find_cells(factors, part))]
        equalities = [part for part in equalities if part not in linked]
        equalities.append([*itertools.chain(*linked), comparison])
    intervals = list(map(list, find_intervals(claim)))
    inequalities = intervals + [
        [order] for order in orders if not any(order in pair for pair in intervals)
    ]
    if len(inequalities) > 1 and not claim.ordinal:
        inequalities.append(list(orders))
    at_bounds: dict[tuple[str, ...], list[Comparison]] = {}
    for comparison in claim.on_bounds:
        at_bounds.setdefault(find_cells(factors, [comparison])[0].copies, []).append(comparison)
    parts = [*equalities, *inequalities, *at_bounds.values()]
    if len(parts) == 1:
        return []
    claims = [reduced(factors, part) for part in parts]
    return [part for part in claims if part.tested or part.on_bounds]
