"""Add process times to a model under the constraints of its rtmpt file."""

from collections.abc import Mapping

from mptbayes.errors import MPTError
from mptbayes.formats.descriptions import Description
from mptbayes.formats.models import parse_forest
from mptbayes.formats.rtmpt import parse_constants, strip_directives
from mptbayes.trees.equations import as_text
from mptbayes.trees.forest import Forest
from mptbayes.trees.restrictions import Rule, restrict
from mptbayes.trees.timing import refuse_rewritten, with_process_times

_WHERE = "with_process_times"


def add_process_times(
    forest: Forest, description: Description, responses: Mapping[str, object]
) -> Forest:
    """In rtmpt, a process with a constant probability keeps its times, unless suppressed."""
    refuse_rewritten(forest, _WHERE)
    if constants := parse_constants(description.rtmpt_text, _WHERE):
        forest = _release_constants(forest, description.rtmpt_text, constants)
    aliases = dict(forest.restricted)
    suppressed = [
        Rule(f"tau_{process}_{outcome} = 0", "suppress_process")
        for name, outcome in description.suppressed_times
        if isinstance(process := aliases.get(name, name), str)
    ]
    return restrict(with_process_times(forest, responses), [*constants, *suppressed])


def _release_constants(forest: Forest, text: str, constants: list[Rule]) -> Forest:
    """Return the model with all its restrictions except `constants`."""
    constant_names = {name for rule in constants for name in rule.names}
    rules = [
        Rule(f"{as_text(target)} = {name}", _WHERE)
        for name, target in forest.restricted
        if name not in constant_names
    ]
    try:
        released = restrict(parse_forest(strip_directives(text), _WHERE), rules)
        restored = restrict(released, constants)
        if (restored.branches, restored.definitions) == (forest.branches, forest.definitions):
            return released
    except MPTError:
        pass
    raise MPTError(
        "The model's file has a const_prob: line. Call with_process_times directly after reading"
        " it, and rename, define or restrict afterwards."
    )
