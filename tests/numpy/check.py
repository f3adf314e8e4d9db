"""Compares every operation of evenkeel, on every type, with NumPy.

Needs NumPy 2.1, ml_dtypes, and a `longdouble` wider than `float64` (Linux has one).
"""

import argparse
import json
import re
import subprocess
import sys
import warnings
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from calls import Call, calls
from expected import OPERATIONS, rounded, ulp, wide
from samples import NAMES, TYPES, Array, is_float

MAX_ULP = 4
# IEEE 754 leaves the sign of a zero from these open.
ANY_ZERO = re.compile(r"(nan)?(min|max)(imum|_or)?|clip")


def encode(argument: Any) -> Any:
    if not isinstance(argument, np.ndarray):
        return argument
    name = NAMES[argument.dtype]
    return {"type": name, "shape": argument.shape, "bytes": list(argument.tobytes())}


def decode(answer: dict[str, Any]) -> Array:
    return np.frombuffer(bytes(answer["bytes"]), TYPES[answer["type"]]).reshape(
        answer["shape"]
    )


def ask_numpy(call: Call) -> Array | None:
    """None if NumPy refuses."""
    options = {} if call.keep is None else {"keepdims": call.keep}
    try:
        return np.asarray(OPERATIONS[call.operation](*call.arguments, **options))
    except (ValueError, IndexError):
        return None


def error_scale(call: Call, exact: Array) -> Any:
    """What an inexact result's ulps are counted on: itself, or the terms that may cancel."""
    magnitudes = [
        abs(wide(x)) if isinstance(x, np.ndarray) else x for x in call.arguments
    ]
    match call.operation:
        case "sum" | "mean" | "nansum" | "nanmean":
            return OPERATIONS[call.operation](*magnitudes, keepdims=call.keep)
        case "scatter_add":
            target, axis, _, values = magnitudes
            return OPERATIONS[call.operation](target, axis, call.arguments[2], values)
        case "logaddexp" | "logsumexp" | "log_softmax":
            return np.maximum(abs(exact), 1)
        case "softmax":
            # Rounding `x - max` moves the result by this much, in any library.
            return exact * np.maximum(-np.log(exact), 1)
    return exact


def mismatches(call: Call, ours: Array, theirs: Array) -> Array:
    if not is_float(theirs.dtype):
        return np.asarray(ours != theirs)
    got, exact = wide(ours), theirs if theirs.dtype == np.longdouble else wide(theirs)
    same = (got == wide(rounded(exact, ours.dtype))) | (np.isnan(got) & np.isnan(exact))
    if theirs.dtype == np.longdouble:
        scale = np.nan_to_num(error_scale(call, exact), posinf=0)
        same |= abs(got - exact) <= MAX_ULP * ulp(scale, ours.dtype)
    elif not ANY_ZERO.fullmatch(call.operation):
        same &= np.isnan(exact) | (np.signbit(got) == np.signbit(exact))
    return np.asarray(~same)


def difference(call: Call, answer: dict[str, Any]) -> str | None:
    theirs = ask_numpy(call)
    if theirs is None:
        return (
            None if "error" in answer else "NumPy refuses this, and evenkeel does not"
        )
    if "error" in answer:
        return f"NumPy accepts this, and evenkeel says: {answer['error']}"
    ours, dtype = decode(answer), theirs.dtype
    if dtype == np.longdouble:
        operand = call.arguments[0].dtype
        dtype = operand if is_float(operand) else TYPES["f64"]
    if (ours.dtype, ours.shape) != (dtype, theirs.shape):
        return f"got {ours.dtype} {ours.shape}, expected {dtype} {theirs.shape}"
    wrong = np.argwhere(mismatches(call, ours, theirs))
    if len(wrong) == 0:
        return None
    first = tuple(wrong[0].tolist())
    place = f"{first}{operands_at(call, first, ours.shape)}"
    return f"{len(wrong)} differ: at {place} got {ours[first]!s}, expected {theirs[first]!s}"


def operands_at(call: Call, index: tuple[int, ...], shape: tuple[int, ...]) -> str:
    """The values behind one result of an element-wise call or of a short row."""
    a = call.arguments[0]
    arrays = [x for x in call.arguments if isinstance(x, np.ndarray)]
    if (
        a.ndim == 2
        and a.shape[1] == 3
        and len(arrays) == 1
        and shape[:1] == a.shape[:1]
    ):
        return f" from {a[index[0]].tolist()}"
    try:
        return f" from {[np.broadcast_to(x, shape)[index].item() for x in arrays]}"
    except ValueError:
        return ""


def describe(call: Call) -> str:
    arguments = [
        f"{NAMES[x.dtype]}{list(x.shape)}" if isinstance(x, np.ndarray) else str(x)
        for x in call.arguments
    ]
    return f"{call.operation}({', '.join(arguments)})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--operation", default=".*", help="a regular expression")
    parser.add_argument("--type", choices=TYPES, nargs="+", default=TYPES)
    options = parser.parse_args()
    if np.finfo(np.longdouble).nmant < 63:
        sys.exit(
            "this platform's longdouble is too narrow to judge f64 and i64 results"
        )
    warnings.simplefilter("ignore", RuntimeWarning)

    command = ["cargo", "run", "--release", "--example=numpy_runner"]
    compared: Counter[str] = Counter()
    failures = 0
    with subprocess.Popen(
        command,
        cwd=Path(__file__).parent,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as runner:
        assert runner.stdin and runner.stdout
        device = json.loads(runner.stdout.readline())["device"]
        for call in (call for name in options.type for call in calls(name)):
            if not re.fullmatch(options.operation, call.operation):
                continue
            request = vars(call) | {"arguments": [encode(x) for x in call.arguments]}
            print(json.dumps(request), file=runner.stdin, flush=True)
            if not (line := runner.stdout.readline()):
                sys.exit(f"the runner stopped at {describe(call)}")
            compared[call.operation] += 1
            if found := difference(call, json.loads(line)):
                failures += 1
                print(f"{describe(call)}: {found}")
    print(
        f"{compared.total()} calls of {len(compared)} operations on {device} "
        f"against NumPy {np.__version__}: {failures} differ"
    )
    sys.exit(failures > 0 or not compared)


if __name__ == "__main__":
    main()
