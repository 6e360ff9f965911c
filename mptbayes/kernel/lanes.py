"""A numba type that holds one number for each of 8 participants.

Code written for one participant then runs on 8 at once, as SIMD instructions on any processor.
The automatic vectoriser needs long loops, which would sweep all participants through memory at
every step of a tree; a block of 8 stays in registers and the first-level cache.

Lanes are `EXACT` unless said otherwise. Code that makes its constants with `like` also compiles for
single precision, in `SINGLES` and in `PACKETS`, which hold four rows of each participant.
"""

import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numpy.typing import NDArray

WIDTH = 8

# For annotations: these exist only inside compiled code.
type Lanes = Any
type LaneArray = Any

_FUSE = ("contract",)


class LanesType(types.Type):
    def __init__(self, bits: int, width: int) -> None:
        self.exact, self.width, self.element = bits == 64, width, np.dtype(f"f{bits // 8}")
        super().__init__(name=f"Lanes{width}x{bits}")

    @property
    def vector(self) -> Any:
        return ir.VectorType(ir.DoubleType() if self.exact else ir.FloatType(), self.width)


EXACT, SINGLES, PACKETS = LanesType(64, WIDTH), LanesType(32, WIDTH), LanesType(32, 4 * WIDTH)
register_model(LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, kind.vector))


def lanes_of(*kinds: Any) -> LanesType:
    """That of the first lanes, or array of them, among these numba types."""
    elements = (getattr(kind, "dtype", kind) for kind in kinds)
    return next((own for own in elements if isinstance(own, LanesType)), EXACT)


def to_blocks(rows: NDArray[Any]) -> NDArray[np.float64]:
    """Turn (row, ...) into (block, ..., lane), padding the last block with zeros."""
    padded = np.zeros((-(-len(rows) // WIDTH) * WIDTH, *rows.shape[1:]))
    padded[: len(rows)] = rows
    blocks = padded.reshape(len(padded) // WIDTH, WIDTH, *rows.shape[1:])
    return np.ascontiguousarray(np.moveaxis(blocks, 1, -1))


def widest(precision: Any) -> int:
    """The width of `widest_lanes_at`."""
    return PACKETS.width if precision == np.float32 else WIDTH


def in_whole_lanes(values: NDArray[Any], width: int = WIDTH) -> NDArray[Any]:
    """Contiguous, with the last axis padded with zeros."""
    if missing := -values.shape[-1] % width:
        values = np.concatenate([values, np.zeros((*values.shape[:-1], missing), values.dtype)], -1)
    return np.require(values, requirements=["C", "W"])


def from_blocks(blocks: NDArray[np.float64], n_rows: int) -> NDArray[np.float64]:
    return np.moveaxis(blocks, -1, 1).reshape(len(blocks) * WIDTH, *blocks.shape[1:-1])[:n_rows]


def view(context: Any, builder: Any, kind: Any, start: Any, shape: list[Any]) -> Any:
    """Emit a contiguous array over memory that it does not own."""
    array = context.make_array(kind)(context, builder)
    step = context.get_constant(types.intp, context.get_abi_sizeof(array.data.type.pointee))
    strides = [step]
    for length in shape[:0:-1]:
        strides.insert(0, builder.mul(strides[0], length))
    data = builder.bitcast(start, array.data.type)
    context.populate_array(
        array, data=data, shape=shape, strides=strides, itemsize=step, meminfo=None
    )
    return array._getvalue()


def lane_array(ndim: int, lanes: LanesType = EXACT) -> Any:
    return types.Array(lanes, ndim, "C", aligned=False)


def _viewing(single: LanesType) -> Any:
    def at(_: Any, array: Any, offset: Any, shape: Any) -> Any:
        result = lane_array(len(shape), single if array.dtype == types.float32 else EXACT)

        def build(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
            source = context.make_array(array)(context, builder, arguments[0])
            start = builder.gep(source.data, [arguments[1]])
            return view(
                context, builder, result, start, cgutils.unpack_tuple(builder, arguments[2])
            )

        return result(array, types.intp, types.UniTuple(types.intp, len(shape))), build

    return intrinsic(at)


# View a contiguous float array as lanes, from an offset on. The array must outlive the view.
lanes_at, widest_lanes_at = _viewing(SINGLES), _viewing(PACKETS)


def pick(builder: Any, x: Any, lanes: Iterable[int]) -> Any:
    """Emit a vector of these lanes of `x`."""
    chosen = list(lanes)
    return builder.shuffle_vector(x, x, ir.VectorType(ir.IntType(32), len(chosen))(chosen))


def in_precision(builder: Any, x: Any, element: Any) -> Any:
    """Emit a vector with another type of float."""
    if x.type.element == element:
        return x
    cast = builder.fpext if element == ir.DoubleType() else builder.fptrunc
    return cast(x, ir.VectorType(element, x.type.count))


def _widen(context: Any, builder: Any, kind: Any, value: Any, lanes: LanesType) -> Any:
    """A number, or exact lanes, repeated to fill `lanes`."""
    if kind == lanes:
        return value
    if kind != EXACT:
        scalar = context.cast(builder, value, kind, types.float64)
        value = builder.insert_element(
            ir.VectorType(scalar.type, 1)(None), scalar, ir.IntType(32)(0)
        )
    value = in_precision(builder, value, lanes.vector.element)
    return pick(builder, value, (k % value.type.count for k in range(lanes.width)))


def _lowering(emit: Callable[..., Any]) -> Callable[..., Any]:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lanes, pairs = lanes_of(*signature.args), zip(signature.args, arguments, strict=True)
        return emit(builder, *(_widen(context, builder, *pair, lanes) for pair in pairs))

    return build


def _unary(emit: Callable[..., Any], result: Any = None) -> Any:
    return intrinsic(lambda _, x: ((result or lanes_of(x))(x), _lowering(emit)))


def _is_exact(x: Any) -> bool:
    return bool(x.type.element == ir.DoubleType())


def _llvm(builder: Any, name: str, x: Any) -> Any:
    kind, suffix = ir.FunctionType(x.type, [x.type]), f"v{x.type.count}f{32 << _is_exact(x)}"
    return builder.call(
        cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.{suffix}"), [x]
    )


def halved(builder: Any, x: Any, width: int) -> Any:
    """Emit the sum of a vector's halves, until `width` lanes are left."""
    while (half := x.type.count // 2) >= width:
        x = builder.fadd(pick(builder, x, range(half)), pick(builder, x, range(half, 2 * half)))
    return x


def _total(builder: Any, x: Any) -> Any:
    return builder.extract_element(halved(builder, x, 1), ir.IntType(32)(0))


def _bits(builder: Any, x: Any) -> Any:
    return builder.bitcast(x, ir.VectorType(ir.IntType(32 << _is_exact(x)), x.type.count))


def _shift(builder: Any, x: Any, direction: str) -> Any:
    bits, mantissa = _bits(builder, x), 52 if _is_exact(x) else 23
    shifted = getattr(builder, direction)(bits, bits.type([mantissa] * x.type.count))
    return builder.bitcast(shifted, x.type)


def _or_bits(builder: Any, x: Any, y: Any) -> Any:
    return builder.bitcast(builder.or_(_bits(builder, x), _bits(builder, y)), x.type)


def _choose(builder: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", left, right), then, otherwise)


broadcast = _unary(lambda _, x: x)
sqrt = _unary(lambda builder, x: _llvm(builder, "sqrt", x))
absolute = _unary(lambda builder, x: _llvm(builder, "fabs", x))
total = _unary(_total, types.float64)
# Each participant's sum over rows, as exact lanes.
folded = _unary(
    lambda builder, x: in_precision(builder, halved(builder, x, WIDTH), ir.DoubleType()), EXACT
)
# Shifts of the bit pattern by the bits of the mantissa, for exp and log.
into_exponent = _unary(lambda builder, x: _shift(builder, x, "shl"))
out_of_exponent = _unary(lambda builder, x: _shift(builder, x, "lshr"))
or_bits = intrinsic(lambda _, x, y: (lanes_of(x)(x, y), _lowering(_or_bits)))
if_less = intrinsic(
    lambda _, a, b, then, other: (
        lanes_of(a, b, then, other)(a, b, then, other),
        _lowering(_choose),
    )
)


@intrinsic
def like(_: Any, model: Any, x: Any) -> Any:
    """A number or exact lanes, as lanes of the type of `model` or of its entries."""
    lanes = lanes_of(model)
    return lanes(model, x), lambda context, builder, _, parts: _widen(
        context, builder, x, parts[1], lanes
    )


@intrinsic
def zero(_: Any, model: Any) -> Any:
    """Like `model` or its entries. It is -0, which keeps LLVM from calling memset for a few."""
    lanes = lanes_of(model)
    return lanes(model), lambda *_: lanes.vector([-0.0] * lanes.width)


@intrinsic
def by_precision(_: Any, model: Any, exact: Any, single: Any) -> Any:
    """The number that suits `model` or its entries."""
    signature = types.float64(model, types.float64, types.float64)
    return signature, lambda _, __, ___, parts: parts[1 if lanes_of(model).exact else 2]


@intrinsic
def lane(_: Any, x: Any, index: Any) -> Any:
    return types.float64(x, index), lambda _, builder, __, parts: builder.extract_element(*parts)


@intrinsic
def with_lane(_: Any, x: Any, index: Any, value: Any) -> Any:
    def build(_: Any, builder: Any, __: Any, parts: Any) -> Any:
        return builder.insert_element(parts[0], parts[2], parts[1])

    return EXACT(x, index, types.float64), build


def polynomial(exact: NDArray[Any], single: NDArray[Any]) -> Any:
    """A compiled, unrolled polynomial. Each precision has its coefficients, the constant first."""

    def emit(builder: Any, x: Any) -> Any:
        # Estrin's scheme: pairs do not wait for each other, as Horner's steps would.
        coefficients = exact if _is_exact(x) else single
        parts = [x.type([float(value)] * x.type.count) for value in coefficients]
        while len(parts) > 1:
            pairs = zip(parts[::2], parts[1::2], strict=False)
            joined = [
                builder.fadd(low, builder.fmul(high, x, flags=_FUSE), flags=_FUSE)
                for low, high in pairs
            ]
            parts, x = joined + parts[2 * len(joined) :], builder.fmul(x, x)
        return parts[0]

    return _unary(emit)


def _result(a: Any, b: Any) -> LanesType | None:
    """Lanes of different types do not mix."""
    kinds = {own for own in (a, b) if isinstance(own, LanesType)}
    return kinds.pop() if len(kinds) == 1 else None


def _define(operation: Callable[..., Any], instruction: str) -> None:
    type_callable(operation)(lambda _: _result)
    build = _lowering(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=_FUSE))
    for kinds in ((LanesType, LanesType), (LanesType, types.Number), (types.Number, LanesType)):
        lower_builtin(operation, *kinds)(build)


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _define(getattr(operator, _name), _instruction)
    _define(getattr(operator, f"i{_name}"), _instruction)
