"""The cases that `benches/workloads` exports, and what a peer supplies to compute them."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Case:
    """One workload at one size, with evenkeel's result."""

    name: str
    workload: str
    size: str
    inputs: list[dict[str, Any]]
    elements: int
    shape: list[int]
    bytes: int
    stride: int
    sample: list[float]
    first_call_seconds: float

    def agrees(self, sample: Sequence[float]) -> bool:
        """Loose enough for a peer that adds in `f32`, or keeps `f16` steps in `f32`."""
        ours, theirs = np.array(self.sample, float), np.array(sample, float)
        floor = 2e-3 * np.median(np.abs(ours))
        return ours.shape == theirs.shape and np.allclose(theirs, ours, 2e-3, floor)


def load_cases(folder: Path) -> list[Case]:
    return [Case(**each) for each in json.loads((folder / "cases.json").read_text())]


Function = Callable[..., Any]
Variants = Mapping[str, Sequence[Function]]


@dataclass(frozen=True)
class Peer:
    """A library, and its ways of writing each workload: the fastest right one counts."""

    version: str
    variants: Callable[[Case], Sequence[Function]]
    upload: Callable[[NDArray[Any]], Any]
    download: Callable[[Any], Any]
    wait: Callable[[Any], object] = lambda result: None
