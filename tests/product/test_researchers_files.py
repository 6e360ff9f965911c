"""Every file in ../shared/data loads, with the counts that a plain reading gives."""

import re

import numpy as np
import pandas as pd
import pytest

import mptbayes as mpt
from tests.support.examples import pairs_model

BAYEN = "pairclustering-bayen1990/"
# Data file: its model (a file, or the trees of a built-in model), and how to read it.
WIDE = {
    "2htm-workshop/2htm.csv": (
        "2htm-workshop/2htm.eqn",
        {"covariates": "2htm-workshop/covariates.csv"},
    ),
    "2htm-workshop/2htm_group2.csv": ("2htm-workshop/2htm.eqn", {}),
    "2htm-workshop/2htm_within.csv": ("2htm-workshop/2htm_within.eqn", {}),
    "2htsm-arnold2013/arnold2013.csv": ("2htsm-arnold2013/2htsm.eqn", {}),
    "2htsm-arnold2013/data_both.csv": (
        "2htsm-arnold2013/2htsm.eqn",
        {"covariates": "2htsm-arnold2013/group.csv"},
    ),
    "2htsm-arnold2013/data_encoding.csv": (
        "2htsm-arnold2013/2htsm.eqn",
        {"covariates": "2htsm-arnold2013/pc_encoding.csv"},
    ),
    "2htsm-arnold2013/data_retrieval.csv": (
        "2htsm-arnold2013/2htsm.eqn",
        {"covariates": "2htsm-arnold2013/pc_retrieval.csv"},
    ),
    "benchmark/binding80.csv": ("benchmark/binding.eqn", {}),
    "benchmark/pair1000.csv": ("benchmark/pair.eqn", {}),
    "benchmark/source24.csv": ("benchmark/source.eqn", {}),
    "hindsight-coolin2016/Coolin2016.csv": ("hindsight-coolin2016/HB_Coolin2016.eqn", {}),
    "pairclustering-klauer2006/PairClustering.exported.csv": (
        9,
        {"participant": "ID", "within": "trial"},
    ),
    "pairclustering-riefer2002/LeeWagenmakers.exported.csv": (
        7,
        {"participant": "row", "within": "trial"},
    ),
    "pairclustering-riefer2002/MemoryDeficits.exported.csv": (
        7,
        {"participant": "ID", "within": "trial"},
    ),
    "pd-hmmtree/pd.dat": ("pd-hmmtree/pd.eqn", {}),
    "pm-smith2011/Smithetal2011.csv": ("pm-smith2011/PM.eqn", {}),
    "pm-smith2011/Smithetal2011_groups.csv": ("pm-smith2011/PM.eqn", {}),
    "quad-calanchini/Errors.noid.csv": (
        "quad-calanchini/quad.eqn",
        {"covariates": "quad-calanchini/Conditions.csv"},
    ),
    "roc-jaeger2012/Jaeger_2012.csv": ("roc-jaeger2012/2htm.eqn", {}),
}
MDT = {
    BAYEN + "EA1GR.MDT": BAYEN + "EA1GR.EQN",
    BAYEN + "EA2GR.MDT": BAYEN + "EA2GR.EQN",
    "source-multitreer/source.mdt": "source-multitreer/source.eqn",
    "wsw-klauer-wegener/klauerdata.mdt": "wsw-klauer-wegener/wsw_two_cond.eqn",
}
RESTRICTIONS = {
    "2htm-workshop/2htm_constraints.txt": ("2htm-workshop/2htm.eqn", ("dn",)),
    "2htsm-arnold2013/restrictions.txt": ("2htsm-arnold2013/2htsm.eqn", ("D1", "d1", "g", "b")),
    "ttb-restrictions/ttb.1.restr": ("ttb-restrictions/ttb.model", ("x1",)),
    "ttb-restrictions/ttb.2.restr": ("ttb-restrictions/ttb.model", ("p5",)),
}
OTHERS = ["2htsm-ott2024/E3_events.csv", "2htm-rt-bins/2HTM-data.csv", "roc-broeder-exp1/exp1.txt"]


def model_files(shared):
    return [
        path
        for path in shared.glob("*/*")
        if re.search(r"(\.eqn|\.model|\.mpt|bins\.txt)$", path.name, re.IGNORECASE)
    ]


def test_no_file_is_left_out(shared):
    covariates = [options["covariates"] for _, options in WIDE.values() if "covariates" in options]
    covered = {shared / name for name in (*WIDE, *MDT, *RESTRICTIONS, *OTHERS, *covariates)} | set(
        model_files(shared)
    )
    assert {
        path
        for path in shared.glob("*/*")
        if not path.name.endswith(("_estimates.csv", "_gof.csv"))
    } == covered


def test_models(shared):
    sizes = {
        path.name: (
            len((model := mpt.read_model(path)).trees),
            len(model.categories),
            len(model.parameters),
        )
        for path in model_files(shared)
    }
    known = {
        "HB_Coolin2016.eqn": (3, 30, 19),
        "quad.eqn": (8, 16, 5),
        "2HTM-RT_4bins.txt": (2, 16, 11),
        "oberauer2006.dual.model": (1, 16, 8),
        "model_orig.eqn": (2, 16, 12),
        "jdm-TTB.mpt": (3, 6, 1),
        "pc-model_2g_2lags.mpt": (6, 20, 8),
        "wsw.eqn": (3, 12, 9),
    }
    assert {name: sizes[name] for name in known} == known


@pytest.mark.parametrize("name", WIDE)
def test_wide_tables(shared, name):
    model, options = WIDE[name]
    model = pairs_model(model) if isinstance(model, int) else mpt.read_model(shared / model)
    data = mpt.read_data(
        shared / name,
        model,
        **{key: shared / value if key == "covariates" else value for key, value in options.items()},
    )
    plain = pd.read_csv(shared / name, sep=None, engine="python")
    np.testing.assert_array_equal(data.counts, plain[list(model.categories)])
    if "covariates" in options:
        extra = pd.read_csv(shared / options["covariates"])
        pd.testing.assert_frame_equal(data.to_frame()[extra.columns], extra)


@pytest.mark.parametrize("name", MDT)
def test_mdt(shared, name):
    model = mpt.read_model(shared / MDT[name])
    found = re.findall(r"^(\w+)\s+(\d+)\s*$", (shared / name).read_text(), re.MULTILINE)
    expected = [
        [int(count) for label, count in found if label == category] for category in model.categories
    ]
    assert mpt.read_data(shared / name, model).counts.T.to_numpy().tolist() == expected


@pytest.mark.parametrize("name", RESTRICTIONS)
def test_restriction_files(shared, name):
    assert (
        mpt.read_model(shared / RESTRICTIONS[name][0], restrictions=shared / name).parameters
        == RESTRICTIONS[name][1]
    )


def test_projects_hold_their_data(shared):
    totals = {
        path.name: int(mpt.read_data(path, mpt.read_model(path)).counts.sum().sum())
        for path in shared.glob("*/*.mpt")
    }
    assert totals == {
        "2HTM-RT_2bins.mpt": 200,
        "jdm-TTB.mpt": 60,
        "jdm-WADDprob.mpt": 60,
        "pc-model_2g_2lags.mpt": 2400,
        "pc-model_2g_2lags_order_constraints_on_r.mpt": 2400,
        "wsw_klauer88_exp1.mpt": 2976,
    }


def test_table_without_a_header(shared):
    model, path = mpt.read_model(shared / "roc-broeder-exp1/model_orig.eqn"), shared / OTHERS[2]
    names = [f"{kind}_{k}" for kind in ("OLD", "NEW") for k in range(1, 9)]
    for columns in (names, "sorted"):
        np.testing.assert_array_equal(
            mpt.read_data(path, model, columns=columns).counts[names], np.loadtxt(path)
        )
    with pytest.raises(mpt.MPTError, match="no header"):
        mpt.read_data(path, model)


def test_long_tables(shared):
    plain = pd.read_csv(shared / OTHERS[0])
    mapping = {(source, said): source + said for source in "ABN" for said in "ABN"}
    data = mpt.read_trials(
        shared / OTHERS[0],
        mpt.builtin_model("2htsm"),
        within="item_type",
        stimulus="source",
        response="resp",
        mapping=mapping,
        count="n",
    )
    assert len(data) == 81
    assert (
        data.counts.sum().to_dict()
        == plain.groupby(plain["source"] + plain["resp"])["n"].sum().to_dict()
    )
    data = mpt.read_trials(shared / OTHERS[1], mpt.builtin_model("2ht"))
    assert data.counts.iloc[0].to_dict() == {"hit": 76, "miss": 24, "cr": 67, "fa": 33}


def test_a_mistyped_category_shows_against_the_data(shared):
    model = mpt.read_model(shared / "wsw-klauer-wegener/wsw.eqn")
    with pytest.raises(mpt.MPTError, match="'BAC'"):
        mpt.read_data(
            pd.DataFrame(
                1, index=[0], columns=[name for name in model.categories if name != "BAC"]
            ),
            model,
        )


@pytest.mark.slow
def test_a_mode_that_rests_on_a_few_participants_gets_its_share(shared):
    """docs/speed.md describes the two modes."""
    model = mpt.read_model(shared / "pm-smith2011/PM.eqn")
    data = mpt.read_data(shared / "pm-smith2011/Smithetal2011_groups.csv", model)
    fit = mpt.LatentTrait(model).fit(data.exclude("WM_EX == 1"), seed=1)
    assert fit.converged
    low_p = fit.idata["posterior"]["theta"].sel(parameter="P").to_numpy()[..., 95] < 0.5
    assert (np.diff(low_p).sum(axis=1) > 10).all(), "every chain changes sides"
