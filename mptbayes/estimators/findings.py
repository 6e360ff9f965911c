"""What a fit found, as the tables that lead its report and as a results paragraph."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from mptbayes.display import results
from mptbayes.hypotheses.decisions import HypothesisOptions
from mptbayes.hypotheses.effects import Effect
from mptbayes.output.reports import phrases
from mptbayes.output.reports.cells import Number
from mptbayes.output.reports.phrases import joined
from mptbayes.trees.links import PROBIT

if TYPE_CHECKING:
    from mptbayes.estimators.factorial_fit import FactorialFit

# Each hypothesis in words, with its row of verdicts.
type Verdicts = Mapping[str, Mapping[str, Any]]

_MOST_IN_TEXT = 8
# By verdict, or "" for no test: the table's conclusion, and the opening of the sentence.
_BAYESIAN_WORDS = {
    "supported": ("effect", "There was evidence for"),
    "contradicted": ("no effect", "There was evidence against"),
    "undecided": ("undecided", "The evidence was undecided about"),
    "": ("", "No test was available for"),
}
_FREQUENTIST_WORDS = {
    "supported": ("effect", "There was a significant"),
    "undecided": ("not significant", "There was no significant"),
    "": _BAYESIAN_WORDS[""],
}
_PASSIVES = {"undecided": "remained undecided", "no verdict": "could not be judged"}


class _EffectRow(NamedTuple):
    """`verdict` is empty without a test, and `evidence` leads with the effect's size."""

    effect: Effect
    verdict: str
    evidence: str


@dataclass(frozen=True, eq=False)
class Findings:
    """`options` are those with which effects are tested."""

    fit: "FactorialFit"
    verdicts: Verdicts
    options: HypothesisOptions

    @property
    def _interval(self) -> str:
        return "95% BCI" if self.fit.estimator._samples else "95% CI"

    def _bounded(self, parameter: str) -> bool:
        return self.fit._factors.cell(parameter, {}).link is PROBIT

    def _cells(self) -> Iterator[tuple[str, list[str], Any]]:
        """Each parameter, with the levels of a cell and its estimate."""
        fit, factors, shown = self.fit, self.fit._factors, set[str]()
        tables = [fit._main_estimates()]
        if any(
            levels for name, levels in factors.levels.items() if name not in factors.group_columns
        ):
            tables.insert(0, fit.cells())
        for table in tables:
            keys = table.index.to_frame(index=False).astype(str).to_dict("records")
            for key, row in zip(keys, table.to_numpy(), strict=True):
                if (name := key.pop("parameter")) not in shown:
                    yield name, list(key.values()), row[[0, 2, 3]]
            names = set(table.index.get_level_values("parameter"))
            shown |= names | {copy for name in names for copy in factors.cell(name, {}).copies}

    @cached_property
    def estimates(self) -> pd.DataFrame:
        meanings = self.fit.model.meanings
        for name, original, condition in self.fit.model.forest.conditions.copies:
            suffix = f" ({', '.join(dict(condition).values())})"
            meanings.setdefault(original, meanings.get(name, "").replace(suffix, ""))
        cells = list(self._cells())
        order = list(dict.fromkeys(name for name, _, _ in cells))
        rows: list[list[Any]] = []
        for name, levels, values in sorted(cells, key=lambda cell: order.index(cell[0])):
            point, interval = phrases.estimate_and_interval(*values, self._bounded(name))  # type: ignore[call-arg]
            first = not rows or rows[-1][0] != name
            words = meanings.get(name, "") * first
            rows.append([name, words, ", ".join(levels), Number(point, values[0]), interval])
        table = pd.DataFrame(
            rows, columns=["Parameter", "Meaning", "Cell", "Estimate", self._interval], dtype=object
        )
        title = f"Estimates of the {self.fit._averages}."
        return results(table.loc[:, (table != "").any()], [title], self.fit._notes_on_units())

    @property
    def _words(self) -> dict[str, tuple[str, str]]:
        return _BAYESIAN_WORDS if self.fit.estimator._samples else _FREQUENTIST_WORDS

    @cached_property
    def _effects(self) -> list[_EffectRow]:
        fit, rows = self.fit, []
        tests = fit._evidence(fit._effects, self.options)[0] if fit._effects else pd.DataFrame()
        for effect, (_, test) in zip(fit._effects, tests.iterrows(), strict=True):
            is_tested = not np.isnan(test.get("log_bf", test.get("p")))
            row = fit._judge_effect(effect, self.options, is_tested)
            rows.append(_EffectRow(effect, row["verdict"] if is_tested else "", row["evidence"]))
        return rows

    @cached_property
    def effects(self) -> pd.DataFrame:
        rows = [
            (effect.parameter, _name_term(effect, "(linear)"), self._words[verdict][0], evidence)
            for effect, verdict, evidence in self._effects
        ]
        table = pd.DataFrame(rows, columns=["Parameter", "Effect of", "Conclusion", "Evidence"])
        reading = "No p is adjusted for the others."
        if self.fit.estimator._samples:
            reading = (
                "BF₁₀ is the Bayes factor for an effect, and BF₀₁ that against it."
                f" {self.options.rule.describe_bayes_factors()}"
            )
        notes = [reading, "Effects are tested on the probit scale, and sized on the parameter's."]
        notes = notes if any(row.verdict for row in self._effects) else []
        notes += self.fit._describe_relative_parameters()
        return results(table.loc[:, (table != "").any()], ["Effects."], notes)

    @cached_property
    def hypotheses(self) -> pd.DataFrame:
        rows = [
            [text, row["verdict"], row["evidence"], row["rule"]]
            for text, row in self.verdicts.items()
        ]
        table = pd.DataFrame(rows, columns=["Hypothesis", "Verdict", "Evidence", "Rule"])
        return results(table, ["Hypotheses. A difference is the left side minus the right."])

    def _estimates_in_words(self) -> list[str]:
        table = self.estimates
        if len(table) > _MOST_IN_TEXT:
            return [f"The table of estimates shows the {self.fit._averages}."]
        parts = []
        for name, own in table.groupby("Parameter", sort=False):
            cells = [f" ({cell})" * bool(cell) for cell in own.get("Cell", [""] * len(own))]
            pairs = zip(
                own["Estimate"], own.get(self._interval, [""] * len(own)), cells, strict=True
            )
            parts.append(f"{name} = {joined(f'{a} {b}'.strip() + c for a, b, c in pairs)}")
        sentence = f"The {self.fit._averages}, with {self._interval}s, were {'; '.join(parts)}."
        return [sentence, *self.fit._notes_on_units()[:1]]

    def _effects_in_words(self) -> Iterator[str]:
        for verdict, is_linear in itertools.product(self._words, (False, True)):
            parts = [
                f"of {_name_term(effect)} on {effect.parameter} ({evidence})"
                for effect, own_verdict, evidence in self._effects
                if (own_verdict, effect.is_linear) == (verdict, is_linear)
            ]
            opening, noun = self._words[verdict][1], "linear effect" if is_linear else "effect"
            article = "" if opening.endswith("significant") else "a " if is_linear else "an "
            if parts:
                yield f"{opening} {article}{noun} {joined(parts)}."

    def paragraph(self) -> str:
        if not self.fit.converged:
            return "The fit has not converged, so there are no results to report."
        sentences = [
            self.fit._fit_in_words(),
            *self._estimates_in_words(),
            *self._effects_in_words(),
        ]
        for text, row in self.verdicts.items():
            outcome = _PASSIVES.get(row["verdict"], f"was {row['verdict']}")
            evidence = row["evidence"]
            sentences.append(f"The hypothesis {text} {outcome}{f' ({evidence})' * bool(evidence)}.")
        return " ".join(sentences)


def _name_term(effect: Effect, if_linear: str = "") -> str:
    return f"{' × '.join(effect.names)} {if_linear if effect.is_linear else ''}".strip()
