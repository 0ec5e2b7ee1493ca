"""A progress bar that appears only for long work, and only on a terminal or in a notebook."""

import math
import random
import time
from typing import Any, Self

from convexreg._utils.threads import is_worker, raise_if_cancelled

DISPLAY_DELAY_SECONDS = 1.0
REFRESH_SECONDS = 0.1


class Progress:
    """A context manager for a transient bar named `title`. Each update is also a cancellation point."""

    def __init__(self, title: str) -> None:
        self._title = title
        self._next_draw = float("inf") if is_worker() else time.monotonic() + DISPLAY_DELAY_SECONDS
        self._bar: Any = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.stop()

    def update(self, fraction: float, note: str = "") -> None:
        """Show that `fraction` of the work is done, with a `note` beside the bar."""
        raise_if_cancelled()
        if time.monotonic() < self._next_draw:
            return
        self._next_draw = time.monotonic() + REFRESH_SECONDS
        if self._bar is None and not self._try_start():
            self._next_draw = float("inf")
            return
        self._bar.update(self._bar.task_ids[0], completed=fraction, note=note, refresh=True)

    def show_gap(self, gap: float, target: float) -> None:
        """Show the fraction of the digits between 1 and `target` that `gap` has reached."""
        raise_if_cancelled()
        if time.monotonic() >= self._next_draw:
            self.update(math.log(min(max(gap, target), 1.0)) / math.log(target), f"gap {gap:.1e}")

    def _try_start(self) -> bool:
        state = random.getstate()  # importing rich draws a random number
        from rich import console, progress

        random.setstate(state)
        error_console = console.Console(stderr=True)
        if not (error_console.is_terminal or error_console.is_jupyter):
            return False
        self._bar = progress.Progress(
            self._title,
            progress.BarColumn(),
            progress.TextColumn("{task.fields[note]}", markup=False),
            progress.TimeElapsedColumn(),
            console=error_console,
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
        )
        self._bar.add_task("", total=1, note="")
        self._bar.start()
        return True
