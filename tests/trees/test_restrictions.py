"""Orders, products and new names."""

import itertools

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import mptbayes as mpt
from mptbayes.trees.orders import ranges
from mptbayes.trees.program import compile_branches, jacobian, probabilities

COINS = mpt.parse_model("\n".join(f"t{p} y{p} {p}\nt{p} n{p} (1-{p})" for p in "abcde"))
# Each pair is in ascending order of this list, so no choice of them contradicts itself.
SIDES = ["c", 0.2, "a", "e", 0.7, "b", "d"]
PAIRS = [pair for pair in itertools.combinations(SIDES, 2) if pair != (0.2, 0.7)]


@given(st.lists(st.sampled_from(PAIRS), min_size=1, max_size=5, unique=True), st.randoms())
def test_any_partial_order_is_one_model_that_fills_its_region(pairs, random):
    try:
        model = COINS.restrict([f"{small} < {large}" for small, large in pairs])
    except mpt.MPTError as error:
        assume("several bounds" not in str(error))
        raise
    assert COINS.restrict([f"{b} >= {a}" for a, b in random.sample(pairs, len(pairs))]) == model
    forest = model.forest
    assert forest.named == COINS.parameters
    assert mpt.estimator_from_json(mpt.LatentTrait(model).to_json()).model == model

    def inside(values):
        return np.all([values.get(a, a) <= values.get(b, b) + 1e-12 for a, b in pairs], axis=0)

    ratios = np.random.default_rng(0).random((40_000, 5))
    assert inside({name: forest.value_of(name, ratios) for name in "abcde"}).all()
    parts = [(k, part) for k, (_, width) in enumerate(ranges(forest)) for part in width]
    program = compile_branches(parts, forest.parameters, len(forest.auxiliary))
    volumes = probabilities(program, ratios).prod(axis=1)
    rows = [forest.reported.index(name) for name in "abcde"]
    exact = np.linalg.det(jacobian(forest.report_program, ratios[0])[rows])
    assert volumes[0] == pytest.approx(abs(exact))
    share = inside(dict(zip("abcde", ratios.T, strict=True))).mean()
    assert abs(volumes.mean() - share) < 5 * np.sqrt(2 * volumes.mean() / len(ratios))


def test_orders_add_up_over_calls_and_follow_later_equalities():
    chain = COINS.restrict("a < b < c")
    assert COINS.restrict("b < c").restrict("a < b", "a < c") == chain
    assert set(chain.parameters) == {"a_ratio", "b_ratio", "c", "d", "e"}
    assert chain.restrict("b = 0.5") == COINS.restrict("b = 0.5", "a < 0.5", "c > 0.5")
    assert chain.rename(a="x").forest.orders == (("x", "b"), ("b", "c"))
    assert chain.for_conditions(["u"], shared="c").forest.orders == (("a_u", "b_u"), ("b_u", "c"))
    assert chain.restrict("a_ratio = b_ratio").forest.named[:2] == ("c", "a_ratio")


@pytest.mark.parametrize(
    ("rules", "free", "expected"),
    [
        ("a = k; b = k", {"k": 0.3}, (0.3, 0.3)),
        ("b = s * a", {"a": 0.4, "s": 0.5}, (0.4, 0.2)),
        ("a * s = b", {"a": 0.4, "s": 0.5}, (0.4, 0.2)),
        ("b = 1 - a", {"a": 0.4}, (0.4, 0.6)),
        ("b = 1 - (1-a) * s", {"a": 0.4, "s": 0.5}, (0.4, 0.7)),
        ("b = s * k; a = k", {"k": 0.4, "s": 0.5}, (0.4, 0.2)),
        ("b = a / 2", {"a": 0.4}, (0.4, 0.2)),
        ("a = 0.8; b = 1 - a", {}, (0.8, 0.2)),
    ],
)
def test_new_names_products_and_complements(rules, free, expected):
    model = COINS.restrict("c = d = e = 0.5", rules)
    assert set(model.parameters) == set(free)
    cells = model.probabilities(free)
    assert cells[["ya", "yb"]].tolist() == pytest.approx(expected)
    assert cells[["na", "nb"]].tolist() == pytest.approx(1 - np.array(expected))


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ("a = bb", "no parameter 'bb'"),
        ("a = b = cc", "no parameter 'cc'"),
        ("k = 0.5; k = 1/2", "no parameter 'k'"),
        ("b = s * aa", "no parameter 'aa'"),
        ("b = 1 - aa", "no parameter 'aa'"),
        ("bb = s * a", "no parameter 'bb'"),
        ("b = a + c", "may leave the range"),
        ("b = 2 * a", "may leave the range"),
        ("b = s * a; a = r * b", "by itself"),
        ("a < 0.2; a > 0.6", "leave no room"),
        ("a < c; a < d; b < c; b < d", "several bounds"),
    ],
)
def test_typing_errors_and_contradictions(rules, message):
    with pytest.raises(mpt.MPTError, match=message):
        COINS.restrict(rules)
