"""Choose the reader for a model, and read restriction files."""

import re
from collections.abc import Sequence
from functools import partial

from mptbayes import limits
from mptbayes.errors import MPTError, listing
from mptbayes.formats import gpt
from mptbayes.formats.descriptions import Description, described
from mptbayes.formats.easy import parse_easy
from mptbayes.formats.eqn import parse_eqn
from mptbayes.formats.files import FilePath, as_path, numbered_lines, read_text, without_comment
from mptbayes.formats.mptspec import CALL, NAMED, parse_mptspec
from mptbayes.formats.multitree import project_model
from mptbayes.formats.rtmpt import parse_constants, strip_directives
from mptbayes.trees.distributions import FAMILIES
from mptbayes.trees.forest import Forest
from mptbayes.trees.restrictions import Rule, restrict

# Two labels side by side, which no equation has.
_LABELLED = re.compile(r'[^\s;,*+(]+[\s;,]+["\w.][^\s;,*+(]*[\s;,]+["\w.(]')


def read_forest(
    path: FilePath,
    rules: Sequence[Rule] = (),
    latent: str | None = None,
    saved_constraints: bool = True,
) -> tuple[Forest, Description]:
    suffix = as_path(path).suffix.lower()
    if suffix == ".mpt" and latent is None:
        return project_model(path, rules, saved_constraints), Description()
    if not saved_constraints:
        raise MPTError(f"{path} is not a multiTree project (.mpt). Leave saved_constraints= out.")
    text = read_text(path, limits.MODEL_BYTES)
    forest = parse_forest(text, str(path), rules, latent, suffix == ".eqn")
    return forest, described(text, forest, str(path))


def parse_forest(
    text: str,
    source: str,
    rules: Sequence[Rule] = (),
    latent: str | None = None,
    is_eqn: bool = False,
) -> Forest:
    if not isinstance(text, str):
        raise MPTError(f"Expected the model's equations as text, not {type(text).__name__}.")
    limits.enforce(len(text), limits.MODEL_BYTES, "characters", source)
    if latent is not None:
        return gpt.parse_gpt(text, source, latent, rules)
    text, rules = strip_directives(text), [*parse_constants(text, source), *rules]
    lines = [content for _, line in numbered_lines(text) if (content := without_comment(line))]
    if lines and gpt.LINE.match(lines[-1][:500]):
        raise MPTError(
            f"{source} gives each branch a distribution, as for gpt. Name its family with latent=,"
            f" one of {listing(FAMILIES)}."
        )
    if is_eqn:
        return parse_eqn(text, source, partial(restrict, rules=rules))
    labelled = [line for line in lines if _LABELLED.match(line[:500])]
    # An EQN file's title may be "N = 40", but its branches have no equals sign.
    named = lines and NAMED.match(lines[0]) and all("=" in line for line in labelled)
    if named or any(map(CALL.search, lines)):
        return parse_mptspec(text, source, rules)
    parse = parse_eqn if 3 * len(labelled) >= len(lines) else parse_easy
    return parse(text, source, partial(restrict, rules=rules))


def read_rules(path: FilePath) -> list[Rule]:
    return parse_rules(read_text(path, limits.MODEL_BYTES), str(path))


def parse_rules(text: str, source: str | None = None) -> list[Rule]:
    """One rule to a line, or several between semicolons; quotes as in an R list are dropped."""
    rules = []
    for number, line in numbered_lines(text):
        where = f"{source}, line {number}" if source else "restrict"
        for part in re.split(r";|,(?![0-9])", re.sub("[\"']", "", without_comment(line))):
            if part.strip():
                rules.append(Rule(part.strip(), where))
    return rules
