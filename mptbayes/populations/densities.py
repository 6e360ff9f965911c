"""Log densities of participants' probit values, by (..., point, effect)."""

from functools import partial

import numpy as np
from scipy import special

from mptbayes.trees.program import Floats

LOG_ROOT_2PI = 0.5 * float(np.log(2 * np.pi))


def log_normal(eta: Floats, centre: Floats, root: Floats) -> Floats:
    """`root` is a triangular factor of the covariance, by (..., effect, effect)."""
    z = (eta - centre[..., None, :]) @ np.swapaxes(np.linalg.inv(root), -1, -2)
    log_scale = np.log(abs(np.diagonal(root, axis1=-2, axis2=-1))) + LOG_ROOT_2PI
    return np.asarray(-np.einsum("...s,...s->...", z, z) / 2 - log_scale.sum(axis=-1)[..., None])


def log_beta(eta: Floats, alpha: Floats, beta: Floats) -> Floats:
    """Where Φ(η) follows independent beta distributions."""
    from mptbayes.kernel.vector_math import log_tails

    # Single precision errs by about 1e-7 times α + β.
    precision = eta.dtype if np.max(alpha + beta) < 1000 else float
    # The first axis goes last, since NumPy is slow along a short one.
    own = np.ascontiguousarray(np.moveaxis(eta, 0, -1), precision)
    lower, upper = np.moveaxis(log_tails(own), -1, 1)
    terms, eta = partial(np.einsum, "...s,...s->..."), np.moveaxis(own, -1, 0)
    powers = (np.asarray(shapes - 1, precision) for shapes in (alpha, beta))
    kernel = sum(map(terms, (lower, upper), powers, strict=True)) - terms(eta, eta) / 2
    return np.asarray(kernel - (special.betaln(alpha, beta) + LOG_ROOT_2PI).sum(axis=-1))
