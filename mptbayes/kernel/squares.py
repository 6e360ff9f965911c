"""Square matrices that all participants share. Both axes are padded to whole lanes.

Only the first `size` rows and columns count.
"""

import math

from mptbayes.kernel.jit import inlined, inner, merged
from mptbayes.kernel.lanes import WIDTH, LaneArray, Lanes, broadcast, lane, lanes_at
from mptbayes.trees.program import Floats

# Where a matrix's entries are not 0.
FULL, LOWER, UPPER = range(3)


@merged
def _in_lanes(matrix: Floats) -> LaneArray:
    return lanes_at(matrix, 0, (len(matrix), len(matrix) // WIDTH))


@inner
def apply(
    matrix: Floats, form: int, size: int, vector: LaneArray, product: LaneArray, step: int
) -> None:
    """Multiply each lane's vector, whose entries lie `step` apart. `product` is padded.

    Four rows go together, so that no sum waits for another.
    """
    for s in range(0, size, 4):
        a = b = c = d = broadcast(0.0)
        for k in range(s * (form == UPPER), min(s + 4, size) if form == LOWER else size):
            entry = vector[k * step]
            a += matrix[s, k] * entry
            b += matrix[s + 1, k] * entry
            c += matrix[s + 2, k] * entry
            d += matrix[s + 3, k] * entry
        product[s * step], product[(s + 1) * step] = a, b
        product[(s + 2) * step], product[(s + 3) * step] = c, d


@inner
def multiply(left: Floats, form: int, size: int, right: Floats, product: Floats) -> None:
    """`form` is that of the left matrix."""
    parts = len(left) // WIDTH
    for part in range(parts):
        column = lanes_at(right, part * WIDTH, (len(left) * parts,))
        apply(left, form, size, column, lanes_at(product, part * WIDTH, column.shape), parts)


@inner
def transpose(matrix: Floats, size: int, transposed: Floats) -> None:
    for s in range(size):
        for t in range(size):
            transposed[t, s] = matrix[s, t]


@inlined
def _combined(weights: Floats, rows: LaneArray, first: int, end: int, part: int) -> Lanes:
    """One part of the weighted sum of these rows."""
    even = odd = broadcast(0.0)
    for pair in range((end - first) // 2):
        k = first + 2 * pair
        even += weights[k] * rows[k, part]
        odd += weights[k + 1] * rows[k + 1, part]
    if (end - first) % 2:
        even += weights[end - 1] * rows[end - 1, part]
    return even + odd


@inner
def factorise_upper(matrix: Floats, size: int, column: Floats) -> None:
    """Overwrite the upper triangle with R, where the matrix is R'R. `column` is scratch room."""
    rows = _in_lanes(matrix)
    for s in range(size):
        for k in range(s):
            column[k] = matrix[k, s]
        scale = 0.0
        for part in range(s // WIDTH, rows.shape[1]):
            rest = rows[s, part] - _combined(column, rows, 0, s, part)
            if part == s // WIDTH:
                scale = 1 / math.sqrt(lane(rest, s % WIDTH))
            rows[s, part] = scale * rest


@inner
def invert_upper(matrix: Floats, size: int, inverse: Floats, transposed: Floats) -> None:
    """Of the upper triangle."""
    rows = _in_lanes(inverse)
    for s in range(size - 1, -1, -1):
        scale = 1 / matrix[s, s]
        for part in range(s // WIDTH, rows.shape[1]):
            end = min((part + 1) * WIDTH, size)
            rows[s, part] = -scale * _combined(matrix[s], rows, s + 1, max(end, s + 1), part)
        inverse[s, s] = scale
    transpose(inverse, size, transposed)
