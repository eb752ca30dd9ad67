"""Whole processes, timed."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
SHARED = ROOT.parent / "shared"
PAPER = ROOT / "specs" / "paper"
PROGRAM = Path(sys.executable).with_name("tfp-joint")


class Run(NamedTuple):
    seconds: float
    gigabytes: float
    status: int
    output: str


def timed(*command, cache=None, allowed=(0,)):
    """Its output is both streams. `cache` is a folder of compiled programs; by default the user's."""
    environment = os.environ | ({"TFP_JOINT_CACHE": str(cache)} if cache else {})
    with tempfile.TemporaryFile("w+") as log:
        started = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log, env=environment)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        log.seek(0)
        run = Run(seconds, usage.ru_maxrss / 2**20, os.waitstatus_to_exitcode(status), log.read())
    if run.status not in allowed:
        sys.exit(f"{command} failed:\n{run.output}")
    return run
