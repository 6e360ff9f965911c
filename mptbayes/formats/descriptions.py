"""What the comments of a model file say about it, in lines such as `# g: guess "old"`."""

import re
from typing import NamedTuple

from mptbayes.formats import rtmpt
from mptbayes.formats.files import numbered_lines, without_comment
from mptbayes.trees.forest import Forest

_ENTRY = re.compile(r"\s*#\s*([^:#]{1,300}):\s+(\S.*)")
_CONTINUED = re.compile(r"\s*#\s{3,}(\S.*)")
_LONGEST = 500


class Description(NamedTuple):
    """`meanings` are by parameter or category. `restrictions` are offered, and never applied.

    `responses` are by category, for motor times, and `suppressed_times` are (process, outcome).
    `rtmpt_text` is a file with constant probabilities, whose processes keep their times.
    `irregular_order` says why the order of the categories is unsafe for reading by position.
    """

    title: str = ""
    source: str = ""
    restrictions: str = ""
    meanings: tuple[tuple[str, str], ...] = ()
    responses: tuple[tuple[str, str], ...] = ()
    suppressed_times: tuple[tuple[str, str], ...] = ()
    rtmpt_text: str = ""
    irregular_order: str = ""


def entries(text: str) -> dict[str, str]:
    """An entry goes on in the next comments that are indented by three spaces."""
    found, key = dict[str, str](), ""
    for _, line in numbered_lines(text):
        if key and (more := _CONTINUED.match(line)):
            found[key] = f"{found[key]} {more[1].strip()}"[:_LONGEST]
        elif entry := _ENTRY.match(line):
            found[key := entry[1].strip()] = entry[2].strip()[:_LONGEST]
        else:
            key = ""
    return found


def described(text: str, forest: Forest, file_name: str) -> Description:
    """Comments about anything that the model lacks stay mere comments."""
    found, known = entries(text), {*forest.reported, *dict(forest.restricted), *forest.categories}
    meanings = {
        name: words
        for key, words in found.items()
        if known >= set(names := re.split(r"\s*,\s*", key))
        for name in names
    }
    headers = {key.casefold(): words for key, words in found.items() if key not in known}
    title, source, restrictions = (headers.get(key, "") for key in Description._fields[:3])
    code = "\n".join(without_comment(line) for _, line in numbered_lines(text))
    return Description(
        title,
        source,
        restrictions,
        tuple(meanings.items()),
        rtmpt.responses_in(text, forest, file_name),
        rtmpt.parse_suppressed_times(text, forest, file_name),
        code if rtmpt.parse_constants(text, file_name) else "",
        headers.get("irregular order", ""),
    )
