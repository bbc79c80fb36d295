"""A latency table of the user's own modules."""

import functools
import itertools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

from .._results import Table
from .._values import input_error
from ._passes import Passes
from ._state import clear_gradients, selected, size_of, untouched


def profile(
    stages: Sequence[nn.Module],
    example_input: Any,
    loss_fn: Callable[..., Tensor] | None = None,
    *,
    target: Any = None,
    device: torch.device | str | None = None,
    repeats: int = 10,
) -> Table:
    """Times a model's stages one by one, with no process group, and gives a table for `costs=`.

    Each stage gets F, B, I and W as PyTorch's runtime splits them, the memory that it keeps after F and after I, and the
    size of its output. Weights, gradients, buffers and random state are left as they were.

    Args:
        stages: The modules, from the input on. Each takes the outputs of the one before.
        example_input: One microbatch for the first stage: a tensor, or a tuple of arguments.
        loss_fn: Called as `loss_fn(output, target)`, and timed with the last stage.
        target: One microbatch's target. Defaults to zeros shaped like the output.
        device: Where to time them. A stage that is elsewhere visits it alone, so the model need not fit at once.
            Defaults to where each stage is.
        repeats: The timed runs of each pass. The table has their median.
    """
    modules = [getattr(stage, "submod", stage) for stage in stages]
    if not modules or not all(isinstance(module, nn.Module) for module in modules):
        raise input_error("stages", "give a list of modules, one for each stage")
    if repeats < 1:
        raise input_error("repeats", "it must be at least 1")
    inputs = tuple(example_input) if isinstance(example_input, (tuple, list)) else (example_input,)
    entries = []
    for index, module in enumerate(modules):
        home = device_of(module, inputs)
        place = home if device is None else torch.device(device)
        try:
            with untouched([module], place) as parameters, selected(place):
                try:
                    inputs, own_target = tree_map_only(
                        Tensor, functools.partial(Tensor.to, device=place), (inputs, target)
                    )
                    passes = Passes(module.to(place), place, index == 0, inputs)
                    with torch.no_grad():
                        inputs = passes.forward(passes.args)
                    if index == len(modules) - 1 and loss_fn:
                        passes.loss = with_target(loss_fn, own_target, inputs)
                    entries.append({"costs": measure(passes, index, repeats), "message_bytes": size_of(inputs)})
                finally:
                    clear_gradients(parameters)
                    module.to(home)
        except torch.OutOfMemoryError:
            raise
        except (RuntimeError, TypeError) as error:
            raise ValueError(f"stage {index} cannot run on its input: {error}") from error
    del entries[-1]["message_bytes"]
    return table("debubble.torch.profile", place, entries)


def measure(passes: Passes, index: int, repeats: int) -> dict[str, Any]:
    passes.forward(passes.fresh_inputs())  # A fault of the forward is no fault of the split.
    if reason := passes.why_not_split():
        warnings.warn(f"PyTorch cannot split stage {index}'s backward, so its I is the whole: {reason}", stacklevel=3)
    return passes.measure(repeats, split=not reason)


def with_target(loss_fn: Callable[..., Tensor], target: Any, outputs: tuple[Any, ...]) -> Callable[[Any], Tensor]:
    target = torch.zeros_like(outputs[0]) if target is None else target
    return lambda output: loss_fn(output, target)


def device_of(module: nn.Module, inputs: Any) -> torch.device:
    tensors = itertools.chain(module.parameters(), module.buffers(), tree_leaves(inputs))
    return next((tensor.device for tensor in tensors if isinstance(tensor, Tensor)), torch.device("cpu"))


def table(tool: str, device: torch.device, stages: list[dict[str, Any]]) -> Table:
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU"
    source = {"tool": tool, "gpu": name, "details": {"torch": str(torch.__version__)}}
    return Table({"format": "debubble-table", "version": 1, "source": source, "stages": stages})
