"""Counts what each workload costs on the CUDA path, with no GPU, as a Markdown table.

Run it under the cudasim driver, with ptxas, nvdisasm and valgrind on PATH. Sectors are counted
per warp request, so a small operand that a cache would hold counts each time that it is read.
"""

import argparse
import json
import math
import os
import re
import subprocess
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import sass
from cases import Case, load_cases
from ours import Evenkeel, build_workloads
from tables import table

SECTOR_BYTES = 32
# An operand is large if it has at least this share of its case's elements.
LARGE = 1 / 8

HOST_CALLS = 8

DEVICE_HEADER = [
    "Case",
    "Launches",
    "Grid x block",
    "SASS instructions",
    "SASS per element",
    "Registers",
    "Stack, spill bytes",
    "Widest load, store (bits)",
    "Load bytes in flight per thread",
    "Sectors touched / needed: large inputs",
    "Large result",
    "All operands",
    "Global atomics per block",
    "Bytes allocated beyond the result",
]
HOST_HEADER = ["Case", "Host instructions per warm call", "Driver calls per warm call"]


def repeat(
    evenkeel: Evenkeel, name: str, calls: int, *wrapper: str, **environment: str
) -> Any:
    command = [*wrapper, str(evenkeel.binary), "repeat", str(calls), f"cuda/{name}"]
    settings = os.environ | {"CUDASIM_PTXAS": ""} | environment
    return json.loads(subprocess.check_output(command, env=settings))


def describe(evenkeel: Evenkeel, name: str) -> Case:
    with tempfile.TemporaryDirectory() as folder:
        evenkeel.export([name], Path(folder))
        return load_cases(Path(folder))[0]


def sector_ratios(case: Case, read: int, written: int, result_bytes: int) -> list[str]:
    """Sectors touched over sectors needed: of the large inputs, of a large result, and of all.

    The trace tells reads from writes, but not one input from another. So the large inputs are
    charged with every read, which gives only a bound if there are small ones too.
    """

    def ratio(sectors: int, needed_bytes: int) -> str:
        return f"{sectors * SECTOR_BYTES / needed_bytes:.2f}" if needed_bytes else "-"

    def is_large(shape: list[int]) -> bool:
        return math.prod(shape) >= case.elements * LARGE

    large = small = 0
    for each in case.inputs:
        size = math.prod(each["shape"]) * np.dtype(each["dtype"]).itemsize
        if is_large(each["shape"]):
            large += size
        else:
            small += size
    return [
        ("< " if large and small else "") + ratio(read, large),
        ratio(written, result_bytes if is_large(case.shape) else 0),
        ratio(read + written, large + small + result_bytes),
    ]


def device_row(evenkeel: Evenkeel, name: str, folder: Path) -> list[object]:
    trace = folder / "trace.jsonl"
    trace.unlink(missing_ok=True)
    run = repeat(evenkeel, name, 1, CUDASIM_TRACE=str(trace), CUDASIM_DUMP=str(folder))
    events = [json.loads(line) for line in trace.read_text().splitlines()]
    launches = [event for event in events if event["event"] == "launch"][
        -run["launches"] :
    ]
    kernels = [
        kernel
        for event in events
        if event["event"] == "module"
        for kernel in sass.assemble(folder / f"{event['hash']}.ptx")
        if any(launch["kernel"] == kernel.name for launch in launches)
    ]

    def total(field: str) -> int:
        return sum(launch[field] for launch in launches)

    def each(template: str) -> str:
        return "; ".join(template.format(kernel) for kernel in kernels)

    blocks = [
        launch["grid"][0] * launch["grid"][1] * launch["grid"][2] for launch in launches
    ]
    threads = [
        launch["block"][0] * launch["block"][1] * launch["block"][2]
        for launch in launches
    ]
    sectors = total("sectors_read"), total("sectors_written")
    atomics = max(
        launch["global_atomics"] / math.prod(launch["grid"]) for launch in launches
    )
    return [
        name,
        len(launches),
        "; ".join(
            f"{grid} x {block}" for grid, block in zip(blocks, threads, strict=True)
        ),
        each("{0.instructions}"),
        each("{0.per_element:.1f}"),
        each("{0.registers}"),
        each("{0.stack_bytes}, {0.spill_bytes}"),
        each("{0.load_bits}, {0.store_bits}"),
        each("{0.bytes_in_flight}"),
        *sector_ratios(describe(evenkeel, name), *sectors, run["result_bytes"]),
        f"{atomics:.4g}",
        max(run["allocated_bytes"] - run["result_bytes"], 0),
    ]


def profile(
    evenkeel: Evenkeel, name: str, calls: int, folder: Path
) -> tuple[int, Counter[str]]:
    """From callgrind: the instructions outside the driver, and the calls into it."""
    output = folder / "callgrind.out"
    options = ["--toggle-collect=*warm_calls*", "--compress-strings=no", "--quiet"]
    wrapper = ["valgrind", "--tool=callgrind", f"--callgrind-out-file={output}"]
    repeat(evenkeel, name, calls, *wrapper, *options)
    text = output.read_text()
    instructions = int(re.findall(r"^totals: (\d+)", text, re.MULTILINE)[0])
    entered: Counter[str] = Counter()
    edge = (
        r"^cob=.*libcuda.*\n(?:cf[il]=.*\n)?cfn=(cu[A-Z]\w*)\ncalls=(\d+).*\n\S+ (\d+)"
    )
    for function, count, inside in re.findall(edge, text, re.MULTILINE):
        entered[function] += int(count)
        instructions -= int(inside)
    return instructions, entered


def host_row(evenkeel: Evenkeel, name: str, folder: Path) -> list[object]:
    """The difference between two runs, since callgrind also counts the set-up's calls."""
    before, entered_before = profile(evenkeel, name, 1, folder)
    after, entered_after = profile(evenkeel, name, 1 + HOST_CALLS, folder)
    listed = [
        f"{count / HOST_CALLS:g} {function}"
        for function, count in sorted((entered_after - entered_before).items())
    ]
    return [name, (after - before) // HOST_CALLS, ", ".join(listed)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--workload", default=".*", help="a regular expression for the whole name")
    add(
        "--size",
        default="medium.*",
        help="likewise; the host's table is always at `small`",
    )
    add("--only", choices=["device", "host"], help="one of the two tables")
    add("--keep", type=Path, help="a folder to leave each kernel's PTX and SASS in")
    add("--binary", type=Path, help="a built `workloads` benchmark, in place of Cargo")
    options = parser.parse_args()
    evenkeel = Evenkeel((options.binary or build_workloads()).resolve(), "cuda")
    for part, header, row, size in [
        ("device", DEVICE_HEADER, device_row, options.size),
        ("host", HOST_HEADER, host_row, "small"),
    ]:
        if options.only not in (None, part):
            continue
        with tempfile.TemporaryDirectory() as scratch:
            rows = []
            for name in evenkeel.cases(options.workload, size):
                folder = Path(options.keep or scratch, name).resolve()
                folder.mkdir(parents=True, exist_ok=True)
                rows.append(row(evenkeel, name, folder))
        print(table(header, rows), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
