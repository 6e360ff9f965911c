"""Expressions of cells in a posterior: their values, their probabilities and their shares."""

import itertools
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from arviz_stats.base import array_stats
from scipy.special import ndtr

from mptbayes.display import by_group, ordered_index
from mptbayes.errors import MPTError, quote
from mptbayes.expressions import names_in
from mptbayes.families.levels import GroupLevel
from mptbayes.hypotheses.cells import Cell, Factors, Values
from mptbayes.hypotheses.claims import Expression, groups_of
from mptbayes.hypotheses.values import averaged, normal_value
from mptbayes.posterior.draws import Posterior
from mptbayes.summaries.tables import describe, describe_fully, describe_signed
from mptbayes.trees.program import Floats

_NEW_PARTICIPANTS = 4000


def cell_draws(posterior: Posterior, factors: Factors, on: str) -> Values:
    """The quantity `on` of each cell, by (chain, draw)."""
    forest = factors.forest
    if posterior.of_group(factors.groups[0])[on].dims[2:] != ("parameter",):
        raise MPTError(
            f"Expressions need a quantity with one value for each parameter, not {quote(on)}."
        )

    def stored(group: int, name: str) -> Floats:
        quantity = posterior.of_group(factors.groups[group])[on]
        target = dict(forest.restricted).get(name, name)
        if on.startswith("theta") and target in forest.reported:
            return quantity.sel(parameter=target).to_numpy()
        if on in ("theta_median", "theta_mean") and isinstance(target, float | int):
            return np.full(posterior.shape, target)
        return quantity.sel(parameter=forest.resolve(name)).to_numpy()

    def value(cell: Cell) -> Floats:
        if cell.single or posterior.analysis.family.scale != "probit":
            return averaged(cell, on, stored)
        return normal_value(factors, list(posterior.levels.values()), cell, on)

    return Values(value)


class Expressions:
    def __init__(self, posterior: Posterior, factors: Factors, on: str) -> None:
        self.posterior, self.factors, self.on = posterior, factors, on
        self.values = cell_draws(posterior, factors, on)

    def _draws(self, expression: Expression) -> Floats:
        draws = expression(self.values)
        if draws.shape != self.posterior.shape or not np.isfinite(draws).all():
            raise MPTError(
                f"{quote(expression.text)} must use a parameter and be a finite number in every"
                " draw."
            )
        return draws

    def _cannot_fail(self, expression: Expression) -> bool:
        """Whether an expression's sign, or a condition's truth, is settled before any data."""
        on, tied = self.on, self.on in self.posterior.analysis.family.tied
        factors = self.factors if tied else replace(self.factors, shared=())
        scattered = factors.at(factors.anywhere(10_000))
        if not on.startswith("theta"):
            probit = scattered.probit
            scattered = Values(probit if on == "mu" else lambda cell: np.exp(probit(cell)))
        # Scattered points can miss a long order that the draws meet.
        signs = [(expression(values) > 0).ravel() for values in (self.values, scattered)]
        return len(np.unique(np.concatenate(signs))) == 1

    def derive(self, texts: Mapping[str, str], level: float) -> pd.DataFrame:
        index, tables = pd.Index(list(texts), name="quantity"), {}
        for group, name in groups_of(self.factors, list(texts.values())):
            expressions = [Expression.of(self.factors, text, group) for text in texts.values()]
            draws = np.array(list(map(self._draws, expressions)), dtype=float)
            positive = describe_signed(draws, index, level)["prob_positive"]
            tables[name] = describe_fully(draws, index, level).assign(
                prob_positive=positive.mask(list(map(self._cannot_fail, expressions)))
            )
        return by_group(tables)

    def probability(self, condition: str) -> pd.DataFrame:
        rows = {}
        for group, name in groups_of(self.factors, [condition]):
            expression = Expression.of(self.factors, condition, group)
            holds = _as_condition(self._draws(expression), condition)
            if self._cannot_fail(expression):
                raise MPTError(
                    f"{quote(condition)} is settled by the model, whatever the data. To ask whether"
                    " a process d is absent, use fit.test('d = 0') or mpt.bayes_factor."
                )
            varies = holds.any() and not holds.all()
            error = array_stats.mcse(holds.astype(float)) if varies else np.nan
            index = pd.Index([condition], name="condition")
            rows[name] = pd.DataFrame({"probability": holds.mean(), "mcse": error}, index)
        return by_group(rows)


def _as_condition(values: np.ndarray, condition: str) -> np.ndarray:
    if values.dtype != bool:
        raise MPTError(
            f"{quote(condition)} is not a condition. Write a comparison such as 'a < b < c'."
        )
    return values


def population_share(
    posterior: Posterior, factors: Factors, condition: str, level: float, rng: np.random.Generator
) -> pd.DataFrame:
    """A participant is in one group, so each between-participant level that is left open gets a
    row. Cells at different such levels are those of independent participants.
    """
    if not posterior.analysis.family.has_population:
        raise MPTError("A share of the population needs a LatentTrait or BetaMPT fit.")
    if factors.forest.splits.totals:
        Expression.of(factors, condition)
    named = {name: factors.setting(name) for name in names_in(condition)}
    left_open = [
        name
        for name in factors.between
        if factors.levels[name] and not (named and all(name in own for _, own in named.values()))
    ]
    rows, shares = list(itertools.product(*(factors.levels[name] for name in left_open))), []
    for row in rows:
        default = dict(zip(left_open, row, strict=True))
        cells = {name: factors.cell(own, default | at) for name, (own, at) in named.items()}
        for picks in np.array_split(posterior.picks(1000), min(20, len(posterior.picks(1000)))):
            levels = [posterior.level(name, picks) for name in factors.groups]
            values = Values(partial(_of_new_participants, factors, levels, {}, rng))
            holds = _as_condition(Expression(condition, cells, None)(values), condition)
            shares.append(np.broadcast_to(holds, (len(picks), _NEW_PARTICIPANTS)).mean(axis=1))
    names = ["group" if (name,) == factors.group_columns else name for name in left_open]
    names = [*names, "condition" if "condition" not in names else "share of"]
    index = ordered_index(((*row, condition) for row in rows), names)
    draws = np.concatenate(shares).reshape(len(rows), 1, -1)
    return describe(draws, index if left_open else index.get_level_values(0), level)


def _of_new_participants(
    factors: Factors,
    levels: list[GroupLevel],
    people: dict[object, Floats],
    rng: np.random.Generator,
    cell: Cell,
) -> Floats:
    """By (draw, participant). `people` keeps those who were drawn for other cells."""
    level = levels[cell.groups[0]]
    population, coefficients = level.get_population(factors.get_strata(cell)), level.coefficients
    kind = cell.groups, *(pair for pair in cell.setting if pair[0] in factors.between)
    if kind not in people:
        people[kind] = population.draw_probits((len(coefficients), _NEW_PARTICIPANTS), rng)
    own, common = np.hsplit(factors.loadings(cell), [len(population.parameters)])
    theta = ndtr(people[kind] @ own.T + (coefficients @ common.T)[:, None])
    return cell.averaged(lambda _, name: factors.forest.value_of(name, theta))
