"""Times evenkeel and its peers on the same inputs, and writes a table and a chart."""

import argparse
import json
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path

import chart
import peers
import report
from cases import Case, load_cases
from ours import BENCHES, Evenkeel, build_workloads
from peers import Timings
from sweep import sweep

# The cases, and the times of evenkeel and of each peer.
Run = tuple[list[Case], dict[str, float], dict[str, Timings]]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python benches/compare", description=__doc__)
    add = parser.add_argument
    add("--device", choices=peers.PEERS, default="cpu")
    add("--workload", default=".*", help="a regular expression for the whole name")
    add(
        "--size",
        default=".*",
        help="likewise: small, medium, large, and each with _odd",
    )
    add("--peer", default=".*", help="likewise")
    add("--out", type=Path, default=BENCHES.parent / "target/compare")
    add("--binary", type=Path, help="a built `workloads` benchmark, in place of Cargo")
    add("--limit", type=float, help="seconds after which unfinished peers are stopped")
    add("--rounds", type=int, default=1, help="each library's best of so many counts")
    mode = parser.add_mutually_exclusive_group().add_argument
    mode(
        "--retime",
        action="store_true",
        help="time only evenkeel, against the peers' times saved in --out",
    )
    mode(
        "--resume",
        action="store_true",
        help="add rounds, of every library alike, to the run saved in --out",
    )
    mode(
        "--sweep",
        nargs="+",
        metavar="NAME=VALUE,...",
        help="time only evenkeel, with each of these GPU launch parameters or variables",
    )
    return parser.parse_args()


def hardware(device: str) -> str:
    if device == "cuda":
        if not shutil.which("nvidia-smi"):
            return "a GPU that has no nvidia-smi"
        query = ["nvidia-smi", "--id=0", "--query-gpu=name", "--format=csv,noheader"]
        return subprocess.check_output(query, text=True).strip()
    model = platform.processor()
    if sys.platform == "linux":
        model = re.findall(
            r"Model name: *(.*)", subprocess.getoutput("LC_ALL=C lscpu")
        )[0]
    return f"{model}, {peers.THREADS} threads"


def best(a: Mapping[str, float], b: Mapping[str, float]) -> dict[str, float]:
    return {**a, **{name: min(each, a.get(name, each)) for name, each in b.items()}}


def load(saved: Path) -> Run:
    record = json.loads(saved.read_text())
    timings = {peer: Timings(**each) for peer, each in record["peers"].items()}
    return [Case(**case) for case in record["cases"]], record["evenkeel"], timings


def measure(
    evenkeel: Evenkeel, names: list[str], options: argparse.Namespace, earlier: Run
) -> Run:
    known, ours, timings = earlier
    start = time.monotonic()

    def begin(step: str, share: float = 1) -> float | None:
        """Reports a step, and gives it a share of the seconds that are left."""
        elapsed = time.monotonic() - start
        print(f"{elapsed:4.0f} s  {step}", file=sys.stderr)
        return None if options.limit is None else (options.limit - elapsed) * share

    device = evenkeel.device
    chosen = [peer for peer in peers.PEERS[device] if re.fullmatch(options.peer, peer)]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        begin("inputs")
        evenkeel.export(names, folder)
        cases = load_cases(folder)
        # Writing the inputs back to disk would take a core from whoever is timed then.
        if device == "cpu":
            os.sync()
        for turn in range(options.rounds):
            begin("evenkeel")
            ours = best(ours, evenkeel.time(names))
            if options.limit is not None:
                # These survive a run that is cut short, or whose peers are missing.
                print(report.alone(cases, ours), end="\n\n", flush=True)
            for peer in ["copy", *chosen]:
                if peer == "torch.compile" and turn == 0:
                    peers.fill_torch_cache(folder, device, begin("compiling", 0.6))
                latest = peers.run(peer, cases, folder, device, begin(peer))
                before = timings.get(peer, latest)
                timings[peer] = replace(
                    latest,
                    seconds=best(before.seconds, latest.seconds),
                    faults={**before.faults, **latest.faults},
                )
    begin("done")
    return list({case.name: case for case in known + cases}.values()), ours, timings


def main() -> None:
    options = parse_options()
    os.environ.update(dict.fromkeys(peers.THREAD_SETTINGS, str(peers.THREADS)))
    os.environ["CUPY_ACCELERATORS"] = "cub"
    device = options.device
    evenkeel = Evenkeel((options.binary or build_workloads()).resolve(), device)
    names = evenkeel.cases(options.workload, options.size)
    if options.sweep:
        for table in sweep(evenkeel, names, options.sweep):
            print(table, end="\n\n", flush=True)
        return

    saved = options.out / f"{device}.json"
    title = f"evenkeel on {hardware(device)}"
    if options.retime:
        cases, _, timings = load(saved)
        rows = report.make_rows(cases, evenkeel.time(names), timings)
        warning = "**For tuning only: the peers' times are from an earlier run.**"
        print(report.render(f"## {title}\n\n{warning}", rows, timings))
        return

    earlier: Run = load(saved) if options.resume else ([], {}, {})
    cases, ours, timings = measure(evenkeel, names, options, earlier)
    record = {
        "cases": [asdict(case) for case in cases],
        "evenkeel": ours,
        "peers": {peer: asdict(each) for peer, each in timings.items()},
    }
    options.out.mkdir(parents=True, exist_ok=True)
    saved.write_text(json.dumps(record))
    rows = report.make_rows(cases, ours, timings)
    if not rows:
        sys.exit("\n".join(["no peer gave a result", *report.faults(timings)]))
    markdown = report.render(f"## {title}", rows, timings)
    saved.with_suffix(".md").write_text(markdown)
    saved.with_suffix(".svg").write_text(chart.draw(title, rows))
    print(markdown)
    if report.faults(timings):
        sys.exit("some peers failed or disagreed: see the end of the report")


main()
