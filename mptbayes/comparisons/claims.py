"""What one Bayesian model claims and another does not, in words."""

import itertools
from collections.abc import Iterator, Mapping

import numpy as np

from mptbayes.data.identity import as_names
from mptbayes.design.predictors import Term
from mptbayes.errors import MPTError
from mptbayes.observations.contaminants import SHARE
from mptbayes.posterior.analysis import Analysis
from mptbayes.trees.forest import Forest
from mptbayes.trees.program import probabilities


def _effect(term: Term) -> str:
    return f"effect of {':'.join(part.name for part in term.predictors)} on {term.parameter}"


def _restrictions(forest: Forest) -> Iterator[tuple[str, str]]:
    """Each rule, and what holds without it."""
    base = forest.unordered or forest
    for target in dict.fromkeys(target for _, target in forest.restricted):
        names = sorted(name for name, to in forest.restricted if to == target)
        if isinstance(target, str):
            for a, b in itertools.combinations(sorted([target, *names]), 2):
                yield f"{a} = {b}", f"{a} and {b} may differ"
        else:
            yield from (
                (f"{name} = {target:g}", f"{name} is not fixed at {target:g}") for name in names
            )
    definitions = (forest.settings.original if forest.settings else forest).definitions
    for family in {call.distribution.name for call in definitions.distributions.values()}:
        yield f"the branches' distributions are {family}", ""
    for name, text in definitions.formulas.items():
        yield f"{name} = {text}", f"{name} is not defined so"
    for name, value, _ in base.bounded:
        yield f"{name} = {' + '.join(map(str, value))}", f"{name} is not tied so"
    yield from ((f"{a} < {b}", f"{a} may exceed {b}") for a, b in forest.orders)


def _claims(analysis: Analysis) -> dict[str, str]:
    """Each claim, with its opposite where another model's own claims do not supply that."""
    design, claims = analysis.design, {analysis.family.claim: ""}
    whom = "" if analysis.pooled else " for every participant"
    claims |= {rule + whom: other for rule, other in _restrictions(analysis.sample.forest)}
    if analysis.sample.forest.contaminated:
        claims["some participants answer at random"] = "nobody answers at random"
    for name in (name for name in analysis.common if name != SHARE):
        claims[f"all participants have one value of {name}"] = f"participants may differ in {name}"
    for name in as_names(analysis.group):
        claims[f"the levels of {name} differ"] = f"{name} makes no difference"
    for name in analysis.family.get_variance_factors(design, as_names(analysis.group)):
        claims[f"the SDs depend on {name}"] = f"the SDs do not depend on {name}"
    if analysis.group and design.crossed and not analysis.family.shared_items:
        claims["items have independent effects in each group"] = "items have one effect"
    for name in analysis.shared:
        claims[f"the groups have the same average {name}"] = f"the groups may differ in {name}"
    for term in (term for term in (*design.effects, *design.terms) if term.predictors):
        if term.has_mean:
            claims[f"there is an average {_effect(term)}"] = f"there is no average {_effect(term)}"
        if term in design.effects:
            claims[f"participants differ in the {_effect(term)}"] = (
                f"participants do not differ in the {_effect(term)}"
            )
    for factor in design.crossed:
        what = f"the {_effect(factor.term)}" if factor.term.predictors else factor.term.parameter
        claims[f"{what} varies by {factor.column}"] = f"{what} does not vary by {factor.column}"
    return claims


def _priors(analysis: Analysis) -> list[object]:
    """By position, since an equality can leave either name. Unused entries are left out."""
    entries = analysis.family.priors(bool(analysis.formulas))
    own = [list(e.values()) if isinstance(e, Mapping) else e for e in entries.values()]
    return [*own, analysis.family.describe((), (), False)]


def _same_equations(first: Forest, second: Forest) -> bool:
    if len(first.parameters) != len(second.parameters):
        return False
    ours, theirs = (
        probabilities(forest.program, forest.generic_points(2))[:, np.argsort(forest.categories)]
        for forest in (first, second)
    )
    return bool(np.allclose(ours, theirs))


def contrasted_claims(first: Analysis, second: Analysis) -> tuple[str, str]:
    """What each model says where they differ. A model that is compared with itself is refused."""
    ours, theirs = _claims(first), _claims(second)
    if ours != theirs:
        return _apart(ours, theirs), _apart(theirs, ours)
    if not _same_equations(first.sample.forest, second.sample.forest):
        return "the first model's equations hold", "the second's hold"
    if _priors(first) != _priors(second):
        return "the first model's priors hold", "the second's hold"
    if all(
        np.array_equal(getattr(first.design, name), getattr(second.design, name))
        for name in ("loadings", "counts")
    ) and np.array_equal(np.sort(first.design.term_values), np.sort(second.design.term_values)):
        formulas = f" ({'; '.join(first.design.formulas)})" if first.formulas else ""
        raise MPTError(
            f"The two fits are the same model{formulas}, so their Bayes factor is 1 whatever the"
            " data. Give one of them the restriction or the formula that you want to test."
        )
    return "the predictors act as the first fit codes them", "they act as the second does"


def _apart(own: dict[str, str], other: dict[str, str]) -> str:
    opposites = (other[claim] for claim in other if claim not in own)
    return " and ".join(filter(None, [*(claim for claim in own if claim not in other), *opposites]))
