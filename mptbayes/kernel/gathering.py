"""Read lanes from any places of an array of doubles, and add to those places.

`places` has one for each lane. If they are `alike`, all participants of a row have the same one.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from mptbayes.kernel.lanes import WIDTH, halved, in_precision, lanes_of, pick

_INDEX = ir.IntType(32)


def _addresses(context: Any, builder: Any, kinds: Any, parts: Any, lanes: range) -> list[Any]:
    array, places = (context.make_array(kinds[k])(context, builder, parts[k]).data for k in (0, 1))
    indices = (builder.load(builder.gep(places, [_INDEX(k)])) for k in lanes)
    return [builder.gep(array, [builder.zext(own, ir.IntType(64))]) for own in indices]


def _gathering(step: int) -> Any:
    def gather(_: Any, array: Any, places: Any, model: Any) -> Any:
        lanes = lanes_of(model)

        def build(context: Any, builder: Any, signature: Any, parts: Any) -> Any:
            found = _addresses(context, builder, signature.args, parts, range(0, lanes.width, step))
            vector = ir.VectorType(ir.DoubleType(), len(found))(None)
            for k, address in enumerate(found):
                vector = builder.insert_element(vector, builder.load(address), _INDEX(k))
            vector = in_precision(builder, vector, lanes.vector.element)
            return pick(builder, vector, (k // step for k in range(lanes.width)))

        return lanes(array, places, model), build

    return intrinsic(gather)


def _scattering(step: int) -> Any:
    def scatter(_: Any, array: Any, places: Any, x: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, parts: Any) -> Any:
            starts = range(0, x.width, step)
            found = _addresses(context, builder, signature.args, parts, starts)
            for start, address in zip(starts, found, strict=True):
                own = halved(builder, pick(builder, parts[2], range(start, start + step)), 1)
                own = in_precision(builder, own, ir.DoubleType())
                value = builder.extract_element(own, _INDEX(0))
                builder.store(builder.fadd(builder.load(address), value), address)
            return context.get_dummy_value()

        return types.void(array, places, x), build

    return intrinsic(scatter)


gather, gather_alike = _gathering(1), _gathering(WIDTH)
scatter, scatter_alike = _scattering(1), _scattering(WIDTH)
