"""A plan with its model, estimators and data made real."""

import hashlib
import itertools
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mptbayes import limits
from mptbayes.binning import bin_times, binned_model
from mptbayes.data.identity import as_names
from mptbayes.dataset import Data, read_data, read_trials
from mptbayes.errors import MPTError, listing, quote
from mptbayes.estimators import meaning
from mptbayes.estimators.bayesian import BayesianEstimator
from mptbayes.estimators.codec import StoredModel, built
from mptbayes.estimators.estimator import Estimator
from mptbayes.estimators.options import checked_sampling, sampling_options
from mptbayes.estimators.registry import estimator_named
from mptbayes.expressions import parsed
from mptbayes.formats.files import read_bytes, refusing_damage
from mptbayes.library import builtin_from_text
from mptbayes.model import Model, parse_model, read_model
from mptbayes.plans.schema import (
    EstimatorSection,
    Hypothesis,
    Plan,
    Section,
    TrialsSection,
)
from mptbayes.populations.population import Population
from mptbayes.populations.simulation import SOURCE, typical_medians
from mptbayes.simulation import simulate
from mptbayes.studies.runner import fingerprint
from mptbayes.trees.outcomes import free_values
from mptbayes.trees.timing import in_unit


@dataclass(frozen=True)
class Specification:
    """Files are found from the folder of `path`."""

    plan: Plan
    path: Path

    def file(self, name: str) -> Path:
        return self.path.parent / Path(name).expanduser()

    @cached_property
    def model(self) -> Model:
        section, within = self.plan.model, as_names(self.plan.data.within)
        kinds = section.model_dump(include={"columns", "positive", "real"})
        model = self._restricted
        if times := section.process_times:
            model = model.with_process_times(times.responses).restrict(times.restrictions)
        if bins := section.time_bins:
            model = binned_model(model, bins.distributions, bins.bins, bins.bounds)
            model = model.restrict(bins.restrictions)
        model = model.define(*section.define, **kinds)
        if (labels := section.conditions) is None:
            return model
        named = {within[0]: labels} if isinstance(labels, list) and len(within) == 1 else labels
        return model.for_conditions(named, shared=section.shared, shared_trees=section.shared_trees)

    @cached_property
    def _restricted(self) -> Model:
        section = self.plan.model
        rules = [
            rule if set(rule) & set("=<>") else self.file(rule) for rule in section.restrictions
        ]
        if section.file is not None:
            return read_model(self.file(section.file), restrictions=rules, latent=section.latent)
        if section.definition is not None:
            with refusing_damage(f"{self.path}: model.definition is not as write_plan wrote it."):
                return StoredModel(**section.definition).model().restrict(rules)
        if section.builtin:
            return builtin_from_text(section.builtin).restrict(rules)
        return parse_model(section.equations or "", restrictions=rules, latent=section.latent)

    def _estimator(self, section: EstimatorSection, where: str) -> Estimator:
        options = dict(section.model_extra or {})
        if isinstance(options.get("priors"), dict):
            options["priors"] = {"type": "Priors"} | options["priors"]
        try:
            if "model" in options:
                raise MPTError("all estimators take the plan's [model]. Leave model out here.")
            kind = estimator_named(section.family)
            return built(kind, options | {"model": self.model}, strict=True)
        except MPTError as error:
            raise MPTError(f"{self.path}, {where}: {error}") from None

    @cached_property
    def estimator(self) -> Estimator:
        estimator = self._estimator(self.plan.estimator, "estimator")
        kinds = {one.kind for one in self.plan.hypotheses} - {"test", "effect"}
        if kinds and not isinstance(estimator, BayesianEstimator):
            raise MPTError(
                f"{self.path}: hypotheses need a Bayesian estimator, unless their kind is 'test' or"
                " 'effect'. Move this one under [comparisons]."
            )
        return estimator

    @cached_property
    def comparisons(self) -> dict[str, Estimator]:
        return {
            name: self._estimator(section, f"comparisons.{name}")
            for name, section in self.plan.comparisons.items()
        }

    @cached_property
    def sampling(self) -> dict[str, Any]:
        return checked_sampling(self.plan.sampling, f"{self.path}, sampling")

    @cached_property
    def full(self) -> dict[str, Any]:
        """Every choice that can change a result. Prose, file names and the dry run cannot."""
        plan = self.plan
        data = _choices(plan.data, "file", "covariates")
        usual = {name: option.default for name, option in sampling_options().items()}
        # The engine's own choice samples the same posterior, and must not void a registration.
        usual["target_accept"] = 0.8
        return _choices(plan, "title", "model", "estimator", "comparisons", "dry_run") | {
            "version": meaning.VERSION,
            "data": data | {"exclude": sorted({_unspaced(rule) for rule in plan.data.exclude})},
            "estimator": meaning.of_estimator(self.estimator),
            "comparisons": {
                name: meaning.of_estimator(one) for name, one in self.comparisons.items()
            },
            "sampling": meaning.choices(usual | self.sampling, usual),
            "descriptives": {one.name: _choices(one, "name") for one in plan.descriptives},
            "hypotheses": {one.name: self._decision(one) for one in plan.hypotheses},
        }

    def _decision(self, hypothesis: Hypothesis) -> dict[str, Any]:
        found = _choices(hypothesis, "name", "claim")
        if rules := found.pop("restrictions", None):
            try:
                found["null"] = meaning.of_model(self.model.restrict(rules).forest)
            except MPTError as error:
                raise MPTError(f"Hypothesis {quote(hypothesis.name)}: {error}") from None
        return found

    @property
    def fingerprint(self) -> str:
        return fingerprint(self.full)

    def data_fingerprints(self) -> dict[str, str]:
        names = filter(None, (self.plan.data.file, self.plan.data.covariates))
        return {
            Path(name).name: (
                hashlib.sha256(read_bytes(self.file(name), limits.DATA_BYTES)).hexdigest()
            )
            for name in names
        }

    def data(self, dry_run: bool = False) -> Data:
        """Without those whom the plan excludes."""
        section = self.plan.data
        data = self.simulated() if dry_run else self.read(section.file, section.covariates)
        for rule in section.exclude:
            data = data.exclude(rule)
        return data

    def read(self, name: str, covariates: str | None) -> Data:
        section, trials = self.plan.data, self.plan.data.trials
        common = section.model_dump(include={"participant", "within", "sheet", "hidden_rows"})
        common["covariates"] = covariates and self.file(covariates)
        if trials is None:
            layout = section.model_dump(include={"columns", "header"})
            return read_data(self.file(name), self.model, **layout, **common)
        mapping = {tuple(entry[:-1]): entry[-1] for entry in trials.mapping or ()}
        bins = self.plan.model.time_bins
        data = read_trials(
            self.file(name),
            self._restricted if bins else self.model,
            mapping=mapping or None,
            **trials.model_dump(exclude={"mapping"}),
            **common,
        )
        if bins is None:
            return data
        return bin_times(self._restricted, data, **bins.model_dump(exclude={"restrictions"})).data

    def simulated(self) -> Data:
        design, group = self.plan.dry_run, self.estimator.group
        if design.file is not None:
            return self.read(design.file, None)
        if (group is not None) != isinstance(design.participants, dict):
            raise MPTError(
                f"{self.path}: with groups, and only then, write dry_run.participants as {{ first ="
                " 30, second = 30 }."
            )
        forest, trials = self.model.forest, self.plan.data.trials
        timed: dict[str, Any] = {}
        if forest.definitions.distributions:
            if not (trials and trials.outcome and trials.unit):
                raise MPTError(f"{self.path}: this model needs data.trials.outcome and unit.")
            forest, timed = in_unit(forest, trials.unit), {"unit": trials.unit}
        medians = typical_medians(forest)
        medians |= forest.by_parameter(
            free_values(forest, design.median, "dry_run.median"), "dry_run.median"
        )
        population = Population.latent_trait(median=medians, sigma=design.sigma)
        given: dict[str, Any] = design.within | design.columns
        if missing := [name for name in forest.definitions.columns if name not in given]:
            raise MPTError(
                f"{self.path}: the model's formulas use {listing(missing)}. List its values under"
                " dry_run.within or dry_run.columns."
            )
        used = {name: given[name] for name in forest.definitions.columns}
        within = {name: own for name, own in design.within.items() if name not in used}
        rng = np.random.default_rng([self.plan.seed, 3])
        cells = list(itertools.product(*within.values()))
        sizes: dict[str, Any] = {"participants": design.participants, "items": design.items}
        parts = (
            simulate(
                self.model, population, **sizes, **timed, columns=used, seed=self.plan.seed + k
            )
            for k in range(len(cells))
        )
        frames = list(map(Data.to_trials if timed else Data.to_frame, parts))
        person = frames[0]["participant"].to_numpy() - 1
        covariates = {
            name: rng.choice(np.array(own), person.max() + 1)[person]
            for name, own in design.columns.items()
            if name not in used
        }
        frame = pd.concat(
            own.assign(**covariates, **dict(zip(within, cell, strict=True)))
            for own, cell in zip(frames, cells, strict=True)
        )
        identifier = next(iter(as_names(self.plan.data.participant)[::-1]), "participant")
        if isinstance(group, tuple):
            levels = [name.split(", ") for name in frame.pop("group")]
            if {len(own) for own in levels} != {len(group)}:
                raise MPTError(
                    f"{self.path}: each name in dry_run.participants needs a level of"
                    f' {listing(group)}, between commas, as in {{ "young, north" = 30 }}.'
                )
            frame[list(group)] = levels
        elif group:
            frame = frame.rename(columns={"group": group})
        frame = frame.rename(columns={"participant": identifier})
        apart = [*within, *(name for name, own in used.items() if len(own) > 1)] or None
        read: Any = read_data
        if timed and trials:
            frame = frame.rename(columns={"rt": trials.outcome})
            read = partial(
                read_trials,
                category="category",
                exclude_trials=_select_outcome_rules(trials, frame.columns),
                **trials.model_dump(include={"outcome", "unit", "truncate"}),
            )
        data = read(frame.reset_index(drop=True), self.model, participant=identifier, within=apart)
        return Data(replace(data.sample, source=SOURCE))


def _select_outcome_rules(trials: TrialsSection, columns: Iterable[str]) -> list[str]:
    """The rules of `exclude_trials` that use the outcome, and no column beyond `columns`."""
    available, outcome = set(map(str.casefold, columns)), str(trials.outcome).casefold()
    used = {rule: set(map(str.casefold, parsed(rule)[1])) for rule in trials.exclude_trials}
    return [rule for rule, names in used.items() if outcome in names and names <= available]


def _unspaced(expression: str) -> str:
    """Without the spaces and line breaks that mean nothing."""
    return " ".join(re.findall(r"""("[^"]*"|'[^']*'|`[^`]*`|[\w.]+|[<>=!]=|\S)""", expression))


def _choices(section: Section, *apart: str) -> dict[str, Any]:
    values: dict[str, Any] = {
        name: _choices(value) if isinstance(value, Section) else value
        for name, value in section
        if name not in apart
    }
    for name in values.keys() & {"expression", "term"}:
        values[name] = _unspaced(values[name])
    if "exclude_trials" in values:
        values["exclude_trials"] = sorted(map(_unspaced, values["exclude_trials"]))
    if "hypothesis" in values:
        values["hypothesis"] = sorted(map(_unspaced, as_names(values["hypothesis"])))
    for name in values.keys() & {"participant", "within", "stimulus"}:
        # participant = [] is a choice: it stops the search for an id column.
        if name != "participant" or values[name]:
            values[name] = list(as_names(values[name])) or None
    defaults = {name: field.default for name, field in type(section).model_fields.items()}
    return meaning.choices(values, defaults)
