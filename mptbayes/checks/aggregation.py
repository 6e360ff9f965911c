"""May these data be pooled? The bias of pooled estimates, for a population or under a posterior."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mptbayes.data.groups import pooled_counts
from mptbayes.display import Check, by_group, results, row_names
from mptbayes.engines.maximum_likelihood.maximum import maximise
from mptbayes.errors import MPTError, listing
from mptbayes.posterior.draws import Posterior
from mptbayes.posterior.quantities import flatten, pair_name
from mptbayes.summaries.tables import describe
from mptbayes.trees.forest import Forest
from mptbayes.trees.identifiability import identifiability
from mptbayes.trees.invariance import critical_pairs
from mptbayes.trees.program import Floats


def pooled_limit(forest: Forest, cells: Floats, trials: NDArray[Any]) -> Floats:
    """What pooled ML tends to when the average probabilities are `cells`."""
    if not (verdict := identifiability(forest, trials > 0)).identified:
        raise MPTError(f"Pooled estimates have no limit with these trees. {verdict}")
    return maximise(forest, cells * trials[forest.tree_of_category], starts=16)[0]


@dataclass(frozen=True, repr=False, eq=False)
class PoolingCheck(Check):
    """`verdict` is "within", "beyond" or "undecided". `correlations` holds the critical ones."""

    verdict: str
    correlations: pd.DataFrame


def pooling_check(
    posterior: Posterior, tolerance: float, level: float, draws: int, warning: str
) -> PoolingCheck:
    analysis, forest = posterior.analysis, posterior.analysis.sample.forest
    if not analysis.family.has_population or analysis.formulas:
        raise MPTError(
            "The aggregation check needs the whole population: a LatentTrait or BetaMPT fit without"
            " formulas."
        )
    picks = posterior.picks(draws)
    index = pd.Index(forest.parameters, name="parameter")
    tables = {}
    pairs = {}
    for name, counts in zip(
        analysis.groups, pooled_counts(analysis.sample, analysis.groups), strict=True
    ):
        population = posterior.level(name, picks).of_parameters(analysis.designs[name])
        cells = population.expectation(forest, 2**10)
        bias = pooled_limit(forest, cells, forest.tree_totals(counts)) - population.moments()[0]
        tables[name] = describe(bias.T[:, None], index, level)
        labels, rho = flatten(posterior.of_group(name), ["rho"])
        names = labels.get_level_values("parameter")
        critical = names.isin([pair_name(*pair) for pair in critical_pairs(forest)])
        pairs[name] = describe(rho[critical], names[critical], level)
    table = by_group(tables)
    within = (table["lower"] >= -tolerance) & (table["upper"] <= tolerance)
    beyond = (table["lower"] > tolerance) | (table["upper"] < -tolerance)
    table["verdict"] = np.select([within, beyond], ["within", "beyond"], "undecided")
    verdict = "beyond" if beyond.any() else "within" if within.all() else "undecided"
    named = listing(row_names(table.index[table["verdict"] == verdict]))
    sentence = {
        "within": (
            f"Pooling is safe for the estimates: every bias is credibly within ±{tolerance:g}."
        ),
        "beyond": f"Do not pool: the bias of {named} is credibly beyond ±{tolerance:g}.",
        "undecided": (
            f"The data cannot tell whether the bias of {named} is within ±{tolerance:g}. An"
            " interval that includes 0 does not make pooling safe."
        ),
    }[verdict]
    note = (
        "The large-sample limit of the pooled estimate minus the population mean, with its"
        f" {100 * level:g}% BCI."
    )
    correlations = results(
        by_group(pairs), ["Correlations of parameters that share a branch."], warning=warning
    )
    return PoolingCheck(
        verdict == "within",
        results(table, notes=[note], warning=warning),
        f"{warning} {sentence}".strip(),
        verdict,
        correlations,
    )
