import os
import subprocess
import sys
from pathlib import Path

import h5py
import pandas as pd
import pytest
import xarray as xr

import mptbayes as mpt
from mptbayes.formats.files import replacing
from tests.support.paths import FORMAT_1


def test_a_loaded_fit_is_the_fit(trait_fit, tmp_path):
    loaded = mpt.load_fit(trait_fit.save(tmp_path / "fit.nc"))
    assert loaded.idata.equals(trait_fit.idata)
    assert (loaded.seed, loaded.versions, loaded.converged) == (1, trait_fit.versions, True)
    pd.testing.assert_frame_equal(loaded.check_fit().table, trait_fit.check_fit().table)


@pytest.mark.parametrize("name", ["trait", "ml", "marginal", "classes"])
def test_format_1_keeps_opening(name):
    """These files of simulated data are permanent: never write them again."""
    fit = mpt.load_fit(FORMAT_1 / f"{name}.nc")
    expected = pd.read_csv(FORMAT_1 / f"{name}.csv", keep_default_na=False)
    summary = fit.summary()
    found = summary.iloc[:, 0].loc[expected.set_index(summary.index.names).index]
    assert found.tolist() == pytest.approx(expected["value"].tolist(), rel=1e-9)
    assert fit.data.excluded["rule"].tolist() == ["participant == 1"]
    assert fit.check_fit().table["p"].notna().any() or fit.df == 0


@pytest.mark.parametrize(
    "name",
    sorted({path.stem for path in FORMAT_1.glob("*.nc")} - {"trait", "ml", "marginal", "classes"}),
)
def test_format_1_opens_as_the_model_that_it_was_and_stays_so(name, tmp_path):
    fit = mpt.load_fit(FORMAT_1 / f"{name}.nc")
    levels = list(fit.summary().index.names)
    expected = pd.read_csv(FORMAT_1 / f"{name}.csv", index_col=levels)
    columns = [expected.columns[0], "lower", "upper"]
    found = pd.DataFrame(fit.summary()).loc[expected.index, columns]
    # These had Wald intervals.
    wald = {"marginal_one_parameter": ["D", "g"], "order_ml": ["a", "c"]}.get(name, [])
    if wald:
        found.loc[wald] = fit.summary(intervals="wald").loc[wald, columns]
    assert found.to_numpy() == pytest.approx(expected[columns].to_numpy(), abs=1e-5)
    again = mpt.load_fit(fit.save(tmp_path / "fit.nc"))
    pd.testing.assert_frame_equal(again.summary(), fit.summary())
    assert again.estimator == fit.estimator


def test_damaged_and_foreign_files(trait_fit, tmp_path):
    content = trait_fit.save(tmp_path / "fit.nc").read_bytes()
    middle = len(content) // 2
    xr.Dataset({"x": ("i", [1])}).to_netcdf(tmp_path / "other.nc", engine="h5netcdf")
    for broken in (
        content[:middle],
        content[:middle] + b"12345678" + content[middle + 8 :],
        b"",
        b"text",
        (tmp_path / "other.nc").read_bytes(),
    ):
        (tmp_path / "broken.nc").write_bytes(broken)
        with pytest.raises(mpt.MPTError, match=r"broken\.nc is not a fit"):
            mpt.load_fit(tmp_path / "broken.nc")
    with h5py.File(tmp_path / "fit.nc", "r+") as file:
        file.attrs["mptbayes_format"] += 1
    with pytest.raises(mpt.MPTError, match="Upgrade"):
        mpt.load_fit(tmp_path / "fit.nc")


@pytest.mark.parametrize(
    ("failure", "seen"),
    [(OSError(28, "No space left"), mpt.MPTError), (KeyboardInterrupt(), KeyboardInterrupt)],
)
def test_a_failed_save_leaves_the_old_file(trait_fit, tmp_path, monkeypatch, failure, seen):
    def failing(descriptor):
        raise failure

    (tmp_path / "fit.nc").write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", failing)
    with pytest.raises(seen):
        trait_fit.save(tmp_path / "fit.nc")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


FULL_DISK = """
import gc, resource, sys, mptbayes as mpt
fit = mpt.load_fit(sys.argv[1])
for room in (0, 1000, 30_000, 100_000):
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, resource.RLIM_INFINITY))
    try:
        fit.save(sys.argv[1])
    except mpt.MPTError:
        print("refused")
    gc.collect()
"""


@pytest.mark.skipif(os.name != "posix", reason="needs a limit on the size of files")
def test_python_survives_a_full_disk(trait_fit, tmp_path):
    content = trait_fit.save(tmp_path / "fit.nc").read_bytes()
    done = subprocess.run(
        [sys.executable, "-B", "-c", FULL_DISK, tmp_path / "fit.nc"], capture_output=True, text=True
    )
    assert (done.returncode, done.stdout.split(), done.stderr) == (0, ["refused"] * 4, "")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [content]


def test_a_locked_file_is_not_called_damaged(trait_fit, tmp_path, monkeypatch):
    fcntl = pytest.importorskip("fcntl")
    with trait_fit.save(tmp_path / "fit.nc").open("rb+") as stream:
        fcntl.flock(stream, fcntl.LOCK_EX)
        assert mpt.load_fit(tmp_path / "fit.nc").idata.equals(trait_fit.idata)

    def as_on_windows(path):
        raise PermissionError(13, "Permission denied")

    monkeypatch.setattr(Path, "read_bytes", as_on_windows)
    with pytest.raises(mpt.MPTError, match="Close any program that has it open"):
        mpt.load_fit(tmp_path / "fit.nc")


@pytest.mark.skipif(os.name != "posix", reason="needs file modes")
def test_files_get_their_folders_permissions_or_keep_their_own(tmp_path):
    (tmp_path / "ordinary").touch()
    (tmp_path / "private").touch(0o600)
    for name, like in (("new", "ordinary"), ("private", "private")):
        expected = (tmp_path / like).stat().st_mode
        with replacing(tmp_path / name) as draft:
            # Windows gives a file the permissions of the folder in which it was made.
            assert (draft.parent, draft.stat().st_mode) == (tmp_path, expected)
        assert (tmp_path / name).stat().st_mode == expected


def test_a_saved_fit_holds_only_what_the_analysis_uses(recognition, two_groups, tmp_path):
    frame = two_groups.to_frame().assign(name="Secret Name", remark="Secret words", span=range(40))
    (tmp_path / "Secret folder").mkdir()
    frame.to_csv(tmp_path / "Secret folder/data.csv", index=False)
    data = mpt.read_data(tmp_path / "Secret folder/data.csv", recognition).exclude("span == 3")
    fit = mpt.LatentTrait(recognition, group="group", formulas="D ~ age").fit(data, draws=20)

    def kept(**options):
        loaded = mpt.load_fit(fit.save(tmp_path / "fit.nc", **options))
        pd.testing.assert_frame_equal(loaded.summary(), fit.summary())
        assert loaded.data.excluded.equals(data.excluded)
        return set(loaded.data.to_frame()) - {*recognition.categories, "participant"}

    assert kept() == {"group", "age"}
    assert b"Secret" not in (tmp_path / "fit.nc").read_bytes()
    assert kept(columns="span") == {"group", "age", "span"}
    assert kept(columns=True) == {"group", "age", "span", "name", "remark"}
    assert b"Secret Name" in (tmp_path / "fit.nc").read_bytes()
    with pytest.raises(mpt.MPTError, match="spam"):
        kept(columns="spam")


def test_estimators_go_through_json(pairs):
    priors = mpt.Priors(mu={"c_ratio": mpt.Normal(1, 2)}, sigma=mpt.HalfStudentT(3))
    estimator = mpt.LatentTrait(
        pairs.restrict("c < r", "u = 1/3"), priors=priors, formulas="r ~ age", group="g"
    )
    assert mpt.estimator_from_json(estimator.to_json()) == estimator
    for text in ("[]", "{", '{"type": "os.system"}'):
        with pytest.raises(mpt.MPTError):
            mpt.estimator_from_json(text)
