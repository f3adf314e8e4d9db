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
    per_element: float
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


def tile_path(section: str) -> int:
    """The instructions on the shortest way through one turn of a thread's loop, or through a
    kernel with none, that passes its widest loads, stores and atomics. Such a way skips the code for
    partial packs, unusual divisions and overflows, and goes round no inner loop."""
    code: list[str] = []
    labels: dict[str, int] = {}
    for label, text in re.findall(
        r"^(\.L\w+):|/\*[0-9a-f]{4,}\*/\s+(.*?);", section, re.MULTILINE
    ):
        if label:
            labels[label] = len(code)
        else:
            code.append(text)
    jumps = {
        at: labels[jump[1]]
        for at, text in enumerate(code)
        if (jump := re.search(r"BRA.*\((\.L\w+)\)", text))
    }
    needed: set[int] = set()
    for kind in (r"LDG\.", r"STG\.", r"RED", r"ATOMG\.E\.ADD\.F64", "ATOMS"):
        widths = {
            at: bits(found[0])
            for at, text in enumerate(code)
            if (found := re.search(rf"\b{kind}\S*", text))
        }
        needed |= {at for at, width in widths.items() if width == max(widths.values())}
    # A jump back with no condition returns from the code for a diverged warp.
    loops = [
        range(to, at + 1)
        for at, to in jumps.items()
        if to <= at and code[at].startswith("@")
    ]
    whole = range(max(needed) + 1)
    reading = [loop for loop in loops if any("LDG." in code[at] for at in loop)]
    turn = max(reading, key=lambda loop: len(needed.intersection(loop)), default=whole)
    # For each instruction: how many needed ones a way to it has missed, and its length.
    best = {turn.start: (0, 0)}
    for at in turn:
        if at in best:
            missed, length = best[at]
            ends = code[at].startswith(("BRA `", "EXIT"))
            for to in {jumps.get(at, -1), -1 if ends else at + 1}:
                if at < to <= turn.stop:
                    way = (missed + len(needed & set(range(at + 1, to))), length + 1)
                    best[to] = min(best.get(to, way), way)
    return best[max(best)][1]


def assemble(ptx: Path) -> Iterator[Kernel]:
    """Leaves the listing beside the PTX."""
    elements = int(re.findall(r"takes (\d+) elements", ptx.read_text())[0])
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
            tile_path(section) / elements,
            registers,
            stack,
            spills,
            load,
            store,
            bytes_in_flight(code),
        )
