"""The user's choice of priors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

from mptbayes.errors import MPTError, listing, quote
from mptbayes.priors.distributions import LKJ, Beta, Distribution, Law
from mptbayes.trees.forest import Forest

type Entry[T] = T | Mapping[str, T] | None

_SUPPORTS = {
    "mu": "real",
    "sigma": "positive",
    "rho": "correlation",
    "slope": "real",
    "item_sigma": "positive",
    "mean": "unit",
    "dispersion": "positive",
    "theta": "unit",
}


@dataclass(frozen=True, kw_only=True)
class Priors:
    """Overrides for single entries of the "default" or "treebugs" priors.

    Each entry but `rho` is a distribution for all parameters, or a dictionary by parameter.

    - `LatentTrait`: `mu`, `sigma` and `rho` on the probit scale; `slope` for each coefficient of a
      formula, per SD of a continuous predictor; `item_sigma` for crossed effects.
    - `BetaMPT`: `mean` for α/(α + β), and `dispersion` for 1/√(α + β).
    - `NonHierarchical`: `theta`.

    Example:
    >>> mpt.LatentTrait(model, priors=mpt.Priors(mu={"g": mpt.Normal(0, 0.5)}))
    """

    base: str = "default"
    mu: Entry[Distribution] = None
    sigma: Entry[Distribution] = None
    rho: LKJ | None = None
    slope: Entry[Distribution] = None
    item_sigma: Entry[Distribution] = None
    mean: Entry[Beta] = None
    dispersion: Entry[Distribution] = None
    theta: Entry[Beta] = None

    def __post_init__(self) -> None:
        if self.base not in ("default", "treebugs", "treebugs_cpp"):
            raise MPTError(
                f"priors must be 'default', 'treebugs' or a Priors object, not {quote(self.base)}."
            )
        for name, entry in self.entries.items():
            by_parameter = isinstance(entry, Mapping) and name != "rho"
            kinds = [k for k in Distribution.kinds.values() if k.support == _SUPPORTS[name]]
            for value in entry.values() if by_parameter else [entry]:
                if not isinstance(value, tuple(kinds)):
                    names = " or ".join(f"mpt.{kind.__name__}" for kind in kinds)
                    raise MPTError(f"The prior of {name} must be {names}, not {quote(value)}.")
                if name == "slope" and getattr(value, "mean", 0) != 0:
                    raise MPTError(
                        "The prior of slope also serves factors' contrasts, so its mean must be 0."
                    )
            if by_parameter:
                object.__setattr__(self, name, MappingProxyType(dict(entry)))

    def __reduce__(self) -> tuple[Any, ...]:
        plain = {n: dict(e) if isinstance(e, Mapping) else e for n, e in self.entries.items()}
        return _rebuild, (self.base, plain)

    @property
    def entries(self) -> dict[str, Any]:
        return {name: entry for name in _SUPPORTS if (entry := getattr(self, name)) is not None}

    def by_parameter(
        self, name: str, forest: Forest, default: Law, special: Mapping[str, Law] = {}
    ) -> dict[str, Any]:
        """One entry for each free parameter. Some have `special` defaults."""
        entry = self.entries.get(name, {})
        if not isinstance(entry, Mapping):
            return dict.fromkeys(forest.parameters, entry)
        own = forest.by_parameter(entry, f"priors, {name}")
        return dict.fromkeys(forest.parameters, default) | dict(special) | own

    def allow_only(self, names: Sequence[str], model: str) -> None:
        if foreign := [name for name in self.entries if name not in names]:
            own = (
                f"Its entries are {listing(names)}."
                if names
                else "Use base='default' to set your own."
            )
            raise MPTError(f"{model} has no prior {listing(foreign)} to set. {own}")


def _rebuild(base: str, entries: dict[str, Any]) -> Priors:
    return Priors(base=base, **entries)
