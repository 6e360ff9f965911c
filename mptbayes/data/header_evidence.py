"""Infer categories from column names that are no exact spelling of them."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from mptbayes.trees.forest import Forest

_WORD = re.compile(r"[^\W_]+")


class HeaderMatch(NamedTuple):
    """`categories` maps column indices to category indices. The names start with `prefix`."""

    prefix: str
    categories: dict[int, int]


def match_header(names: Sequence[str], forest: Forest) -> list[HeaderMatch]:
    """Return the matches of two or more categories under a common prefix, the largest first.

    Case, punctuation and plurals are ignored, and initials count: `k.b.a` is `BA`, and
    `n_false_alarms` is `fa`. Numeric labels are never matched.
    """
    indices: dict[str, set[int]] = defaultdict(set)
    for index, (name, cell) in enumerate(zip(forest.categories, forest.cells, strict=True)):
        for spelling in (name, "_".join(cell)):
            if not (key := "".join(_split_words(spelling))).isdigit():
                indices[key].add(index)
    by_prefix: dict[str, dict[int, int]] = defaultdict(dict)
    for column, name in enumerate(names):
        for word in list(_WORD.finditer(name))[:4]:
            words = _split_words(name[word.start() :])
            key = "".join(words)
            initials = "".join(text[0] for text in words) if len(words) > 1 else key
            keys = (key, key.removesuffix("s"), key.removesuffix("es"), initials)
            if len(found := next((indices[k] for k in keys if k in indices), set())) == 1:
                by_prefix[name[: word.start()]][column] = min(found)
    matches = []
    for prefix, categories in by_prefix.items():
        uses = Counter(categories.values())
        unique = {column: index for column, index in categories.items() if uses[index] == 1}
        if len(unique) > 1:
            matches.append(HeaderMatch(prefix, unique))
    return sorted(matches, key=lambda match: -len(match.categories))


def match_trees(names: Sequence[str], forest: Forest) -> list[str] | None:
    """Return each name's tree, if the names are those of the trees with a suffix, as `old_1` is."""
    trees = {tree.casefold(): tree for tree in forest.trees if not tree.isdigit()}
    words = [_split_words(name) for name in names]
    found = [trees.get(parts[0], "") if len(parts) > 1 else "" for parts in words]
    return found if Counter(found) == Counter(tree for tree, _ in forest.cells) else None


def _split_words(name: str) -> list[str]:
    return _WORD.findall(name.casefold())
