"""The tree and the kernel inside PyTensor graphs."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType, grad_not_implemented, grad_undefined
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_default_op_cache_key

from mptbayes.kernel.jit import source_version
from mptbayes.kernel.likelihood import log_likelihood, rows_log_likelihood
from mptbayes.trees import steps as kinds
from mptbayes.trees.program import Program, run

_ON_TENSORS: kinds.Operations = {
    **kinds.ARITHMETIC,
    kinds.MINIMUM: pt.minimum,
    kinds.MAXIMUM: pt.maximum,
    kinds.EXP: lambda x, _: pt.exp(x),
    kinds.LOG: lambda x, _: pt.log(x),
    kinds.PHI: lambda x, _: pt.erfc(-x / np.sqrt(2)) / 2,
    kinds.PROBIT: lambda x, _: -np.sqrt(2) * pt.erfcinv(2 * x),
}


def tensor_probabilities(program: Program, theta: Any, complement: Any = None) -> Any:
    """A plain graph of the category probabilities, from parameters on the last axis."""
    theta = pt.as_tensor_variable(theta)
    complement = 1 - theta if complement is None else complement
    first, second = (
        [values[..., s] for s in range(program.n_parameters)] for values in (theta, complement)
    )
    return pt.stack(run(program, first, second, pt.ones_like(first[0]), _ON_TENSORS), axis=-1)


class TreeLogLikelihood(Op):
    """(probit values, counts, program) to each row's Σ n ln p and its gradient.

    The program is an input, so one compiled Op serves every tree.
    """

    __props__ = ()
    gufunc_signature = "(n,s),(n,j),(p,a),(t,b),(t),(k,c),(k)->(n),(n,s)"

    def make_node(self, *inputs: Any) -> Apply:
        eta, counts, *program = map(pt.as_tensor_variable, inputs)
        reals = [pt.cast(eta, "float64"), pt.cast(counts, "float64")]
        return Apply(self, [*reals, *program], [pt.dvector(), pt.dmatrix()])

    def perform(self, node: Any, inputs: Sequence[Any], output_storage: list[Any]) -> None:
        eta, counts, *arrays = inputs
        results = log_likelihood(Program(eta.shape[1], counts.shape[1], *arrays), eta, counts)
        for storage, result in zip(output_storage, results, strict=True):
            storage[0] = result

    def infer_shape(self, node: Any, input_shapes: Any) -> list[Any]:
        return [input_shapes[0][:1], input_shapes[0]]

    def pullback(
        self, inputs: Sequence[Any], outputs: Sequence[Any], cotangents: Sequence[Any]
    ) -> list[Any]:
        gradient = grad_not_implemented(
            self, 0, inputs[0], "For second derivatives use Model.to_pytensor."
        )
        if isinstance(cotangents[1].type, DisconnectedType):
            gradient = cotangents[0][:, None] * outputs[1]
        return [gradient, *(grad_undefined(self, k, inputs[k]) for k in range(1, len(inputs)))]


@register_funcify_default_op_cache_key(TreeLogLikelihood)
def _as_numba(op: TreeLogLikelihood, **_: Any) -> tuple[Any, int]:
    def kernel(
        eta: Any, counts: Any, products: Any, terms: Any, weights: Any, steps: Any, constants: Any
    ) -> Any:
        arrays = products.copy(), terms.copy(), weights.copy(), steps.copy(), constants.copy()
        program = Program(eta.shape[1], counts.shape[1], *arrays)
        values, gradients = np.empty(len(eta)), np.empty(eta.shape)
        rows_log_likelihood(program, eta, counts, values, gradients)
        return values, gradients

    return numba_njit(kernel), source_version()


class RowDensity(Op):
    """A Python function from probit values to each row's log density and its gradient."""

    def __init__(self, function: Callable[[Any], tuple[Any, Any]]) -> None:
        self.function = function

    def make_node(self, *inputs: Any) -> Apply:
        return Apply(self, [pt.cast(inputs[0], "float64")], [pt.dvector(), pt.dmatrix()])

    def perform(self, node: Any, inputs: Sequence[Any], output_storage: list[Any]) -> None:
        for storage, result in zip(output_storage, self.function(inputs[0]), strict=True):
            storage[0] = result

    infer_shape, pullback = TreeLogLikelihood.infer_shape, TreeLogLikelihood.pullback


def tensor_log_likelihood(program: Program, eta: Any, counts: Any) -> Any:
    """Σ n ln p for probit values by (..., parameter) and counts by (..., category)."""
    eta, counts = pt.as_tensor_variable(eta), pt.as_tensor_variable(counts)
    zero = pt.zeros(pt.broadcast_shape(eta[..., 0], counts[..., 0]))[..., None]
    rows = [pt.reshape(values + zero, (-1, values.shape[-1])) for values in (eta, counts)]
    values, _ = TreeLogLikelihood()(*rows, *map(np.asarray, program[2:]))
    return values.reshape(zero.shape[:-1], ndim=zero.ndim - 1)
