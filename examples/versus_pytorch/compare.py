"""Measure the error of evenkeel's composite operations beside PyTorch's on the CPU.

    cargo build --release --example versus_pytorch
    python examples/versus_pytorch/compare.py target/release/examples/versus_pytorch

The reference is NumPy's long double, so this needs a platform where that is wider than
a double. It fails if evenkeel's worst error in any row is above PyTorch's.
"""

import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

Values = NDArray[np.floating[Any]]
Layouts = list[tuple[tuple[int, int], int]]

# Normal inputs, by mean and deviation.
INPUTS = [(0, 1), (0, 10), (10_000, 1)]
PAIRS: Layouts = [((2, 500_000), 0)]
LINES: Layouts = [
    ((20_000, 10), 1),
    ((300, 1_000), 1),
    ((4, 100_000), 1),
    ((1_000, 300), 0),
]


def shift(x: Values) -> tuple[Values, Values]:
    """Each row's maximum, and what its logsumexp adds to that."""
    ordered = np.sort(x)
    top = ordered[:, -1:]
    return top, np.log1p(np.exp(ordered[:, :-1] - top).sum(1, keepdims=True))


# Each reference gives, along rows, the true value and the size whose ulp is the unit.
def logsumexp(x: Values) -> tuple[Values, Values]:
    top, excess = shift(x)
    return top + excess, np.abs(top) + excess


def log_softmax(x: Values) -> tuple[Values, Values]:
    top, excess = shift(x)
    value = (x - top) - excess
    return value, np.maximum(-value, 1)


def softmax(x: Values) -> tuple[Values, Values]:
    value = np.exp(log_softmax(x)[0])
    return value, value


def var(x: Values) -> tuple[Values, Values]:
    value = (x - x[:, :1]).var(1, keepdims=True)
    return value, value


@dataclass(frozen=True)
class Operation:
    name: str
    reference: Callable[[Values], tuple[Values, Values]]
    pytorch: Callable[[torch.Tensor, int], torch.Tensor]
    layouts: Layouts


OPERATIONS = [
    Operation("logaddexp", logsumexp, lambda x, _: torch.logaddexp(x[0], x[1]), PAIRS),
    Operation("logsumexp", logsumexp, torch.logsumexp, LINES),
    Operation("softmax", softmax, torch.softmax, LINES),
    Operation("log_softmax", log_softmax, torch.log_softmax, LINES),
    Operation("var", var, lambda x, axis: x.var(axis, correction=0), LINES),
]


def errors(program: str, operation: Operation, x: Values, axis: int) -> Values:
    """The ulp errors of evenkeel and of PyTorch, as two rows."""
    command = [program, operation.name, x.dtype.name, str(len(x)), str(axis)]
    output = subprocess.check_output(command, input=x.tobytes())
    theirs = operation.pytorch(torch.from_numpy(x), axis).numpy()
    results = np.stack([np.frombuffer(output, x.dtype), theirs.ravel()])
    rows = np.moveaxis(x, axis, 1).astype(np.longdouble, order="C")
    value, size = (np.moveaxis(a, 1, axis).ravel() for a in operation.reference(rows))
    return np.asarray(np.abs(results - value) / np.spacing(size.astype(x.dtype)))


def main(program: str) -> int:
    if np.finfo(np.longdouble).nmant <= np.finfo(np.float64).nmant:
        sys.exit("long double is no wider than double here")
    print(f"PyTorch {torch.__version__}. Worst (mean) error in ulp.\n")
    print("| Operation | Type | Input | evenkeel | PyTorch |\n|---|---|---|---|---|")
    worse = False
    for operation, bits, (mean, deviation) in product(OPERATIONS, (32, 64), INPUTS):
        generator = np.random.default_rng(0)
        measured = []
        for shape, axis in operation.layouts:
            x = generator.normal(mean, deviation, shape).astype(f"float{bits}")
            measured.append(errors(program, operation, x, axis))
        ours, theirs = np.hstack(measured)
        cells = " | ".join(f"{e.max():.2f} ({e.mean():.2f})" for e in (ours, theirs))
        print(f"| `{operation.name}` | `f{bits}` | N({mean}, {deviation}) | {cells} |")
        worse |= not round(ours.max(), 2) <= round(theirs.max(), 2)
    return int(worse)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
