"""Times the exported cases in one Python peer, and prints a JSON line per variant.

Each peer has a process to itself, so that no other library's idle threads spin beside it.
"""

import argparse
import functools
import gc
import importlib
import json
import math
import statistics
import sys
import time
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from cases import Function, Peer, load_cases

MODULES = {
    "numpy": "with_numpy",
    "torch": "with_torch",
    "torch.compile": "with_torch",
    "copy": "with_torch",
    "jax": "with_jax",
    "cupy": "with_cupy",
    "cub": "with_cupy",
}
# The Rust peers use the same rule and numbers.
WARM_UP_SECONDS = 0.03
BATCH_SECONDS = 0.01
BUDGET_SECONDS = 0.2
MIN_BATCHES = 3
MAX_BATCHES = 10


def seconds_per_call(peer: Peer, function: Function, inputs: Sequence[Any]) -> float:
    """The median over batches. Results are freed, and the device done, inside the time."""

    def batch(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls - 1):
            function(*inputs)
        peer.wait(function(*inputs))
        return (time.perf_counter() - start) / calls

    calls = 1
    while (estimate := batch(calls)) * calls < WARM_UP_SECONDS:
        calls *= 2
    calls = math.ceil(BATCH_SECONDS / estimate)
    batches = min(max(int(BUDGET_SECONDS / estimate), MIN_BATCHES), MAX_BATCHES)
    return statistics.median(batch(calls) for _ in range(batches))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=MODULES)
    parser.add_argument("folder", type=Path)
    parser.add_argument("device")
    parser.add_argument(
        "--compile-only",
        nargs=2,
        type=int,
        metavar=("SHARD", "SHARDS"),
        help="call each case of one shard once, to fill the peer's compilation cache",
    )
    options = parser.parse_args()
    module = importlib.import_module(MODULES[options.peer])
    peer: Peer = module.peer(options.peer, options.device)
    print(json.dumps({"version": peer.version}), flush=True)
    gc.freeze()

    # Many cases share their inputs, which take longer to reach a GPU than to time there.
    @functools.lru_cache(maxsize=None if options.device == "cuda" else 0)
    def upload(file: str, dtype: str, shape: tuple[int, ...]) -> Any:
        values = np.fromfile(options.folder / file, dtype, math.prod(shape))
        return peer.upload(values.reshape(shape))

    shard, shards = options.compile_only or (0, 1)
    cases = load_cases(options.folder)[shard::shards]
    if options.peer == "copy":
        cases = list({case.size: case for case in cases}.values())
    for case in cases:
        if not (variants := peer.variants(case)):
            continue
        inputs = [upload(x["file"], x["dtype"], tuple(x["shape"])) for x in case.inputs]
        for function in variants:
            line: dict[str, Any] = {"case": case.name}
            try:
                result = function(*inputs)
                if options.peer != "copy":
                    sample = np.asarray(peer.download(result)).flat[:: case.stride]
                    line["sample"] = sample.astype(float).tolist()
                del result
                if not options.compile_only:
                    line["seconds"] = seconds_per_call(peer, function, inputs)
            # An unattended run reports a peer's failure and goes on to the next case.
            except Exception as error:  # noqa: BLE001
                traceback.print_exc(file=sys.stderr)
                line["error"] = type(error).__name__
            print(json.dumps(line), flush=True)


if __name__ == "__main__":
    main()
