"""Mistyped labels, and exclusion rules that meet missing values."""

import itertools

import numpy as np
import pandas as pd
import pytest

import mptbayes as mpt
from mptbayes.expressions import evaluate


def grouped(coin, labels):
    return mpt.read_data(pd.DataFrame({"g": labels, "yes": 7, "no": 3}), coin)


@pytest.mark.parametrize(
    "slip",
    [
        "young.",
        "young,",
        "'young",
        "yuong",
        "youn",
        "youngg",
        "yoing",
        "ｙｏｕｎｇ",
        "<b>young</b>",
        "**young**",
    ],
)
def test_a_mistyped_group_or_level(coin, slip):
    data = grouped(coin, ["young", slip, "young", "old", "old"])
    for estimator in (
        mpt.MaximumLikelihood(coin, group="g"),
        mpt.LatentTrait(coin, formulas="p ~ g"),
    ):
        with pytest.raises(mpt.MPTError, match=r"participant '2'.*typing error"):
            estimator.fit(data)


@pytest.mark.parametrize(
    "pair",
    [
        ("A+", "A-"),
        ("1", "-1"),
        ("5", ".5"),
        ("1.1", "11"),
        ("groupA", "groupB"),
        ("list_a", "list_b"),
        ("block1", "block2"),
        ("male", "female"),
        ("f", "m"),
        ("low", "high"),
    ],
)
def test_labels_that_differ_on_purpose(coin, pair):
    assert tuple(grouped(coin, [pair[0], *pair]).sample.groups("g")) in (pair, ("5", "0.5"))


def test_alike_words_are_groups_when_each_has_several_members(coin):
    assert list(grouped(coin, ["slow", "low"] * 2).sample.groups("g")) == ["slow", "low"]
    assert list(grouped(coin, ["old", "old\u200b", "old\u00a0"]).sample.groups("g")) == ["old"]


def test_a_typographic_minus_is_a_minus(coin):
    assert grouped(coin, ["−3.75", "２", "1"]).to_frame()["g"].tolist() == [-3.75, 2, 1]


def test_a_categorical_of_numbers_is_a_factor(coin):
    data = grouped(coin, pd.Categorical([0, 1, 2] * 3))
    for same in (data, data.exclude("participant == '1'"), mpt.read_data(data.to_frame(), coin)):
        design = mpt.LatentTrait(coin, formulas="p ~ g")._analysis(same.sample).design
        assert sorted(design.predictors["g"].levels) == ["0", "1", "2"]
    assert len(data.exclude("g > 1")) == 6


@pytest.fixture
def people(coin):
    columns = {"yes": [9, 0, 2, 5], "no": [1, 0, 8, 5], "age": [20, np.nan, 70, 30]}
    columns |= {"site": ["north", None, "south", "north"], "g": ["old", "young", "o", "old"]}
    return mpt.read_data(pd.DataFrame(columns), coin)


@pytest.mark.parametrize(
    ("rule", "excluded"),
    [
        ("g in ('old')", "14"),
        ("g in 'old'", "14"),
        ("g not in ('old')", "23"),
        ("g in ('o', 'young')", "23"),
        ("yes in (9)", "1"),
        ("g == 'withdrawn'", ""),
        ("missing(age) or age > 60", "23"),
        ("not missing(age) and age > 60", "3"),
        ("missing(site)", "2"),
        ("missing(yes / no) or (yes / no < 1)", "23"),
        ("age > 60 or yes + no == 0", "23"),
        ("age > 60 and yes > 0", "3"),
    ],
)
def test_rules(people, rule, excluded):
    assert people.exclude(rule).excluded["participant"].tolist() == list(excluded)


@pytest.mark.parametrize(
    "rule",
    [
        "age > 60",
        "not age <= 60",
        "age != 20",
        "10 < age < 25",
        "age not in [20]",
        "yes / (yes + no) < 0.5",
        "site == 'south'",
        "site not in ['north']",
        "max(age, yes) > 60",
        "age > 60 or yes > 8",
        "not age",
    ],
)
def test_a_rule_that_cannot_be_decided_names_the_participant(people, rule):
    with pytest.raises(mpt.MPTError, match=r"participant '2'.*missing\(x\)"):
        people.exclude(rule)


@pytest.mark.parametrize("rule", ["g == 'Old'", "g in ['yuong']", "g == ['old', 'a', 'b', 'c']"])
def test_a_rule_that_would_miss_its_aim(people, rule):
    with pytest.raises(mpt.MPTError, match=r"Did you mean|Cannot evaluate"):
        people.exclude(rule)


@pytest.mark.parametrize("rule", ["a > 0 and b > 0", "a > 0 or not b > 0", "not (a < 1 and b > 0)"])
def test_a_rule_is_undecided_only_if_the_missing_value_matters(rule):
    for values in itertools.product([0.0, 1.0, np.nan], repeat=2):
        options = [[0.0, 1.0] if np.isnan(value) else [value] for value in values]
        possible = {eval(rule, {"a": a, "b": b}) for a, b in itertools.product(*options)}
        found = evaluate(rule, dict(zip("ab", values, strict=True)).get)
        assert np.isnan(found) if len(possible) == 2 else {bool(found)} == possible
