"""Odd models and data work in every output, or get an MPTError where an output cannot exist."""

import pandas as pd
import pytest

import mptbayes as mpt

RECOGNITION = mpt.builtin_model("2ht").restrict("Do = Dn")
HOSTILE = "=<script>$x_1^{$"


def simulated(model, participants, items=12):
    population = mpt.Population.beta(mean=dict.fromkeys(model.parameters, 0.5), sd=0.2)
    return mpt.simulate(
        model,
        population,
        participants={"NA": participants, HOSTILE: participants},
        items=items,
        seed=1,
    ).to_frame()


def cases():
    coin, pairs = mpt.parse_model("t yes p\nt no (1-p)"), mpt.builtin_model("pair_clustering")
    names = pairs.rename(c="d", r="D", u="d1")
    many = mpt.parse_model("\n".join(f"t{k} y{k} p{k}\nt{k} n{k} (1-p{k})" for k in range(19)))
    zeros = simulated(RECOGNITION, 6).assign(fa=0)
    zeros.loc[0, list(RECOGNITION.categories)] = 0
    return {
        "one tree and parameter": (coin, simulated(coin, 6)),
        "one participant": (pairs, simulated(pairs, 1)),
        "19 parameters": (many, simulated(many, 4)),
        "similar names": (names, simulated(names, 6)),
        "zero cells": (RECOGNITION, zeros),
        "empty tree": (pairs, simulated(pairs, 6, {"pairs": 12, "singles": 0})),
    }


ESTIMATORS = {
    "trait": (mpt.LatentTrait, {}),
    "beta": (mpt.BetaMPT, {}),
    "pooled": (mpt.NonHierarchical, {}),
    "unpooled": (mpt.NonHierarchical, {"pooling": "none"}),
    "ml": (mpt.MaximumLikelihood, {}),
    "ml alone": (mpt.MaximumLikelihood, {"pooling": "none"}),
    "marginal": (mpt.MarginalML, {}),
    "classes": (mpt.LatentClass, {}),
}
# What cannot exist.
REFUSED = {
    ("one participant", "marginal"): {"fit"},
    ("one participant", "classes"): {"fit"},
    ("19 parameters", "marginal"): {"fit"},
    ("one tree and parameter", "trait"): {"correlations"},
    ("one tree and parameter", "beta"): {"correlations"},
    ("one tree and parameter", "unpooled"): {"correlations"},
    ("one participant", "beta"): {"correlations"},
    ("one participant", "unpooled"): {"correlations"},
    "pooled": {"correlations", "reliability"},
    "ml": {"participants"},
}
OUTPUTS = (
    "summary",
    "correlations",
    "participants",
    "check_fit",
    "diagnostics",
    "reliability",
    "prior_to_posterior",
    "classes",
    "memberships",
    "population",
)


@pytest.mark.parametrize("kind", ESTIMATORS)
@pytest.mark.parametrize("case", cases())
def test_every_output(case, kind, tmp_path):
    (model, frame), (family, options) = cases()[case], ESTIMATORS[kind]
    estimator = family(model, group="group", **options)
    refused = REFUSED.get((case, kind), set()) | REFUSED.get(kind, set())
    if "fit" in refused:
        with pytest.raises(mpt.MPTError, match="participants"):
            estimator.fit(frame)
        return
    fit = estimator.fit(
        frame, seed=1, **({"draws": 40, "chains": 2} if hasattr(estimator, "priors") else {})
    )
    for name in filter(lambda name: hasattr(fit, name), OUTPUTS):
        if name in refused:
            with pytest.raises(mpt.MPTError):
                getattr(fit, name)()
        else:
            output = getattr(fit, name)(
                **({"bootstrap": 20} if name == "check_fit" and not hasattr(fit, "idata") else {})
            )
            assert repr(output)
            assert "<script>" not in output._repr_html_()
    assert list(fit.difference("NA", HOSTILE).index) == list(model.parameters)
    loaded = mpt.load_fit(fit.save(tmp_path / "fit.nc"))
    pd.testing.assert_frame_equal(loaded.summary(), fit.summary())
    assert loaded.estimator == estimator
    pd.testing.assert_frame_equal(loaded.data.to_frame(), fit.data.to_frame())
