"""`bin_times`."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from mptbayes.data.identity import Names, as_names
from mptbayes.data.outcomes import timed_trials
from mptbayes.data.rematching import rematch
from mptbayes.data.sample import BinBounds, Sample
from mptbayes.dataset import Data
from mptbayes.display import Described
from mptbayes.errors import MPTError, listing, one_of, quote, unknown, whole_number
from mptbayes.model import Model, forest_of
from mptbayes.progress import lasting
from mptbayes.trees.bins import cumulative, with_bins
from mptbayes.trees.forest import Forest
from mptbayes.trees.program import Floats


@dataclass(frozen=True, repr=False, eq=False)
class Binned(Described):
    """An ordinary `model` and its `data`, which unpack in that order.

    `bounds` has each participant's bounds between the bins.
    """

    model: Model
    data: Data
    bounds: pd.DataFrame
    distributions: tuple[str, ...]

    def __iter__(self) -> Iterator[Any]:
        return iter((self.model, self.data))

    def faster(self, first: str, second: str) -> list[str]:
        """The hypothesis that more of the `first` distribution lies below each bound."""
        for name in {first, second} - set(self.distributions):
            raise unknown("distribution", name, self.distributions)
        sides = (cumulative(name, self.bounds.shape[1] + 1) for name in (first, second))
        return [f"{a} > {b}" for a, b in zip(*sides, strict=True)]

    def __repr__(self) -> str:
        return f"{self.model!r}\n{self.data!r}"


def binned_model(
    model: Model, distributions: Mapping[str, Names], bins: int, bounds: str = "participant"
) -> Model:
    if not isinstance(distributions, Mapping) or not distributions:
        raise MPTError(
            "distributions must name the branches of each, as in {'detect': 'd', 'guess': '(1-d)'}."
        )
    selectors = {str(name): as_names(own) for name, own in distributions.items()}
    one_of("bounds", bounds, "participant", "common")
    forest, bin_count = forest_of(model), whole_number("bins", bins, 2)
    binned = model._changed(with_bins(forest, selectors, bin_count, bounds == "common"))
    if not (binned.forest.definitions.columns or (verdict := binned.identifiability())):
        raise MPTError(
            f"The binned model cannot be fitted. {verdict} Let more branches share a distribution,"
            " or restrict the model first."
        )
    return binned


def binned_sample(sample: Sample, forest: Forest) -> tuple[Sample, Floats]:
    """For the binned form of the sample's model. The bounds are by (participant, bound)."""
    from scipy.special import ndtri

    trials, outcome, values = timed_trials(sample, "bin_times")
    if values.min() <= 0:
        raise MPTError(
            f"bin_times needs times above 0, and {quote(outcome.name)} has {values.min():g}."
        )
    bins, person = (
        len(forest.categories) // len(sample.forest.categories),
        sample.person_of_row[trials.row],
    )
    common_bounds = forest.binning is not None and forest.binning.common_bounds
    logs = pd.Series(np.log(values)).groupby(person).agg(["mean", "std"])
    if common_bounds:
        logs = logs.assign(mean=np.log(values).mean(), std=pd.Series(np.log(values)).std())
    if len(few := logs.index[~(logs["std"] > 0)]):
        raise MPTError(
            f"{sample.source}: participant {listing(np.array(sample.participants)[few], 8)} has"
            " no two different times to bin. Leave them out with data.exclude."
        )
    mean, sd = logs.to_numpy().T[..., None]
    bounds = np.exp(mean + sd * ndtri(np.arange(1, bins) / bins))
    category = trials.category * bins + (values[:, None] > bounds[person]).sum(axis=1)
    counts = np.zeros((len(sample.counts), len(forest.categories)), dtype=np.int64)
    np.add.at(counts, (trials.row, category), 1)
    own = trials._replace(category=category)
    bin_bounds = BinBounds(tuple(bounds[0].tolist()), outcome.unit) if common_bounds else None
    return replace(sample, forest=forest, counts=counts, trials=own, bin_bounds=bin_bounds), bounds


@lasting
def bin_times(
    model: Model,
    data: Data,
    distributions: Mapping[str, Names],
    *,
    bins: int = 2,
    bounds: Literal["participant", "common"] = "participant",
) -> Binned:
    """Bin each participant's response times, and expand the model (Heck & Erdfelder, 2016).

    `distributions` names the branches that share one, as in {"detect": "d", "guess": "(1-d)"}. An
    entry is a product that those branches contain, a category, or both, as in "hit: d". It can be
    a list of these. The bounds are quantiles of a lognormal fit to all of a participant's times,
    so the new parameters cannot be compared between participants. To compare groups, or to relate
    them to a covariate, pass `bounds="common"`: one lognormal is then fitted to everyone's times.

    With two bins, `fast_guess` is the probability that a guess falls into the faster one. With
    more, `fast2_guess` is that of falling below bound 2, given the nearest bounds that split first.

    Example:
    >>> trials = mpt.read_trials("times_simulated.csv", model, outcome="rt")
    >>> binned = mpt.bin_times(model, trials, {"detect": "D", "guess": "(1-D)"})
    >>> mpt.MaximumLikelihood(binned.model).fit(binned.data)
    """
    if not isinstance(data, Data):
        raise MPTError(f"Expected Data, not {quote(data)}. Read them with mpt.read_trials.")
    binned = binned_model(model, distributions, bins, bounds)
    sample, values = binned_sample(rematch(data.sample, model.forest), binned.forest)
    people, numbers = (
        pd.Index(sample.participants, name="participant"),
        pd.RangeIndex(1, bins, name="bound"),
    )
    return Binned(binned, Data(sample), pd.DataFrame(values, people, numbers), (*distributions,))
