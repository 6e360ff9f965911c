"""What a model or an estimator means, as JSON values for fingerprints.

Registrations quote these fingerprints, so every word that is written here is permanent, whatever
classes and sentences come to be called. A release that changes them, or that changes what the same
values compute, raises `VERSION`. `tests/plans/test_fingerprints.py` pins them.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from mptbayes.design.formulas import parse_formulas
from mptbayes.estimators.estimator import Estimator
from mptbayes.populations.population import (
    BetaPopulation,
    ClassPopulation,
    OnLinkScales,
    TraitPopulation,
)
from mptbayes.priors import distributions as priors
from mptbayes.trees.equations import Product
from mptbayes.trees.forest import Forest

VERSION = 3

# Any other prior or population goes by its class's name.
_KINDS: dict[type, str] = {
    priors.Normal: "normal",
    priors.HalfNormal: "half normal",
    priors.HalfStudentT: "half t",
    priors.LKJ: "lkj",
    priors.Beta: "beta",
    TraitPopulation: "latent trait",
    OnLinkScales: "latent trait on link scales",
    BetaPopulation: "beta",
    ClassPopulation: "latent class",
}
# These are written even at their defaults, so that a changed default shows. Any other choice is
# written once it leaves its default, so that a new option alters no fingerprint until it is used.
_ALWAYS = {
    *("correlated", "pooling", "errors", "starts", "classes", "method", "points"),
    *("mean", "sd", "scale", "eta", "alpha", "beta"),
    *("chains", "draws", "max_draws", "target_accept", "test", "level", "threshold", "on"),
    "null_threshold",
}


def choices(values: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: value
        for name, value in values.items()
        if value is not None and (name in _ALWAYS or value != defaults.get(name))
    }


def _choices_of(value: Any, *apart: str) -> dict[str, Any]:
    own = [field for field in fields(value) if field.name not in apart]
    return choices(
        {field.name: plain(getattr(value, field.name)) for field in own},
        {field.name: plain(field.default) for field in own},
    )


def plain(value: Any) -> Any:
    """Priors, populations and containers of them."""
    if isinstance(value, priors.Law) and not isinstance(value, priors.Distribution):
        return None  # TreeBUGS's own, which `base` names
    if is_dataclass(value):
        return {"kind": _KINDS.get(type(value), type(value).__name__), **_choices_of(value)}
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else value


def _polynomial(products: Iterable[Product]) -> dict[str, float]:
    """Each product's weight, whatever the order of branches and factors."""
    weights = defaultdict(list)
    for weight, factors in products:
        parts = (f"(1-{name})" if complement else name for name, complement in factors)
        weights["*".join(sorted(parts))].append(weight)
    # Rounded, since the last digit of a product of constants depends on their order.
    return {key: float(f"{math.fsum(own):.12g}") for key, own in weights.items() if any(own)}


def of_model(forest: Forest) -> dict[str, Any]:
    """The categories keep their order, since a table's columns can be matched by position."""
    products = defaultdict(list)
    for branch in forest.branches:
        products[branch.tree, branch.label].append(branch.product)
    nodes, links, columns, unit = forest.definitions
    defined = {
        "nodes": {name: "".join(text.split()) for name, text in nodes},
        "links": dict(links),
        "columns": sorted(columns),
    } | ({} if unit == "s" else {"unit": unit})
    return (
        {
            "categories": [[*cell, _polynomial(products[cell])] for cell in forest.cells],
            "restricted": dict(forest.restricted),
            "derived": {bounded.name: _polynomial(bounded.value) for bounded in forest.bounded},
            "orders": sorted(map(list, forest.orders), key=str),
        }
        | ({"conditions": plain(forest.conditions)} if forest.conditions.factors else {})
        | (defined if nodes else {})
        | (
            {"outcome_bounds": list(bounds)}
            if (bounds := forest.outcome_bounds).is_truncated
            else {}
        )
        | ({"bin_bounds": "common"} if forest.binning and forest.binning.common_bounds else {})
    )


def _formulas(texts: tuple[str, ...], forest: Forest) -> dict[str, Any]:
    return {
        formula.parameter: choices(plain(formula._asdict()), plain(formula._field_defaults))
        | {
            "fixed": sorted(map(sorted, formula.fixed)),
            "varying": sorted([column, sorted(term)] for column, term in formula.varying),
        }
        for formula in parse_formulas(texts, forest)
    }


def of_estimator(estimator: Estimator) -> dict[str, Any]:
    forest = estimator.model.forest
    found = _choices_of(estimator, "model", "priors")
    for name in found.keys() & {"common", "equal_across_groups", "factors"}:
        found[name] = sorted(found[name])
    if "formulas" in found:
        found["formulas"] = _formulas(tuple(found["formulas"]), forest)
    if (in_force := estimator._priors_in_force()) is not None:
        found["priors"] = choices(plain(in_force), {})
    # A subclass that is not listed may compute something else.
    own = type(estimator)
    kind = own._listing.kind if "_listing" in vars(own) else own.__name__
    return {"kind": kind, "model": of_model(forest), **found}
