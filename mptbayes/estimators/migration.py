"""Estimators of earlier formats, with the options that keep their meaning in this release."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from mptbayes.data.identity import as_names, is_id_name
from mptbayes.data.sample import Sample
from mptbayes.design.completion import with_participant_named
from mptbayes.design.formulas import PARTICIPANT, Formula, parse_formulas
from mptbayes.estimators.bayesian import BetaMPT, NonHierarchical
from mptbayes.estimators.estimator import Estimator
from mptbayes.estimators.latent_trait import LatentTrait
from mptbayes.estimators.marginal import MarginalML
from mptbayes.estimators.maximum_likelihood import MaximumLikelihood
from mptbayes.model import Model
from mptbayes.priors.choices import Priors
from mptbayes.trees.rewriting import with_own_ratios

_FEWEST_CLUSTERS = 10


def migrate_estimator(
    estimator: Estimator, format_version: int, sample: Sample | None = None
) -> Estimator:
    """Return the estimator that means today what these options meant in that format."""
    if format_version == 1:
        estimator = as_in_format_1(estimator, sample)
    return as_in_format_2(estimator)


def as_in_format_2(estimator: Estimator) -> Estimator:
    """The formulas' factors shared their SDs, items had no slopes unless these were written, and
    each group had its own item effects.
    """
    if not (isinstance(estimator, LatentTrait | MarginalML) and estimator.formulas):
        return estimator
    if isinstance(estimator, MarginalML):
        return replace(estimator, equal_variances="within_groups")
    return replace(
        estimator,
        equal_variances="within_groups",
        item_slopes=False,
        shared_items=not estimator.group,
    )


def as_in_format_1(estimator: Estimator, sample: Sample | None = None) -> Estimator:
    """Without the `sample`, a column that is named like an id is taken for the participant."""
    changes: dict[str, Any] = {"model": Model(with_own_ratios(estimator.model.forest))}
    match estimator:
        case LatentTrait() | MarginalML() if estimator.formulas:
            changes["formulas"] = _literal_formulas(estimator, sample)
        case BetaMPT(priors=Priors(mean=mean) as priors) if mean and estimator.common:
            forest = estimator.model.forest
            given = (
                forest.by_parameter(mean, "priors")
                if isinstance(mean, Mapping)
                else dict.fromkeys(forest.parameters, mean)
            )
            used = {name: given[name] for name in given if name not in as_names(estimator.common)}
            changes["priors"] = replace(priors, mean=used)
        case NonHierarchical() | MaximumLikelihood(errors=None, pooling="none"):
            changes["errors"] = "multinomial"
        case MaximumLikelihood(errors=None, pooling="complete") if sample is not None:
            answered = sample.by_participant.counts.any(axis=1)
            sizes = [answered[people].sum() for people in sample.groups(estimator.group).values()]
            if min(sizes) < _FEWEST_CLUSTERS:
                changes["errors"] = "multinomial"
    return replace(estimator, **changes)


def _literal_formulas(estimator: LatentTrait | MarginalML, sample: Sample | None) -> list[str]:
    """Nothing was added to the formulas, a participant slope had a mean, and items' effects were
    uncorrelated.
    """
    texts, common = as_names(estimator.formulas), as_names(estimator.common)
    formulas = parse_formulas(tuple(texts), estimator.model.forest)

    def by_participant(column: str) -> bool:
        return column == PARTICIPANT or (sample is None and is_id_name(column))

    for formula in formulas if sample is None else with_participant_named(formulas, sample):
        own = [term for column, term in formula.varying if by_participant(column)]
        if items := tuple(pair for pair in formula.varying if not by_participant(pair[0])):
            texts.append(str(Formula(formula.parameter, (), items, uncorrelated=items)))
        if means := tuple(term for term in own if term and term not in formula.fixed):
            texts.append(str(Formula(formula.parameter, means)))
        elif not own and formula.parameter not in common:
            texts.append(f"{formula.parameter} ~ (1 | {PARTICIPANT})")
    return [*texts, f"{' + '.join(estimator.model.parameters)} ~ 1"]
