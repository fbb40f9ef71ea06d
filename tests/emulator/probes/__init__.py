"""Small kernels for testing the emulator and the compiler, as paths that `Card.launch` takes."""

from pathlib import Path

import numpy as np

WRAPPERS = str(Path(__file__).with_name("wrappers.cu"))
PIPELINE = str(Path(__file__).with_name("pipeline.cu"))
BUGS = str(Path(__file__).with_name("bugs.cu"))

SCALING = np.dtype(
    [("values", "u8"), ("count", "i4"), ("factor", "f8"), ("offsets", "f4", 2)], align=True
)
"""The struct of the same name in wrappers.cu."""
