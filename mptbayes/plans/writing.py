"""Write the plan of the next study from a fit."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import tomli_w

from mptbayes.data.outcomes import format_bound_rules, trial_frame
from mptbayes.data.sample import Sample
from mptbayes.errors import MPTError, quote
from mptbayes.estimators.factorial_fit import FactorialFit
from mptbayes.formats.files import FilePath, as_path, write_together
from mptbayes.hypotheses.claims import Hypotheses, as_texts
from mptbayes.hypotheses.effects import EFFECT, claim_or_effect
from mptbayes.plans.synthetic_covariates import simulate_example
from mptbayes.populations.simulation import Sizes
from mptbayes.progress import waiting

_OPENING = """# A preregistered MPT analysis. Check [data], and add any rules as exclude = [...].
#   mptbayes run PLAN --dry-run   checks it on simulated data, and prints its fingerprint
#   mptbayes run PLAN             writes results.json, fit.nc and report.html
"""


def _given(value: Any) -> Any:
    """TOML has no null."""
    if not isinstance(value, dict):
        return value
    return {key: _given(own) for key, own in value.items() if own is not None}


def _hypothesis(name: str, text: Hypotheses) -> dict[str, Any]:
    if isinstance(text, str) and (effect := EFFECT.fullmatch(text)):
        return {"name": name, "kind": "effect", "parameter": effect[1], "term": effect[2].strip()}
    return {
        "name": name,
        "kind": "test",
        "hypothesis": text if isinstance(text, str) else list(text),
    }


def _layout(sample: Sample) -> tuple[dict[str, Any], pd.DataFrame]:
    """How to read simulated data, and their table: wide if that can hold the design."""
    section: dict[str, Any] = {"participant": sample.id_columns[0], "within": list(sample.within)}
    if sample.outcome:
        name, unit, *_ = sample.outcome
        trials = {"item": sample.item, "category": "category", "outcome": name, "unit": unit}
        rules = {"exclude_trials": format_bound_rules(sample.outcome) or None}
        return section | {"trials": trials | rules}, trial_frame(sample)
    frame, keys = sample.frame(), [*sample.id_columns, *sample.within]
    if not frame.duplicated(keys).any():
        return section, frame
    long = frame.melt(list(sample.others), var_name="category", value_name="count")
    trials = {"item": sample.item, "category": "category", "count": "count"}
    return section | {"trials": trials}, long[long["count"] > 0]


def write_plan(
    path: FilePath,
    fit: FactorialFit,
    hypotheses: Hypotheses | Mapping[str, Hypotheses],
    *,
    participants: Sizes | None = None,
    data: str = "data.csv",
    title: str = "MPT analysis",
    overwrite: bool = False,
) -> Path:
    """Write a plan that repeats a fit's analysis on the future file `data`, for preregistration.

    `hypotheses` are as for `fit.test`, or effects such as "D ~ group:depth": one, a list, or a
    dictionary by name. Beside the plan go data for its dry run, simulated from the fit for so many
    `participants`. They also show the layout that the plan expects. Participants' numeric
    covariates are drawn anew; the labels of groups, factors and items are the fit's own.

    Example:
    >>> mpt.write_plan("next.toml", fit, "D[young] > D[old]", participants=40)
    """
    if not isinstance(fit, FactorialFit):
        raise MPTError(f"write_plan needs a fit after the path, not {quote(fit)}.")
    plan, named = as_path(path), hypotheses
    example = plan.with_name(f"{plan.stem}-simulated.csv")
    if not overwrite and (taken := [own for own in (plan, example) if own.exists()]):
        raise MPTError(f"{taken[0]} exists. Choose another name, or pass overwrite=True.")
    if not isinstance(named, Mapping):
        listed: Sequence[Hypotheses] = (
            named if isinstance(named, list | tuple) else as_texts([named])
        )
        named = {f"H{number}": text for number, text in enumerate(listed, start=1)}
    for text in named.values():
        claim_or_effect(fit._factors, text)
    estimator = json.loads(fit.estimator.to_json())
    model, family = estimator.pop("model"), estimator.pop("type")
    del model["type"], estimator["format"]
    with waiting("Simulating the example data"):
        layout, table = _layout(simulate_example(fit._population, participants, fit.seed))
    content = {
        "title": title,
        "seed": fit.seed,
        "model": {"definition": model},
        "data": {"file": data} | {key: own for key, own in layout.items() if own},
        "estimator": {"family": family} | {key: own for key, own in estimator.items() if own != []},
        "hypotheses": [_hypothesis(str(name), text) for name, text in named.items()],
        "dry_run": {"file": example.name},
    }
    text = _OPENING + tomli_w.dumps(_given(content))
    write_together({plan: text.encode(), example: table.to_csv(index=False).encode()})
    return plan
