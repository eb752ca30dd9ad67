"""A fit that is cut short, or extended, ends with the draws of one that ran straight through."""

import signal
import subprocess
import time

import pytest

import tfp_joint as tj
from support import PAPER, command, heed_interrupts, plain_environment, run_cli
from tfp_joint import sampling
from tfp_joint.inference.target import Target

SPEC = PAPER / "GP_JM.yaml"


def same(fit, other):
    return all(fit.datatree[x].equals(other.datatree[x]) for x in ("posterior", "sample_stats"))


def counting(monkeypatch, stop_at=None):
    """The list of compiled calls, which are interrupted from this one on."""
    calls, run = [], Target.run

    def counted(self, program, *arguments):
        if len(arguments) > 1:
            calls.append(int(arguments[-1]))
            if stop_at and sum(calls) > stop_at:
                raise KeyboardInterrupt
        return run(self, program, *arguments)

    monkeypatch.setattr(Target, "run", counted)
    return calls


@pytest.mark.parametrize("stop_at", [400, 2000])
def test_an_interrupted_fit_goes_on_to_the_same_draws(example_fit, stop_at, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        counting(patch, stop_at)
        tj.fit(SPEC, checkpoint=tmp_path / "work")
    with pytest.raises(tj.StorageError, match="another spec"):
        tj.fit(tj.load_spec(SPEC, ["sampler.seed=2"]), checkpoint=tmp_path / "work", resume=True)
    calls = counting(monkeypatch)
    assert same(tj.fit(SPEC, checkpoint=tmp_path / "work", resume=True), example_fit)
    assert sum(calls) <= 4 * (250 + example_fit.spec.sampler.draws) - stop_at / 2


def test_a_saved_fit_is_extended(example_fit, tmp_path, monkeypatch):
    example_fit.save(tmp_path / "fit")
    longer = tj.load_spec(SPEC, {"sampler.draws": example_fit.spec.sampler.draws + 100})
    straight, calls = tj.fit(longer), counting(monkeypatch)
    assert same(tj.fit(longer, resume=tj.load_fit(tmp_path / "fit")), straight)
    assert sum(calls) == 400
    with pytest.raises(tj.JointModelError, match="ask for more"):
        tj.fit(tj.load_spec(SPEC, ["sampler.draws=100"]), resume=example_fit)


def test_a_file_that_is_no_checkpoint_is_left_alone(tmp_path):
    (file := tmp_path / "notes").write_text("mine")
    with pytest.raises(tj.StorageError, match="not a checkpoint"):
        tj.fit(SPEC, checkpoint=file)
    assert file.read_text() == "mine"


@pytest.mark.slow
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_the_command_resumes_after_a_signal(how, tmp_path):
    arguments, checkpoint = ("fit", SPEC, "--set", "sampler.draws=15000"), tmp_path / "GP_JM_fit.checkpoint"
    with subprocess.Popen(
        command(*arguments), cwd=tmp_path, env=plain_environment(), preexec_fn=heed_interrupts
    ) as process:
        while process.poll() is None and not checkpoint.exists():
            time.sleep(0.1)
        process.send_signal(how)
    assert [x.name for x in tmp_path.iterdir()] == [checkpoint.name]
    assert "Going on from the earlier run" in run_cli(*arguments, "--resume", cwd=tmp_path).stderr
    assert not checkpoint.exists()
    assert same(tj.load_fit(tmp_path / "GP_JM_fit"), tj.fit(tj.load_spec(SPEC, arguments[3:])))


@pytest.mark.slow
def test_chains_in_one_batch_as_on_a_gpu_reach_the_same_posterior(example_fit, monkeypatch):
    monkeypatch.setattr(sampling, "BATCHED", ("CPU:0",))
    fit, expected = tj.fit(SPEC), example_fit.summary()
    assert fit.diagnostics.passed
    assert ((fit.summary()["mean"] - expected["mean"]).abs() < 0.2 * expected["sd"]).all()
