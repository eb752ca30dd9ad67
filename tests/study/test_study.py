"""Studies: their tables, going on after a kill, and workers of both kinds."""

import os
import signal
import subprocess
import time

import numpy as np
import pandas as pd
import pytest

import tfp_joint as tj
from support import ROOT, command, plain_environment, run_cli
from tfp_joint.study.plan import load_plan
from tfp_joint.study.tables import tabulate
from tfp_joint.study.tasks import truths

SPEC = """
data: {subject: id, time: time}
longitudinal: {outcome: y, covariates: [time], random_effects: {intercept: false}}
simulation:
  subjects: 15
  follow_up: 3.5
  gap: 1
  parameters: {"longitudinal[Intercept]": 1, "longitudinal[time]": 2, residual_sd: 1}
sampler: {chains: 2, warmup: 50}
"""
STUDY = "spec: model.yaml\nreplicates: 6\nscenarios: {calm: , noisy: {simulation.parameters.residual_sd: 3}}\n"
TABLES = ("recovery.csv", "selection.csv", "fits.csv", "estimates.csv")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """With the results of the study in `here`, done in this process."""
    folder = tmp_path_factory.mktemp("study")
    (folder / "model.yaml").write_text(SPEC)
    (folder / "study.yaml").write_text(STUDY)
    tj.run_study(folder / "study.yaml", folder / "here", workers=0)
    return folder


def tables(folder):
    return [(folder / name).read_text() for name in TABLES]


def finished(folder):
    return list(folder.glob("work/*_*_*.json"))


def wait_for_a_fit(folder, process):
    while not finished(folder):
        assert process.poll() is None
        time.sleep(0.02)


def test_each_fit_is_the_least_squares_line_of_its_own_cohort(folder):
    estimates = pd.read_csv(folder / "here" / "estimates.csv").query(
        "scenario == 'noisy' and parameter == 'total[time]'"
    )
    cohorts = [pd.read_parquet(folder / "here" / "work" / f"1_{i}.parquet") for i in estimates["replicate"]]
    slopes = [np.polyfit(x["time"], x["y"], 1)[0] for x in cohorts]
    assert len(set(slopes)) == 6
    assert (np.abs(estimates["mean"] - slopes) < 0.2 * estimates["sd"]).all()
    assert (estimates["truth"] == 2).all()


@pytest.mark.slow
def test_a_killed_study_goes_on_to_the_same_tables(folder):
    arguments = ["study", "study.yaml", "--out", "killed", "--workers", 2]
    process = subprocess.Popen(command(*arguments), cwd=folder, env=plain_environment(), start_new_session=True)
    wait_for_a_fit(folder / "killed", process)
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    before = {path: path.stat().st_mtime_ns for path in finished(folder / "killed")}
    assert len(before) < 12
    assert run_cli(*arguments, cwd=folder).returncode == 0
    assert tables(folder / "killed") == tables(folder / "here")
    assert before == {path: path.stat().st_mtime_ns for path in before}


@pytest.mark.slow
def test_a_cluster_that_loses_a_worker_gives_the_same_tables(folder, tmp_path):
    from distributed import LocalCluster

    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
        "memory_limit": 0,
    }
    with LocalCluster(**options, local_directory=str(tmp_path)) as cluster:
        arguments = command("study", "study.yaml", "--out", "cluster", "--scheduler", cluster.scheduler_address)
        process = subprocess.Popen(arguments, cwd=folder, env=plain_environment())
        wait_for_a_fit(folder / "cluster", process)
        os.kill(next(iter(cluster.workers.values())).pid, signal.SIGKILL)
        assert len(finished(folder / "cluster")) < 12
        assert process.wait(300) == 0
    assert tables(folder / "cluster") == tables(folder / "here")


def test_a_changed_study_or_a_strange_folder_is_refused(folder):
    (folder / "other.yaml").write_text(STUDY.replace(": 3", ": 4"))
    with pytest.raises(tj.StorageError, match="has changed"):
        tj.run_study(folder / "other.yaml", folder / "here")
    with pytest.raises(tj.StorageError, match="not a study"):
        tj.run_study(folder / "study.yaml", folder)
    (folder / "other.yaml").write_text(STUDY.replace("replicates", "replicats"))
    with pytest.raises(tj.SpecError, match=r"line 2.*Did you mean 'replicates'"):
        tj.run_study(folder / "other.yaml", folder / "new")


def test_tables_count_the_fits_that_they_leave_out():
    def result(mean, lpml, status="converged"):
        row = {"mean": mean, "sd": 1, "q2.5": mean - 2, "q97.5": mean + 2}
        return {"status": status, "lpml": lpml, "estimates": {"a": row}}

    results = {("s", 1, "m"): result(1, 0), ("s", 2, "m"): result(4, 0), ("s", 3, "m"): result(99, 9, "not converged")}
    results |= {
        ("s", 1, "n"): result(0, 1),
        ("s", 2, "n"): {"status": "failed", "estimates": {}},
        ("s", 3, "n"): result(0, 1),
    }
    study = tabulate({"s": {"a": 1}}, results)
    expected = {
        "coverage": 0.5,
        "bias": 1.5,
        "rmse": 4.5**0.5,
        "coverage_mcse": 0.125**0.5,
        "bias_mcse": 1.5,
        "not_converged": 1,
    }
    assert study.recovery.loc[0, list(expected)].to_dict() == pytest.approx(expected)
    assert study.selection.query("criterion == 'lpml'")[["wins", "failed"]].to_numpy().tolist() == [[1, 0], [2, 1]]
    assert "4 converged, 1 did not and 1 failed" in str(study)


@pytest.mark.parametrize(
    ("name", "scenarios", "models"),
    [
        ("paper/study", 4, 9),
        ("paper/study_raw_age", 4, 9),
        ("studies/gasparini", 6, 2),
        ("studies/curved_trend", 1, 2),
        ("studies/dropout", 1, 2),
        ("studies/gamma_gaps", 1, 2),
    ],
)
def test_the_shipped_studies_are_valid(name, scenarios, models):
    plan = load_plan(ROOT / "specs" / f"{name}.yaml", None)
    assert (len(plan.scenarios), len(plan.models), plan.replicates) == (scenarios, models, 50)


def test_a_total_effects_truth_is_over_follow_up_as_it_is_seen():
    """Treatment adds one a year, so its total effect is half the mean time of the last visit."""
    spec = tj.load_spec(ROOT / "specs" / "studies" / "dropout_model.yaml")
    last = tj.simulate(spec, subjects=10_000).groupby("id")["time"].max()
    assert truths(spec)["total[treated]"] == pytest.approx(last.mean() / 2, abs=4 * last.std() / 2 / np.sqrt(2000))
