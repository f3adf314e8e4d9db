"""Drives the `workloads` benchmark binary."""

import json
import os
import re
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

BENCHES = Path(__file__).resolve().parent.parent


def build(*arguments: str | Path, rustflags: str = "") -> Path:
    """Runs a Cargo command that builds one benchmark or program, and gives its path."""
    messages = subprocess.check_output(
        ["cargo", *arguments, "--message-format=json-render-diagnostics"],
        cwd=BENCHES,
        env=os.environ | ({"RUSTFLAGS": rustflags} if rustflags else {}),
    )
    built = [json.loads(line).get("executable") for line in messages.splitlines()]
    return Path([path for path in built if path][-1])


def build_workloads() -> Path:
    return build("bench", "--no-run", "--bench=workloads")


@dataclass(frozen=True)
class Evenkeel:
    binary: Path
    device: str

    def _criterion(self, home: str, *arguments: str, **environment: str) -> str:
        """Criterion's advice on standard error is shown only if the run fails."""
        run = subprocess.run(
            [self.binary, "--bench", *arguments],
            env=os.environ | environment | {"CRITERION_HOME": home},
            capture_output=True,
            text=True,
            check=False,
        )
        if run.returncode:
            raise RuntimeError(run.stderr)
        return run.stdout

    def cases(self, workload: str, size: str) -> list[str]:
        """The names `workload/size` whose parts match these regular expressions."""
        with tempfile.TemporaryDirectory() as home:
            listed = self._criterion(home, "--list")
        pattern = rf"^{self.device}/((?:{workload})/(?:{size})): benchmark$"
        names = [match[1] for match in re.finditer(pattern, listed, re.MULTILINE)]
        if not names:
            raise SystemExit(f"no case matches {workload}/{size} on {self.device}")
        return names

    def export(self, names: Sequence[str], folder: Path) -> None:
        """With the driver's disk cache off, so that first calls pay for compiling."""
        subprocess.check_call(
            [self.binary, "export", folder, *(f"{self.device}/{n}" for n in names)],
            env=os.environ | {"CUDA_CACHE_DISABLE": "1"},
        )

    def time(
        self, names: Sequence[str], *options: str, **environment: str
    ) -> Mapping[str, float]:
        """Criterion's median seconds per call."""
        with tempfile.TemporaryDirectory() as home:
            pattern = f"^{self.device}/({'|'.join(names)})$"
            self._criterion(home, pattern, *options, **environment)
            files = {n: Path(home, self.device, n, "new/estimates.json") for n in names}
            return {
                name: json.loads(file.read_text())["median"]["point_estimate"] * 1e-9
                for name, file in files.items()
            }
