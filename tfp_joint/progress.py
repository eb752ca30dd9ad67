"""Progress on standard error: a bar in a terminal or notebook, and a line now and then in a log."""

import datetime
import threading
import time
from typing import Self

from rich import progress as bars
from rich.console import Console

_LOG_SECONDS = 15


class Progress:
    """The current stage of a fit, and the time that its transitions will still take."""

    def __init__(self, show: bool | None) -> None:
        """With `show` None, it is shown only in a terminal or notebook."""
        self._console = Console(stderr=True, highlight=False, markup=False)
        live = self._console.is_terminal or self._console.is_jupyter
        self._log = bool(show) and not live
        self._bar = bars.Progress(
            bars.TextColumn("{task.description}"),
            bars.BarColumn(),
            bars.TextColumn("{task.fields[left]}"),
            console=self._console,
            transient=True,
            redirect_stdout=False,
            refresh_per_second=4,
            disable=show is False or not live,
        )
        self._task = self._bar.add_task("", total=None, left="")
        self._lock = threading.Lock()
        self._stage, self._done, self._total, self._started, self._next_log = "", 0, 0, 0.0, 0.0

    def __enter__(self) -> Self:
        if not self._bar.disable:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def stage(self, name: str, transitions: int = 0) -> None:
        """Begin a stage that has this many transitions, over all chains."""
        self._stage, self._done, self._total, self._started = name, 0, transitions, time.monotonic()
        self._next_log = self._started + 1
        self._bar.remove_task(self._task)
        self._task = self._bar.add_task(name, total=transitions or None, left="")
        if self._log:
            self._console.print(f"{name}...", soft_wrap=True)

    def say(self, message: str) -> None:
        """Print a line, if progress is shown."""
        if self._log or not self._bar.disable:
            self._console.print(message, soft_wrap=True)

    def advance(self, transitions: int) -> None:
        """Count transitions as done. Any thread may call this."""
        with self._lock:
            self._done += transitions
            now, share = time.monotonic(), self._done / max(self._total, self._done)
            left = (
                f"{share:.0%}, about {datetime.timedelta(seconds=round((now - self._started) * (1 / share - 1)))} left"
            )
            self._bar.update(self._task, completed=self._done, left=left)
            if self._log and now > self._next_log:
                self._next_log = now + _LOG_SECONDS
                self._console.print(f"  {left}", soft_wrap=True)
