"""The pilots' search for modes, on simulated counts and made-up records of chains."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtr, ndtri

import mptbayes as mpt
from mptbayes.engines.fast import modes, pilot
from mptbayes.engines.fast.compiled.memory import Record
from mptbayes.engines.fast.engine import targets_of
from mptbayes.engines.fast.nuts import Segment, run_chains
from mptbayes.engines.fast.target import Workspace
from mptbayes.kernel.lanes import from_blocks
from mptbayes.progress import Progress
from tests.support.configurations import FORMULAS, MODEL, OTHERS, PLAIN

# p and 1 - p give the same counts.
MIRROR = mpt.parse_model("t same p*p\nt same (1-p)*(1-p)\nt mixed p*(1-p)\nt mixed (1-p)*p")
PEOPLE, DRAWS = 30, 50


def target_of(model, counts):
    data = mpt.read_data(pd.DataFrame(counts), model)
    return targets_of(mpt.LatentTrait(model, allow_unidentified=True)._analysis(data.sample))[0]


@pytest.fixture(scope="module")
def mirrored():
    """Every participant's p is 0.1 or 0.9."""
    return target_of(MIRROR, {"same": [820] * PEOPLE, "mixed": [180] * PEOPLE})


def chain_at(p, centre, scale, rng):
    """The record of a chain whose participants stay near these probabilities."""
    effects = ndtri(np.broadcast_to(p, PEOPLE))[:, None] + rng.normal(0, 0.05, (DRAWS, PEOPLE, 1))
    ones = np.ones((DRAWS, 1))
    population = (centre * ones, scale * ones, 0 * ones, 0 * ones, ones[..., None])
    return Record(np.zeros((DRAWS, 0)), *population, effects, 0 * effects)


def test_only_participants_on_whom_chains_disagree_are_disputed():
    rng, p = np.random.default_rng(0), np.full(PEOPLE, 0.9)
    p[[3, 7]] = 0.1
    chains = [chain_at(own, 1, 0.3, rng) for own in (0.9, 0.9, p)]
    assert not modes.disputed_participants(chains[:2]).any()
    assert np.flatnonzero(modes.disputed_participants(chains)).tolist() == [3, 7]


def test_the_chains_that_go_on_cover_every_cluster():
    places = np.array([[0, 0], [0.1, 0], [5, 0], [0, 0.1], [5.1, 0], [0, 3]])
    assert modes.most_diverse(places, 3) == [0, 4, 5]
    assert sorted(modes.most_diverse(np.zeros((4, 2)), 4)) == [0, 1, 2, 3]


def test_modes_of_equal_mass_keep_their_chains(mirrored):
    rng = np.random.default_rng(1)
    chains = [chain_at(p, ndtri(p), 0.2, rng) for p in (0.9, 0.1, 0.9)]
    leaders, effects = modes.settle(chains, mirrored.groups[0], rng)
    assert leaders.tolist() == [0, 1, 2]
    np.testing.assert_array_equal(effects, [chain.effects[-1] for chain in chains])


def test_a_stranded_participant_joins_the_others(mirrored):
    rng, p = np.random.default_rng(2), np.full(PEOPLE, 0.9)
    p[4] = 0.1
    chains = [chain_at(own, ndtri(0.9), 0.2, rng) for own in (0.9, p)]
    leaders, effects = modes.settle(chains, mirrored.groups[0], rng)
    assert leaders.tolist() == [0, 1]
    assert ndtr(effects[1, 4, 0]) == pytest.approx(0.9, abs=0.03)
    np.testing.assert_array_equal(effects[1, 5:], chains[1].effects[-1, 5:])


def test_a_chain_in_a_mode_without_mass_follows_the_best(mirrored):
    """Split evenly, each participant has a quarter of the density, which makes e^-42 in all."""
    rng = np.random.default_rng(3)
    chains = [chain_at([0.1, 0.9] * 15, 0, 1.3, rng), chain_at(0.9, ndtri(0.9), 0.2, rng)]
    leaders, effects = modes.settle(chains, mirrored.groups[0], rng)
    assert leaders.tolist() == [1, 1]
    assert (effects > 0).all()


def test_a_chain_that_is_stuck_at_a_perfect_correlation_follows_the_others():
    model = mpt.parse_model("s yes p\ns no (1-p)\nt left q\nt right (1-q)")
    (group,) = target_of(model, dict.fromkeys(model.categories, [50] * PEOPLE)).groups
    rng, ones = np.random.default_rng(5), np.ones((DRAWS, 2))

    def chain(place, root):
        effects = rng.normal(place, 0.05, (DRAWS, PEOPLE, 2))
        roots = np.tile(root, (DRAWS, 1, 1))
        return Record(ones[:, :0], 0 * ones, ones, 0 * ones, 0 * ones, roots, effects, 0 * effects)

    chains = [chain(0, np.eye(2)), chain(2, [[0.0, 1.0], [0.0, 1.0]])]
    assert modes.settle(chains, group, rng)[0].tolist() == [0, 0]


def test_the_worst_fitted_participants_are_released_to_their_own_estimates(coin):
    yes, rng = np.arange(PEOPLE) + 50, np.random.default_rng(4)
    (group,) = target_of(coin, {"yes": yes, "no": 100 - yes}).groups
    chains = [chain_at(0.5, 0, 0.05, rng) for _ in range(4)]
    for count, chain, effects in zip(
        (0, 6, 12, 24), chains, modes.released(chains, group), strict=True
    ):
        (moved,) = np.nonzero(effects[:, 0] != chain.effects[-1, :, 0])
        assert len(moved) == count
        # Noise in the records may swap neighbours.
        assert (moved >= PEOPLE - count - 2).all()
        np.testing.assert_allclose(ndtr(effects[moved, 0]), yes[moved] / 100, atol=1e-6)


def test_pilots_start_chains_in_both_of_two_mirror_modes(mirrored):
    target, starts, _ = pilot.pilot(mirrored, 4, np.random.default_rng(5), Progress(False))
    space, medians = Workspace(target), []
    for start in starts:
        space.log_density(start)
        medians.append(ndtr(space.memory.groups[0].units[0].population.centre[0]))
    assert [min(medians), max(medians)] == pytest.approx([0.1, 0.9], abs=0.03)


@pytest.mark.parametrize(
    "estimator",
    [
        mpt.LatentTrait(MODEL, correlated=False, formulas=FORMULAS),
        PLAIN["beta"],
        OTHERS["shared beta"],
    ],
)
def test_a_new_parameterisation_leaves_chains_where_they_were(estimator, random_target):
    rng = np.random.default_rng(6)
    _, target = random_target(estimator, rng)
    start, segment = rng.uniform(0.2, 0.5, target.n_coordinates), Segment(30, 30, scores=True)
    (run,) = run_chains(target, [start], segment, rng, lambda _: None)
    stage = pilot._reparameterised(target, [run], rng)
    space = Workspace(stage.target)
    space.log_density(stage.starts[0])
    for before, after, memory, records in zip(
        target.groups, stage.target.groups, space.memory.groups, run.records, strict=True
    ):
        coefficients = memory.hyper[memory.first_coefficient :]
        np.testing.assert_allclose(coefficients, records[0].coefficients[-1], atol=1e-5)
        for was, now, units, record in zip(
            before.units, after.units, memory.units, records, strict=True
        ):
            effects = from_blocks(units.effects + units.shifts, units.n_units)
            np.testing.assert_allclose(
                effects @ now.to_design.T, record.effects[-1] @ was.to_design.T, atol=1e-5
            )
