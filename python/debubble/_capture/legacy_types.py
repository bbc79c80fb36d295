"""`torch.cuda.FloatTensor` and the like, which older code uses to make tensors and to tell where they are."""

from typing import Any

import torch
from torch import Tensor

from .patching import replace, wrap
from .tensors import default_device, is_gpu, mark

NAMES = [f"{kind}Tensor" for kind in "Float Double Half BFloat16 Long Int Short Char Byte Bool".split()]


class LegacyType(type):
    """Stands for the type of one device, and makes its tensors with the CPU's."""

    original: Any
    dtype: torch.dtype
    is_cuda: bool

    def __call__(cls, *args: Any, device: Any = None) -> Tensor:
        return mark(cls.original(*args), True).to("cuda" if cls.is_cuda else "cpu")

    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, cls.original) and is_gpu(instance) == cls.is_cuda


def install() -> None:
    types = {}
    for name in NAMES:
        original = getattr(torch, name)
        for module in (torch, torch.cuda):
            fields = {"original": original, "dtype": original.dtype, "is_cuda": module is torch.cuda}
            types[f"{module.__name__}.{name}"] = made = LegacyType(name, (), fields)
            replace(module, **{name: made})

    def of_type(original: Any, tensor: Tensor, dtype: Any = None, *args: Any, **kwargs: Any) -> Any:
        if dtype is None:
            name = original(tensor)  # A torch function mode has already come through here.
            return name.replace("torch.", "torch.cuda.") if is_gpu(tensor) and "cuda" not in name else name
        if isinstance(wanted := types.get(dtype, dtype), LegacyType):
            return tensor.to("cuda" if wanted.is_cuda else "cpu", wanted.dtype, *args, **kwargs)
        return original(tensor, dtype, *args, **kwargs)

    def set_default(wanted: Any) -> None:
        wanted = types.get(wanted, wanted)
        torch.set_default_dtype(wanted.dtype)
        torch.set_default_device("cuda" if wanted.is_cuda else None)

    def initialize(tensor: Tensor, *args: Any, **_: Any) -> None:
        if type(tensor) is Tensor and not any(map(torch.is_tensor, args)):
            mark(tensor, default_device().type == "cpu")

    wrap(Tensor, "type", of_type)
    replace(Tensor, __init__=initialize)
    replace(torch, set_default_tensor_type=set_default)
