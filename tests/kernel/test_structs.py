"""Compiled code reads what was declared, and nothing else gets to it."""

import ctypes
from typing import Annotated, NamedTuple

import numba
import numpy as np
import pytest

from mptbayes.kernel.lanes import WIDTH, LaneArray, total
from mptbayes.kernel.structs import Indices, Packed, allocate, struct_type
from mptbayes.trees.program import Floats


class Part(NamedTuple):
    weight: float
    rows: Annotated[Indices, "pick"]


class Buffers(NamedTuple):
    sums: Annotated[Floats, "row"]


class Whole(NamedTuple):
    column: int
    values: Annotated[LaneArray, "row column"]
    parts: tuple[Part, ...]
    buffers: Buffers


VALUES = np.arange(3.0 * 2 * WIDTH).reshape(3, 2, WIDTH)
PARTS = (Part(0.5, np.array([0, 2])), Part(-2, np.array([2])))
WHOLE = allocate(Whole, {"row": 3}, column=1, values=VALUES, parts=PARTS)


def test_fields_of_every_kind_are_read_by_name():
    @numba.cfunc(numba.void(struct_type(Whole)))
    def add(whole):
        for part in whole.parts:
            for row in part.rows:
                whole.buffers.sums[row] += part.weight * total(whole.values[row, whole.column])

    packed = Packed(WHOLE)
    ctypes.CFUNCTYPE(None, ctypes.c_void_p)(add.address)(packed.table.ctypes.data)
    np.testing.assert_array_equal(WHOLE.buffers.sums, VALUES[:, 1].sum(axis=1) * [0.5, 0, -1.5])


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"values": VALUES.astype(np.float32)}, "Whole.values"),
        ({"values": VALUES[0]}, "Whole.values"),
        ({"values": VALUES[..., None]}, "Whole.values"),
        ({"values": VALUES[..., 1:].copy()}, "Whole.values"),
        ({"values": np.asfortranarray(VALUES)}, "Whole.values"),
        ({"buffers": Buffers(np.zeros(4))}, "Buffers.sums"),
        ({"parts": (Part(1, np.zeros(1)),)}, "Part.rows"),
        ({"buffers": PARTS[0]}, "Expected a Buffers"),
    ],
)
def test_a_wrong_dtype_rank_length_or_layout_is_refused(change, named):
    with pytest.raises(TypeError, match=named):
        Packed(WHOLE._replace(**change))
