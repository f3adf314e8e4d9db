"""The workloads in PyTorch, eager and compiled, and the copy that sets the bandwidth."""

import torch
from cases import Case, Function, Peer, Variants
from torch import Tensor
from torch._inductor.cpu_vec_isa import pick_vec_isa


def safe_div(a: Tensor, b: Tensor) -> Tensor:
    return (a / b).masked_fill_(b == 0, 0.0)


def leaf_probabilities(
    words: Tensor, left: Tensor, right: Tensor, dp: Tensor
) -> Tensor:
    p, column = dp.sigmoid(), words[:, None]
    to_left = torch.where(column == left, p, 0.0)
    return to_left.add_(torch.where(column == right, 1 - p, 0.0)).sum(1)


def workloads(case: Case) -> Variants:
    """`torch.compile` is given the first variant of each."""
    shape = tuple(case.shape)
    scatter: list[Function] = [
        lambda i, values: values.new_zeros(shape).scatter_add_(0, i, values),
        lambda i, values: values.new_zeros(shape).index_add_(0, i, values),
        lambda i, values: torch.bincount(i, values, shape[0]),
    ]
    return {
        "safe_div": [lambda a, b: torch.where(b == 0, 0.0, a / b), safe_div],
        "sigmoid": [lambda a: a.sigmoid()],
        "sum": [lambda a: a.sum()],
        "row_sum": [lambda a: a.sum(1)],
        "column_sum": [lambda a: a.sum(0)],
        "skinny_sum": [lambda a: a.sum(0)],
        "column_equals_row": [lambda a, b: a[:, None] == b],
        "tracker_where": [lambda mask, a, b: torch.where(mask, a[:, None] == b, -1.0)],
        "pairwise": [lambda p, d: p[:, None] - d],
        "add_transposed": [lambda a, b: a + b.T],
        "chain": [lambda a, b: safe_div(a, b).sigmoid_().mean()],
        "leaf_probabilities": [leaf_probabilities],
        "softmax": [lambda a: a.softmax(1)],
        "variance": [lambda a: a.var(correction=0)],
        "nanmean": [lambda a: a.nanmean()],
        "count_mask": [lambda mask: mask.sum(), torch.count_nonzero],
        "scatter_uniform": scatter,
        "scatter_skewed": scatter,
        "f16_map": [lambda a, b: torch.addcmul(a, a, b)],
    }


def peer(name: str, device: str) -> Peer:
    torch.set_grad_enabled(False)
    if (name, device) == ("torch.compile", "cpu") and not pick_vec_isa():
        raise SystemExit(
            "torch.compile would fall back to scalar code, and lose unfairly. With "
            "conda-forge's PyTorch, set LD_PRELOAD=$CONDA_PREFIX/lib/libsleef.so."
        )

    def variants(case: Case) -> list[Function]:
        if name == "copy":
            # Two rows of one array would leave the second misaligned at odd sizes.
            source = torch.ones(case.elements, device=device)
            target = torch.ones_like(source)
            # `neg` moves the same bytes, and is sometimes the faster of the two.
            return [
                lambda *_: target.copy_(source),
                lambda *_: torch.neg(source, out=target),
            ]
        eager = workloads(case)[case.workload]
        if name == "torch":
            return list(eager)
        # Forgetting the other sizes keeps their guards out of this one's time.
        torch.compiler.reset()
        return [torch.compile(eager[0], dynamic=False, fullgraph=True)]

    return Peer(
        torch.__version__,
        variants,
        upload=lambda array: torch.from_numpy(array).to(device, copy=True),
        download=lambda result: result.cpu().numpy(),
        wait=lambda result: torch.get_device_module(device).synchronize(),
    )
