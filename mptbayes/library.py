"""The built-in models. Each is one EQN file in `models`, with its description in comments."""

from importlib import resources

from mptbayes.errors import MPTError, quote, unknown
from mptbayes.expressions import evaluate
from mptbayes.formats.descriptions import entries
from mptbayes.model import Model, parse_model
from mptbayes.trees.equations import format_number


def builtin_texts() -> dict[str, str]:
    files = (resources.files("mptbayes") / "models").iterdir()
    return {
        file.name.removesuffix(".eqn"): file.read_text(encoding="utf-8")
        for file in sorted(files, key=lambda file: file.name)
        if file.name.endswith(".eqn")
    }


def builtin_models() -> dict[str, str]:
    """The names of the built-in models, each with a line on what it is.

    Example:
    >>> mpt.builtin_models()["2ht"]
    """
    return {name: entries(text)["title"] for name, text in builtin_texts().items()}


def builtin_model(name: str, **constants: float) -> Model:
    """A published model by name. `builtin_models()` lists them.

    A model with a design constant needs it as a keyword: `builtin_model("lineup", size=6)`.

    Example:
    >>> model = mpt.builtin_model("2ht").restrict("Do = Dn")
    """
    texts, key = builtin_texts(), str(name).lower().replace("-", "_").replace(" ", "_")
    if key not in texts:
        raise unknown("built-in model", name, texts)
    header, needed = entries(texts[key]), example_constants(texts[key])
    for own in constants.keys() - needed.keys():
        raise unknown(f"constant of {key}", own, needed)
    if needed.keys() - constants.keys():
        example = ", ".join(f"{own}={value:g}" for own, value in needed.items())
        raise MPTError(
            f"The model {key} needs {header['design']}: builtin_model('{key}', {example}). On the"
            f" command line and in plans, write {key}:{example.replace(' ', '')}."
        )
    rules = []
    for parameter, formula in _pairs(header.get("fixed", "")).items():
        numbers = all(isinstance(value, int | float) for value in constants.values())
        if not numbers or not 0 < (value := evaluate(formula, constants.get)) < 1:
            raise MPTError(
                f"The model {key} needs {header['design']}, so that {formula} lies between 0 and 1."
                f" That is not so for {quote(constants)}."
            )
        rules.append(f"{parameter} = {format_number(float(value))}")
    return parse_model(texts[key], restrictions=rules)


def _pairs(text: str) -> dict[str, str]:
    parts = (part.partition("=") for part in text.replace(";", ",").split(",") if part.strip())
    return {name.strip(): value.strip() for name, _, value in parts}


def example_constants(text: str) -> dict[str, float]:
    return {name: float(own) for name, own in _pairs(entries(text).get("example", "")).items()}


def builtin_from_text(text: str) -> Model:
    """From a name with any constants, as in `lineup:size=6`."""
    name, _, given = text.partition(":")
    try:
        constants = {key: float(value) for key, value in _pairs(given).items()}
    except ValueError:
        raise MPTError(f"Write {quote(text)} like lineup:size=6.") from None
    return builtin_model(name, **constants)
