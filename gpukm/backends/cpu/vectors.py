"""SIMD vectors for Numba code.

A `Vector` is an LLVM vector of any length. LLVM cuts it into the registers of the target, so one
source serves AVX-512, AVX2 and NEON. Arithmetic and comparisons use the ordinary operators, and a
scalar operand stands for a vector full of it. Loads and stores take an array and an offset in
elements from its first one; they check no bounds.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

FEATURES = cpu_target.target_context.codegen().magic_tuple()[2].split(",")

PANEL_BYTES = 256 if "+avx512f" in FEATURES else 64 if {"+avx", "+neon"} & {*FEATURES} else 32
"""The size of a panel vector. Six of them, and one more, nearly fill the target's registers."""


LINE_BYTES = min(64, PANEL_BYTES)
"""The size of a line vector: a cache line, where a panel is as long."""

BLOCK = min(8, PANEL_BYTES // 8)
"""The lanes of a short vector, and the side of a block that is transposed in registers."""

SINGLES = 16 if PANEL_BYTES == 256 else BLOCK
"""The same side for float32 that is not widened."""


class Vector(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def indices(values: Any) -> ir.Constant:
    values = list(values)
    return ir.Constant(ir.VectorType(ir.IntType(32), len(values)), values)


def _as_vector(context: Any, builder: Any, value: Any, kind: Any, vector: Vector) -> Any:
    if isinstance(kind, Vector):
        return value
    blank = ir.Constant(context.get_value_type(vector), ir.Undefined)
    scalar = context.cast(builder, value, kind, vector.dtype)
    first = builder.insert_element(blank, scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, blank, indices([0] * vector.lanes))


def _pointer(context: Any, builder: Any, kind: Any, place: Any, to: Any) -> Any:
    """A pointer to a `to`, at the place given as an array and an offset."""
    if kind.layout == "A":
        raise TypeError("Offsets count elements that are side by side, but this array has gaps.")
    array, offset = place[:2]
    data = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [offset]), to.as_pointer())


def _call(builder: Any, name: str, *operands: Any) -> Any:
    """Call the LLVM intrinsic `name`, whose operands and result are of one float vector type."""
    vector = operands[0].type
    suffix = f"v{vector.count}{vector.element.intrinsic_name}"
    signature = ir.FunctionType(vector, [vector] * len(operands))
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.{suffix}")
    return builder.call(function, operands)


def lanewise(emit: Callable[..., Any], *kinds: Any, result: Any = None) -> Any:
    """The signature and code of an operation on vectors of one type and on scalars."""
    vector = next(kind for kind in kinds if isinstance(kind, Vector))

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values, signature.args, strict=True)
        return emit(builder, *(_as_vector(context, builder, *pair, vector) for pair in pairs))

    return Vector(result or vector.dtype, vector.lanes)(*kinds), generate


def _define_operator(symbol: Any, on_floats: Any, on_integers: Any, result: Any = None) -> None:
    """Typed and lowered directly: an `overload` would compile a function for each pair of types."""

    def operation(left: Any, right: Any) -> Any:
        dtype = (left if isinstance(left, Vector) else right).dtype
        emit = on_floats if isinstance(dtype, types.Float) else on_integers
        return lanewise(emit, left, right, result=result)

    def result_type(left: Any, right: Any) -> Any:
        involved = isinstance(left, Vector) or isinstance(right, Vector)
        return operation(left, right)[0].return_type if involved else None

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return operation(*signature.args)[1](context, builder, signature, values)

    type_callable(symbol)(lambda _: result_type)
    for operands in ((Vector, Vector), (Vector, types.Number), (types.Number, Vector)):
        lower_builtin(symbol, *operands)(generate)


_define_operator(operator.add, ir.IRBuilder.fadd, ir.IRBuilder.add)
_define_operator(operator.sub, ir.IRBuilder.fsub, ir.IRBuilder.sub)
_define_operator(operator.mul, ir.IRBuilder.fmul, ir.IRBuilder.mul)
_define_operator(operator.truediv, ir.IRBuilder.fdiv, None)
_define_operator(operator.and_, None, ir.IRBuilder.and_)
_define_operator(operator.or_, None, ir.IRBuilder.or_)
_define_operator(operator.lshift, None, ir.IRBuilder.shl)
_define_operator(operator.rshift, None, ir.IRBuilder.ashr)
for _symbol, _name in ((operator.lt, "<"), (operator.gt, ">"), (operator.eq, "==")):
    _define_operator(
        _symbol,
        lambda builder, a, b, name=_name: builder.fcmp_ordered(name, a, b),
        lambda builder, a, b, name=_name: builder.icmp_signed(name, a, b),
        types.boolean,
    )


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c, in one instruction where the target has it."""
    return lanewise(lambda builder, *operands: _call(builder, "fmuladd", *operands), a, b, c)


@intrinsic
def absolute(_: Any, a: Any) -> Any:
    return lanewise(lambda builder, value: _call(builder, "fabs", value), a)


@intrinsic
def square_root(_: Any, a: Any) -> Any:
    return lanewise(lambda builder, value: _call(builder, "sqrt", value), a)


@intrinsic
def nearest_integer(_: Any, a: Any) -> Any:
    return lanewise(lambda builder, value: _call(builder, "rint", value), a)


@intrinsic
def where(_: Any, mask: Any, a: Any, b: Any) -> Any:
    """a in the lanes where `mask` holds, and b in the others. One of them must be a vector."""
    vector = a if isinstance(a, Vector) else b

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values[1:], signature.args[1:], strict=True)
        return builder.select(values[0], *(_as_vector(context, builder, *p, vector) for p in pairs))

    return vector(mask, a, b), generate


@intrinsic
def failing_lanes(_: Any, mask: Any) -> Any:
    """An integer with a bit set for each lane where `mask` does not hold."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        bits = builder.not_(builder.bitcast(values[0], ir.IntType(mask.lanes)))
        return builder.zext(bits, ir.IntType(64))

    return types.int64(mask), generate


@intrinsic
def lowest_lane(_: Any, bits: Any) -> Any:
    """The number of the lowest bit that is set. `bits &= bits - 1` clears it."""
    return types.int64(types.int64), lambda _, builder, __, values: builder.cttz(
        values[0], ir.IntType(1)(1)
    )


def _fold(vector: Any, join: Callable[..., Any]) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        value, distance = values[0], vector.lanes
        while distance := distance // 2:
            partners = indices(lane ^ distance for lane in range(vector.lanes))
            value = join(builder, value, builder.shuffle_vector(value, value, partners))
        return builder.extract_element(value, ir.IntType(32)(0))

    return vector.dtype(vector), generate


@intrinsic
def lane_sum(_: Any, vector: Any) -> Any:
    floats = isinstance(vector.dtype, types.Float)
    return _fold(vector, ir.IRBuilder.fadd if floats else ir.IRBuilder.add)


@intrinsic
def lane_max(_: Any, floats: Any) -> Any:
    return _fold(
        floats, lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b)
    )


@intrinsic
def lane_min(_: Any, floats: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        value = values[0]
        while half := value.type.count // 2:
            low, high = (
                builder.shuffle_vector(value, value, indices(range(first, first + half)))
                for first in (0, half)
            )
            value = builder.select(builder.fcmp_ordered("<", low, high), low, high)
        return builder.extract_element(value, ir.IntType(32)(0))

    return floats.dtype(floats), generate


@intrinsic
def spread(_: Any, value: Any, like: Any) -> Any:
    """The scalar `value` in each of as many lanes as `like` has."""
    vector = Vector(types.unliteral(value), like.lanes)
    return vector(value, like), lambda context, builder, signature, values: _as_vector(
        context, builder, values[0], signature.args[0], vector
    )


@intrinsic
def convert(_: Any, vector: Any, like: Any) -> Any:
    """A vector in the element type of `like`: an array, a vector or a NumPy type."""
    result = Vector(like.dtype, vector.lanes)
    if isinstance(result.dtype, types.Integer):
        instruction = "fptosi"
    elif isinstance(vector.dtype, types.Integer):
        instruction = "sitofp"
    else:
        instruction = "fpext" if result.dtype.bitwidth > vector.dtype.bitwidth else "fptrunc"
    return result(vector, like), lambda context, builder, _, values: getattr(builder, instruction)(
        values[0], context.get_value_type(result)
    )


@intrinsic
def reinterpret(_: Any, vector: Any, like: Any) -> Any:
    """The bits of a vector, as the NumPy type `like` of the same width."""
    result = Vector(like.dtype, vector.lanes)
    return result(vector, like), lambda context, builder, _, values: builder.bitcast(
        values[0], context.get_value_type(result)
    )


def _load(array: Any, lanes: int, *others: Any) -> Any:
    vector = Vector(array.dtype, lanes)

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        to = context.get_value_type(vector)
        return builder.load(_pointer(context, builder, array, values, to), align=1)

    return vector(array, types.intp, *others), generate


@intrinsic
def load_panel(_: Any, array: Any, offset: Any) -> Any:
    """PANEL_BYTES bytes of `array`."""
    return _load(array, 8 * PANEL_BYTES // array.dtype.bitwidth)


@intrinsic
def load_half_panel(_: Any, array: Any, offset: Any) -> Any:
    return _load(array, 4 * PANEL_BYTES // array.dtype.bitwidth)


@intrinsic
def load_line(_: Any, array: Any, offset: Any) -> Any:
    """LINE_BYTES bytes of `array`."""
    return _load(array, 8 * LINE_BYTES // array.dtype.bitwidth)


@intrinsic
def load_block(_: Any, array: Any, offset: Any) -> Any:
    """BLOCK elements of `array`."""
    return _load(array, BLOCK)


@intrinsic
def load_like(_: Any, array: Any, offset: Any, like: Any) -> Any:
    """As many elements of `array` as the vector `like` has lanes."""
    return _load(array, like.lanes, like)


@intrinsic
def load_some(_: Any, array: Any, offset: Any, count: Any) -> Any:
    """A block of which only the first `count` elements are read. The rest are zero."""
    vector = Vector(array.dtype, BLOCK)

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        kind, word = context.get_value_type(vector), ir.IntType(32)
        limits = _as_vector(context, builder, values[2], types.intp, Vector(types.int32, BLOCK))
        mask = builder.icmp_signed("<", indices(range(BLOCK)), limits)
        operands = [_pointer(context, builder, array, values, kind), word(1), mask, kind(None)]
        if binding.llvm_version_info >= (22,):  # The alignment is no longer an operand.
            del operands[1]
        signature = ir.FunctionType(kind, [operand.type for operand in operands])
        name = f"llvm.masked.load.v{BLOCK}{kind.element.intrinsic_name}.p0"
        return builder.call(
            cgutils.get_or_insert_function(builder.module, signature, name), operands
        )

    return vector(array, types.intp, types.intp), generate


@intrinsic
def load_one(_: Any, array: Any, offset: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        to = context.get_value_type(array.dtype)
        return builder.load(_pointer(context, builder, array, values, to))

    return array.dtype(array, types.intp), generate


@intrinsic
def store(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    if vector.dtype != array.dtype:
        return None

    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        pointer = _pointer(context, builder, array, values, values[2].type)
        builder.store(values[2], pointer, align=1)

    return types.void(array, types.intp, vector), generate


def _transposer(side: int) -> Any:
    @intrinsic
    def transpose(
        _: Any,
        source: Any,
        starts: Any,
        first: Any,
        column: Any,
        target: Any,
        offset: Any,
        pitch: Any,
    ) -> Any:
        """Copy a square from the rows that begin at `starts[first:]`, turned on its side.

        Column `column + i` lands at `target[offset + i * pitch]`, in that array's type.
        """

        def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
            source_, starts_, first_, column_, target_, offset_, pitch_ = values
            line, word = context.get_value_type(Vector(source.dtype, side)), first_.type
            widened = context.get_value_type(Vector(target.dtype, side))
            lines = []
            for row in range(side):
                at = _pointer(
                    context, builder, starts, (starts_, builder.add(first_, word(row))), word
                )
                start = builder.add(builder.load(at), column_)
                pointer = _pointer(context, builder, source, (source_, start), line)
                lines.append(builder.fpext(builder.load(pointer, align=1), widened))
            half = side // 2
            zips = [
                indices(base + lane // 2 + lane % 2 * side for lane in range(side))
                for base in (0, half)
            ]
            # Zipping row i with row i + half, log2(side) times over, is a transposition.
            for _round in range(half.bit_length()):
                pairs = zip(lines[:half], lines[half:], strict=True)
                lines = [builder.shuffle_vector(*pair, mask) for pair in pairs for mask in zips]
            for number, vector in enumerate(lines):
                start = builder.add(offset_, builder.mul(pitch_, word(number)))
                builder.store(
                    vector, _pointer(context, builder, target, (target_, start), widened), align=1
                )

        index = types.intp
        return types.void(source, starts, index, index, target, index, index), generate

    return transpose


transpose_block, transpose_singles = _transposer(BLOCK), _transposer(SINGLES)


@intrinsic
def prefetch(_: Any, address: Any) -> Any:
    """Start bringing a cache line into the second-level cache. Any address is harmless."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        pointer, word = builder.inttoptr(values[0], ir.IntType(8).as_pointer()), ir.IntType(32)
        signature = ir.FunctionType(ir.VoidType(), [pointer.type, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
        builder.call(function, [pointer, word(0), word(2), word(1)])

    return types.void(types.intp), generate
