"""Options that several commands share, and the reading of their files."""

import functools
import inspect
import re
from collections.abc import Callable
from inspect import Parameter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from mptbayes.errors import MPTError, quote
from mptbayes.progress import say

if TYPE_CHECKING:
    from mptbayes.dataset import Data
    from mptbayes.estimators.estimator import Estimator
    from mptbayes.model import Model

NOT_CONVERGED = 3
_FLAGS = {
    "header=True": "--header",
    "header=False": "--no-header",
    "drop_missing=True": "--drop-missing",
    r"drop_missing=\[(.*?)\]": r"--missing-code=\1",
    r"participant=\[\]": "--participant none",
    r"participant=\[group column, id column\]": "--participant for both columns",
    "count=False": "--count none",
    "exclude_trials=": "--exclude-trials ",
    "hidden_rows=": "--hidden-rows ",
    r"count=\['yes', 'no'\]": "--count yes --count no",
    r"count=\{'yes': '(.*?)'\}": r"--count 'yes=\1'",
    "use read_trials with": "pass",
    "use read_trials": "pass --category, or --stimulus and --response",
    r"(columns|count)=(?=['\[])": r"--\1 ",
    "(columns|participant|within|sheet|category|stimulus|response|mapping)=": r"--\1",
    "(outcome|unit|count|total)=": r"--\1",
}

Text = str | None
Texts = list[str] | None
ModelArgument = Annotated[
    str, Argument(help="A model file (.eqn, easy format, mptspec, .mpt), or a built-in's name.")
]
DataArgument = Annotated[
    Path, Argument(help="A data file (CSV, TSV, .dat, .xlsx, .sav, .rda, .rds, .mdt, .mpt).")
]
Restrict = Annotated[
    Texts, Option("--restrict", "-r", help="A rule such as 'a = b', or a file. Repeatable.")
]
GroupColumn = Annotated[
    str | None, Option("--group", "-g", help="The column of independent groups.")
]
Seed = Annotated[int | None, Option(help="Makes the result repeatable.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace files that exist.")]


Conditions = Annotated[
    Texts, Option(help="Copy the trees, as in 'depth=deep,shallow'. Repeat it to cross factors.")
]
Shared = Annotated[Texts, Option(help="A parameter that the conditions share. Repeatable.")]
SharedTree = Annotated[Texts, Option(help="A tree that the conditions share. Repeatable.")]
Tests = Annotated[Texts, Option(help="A hypothesis such as 'D[young] > D[old]'. Repeatable.")]
EffectScale = Annotated[
    Text, Option(help="The scale of the prior for effects, in probits (0.35), or 'fitted'.")
]
Derive = Annotated[Texts, Option(help="A quantity such as 'gain = D[deep] - D[flat]'. Repeatable.")]


Latent = Annotated[Text, Option(help="For a gpt file: normal, exgauss, lognormal, gamma or wald.")]
ProcessTimes = Annotated[
    bool, Option("--process-times", help="Fit RT-MPT. Each --restrict then applies to that model.")
]
Responses = Annotated[
    Texts,
    Option("--motor", help="With --process-times: a response, as in 'hit,fa=old'. Repeatable."),
]


def load_model(name: str, restrictions: Texts, latent: Text = None) -> "Model":
    import mptbayes as mpt

    if not (latent or Path(name).is_file()) and name.partition(":")[0] in mpt.builtin_models():
        from mptbayes.library import builtin_from_text

        return builtin_from_text(name).restrict(restrictions or [])
    try:
        return mpt.read_model(name, restrictions=restrictions or [], latent=latent)
    except MPTError as error:
        raise MPTError(str(error).replace(" latent=", " --latent")) from error


def timed_model(
    name: str, restrictions: Texts, latent: Text, times: bool, responses: Texts
) -> "Model":
    if not times:
        if responses:
            raise MPTError("--motor needs --process-times.")
        return load_model(name, restrictions, latent)
    parts = (text.replace(" ", "").partition("=") for text in responses or ())
    given = {category: response for names, _, response in parts for category in names.split(",")}
    return (
        load_model(name, None, latent)
        .with_process_times(given or None)
        .restrict(restrictions or [])
    )


def copied(model: "Model", conditions: Texts, shared: Texts, trees: Texts) -> "Model":
    if not conditions:
        if shared or trees:
            raise MPTError("--shared and --shared-tree need --conditions.")
        return model
    parts = (text.rpartition("=") for text in conditions)
    factors = {name.strip(): [*map(str.strip, levels.split(","))] for name, _, levels in parts}
    if len(conditions) > 1 and ("" in factors or len(factors) < len(conditions)):
        raise MPTError("Give each --conditions its own name, as in 'depth=deep,shallow'.")
    return model.for_conditions(factors.get("", factors), shared=shared, shared_trees=trees)


def parse_effect_scale(text: Text, estimator: "Estimator") -> dict[str, Any]:
    """Return the keyword for `test`, `effects` and `report`, or nothing if it was not given."""
    from mptbayes.hypotheses.decisions import validate_effect_scale

    if text is None:
        return {}
    if not estimator._samples:
        raise MPTError("--effect-scale is for Bayesian fits. Leave it out.")
    scale = float(text) if re.fullmatch(r"\d*\.?\d+", text) else text
    validate_effect_scale(scale)
    return {"effect_scale": scale}


def expressions(texts: Texts) -> dict[str, str]:
    """By name. One without a name is its own."""
    found = (re.fullmatch(r"(?:\s*(\w+)\s*=(?!=))?(.*)", text, re.S) for text in texts or ())
    return {own[1] or own[2]: own[2].strip() for own in found if own}


def load_data(
    path: Path,
    model: "Model",
    *,
    participant: Annotated[
        Texts, Option(help="The id column. Repeat it if several together are the id.")
    ] = None,
    within: Annotated[
        Texts, Option(help="A column that tells a participant's rows apart. Repeatable.")
    ] = None,
    columns: Annotated[
        Text, Option(help="Name columns by position: names between commas, 'model' or 'sorted'.")
    ] = None,
    header: Annotated[
        bool | None, Option("--header/--no-header", help="Whether the table has one, if unclear.")
    ] = None,
    covariates: Annotated[
        Path | None, Option(help="A second table, joined by participant or by row.")
    ] = None,
    sheet: Annotated[
        Text, Option(help="The sheet of a workbook, or the table in an R file.")
    ] = None,
    hidden_rows: Annotated[Text, Option(help="A workbook's hidden rows: keep or drop.")] = None,
    category: Annotated[
        Text, Option(help="For a table with a row per trial: the column of categories.")
    ] = None,
    stimulus: Annotated[
        Texts, Option(help="With --response: the column of trees. Repeatable.")
    ] = None,
    response: Annotated[
        Text, Option(help="For a table with a row per trial: the column of responses.")
    ] = None,
    mapping: Annotated[
        Texts, Option(help="Trials: a category, as in 'old,yes=hit'. Repeatable.")
    ] = None,
    item: Annotated[Text, Option(help="Trials: the column of items.")] = None,
    count: Annotated[
        Texts, Option(help="Trials: the column of counts, or 'none'. Or by response: 'yes=n_yes'.")
    ] = None,
    total: Annotated[Text, Option(help="With a --count by response: the column of trials.")] = None,
    drop_missing: Annotated[
        bool, Option("--drop-missing", help="Trials: leave out those without a response.")
    ] = False,
    missing_code: Annotated[
        Texts, Option(help="Trials: leave out those with this response too. Repeatable.")
    ] = None,
    outcome: Annotated[Text, Option(help="Trials: the column of response times.")] = None,
    unit: Annotated[
        Text, Option(help="Their unit: ms or s, or another outcome's typical size.")
    ] = None,
    exclude_trials: Annotated[
        Texts, Option(help="Trials: leave out those for which this holds. Repeatable.")
    ] = None,
    truncate: Annotated[
        bool, Option(help="Truncate the likelihood at the bounds that --exclude-trials sets.")
    ] = True,
    exclude: Annotated[
        Texts, Option(help="Leave out participants for whom this holds. Repeatable.")
    ] = None,
) -> "Data":
    """Its keywords are options of every command that reads data."""
    import mptbayes as mpt

    common = given(within=within, covariates=covariates, sheet=sheet, hidden_rows=hidden_rows)
    common["participant"] = [] if participant == ["none"] else participant or None
    trials = given(category=category, stimulus=stimulus, response=response, item=item, total=total)
    trials |= given(outcome=outcome, exclude_trials=exclude_trials)
    if not truncate:
        trials["truncate"] = False
    if unit:
        trials["unit"] = float(unit) if re.fullmatch(r"\d+\.?\d*", unit) else unit
    if mapping:
        trials["mapping"] = dict(map(_mapping_entry, mapping))
    if missing_code or drop_missing:
        trials["drop_missing"] = missing_code or True
    if count:
        trials["count"] = _parse_count(count)
    if trials and (columns is not None or header is not None):
        raise MPTError("--columns and --header are for tables with a column for each category.")
    names: Any = columns.split(",") if columns and "," in columns else columns
    try:
        if trials:
            data = mpt.read_trials(path, model, **trials, **common)
        else:
            data = mpt.read_data(path, model, columns=names, header=header, **common)
    except MPTError as error:
        raise MPTError(_in_flags(str(error))) from error
    for rule in exclude or ():
        data = data.exclude(rule)
    return data


READING = {
    name: parameter
    for name, parameter in inspect.signature(load_data).parameters.items()
    if parameter.kind is Parameter.KEYWORD_ONLY
}


def with_options(command: Callable[..., None], *options: Parameter) -> Callable[..., None]:
    """Show Typer these options in place of the command's `**` parameter."""
    own = list(inspect.signature(command).parameters.values())[:-1]

    @functools.wraps(command)
    def extended(**values: Any) -> None:
        command(**values)

    vars(extended)["__signature__"] = inspect.Signature([*own, *options])
    return extended


def given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value not in (None, [], "")}


def _parse_count(texts: list[str]) -> str | dict[str, str] | bool:
    if len(texts) == 1 and "=" not in texts[0]:
        return False if texts == ["none"] else texts[0]
    return {text.partition("=")[0]: text.split("=", 1)[-1] for text in texts}


def _mapping_entry(text: str) -> tuple[tuple[str, ...], str]:
    values, sign, category = text.rpartition("=")
    if not sign:
        raise MPTError(f"Write --mapping like 'old,yes=hit', not {quote(text)}.")
    return tuple(values.split(",")), category


def _in_flags(message: str) -> str:
    """The readers' remedies name Python's keywords."""
    for keyword, flag in _FLAGS.items():
        message = re.sub(rf"(?<=\s){keyword}", flag, message)
    return re.sub(
        r"--columns \[(.*?)\]", lambda names: "--columns " + names[1].replace("', '", ","), message
    )


def refuse_to_replace(path: Path | None, overwrite: bool) -> None:
    """Checked before the work starts, so that none of it is lost."""
    if path is None:
        return
    if path.exists() and not (overwrite and path.is_file()):
        raise MPTError(
            f"{path} exists. Choose another name, or pass --overwrite to replace a file."
        )
    if not path.parent.is_dir():
        raise MPTError(f"Cannot write {path}: there is no folder {path.parent}. Create it first.")


def show(*results: object) -> None:
    import pandas as pd

    for result in results:
        say(f"{result.to_string() if isinstance(result, pd.DataFrame) else result}\n")
