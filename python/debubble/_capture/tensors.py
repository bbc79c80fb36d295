"""CPU tensors that pass for CUDA tensors.

Python code, PyTorch's own included, sees `cuda` as a tensor's device, so that DDP, FSDP and DTensor take their GPU
paths. C++ sees the CPU. A tensor counts as on the GPU unless its storage is marked as the host's: the mark is put where
Python makes a tensor without asking for `cuda`, and is passed on to what is computed from host tensors alone.
"""

import contextlib
import ctypes
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils import _device

from .patching import replace, wrap
from .recorder import Recorder

# A call that has this very object as its device has been translated. A torch function mode repeats it through `Tensor`.
CPU = torch.device("cpu")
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

real_device = torch._C.TensorBase.device.__get__  # type: ignore[attr-defined]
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


def storage_of(tensor: Tensor) -> torch.UntypedStorage | None:
    with torch._C.DisableTorchFunction():
        while hasattr(tensor, "__tensor_flatten__"):  # A DTensor, for one, wraps the tensor that has the data.
            tensor = getattr(tensor, tensor.__tensor_flatten__()[0][0])
        has_storage = torch._C._has_storage(tensor) and not torch._C._functorch.is_functorch_wrapped_tensor(tensor)
        return tensor.untyped_storage() if has_storage and real_device(tensor) == CPU else None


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
        return mark(result, True) if inputs and all(map(is_host, inputs)) else result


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

    def device(self, tensor: Tensor) -> torch.device:
        with torch._C.DisableTorchFunction():
            return torch.device("cuda", self.current_device()) if is_gpu(tensor) else real_device(tensor)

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
