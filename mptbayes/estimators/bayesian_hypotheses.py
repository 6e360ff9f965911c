"""What a Bayesian fit answers about hypotheses."""

from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.special import xlogy

from mptbayes.data.groups import group_or_only, in_group
from mptbayes.dataset import Data
from mptbayes.display import Results
from mptbayes.engines.local_density import LogMass
from mptbayes.engines.marginal_likelihood import log_marginal_likelihood
from mptbayes.errors import MPTError, quote, unknown
from mptbayes.estimators.factorial_fit import FactorialFit
from mptbayes.evidence.claims import BayesFactorEstimator, ClaimEvidence, ScaledLogBF
from mptbayes.evidence.results import BayesFactor, BayesianTest
from mptbayes.evidence.verdicts import decide_claim
from mptbayes.hypotheses.cells import Cell, Factors, Values
from mptbayes.hypotheses.claims import (
    RELATIVE_NOTE,
    Claim,
    Comparison,
    Function,
    Hypotheses,
    compares_relative_cells,
    find_cells,
    parse_claim,
    reduced,
)
from mptbayes.hypotheses.decisions import (
    DEFAULT_EFFECT_SCALE,
    DEFAULT_THRESHOLD,
    Decision,
    DecisionRule,
    EffectScale,
    HypothesisOptions,
    validate_effect_scale,
)
from mptbayes.hypotheses.effects import Effect, contrasts
from mptbayes.model import Model
from mptbayes.posterior.draws import Posterior
from mptbayes.posterior.next_study import FittedPopulation
from mptbayes.progress import Progress
from mptbayes.summaries import tables
from mptbayes.summaries.expressions import Expressions, cell_draws, population_share
from mptbayes.trees.program import probabilities

if TYPE_CHECKING:
    from mptbayes.estimators.bayesian import BayesianEstimator

_LOCATION_PRIORS = {"mu", "slope", "mean", "theta"}
_NOT_LINEAR_NOTES = {
    "theta_mean": "A product of means is not the mean of participants' products.",
    "theta_median": "A function of medians is not the median of participants' own values of it.",
}


@dataclass(frozen=True, repr=False, eq=False)
class BayesianHypotheses(FactorialFit):
    """The part of a Bayesian fit that takes expressions and hypotheses."""

    estimator: "BayesianEstimator"
    _: KW_ONLY
    posterior: Posterior

    @property
    def _factors(self) -> Factors:
        return self.posterior.analysis.cells

    @property
    def _averages(self) -> str:
        analysis = self.posterior.analysis
        if analysis.family.has_population:
            return f"population {analysis.family.central.removeprefix('theta_')}s"
        return "pooled parameters" if analysis.pooled else "means of participants' parameters"

    @cached_property
    def _population(self) -> FittedPopulation:
        analysis = self.posterior.analysis
        if not analysis.family.has_population and (
            analysis.unpooled or len(self.data) > len(analysis.groups)
        ):
            return super()._population
        self._require_convergence()
        return FittedPopulation.of(self.posterior)

    def _interval(self, level: float) -> str:
        return f"lower and upper bound the equal-tailed {100 * level:g}% BCI."

    def _table(
        self, frame: pd.DataFrame, title: str, level: float | None, notes: Iterable[str] = ()
    ) -> Results:
        interval = f" {self._interval(level)}" if level else ""
        return self._results(frame, f"{title}.{interval}", notes=notes)

    def _meaning(self, quantity: str) -> str:
        analysis = self.posterior.analysis
        if analysis.pooled:
            return (
                "pooled estimate, which is the population mean only if the model is aggregation"
                " invariant"
            )
        if analysis.unpooled:
            if analysis.clustered and quantity == "theta_mean":
                return "mean of participants' estimates, each of which its prior shrinks"
            return (
                f"{'mean' if quantity == 'theta_mean' else 'SD'} of the participants in this sample"
            )
        return tables.MEANINGS[quantity]

    @property
    def _fitted_values(self) -> Values:
        return cell_draws(self.posterior, self._factors, self.posterior.analysis.family.central)

    def _signed(self, functions: Sequence[Function], level: float) -> pd.DataFrame:
        values = self._fitted_values
        draws = np.array([function(values) for function in functions])
        return tables.describe_signed(draws, pd.RangeIndex(len(draws)), level)

    def _estimated(self, functions: Sequence[Function], level: float) -> pd.DataFrame:
        return self._signed(functions, level).drop(columns="prob_positive")

    def derive(
        self, *, on: str | None = None, level: float = 0.95, **expressions: str
    ) -> pd.DataFrame:
        """Summarise expressions of cells, as in `fit.derive(gain="D[deep] - D[shallow]")`.

        Each stands for its value of the quantity `on`, as in `difference`. A bare name stands for
        the parameter in each group, and gives a row for each. `young.D` is that of one group.
        """
        if not expressions:
            raise MPTError("Name at least one expression, as in fit.derive(gain='D[a] - D[b]').")
        on = tables.chosen_quantity(self.posterior, on)
        table = Expressions(self.posterior, self._factors, on).derive(expressions, level)
        notes = [f"{name} = {text}" for name, text in expressions.items()]
        if table["prob_positive"].isna().any():
            notes.append(
                "A probability's BCI never contains 0. To ask whether a process d is absent, use"
                " fit.test('d = 0') or mpt.bayes_factor."
            )
        if on in _NOT_LINEAR_NOTES:
            notes.append(_NOT_LINEAR_NOTES[on])
        title = f"Expressions in which each name stands for its {on} ({self._meaning(on)})"
        return self._table(table, title, level, notes)

    def probability(self, condition: str, *, on: str | None = None) -> pd.DataFrame:
        """The posterior probability of an order such as "a < b < c", with names as in `derive`."""
        on = tables.chosen_quantity(self.posterior, on)
        table = Expressions(self.posterior, self._factors, on).probability(condition)
        return self._table(table, f"Posterior probability, on {on}", None)

    def share(
        self, condition: str, *, level: float = 0.95, seed: int | None = None
    ) -> pd.DataFrame:
        """The share of the population for whom a condition such as "D[deep] > D[shallow]" holds.

        It is for the average item. Continuous predictors stand at their mean unless they are set.
        """
        table = population_share(self.posterior, self._factors, condition, level, self._rng(seed))
        return self._table(table, "Share of the population", level)

    def _require_convergence(self) -> None:
        if not self.converged:
            raise MPTError(self._warning)

    def _require_population(self, claim: Claim) -> None:
        analysis = self.posterior.analysis
        if analysis.unpooled or (analysis.clustered and not claim.ordinal):
            raise MPTError(
                "This fit has no population, so a Bayes factor would take differences between"
                " participants for evidence. Fit LatentTrait, or use fit.derive and"
                " fit.probability. For the textbook Bayes factor, pool with errors='multinomial'."
            )

    @cached_property
    def _default_bayes_factors(self) -> BayesFactorEstimator:
        return BayesFactorEstimator(self.posterior, self._rng(None))

    def _resolve_effect_scale(self, effect_scale: EffectScale | None) -> EffectScale:
        """Priors of the locations that the user wrote, and TreeBUGS's, stand as they are."""
        validate_effect_scale(effect_scale)
        priors = self.estimator._priors
        is_chosen = priors.base != "default" or priors.entries.keys() & _LOCATION_PRIORS
        return effect_scale or ("fitted" if is_chosen else DEFAULT_EFFECT_SCALE)

    def _describe_effect_prior(self, effect_scale: EffectScale | None) -> str:
        if (scale := self._resolve_effect_scale(effect_scale)) == "fitted":
            return "Bayes factors of effects and equalities used the fit's own priors."
        halved = ", or half that for times" if self.model.forest.roles else ""
        return (
            "Bayes factors of effects and equalities used a Cauchy prior on differences, with a"
            f" scale of {scale:g} on the {'latent' if self.model.forest.linked else 'probit'}"
            f" scale{halved} (Rouder et al., 2012)."
        )

    def _evaluate(
        self,
        claim: Claim,
        options: HypothesisOptions,
        is_precise: bool = False,
        with_null: bool = True,
    ) -> ClaimEvidence:
        """Unless it `is_precise`, ln BF is refined only where that could change the verdict."""
        self._require_population(claim)
        effect_scale = self._resolve_effect_scale(options.effect_scale)
        if claim.on_bounds:
            return ClaimEvidence(self._of_absence(claim, options))
        estimator = self._default_bayes_factors
        if options.seed is not None:
            estimator = BayesFactorEstimator(self.posterior, self._rng(options.seed))

        def needs_precision(log_bf: float, error: float) -> bool:
            return is_precise or options.rule.is_close(log_bf, error, claim.n_equalities)

        return estimator.evaluate(claim, effect_scale, needs_precision, with_null)

    def _decide(self, claim: Claim, options: HypothesisOptions) -> Decision:
        evidence = self._evaluate(claim, options, with_null=options.is_reported)
        return self._decide_from(claim, evidence, options)

    def _decide_from(
        self, claim: Claim, evidence: ClaimEvidence, options: HypothesisOptions
    ) -> Decision:
        evaluate_part = partial(self._evaluate, options=options, with_null=False)
        decision = decide_claim(claim, evidence, options.rule, evaluate_part)
        if (scale := options.effect_scale) is None:
            return decision
        return decision._replace(rule=f"{decision.rule}, with effect_scale = {scale}")

    def _evaluate_precisely(self, claim: Claim, options: HypothesisOptions) -> ClaimEvidence:
        self._require_convergence()
        evidence = self._evaluate(claim, options, is_precise=True)
        if np.isnan(evidence.log_bf.value):
            raise MPTError(
                f"Too few draws lie where {quote(claim, 200)} holds to give a Bayes factor. Use"
                " fit.probability or fit.derive, widen an interval, or fit with more draws."
            )
        return evidence

    def test(
        self,
        *hypotheses: Hypotheses,
        level: float = 0.95,
        threshold: float = DEFAULT_THRESHOLD,
        null_threshold: float | None = None,
        effect_scale: EffectScale | None = None,
        seed: int | None = None,
        progress: bool = True,
    ) -> BayesianTest:
        """The verdict on hypotheses about the population, jointly, with their Bayes factors.

        They compare cells, numbers and expressions, as in "g = 0.5", "D[young] > D[old]" or
        "0.45 < g < 0.55", while participants still differ. "d = 0" says that nobody has the
        process d, and fits that model for you.

        An equality is decided by a Bayes factor of `threshold`, but several together need 10 to be
        supported, unless `null_threshold` says what they need. Inequalities need a posterior
        probability of `level`, and `threshold` against their complement. A difference has
        a Cauchy prior with the scale `effect_scale`, by default 0.35 probits. With "fitted" it has
        the fit's own prior, which is the default if you chose the priors of means or slopes.
        """
        claim = parse_claim(self._factors, hypotheses)
        options = HypothesisOptions(
            DecisionRule(threshold, null_threshold, level), effect_scale, seed
        )
        with Progress(progress):
            evidence = self._evaluate_precisely(claim, options)
            decision = self._decide_from(claim, evidence, options)
        table = self._signed([one.difference for one in claim.written], level)
        table.index = pd.Index([one.text for one in claim.written], name="hypothesis")
        table.loc[[one.on_bound for one in claim.written], "prob_positive"] = np.nan
        if not all(one.equality for one in claim.written):
            values = self._fitted_values
            table["probability"] = [
                np.nan if one.equality else np.mean(one.margin(values) > 0) for one in claim.written
            ]
        absent = [f"{one.text} for every participant" for one in claim.on_bounds]
        others = " and ".join(one.text for one in claim.written if not one.on_bound)
        differing = ", while participants differ" * self.posterior.analysis.family.has_population
        words = absent + [f"{others} for the {self._averages}{differing}"] * bool(others)
        size = ""
        if len(table) == 1:
            values = table.iloc[0][["mean", "lower", "upper"]]
            size = f"difference {self._describe_size(values, level)}; "
        log_bf, opposite, null = evidence.log_bf, evidence.opposite, evidence.null
        return BayesianTest(
            log_bf.value,
            log_bf.error,
            f"the claim that {', and '.join(words)}",
            "the fitted model, in which that need not hold",
            self._table(table, "Each row is the left side minus the right", level),
            evidence.probability,
            verdict=decision.verdict,
            evidence=decision.evidence,
            log_bf_narrow=log_bf.narrow,
            log_bf_wide=log_bf.wide,
            log_bf_opposite=None if opposite is None else opposite.value,
            log_bf_null=None if null is None else null.value,
            log_bf_null_narrow=None if null is None else null.narrow,
            log_bf_null_wide=None if null is None else null.wide,
            _size=size,
        )

    def _absent(self, comparisons: Sequence[Comparison]) -> dict[int, list[str]]:
        """By group, the restrictions that put these cells at their bound."""
        rules: dict[int, list[str]] = {}
        for one in comparisons:
            assert one.terms is not None
            cell, bound = one.terms
            assert isinstance(cell, Cell)
            acting = {
                p.name
                for t in self._factors.columns
                if t.parameter in cell.copies
                for p in t.predictors
            }
            if acting.intersection(dict(cell.setting)):
                raise MPTError(
                    f"{quote(one.text)}: a formula cannot put one cell at {bound:g}. Describe the"
                    " factor with group= or Model.for_conditions."
                )
            for group in cell.groups:
                rules.setdefault(group, []).extend(f"{name} = {bound:g}" for name in cell.copies)
        return {group: sorted(set(rules[group])) for group in sorted(rules)}

    def _of_absence(self, claim: Claim, options: HypothesisOptions) -> ScaledLogBF:
        """By bridge sampling. Other parts of the claim are then weighed in the restricted fit."""
        self.posterior.require_own_model("A Bayes factor")
        rules, analysis, seed = self._absent(claim.on_bounds), self.posterior.analysis, options.seed
        rest = [one for one in claim.written if not one.on_bound]
        if all(
            rules.get(group) == next(iter(rules.values())) for group in range(len(analysis.groups))
        ):
            ratio, null = self._against_restricted(rules[0], seed)
            texts = [one.source for one in rest]
            if not texts or ratio.value == -np.inf:
                return ScaledLogBF.from_masses([ratio] * 3)
            if null is None:
                raise MPTError(
                    f"{quote(claim, 200)} leaves no free parameter. Test its parts apart."
                )
            more = null._evaluate_precisely(parse_claim(null._factors, [texts]), options).log_bf
            values = more.value, more.narrow, more.wide
            return ScaledLogBF.from_masses([ratio.plus(value, more.error) for value in values])
        if rest or not analysis.has_independent_groups:
            raise MPTError(
                f"{quote(claim, 200)}: a process that is absent in only some groups cannot be"
                " combined with other hypotheses, nor with equal_across_groups, equal_variances or"
                " items that the groups share. Test it alone, in a fit of that group."
            )
        ratio, alone = LogMass(0, 0), replace(self.estimator, group=None)
        for group, own in rules.items():
            data = Data(analysis.sample.of(list(analysis.groups.values())[group]))
            ratio = ratio.plus(*alone.fit(data, seed=self.seed)._against_restricted(own, seed)[0])
        return ScaledLogBF.from_masses([ratio] * 3)

    def _against_restricted(
        self, rules: list[str], seed: int | None
    ) -> "tuple[LogMass, BayesianHypotheses | None]":
        analysis, streams = self.posterior.analysis, self._rng(seed).spawn(2)
        forest = Model(analysis.sample.forest).restrict(rules).forest
        counts = analysis.sample.counts.sum(axis=0)
        if counts[forest.impossible].any():
            return LogMass(-np.inf, 0), None

        def evidence(fit: BayesianHypotheses) -> LogMass:
            fit._require_convergence()
            with Progress() as progress:
                found = log_marginal_likelihood(fit.posterior, None, streams.pop(), progress)
            return LogMass(found.value, found.error)

        if not forest.parameters:
            fixed = float(xlogy(counts, probabilities(forest.program, np.empty(0))).sum())
            return LogMass(fixed, 0) - evidence(self), None
        estimator = self.estimator._restricted(rules, (), analysis.design.formulas)
        null = estimator.fit(self.data, seed=self.seed)
        return evidence(null) - evidence(self), null

    @property
    def _has_bayes_factors(self) -> bool:
        analysis = self.posterior.analysis
        return not (analysis.unpooled or analysis.clustered) and self.posterior.extension is None

    def _describe_tests(self, options: HypothesisOptions, has_hypotheses: bool) -> list[str]:
        sentences = []
        if self._has_bayes_factors and (self._effects or has_hypotheses):
            sentences += [self._describe_effect_prior(options.effect_scale)]
            sentences += [options.rule.describe_bayes_factors()]
        return sentences

    def _evidence(
        self, effects: Sequence[Effect], options: HypothesisOptions
    ) -> tuple[pd.DataFrame, str]:
        columns = ["log_bf", "error", "log_bf_narrow", "log_bf_wide"]
        table = pd.DataFrame(np.nan, range(len(effects)), columns).assign(verdict="undecided")
        note = (
            "log_bf is the natural log of the Bayes factor for the effect, error its Monte Carlo"
            " SE, and log_bf_narrow and log_bf_wide are its values at half and twice the prior's"
            f" scale. {options.rule.describe_bayes_factors()}"
            f" {self._describe_effect_prior(options.effect_scale)}"
        )
        if not self._has_bayes_factors:
            return table, "Bayes factors need a fit of LatentTrait or BetaMPT from estimator.fit."
        with Progress():
            for row, effect in enumerate(effects if self.converged else ()):
                verdict, _, numbers, _ = self._decide_effect(effect, options)
                table.loc[row] = [*(numbers[name] for name in columns), verdict]
        return table, note

    def savage_dickey(
        self, term: str, *, group: object = None, effect_scale: EffectScale | None = None
    ) -> BayesFactor:
        """The Bayes factor for a slope or two-level factor such as "g ~ age", against its being 0.

        If the effect varies between participants, it may do so under both claims. `effect_scale` is
        as for `test`.
        """
        factors, name = self._factors, group_or_only(self.posterior.analysis.groups, group)
        terms = {
            own.name.replace(" ", ""): own
            for own in factors.columns
            if own.predictors and own.width == 1 and own.has_mean
            if own.parameter not in factors.forest.splits.withheld
        }
        if (tested := terms.get(term.replace(" ", ""))) is None:
            raise unknown("slope or two-level factor", term, [own.name for own in terms.values()])
        names, within = (
            [p.name for p in tested.predictors],
            factors.group_levels[factors.groups.index(name)],
        )
        claim = reduced(factors, list(contrasts(factors, tested.parameter, names, within)))
        if compares_relative_cells(factors, find_cells(factors, claim.tested)):
            raise MPTError(f"{quote(term)} cannot be tested. {RELATIVE_NOTE}")
        options = HypothesisOptions(effect_scale=effect_scale)
        log_bf = self._evaluate_precisely(claim, options).log_bf.negate()
        kind = "linear effect" if tested.is_slope else "effect"
        effect = f"{kind} of {':'.join(names)} on {tested.parameter}{in_group(name)}"
        return BayesFactor(
            log_bf.value,
            log_bf.error,
            f"the claim that there is an average {effect}",
            "the claim that it is 0",
            verdict=options.rule.decide_effect(log_bf.value, log_bf.error),
            log_bf_narrow=log_bf.narrow,
            log_bf_wide=log_bf.wide,
        )
