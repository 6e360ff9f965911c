"""The unit in which effects are measured, so that one scale serves every equality.

The cells of a table, and one more for all constants, deviate independently with the variance 1/2.
A difference between two cells, or from a constant, then has the variance 1, and a term's
orthonormal contrasts have 1/2 (Rouder, Morey, Speckman & Province, 2012). A continuous predictor
counts as a factor whose levels are one SD below and above its mean.
"""

import itertools
from collections.abc import Iterable, Sequence

import numpy as np

from mptbayes.hypotheses.cells import Cell, Factors
from mptbayes.trees.program import Floats

# The default priors of times are half as wide as those of probits, and so are their effects.
_TIME_UNIT = 0.5


def compute_cell_metric(factors: Factors, cells: Sequence[Cell]) -> Floats:
    """Return the covariance, by (cell, cell), of the cells' distances from the constants."""
    roles = factors.forest.roles
    is_time = [cell.is_total or cell.copies[0] in roles for cell in cells]
    units = np.where(is_time, _TIME_UNIT, 1.0)
    return np.asarray((np.diag(units**2) + np.outer(units, units)) / 2)


def compute_location_metric(factors: Factors, cells: Iterable[Cell], normals: Floats) -> Floats:
    """Return the same by (free location, free location), for an equality between these `cells`.

    It is taken in the coarsest table that spans the equality's `normals`, which are by (row, free
    location). That table does not depend on the cells with which the equality was written.
    """
    tables: dict[str, list[str]] = {}
    for cell in cells:
        parameter = factors.get_original(cell.copies[0])
        used = [*factors.group_columns, *factors.copied_for(parameter), *dict(cell.setting)]
        tables[parameter] = list(dict.fromkeys([*tables.get(parameter, ()), *used]))
    for parameter, names in list(tables.items()):
        for name in names:
            coarser = tables | {parameter: [own for own in tables[parameter] if own != name]}
            loadings = _build_table(factors, coarser)[1]
            residuals = normals - normals @ np.linalg.pinv(loadings) @ loadings
            if abs(residuals).max() < 1e-6 * abs(normals).max():
                tables = coarser
    table_cells, loadings = _build_table(factors, tables)
    inverse = np.linalg.pinv(loadings)
    return np.asarray(inverse @ compute_cell_metric(factors, table_cells) @ inverse.T)


def _build_table(factors: Factors, tables: dict[str, list[str]]) -> tuple[list[Cell], Floats]:
    """Return the distinct cells of each parameter's factors, and (cell, free location)."""
    cells = [
        factors.cell(parameter, dict(zip(names, levels, strict=True)))
        for parameter, names in tables.items()
        for levels in itertools.product(*(factors.get_prior_levels(name) for name in names))
    ]
    size = factors.places.max() + 1
    values = factors.at(np.eye(size + 1, size))
    rows = np.array([values.probit(cell) for cell in cells])
    loadings = rows[:, :-1] - rows[:, -1:]
    distinct = np.sort(np.unique(loadings.round(9), axis=0, return_index=True)[1])
    return [cells[index] for index in distinct], loadings[distinct]
