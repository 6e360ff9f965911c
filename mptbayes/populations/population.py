"""Distributions of participants' parameters, for simulations and for a fit's draws alike."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import special
from scipy.special import ndtr, ndtri

from mptbayes.errors import MPTError, listing, quote
from mptbayes.observations.counts import both_tails
from mptbayes.populations import arguments, expectation
from mptbayes.populations.arguments import Correlations, Values, Vector
from mptbayes.populations.densities import log_beta, log_normal
from mptbayes.populations.moments import matrix_root, probit_from_moments, probit_moments
from mptbayes.trees.forest import Forest
from mptbayes.trees.outcomes import free_values
from mptbayes.trees.program import Floats, probabilities

type Shape = tuple[int, ...]


@dataclass(frozen=True)
class Population:
    """How parameters vary between participants. Make one with the class methods.

    In a fit, the fields are arrays whose leading axes count draws. Results then have those too.

    Example:
    >>> mpt.Population.latent_trait(median={"D": 0.6, "g": 0.4}, sigma=0.4)
    """

    parameters: tuple[str, ...]

    @staticmethod
    def latent_trait(
        *, median: Values, sigma: Values | float = 0.0, rho: Correlations = None
    ) -> TraitPopulation:
        """Normal probit values. `median` is Φ(μ), which TreeBUGS calls the mean.

        `sigma` and `rho` are on the probit scale; entries left out are 0. For a positive or
        real parameter, `median` is on its own scale and `sigma` on the log or identity scale.
        """
        medians = arguments.probabilities(median, "median", -1e6, 1e6)
        names, values = tuple(medians), tuple(medians.values())
        spread = arguments.spreads(sigma, names, "sigma"), arguments.correlations(rho, names)
        if not 0 <= min(values) <= max(values) <= 1:
            return _ByMedians(names, values, *spread)
        return TraitPopulation(names, tuple(ndtri(values).tolist()), *spread)

    @staticmethod
    def from_moments(
        *, mean: Values, sd: Values | float = 0.0, rho: Correlations = None
    ) -> TraitPopulation:
        """The latent-trait population with these means and SDs on the probability scale.

        `rho` is still on the probit scale.
        """
        names, means, sds = arguments.moments(mean, sd)
        mu, sigma = zip(*map(probit_from_moments, means, sds, strict=True), strict=True)
        return TraitPopulation(names, mu, sigma, arguments.correlations(rho, names))

    @staticmethod
    def beta(*, mean: Values, sd: Values | float = 0.0) -> BetaPopulation:
        """Independent beta distributions with these means and SDs."""
        return BetaPopulation(*arguments.moments(mean, sd))

    @staticmethod
    def latent_class(
        *, sizes: Sequence[float], values: Mapping[str, Sequence[float]]
    ) -> ClassPopulation:
        """Classes with the shares `sizes`. `values` lists each parameter's value in each class."""
        shares = tuple(
            arguments.probabilities(
                {str(k + 1): size for k, size in enumerate(sizes)}, "sizes"
            ).values()
        )
        if abs(sum(shares) - 1) > 1e-6:
            raise MPTError(f"sizes must sum to 1, not {sum(shares):g}.")
        if wrong := [name for name, row in values.items() if np.shape(row) != (len(shares),)]:
            raise MPTError(
                f"values: {listing(wrong)} must list one value for each of {len(shares)} classes."
            )
        classes = (
            arguments.probabilities({name: row[k] for name, row in values.items()}, "values")
            for k in range(len(shares))
        )
        return ClassPopulation(tuple(values), shares, tuple(tuple(one.values()) for one in classes))

    def for_model(self, forest: Forest) -> Self:
        """The same population over the model's free parameters, in its order."""
        if forest.linked and not isinstance(self, TraitPopulation):
            raise MPTError("Positive and real parameters need Population.latent_trait.")
        places = forest.for_all_parameters(
            {name: k for k, name in enumerate(self.parameters)}, "population"
        )
        return replace(self.select(places).mapped(_as_tuples), parameters=forest.parameters)

    def mapped(self, change: Callable[..., Any], *others: Self) -> Self:
        """With each array changed, by a function of it and those of the `others`."""
        names = [field.name for field in fields(self)[1:] if field.compare]
        both = (self, *others)
        return replace(
            self, **{n: change(*(np.asarray(getattr(p, n)) for p in both)) for n in names}
        )

    def select(self, places: list[int]) -> Self:
        """The parameters at these places."""
        names = tuple(self.parameters[k] for k in places)
        return replace(self.mapped(lambda values: values[..., places]), parameters=names)

    def with_common(self, names: Sequence[str], probits: Floats) -> Self:
        """With further parameters in which participants do not differ."""
        raise NotImplementedError

    def moments(self) -> tuple[Floats, Floats]:
        """Means and SDs on the probability scale."""
        raise NotImplementedError

    def quantities(self) -> dict[str, Floats]:
        """What a summary shows, by name."""
        return dict(zip(("theta_mean", "theta_sd"), self.moments(), strict=True))

    def quantities_in(self, forest: Forest) -> dict[str, Floats]:
        """The same for the free parameters of a model, each on its own scale."""
        return self.quantities()

    def derived(self, forest: Forest) -> dict[str, Floats]:
        """The same on the probability scale, for the parameters that orders or products define."""
        raise NotImplementedError

    def expectation(self, forest: Forest, points: int = 2**16) -> Floats:
        """The average category probabilities, which pooled data estimate."""
        raise NotImplementedError

    def draw(self, size: Shape, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """θ and 1 - θ by (*size, parameter). `size` is any leading axes, then participants."""
        raise NotImplementedError

    def draw_probits(self, size: Shape, rng: np.random.Generator) -> Floats:
        return np.asarray(ndtri(self.draw(size, rng)[0].clip(1e-300, 1 - 1e-16)))

    def log_density(self, eta: Floats) -> Floats:
        """Of probit values by (..., parameter), for one population."""
        raise NotImplementedError

    def as_normal(self) -> TraitPopulation:
        """A normal population with the same bulk."""
        raise NotImplementedError

    def summary(self) -> pd.DataFrame:
        """Each parameter's mean and SD on the probability scale."""
        mean, sd = self.moments()
        return pd.DataFrame(
            {"mean": mean, "sd": sd}, index=pd.Index(self.parameters, name="parameter")
        )


@dataclass(frozen=True)
class TraitPopulation(Population):
    mu: Any
    sigma: Any
    rho: Any

    def _medians(self) -> list[float]:
        return list(ndtr(self.mu).tolist())

    def for_model(self, forest: Forest) -> Any:
        """Medians become means on each parameter's own scale, once."""
        own = self
        if type(self) is _ByMedians or (
            type(self) is TraitPopulation and (forest.linked or forest.outcomes)
        ):
            medians = dict(zip(self.parameters, self._medians(), strict=True))
            for name, value in medians.items():
                if not (link := forest.link(name)).allows(value):
                    raise MPTError(f"median: {quote(name)} must be {link.words}, not {value:g}.")
            medians = free_values(forest, medians, "median")
            mu = [float(forest.link(name).inverse(value)) for name, value in medians.items()]
            own = OnLinkScales(tuple(medians), mu, self.sigma, self.rho)
        return Population.for_model(own, forest)

    def quantities_in(self, forest: Forest) -> dict[str, Floats]:
        found = {name: np.array(values) for name, values in self.quantities().items()}
        for k, link in forest.linked.items():
            mu, sigma = found["mu"][..., k], found["sigma"][..., k]
            found["theta_median"][..., k] = link.value(mu)
            found["theta_mean"][..., k], found["theta_sd"][..., k] = link.moments(mu, sigma)
        return found

    @property
    def root(self) -> Floats:
        """A square root of the covariance matrix, which may be singular."""
        return np.asarray(self.sigma)[..., None] * matrix_root(np.asarray(self.rho))

    def select(self, places: list[int]) -> Self:
        chosen = super().select(places)
        return replace(chosen, rho=chosen.rho[..., places, :])

    def transformed(self, matrix: Floats) -> Self:
        """The population of these linear combinations, of which there are as many."""
        if np.array_equal(matrix, np.eye(len(matrix))):
            return self
        population = self.with_covariance(matrix @ self.covariance @ matrix.T)
        return replace(population, mu=self.mu @ matrix.T)

    @property
    def covariance(self) -> Any:
        return self.sigma[..., None] * self.rho * self.sigma[..., None, :]

    def with_covariance(self, covariance: Any) -> Self:
        size = len(self.parameters)
        sigma = (covariance * np.eye(size)).sum(axis=-1) ** 0.5
        return replace(self, sigma=sigma, rho=covariance / (sigma[..., None] * sigma[..., None, :]))

    def with_common(self, names: Sequence[str], probits: Floats) -> Self:
        size = len(self.parameters)
        rho = np.tile(np.eye(size + len(names)), (*probits.shape[:-1], 1, 1))
        rho[..., :size, :size] = self.rho
        mu, sigma = np.append(self.mu, probits, -1), np.append(self.sigma, 0 * probits, -1)
        return type(self)((*self.parameters, *names), mu, sigma, rho)

    def moments(self) -> tuple[Floats, Floats]:
        return probit_moments(np.asarray(self.mu), np.asarray(self.sigma))

    def quantities(self) -> dict[str, Floats]:
        own = {"mu": self.mu, "sigma": self.sigma, "rho": self.rho}
        return {"theta_median": ndtr(self.mu), **super().quantities(), **own}

    def derived(self, forest: Forest) -> dict[str, Floats]:
        found = expectation.trait_derived(forest, self.mu, self.root)
        return dict(zip(("theta_median", "theta_mean", "theta_sd"), found, strict=True))

    def expectation(self, forest: Forest, points: int = 2**16) -> Floats:
        own = self.mapped(np.asarray)
        return expectation.trait_expectation(forest, own.mu, own.sigma, own.rho, points)

    def draw(self, size: Shape, rng: np.random.Generator) -> tuple[Floats, Floats]:
        return both_tails(self.draw_probits(size, rng))

    def draw_probits(self, size: Shape, rng: np.random.Generator) -> Floats:
        z = rng.standard_normal((*size, len(self.parameters)))
        return np.asarray(np.asarray(self.mu)[..., None, :] + z @ self.root.mT)

    def log_density(self, eta: Floats) -> Floats:
        return log_normal(eta, self.mu, np.linalg.cholesky(self.root @ self.root.mT))

    def as_normal(self) -> TraitPopulation:
        return self


class OnLinkScales(TraitPopulation):
    """`mu` is on the probit, log or identity scale, as a model has its parameters."""


class _ByMedians(TraitPopulation):
    """`mu` holds medians that are not all probabilities, until a model says what they are."""

    def _medians(self) -> list[float]:
        return list(self.mu)

    def moments(self) -> tuple[Floats, Floats]:
        raise MPTError("Some medians are no probabilities, so their moments depend on the model.")


@dataclass(frozen=True)
class BetaPopulation(Population):
    mean: Any
    sd: Any

    @classmethod
    def from_shapes(cls, names: Sequence[str], alpha: Any, beta: Any, **more: Any) -> Self:
        total = alpha + beta
        return cls(tuple(names), alpha / total, (alpha * beta / (total + 1)) ** 0.5 / total, **more)

    @property
    def shapes(self) -> tuple[Floats, Floats]:
        """α and β, which are NaN where participants do not differ."""
        mean, sd = self.moments()
        concentration = mean * (1 - mean) / np.where(sd > 0, sd, np.nan) ** 2 - 1
        return mean * concentration, (1 - mean) * concentration

    def with_common(self, names: Sequence[str], probits: Floats) -> Self:
        mean, sd = np.append(self.mean, ndtr(probits), -1), np.append(self.sd, 0 * probits, -1)
        return type(self)((*self.parameters, *names), mean, sd)

    def moments(self) -> tuple[Floats, Floats]:
        return np.asarray(self.mean), np.asarray(self.sd)

    def quantities(self) -> dict[str, Floats]:
        return super().quantities() | dict(zip(("alpha", "beta"), self.shapes, strict=True))

    def derived(self, forest: Forest) -> dict[str, Floats]:
        found = expectation.beta_derived(forest, *self.moments())
        return dict(zip(("theta_mean", "theta_sd"), found, strict=True))

    def expectation(self, forest: Forest, points: int = 2**16) -> Floats:
        return expectation.beta_expectation(forest, *self.moments())

    def draw(self, size: Shape, rng: np.random.Generator) -> tuple[Floats, Floats]:
        mean, alpha, beta = (
            np.broadcast_to(np.asarray(values)[..., None, :], (*size, len(self.parameters)))
            for values in (self.mean, *self.shapes)
        )
        theta, varies = mean.copy(), (alpha > 0) & (beta > 0)
        theta[varies] = rng.beta(alpha[varies], beta[varies])
        return theta, 1 - theta

    def log_density(self, eta: Floats) -> Floats:
        return log_beta(eta, *self.shapes)

    def as_normal(self) -> TraitPopulation:
        quantiles = special.betaincinv(*self.shapes, [[0.1], [0.5], [0.9]])
        low, centre, high = ndtri(quantiles.clip(1e-200, 1 - 1e-15))
        sigma = np.maximum(high - low, 1e-6) / 2.2
        return TraitPopulation(self.parameters, centre, sigma, np.eye(len(centre)))


@dataclass(frozen=True)
class ClassPopulation(Population):
    sizes: Vector
    values: tuple[Vector, ...]

    def select(self, places: list[int]) -> Self:
        values = tuple(tuple(row[k] for k in places) for row in self.values)
        return replace(self, parameters=tuple(self.parameters[k] for k in places), values=values)

    def moments(self) -> tuple[Floats, Floats]:
        mean = np.average(self.values, axis=0, weights=self.sizes)
        return mean, np.sqrt(np.average((self.values - mean) ** 2, axis=0, weights=self.sizes))

    def expectation(self, forest: Forest, points: int = 2**16) -> Floats:
        cells = probabilities(forest.program, np.array(self.values))
        return np.asarray(np.average(cells, axis=0, weights=self.sizes))

    def draw(self, size: Shape, rng: np.random.Generator) -> tuple[Floats, Floats]:
        shares = np.array(self.sizes) / sum(self.sizes)
        theta = np.array(self.values)[rng.choice(len(shares), size=size, p=shares)]
        return theta, 1 - theta


def _as_tuples(values: Floats) -> Any:
    """A user's population compares, hashes and is stored by value."""
    return tuple(map(_as_tuples, values)) if values.ndim else float(values)
