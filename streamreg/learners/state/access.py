"""Teaches numba to read and write a struct's fields by name. Each access compiles to a load or a store.

A field without axes is its number or vector. One with axes is indexed an axis at a time, as `weights[k][j]`, and
`field + i` is the address of its row i. What is left of it at its last axis is a plain pointer, unless that axis is
interleaved.
"""

import operator
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.core import types
from numba.core.types.misc import CPointer
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import (
    intrinsic,
    lower_builtin,
    lower_getattr_generic,
    lower_setattr_generic,
    models,
    register_model,
    type_callable,
)

from streamreg.learners.state.fields import Field, Struct, fixed_place
from streamreg_base.vector import VECTOR, WIDTH, keep_loops_rolled

_INTEGER, _BYTES = ir.IntType(64), ir.IntType(8).as_pointer()


class _StructType(types.Type):
    """Its value is the table's address, and an index if it is a `row` or a `group_of_eight`."""

    def __init__(self, struct: type[Struct], constants: tuple[tuple[str, int], ...], view: str = "whole") -> None:
        self.struct, self.constants, self.view = struct, constants, view
        super().__init__(f"{struct.__qualname__}({constants}, {view})")


class _StridedType(types.Type):
    """Its value is an address, then a stride in bytes for each axis."""

    def __init__(self, item: Any, axes: int, is_interleaved: bool) -> None:
        self.item, self.axes, self.is_interleaved = item, axes, is_interleaved
        super().__init__(f"Strided({item}, {axes}, {is_interleaved})")


def _representation(integers: int) -> Any:
    return ir.LiteralStructType([_BYTES, *[_INTEGER] * integers])


register_model(_StructType)(lambda manager, t: models.PrimitiveModel(manager, t, _representation(1)))
register_model(_StridedType)(lambda manager, t: models.PrimitiveModel(manager, t, _representation(t.axes)))


def _packed(builder: Any, *parts: Any) -> Any:
    value = _representation(len(parts) - 1)(ir.Undefined)
    for at, part in enumerate(parts):
        value = builder.insert_value(value, part, at)
    return value


def opener(struct: type[Struct], **constants: int) -> Callable[[int], Any]:
    """For compiled code, a function from a struct's address to the struct. `constants` fix some of its integers."""

    def open_struct(_: Any, table: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return _packed(builder, builder.inttoptr(values[0], _BYTES), _INTEGER(0))

        return _StructType(struct, tuple(constants.items()))(types.int64), emit

    return intrinsic(open_struct)  # type: ignore[no-any-return]


def _viewer(view: str) -> Any:
    def select(_: Any, whole: Any, index: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return builder.insert_value(*values, 1)

        return _StructType(whole.struct, whole.constants, view)(whole, types.int64), emit

    return intrinsic(select)


row = _viewer("row")
"""`row(state, i).count` is `state.count[i]`."""
group_of_eight = _viewer("eight")
"""`group_of_eight(state, v).mean` is the vector of `state.mean[8v]` and the next seven."""


def _item(field: Field) -> Any:
    return VECTOR if field.is_vector else types.float64


def _type_of(item: Any, axes: int, is_interleaved: bool) -> Any:
    if axes == 1 and not is_interleaved:
        return CPointer(item)
    return _StridedType(item, axes, is_interleaved) if axes else item


def _field_type(struct: _StructType, field: Field) -> Any:
    if field.kind == "integer":
        return types.int64
    if field.kind == "address":
        return CPointer(numba.from_dtype(field.item))
    if struct.view == "eight":
        return VECTOR
    if struct.view == "row":
        return _type_of(_item(field), len(field.indexed) - 1, False)
    return _type_of(_item(field), len(field.indexed), bool(field.indexed) and field.axes[0].interleaved)


@infer_getattr
class _StructAttributes(AttributeTemplate):  # type: ignore[misc]
    key = _StructType

    def generic_resolve(self, struct: _StructType, name: str) -> Any:
        field = struct.struct.fields.get(name)
        return field and _field_type(struct, field)


def _place(builder: Any, struct: _StructType, value: Any, name: str) -> list[Any]:
    """A field's address, and the strides of the axes that are yet to be indexed."""
    table, index, field = builder.extract_value(value, 0), builder.extract_value(value, 1), struct.struct.fields[name]

    def entry(slot: object, kind: Any) -> Any:
        loaded = builder.load(builder.bitcast(at(slot), kind.as_pointer()))
        # The layout does not change during a call, so this need not be read again after each store.
        loaded.set_metadata("invariant.load", builder.module.add_metadata([]))
        return loaded

    def at(slot: object) -> Any:
        return builder.gep(table, [_INTEGER(8 * struct.struct.places[slot])])

    keep_loops_rolled(builder)
    if not field.indexed:
        return [at(name)]
    if fixed := fixed_place(struct.struct, name, struct.constants):  # type: ignore[arg-type]
        start, strides = (
            builder.gep(entry(fixed.first, _BYTES), [_INTEGER(fixed.offset)]),
            [*map(_INTEGER, fixed.strides)],
        )
    else:
        start = entry(name, _BYTES)
        strides = [entry(field.stride_key(depth), _INTEGER) for depth in range(len(field.indexed))]
    if struct.view == "whole":
        return [start, *strides]
    stride = _INTEGER(8 * WIDTH) if struct.view == "eight" else strides[0]
    return [builder.gep(start, [builder.mul(index, stride)]), *strides[1:]]


def _read(context: Any, builder: Any, result: Any, place: list[Any]) -> Any:
    if isinstance(result, _StridedType):
        return _packed(builder, *place)
    kind = context.get_value_type(result)
    is_array = len(place) > 1
    return builder.bitcast(place[0], kind) if is_array else builder.load(builder.bitcast(place[0], kind.as_pointer()))


def _write(builder: Any, value: Any, place: list[Any]) -> None:
    builder.store(value, builder.bitcast(place[0], value.type.as_pointer()))


def _get_field(context: Any, builder: Any, struct: _StructType, value: Any, name: str) -> Any:
    if name in dict(struct.constants):
        return _INTEGER(dict(struct.constants)[name])
    return _read(
        context, builder, _field_type(struct, struct.struct.fields[name]), _place(builder, struct, value, name)
    )


def _set_field(context: Any, builder: Any, signature: Any, values: Any, name: str) -> None:
    _write(builder, values[1], _place(builder, signature.args[0], values[0], name))


def _indexed(context: Any, builder: Any, signature: Any, values: Any) -> list[Any]:
    start, stride, *rest = (builder.extract_value(values[0], at) for at in range(1 + signature.args[0].axes))
    index = context.cast(builder, values[1], signature.args[1], types.int64)
    return [builder.gep(start, [builder.mul(index, stride)]), *rest]


def _for_strided(result: Callable[[_StridedType], Any]) -> Any:
    return lambda _: lambda array, index: result(array) if isinstance(array, _StridedType) else None


type_callable(operator.getitem)(_for_strided(lambda array: _type_of(array.item, array.axes - 1, False)))
type_callable(operator.add)(_for_strided(lambda array: CPointer(array.item)))
type_callable(operator.setitem)(
    lambda _: lambda array, index, value: types.none if isinstance(array, _StridedType) and array.axes == 1 else None
)


def _get_item(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return _read(context, builder, signature.return_type, _indexed(context, builder, signature, values))


def _address_of_row(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    start = _indexed(context, builder, signature, values)[0]
    return builder.bitcast(start, context.get_value_type(signature.return_type))


def _set_item(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    value = context.cast(builder, values[2], signature.args[2], signature.args[0].item)
    _write(builder, value, _indexed(context, builder, signature, values))
    return context.get_dummy_value()


def _floats_per_row(_: Any, array: _StridedType) -> Any:
    return types.int64(array), lambda c, builder, s, values: builder.ashr(
        builder.extract_value(*values, 1), _INTEGER(3)
    )


lower_getattr_generic(_StructType)(_get_field)
lower_setattr_generic(_StructType)(_set_field)
lower_builtin(operator.getitem, _StridedType, types.Integer)(_get_item)
lower_builtin(operator.add, _StridedType, types.Integer)(_address_of_row)
lower_builtin(operator.setitem, _StridedType, types.Integer, types.Any)(_set_item)

floats_per_row: Any = intrinsic(_floats_per_row)
"""Of an interleaved field: the floats in a row of it and of all the fields that lie beside it."""
