"""`LatentTrait`."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Annotated, Any, Literal

import pandas as pd

from mptbayes.data.identity import Names, as_names
from mptbayes.data.sample import Sample
from mptbayes.dataset import Data, sample_of
from mptbayes.design.completion import completed
from mptbayes.design.formulas import Formula, parse_formulas
from mptbayes.errors import MPTError, one_of, quote
from mptbayes.estimators.bayesian import Hierarchical
from mptbayes.estimators.estimator import Listing
from mptbayes.estimators.methods_text import latent_scales
from mptbayes.families.family import Family
from mptbayes.families.trait import Trait
from mptbayes.observations.contaminants import SHARE, with_contaminants
from mptbayes.posterior.analysis import Analysis
from mptbayes.priors.distributions import LKJ
from mptbayes.trees.forest import Forest

Correlated = Annotated[bool, "Whether parameters may correlate.", "--correlated/--uncorrelated"]
Formulas = Annotated[Names, "Predictors, as in 'g ~ age'.", "--formula"]
Factors = Annotated[Names, "A numeric predictor that codes levels.", "--factor"]
EqualVariances = Annotated[
    bool | Literal["within_groups"], "Give all between-participant cells the same SDs."
]


@dataclass(frozen=True, repr=False)
class LatentTrait(Hierarchical):
    """Participants' probit values are multivariate normal (Klauer, 2010).

    `common` lists parameters with one value for all participants. `formulas` adds predictors, as
    in "D + d ~ age * condition + (1 | item)"; `factors` lists numeric columns that code levels.

    A between-participant predictor enters all parameters that vary, unless "g ~ 1" keeps it out.
    A within-participant predictor gets a participant slope, unless you write the participant's
    term yourself. Slopes and item effects correlate, unless you write `||` for `|`.

    Each cell of the between-participant factors has its own SDs, unless `equal_variances=True`,
    which also gives the contrasts of a within-participant factor one SD, as an ANOVA does. With
    `equal_variances="within_groups"`, only the levels of `group` have their own.

    A predictor or group that varies within an item gets an item slope, unless `item_slopes=False`.
    An item has one effect in all groups, unless `shared_items=False`. With
    `priors="treebugs"`, none of this is added.

    With `contaminants=True`, an estimated share of participants answers at random within each tree.
    That share is the parameter `contaminants`, and `fit.contaminants()` says who they may be.

    Example:
    >>> fit = mpt.LatentTrait(model, group="group").fit(data, seed=1)
    >>> fit.test("D[young] > D[old]")
    """

    _listing = Listing(
        family="trait",
        kind="latent trait",
        words="a hierarchical latent-trait model (Klauer, 2010)",
        extras=("aggregation",),
    )
    _has_medians = _takes_links = True

    _: KW_ONLY
    correlated: Correlated = True
    formulas: Formulas = ()
    factors: Factors = ()
    contaminants: Annotated[bool, "Let a share of participants answer at random."] = False
    equal_variances: EqualVariances = False
    item_slopes: Annotated[bool, "Give items a slope of each predictor that varies in them."] = True
    shared_items: Annotated[bool, "Give an item the same effect in all groups."] = True

    def __post_init__(self) -> None:
        one_of("correlated", self.correlated, True, False)
        one_of("contaminants", self.contaminants, True, False)
        one_of("equal_variances", self.equal_variances, True, False, "within_groups")
        one_of("item_slopes", self.item_slopes, True, False)
        one_of("shared_items", self.shared_items, True, False)
        super().__post_init__()
        self._set("formulas", tuple(as_names(self.formulas)))
        self._set("factors", tuple(as_names(self.factors)))
        self._structure()

    @property
    def _forest(self) -> Forest:
        return with_contaminants(self.model.forest) if self.contaminants else self.model.forest

    def _analysis(self, sample: Sample) -> Analysis:
        if (
            self.model.forest.definitions.distributions
            and sample.outcome
            and not sample.outcome.unit
        ):
            raise MPTError(
                f"The priors need the unit of {quote(sample.outcome.name)}. Read the table with"
                " unit='ms' or unit='s', or for an outcome that is no time with its typical size."
            )
        if self.contaminants:
            sample = replace(sample, forest=with_contaminants(sample.forest))
        return super()._analysis(sample)

    def _checked(self, data: Data | pd.DataFrame) -> Analysis:
        if not self.contaminants:
            return super()._checked(data)
        # Identifiability is judged on one participant's trees, and the share shows only in many.
        sample = sample_of(data, self.model.forest)
        analysis = self._analysis(sample)
        shared, common = (
            (*(n for n in own if n != SHARE),) for own in (analysis.shared, analysis.common)
        )
        genuine = replace(analysis.sample, forest=sample.forest)
        replace(analysis, sample=genuine, shared=shared, common=common).refuse_unidentified()
        return analysis

    def _family(self) -> Family:
        family = Trait.of(self._forest, self._priors, self.correlated)
        is_literal = self._priors.base == "treebugs"
        variances: Any = "group" if self.equal_variances or is_literal else "stratum"
        return replace(
            family,
            variances="nobody" if self.equal_variances is True else variances,
            shared_items=self.shared_items and not is_literal,
        )

    def _structure(self) -> dict[str, Any]:
        formulas: tuple[Formula, ...] = parse_formulas(
            tuple(as_names(self.formulas)), self.model.forest
        )
        literal = self._priors.base == "treebugs"
        return {
            "common": (*dict.fromkeys([*as_names(self.common), *[SHARE] * self.contaminants]),),
            "formulas": formulas,
            "factors": self.factors,
            "literal": literal,
            "item_slopes": self.item_slopes,
        }

    def _priors_in_force(self) -> dict[str, Any]:
        # Fingerprints are permanent, and have this entry beside TreeBUGS's inverse Wishart too.
        return {"rho": LKJ() if self.correlated else None} | super()._priors_in_force()

    def _columns(self) -> list[str]:
        used = [*super()._columns(), *as_names(self.factors)]
        for formula in self._structure()["formulas"]:
            used += [*formula.predictors, *dict(formula.varying)]
        return used

    def _methods(self, sample: Sample) -> list[str]:
        sentences = super()._methods(sample)
        if self.contaminants:
            sentences.append("An estimated share of participants was taken to answer at random.")
        if scales := latent_scales(sample.forest):
            parts = [f"the {scale} for {', '.join(names)}" for scale, names in scales.items()]
            sentences.append(
                f"The latent scale was the probit for probabilities, and {'; '.join(parts)}."
            )
        if not self.correlated:
            sentences.append("The parameters were taken to be uncorrelated.")
        if not (self.formulas or self.equal_variances):
            return sentences
        analysis, group_columns = self._analysis(sample), as_names(self.group)
        design, family = analysis.design, analysis.family
        if family.get_strata(design):
            crossing = " × ".join(family.get_variance_factors(design, group_columns))
            sentences.append(f"Each level of {crossing} had its own SDs between participants.")
        elif len(design.stratum_levels) > 1 or (self.group and self.equal_variances is True):
            where = (
                " within each group" if family.get_variance_factors(design, group_columns) else ""
            )
            sentences.append(f"All between-participant cells{where} shared their covariances.")
        if isinstance(family, Trait) and len(set(leaders := family.get_sd_leaders(design))) < len(
            leaders
        ):
            sentences.append(
                "The contrasts of each within-participant term had one SD (sphericity)."
            )
        if self.group and design.crossed:
            kind = (
                "the same effect in all groups"
                if family.shared_items
                else "an effect in each group"
            )
            sentences.append(f"An item had {kind}.")
        if not self.formulas:
            return sentences
        kinds = {bool(part.levels) for part in design.predictors.values()}
        coding = ["factors sum-coded"] * (True in kinds) + ["continuous predictors centred"] * (
            False in kinds
        )
        coded = f", with {' and '.join(coding)}" * bool(coding)
        return [
            *sentences,
            f"Predictors entered on the {'latent' if scales else 'probit'} scale"
            f" ({'; '.join(design.formulas)}){coded}.",
        ]

    def _details(self) -> list[str]:
        structure, lines = self._structure(), []
        varying = [name for name in self.model.parameters if name not in structure["common"]]
        for kind in ("between", "within") if self.formulas and not structure["literal"] else ():
            fitted = completed(structure["formulas"], varying, lambda _: kind == "between")  # noqa: B023
            lines.append(
                f"As fitted for predictors {kind} participants: {'; '.join(map(str, fitted))}"
            )
        return lines + super()._details()
