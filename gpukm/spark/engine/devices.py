"""The device that one task works on, and the memory that it may take there."""

import os
from dataclasses import dataclass
from typing import NamedTuple

from gpukm.backends import Backend, selection
from gpukm.errors import DeviceError

_ALWAYS_ROOM = 2**27
"""Spark's own batches take about this much of a Python worker, whichever way a fit runs."""


class Seat(NamedTuple):
    """A task's number in its job, and the addresses of the GPUs that Spark gave it."""

    number: int
    gpus: tuple[str, ...] = ()


class Station(NamedTuple):
    backend: Backend
    room: int
    remark: str | None
    """Why a GPU that Spark gave the task is not used."""


@dataclass(frozen=True)
class Allowance:
    """The parameters, and the settings of the cluster, that limit each task."""

    device: str = "auto"
    memory_limit: int | None = None
    local: bool = False
    """Whether the tasks are on the driver's machine, where Spark hands out no GPUs."""
    gpu_share: float = 1.0
    cores: int = 1
    container_bytes: int | None = None
    """What a task's Python process may take, where a container sets a limit."""

    def station(self, seat: Seat, job: selection.Job) -> Station:
        remark = None
        try:
            backend = selection.select(self._device(seat), job, self.memory_limit)
        except DeviceError as error:
            if self.device != "auto":
                raise
            backend, remark = selection.select("cpu", job, self.memory_limit), str(error)
        if backend.device == "cpu":
            return Station(backend, self._limited(self._host_room()), remark)
        room = self._limited(int(backend.card.free_memory() * self.gpu_share))  # type: ignore[attr-defined]
        return Station(selection.select(backend.device, job, room), room, None)

    def _device(self, seat: Seat) -> str:
        if self.device in ("cpu", "numpy") or (self.local and not seat.gpus):
            return self.device
        if seat.gpus:
            return f"cuda:{_index_of(seat.gpus[0])}"
        if self.device == "auto":
            return "cpu"
        raise DeviceError(
            f"device={self.device!r}, but Spark gave this task no GPU. Set "
            "spark.executor.resource.gpu.amount and spark.task.resource.gpu.amount."
        )

    def _host_room(self) -> int:
        import psutil

        if self.container_bytes is not None:
            room = self.container_bytes - psutil.Process().memory_info().rss
        else:  # Half of what is free, shared out by cores.
            room = psutil.virtual_memory().available * self.cores // (2 * psutil.cpu_count())
        if hasattr(psutil, "RLIMIT_AS"):  # This is how Spark applies its `pyspark.memory`.
            limit = (process := psutil.Process()).rlimit(psutil.RLIMIT_AS)[0]
            room = room if limit < 0 else min(room, limit - process.memory_info().vms)
        return max(int(room), _ALWAYS_ROOM)

    def _limited(self, room: int) -> int:
        return room if self.memory_limit is None else min(room, self.memory_limit)


def _index_of(address: str) -> int:
    """CUDA's number for the card that Spark knows by an index or a UUID."""
    visible = [name.strip() for name in os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")]
    if address in visible:
        return visible.index(address)
    if address.isdecimal():
        return int(address)
    from gpukm.backends.cuda.discovery import find_cards

    for card in find_cards():
        if card.uuid.partition("-")[2] == address.partition("-")[2]:  # After GPU- or MIG-.
            return card.index
    raise DeviceError(f"Spark gave this task the GPU {address!r}, which CUDA does not show.")
