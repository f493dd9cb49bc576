"""Eight floats as one value in compiled code. LLVM maps it to whatever registers the processor has.

Arithmetic and comparisons work as on floats, and a float beside a vector stands for eight copies of itself. `where`,
`maximum`, `minimum`, `sqrt`, `exp` and `log` take floats, vectors and (uncompiled) numpy arrays alike, so that a
formula is written once for all three. The other functions exist in compiled code only.
"""

import math
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.types.misc import CPointer
from numba.extending import lower_builtin, models, register_model, type_callable

WIDTH = 8

Real: TypeAlias = Any
"""A float, a vector or a numpy array."""
Pointer: TypeAlias = Any
"""An address, indexed like an array but with no bounds and no reference count. `pointer + n` is n items further."""

_DOUBLES, _LONGS = ir.VectorType(ir.DoubleType(), WIDTH), ir.VectorType(ir.IntType(64), WIDTH)
_BITS, _INDICES = ir.VectorType(ir.IntType(1), WIDTH), ir.VectorType(ir.IntType(32), WIDTH)
_POSITIONS = _LONGS(list(range(WIDTH)))
_FUSE = ("contract",)
_ROUNDER = 1.5 * 2.0**52  # Adding it leaves the nearest integer in a float's low bits.


class _Packed(types.Type):
    pass


VECTOR, _MASK, _FLOAT = _Packed("Vector"), _Packed("Mask"), types.float64
register_model(_Packed)(lambda manager, t: models.PrimitiveModel(manager, t, _DOUBLES if t == VECTOR else _BITS))


def keep_loops_rolled(builder: Any) -> None:
    """In the function being compiled. Short loops, vectorised by hand, are only slower unrolled, to compile and run."""
    builder.function.attributes.add("optsize")


def _define(function: Any, result: Callable[..., Any], emit: Callable[..., Any], *forms: tuple[Any, ...]) -> Any:
    """Teach numba a function: its result's type, the instructions for it, and the argument types it takes."""

    def typer(*given: Any) -> Any:
        fits = (len(form) == len(given) and all(map(isinstance, given, form)) for form in forms)
        return result(*given) if any(fits) else None

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        keep_loops_rolled(builder)
        packed = any(isinstance(t, _Packed) for t in signature.args)

        def widened(value: Any, t: Any) -> Any:
            if not isinstance(t, types.Number) or isinstance(signature.args[0], CPointer):
                return value
            value = context.cast(builder, value, t, _FLOAT)
            return _splat(builder, value) if packed else value

        return emit(builder, *map(widened, values, signature.args))

    # numba binds arguments by the typer's own signature.
    by_arity = {1: lambda a: typer(a), 2: lambda a, b: typer(a, b), 3: lambda a, b, c: typer(a, b, c)}
    type_callable(function)(lambda _: by_arity[len(forms[0])])
    for form in forms:
        lower_builtin(function, *form)(lower)
    return function


def _primitive(result: Callable[..., Any], emit: Callable[..., Any], *forms: Any, plain: Any = None) -> Any:
    """A new function, which calls `plain` when it is not compiled."""
    return _define(lambda *arguments: plain(*arguments), result, emit, *forms)


def _splat(b: Any, value: Any) -> Any:
    first = b.insert_element(ir.VectorType(value.type, WIDTH)(ir.Undefined), value, ir.IntType(32)(0))
    return b.shuffle_vector(first, first, _INDICES(None))


def _first(b: Any, x: Any) -> Any:
    return b.extract_element(x, ir.IntType(32)(0))


def _all(value: float) -> Any:
    return _DOUBLES([float(value)] * WIDTH)


def _call(b: Any, name: str, *values: Any) -> Any:
    kind = values[0].type
    name = f"llvm.{name}.{'v8f64' if kind == _DOUBLES else 'f64'}"
    return b.call(cgutils.get_or_insert_function(b.module, ir.FunctionType(kind, [kind] * len(values)), name), values)


def _polynomial(b: Any, x: Any, coefficients: list[float]) -> Any:
    """Estrin's scheme, whose steps mostly do not wait for each other."""
    terms = [_all(c) for c in coefficients]
    while len(terms) > 1:
        pairs = [_call(b, "fmuladd", high, x, low) for low, high in zip(terms[::2], terms[1::2], strict=False)]
        terms, x = pairs + terms[2 * len(pairs) :], b.fmul(x, x)
    return terms[0]


def _maximum(b: Any, x: Any, y: Any) -> Any:
    return b.select(b.fcmp_ordered(">", x, y), x, y)


def _minimum(b: Any, x: Any, y: Any) -> Any:
    return b.select(b.fcmp_ordered("<", x, y), x, y)


def _exp(b: Any, x: Any) -> Any:
    """2ⁿ·exp(r) with |r| ≤ ln 2 / 2. The argument is held within ±300, so products never turn subnormal."""
    if x.type != _DOUBLES:
        return _first(b, _exp(b, _splat(b, x)))  # A call to the C library would spill every register.
    x = _minimum(b, _all(300), _maximum(b, _all(-300), x))
    rounded = _call(b, "fmuladd", x, _all(1 / math.log(2)), _all(_ROUNDER))
    r = _call(b, "fmuladd", b.fsub(rounded, _all(_ROUNDER)), _all(-math.log(2)), x)
    power = b.shl(b.add(b.bitcast(rounded, _LONGS), _LONGS([1023] * WIDTH)), _LONGS([52] * WIDTH))
    return b.fmul(_polynomial(b, r, [1 / math.factorial(k) for k in range(12)]), b.bitcast(power, _DOUBLES))


def _log(b: Any, x: Any) -> Any:
    """n·ln 2 + 2·atanh((m − 1) / (m + 1)) with m within √2 of 1. A vector must be positive and normal."""
    if x.type != _DOUBLES:
        return _call(b, "log", x)
    bits, shift = b.bitcast(x, _LONGS), _LONGS([52] * WIDTH)
    n = b.ashr(b.sub(bits, b.bitcast(_all(math.sqrt(0.5)), _LONGS)), shift)
    m = b.bitcast(b.sub(bits, b.shl(n, shift)), _DOUBLES)
    s = b.fdiv(b.fsub(m, _all(1)), b.fadd(m, _all(1)))
    series = b.fmul(s, _polynomial(b, b.fmul(s, s), [2 / (2 * k + 1) for k in range(8)]))
    return _call(b, "fmuladd", b.sitofp(n, _DOUBLES), _all(math.log(2)), series)


def _fold(b: Any, x: Any, combine: Callable[..., Any]) -> Any:
    for distance in (1, 2, 4):
        x = combine(b, x, b.shuffle_vector(x, x, _INDICES([i ^ distance for i in range(WIDTH)])))
    return _first(b, x)


def _pair_sums(b: Any, x: Any, y: Any) -> Any:
    return b.fadd(*(b.shuffle_vector(x, y, _INDICES(list(range(first, 2 * WIDTH, 2)))) for first in (0, 1)))


def _load(b: Any, address: Any, first: Any, last: Any) -> Any:
    mask = b.and_(b.icmp_signed(">=", _POSITIONS, _splat(b, first)), b.icmp_signed("<", _POSITIONS, _splat(b, last)))
    arguments = [address, ir.IntType(32)(8), mask, _all(math.nan)]
    kind = ir.FunctionType(_DOUBLES, [argument.type for argument in arguments])
    return b.call(cgutils.get_or_insert_function(b.module, kind, "llvm.masked.load.v8f64.p0"), arguments)


def emit_prefetch(b: Any, address: Any) -> Any:
    arguments = [address, *map(ir.IntType(32), (0, 3, 1))]  # For reading, into every cache, as data.
    kind = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
    b.call(cgutils.get_or_insert_function(b.module, kind, "llvm.prefetch.p0"), arguments)
    return address


def _cast(item: Any, layout: Any) -> Any:
    return _primitive(lambda _: _A(item), lambda b, p: b.bitcast(p, layout.as_pointer()), (_A,))


def _widest(*given: Any) -> Any:
    return VECTOR if VECTOR in given or _MASK in given else _FLOAT


_N, _P, _A = types.Number, _Packed, CPointer
_MIXED, _ANY = [(_P, _P), (_P, _N), (_N, _P)], [(_P, _P), (_P, _N), (_N, _P), (_N, _N)]

for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    for _operator in (getattr(operator, _name), getattr(operator, f"i{_name}")):
        _define(_operator, _widest, lambda b, x, y, i=_instruction: getattr(b, i)(x, y, flags=_FUSE), *_MIXED)
for _name, _sign in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "=="}.items():
    _define(getattr(operator, _name), lambda *_: _MASK, lambda b, x, y, s=_sign: b.fcmp_ordered(s, x, y), *_MIXED)
_define(operator.or_, lambda *_: _MASK, lambda b, x, y: b.or_(x, y), (_P, _P))
_define(operator.neg, _widest, lambda b, x: b.fneg(x), (_P,))
_define(abs, _widest, lambda b, x: _call(b, "fabs", x), (_P,))
_define(operator.add, lambda p, _: p, lambda b, p, n: b.gep(p, [n]), (_A, types.Integer))

_CHOICES = [(condition, *form) for condition in (_P, types.Boolean) for form in _ANY]
where = _primitive(_widest, lambda b, c, x, y: b.select(c, x, y), *_CHOICES, plain=np.where)
maximum = _primitive(_widest, _maximum, *_ANY, plain=np.maximum)
minimum = _primitive(_widest, _minimum, *_ANY, plain=np.minimum)
sqrt = _primitive(_widest, lambda b, x: _call(b, "sqrt", x), (_P,), (_N,), plain=np.sqrt)
exp = _primitive(_widest, _exp, (_P,), (_N,), plain=np.exp)
log = _primitive(_widest, _log, (_P,), (_N,), plain=np.log)

same = _primitive(_widest, lambda b, x, y: y, *_ANY, plain=lambda x, value: np.zeros(np.shape(x)) + value)
"""`same(x, value)`: the value, in x's shape."""

splat = _primitive(lambda _: VECTOR, _splat, (_N,))
total = _primitive(lambda _: _FLOAT, lambda b, x: _fold(b, x, lambda b, y, z: b.fadd(y, z)), (_P,))
least = _primitive(lambda _: _FLOAT, lambda b, x: _fold(b, x, _minimum), (_P,))
pair_sums = _primitive(_widest, _pair_sums, (_P, _P))
"""`pair_sums(x, y)`: x₀ + x₁, x₂ + x₃, … y₆ + y₇."""
anywhere = _primitive(
    lambda _: types.boolean, lambda b, m: b.icmp_unsigned("!=", b.bitcast(m, ir.IntType(8)), ir.IntType(8)(0)), (_P,)
)
load = _primitive(lambda *_: VECTOR, _load, (_A, types.Integer, types.Integer))
"""`load(floats, first, last)`: a vector at any address. Only items `first:last` are read; the others are NaN."""
first_of = _primitive(lambda _: _FLOAT, _first, (_P,))
with_first = _primitive(lambda *_: VECTOR, lambda b, x, y: b.select(_BITS([1] + [0] * (WIDTH - 1)), y, x), (_P, _N))
"""`with_first(vector, value)`: the vector with its first item replaced."""
prefetch = _primitive(lambda p: p, emit_prefetch, (_A,))
"""Start fetching an address, which need not be valid."""
pointer = _primitive(lambda a: _A(a.dtype), lambda b, a: b.extract_value(a, 4), (types.Array,))
"""A contiguous array's first item. It does not keep the array alive."""

# The same address, read as another type. For vectors it must be a multiple of 64.
vectors, floats = _cast(VECTOR, _DOUBLES), _cast(_FLOAT, ir.DoubleType())
addresses = _cast(_A(_FLOAT), ir.DoubleType().as_pointer())
