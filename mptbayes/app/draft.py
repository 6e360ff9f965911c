"""From the page's fields to a plan. Nothing here names a file that was not uploaded."""

import os
import re
from collections.abc import Mapping
from pathlib import Path, PureWindowsPath
from typing import Any

import tomli_w

from mptbayes import limits
from mptbayes.errors import MPTError, quote
from mptbayes.formats.files import read_text
from mptbayes.formats.grid import Sought
from mptbayes.formats.table import Table
from mptbayes.formats.tables import load_table
from mptbayes.library import builtin_texts, example_constants
from mptbayes.model import read_model
from mptbayes.plans.schema import checked_plan
from mptbayes.plans.specification import Specification

type Fields = Mapping[str, Any]

PLAN, OWN_MODEL = "plan.toml", "own"
TABLE_ENDINGS = (
    ".csv",
    ".tsv",
    ".txt",
    ".dat",
    ".xlsx",
    ".sav",
    ".rda",
    ".rdata",
    ".rds",
    ".mdt",
    ".mpt",
)
# Each estimator's words, and its section of the plan.
ESTIMATORS: dict[str, tuple[str, dict[str, str]]] = {
    "trait": ("Bayesian latent trait (recommended)", {"family": "LatentTrait"}),
    "beta": ("Bayesian beta-MPT", {"family": "BetaMPT"}),
    "pooled": ("Maximum likelihood, pooled over participants", {"family": "MaximumLikelihood"}),
    "unpooled": (
        "Maximum likelihood, each participant alone",
        {"family": "MaximumLikelihood", "pooling": "none"},
    ),
    "marginal": ("Marginal maximum likelihood", {"family": "MarginalML"}),
}

_DEVICE = re.compile(r"con|prn|aux|nul|com.|lpt.", re.IGNORECASE)
_FIELDS = {
    r",? or pass allow_unidentified=True[^.]*": "",
    r"drop_missing=True": "'Leave out trials without a response'",
    r"hidden_rows=(\S+ or \S+|\S*)": "a choice under 'More ways to read the table'",
    r"within=": "'Columns of conditions within participants'",
    r"participant=(?!\[)": "'Column of participants'",
    r"(category|response)=": "'Column of responses or categories'",
    r"stimulus=": "'Column of stimulus types'",
    r"mapping=?": "'Their categories'",
    r"(columns|sheet)=": "'More ways to read the table'",
    r"use read_trials": "choose 'A row for each trial'",
    r"\b([Pp])ass (?=')": r"\1ick ",
}


def for_readers(message: str, folder: Path) -> str:
    """Without the folder that only the app knows, and with the page's words for Python's."""
    message = message.replace(f"{folder}{os.sep}", "").removeprefix(f"{PLAN}, estimator: ")
    for keyword, field in _FIELDS.items():
        message = re.sub(keyword, field, message)
    return message


def table_name(uploaded: str) -> str:
    """The browser's name for a file, as one that stays inside a folder on any system."""
    path = PureWindowsPath(uploaded)
    if path.suffix.lower() not in TABLE_ENDINGS:
        raise MPTError(
            f"{quote(uploaded)} is no table. Save it as one of {', '.join(TABLE_ENDINGS)}."
        )
    stem = re.sub(r"[^\w -]", "_", path.stem)[:60].strip()
    return ("table" if not stem or _DEVICE.fullmatch(stem) else stem) + path.suffix


def model_text(path: Path) -> str:
    """An uploaded model, as equations to edit."""
    if path.suffix.lower() == ".mpt":
        return read_model(path).to_eqn(program="treebugs")
    return read_text(path, limits.MODEL_BYTES)


def constants_of(builtin: str) -> str:
    constants = example_constants(builtin_texts().get(builtin, ""))
    return ", ".join(f"{name}={value:g}" for name, value in constants.items())


def table_at(path: Path, fields: Fields) -> Table:
    """Before it is matched to a model."""
    return load_table(
        path,
        Sought(lambda _: False, None, fields["sheet"] or None, None, fields["hidden_rows"] or None),
    )


def _lines(text: str, separators: str = "\n") -> list[str]:
    return [line.strip() for line in re.split(f"[{separators}]", text) if line.strip()]


def _given(**entries: Any) -> dict[str, Any]:
    lists = {name: list(own) if isinstance(own, tuple) else own for name, own in entries.items()}
    return {name: own for name, own in lists.items() if own not in (None, "", [], {}, False)}


def model_section(fields: Fields) -> dict[str, Any]:
    rules = _lines(fields["restrictions"], "\n;")
    # A plan would take any other line for the name of a file.
    for rule in rules:
        if not set(rule) & set("=<>"):
            raise MPTError(f"Write the restriction {quote(rule)} like 'a = b' or 'g = 0.5'.")
    if fields["model"] != OWN_MODEL:
        constants = fields["constants"].strip() if constants_of(fields["model"]) else ""
        return _given(
            builtin=":".join(filter(None, [fields["model"], constants])), restrictions=rules
        )
    if not fields["equations"].strip():
        raise MPTError("Type a branch on each line, as in 'old hit D', or upload a model file.")
    return _given(equations=fields["equations"], restrictions=rules)


def data_section(fields: Fields, file: str) -> dict[str, Any]:
    section = _given(file=file, exclude=_lines(fields["exclude"]))
    section |= _given(
        **{name: fields[name] for name in ("participant", "within", "sheet", "hidden_rows")}
    )
    if fields["layout"] == "counts":
        return section | _given(columns=fields["columns"])
    mapping = [
        [part.strip() for part in re.split("[,=]", line)] for line in _lines(fields["mapping"])
    ]
    if any(len(entry) < 2 for entry in mapping):
        raise MPTError("Write each category on a line of its own, as in 'old, yes = hit'.")
    telling = {"stimulus": fields["stimulus"], "response": fields["response"]}
    if not fields["stimulus"]:
        telling = {"category": fields["response"]}
    return section | {
        "trials": _given(**telling, mapping=mapping, drop_missing=fields["drop_missing"])
    }


def plan_of(
    fields: Fields, model: dict[str, Any], data: dict[str, Any], levels: Mapping[str, list[str]]
) -> dict[str, Any]:
    """`levels` are those of the within-participant columns. Without formulas, each has trees."""
    formulas, estimator = _lines(fields["formulas"]), ESTIMATORS[fields["estimator"]][1]
    if formulas and fields["estimator"] not in ("trait", "marginal"):
        raise MPTError("Formulas need the latent-trait model. Choose it, or delete them.")
    if not isinstance(seed := fields["seed"], int) or seed < 0:
        raise MPTError("The seed must be a whole number, such as 1.")
    if levels and not formulas:
        model = model | _given(conditions=dict(levels), shared=fields["shared"])
    return {
        "title": fields["title"],
        "seed": seed,
        "model": model,
        "data": data,
        "estimator": estimator | _given(group=fields["group"], formulas=formulas),
    }


def with_hypotheses(plan: dict[str, Any], text: str) -> dict[str, Any]:
    numbered = enumerate(_lines(text), start=1)
    return plan | _given(
        hypotheses=[{"name": f"H{k}", "kind": "test", "hypothesis": own} for k, own in numbered]
    )


def specified(folder: Path, **sections: Any) -> Specification:
    """Sections that are not given yet stand in as far as a plan needs them."""
    rest = {"seed": 0, "data": {"file": ""}, "estimator": {"family": "LatentTrait"}}
    return Specification(checked_plan(rest | sections, PLAN), folder / PLAN)


def as_toml(plan: dict[str, Any]) -> str:
    return (
        f"# With the table beside it, this repeats the analysis: mptbayes run {PLAN}\n"
        + tomli_w.dumps(plan, multiline_strings=True)
    )
