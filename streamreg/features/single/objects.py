"""Reads Python's own objects from compiled code that holds the GIL.

An object is its address, as `id` gives it. No reference is taken, so no Python code may run while one is in use.
"""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import NativeValue, intrinsic, models, register_model, unbox
from numpy.typing import NDArray

from streamreg_base.compiled import jitable
from streamreg_base.rows import Integers

_WORD, _BYTE = ir.IntType(64), ir.IntType(8)
_ADDRESS, _DOUBLE, _INT, _VOID = _BYTE.as_pointer(), ir.DoubleType(), ir.IntType(32), ir.VoidType()
_TYPE_OFFSET = object.__basicsize__ - 8
"""An object's type is the last field of its header."""
_FLOAT_OFFSET = object.__basicsize__
"""A float's value follows its header."""


class PointerType(types.CPointer):  # type: ignore[misc]
    """A pointer that Python passes as an integer."""


class _ObjectType(types.Opaque):  # type: ignore[misc]
    """Any object, of which compiled code gets just the address."""


OBJECT = _ObjectType("any_object")
register_model(PointerType)(models.PointerModel)
register_model(_ObjectType)(models.OpaqueModel)


@unbox(PointerType)  # type: ignore[untyped-decorator]
def _unbox_pointer(kind: Any, address: Any, boxer: Any) -> Any:
    return NativeValue(boxer.builder.bitcast(boxer.pyapi.long_as_voidptr(address), boxer.context.get_value_type(kind)))


@unbox(_ObjectType)  # type: ignore[untyped-decorator]
def _unbox_object(_: Any, value: Any, __: Any) -> Any:
    return NativeValue(value)


def _c_function(name: str, result: Any, *arguments: Any) -> Callable[[tuple[int, ...]], Any]:
    """A function of the interpreter's C API. It takes a tuple of integers, which stand for addresses too."""

    def typed(_: Any, given: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(result, arguments), name)
            words = cgutils.unpack_tuple(builder, values[0])
            pairs = zip(words, arguments, strict=True)
            found = builder.call(
                function, [word if kind == _WORD else builder.inttoptr(word, kind) for word, kind in pairs]
            )
            if result == _VOID:
                return _WORD(0)
            if result == _ADDRESS:
                return builder.ptrtoint(found, _WORD)
            return builder.sext(found, _WORD) if result == _INT else found

        return (types.float64 if result == _DOUBLE else types.int64)(given), generate

    return cast(Callable[[tuple[int, ...]], Any], intrinsic(typed))


_dict_next = _c_function("PyDict_Next", _INT, _ADDRESS, _ADDRESS, _ADDRESS, _ADDRESS)
_dict_item = _c_function("PyDict_GetItem", _ADDRESS, _ADDRESS, _ADDRESS)
_hash = _c_function("PyObject_Hash", _WORD, _ADDRESS)
_list_size = _c_function("PyList_Size", _WORD, _ADDRESS)
_list_item = _c_function("PyList_GetItem", _ADDRESS, _ADDRESS, _WORD)
_as_integer = _c_function("PyLong_AsSsize_t", _WORD, _ADDRESS)
_as_double = _c_function("PyFloat_AsDouble", _DOUBLE, _ADDRESS)
_integer_as_double = _c_function("PyLong_AsDouble", _DOUBLE, _ADDRESS)
_as_utf8 = _c_function("PyUnicode_AsUTF8AndSize", _ADDRESS, _ADDRESS, _ADDRESS)
_call = _c_function("PyObject_CallOneArg", _ADDRESS, _ADDRESS, _ADDRESS)
_release = _c_function("Py_DecRef", _VOID, _ADDRESS)
_error = _c_function("PyErr_Occurred", _ADDRESS)
_clear_error = _c_function("PyErr_Clear", _VOID)


def _c_type(name: str) -> Callable[[], int]:
    """Gives the address of one of the interpreter's own types."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.ptrtoint(context.get_c_value(builder, _BYTE, name, dllimport=True), _WORD)

    return cast(Callable[[], int], intrinsic(lambda _: (types.int64(), generate)))


def _loader(kind: Any) -> Callable[[int], Any]:
    """Gives the value of this type at an address."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(builder.inttoptr(values[0], context.get_value_type(kind).as_pointer()))

    return cast(Callable[[int], Any], intrinsic(lambda _, address: (kind(types.int64), generate)))


_float_type, _integer_type = _c_type("PyFloat_Type"), _c_type("PyLong_Type")
_word_at, _float_at = _loader(types.int64), _loader(types.float64)


@intrinsic  # type: ignore[untyped-decorator]
def _copy(_: Any, target: Any, source: Any, size: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        cgutils.raw_memcpy(builder, *(builder.inttoptr(address, _ADDRESS) for address in args[:2]), args[2], 1)

    return types.none(types.int64, types.int64, types.int64), generate


@jitable
def type_of(value: int) -> int:
    return int(_word_at(value + _TYPE_OFFSET))


@jitable
def next_item(mapping: int, cursor: Integers) -> bool:
    """`cursor` holds a position, 0 at first; then the key and the value are put after it."""
    at = cursor.ctypes.data
    return bool(_dict_next((mapping, at, at + 8, at + 16)))


@jitable
def look_up(mapping: int, key: int) -> int:
    """In a dict of small integers; -1 if it is absent. Comparing the key must run no Python code."""
    found = _dict_item((mapping, key))
    return int(_as_integer((found,))) if found else -1


@jitable
def hash_of(text: int) -> int:
    """A dict's key already knows its own. It is never -1."""
    return int(_hash((text,)))


@jitable
def length_of(members: int) -> int:
    return int(_list_size((members,)))


@jitable
def member_of(members: int, index: int) -> int:
    return int(_list_item((members, index)))


@jitable
def holds_for(test: int, value: int, true: int) -> bool:
    """Whether a function returns the object `true` for a value."""
    answer = _call((test, value))
    if not answer:
        _clear_error(())
    _release((answer,))
    return bool(answer == true)


@jitable
def as_float(number: int) -> float:
    """Infinite for an integer that is too large."""
    if type_of(number) == _float_type():
        return float(_float_at(number + _FLOAT_OFFSET))
    # For an integer, the general function would first make a float object.
    value = _integer_as_double((number,)) if type_of(number) == _integer_type() else _as_double((number,))
    if value == -1.0 and _error(()):
        _clear_error(())
        return np.inf
    return float(value)


@jitable
def copy_text(text: int, size: Integers, data: NDArray[np.uint8], at: int, most: int) -> int:
    """Write a string as UTF-8, unless it would end past `most`, and return its end; -1 if it has a lone surrogate.

    `size` is room for one integer.
    """
    source = _as_utf8((text, size.ctypes.data))
    if not source:
        _clear_error(())
        return -1
    if at + size[0] <= most:
        _copy(np.int64(data.ctypes.data) + at, source, size[0])
    return int(at + size[0])
