"""CPU kernels for operators that only CUDA has, and that distributed code needs: SyncBatchNorm's, and flash attention."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor

from .patching import wrap

aten = torch.ops.aten
KERNELS: list[Callable[..., Any]] = []


def install() -> torch.library.Library:
    """The kernels last as long as the result is kept."""
    library = torch.library.Library("aten", "IMPL")
    for function in KERNELS:
        library.impl(function.__name__, function, "CPU")
    wrap(torch.nn.functional, "scaled_dot_product_attention", attention)
    return library


def attention(original: Any, query: Tensor, key: Tensor, value: Tensor, *args: Any, **options: Any) -> Tensor:
    """DTensor can shard only CUDA's attention, as context parallelism needs."""
    if not isinstance(query, DTensor) or args or options.get("attn_mask") is not None:
        return original(query, key, value, *args, **options)
    options = {name: each for name, each in options.items() if name not in ("attn_mask", "enable_gqa")}
    return aten._scaled_dot_product_flash_attention(query, key, value, **options)[0]


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    KERNELS.append(function)
    return function


@kernel
def _scaled_dot_product_flash_attention(
    query: Tensor, key: Tensor, value: Tensor, _dropout: float = 0, is_causal: bool = False, *_: Any, **options: Any
) -> tuple[Any, ...]:
    output, logsumexp = aten._scaled_dot_product_flash_attention_for_cpu(query, key, value, 0, is_causal, **options)
    random_state = query.new_zeros(2, dtype=torch.uint64)
    return output, logsumexp, None, None, query.size(2), key.size(2), random_state, random_state[0], query.new_empty(0)


@kernel
def _scaled_dot_product_flash_attention_backward(*args: Any, **options: Any) -> tuple[Tensor, ...]:
    tensors, is_causal = args[:6], args[11]
    return aten._scaled_dot_product_flash_attention_for_cpu_backward(*tensors, 0, is_causal, **options)


def by_channel(tensor: Tensor) -> Tensor:
    """The channels last, so that a value for each broadcasts."""
    return tensor.float().movedim(1, -1)


def channel_sums(tensor: Tensor) -> Tensor:
    return tensor.flatten(0, -2).sum(0)


@kernel
def batch_norm_stats(tensor: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    variance, mean = torch.var_mean(by_channel(tensor).flatten(0, -2), 0, correction=0)
    return mean, (variance + eps).rsqrt()


@kernel
def batch_norm_gather_stats_with_counts(
    _tensor: Tensor,
    means: Tensor,
    invstds: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    momentum: float,
    eps: float,
    counts: Tensor,
) -> tuple[Tensor, Tensor]:
    shares = counts.float() / (total := counts.float().sum())
    mean = (shares[:, None] * means).sum(0)
    variance = (shares[:, None] * (invstds**-2 - eps + (means - mean) ** 2)).sum(0)
    for running, value in (running_mean, mean), (running_var, variance * total / (total - 1)):
        if running is not None:
            running.data.lerp_(value.to(running.dtype), momentum)
    return mean, (variance + eps).rsqrt()


@kernel
def batch_norm_elemt(
    tensor: Tensor, weight: Tensor | None, bias: Tensor | None, mean: Tensor, invstd: Tensor, _eps: float
) -> Tensor:
    output = (by_channel(tensor) - mean) * invstd * (1 if weight is None else weight) + (0 if bias is None else bias)
    return output.movedim(-1, 1).to(tensor.dtype)


@kernel
def batch_norm_backward_reduce(
    gradient: Tensor, tensor: Tensor, mean: Tensor, invstd: Tensor, *_: Any
) -> tuple[Tensor, ...]:
    plain, centred = (
        channel_sums(by_channel(gradient)),
        channel_sums(by_channel(gradient) * (by_channel(tensor) - mean)),
    )
    return plain, centred, centred * invstd, plain.clone()


@kernel
def batch_norm_backward_elemt(
    gradient: Tensor,
    tensor: Tensor,
    mean: Tensor,
    invstd: Tensor,
    weight: Tensor | None,
    plain: Tensor,
    centred: Tensor,
    counts: Tensor,
) -> Tensor:
    through_statistics = (plain + (by_channel(tensor) - mean) * invstd**2 * centred) / counts.sum()
    result = (by_channel(gradient) - through_statistics) * invstd * (1 if weight is None else weight)
    return result.movedim(-1, 1).to(tensor.dtype)
