"""A Bayesian model applied to a sample: all that an engine needs to know."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from mptbayes.data.groups import Groups, checked_groups, in_group, pooled_counts
from mptbayes.data.identity import as_names
from mptbayes.data.sample import GroupColumns, Sample
from mptbayes.design.formulas import Formula
from mptbayes.design.identifiability import confounded_terms
from mptbayes.design.matrices import Design, build_design, merged, plain_design, refuse_collinear
from mptbayes.errors import MPTError, listing
from mptbayes.families.family import Family
from mptbayes.families.levels import GroupModel
from mptbayes.hypotheses.cells import Factors
from mptbayes.priors.sources import Source


@dataclass(frozen=True, eq=False)
class Analysis:
    """`shared` is `equal_across_groups`.

    `literal` formulas are not completed. `clustered` is for models without a population.
    """

    sample: Sample
    family: Family
    group: GroupColumns = None
    shared: tuple[str, ...] = ()
    common: tuple[str, ...] = ()
    formulas: tuple[Formula, ...] = ()
    factors: tuple[str, ...] = ()
    allow_unidentified: bool = False
    literal: bool = False
    clustered: bool = False
    item_slopes: bool = True

    @property
    def pooled(self) -> bool:
        return self.family.pooled

    @property
    def unpooled(self) -> bool:
        """Whether each participant is fitted alone."""
        return not (self.family.has_population or self.pooled)

    @cached_property
    def groups(self) -> Groups:
        return self.sample.groups(self.group)

    @property
    def participant_order(self) -> NDArray[np.intp]:
        """Sorts participants who are listed group by group back into the sample's order."""
        return np.argsort(np.concatenate(list(self.groups.values())))

    @property
    def unmerged_design(self) -> Design:
        """With a row for each of the sample's."""
        options = self.literal, self.item_slopes, as_names(self.group)
        return build_design(self.sample, self.formulas, self.common, self.factors, *options)

    @cached_property
    def design(self) -> Design:
        """All participants' rows, even if the fit pools them."""
        return merged(self.unmerged_design)

    @cached_property
    def designs(self) -> dict[str | None, Design]:
        """What is fitted in each group."""
        if self.pooled:
            totals = zip(self.groups, pooled_counts(self.sample, self.groups), strict=True)
            return {
                name: plain_design(self.sample.forest, row[None], self.shared)
                for name, row in totals
            }
        return {name: self.design.of(people) for name, people in self.groups.items()}

    @cached_property
    def cells(self) -> Factors:
        return Factors.of(self.sample, next(iter(self.designs.values())), self.group, self.shared)

    @property
    def has_independent_groups(self) -> bool:
        """Whether the groups share nothing, so that each can be fitted alone."""
        return not (self.shared or self.family.count_shared_parameters(self.design))

    @property
    def n_parameters(self) -> int:
        """Those of the populations, or without any those of the groups or participants."""
        total = sum(
            self.family.n_parameters(design) + len(design.term_columns) + len(design.crossed)
            for design in self.designs.values()
        )
        n_shared = len(self.shared) + self.family.count_shared_parameters(self.design)
        return total - n_shared * (len(self.designs) - 1)

    def build(self, source: Source) -> dict[str | None, GroupModel]:
        groups = self.family.build(source, list(self.designs.values()), self.shared)
        return dict(zip(self.designs, groups, strict=True))

    def refuse_too_many_effects(self, most: int) -> None:
        if (count := len(self.design.effect_columns)) > most:
            raise MPTError(
                f"{count} parameters and slopes vary between participants, and this estimator's"
                f" limit is {most}. Equate some, give some one value for all with common=, or use"
                " MaximumLikelihood."
            )

    def refuse_unidentified(self) -> None:
        """Judge the model as it is fitted: over its cells, and the trees with trials in each."""
        designs = self.designs
        if self.allow_unidentified:
            return
        if not any(term.predictors for term in (*self.design.effects, *self.design.terms)):
            checked_groups(self.sample, self.group, self.shared, False)
            return
        for name, design in designs.items():
            refuse_collinear(design, f"The formulas cannot be fitted{in_group(name)}: ")
        cases = {in_group(name): [design] for name, design in designs.items()}
        for where, tied in ({"": list(designs.values())} if self.shared else cases).items():
            if confounded := confounded_terms(tied, self.shared):
                checked_groups(self.sample, self.group, self.shared, False)
                raise MPTError(
                    f"The formulas cannot be fitted{where}: the trees that have trials in each cell"
                    f" cannot determine {listing(confounded)}. Take a predictor out of a formula"
                    " ('g ~ 1' keeps other formulas' predictors out of g), restrict the model, or"
                    " pass allow_unidentified=True to rely on the priors."
                )
