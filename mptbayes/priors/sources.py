"""Where the variables of a model come from.

A family writes its model once, against a source. So the same lines give draws from the prior,
PyMC's graph, the reading of a trace, and the way back from a fit to PyMC's variables.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from scipy import special

from mptbayes.errors import MPTError, quote
from mptbayes.priors.distributions import Law, Shape, Zero
from mptbayes.trees.forest import Forest
from mptbayes.trees.program import Floats

# Finds a variable's values in the draws of a fit, which are given by group.
type Reader = Callable[[Sequence[Any]], Floats]


class Source:
    """Values are arrays whose `leading` axes count draws, or else tensors."""

    leading: Shape = ()

    def variable(self, name: str, law: Law, shape: Shape, read: Reader, *given: Any) -> Any:
        """A variable above the participants, whose law is a prior."""
        raise NotImplementedError

    def effects(self, name: str, law: Law, shape: Shape, read: Reader, *given: Any) -> Any:
        """A variable for participants or items, whose law is part of the model."""
        return self.variable(name, law, shape, read, *given)

    def publish(self, name: str, by_group: Callable[[], Sequence[Any]], *dims: str) -> None:
        """Offer a function of the variables to those who work with the PyMC model."""

    def exp(self, values: Any) -> Any:
        return np.exp(values)

    def shown(self, forest: Forest, eta: Any, variance: Any = 0) -> Any:
        """The means of the free parameters on their own scales, for normal η."""
        values = self.phi(eta / (1 + variance) ** 0.5)
        if not forest.linked:
            return values
        links = list(map(forest.link, forest.parameters))
        scales = np.array([link.scale for link in links])
        factor, offset = np.array([(link.factor, link.offset) for link in links]).T
        positive = self.exp((eta + variance / 2) * (scales == "log")) * (scales == "log")
        unit_free = values * (scales == "probit") + eta * (scales == "identity") + positive
        return factor * unit_free + offset

    def phi(self, values: Any) -> Any:
        return special.ndtr(values)

    def probit(self, values: Any) -> Any:
        return special.ndtri(values.clip(1e-300, 1 - 1e-16))

    def table(
        self,
        name: str,
        laws: Sequence[Law],
        n_groups: int,
        read: Callable[[Any], Floats],
        tied: Sequence[bool] | None = None,
        get_rows: Callable[[Sequence[Any]], Sequence[Any]] = list,
    ) -> Any:
        """Values by (..., group, column). All groups have one value in a column that is `tied`.

        If the rows are not a fit's groups, `get_rows` gives from those what `read` takes.

        Columns with the same law form one variable, which keeps PyMC's graph small.
        """
        kinds = list(zip(laws, tied or [False] * len(laws), strict=True))
        values = np.zeros((*self.leading, n_groups, len(laws)))
        for number, kind in enumerate(dict.fromkeys(k for k in kinds if k[0] != Zero())):
            columns = [k for k, own in enumerate(kinds) if own == kind]
            rows = 1 if kind[1] else n_groups

            def stacked(groups: Sequence[Any], rows: int = rows, columns: Any = columns) -> Floats:
                return np.stack([read(row)[..., columns] for row in get_rows(groups)[:rows]], -2)

            label = f"{name}_{number + 1}" if number else name
            own = self.variable(label, kind[0], (rows, len(columns)), stacked)
            values = own @ np.eye(len(laws))[columns] + values
        return values


class PriorDraws(Source):
    def __init__(self, draws: int, rng: np.random.Generator) -> None:
        self.leading, self.rng = (1, draws), rng

    def variable(self, name: str, law: Law, shape: Shape, read: Reader, *given: Any) -> Any:
        return law.draw((*self.leading, *shape), self.rng, *given)


class Trace(Source):
    """The variables of a PyMC trace. `used` collects the names that are the model's own."""

    def __init__(self, variables: Mapping[Any, Any], leading: Shape) -> None:
        self.variables, self.leading, self.used = variables, leading, set[str]()

    def variable(self, name: str, law: Law, shape: Shape, read: Reader, *given: Any) -> Any:
        if name not in self.variables or self.variables[name].shape != (*self.leading, *shape):
            raise MPTError(
                f"The trace lacks the variable {quote(name)} with the shape {shape}. Sample the"
                " model from this estimator's to_pymc(data) on the same data, and keep all its"
                " variables."
            )
        self.used.add(name)
        return np.asarray(self.variables[name], dtype=float)

    def publish(self, name: str, by_group: Callable[[], Sequence[Any]], *dims: str) -> None:
        self.used.add(name)


class Fitted(Source):
    """Collects the `values` of the variables in a fit's draws, and the priors' log densities."""

    def __init__(self, groups: Sequence[Any], leading: Shape) -> None:
        self.groups, self.leading = groups, leading
        self.values: dict[str, Floats] = {}
        self.log_priors: dict[str, Callable[[], Floats]] = {}

    def effects(self, name: str, law: Law, shape: Shape, read: Reader, *given: Any) -> Any:
        self.values[name] = read(self.groups)
        return self.values[name]

    def variable(self, name: str, law: Law, shape: Shape, read: Reader, *given: Any) -> Any:
        values = self.effects(name, law, shape, read)

        def log_prior() -> Floats:
            return np.asarray(
                law.log_density(values, *given).reshape(*self.leading, -1).sum(axis=-1)
            )

        self.log_priors[name] = log_prior
        return values
