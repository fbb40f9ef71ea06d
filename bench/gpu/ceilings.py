"""The most that the card was seen to do: `python -m bench.gpu.ceilings` prints it as JSON."""

import json

import cupy

from bench.gpu.rows import Ceilings
from bench.gpu.timing import back_to_back

_COPIED_BYTES, _SIDE = 2**30, 8192


def _product_rate(dtype: str) -> float:
    left, right = cupy.random.standard_normal((2, _SIDE, _SIDE), "float32").astype(dtype)
    result = cupy.empty_like(left)
    return 2 * _SIDE**3 / back_to_back(lambda: cupy.matmul(left, right.T, out=result))


def main() -> None:
    source, target = cupy.ones((2, _COPIED_BYTES), "uint8")
    copying = 2 * _COPIED_BYTES / back_to_back(lambda: cupy.copyto(target, source))
    print(json.dumps(Ceilings(copying, _product_rate("float16"), _product_rate("float32"))))


if __name__ == "__main__":
    main()
