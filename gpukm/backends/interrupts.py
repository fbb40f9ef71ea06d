"""Ctrl-C while Numba compiles.

LLVM calls back into Python. A KeyboardInterrupt that is raised there is lost, or leaves code half
loaded, which then crashes the process. So while the compiler works the signal is held back, and is
delivered before its next pass, or when it has finished.
"""

import signal
import threading
from functools import cache
from typing import Any

from numba.core import event


class _Holding(event.Listener):
    """Only the main thread gets signals, and it takes the compiler's lock many times over."""

    def __init__(self) -> None:
        self.depth = 0
        self.usual: Any = None
        self.held: tuple[Any, ...] = ()

    def on_start(self, happening: Any) -> None:
        if threading.current_thread() is not threading.main_thread():
            return
        if happening.kind == "numba:run_pass":
            self._deliver()
            return
        self.depth += 1
        if self.depth == 1 and callable(usual := signal.getsignal(signal.SIGINT)):
            self.usual = usual
            signal.signal(signal.SIGINT, self._hold)

    def on_end(self, happening: Any) -> None:
        if (
            happening.kind == "numba:run_pass"
            or threading.current_thread() is not threading.main_thread()
        ):
            return
        self.depth = max(self.depth - 1, 0)
        if not self.depth and signal.getsignal(signal.SIGINT) == self._hold:
            signal.signal(signal.SIGINT, self.usual)
            self._deliver()

    def _hold(self, *arguments: Any) -> None:
        self.held = arguments

    def _deliver(self) -> None:
        if arguments := self.held:
            self.held = ()
            self.usual(*arguments)


@cache
def guard_the_compiler() -> None:
    listener = _Holding()
    for kind in "numba:compiler_lock", "numba:run_pass":
        event.register(kind, listener)
