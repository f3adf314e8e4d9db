"""The workloads in CuPy: NumPy's versions and custom kernels. Also its CUB sums."""

import cupy as cp
import with_numpy
from cases import Case, Function, Peer, Variants

# The reductions that CuPy hands to CUB's DeviceReduce and DeviceSegmentedReduce.
CUB: Variants = {"sum": [lambda a: a.sum()], "row_sum": [lambda a: a.sum(1)]}


def map_kernel(inputs: str, body: str, output: str = "float32") -> Function:
    kernel: Function = cp.ElementwiseKernel(inputs, f"{output} z", f"z = {body}", "map")
    return kernel


def sum_kernel(inputs: str, term: str) -> Function:
    kernel: Function = cp.ReductionKernel(
        inputs, "float32 z", term, "a + b", "z = a", "0", "total"
    )
    return kernel


def fused() -> Variants:
    pair, quotient = "float32 x, float32 y", "(y == 0 ? 0.f : x / y)"
    sigmoid = map_kernel("float32 x", "1 / (1 + expf(-x))")
    tracker = map_kernel("bool m, int32 x, int32 y", "m ? float(x == y) : -1.f")
    leaves = sum_kernel(
        "int32 word, int32 left, int32 right, float32 p",
        "(word == left ? p : 0.f) + (word == right ? 1 - p : 0.f)",
    )
    squashed = map_kernel(pair, f"1 / (1 + expf(-{quotient}))")
    return {
        "safe_div": [map_kernel(pair, quotient)],
        "sigmoid": [sigmoid],
        "tracker_where": [lambda mask, a, b: tracker(mask, a[:, None], b)],
        "chain": [lambda a, b: squashed(a, b).mean()],
        "leaf_probabilities": [
            lambda words, left, right, dp: leaves(
                words[:, None], left, right, sigmoid(dp), axis=1
            )
        ],
        "f16_map": [map_kernel("float16 x, float16 y", "x * y + x", "float16")],
    }


def peer(name: str, device: str) -> Peer:
    kernels = fused()

    def variants(case: Case) -> list[Function]:
        if name == "cub":
            return list(CUB.get(case.workload, []))
        plain = with_numpy.workloads(cp, case)[case.workload]
        return [*plain, *kernels.get(case.workload, [])]

    return Peer(
        cp.__version__,
        variants,
        upload=cp.asarray,
        download=cp.asnumpy,
        wait=lambda result: cp.cuda.runtime.deviceSynchronize(),
    )
