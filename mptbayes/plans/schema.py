"""What a plan may say. A key that is not listed here is an error."""

import tomllib
from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, ValidationError, model_validator

from mptbayes import limits
from mptbayes.errors import MPTError, nearest, quote
from mptbayes.formats.files import FilePath, read_text
from mptbayes.hypotheses.decisions import DEFAULT_THRESHOLD, DecisionRule, HypothesisOptions

type Names = str | list[str] | None
type Level = str | int
Share = Annotated[float, Field(gt=0, lt=1)]
Pair = Annotated[list[str], Field(min_length=2, max_length=2)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True)


class ProcessTimes(Section):
    """`restrictions` come after the times, and the model's own before them."""

    responses: dict[str, Level] | None = None
    restrictions: list[str] = []


class TimeBins(Section):
    distributions: dict[str, str | list[str]]
    bins: int = 2
    bounds: Literal["participant", "common"] = "participant"
    restrictions: list[str] = []


class ModelSection(Section):
    file: str | None = None
    builtin: str | None = None
    equations: str | None = None
    definition: dict[str, Any] | None = None
    restrictions: list[str] = []
    latent: str | None = None
    process_times: ProcessTimes | None = None
    time_bins: TimeBins | None = None
    define: list[str] = []
    columns: Names = None
    positive: Names = None
    real: Names = None
    conditions: list[Level | float] | dict[str, list[Level | float]] | None = None
    shared: Names | dict[str, Names] = None
    shared_trees: Names = None

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if [self.file, self.builtin, self.equations, self.definition].count(None) != 3:
            raise ValueError("give exactly one of file, builtin and equations")
        if self.latent and not (self.file or self.equations):
            raise ValueError("latent needs file or equations")
        if not self.define and (self.columns or self.positive or self.real):
            raise ValueError("columns, positive and real need define")
        if self.conditions is None and (self.shared or self.shared_trees):
            raise ValueError("shared and shared_trees need conditions")
        return self


class TrialsSection(Section):
    """Each entry of `mapping` lists the stimulus, the response and then their category."""

    item: str | None = None
    category: str | None = None
    stimulus: Names = None
    response: str | None = None
    mapping: list[Annotated[list[str], Field(min_length=2)]] | None = None
    count: str | list[str] | dict[str, str] | Literal[False] | None = None
    total: str | None = None
    drop_missing: bool | list[str | int | float] = False
    outcome: str | None = None
    unit: Literal["ms", "s"] | float | None = None
    exclude_trials: list[str] = []
    truncate: bool = True


class DataSection(Section):
    file: str
    participant: Names = None
    within: Names = None
    columns: list[str] | Literal["sorted", "model"] | None = None
    header: bool | None = None
    hidden_rows: Literal["keep", "drop"] | None = None
    covariates: str | None = None
    sheet: str | None = None
    exclude: list[str] = []
    trials: TrialsSection | None = None


class Descriptive(Section):
    name: str
    expression: str
    test: Literal["welch", "student", "none"] = "welch"


class EstimatorSection(Section):
    """Its other keys are the estimator's own keywords, which the estimator checks."""

    model_config = ConfigDict(extra="allow")
    family: str


class _Hypothesis(Section):
    name: str
    claim: str = ""


class _ByInterval(_Hypothesis):
    rule: Literal["positive", "negative", "excludes_zero", "includes_zero", "rope"]
    rope: Annotated[list[float], Field(min_length=2, max_length=2)] | None = None
    level: Share = 0.95

    @model_validator(mode="after")
    def _rope_goes_with_its_rule(self) -> Self:
        if (self.rule == "rope") != (self.rope is not None) or (
            self.rope and self.rope[0] >= self.rope[1]
        ):
            raise ValueError('rule = "rope" and rope = [low, high] go together')
        return self


class Difference(_ByInterval):
    kind: Literal["difference"]
    parameter: str
    groups: Pair
    on: str | None = None


class Correlation(_ByInterval):
    kind: Literal["correlation"]
    parameters: Pair
    group: str | None = None


class Slope(_ByInterval):
    kind: Literal["slope"]
    term: str
    group: str | None = None


class Derived(_ByInterval):
    kind: Literal["derived"]
    expression: str
    group: str | None = None
    on: str | None = None


class ModelComparison(_Hypothesis):
    """The planned model against the null that these restrictions make."""

    kind: Literal["bayes_factor"]
    restrictions: list[str] = []
    equal_across_groups: list[str] = []
    group: str | None = None
    threshold: Annotated[float, Field(gt=1)] = DEFAULT_THRESHOLD
    draws: PositiveInt | None = None

    @model_validator(mode="after")
    def _has_a_null(self) -> Self:
        if not (self.restrictions or self.equal_across_groups):
            raise ValueError("give the null model's restrictions or equal_across_groups")
        return self


class _ByTest(_Hypothesis):
    """The keys are those of `DecisionRule`, and `effect_scale` is as for `fit.test`."""

    threshold: Annotated[float, Field(gt=1)] = DEFAULT_THRESHOLD
    null_threshold: Annotated[float, Field(gt=1)] | None = None
    level: Share = 0.95
    effect_scale: Annotated[float, Field(gt=0, allow_inf_nan=False)] | Literal["fitted"] | None = (
        None
    )

    def get_options(self) -> HypothesisOptions:
        rule = DecisionRule(self.threshold, self.null_threshold, self.level)
        return HypothesisOptions(rule, self.effect_scale)


class Claimed(_ByTest):
    kind: Literal["test"]
    hypothesis: str | Annotated[list[str], Field(min_length=1)]


class Effect(_ByTest):
    kind: Literal["effect"]
    parameter: str
    term: str


type Hypothesis = Difference | Correlation | Slope | Derived | ModelComparison | Claimed | Effect


class DryRun(Section):
    """What to simulate.

    `columns` gives each covariate's possible values, and `within` each factor's levels.
    `file` replaces all this.
    """

    participants: PositiveInt | dict[str, PositiveInt] = 30
    items: int | dict[str, int] = 20
    median: dict[str, float] = {}
    sigma: float | dict[str, float] = 0.5
    columns: dict[str, Annotated[list[float] | list[str], Field(min_length=1)]] = {}
    within: dict[str, Annotated[list[Level], Field(min_length=2)]] = {}
    file: str | None = None


class Plan(Section):
    title: str = "MPT analysis"
    seed: Annotated[int, Field(ge=0)]
    model: ModelSection
    data: DataSection
    estimator: EstimatorSection
    sampling: dict[str, Any] = {}
    descriptives: list[Descriptive] = []
    comparisons: dict[str, EstimatorSection] = {}
    hypotheses: list[Annotated[Hypothesis, Field(discriminator="kind")]] = []
    dry_run: DryRun = DryRun()

    @model_validator(mode="after")
    def _names_differ(self) -> Self:
        for entries in (self.descriptives, self.hypotheses):
            if len({entry.name for entry in entries}) < len(entries):
                raise ValueError("two descriptives or hypotheses have one name")
        return self


def read_plan(path: FilePath) -> Plan:
    try:
        return checked_plan(tomllib.loads(read_text(path, limits.MODEL_BYTES)), path)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise MPTError(
            f"{path} is not valid TOML: {error}. `mptbayes init` writes an example."
        ) from None


def checked_plan(content: dict[str, Any], path: FilePath) -> Plan:
    try:
        return Plan.model_validate(content)
    except ValidationError as error:
        raise MPTError(f"{path}: {'; '.join(map(_explained, error.errors()[:8]))}") from None


def _keys(section: type[Section]) -> Iterator[str]:
    yield from section.model_fields
    for subsection in section.__subclasses__():
        yield from _keys(subsection)


def _explained(problem: Any) -> str:
    place = (
        ".".join(str(part + 1 if isinstance(part, int) else part) for part in problem["loc"])
        or "the plan"
    )
    if problem["type"] != "extra_forbidden":
        return f"{place}: {problem['msg'].removeprefix('Value error, ')}"
    guess = nearest(problem["loc"][-1], set(_keys(Section)) - {problem["loc"][-1]})
    return f"{place} is not a key of this section" + (
        f" (did you mean {quote(guess)}?)" if guess else ""
    )
