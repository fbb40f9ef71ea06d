"""Assignment by 8-bit products, at four times the rate of float32, and a re-check of close calls.

With a row x = step · c + e and a slope a = unit · q + f, the integer product <c, q> is exact, and
the score is off by at most |e||a| + (|x| + |e|)|f|. That leaves too many rows in doubt to scan them
again, so each keeps its few candidates, and only those are scored in floats.

Centres sit in the lanes, and six rows are broadcast, so any list of rows is as quick as a run. Each
lane keeps a row's two least lower bounds, with the number of their tile in the low bits. If a
lane's second could win too, all the centres of that lane are candidates.
"""

from typing import Any, NamedTuple

import numpy as np

from gpukm.backends.cpu.bounds import Margins, note_slack
from gpukm.backends.cpu.int8 import Axes, Int8Rows
from gpukm.backends.cpu.int8_centres import LANES, LENGTH, LOST, NEVER, UNIT, Int8Centres
from gpukm.backends.cpu.recheck import Scratch, recheck
from gpukm.backends.cpu.source import (
    Source,
    address_of,
    aligned,
    helper,
    inlined,
    kernel,
    line_length,
    prefetch_at,
    prefetch_in,
)
from gpukm.backends.cpu.vectors import (
    convert,
    failing_lanes,
    fma,
    lane_min,
    load_one,
    load_panel,
    lowest_lane,
    prefetch,
    reinterpret,
    spread,
    store,
    where,
)
from gpukm.backends.cpu.x86 import add_quad_products

_GROUP, _BATCH = 6, 24


class _Batch(NamedTuple):
    """Slots for rows. `tops` has each one's least bounds by lane, and then its second least."""

    rows: np.ndarray
    tops: np.ndarray
    limits: np.ndarray
    doubtful: np.ndarray


@helper
def _new_batch() -> _Batch:
    rows, doubtful = np.zeros(_BATCH, np.intp), np.zeros(_BATCH, np.intp)
    return _Batch(rows, aligned(2 * _BATCH * LANES, np.float32), np.empty(_BATCH), doubtful)


@kernel
def filter_rows(
    rows: Int8Rows,
    source: Source,
    axes: Axes,
    centres: Int8Centres,
    listed: np.ndarray,
    labels: np.ndarray,
    undecided: np.ndarray,
    margins: Margins,
) -> tuple[int, int]:
    """Label the `listed` rows, or all. Returns how many stay undecided, and the re-checks made."""
    count, pitch, codes = len(listed) or len(labels), len(axes.shift), rows.codes.view(np.int32)
    candidates = np.empty(len(centres.slacks) // 8 + 8, np.intp)
    scratch = Scratch(candidates, aligned(pitch + LANES, np.float32), np.empty(pitch))
    scratch.singles.fill(0.0)
    batch, earlier = _new_batch(), _new_batch()
    left = rechecks = waiting = 0
    # A batch is re-checked after the next is scored, by when its rows have been fetched.
    for start in range(0, count + _BATCH, _BATCH):
        live = max(0, min(_BATCH, count - start))
        _choose(batch, rows, listed, start, count)
        fetched = 0
        for tile in range(len(centres.slacks) // LANES):
            for slot in range(0, live, _GROUP):
                ahead = earlier.rows[earlier.doubtful[min(fetched, max(waiting - 1, 0))]]
                _score_group(batch, slot, rows, codes, centres, tile, _place(source, ahead))
                fetched += 1
        for slot in earlier.doubtful[min(fetched, waiting) : waiting]:
            for column in range(0, source.width, line_length(source)):
                prefetch_at(source, earlier.rows[slot] * source.row_step + column)
        for slot in earlier.doubtful[:waiting]:
            row, found = earlier.rows[slot], _list_candidates(earlier, slot, centres, candidates)
            rechecks += found
            if not recheck(
                source,
                axes,
                centres,
                scratch,
                found,
                row,
                rows,
                earlier.limits[slot],
                labels,
                margins,
            ):
                undecided[left], left = row, left + 1
        waiting = _judge(batch, live, rows, centres, labels, margins)
        batch, earlier = earlier, batch
    return left, rechecks


@inlined
def _choose(batch: _Batch, rows: Int8Rows, listed: np.ndarray, start: int, count: int) -> None:
    """Spare slots repeat the last row."""
    never, pitch = spread(np.float32(NEVER), load_panel(batch.tops, 0)), rows.codes.shape[1]
    for slot in range(_BATCH):
        place, ahead = min(start + slot, count - 1), min(start + slot + _BATCH, count - 1)
        batch.rows[slot] = listed[place] if len(listed) else place
        for column in range(0, min(pitch, 256), 64):
            prefetch_in(rows.codes, (listed[ahead] if len(listed) else ahead) * pitch + column)
        store(batch.tops, 2 * slot * LANES, never)
        store(batch.tops, (2 * slot + 1) * LANES, never)


@inlined
def _score_group(
    batch: _Batch,
    slot: int,
    rows: Int8Rows,
    codes: np.ndarray,
    centres: Int8Centres,
    tile: int,
    ahead: tuple[int, int],
) -> None:
    """Meanwhile it fetches one row of the source. All at once, they would stall the core."""
    quads, like = codes.shape[1], load_panel(centres.words, 0)
    r0, r1, r2 = _row(batch, slot), _row(batch, slot + 1), _row(batch, slot + 2)
    r3, r4, r5 = _row(batch, slot + 3), _row(batch, slot + 4), _row(batch, slot + 5)
    s0, s1, s2 = _start(rows, r0, like), _start(rows, r1, like), _start(rows, r2, like)
    s3, s4, s5 = _start(rows, r3, like), _start(rows, r4, like), _start(rows, r5, like)
    for quad in range(quads):
        prefetch(ahead[0] + quad * ahead[1])
        slopes = load_panel(centres.words, (tile * quads + quad) * LANES)
        s0 = add_quad_products(s0, slopes, load_one(codes, r0 * quads + quad))
        s1 = add_quad_products(s1, slopes, load_one(codes, r1 * quads + quad))
        s2 = add_quad_products(s2, slopes, load_one(codes, r2 * quads + quad))
        s3 = add_quad_products(s3, slopes, load_one(codes, r3 * quads + quad))
        s4 = add_quad_products(s4, slopes, load_one(codes, r4 * quads + quad))
        s5 = add_quad_products(s5, slopes, load_one(codes, r5 * quads + quad))
    _offer(batch, slot, s0, rows, r0, centres, tile)
    _offer(batch, slot + 1, s1, rows, r1, centres, tile)
    _offer(batch, slot + 2, s2, rows, r2, centres, tile)
    _offer(batch, slot + 3, s3, rows, r3, centres, tile)
    _offer(batch, slot + 4, s4, rows, r4, centres, tile)
    _offer(batch, slot + 5, s5, rows, r5, centres, tile)


@inlined
def _place(source: Source, row: int) -> tuple[int, int]:
    """The address of a row, and the bytes in four of its columns."""
    return address_of(source, row * source.row_step), 256 // line_length(source)


@inlined
def _row(batch: _Batch, slot: int) -> int:
    return load_one(batch.rows, slot)


@inlined
def _start(rows: Int8Rows, row: int, like: Any) -> Any:
    """What takes the 128 out of the centres' codes again."""
    return spread(np.int32(-128 * load_one(rows.sums, row)), like)


@inlined
def _offer(
    batch: _Batch,
    slot: int,
    product: Any,
    rows: Int8Rows,
    row: int,
    centres: Int8Centres,
    tile: int,
) -> None:
    terms, at, error = centres.terms, 4 * tile * LANES, load_one(rows.errors, row)
    score = fma(load_panel(terms, at + LENGTH * LANES), -error, load_panel(terms, at))
    score = fma(load_panel(terms, at + LOST * LANES), -(load_one(rows.lengths, row) + error), score)
    scaled = convert(product, terms) * load_panel(terms, at + UNIT * LANES)
    score = fma(scaled, load_one(rows.steps, row), score)
    score = reinterpret(reinterpret(score, np.int32) & ~centres.tags | tile, np.float32)
    best, second = _tops(batch, slot)
    loser = where(score > best, score, best)
    store(batch.tops, 2 * slot * LANES, where(score < best, score, best))
    store(batch.tops, (2 * slot + 1) * LANES, where(loser < second, loser, second))


@inlined
def _tops(batch: _Batch, slot: int) -> Any:
    return load_panel(batch.tops, 2 * slot * LANES), load_panel(batch.tops, (2 * slot + 1) * LANES)


@inlined
def _tile_of(batch: _Batch, slot: int, lane: int, centres: Int8Centres) -> Any:
    bits: Any = np.float32(load_one(batch.tops, 2 * slot * LANES + lane)).view(np.int32)
    return bits & centres.tags


@inlined
def _judge(
    batch: _Batch,
    live: int,
    rows: Int8Rows,
    centres: Int8Centres,
    labels: np.ndarray,
    margins: Margins,
) -> int:
    """Label each row by its least bound, and list the slots that have other candidates."""
    waiting, last_tile = 0, len(centres.slacks) // LANES - 1
    for slot in range(live):
        (best, second), row = _tops(batch, slot), _row(batch, slot)
        least = lane_min(best)
        tied = failing_lanes(best > least)
        lane = lowest_lane(tied)
        tile = min(_tile_of(batch, slot, lane, centres), last_tile)
        at, error, length = 4 * tile * LANES + lane, rows.errors[row], rows.lengths[row]
        doubt = error * load_one(centres.terms, at + LENGTH * LANES)
        doubt += (length + error) * load_one(centres.terms, at + LOST * LANES)
        doubt += load_one(centres.slacks, tile * LANES + lane)
        batch.limits[slot] = limit = least + 2.0 * doubt + centres.roundings[1] * length * length
        others = where(best > least, best, second)
        labels[np.uintp(row)], batch.doubtful[np.uintp(waiting)] = tile * LANES + lane, slot
        waiting += (tied & (tied - 1) != 0) | (failing_lanes(others > _rounded_up(limit)) != 0)
        if len(margins.slack):
            note_slack(
                margins, row, lane_min(others) - limit if tied == 1 << lane else -1.0, limit, length
            )
    return waiting


@inlined
def _rounded_up(limit: float) -> Any:
    return np.float32(limit + abs(limit) * 2.0**-22)


@inlined
def _list_candidates(batch: _Batch, slot: int, centres: Int8Centres, out: np.ndarray) -> int:
    """Returns their number, which is that of all places if they may be more."""
    (best, second), k, found = _tops(batch, slot), len(centres.singles), 0
    if not batch.limits[slot] < NEVER / 2:
        return len(out)
    limit = _rounded_up(batch.limits[slot])
    near, crowded = failing_lanes(best > limit), failing_lanes(second > limit)
    near &= ~crowded
    while near and found < len(out):
        lane, near = lowest_lane(near), near & (near - 1)
        out[np.uintp(found)], found = _tile_of(batch, slot, lane, centres) * LANES + lane, found + 1
    while crowded:
        j, crowded = lowest_lane(crowded), crowded & (crowded - 1)
        while j < k and found < len(out):
            out[found], found, j = j, found + 1, j + LANES
    return found
