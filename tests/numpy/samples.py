"""The element types, and values to try in each."""

from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

FLOATS: dict[str, np.dtype[Any]] = {
    "f32": np.dtype(np.float32),
    "f64": np.dtype(np.float64),
    "f16": np.dtype(np.float16),
    "bf16": np.dtype(ml_dtypes.bfloat16),
}
INTEGERS: dict[str, np.dtype[Any]] = {
    "i32": np.dtype(np.int32),
    "i64": np.dtype(np.int64),
    "u32": np.dtype(np.uint32),
    "u8": np.dtype(np.uint8),
}
TYPES: dict[str, np.dtype[Any]] = FLOATS | INTEGERS | {"bool": np.dtype(np.bool_)}
NAMES = {dtype: name for name, dtype in TYPES.items()}

generator = np.random.default_rng(0)


def is_float(dtype: np.dtype[Any]) -> bool:
    return NAMES.get(dtype) in FLOATS or dtype == np.longdouble


def special(dtype: np.dtype[Any]) -> Array:
    """Zeros, limits, ties, and values where a function or a cast changes its behaviour."""
    if dtype == np.bool_:
        return np.array([False, True])
    if is_float(dtype):
        info = ml_dtypes.finfo(dtype)
        limits = [info.smallest_subnormal, info.tiny, info.eps, 1 + info.eps, info.max]
        plain = [0, 0.1, 0.5, 1, 1.5, 2, 2.5, 3, 11.1, 20, 88.5, 89, 103.5, 709.5, 745]
        casts = [255, 255.5, 256, 65520, 2**31, 2**32, 2**63]
        # Just above a tie in `f16` and in `bf16`: rounding through `f32` lands on the tie.
        near_ties = [1 + 2**-11 + 2**-40, 1 + 2**-8 + 2**-40]
        sizes = np.array([*limits, *plain, *casts, *near_ties, np.inf], float)
        return np.array([np.nan, *sizes, *-sizes]).astype(dtype)
    low, high = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    shifts = [0, 1, 2, 3, 7, 8, 31, 32, 63, 64]
    inexact = [2049, 65520, 2**24 + 1, 2**30 + 2**22 + 1, 2**53 + 1, 2**62 + 2**38 + 1]
    signed = [sign * x for x in [*shifts, 255, 256, *inexact] for sign in (1, -1)]
    return np.unique(
        np.array(
            [x for x in [low, low + 1, high - 1, high, *signed] if low <= x <= high],
            dtype,
        )
    )


def ordinary(dtype: np.dtype[Any], *shape: int) -> Array:
    """Moderate values, with repeats among the integers."""
    values = generator.normal(1, 3, shape)
    if dtype == np.bool_:
        return np.asarray(values > 1)
    return np.asarray(np.abs(values) if dtype.kind == "u" else values).astype(dtype)


def any_bits(dtype: np.dtype[Any], length: int) -> Array:
    if dtype == np.bool_:
        return ordinary(dtype, length)
    return np.frombuffer(generator.bytes(length * dtype.itemsize), dtype)


def singles(dtype: np.dtype[Any]) -> Array:
    """Operands for a function of one argument: every value of a 16-bit type."""
    if dtype.itemsize == 2:
        return np.arange(2**16, dtype=np.uint16).view(dtype)
    return np.concatenate(
        [special(dtype), ordinary(dtype, 4000), any_bits(dtype, 4000)]
    )


def pairs(dtype: np.dtype[Any]) -> list[tuple[Array, Array]]:
    """Every pair of special values, random pairs, and shapes that may or may not broadcast."""
    shapes = [((), ()), ((2, 0), (2, 1)), ((3, 1, 5), (4, 1)), ((2, 3), (4,))]
    return [
        (special(dtype)[:, None], special(dtype)),
        (ordinary(dtype, 2000), ordinary(dtype, 2000)),
        (any_bits(dtype, 2000), any_bits(dtype, 2000)),
        *((ordinary(dtype, *a), ordinary(dtype, *b)) for a, b in shapes),
    ]


def special_rows(dtype: np.dtype[Any]) -> Array:
    """Rows that hold each pair of special values, one of them twice."""
    first, second = np.meshgrid(special(dtype), special(dtype))
    return np.stack([first.ravel(), second.ravel(), first.ravel()], 1)
