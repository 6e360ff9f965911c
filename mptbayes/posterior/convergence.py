"""What "converged" means, and the words for a run that is not."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
from arviz_stats.base import array_stats
from numpy.typing import NDArray
from scipy import fft
from scipy.special import ndtri

from mptbayes.display import row_names
from mptbayes.errors import counted, listing
from mptbayes.trees.program import Floats

MAX_R_HAT, MIN_ESS, MAX_DIVERGENT = 1.01, 400, 0.001
_FEWEST_DRAWS, _DRAWS_AT_ONCE = 8, 30_000


@lru_cache(maxsize=4)
def _scores_by_half_rank(size: int) -> Floats:
    return np.asarray(ndtri((np.arange(2 * size + 1) / 2 - 3 / 8) / (size + 1 / 4)))


def _normal_scores(values: Floats) -> Floats:
    """Blom's scores of the average ranks, within each entry of the first axis."""
    rows = values.reshape(len(values), -1)
    order, scores = np.argsort(rows), np.empty(rows.shape)
    table = _scores_by_half_rank(rows.shape[1])
    for row, own, found in zip(rows, order, scores, strict=True):
        ordered = row[own]
        if (ordered[1:] > ordered[:-1]).all():
            found[own] = table[2::2]
            continue
        edges = np.flatnonzero(np.diff(ordered, prepend=np.nan, append=np.nan))
        found[own] = table[np.repeat(edges[:-1] + edges[1:] + 1, np.diff(edges))]
    return scores.reshape(values.shape)


def _halves(draws: NDArray[Any]) -> NDArray[Any]:
    half = draws.shape[2] // 2
    return np.concatenate([draws[..., :half], draws[..., -half:]], axis=1)


def _r_hat(chains: Floats) -> Floats:
    between, within = chains.mean(axis=2).var(axis=1, ddof=1), chains.var(axis=2, ddof=1)
    return np.asarray(np.sqrt(between / within.mean(axis=1) + 1 - 1 / chains.shape[2]))


def _ess(chains: NDArray[Any]) -> Floats:
    """With Geyer's initial monotone sequence of pairs of autocorrelations."""
    _, count, length = chains.shape
    means, padded = chains.mean(axis=2, keepdims=True), fft.next_fast_len(2 * length, real=True)
    spectra = fft.rfft(chains - means, padded)
    power = (spectra.real**2 + spectra.imag**2).mean(axis=1)
    covariances = fft.irfft(power, padded)[:, :length] / length
    within = covariances[:, :1] * length / (length - 1)
    rho = 1 - (within - covariances) / (covariances[:, :1] + means.var(axis=1, ddof=1))
    rho[:, 0] = 1
    n_pairs = max((length - 1) // 2, 1)
    pairs = rho[:, : 2 * n_pairs].reshape(len(rho), n_pairs, 2).sum(axis=2)
    pairs[:, -1] = np.minimum(pairs[:, -1], 0)
    end, rows = np.argmin(pairs > 0, axis=1), np.arange(len(rho))
    kept = np.minimum.accumulate(pairs, axis=1) * (np.arange(n_pairs) < end[:, None])
    tau = (
        2 * kept.sum(axis=1)
        - 1
        + np.where(pairs[rows, end] < 0, rho[rows, 2 * end].clip(0), rho[rows, 2 * end])
    )
    size = count * length
    return np.where(
        covariances[:, 0] + means.var(axis=(1, 2)) > 0,
        size / np.maximum(tau, 1 / np.log10(size)),
        size,
    )


def _diagnosed(draws: Floats, tail: bool) -> Floats:
    """As Vehtari et al. (2021) define them. ArviZ takes one quantity at a time, which is slow."""
    chains, rows = _halves(draws), np.full((len(draws), 3), np.nan)
    centred = chains - np.median(chains, axis=(1, 2), keepdims=True)
    bulk, folded = _normal_scores(chains), _normal_scores(abs(centred))
    rows[:, 0], rows[:, 2] = _ess(bulk), np.fmax(_r_hat(bulk), _r_hat(folded))
    if tail:
        ends = np.quantile(draws, [0.05, 0.95], axis=(1, 2), keepdims=True)
        rows[:, 1] = np.min([_ess(chains <= end) for end in ends], axis=0)
    return rows


def diagnose(
    draws: Floats, tail: bool = True, report: Callable[[int], None] | None = None
) -> pd.DataFrame:
    """ArviZ's diagnostics for each quantity of (quantity, chain, draw)."""
    rows = np.full((len(draws), 3), np.nan)
    if draws.shape[2] >= _FEWEST_DRAWS:
        varying = np.flatnonzero(draws.min(axis=(1, 2)) < draws.max(axis=(1, 2)))
        step = max(_DRAWS_AT_ONCE // (draws.shape[1] * draws.shape[2]), 1)
        for start in range(0, len(varying), step):
            part = varying[start : start + step]
            with np.errstate(all="ignore"):
                rows[part] = _diagnosed(draws[part], tail)
            if report:
                report(int(part[-1]) + 1)
    return pd.DataFrame(rows, columns=["ess_bulk", "ess_tail", "r_hat"])


def shortfall(table: pd.DataFrame) -> float:
    """Roughly how many times as many draws are needed; at most 1 if there are enough."""
    by_ess = MIN_ESS / table[["ess_bulk", "ess_tail"]].to_numpy()
    by_r_hat = (table["r_hat"].to_numpy() - 1) / (MAX_R_HAT - 1)
    return float(np.nan_to_num(np.append(by_ess, by_r_hat), nan=np.inf).max(initial=0))


def segments(draws: Floats) -> Floats:
    """Cut (chain, draw) into up to four segments a chain, of at least 500 draws."""
    count = min(max(draws.shape[1] // 500, 1), 4)
    return draws[:, draws.shape[1] % count :].reshape(len(draws) * count, -1)


def in_separate_modes(draws: Floats) -> bool:
    """Whether segments of the chains mix well, yet disagree. A slow ridge fails the first."""
    parts = segments(draws)
    if len(parts) < 2 or parts.shape[1] < 500 or not array_stats.rhat(parts) > 1.1:
        return False
    return bool(np.median(array_stats.ess(parts[:, None, :])) > 25)


def remedy(how_sampled: Mapping[str, Any]) -> str:
    if how_sampled.get("engine") == "external":
        return "sample again in PyMC, with more draws or a higher target_accept"
    if how_sampled["until_converged"]:
        return "try a larger max_draws=, tighter priors, or restricting those parameters"
    return "fit again without draws=, which samples until converged"


@dataclass(frozen=True, eq=False)
class Convergence:
    """`table` has a row for each quantity; `divergent` is the largest share in any group.

    `modes` holds the mean of each segment, for the quantities that show separate modes.
    """

    table: pd.DataFrame
    divergences: int
    divergent: float
    modes: pd.DataFrame
    remedy: str

    @property
    def converged(self) -> bool:
        return shortfall(self.table) <= 1 and self.divergent <= MAX_DIVERGENT

    def sentence(self) -> str:
        table = self.table
        figures = (
            f"largest R-hat {table['r_hat'].max():.3f}, smallest bulk ESS"
            f" {table['ess_bulk'].min():.0f}, smallest tail ESS {table['ess_tail'].min():.0f},"
            f" {counted(self.divergences, 'divergent transition')}"
        )
        if self.converged:
            return f"Converged: {figures}."
        text = [f"NOT CONVERGED, do not report these numbers: {figures}."]
        fine = (table["r_hat"] <= MAX_R_HAT) & (table[["ess_bulk", "ess_tail"]] >= MIN_ESS).all(
            axis=1
        )
        if not fine.all():
            text.append(f"Poorly sampled: {_named(table[~fine].sort_values('ess_bulk').index)}.")
        if self.divergent > MAX_DIVERGENT:
            text.append(
                f"{self.divergent:.2%} of transitions diverged; at most {MAX_DIVERGENT:.1%} may."
            )
        if len(self.modes):
            text.append(
                "The posterior has several modes, which the chains cross rarely or never: for long"
                f" stretches {_named(self.modes.index[:1])} stays near"
                f" {self.modes.iloc[0].min():.2f}, and for others near"
                f" {self.modes.iloc[0].max():.2f}. No one estimate describes it. Restrict the"
                " model, or choose priors that rule out an implausible mode."
            )
        else:
            text.append(f"Next, {self.remedy}.")
        return " ".join(text)


def _named(index: pd.Index) -> str:
    return listing(row_names(index), 8)
