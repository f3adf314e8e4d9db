"""Times calls at sizes never seen before, against NumPy and PyTorch.

The libraries take turns on each case, and a ratio is the median of the rounds' ratios.
Where a peer has several ways to write a case, the fastest in each round counts.
"""

import subprocess
import time
from collections.abc import Callable, Sequence
from itertools import product
from statistics import median
from types import ModuleType
from typing import Any

import numpy as np
import torch

ROUNDS = 21

type Timed = Callable[[], float]


def timed(items: Sequence[Any], *ways: Callable[[Any], object]) -> Timed:
    """Gives the mean nanoseconds of a call on each item, the fastest way."""

    def once(way: Callable[[Any], object]) -> float:
        start = time.perf_counter_ns()
        for item in items:
            way(item)
        return (time.perf_counter_ns() - start) / len(items)

    return lambda: min(map(once, ways))


def iou(library: ModuleType, a: Any, b: Any) -> Any:
    """By pairs of coordinates, as torchvision does, which takes the fewest calls."""
    low = library.maximum(a[:, None, :2], b[:, :2])
    sides = (library.minimum(a[:, None, 2:], b[:, 2:]) - low).clip(min=0)
    shared = sides[..., 0] * sides[..., 1]
    area_a = (a[:, 2] - a[:, 0]) * (a[:, 3] - a[:, 1])
    area_b = (b[:, 2] - b[:, 0]) * (b[:, 3] - b[:, 1])
    return shared / (area_a[:, None] + area_b - shared)


def softmax(x: np.ndarray) -> np.ndarray:
    weights = np.exp(x - x.max(-1, keepdims=True))
    weights /= weights.sum(-1, keepdims=True)
    return weights


def peers() -> dict[str, list[Timed]]:
    """For each case of `main.rs`, NumPy and then PyTorch."""
    rng = np.random.default_rng(1)
    vector, matrix = (rng.random(shape, np.float32) for shape in (3000, (8, 1100)))
    boxes = [rng.random((count, 4), np.float32) for count in range(10, 61)]
    tensor, rows = torch.from_numpy(vector), torch.from_numpy(matrix)
    pairs = list(product(boxes, boxes))
    tensor_pairs = [tuple(map(torch.from_numpy, pair)) for pair in pairs]
    lengths, widths = range(1000, 3000), range(100, 1100)
    return {
        "new_sum": [
            timed(
                lengths, lambda n: vector[:n].sum(), lambda n: np.add.reduce(vector[:n])
            ),
            timed(lengths, lambda n: tensor[:n].sum().item()),
        ],
        "new_softmax": [
            timed(widths, lambda n: softmax(matrix[:, :n])),
            timed(widths, lambda n: rows[:, :n].softmax(-1)),
        ],
        "new_iou": [
            timed(pairs, lambda pair: iou(np, *pair)),
            timed(tensor_pairs, lambda pair: iou(torch, *pair)),
        ],
    }


def main() -> None:
    command = ["cargo", "bench", "--quiet", "--bench=calls", "--", "--serve"]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as ours:

        def ask(case: str) -> float:
            assert ours.stdin and ours.stdout
            print(case, file=ours.stdin, flush=True)
            return float(ours.stdout.readline())

        print(f"numpy {np.__version__}, torch {torch.__version__}; microseconds a call")
        print("| Case | evenkeel | NumPy | PyTorch | Ratio to the faster |")
        for case, others in peers().items():
            rounds = [
                [ask(case), *(other() for other in others)] for _ in range(ROUNDS)
            ]
            times = " | ".join(f"{median(each) / 1e3:.2f}" for each in zip(*rounds))
            ratio = median(min(each[1:]) / each[0] for each in rounds)
            print(f"| {case} | {times} | {ratio:.2f}x |")


if __name__ == "__main__":
    main()
