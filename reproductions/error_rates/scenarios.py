"""The simulated experiments. Two groups differ in one parameter, and in nothing else."""

from collections.abc import Sequence
from dataclasses import dataclass

from scipy.special import ndtr, ndtri

import mptbayes as mpt

COIN = mpt.parse_model("t yes p\nt no (1-p)")
RECOGNITION = mpt.builtin_model("2ht").restrict("Do = Dn").rename(Do="D")
PAIRS = mpt.builtin_model("pair_clustering")
SOURCE = mpt.builtin_model("2htsm").restrict("D1=D2=D3; d1=d2; a=g").rename(D1="D", d1="d", a="g")
GROUPS = ("a", "b")
SIGMA, RHO = 0.5, 0.6


@dataclass(frozen=True)
class Scenario:
    """Group b has `effect` raised by `shift` on the probit scale.

    `null` is the same in both groups, and correlates with `effect` by RHO within them. All other
    correlations are 0, and every probit SD is SIGMA.
    """

    name: str
    model: mpt.Model
    medians: dict[str, float]
    effect: str
    null: str
    shift: float
    participants: tuple[int, int]
    items: int

    def median(self, group: str) -> dict[str, float]:
        shifted = ndtr(ndtri(self.medians[self.effect]) + self.shift * GROUPS.index(group))
        return self.medians | {self.effect: float(shifted)}

    def population(self, group: str) -> mpt.Population:
        return mpt.Population.latent_trait(
            median=self.median(group), sigma=SIGMA, rho={(self.effect, self.null): RHO}
        )

    @property
    def condition(self) -> mpt.Condition:
        return mpt.Condition(
            self.model,
            {group: self.population(group) for group in GROUPS},
            participants=dict(zip(GROUPS, self.participants, strict=True)),
            items=self.items,
        )


SCENARIOS = (
    Scenario("unequal", RECOGNITION, {"D": 0.5, "g": 0.35}, "g", "D", 0.6, (6, 30), 100),
    Scenario("bound", RECOGNITION, {"D": 0.93, "g": 0.3}, "g", "D", 0.9, (20, 20), 40),
    Scenario("sparse", PAIRS, {"c": 0.5, "r": 0.6, "u": 0.35}, "u", "c", 0.6, (25, 25), 8),
    Scenario("small", SOURCE, {"D": 0.5, "d": 0.5, "g": 0.5, "b": 0.5}, "D", "d", 0.7, (9, 12), 40),
)


def build_unequal_condition(
    sizes: Sequence[int], sigmas: Sequence[float], shift: float
) -> mpt.Condition:
    """Return groups with these probit SDs of D and g, whose D has the median and mean 1/2.

    The first group's g is higher by `shift` probits. D and g are uncorrelated.
    """
    names = [f"g{index + 1}" for index in range(len(sizes))]
    populations = {
        name: mpt.Population.latent_trait(
            median={"D": 0.5, "g": float(ndtr(shift * (name == names[0])))}, sigma=sigma
        )
        for name, sigma in zip(names, sigmas, strict=True)
    }
    participants = dict(zip(names, sizes, strict=True))
    return mpt.Condition(RECOGNITION, populations, participants=participants, items=60)


# Ten variable patients with forty controls, and six groups of which the small ones vary most.
UNEQUAL_SHIFT = 0.8
UNEQUAL_VARIANCES = {
    "patients": build_unequal_condition((10, 40), (0.8, 0.3), UNEQUAL_SHIFT),
    "six groups": build_unequal_condition(
        (12, 6, 6, 8, 20, 20), (0.5, 0.8, 0.8, 0.5, 0.3, 0.3), UNEQUAL_SHIFT
    ),
}
