"""The first use of a card: do the kernels give the reference's answers on it?

Not every card can be tested before a release, and NVIDIA does not document how tensor cores round.
The verdict is kept on disk for that kind of card, driver and kernel source.
"""

import hashlib
import warnings
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from weakref import WeakKeyDictionary

import numpy as np

from gpukm.arrays import to_host
from gpukm.backends.cuda import compiler, discovery, tiling
from gpukm.backends.cuda.backend import CudaBackend
from gpukm.backends.cuda.card import Card
from gpukm.backends.fixed_point import UNIT_WEIGHTS, FixedPoint
from gpukm.backends.reference import ReferenceBackend
from gpukm.backends.rows import Rows
from gpukm.errors import DeviceError

_WORKSPACE = 2**26
_SHAPES = (3, 70), (20, 40), (72, 70), (600, 140)
"""Widths and centres: for narrow rows, each default of `tiles_for`, and rows that do not stay."""

_verdicts: "WeakKeyDictionary[Card, Verdict]" = WeakKeyDictionary()


@dataclass(frozen=True)
class Verdict:
    """What went wrong with the fast kernels and, if they failed, with the plain ones."""

    fast_problem: str | None = None
    plain_problem: str | None = None

    @property
    def fast(self) -> bool:
        return self.fast_problem is None


def verdict(card: Card) -> Verdict:
    """The card's verdict, from memory, from disk, or from running the check."""
    if card not in _verdicts:
        _verdicts[card] = Verdict() if _pass_mark(card).exists() else run_check(card)
    return _verdicts[card]


def run_check(card: Card) -> Verdict:
    """Check the card afresh. Only a pass is kept on disk, so a passing trouble leaves no mark."""
    mark, fast_problem = _pass_mark(card), _problem(CudaBackend(card, _WORKSPACE, fast=True))
    with suppress(OSError):
        if fast_problem:
            mark.unlink()
        else:
            mark.parent.mkdir(parents=True, exist_ok=True)
            mark.touch()
    return Verdict(fast_problem, fast_problem and _problem(CudaBackend(card, _WORKSPACE, False)))


def _pass_mark(card: Card) -> Path:
    kernels = compiler.sources_digest(), tiling.uses_wgmma(card)
    identity = card.name, card.capability, discovery.versions(), kernels
    digest = hashlib.sha256(repr(identity).encode()).hexdigest()[:24]
    return compiler.cache_directory() / f"self-check-{digest}.passed"


def trusted_backend(card: Card, workspace: int) -> CudaBackend:
    """A back end that uses only the kernels which passed."""
    found = verdict(card)
    if found.plain_problem:
        raise DeviceError(
            f"{card.name} failed gpukm's self-check: {found.plain_problem}. Update the driver, or "
            "use device='cpu'; `gpukm doctor` has the details for a report."
        )
    if not found.fast:
        warnings.warn(
            f"The fast kernels failed their self-check on {card.name} ({found.fast_problem}), so "
            "gpukm uses its plain ones. Results are the same, but slower.",
            RuntimeWarning,
            stacklevel=2,
        )
    return CudaBackend(card, workspace, found.fast)


def _problem(backend: CudaBackend) -> str | None:
    try:
        with backend.activate(), np.errstate(all="ignore"):
            return next(filter(None, (_compare(backend, *shape) for shape in _SHAPES)), None)
    except compiler.CompileError as error:
        return str(error)


def _compare(backend: CudaBackend, d: int, k: int) -> str | None:
    values, centres = _close_calls(d, k)
    xp, reference, rows = backend.xp, ReferenceBackend(), Rows(values)
    on_card = Rows(xp.asarray(values))
    labels = reference.assign(rows, centres)
    wrong = np.count_nonzero(to_host(backend.assign(on_card, xp.asarray(centres))) != labels)
    if wrong:
        return f"{wrong} of {len(labels)} labels were wrong at d = {d}"
    sums = []
    for engine, source in ((reference, rows), (backend, on_card)):
        extent = engine.survey(source)
        number_format = FixedPoint.covering(extent, UNIT_WEIGHTS, len(rows), 8, engine.xp)
        zeros = engine.xp.zeros((len(centres), number_format.limbs, d + 1), dtype="int64")
        totals = engine.accumulate(source, number_format, zeros, engine.xp.asarray(labels))
        sums.append(to_host(totals))
    return None if np.array_equal(sums[0], sums[1]) else f"the cluster sums were wrong at d = {d}"


def _close_calls(d: int, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Rows near the midpoints of pairs of centres, by margins from wide down to a rounding.

    The centres lie in two far groups, so that long sums of products all of one sign occur. Those
    show a truncating adder at its worst.
    """
    rng = np.random.default_rng(d)
    centres = rng.normal(size=(k, d)) + np.where(np.arange(k) % 3, 0.0, 6.0)[:, None]
    first = rng.integers(k - 3, size=300)
    share = 0.5 + rng.choice([-0.5, 0.5], (300, 1)) * 2.0 ** -rng.uniform(0, 30, (300, 1))
    return centres[first] * share + centres[first + 3] * (1 - share), centres
