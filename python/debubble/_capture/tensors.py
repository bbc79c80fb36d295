"""CPU tensors that pass for CUDA tensors.

Python code, PyTorch's own included, sees `cuda` as a tensor's device, so that DDP, FSDP and DTensor take their GPU
paths. C++ sees the CPU. A tensor counts as on the GPU unless its storage is marked as the host's: the mark is put where
Python makes a tensor without asking for `cuda`, and is passed on to what is computed from host tensors alone.
"""

import contextlib
import ctypes
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils import _device

from .patching import replace, wrap
from .recorder import Recorder
from .storage import CPU, real_device, storage_of

FACTORIES = """arange as_tensor asarray bartlett_window blackman_window empty empty_permuted empty_strided eye full
    hamming_window hann_window kaiser_window linspace logspace normal ones rand randint randn randperm scalar_tensor
    sparse_coo_tensor tensor tril_indices triu_indices zeros empty_like full_like ones_like rand_like randint_like
    randn_like zeros_like""".split()
METHOD_FACTORIES = "new_empty new_empty_strided new_full new_ones new_tensor new_zeros".split()
# These copy values from the host, and so wait for the stream.
COPYING_FACTORIES = {"tensor", "as_tensor", "asarray", "new_tensor"}
READS = "item tolist __bool__ __int__ __float__ __index__ __repr__ __format__".split()
# The host needs the result of these, or its shape.
SYNCING = {"nonzero", "argwhere", "masked_select", "unique", "unique_consecutive", "bincount", "equal", "allclose"}
SHAPE_QUERIES = "size dim numel stride element_size is_contiguous is_complex is_floating_point __len__".split()

_frombuffer = torch.frombuffer


@contextlib.contextmanager
def plain() -> Iterator[None]:
    """For capture's own arithmetic, which neither autograd nor the script's modes may see."""
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch(), torch.no_grad():
        yield


def to_bytes(tensor: Tensor) -> bytes:
    with plain():
        dense = tensor.contiguous()
        return ctypes.string_at(dense.data_ptr(), dense.nbytes)


def from_bytes(data: bytes, like: Tensor) -> Tensor:
    """A tensor shaped as `like`. Data of another size is cut or padded: the checker reports that, and the rank goes on."""
    padded = bytearray(data[: like.nbytes].ljust(like.nbytes, b"\0"))
    return _frombuffer(padded, dtype=like.dtype).view(like.shape) if padded else like


def fill(tensor: Tensor, data: bytes) -> None:
    with plain():
        if tensor.untyped_storage().nbytes():  # FSDP may have freed it, if the data is late.
            tensor.data.copy_(from_bytes(data, tensor))


def is_host(tensor: Tensor) -> bool:
    """Shared memory is how a data loader's process hands over its tensors."""
    storage = storage_of(tensor)
    return storage is not None and (getattr(storage, "is_host", False) or storage.is_shared())


def is_gpu(tensor: Tensor) -> bool:
    with torch._C.DisableTorchFunction():
        return real_device(tensor) == CPU and not is_host(tensor)


def mark(result: Any, on_host: bool) -> Any:
    for tensor in tensors_in([result]):
        if (storage := storage_of(tensor)) is not None:
            storage.is_host = on_host  # type: ignore[attr-defined]
    return result


def tensors_in(values: Any) -> Iterator[Tensor]:
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, (list, tuple)):
            yield from (item for item in value if isinstance(item, Tensor))


def device_type(device: Any) -> str:
    return "cuda" if isinstance(device, int) else torch.device(device).type


class HostTensors(TorchFunctionMode):
    """Passes the host's mark on, and records the ops that make the host wait."""

    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self.recorder = recorder

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, getattr(func, "__name__", "")
        if name == "__get__":
            return func(*args, **kwargs)
        inputs = list(tensors_in([*args, *kwargs.values()]))
        if self.recorder.current.is_busy and waits_for_gpu(name, inputs, args, kwargs):
            self.recorder.sync(name.strip("_"), self.recorder.current)
        result = func(*args, **kwargs)
        # A collective's kernel notes its own tensors.
        if self.recorder.uses.unused and inputs and getattr(func, "__module__", None) != dist.all_reduce.__module__:
            self.note_uses(name, inputs, [*tensors_in([kwargs.get("out")])], result)
        return mark(result, True) if inputs and all(map(is_host, inputs)) else result

    def note_uses(self, name: str, inputs: list[Tensor], written: list[Tensor], result: Any) -> None:
        if name == "__setitem__" or (name.endswith("_") and not name.endswith("__")):
            written = inputs if name.startswith("_foreach") else inputs[:1]
        outputs = list(tensors_in([result]))
        is_view = outputs and all(storage_of(output) is storage_of(inputs[0]) for output in outputs)
        if written or not (is_view or name in SHAPE_QUERIES or name.endswith("_like") or name.startswith("new_")):
            self.recorder.uses.touch(inputs, is_write=False)
            self.recorder.uses.touch(written, is_write=True)


def waits_for_gpu(name: str, inputs: list[Tensor], args: Any, kwargs: Any) -> bool:
    if name == "copy_":
        return is_gpu(inputs[0]) != is_gpu(inputs[-1]) and not (kwargs.get("non_blocking") or any(args[2:]))
    if name == "__getitem__":
        return is_gpu(inputs[0]) and any(index.dtype == torch.bool for index in inputs[1:])
    if name == "repeat_interleave":
        return len(inputs) > 1 and is_gpu(inputs[1]) and kwargs.get("output_size") is None
    return (name in SYNCING or (name == "where" and len(args) == 1)) and any(map(is_gpu, inputs))


class Tensors:
    def __init__(self, recorder: Recorder, current_device: Callable[[], int]) -> None:
        self.recorder, self.current_device = recorder, current_device
        self.is_exporting = False

    def install(self) -> None:
        _device._device_constructors()  # It caches the functions that `with torch.device(...)` looks for.
        for owner, names in ((torch, FACTORIES), (Tensor, METHOD_FACTORIES)):
            for name in names:
                wrap(owner, name, functools.partial(self.create, name))
        for name in ("from_numpy", "frombuffer"):
            wrap(torch, name, lambda original, *args, **kwargs: mark(original(*args, **kwargs), True))
        for name in READS:
            wrap(Tensor, name, functools.partial(self.read, name))
        wrap(Tensor, "to", self.move)
        wrap(torch.export, "export", self.export)
        replace(
            Tensor,
            device=property(self.device),
            is_cuda=property(is_gpu),
            is_cpu=property(is_host),
            get_device=lambda tensor: self.current_device() if is_gpu(tensor) else -1,
            cuda=lambda tensor, device=None, non_blocking=False, **_: tensor.to("cuda", non_blocking=non_blocking),
            cpu=lambda tensor, **_: tensor.to("cpu"),
            type_as=lambda tensor, other: tensor.to(other),
            pin_memory=lambda tensor, *_: tensor,
            is_pinned=lambda tensor, *_: is_host(tensor),
            record_stream=lambda *_: None,
            _make_wrapper_subclass=staticmethod(functools.partial(self.make_wrapper, Tensor._make_wrapper_subclass)),
        )
        HostTensors(self.recorder).__enter__()
        wrap(threading.Thread, "_bootstrap_inner", self.run_thread)

    def run_thread(self, original: Any, thread: threading.Thread) -> None:
        """A mode holds only in the thread that enters it."""
        with HostTensors(self.recorder):
            original(thread)

    def device(self, tensor: Tensor) -> torch.device:
        with torch._C.DisableTorchFunction():
            seems_on_gpu = is_gpu(tensor) and not self.is_exporting
            return torch.device("cuda", self.current_device()) if seems_on_gpu else real_device(tensor)

    def export(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        """Tracing sees the CPU, as a fake CUDA tensor would need the driver."""
        self.is_exporting = True
        try:
            return original(*args, **kwargs)
        finally:
            self.is_exporting = False

    def create(self, name: str, original: Any, *args: Any, **kwargs: Any) -> Any:
        kwargs.pop("pin_memory", None)
        like = args[0] if args and isinstance(args[0], Tensor) and name not in ("arange", "linspace") else None
        device = kwargs.get("device")
        if device is CPU or (device is None and (like is not None or "out" in kwargs)):
            return original(*args, **kwargs)
        kind = device_type(default_device() if device is None else device)
        if kind not in ("cpu", "cuda"):
            return original(*args, **kwargs)
        if name in COPYING_FACTORIES and like is not None and name != "new_tensor":
            args = (like.to(kind), *args[1:])
        elif name in COPYING_FACTORIES and kind == "cuda":
            self.recorder.sync(f"torch.{name}", self.recorder.current)
        return mark(original(*args, **{**kwargs, "device": CPU}), kind == "cpu")

    def read(self, name: str, original: Any, tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
        if self.recorder.current.is_busy and is_gpu(tensor):
            self.recorder.sync(name.strip("_"), self.recorder.current)
        return original(tensor, *args, **kwargs)

    def move(self, original: Any, tensor: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if args and isinstance(args[0], Tensor):
            args = (args[0].device, args[0].dtype, *args[1:])
        is_positional = bool(args) and isinstance(args[0], (str, int, torch.device))
        device = args[0] if is_positional else kwargs.get("device")
        if device is None or device is CPU or (kind := device_type(device)) not in ("cpu", "cuda"):
            return original(tensor, *args, **kwargs)
        args, kwargs = ((CPU, *args[1:]), kwargs) if is_positional else (args, {**kwargs, "device": CPU})
        if torch.nn.parameter.is_lazy(tensor):
            return tensor
        if is_gpu(tensor) == (kind == "cuda"):
            return original(tensor, *args, **kwargs)
        if not (kwargs.get("non_blocking") or True in args[1:3]):
            self.recorder.sync(f"copy to {kind}", self.recorder.current)
        moved = original(tensor, *args, **kwargs)
        return mark(moved.clone() if moved is tensor else moved, kind == "cpu")

    def make_wrapper(self, original: Any, *args: Any, **kwargs: Any) -> Tensor:
        is_cuda = kwargs.get("device") is not None and device_type(kwargs["device"]) == "cuda"
        return original(*args, **({**kwargs, "device": CPU} if is_cuda else kwargs))


def default_device() -> torch.device:
    modes = reversed(torch.overrides._get_current_function_mode_stack())
    return next((mode.device for mode in modes if isinstance(mode, _device.DeviceContext)), CPU)
