"""Independent beta priors, cut to the region that any order restrictions leave.

In the ratios that are sampled, that density is a product of powers of polynomials: each ordered
parameter, its complement, and the distance between its bounds. So it acts like further categories
whose counts are the exponents.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from mptbayes.priors.distributions import Beta, Law, Shape
from mptbayes.trees.copying import across_groups
from mptbayes.trees.forest import Forest
from mptbayes.trees.orders import ranges
from mptbayes.trees.program import Floats, Program, compile_branches, probabilities
from mptbayes.trees.rewriting import Sum

_ROUNDS = (2**11, 2**11, 2**11, 2**11, 2**14)


@dataclass(frozen=True, eq=False)
class CutPrior(Law):
    """`priors` is by free or ordered parameter, and uniform for the ratios."""

    forest: Forest
    priors: Mapping[str, Beta]

    def across_groups(self, n_groups: int, shared: Sequence[str]) -> CutPrior:
        copies = {
            name if name in shared else f"{name}_group{k + 1}": prior
            for name, prior in self.priors.items()
            for k in range(n_groups)
        }
        return CutPrior(across_groups(self.forest, n_groups, shared), copies)

    @property
    def shapes(self) -> Floats:
        """α and β of the free parameters."""
        return np.array(
            [(self.priors[n].alpha, self.priors[n].beta) for n in self.forest.parameters]
        ).T

    @cached_property
    def powers(self) -> list[tuple[Sum, float]]:
        """What multiplies the free parameters' priors: polynomials and their exponents."""
        bounded, powers = {one.name: one for one in self.forest.bounded}, []
        for name, distance in ranges(self.forest):
            prior, (_, value, complement) = self.priors[name], bounded[name]
            powers += [(distance, 1.0), (value, prior.alpha - 1), (complement, prior.beta - 1)]
        return [power for power in powers if power[1]]

    @property
    def exponents(self) -> Floats:
        return np.array([exponent for _, exponent in self.powers])

    @cached_property
    def program(self) -> Program:
        parts = [(k, part) for k, (polynomial, _) in enumerate(self.powers) for part in polynomial]
        return compile_branches(parts, self.forest.parameters, len(self.powers))

    def log_factor(self, theta: Floats, complement: Floats) -> Floats:
        if not self.powers:
            return np.zeros(theta.shape[:-1])
        values = np.maximum(probabilities(self.program, theta, complement), 1e-300)
        return np.asarray(np.log(values) @ self.exponents)

    @cached_property
    def _weighted_points(self) -> tuple[Floats, Floats]:
        """By importance sampling from beta distributions, which a few rounds adapt."""
        from scipy import stats

        shapes = own = self.shapes
        for count in _ROUNDS:
            uniform = stats.qmc.Sobol(own.shape[1], rng=0).random(count)
            theta = special.betaincinv(*shapes, uniform).clip(1e-15, 1 - 1e-15)
            log_ratios = stats.beta.logpdf(theta, *own) - stats.beta.logpdf(theta, *shapes)
            log_weights = log_ratios.sum(axis=1) + self.log_factor(theta, 1 - theta) - np.log(count)
            weights = special.softmax(log_weights)
            mean = weights @ theta
            # Somewhat wider than the target, to keep the weights bounded.
            variance = 1.1 * weights @ (theta - mean) ** 2 + 0.1 * (weights @ weights) * theta.var(
                0
            )
            shapes = np.array([mean, 1 - mean]) * np.maximum(mean * (1 - mean) / variance - 1, 0.2)
        return theta, log_weights

    @cached_property
    def log_mass(self) -> float:
        """ln of the mean of the factor under the free parameters' priors, which normalises it."""
        return float(special.logsumexp(self._weighted_points[1])) if self.powers else 0.0

    def draw(self, size: Shape, rng: np.random.Generator, *given: Floats) -> Floats:
        """θ, with the free parameters on the last axis."""
        if not self.powers:
            return rng.beta(self.shapes[0], self.shapes[1], size)
        theta, log_weights = self._weighted_points
        return np.asarray(rng.choice(theta, size[:-1], p=special.softmax(log_weights)))

    def log_density(self, values: Floats, *given: Floats) -> Floats:
        laws = enumerate(self.priors[name] for name in self.forest.parameters)
        free = sum(law.log_density(values[..., k]) for k, law in laws)
        return np.asarray(free + self.log_factor(values, 1 - values) - self.log_mass)

    def to_pymc(self, pm: Any, name: str, shape: Shape, *given: Any) -> Any:
        from mptbayes.kernel.op import tensor_probabilities

        if not self.powers:
            return pm.Beta(name, *self.shapes, shape=shape)

        def logp(theta: Any) -> Any:
            free = pm.logp(pm.Beta.dist(*self.shapes), theta).sum(axis=-1)
            factor = pm.math.log(tensor_probabilities(self.program, theta)) @ self.exponents
            return (free + factor - self.log_mass).sum()

        logit = pm.distributions.transforms.logodds
        return self._custom(pm, name, shape, logp=logp, start=np.full(shape, 0.5), transform=logit)
