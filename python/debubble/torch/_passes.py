"""One stage's F, B, I and W, run alone through the functions that PyTorch's pipeline runtime uses."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributed.pipelining._backward import stage_backward, stage_backward_input, stage_backward_weight
from torch.utils._pytree import tree_leaves, tree_map_only

from ._meters import Stopwatch, memory_meter
from ._state import size_of

WARM_UPS = 1


@dataclass
class Passes:
    """A module with one microbatch's inputs. The last stage has `loss`, which counts as part of its forward."""

    module: nn.Module
    device: torch.device
    is_first: bool
    args: tuple[Any, ...]
    kwargs: dict[str, Any] = field(default_factory=dict)
    loss: Callable[[Any], Tensor] | None = None
    # A live stage, whose own methods keep DDP and FSDP from reducing gradients.
    stage: Any = None

    def fresh_inputs(self) -> tuple[Any, ...]:
        def as_received(tensor: Tensor) -> Tensor:
            return tensor.detach().requires_grad_(not self.is_first and tensor.is_floating_point())

        return tree_map_only(Tensor, as_received, self.args)

    def forward(self, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
        output = (self.stage.forward_maybe_with_nosync if self.stage else self.module)(*inputs, **self.kwargs)
        output = self.loss(output) if self.loss else output
        return tuple(output) if isinstance(output, (tuple, list)) else (output,)

    def backward(self, kind: str, state: dict[str, Any]) -> Any:
        """Runs the `full`, `input` or `weight` backward, and gives what `weight` needs from `input`."""
        if self.stage:
            return self.stage.backward_maybe_with_nosync(kind, state)[1]
        if kind == "weight":
            return stage_backward_weight(self.module.parameters(), state["param_groups"])
        arguments = state["stage_output"], state["output_grads"], state["input_values"]
        if kind == "full":
            return stage_backward(*arguments)
        return stage_backward_input(*arguments, self.module.parameters())[1]

    def run(self, split: bool, watch: Stopwatch, held: Callable[[], int] = lambda: 0) -> dict[str, int]:
        """Runs one microbatch, and gives what `held` reads after F and after I."""
        inputs = self.fresh_inputs()
        with watch.lap("forward"):
            outputs = self.forward(inputs)
        sizes = {"activation_bytes": held()}
        outputs = tuple(output for output in outputs if isinstance(output, Tensor) and output.requires_grad)
        gradients = tuple(torch.full_like(output, 1 / max(output.numel(), 1)) for output in outputs)
        state = {"stage_output": outputs, "output_grads": gradients, "input_values": tree_leaves(inputs)}
        # A stage may bring its own split: then the whole backward is I, and its function is W.
        own_weight_pass = getattr(self.stage, "dw_builder", None)
        if not split:
            with watch.lap("backward"):
                self.backward("full", state)
                if own_weight_pass:
                    own_weight_pass()()
            return sizes
        with watch.lap("backward_input"):
            if own_weight_pass or not self.is_first:  # The first stage leaves all to W.
                state["param_groups"] = self.backward("full" if own_weight_pass else "input", state)
        received = size_of(gradients) + size_of(each.grad for each in state["input_values"] if isinstance(each, Tensor))
        sizes["kept_for_weight_bytes"] = max(held() - received, 0)
        with watch.lap("backward_weight"):
            if own_weight_pass:
                own_weight_pass()()
            else:
                self.backward("full" if self.is_first else "weight", state)
        return sizes

    def why_not_split(self) -> str | None:
        """PyTorch cannot split every backward: not a reentrant checkpoint's, for one."""
        try:
            self.run(True, Stopwatch(self.device))
        except (RuntimeError, AssertionError, KeyError, TypeError, ValueError) as error:
            return f"{type(error).__name__}: {next(iter(str(error).strip().splitlines()), '')}"
        return None

    def measure(self, repeats: int, split: bool) -> dict[str, Any]:
        """The `costs` of a table's stage. A backward that is not split counts as an I that leaves nothing for W."""
        for _ in range(WARM_UPS):
            self.run(False, Stopwatch(self.device))
        with memory_meter(self.device) as held:
            sizes = {"kept_for_weight_bytes": 0} | self.run(split, Stopwatch(self.device), held)
        watch = Stopwatch(self.device)
        for kind in [False, True][: 1 + split] * repeats:
            self.run(kind, watch)
        times = watch.times()
        return {"backward_input": times["backward"], "backward_weight": {"mean_ns": 0}} | times | sizes
