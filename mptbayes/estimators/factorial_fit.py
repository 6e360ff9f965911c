"""What every fit answers about the cells of its design."""

import itertools
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from mptbayes.data.identity import Names, as_names
from mptbayes.display import ordered_index
from mptbayes.errors import MPTError, quote, unknown
from mptbayes.estimators.fit import Fit
from mptbayes.estimators.methods_text import scales_in_words, times_in_words
from mptbayes.estimators.registry import as_kind
from mptbayes.formats.files import FilePath, as_path, replacing
from mptbayes.formats.table import label
from mptbayes.hypotheses.cells import Cell, Factors, Setting, Values, value_of
from mptbayes.hypotheses.claims import RELATIVE_NOTE, Claim, Comparison, Function, parse_claim
from mptbayes.hypotheses.decisions import (
    DEFAULT_THRESHOLD,
    Decision,
    DecisionRule,
    EffectScale,
    HypothesisOptions,
)
from mptbayes.hypotheses.effects import Effect, effects_of
from mptbayes.output.reports.phrases import ONE_SIDED_NOTE, estimate_and_interval, probability
from mptbayes.posterior.next_study import FittedPopulation, PopulationSource
from mptbayes.trees.program import Floats

if TYPE_CHECKING:
    from mptbayes.estimators.design_plots import DesignPlots
    from mptbayes.estimators.findings import Findings
    from mptbayes.estimators.report import WriteUp
    from mptbayes.output.reports.blocks import Block

_SIZES = ["mean", "lower", "upper"]
_MAX_SIZES_IN_TEXT = 4
_LINEAR_NOTE = (
    "Of a continuous predictor, only the linear effect is tested. check_fit finds curves."
)


def _difference(cells: Sequence[Cell], values: Values) -> Floats:
    return values.of(cells[0]) - values.of(cells[1])


@dataclass(frozen=True, repr=False, eq=False)
class FactorialFit(Fit, PopulationSource):
    """A fit whose cells, such as `D[young, deep]`, can be estimated and tested."""

    @cached_property
    def _factors(self) -> Factors:
        return self.estimator._factors(self.data.sample)

    @property
    @abstractmethod
    def _averages(self) -> str:
        """What a cell's value is, in the plural."""

    @abstractmethod
    def _estimated(self, functions: Sequence[Function], level: float) -> pd.DataFrame:
        """A row for each function of the `_averages`: its estimate, error, lower and upper."""

    def _signed(self, functions: Sequence[Function], level: float) -> pd.DataFrame:
        return self._estimated(functions, level)

    @property
    @abstractmethod
    def _fitted_values(self) -> Values:
        """The cells' estimates, or their draws."""

    @abstractmethod
    def _evidence(
        self, effects: Sequence[Effect], options: HypothesisOptions
    ) -> tuple[pd.DataFrame, str]:
        """The columns that test the effects, with their `verdict`, and how to read them."""

    @abstractmethod
    def _decide(self, claim: Claim, options: HypothesisOptions) -> Decision:
        """Test the claim, and apply the rule."""

    @cached_property
    def _effect_decisions(self) -> dict[tuple[str, str, HypothesisOptions], Decision]:
        return {}

    def _decide_effect(self, effect: Effect, options: HypothesisOptions) -> Decision:
        """Return the decision that tables, reports and plans all give on this effect."""
        key = effect.parameter, effect.term, options
        if key not in self._effect_decisions:
            self._effect_decisions[key] = self._decide(effect.null, options).negate()
        return self._effect_decisions[key]

    @cached_property
    def _population(self) -> FittedPopulation:
        """From a latent-trait fit of the same data, or without participants a pooled one."""
        name = "LatentTrait" if len(self.data) > len(self._groups) else "NonHierarchical"
        fit: FactorialFit = as_kind(self.estimator, name).fit(self.data, seed=self.seed)
        return fit._population

    def _interval(self, level: float) -> str:
        return f"lower and upper bound the {100 * level:g}% interval."

    def _crossing(self, names: Sequence[str]) -> tuple[list[str], list[str]]:
        """The named factors, or else all but the groups', and the parameters that they act on."""
        factors = self._factors
        known = [name for name, levels in factors.levels.items() if levels]
        if not known:
            raise MPTError(
                "This fit has no factor. Add one with group=, with formulas= as in 'D ~ condition',"
                " or with Model.for_conditions."
            )
        chosen = [factors.factor(name) for name in names]
        for name in set(chosen) - set(known):
            raise unknown("factor", name, known)
        chosen = chosen or [name for name in known if name not in factors.group_columns] or known
        return chosen, [p for p in factors.parameters if set(chosen) & {*factors.acting_on(p)}]

    def _by_cell(
        self, parameters: list[str], names: list[str], outer: Sequence[str]
    ) -> tuple[list[tuple[str, Setting]], pd.Index]:
        """The `outer` factors together make the index's level "group"."""
        levels = self._factors.levels
        inner = [name for name in names if name not in outer]
        cells: list[tuple[str, Setting]] = []
        keys = []
        for group, parameter, others in itertools.product(
            itertools.product(*(levels[name] for name in outer)),
            parameters,
            itertools.product(*(levels[name] for name in inner)),
        ):
            cells.append((parameter, dict(zip([*outer, *inner], group + others, strict=True))))
            keys.append((", ".join(group), parameter, *others) if outer else (parameter, *others))
        index = ordered_index(keys, [*(["group"] if outer else []), "parameter", *inner])
        return cells, index if index.nlevels > 1 else index.get_level_values(0)

    def cells(self, *factors: str, level: float = 0.95) -> pd.DataFrame:
        """The estimates in each cell of these factors, by default of all.

        The other factors are averaged on the probit scale, except that each `group=` level has its
        own rows.
        """
        names, parameters = self._crossing(factors)
        cells, index = self._by_cell(parameters, names, self._factors.group_columns)
        functions = [partial(value_of, self._factors.cell(*cell)) for cell in cells]
        table = self._estimated(functions, level).set_axis(index)
        return self._results(
            table, f"{self._averages.capitalize()} by cell.", self._interval(level)
        )

    def contrast(
        self, factor: str, first: object, second: object, *, by: Names = None, level: float = 0.95
    ) -> pd.DataFrame:
        """One level of a factor minus another, on the probability scale, within the factors
        `by`.
        """
        factors, ((factor,), parameters) = self._factors, self._crossing([factor])
        within, others = self._crossing(as_names(by)) if by else ([], [])
        parameters = [name for name in factors.parameters if name in {*parameters, *others}]
        sides = [{factor: factors.level(label(side), factor)[1]} for side in (first, second)]
        outer = [name for name in factors.group_columns if name != factor]
        notes = []
        if factor in factors.between:
            is_relative = factors.is_participant_relative
            parameters = [name for name in parameters if not is_relative(factors.cell(name, {}))]
            if (notes := self._describe_relative_parameters()) and not parameters:
                raise MPTError(RELATIVE_NOTE)
        cells, index = self._by_cell(parameters, within, outer)
        functions = [
            partial(_difference, [factors.cell(name, {**setting, **side}) for side in sides])
            for name, setting in cells
        ]
        title = f"{factor}: {quote(first)} minus {quote(second)}, on the {self._averages}."
        table = self._signed(functions, level).set_axis(index)
        return self._results(table, title, self._interval(level), notes=notes)

    @cached_property
    def _effects(self) -> list[Effect]:
        return effects_of(self._factors)

    def effects(
        self,
        *,
        level: float = 0.95,
        threshold: float = DEFAULT_THRESHOLD,
        null_threshold: float | None = None,
        effect_scale: EffectScale | None = None,
        seed: int | None = None,
    ) -> pd.DataFrame:
        """Every main effect and interaction, by parameter and term, tested on the probit scale.

        The `verdict` on each goes by its Bayes factor, with the options as in `test`, or for a
        frequentist fit by a p below 1 - `level`.

        A term with one degree of freedom also has its size: `mean`, `lower` and `upper` on the
        probit scale, and the same with `prob_` on the probability scale.
        """
        rule = DecisionRule(threshold, null_threshold, level)
        return self._tabulate_effects(HypothesisOptions(rule, effect_scale, seed))

    def _tabulate_effects(self, options: HypothesisOptions) -> pd.DataFrame:
        if not (effects := self._effects):
            raise MPTError(
                "This fit has no effects. Describe the design with group=, formulas= or"
                " Model.for_conditions."
            )
        (tests, reading), level = self._evidence(effects, options), options.rule.level
        contrasts = {k: one.contrast for k, one in enumerate(effects) if one.contrast}
        table = pd.DataFrame({"df": [len(one.null.tested) for one in effects]}).join(tests)
        for prefix, field in (("", "margin"), ("prob_", "difference")):
            functions = [getattr(one, field) for one in contrasts.values()]
            sizes = self._estimated(functions, level).iloc[:, [0, 2, 3]] if functions else []
            own = pd.DataFrame(np.array(sizes).reshape(-1, 3), list(contrasts), _SIZES)
            table = table.join(own.add_prefix(prefix))
        meanings = {f"{effects[k].term}: {one.text}.": 0 for k, one in contrasts.items()}
        notes = [
            f"{reading} The null is that the term is 0 on average, while participants may differ.",
            f"mean is the size on the probit scale, and {self._interval(level)} The prob_ columns"
            " give it on the probability scale, where an interaction can come or go.",
            " ".join(meanings),
            _LINEAR_NOTE if any(effect.is_linear for effect in effects) else "",
            *self._describe_relative_parameters(),
            *(f"F{text[1:]}." for text in scales_in_words(self.model.forest)),
        ]
        table.index = ordered_index(
            ((one.parameter, one.term) for one in effects), ["parameter", "term"]
        )
        return self._results(table, f"Effects on the {self._averages}.", notes=notes)

    @property
    def plot(self) -> "DesignPlots":
        """Figures, such as `fit.plot.estimates()`."""
        from mptbayes.estimators.design_plots import DesignPlots

        return DesignPlots(self)

    def _design_blocks(self, options: HypothesisOptions) -> "list[Block]":
        return [self._tabulate_effects(options)] if self._effects else []

    def _describe_relative_parameters(self) -> list[str]:
        factors = self._factors
        return [RELATIVE_NOTE] if factors.between and factors.forest.participant_relative else []

    def _fit_statistics(self) -> str:
        """What a paper gives in brackets. It is empty if fit cannot be tested."""
        p = self._check.table.get("p_holm", self._check.table["p"]).dropna()
        adjusted = "Holm-adjusted " * ("p_holm" in self._check.table)
        return f"smallest of {len(p)} checks: {adjusted}{probability(p.min())}" if len(p) else ""

    def _fit_in_words(self) -> str:
        if not (statistics := self._fit_statistics()):
            return self._check.sentence
        verdict = (
            "No misfit was detected" if self._check.passed else "The model did not fit the data"
        )
        return f"{verdict} ({statistics})."

    def _main_estimates(self) -> pd.DataFrame:
        """Of the `_averages`, by (group and) parameter."""
        return self.estimates("theta_median" if self.estimator._has_medians else None)[1]

    def _notes_on_units(self) -> list[str]:
        return times_in_words(self.data.sample)

    def _describe_size(
        self, values: Iterable[float], level: float, is_bounded: bool | None = None
    ) -> str:
        """Return an estimate with its interval, from `values` in that order."""
        estimate, lower, upper = values
        if is_bounded is None:
            is_bounded = not self.model.forest.linked and max(abs(lower), abs(upper)) <= 1
        point, interval = estimate_and_interval(estimate, lower, upper, is_bounded)
        kind = "BCI" if self.estimator._samples else "CI"
        return f"{point}, {100 * level:g}% {kind} {interval}" if interval else point

    def _build_verdict_row(
        self,
        decision: Decision,
        sized: Mapping[str, Comparison],
        level: float,
        is_order: bool = False,
    ) -> dict[str, Any]:
        """Return a row of verdicts, whose `evidence` leads with the sizes of the comparisons."""
        row: dict[str, Any] = {"verdict": decision.verdict, "rule": decision.rule}
        sizes = self._estimated([one.difference for one in sized.values()], level).iloc[
            :, [0, 2, 3]
        ]
        texts = [
            f"{name} {self._describe_size(values, level)}"
            for name, values in zip(sized, sizes.to_numpy(), strict=True)
        ]
        texts = [
            *texts[: _MAX_SIZES_IN_TEXT * (len(texts) <= _MAX_SIZES_IN_TEXT)],
            decision.evidence,
        ]
        if len(sized) == 1:
            row |= dict(zip(("estimate", "lower", "upper"), sizes.iloc[0], strict=True))
            if is_order and decision.verdict != "undecided" and row["lower"] < 0 < row["upper"]:
                texts.append(f"t{ONE_SIDED_NOTE[1:-1]}")
        return row | decision.numbers | {"evidence": "; ".join(filter(None, texts))}

    def _judge_claim(self, claim: Claim, options: HypothesisOptions) -> dict[str, Any]:
        """Return the verdict on the claim, with the rule and the numbers that decided."""
        sized = {f"difference for {one.text}:": one for one in claim.written}
        sized = sized if len(sized) > 1 else {"difference": claim.written[0]}
        decision = self._decide(claim, options)
        return self._build_verdict_row(decision, sized, options.rule.level, claim.ordinal)

    def _judge_effect(
        self, effect: Effect, options: HypothesisOptions, is_tested: bool = True
    ) -> dict[str, Any]:
        """Return the same for an effect, which with several df is sized by its largest contrast."""
        contrast = effect.find_largest_contrast(self._fitted_values)
        name = f"{'' if effect.contrast else 'largest contrast, '}{contrast.text}:"
        decision = (
            self._decide_effect(effect, options) if is_tested else Decision("undecided", "", {}, "")
        )
        return self._build_verdict_row(decision, {name: contrast}, options.rule.level)

    def _collect_findings(self, hypotheses: Names, options: HypothesisOptions) -> "Findings":
        from mptbayes.estimators.findings import Findings

        claims = [parse_claim(self._factors, [text]) for text in as_names(hypotheses)]
        verdicts = {str(one): self._judge_claim(one, options) for one in claims if self.converged}
        return Findings(self, verdicts, options)

    def _describe_tests(self, options: HypothesisOptions, has_hypotheses: bool) -> list[str]:
        """Return the sentences on tests for a methods section."""
        return []

    def write_up(
        self,
        *hypotheses: str,
        threshold: float = DEFAULT_THRESHOLD,
        null_threshold: float | None = None,
        effect_scale: EffectScale | None = None,
    ) -> "WriteUp":
        """A methods and a results paragraph for a paper, with their references.

        Each of the `hypotheses` gets a verdict. They and the options are as for `test`.
        """
        from mptbayes.estimators.report import write_up

        options = HypothesisOptions(DecisionRule(threshold, null_threshold), effect_scale)
        return write_up(self._collect_findings(hypotheses, options))

    def report(
        self,
        path: FilePath,
        *,
        title: str = "MPT analysis",
        hypotheses: Names = (),
        threshold: float = DEFAULT_THRESHOLD,
        null_threshold: float | None = None,
        effect_scale: EffectScale | None = None,
    ) -> Path:
        """Write the findings, paragraphs for a paper, and all details into one file.

        The path's ending chooses a web page (.html), Word (.docx) or Excel (.xlsx). Each of the
        `hypotheses` gets a verdict. They and the options are as for `test`.
        """
        from mptbayes.estimators.report import report_of
        from mptbayes.output.reports.saving import content_for

        options = HypothesisOptions(DecisionRule(threshold, null_threshold), effect_scale)
        findings = self._collect_findings(hypotheses, options)
        content = content_for(path, report_of(findings, title))
        with replacing(path) as draft:
            draft.write_bytes(content)
        return as_path(path)

    def _printed_answers(
        self, hypotheses: Sequence[str], derived: Mapping[str, Any], options: Mapping[str, Any]
    ) -> list[Any]:
        """Where groups are the whole design, their differences are printed already."""
        answers: list[Any] = (
            [self.effects(**options)]
            if set(self._factors.levels) - {*self._factors.group_columns} and self._effects
            else []
        )
        answers += [self.derive(**derived)] if derived else []
        return answers + [self.test(text, **options) for text in hypotheses if self.converged]

    @abstractmethod
    def derive(self, *, level: float = 0.95, **expressions: Any) -> pd.DataFrame:
        """Estimate expressions of cells, as in `fit.derive(gain="D[deep] - D[shallow]")`."""

    @abstractmethod
    def test(self, *hypotheses: Any) -> Any:
        """Test hypotheses about the population, such as "D[young] > D[old]", jointly."""
