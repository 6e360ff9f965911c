"""What the fits with a maximised likelihood share."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial

import numpy as np
import pandas as pd

from mptbayes.data.groups import two_groups
from mptbayes.display import Check, by_group, results, row_names
from mptbayes.engines.maximum_likelihood.analysis import Maximum
from mptbayes.engines.maximum_likelihood.significance import SignificanceTest
from mptbayes.engines.maximum_likelihood.testing import holm
from mptbayes.engines.maximum_likelihood.wald import ESTIMATED, NormalEstimates
from mptbayes.errors import MPTError, listing, quote, whole_number
from mptbayes.estimators.factorial_fit import FactorialFit
from mptbayes.estimators.hypothesis_test import HypothesisTest, describe_evidence
from mptbayes.hypotheses.cells import Cell, Values
from mptbayes.hypotheses.claims import (
    Claim,
    Comparison,
    Expression,
    Function,
    Hypotheses,
    groups_of,
    parse_claim,
    reduced,
)
from mptbayes.hypotheses.decisions import Decision, DecisionRule, HypothesisOptions
from mptbayes.hypotheses.effects import Effect
from mptbayes.hypotheses.values import of_means
from mptbayes.trees.program import Floats

TIED = (
    "Other estimates fit exactly as well, so the model is not globally identified. Tell its"
    " parameters apart with a restriction, such as an order."
)


def unidentified_note(table: pd.DataFrame) -> str:
    unknown = table.index[table["estimate"].isna()]
    return f"These data cannot identify {listing(row_names(unknown))}." if len(unknown) else ""


def find_restrictions(claim: Claim) -> list[str]:
    """Return the restrictions of the model that state the claim, or none if there are none.

    There are some if the claim compares single parameters, and in the same way in every group.
    """
    rules: list[list[str]] = [[] for _ in claim.factors.groups]
    for comparison in (*claim.tested, *claim.on_bounds):
        terms = comparison.terms or ()
        cells = [term for term in terms if isinstance(term, Cell)]
        if not all(cell.single for cell in cells) or len({cell.groups for cell in cells}) != 1:
            return []
        sides = [term.copies[0] if isinstance(term, Cell) else repr(term) for term in terms]
        rules[cells[0].groups[0]].append((" = " if comparison.equality else " > ").join(sides))
    return rules[0] if all(set(group_rules) == set(rules[0]) for group_rules in rules) else []


def tabulate_tests(tests: Sequence[SignificanceTest | None]) -> tuple[pd.DataFrame, str]:
    """Return each test's `p` and `statistic`, and a note that names the tests. None is no test."""
    rows = [(t.p_value, t.statistic, t.residual_df) if t else (np.nan,) * 3 for t in tests]
    table = pd.DataFrame(rows, columns=["p", "statistic", "residual_df"], dtype=float)
    if not any(test and test.symbol == "F" for test in tests):
        table = table.drop(columns="residual_df")
    names = dict.fromkeys(f"{t.symbol} of the {t.name}" for t in tests if t and t.name)
    return table, f"The statistic is {' or '.join(names)}." if names else ""


def _make_one_sided(two_sided: SignificanceTest, is_violated: bool) -> SignificanceTest:
    """Return the test with an order as its null, from that of the order's equality."""
    half = two_sided.p_value / 2
    return replace(two_sided, p_value=half if is_violated else 1 - half)


@dataclass(frozen=True, repr=False, eq=False)
class FrequentistFit(FactorialFit):
    """A fit with a maximised likelihood."""

    @property
    @abstractmethod
    def log_likelihood(self) -> float:
        """Without the multinomial coefficients."""

    @property
    @abstractmethod
    def n_parameters(self) -> int:
        """The number of free parameters."""

    @property
    def aic(self) -> float:
        """-2 ln L + 2 S, as in multiTree."""
        return 2 * (self.n_parameters - self.log_likelihood)

    @property
    def bic(self) -> float:
        """-2 ln L + S ln n, as in multiTree, where n is the number of trials."""
        trials = self.data.sample.counts.sum()
        return float(self.n_parameters * np.log(trials) - 2 * self.log_likelihood)

    def _criteria(self) -> str:
        return f"ln L = {self.log_likelihood:.3f}, AIC = {self.aic:.2f}, BIC = {self.bic:.2f}."

    def _criteria_row(self) -> dict[str, float]:
        """For a table that compares models."""
        size = {"log_likelihood": self.log_likelihood, "parameters": self.n_parameters}
        return size | {"aic": self.aic, "bic": self.bic}

    @abstractmethod
    def _problems(self) -> list[str]:
        """Why the fit has not converged."""

    @property
    def converged(self) -> bool:
        """Whether the best maximum was reached. If not, the summary says why."""
        return not self._problems()

    def _convergence(self) -> str:
        if problems := self._problems():
            return f"NOT CONVERGED, do not report these numbers: {' '.join(problems)}"
        return "The maximum was reached."

    @property
    def _averages(self) -> str:
        return "population means"

    @property
    @abstractmethod
    def _normal(self) -> NormalEstimates:
        """The estimates that cells follow from, for Wald's method."""

    def _normal_means(
        self, groups: Sequence[tuple[Floats, ...]], limit_df: bool = False
    ) -> NormalEstimates:
        """From each group's means of the named parameters, their covariance, df and bias.

        With `limit_df`, Welch's df are at most those that the groups' sizes imply.
        """
        means, covariances, df, bias = zip(*groups, strict=True)
        own = np.eye(len(groups))

        def embed(matrices: Iterable[Floats]) -> Floats:
            return np.array([np.kron(np.diag(own[k]), one) for k, one in enumerate(matrices)])

        def values_at(points: Floats) -> Values:
            return of_means(self.model.forest, points.reshape(len(points), len(groups), -1))

        balanced = embed(np.diag(1 / np.maximum(one + 1, 1)) for one in df) if limit_df else None
        point, parts = np.hstack(means), embed(covariances)
        return NormalEstimates(
            point, parts, np.hstack(df), values_at, np.hstack(bias), balanced, are_means=True
        )

    def _estimated(self, functions: Sequence[Function], level: float) -> pd.DataFrame:
        return self._normal.estimated(functions, level)

    def derive(self, *, level: float = 0.95, **expressions: str) -> pd.DataFrame:
        """Estimate expressions of cells, as in `fit.derive(gain="D[deep] - D[shallow]")`.

        A bare name stands for the parameter in each group, and gives a row for each. The result
        is a function of the cells' values: "D * g" is the product of two means, not a mean product.
        """
        return self._derived(expressions, self._estimated, self._averages, level)

    def _derived(
        self,
        texts: Mapping[str, str],
        estimated: Callable[[Sequence[Function], float], pd.DataFrame],
        source: str,
        level: float,
    ) -> pd.DataFrame:
        if not texts:
            raise MPTError("Name at least one expression, as in fit.derive(gain='D[a] - D[b]').")
        tables = {
            name: estimated(
                [Expression.of(self._factors, text, group) for text in texts.values()], level
            ).set_axis(pd.Index(list(texts), name="quantity"))
            for group, name in groups_of(self._factors, texts.values())
        }
        table, notes = by_group(tables), [f"{name} = {text}" for name, text in texts.items()]
        title = f"Functions of the {source}; {self._interval(level)}"
        return self._results(table, title, notes=[*notes, unidentified_note(table)])

    def test(self, *hypotheses: Hypotheses, level: float = 0.95) -> HypothesisTest:
        """Test hypotheses about the population jointly, such as "D[young] = D[old]" or "g > 0.5".

        The `verdict` needs a p below 1 - `level`. An order is tested one-sided, and an equality can
        only be contradicted.
        """
        return self._test_claim(parse_claim(self._factors, hypotheses), DecisionRule(level=level))

    @property
    def _fitted_values(self) -> Values:
        """The cells' estimates."""
        return self._normal.fitted_values

    def _test_null(self, claim: Claim) -> SignificanceTest:
        """The one test from which all p values about cells come. The claim is no single order."""
        if claim.on_bounds:
            raise MPTError(
                f"{quote(claim.on_bounds[0].text)} holds only if it does for every participant."
                " Restrict the model so, and compare the two fits with mpt.compare."
            )
        return self._normal.test(claim)

    def _test_claim(
        self,
        claim: Claim,
        rule: DecisionRule,
        test_null: Callable[[Claim], SignificanceTest] | None = None,
    ) -> HypothesisTest:
        """Orders are supported if each one's opposite is rejected, and contradicted jointly."""
        test_null, opposites, test = test_null or self._test_null, {}, None
        for order in claim.tested if claim.ordinal else ():
            two_sided = test_null(replace(claim, tested=(order._replace(equality=True),)))
            holds = bool(np.all(order.margin(self._fitted_values) > 0))
            opposites[order.text] = _make_one_sided(two_sided, holds)
            if len(claim.tested) == 1:
                test = _make_one_sided(two_sided, not holds)
        test = test or test_null(claim)
        p_values = [opposite.p_value for opposite in opposites.values()] or [np.nan]
        p_opposite, evidence = float(np.max(p_values)), describe_evidence(test)
        if len(opposites) == 1 and test.p_value < 1 - rule.level:
            evidence = f"{describe_evidence(test, 'one-sided p')} for the opposite order"
        elif opposites and not test.p_value < 1 - rule.level:
            text, weakest = list(opposites.items())[np.argmax(p_values)]
            evidence = describe_evidence(weakest, "one-sided p")
            evidence += f" for the weakest part, {text}" if len(opposites) > 1 else ""
        hypothesis = f"{claim}, for the {self._averages}"
        return self._build_result(test, rule, hypothesis, claim.written, p_opposite, evidence)

    def _build_result(
        self,
        test: SignificanceTest,
        rule: DecisionRule,
        hypothesis: str,
        comparisons: Sequence[Comparison] = (),
        p_opposite: float = np.nan,
        evidence: str = "",
    ) -> HypothesisTest:
        return HypothesisTest(
            **{field.name: getattr(test, field.name) for field in fields(SignificanceTest)},
            hypothesis=hypothesis,
            verdict=rule.decide_p_values(test.p_value, p_opposite),
            evidence=evidence or describe_evidence(test),
            p_opposite=p_opposite,
            level=rule.level,
            _warning=self._warning,
            _is_bounded=not self.model.forest.linked,
            _estimate_sizes=partial(self._estimate_sizes, comparisons, rule.level),
        )

    def _estimate_sizes(self, comparisons: Sequence[Comparison], level: float) -> pd.DataFrame:
        functions = [comparison.difference for comparison in comparisons]
        table = self._estimated(functions, level) if functions else pd.DataFrame(columns=ESTIMATED)
        table.index = pd.Index([comparison.text for comparison in comparisons], name="comparison")
        return self._results(table, f"Left side minus right side; {self._interval(level)}")

    def _decide(self, claim: Claim, options: HypothesisOptions) -> Decision:
        result = self._test_claim(claim, options.rule, self._test_null_once)
        numbers = {"p": result.p_value}
        if claim.ordinal:
            numbers["p_opposite"] = result.p_opposite
        rule = options.rule.describe_p_value_rule()
        return Decision(result.verdict, rule, numbers, result.evidence)

    @cached_property
    def _effect_tests(self) -> dict[Claim, SignificanceTest]:
        return {}

    def _test_null_once(self, claim: Claim) -> SignificanceTest:
        """Keep the tests of effects, for which tables and reports ask repeatedly."""
        if claim not in self._effect_tests:
            test = self._test_null(claim)
            if not any(effect.null is claim for effect in vars(self).get("_effects", ())):
                return test
            self._effect_tests[claim] = test
        return self._effect_tests[claim]

    def _evidence(
        self, effects: Sequence[Effect], options: HypothesisOptions
    ) -> tuple[pd.DataFrame, str]:
        table, note = tabulate_tests([self._test_null_once(effect.null) for effect in effects])
        table["verdict"] = [self._decide_effect(effect, options).verdict for effect in effects]
        return table, f"A small p speaks for the effect; none is adjusted for the others. {note}"

    def _build_group_claims(
        self, first: object, second: object, names: Iterable[str]
    ) -> list[Claim]:
        """Return for each parameter the claim that it is equal in the two groups."""
        groups = [list(self._groups).index(g) for g in two_groups(self._groups, first, second)]

        def build_claim(name: str) -> Claim:
            left, right = (Expression.of(self._factors, name, group) for group in groups)
            a, b = left.term, right.term

            def difference(values: Values) -> Floats:
                return left(values) - right(values)

            comparison = Comparison(name, True, difference, difference)
            if isinstance(a, Cell) and isinstance(b, Cell):
                comparison = comparison._replace(
                    margin=lambda values: values.probit(a) - values.probit(b), terms=(a, b)
                )
            return reduced(self._factors, [comparison])

        return [build_claim(name) for name in names]

    def _compare_groups(
        self,
        first: object,
        second: object,
        names: Sequence[str],
        level: float,
        normal: NormalEstimates | None = None,
    ) -> pd.DataFrame:
        """The intervals of `contrast` with the tests of `test`, or else those of `normal`."""
        estimate = normal.estimated if normal else self._estimated
        test_null = normal.test if normal else self._test_null
        names = [name for name in names if name not in self._factors.forest.participant_relative]
        claims = self._build_group_claims(first, second, names)
        sizes = estimate([claim.written[0].difference for claim in claims], level)
        links = [
            self._factors.read(n).link if n in self.model.forest.named else None for n in names
        ]
        spans = pd.Series([link.highest - link.lowest if link else np.inf for link in links])
        sizes[["lower", "upper"]] = sizes[["lower", "upper"]].clip(-spans, spans, axis=0)
        tests, note = tabulate_tests([test_null(c) if c.tested else None for c in claims])
        table = sizes.join(tests).set_axis(pd.Index(names, name="parameter"))
        title = f"{quote(first)} minus {quote(second)}, with {100 * level:g}% intervals."
        notes = [note, unidentified_note(table), *self._describe_relative_parameters()]
        return self._results(table, title, notes=notes)

    def _samples(self, bootstrap: int, table_count: int) -> int:
        """At least so many that the smallest possible p survives Holm's adjustment."""
        tests = 2 * table_count + bool(self.estimator._shared)
        return max(whole_number("bootstrap", bootstrap, 20), 20 * tests)

    def _structure_check(self, tables: dict[str | None, pd.DataFrame], note: str) -> Check:
        table = by_group(tables)
        table["p_holm"] = holm(table["p"].to_numpy())
        failed = table.index[table["p_holm"] < 0.05]
        sentence = (
            f"The model misfits: Holm's p < 0.05 for {listing(row_names(failed))}."
            if len(failed)
            else "No misfit was detected: every p is at least 0.05 after Holm's adjustment."
        )
        return Check(
            not len(failed),
            results(table, notes=[f"T1 compares mean counts and T2 their covariances. {note}"]),
            f"{self._warning} {sentence}".strip(),
        )

    # What `compare` needs, to allow for the differences between participants that a fit leaves out.

    @property
    def _textbook(self) -> bool:
        """Whether the user asked for no such allowance."""
        return False

    @property
    def _pooled(self) -> Maximum | None:
        """The maximum, if it is that of each group's pooled counts."""
        return None

    @property
    def _n_orders(self) -> int:
        return len(self.model.forest.orders) * len(self._groups)

    @abstractmethod
    def _alike(self) -> object:
        """What the fit takes to be the same for all participants, or None if nothing is."""

    @abstractmethod
    def _own_likelihoods(self) -> list[Floats]:
        """The participants' log likelihoods, group by group."""
