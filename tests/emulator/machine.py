"""The emulated machine: its cards, and a record of what was asked of them."""

import threading
from collections import Counter
from dataclasses import dataclass, field
from uuid import UUID


@dataclass(eq=False)
class Gpu:
    """One card. A test may change these before gpukm first looks."""

    index: int
    memory: int
    capability: tuple[int, int]
    shared_memory_limit: int
    multiprocessors: int
    used_by_others: int = 0
    allocated: int = 0

    @property
    def name(self) -> str:
        return f"Emulated GPU {self.index}"

    @property
    def uuid(self) -> UUID:
        return UUID(int=0xE3 << 120 | self.index)

    @property
    def free(self) -> int:
        return self.memory - self.used_by_others - self.allocated


class _PerThread(threading.local):
    device = 0


@dataclass(eq=False)
class Machine:
    """What `installed` yields. Device bytes are summed over the cards."""

    cards: list[Gpu]
    seed: int = 0
    """Decides the order in which the blocks, warps and lanes of the next launch run."""
    launches: Counter[str] = field(default_factory=Counter)
    synchronisations: int = 0
    bytes_to_device: int = 0
    bytes_to_host: int = 0
    overlapped_copies: int = 0
    peak_device_bytes: int = 0
    thread: _PerThread = field(default_factory=_PerThread)

    @property
    def device_bytes(self) -> int:
        return sum(card.allocated for card in self.cards)

    @property
    def current_card(self) -> Gpu:
        return self.cards[self.thread.device]

    def reset_counters(self) -> None:
        self.launches.clear()
        self.synchronisations = self.bytes_to_device = self.bytes_to_host = (
            self.overlapped_copies
        ) = 0
        self.peak_device_bytes = self.device_bytes


installed_machines: list[Machine] = []


def active() -> Machine:
    """The machine of the innermost `installed`."""
    if not installed_machines:
        raise RuntimeError("The emulated GPU was used outside `emulator.installed()`.")
    return installed_machines[-1]


class CUDARuntimeError(RuntimeError):
    pass


class Device:
    """`cupy.cuda.Device`."""

    def __init__(self, device=None):
        self.id = active().thread.device if device is None else int(device)
        self._outer = []

    def __int__(self):
        return self.id

    def __eq__(self, other):
        return isinstance(other, Device) and self.id == other.id

    def __repr__(self):
        return f"<CUDA Device {self.id}>"

    def __enter__(self):
        self._outer.append(active().thread.device)
        return self.use()

    def __exit__(self, *exception):
        active().thread.device = self._outer.pop()

    def use(self):
        active().thread.device = self._card.index
        return self

    def synchronize(self):
        active().synchronisations += 1

    @property
    def attributes(self):
        return {
            "MultiProcessorCount": self._card.multiprocessors,
            "MaxSharedMemoryPerBlockOptin": self._card.shared_memory_limit,
        }

    @property
    def mem_info(self):
        return self._card.free, self._card.memory

    @property
    def _card(self):
        if not 0 <= self.id < len(active().cards):
            raise CUDARuntimeError("cudaErrorInvalidDevice: invalid device ordinal")
        return active().cards[self.id]
