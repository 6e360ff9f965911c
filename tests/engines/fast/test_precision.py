"""The sampler's density in single precision is the exact one, within 0.001. Data are simulated."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numba.core.errors import UnsupportedError

import mptbayes as mpt
from mptbayes.engines.fast.engine import targets_of
from mptbayes.engines.fast.target import Target, Workspace
from mptbayes.kernel.jit import entry
from mptbayes.kernel.lanes import EXACT, PACKETS, SINGLES
from tests.support.configurations import MODEL, OTHERS, PLAIN


def assert_close_to_exact(target, lanes):
    spaces = [
        Workspace(Target(tuple(replace(group, lanes=own) for group in target.groups)))
        for own in (lanes, EXACT)
    ]
    for position in np.random.default_rng(1).uniform(0.2, 0.8, (3, target.n_coordinates)):
        (value, gradient), (exact, slopes) = (space.log_density(position) for space in spaces)
        assert np.isfinite(exact)
        assert 0 < abs(value - exact) < 1e-3
        np.testing.assert_allclose(gradient, slopes, rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("lanes", [SINGLES, PACKETS], ids=str)
@pytest.mark.parametrize("name", PLAIN | OTHERS)
def test_every_kind_of_model(random_target, name, lanes):
    _, target = random_target((PLAIN | OTHERS)[name], np.random.default_rng(0))
    assert_close_to_exact(target, lanes)


@pytest.mark.parametrize(("kept", "alike"), [(1, True), (0.9, True), (0.4, False)])
def test_single_trials_with_crossed_items(recognition, kept, alike):
    rng, (person, word) = np.random.default_rng(2), np.divmod(np.arange(11 * 61), 61)
    answers = rng.choice(recognition.categories, len(word))
    table = pd.DataFrame({"id": person, "word": word, "category": answers})
    data = mpt.read_trials(table[rng.random(len(word)) < kept], recognition, item="word")
    estimator = mpt.LatentTrait(recognition, formulas="D + g ~ (1 | word)")
    (target,) = targets_of(estimator._checked(data))
    memory = Workspace(target).memory.groups[0]
    assert target.groups[0].lanes == PACKETS
    assert [bool(term.alike) for term in memory.crossed] == [alike] * 2
    assert_close_to_exact(target, PACKETS)

    # The likelihood itself, as the design computes it from the same effects.
    space, (group,) = Workspace(target), target.groups
    space.log_density(np.random.default_rng(3).uniform(0.2, 0.8, target.n_coordinates))
    people, items = (
        np.moveaxis(units.effects, -1, 1).reshape(-1, 2)[: units.n_units]
        for units in space.memory.groups[0].units
    )
    scores = group.design.log_likelihood(people, np.empty(0), list(items.T), True)[1]
    found = np.moveaxis(space.memory.groups[0].units[0].scores, -1, 1).reshape(-1, 2)
    np.testing.assert_allclose(found[: len(scores)], scores, atol=1e-4)


DEEP = mpt.parse_model(
    "t all a^25\n" + "\n".join(f"t some a^{k}*(1-a)" for k in range(1, 25)) + "\nt some (1-a)"
)


@pytest.mark.parametrize(
    ("estimator", "count", "lanes"),
    [
        (mpt.LatentTrait(MODEL), 20, SINGLES),
        (mpt.LatentTrait(MODEL), 20_000, EXACT),
        (mpt.LatentTrait(MODEL, contaminants=True), 20, EXACT),
        (mpt.LatentTrait(MODEL.define("c = phi(d)", real="d")), 20, EXACT),
        (mpt.LatentTrait(DEEP), 20, EXACT),
    ],
)
def test_single_precision_is_used_only_where_it_suffices(estimator, count, lanes):
    table = pd.DataFrame(count, range(5), list(estimator.model.categories))
    assert targets_of(estimator._checked(table))[0].groups[0].lanes == lanes


def test_compiled_code_cannot_count_from_the_end():
    def last(values):
        return values[-1]

    with pytest.raises(UnsupportedError, match="negative"):
        entry(last)(np.ones(2))
