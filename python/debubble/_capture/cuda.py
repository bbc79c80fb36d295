"""`torch.cuda` and `torch.accelerator` without a driver. Streams and events record; the rest describes an idle H100."""

import collections
import contextlib
import itertools
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any, ClassVar

import torch

from . import legacy_types, tensors
from .mailbox import Waiter
from .patching import replace, wrap
from .recorder import Mark, Queue, Recorder

MEMORY_BYTES = 80 << 30
PROPERTIES = SimpleNamespace(
    name="NVIDIA H100", major=9, minor=0, total_memory=MEMORY_BYTES, multi_processor_count=132, uuid="0"
)
NO_EFFECT = """init _lazy_init empty_cache ipc_collect reset_peak_memory_stats reset_max_memory_allocated
    reset_accumulated_memory_stats set_per_process_memory_fraction seed seed_all set_rng_state_all""".split()
MEMORY_QUERIES = "memory_allocated max_memory_allocated memory_reserved max_memory_reserved".split()


class Stream:
    recorder: ClassVar[Recorder]
    numbers = itertools.count(1)
    device_type = 1  # CUDA, as `torch.Stream` numbers the kinds of device.

    def __init__(self, device: Any = None, priority: int = 0, *, queue: Queue | None = None, **_: Any) -> None:
        # PyTorch hands out its 32 streams of each priority in turn.
        self.queue = queue or self.recorder.queue(f"stream {next(self.numbers) % 32}{' (high)' if priority else ''}")
        self.device = torch.device("cuda", torch.cuda.current_device())
        self.device_index, self.priority = self.device.index, priority
        self.cuda_stream = self.stream_id = id(self.queue)
        self.outer: list[Queue] = []

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stream) and other.queue is self.queue

    def __hash__(self) -> int:
        return self.stream_id

    def __enter__(self) -> "Stream":  # noqa: PYI034  (`Self` needs Python 3.11.)
        self.outer.append(self.recorder.current)
        self.recorder.local.queue = self.queue
        return self

    def __exit__(self, *_: object) -> None:
        self.recorder.local.queue = self.outer.pop()

    def is_capturing(self) -> bool:
        """Whether a CUDA graph is being recorded on it."""
        return False

    def record_event(self, event: "Event | None" = None) -> "Event":
        event = event or Event()
        event.record(self)
        return event

    def wait_event(self, event: "Event") -> None:
        self.recorder.wait(self.queue, event.mark)
        self.recorder.deliver_to(self.queue, event.mark.pending if event.mark else ())

    def wait_stream(self, stream: "Stream") -> None:
        self.wait_event(stream.record_event())

    def synchronize(self) -> None:
        synchronize("Stream.synchronize", self.queue)

    def query(self) -> bool:
        return self.record_event().query()


class Event:
    def __init__(self, *_: Any, **__: Any) -> None:
        self.mark: Mark | None = None

    def record(self, stream: Stream | None = None) -> None:
        Stream.recorder.uses.end_all()
        self.mark = Stream.recorder.record(stream.queue if stream else Stream.recorder.current)

    def wait(self, stream: Stream | None = None) -> None:
        (stream or current_stream()).wait_event(self)

    def synchronize(self) -> None:
        if self.mark:
            synchronize("Event.synchronize", self.mark)

    def query(self) -> bool:
        pending = self.mark.pending if self.mark else ()
        Stream.recorder.warn("polling", "`query` is not modelled: a loop that polls it may hang unnoticed")
        Stream.recorder.deliver(pending, Waiter.SIDE_STREAM)
        return not any(delivery.write for delivery in pending)

    def elapsed_time(self, _end: "Event") -> float:
        Stream.recorder.warn("values_differ", "`elapsed_time` is always 1 ms under capture")
        return 1.0


def synchronize(name: str, target: Queue | Mark | None) -> None:
    Stream.recorder.uses.end_all()
    Stream.recorder.sync(name, target)


def current_stream(_device: Any = None, **_: Any) -> Stream:
    return Stream(queue=Stream.recorder.current)


class Device:
    """The rank's GPU. Whichever index the script selects, there is only this one."""

    def __init__(self, recorder: Recorder) -> None:
        self.recorder, self.index = recorder, recorder.rank
        # A seed and an offset, which DTensor reads and writes. The numbers themselves come from the CPU's generator.
        self.random_state = bytes(16)

    def select(self, device: Any) -> None:
        index = device if isinstance(device, int) else torch.device(device).index
        self.index = self.index if index is None or index < 0 else index

    def get_rng_state(self, *_: Any, **__: Any) -> torch.Tensor:
        return torch.tensor(list(self.random_state), dtype=torch.uint8, device="cpu")

    def set_rng_state(self, state: torch.Tensor, *_: Any, **__: Any) -> None:
        self.random_state = tensors.to_bytes(state)

    def seed(self, seed: int) -> None:
        self.random_state = (int(seed) % 2**64).to_bytes(16, "little")

    def memory_in_use(self, *_: Any, **__: Any) -> int:
        self.recorder.warn("values_differ", "GPU memory always reads as unused under capture")
        return 0

    def refuse_graphs(self, *_: Any, **__: Any) -> None:
        raise RuntimeError("debubble capture cannot run CUDA graphs; turn them off for this run")


def install(recorder: Recorder) -> None:
    Stream.recorder, device = recorder, Device(recorder)
    tensors.Tensors(recorder, lambda: device.index).install()
    legacy_types.install()
    generator = SimpleNamespace(get_state=device.get_rng_state, set_state=device.set_rng_state, manual_seed=device.seed)
    both = [torch.cuda, torch.accelerator]
    replace(both, **dict.fromkeys(NO_EFFECT, lambda *_, **__: None))
    replace(both, **dict.fromkeys(MEMORY_QUERIES, device.memory_in_use))
    replace(
        both,
        is_available=lambda: True,
        device_count=lambda: recorder.settings.nproc,
        current_stream=current_stream,
        set_stream=lambda stream: setattr(recorder.local, "queue", stream.queue),
        synchronize=lambda *_, **__: synchronize("synchronize", None),
        memory_stats=lambda *_, **__: collections.defaultdict(int),
    )
    replace([torch, torch.cuda, torch.cuda.streams], Stream=Stream, Event=Event)
    replace(
        torch.accelerator,
        current_accelerator=lambda *_, **__: torch.device("cuda"),
        current_device_index=lambda: device.index,
        current_device_idx=lambda: device.index,
        set_device_index=device.select,
        set_device_idx=device.select,
        device_index=Unchanged,
    )
    replace(torch._C, _get_accelerator=lambda *_: torch.device("cuda"))
    replace(
        torch.cuda,
        is_initialized=lambda: True,
        is_bf16_supported=lambda *_, **__: True,
        is_current_stream_capturing=lambda: False,
        current_device=lambda: device.index,
        set_device=device.select,
        device=Unchanged,
        device_of=Unchanged,
        default_stream=lambda *_: Stream(queue=recorder.default_queue),
        stream=lambda stream: stream or contextlib.nullcontext(),
        get_device_properties=lambda *_, **__: PROPERTIES,
        get_device_name=lambda *_, **__: PROPERTIES.name,
        get_device_capability=lambda *_, **__: (PROPERTIES.major, PROPERTIES.minor),
        mem_get_info=lambda *_, **__: (MEMORY_BYTES - device.memory_in_use(), MEMORY_BYTES),
        memory_summary=lambda *_, **__: "",
        get_rng_state=device.get_rng_state,
        get_rng_state_all=lambda: [device.get_rng_state()],
        set_rng_state=device.set_rng_state,
        manual_seed=device.seed,
        manual_seed_all=device.seed,
        default_generators=(generator,) * recorder.settings.nproc,
        initial_seed=torch.initial_seed,
        CUDAGraph=type("CUDAGraph", (), {"__init__": device.refuse_graphs}),
    )
    for module in (torch.cuda.random, torch.cuda.memory):  # They have the same functions under longer names.
        replace(module, **{name: getattr(torch.cuda, name) for name in module.__all__ if hasattr(torch.cuda, name)})
    replace(torch.cuda.nvtx, range_push=lambda _: 0, range_pop=lambda: 0, mark=lambda _: None)
    replace(torch.cuda.nccl, version=lambda: (2, 28, 9))
    install_cpu_versions(recorder)


class Unchanged(contextlib.nullcontext[None]):
    """Stands for a context that selects a device."""

    def __init__(self, device: Any = None) -> None:
        super().__init__()
        self.idx = device if isinstance(device, int) else torch.cuda.current_device()


def install_cpu_versions(recorder: Recorder) -> None:
    """Gives what is asked of CUDA to the CPU's generators, autocast, attention kernels, profiler and loader."""

    def as_cpu(device: Any) -> Any:
        return "cpu" if tensors.device_type(device) == "cuda" else device

    def autocast(original: Any, self: Any, device_type: str, dtype: Any = None, *args: Any, **kwargs: Any) -> None:
        dtype = dtype or (torch.float16 if device_type == "cuda" else None)
        original(self, as_cpu(device_type), dtype, *args, **kwargs)

    def compile_eagerly(original: Any, *args: Any, **kwargs: Any) -> Any:
        message = "`torch.compile` runs eagerly under capture; a compiler may reorder collectives"
        recorder.write_once("warning", "not_compiled", message)
        return original(*args, **kwargs)

    def profile_the_cpu(original: Any, *args: Any, **kwargs: Any) -> None:
        on_gpu = ("use_cuda", "use_device", "use_cpu")
        original(*args, **{name: value for name, value in kwargs.items() if name not in on_gpu})

    @contextlib.contextmanager
    def any_attention_kernel(*_: Any, **__: Any) -> Iterator[None]:
        yield

    cpu_generator = torch.Generator

    class AnyGenerator(type):
        def __call__(cls, device: Any = "cpu") -> torch.Generator:
            return cpu_generator(as_cpu(device))

        def __instancecheck__(cls, instance: Any) -> bool:
            return isinstance(instance, cpu_generator)

    replace(torch, Generator=AnyGenerator("Generator", (), {}))
    wrap(torch.autocast, "__init__", autocast)
    for name in ("is_autocast_enabled", "get_autocast_dtype"):
        wrap(torch, name, lambda original, device_type="cuda": original(as_cpu(device_type)))
    replace(torch, get_autocast_gpu_dtype=torch.get_autocast_dtype)
    wrap(torch, "compile", compile_eagerly)
    replace(torch.backends.cudnn, is_acceptable=lambda _: False)
    wrap(torch.autograd.profiler.profile, "__init__", profile_the_cpu)
    replace(torch.nn.attention, sdpa_kernel=any_attention_kernel)
    wrap(torch.serialization, "default_restore_location", lambda original, data, place: original(data, as_cpu(place)))
