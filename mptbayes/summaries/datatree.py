"""A posterior in ArviZ's form."""

import numpy as np
import xarray as xr

from mptbayes.families.levels import SAMPLES
from mptbayes.posterior.draws import Posterior
from mptbayes.posterior.prior import prior_predictive, replicated_counts
from mptbayes.progress import Progress
from mptbayes.summaries.cross_validation import pointwise_log_likelihood
from mptbayes.trees.program import Floats


def as_datatree(posterior: Posterior) -> xr.DataTree:
    """The named quantities, participants' θ, and the variables of the PyMC model."""
    sample, (chains, count) = posterior.analysis.sample, posterior.shape
    draws = posterior.quantities.copy(deep=True).assign_coords(
        participant=list(sample.participants)
    )
    if posterior.analysis.clustered:
        draws["theta_mean_clustered"] = draws["theta_mean"]
        draws["theta_mean"] = posterior.sampled["theta_mean"].copy()
    theta = posterior.theta(draws["parameter"].to_numpy().tolist())
    draws["theta"] = ((*SAMPLES, "participant", "parameter"), theta)
    # Without these, PyMC would take the model's variables from their priors.
    by_chain = [
        {
            name: values.astype(theta.dtype if values.size > count * 1000 else float)
            for name, values in own.items()
        }
        for own in (
            posterior.as_variables(k * count + np.arange(count)).values for k in range(chains)
        )
    ]
    for name, values in by_chain[0].items():
        dims = [f"{name}_dim_{k}" for k in range(values.ndim - 1)]
        draws[name] = ((*SAMPLES, *dims), np.stack([chain[name] for chain in by_chain]))
    draws.update(posterior.extension or {})
    coords = {"participant": list(sample.participants), "category": list(sample.forest.categories)}
    observed = xr.Dataset({"counts": (tuple(coords), sample.by_participant.counts)}, coords)
    statistics = posterior.statistics.copy(deep=True)
    return xr.DataTree.from_dict(
        {"posterior": draws, "sample_stats": statistics, "observed_data": observed}
    )


def with_all_groups(
    posterior: Posterior, draws: int, rng: np.random.Generator, progress: Progress
) -> xr.DataTree:
    """With at most `draws` a chain. An extended model's likelihood and priors are unknown."""
    analysis, step = posterior.analysis, -(-posterior.shape[1] // draws)
    posterior = posterior.thinned(step)
    tree, shape = as_datatree(posterior), posterior.shape
    picks, samples = np.arange(np.prod(shape)), {name: tree["posterior"][name] for name in SAMPLES}

    def by_chain(values: Floats) -> Floats:
        return values.reshape(*shape, *values.shape[1:])

    designs = {name: analysis.design.of(people) for name, people in analysis.groups.items()}
    probits = (
        by_chain(own.observed.settled(posterior.probits(name, picks, own), rng, fitted=True))
        for name, own in designs.items()
    )
    groups = {"posterior_predictive": replicated_counts(analysis, probits, rng)}
    if posterior.extension is None:
        groups |= prior_predictive(analysis, draws, rng)
        priors = posterior.as_variables(picks).log_priors
        groups["log_prior"] = xr.Dataset(
            {n: (SAMPLES, by_chain(own())) for n, own in priors.items()}, samples
        )
        values = by_chain(pointwise_log_likelihood(posterior, picks, progress))
        coords = samples | {"participant": list(analysis.sample.participants)}
        groups["log_likelihood"] = xr.Dataset({"counts": (tuple(coords), values)}, coords)
    tree.update({name: xr.DataTree(group) for name, group in groups.items()})
    # ArviZ keeps the name "group" for prior against posterior.
    return tree.map_over_datasets(lambda own: own.rename(group="groups") if "group" in own else own)
