"""Likelihood ratios in small samples, by what is exact for normal scores.

Participants' estimates scatter about normally, so few participants distort a marginal likelihood
ratio much as they distort that of a linear model.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from mptbayes.engines.integration.approximation import from_eigen, without_negative_curvature
from mptbayes.engines.marginal.strata import Strata
from mptbayes.engines.maximum_likelihood.significance import FStatistic, SignificanceTest
from mptbayes.engines.maximum_likelihood.wald import compute_variance_shares, compute_welch_df
from mptbayes.errors import tails
from mptbayes.populations.moments import matrix_root
from mptbayes.trees.program import Floats


class Reference(NamedTuple):
    """A likelihood ratio of n ln(1 + t² / df), for Student's t.

    `n` includes the `inflation` that comes from weighting blocks by estimated variances.
    """

    n: float
    df: float
    inflation: float

    def t(self, level: float) -> float:
        return float(special.stdtrit(self.df, tails(level)[1]))

    def critical(self, level: float) -> float:
        return float(self.n * np.log1p(self.t(level) ** 2 / self.df))

    def critical_above_sd(self, level: float) -> float:
        """For the upper end of an SD, which maximum likelihood underestimates."""
        ratio = special.chdtri(self.df, tails(level)[1]) / self.n
        return float(self.n * (ratio - 1 - np.log(ratio)))

    def test(self, ratio: float) -> SignificanceTest:
        f = FStatistic(float(self.df * np.expm1(min(ratio / self.n, 100))), 1, self.df)
        method = "F distribution, corrected for the number of participants"
        return SignificanceTest.from_likelihood_ratio(ratio, 1, f.p_value, method).with_correction(
            f
        )


def _build_bartlett_test(ratio: float, df: int, expected: float) -> SignificanceTest:
    p, name = special.chdtrc(df, ratio * df / expected), "Bartlett-corrected likelihood-ratio test"
    method = "χ² distribution with Bartlett's correction"
    return SignificanceTest.from_likelihood_ratio(ratio, df, p, method, name)


@dataclass(frozen=True, eq=False)
class VarianceComponents:
    """The estimates' `covariance`, split among the blocks that have their own variances.

    `informations` are the blocks' negative Hessians, by (block, coordinate, coordinate).
    """

    strata: Strata
    covariance: Floats
    informations: Floats

    @cached_property
    def parts(self) -> Floats:
        """By block. They sum to `covariance`."""
        root = matrix_root(self.covariance)
        shares = without_negative_curvature(root @ self.informations @ root)
        total = matrix_root(np.linalg.pinv(shares.sum(axis=0), rtol=1e-6, hermitian=True))
        return np.asarray(root @ total @ shares @ total @ root)

    @cached_property
    def excess(self) -> Floats:
        """By block, the variance that estimated weights add to coefficients that blocks share.

        This is the leading term of Kenward and Roger's (1997) adjustment.
        """
        indices, first = self.strata.coefficient_indices, self.strata.strata[0]
        block = (slice(None), *np.ix_(indices, indices))
        informations = without_negative_curvature(self.informations[block])
        root = matrix_root(np.linalg.pinv(informations.sum(axis=0), rtol=1e-7, hermitian=True))
        shares, directions = np.linalg.eigh(root @ informations @ root)
        overlap = root @ from_eigen((shares * (1 - shares)).clip(0), directions) @ root
        dimension = first.size if len(first.entries[0]) > first.size else 1
        excess = np.zeros(self.informations.shape)
        excess[block] = (dimension + 1) * overlap / self.strata.block_df[:, None, None]
        return excess

    @property
    def unbiased_parts(self) -> Floats:
        """For Wald tests. Maximum likelihood divides variances by n, where df would be unbiased."""
        factors = self.strata.block_sizes / self.strata.block_df
        return np.asarray(self.parts * factors[:, None, None] + 2 * self.excess)

    def _project(self, gradients: Floats) -> tuple[Floats, float]:
        """Return these functions' covariances by block, and the inflation of their variances."""
        parts = gradients @ self.parts @ gradients.T + 1e-12 * np.eye(len(gradients))
        excess = gradients @ self.excess.sum(axis=0) @ gradients.T
        return parts, 1 + np.trace(np.linalg.solve(parts.sum(axis=0), excess)) / len(gradients)

    def get_reference(self, gradient: Floats, lost_df: int = 0) -> Reference:
        """Return Welch's combination of the blocks, for a function with this gradient."""
        parts, inflation = self._project(gradient[None])
        df = np.maximum(self.strata.block_df - lost_df, 1)
        unbiased = parts * (self.strata.block_sizes / df)[:, None, None]
        welch = compute_welch_df(unbiased, df)
        return Reference(float(inflation * welch * unbiased.sum() / parts.sum()), welch, inflation)

    def test(self, ratio: float, gradients: Floats, lost_df: int = 0) -> SignificanceTest:
        """Test the likelihood ratio of constraints with these `gradients`.

        Several get Bartlett's factor for the multivariate linear model, block by block.
        """
        if (df := len(gradients)) == 1:
            return self.get_reference(gradients[0], lost_df).test(ratio)
        strata, (parts, inflation) = self.strata, self._project(gradients)
        shares = np.einsum("bqq->b", compute_variance_shares(parts))
        used = abs(gradients[:, strata.places[:, : strata.coefficient_count]]).sum(axis=(0, 1))
        responses = np.minimum(shares, np.count_nonzero(used @ strata.strata[0].spread) or 1)
        kept = strata.block_df - (responses - shares / responses + 1) / 2
        factor = shares @ (np.maximum(kept, 0.5) / strata.block_sizes) / df
        return _build_bartlett_test(ratio, df, df * inflation / factor)


def _expected_overfit(problem: Strata) -> float:
    """The mean of 2 ln L at the estimates less that at the truth: for many participants, the
    number of parameters.
    """
    total, first = 0.0, problem.strata[0]
    size, varying = first.size, first.spread[: first.size].any(axis=0)
    for n, coefficients in zip(problem.block_sizes, problem.block_leverages, strict=True):
        # With correlations, each effect is also regressed on those with fewer predictors.
        df = n - np.sort(coefficients[varying]) - np.arange(size) * (len(first.entries[0]) > size)
        total += coefficients[~varying].sum()
        total -= n * (special.digamma(df.clip(1) / 2) + np.log(2 / n)).sum()
    return float(total)


def compute_expected_ratio(restricted: Strata, full: Strata) -> float:
    """Return the likelihood ratio's mean if the restricted model holds."""
    df = int(full.places.max() - restricted.places.max())
    return max(_expected_overfit(full) - _expected_overfit(restricted), df)


def bartlett_test(statistic: float, restricted: Strata, full: Strata) -> SignificanceTest:
    """Test any nested model, after scaling the likelihood ratio by its mean."""
    df = int(full.places.max() - restricted.places.max())
    return _build_bartlett_test(statistic, df, compute_expected_ratio(restricted, full))
