"""Searches and copies text many bytes at a time, in compiled code.

These run past the span that they are given, so texts come from `padded` or `with_slack`, and outputs have
`PADDING` bytes to spare.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from streamreg_base.compiled import compiled, jitable, u64

Bytes = NDArray[np.uint8]
Ints = NDArray[np.int32]

PADDING = 64
BLOCK = 16
"""The bytes that are copied at once."""
RUN = 64
"""The most places that `list_ones` writes beyond those that it lists."""
_UNROLLED = 12
_QUOTE, _BACKSLASH, _COMMA, _SPACE = b'"\\, '


def padded(data: Bytes) -> Bytes:
    """A copy, with zeros after it."""
    text = np.empty(len(data) + PADDING, np.uint8)
    text[: len(data)], text[len(data) :] = data, 0
    return text


def with_slack(data: Bytes) -> Bytes:
    """The data and `PADDING` arbitrary bytes after it, only to be read. A view if its buffer has them, else a copy."""
    whole = data.base
    if isinstance(whole, np.ndarray) and whole.dtype == np.uint8 and whole.ndim == 1 and whole.flags.owndata:
        start = data.ctypes.data - whole.ctypes.data
        if start + len(data) + PADDING <= len(whole):
            return whole[start : start + len(data) + PADDING]
    return padded(data)


class ByteCounts(NamedTuple):
    not_ascii: int
    quotes: int
    backslashes: int
    commas: int
    spaces: int
    """With the line ends and other control bytes."""


def count_bytes(text: Bytes) -> ByteCounts:
    """Of a text without its padding. One pass settles which checks a whole chunk can do without."""
    return ByteCounts(*_count(text, len(text) - PADDING))


def _address(context: Any, builder: Any, kind: Any, place: Any, pointee: Any) -> Any:
    array, at = place
    byte = builder.gep(context.make_array(kind)(context, builder, array).data, [at])
    return builder.bitcast(byte, pointee.as_pointer())


def _spread(builder: Any, number: Any, vector: Any) -> Any:
    first = builder.insert_element(vector(None), builder.trunc(number, vector.element), ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), vector.count)(None))


def _search(width: int) -> Callable[[Bytes, int, int, int], np.uint64]:
    span = ir.VectorType(ir.IntType(8), width)

    def within(_: Any, text: Any, start: Any, low: Any, high: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            found = builder.load(_address(context, builder, text, arguments[:2], span), align=1)
            above = builder.sub(found, _spread(builder, arguments[2], span))
            reach = _spread(builder, builder.sub(arguments[3], arguments[2]), span)
            bits = builder.bitcast(builder.icmp_unsigned("<=", above, reach), ir.IntType(width))
            return builder.zext(bits, ir.IntType(64))

        return types.uint64(text, types.int64, types.int64, types.int64), generate

    return intrinsic(within)  # type: ignore[no-any-return]


within_16, within_64 = _search(16), _search(64)
"""Given a text, a start, a low and a high byte: bit i says whether `low <= text[start + i] <= high`."""


@intrinsic  # type: ignore[untyped-decorator]
def count_ones(_: Any, bits: Any) -> Any:
    return types.int64(types.uint64), lambda context, builder, signature, arguments: builder.ctpop(arguments[0])


@intrinsic  # type: ignore[untyped-decorator]
def first_one(_: Any, bits: Any) -> Any:
    """The place of the lowest bit that is set, or 64."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], ir.IntType(1)(0))

    return types.int64(types.uint64), generate


@intrinsic  # type: ignore[untyped-decorator]
def _copy_block(_: Any, source: Any, start: Any, target: Any, to: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        block = builder.load(_address(context, builder, source, arguments[:2], ir.IntType(8 * BLOCK)), align=1)
        builder.store(block, _address(context, builder, target, arguments[2:], block.type), align=1)

    return types.void(source, types.int64, target, types.int64), generate


@intrinsic  # type: ignore[untyped-decorator]
def _can_compress(_: Any) -> Any:
    """Whether the processor packs chosen bytes of a vector in one instruction. Without that, LLVM's way is slow."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return ir.IntType(1)("+avx512vbmi2" in context.codegen().magic_tuple()[-1])

    return types.boolean(), generate


@intrinsic  # type: ignore[untyped-decorator]
def _compress_ones(_: Any, bits: Any, at: Any, places: Any, slot: Any) -> Any:
    """`list_ones` on vectors. It writes 16 places, or all 64 if it has more than 16 to list."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        every, sixteen = ir.VectorType(ir.IntType(8), 64), ir.VectorType(ir.IntType(32), 16)
        operands = every(list(range(64))), builder.bitcast(arguments[0], ir.VectorType(ir.IntType(1), 64)), every(None)
        kind, name = ir.FunctionType(every, [own.type for own in operands]), "llvm.experimental.vector.compress.v64i8"
        packed = builder.call(cgutils.get_or_insert_function(builder.module, kind, name), operands)
        target = _address(context, builder, places, arguments[2:], sixteen)

        def store(quarter: int) -> None:
            own = builder.shuffle_vector(packed, packed, sixteen(list(range(16 * quarter, 16 * quarter + 16))))
            found = builder.add(builder.zext(own, sixteen), _spread(builder, arguments[1], sixteen))
            builder.store(found, builder.gep(target, [ir.IntType(32)(quarter)]), align=4)

        store(0)
        with builder.if_then(builder.icmp_unsigned(">", builder.ctpop(arguments[0]), ir.IntType(64)(16))):
            for quarter in 1, 2, 3:
                store(quarter)

    return types.void(types.uint64, types.int64, places, types.int64), generate


@compiled
def _count(text: Bytes, size: int) -> tuple[int, int, int, int, int]:
    not_ascii = quotes = backslashes = commas = spaces = 0
    for at in range(0, size, 64):
        own = first_bits(size - at)
        not_ascii += count_ones(within_64(text, at, 0x80, 0xFF) & own)
        quotes += count_ones(within_64(text, at, _QUOTE, _QUOTE) & own)
        backslashes += count_ones(within_64(text, at, _BACKSLASH, _BACKSLASH) & own)
        commas += count_ones(within_64(text, at, _COMMA, _COMMA) & own)
        spaces += count_ones(within_64(text, at, 0, _SPACE) & own)
    return not_ascii, quotes, backslashes, commas, spaces


@jitable
def first_bits(count: int) -> np.uint64:
    """The lowest `count` bits, of at least 1 and at most 64."""
    return ~u64(0) >> u64(max(64 - count, 0))


@jitable
def list_ones(bits: np.uint64, at: int, places: Ints, slot: int) -> int:
    """Write `at` plus the place of each bit that is set, from `slot` on, and return the next slot.

    To save branches it writes many at a time, so up to `RUN` more, which mean nothing.
    """
    count, done = count_ones(bits), 0
    if _can_compress():
        _compress_ones(bits, at, places, slot)
    else:
        while done < count:
            for step in range(_UNROLLED):
                places[u64(slot + done + step)] = at + first_one(bits)
                bits &= bits - u64(1)
            done += _UNROLLED
    return slot + count  # type: ignore[no-any-return]


@jitable
def byte_at(data: Bytes, at: int) -> int:
    return data[u64(at)]  # type: ignore[no-any-return]


@jitable
def append(source: Bytes, start: int, stop: int, target: Bytes, to: int) -> int:
    """Copy a span, and return where it ends in the target. One move costs less than a loop over a few bytes."""
    _copy_block(source, start, target, to)
    done = BLOCK
    while done < stop - start:
        _copy_block(source, start + done, target, to + done)
        done += BLOCK
    return to + stop - start


@jitable
def word_end(text: Bytes, start: int, first: int, second: int, third: int) -> int:
    """The next of these three bytes, or the next space or control byte, such as the line's end."""
    at, stops = start - 16, u64(0)
    while not stops:
        at += 16
        stops = within_16(text, at, 0, ord(" ")) | within_16(text, at, first, first)
        stops |= within_16(text, at, second, second) | within_16(text, at, third, third)
    return at + first_one(stops)  # type: ignore[no-any-return]


@jitable
def digits_end(text: Bytes, start: int) -> int:
    at, count = start - 16, 16
    while count == 16:
        at += 16
        count = first_one(~within_16(text, at, ord("0"), ord("9")))
    return at + count


@jitable
def spell(number: int) -> tuple[np.uint64, int]:
    """A number of up to eight digits as text, the first digit in the lowest byte; and its length."""
    word, size, rest = u64(0), 0, u64(number)
    while rest or not size:
        word, size, rest = word << u64(8) | u64(ord("0")) + rest % u64(10), size + 1, rest // u64(10)
    return word, size


@jitable
def put_digits(number: int, data: Bytes, start: int) -> int:
    """Write a number that is not negative, and return where it ends."""
    end, power = start + 1, 10
    while power <= number:
        end, power = end + 1, 10 * power
    for place in range(end - 1, start - 1, -1):
        data[place], number = ord("0") + number % 10, number // 10
    return end


@jitable
def put_character(point: int, data: Bytes, at: int) -> int:
    """Write a code point as UTF-8, and return where it ends."""
    if point < 0x80:
        data[at] = point
        return at + 1
    more = 1 + (point >= 0x800) + (point >= 0x10000)
    data[at] = (0xF80 >> more) & 0xF0 | point >> 6 * more
    for later in range(1, more + 1):
        data[at + later] = 0x80 | (point >> 6 * (more - later)) & 0x3F
    return at + more + 1
