"""`Model`, and the ways to read one."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from mptbayes.data.identity import Names, as_names
from mptbayes.display import Described, wrapped
from mptbayes.errors import MPTError, counted, listing, quote, unknown
from mptbayes.formats.descriptions import Description, described
from mptbayes.formats.eqn_writing import Program, write_eqn
from mptbayes.formats.files import FilePath, write_text
from mptbayes.formats.models import parse_forest, parse_rules, read_forest, read_rules
from mptbayes.formats.rtmpt_times import add_process_times
from mptbayes.progress import lasting, waiting
from mptbayes.trees import copying, invariance, nodes, rewriting
from mptbayes.trees.forest import Forest
from mptbayes.trees.identifiability import Identifiability, identifiability
from mptbayes.trees.outcomes import free_values
from mptbayes.trees.program import probabilities
from mptbayes.trees.restrictions import Rule, restrict

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

type Rules = FilePath | Iterable[FilePath]
type Columns = Mapping[str, Sequence[float]]


@dataclass(frozen=True, repr=False)
class Model(Described):
    """A multinomial processing tree model. Make one with `read_model` or `parse_model`.

    Example:
    >>> model = mpt.builtin_model("2ht").restrict("Do = Dn")
    >>> model.probabilities({"Do": 0.6, "g": 0.4})
    """

    forest: Forest
    description: Description = field(default=Description(), compare=False)

    @property
    def parameters(self) -> tuple[str, ...]:
        """The free parameters, in order of first appearance."""
        return self.forest.parameters

    @property
    def trees(self) -> tuple[str, ...]:
        """The trees' names."""
        return self.forest.trees

    @property
    def categories(self) -> tuple[str, ...]:
        """The categories, tree by tree. A label that several trees use is named tree_label."""
        return self.forest.categories

    @property
    def meanings(self) -> dict[str, str]:
        """What the parameters and then the categories mean, as far as the model's file says."""
        forest, known = self.forest, dict(self.description.meanings)
        for name, original, levels in forest.conditions.copies:
            if original in known:
                known.setdefault(name, f"{known[original]} ({', '.join(dict(levels).values())})")
        for name, target in forest.restricted:
            if name in known and known[name] not in (own := known.get(str(target), "")):
                known[str(target)] = f"{own}; {known[name]}".removeprefix("; ")
        names = (*forest.named, *dict(forest.definitions.nodes), *forest.categories)
        return {name: known[name] for name in names if name in known}

    @property
    def usual_restrictions(self) -> list[str]:
        """Those that the model's file offers to identify it, for `restrict`."""
        return [rule.text for rule in parse_rules(self.description.restrictions)]

    def _changed(self, forest: Forest) -> Model:
        """The usual restrictions may no longer apply."""
        if forest == self.forest:
            return self
        return Model(forest, self.description._replace(restrictions=""))

    @lasting
    def restrict(self, *rules: Rules) -> "Model":
        """Apply rules such as "a = b = c", "g = 1/2", "c2 = s * c1" and "a < b", given singly, in
        lists or in files.

        Of equated parameters, the first one written is shown, and the others still select it.
        """
        return self._changed(restrict(self.forest, _rules(rules)))

    def rename(self, **names: str) -> "Model":
        """Rename parameters: `model.rename(old="new")`."""
        meanings = tuple((names.get(name, name), own) for name, own in self.description.meanings)
        times = tuple(
            (names.get(n, n), outcome) for n, outcome in self.description.suppressed_times
        )
        description = self.description._replace(meanings=meanings, suppressed_times=times)
        renamed = replace(self, description=description)
        return renamed._changed(rewriting.rename(self.forest, names))

    def define(
        self, *formulas: str, columns: Names = (), positive: Names = (), real: Names = ()
    ) -> Model:
        """Give a parameter's node the probability of a formula.

        For example `model.define("D = D0 * exp(-rate * lag)", columns="lag", positive="rate")`.
        New names are probabilities, unless they are `columns` of the data or listed as `positive`
        or `real`. The functions are exp, log, sqrt, abs, phi, probit, logit, min and max. A formula
        that can leave the range from 0 to 1 is refused.
        """
        if both := set(as_names(positive)) & set(as_names(real)):
            raise MPTError(f"define: list {listing(both)} as positive or as real, not as both.")
        links = dict.fromkeys(as_names(positive), "positive") | dict.fromkeys(
            as_names(real), "real"
        )
        texts = [text for one in formulas for text in as_names(one)]
        return self._changed(nodes.define(self.forest, texts, as_names(columns), links))

    def with_process_times(self, responses: Mapping[str, object] | None = None) -> Model:
        """The RT-MPT model (Klauer & Kellen, 2018), for data with response times.

        A process d takes an exponential time with the mean `tau_d_plus` if it succeeds, and
        `tau_d_minus` if it fails. To these comes a normal time for encoding and responding, with
        the mean `motor` and the SD `motor_sd`. `responses` gives each response its own mean, as in
        {"hit": "old", "fa": "old", "miss": "new", "cr": "new"}. A label that trees share stands for
        all its categories. An rtmpt file brings its own responses, constants and suppressed times.

        Processes that were equated before share their times, and one that was fixed has none.
        Afterwards, `restrict` ties or fixes single probabilities and times: "tau_d_minus = 0".
        """
        given = dict(self.description.responses) if responses is None else responses
        if not isinstance(given, Mapping):
            raise MPTError("responses must be a dictionary by category, as in {'hit': 'old'}.")
        named = {str(category): response for category, response in given.items()}
        cells = zip(self.categories, self.forest.cells, strict=True)
        shared = {name: text for name, (_, text) in cells if name != text and text in named}
        by_category = {name: named[text] for name, text in shared.items()} | {
            name: response for name, response in named.items() if name not in shared.values()
        }
        return self._changed(add_process_times(self.forest, self.description, by_category))

    @lasting
    def for_conditions(
        self,
        labels: Sequence[object] | Mapping[str, Sequence[object]],
        *,
        shared: Names | Mapping[str, Names] = (),
        shared_trees: Names = (),
    ) -> "Model":
        """Copy the trees for each within-subject condition.

        Under the label `high`, the category `hit` becomes `high_hit` and the parameter `d` becomes
        `d_high`, unless it is `shared`. In names, "high load" is `high_load` and -1 is `minus1`.
        A dictionary names the factor, or crosses several, as in
        {"depth": ["deep", "flat"], "load": ["high", "low"]}; `shared` may then be by factor too.
        `shared_trees`, such as that of the distractors, stay as they are, with their parameters.
        """
        taken = len(self.forest.conditions.factors)
        unnamed = f"{copying.UNNAMED}_{taken + 1}" if taken else copying.UNNAMED
        factors = {}
        for name, own in (labels if isinstance(labels, Mapping) else {unnamed: labels}).items():
            if isinstance(own, str) or not isinstance(own, Iterable):
                raise MPTError(f"for_conditions needs a list of labels, not {quote(own)}.")
            factors[str(name)] = [str(text) for text in own]
        by_factor = shared if isinstance(shared, Mapping) else dict.fromkeys(factors, shared)
        for name in by_factor.keys() - factors.keys():
            raise unknown("factor", name, factors, "shared")
        kept = {name: as_names(own) for name, own in by_factor.items()}
        return self._changed(
            copying.for_conditions(self.forest, factors, kept, as_names(shared_trees))
        )

    def probabilities(self, values: Mapping[str, float]) -> "pd.Series[float]":
        """Each category's probability, from a value for each free parameter and column."""
        import pandas as pd

        forest, theta = _at_point(self.forest, values)
        return pd.Series(
            probabilities(forest.program, theta),
            pd.Index(self.categories, name="category"),
            name="probability",
        )

    @lasting
    def identifiability(self, *, columns: Columns | None = None) -> Identifiability:
        """Whether the parameters are locally identified, and if not, which are confounded.

        A model whose formulas use `columns` needs their values, as in {"lag": [1, 2, 4]}.
        """
        return identifiability(nodes.at_values(self.forest, columns or {}))

    @lasting
    def aggregation_invariance(self) -> "AggregationInvariance":
        """Whether pooled estimates are population means, as far as the equations can tell."""
        extension = invariance.invariant_extension(self.forest)
        return AggregationInvariance(
            invariance.violations(self.forest),
            invariance.critical_pairs(self.forest),
            None if extension is None else Model(extension),
        )

    def to_eqn(self, path: FilePath | None = None, *, program: Program | None = None) -> str:
        """The restricted model as EQN text, which is also written to `path` if one is given.

        A model that "mptinr", "treebugs" and "multitree" would not all read alike, such as one
        with constants, needs the `program` that the file is for.
        """
        text = write_eqn(self.forest, program)
        if path is not None:
            write_text(path, text)
        return text

    @lasting
    def plot(self, values: Mapping[str, float] | None = None, *, ax: Any = None) -> "Figure":
        """The tree diagram.

        With `values`, it shows the probability of each step, and at its leaf that of each branch.
        """
        from mptbayes.output.plots.tree import tree_diagram

        forest, theta = (self.forest, None) if values is None else _at_point(self.forest, values)
        if (written := _as_written(forest)) is not forest and theta is not None:
            theta = np.array(
                [forest.link(n).to_theta(forest.value_of(n, theta)) for n in written.parameters]
            )
        return tree_diagram(written, theta, ax, self.meanings)

    def to_pytensor(self, theta: Any) -> Any:
        """Category probabilities for a PyMC model of your own.

        `theta` is a tensor with `parameters` on its last axis; the result has `categories` there.
        """
        from mptbayes.kernel.op import tensor_probabilities

        if linked := [self.parameters[k] for k in self.forest.linked]:
            raise MPTError(
                f"to_pytensor takes probabilities, and {listing(linked)} is none. Use"
                " LatentTrait's to_pymc."
            )
        return tensor_probabilities(self.forest.program, theta)

    def __repr__(self) -> str:
        forest, about = _as_written(self.forest), self.description
        lines = [
            f"MPT model: {counted(len(self.trees), 'tree')}, {len(self.categories)} categories, "
            f"{counted(len(self.parameters), 'free parameter')}: {', '.join(self.parameters)}"
        ]
        lines += wrapped(filter(None, [about.title, about.source]))
        rules = [
            f"{name} = {to if isinstance(to, str) else format(to, 'g')}"
            for name, to in forest.restricted
        ]
        rules += [f"{small} < {large}" for small, large in forest.orders]
        rules += [
            f"{bounded.name} = {' + '.join(map(str, bounded.value))}" for bounded in forest.bounded
        ]
        if rules:
            lines.append(f"Restrictions: {', '.join(rules)}")
        if about.restrictions:
            lines.append(f"Usually identified with: {about.restrictions}")
        lines += [f"Defined: {name} = {text}" for name, text in forest.definitions.formulas.items()]
        lines += [f"{name}: {call}" for name, call in forest.definitions.distributions.items()]
        kinds: dict[str, list[str]] = {}
        for name, kind in forest.definitions.links:
            kinds.setdefault(kind, []).extend([name] * (name in self.parameters))
        lines += [f"{kind.capitalize()}: {', '.join(own)}" for kind, own in kinds.items() if own]
        for name, free in self.forest.alone.items():
            lines.append(f"{free} is the chance of the outcome {name} without its rivals")
        for factor, levels in forest.conditions.factors:
            lines.append(f"Copied for each {factor}: {', '.join(levels)}")
        sums: dict[tuple[str, str], list[str]] = {cell: [] for cell in forest.cells}
        for branch in forest.branches:
            sums[branch.tree, branch.label] += [str(branch.product)] * (branch.product.weight > 0)
        width = max(map(len, self.categories))
        for tree, part in zip(self.trees, forest.tree_slices, strict=True):
            lines.append(f"Tree {tree}")
            for cell, name in zip(forest.cells[part], self.categories[part], strict=True):
                lines.append(f"  {name:<{width}} = {' + '.join(sums[cell]) or 0}")
        by_words: dict[str, list[str]] = {}
        for name, words in self.meanings.items():
            by_words.setdefault(words, []).append(name)
        lines += ["Meanings"] * bool(by_words)
        lines += [f"  {', '.join(names)}: {words}" for words, names in by_words.items()]
        return "\n".join(lines)


@dataclass(frozen=True, repr=False)
class AggregationInvariance(Described):
    """`critical_pairs` share a branch.

    `extension` is an identified, invariant model, if one was found.
    """

    violations: tuple[invariance.Violation, ...]
    critical_pairs: tuple[tuple[str, str], ...]
    extension: Model | None

    @property
    def structural(self) -> bool:
        """Whether no parameter occurs twice in a branch."""
        return not self.violations

    def __repr__(self) -> str:
        lines = ["Structurally aggregation invariant: no parameter occurs twice in a branch."]
        if self.violations:
            repeated = dict.fromkeys(name for found in self.violations for name in found.parameters)
            branches = listing(
                (f"{found.category}: {found.branch}" for found in self.violations), 8
            )
            lines = [
                f"Not structurally aggregation invariant: pooling is biased if {listing(repeated)}"
                f" varies, through the branches {branches}."
            ]
        if self.extension:
            lines.append(
                f"An invariant extension has the parameters {listing(self.extension.parameters)}."
            )
        if self.critical_pairs:
            lines.append(
                "Pooling also needs these pairs to be uncorrelated:"
                f" {listing(map(':'.join, self.critical_pairs))}."
            )
        return "\n".join(wrapped(lines))


def _as_written(forest: Forest) -> Forest:
    """Orders show as the ratios that impose them, and a node's outcomes as they are."""
    return forest.unordered if forest.unordered and not forest.orders else forest


def _at_point(forest: Forest, values: Mapping[str, float]) -> tuple[Forest, np.ndarray]:
    """`values` may hold one value for each column too."""
    if not (columns := forest.definitions.columns) or not hasattr(values, "items"):
        return forest, point(forest, values)
    if missing := [name for name in columns if name not in values]:
        raise MPTError(f"values: no value for the column {listing(missing)}. Give one for each.")
    own = nodes.at_values(forest, {name: [values[name]] for name in columns})
    return own, point(own, {name: one for name, one in values.items() if name not in columns})


def point(forest: Forest, values: Mapping[str, float]) -> np.ndarray:
    """θ, from a value for each free parameter on its own scale."""
    if not hasattr(values, "items"):
        raise MPTError(f"Give the parameters' values as a dictionary, not {quote(values)}.")
    for name, value in values.items():
        if not (link := forest.link(name)).allows(value):
            raise MPTError(f"values: {quote(name)} must be {link.words}, not {value!r}.")
    given = forest.by_parameter(free_values(forest, values, "values"), "values")
    # The parameters of distributions play no part in probabilities.
    unused = [name for name in forest.parameters if name not in forest.in_probabilities]
    ordered = forest.for_all_parameters(dict.fromkeys(unused, 1.0) | given, "values")
    pairs = zip(map(forest.link, forest.parameters), ordered, strict=True)
    return np.array([link.to_theta(value) for link, value in pairs], dtype=float)


def forest_of(model: object) -> Forest:
    if not isinstance(model, Model):
        raise MPTError(f"Expected a Model, not {quote(model)}. Make one with mpt.read_model(path).")
    return model.forest


def _rules(rules: Iterable[Any]) -> list[Rule]:
    parsed = []
    for rule in rules:
        if isinstance(rule, str) and (set(rule) & set("=<>\n") or not rule.strip()):
            parsed += parse_rules(rule)
        elif isinstance(rule, os.PathLike) or (isinstance(rule, str) and os.path.exists(rule)):  # noqa: PTH110
            parsed += read_rules(rule)
        elif isinstance(rule, list | tuple):
            parsed += _rules(rule)
        else:
            raise MPTError(
                f"restrict: {quote(rule, 300)} is neither a rule such as 'a = b' nor an existing"
                " file."
            )
    return parsed


def read_model(
    path: FilePath,
    *,
    restrictions: Rules = (),
    latent: str | None = None,
    saved_constraints: bool = True,
) -> Model:
    """Read an EQN file, MPTinR's easy format, R's mptspec, a multiTree project (.mpt), or a file
    of rtmpt or gpt.

    For gpt's, `latent` is the family of each branch's distribution: "normal", "exgauss",
    "lognormal", "gamma" or "wald". `saved_constraints=False` reads a multiTree project without the
    constraints that it was saved with.

    Example:
    >>> mpt.read_model("model.eqn", restrictions="g = 0.5")
    """
    with waiting("Reading the model"):
        return Model(*read_forest(path, _rules([restrictions]), latent, saved_constraints))


def parse_model(text: str, *, restrictions: Rules = (), latent: str | None = None) -> Model:
    """Read a model from text, in any format of `read_model` but multiTree's.

    Example:
    >>> mpt.parse_model("toss heads p\\ntoss tails (1-p)")
    """
    with waiting("Reading the model"):
        forest = parse_forest(text, "the model text", _rules([restrictions]), latent)
        return Model(forest, described(text, forest, "the model text"))
