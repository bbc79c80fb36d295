"""Time and memory, on a GPU or on the CPU."""

import contextlib
import statistics
import time
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


class Stopwatch:
    """Times named passes. On a GPU it uses events, so that the host runs ahead as it does in training."""

    def __init__(self, device: torch.device) -> None:
        self.on_gpu = device.type == "cuda"
        self.laps: dict[str, list[tuple[Any, Any]]] = defaultdict(list)

    def now(self) -> Any:
        if self.on_gpu:
            return torch.cuda.current_stream().record_event(torch.cuda.Event(enable_timing=True))
        return time.perf_counter_ns()

    @contextlib.contextmanager
    def lap(self, name: str) -> Iterator[None]:
        start = self.now()
        yield
        self.laps[name].append((start, self.now()))

    def times(self) -> dict[str, dict[str, int]]:
        """Each pass as a table has it. The median stands for the mean, so that one slow lap does not count."""
        if self.on_gpu:
            torch.cuda.synchronize()
        times = {}
        for name, laps in self.laps.items():
            each = [start.elapsed_time(end) * 1e6 if self.on_gpu else end - start for start, end in laps]
            times[name] = {"mean_ns": round(statistics.median(each)), "spread_ns": round(statistics.pstdev(each))}
        return times


class LiveStorages(TorchDispatchMode):
    """The CPU's allocator keeps no count, so this follows the storages that ops make."""

    def __init__(self) -> None:
        super().__init__()
        self.storages: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        self.storages.update(storages_of(result) - storages_of((args, kwargs)))
        return result


def storages_of(values: Any) -> set[torch.UntypedStorage]:
    tensors = (getattr(leaf, "_local_tensor", leaf) for leaf in tree_leaves(values) if isinstance(leaf, torch.Tensor))
    return {tensor.untyped_storage() for tensor in tensors if tensor.layout == torch.strided}


@contextlib.contextmanager
def memory_meter(device: torch.device) -> Iterator[Callable[[], int]]:
    """Gives a function for the bytes that have been taken since, and are still held."""
    if device.type == "cuda":
        start = torch.cuda.memory_allocated(device)
        yield lambda: max(torch.cuda.memory_allocated(device) - start, 0)
    else:
        with LiveStorages() as live:
            yield lambda: sum(storage.nbytes() for storage in live.storages)
