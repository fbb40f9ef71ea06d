"""x86's products of small integers, on the vectors of `vectors.py`."""

from collections.abc import Callable
from functools import partial
from typing import Any

from llvmlite import binding, ir
from numba.core import cgutils
from numba.extending import intrinsic

from gpukm.backends.cpu.vectors import FEATURES, indices, lanewise

# The register's bytes, and LLVM's name for x86's multiplication of 16-bit pairs.
_PAIR_PRODUCT = (64, "avx512.pmaddw.d.512") if "+avx512bw" in FEATURES else (32, "avx2.pmadd.wd")
HAS_PAIR_PRODUCTS = "+avx2" in FEATURES
HAS_QUAD_PRODUCTS = bool({"+avx512vnni", "+avxvnni"} & {*FEATURES})


@intrinsic
def add_pair_products(_: Any, total: Any, a: Any, b: Any) -> Any:
    """total + a₀b₀ + a₁b₁, where each int32 lane of a and b holds two int16 values.

    With VNNI this is one instruction. It needs HAS_PAIR_PRODUCTS.
    """
    halves = ir.VectorType(ir.IntType(16), _PAIR_PRODUCT[0] // 2)

    def emit(builder: Any, before: Any, *factors: Any) -> Any:
        factors = tuple(builder.bitcast(factor, halves) for factor in factors)
        return builder.add(before, _x86(builder, _PAIR_PRODUCT[1], before.type, *factors))

    return lanewise(partial(_by_registers, emit), total, a, b)


@intrinsic
def add_quad_products(_: Any, total: Any, a: Any, b: Any) -> Any:
    """total + Σ aᵢbᵢ, where an int32 lane holds four bytes: unsigned in a, and signed in b.

    Without HAS_QUAD_PRODUCTS it goes byte by byte, which is quick enough only for tests.
    """
    size = _PAIR_PRODUCT[0]

    def by_bytes(builder: Any, before: Any, unsigned: Any, signed: Any) -> Any:
        for above in (24, 16, 8, 0):
            x, y = (builder.shl(each, before.type(above)) for each in (unsigned, signed))
            x, y = builder.lshr(x, before.type(24)), builder.ashr(y, before.type(24))
            before = builder.add(before, builder.mul(x, y))
        return before

    def emit(builder: Any, before: Any, *factors: Any) -> Any:
        if binding.llvm_version_info >= (22,):
            factors = tuple(builder.bitcast(f, ir.VectorType(ir.IntType(8), size)) for f in factors)
        return _x86(builder, f"avx512.vpdpbusd.{8 * size}", before.type, before, *factors)

    return lanewise(partial(_by_registers, emit) if HAS_QUAD_PRODUCTS else by_bytes, total, a, b)


def _x86(builder: Any, name: str, result: Any, *operands: Any) -> Any:
    signature = ir.FunctionType(result, [operand.type for operand in operands])
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.x86.{name}")
    return builder.call(function, operands)


def _by_registers(emit: Callable[..., Any], builder: Any, *operands: Any) -> Any:
    """`emit` on each register of int32 lanes. LLVM does not cut up a target's intrinsics."""
    lanes, parts = _PAIR_PRODUCT[0] // 4, []
    for first in range(0, operands[0].type.count, lanes):
        register = indices(range(first, first + lanes))
        parts.append(emit(builder, *(builder.shuffle_vector(v, v, register) for v in operands)))
    while len(parts) > 1:
        both = indices(range(2 * parts[0].type.count))
        parts = [builder.shuffle_vector(*parts[i : i + 2], both) for i in range(0, len(parts), 2)]
    return parts[0]
