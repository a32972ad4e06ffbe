"""Vectors of `LANES` numbers, for loops that the compiler does not make fast by itself.

They exist only inside a compiled loop, and give the same bits on every CPU. Operators work lane
by lane, on two vectors of one type or on a vector and a number, which is first converted to that
type. Types never widen by themselves, and integers wrap round. Positions count the elements of a
contiguous array as if it were flat. No function here reads or writes outside its array.
"""

import operator
from collections.abc import Callable
from typing import Any, NoReturn

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

__all__ = [
    "LANES",
    "WIDE",
    "any_of",
    "convert",
    "floor",
    "gather",
    "lanes",
    "load",
    "load_rgb",
    "load_wide",
    "maximum",
    "minimum",
    "multiply_add",
    "shuffle",
    "store",
    "store_rgb",
    "total",
    "where",
]

LANES = 16
WIDE = 64

_BYTE, _INT, _LONG = ir.IntType(8), ir.IntType(32), ir.IntType(64)


class _Vector(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any, count: int = LANES) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"vector({count} x {dtype})")


@register_model(_Vector)
class _Model(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: _Vector) -> None:
        element = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(element, kind.count))


class _Emitter:
    """Writes the LLVM instructions of one call. Values come as (Numba's type, LLVM's value)."""

    def __init__(self, context: Any, builder: Any, result: Any) -> None:
        self.context, self.builder, self.result = context, builder, result

    def vector(self, given: Any, kind: Any) -> Any:
        """A vector as it is, or a number in every lane."""
        given_kind, value = given
        if isinstance(given_kind, _Vector):
            return value
        number = self.context.cast(self.builder, value, given_kind, kind.dtype)
        one = self.builder.insert_element(ir.VectorType(number.type, LANES)(None), number, _INT(0))
        return self.shuffle(one, one, [0] * kind.count)

    def shuffle(self, first: Any, second: Any, order: Any) -> Any:
        order = list(order)
        return self.builder.shuffle_vector(first, second, ir.VectorType(_INT, len(order))(order))

    def call(self, name: str, result: Any, *values: Any, suffix: str = "") -> Any:
        kind = ir.FunctionType(result, [value.type for value in values])
        function = cgutils.get_or_insert_function(self.builder.module, kind, f"llvm.{name}{suffix}")
        return self.builder.call(function, values)

    def variable(self, kind: Any) -> Any:
        """Room on the stack. Numba's `alloca_once` would clear it on each pass of a loop."""
        with self.builder.goto_entry_block():
            return self.builder.alloca(kind)

    def flat(self, given: Any) -> tuple[Any, Any]:
        """An array's first element and its size."""
        array = self.context.make_array(given[0])(self.context, self.builder, given[1])
        return array.data, array.nitems

    def pieces(self, data: Any, positions: Any, run: int) -> list[Any]:
        """Read `run` elements for each lane. The CPU's own gather is slower than plain loads."""
        builder, spilled = self.builder, self.variable(positions.type)
        builder.store(positions, spilled)
        # Empty assembly hides the address, or LLVM would pick each lane from the register, slowly.
        kind = ir.FunctionType(_INT.as_pointer(), [spilled.type])
        hidden = builder.asm(kind, "", "=r,0", [spilled], side_effect=False)
        piece = ir.VectorType(data.type.pointee, run).as_pointer()
        starts = (builder.load(builder.gep(hidden, [_INT(lane)])) for lane in range(LANES))
        places = [builder.gep(data, [builder.zext(start, _LONG)]) for start in starts]
        return [builder.load(builder.bitcast(place, piece), align=1) for place in places]

    def transposed(self, pieces: list[Any]) -> list[Any]:
        """Make vectors of the pieces' first elements, second and so on.

        Elements move only within blocks of four, which CPUs of every vector width do quickly.
        """
        run, vectors = pieces[0].type.count, []
        for group in range(run):
            parts = [it for lane, it in enumerate(pieces) if lane % 4 * run // 4 == group]
            while len(parts) > 1:
                both = range(2 * parts[0].type.count)
                parts = [
                    self.shuffle(parts[at], parts[at + 1], both) for at in range(0, len(parts), 2)
                ]
            vectors += parts
        even = [block + at for block in range(0, LANES, 4) for at in (0, 2, LANES, LANES + 2)]
        for _ in range(run.bit_length() - 1):
            vectors = [
                self.shuffle(vectors[at], vectors[at + 1], [lane + odd for lane in even])
                for odd in (0, 1)
                for at in range(0, run, 2)
            ]
        return vectors

    def move(self, array: Any, at: Any, count: int, stored: Any = None) -> Any:
        """Load or store `count` elements. Those outside the array are zero, or are dropped."""
        builder, (data, size) = self.builder, self.flat(array)
        at = self.context.cast(builder, at[1], at[0], types.int64)
        kind = ir.VectorType(data.type.pointee, count)
        starts = builder.sub(size, _LONG(count - 1))
        starts = builder.select(builder.icmp_signed("<", starts, _LONG(0)), _LONG(0), starts)
        spare, is_cut = self.variable(kind), builder.icmp_unsigned(">=", at, starts)
        copy = _copy_inside(builder.module, data.type, count, stored is None)
        ends = [builder.bitcast(spare, data.type), data, at, size]
        place = builder.bitcast(builder.gep(data, [at]), spare.type)
        if stored is not None:
            # One store serves both cases. With two, LLVM would interleave RGB byte by byte.
            builder.store(stored, builder.select(is_cut, spare, place), align=1)
            with builder.if_then(is_cut, likely=False):
                builder.call(copy, ends)
            return None
        chosen = self.variable(place.type)
        builder.store(place, chosen)
        with builder.if_then(is_cut, likely=False):
            builder.store(kind(None), spare)
            builder.call(copy, ends)
            builder.store(spare, chosen)
        return builder.load(builder.load(chosen), align=1)


def _copy_inside(module: Any, pointer: Any, count: int, is_load: bool) -> Any:
    """A function, shared by all loads or stores of one kind, for vectors that an edge cuts."""
    name = f"batchwright.{'load' if is_load else 'store'}.{count}.{pointer.pointee}"
    if name in module.globals:
        return module.globals[name]
    kind = ir.FunctionType(ir.VoidType(), [pointer, pointer, _LONG, _LONG])
    function = ir.Function(module, kind, name)
    function.linkage = "internal"
    for attribute in ("cold", "minsize", "noinline", "nounwind"):
        function.attributes.add(attribute)
    builder, (spare, data, at, size) = ir.IRBuilder(function.append_basic_block()), function.args
    with cgutils.for_range(builder, _LONG(count)) as lane:
        place = builder.add(at, lane.index)
        with builder.if_then(builder.icmp_unsigned("<", place, size)):
            ends = builder.gep(spare, [lane.index]), builder.gep(data, [place])
            builder.store(builder.load(ends[is_load]), ends[not is_load])
    builder.ret_void()
    return function


def _define(name: Any, typer: Callable[..., Any], emit: Callable[..., Any], *kinds: Any) -> None:
    @lower_builtin(name, *kinds)  # type: ignore[untyped-decorator]
    def _(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        given = zip(signature.args, values, strict=True)
        value = emit(_Emitter(context, builder, signature.return_type), *given)
        return context.get_dummy_value() if value is None else value

    type_callable(name)(lambda _context: typer)


def _function(typer: Callable[..., Any]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Define a function by its result's type (None for wrong arguments) and its instructions."""

    def wrap(emit: Callable[..., Any]) -> Callable[..., Any]:
        def in_python(*_: Any) -> NoReturn:
            raise TypeError(f"vectors.{emit.__name__} works only inside a compiled loop")

        in_python.__name__ = in_python.__qualname__ = emit.__name__
        in_python.__doc__ = emit.__doc__
        vars(in_python)["_defn"] = emit  # As on Numba's intrinsics: its body is not to be compiled.
        _define(in_python, typer, emit, types.VarArg(types.Any))
        return in_python

    return wrap


def _common(first: Any, second: Any) -> Any:
    """The one type of vector among two vectors, or among a vector and a number."""
    others = [it for it in {first, second} if not isinstance(it, types.Number | types.Boolean)]
    if len(others) != 1 or not isinstance(others[0], _Vector):
        return None
    loses_fraction = any(isinstance(it, types.Float) for it in (first, second))
    return None if loses_fraction and _family(others[0]) != "float" else others[0]


def _family(kind: Any) -> str | None:
    if not isinstance(kind, _Vector):
        return None
    if isinstance(kind.dtype, types.Integer):
        return "signed" if kind.dtype.signed else "unsigned"
    return "float" if isinstance(kind.dtype, types.Float) else "boolean"


def _suffix(value: Any) -> str:
    return f".v{value.type.count}{value.type.element.intrinsic_name}"


def _operators(names: str, is_test: bool = False, **by_family: Callable[..., Any]) -> None:
    def typer(first: Any, second: Any) -> Any:
        kind = _common(first, second)
        if _family(kind) not in by_family:
            return None
        return _Vector(types.boolean, kind.count) if is_test else kind

    def emit(out: _Emitter, first: Any, second: Any) -> Any:
        kind = _common(first[0], second[0])
        values = out.vector(first, kind), out.vector(second, kind)
        return by_family[str(_family(kind))](out.builder, *values)

    for name in names.split():
        for kinds in ((_Vector, types.Any), (types.Number, _Vector), (types.Boolean, _Vector)):
            _define(getattr(operator, name), typer, emit, *kinds)


def _shift(instruction: Callable[..., Any]) -> Callable[..., Any]:
    """LLVM leaves a shift by the whole width undefined, so the count wraps round."""
    return lambda builder, value, count: instruction(
        builder, value, builder.and_(count, count.type(count.type.element.width - 1))
    )


def _comparisons(name: str, sign: str) -> None:
    _operators(
        name,
        is_test=True,
        signed=lambda builder, *values: builder.icmp_signed(sign, *values),
        unsigned=lambda builder, *values: builder.icmp_unsigned(sign, *values),
        float=lambda builder, *values: builder.fcmp_ordered(sign, *values),
    )


_B = ir.IRBuilder
_operators("add iadd", signed=_B.add, unsigned=_B.add, float=_B.fadd)
_operators("sub isub", signed=_B.sub, unsigned=_B.sub, float=_B.fsub)
_operators("mul imul", signed=_B.mul, unsigned=_B.mul, float=_B.fmul)
_operators("truediv itruediv", float=_B.fdiv)
_operators("and_ iand", signed=_B.and_, unsigned=_B.and_, boolean=_B.and_)
_operators("or_ ior", signed=_B.or_, unsigned=_B.or_, boolean=_B.or_)
_operators("xor ixor", signed=_B.xor, unsigned=_B.xor, boolean=_B.xor)
_operators("lshift ilshift", signed=_shift(_B.shl), unsigned=_shift(_B.shl))
_operators("rshift irshift", signed=_shift(_B.ashr), unsigned=_shift(_B.lshr))
for _name, _sign in {"lt": "<", "le": "<=", "eq": "==", "ge": ">=", "gt": ">"}.items():
    _comparisons(_name, _sign)


def _element(array: Any, at: Any, writes: bool = False, count: int = LANES) -> Any:
    """The vector for a contiguous array of numbers, with an integer position."""
    suits = (
        isinstance(array, types.Array)
        and isinstance(array.dtype, types.Integer | types.Float)
        and array.layout == "C"
        and (array.mutable or not writes)
        and isinstance(at, types.Integer)
    )
    return _Vector(array.dtype, count) if suits else None


@_function(lambda: _Vector(types.int32))
def lanes(out: _Emitter) -> Any:
    """`lanes()` is 0, 1, 2 and so on, as int32."""
    return ir.VectorType(_INT, LANES)(list(range(LANES)))


@_function(lambda array, at: _element(array, at))
def load(out: _Emitter, array: Any, at: Any) -> Any:
    """`load(array, at)` reads the elements from position `at` on, with 0 for those outside."""
    return out.move(array, at, LANES)


@_function(lambda array, at: _element(array, at, count=WIDE))
def load_wide(out: _Emitter, array: Any, at: Any) -> Any:
    """`load_wide(array, at)` is `load` for `WIDE` elements, which suits loops with few steps."""
    return out.move(array, at, WIDE)


@_function(
    lambda array, at, vector: (
        types.none if _element(array, at, True, getattr(vector, "count", 0)) == vector else None
    )
)
def store(out: _Emitter, array: Any, at: Any, vector: Any) -> None:
    """`store(array, at, vector)` writes from position `at` on, as far as the array goes."""
    out.move(array, at, vector[0].count, vector[1])


@_function(lambda array, at: _element(array, at) and types.UniTuple(_element(array, at), 3))
def load_rgb(out: _Emitter, array: Any, at: Any) -> Any:
    """`load_rgb(array, at)` reads `LANES` pixels as a red, a green and a blue vector."""
    mixed = out.move(array, at, 3 * LANES)
    planes = [out.shuffle(mixed, mixed, range(first, 3 * LANES, 3)) for first in range(3)]
    return out.context.make_tuple(out.builder, out.result, planes)


@_function(
    lambda array, at, red, green, blue: (
        types.none if _element(array, at, True) == red == green == blue else None
    )
)
def store_rgb(out: _Emitter, array: Any, at: Any, red: Any, green: Any, blue: Any) -> None:
    """`store_rgb(array, at, red, green, blue)` writes `LANES` pixels."""
    halves = [out.shuffle(a[1], b[1], range(2 * LANES)) for a, b in ((red, green), (blue, blue))]
    order = [lane + channel * LANES for lane in range(LANES) for channel in range(3)]
    out.move(array, at, 3 * LANES, out.shuffle(halves[0], halves[1], order))


@intrinsic(prefer_literal=True)  # type: ignore[untyped-decorator]
def gather(_context: Any, array: Any, positions: Any, count: Any) -> Any:
    """`gather(array, positions, count)` reads 1, 2 or 4 elements from each lane's position.

    It gives `count` vectors: the first elements, the second, and so on. Positions are int32, and
    one whose elements do not all lie inside the array reads the array's last ones.
    """
    kind, run = _element(array, count), getattr(count, "literal_value", None)
    if kind is None or positions != _Vector(types.int32) or run not in (1, 2, 4):
        return None

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        out = _Emitter(context, builder, signature.return_type)
        data, size = out.flat((array, values[0]))
        with builder.if_then(
            builder.icmp_unsigned(">=", builder.sub(size, _LONG(run)), _LONG(1 << 31)), likely=False
        ):
            context.call_conv.return_user_exc(
                builder, ValueError, ("the array is too short or too long to gather from",)
            )
        last = out.vector((types.int64, builder.sub(size, _LONG(run))), positions)
        inside = builder.select(builder.icmp_unsigned("<", values[1], last), values[1], last)
        runs = out.transposed(out.pieces(data, inside, run))
        return context.make_tuple(builder, out.result, runs)

    return types.UniTuple(kind, run)(array, positions, count), generate


@_function(
    lambda value, dtype: (
        _Vector(dtype.instance_type, getattr(value, "count", LANES))
        if isinstance(value, _Vector | types.Number) and isinstance(dtype, types.NumberClass)
        else None
    )
)
def convert(out: _Emitter, value: Any, _dtype: Any) -> Any:
    """`convert(value, np.float32)` changes a vector's type, or spreads a number over all lanes.

    A float becomes an integer by dropping its fraction, and must fit.
    """
    if not isinstance(value[0], _Vector):
        return out.vector(value, out.result)
    builder, kind = out.builder, out.context.get_value_type(out.result)
    old, new = _family(value[0]), _family(out.result)
    if old == "float" != new:
        whole = ir.VectorType(_INT if kind.element.width < 32 else kind.element, kind.count)
        is_signed = new == "signed" or whole != kind
        number = (builder.fptosi if is_signed else builder.fptoui)(value[1], whole)
        return builder.trunc(number, kind)
    if old != "float" == new:
        return (builder.sitofp if old == "signed" else builder.uitofp)(value[1], kind)
    if getattr(value[0].dtype, "bitwidth", 1) > out.result.dtype.bitwidth:
        return (builder.fptrunc if new == "float" else builder.trunc)(value[1], kind)
    return {"float": builder.fpext, "signed": builder.sext}.get(str(old), builder.zext)(
        value[1], kind
    )


def _choice(test: Any, first: Any, second: Any) -> Any:
    kind = _common(first, second)
    return kind if kind and test == _Vector(types.boolean, kind.count) else None


@_function(_choice)
def where(out: _Emitter, test: Any, first: Any, second: Any) -> Any:
    """`where(test, first, second)` takes each lane from `first` if `test` holds there."""
    return out.builder.select(test[1], *(out.vector(it, out.result) for it in (first, second)))


def _extreme(out: _Emitter, sign: str, *given: Any) -> Any:
    builder, values = out.builder, [out.vector(it, out.result) for it in given]
    compare = {"float": builder.fcmp_ordered, "signed": builder.icmp_signed}
    return builder.select(
        compare.get(str(_family(out.result)), builder.icmp_unsigned)(sign, *values), *values
    )


@_function(_common)
def minimum(out: _Emitter, first: Any, second: Any) -> Any:
    """`minimum(first, second)` is the lower in each lane."""
    return _extreme(out, "<", first, second)


@_function(_common)
def maximum(out: _Emitter, first: Any, second: Any) -> Any:
    """`maximum(first, second)` is the higher in each lane."""
    return _extreme(out, ">", first, second)


@_function(
    lambda first, second, added: (
        _common(_common(first, second), added) if _family(first) == "float" else None
    )
)
def multiply_add(out: _Emitter, *given: Any) -> Any:
    """`multiply_add(first, second, added)` is `first * second + added`, rounded once."""
    values = [out.vector(it, out.result) for it in given]
    return out.call("fma", values[0].type, *values, suffix=_suffix(values[0]))


@_function(lambda vector: vector if _family(vector) == "float" else None)
def floor(out: _Emitter, vector: Any) -> Any:
    """`floor(vector)` rounds floats down."""
    return out.call("floor", vector[1].type, vector[1], suffix=_suffix(vector[1]))


@_function(
    lambda vector, order: (
        vector if getattr(vector, "count", 0) == LANES and order == _Vector(types.int32) else None
    )
)
def shuffle(out: _Emitter, vector: Any, order: Any) -> Any:
    """`shuffle(vector, order)` gives each lane the one that `order` names, modulo `LANES`.

    It is one instruction if `order` is made from `lanes()` and constants alone.
    """
    builder, result = out.builder, vector[1]
    inside = builder.and_(order[1], order[1].type(LANES - 1))
    for lane in map(_INT, range(LANES)):
        chosen = builder.extract_element(vector[1], builder.extract_element(inside, lane))
        result = builder.insert_element(result, chosen, lane)
    return result


@_function(lambda vector: types.int64 if _family(vector) in ("signed", "unsigned") else None)
def total(out: _Emitter, vector: Any) -> Any:
    """`total(vector)` is the sum of integer lanes, as an int64."""
    widen = out.builder.sext if _family(vector[0]) == "signed" else out.builder.zext
    wide = widen(vector[1], ir.VectorType(_LONG, vector[0].count))
    return out.call("vector.reduce.add", _LONG, wide, suffix=_suffix(wide))


@_function(lambda test: types.boolean if _family(test) == "boolean" else None)
def any_of(out: _Emitter, test: Any) -> Any:
    """`any_of(test)` is whether a comparison holds in any lane."""
    return out.call("vector.reduce.or", ir.IntType(1), test[1], suffix=_suffix(test[1]))
