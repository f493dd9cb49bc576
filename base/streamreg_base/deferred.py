"""Rare paths of compiled code, which are compiled only once an input takes them.

numba compiles all that a function may call, and optimises it again inside each caller. A deferred function is called
through a pointer instead. While that is null, the caller takes the GIL and has Python fill it in.
"""

import ctypes
import typing
from collections.abc import Callable
from typing import Any, cast

import llvmlite.binding
import numba
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate
from numba.extending import lower_builtin

from streamreg_base.compiled import CompiledFunction, F, compiled

_SCALARS = {int: types.int64, float: types.float64, bool: types.boolean, None: types.none}
_LOADERS: list[Callable[[], None]] = []


class _DeferredFunction(CompiledFunction):
    call_type: Any

    @property
    def _numba_type_(self) -> Any:
        return self.call_type


def deferred(function: F) -> F:
    """As `compiled`. Its annotations are its signature: numbers, tuples of them, and contiguous vectors."""
    dispatcher = cast(_DeferredFunction, compiled(function))
    dispatcher.__class__ = _DeferredFunction
    *parameters, result = map(_numba_type, function.__annotations__.values())
    pointer, symbol = ctypes.c_void_p(), f"{function.__module__}.{function.__qualname__}"

    def load() -> None:
        dispatcher.compile(tuple(parameters))
        code = dispatcher.overloads[tuple(parameters)]
        if code.signature.return_type != result:
            raise TypeError(f"{symbol} returns {code.signature.return_type}, but is declared to return {result}")
        pointer.value = code.library.get_pointer_to_function(code.fndesc.llvm_func_name)

    class Typing(AbstractTemplate):  # type: ignore[misc]
        key = function

        def generic(self, given: Any, _: Any) -> Any:
            # A read-only array is passed just as a writable one is.
            pairs = list(zip(given, parameters, strict=True))
            taken = [own if isinstance(own, types.Array) else wanted for own, wanted in pairs]
            fits = all(own.copy(readonly=False) == wanted for own, wanted in pairs if isinstance(own, types.Array))
            return result(*taken) if fits else None

    def call(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        convention, python = context.call_conv, context.get_python_api(builder)
        slot = context.get_c_value(builder, cgutils.voidptr_t, f"{symbol}.pointer")
        with cgutils.if_unlikely(builder, cgutils.is_null(builder, builder.load_atomic(slot, "acquire", 8))):
            gil = python.gil_ensure()
            returned = python.call_function_objargs(python.get_c_object(f"{symbol}.load"), ())
            python.decref(returned)
            python.gil_release(gil)
            with cgutils.if_unlikely(builder, cgutils.is_null(builder, returned)):
                convention.return_exc(builder)
        function_type = convention.get_function_type(result, signature.args)
        callee = builder.bitcast(builder.load_atomic(slot, "acquire", 8), function_type.as_pointer())
        status, value = convention.call_function(builder, callee, result, signature.args, values)
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)
        return value

    _LOADERS.append(load)
    llvmlite.binding.add_symbol(f"{symbol}.pointer", ctypes.addressof(pointer))
    llvmlite.binding.add_symbol(f"{symbol}.load", id(load))
    lower_builtin(function, types.VarArg(types.Any))(call)
    dispatcher.call_type = types.Function(Typing)
    return cast(F, dispatcher)


def compile_deferred() -> None:
    """Those of every module that has been imported."""
    for load in _LOADERS:
        load()


def _numba_type(annotation: Any) -> Any:
    if annotation in _SCALARS:
        return _SCALARS[annotation]
    parts = typing.get_args(annotation)
    if typing.get_origin(annotation) is tuple:
        return types.BaseTuple.from_types([_numba_type(part) for part in parts])
    # An `NDArray` holds its item's type in a `dtype[...]`, unless numpy makes it a type alias.
    (item,) = typing.get_args(parts[-1]) or parts
    return numba.from_dtype(item)[::1]
