"""The connection between the driver and one resident task. It carries bytes, and nothing else.

Each side proves that it has the fit's key, without sending it. Each also sends empty frames as a
pulse, so a step can take any time, while a wait for a dead peer has a deadline.
"""

import hmac
import secrets
import socket
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from time import monotonic

_HEADER_BYTES, _NONCE_BYTES, _PROOF_BYTES = 8, 32, 32
_PULSES_A_TIMEOUT = 10
_WORTH_ONE_PACKET = 2**16


@dataclass(frozen=True)
class Invitation:
    """Where a task finds the driver. `timeout` is the longest silence, in seconds."""

    host: str
    port: int
    timeout: float
    key: bytes = field(repr=False)

    @property
    def patience(self) -> float:
        """How long a task may take to start and connect."""
        return self.timeout / 3


class Link:
    """Every failure, a timeout included, is an `OSError`."""

    def __init__(self, connection: socket.socket, timeout: float) -> None:
        connection.settimeout(timeout)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._socket, self._timeout, self._heard = connection, timeout, monotonic()
        self._sending, self._closed = threading.Lock(), threading.Event()

    @classmethod
    def to_driver(cls, invitation: Invitation, seat: int) -> "Link":
        address = invitation.host, invitation.port
        # It gives up before the driver does, so that the driver hears why.
        link = cls(socket.create_connection(address, invitation.patience / 2), invitation.timeout)
        link.introduce(invitation.key, b"task", b"driver", seat)
        return link

    def introduce(self, key: bytes, role: bytes, peer_role: bytes, seat: int = 0) -> int:
        """Exchange proofs, and return the peer's seat. A stranger is told nothing but a proof."""
        try:
            mine = secrets.token_bytes(_NONCE_BYTES) + seat.to_bytes(_HEADER_BYTES)
            self._write(mine)
            theirs = bytes(self._read(len(mine)))
            self._write(hmac.digest(key, role + mine + theirs, "sha256"))
            expected = hmac.digest(key, peer_role + theirs + mine, "sha256")
            if not hmac.compare_digest(self._read(_PROOF_BYTES), expected):
                raise ConnectionRefusedError("The peer does not have this fit's key.")
        except OSError:
            self.close()
            raise
        threading.Thread(target=self._pulse, name="gpukm pulse", daemon=True).start()
        return int.from_bytes(theirs[_NONCE_BYTES:])

    def send(self, content: bytes) -> None:
        header = len(content).to_bytes(_HEADER_BYTES)
        with self._sending:
            for part in (
                [header + content] if len(content) < _WORTH_ONE_PACKET else [header, content]
            ):
                self._write(part)

    def receive(self) -> bytearray:
        """The next frame, which is empty if it is only a pulse."""
        return self._read(int.from_bytes(self._read(_HEADER_BYTES)))

    @property
    def silent(self) -> bool:
        return monotonic() - self._heard > self._timeout

    def fileno(self) -> int:
        return self._socket.fileno()

    def close(self) -> None:
        self._closed.set()
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        with self._sending:  # Or a pulse could go to the descriptor's next owner.
            self._socket.close()

    def _pulse(self) -> None:
        with suppress(OSError):
            while not self._closed.wait(self._timeout / _PULSES_A_TIMEOUT):
                self.send(b"")

    def _write(self, content: bytes) -> None:
        rest = memoryview(content)
        while rest:  # `sendall` would hold a whole large frame to one deadline.
            rest = rest[self._socket.send(rest) :]

    def _read(self, count: int) -> bytearray:
        rest = memoryview(content := bytearray(count))
        while rest:
            if not (received := self._socket.recv_into(rest)):
                raise ConnectionResetError("The peer closed the connection.")
            rest = rest[received:]
        self._heard = monotonic()
        return content
