"""What a fit has computed so far. A fit that resumes goes through the same steps, and looks these up as it goes."""

import threading
import time
from collections.abc import Callable, Mapping

import numpy as np

SAVE_SECONDS = 10


class Checkpoint:
    """Arrays by name. Any thread may add to them."""

    def __init__(
        self,
        arrays: Mapping[str, np.ndarray] | None = None,
        write: Callable[[dict[str, np.ndarray]], None] | None = None,
    ) -> None:
        """`write` is given all the arrays now and then."""
        self.arrays, self._write = dict(arrays or {}), write
        self._lock, self._due = threading.RLock(), time.monotonic() + SAVE_SECONDS

    def find(self, stem: str, *names: str) -> list[np.ndarray] | None:
        """What was kept under these names, if it was."""
        return [self.arrays[f"{stem}_{name}"] for name in names] if f"{stem}_{names[0]}" in self.arrays else None

    def keep(self, stem: str, **arrays: np.ndarray) -> None:
        """Add or replace arrays that belong together."""
        with self._lock:
            self.arrays |= {f"{stem}_{name}": x for name, x in arrays.items()}
            if time.monotonic() > self._due:
                self.save()

    def save(self) -> None:
        """Write now."""
        with self._lock:
            if self._write and self.arrays:
                self._write(self.arrays)
            self._due = time.monotonic() + SAVE_SECONDS
