"""Compiled programs on disk."""

import os
import struct
import subprocess
import sys

import pandas as pd
import pytest

import tfp_joint as tj
from support import PAPER, command, plain_environment
from tfp_joint import cache, limits

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="of POSIX permissions")


def test_concurrent_runs_share_it_damage_is_survived_and_it_holds_no_data(tmp_path):
    def start(name):
        arguments = command("fit", PAPER / "Int_null.yaml", "--out", tmp_path / name)
        return subprocess.Popen(arguments, env=plain_environment() | {cache.VARIABLE: str(tmp_path / "cache")})

    assert [x.wait() for x in [start("first"), start("beside")]] == [0, 0]
    folder, frame = tmp_path / "cache" / "programs", pd.read_csv(PAPER / "cohort.csv")
    assert folder.stat().st_mode & 0o077 == 0
    stored = b"".join(x.read_bytes() for x in folder.rglob("*") if x.is_file())
    for number in (*frame["fev1"][:20], *frame["time"][1:9], frame["fev1"].mean(), frame["age"].mean()):
        assert struct.pack("d", number)[2:] not in stored

    damaged, *others = sorted(folder.glob("*.zip"), key=lambda x: x.stat().st_size)
    size, whole = damaged.stat().st_size, [x.read_bytes() for x in others]
    damaged.write_bytes(damaged.read_bytes()[: size // 2])
    assert start("last").wait() == 0
    assert whole and [x.read_bytes() for x in others] == whole
    assert cache.read(damaged)
    first, *rest = (tj.load_fit(tmp_path / x).datatree["posterior"] for x in ("first", "beside", "last"))
    assert all(first.equals(x) for x in rest)


def test_a_flipped_bit_is_a_miss(tmp_path):
    cache.write(entry := tmp_path / "entry", {"graph": b"program" * 100})
    assert cache.read(entry) == {"graph": b"program" * 100}
    entry.write_bytes(entry.read_bytes().replace(b"program", b"programs"[1:], 1))
    assert cache.read(entry) == {}


def test_the_least_recently_used_go_and_other_files_stay(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "CACHE_BYTES", 2500)
    (tmp_path / "notes.txt").write_bytes(bytes(9000))
    old, used, new = (tmp_path / f"{x * 64}.zip" for x in "abc")
    for age, entry in enumerate((used, old)):
        cache.write(entry, {"graph": bytes(1000)})
        os.utime(entry, (age, age))
    cache.read(used)
    cache.write(new, {"graph": bytes(1000)})
    assert set(tmp_path.iterdir()) == {used, new, tmp_path / "notes.txt"}


def test_a_folder_that_others_can_write_is_not_used(tmp_path, monkeypatch):
    monkeypatch.setenv(cache.VARIABLE, str(tmp_path))
    assert cache.folder.__wrapped__() == tmp_path / "programs"
    (tmp_path / "programs").chmod(0o777)
    assert cache.folder.__wrapped__() is None
