"""The named quantities of a fit, as labelled rows of draws."""

import itertools
import re
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
import xarray as xr

from mptbayes.display import ordered_index
from mptbayes.errors import MPTError, listing, unknown
from mptbayes.families.levels import SAMPLES
from mptbayes.trees.equations import NAME
from mptbayes.trees.program import Floats

# In the order of a summary: the probability scale first.
_PROBABILITY_SCALE = ("theta_median", "theta_mean", "theta_sd")
SUMMARISED = (
    _PROBABILITY_SCALE[0],
    "total_time",
    *_PROBABILITY_SCALE[1:],
    *("mu", "sigma", "cell_sigma", "alpha", "beta", "rho"),
    *("slope", "slope_std", "factor_effect", "slope_sigma", "slope_rho"),
    *("item_sigma", "item_rho"),
)


def merge_groups(parts: dict[str | None, xr.Dataset]) -> xr.Dataset:
    if None in parts:
        merged = parts[None]
    else:
        labelled = [part.expand_dims(group=[name]) for name, part in parts.items()]
        merged = xr.concat(labelled, "group", join="outer", data_vars="all")
        merged = merged.transpose(*SAMPLES, "group", ...)
    return merged.assign_coords({name: np.arange(merged.sizes[name]) for name in SAMPLES})


def pair_name(first: str, second: str) -> str:
    return f"{first}:{second}"


def flatten(data: xr.Dataset, names: Iterable[str] = SUMMARISED) -> tuple[pd.MultiIndex, Floats]:
    """The quantities that the model lets vary: their labels, and (quantity, chain, draw)."""
    labels: list[Sequence[str]] = []
    rows = []
    names = [name for name in names if name in data]
    withheld = set(data.attrs.get("withheld", "").split())
    for group in data["group"].to_numpy().tolist() if "group" in data.dims else [None]:
        own = data if group is None else data.sel(group=group)
        for name in names:
            values, keys = own[name].to_numpy(), own[own[name].dims[2]].to_numpy().tolist()
            if name == "rho":
                pairs = itertools.combinations(enumerate(keys), 2)
                entries = [(pair_name(a, b), values[..., i, j]) for (i, a), (j, b) in pairs]
            else:
                entries = [(key, values[..., k]) for k, key in enumerate(keys)]
            if name in _PROBABILITY_SCALE:
                shown = data.attrs.get("named", " ".join(keys)).split()
                entries = [(key, values[..., keys.index(key)]) for key in shown if key in keys]
            if withheld and name != "total_time":
                entries = [own for own in entries if withheld.isdisjoint(re.findall(NAME, own[0]))]
            for key, draws in entries:
                # Exact zeros and NaN mark what a model leaves out, such as a common parameter's SD.
                if draws.any() and not np.isnan(draws[0, 0]):
                    labels.append((name, key) if group is None else (group, name, key))
                    rows.append(draws)
    levels = ["group"] * ("group" in data.dims) + ["quantity", "parameter"]
    shape = (len(rows), data.sizes["chain"], data.sizes["draw"])
    return ordered_index(labels, levels), np.array(rows).reshape(shape)


def selected(data: xr.Dataset, choices: Sequence[str]) -> tuple[pd.MultiIndex, Floats]:
    """`flatten` for choices such as "sigma", or "sigma d" for one parameter."""
    labels, draws = flatten(data, dict.fromkeys(choice.split()[0] for choice in choices))
    kept = [key[-2] in choices or " ".join(key[-2:]) in choices for key in labels]
    known = [" ".join(key[-2:]) for key in labels]
    for choice in choices:
        quantity = choice.partition(" ")[0]
        # A quantity that this model lacks is no typing error: the default names all of them.
        if quantity not in SUMMARISED and quantity not in data:
            raise unknown("quantity", quantity, [n for n in SUMMARISED if n in data], "converge_on")
        alternatives = [name for name in known if name.startswith(f"{quantity} ")]
        if choice != quantity and alternatives and choice not in alternatives:
            raise unknown("quantity", choice, dict.fromkeys(alternatives), "converge_on")
    if not any(kept):
        raise MPTError(
            f"converge_on: this fit has no quantity {listing(choices)}. Name one from its summary."
        )
    return (labels, draws) if all(kept) else (labels[kept], draws[kept])
