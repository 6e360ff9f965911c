"""NamedTuples that compiled code reads by name through one pointer, as nutpie's callbacks must.

The annotations are the only declaration. A field is an int, a float, another such NamedTuple, a
tuple of those, or an array with its axes, as in `Annotated[Floats, "draw effect"]`. From them
`allocate` makes arrays, `Packed` checks them, and `struct_type` tells numba how to read them.
A `RowArray` has the type of lanes that each of these is given.
"""

import functools
import math
from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple, get_args, get_origin

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import intrinsic, lower_getattr_generic, models, register_model
from numpy.typing import NDArray

from mptbayes.kernel.lanes import EXACT, WIDTH, LaneArray, LanesType, lane_array, view
from mptbayes.trees.program import Floats

type Indices = NDArray[np.int64]
type Singles = NDArray[np.float32]
type RowArray = Any

_DTYPES: dict[Any, type] = {
    Floats: np.float64,
    Singles: np.float32,
    Indices: np.int64,
    NDArray[np.uint32]: np.uint32,
}
# Each field has so many words in its struct's table: a number, or an address and a shape.
_WORDS, _WORD = 5, ir.IntType(64)
_CACHE_LINE = 64


class _StructType(types.Type):
    def __init__(self, declaration: type, lanes: LanesType) -> None:
        self.declaration, self.lanes = declaration, lanes
        super().__init__(name=f"{declaration.__module__}.{declaration.__name__}.{lanes}")


def struct_type(declaration: type, lanes: LanesType = EXACT) -> Any:
    """The numba type of an argument that receives the address of a `Packed.table`."""
    return _StructType(declaration, lanes)


class _Field(NamedTuple):
    """`dtype` and `axes` are those of the NumPy array, if the field is one."""

    numba_type: Any
    dtype: type | None = None
    axes: tuple[str, ...] = ()


def _field(annotation: Any, lanes: LanesType) -> _Field:
    if get_origin(annotation) is Annotated:
        array, names = get_args(annotation)
        axes = tuple(names.split())
        if array is RowArray:
            return _Field(lane_array(len(axes), lanes), lanes.element.type, (*axes, "row_lane"))
        if array is LaneArray:
            return _Field(lane_array(len(axes)), np.float64, (*axes, "lane"))
        dtype = _DTYPES[array]
        return _Field(types.Array(getattr(types, dtype.__name__), len(axes), "C"), dtype, axes)
    if get_origin(annotation) is tuple:
        return _Field(types.Array(_StructType(get_args(annotation)[0], lanes), 1, "C"))
    numbers = {int: types.int64, float: types.float64}
    return _Field(numbers.get(annotation) or _StructType(annotation, lanes))


@functools.cache
def _fields(declaration: type, lanes: LanesType) -> dict[str, _Field]:
    return {name: _field(own, lanes) for name, own in declaration.__annotations__.items()}


def _widths(lanes: LanesType) -> dict[str, int]:
    return {"lane": WIDTH, "row_lane": lanes.width}


def allocate(
    declaration: type, lengths: Mapping[str, int], lanes: LanesType = EXACT, /, **given: Any
) -> Any:
    """A struct with zeros in the arrays that are not given, and in those of its inner structs."""
    lengths = {**lengths, **_widths(lanes)}
    for name, field in _fields(declaration, lanes).items():
        if name not in given and field.dtype:
            given[name] = _own_cache_lines([lengths[axis] for axis in field.axes], field.dtype)
        elif name not in given and isinstance(field.numba_type, _StructType):
            given[name] = allocate(field.numba_type.declaration, lengths, lanes)
    return declaration(**given)


def _own_cache_lines(shape: list[int], dtype: type) -> NDArray[Any]:
    """Zeros that share no cache line with what chains on other cores write."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    room = np.zeros(size + 2 * _CACHE_LINE, dtype=np.uint8)
    start = -room.ctypes.data % _CACHE_LINE
    return room[start : start + size].view(dtype).reshape(shape)


class Packed:
    """A struct as compiled code reads it, at the address of `table` while this object lives.

    Compiled code checks no index. So arrays must have the declared dtype and rank, and axes of one
    name must have one length, except between the members of a tuple.
    """

    def __init__(self, struct: Any, lanes: LanesType = EXACT) -> None:
        self._kept: list[Any] = [struct]
        self._lanes = lanes
        self._pack(struct, type(struct), _widths(lanes))
        self.table = self._kept[-1]

    def _keep(self, words: Indices) -> int:
        self._kept.append(words)
        return words.ctypes.data

    def _pack(self, struct: Any, declaration: type, lengths: dict[str, int]) -> int:
        if not isinstance(struct, declaration):
            raise TypeError(f"Expected a {declaration.__name__}, not a {type(struct).__name__}.")
        fields = _fields(declaration, self._lanes)
        table = np.zeros((len(fields), _WORDS), dtype=np.int64)
        for row, (name, field) in zip(table, fields.items(), strict=True):
            value, kind = getattr(struct, name), field.numba_type
            if field.dtype:
                _check(f"{declaration.__name__}.{name}", value, field, lengths)
                row[: 1 + value.ndim] = value.ctypes.data, *value.shape
            elif isinstance(kind, types.Array):
                members = [self._pack(one, kind.dtype.declaration, dict(lengths)) for one in value]
                row[:2] = self._keep(np.array(members, dtype=np.int64)), len(members)
            elif isinstance(kind, _StructType):
                row[0] = self._pack(value, kind.declaration, lengths)
            else:
                row.view(kind.name)[0] = value
        return self._keep(table)


def _check(name: str, array: NDArray[Any], field: _Field, lengths: dict[str, int]) -> None:
    shape = tuple(map(lengths.setdefault, field.axes, array.shape, strict=False))
    fits = array.ndim == len(field.axes) and array.shape == shape
    if not (fits and array.dtype == field.dtype and array.flags.c_contiguous):
        raise TypeError(
            f"{name} must be a contiguous {np.dtype(field.dtype)} array by {field.axes}, not"
            f" {array.dtype} of shape {array.shape}. The lengths so far are {lengths}."
        )


register_model(_StructType)(
    lambda manager, kind: models.PrimitiveModel(manager, kind, _WORD.as_pointer())
)


@intrinsic
def call_at(_: Any, address: Any, arguments: Any) -> Any:
    """Call a C function that returns nothing. Of an array, it gets the address."""

    def build(context: Any, builder: Any, _: Any, values: Any) -> Any:
        given = [
            context.make_array(kind)(context, builder, value).data
            if isinstance(kind, types.Array)
            else value
            for kind, value in zip(arguments, cgutils.unpack_tuple(builder, values[1]), strict=True)
        ]
        kind = ir.FunctionType(ir.VoidType(), [value.type for value in given])
        builder.call(builder.inttoptr(values[0], kind.as_pointer()), given)
        return context.get_dummy_value()

    return types.void(address, arguments), build


@infer_getattr
class _FieldTypes(AttributeTemplate):
    key = _StructType

    def generic_resolve(self, struct: _StructType, name: str) -> Any:
        return _fields(struct.declaration, struct.lanes)[name].numba_type


@lower_getattr_generic(_StructType)
def _read_field(context: Any, builder: Any, struct: _StructType, table: Any, name: str) -> Any:
    fields = _fields(struct.declaration, struct.lanes)
    kind, start = fields[name].numba_type, _WORDS * list(fields).index(name)

    def word(index: int) -> Any:
        loaded = builder.load(builder.gep(table, [_WORD(start + index)]))
        # Tables never change, so LLVM may move the load out of loops that write to arrays.
        loaded.set_metadata("invariant.load", builder.module.add_metadata([]))
        return loaded

    if isinstance(kind, types.Number):
        return builder.bitcast(word(0), context.get_value_type(kind))
    address = builder.inttoptr(word(0), table.type)
    if isinstance(kind, _StructType):
        return address
    return view(context, builder, kind, address, [word(1 + axis) for axis in range(kind.ndim)])
