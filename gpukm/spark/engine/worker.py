"""Two waits that Spark's reused Python workers add to every task, and a fit to every pass."""

import gc
import os
import socket
import sys
from contextlib import suppress
from functools import cache


def shorten_waits() -> None:
    _send_at_once(os.getpid())
    _spare_modules_from_collection(len(sys.modules))


@cache
def _send_at_once(pid: int) -> None:
    """A worker ends a task with small writes to its JVM, which TCP would hold back for 40 ms."""
    import psutil

    with suppress(psutil.Error, OSError):
        for link in psutil.Process(pid).net_connections("tcp"):
            if link.raddr and link.raddr.ip in ("127.0.0.1", "::1"):
                with socket.fromfd(link.fd, link.family, link.type) as twin:
                    twin.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


@cache
def _spare_modules_from_collection(modules: int) -> None:
    """A worker collects garbage after each task, and takes 30 ms to walk Numba and pandas."""
    gc.collect()
    gc.freeze()
