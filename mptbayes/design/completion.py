"""From the formulas as written to the safe model that is fitted."""

import itertools
from collections.abc import Callable, Sequence

from mptbayes.data.sample import Sample
from mptbayes.design.formulas import PARTICIPANT, Formula, Interaction, Varying, distinct


def with_participant_named(formulas: Sequence[Formula], sample: Sample) -> list[Formula]:
    """The sample's id column becomes `participant`."""
    # Of an id such as school and pupil, only the finest column stands for the participant.
    finest = max(sample.id_columns, key=lambda name: sample.others[name].nunique(), default="")
    names = {PARTICIPANT, finest.casefold()}

    def renamed(varying: Varying) -> Varying:
        pairs = ((PARTICIPANT if by.casefold() in names else by, term) for by, term in varying)
        return tuple(dict.fromkeys(pairs))

    return [
        formula._replace(
            varying=renamed(formula.varying), uncorrelated=renamed(formula.uncorrelated)
        )
        for formula in formulas
    ]


def completed(
    formulas: Sequence[Formula], varying: Sequence[str], is_between: Callable[[str], bool]
) -> list[Formula]:
    """Add what a test of the predictors needs, for the parameters that are `varying`.

    A between-participant predictor enters each of them, since its effect on one that leaves it out
    would pass for an effect on those that correlate with it. A within-participant predictor gets
    a participant slope, since trials are not independent evidence of an effect that varies.
    """

    def parts(terms: Sequence[Interaction], between: bool) -> tuple[Interaction, ...]:
        kept = (tuple(name for name in term if is_between(name) == between) for term in terms)
        return distinct(tuple(filter(None, kept)))

    everywhere = parts([term for formula in formulas for term in formula.fixed], between=True)
    own = {formula.parameter: formula for formula in formulas}
    for name in varying:
        formula = own.get(name, Formula(name))
        if not formula.closed:
            # An interaction that was written without its main effect stays so.
            written = parts(formula.fixed, between=True)
            added = tuple(term for term in everywhere if set(term) not in map(set, written))
            formula = formula._replace(fixed=formula.fixed + added)
        if not formula.by_participant and (slopes := parts(formula.fixed, between=False)):
            added_slopes = tuple((PARTICIPANT, term) for term in ((), *slopes))
            formula = formula._replace(varying=formula.varying + added_slopes)
        own[name] = formula
    return list(own.values())


def add_item_slopes(
    formula: Formula, group_columns: Sequence[str], varies_within: Callable[[str, str, str], bool]
) -> Formula:
    """Give each crossed column a slope for every term, as far as that varies within its levels.

    Without the slope, an effect that differs between items passes for one that holds on average.
    `group_columns` interact with every term. `varies_within` takes the parameter, the predictor and
    the crossed column.
    """
    group_terms = [
        term
        for size in range(len(group_columns) + 1)
        for term in itertools.combinations(group_columns, size)
    ]
    terms = [(*group_term, *term) for term in ((), *formula.fixed) for group_term in group_terms]
    varying, uncorrelated = list(formula.varying), list(formula.uncorrelated)
    for column in dict.fromkeys(column for column, _ in formula.varying if column != PARTICIPANT):
        for term in terms:
            slope = tuple(name for name in term if varies_within(formula.parameter, name, column))
            if slope and set(slope) not in (set(old) for by, old in varying if by == column):
                varying.append((column, slope))
                if (column, ()) in formula.uncorrelated:
                    uncorrelated.append((column, slope))
    return formula._replace(varying=tuple(varying), uncorrelated=tuple(uncorrelated))
