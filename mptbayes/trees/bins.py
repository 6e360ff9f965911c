"""Split each category into bins of response time (Heck & Erdfelder, 2016)."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from mptbayes import limits
from mptbayes.errors import MPTError, listing, quote, unknown
from mptbayes.trees.equations import Factor, Product, is_name, parse_equation
from mptbayes.trees.forest import Binning, Branch, Forest, parameters_of, with_definitions
from mptbayes.trees.timing import refuse_rewritten

_WHERE = "bin_times"


def bin_labels(bins: int) -> list[str]:
    return ["fast", "slow"] if bins == 2 else [f"bin{k + 1}" for k in range(bins)]


def bin_factors(name: str, bins: int) -> list[tuple[Factor, ...]]:
    """Each bin's probability. Halving the bins, and then each half, gives them like priors."""

    def halves(first: int, end: int) -> list[tuple[Factor, ...]]:
        if end - first == 1:
            return [()]
        middle = (first + end) // 2
        parameter = f"fast_{name}" if bins == 2 else f"fast{middle}_{name}"
        faster = [(Factor(parameter), *own) for own in halves(first, middle)]
        return faster + [(Factor(parameter, True), *own) for own in halves(middle, end)]

    return halves(0, bins)


def cumulative(name: str, bins: int) -> list[str]:
    """As formulas: the probability to be below each bound between bins."""
    paths = bin_factors(name, bins)

    def below(path: tuple[Factor, ...]) -> str:
        """All that branches off towards the faster side of this bin's path."""
        turns = (k for k, factor in enumerate(path) if factor.complement)
        return " + ".join(str(Product(1.0, (*path[:k], Factor(path[k].parameter)))) for k in turns)

    return list(map(below, paths[1:]))


def _selects(forest: Forest, text: str, branch: Branch) -> bool:
    """`text` is a category or tree, factors of a branch, or both with a colon between them."""
    place, colon, equation = (part.strip() for part in text.rpartition(":"))
    if (
        not colon
        and equation not in forest.parameters
        and equation in (*forest.categories, *forest.trees)
    ):
        place, equation = equation, "1"
    if place and place not in (*forest.categories, *forest.trees):
        raise unknown("category", place, forest.categories, _WHERE)
    renamed = {name: to for name, to in forest.restricted if isinstance(to, str)}
    product, *others = parse_equation(equation, _WHERE)
    if others:
        raise MPTError(f"{_WHERE}: {quote(text)} is a sum. List its branches one by one.")
    factors = Counter(Factor(renamed.get(name, name), failed) for name, failed in product.factors)
    own = forest.category_of[branch[:2]] if place in forest.categories else branch.tree
    return place in ("", own) and factors <= Counter(branch.product.factors)


def _distribution(forest: Forest, branch: Branch, selectors: Mapping[str, Sequence[str]]) -> str:
    found = [n for n, own in selectors.items() if any(_selects(forest, t, branch) for t in own)]
    if len(found) != 1:
        words = f"{forest.category_of[branch[:2]]}: {branch.product}"
        raise MPTError(
            f"{_WHERE}: the branch {quote(words)} is in"
            f" {listing(found) if found else 'no distribution'}, and needs exactly one. Write a"
            " branch like that, or give only its category or some of its factors."
        )
    return found[0]


def with_bins(
    forest: Forest, selectors: Mapping[str, Sequence[str]], bins: int, common_bounds: bool = False
) -> Forest:
    """`selectors` are by distribution. Each category's bins follow each other."""
    refuse_rewritten(forest, _WHERE)
    limits.enforce(len(forest.categories) * bins, limits.CATEGORIES, "categories", _WHERE)
    limits.enforce(len(forest.branches) * bins, limits.BRANCHES, "branches", _WHERE)
    factors = {name: bin_factors(name, bins) for name in selectors}
    for name, own in selectors.items():
        used = {factor.parameter for path in factors[name] for factor in path}
        if not all(map(is_name, used)) or used & {*forest.reported, *dict(forest.restricted)}:
            raise MPTError(
                f"{_WHERE}: {listing(used)} cannot be new parameters. Rename {quote(name)}."
            )
        for text in own:
            if not any(_selects(forest, text, branch) for branch in forest.branches):
                raise MPTError(
                    f"{_WHERE}: {quote(text)} is in no branch. Print the model to see them."
                )
    branches = []
    for branch in forest.branches:
        weight, written = branch.product
        paths = factors[_distribution(forest, branch, selectors) if weight else next(iter(factors))]
        branches += [
            Branch(
                branch.tree,
                f"{forest.category_of[branch[:2]]}_{label}",
                Product(weight, written + path),
            )
            for label, path in zip(bin_labels(bins), paths, strict=True)
        ]
    binning = Binning(bins, common_bounds, ()).with_factors(
        factor.parameter for paths in factors.values() for path in paths for factor in path
    )
    binned = with_definitions(
        replace(forest, branches=tuple(branches), binning=binning), forest.definitions
    )
    limits.enforce(len(binned.parameters), limits.PARAMETERS, "parameters", _WHERE)
    return binned


def infer_binning(forest: Forest) -> Binning | None:
    """Recognise a model of `with_bins` by its names, for files that did not store `binning`.

    Their bounds were always by participant. A bin parameter that was renamed is not recognised.
    """
    suffixes = [label.rpartition("_")[2] for _, label in forest.cells]
    bin_count = len(set(suffixes))
    if bin_count < 2 or suffixes != bin_labels(bin_count) * (len(suffixes) // bin_count):
        return None
    is_bin_parameter = re.compile("fast_" if bin_count == 2 else r"fast\d+_").match
    factors = set(filter(is_bin_parameter, parameters_of(forest.branches)))
    factors |= {
        to for name, to in forest.restricted if is_bin_parameter(name) and to in forest.reported
    }
    for name, products, _ in forest.bounded:
        if is_bin_parameter(name):
            factors |= {factor.parameter for part in products for factor in part.factors}
    return Binning(bin_count, False, ()).with_factors(map(str, factors)) if factors else None
