"""Copy a model's trees, for within-participant conditions or for groups."""

import itertools
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from mptbayes import limits
from mptbayes.errors import MPTError, listing, quote, unknown
from mptbayes.expressions import parsed
from mptbayes.trees.definitions import Node
from mptbayes.trees.equations import is_name, outcomes_in
from mptbayes.trees.forest import (
    Bounded,
    Branch,
    Conditions,
    Copy,
    Forest,
    Order,
    Side,
    parameters_of,
)
from mptbayes.trees.planting import plant
from mptbayes.trees.rewriting import refuse_clashes, renamed_orders, rewrite, sums, with_own_ratios

# The factor of a plain list of labels.
UNNAMED = "condition"

type Factors = Mapping[str, Sequence[str]]

_SIGN_NAMES = {"-": "minus", "−": "minus", "+": "plus", "<": "lt", ">": "gt", "%": "pct"}


def format_level(level: str) -> str:
    """Return a level as a part of names: "high load" is `high_load`, and "-1" is `minus1`."""
    if is_name(f"x{level}"):
        return level
    unhyphenated = re.sub(r"(?<=[^\W_])-(?=[^\W_])", "_", level)
    spelled = unhyphenated.translate(str.maketrans(_SIGN_NAMES))
    return re.sub(r"[^\w.]+", "_", spelled).strip("_")


def for_conditions(
    forest: Forest, factors: Factors, shared: Mapping[str, Iterable[str]], trees: Sequence[str] = ()
) -> Forest:
    """A copy for each combination of levels, which trees and categories get in front, and
    parameters at the end. `shared` is by factor, and `trees` stay as they are.
    """
    _check(forest, factors, trees)
    kept = {factor: _free(forest, shared.get(factor, ())) for factor in factors}
    uncopied = [branch for branch in forest.branches if branch.tree in trees]
    if (
        set(forest.parameters)
        == (in_trees := set(parameters_of(uncopied, forest.definitions)))
        != set.intersection(*kept.values())
    ):
        raise MPTError(
            f"for_conditions: every parameter occurs in {listing(trees)}, so none could differ"
            " between conditions. Copy the model before you equate those of different trees."
        )
    kept = {factor: names | in_trees for factor, names in kept.items()}
    for names in kept.values():
        names.update(name for name, free in forest.alone.items() if free in names)
        for remainder in forest.unordered.remainders if forest.unordered else ():
            if len({one in names for one in outcomes_in(remainder) if isinstance(one, str)}) > 1:
                raise MPTError(f"for_conditions: share all outcomes beside {remainder}, or none.")
    if any(names.intersection(forest.ratios) for names in kept.values()):
        forest = with_own_ratios(forest)
    for bounded in forest.bounded if trees else ():
        for names in kept.values():
            if all(f.parameter in names for part in bounded.value for f in part.factors):
                names.add(bounded.name)
    return _copied(forest, factors, kept, tuple(trees))


def _check(forest: Forest, factors: Factors, trees: Sequence[str]) -> None:
    for factor, labels in factors.items() or [(UNNAMED, ())]:
        names = [format_level(text) for text in labels]
        if not labels or len(set(names)) < len(names) or not all(names):
            raise MPTError(
                "for_conditions needs distinct labels that differ in a letter, a digit or a sign,"
                f" not {listing(labels)}."
            )
        if factor in dict(forest.conditions.factors):
            raise MPTError(f"for_conditions: the model has the factor {quote(factor)} already.")
    for tree in set(trees) - set(forest.trees):
        raise unknown("tree", tree, forest.trees, "shared_trees")
    if set(trees) == set(forest.trees):
        raise MPTError("for_conditions: shared_trees leaves no tree to copy.")
    copy_count = math.prod(map(len, factors.values()))
    for what, parts, limit in (
        ("categories", forest.cells, limits.CATEGORIES),
        ("branches", forest.branches, limits.BRANCHES),
    ):
        size = copy_count * sum(part[0] not in trees for part in parts)
        limits.enforce(size, limit, what, "for_conditions", "Use fewer levels, or use formulas=.")


def _free(forest: Forest, names: Iterable[str]) -> set[str]:
    """The name of an earlier original stands for its copies."""
    return {
        forest.resolve(forest.alone.get(own, own), "shared")
        for name in names
        for own in [copy.name for copy in forest.conditions.of(name)] or [name]
    }


def _copied(
    forest: Forest, factors: Factors, kept: Mapping[str, set[str]], trees: tuple[str, ...]
) -> Forest:
    targets = dict(zip(forest.reported, forest.reported, strict=True)) | dict(forest.restricted)
    earlier = {copy.name: copy for copy in forest.conditions.copies}
    branches: list[Branch] = []
    orders, restricted, bounded = dict[Order, None](), dict[str, Side](), dict[str, Bounded]()
    copies, names, nodes, links = {}, {}, dict[str, Node](), dict[str, str]()
    bin_factors: list[str] = []
    for cell in itertools.product(*factors.values()):
        own, prefix = {}, "_".join(map(format_level, cell))
        for name, target in targets.items():
            levels = tuple(
                (factor, level)
                for factor, level in zip(factors, cell, strict=True)
                if isinstance(target, str) and target not in kept[factor]
            )
            own[name] = "_".join([name, *(format_level(level) for _, level in levels)])
            names[name, levels] = own[name]
            if (source := earlier.get(name, Copy(name, name, ()))).levels + levels:
                copies[own[name]] = Copy(own[name], source.original, source.levels + levels)
        links |= {own[name]: kind for name, kind in forest.definitions.links if name in own}
        renamed = {name: own[name] for name in forest.reported}
        for node in forest.definitions.nodes:
            copied = any(own.get(name, name) != name for name in parsed(node.text)[1])
            renamed[node.name] = f"{node.name}_{prefix}" if copied else node.name
        restricted |= {own[name]: own.get(str(to), to) for name, to in forest.restricted}
        orders |= dict.fromkeys(renamed_orders(forest.orders, own))
        copy = rewrite(forest, {old: sums(new) for old, new in renamed.items()})
        bin_factors += copy.binning.factors if copy.binning else ()
        nodes |= {node.name: node for node in copy.definitions.nodes}
        branches += [
            Branch(f"{prefix}_{b.tree}", f"{prefix}_{forest.category_of[b[:2]]}", b.product)
            for b in copy.branches
            if b.tree not in trees
        ]
        bounded |= {own[old.name]: old._replace(name=own[old.name]) for old in copy.bounded}
    refuse_clashes(list(names.values()), "for_conditions")
    branches += [
        b._replace(label=forest.category_of[b[:2]]) for b in forest.branches if b.tree in trees
    ]
    added = tuple((factor, tuple(levels)) for factor, levels in factors.items())
    definitions = forest.definitions._replace(nodes=(*nodes.values(),), links=(*links.items(),))
    return replace(
        plant(enumerate(branches, start=1), "for_conditions", None, definitions),
        restricted=tuple(restricted.items()),
        bounded=tuple(bounded.values()),
        orders=tuple(orders),
        unordered=forest.unordered and _copied(forest.unordered, factors, kept, trees),
        conditions=Conditions(forest.conditions.factors + added, tuple(copies.values()), trees),
        binning=forest.binning and forest.binning.with_factors(bin_factors),
        outcome_bounds=forest.outcome_bounds,
    )


def across_groups(forest: Forest, n_groups: int, shared: Iterable[str]) -> Forest:
    """One model for several groups, in which the second group's `d` is `d_group2`."""
    if set(shared := list(shared)) & set(forest.alone.values()):
        forest = with_own_ratios(forest)
    labels = [f"group{k + 1}" for k in range(n_groups)]
    return for_conditions(replace(forest, conditions=Conditions()), {"": labels}, {"": shared})
