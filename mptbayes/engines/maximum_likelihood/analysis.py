"""Maximum likelihood applied to a sample, pooled or for each participant."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import special

from mptbayes.data.groups import Groups, in_group, pooled_counts
from mptbayes.data.sample import Sample
from mptbayes.display import by_group, ordered_index
from mptbayes.engines.maximum_likelihood import bootstrap, testing
from mptbayes.engines.maximum_likelihood.bootstrap import bootstrap_p
from mptbayes.engines.maximum_likelihood.clusters import Clusters, satterthwaite
from mptbayes.engines.maximum_likelihood.errors import (
    NEAREST_BOUND,
    Difference,
    Uncertainty,
    replicate,
)
from mptbayes.engines.maximum_likelihood.maximum import unique_estimates
from mptbayes.engines.maximum_likelihood.significance import (
    CHI_SQUARE,
    LIKELIHOOD_RATIO,
    SignificanceTest,
)
from mptbayes.engines.maximum_likelihood.solution import Layout, Solution, solve
from mptbayes.errors import MPTError, one_of, quote, tails
from mptbayes.expressions import parsed
from mptbayes.trees.forest import Forest
from mptbayes.trees.program import Floats, jacobian


@dataclass(frozen=True, eq=False)
class Maximum:
    """`errors` is None to choose. `stored` holds estimates that were saved earlier."""

    sample: Sample
    groups: Groups
    pooled: bool
    shared: tuple[str, ...]
    errors: str | None
    starts: int
    stored: Floats | None = None

    @cached_property
    def solution(self) -> Solution:
        rows = (
            pooled_counts(self.sample, self.groups)
            if self.pooled
            else self.sample.by_participant.counts
        )
        layout = Layout(self.sample.forest, len(rows), self.shared)
        return (
            solve(layout, rows, self.starts)
            if self.stored is None
            else Solution(layout, rows, self.stored)
        )

    @property
    def textbook(self) -> bool:
        """Whether the textbook's methods were asked for, or the data hold no participants."""
        return self.errors == "multinomial" or (self.pooled and self.clusters is None)

    @cached_property
    def clusters(self) -> Clusters | None:
        if not self.pooled or self.errors == "multinomial":
            return None
        forest, counts = self.sample.forest, self.sample.by_participant.counts
        members = [counts[people] for people in self.groups.values()]
        sizes = np.array([np.count_nonzero(forest.tree_totals(own), axis=0) for own in members])
        if sizes.max() < 2 and self.errors is None:
            return None
        for row, tree in np.argwhere(sizes == 1):
            raise MPTError(
                f"Only one participant{in_group(list(self.groups)[row])} has trials in the tree"
                f" {quote(forest.trees[tree])}, and errors that allow for differences between"
                " participants need two. Leave that one out, fit with pooling='none', or pass"
                " errors='multinomial' to assume that participants are alike."
            )
        return Clusters(forest, members)

    @cached_property
    def uncertainty(self) -> Uncertainty:
        return Uncertainty(self.solution, self.clusters)

    def rows_of(self, group: str | None) -> NDArray[np.intp]:
        return np.array([list(self.groups).index(group)]) if self.pooled else self.groups[group]

    def estimates(
        self, level: float, intervals: str, samples: int, rng: np.random.Generator
    ) -> Floats:
        """Estimate, SE, lower and upper, by (these four, row, named parameter)."""
        one_of("intervals", intervals, "profile", "bootstrap", "wald")
        if intervals == "wald" and self.sample.forest.linked:
            raise MPTError("Positive and real parameters need profile or bootstrap intervals.")
        own = self.uncertainty
        ends = (
            own.bootstrap(level, samples, rng)
            if intervals == "bootstrap"
            else getattr(own, intervals)(level)
        )
        if intervals != "profile" and not self.textbook:
            ends = own.widened_near_bounds(ends, level)
        found = self.solution.layout.by_row(np.array([own.estimate, own.se, *ends]))
        values = self._on_own_scales(found)
        for k, link in self.sample.forest.linked.items():
            slope = np.where(
                np.isfinite(link.inverse(values[0, :, k])), link.slope(found[0, :, k]), np.nan
            )
            values[1, :, k] = np.where(
                values[0, :, k] == link.lowest, np.nan, found[1, :, k] * slope
            )
        lost = self._trading_off(values[0])
        values[:2, lost] = np.nan
        values = values[..., self.shown]
        values[2:] = np.where(lost[:, self.shown], self.ranges[:, None], values[2:])
        return values

    def _trading_off(self, values: Floats) -> NDArray[np.bool_]:
        """Finite estimates in a formula with an infinite one only tell where the search ended."""
        forest, lost = self.sample.forest, np.zeros(values.shape, dtype=bool)
        for node in forest.definitions.nodes:
            own = [k for k in forest.linked if forest.parameters[k] in parsed(node.text)[1]]
            lost[..., own] |= np.isinf(values[..., own]).any(axis=-1, keepdims=True)
        return lost & ~np.isinf(values)

    def _on_own_scales(self, theta: Floats) -> Floats:
        """By (..., reported parameter)."""
        forest, theta = self.sample.forest, theta.copy()
        for k in forest.linked:
            own = theta[..., k]
            theta[..., k] = np.where(np.minimum(own, 1 - own) < NEAREST_BOUND, own.round(), own)
        return forest.shown(theta)

    def _finite(self, theta: Floats) -> Floats:
        """An infinite estimate cannot be averaged."""
        values = self._on_own_scales(theta)
        return np.where(np.isinf(values) | self._trading_off(values), np.nan, values)

    @cached_property
    def individual(self) -> Floats:
        """The estimates without pooling, by (participant, reported parameter)."""
        return self._finite(self.uncertainty.estimate)

    @property
    def ranges(self) -> Floats:
        """The lowest and the highest value of each named parameter."""
        links = map(self.sample.forest.link, self.index)
        return np.array([(link.lowest, link.highest) for link in links]).T

    @cached_property
    def _bias_allowance(self) -> dict[str | None, Floats]:
        """How far each group's mean of individual estimates may lie above the true mean.

        Few trials bias every estimate alike, so more participants do not help. A parametric
        bootstrap measures that. Near a bound it finds only part, and so it counts one and a half
        times.
        """
        if self.textbook:
            return dict.fromkeys(self.groups, np.zeros(len(self.index)))
        solution = self.solution
        copies = int(np.clip(2000 // len(solution.rows), 10, 50))
        replicates = replicate(solution, copies, np.random.default_rng(0))
        again = self._finite(unique_estimates(solution.forest, replicates))

        def mean(values: Floats) -> Floats:
            return pd.DataFrame(values.reshape(-1, values.shape[-1])).mean().to_numpy()[self.shown]

        return {
            name: 1.5 * np.nan_to_num(mean(again[:, people]) - mean(self.individual[people]))
            for name, people in self.groups.items()
        }

    def mean_estimates(self) -> list[tuple[Floats, Floats, Floats, Floats]]:
        """Each group's `averages`, with their covariance, df and bias."""
        found = []
        for name, people in self.groups.items():
            values = pd.DataFrame(self.individual[people][:, self.shown])
            count, mean = values.count().to_numpy(), values.mean().to_numpy()
            parts = np.nan_to_num(values - mean) / np.sqrt(np.maximum(count * (count - 1), 1))
            mean = np.where(count > 1, mean, np.nan)
            found.append((mean, parts.T @ parts, count - 1.0, self._bias_allowance[name]))
        return found

    def averages(self, level: float, usable: Any = True) -> pd.DataFrame:
        """The mean over the participants whose data identify each parameter, with a t interval."""
        frames, known = {}, np.where(usable, self.individual, np.nan)[:, self.shown]
        for name, people in self.groups.items():
            values = pd.DataFrame(known[people], columns=self.index)
            margin = special.stdtrit(values.count() - 1, tails(level)[1]) * values.sem()
            bias = self._bias_allowance[name]
            ends = {
                "lower": (values.mean() - margin - bias.clip(min=0)).clip(*self.ranges),
                "upper": (values.mean() + margin - bias.clip(max=0)).clip(*self.ranges),
            }
            frames[name] = pd.DataFrame(
                {
                    "estimate": values.mean(),
                    "se": values.sem(),
                    **ends,
                    "identified": values.count(),
                    "participants": len(people),
                }
            )
        return by_group(frames)

    @property
    def index(self) -> pd.Index:
        return pd.Index(self.sample.forest.named, name="parameter")

    @property
    def shown(self) -> list[int]:
        """The places of the user's own parameters among the reported ones."""
        return [self.sample.forest.reported.index(name) for name in self.index]

    def table(self, values: Floats) -> pd.DataFrame:
        """The result of `estimates`, labelled."""
        columns = ["estimate", "se", "lower", "upper"]
        if self.pooled:
            return by_group(
                {
                    name: pd.DataFrame(values[:, row].T, self.index, columns)
                    for row, name in enumerate(self.groups)
                }
            )
        keys = ((person, name) for person in self.sample.participants for name in self.index)
        frame = pd.DataFrame(
            values.reshape(4, -1).T, ordered_index(keys, ["participant", "parameter"]), columns
        )
        return frame.assign(identified=frame["estimate"].notna())

    def difference(self, first: str, second: str, level: float, usable: Any = True) -> pd.DataFrame:
        """With a t test where variances come from participants."""
        if self.pooled:
            rows = (list(self.groups).index(name) for name in (first, second))
            columns = self.uncertainty.difference(*rows).columns(level)
            return pd.DataFrame(columns).iloc[self.shown].set_index(self.index)
        averages = self.averages(level, usable)
        values, errors, sizes = (
            np.array([averages.loc[name, column] for name in (first, second)]).T
            for column in ("estimate", "se", "identified")
        )
        se = np.hypot(*errors.T)
        with np.errstate(divide="ignore", invalid="ignore"):
            # Welch's df trust a small group's variance, which may be small by chance.
            shares = [errors**2] if self.textbook else [errors**2, 1 / sizes]
            df = satterthwaite(np.array(shares)[..., None, None], sizes - 1).min(axis=0)
        bias = self._bias_allowance[first] - self._bias_allowance[second]
        found = Difference(np.subtract(*values.T), se, np.array([se, se]), df, bias)
        return pd.DataFrame(found.columns(level, np.ptp(self.ranges, axis=0)), self.index)

    def nested(
        self, forest: Forest, shared: tuple[str, ...], samples: int | None, rng: np.random.Generator
    ) -> SignificanceTest:
        """Test a restriction of this model. Without `samples`, a bootstrap runs only if it must."""
        full = self.solution
        restricted = solve(Layout(forest, len(full.rows), shared), full.rows, self.starts)
        g2 = max(float(restricted.g2.sum() - full.g2.sum()), 0)
        constraints = testing.constraints_of(restricted, full)
        df, on_bounds, orders = constraints
        # Fixing one parameter at a bound can also make others drop out of the model.
        alive = np.linalg.norm(jacobian(forest.program, forest.generic_points(1)), axis=(0, 1)) > 0
        irregular = orders or on_bounds > 1 or not alive.all() or not self.pooled
        if self.clusters is not None:
            test = testing.run_clustered_test(g2, self.clusters, restricted, full, constraints)
        elif on_bounds:
            method = "even mixture of χ² distributions, for a null on the bound"
            test = SignificanceTest.from_likelihood_ratio(g2, df, testing.mixture_p(g2, df), method)
        else:
            p = testing.chi_square_p(g2, df)
            test = SignificanceTest.from_likelihood_ratio(g2, df, p, CHI_SQUARE)
        if on_bounds:
            test = replace(test, name=f"{test.name} at a boundary")
        if orders:
            # A ratio is 1 where its order binds, and each such order counts as an equality.
            ratios = [restricted.forest.parameters.index(r) for r in restricted.forest.ratios]
            test = replace(test, df=df + int((restricted.theta[:, ratios] > 1 - 1e-6).sum()))
        if not samples and (self.clusters is not None or not irregular):
            return test
        levels = bootstrap.deviances(
            restricted, samples or 1000, rng, double=not self.pooled, against=full.layout
        )[..., 0]
        kind = "parametric bootstrap" if self.pooled else "double parametric bootstrap"
        method, statistic = f"{kind} of {levels.shape[1]:,} samples", g2
        if self.clusters is not None:
            # The G² that would give the same p if participants were alike.
            doubled = min(test.p_value * (1 + constraints.one_sided), 1)
            statistic = min(special.chdtri(max(df, 1), doubled), g2)
            method += ", corrected for clustering by participant"
        p = bootstrap_p(statistic, bootstrap.unbiased(levels))
        name = f"bootstrap {LIKELIHOOD_RATIO}"
        return SignificanceTest.from_likelihood_ratio(g2, test.df, p, method, name)
