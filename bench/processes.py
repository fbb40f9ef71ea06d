"""A process for each library, kept from case to case, because a new one costs seconds."""

import atexit
import multiprocessing.util  # Its own exit handler must be older than ours, or it waits for ever.
import os
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any
from unittest import mock

import psutil

from bench.results import describe

Environment = tuple[tuple[str, str], ...]

_KEPT: dict[tuple[str, Environment], "Process"] = {}


class WorkerError(Exception):
    """What a process raised, in one line, or that it died."""


class Process:
    """A new interpreter that runs the functions it is sent, one at a time."""

    def __init__(self, environment: Environment = ()) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs,))
        with mock.patch.dict(os.environ, environment):  # Libraries read it as they load.
            self._process.start()
        theirs.close()
        self.rows: Any = None
        """The rows that it was last sent."""

    @property
    def alive(self) -> bool:
        return self._process.is_alive()

    def ask(self, function: Callable[..., Any], *arguments: Any, limit: float | None = None) -> Any:
        """The function's result. After `limit` seconds the process ends, with `TimeoutError`."""
        try:
            self._pipe.send((function, arguments))
            reply = self._pipe.recv() if self._pipe.poll(limit) else None
        except (EOFError, OSError):
            self.close()
            raise WorkerError("The process died.") from None
        if reply is None:
            self.close(0)
            raise TimeoutError(f"Stopped after {limit:.3g} s.")
        result, error = reply
        if error:
            raise WorkerError(error)
        return result

    def close(self, grace_seconds: float = 3.0) -> None:
        """End the process, and whatever it started."""
        self._pipe.close()
        self._process.join(grace_seconds)
        if self.alive:
            for child in psutil.Process(self._process.pid).children(recursive=True):
                with suppress(psutil.Error):
                    child.terminate()
            self._process.kill()
        self._process.join()


def kept(name: str, environment: Environment = ()) -> Process:
    """The process of this name, which is started if it is not running."""
    key = name, environment
    if key not in _KEPT or not _KEPT[key].alive:
        _KEPT[key] = Process(environment)
    return _KEPT[key]


@atexit.register
def close_all() -> None:
    while _KEPT:
        _KEPT.popitem()[1].close()


def _serve(pipe: Connection) -> None:
    with suppress(EOFError, KeyboardInterrupt):
        while True:
            function, arguments = pipe.recv()
            try:
                pipe.send((function(*arguments), None))
            except Exception as error:
                pipe.send((None, describe(error)))
