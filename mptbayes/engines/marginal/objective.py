"""The maximum and the curvature of a log likelihood that is a sum over participants."""

from collections.abc import Callable

import numpy as np
from scipy import optimize

from mptbayes.machine import one_blas_thread
from mptbayes.populations.moments import matrix_root
from mptbayes.progress import Progress
from mptbayes.trees.program import Floats

_STEP = 1e-4

# From a point to the log likelihood and its gradients by participant.
type Objective = Callable[[Floats], tuple[float, Floats]]


def observed_information(objective: Objective, point: Floats, progress: Progress) -> Floats:
    return differences(objective, point, _STEP, progress)[0]


def differences(
    objective: Objective, point: Floats, step: float, progress: Progress
) -> tuple[Floats, float]:
    """The negative Hessian, and the error of its eigenvalues as its asymmetry shows it."""
    progress.stage("Standard errors", len(point))
    gradient, rows = objective(point)[1].sum(axis=0), np.empty((len(point), len(point)))
    for k, moved in enumerate(map(objective, point + step * np.eye(len(point)))):
        rows[k] = (gradient - moved[1].sum(axis=0)) / step
        progress.update(k + 1)
    return (rows + rows.T) / 2, float(np.linalg.norm(rows - rows.T, 2)) / 2


def climb(
    objective: Objective, start: Floats, scales: Floats | None, least_gain: float
) -> tuple[Floats, float, float, Floats]:
    """The maximum, its value, the gain, and the optimiser's scales for a similar objective.

    The first scales come from participants' gradients.
    """
    before, rows = objective(start)
    if scales is None:
        products = rows.T @ rows + np.eye(len(start)) * (1 + len(rows) / 100)
        scales = np.linalg.inv(np.linalg.cholesky(products))

    def loss(x: Floats) -> tuple[float, Floats]:
        value, gradients = objective(start + x @ scales)
        return before - value, -scales @ gradients.sum(axis=0)

    options = {"gtol": 2e-4, "ftol": least_gain, "maxiter": 300, "maxcor": 50}
    with one_blas_thread():
        found = optimize.minimize(loss, 0 * start, jac=True, method="L-BFGS-B", options=options)
    learned = matrix_root(found.hess_inv.todense()) @ scales
    return start + found.x @ scales, before - float(found.fun), -float(found.fun), learned
