"""The driver's end of resident tasks: a seat for each, and steps sent to all of them."""

import secrets
import selectors
import socket
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial

from gpukm import records
from gpukm.data import steps
from gpukm.spark.engine.link import Invitation, Link
from gpukm.spark.engine.replies import Call, Reply

_GLANCE_SECONDS = 0.2


class TasksLostError(Exception):
    """The resident tasks cannot go on. The message says why."""


class Hub:
    """Listens on `bind` for the tasks of one fit, which know the driver as `host`.

    A second task for a seat, be it a retry or a speculative twin, waits until the first has gone.
    """

    def __init__(self, seats: int, bind: str, host: str, timeout: float, port: int = 0) -> None:
        family = socket.getaddrinfo(bind, 0, type=socket.SOCK_STREAM)[0][0]
        self._server = socket.create_server((bind, port), family=family, backlog=socket.SOMAXCONN)
        self._server.settimeout(_GLANCE_SECONDS)
        port = self._server.getsockname()[1]
        self.invitation = Invitation(host, port, timeout, secrets.token_bytes(32))
        self._seated: dict[int, Link] = {}
        self._waiting: list[deque[Link]] = [deque() for _ in range(seats)]
        self._change = threading.Condition()
        self._ended: str | None = None
        threading.Thread(target=self._accept, name="gpukm hub", daemon=True).start()

    def ask(self, history: tuple[Call, ...], calls: tuple[Call, ...]) -> Reply:
        """Have every task run `calls`. One that is new runs `history` first."""
        orders = cache(lambda new: records.encode(history + calls if new else calls))
        total, combine = Reply(), steps.named(calls[-1][0]).combine
        for frame in self._exchange(orders):  # One at a time, so the driver never holds them all.
            total = total.merge(records.decode(frame).unless_failed(), combine)
        return total

    def abandon(self, reason: str) -> None:
        """Make every wait, now or later, fail with `reason`. Any thread may call this."""
        with self._change:
            self._ended = self._ended or reason
            self._change.notify_all()

    def close(self) -> None:
        """Dismiss the tasks: each ends when its link does."""
        self.abandon("the fit has ended")
        with suppress(OSError):
            self._server.shutdown(socket.SHUT_RDWR)
        self._server.close()
        for link in [*self._seated.values(), *(link for queue in self._waiting for link in queue)]:
            link.close()

    def _exchange(self, orders: Callable[[bool], bytes]) -> Iterator[bytearray]:
        with selectors.DefaultSelector() as pending:
            engage = partial(self._engage, pending, orders)
            for seat in range(len(self._waiting)):
                engage(seat)
            while pending.get_map():
                ready = {key.data for key, _ in pending.select(_GLANCE_SECONDS)}
                if self._ended:
                    raise TasksLostError(self._ended)
                waited_for = (key.data for key in pending.get_map().values())
                if any(seat not in ready and self._seated[seat].silent for seat in waited_for):
                    raise TasksLostError(f"a task was silent for {self.invitation.timeout:g} s")
                for seat in ready:
                    try:
                        frame = self._seated[seat].receive()
                    except OSError:
                        pending.unregister(self._seated[seat])
                        self._vacate(seat)
                        engage(seat)
                        continue
                    if frame:
                        pending.unregister(self._seated[seat])
                        yield frame

    def _engage(
        self, pending: selectors.BaseSelector, orders: Callable[[bool], bytes], seat: int
    ) -> None:
        """Give the orders to the seat's task, or to the next that comes for it."""
        while True:
            if new := seat not in self._seated:
                self._seated[seat] = self._next_for(seat)
            try:
                self._seated[seat].send(orders(new))
            except OSError:
                self._vacate(seat)
            else:
                pending.register(self._seated[seat], selectors.EVENT_READ, seat)
                return

    def _vacate(self, seat: int) -> None:
        self._seated.pop(seat).close()

    def _next_for(self, seat: int) -> Link:
        patience, queue = self.invitation.patience, self._waiting[seat]
        with self._change:
            self._change.wait_for(lambda: queue or self._ended, patience)
            if self._ended or not queue:
                late = (
                    f"task {seat} of {len(self._waiting)} found no free slot in {patience:.3g} s, "
                    f"or a firewall keeps it from port {self.invitation.port} of the driver"
                )
                raise TasksLostError(self._ended or late)
            return queue.popleft()

    def _accept(self) -> None:
        while not self._ended:
            with suppress(OSError):  # A thread each, so that a silent stranger holds up nobody.
                threading.Thread(
                    target=self._admit, args=self._server.accept(), daemon=True
                ).start()

    def _admit(self, connection: socket.socket, _address: object) -> None:
        with suppress(OSError):
            link = Link(connection, self.invitation.timeout)
            seat = link.introduce(self.invitation.key, b"driver", b"task")
            with self._change:
                if self._ended or seat >= len(self._waiting):
                    link.close()
                else:
                    self._waiting[seat].append(link)
                    self._change.notify_all()
