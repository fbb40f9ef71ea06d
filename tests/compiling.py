"""Less time in compilers, for test processes that start together with cold caches."""

import contextlib
import functools
import gc
import time
from pathlib import Path

LOCKS = Path(__file__).parents[1] / "build" / "locks"
_PATIENCE_SECONDS = 30


@contextlib.contextmanager
def in_turn(name):
    """Waits for any other process that builds `name`, but not for ever: tests suspend some."""
    try:
        import fcntl

        LOCKS.mkdir(parents=True, exist_ok=True)
        file = (LOCKS / name).open("w")
    except (ImportError, OSError):  # Windows, or a checkout that is read-only.
        file = None
    if file is None:
        yield
        return
    deadline = time.monotonic() + _PATIENCE_SECONDS
    with file:
        while time.monotonic() < deadline:
            with contextlib.suppress(BlockingIOError, PermissionError):
                fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            time.sleep(0.05)
        yield


@functools.cache
def share_numba_kernels():
    """One process compiles each kernel, and the others then load it from Numba's cache."""
    from numba.core.dispatcher import Dispatcher

    alone = Dispatcher.compile

    def shared(dispatcher, signature):
        if dispatcher.stats.cache_path is None:
            return alone(dispatcher, signature)
        with in_turn(f"{dispatcher.py_func.__module__}.{dispatcher.py_func.__name__}"):
            return alone(dispatcher, signature)

    Dispatcher.compile = shared


def collect_garbage_seldom():
    """Numba makes millions of objects, and would spend a tenth of its time walking them."""
    gc.freeze()
    gc.set_threshold(50_000, 20, 20)
