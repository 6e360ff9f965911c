"""Rank Bayesian fits by how well they predict."""

from collections.abc import Mapping

import pandas as pd

from mptbayes.display import results
from mptbayes.errors import listing
from mptbayes.estimators.bayesian_fit import BayesianFit
from mptbayes.progress import Progress

_DOUBTFUL_SHAPE = 0.7
# k needless parameters gain about χ²(k)/2 - k in elpd. For any k, that passes 1 in at most 5% of
# data sets; the rest is room for Monte Carlo error and small samples.
_NEGLIGIBLE = 1.5


def by_prediction(fits: Mapping[str, BayesianFit], waic: bool, draws: int) -> pd.DataFrame:
    from mptbayes.summaries.cross_validation import conditional_waic, leave_one_out, ranking

    people = [pd.Index(fit.data.participants) for fit in fits.values()]
    if waic:
        found = {name: conditional_waic(fit.posterior, draws) for name, fit in fits.items()}
        table = ranking({name: own for name, (own, _) in found.items()}, people)
        table = table.assign(
            waic=-2 * table["elpd"], waic_treebugs=[variant for _, variant in found.values()]
        )
        title = "WAIC, conditional on each participant's parameters."
        warning = "It is unreliable for hierarchical models; prefer criterion='loo'."
    else:
        with Progress() as progress:
            scores = {
                name: leave_one_out(fit.posterior, draws, progress) for name, fit in fits.items()
            }
        table = ranking(scores, people)
        table["max_pareto_k"] = [own.pareto_k.max() for own in scores.values()]
        table["doubtful"] = [int((own.pareto_k > _DOUBTFUL_SHAPE).sum()) for own in scores.values()]
        doubted = [
            f"{name}: {person}"
            for (name, own), index in zip(scores.items(), people, strict=True)
            for person in index[own.pareto_k > _DOUBTFUL_SHAPE]
        ]
        title = "Expected log predictive density for new participants (PSIS-LOO); higher is better."
        warning = (
            f"Pareto k is above {_DOUBTFUL_SHAPE} for {listing(doubted, 8)}, so that elpd is likely"
            " too high."
            if doubted
            else ""
        )
    table["parameters"] = [fit.posterior.analysis.n_parameters for fit in fits.values()]
    note = (
        f"A model within {_NEGLIGIBLE:g} of the highest elpd predicts as well as that one, as far"
        " as these data can tell. Of such models, the one with the fewest parameters comes first."
    )
    table = table.sort_values("elpd", ascending=False)
    sizes = table["parameters"].where(table["elpd_diff"] > -_NEGLIGIBLE)
    return results(table.loc[sizes.sort_values(kind="stable").index], [title, warning], [note])
