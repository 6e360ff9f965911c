"""Aggregation invariance, from a model's structure alone."""

import pytest

import mptbayes as mpt


def test_pair_clustering_is_not_invariant_but_its_extension_is(pairs):
    verdict = pairs.aggregation_invariance()
    assert not verdict.structural
    assert [(found.category, found.parameters) for found in verdict.violations] == [
        (name, ("u",)) for name in ("E2", "E3", "E3", "E4")
    ]
    assert verdict.critical_pairs == (("c", "r"), ("c", "u"))
    assert verdict.extension.rename(u_2="a") == mpt.builtin_model("pair_clustering_4")
    assert pairs.restrict("u = 0.3").aggregation_invariance().structural


def test_restrictions_can_break_invariance_and_extensions_must_be_identified(recognition):
    assert recognition.aggregation_invariance().structural
    assert not recognition.restrict("D = g").aggregation_invariance().structural
    assert mpt.parse_model("t x u^2\nt y 1-u^2").aggregation_invariance().extension is None
    compact = (
        mpt.parse_model("t x u^2\nt y 2*u*(1-u)\nt z (1-u)^2\ns a u\ns b (1-u)")
        .aggregation_invariance()
        .extension
    )
    assert compact.probabilities({"u": 0.2, "u_2": 0.7})["y"] == pytest.approx(
        0.2 * 0.3 + 0.8 * 0.7
    )
