"""Models, priors, estimators and data as JSON. Pydantic checks all that is read."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import MISSING, fields, is_dataclass, replace
from functools import cache
from types import NoneType
from typing import Annotated, Any, Literal, Self, get_origin

import numpy as np
import pandas as pd
from pydantic import BaseModel, ConfigDict, PlainValidator, ValidationError, create_model

from mptbayes.data.sample import BinBounds, Exclusion, Outcome, Sample
from mptbayes.errors import MPTError, quote, unknown
from mptbayes.estimators.options import options_of
from mptbayes.formats.descriptions import Description
from mptbayes.formats.table import LeftOut
from mptbayes.model import Model
from mptbayes.priors.choices import Priors
from mptbayes.priors.distributions import Distribution
from mptbayes.trees.bins import infer_binning
from mptbayes.trees.definitions import Definitions
from mptbayes.trees.equations import parse_equation
from mptbayes.trees.forest import Binning, Bounded, Branch, Conditions, Forest, Order, Side
from mptbayes.trees.planting import plant

JSON_FORMAT = 3
_PLAIN = (str, int, float, bool, NoneType, Literal, Sequence)


class StoredModel(BaseModel):
    branches: list[str]
    restricted: dict[str, Side]
    ordered: dict[str, list[str]]
    orders: tuple[Order, ...] = ()
    unordered: StoredModel | None = None
    conditions: Conditions = Conditions()
    definitions: Definitions = Definitions()
    description: Description = Description()
    # None infers it: earlier releases lack the entry. False marks a model that only looks binned.
    binning: Binning | Literal[False] | None = None

    @classmethod
    def of(cls, forest: Forest) -> Self:
        return cls(
            branches=[f"{one.tree} {one.label} {one.product}" for one in forest.branches],
            restricted=dict(forest.restricted),
            ordered={
                name: [" + ".join(map(str, side)) for side in sides]
                for name, *sides in forest.bounded
            },
            orders=forest.orders,
            unordered=cls.of(forest.unordered) if forest.unordered else None,
            conditions=forest.conditions,
            definitions=forest.definitions,
            binning=forest.binning or (False if infer_binning(forest) else None),
        )

    def forest(self) -> Forest:
        where = "the stored model"
        lines = [
            (number, Branch(tree, label, product))
            for number, (tree, label, equation) in enumerate(map(str.split, self.branches), start=1)
            for product in parse_equation(equation, where)
        ]
        planted = plant(lines, where, None, self.definitions)
        bounded = tuple(
            Bounded(name, *(tuple(parse_equation(side, where)) for side in sides))
            for name, sides in self.ordered.items()
        )
        forest = Forest(
            planted.branches,
            planted.parameters,
            tuple(self.restricted.items()),
            bounded,
            self.orders,
            self.unordered.forest() if self.unordered else None,
            self.conditions,
            self.definitions,
        )
        binning = infer_binning(forest) if self.binning is None else self.binning or None
        return replace(forest, binning=binning)

    def model(self) -> Model:
        return Model(self.forest(), self.description)


class _Column(BaseModel):
    dtype: str
    values: list[Any]

    @classmethod
    def of(cls, column: pd.Series[Any]) -> Self:
        dtype = column.dtype.str if column.dtype.kind in "iufb" else "O"
        values = column.astype(object).to_numpy(dtype=object, na_value=None).tolist()
        return cls(dtype="category" if column.dtype == "category" else dtype, values=values)

    def array(self) -> Any:
        if self.dtype == "category":
            return pd.Categorical(self.values)
        return np.array(self.values, dtype=self.dtype)


class StoredSample(BaseModel):
    """All but the model and the counts."""

    people: list[str]
    others: dict[str, _Column]
    source: str
    id_columns: tuple[str, ...]
    within: tuple[str, ...]
    item: str | None
    exclusions: tuple[Exclusion, ...]
    left_out: tuple[LeftOut, ...] = ()
    outcome: Outcome | None = None
    bin_bounds: BinBounds | None = None
    assignment: tuple[tuple[str, str], ...] = ()
    # Files of format 1 lack this entry.
    coded_on_all_rows: bool = True

    @classmethod
    def of(cls, sample: Sample) -> Self:
        others = {name: _Column.of(column) for name, column in sample.others.items()}
        return cls.model_validate(
            vars(sample) | {"people": sample.people.tolist(), "others": others}
        )

    def sample(self, forest: Forest, counts: np.ndarray) -> Sample:
        columns = {name: column.array() for name, column in self.others.items()}
        arrays = {
            "people": np.array(self.people, dtype=object),
            "others": pd.DataFrame(columns, index=pd.RangeIndex(len(counts))),
        }
        return Sample(forest, counts.astype(np.int64), **dict(self) | arrays)


def _tagged(value: Any) -> Any:
    if isinstance(value, Model):
        stored = StoredModel.of(value.forest).model_copy(update={"description": value.description})
        return {"type": "Model", **stored.model_dump(exclude_defaults=True)}
    if is_dataclass(value):
        own = {field.name: getattr(value, field.name) for field in fields(value)}
        return {"type": type(value).__name__, **own}
    return {"type": "dict", "items": dict(value)} if isinstance(value, Mapping) else value.item()


def as_json(estimator: object) -> str:
    return json.dumps({"format": JSON_FORMAT, **_tagged(estimator)}, default=_tagged, indent=2)


def untagged(value: Any) -> Any:
    """A model, a prior, or a table of priors by parameter, which a plan gives without a tag."""
    match value:
        case {"type": "Model"}:
            return StoredModel.model_validate(value).model()
        case {"type": "dict", "items": items}:
            return untagged(items)
        case {"type": str(name)}:
            kinds: dict[str, type] = {"Priors": Priors, **Distribution.kinds}
            if name not in kinds:
                raise unknown("prior", name, kinds)
            return built(kinds[name], {key: value[key] for key in value if key != "type"})
        case dict():
            return {key: untagged(item) for key, item in value.items()}
    return value


@cache
def _schema(kind: type) -> type[BaseModel]:
    schema: dict[str, Any] = {}
    for name, option in options_of(kind).items():
        plain = all((get_origin(one) or one) in _PLAIN for one in option.alternatives)
        annotation = option.annotation if plain else Annotated[Any, PlainValidator(untagged)]
        schema[name] = annotation, ... if option.default is MISSING else option.default
    return create_model(kind.__name__, __config__=ConfigDict(extra="forbid"), **schema)


def built(kind: type, options: Mapping[str, Any], *, strict: bool = False) -> Any:
    """An estimator or a prior from JSON or TOML. Its own checks follow those of the types."""
    schema = _schema(kind)
    try:
        checked = schema.model_validate(options, strict=strict)
    except ValidationError as error:
        problem = error.errors()[-1]
        name, message = problem["loc"][0], problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "extra_forbidden":
            raise unknown(f"option of {kind.__name__}", name, schema.model_fields) from None
        own = problem["type"] in ("value_error", "missing")
        wrong = "" if own else f", not {quote(problem['input'])}"
        raise MPTError(f"{kind.__name__}, {name}: {message}{wrong}") from None
    return kind(**dict(checked))
