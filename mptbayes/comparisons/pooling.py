"""Functions around the question of whether data may be pooled, and around planning pooled tests."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd

from mptbayes.data.identity import Names, as_names
from mptbayes.dataset import Data, seed_of
from mptbayes.display import Check, results
from mptbayes.errors import MPTError, fraction, listing, one_of, quote, whole_number
from mptbayes.model import Model, Rules, forest_of, point
from mptbayes.populations.population import Population
from mptbayes.populations.simulation import Items, Populations, Sizes, by_group, trials_by_tree
from mptbayes.progress import Progress, lasting

if TYPE_CHECKING:
    from mptbayes.engines.maximum_likelihood.power import Power


@lasting
def aggregation_bias(model: Model, population: Population, *, items: Items = 1) -> pd.DataFrame:
    """The large-sample limit of each pooled ML estimate against the population mean.

    Only the proportions of `items`, the trials by tree, matter. Nothing is simulated.

    Example:
    >>> mpt.aggregation_bias(model, population)
    """
    from mptbayes.checks.aggregation import pooled_limit

    forest = forest_of(model)
    if not isinstance(population, Population):
        raise MPTError(f"population must come from mpt.Population, not {quote(population)}.")
    limit = pooled_limit(
        forest, population.for_model(forest).expectation(forest), trials_by_tree(forest, items)
    )
    true = population.for_model(forest).moments()[0]
    table = pd.DataFrame(
        {"true": true, "limit": limit, "bias": limit - true},
        pd.Index(forest.parameters, name="parameter"),
    )
    return results(
        table, ["The population mean, and what the pooled estimate tends to in large samples."]
    )


@lasting
def heterogeneity(
    data: Data,
    *,
    of: Literal["participants", "items"] = "participants",
    group: str | None = None,
    permutations: int = 0,
    seed: int | None = None,
) -> Check:
    """Smith and Batchelder's (2008) χ² test, and with `permutations` their permutation test.

    If the data record items, the permutation test of participants allows for differences between
    items, and the reverse. The χ² test does not. The verdict over several groups goes by Holm's
    adjustment.

    Example:
    >>> mpt.heterogeneity(data, group="group")
    """
    from mptbayes.checks.heterogeneity import heterogeneity_test
    from mptbayes.engines.maximum_likelihood.testing import holm

    one_of("of", of, "participants", "items")
    if not isinstance(data, Data):
        raise MPTError(
            f"Expected Data, not {type(data).__name__}. Read the table with mpt.read_data."
        )
    sample, rng, rows = data.sample, np.random.default_rng(seed_of(seed)), {}
    with Progress() as progress:
        for name, people in sample.groups(group).items():
            rows["all" if name is None else name] = heterogeneity_test(
                sample.of(people),
                of == "items",
                whole_number("permutations", permutations, 0),
                rng,
                progress,
            )
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("group")
    if len(table) > 1:
        table["p_holm"] = holm(table.iloc[:, -1].to_numpy(dtype=float))
    p = table.iloc[:, -1]
    sentence = f"No differences between {of} were detected."
    if (p < 0.05).any():
        sentence = (
            f"The {of} differ ({p.name} <"
            f" 0.05{'' if group is None else ' in ' + listing(table.index[p < 0.05])}), so"
            " multinomial errors of pooled estimates are too small."
        )
    elif p.isna().all():
        sentence = f"There are too few {of} to test."
    return Check(not (p < 0.05).any(), results(table), sentence)


@lasting
def power(
    model: Model,
    null: Rules = (),
    *,
    population: Populations | None = None,
    participants: Sizes | None = None,
    items: Items,
    equal_across_groups: Names = (),
    values: Mapping[str, float] | None = None,
    alpha: float = 0.05,
    target: float | None = None,
    seed: int = 0,
) -> "Power":
    """The power of the pooled fit's `test(null, equal_across_groups=...)`.

    `population`, `participants` and `items` describe the experiment as in `mpt.simulate`, and it is
    simulated. With a `target` power the result has the participants needed; any that are given set
    the groups' proportions.

    `values` instead gives the textbook's power, for participants who are all alike. `items` is then
    the trials by tree over all participants, and a `target` scales them.

    Example:
    >>> mpt.power(model, "g = 0.5", values={"D": 0.6, "g": 0.4}, items=1, target=0.8)
    """
    from mptbayes.engines.maximum_likelihood.power import power_in_population, power_of_test
    from mptbayes.engines.maximum_likelihood.solution import Layout

    forest, goal = forest_of(model), None if target is None else fraction("target", target)
    forest.require_counts("power", "Use mpt.sample_size or mpt.Study.")
    trials, level = trials_by_tree(forest, items), fraction("alpha", alpha)
    restricted = model.restrict(null).forest
    if values is not None and not (population or participants or equal_across_groups):
        return power_of_test(forest, restricted, point(forest, values), trials, level, goal)
    if values is not None or population is None or (participants is None and goal is None):
        raise MPTError(
            "power needs population= with participants= or target=. For participants who are all"
            " alike, give values= in their place."
        )
    groups = by_group(forest, population, 1 if participants is None else participants)
    asked = {
        restricted.resolve(name, "equal_across_groups") for name in as_names(equal_across_groups)
    }
    if asked and len(groups) < 2:
        raise MPTError("equal_across_groups needs a dictionary of populations, one for each group.")
    shared = tuple(name for name in restricted.parameters if name in asked)
    layout = Layout(restricted, len(groups), shared)
    return power_in_population(
        forest, layout, groups, trials, level, goal, whole_number("seed", seed, 0)
    )
