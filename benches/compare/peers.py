"""Runs the peers, a process at a time, and checks their results against evenkeel's."""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from cases import Case
from ours import BENCHES, build

PEERS = {
    "cpu": ["numpy", "torch", "torch.compile", "jax", "ndarray", "candle"],
    "cuda": ["torch", "cupy", "cub", "jax", "torch.compile"],
}
RUST_PEERS = ["ndarray", "candle"]
THREADS = (
    len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
)
# JAX has no setting: it uses every core that the process may run on, as these then do.
THREAD_SETTINGS = ["EVENKEEL_THREADS", "OMP_NUM_THREADS", "RAYON_NUM_THREADS"]
MAX_COMPILING_PROCESSES = 12


@dataclass
class Timings:
    """One peer's best time in each case, and the cases where it has no right answer."""

    version: str = ""
    seconds: dict[str, float] = field(default_factory=dict)
    faults: dict[str, str] = field(default_factory=dict)


def command(peer: str, folder: Path, device: str) -> list[str | Path]:
    if peer in RUST_PEERS:
        # They choose their vector instructions when compiled, so they get this CPU's.
        binary = build(
            "build",
            "--release",
            f"--manifest-path={BENCHES / 'rust-peers/Cargo.toml'}",
            rustflags="-Ctarget-cpu=native",
        )
        return [binary, peer, folder]
    return [sys.executable, BENCHES / "compare/worker.py", peer, folder, device]


def fill_torch_cache(folder: Path, device: str, limit: float | None) -> None:
    """Compiles in parallel what the timed process would compile one case at a time."""
    shards = min(THREADS, MAX_COMPILING_PROCESSES)
    worker = [*stop_after(limit), *command("torch.compile", folder, device)]
    processes = [
        subprocess.Popen(
            [*worker, "--compile-only", str(shard), str(shards)],
            stdout=subprocess.DEVNULL,
            env=os.environ | {"TORCHINDUCTOR_COMPILE_THREADS": "1"},
        )
        for shard in range(shards)
    ]
    for process in processes:
        process.wait()


def stop_after(limit: float | None) -> list[str]:
    return [] if limit is None else ["timeout", "--signal=KILL", f"{max(limit, 1):.0f}"]


def run(
    peer: str, cases: Sequence[Case], folder: Path, device: str, limit: float | None
) -> Timings:
    """What a peer finished counts even if it then fails or passes `limit` seconds."""
    process = subprocess.run(
        [*stop_after(limit), *command(peer, folder, device)],
        stdout=subprocess.PIPE,
        text=True,
        check=False,
    )
    by_name = {case.name: case for case in cases}
    timings = Timings()
    for line in process.stdout.splitlines(keepends=True):
        if not (line.startswith("{") and line.endswith("}\n")):
            continue
        record = json.loads(line)
        if "version" in record:
            timings.version = record["version"]
            continue
        name = record["case"]
        if "error" in record:
            timings.faults[name] = record["error"]
        elif "sample" in record and not by_name[name].agrees(record["sample"]):
            timings.faults[name] = "result differs from evenkeel's"
        else:
            best = timings.seconds.get(name, record["seconds"])
            timings.seconds[name] = min(best, record["seconds"])
    timings.faults = {
        name: fault
        for name, fault in timings.faults.items()
        if name not in timings.seconds
    }
    if process.returncode:
        timings.faults["the run"] = f"ended early with status {process.returncode}"
    return timings
