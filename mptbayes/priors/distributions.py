"""Prior distributions. Each prints, compares by value, and has a density, draws and a PyMC form."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np

from mptbayes.errors import MPTError
from mptbayes.trees.program import Floats

type Shape = tuple[int, ...]


class Law:
    """The distribution of one of a model's variables, `given` any others that it depends on."""

    # Whether the variable's elements are independent of one another.
    independent: ClassVar[bool] = True

    @property
    def words(self) -> str:
        """As a paper writes it."""
        return re.sub(r"\b(?!rate)\w+=", "", str(self))

    def _scipy(self, stats: Any, *given: Floats) -> Any:
        raise NotImplementedError

    def draw(self, size: Shape, rng: np.random.Generator, *given: Floats) -> Floats:
        from scipy import stats

        return np.asarray(self._scipy(stats, *given).rvs(size, random_state=rng))

    def log_density(self, values: Floats, *given: Floats) -> Floats:
        from scipy import stats

        return np.asarray(self._scipy(stats, *given).logpdf(values))

    def as_mixture(self, size: Shape, rng: np.random.Generator) -> tuple[float, Floats] | None:
        """If it is normal given its variances: the mean, and draws of those variances."""
        return None

    def to_pymc(self, pm: Any, name: str, shape: Shape, *given: Any) -> Any:
        """A variable in the current model. `pm` is PyMC, which only this engine loads."""
        raise NotImplementedError

    def _custom(
        self,
        pm: Any,
        name: str,
        shape: Shape,
        *given: Any,
        logp: Callable[..., Any],
        start: Floats,
        transform: Any,
    ) -> Any:
        """For a law that PyMC lacks. `logp` gives one number for the whole variable."""
        axes = [",".join(f"d{k}" for k in range(n)) for n in (*(g.ndim for g in given), len(shape))]

        def random(*arguments: Any, rng: np.random.Generator, size: Shape | None) -> Floats:
            return self.draw((*(size or ()), *shape), rng, *arguments[1:])

        class Summed(pm.distributions.transforms.Chain):
            """PyMC wants one Jacobian for the whole variable too."""

            def log_jac_det(self, *arguments: Any) -> Any:
                return transform.log_jac_det(*arguments).sum()

        whole = Summed([transform])
        whole.name = transform.name
        return pm.CustomDist(
            name,
            start,
            *given,
            logp=lambda value, _, *others: logp(value, *others),
            random=random,
            support_point=lambda _, __, start, *others: start,
            signature=",".join(f"({own})" for own in (axes[-1], *axes[:-1])) + f"->({axes[-1]})",
            default_transform=whole,
        )


@dataclass(frozen=True)
class Distribution(Law):
    """A prior that users can choose. `kinds` has them all by name.

    `support` is "real", "positive", "unit" or "correlation", and says where a prior may stand.
    """

    kinds: ClassVar[dict[str, type[Distribution]]] = {}
    support: ClassVar[str]

    def __init_subclass__(cls) -> None:
        if hasattr(cls, "support"):
            cls.kinds[cls.__name__] = cls

    def __post_init__(self) -> None:
        for field in fields(self):
            value, signed = getattr(self, field.name), field.name == "mean"
            if not (
                isinstance(value, Real) and math.isfinite(value) and (signed or float(value) > 0)
            ):
                kind = "finite" if signed else "positive"
                raise MPTError(
                    f"{type(self).__name__}: {field.name} must be a {kind} number, not {value!r}."
                )
            object.__setattr__(self, field.name, float(value))

    def widened(self, factor: float) -> Self:
        """The same prior with `factor` times the scale, for a check of sensitivity."""
        scales = {f.name for f in fields(self)} & {"sd", "scale"}
        return replace(self, **{name: factor * getattr(self, name) for name in scales})

    def __str__(self) -> str:
        values = ", ".join(f"{f.name}={getattr(self, f.name):g}" for f in fields(self))
        return f"{type(self).__name__}({values})"


class StudentFamily(Distribution):
    """A t or normal distribution, or its positive half. The fast engine takes these."""

    @property
    def student(self) -> tuple[float, float, float]:
        """Degrees of freedom, location and scale."""
        raise NotImplementedError

    def _scipy(self, stats: Any, *given: Floats) -> Any:
        df, location, scale = self.student
        return stats.t(df, location, scale) if math.isfinite(df) else stats.norm(location, scale)

    def draw(self, size: Shape, rng: np.random.Generator, *given: Floats) -> Floats:
        values = super().draw(size, rng)
        return abs(values) if self.support == "positive" else values

    def log_density(self, values: Floats, *given: Floats) -> Floats:
        return super().log_density(values) + math.log(2) * (self.support == "positive")

    def as_mixture(self, size: Shape, rng: np.random.Generator) -> tuple[float, Floats] | None:
        df, location, scale = self.student
        return location, scale**2 * (
            df / rng.chisquare(df, size) if df < math.inf else np.ones(size)
        )

    def to_pymc(self, pm: Any, name: str, shape: Shape, *given: Any) -> Any:
        df, location, scale = self.student
        options: dict[str, Any] = {"sigma": scale, "shape": shape}
        options |= {"nu": df} if math.isfinite(df) else {}
        if self.support == "positive":
            return (pm.HalfStudentT if "nu" in options else pm.HalfNormal)(name, **options)
        return (pm.StudentT if "nu" in options else pm.Normal)(name, mu=location, **options)


@dataclass(frozen=True)
class Normal(StudentFamily):
    """A normal prior. It takes a standard deviation, not a precision as in JAGS.

    Example:
    >>> mpt.Priors(mu=mpt.Normal(mean=0, sd=0.5))
    """

    support = "real"
    mean: float = 0
    sd: float = 1

    @property
    def student(self) -> tuple[float, float, float]:
        return math.inf, self.mean, self.sd


@dataclass(frozen=True)
class StudentT(StudentFamily):
    """A t prior, with heavier tails than the normal. With df=1 it is the Cauchy.

    Example:
    >>> mpt.Priors(mu=mpt.StudentT(3, 0, 1))
    """

    support = "real"
    df: float
    mean: float = 0
    scale: float = 1

    @property
    def student(self) -> tuple[float, float, float]:
        return self.df, self.mean, self.scale


@dataclass(frozen=True)
class HalfNormal(StudentFamily):
    """The positive half of a normal distribution with mean 0.

    Example:
    >>> mpt.Priors(sigma=mpt.HalfNormal(scale=0.5))
    """

    support = "positive"
    scale: float = 1

    @property
    def student(self) -> tuple[float, float, float]:
        return math.inf, 0, self.scale


@dataclass(frozen=True)
class HalfStudentT(StudentFamily):
    """The positive half of a t distribution. With df=1 it is the half-Cauchy.

    Example:
    >>> mpt.Priors(sigma=mpt.HalfStudentT(3))
    """

    support = "positive"
    df: float
    scale: float = 1

    @property
    def student(self) -> tuple[float, float, float]:
        return self.df, 0, self.scale


@dataclass(frozen=True)
class Beta(Distribution):
    """A beta prior on a probability.

    Example:
    >>> mpt.Priors(theta=mpt.Beta(alpha=2, beta=2))
    """

    support = "unit"
    alpha: float = 1
    beta: float = 1

    def _scipy(self, stats: Any, *given: Floats) -> Any:
        return stats.beta(self.alpha, self.beta)

    def to_pymc(self, pm: Any, name: str, shape: Shape, *given: Any) -> Any:
        return pm.Beta(name, self.alpha, self.beta, shape=shape)

    def widened(self, factor: float) -> Self:
        return replace(self, alpha=self.alpha / factor, beta=self.beta / factor)


@dataclass(frozen=True)
class LKJ(Distribution):
    """A prior on correlation matrices.

    1 is uniform, and larger values favour small correlations.

    Example:
    >>> mpt.Priors(rho=mpt.LKJ(eta=2))
    """

    support = "correlation"
    eta: float = 1

    # The variable is the matrix's Cholesky factor, and the density is that of the matrix.
    def draw(self, size: Shape, rng: np.random.Generator, *given: Floats) -> Floats:
        from scipy import stats

        law = stats.wishart(size[-1] - 1 + 2 * self.eta, np.eye(size[-1]))
        return correlation_root(law.rvs(math.prod(size[:-2]), random_state=rng).reshape(size))

    def log_density(self, values: Floats, *given: Floats) -> Floats:
        from scipy.special import betaln

        columns = np.arange(1, values.shape[-1])
        log_volume = columns @ betaln(self.eta + (columns - 1) / 2, 0.5)
        log_determinant = 2 * np.log(np.diagonal(values, axis1=-2, axis2=-1)).sum(axis=-1)
        return np.asarray((self.eta - 1) * log_determinant - log_volume)

    def to_pymc(self, pm: Any, name: str, shape: Shape, *given: Any) -> Any:
        transform = root_transform(pm, shape[-1])
        return pm.LKJCorr(name, n=shape[-1], eta=self.eta, default_transform=transform)


@dataclass(frozen=True)
class Zero(Law):
    """For what a model fixes at 0, such as the mean of a slope without its fixed term."""


def correlation_root(covariances: Floats) -> Floats:
    root = np.linalg.cholesky(covariances)
    return np.asarray(root / np.linalg.norm(root, axis=-1, keepdims=True))


def root_transform(pm: Any, size: int) -> Any:
    transform = pm.distributions.transforms.CholeskyCorrTransform(n=size)
    # Its own name has an underscore, which pm.compute_log_likelihood cannot parse.
    transform.name = "root"
    return transform
