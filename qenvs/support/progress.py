"""A progress bar that appears only on a terminal, and only once the work has proved long."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

QUIET_SECONDS = 2.0
_showing: list[Any] = []  # work within other work gets a further row of that one's display


@contextmanager
def progress(description: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yields the function to call with each amount of work that is finished."""
    started, completed = time.monotonic(), 0
    on_terminal = sys.stderr is not None and sys.stderr.isatty()
    bar: Any = None
    row = None

    def advance(amount: int) -> None:
        nonlocal bar, row, completed
        completed += amount
        if bar is not None:
            bar.update(row, completed=completed)
        elif on_terminal and completed < total and time.monotonic() - started >= QUIET_SECONDS:
            bar = _showing[0] if _showing else stack.enter_context(_display())
            row = bar.add_task(description, total=total, completed=completed)
            stack.callback(bar.remove_task, row)

    with ExitStack() as stack:
        yield advance


@contextmanager
def _display() -> Iterator[Any]:
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        _showing.append(bar)
        try:
            yield bar
        finally:
            _showing.remove(bar)
