"""A progress bar on standard error, when that is a terminal."""

import os
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO

from pubsub_cli.output import counted


@contextmanager
def progress_bar(file: IO[bytes], count: Callable[[], int]) -> Iterator[None]:
    """Shows the count of events and, unless the file is a pipe, how much of it was read."""
    if sys.stderr is None or not sys.stderr.isatty() or file.isatty():
        yield
        return
    from rich import progress  # Imported here, since it is slow to load.
    from rich.console import Console, RenderableType

    descriptor = file.fileno()
    found = os.fstat(descriptor)
    size = found.st_size if stat.S_ISREG(found.st_mode) else None

    class Bar(progress.Progress):
        def get_renderables(self) -> Iterator[RenderableType]:
            for task in self.task_ids:
                read = os.lseek(descriptor, 0, os.SEEK_CUR) if size else 0
                self.update(task, completed=read, description=counted(count(), "event"))
            yield from super().get_renderables()

    with Bar(
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TextColumn("{task.description}"),
        progress.TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
    ) as bar:
        bar.add_task("", total=size)
        yield
