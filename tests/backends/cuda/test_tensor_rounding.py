"""The tensor cores' sums stay within the assumed bound, on terms chosen to make them lose most."""

from pathlib import Path

import numpy as np
import pytest

from gpukm.backends.cuda import structs
from gpukm.backends.cuda.assigning import tensor_rounding
from gpukm.backends.cuda.card import open_card

PROBE = str(Path(__file__).with_name("tensor_sums.cu"))
SMALLEST_NORMAL = 2.0**-14
ALL_ONES = 2 - 2.0**-10


def one_sign(rng, d):
    return rng.uniform(1, 2, (2, 64, d))


def crumbs(rng, d):
    """One large term, and many that each fall just short of some bit of it."""
    a, b = np.full((2, 64, d), ALL_ONES)
    a *= 2.0 ** -(np.arange(64)[:, None] % 16)
    b *= 2.0 ** -(np.arange(64)[:, None] % 4)
    a[:, 0] = b[:, 0] = 2.0**8
    return a, b


def late_giant(rng, d):
    return [terms[:, ::-1] for terms in crumbs(rng, d)]


def cancelling(rng, d):
    a, b = crumbs(rng, d)
    a[:, 1], b[:, 1] = -(2.0**8), 2.0**8
    return -a, b


def every_scale(rng, d):
    return rng.normal(size=(2, 64, d)) * 2.0 ** rng.integers(-26, 13, (2, 64, d))


def subnormal(rng, d):
    a, b = one_sign(rng, d)
    return a * 2.0 ** rng.integers(-24, -14, (64, 1)), b * 2.0 ** rng.integers(-14, 15, (64, d))


def zeros_beside_giants(rng, d):
    a, b = one_sign(rng, d) * 2.0**-10
    a[:, ::3], b[:, ::3] = 0, 2.0**15
    return a, b


@pytest.mark.parametrize("d", [16, 144, 4096])
@pytest.mark.parametrize(
    "draw", [one_sign, crumbs, late_giant, cancelling, every_scale, subnormal, zeros_beside_giants]
)
def test_adversarial_sums(cuda, draw, d, record_property):
    card = open_card(0)
    a, b = (terms.astype("float16") for terms in draw(np.random.default_rng(d), d))
    operands = [cuda.asarray(m.reshape(1, 64, -1, 8).swapaxes(1, 2).copy()) for m in (a, b)]
    a, b = a.astype("float64"), b.astype("float64")
    sizes = [np.where(m == 0, 0, np.maximum(abs(m), SMALLEST_NORMAL)) for m in (a, b)]
    for wgmma in range(1 + (card.capability == (9, 0))):
        sums, matrices = (
            cuda.empty((64, 64), "float32"),
            [structs.half_matrix(m, 64) for m in operands],
        )
        card.launch(PROBE, "tensor_sums", (f"WGMMA={wgmma}",), 1, 128, *matrices, sums, shared=4096)
        used = (abs(sums.get() - a @ b.T) / (tensor_rounding(d) * sizes[0] @ sizes[1].T)).max()
        record_property(f"share of the bound, wgmma={wgmma}", float(used))
        assert used < 0.75  # The rest is for the few roundings outside the tensor cores.
