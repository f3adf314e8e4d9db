"""Assembles PTX for an H100 and reads the machine code."""

import re
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

# An address, an optional predicate, the opcode with its modifiers, and the operands.
INSTRUCTION = re.compile(r"/\*[0-9a-f]{4,}\*/\s+(?:@\S+ +)?([A-Z][\w.]*)(.*?);")


@dataclass(frozen=True)
class Kernel:
    name: str
    instructions: int
    registers: int
    stack_bytes: int
    spill_bytes: int
    load_bits: int
    store_bits: int
    bytes_in_flight: int


def bits(opcode: str) -> int:
    width = re.search(r"\.[US]?(8|16|64|128)\b", opcode)
    return int(width[1]) if width else 32


def bytes_in_flight(code: Sequence[tuple[str, str]]) -> int:
    """The most that a thread has asked of global memory and not yet used, in listing order."""
    pending: list[tuple[range, int]] = []
    most = 0
    for opcode, operands in code:
        registers = [int(number) for number in re.findall(r"\bR(\d+)", operands)]
        used = [i for i, (held, _) in enumerate(pending) if set(held) & set(registers)]
        # Loads return in order, so using one has waited for all those before it.
        del pending[: used[-1] + 1 if used else 0]
        if opcode in ("BRA", "EXIT"):
            pending.clear()
        elif opcode.startswith("LDG.") and registers:
            size = bits(opcode) // 8
            pending.append(
                (range(registers[0], registers[0] + max(size // 4, 1)), size)
            )
            most = max(most, sum(size for _, size in pending))
    return most


def assemble(ptx: Path) -> Iterator[Kernel]:
    """Leaves the listing beside the PTX."""
    cubin = ptx.with_suffix(".cubin")
    command = ["ptxas", "-arch=sm_90", "-v", str(ptx), "-o", str(cubin)]
    log = subprocess.check_output(command, stderr=subprocess.STDOUT, text=True)
    listing = subprocess.check_output(["nvdisasm", "--print-code", cubin], text=True)
    ptx.with_suffix(".sass").write_text(listing)
    for name, section in re.findall(
        r"^\.text\.(\S+):$(.*?)(?=^\.text\.|\Z)", listing, re.MULTILINE | re.DOTALL
    ):
        code = [each for each in INSTRUCTION.findall(section) if each[0] != "NOP"]
        usage = rf"properties for {name}\s+(\d+) bytes stack frame, (\d+) bytes spill.*?Used (\d+)"
        stack, spills, registers = map(int, re.findall(usage, log, re.DOTALL)[0])
        load, store = (
            max(
                (bits(opcode) for opcode, _ in code if opcode.startswith(kind)),
                default=0,
            )
            for kind in ("LDG.", "STG.")
        )
        yield Kernel(
            name,
            len(code),
            registers,
            stack,
            spills,
            load,
            store,
            bytes_in_flight(code),
        )
