"""Bounds between time bins: by participant or common, and which parameters depend on them."""

import numpy as np
import pytest
from scipy import stats

import mptbayes as mpt
from tests.support.paths import FORMAT_2
from tests.support.timed import MEDIANS, RECOGNITION, RT_MPT

BRANCHES = {"detect": "D", "guess": "(1-D)"}


@pytest.fixture(scope="module")
def data():
    populations = {
        name: mpt.Population.latent_trait(median=MEDIANS | {"motor": motor}, sigma=0.1)
        for name, motor in {"young": 400, "old": 700}.items()
    }
    return mpt.simulate(RT_MPT, populations, participants=6, items=40, unit="ms", seed=1)


@pytest.mark.parametrize(
    ("transform", "expected"),
    [
        (lambda model: model, "fast_detect fast_guess"),
        (lambda model: model.restrict("fast_guess = 0.5", "g = 0.5"), "fast_detect"),
        (lambda model: model.restrict("fast_guess = fast_detect"), "fast_guess"),
        (
            lambda model: model.restrict("fast_guess < fast_detect", "g < D"),
            "fast_detect fast_guess fast_guess_ratio",
        ),
        (lambda model: model.restrict("fast_guess = s * fast_detect"), "fast_detect fast_guess s"),
        (lambda model: model.rename(fast_detect="D", D="fast_detect"), "D fast_guess"),
        (
            lambda model: model.for_conditions(["a", "b"], shared="fast_guess"),
            "fast_detect_a fast_detect_b fast_guess",
        ),
        (
            lambda model: model.define("fast_guess = phi(k * lag)", real="k", columns="lag"),
            "fast_detect k",
        ),
        (
            lambda model: (
                model.define("fast_guess = u * v", "g = w * w")
                .rename(u="x")
                .for_conditions(["a", "b"], shared=["v", "fast_detect"])
            ),
            "fast_detect v x_a x_b",
        ),
    ],
)
def test_participant_relative_parameters_survive_rewriting_and_storage(data, transform, expected):
    model = transform(mpt.bin_times(RECOGNITION, data, BRANCHES).model)
    common = transform(mpt.bin_times(RECOGNITION, data, BRANCHES, bounds="common").model)
    for original, names in ((model, expected.split()), (common, [])):
        restored = mpt.estimator_from_json(mpt.MaximumLikelihood(original).to_json()).model
        assert sorted(original.forest.participant_relative) == names
        assert sorted(restored.forest.participant_relative) == names


def test_model_with_the_same_names_is_not_taken_for_binned():
    model = mpt.parse_model("t yes_fast fast_a\nt yes_slow (1-fast_a)")
    restored = mpt.estimator_from_json(mpt.MaximumLikelihood(model).to_json()).model
    assert model.forest.participant_relative == restored.forest.participant_relative == ()


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("two", "fast_detect fast_guess fast_guess_ratio"),
        ("three", "fast1_detect fast1_guess fast2_detect fast2_guess"),
    ],
)
def test_binned_fits_of_format_2_are_recognised(name, expected):
    fit = mpt.load_fit(FORMAT_2 / f"times_{name}_bins.nc")
    assert sorted(fit.model.forest.participant_relative) == expected.split()
    assert "each participant's own times" in fit.write_up().methods


def test_common_bounds_are_lognormal_quantiles_of_all_times(data, tmp_path):
    binned = mpt.bin_times(RECOGNITION, data, BRANCHES, bins=3, bounds="common")
    trials = data.to_trials()
    logs = np.log(trials["rt"])
    expected = stats.lognorm(logs.std(), scale=np.exp(logs.mean())).ppf([1 / 3, 2 / 3])
    np.testing.assert_allclose(binned.bounds, np.tile(expected, (12, 1)))
    fastest = (trials["rt"] <= expected[0]).groupby(trials["participant"]).sum()
    assert binned.data.counts.filter(like="bin1").sum(axis=1).tolist() == fastest.tolist()

    mpt.MaximumLikelihood(binned.model).fit(binned.data).save(tmp_path / "fit.nc")
    text = mpt.load_fit(tmp_path / "fit.nc").write_up()
    assert f"all participants' times ({expected[0]:.4g} and {expected[1]:.4g} ms)" in text.methods
    assert any(reference.startswith("Heck, D. W., & Erdfelder") for reference in text.references)


def test_bounds_are_validated_and_must_match_between_model_and_data(data):
    with pytest.raises(mpt.MPTError, match="bounds must be one of 'participant', 'common'"):
        mpt.bin_times(RECOGNITION, data, BRANCHES, bounds="pooled")
    model = mpt.bin_times(RECOGNITION, data, BRANCHES, bounds="common").model
    with pytest.raises(mpt.MPTError, match="different bounds="):
        mpt.MaximumLikelihood(model).fit(mpt.bin_times(RECOGNITION, data, BRANCHES).data)


def test_plan_takes_common_bounds_into_its_fit_and_fingerprint(data, tmp_path):
    data.to_trials().to_csv(tmp_path / "trials.csv", index=False)
    results = []
    for line in ("", 'bounds = "common"'):
        (tmp_path / "plan.toml").write_text(f"""seed = 1
[model]
builtin = "2ht"
restrictions = ["Do = Dn"]
[model.time_bins]
distributions = {{ detect = "Do", guess = "(1-Do)" }}
{line}
[data]
file = "trials.csv"
trials = {{ outcome = "rt", unit = "ms" }}
[estimator]
family = "MaximumLikelihood"
""")
        results.append(mpt.run_plan(tmp_path / "plan.toml"))
    expected = mpt.bin_times(RECOGNITION, data, BRANCHES, bounds="common").data.counts
    np.testing.assert_array_equal(results[1].fit.data.counts, expected)
    assert results[0].fingerprint != results[1].fingerprint


@pytest.mark.parametrize("kind", [mpt.LatentTrait, mpt.MaximumLikelihood])
def test_only_common_bounds_compare_the_speed_of_groups(data, kind):
    """The old are 300 ms slower, which bounds by participant remove."""

    def fit_bins(**options):
        binned = mpt.bin_times(RECOGNITION, data, BRANCHES, **options)
        return kind(binned.model, group="group").fit(binned.data, seed=1)

    relative = fit_bins()
    assert set(relative.effects().index.get_level_values("parameter")) == {"D", "g"}
    assert set(relative.difference("young", "old").index) == {"D", "g"}
    assert "group on fast_" not in relative.write_up().results
    with pytest.raises(mpt.MPTError, match="bounds='common'"):
        relative.test("fast_detect[young] > fast_detect[old]")
    assert relative.test("fast_detect > fast_guess").verdict == "supported"
    common = fit_bins(bounds="common")
    assert common.effects().loc[("fast_detect", "group"), "verdict"] == "supported"
    assert common.difference("young", "old").loc["fast_detect", "lower"] > 0
