import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

import mptbayes as mpt
from mptbayes.comparisons.multiverse import METHODS
from mptbayes.trees.program import probabilities


def test_all_methods_agree_on_an_invariant_model(recognition, two_groups):
    result = mpt.multiverse(recognition, two_groups, group="group", seed=1)
    assert result.failures.empty
    assert len(result.estimates) == len(METHODS) * 2 * 2
    assert result.sentence.startswith("The methods agree")
    assert (result.differences.query("parameter == 'D'")["p"] < 0.05).all()
    assert set(result.medians["method"]) == {
        "trait",
        "trait_uncorrelated",
        "trait_default",
        "marginal_ml",
    }
    assert len(result.plot().axes) == 2


def test_a_failure_costs_no_other_method_and_pooling_bias_is_named(pairs, monkeypatch):
    monkeypatch.setattr(mpt.MarginalML, "fit", lambda *_, **__: 1 / 0)
    data = mpt.simulate(
        pairs,
        mpt.Population.from_moments(mean=dict.fromkeys("cru", 0.5), sd=0.3),
        participants=100,
        items=30,
        seed=1,
    )
    result = mpt.multiverse(
        pairs, data, methods=["marginal_ml", "asymptotic_complete", "trait_default"], seed=1
    )
    assert result.failures["method"].tolist() == ["marginal_ml"]
    assert "credibly biases the pooled estimates of 'c'" in result.sentence
    assert "marginal_ml failed" in repr(result)


def exact_means(model, counts, nodes):
    """Quadrature under uniform priors. Given P and M, the trees of C1 and of C2 are independent."""
    x, w = np.polynomial.legendre.leggauss(nodes)
    x, w = (x + 1) / 2, w / 2
    axes = dict(zip("PMC", np.meshgrid(x, x, x, indexing="ij"), strict=True))
    theta = np.stack([axes[name[0]] for name in model.parameters], axis=-1)
    log_cells = np.log(probabilities(model.forest.program, theta))
    of_c1 = np.array([name[-1] in "13" for name in model.categories])
    for n in counts:
        first, second = (softmax(log_cells[..., own] @ n[own]) * w for own in (of_c1, ~of_c1))
        joint = np.einsum("p,m,pma,pm->pma", w, w, first, second.sum(axis=-1))
        other = np.einsum("p,m,pm,pmb->b", w, w, first.sum(axis=-1), second)
        margins = {
            "P": joint.sum((1, 2)),
            "M": joint.sum((0, 2)),
            "C1": joint.sum((0, 1)),
            "C2": other,
        }
        yield {name: margin @ x / margin.sum() for name, margin in margins.items()}


@pytest.mark.slow
def test_the_published_multiverse_of_smith2011(shared):
    """docs/reproductions.md has all methods, and explains the gaps."""
    model = mpt.read_model(shared / "pm-smith2011/PM.eqn")
    frame = pd.read_csv(shared / "pm-smith2011/Smithetal2011_groups.csv")
    frame["span"] = frame["WM_EX"].map({1: "low_WM", 2: "high_WM"})
    names = {
        "asymptotic_complete": ("complete", "asymptotic"),
        "asymptotic_no": ("no", "asymptotic"),
        "pb_no": ("no", "PB/MLE"),
        "simple": ("no", "simple"),
        "simple_pooling": ("complete", "simple"),
    }
    ours = mpt.multiverse(model, frame, group="span", methods=list(names), seed=1)
    published = pd.read_csv(
        shared / "pm-smith2011/PM_Smithetal2011_groups_csv_estimates.csv"
    ).set_index(["pooling", "method", "condition", "parameter"])
    counts = frame[list(model.categories)]
    pooled = counts.groupby(frame["span"]).sum()
    each = pd.DataFrame(exact_means(model, counts.to_numpy(), 60))
    exact = {
        "simple": each.groupby(frame["span"]).mean(),
        "simple_pooling": pd.DataFrame(exact_means(model, pooled.to_numpy(), 160), pooled.index),
    }
    assert len(ours.estimates) == len(names) * 8
    for row in ours.estimates.itertuples():
        theirs = published.loc[(*names[row.method], row.group, row.parameter)]
        if row.method in exact:
            # The published P of low_WM is itself further than that from the exact value.
            gap = row.estimate - exact[row.method].loc[row.group, row.parameter]
            assert abs(gap) < 4 * row.se / np.sqrt(400), row
            continue
        # Individual P and M are often unidentified, and the programs leave out different people.
        open_to_choice = row.method.endswith("_no") and row.parameter in "PM"
        in_ses = 2 if open_to_choice else 4 * np.sqrt(2 / 400)
        assert abs(row.estimate - theirs["est"]) < theirs["se"] * in_ses, row
