"""The progress bar."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass


@dataclass(frozen=True)
class Progress:
    visible: bool = False
    restarts: int = 1

    @contextmanager
    def stage(self, name: str, steps: int, restart: int) -> Iterator[Callable[[], object]]:
        """A function to call after each of at most `steps` steps."""
        if not self.visible:
            yield lambda: None
            return
        from tqdm.auto import tqdm

        title = name if self.restarts == 1 else f"run {restart + 1}/{self.restarts}, {name}"
        with tqdm(total=steps, desc=title) as bar:
            yield bar.update
            bar.total = bar.n  # Finishing early is finishing.
