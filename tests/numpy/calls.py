"""The calls to compare, mistakes included: where NumPy raises, evenkeel must give an error."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import expected
import numpy as np
from samples import (
    FLOATS,
    INTEGERS,
    TYPES,
    Array,
    generator,
    ordinary,
    pairs,
    singles,
    special,
    special_rows,
)


@dataclass(frozen=True)
class Call:
    operation: str
    arguments: tuple[Any, ...]
    keep: bool | None = None  # None unless this is a reduction


def elementwise(name: str) -> Iterator[Call]:
    dtype = TYPES[name]
    unary, binary = [], [*expected.ELEMENT_PAIRS]
    if name != "bool":
        unary += [*expected.NUMBER_SINGLES]
        binary += [*expected.NUMBER_PAIRS]
    if name in FLOATS:
        unary += [*expected.FLOAT_SINGLES]
        binary += [*expected.FLOAT_PAIRS]
    else:
        unary += ["not"]
        binary += [*expected.BIT_PAIRS]
    if name in INTEGERS:
        binary += [*expected.INTEGER_PAIRS]

    a = singles(dtype)
    yield from (Call(operation, (a,)) for operation in unary)
    yield from (Call("cast", (a, target)) for target in TYPES)
    fills = [np.array(value, dtype) for value in (7, 8, 9)]
    for pair in pairs(dtype):
        yield from (Call(operation, pair) for operation in binary)
        yield Call("where_", (*pair, ordinary(TYPES["bool"], *pair[0].shape)))
        if name in FLOATS:
            yield Call("safe_div_or", (*pair, fills[0]))
    if name in FLOATS:
        yield Call("nan_to_num", (a, *fills))
    if name != "bool":
        edges = special(dtype)
        yield Call("clip", (edges[::2, None, None], edges[::3, None], edges))
        yield Call("arange", (ordinary(dtype, 3000),))


def reductions(name: str) -> Iterator[Call]:
    dtype = TYPES[name]
    block, long, empty = (
        ordinary(dtype, 5, 33, 7),
        ordinary(dtype, 3, 2100),
        ordinary(dtype, 0, 3),
    )
    operands: list[tuple[Array, tuple[int, ...]]] = [
        *(
            (block, axes)
            for axes in [(0,), (-2,), (2,), (0, 2), (0, 1, 2), (), (3,), (1, 1)]
        ),
        *itertools.product([long, empty], [(0,), (1,), (0, 1)]),
        (ordinary(dtype), ()),
        (special_rows(dtype), (1,)),
        (special_rows(dtype).T, (0,)),
    ]
    plain, spreads = [*expected.ELEMENT_REDUCTIONS], ["var", "std"]
    if name in FLOATS:
        plain += expected.FLOAT_REDUCTIONS
        spreads += ["nanvar", "nanstd"]
        holed = np.where(
            generator.random(block.shape) < 0.5, np.array(np.nan, dtype), block
        )
        operands += [(holed, (0,)), (holed, (1, 2))]
    for a, axes in operands:
        keep = axes == (0, 2) or axes == (-2,)
        yield from (Call(operation, (a, axes), keep) for operation in plain)
        for operation, ddof in itertools.product(
            spreads, [0, 1, 3 if a is long else 2]
        ):
            yield Call(operation, (a, axes, ddof), keep)
        for operation in ["min_or", "max_or"]:
            yield Call(operation, (a, axes, np.array(1, dtype)), keep)
        if name in FLOATS and len(axes) == 1:
            yield from (
                Call(operation, (a, *axes)) for operation in ["softmax", "log_softmax"]
            )


def views(name: str) -> Iterator[Call]:
    dtype = TYPES[name]
    a = generator.choice(special(dtype), (4, 6, 5))
    yield Call("transpose", (a,))
    yield Call("update", (a[0, :5],))
    yield from (
        Call("permute", (a, x)) for x in [(1, 2, 0), (-1, 0, 1), (0, 0, 1), (0, 1)]
    )
    yield from (
        Call("reshape", (a, x)) for x in [(-1,), (8, -1, 3), (7, -1), (-1, -1), (121,)]
    )
    for shape in [(2, 4, 6, 5), (4, 0, 5), (6, 5), (4, 6, 1)]:
        yield Call("broadcast_to", (a[:, :1], ordinary(dtype, *shape)))
    for axis in [0, 1, -1, 3, -5]:
        yield Call("expand_dims", (a, axis))
        yield from (Call("repeat", (a, count, axis)) for count in [0, 1, 3])
        yield from (
            Call("concat", (a, b, axis)) for b in [a[::-1], a[:, :2], a[:0], a[0]]
        )
    yield from (Call("index", (a, index)) for index in [0, 5, 6, -1, -6, -7])
    ends = [-9, -6, -1, 0, 2, 6, 9]
    for bounds in itertools.product(ends, ends, [1, 2, -1, -4, 0]):
        yield Call("slice", (a, *bounds))
    for bounds, value in itertools.product(
        [(1, 5, 1), (5, -9, -2), (2, 2, 1)],
        [a[0, 0, 0, ...], a[1, 1], a[:, :4], a[:, :3, :1]],
    ):
        yield Call("assign", (a, *bounds, value))


def gathers(name: str) -> Iterator[Call]:
    dtype = TYPES[name]
    a = generator.choice(special(dtype), (4, 6, 5))
    lists: list[Any] = [2, [], [3, 0, 3, 1], [[0, 1], [3, 3]], [0, 6], [-1], [2**40]]
    for axis, listed in itertools.product([0, 1, -1], lists):
        indices = np.array(listed, np.int64)
        yield Call("take", (a, axis, indices))
        yield Call("take_or", (a, axis, indices, np.array(1, dtype)))
        if name != "bool" and indices.ndim == 1:
            shape = list(a.shape)
            shape[axis] = len(indices)
            yield Call(
                "scatter_add",
                (a, axis, indices, generator.choice(special(dtype), shape)),
            )
    for shape in [[4, 9, 5], [1, 2, 1], [4, 0, 5], [3, 2, 5], [4, 2]]:
        yield Call("take_along_axis", (a, 1, generator.integers(0, 6, shape)))
    yield Call("take_along_axis", (a, 1, np.full((4, 1, 5), 6)))
    if name != "bool":
        indices = generator.integers(0, 9, 3000)
        yield Call(
            "scatter_add", (ordinary(dtype, 9), 0, indices, ordinary(dtype, 3000))
        )


def calls(name: str) -> Iterator[Call]:
    """Every call whose first operand has the type `name`."""
    return itertools.chain(
        elementwise(name), reductions(name), views(name), gathers(name)
    )
