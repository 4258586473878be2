"""A progress bar that appears only on a terminal, and only once the work has proved long."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

QUIET_SECONDS = 2.0


@contextmanager
def progress(description: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yields the function to call with each amount of work that is finished."""
    started, completed = time.monotonic(), 0
    on_terminal = sys.stderr is not None and sys.stderr.isatty()
    bar: Any = None

    def advance(amount: int) -> None:
        nonlocal bar, completed
        completed += amount
        if bar is not None:
            bar.update(bar.task_ids[0], completed=completed)
        elif on_terminal and completed < total and time.monotonic() - started >= QUIET_SECONDS:
            from rich.console import Console
            from rich.progress import Progress

            bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
            bar.add_task(description, total=total, completed=completed)
            stack.enter_context(bar)

    with ExitStack() as stack:
        yield advance
