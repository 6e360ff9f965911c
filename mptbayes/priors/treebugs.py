"""TreeBUGS's priors, with the variables that do not reach the likelihood integrated out."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from mptbayes.priors.distributions import LKJ, Law, Shape, correlation_root, root_transform
from mptbayes.trees.program import Floats

# The upper end of the uniform scales ξ, and the rate of the exponential priors on α and β.
XI_MAX, SHAPE_RATE = 10.0, 0.1


@dataclass(frozen=True)
class MultivariateCauchy(Law):
    """Coefficients with the same `block` share one Gamma(1/2, rate 1/2) precision."""

    independent = False
    block: str = ""

    def draw(self, size: Shape, rng: np.random.Generator, *given: Floats) -> Floats:
        return rng.standard_normal(size) / abs(rng.standard_normal((*size[:-1], 1)))

    def log_density(self, values: Floats, *given: Floats) -> Floats:
        half = (values.shape[-1] + 1) / 2
        return np.asarray(math.lgamma(half) - half * np.log(np.pi * (1 + (values**2).sum(axis=-1))))

    def as_mixture(self, size: Shape, rng: np.random.Generator) -> tuple[float, Floats] | None:
        return 0, np.broadcast_to(1 / rng.chisquare(1, (*size[:-1], 1)), size)

    def to_pymc(self, pm: Any, name: str, shape: Shape, *given: Any) -> Any:
        return pm.MvStudentT(name, nu=1, mu=np.zeros(shape), chol=np.eye(shape[-1]))

    def __str__(self) -> str:
        return "multivariate Cauchy(0, 1)"


@dataclass(frozen=True)
class GammaPrecision(Law):
    """An SD whose precision is Gamma(1/2, rate 1/2)."""

    def draw(self, size: Shape, rng: np.random.Generator, *given: Floats) -> Floats:
        return 1 / abs(rng.standard_normal(size))

    def log_density(self, values: Any, *given: Floats) -> Any:
        return math.log(2 / math.pi) / 2 - 2 * np.log(values) - 0.5 / values**2

    def to_pymc(self, pm: Any, name: str, shape: Shape, *given: Any) -> Any:
        log = pm.distributions.transforms.log
        return self._custom(
            pm,
            name,
            shape,
            logp=lambda x: self.log_density(x).sum(),
            start=np.ones(shape),
            transform=log,
        )

    def __str__(self) -> str:
        return "1/sqrt(Gamma(1/2, rate=1/2))"


@dataclass(frozen=True)
class Exponential(Law):
    """Of α or β above its floor."""

    def _scipy(self, stats: Any, *given: Floats) -> Any:
        return stats.expon(scale=1 / SHAPE_RATE)

    def to_pymc(self, pm: Any, name: str, shape: Shape, *given: Any) -> Any:
        return pm.Exponential(name, SHAPE_RATE, shape=shape)

    def __str__(self) -> str:
        return f"Exponential(rate={SHAPE_RATE:g})"


def _precision_diagonal(root: Any, linalg: Any) -> Any:
    return (linalg.inv(root) ** 2).sum(axis=-2)


@dataclass(frozen=True)
class WishartCorrelations(Law):
    """The correlations of InverseWishart(I, S + 1), as a Cholesky factor like `LKJ`'s."""

    def draw(self, size: Shape, rng: np.random.Generator, *given: Floats) -> Floats:
        from scipy import stats

        law = stats.invwishart(size[-1] + 1, np.eye(size[-1]))
        return correlation_root(np.reshape(law.rvs(math.prod(size[:-2]), random_state=rng), size))

    def _log_density(self, root: Any, size: int, linalg: Any) -> Any:
        from scipy.special import multigammaln

        half, diagonal = (size + 1) / 2, (root * np.eye(size)).sum(axis=-1)
        logs = 4 * half * np.log(diagonal) + half * np.log(_precision_diagonal(root, linalg))
        return size * math.lgamma(half) - multigammaln(half, size) - logs.sum(axis=-1)

    def log_density(self, values: Floats, *given: Floats) -> Floats:
        return np.asarray(self._log_density(values, values.shape[-1], np.linalg))

    def to_pymc(self, pm: Any, name: str, shape: Shape, *given: Any) -> Any:
        from pytensor.tensor import linalg

        size = shape[-1]

        def logp(root: Any) -> Any:
            # The uniform law supplies the Jacobian from the matrix to its factor.
            uniform = pm.logp(pm.LKJCorr.dist(n=size, eta=1), root) - LKJ().log_density(
                np.eye(size)
            )
            return uniform + self._log_density(root, size, linalg)

        return self._custom(
            pm, name, shape, logp=logp, start=np.eye(size), transform=root_transform(pm, size)
        )


@dataclass(frozen=True)
class WishartSpreads(Law):
    """σ = ξ√W given the correlations' factor, for W from that inverse Wishart."""

    def draw(self, size: Shape, rng: np.random.Generator, *given: Floats) -> Floats:
        variances = _precision_diagonal(given[0], np.linalg) / rng.chisquare(size[-1] + 1, size)
        return np.asarray(rng.uniform(0, XI_MAX, size) * np.sqrt(variances))

    def _log_density(self, sigma: Any, root: Any, size: int, linalg: Any, gammainc: Any) -> Any:
        half, precision = size / 2 + 1, _precision_diagonal(root, linalg)
        constant = math.lgamma(half) - math.lgamma(half - 0.5) + math.log(2**0.5 / XI_MAX)
        mass = gammainc(half, precision * (XI_MAX / sigma) ** 2 / 2)
        return constant + np.log(mass) - np.log(precision) / 2

    def log_density(self, values: Floats, *given: Floats) -> Floats:
        from scipy.special import gammainc

        return np.asarray(
            self._log_density(values, given[0], values.shape[-1], np.linalg, gammainc)
        )

    def to_pymc(self, pm: Any, name: str, shape: Shape, *given: Any) -> Any:
        from pytensor.tensor import gammainc, linalg

        def logp(sigma: Any, root: Any) -> Any:
            return self._log_density(sigma, root, shape[-1], linalg, gammainc).sum()

        log = pm.distributions.transforms.log
        return self._custom(pm, name, shape, *given, logp=logp, start=np.ones(shape), transform=log)
