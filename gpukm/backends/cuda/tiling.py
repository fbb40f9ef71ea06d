"""The shapes that the kernels were written for, and the choices that follow from a card's size."""

import os
from functools import cache
from typing import NamedTuple

from gpukm.backends.cuda.card import Card

WARP = 32
SMALL_BLOCK, LARGE_BLOCK = 128, 256

NARROWEST_FOR_TENSOR = 5
SLAB, TENSOR_ROWS = 64, 256

LISTS = 3
LIST_BYTES_A_ROW = 4 * LISTS + 32
"""A place in each list of undecided rows, and a shortlist."""
LONGEST_SPAN = 2**24
"""The rows assigned at a time, which bounds the lists and keeps their indices in 32 bits."""

SHARED_TOTALS = 40 * 1024
"""Totals up to this many bytes are summed in shared memory first."""

_PIECE_BYTES = 16
_BOUND_COLUMNS = 4
_BLOCKS_A_MULTIPROCESSOR = 12
_GATE_BYTES, _MOST_STAGES = 640, 16
_LARGEST_CHUNK, _LEAST_RING = 40 * 1024, 96 * 1024


class Tiles(NamedTuple):
    """How a tensor kernel cuts its work."""

    teams: int
    """The warpgroups that multiply, in Hopper's kernel. With none it is the portable kernel."""
    tile: int
    """The centres that are multiplied at a time."""
    positions: int
    """The scores of a row that a thread ranks as one group."""


PORTABLE = Tiles(0, 64, 16)
HOPPER = Tiles(4, 64, 8), Tiles(4, 64, 16), Tiles(4, 128, 8), Tiles(3, 128, 16), Tiles(2, 256, 16)


class Rings(NamedTuple):
    """How Hopper's kernel shares out its memory."""

    pieces: int
    stages: int
    chunk: int
    """The pieces of each vector in a stage."""
    slabs: int
    """Those that each team has room for. With none, the rows pass through the stages."""
    takes_turns: bool


def pieces(d: int) -> int:
    """The runs of 16 bytes in a row of the fp16 copy."""
    return -(-(d + _BOUND_COLUMNS) // 8)


def padded(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def half_copy_bytes(rows: int, d: int) -> int:
    return padded(rows, SLAB) * (_PIECE_BYTES * pieces(d) + 4)


def choices(card: Card) -> tuple[Tiles, ...]:
    return (PORTABLE, *HOPPER) if card.capability == (9, 0) else (PORTABLE,)


def uses_wgmma(card: Card) -> bool:
    """Hopper's kernel has not run on a card, and a mistake in its barriers could hang one."""
    return len(choices(card)) > 1 and os.environ.get("GPUKM_WGMMA") == "1"


def tiles_for(card: Card, k: int, d: int) -> Tiles:
    if not uses_wgmma(card):
        return PORTABLE
    if k <= 64:
        return Tiles(4, 64, 8)
    return Tiles(3, 128, 16) if k <= 128 or d <= 200 else Tiles(2, 256, 16)


@cache
def rings(tiles: Tiles, width: int, limit: int) -> tuple[Rings, int]:
    """The rings for rows of `width` pieces within `limit` bytes, and the bytes that they take."""
    room, even = limit - _GATE_BYTES, padded(width, 2)
    slab, column = tiles.teams * SLAB * width * _PIECE_BYTES, tiles.tile * _PIECE_BYTES
    # Centres come from L2, so a short ring will do. What it leaves hides the latency of the rows.
    least = min(3 * even * column, _LEAST_RING)
    slabs = min(4, max(0, room - least) // slab)
    column += 0 if slabs else tiles.teams * SLAB * _PIECE_BYTES
    chunks = -(-even * column // _LARGEST_CHUNK)
    chunk = padded(-(-even // chunks), 2)
    stages = min(_MOST_STAGES, (room - slabs * slab) // (chunk * column))
    found = Rings(width, stages, chunk, slabs, stages * chunk >= even + chunk)
    return found, _GATE_BYTES + slabs * slab + stages * chunk * column


def portable_memory(card: Card, width: int) -> tuple[int, bool]:
    """The bytes that a block of the portable kernel needs, and whether its rows stay in them."""
    stages, chunk = 3, 4 * SLAB * _PIECE_BYTES
    staying = (stages + 4 * -(-width // 4)) * chunk
    return (staying, True) if staying <= card.shared_memory_limit else (5 * stages * chunk, False)


def longest_shortlist(k: int, tiles: Tiles) -> int:
    """Enough for three close centres that one lane cannot tell from their like in other groups."""
    return min(64 + k // tiles.positions, 2**20)


def grid(card: Card, items: int, items_a_block: int) -> int:
    """Blocks for a kernel that strides over its items: enough to fill the card, and no more."""
    return max(1, min(-(-items // items_a_block), card.multiprocessors * _BLOCKS_A_MULTIPROCESSOR))


def share(card: Card, items: int, takers_a_block: int, least: int, most: int) -> int:
    """The items for each taker, from `least` to `most`, that still leave the card full."""
    takers = card.multiprocessors * _BLOCKS_A_MULTIPROCESSOR // 2 * takers_a_block
    return max(least, min(items // takers, most))
