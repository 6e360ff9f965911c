"""The between-participant cells of a marginal fit, and the coordinates that they share."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from mptbayes.design.matrices import Design
from mptbayes.engines.marginal.likelihood import GroupLikelihood
from mptbayes.trees.program import Floats

_MIN_STRATUM_SIZE = 3


class Strata:
    """A likelihood for each cell of the formulas' factors in each group.

    `places` has each stratum's coordinates in one vector. A group's strata share their
    coefficients, and the strata of one of the `blocks` share their covariance matrix. A cell with
    fewer than `min_size` participants joins the stratum of its group's largest cell.
    """

    def __init__(
        self,
        designs: Sequence[Design],
        correlated: bool,
        shared: Sequence[str],
        equal_variances: bool | Literal["within_groups"],
    ) -> None:
        self.designs, self.shared = tuple(designs), tuple(shared)
        effect_count = len(designs[0].effect_columns)
        self.min_size = max(_MIN_STRATUM_SIZE, effect_count + 1 if correlated else 0)
        self.strata: list[GroupLikelihood] = []
        # By group, the stratum of each of the design's cells. By stratum, its group's participants.
        self.stratum_of_cell: list[dict[int, int]] = []
        self.participants: list[NDArray[np.intp]] = []
        for design in designs:
            self._add_group(design, correlated)
        self.members = [sorted(set(strata.values())) for strata in self.stratum_of_cell]
        if equal_variances is True:
            self.blocks = [list(range(len(self.strata)))]
        else:
            self.blocks = (
                self.members if equal_variances else [[k] for k in range(len(self.strata))]
            )
        self.places = self._assign_coordinates()

    def _add_group(self, design: Design, correlated: bool) -> None:
        cells = design.participants_by_stratum
        largest = max(cells, key=lambda cell: len(cells[cell]))
        hosts = {cell: cell if len(cells[cell]) >= self.min_size else largest for cell in cells}
        indices = {}
        for host in sorted(set(hosts.values())):
            participants = np.sort(np.concatenate([cells[c] for c in cells if hosts[c] == host]))
            indices[host] = len(self.strata)
            self.participants.append(participants)
            self.strata.append(GroupLikelihood(design.of(participants), correlated))
        self.stratum_of_cell.append({cell: indices[host] for cell, host in hosts.items()})

    def _assign_coordinates(self) -> NDArray[np.intp]:
        first, split = self.strata[0], self.coefficient_count
        width = split + len(first.entries[0])
        places = np.arange(len(self.strata) * width).reshape(-1, width)
        for members in self.members:
            places[members, :split] = places[members[0], :split]
        for block in self.blocks:
            places[block, split:] = places[block[0], split:]
        parameters = first.design.forest.parameters
        tied = [first.design.intercepts[parameters.index(name)] for name in self.shared]
        places[:, tied] = places[0, tied]
        return np.unique(places, return_inverse=True)[1]

    @property
    def coefficient_count(self) -> int:
        """Of one stratum, whose further coordinates are those of its covariance matrix."""
        return len(self.strata[0].spread)

    @cached_property
    def coefficient_indices(self) -> NDArray[np.intp]:
        return np.unique(self.places[:, : self.coefficient_count])

    def get_strata(self, groups: Iterable[int]) -> list[int]:
        return sorted({stratum for group in groups for stratum in self.members[group]})

    def get_blocks(self, groups: Iterable[int]) -> list[int]:
        strata = set(self.get_strata(groups))
        return [index for index, block in enumerate(self.blocks) if strata.intersection(block)]

    def get_connected_strata(self, groups: Iterable[int]) -> list[int]:
        """Return the strata whose likelihood depends on a coordinate of these groups."""
        coordinates = self.places[self.get_strata(groups)]
        return np.flatnonzero(np.isin(self.places, coordinates).any(axis=1)).tolist()

    def get_root(self, stratum: int, points: Floats) -> Floats:
        """Return the Cholesky factor of a stratum's covariance matrix, by (..., effect, effect)."""
        return self.strata[stratum].own_root(points[..., self.places[stratum]])

    def compute_pooled_root(self, group: int, points: Floats) -> Floats:
        """Return R, by (..., effect, column), for which RR' is the cells' mean covariance."""
        strata, counts = np.unique([*self.stratum_of_cell[group].values()], return_counts=True)
        weights = np.sqrt(counts / counts.sum())
        roots = [w * self.get_root(k, points) for k, w in zip(strata, weights, strict=True)]
        return np.concatenate(roots, axis=-1)

    def build_regressors(self, parameter: int) -> list[Floats]:
        """Return each stratum's regressors of a parameter, by (participant, coordinate)."""
        matrices = []
        for stratum, indices in zip(self.strata, self.places, strict=True):
            columns = np.flatnonzero(stratum.spread[:, parameter])
            matrices.append(np.zeros((len(stratum.columns), len(self.coefficient_indices))))
            targets = np.searchsorted(self.coefficient_indices, indices[columns])
            matrices[-1][:, targets] = stratum.columns[:, columns]
        return matrices

    @cached_property
    def _projections(self) -> list[tuple[Floats, Floats]]:
        """By parameter, all strata's regressors and their pseudoinverse."""
        stacked = map(np.concatenate, map(self.build_regressors, range(self._parameter_count)))
        return [(x, np.linalg.pinv(x, rtol=1e-8)) for x in stacked]

    @property
    def _parameter_count(self) -> int:
        return len(self.designs[0].forest.parameters)

    def transform_means(self, point: Floats, transform: Callable[[Floats], Floats]) -> Floats:
        """Return the point whose participants' expected probits are nearest the transformed ones.

        `transform` takes them by (participant, parameter), with the strata in order.
        """
        coefficients, moved = point[self.coefficient_indices], point.copy()
        means = np.column_stack([x @ coefficients for x, _ in self._projections])
        for (_, inverse), change in zip(
            self._projections, (transform(means) - means).T, strict=True
        ):
            moved[self.coefficient_indices] += inverse @ change
        return moved

    @cached_property
    def leverages(self) -> Floats:
        """How many of a parameter's coefficients a stratum determines, by (stratum, parameter)."""
        diagonals = [np.einsum("na,an->n", x, inverse) for x, inverse in self._projections]
        return (
            np.array([self._get_indicator(k) for k in range(len(self.strata))])
            @ np.array(diagonals).T
        )

    def _get_indicator(self, stratum: int) -> Floats:
        return np.repeat(np.eye(len(self.strata))[stratum], [*map(len, self.participants)])

    def find_free_means(self, stratum: int) -> NDArray[np.bool_]:
        """Return by parameter whether its mean can change in this stratum alone."""
        indicator = self._get_indicator(stratum)
        fitted = np.array([x @ (inverse @ indicator) for x, inverse in self._projections])
        return np.asarray(abs(fitted - indicator).max(axis=1) < 1e-6)

    @cached_property
    def block_sizes(self) -> NDArray[np.intp]:
        return np.array([sum(len(self.participants[k]) for k in block) for block in self.blocks])

    @cached_property
    def block_leverages(self) -> Floats:
        return np.array([self.leverages[block].sum(axis=0) for block in self.blocks])

    @cached_property
    def block_df(self) -> Floats:
        """Participants, less the leverage of the parameter that has most."""
        return np.asarray(np.maximum(self.block_sizes - self.block_leverages.max(axis=1), 1))
