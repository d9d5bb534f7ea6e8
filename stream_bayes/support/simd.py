"""Lets a kernel look at many bytes in one step.

Numba has no vector types, so each function here is written twice: in Python, and in LLVM's
instructions, which LLVM turns into whatever the processor offers.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from stream_bayes.support.compiled import jitable

F = TypeVar("F", bound=Callable[..., Any])

VECTOR = 64  # bytes
WINDOW = VECTOR - 1  # the bits that leave a signed integer positive


def _compiled_as(emit: Callable[[Any, Any, list[Any]], Any]) -> Callable[[F], F]:
    """`emit` gets each array as its address and length, and each number as a 64-bit integer."""

    def register(function: Any) -> None:
        from llvmlite import ir
        from numba import types
        from numba.extending import lower_builtin, type_callable

        @type_callable(function)  # type: ignore[untyped-decorator]
        def _(context: Any) -> Any:
            return functools.wraps(function)(lambda *_, **__: types.int64)

        @lower_builtin(function, types.VarArg(types.Any))  # type: ignore[untyped-decorator]
        def _(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            plain = []
            for kind, value in zip(signature.args, values, strict=True):
                if isinstance(kind, types.Array):
                    array = context.make_array(kind)(context, builder, value)
                    plain.append((array.data, array.nitems))
                else:
                    plain.append(context.cast(builder, value, kind, types.int64))
            return emit(ir, builder, plain)

    def mark(function: F) -> F:
        function.__dict__["register"] = register
        return jitable(function)

    return mark


def _load(builder: Any, address: Any, at: Any, kind: Any) -> Any:
    return builder.load(builder.bitcast(builder.gep(address, [at]), kind.as_pointer()), align=1)


def _emit_matches(ir: Any, builder: Any, arguments: list[Any]) -> Any:
    (address, length), at, code, ignored = arguments
    byte, whole = ir.IntType(8), ir.IntType(64)
    vector = ir.VectorType(byte, VECTOR)

    def smaller(one: Any, other: Any) -> Any:
        return builder.select(builder.icmp_unsigned("<", one, other), one, other)

    def repeated(number: Any) -> Any:
        first = builder.insert_element(vector(None), builder.trunc(number, byte), whole(0))
        return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), VECTOR)(None))

    # Near the end, read the last whole vector and shift out what lies before `at`.
    start = smaller(at, builder.sub(length, whole(VECTOR)))
    loaded = _load(builder, address, start, vector)
    mask = repeated(ignored)
    same = builder.icmp_unsigned("==", builder.or_(loaded, mask), builder.or_(repeated(code), mask))
    bits = builder.lshr(
        builder.bitcast(same, whole), smaller(builder.sub(at, start), whole(WINDOW))
    )
    return builder.and_(bits, whole((1 << WINDOW) - 1))


@_compiled_as(_emit_matches)
def matches(data: Any, at: int, code: int, ignored: int) -> int:
    """A bit mask of which of the `WINDOW` bytes from `at` equal `code`, leaving the `ignored` bits
    out of the comparison. `data` must be contiguous, and hold at least a `VECTOR`.

    >>> bin(matches(np.frombuffer(b"a,A".ljust(VECTOR), np.uint8), 0, ord("a"), 0x20))
    '0b101'
    """
    same = data[at : at + WINDOW] | ignored == code | ignored
    return int.from_bytes(np.packbits(same, bitorder="little").tobytes(), "little")


@_compiled_as(lambda ir, builder, arguments: builder.cttz(arguments[0], ir.IntType(1)(0)))
def lowest_bit(bits: int) -> int:
    """The place of the lowest bit that is set. There must be one."""
    return (bits & -bits).bit_length() - 1


def _emit_word(ir: Any, builder: Any, arguments: list[Any]) -> Any:
    (address, length), at = arguments
    whole = ir.IntType(64)
    fits = builder.icmp_unsigned("<=", at, builder.sub(length, whole(8)))
    word = _load(builder, address, builder.select(fits, at, whole(0)), whole)
    return builder.select(fits, word, whole(0))


@_compiled_as(_emit_word)
def word_at(data: Any, at: int) -> int:
    """Eight bytes as one number, the first lowest, or 0 if they are not all within `data`."""
    return int(data[at : at + 8].view("<i8")[0]) if 0 <= at <= len(data) - 8 else 0


def _emit_copy(ir: Any, builder: Any, arguments: list[Any]) -> Any:
    (source, source_length), at, (target, target_length), to = arguments
    whole, vector = ir.IntType(64), ir.VectorType(ir.IntType(8), VECTOR)
    fits = builder.and_(
        builder.icmp_signed("<=", builder.add(at, whole(VECTOR)), source_length),
        builder.icmp_signed("<=", builder.add(to, whole(VECTOR)), target_length),
    )
    with builder.if_then(fits, likely=True):
        loaded = _load(builder, source, at, vector)
        builder.store(loaded, builder.bitcast(builder.gep(target, [to]), vector.as_pointer()), 1)
    return builder.zext(fits, whole)


@_compiled_as(_emit_copy)
def copy_vector(source: Any, at: int, target: Any, to: int) -> int:
    """Copy a `VECTOR` of bytes and give 1 or, if either array ends too soon, give 0."""
    if fits := at + VECTOR <= len(source) and to + VECTOR <= len(target):
        target[to : to + VECTOR] = source[at : at + VECTOR]
    return int(fits)


def _emit_prefetch(ir: Any, builder: Any, arguments: list[Any]) -> Any:
    (address, _), at = arguments
    flag = ir.IntType(32)
    kind = ir.FunctionType(ir.VoidType(), [address.type, flag, flag, flag])
    fetch = builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind)
    builder.call(fetch, [builder.gep(address, [at]), flag(0), flag(3), flag(1)])  # to read, as data
    return at


@_compiled_as(_emit_prefetch)
def prefetch(data: Any, at: int) -> int:
    """Start to bring this place into the processor's cache."""
    return at
