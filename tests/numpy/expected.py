"""What NumPy says each operation gives.

Where evenkeel means to differ, a function here adapts NumPy's answer and says how, and
docs/numpy.md lists it. Inexact results are computed in `longdouble` and rounded later.
"""

import operator
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np
from samples import FLOATS, TYPES, Array, is_float

Function = Callable[..., Any]
Axes = tuple[int, ...]


def wide(a: Array) -> Array:
    # bfloat16 converts only to NumPy's standard types.
    return (a.astype(float) if a.dtype == TYPES["bf16"] else a).astype(np.longdouble)


def widened(function: Function) -> Function:
    """Calls `function` with its array arguments in `longdouble`."""
    return lambda *arguments, **options: function(
        *(wide(x) if isinstance(x, np.ndarray) else x for x in arguments), **options
    )


def rounded(exact: Array, dtype: np.dtype[Any]) -> Array:
    """Rounds once, to nearest even. NumPy's casts to 16 bits can round twice."""
    info = ml_dtypes.finfo(dtype)
    unit = ulp(exact, dtype)
    nearest = np.where(np.isfinite(exact), np.rint(exact / unit) * unit, exact)
    result = np.where(np.abs(nearest) > float(info.max), nearest * np.inf, nearest)
    return result.astype(float).astype(dtype)


def ulp(exact: Array, dtype: np.dtype[Any]) -> Array:
    info = ml_dtypes.finfo(dtype)
    exponent = np.frexp(np.maximum(np.abs(exact), float(info.tiny)))[1]
    return np.asarray(np.ldexp(np.longdouble(1), exponent - 1 - info.nmant))


def cast(a: Array, name: str) -> Array:
    """Floats saturate on the way to an integer, and NaN becomes 0."""
    dtype = TYPES[name]
    if name in FLOATS:
        return rounded(wide(a), dtype)
    if is_float(a.dtype) and name != "bool":
        limits = np.iinfo(dtype)
        return np.asarray(
            np.clip(np.nan_to_num(wide(a)), limits.min, limits.max), dtype
        )
    return a.astype(dtype)


def safe_div_or(a: Array, b: Array, fill: Any = 0) -> Array:
    return np.where((b == 0) & ~np.isnan(a), np.asarray(fill, a.dtype), a / b)


def safe_div_trunc(a: Array, b: Array) -> Any:
    """Towards zero, where `//` rounds down."""
    return a // b + ((np.fmod(a, b) != 0) & ((a < 0) != (b < 0)))


def nan_to_num(a: Array, nan: Array, posinf: Array, neginf: Array) -> Array:
    replaced = widened(np.nan_to_num)(a, True, nan, posinf, neginf)
    return rounded(replaced, a.dtype)


def peak(a: Array, axis: int | Axes) -> Array:
    return np.asarray(a.max(axis, keepdims=True, initial=-np.inf))


def log_softmax(a: Array, axis: int) -> Any:
    shifted = a - peak(a, axis)
    return shifted - np.logaddexp.reduce(shifted, axis, keepdims=True)


def logsumexp(a: Array, axis: Axes, keepdims: bool) -> Any:
    shift = np.nan_to_num(peak(a, axis), nan=0, posinf=0, neginf=0)
    result = shift + np.log(np.exp(a - shift).sum(axis, keepdims=True))
    return result if keepdims else result.squeeze(axis)


def argument(function: Function) -> Function:
    """NumPy's `arg*` take one axis: several count as one, flattened in row-major order."""

    def reduce(a: Array, axis: Axes, keepdims: bool) -> Any:
        axes = sorted(np.lib.array_utils.normalize_axis_tuple(axis, a.ndim))
        kept = a.ndim - len(axes)
        moved = np.moveaxis(wide(a), axes, range(kept, a.ndim))
        flat = moved.reshape(*moved.shape[:kept], int(np.prod(moved.shape[kept:])))
        result = function(flat, -1)
        return np.expand_dims(result, axis) if keepdims else result

    return reduce


def extreme(function: Function) -> Function:
    """In `longdouble`, since NumPy's `nan*` do not know that bfloat16 has a NaN."""

    def reduce(a: Array, axis: Axes, *initial: Array, keepdims: bool) -> Array:
        options = {"initial": wide(*initial)} if initial else {}
        result = np.asarray(function(wide(a), axis, keepdims=keepdims, **options))
        return rounded(result, a.dtype) if is_float(a.dtype) else result.astype(a.dtype)

    return reduce


def total(a: Array, axis: Axes, **options: Any) -> Any:
    """Unsigned sums are `i64` too."""
    if is_float(a.dtype):
        return wide(a).sum(axis, **options)
    return a.sum(axis, np.int64, **options)


def spread(function: Function) -> Function:
    """Integers keep all their bits, unlike in NumPy. The shift keeps the mean's digits."""

    def reduce(a: Array, axis: Axes, ddof: int, keepdims: bool) -> Any:
        values = wide(a)
        shift = np.fmax.reduce(values, axis, keepdims=True, initial=-np.inf)
        shifted = values - np.where(np.isfinite(shift), shift, 0)
        return function(shifted, axis, ddof=ddof, keepdims=keepdims)

    return reduce


def power(a: Array, b: Array) -> Array:
    """glibc's `powl` has (-inf) ** -(2 ** 63) wrong, so infinite bases use `float64`."""
    limits = np.power(a.astype(float), b.astype(float))
    return np.where(np.isinf(a), limits, np.power(wide(a), wide(b)))


def checked(indices: Array, length: int) -> Array:
    """Negative indices do not count from the end."""
    if ((indices < 0) | (indices >= length)).any():
        raise IndexError
    return indices


def take_or(a: Array, axis: int, indices: Array, fill: Array) -> Array:
    length = a.shape[axis]
    padded = np.insert(a, length, fill, axis)
    return padded.take(
        np.where((indices < 0) | (indices >= length), length, indices), axis
    )


def assign(a: Array, start: int, stop: int, step: int, value: Array) -> Array:
    result = a.copy()
    result[:, start:stop:step] = value
    return result


def scatter_add(a: Array, axis: int, indices: Array, values: Array) -> Array:
    result, terms = (wide(a), wide(values)) if is_float(a.dtype) else (a.copy(), values)
    before = (slice(None),) * (axis % a.ndim)
    np.add.at(result, (*before, checked(indices, a.shape[axis])), terms)  # type: ignore[arg-type]
    return result


ELEMENT_PAIRS: dict[str, Function] = {
    name: getattr(np, name)
    for name in ["equal", "not_equal", "less", "less_equal", "greater", "greater_equal"]
}
NUMBER_SINGLES: dict[str, Function] = {
    "neg": np.negative,
    "abs": np.abs,
    "square": np.square,
    "floor": np.floor,
    "ceil": np.ceil,
    "round": lambda a: np.rint(a) if is_float(a.dtype) else np.round(a),
}
NUMBER_PAIRS: dict[str, Function] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "maximum": np.maximum,
    "minimum": np.minimum,
}
FLOAT_SINGLES: dict[str, Function] = {
    "is_nan": np.isnan,
    "is_infinite": np.isinf,
    "is_finite": np.isfinite,
    "sqrt": np.sqrt,
    "exp": widened(np.exp),
    "expm1": widened(np.expm1),
    "log": widened(np.log),
    "log1p": widened(np.log1p),
    "tanh": widened(np.tanh),
    "sigmoid": widened(lambda a: 1 / (1 + np.exp(-a))),
    "log_sigmoid": widened(lambda a: -np.logaddexp(0, -a)),
    "softplus": widened(lambda a: np.logaddexp(0, a)),
}
FLOAT_PAIRS: dict[str, Function] = {
    "div": np.divide,
    "safe_div": safe_div_or,
    "pow": power,
    "logaddexp": widened(np.logaddexp),
    "xlogy": widened(lambda x, y: np.where((x == 0) & ~np.isnan(y), 0, x * np.log(y))),
}
BIT_PAIRS: dict[str, Function] = {
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
}
INTEGER_PAIRS: dict[str, Function] = {
    "safe_div_trunc": safe_div_trunc,
    "safe_rem": np.fmod,
    "shl": np.left_shift,
    "shr": np.right_shift,
}
ELEMENT_REDUCTIONS: dict[str, Function] = {
    "sum": total,
    "mean": widened(np.mean),
    "min": extreme(np.min),
    "max": extreme(np.max),
    "argmin": argument(np.argmin),
    "argmax": argument(np.argmax),
    "any": widened(np.any),
    "all": widened(np.all),
}
FLOAT_REDUCTIONS: dict[str, Function] = {
    "logsumexp": widened(logsumexp),
    "nansum": widened(np.nansum),
    "nanmean": widened(np.nanmean),
    "nanmin": extreme(np.nanmin),
    "nanmax": extreme(np.nanmax),
}
OPERATIONS: dict[str, Function] = {
    **ELEMENT_PAIRS,
    **NUMBER_SINGLES,
    **NUMBER_PAIRS,
    **FLOAT_SINGLES,
    **FLOAT_PAIRS,
    **BIT_PAIRS,
    **INTEGER_PAIRS,
    **ELEMENT_REDUCTIONS,
    **FLOAT_REDUCTIONS,
    "not": np.invert,
    "cast": cast,
    "clip": lambda a, low, high: np.minimum(np.maximum(a, low), high),
    "where_": lambda a, b, mask: np.where(mask, a, b),
    "safe_div_or": safe_div_or,
    "nan_to_num": nan_to_num,
    "var": spread(np.var),
    "std": spread(np.std),
    "nanvar": spread(np.nanvar),
    "nanstd": spread(np.nanstd),
    "min_or": extreme(np.min),
    "max_or": extreme(np.max),
    "softmax": widened(lambda a, axis: np.exp(log_softmax(a, axis))),
    "log_softmax": widened(log_softmax),
    "transpose": np.transpose,
    "update": np.transpose,
    "permute": np.transpose,
    "reshape": np.reshape,
    "expand_dims": np.expand_dims,
    "broadcast_to": lambda a, like: np.broadcast_to(a, like.shape),
    "repeat": np.repeat,
    "concat": lambda a, b, axis: np.concatenate([a, b], axis),
    "index": lambda a, index: a[:, index],
    "slice": lambda a, start, stop, step: a[:, start:stop:step],
    "take": lambda a, axis, i: a.take(checked(i, a.shape[axis]), axis),
    "take_or": take_or,
    "take_along_axis": lambda a, axis, i: np.take_along_axis(
        a, checked(i, a.shape[axis]), axis
    ),
    "assign": assign,
    "scatter_add": scatter_add,
    "arange": lambda a: np.arange(a.size).astype(a.dtype),
}
