"""The workloads in NumPy's API, which CuPy shares. Temporaries are reused in place."""

from typing import Any

import numpy as np
from cases import Case, Peer, Variants


def workloads(xp: Any, case: Case) -> Variants:
    zero, minus_one = np.float32(0), np.float32(-1)

    def safe_div(a: Any, b: Any) -> Any:
        return xp.where(b == 0, zero, a / b)

    def masked_div(a: Any, b: Any) -> Any:
        quotient = a / b
        xp.copyto(quotient, zero, where=b == 0)
        return quotient

    def sigmoid(a: Any, out: Any = None) -> Any:
        result = xp.negative(a, out=out)
        xp.exp(result, out=result)
        result += 1
        return xp.reciprocal(result, out=result)

    def chain(a: Any, b: Any) -> Any:
        quotient = masked_div(a, b)
        return sigmoid(quotient, out=quotient).mean()

    def leaf_probabilities(words: Any, left: Any, right: Any, dp: Any) -> Any:
        p, column = sigmoid(dp), words[:, None]
        return (column == left) @ p + (column == right) @ (1 - p)

    def softmax(a: Any) -> Any:
        result = a - a.max(1, keepdims=True)
        xp.exp(result, out=result)
        result /= result.sum(1, keepdims=True)
        return result

    def add_at(indices: Any, values: Any) -> Any:
        totals = xp.zeros(case.shape, "float32")
        xp.add.at(totals, indices, values)
        return totals

    scatter = [add_at, lambda i, values: xp.bincount(i, values, case.shape[0])]
    column_sum = [lambda a: a.sum(0), lambda a: xp.einsum("ij->j", a)]
    return {
        "safe_div": [safe_div, masked_div],
        "sigmoid": [sigmoid],
        "sum": [lambda a: a.sum()],
        "row_sum": [lambda a: a.sum(1), lambda a: xp.einsum("ij->i", a)],
        "column_sum": column_sum,
        "skinny_sum": column_sum,
        "column_equals_row": [lambda a, b: a[:, None] == b],
        "tracker_where": [
            lambda mask, a, b: xp.where(mask, a[:, None] == b, minus_one)
        ],
        "pairwise": [lambda p, d: p[:, None] - d],
        "add_transposed": [lambda a, b: a + b.T],
        "chain": [chain],
        "leaf_probabilities": [leaf_probabilities],
        "softmax": [softmax],
        "variance": [lambda a: a.var()],
        "nanmean": [xp.nanmean],
        "count_mask": [xp.count_nonzero],
        "scatter_uniform": scatter,
        "scatter_skewed": scatter,
        "f16_map": [lambda a, b: a * b + a],
    }


def peer(name: str, device: str) -> Peer:
    np.seterr(all="ignore")
    return Peer(
        np.__version__,
        lambda case: workloads(np, case)[case.workload],
        upload=np.asarray,
        download=np.asarray,
    )
