"""Compiled programs on disk. Data are their arguments, so they hold the model's structure and the arrays' shapes.

An entry is a zip file, whose checksums reveal damage. The cache only ever saves time: any fault in it is a miss.
"""

import hashlib
import os
import platform
import re
import tempfile
import time
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from tfp_joint import limits

VARIABLE = "TFP_JOINT_CACHE"
_OURS = re.compile(r"[0-9a-f]{64}\.zip|.*\.draft|jit_.*-cache")


def default_folder() -> str:
    """Where the command line keeps it."""
    return os.path.expanduser(Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "tfp-joint"))  # noqa: PTH111


@cache
def folder() -> Path | None:
    """The user's own folder of entries, trimmed to size; or None if there is to be, or can be, none."""
    if (given := os.environ.get(VARIABLE, "")) in ("", "off"):
        return None
    try:
        (found := Path(given).expanduser().absolute() / "programs").mkdir(0o700, parents=True, exist_ok=True)
        # An entry is machine code, so nobody else may have been able to write it.
        if hasattr(os, "getuid") and (found.stat().st_uid != os.getuid() or found.stat().st_mode & 0o077):
            return None
        tempfile.TemporaryFile(dir=found).close()
    except OSError:
        return None
    _trim(found)
    return found


def _trim(place: Path) -> None:
    """Remove the entries that were used longest ago, and what killed processes left."""
    with suppress(OSError):
        total = 0
        for file in sorted(place.rglob("*"), key=lambda x: -x.stat().st_mtime):
            stale = file.stat().st_mtime < time.time() - 86_400 and file.relative_to(place).parts[0].endswith(
                ".scratch"
            )
            total += file.stat().st_size * bool(_OURS.fullmatch(file.name))
            if stale or (total > limits.CACHE_BYTES and _OURS.fullmatch(file.name)):
                with suppress(OSError):
                    file.rmdir() if file.is_dir() else file.unlink()


@cache
def _environment() -> bytes:
    """The libraries, our own source, the processor and the compiler's flags."""
    digest = hashlib.sha256(repr((platform.machine(), platform.processor(), os.environ.get("XLA_FLAGS"))).encode())
    for library in ("tensorflow", "tensorflow-probability", "numpy", "scipy"):
        with suppress(PackageNotFoundError):
            digest.update(version(library).encode())
    with suppress(OSError):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        digest.update(repr(sorted({x for x in lines if x.startswith(("model name", "flags", "Features"))})).encode())
    for file in sorted(Path(__file__).parent.rglob("*.py")):
        digest.update(file.read_bytes())
    return digest.digest()


def entry_for(key: object) -> Path | None:
    """The file for a program that `key` describes in full."""
    place = key and folder()
    return (
        place / f"{hashlib.sha256(_environment() + repr(key).encode()).hexdigest()}.zip"
        if isinstance(place, Path)
        else None
    )


def read(entry: Path) -> dict[str, bytes]:
    """Its files, or none."""
    try:
        with zipfile.ZipFile(entry) as archive:
            files = {name: archive.read(name) for name in archive.namelist()}
        os.utime(entry)
    except Exception:  # damage shows in many ways
        return {}
    return files


def write(entry: Path, files: Mapping[str, bytes]) -> None:
    """Put a whole entry in place, or none."""
    with suppress(OSError):
        with (
            tempfile.NamedTemporaryFile(dir=entry.parent, suffix=".draft", delete=False) as draft,
            zipfile.ZipFile(draft, "w") as archive,
        ):
            for name, content in files.items():
                archive.writestr(name, content)
        Path(draft.name).replace(entry)
        _trim(entry.parent)
