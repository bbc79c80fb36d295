"""Running a user's modules without changing them."""

import contextlib
import random
import sys
from collections.abc import Iterable, Iterator

import torch
from torch import Tensor, nn


@contextlib.contextmanager
def untouched(modules: Iterable[nn.Module], device: torch.device) -> Iterator[list[nn.Parameter]]:
    """Gives the parameters, without gradients. Afterwards it puts back gradients, buffers and every random state."""
    whole = nn.ModuleList(modules)
    gradients = {parameter: parameter.grad for parameter in whole.parameters()}
    buffers = [
        (module, name, buffer, buffer.detach().clone())
        for module in whole.modules()
        for name, buffer in module.named_buffers(recurse=False)
    ]
    generators = [random, *([sys.modules["numpy"].random] if "numpy" in sys.modules else [])]
    states = [each.getstate() if each is random else each.get_state() for each in generators]
    clear_gradients(gradients)
    try:
        with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []), torch.enable_grad():
            yield list(gradients)
    finally:
        for parameter, gradient in gradients.items():
            parameter.grad = gradient
        for module, name, buffer, value in buffers:
            buffer.detach().copy_(value)
            setattr(module, name, buffer)
        for each, state in zip(generators, states, strict=True):
            each.setstate(state) if each is random else each.set_state(state)


def clear_gradients(parameters: Iterable[nn.Parameter]) -> None:
    for parameter in parameters:
        parameter.grad = None


def local(tensor: Tensor) -> Tensor:
    """This rank's shard of a DTensor, or the tensor itself."""
    return getattr(tensor, "_local_tensor", tensor)


def size_of(tensors: Iterable[object]) -> int:
    return sum(local(tensor).nbytes for tensor in tensors if isinstance(tensor, Tensor))


def selected(device: torch.device) -> contextlib.AbstractContextManager[object]:
    return torch.cuda.device(device) if device.type == "cuda" else contextlib.nullcontext()


def synchronize(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)
