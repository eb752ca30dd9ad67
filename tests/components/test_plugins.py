"""Plug-ins from packages and scripts. Each case has its own process, since a registry lasts as long as that."""

import json
import re
import shutil
import subprocess
import sys

import pytest

import tfp_joint as tj
from support import ROOT, command, make_spec, plain_environment, run_cli, small_frame
from tfp_joint.components.hazards import Weibull
from tfp_joint.components.registry import KINDS, registered

EXAMPLE = ROOT / "docs" / "example-plugin"
SCRIPT, SPEC = EXAMPLE / "tfp_joint_example.py", EXAMPLE / "model.yaml"


def install(folder, name, source):
    """As pip would leave a package that has an entry point."""
    (folder / f"{name}.py").write_text(source)
    (about := folder / f"{name}-1.0.dist-info").mkdir()
    (about / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
    (about / "entry_points.txt").write_text(f"[tfp_joint.components]\n{name} = {name}\n")


def run_in(folder, *arguments):
    environment = plain_environment() | {"PYTHONPATH": str(folder)}
    return subprocess.run(command(*arguments, tensorflow=False), capture_output=True, text=True, env=environment)


def test_packages_are_found_and_a_broken_one_harms_no_other(tmp_path):
    install(tmp_path, "good", SCRIPT.read_text())
    install(tmp_path, "broken", "import absent_library")
    listed = run_in(tmp_path, "components").stdout
    assert "saturating (from the package good 1.0)" in listed
    assert "width (2)" in listed
    assert "broken 1.0 failed to load: ModuleNotFoundError" in listed
    assert "saturating" in json.dumps(json.loads(run_in(tmp_path, "schema").stdout))
    assert "visits_unplanned" in run_in(tmp_path, "check", SPEC).stdout
    for change, message in (("width=-1", "greater than 0"), ("widht=1", "Did you mean 'width'")):
        result = run_in(tmp_path, "check", SPEC, f"--set=association.{change}")
        assert (result.returncode, message in result.stderr) == (2, True)


def test_a_name_clash_is_an_error(tmp_path):
    install(tmp_path, "one", SCRIPT.read_text())
    result = run_in(tmp_path, "components", "--plugin", SCRIPT)
    assert (result.returncode, "Both the package one 1.0 and the script" in result.stderr) == (2, True)
    install(tmp_path, "two", SCRIPT.read_text())
    result = run_in(tmp_path, "check", SPEC)
    assert (result.returncode, "Rename or remove one" in result.stderr) == (2, True)
    with pytest.raises(tj.PluginError, match="Both the package tfp-joint"):
        tj.register("weibull")(type("Mine", (Weibull,), {"__module__": "mine"}))


def test_a_spec_cannot_load_a_script():
    for name in (SCRIPT, "tfp_joint_example:Saturating"):
        result = run_cli("check", SPEC, f"--set=association={name}", cwd=EXAMPLE, tensorflow=False)
        assert (result.returncode, "unknown association" in result.stderr) == (2, True)


@pytest.mark.slow
def test_a_fit_outlives_its_plugin(tmp_path):
    script = shutil.copy(SCRIPT, tmp_path)
    fitted = run_cli("fit", SPEC, "--plugin", script, cwd=tmp_path)
    assert fitted.returncode == 0, fitted.stdout
    later = run_cli("summary", tmp_path / "model_fit", tensorflow=False)
    assert later.stdout.startswith(fitted.stdout)
    assert "'saturating' from the script tfp_joint_example.py, which is not loaded" in later.stdout


def test_a_scripts_components_reach_a_worker_process():
    code = f"""
import multiprocessing, operator, tfp_joint as tj
tj.load_plugin({str(SCRIPT)!r})
with multiprocessing.get_context("spawn").Pool(1) as pool:
    print(pool.apply(tj.check, [tj.load_spec({str(SPEC)!r})]))
"""
    assert (
        "saturating (width=3.0)" in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    )


def test_knots_are_saved_with_the_spec():
    spec = make_spec().with_components({("visits", "hazard"): registered("hazard")["spline"].component()})
    prepared = tj.compile_model(spec, small_frame()).blueprint.spec
    assert len(prepared.visits.hazard.knots) == 4
    assert tj.compile_model(prepared, small_frame(30)).blueprint.spec == prepared


def test_nothing_outside_components_asks_which_one_it_has():
    built_in = [(name, x.component.__name__) for kind in KINDS for name, x in registered(kind).items() if x.built_in]
    names, classes = ("|".join(x) for x in zip(*built_in, strict=True))
    asks = rf"""\.name\s*(==|!=|in)\s*\(?["']({names})["']|isinstance\([^)]*\b({classes})\b"""
    asks += r"|components\.(hazards|flexible_hazards|associations|processes)"
    files = [x for x in (ROOT / "tfp_joint").rglob("*.py") if x.parent.name != "components"]
    assert len(files) > 40
    assert [x.name for x in files if re.search(asks, x.read_text())] == []
