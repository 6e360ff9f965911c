"""A design's main effects and interactions, each as the claim that it is absent."""

import itertools
import re
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from mptbayes.errors import MPTError, unknown
from mptbayes.hypotheses.cells import Cell, Factors, Setting, Values
from mptbayes.hypotheses.claims import (
    RELATIVE_NOTE,
    Claim,
    Comparison,
    Hypotheses,
    parse_claim,
    reduced,
)
from mptbayes.trees.program import Floats

EFFECT = re.compile(r"\s*([\w.]+(?:\s*\+\s*[\w.]+)*)\s*~(.*)")


class Effect(NamedTuple):
    """Each of the `null`'s comparisons has a contrast on the probit scale as its margin, and the
    same on the probability scale as its difference. `names` are the term's predictors.
    """

    parameter: str
    names: tuple[str, ...]
    null: Claim

    @property
    def term(self) -> str:
        return ":".join(self.names)

    @property
    def is_linear(self) -> bool:
        """Whether it has a continuous predictor, of which it tests only the linear trend."""
        return not all(self.null.factors.levels[name] for name in self.names)

    @property
    def contrast(self) -> Comparison | None:
        """If it has only one."""
        return self.null.written[0] if len(self.null.written) == 1 else None

    def find_largest_contrast(self, values: Values) -> Comparison:
        """Return the contrast between two levels of each factor that is largest in `values`.

        The level farthest from any level is an extreme, and the farthest from that is the other.
        """
        factors, reference = self.null.factors, dict[str, str | float]()
        if self.contrast:
            return self.contrast
        for _ in range(2):
            candidates = list(
                _generate_contrasts(factors, self.parameter, self.names, {}, reference)
            )
            sizes = [abs(np.mean(contrast.difference(values))) for _, contrast in candidates]
            reference, largest = candidates[np.argmax(np.nan_to_num(sizes))]
        return largest


def _weighted(weights: Sequence[tuple[Cell, float]], on_probit: bool, values: Values) -> Floats:
    of = values.probit if on_probit else values.of
    return np.asarray(sum(weight * of(cell) for cell, weight in weights))


class _Step(NamedTuple):
    """The value at `first` minus that at `second`, times `weight`."""

    text: str
    first: str | float
    second: str | float
    weight: float = 1


def _get_steps(factors: Factors, name: str, reference: Setting, half_width: float) -> list[_Step]:
    """For a continuous predictor, the one step reaches `half_width` SDs each way from its mean."""
    if levels := factors.levels[name]:
        first = reference.get(name, levels[0])
        return [_Step(f"{first} − {other}", first, other) for other in levels if other != first]
    part = factors.design.predictors[name]
    reach = half_width * part.scale
    return [_Step(f"per unit of {name}", part.centre + reach, part.centre - reach, 1 / (2 * reach))]


def _generate_contrasts(
    factors: Factors, parameter: str, term: Sequence[str], within: Setting, reference: Setting
) -> Iterator[tuple[dict[str, str | float], Comparison]]:
    """Yield the contrasts of the `reference` levels with all others, each with those others."""

    def get_weights(steps: Sequence[_Step]) -> list[tuple[Cell, float]]:
        sides = ([(step.first, step.weight), (step.second, -step.weight)] for step in steps)
        weights = []
        for corner in itertools.product(*sides):
            levels, signed_weights = zip(*corner, strict=True)
            setting = {**within, **dict(zip(term, levels, strict=True))}
            weights.append((factors.cell(parameter, setting), float(np.prod(signed_weights))))
        return weights

    # A slope is tested over the 2 SDs that its prior refers to, and sized nearer to the mean.
    tested, sized = (
        itertools.product(*(_get_steps(factors, name, reference, half_width) for name in term))
        for half_width in (1, 0.5)
    )
    for tested_steps, steps in zip(tested, sized, strict=True):
        weights = get_weights(tested_steps)
        sized_weights = weights if steps == tested_steps else get_weights(steps)
        text = " × ".join(f"({step.text})" for step in steps) if len(term) > 1 else steps[0].text
        terms = (weights[0][0], weights[1][0]) if len(term) == 1 else None
        margin, size = partial(_weighted, weights, True), partial(_weighted, sized_weights, False)
        others = {name: step.second for name, step in zip(term, steps, strict=True)}
        yield others, Comparison(text, True, margin, size, terms)


def contrasts(
    factors: Factors, parameter: str, term: Sequence[str], within: Setting
) -> Iterator[Comparison]:
    """The first level minus each other one, and for a continuous predictor a unit at its mean."""
    return (contrast for _, contrast in _generate_contrasts(factors, parameter, term, within, {}))


def _subsets(names: Sequence[str]) -> list[tuple[str, ...]]:
    return [own for size in range(len(names) + 1) for own in itertools.combinations(names, size)]


def effects_of(factors: Factors) -> list[Effect]:
    """Those that the model leaves free, main effects first.

    Parameters that are relative to the participant have no effects between participants.
    """
    found = []
    for parameter in factors.parameters:
        parts = itertools.product(
            _subsets(factors.group_columns),
            [(), *factors.terms(parameter)],
            _subsets(factors.copied_for(parameter)),
        )
        terms = {frozenset(term): term for term in (sum(own, ()) for own in parts) if term}
        order = list(factors.levels)
        is_relative = factors.is_participant_relative(factors.cell(parameter, {}))
        for term in sorted(terms.values(), key=lambda t: (len(t), sorted(map(order.index, t)))):
            if is_relative and not set(term).isdisjoint(factors.between):
                continue
            null = reduced(factors, list(contrasts(factors, parameter, term, {})))
            found += [Effect(parameter, term, null)] * bool(null.tested)
    return found


def claim_or_effect(factors: Factors, hypotheses: Hypotheses) -> Claim:
    """An effect such as "D ~ group:depth" stands for the claim that it is absent."""
    if isinstance(hypotheses, str) and (parts := EFFECT.fullmatch(hypotheses)):
        return effect_named(factors, *parts.groups()).null
    return parse_claim(factors, [hypotheses])


def effect_named(factors: Factors, parameter: str, term: str) -> Effect:
    """The predictors of a term may stand in any order."""
    parameter = " + ".join(part.strip() for part in parameter.split("+"))
    effects = [one for one in effects_of(factors) if one.parameter == parameter]
    if parameter not in factors.parameters:
        raise unknown("parameter", parameter, factors.parameters)
    is_relative = factors.is_participant_relative(factors.cell(parameter, {}))
    if not (effects or is_relative):
        raise MPTError(f"The design has no effect on {parameter}. Add a group or a formula.")
    written = [term] if term in factors.levels else re.findall(r"(?:`[^`]*`|[^:])+", term)
    names = {factors.factor(name.strip().strip("`")) for name in written}
    if is_relative and not names.isdisjoint(factors.between):
        raise MPTError(f"There is no effect of {term.strip()} on {parameter}. {RELATIVE_NOTE}")
    for effect in effects:
        if set(effect.names) == names:
            return effect
    raise unknown(f"effect on {parameter}", term, [effect.term for effect in effects])
