"""The command line, as a process."""

import shutil
import signal
import subprocess

import pytest

import tfp_joint as tj
from support import PAPER, SAVED_V1, command, heed_interrupts, run_cli

SPEC = PAPER / "GP_JM.yaml"


def test_help_and_check_do_not_load_tensorflow():
    assert "summary" in run_cli("--help", tensorflow=False).stdout
    result = run_cli("check", SPEC, tensorflow=False)
    assert (result.returncode, result.stdout, result.stderr) == (0, tj.check(SPEC) + "\n", "")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["fit", "absent.yaml"], "absent.yaml: cannot read the spec"),
        (["fit", SPEC, "--set", "longitudinal.outcome=fev"], "Did you mean 'fev1'?"),
        (["fit", SPEC, "--set", "data.time=end"], "never changes within any subject"),
        (["fit", SPEC, "--set", "priors.frailty={distribution: HalfNormal, scale: 1}"], "Did you mean 'frailty_sd'?"),
        (["fit", SPEC, "--data", "absent.csv"], "No such file"),
        (["fit", SPEC, "--out", SAVED_V1], "already holds a fit"),
        (["fit", SPEC, "--device", "tpu"], "tpu"),
        (["summary", "."], "not a saved fit"),
        (["check", SPEC, "--set", 'longitudinal.outcome="\\e[2Jfev1"'], "\\x1b[2Jfev1"),
    ],
)
def test_bad_input_gets_one_message_and_status_2_before_tensorflow(arguments, message, tmp_path):
    result = run_cli(*arguments, cwd=tmp_path, tensorflow=False)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr
    assert "Traceback" not in result.stderr
    assert "\x1b" not in result.stderr
    assert not list(tmp_path.iterdir())


def test_failed_diagnostics_are_saved_with_status_3(tmp_path):
    result = run_cli("fit", PAPER / "Int_null.yaml", "--set", "sampler.draws=20", "--out", tmp_path)
    assert result.returncode == 3
    assert "Diagnostics FAILED" in result.stdout
    assert not tj.load_fit(tmp_path).diagnostics.passed


@pytest.mark.parametrize("how", [signal.SIGINT, pytest.param(signal.SIGKILL, marks=pytest.mark.slow)])
def test_an_interrupted_run_leaves_the_earlier_fit_alone(how, tmp_path):
    shutil.copytree(SAVED_V1, tmp_path / "out")
    arguments = command(
        "fit", PAPER / "Int_null.yaml", "--set", "sampler.draws=100000", "--out", tmp_path / "out", "--force"
    )
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True, preexec_fn=heed_interrupts) as process:
        assert any("left" in line for line in process.stderr)
        process.send_signal(how)
        assert "Traceback" not in process.stderr.read()
    assert process.returncode == (130 if how == signal.SIGINT else -how)
    assert {path.name for path in tmp_path.iterdir()} <= {"out", "out.checkpoint"}
    assert how == signal.SIGKILL or (tmp_path / "out.checkpoint").exists()  # after a kill, only if one was due
    assert (tmp_path / "out" / "fit.nc").read_bytes() == (SAVED_V1 / "fit.nc").read_bytes()
