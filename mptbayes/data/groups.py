"""Split a sample into groups, and refuse those from which the model cannot be estimated."""

import itertools
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from mptbayes.data.sample import GroupColumns, Sample
from mptbayes.errors import MPTError, listing, quote, unknown
from mptbayes.formats.table import label
from mptbayes.trees.copying import across_groups
from mptbayes.trees.identifiability import identifiability

type Groups = dict[str | None, NDArray[np.intp]]

_MOST_GROUPS_TO_PAIR = 6


def in_group(name: str | None) -> str:
    return "" if name is None else f" in group {quote(name)}"


def pooled_counts(sample: Sample, groups: Groups) -> NDArray[np.int64]:
    return np.array(
        [sample.by_participant.counts[people].sum(axis=0) for people in groups.values()]
    )


def checked_groups(
    sample: Sample, column: GroupColumns, shared: Sequence[str], allow_unidentified: bool
) -> Groups:
    """`shared` parameters are equal across groups, so one group's trees can identify another's."""
    forest, groups = sample.forest, sample.groups(column)
    used = forest.tree_totals(pooled_counts(sample, groups)) > 0
    if allow_unidentified:
        return groups
    cases = [(in_group(name), forest, trees) for name, trees in zip(groups, used, strict=True)]
    if shared:
        cases = [("", across_groups(forest, len(groups), shared), used.ravel())]
    for where, model, trees in cases:
        if not (verdict := identifiability(model, trees)).identified:
            empty = list(itertools.compress(model.trees, ~trees))
            cause = f" There are no trials in the tree {listing(empty)}." if empty else ""
            raise MPTError(
                f"The model cannot be fitted{where}.{cause} {verdict} Restrict the model, or pass "
                "allow_unidentified=True to rely on priors or predictors."
            )
    return groups


def group_name(groups: Groups, name: object) -> str:
    if None in groups:
        raise MPTError("This fit has no groups. Pass group= to the estimator.")
    text = ", ".join(map(label, name)) if isinstance(name, list | tuple) else label(name)
    if text not in groups:
        raise unknown("group", text, groups)
    return text


def group_or_only(groups: Groups, name: object) -> str | None:
    """As `group_name`, but a fit without groups needs no name."""
    return None if name is None and None in groups else group_name(groups, name)


def pairs_to_show(groups: Groups) -> list[tuple[str | None, str | None]]:
    """The pairs whose differences are shown unasked: all, or none if there are too many."""
    return list(itertools.combinations(groups, 2)) if len(groups) <= _MOST_GROUPS_TO_PAIR else []


def two_groups(groups: Groups, first: object, second: object) -> tuple[str, str]:
    names = group_name(groups, first), group_name(groups, second)
    if names[0] == names[1]:
        raise MPTError(f"Name two different groups, not {quote(first)} twice.")
    return names
