"""Kernels for k-means++: screening trial centres, and finding who can win a race."""

from typing import Any

import numpy as np

from gpukm.backends import counter_rng
from gpukm.backends.cpu.bounds import row_lengths
from gpukm.backends.cpu.scores import (
    TILE,
    PackedCentres,
    prefetch_offset,
    tile_scores,
)
from gpukm.backends.cpu.source import (
    NO_ROWS,
    Source,
    aligned,
    choose_rows,
    fill_panel,
    helper,
    inlined,
    kernel,
    lanes_of,
    new_panel,
)
from gpukm.backends.cpu.vectors import (
    PANEL_BYTES,
    absolute,
    convert,
    fma,
    load_like,
    spread,
    store,
    where,
)

uniform = inlined(counter_rng.uniform)
_FLOAT32_SLOP = 2.0**-22
_RACE_BATCH = 256


@kernel
def screen_rows(
    source: Source,
    frame: Any,
    trials: PackedCentres,
    noise: float,
    unit: float,
    per_row: tuple[np.ndarray, np.ndarray, np.ndarray],
    reached: np.ndarray,
) -> np.ndarray:
    """Lower and upper bounds on each trial's gain, in score units, as (trial, bound, lane).

    `per_row` holds the rows' present costs, the row costs of the frame, and the weights. It also
    fills `reached`.
    """
    closest, row_costs, weights = per_row
    lanes = PANEL_BYTES // 4
    panel = new_panel(source, lanes, np.float32)
    stage, bits = aligned(lanes, np.float64), np.empty(lanes, np.int32)
    sums = aligned(2 * len(trials.bounds.bases) * lanes, np.float64)
    sums.fill(0.0)
    for start in range(0, len(closest), lanes):
        live = min(lanes, len(closest) - start)
        choose_rows(panel, start, live, NO_ROWS)
        length = row_lengths(fill_panel(panel, source, frame), panel.columns)
        now = lanes_of(closest, start, live, stage, length) * unit
        base = lanes_of(row_costs, start, live, stage, length) * unit
        weight = spread(1.0, now)
        if len(weights):
            weight = lanes_of(weights, start, live, stage, length)
        room = convert(now - base, length)
        slop = convert((now + absolute(base)) * noise, length) + length * length * noise
        slop = fma(absolute(room), _FLOAT32_SLOP, slop)
        mask = spread(np.int32(0), length)
        for first in range(0, len(trials.bounds.bases), TILE):
            ahead = prefetch_offset(panel, source, first // TILE)
            scores = tile_scores(panel, length, trials, first, source, ahead)
            for position in range(TILE):
                j, gain = first + position, room - scores[position]
                error = fma(length, trials.bounds.spreads[j], trials.bounds.slacks[j])
                least = _clamp(convert(gain - slop - (error + error), now), now, 0.0)
                most = _clamp(convert(gain + slop, now), now, now)
                mask = where(most > 0.0, mask | (1 << j), mask)
                _add_to(sums, 2 * j * lanes, weight, least)
                _add_to(sums, (2 * j + 1) * lanes, weight, most)
        store(bits, 0, mask)
        for lane in range(live):
            reached[np.uintp(start + lane)] = bits[lane]
    return sums


@inlined
def _clamp(gain: Any, cost: Any, if_nan: Any) -> Any:
    """A row gains no less than nothing, and no more than its whole cost."""
    gain = where(gain == gain, gain, if_nan)
    gain = where(gain < cost, gain, cost)
    return where(gain > 0.0, gain, 0.0)


@inlined
def _add_to(sums: np.ndarray, offset: int, weight: Any, value: Any) -> None:
    store(sums, offset, fma(weight, value, load_like(sums, offset, value)))


@kernel
def race_entrants(
    size: int, rates: np.ndarray, weights: np.ndarray, key: np.uint64, offset: int, count: int
) -> np.ndarray:
    """Rows among which are the first `count` to arrive, in order.

    A row's time is at least u / mass, so nearly every row is dismissed without a logarithm.
    """
    rows, times = np.empty(2 * count + 16, np.intp), np.empty(2 * count + 16)
    draws, masses = np.empty(_RACE_BATCH), np.ones(_RACE_BATCH)
    kept, deadline = 0, np.inf
    for start in range(0, size, _RACE_BATCH):
        batch = min(_RACE_BATCH, size - start)
        for i in range(batch):
            row = np.uintp(start + i)
            draws[i] = uniform(key, np.uint64(offset + start + i))
            masses[i] = (rates[row] if len(rates) else 1.0) * (
                weights[row] if len(weights) else 1.0
            )
        for i in range(batch):
            if draws[i] <= deadline * masses[i]:
                if kept == len(rows):
                    kept, deadline = _keep_earliest(rows, times, count)
                rows[kept], times[kept] = start + i, -np.log1p(-draws[i]) / masses[i]
                kept += 1
    return rows[:kept]


@helper
def _keep_earliest(rows: np.ndarray, times: np.ndarray, count: int) -> tuple[int, float]:
    """Drop the later entrants. A few spare ones cover logarithms that round differently."""
    spare = count + 4
    deadline = _select(times.copy(), spare - 1)
    kept, ties = 0, spare + 4
    for time in times:
        ties -= time < deadline
    for i in range(len(rows)):
        ties -= times[i] == deadline
        if times[i] < deadline or (times[i] == deadline and ties >= 0):
            rows[kept], times[kept] = rows[i], times[i]
            kept += 1
    return kept, deadline


@inlined
def _select(values: np.ndarray, rank: int) -> float:
    """The value of the given rank, by Hoare's method. np.partition takes seconds to compile."""
    low, high = 0, len(values) - 1
    while low < high:
        pivot, i, j = values[rank], low, high
        while i <= j:
            while values[i] < pivot:
                i += 1
            while values[j] > pivot:
                j -= 1
            if i <= j:
                values[i], values[j] = values[j], values[i]
                i, j = i + 1, j - 1
        low, high = (i if j < rank else low), (j if rank < i else high)
    return values[rank]
