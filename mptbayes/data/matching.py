"""Find a model's categories among the names in a table."""

import re
from collections.abc import Sequence
from functools import cached_property

from mptbayes.data.header_evidence import match_header
from mptbayes.errors import MPTError, listing, nearest, quote
from mptbayes.formats.eqn import sorted_categories
from mptbayes.formats.table import Table, distinct_labels, is_number
from mptbayes.trees.copying import format_level
from mptbayes.trees.forest import Forest

ROW_PER_TREE = (
    "For a row per participant and tree, use read_trials with the tree's column as stimulus=, and"
    " count=['yes', 'no'] for response columns, or count={'yes': 'successes'} with total=."
)


class UnmatchedError(MPTError):
    """A table does not name the model's categories. `matched` is the share that it does name."""

    def __init__(self, message: str, matched: float = 0) -> None:
        super().__init__(message)
        self.matched = matched


def _as_r_name(name: str) -> str:
    """What R's read.csv makes of a column name."""
    return re.sub(r"[^\w.]", ".", name if re.match(r"[^\W\d_]|\.(?!\d)", name) else f"X{name}")


class CategoryNames:
    """The spellings of each category, from the most to the least literal."""

    def __init__(self, forest: Forest) -> None:
        self.forest = forest

    @cached_property
    def _levels(self) -> list[dict[str, set[int]]]:
        levels: list[dict[str, set[int]]] = [{}, {}, {}]
        for index, (tree, label) in enumerate(self.forest.cells):
            name = self.forest.categories[index]
            variants = [name, *(f"{tree}{mark}{label}" for mark in "_.: ")]
            # A label may repeat its tree, as old.yes does.
            if label[: len(tree) + 1] in (f"{tree}.", f"{tree}_"):
                marks = [f"{tree}{mark}" for mark in "_.: "] + [""] * (len(self.forest.trees) == 1)
                variants += [
                    mark + label[len(tree) + 1 :] for mark in marks if label[len(tree) + 1 :]
                ]
            variants += [_as_r_name(variant) for variant in variants] + [f"{name}."]
            for level, spellings in zip(
                levels, ([name], variants, map(str.casefold, variants)), strict=True
            ):
                for spelling in spellings:
                    level.setdefault(spelling, set()).add(index)
        return levels

    def look_up(self, text: str) -> tuple[int, int] | None:
        """(how loosely, which category) a name matches, if it can mean only one."""
        for looseness, (level, key) in enumerate(
            zip(self._levels, (text, text, text.casefold()), strict=True)
        ):
            if key in level:
                return (looseness, next(iter(level[key]))) if len(level[key]) == 1 else None
        if self._has_free_text_levels and (name := format_level(text)) != text:
            return self.look_up(name)
        return None

    @cached_property
    def _has_free_text_levels(self) -> bool:
        """Whether a table may write `pre-test_hit` for the category `pre_test_hit`."""
        factors = self.forest.conditions.factors
        return any(format_level(level) != level for _, levels in factors for level in levels)

    def knows(self, text: str) -> bool:
        return self.look_up(text) is not None

    def columns_in(self, table: Table, reserved: Sequence[int]) -> list[int]:
        """The column of each category."""
        candidates: list[list[tuple[int, int]]] = [[] for _ in self.forest.categories]
        for column, name in enumerate(table.names):
            if column not in reserved and (found := self.look_up(name)):
                candidates[found[1]].append((found[0], column))
        columns, missing = [], []
        for category, found_in in zip(self.forest.categories, candidates, strict=True):
            best = [column for looseness, column in found_in if looseness == min(found_in)[0]]
            # pandas and R rename the second of two equal headers to name.1.
            copies = [
                column
                for column, name in enumerate(table.names)
                if name == f"{category}.1" and not self.knows(name)
            ]
            if best and len(best + copies) > 1:
                raise table.repeated(category, best + copies)
            columns += best
            if not best:
                missing.append(category)
        if not columns and (matrix_columns := self._find_matrix_columns(table, reserved)):
            return matrix_columns
        if missing:
            message = _missing_categories(table, missing, columns, self.forest)
            raise UnmatchedError(message, len(columns) / len(candidates))
        return columns

    def _find_matrix_columns(self, table: Table, reserved: Sequence[int]) -> list[int]:
        """Return the columns of the only R matrix that names all categories, such as `k.hit`."""
        names = ["" if column in reserved else name for column, name in enumerate(table.names)]
        matches = match_header(names, self.forest)
        complete = [m for m in matches if len(m.categories) == len(self.forest.categories)]
        if len(complete) != 1 or not complete[0].prefix.endswith("."):
            return []
        return sorted(complete[0].categories, key=complete[0].categories.__getitem__)


def suggest_columns(table: Table, forest: Forest) -> list[str] | None:
    """Return a value for `columns=` if the header resembles each category exactly once."""
    matches = match_header(table.names, forest)
    complete = [m.categories for m in matches if len(m.categories) == len(forest.categories)]
    if len(complete) != 1:
        return None
    return [
        forest.categories[complete[0][column]]
        if column in complete[0]
        else name or f"column_{column + 1}"
        for column, name in enumerate(table.names)
    ]


def _missing_categories(table: Table, missing: list[str], used: list[int], forest: Forest) -> str:
    order = sorted_categories(forest)
    by_position = (
        f"If the counts stand in the order {listing(order)}, as MPTinR assumes, pass "
        "columns='sorted'"
    )
    if order != list(forest.categories):
        by_position += f"; for {listing(forest.categories)}, columns='model'"
    by_position += ". For any other order, name each column with columns=[...]."
    named = [name for name in table.names if name]
    if not named:
        return f"{table.source} has no names for its columns. {by_position}"
    if 2 * sum(map(is_number, named)) > len(named):
        return (
            f"{table.source} has no header that names all the model's categories (it lacks "
            f"{listing(missing, 4)}): its first row is {listing(named, 8)}. {by_position}"
        )
    spare = [name for column, name in enumerate(table.names) if column not in used and name]
    hints = [
        f"{quote(name)} (is it {quote(guess)}?)" if (guess := nearest(name, spare)) else quote(name)
        for name in missing[:12]
    ]
    rest = f" and {len(missing) - 12} more" if len(missing) > 12 else ""
    trees = set(forest.trees)
    if (
        len(trees) > 1
        and not any(map(is_number, trees))
        and any(
            cells.dtype.kind == "O" and trees <= set(distinct_labels(cells)[1])
            for cells in table.columns
        )
        and not used
    ):
        return (
            f"{table.source}: no column for the model's {listing(missing, 12)}. {ROW_PER_TREE} For"
            " a row per trial, use read_trials with stimulus= and response=."
        )
    if suggested := suggest_columns(table, forest):
        return (
            f"{table.source}: no column is named {listing(missing, 12)}, but the header"
            f" {listing(table.names)} resembles the categories. If it means them, pass"
            f" columns=[{listing(suggested, len(suggested))}]."
        )
    remedy = (
        by_position
        if 2 * len(used) <= len(missing) <= len(spare)
        else "Correct the name in the table or the model, or add a column of zeros for a response "
        "that nobody gave."
    )
    return (
        f"{table.source}: no column for the model's {', '.join(hints)}{rest}. Unused columns: "
        f"{listing(spare)}. {remedy} For a table with a row per trial, use read_trials."
        + " For a row per condition, pass within=."
        * any(f"_{name}" in missing[0] for name in spare)
    )
