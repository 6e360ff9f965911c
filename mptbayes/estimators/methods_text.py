"""The paragraph for a paper's methods section, and its references."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from mptbayes.data.sample import Sample
from mptbayes.dataset import Data
from mptbayes.errors import counted
from mptbayes.model import Model
from mptbayes.output.reports.phrases import joined
from mptbayes.trees.forest import Forest

if TYPE_CHECKING:
    from mptbayes.estimators.factorial_fit import FactorialFit

POOLING = {
    "complete": "Counts were pooled over participants.",
    "none": "Each participant was fitted separately.",
}
# Those that several estimators cite. Each brings its own in its listing.
REFERENCES = {
    "Klauer, 2010": (
        "Klauer, K. C. (2010). Hierarchical multinomial processing tree models: A latent-trait"
        " approach. Psychometrika, 75, 70–98."
    ),
    "Heck et al., 2018": (
        "Heck, D. W., Arnold, N. R., & Arnold, D. (2018). TreeBUGS: An R package for hierarchical "
        "multinomial-processing-tree modeling. Behavior Research Methods, 50, 264–284."
    ),
    "Klauer & Kellen, 2018": (
        "Klauer, K. C., & Kellen, D. (2018). RT-MPTs: Process models for response-time"
        " distributions based on multinomial processing trees with applications to recognition"
        " memory. Journal of Mathematical Psychology, 82, 111–130."
    ),
    "Heck, Erdfelder & Kieslich, 2018": (
        "Heck, D. W., Erdfelder, E., & Kieslich, P. J. (2018). Generalized processing tree models:"
        " Jointly modeling discrete and continuous variables. Psychometrika, 83, 893–918."
    ),
    "Heck & Erdfelder, 2016": (
        "Heck, D. W., & Erdfelder, E. (2016). Extending multinomial processing tree models to"
        " measure the relative speed of cognitive processes. Psychonomic Bulletin & Review, 23,"
        " 1440–1465."
    ),
    "Rouder et al., 2012": (
        "Rouder, J. N., Morey, R. D., Speckman, P. L., & Province, J. M. (2012). Default Bayes"
        " factors for ANOVA designs. Journal of Mathematical Psychology, 56, 356–374."
    ),
    "Hoffman & Gelman, 2014": (
        "Hoffman, M. D., & Gelman, A. (2014). The No-U-Turn sampler: Adaptively setting path"
        " lengths in Hamiltonian Monte Carlo. Journal of Machine Learning Research, 15, 1593–1623."
    ),
}


def latent_scales(forest: Forest) -> dict[str, list[str]]:
    """Those other than the probit scale, with their parameters."""
    users: dict[str, list[str]] = {}
    for k, link in forest.linked.items():
        timed = dict(forest.definitions.links)[forest.parameters[k]].endswith("time")
        unit = "seconds" if isinstance(forest.definitions.unit, str) else "typical sizes"
        users.setdefault(f"{link.scale} scale{f' of {unit}' * timed}", []).append(
            forest.parameters[k]
        )
    return users


def scales_in_words(forest: Forest) -> list[str]:
    return [
        f"for {', '.join(names)}, the {scale} stands for the probit scale and"
        f" {'their' if len(names) > 1 else 'its'} own for the probability scale"
        for scale, names in latent_scales(forest).items()
    ]


def times_in_words(sample: Sample) -> list[str]:
    if not (sample.outcome and sample.forest.definitions.distributions):
        return []
    name, unit, *_ = sample.outcome
    units = f"Times are in {unit}." if isinstance(unit, str) else f"Values have the unit of {name}."
    return [units, *sample.forest.splits.notes()]


def describe_truncation(sample: Sample) -> list[str]:
    """The bounds on the outcome that the likelihood allows for."""
    bounds = sample.forest.outcome_bounds
    if not (sample.outcome and bounds.is_truncated):
        return []
    unit = f" {sample.outcome.unit}" if isinstance(sample.outcome.unit, str) else ""
    sides = [
        f"{side} {bound:g}{unit}"
        for side, bound in zip(("below", "above"), bounds, strict=True)
        if bound is not None
    ]
    return [f"The likelihood was truncated {joined(sides)}, where trials were excluded."]


def describe_binning(sample: Sample) -> list[str]:
    """How `bin_times` set the bounds between the bins."""
    if (binning := sample.forest.binning) is None:
        return []
    source = "all participants' times" if binning.common_bounds else "each participant's own times"
    values = ""
    if bounds := sample.bin_bounds:
        unit = f" {bounds.unit}" if isinstance(bounds.unit, str) else ""
        values = f" ({joined([f'{float(f"{value:.4g}"):g}' for value in bounds.values])}{unit})"
    quantiles = "the median" if binning.bin_count == 2 else "equally spaced quantiles"
    return [
        f"Response times were divided into {binning.bin_count} bins (Heck & Erdfelder, 2016), at"
        f" {quantiles} of a lognormal distribution fitted to {source}{values}."
    ]


def design_in_words(fit: "FactorialFit") -> str:
    factors, sample = fit._factors, fit.data.sample
    people, parts = counted(len(fit.data), "participant"), []
    for name, levels in factors.levels.items():
        where = "between" if name in factors.between else "within"
        named = ", ".join(levels) if len(levels) <= 8 else f"{len(levels)} levels"
        parts.append(f"{name} ({named or 'continuous'}; {where} participants)")
    items = {own.column: len(own.labels) for own in factors.design.crossed}
    parts += [f"{column} ({number} items, random)" for column, number in items.items()]
    design = (
        f" The design had the {'factor' + 's' * (len(parts) > 1)} {joined(parts)}." if parts else ""
    )
    if any(not levels for levels in factors.levels.values()):
        design = design.replace("factor", "predictor", 1)
    return f"We analysed {counted(int(sample.counts.sum()), 'response')} of {people}.{design}"


def _left_out(data: Data) -> list[str]:
    parts = [f"{number:,} {what}" for number, what in data.sample.left_out]
    for rule, own in data.excluded.groupby("rule", sort=False):
        parts.append(f"{counted(len(own), 'participant')} ({rule})")
    return [f"We had left out {joined(parts)}."] if parts else []


def _model_in_words(model: Model) -> str:
    forest, title = model.forest, model.description.title
    rules = [
        f"{name} = {to if isinstance(to, str) else format(to, 'g')}"
        for name, to in forest.restricted
    ]
    rules += [f"{small} < {large}" for small, large in forest.orders]
    written = (forest.unordered or forest).bounded
    rules += [f"{own.name} = {' + '.join(map(str, own.value))}" for own in written]
    restricted = f", under the restriction{'s' * (len(rules) > 1)} {joined(rules)}" if rules else ""
    names = forest.named if len(forest.named) <= 20 else []
    return (
        f"The multinomial processing tree model{f' ({title})' * bool(title)} had"
        f" {counted(len(model.trees), 'tree')} and"
        f" {counted(len(model.parameters), 'free parameter')}"
        f"{f' ({", ".join(names)})' * (len(names) == len(model.parameters))}{restricted}."
    )


def methods_text(fit: "FactorialFit", on_tests: Sequence[str] = ()) -> list[str]:
    """The paragraph, then each reference that it cites."""
    estimator, listing = fit.estimator, fit.estimator._listing
    sentences = [
        design_in_words(fit),
        *_left_out(fit.data),
        *describe_truncation(fit.data.sample),
        *describe_binning(fit.data.sample),
        _model_in_words(fit.model),
        f"We estimated it with {listing.words} in mptbayes {fit.versions['mptbayes']} (seed"
        f" {fit.seed}).",
        *estimator._methods(fit.data.sample),
        *fit._methods(),
        *on_tests,
    ]
    paragraph = " ".join(sentences)
    cited = [reference for key, reference in REFERENCES.items() if key in paragraph]
    return [
        paragraph,
        *sorted(filter(None, [listing.reference, fit.model.description.source, *cited])),
    ]
