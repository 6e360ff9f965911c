"""The options of an estimator, a prior or the sampler, read from the fields of its dataclass.

A field's help is text in its annotation, as in `starts: Annotated[int, "The number of starts."]`.
Text that begins with "--" is its flag on the command line, where that is not its name.
"""

from collections.abc import Iterator, Mapping
from dataclasses import fields, replace
from types import UnionType
from typing import (
    TYPE_CHECKING,
    Annotated,
    Any,
    NamedTuple,
    TypeAliasType,
    Union,
    get_args,
    get_origin,
    get_type_hints,
)

from mptbayes.errors import MPTError, fraction, one_of, unknown, whole_number

if TYPE_CHECKING:
    from mptbayes.engines.sampling import Settings


class Option(NamedTuple):
    annotation: Any
    default: Any
    texts: tuple[str, ...] = ()

    @property
    def alternatives(self) -> list[Any]:
        """The members of the annotation's union."""
        return list(_alternatives(self.annotation))


def _alternatives(annotation: Any) -> Iterator[Any]:
    if isinstance(annotation, TypeAliasType):
        yield from _alternatives(annotation.__value__)
    elif get_origin(annotation) in (Union, UnionType):
        for member in get_args(annotation):
            yield from _alternatives(member)
    else:
        yield annotation


def options_of(kind: Any, *apart: str) -> dict[str, Option]:
    hints, options = get_type_hints(kind, include_extras=True), {}
    for field in fields(kind):
        hint = hints[field.name]
        annotation, *texts = get_args(hint) if get_origin(hint) is Annotated else [hint]
        if field.name not in apart:
            options[field.name] = Option(annotation, field.default, tuple(texts))
    return options


def sampling_options() -> dict[str, Option]:
    """What a Bayesian fit waits for is left out: studies choose it, and the others judge all."""
    from mptbayes.engines.sampling import Settings

    return options_of(Settings, "judged")


def checked_settings(given: Mapping[str, Any]) -> "Settings":
    from mptbayes.engines.sampling import Settings

    asked = Settings(**given)
    one_of("engine", asked.engine, None, "fast", "pymc")
    return replace(
        asked,
        chains=whole_number("chains", asked.chains, 1),
        draws=None if asked.draws is None else whole_number("draws", asked.draws, 1),
        max_draws=whole_number("max_draws", asked.max_draws, 1),
        target_accept=None
        if asked.target_accept is None
        else fraction("target_accept", asked.target_accept),
    )


def checked_sampling(given: Mapping[str, Any], where: str) -> dict[str, Any]:
    """So that a plan or a study fails before its first fit."""
    known = sampling_options()
    for name in given.keys() - known.keys():
        raise unknown("option", name, known, where)
    try:
        checked_settings(given)
    except MPTError as error:
        raise MPTError(f"{where}: {error}") from None
    return dict(given)
