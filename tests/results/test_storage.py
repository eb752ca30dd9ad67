"""Saved fits."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
import xarray as xr

import tfp_joint as tj
from support import SAVED_V1, run_cli


@pytest.fixture
def saved():
    return tj.load_fit(SAVED_V1)


def contents(folder):
    return {path.relative_to(folder): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_a_version_1_fit_opens_whole(saved):
    """`format_1` was written by the first release. It must never be regenerated."""
    table = pd.read_csv(SAVED_V1 / "summary.csv", index_col="parameter")
    pd.testing.assert_frame_equal(saved.summary(), table)
    posterior = saved.datatree["posterior"]
    assert float(posterior["longitudinal"].sel(longitudinal_term="age").mean()) == pytest.approx(
        table.loc["longitudinal[age]", "mean"]
    )
    assert saved.spec == tj.load_spec(SAVED_V1 / "spec.yaml")
    assert saved.spec.visits.hazard.name == "weibull"
    assert saved.datatree["constant_data"].sizes["subject_index"] == 20
    assert saved.posterior.cohort.fixed.labels == ("age", "sex[T.male]")
    assert saved.priors["frailty_sd"].startswith("HalfNormal")
    assert "reference level is 'female'" in saved.notes[0]
    assert saved.diagnostics.draws == 2 * 50
    assert not saved.diagnostics.passed


def test_it_opens_without_tensorflow(saved):
    result = run_cli("summary", SAVED_V1, tensorflow=False)
    assert (result.returncode, result.stdout, result.stderr) == (0, f"{saved}\n", "")


def test_a_new_fit_round_trips_and_suits_arviz(example_fit, tmp_path):
    import arviz_stats.accessors  # noqa: F401

    example_fit.save(tmp_path / "deep" / "out")
    folder = tmp_path / "deep" / "out"
    assert sorted(path.name for path in folder.iterdir()) == ["fit.nc", "spec.yaml", "summary.csv"]
    assert (folder / "summary.csv").read_text().startswith("parameter,mean,sd,q2.5,q97.5,ess_bulk,ess_tail,r_hat\n")
    assert tj.load_fit(folder).datatree.identical(example_fit.datatree)
    with xr.open_datatree(folder / "fit.nc") as tree:
        assert tree.attrs["format_version"] == 1
        assert "tensorflow-probability" in tree.attrs["library_versions"]
        ess = tree["posterior"].to_dataset().azstats.ess()
    assert float(ess["visits"].sel(visits_term="age")) == pytest.approx(
        example_fit.summary().loc["visits[age]", "ess_bulk"]
    )


def test_an_earlier_fit_is_replaced_only_by_force_and_other_files_stay(saved, example_fit, tmp_path):
    saved.save(tmp_path / "out")
    (tmp_path / "out" / "notes").mkdir()
    (tmp_path / "out" / "notes" / "spec.yaml").write_text("mine")
    before = contents(tmp_path)
    with pytest.raises(tj.StorageError, match="already holds a fit"):
        example_fit.save(tmp_path / "out")
    assert contents(tmp_path) == before
    example_fit.save(tmp_path / "out", force=True)
    assert contents(tmp_path).keys() == before.keys()
    assert (tmp_path / "out" / "notes" / "spec.yaml").read_text() == "mine"
    assert str(tj.load_fit(tmp_path / "out")) == str(example_fit)


def test_force_never_replaces_what_is_not_a_fit(saved, tmp_path):
    (tmp_path / "spec.yaml").write_text("mine")
    for target in (tmp_path, tmp_path / "spec.yaml", tmp_path / "spec.yaml" / "out"):
        with pytest.raises(tj.StorageError):
            saved.save(target, force=True)
    assert contents(tmp_path) == {Path("spec.yaml"): b"mine"}


@pytest.mark.parametrize("error", [OSError(28, "No space left on device"), KeyboardInterrupt()])
@pytest.mark.parametrize("moment", ["writing", "renaming"])
def test_a_failed_save_leaves_nothing_and_harms_nothing(saved, tmp_path, monkeypatch, error, moment):
    shutil.copytree(SAVED_V1, tmp_path / "old")
    before, rename = contents(tmp_path), Path.rename

    def fail(*_, **__):
        raise error

    if moment == "writing":
        monkeypatch.setattr(xr.DataTree, "to_netcdf", fail)
    else:
        monkeypatch.setattr(Path, "rename", lambda self, to: fail() if self.suffix == ".draft" else rename(self, to))
    for name in ("old", "new"):
        with pytest.raises((tj.StorageError, KeyboardInterrupt)):
            saved.save(tmp_path / name, force=True)
    assert contents(tmp_path) == before


def test_missing_damaged_and_later_fits_are_explained(saved, tmp_path):
    with pytest.raises(tj.StorageError, match="not a saved fit"):
        tj.load_fit(tmp_path)
    (tmp_path / "fit.nc").write_bytes((SAVED_V1 / "fit.nc").read_bytes()[:5000])
    with pytest.raises(tj.StorageError, match="damaged"):
        tj.load_fit(tmp_path)
    saved.datatree.attrs["format_version"] = 99
    saved.save(tmp_path / "later")
    with pytest.raises(tj.StorageError, match="Upgrade tfp-joint"):
        tj.load_fit(tmp_path / "later")
