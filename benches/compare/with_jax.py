"""The workloads in JAX, each under `jit`."""

import jax
import jax.numpy as jnp
import numpy as np
from cases import Case, Function, Peer
from jax import Array


def safe_div(a: Array, b: Array) -> Array:
    return jnp.where(b == 0, 0.0, a / b)


def leaf_probabilities(words: Array, left: Array, right: Array, dp: Array) -> Array:
    p, column = jax.nn.sigmoid(dp), words[:, None]
    to_left = jnp.where(column == left, p, 0.0)
    return (to_left + jnp.where(column == right, 1 - p, 0.0)).sum(1)


def workloads(case: Case) -> dict[str, Function]:
    def scatter(indices: Array, values: Array) -> Array:
        return jnp.zeros(case.shape).at[indices].add(values)

    return {
        "safe_div": safe_div,
        "sigmoid": jax.nn.sigmoid,
        "sum": lambda a: a.sum(),
        "row_sum": lambda a: a.sum(1),
        "column_sum": lambda a: a.sum(0),
        "skinny_sum": lambda a: a.sum(0),
        "column_equals_row": lambda a, b: a[:, None] == b,
        "tracker_where": lambda mask, a, b: jnp.where(mask, a[:, None] == b, -1.0),
        "pairwise": lambda p, d: p[:, None] - d,
        "add_transposed": lambda a, b: a + b.T,
        "chain": lambda a, b: jax.nn.sigmoid(safe_div(a, b)).mean(),
        "leaf_probabilities": leaf_probabilities,
        "softmax": lambda a: jax.nn.softmax(a, 1),
        "variance": lambda a: a.var(),
        "nanmean": jnp.nanmean,
        "count_mask": lambda mask: mask.sum(),
        "scatter_uniform": scatter,
        "scatter_skewed": scatter,
        "f16_map": lambda a, b: a * b + a,
    }


def peer(name: str, device: str) -> Peer:
    jax.config.update("jax_platforms", device)
    # On the CPU a call then returns when it is done, as in every other library here.
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    return Peer(
        jax.__version__,
        lambda case: [jax.jit(workloads(case)[case.workload])],
        upload=jnp.array,
        download=np.asarray,
        wait=lambda result: result.block_until_ready(),
    )
