"""Assignment by 8-bit products, at four times the rate of float32, and a re-check of close calls.

With a row x = step · c + e and a slope a = unit · q + f, the integer product <c, q> is exact, and
the score is off by at most |e||a| + (|x| + |e|)|f|. That leaves too many rows in doubt to scan them
again, so each keeps its few candidates, and only those are scored in floats.

Centres sit in the lanes, and six rows are broadcast, so any list of rows is as quick as a run. Each
lane keeps a row's two least lower bounds, with the number of their tile in the low bits. If a
lane's second could win too, all the centres of that lane are candidates.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from gpukm.backends.cpu.bounds import SHORTEST, Margins, note_slack
from gpukm.backends.cpu.int8 import LARGEST_CODE, Axes, Int8Rows, frame_row, pitch_for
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
    summing,
)
from gpukm.backends.cpu.vectors import (
    PANEL_BYTES,
    add_quad_products,
    convert,
    failing_lanes,
    fma,
    lane_min,
    lane_sum,
    load_one,
    load_panel,
    lowest_lane,
    prefetch,
    reinterpret,
    spread,
    store,
    where,
)
from gpukm.divergences.linear_form import LinearForm, float32_rounding, float64_noise

LANES = PANEL_BYTES // 4
WIDEST, MOST_CENTRES = 2**16, 2**12 * LANES
_GROUP, _BATCH = 6, 24
_NEVER = 2.0**100
"""A score that never wins. An infinity with a tile's number in it would be NaN."""
_BASE, _LENGTH, _LOST, _UNIT = range(4)


class Int8Centres(NamedTuple):
    words: np.ndarray
    """Codes plus 128, four columns to an int32, laid out as (tile, four columns, centre)."""
    terms: np.ndarray
    """Laid out as (tile, term, centre): the score at zero, |a|, |f| and the negated unit."""
    slacks: np.ndarray
    tags: int
    """The mask of the bits that hold a tile's number."""
    singles: np.ndarray
    """The slopes in float32, with a panel to spare."""
    form: LinearForm
    roundings: tuple[float, float]


def pack_centres(form: LinearForm) -> Int8Centres | None:
    """None if a centre is too large for float32."""
    (k, d), form = form.slopes.shape, form._replace(slopes=np.ascontiguousarray(form.slopes))
    tiles = -(-k // LANES)
    bits = (tiles - 1).bit_length()
    packed = Int8Centres(
        aligned.py_func(tiles * LANES * pitch_for(d) // 4, np.int32),
        aligned.py_func(4 * tiles * LANES, np.float32),
        np.empty(tiles * LANES, np.float32),
        2**bits - 1,
        _with_spare(k, d),
        form,
        (float32_rounding(d), float64_noise(d)),
    )
    return packed if _pack(packed, float32_rounding(8) + 2.0 ** (bits - 22)) else None


def _with_spare(k: int, d: int) -> np.ndarray:
    values: np.ndarray = aligned.py_func(k * d + LANES, np.float32)
    values[k * d :] = 0
    return values[: k * d].reshape(k, d)


@summing
def _pack(packed: Int8Centres, rounding: float) -> bool:
    """`rounding` covers all that happens to a score outside its integer product."""
    (slopes, intercepts, noise), (k, d) = packed.form, packed.singles.shape
    quads = len(packed.words) // len(packed.slacks)
    codes = np.full(4 * quads, 128, np.uint8)
    words, sizes = codes.view(np.int32), packed.singles.view(np.int32)
    for j in range(len(packed.slacks)):
        at, own = j // LANES * 4 * LANES + j % LANES, min(j, k - 1)
        squares, lost, top = 0.0, 0.0, np.int32(0)
        for column in range(d):
            squares += slopes[own, column] * slopes[own, column]
            packed.singles[own, column] = slopes[own, column]
        for column in range(d):  # Magnitudes sort as integers do, and those vectorise.
            top = max(top, np.int32(sizes[own, column] & 0x7FFFFFFF))
        length = math.sqrt(squares) + SHORTEST
        if not (length < 1 / SHORTEST and abs(intercepts[own]) + noise[own] < SHORTEST**-2):
            return False
        unit = np.float64(np.float32((np.int32(top).view(np.float32) + SHORTEST) / LARGEST_CODE))
        for column in range(d):
            code = np.rint(slopes[own, column] * (1 / unit))
            residual = slopes[own, column] - code * unit
            lost += residual * residual
            codes[column] = np.int32(code) + 128
        for quad in range(quads):
            packed.words[np.uintp((j // LANES * quads + quad) * LANES + j % LANES)] = words[quad]
        packed.slacks[j] = slack = rounding * (abs(intercepts[own]) + SHORTEST**2) + noise[own]
        packed.terms[at + _BASE * LANES] = intercepts[own] - slack if j < k else _NEVER
        packed.terms[at + _LENGTH * LANES] = length
        packed.terms[at + _LOST * LANES] = math.sqrt(lost) + 4 * rounding * length
        packed.terms[at + _UNIT * LANES] = -unit
    return True


class _Batch(NamedTuple):
    """Slots for rows. `tops` has each one's least bounds by lane, and then its second least."""

    rows: np.ndarray
    tops: np.ndarray
    limits: np.ndarray
    doubtful: np.ndarray


class _Scratch(NamedTuple):
    candidates: np.ndarray
    singles: np.ndarray
    doubles: np.ndarray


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
    scratch = _Scratch(candidates, aligned(pitch + LANES, np.float32), np.empty(pitch))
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
            if not _recheck(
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
    never, pitch = spread(np.float32(_NEVER), load_panel(batch.tops, 0)), rows.codes.shape[1]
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
    score = fma(load_panel(terms, at + _LENGTH * LANES), -error, load_panel(terms, at))
    score = fma(
        load_panel(terms, at + _LOST * LANES), -(load_one(rows.lengths, row) + error), score
    )
    scaled = convert(product, terms) * load_panel(terms, at + _UNIT * LANES)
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
        doubt = error * load_one(centres.terms, at + _LENGTH * LANES)
        doubt += (length + error) * load_one(centres.terms, at + _LOST * LANES)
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
    if not batch.limits[slot] < _NEVER / 2:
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


@inlined
def _recheck(
    source: Source,
    axes: Axes,
    centres: Int8Centres,
    scratch: _Scratch,
    found: int,
    row: int,
    rows: Int8Rows,
    limit: float,
    labels: np.ndarray,
    margins: Margins,
) -> bool:
    """Choose among the candidates in float32, and failing that in float64."""
    length, (single, double) = np.float64(rows.lengths[row]), centres.roundings
    winner, gap, upper = labels[row], -1.0, 0.0
    if found < len(scratch.candidates):
        common = source, axes, row, length, centres, scratch.candidates[:found]
        winner, gap, upper = _best_of(*common, scratch.singles, centres.singles, single)
        if not gap > 0:
            winner, gap, upper = _best_of(*common, scratch.doubles, centres.form.slopes, double)
    labels[row] = winner
    if len(margins.slack):  # The other centres are known only to be beyond the limit.
        note_slack(margins, row, min(gap, limit - upper - double * length * length), upper, length)
    return gap > 0


@inlined
def _best_of(
    source: Source,
    axes: Axes,
    row: int,
    length: float,
    centres: Int8Centres,
    candidates: np.ndarray,
    x: np.ndarray,
    slopes: np.ndarray,
    rounding: float,
) -> tuple[int, float, float]:
    """The winner, the least that it can lead by, and the most that it can score."""
    (_, intercepts, noise) = centres.form
    frame_row(source, axes, row, x)
    winner, best, second, upper = 0, np.inf, np.inf, np.inf
    for j in candidates:
        size = load_one(centres.terms, (j // LANES * 4 + _LENGTH) * LANES + j % LANES)
        error = rounding * (length * size + abs(load_one(intercepts, j))) + load_one(noise, j)
        lower = load_one(intercepts, j) - _product(x, slopes, j) - error
        second = min(second, max(lower, best))
        winner, upper = (j, lower + 2 * error) if lower < best else (winner, upper)
        best = min(best, lower)
    return winner, second - upper - centres.roundings[1] * length * length, upper


@inlined
def _product(x: np.ndarray, slopes: np.ndarray, j: int) -> Any:
    """Past its last column x is zero. Only float32 is worth vectors, and has the room for them."""
    width, sums = slopes.shape[1], convert(spread(0.0, load_panel(x, 0)), x)
    if x.itemsize == 8:
        total = 0.0
        for column in range(width):
            total += x[column] * slopes[j, column]
        return total
    for column in range(0, width, LANES):
        sums = fma(load_panel(x, column), load_panel(slopes, j * width + column), sums)
    return lane_sum(sums)
