"""`mptbayes fit`, whose options are those of the estimators and the sampler."""

import inspect
from argparse import ArgumentParser
from collections.abc import Iterator, Sequence
from inspect import Parameter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, cast, get_args, get_origin

import typer

from mptbayes.cli import options as o
from mptbayes.errors import MPTError

if TYPE_CHECKING:
    from mptbayes.estimators.estimator import Estimator
    from mptbayes.estimators.options import Option

_USUAL_FAMILY = "trait"
_SAMPLING_HELP = {
    "chains": "The number of chains.",
    "draws": "Draws a chain. By default, until converged.",
    "max_draws": "The most draws a chain, if it samples until converged.",
    "target_accept": "Higher values give smaller steps.",
    "engine": "fast or pymc. By default, fast where it applies.",
}


def _options(kind: type["Estimator"]) -> tuple[dict[str, "Option"], ...]:
    """Those of the estimator, of its `fit`, and of what is printed."""
    from mptbayes.estimators.options import Option, options_of, sampling_options

    extras = {
        "intervals": Option(str, None, ("The kind of intervals, as in the fit's summary().",)),
        "fia": Option(bool, False, ("Add the Fisher information approximation.",)),
        "aggregation": Option(bool, False, ("Would pooling be biased?",)),
    }
    return (
        options_of(kind, "model"),
        sampling_options() if kind._samples else {},
        {name: extras[name] for name in kind._listing.extras},
    )


def _parameter(name: str, kind: Any, default: Any, *flags: str, help: str) -> Parameter:
    annotation = Annotated[kind, typer.Option(*flags, help=help)]
    return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def _flag(name: str, by_family: dict[str, "Option"], for_all: bool) -> Parameter:
    """It is None unless given, so that each estimator keeps its own default."""
    first = next(iter(by_family.values()))
    types = [one for option in by_family.values() for one in option.alternatives]
    choices = dict.fromkeys(
        str(value) for one in types if get_origin(one) is Literal for value in get_args(one)
    )
    repeats = any(get_origin(one) is Sequence for one in types)
    kind = list[str] if repeats else next((one for one in (bool, float, int) if one in types), str)
    flags = [text for text in first.texts if text.startswith("-")]
    if kind is bool and first.default is False and not flags:
        flags = [f"--{name.replace('_', '-')}"]
    help = [
        "" if for_all else f"{', '.join(by_family)}:",
        next((text for text in first.texts if text not in flags), _SAMPLING_HELP.get(name)),
        f"One of {', '.join(choices)}." if choices and kind is str else "",
        "Repeatable." if repeats else "",
    ]
    return _parameter(name, kind | None, None, *flags, help=" ".join(filter(None, help)))


def _needed(arguments: list[str]) -> list[type["Estimator"]]:
    """The chosen estimator alone if it has all the flags given, since loading all takes time."""
    from mptbayes.estimators.registry import estimator_of_family, estimators

    parser = ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--family", "-f", nargs="?", const="", default=_USUAL_FAMILY)
    chosen, rest = parser.parse_known_args(arguments)
    flags = {text[2:].partition("=")[0].replace("-", "_") for text in rest if text[:2] == "--"}
    flags = flags.difference(inspect.signature(fit).parameters, o.READING)
    kind = estimator_of_family(chosen.family)
    return [kind] if kind and not flags.difference(*_options(kind)) else estimators()


def estimator_flags(arguments: list[str]) -> Iterator[Parameter]:
    families = {kind._listing.family: kind for kind in _needed(arguments)}
    names = Literal[*families]  # type: ignore[valid-type]
    yield _parameter("family", names, _USUAL_FAMILY, "--family", "-f", help="The estimator.")
    users: dict[str, dict[str, Option]] = {}
    for family, kind in families.items():
        for options in _options(kind):
            for name, option in options.items():
                users.setdefault(name, {})[family] = option
    for name, by_family in users.items():
        yield _flag(name, by_family, len(by_family) == len(families))


def fit(
    model: o.ModelArgument,
    data: o.DataArgument,
    restrict: o.Restrict = None,
    latent: o.Latent = None,
    process_times: o.ProcessTimes = False,
    motor: o.Responses = None,
    conditions: o.Conditions = None,
    shared: o.Shared = None,
    shared_tree: o.SharedTree = None,
    test: o.Tests = None,
    derive: o.Derive = None,
    effect_scale: o.EffectScale = None,
    seed: o.Seed = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Save the fit as netCDF.")
    ] = None,
    report: Annotated[
        Path | None, typer.Option(help="Write a report: .html, .docx or .xlsx.")
    ] = None,
    overwrite: o.Overwrite = False,
    **options: Any,
) -> None:
    """Fit a model, and print estimates, group differences, tests of fit, and effects.

    The exit status is 3 if the fit did not converge.
    """
    from mptbayes.dataset import sample_of
    from mptbayes.estimators.registry import estimator_of_family

    for path in (output, report):
        o.refuse_to_replace(path, overwrite)
    reading = {name: options.pop(name) for name in o.READING}
    kind, given = estimator_of_family(options.pop("family")), o.given(**options)
    assert kind is not None
    own, sampling, extras = (
        {name: given.pop(name) for name in known if name in given} for known in _options(kind)
    )
    if given:
        raise MPTError(
            f"--family {kind._listing.family} has no use for {', '.join(sorted(given))}. Leave"
            " that out, or choose another family."
        )
    tree = o.timed_model(model, restrict, latent, process_times, motor)
    tree = o.copied(tree, conditions, shared, shared_tree)
    counts = o.load_data(data, tree, **reading)
    estimator, derived = kind(tree, **own), o.expressions(derive)
    testing = o.parse_effect_scale(effect_scale, estimator)
    estimator._check_questions(sample_of(counts, tree.forest), test or (), derived.values())
    result = estimator._fit_with(counts, seed, sampling)
    if output is not None:
        result.save(output)

    o.show(counts, result.summary(**o.given(intervals=extras.get("intervals"))))
    o.show(*result._pairwise())
    for part in result._printed_checks(extras):
        o.show(part)
    o.show(*result._printed_answers(test or (), derived, testing))
    if report is not None:
        hypotheses = [text for text in test or () if set(text) & set("=<>")]
        cast(Any, result).report(report, hypotheses=hypotheses, **testing)
    if not result.converged:
        raise typer.Exit(o.NOT_CONVERGED)
