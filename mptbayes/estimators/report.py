"""A fit's report: the findings, paragraphs for a paper, and then the details."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pandas as pd

from mptbayes.display import as_html, results, wrapped
from mptbayes.estimators.findings import Findings
from mptbayes.estimators.methods_text import design_in_words, methods_text
from mptbayes.output.reports.blocks import Block, Heading, Report, Section, Verbatim, assembled
from mptbayes.streams import Printable

if TYPE_CHECKING:
    from mptbayes.estimators.factorial_fit import FactorialFit

_MOST_BRANCHES_TO_DRAW = 300


@dataclass(frozen=True, repr=False)
class WriteUp(Printable):
    """Paragraphs for a paper, and the references that they cite."""

    methods: str
    results: str
    references: tuple[str, ...]

    def _paragraphs(self) -> list[str]:
        return [f"Methods. {self.methods}", f"Results. {self.results}", *self.references]

    def __repr__(self) -> str:
        return "\n\n".join(wrapped(self._paragraphs()))

    def _repr_html_(self) -> str:
        return as_html(*self._paragraphs())


def write_up(findings: Findings) -> WriteUp:
    tests = findings.fit._describe_tests(findings.options, bool(findings.verdicts))
    methods, *references = methods_text(findings.fit, tests)
    return WriteUp(methods, findings.paragraph(), tuple(references))


def _leading(findings: Findings) -> Iterator[Block]:
    fit = findings.fit
    yield design_in_words(fit)
    yield findings.estimates
    yield from (
        fit.plot._of_design() or {"Estimates with their intervals.": fit.plot.estimates()}
    ).items()
    yield from (table for table in (findings.effects, findings.hypotheses) if len(table))
    yield from (Heading("Fit"), fit._fit_in_words())
    if not fit._check.passed and fit.converged:
        yield fit._check.sentence


def _for_a_paper(findings: Findings) -> Iterator[Block]:
    text = write_up(findings)
    yield from (Heading("Methods"), text.methods, Heading("Results"), text.results)
    yield from (Heading("References"), *text.references) if text.references else ()


def _settings(fit: "FactorialFit") -> Iterator[Block]:
    chosen = {
        "estimator": type(fit.estimator).__name__,
        **fit.estimator._choices(),
        "seed": fit.seed,
    }
    words = {
        name.replace("_", " "): "; ".join(value)
        if isinstance(value, tuple)
        else {True: "yes", False: "no"}[value]
        if isinstance(value, bool)
        else str(value)
        for name, value in chosen.items()
        if value not in (None, ())
    }
    yield results(pd.DataFrame(words.items(), columns=["Setting", "Value"]))
    if details := fit.estimator._details():
        yield Verbatim("\n".join(details))
    yield fit._convergence()
    yield "Versions: " + ", ".join(f"{name} {version}" for name, version in fit.versions.items())


def report_of(findings: Findings, title: str, further: Sequence[Section] = ()) -> Report:
    fit = findings.fit

    def model() -> Iterator[Block]:
        if len(fit.model.forest.branches) <= _MOST_BRANCHES_TO_DRAW:
            yield "The processing trees.", fit.model.plot()
        yield Verbatim(repr(fit.model))

    def checks() -> list[Block]:
        return [fit._check.sentence, fit._check.table, *fit.plot._of_checks().items()]

    sections = [
        Section("Findings", lambda: _leading(findings)),
        Section("For your paper", lambda: _for_a_paper(findings)),
        *further,
        Section(
            "All estimates",
            lambda: [*fit._reported_tables(), *fit.plot._of_estimates().items()],
            True,
        ),
        Section(
            "All effects and differences",
            lambda: [*fit._design_blocks(findings.options), *fit._pairwise()],
            True,
        ),
        Section("Tests of fit", checks, True),
        Section("Data", fit.data._description(list_other_columns=False), True),
        Section("Trees and equations", model, True),
        Section("Settings and priors", lambda: _settings(fit), True),
    ]
    return assembled(title, fit._warning, sections)
