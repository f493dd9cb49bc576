"""What intervals need of vectors in compiled code, beyond `streamreg_base.vector`."""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import types
from numba.core.types.containers import UniTuple
from numba.extending import intrinsic

from streamreg_base.compiled import jitable
from streamreg_base.vector import VECTOR, WIDTH

_FLOATS, _LONGS = ir.VectorType(ir.DoubleType(), WIDTH), ir.VectorType(ir.IntType(64), WIDTH)
_BITS_OF_ONE, _BITS_PER_NAT = 1023 << 52, 2.0**52 / math.log(2)


def _vector_of(_: Any, items: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = context.get_value_type(VECTOR)(None)
        for at in range(WIDTH):
            place = context.get_constant(types.int32, at)
            vector = builder.insert_element(vector, builder.extract_value(values[0], at), place)
        return vector

    return VECTOR(UniTuple(types.float64, WIDTH)), emit


def _item(_: Any, vector: Any, at: Any) -> Any:
    return types.float64(VECTOR, types.int64), lambda c, builder, s, values: builder.extract_element(*values)


def _rough_log(_: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        bits = builder.sub(builder.bitcast(values[0], _LONGS), _LONGS([_BITS_OF_ONE] * WIDTH))
        return builder.fmul(builder.sitofp(bits, _FLOATS), _FLOATS([1 / _BITS_PER_NAT] * WIDTH))

    return VECTOR(VECTOR), emit


@jitable
def rough_exp(x: float) -> float:
    """The inverse of `rough_log`."""
    return float(np.int64(int(x * _BITS_PER_NAT) + _BITS_OF_ONE).view(np.float64))


rough_log: Any = intrinsic(_rough_log)
"""A float's bits, read as a number: exact at the powers of 2, and straight between them."""
vector_of: Any = intrinsic(_vector_of)
"""Of a tuple of eight floats."""
item: Any = intrinsic(_item)
"""`item(vector, at)`."""
