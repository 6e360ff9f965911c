"""The model files of the R package gpt: tree; category; branch; the distribution's arguments."""

import re
from collections.abc import Sequence

from mptbayes.errors import MPTError, quote, unknown
from mptbayes.expressions import names_in
from mptbayes.formats.files import numbered_lines, without_comment
from mptbayes.trees.distributions import FAMILIES, Call, as_call
from mptbayes.trees.equations import is_name, parse_equation
from mptbayes.trees.forest import Branch, Forest
from mptbayes.trees.planting import plant
from mptbayes.trees.restrictions import Rule, restrict
from mptbayes.trees.timing import with_distributions

# Four columns, of which the last lists names.
LINE = re.compile(r"(?:[^;]+;){3}[^;,]*[^\W\d][^;]*,[^;]+")
_TITLE = re.compile(r"[^;*(]*[;\s]*$|\s*tree\s*;\s*cat\w*\s*;\s*(branch|eq|mpt)", re.IGNORECASE)


def parse_gpt(text: str, source: str, latent: str, rules: Sequence[Rule]) -> Forest:
    if not isinstance(latent, str) or latent.casefold() not in FAMILIES:
        raise unknown("distribution", latent, FAMILIES, "latent")
    lines, calls = list[tuple[int, Branch]](), []
    for number, line in numbered_lines(text):
        where, content = f"{source}, line {number}", without_comment(line).replace('"', "")
        fields = [field.strip() for field in content.strip(" \t;").split(";")]
        if not any(fields) or (not lines and _TITLE.match(content)):
            continue
        if len(fields) != 4 or not all(fields) or len(f"{fields[0]} {fields[1]}".split()) != 2:
            more = " A model can have one outcome." * (len(fields) > 4)
            raise MPTError(
                f"{where}: expected a tree, a category, an equation and the distribution's"
                f" arguments between semicolons, as in 'old; hit; d; mu, sigma, tau'.{more}"
            )
        call = _call(latent.casefold(), fields[3], where)
        for product in parse_equation(fields[2], where):
            lines.append((number, Branch(fields[0], fields[1], product)))
            calls.append(call)
    return plant(lines, source, lambda f: restrict(with_distributions(f, calls, source), rules))


def _call(name: str, arguments: str, where: str) -> Call:
    expected = [argument.name for argument in FAMILIES[name].arguments]
    try:
        call = as_call(f"{name}({arguments})")
        names = [own for text in (call.arguments if call else ()) for own in names_in(text)]
    except MPTError:
        call, names = None, []
    if not call or len(call.arguments) != len(expected) or not all(map(is_name, names)):
        raise MPTError(
            f"{where}: {name} takes {len(expected)} arguments ({', '.join(expected)}), each a name,"
            f" a number or arithmetic, and not {quote(arguments)}."
        )
    return call
