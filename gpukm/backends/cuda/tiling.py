"""The shapes that the kernels were written for, and the choices that follow from a card's size."""

from gpukm.backends.cuda.card import Card

WARP = 32
SMALL_BLOCK, LARGE_BLOCK = 128, 256

TENSOR_ROWS, TENSOR_CENTRES = 256, 64
NARROWEST_FOR_TENSOR = 5
CANDIDATES = 16
"""The most centres that are re-checked for a row. A row with more is scanned again whole."""

LIST_BYTES_A_ROW = 4 * (CANDIDATES + 4)
LONGEST_SPAN = 2**22
"""The rows assigned at a time, which bounds the lists and keeps their indices in 32 bits."""

SHARED_TOTALS = 40 * 1024
"""Totals up to this many bytes are summed in shared memory first."""

_STAGES = 3
_ROW_CHUNK_BYTES = TENSOR_ROWS * 64
_STAGE_BYTES = TENSOR_CENTRES * (64 + 8)
_BLOCKS_A_MULTIPROCESSOR = 8


def half_pitch(d: int) -> int:
    """The halves in a row of the fp16 copy: whole 16-byte pieces."""
    return -(-d // 8) * 8


def tensor_shared_memory(card: Card, pitch: int) -> tuple[int, bool]:
    """The bytes that a block of the tensor kernels needs, and whether its rows stay in them."""
    staying = -(-pitch // 32) * _ROW_CHUNK_BYTES + _STAGES * _STAGE_BYTES
    if staying <= card.shared_memory_limit:
        return staying, True
    return _STAGES * (_ROW_CHUNK_BYTES + _STAGE_BYTES), False


def grid(card: Card, items: int, items_a_block: int) -> int:
    """Blocks for a kernel that strides over its items: enough to fill the card, and no more."""
    return max(1, min(-(-items // items_a_block), card.multiprocessors * _BLOCKS_A_MULTIPROCESSOR))
