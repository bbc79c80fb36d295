"""Makes process groups out of PyTorch's fake backend, and keeps what NCCL or gloo would know of each."""

import inspect
import os
import warnings
from collections.abc import Iterator
from typing import Any

import torch
import torch.distributed as dist
import torch.testing._internal.distributed.fake_pg  # It registers the backend.
from torch._C._distributed_c10d import FakeProcessGroup
from torch.distributed import distributed_c10d as c10d

from . import kernels, operators
from .communicator import Group, Work
from .patching import replace, wrap
from .recorder import Recorder


class Groups:
    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self.by_name: dict[str, Group] = {}
        self.world: Group | None = None
        self.generation = 0
        # Where the script called `destroy_process_group`, which is as near to its end as can be told.
        self.destroyed_at: list[str] = []

    def of(self, process_group: dist.ProcessGroup) -> Group:
        return self.by_name[process_group.group_name]

    def install(self) -> None:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # PyTorch warns that a kernel is replaced.
            self.libraries = operators.install(self.of), kernels.install()
        wrap(c10d, "_new_process_group_helper", self.create)
        wrap([c10d, dist], "destroy_process_group", self.destroy)
        replace(c10d, rendezvous=self.rendezvous)
        replace([c10d, dist], split_group=self.split, is_nccl_available=lambda: True)
        replace(FakeProcessGroup, supports_coalescing=True)
        replace(
            dist.ProcessGroup,
            _device_types=property(lambda group: [torch.device(kind) for kind in self.of(group).backends]),
            _start_coalescing=lambda group, _: setattr(self.of(group), "batch", []),
            _end_coalescing=lambda group, _: self.end_batch(self.of(group)),
            barrier=lambda group, opts=None, **_: operators.barrier(self.of(group), getattr(opts, "asyncOp", True)),
        )

    def rendezvous(self, _url: str, rank: int, size: int, **_: Any) -> Iterator[tuple[dist.Store, int, int]]:
        """A store in a file, so that no port is opened."""
        own, ranks = self.recorder.rank, self.recorder.settings.nproc
        if rank not in (-1, own) or size not in (-1, ranks):
            raise ValueError(f"the script asks for rank {rank} of {size}, and is captured as rank {own} of {ranks}")
        yield dist.FileStore(str(self.recorder.folder / f"store{self.generation}")), own, ranks

    def create(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        call = inspect.signature(original).bind(*args, **kwargs)
        given = dict(call.arguments)
        call.arguments.update(backend="fake", backend_options=None, device_id=None)
        process_group, store = original(*call.args, **call.kwargs)

        is_world = not given["global_ranks_in_group"]
        backends = device_backends(str(given["backend"]))
        if not is_world and self.world and self.world.is_eager:
            # NCCL splits the world's communicator, which takes every rank, member or not.
            self.world.make_group("new_group")
        if not isinstance(process_group, dist.ProcessGroup) or process_group.group_name in self.by_name:
            return process_group, store

        members = list(given["global_ranks_in_group"] or range(given["group_size"]))
        is_eager = given.get("device_id") is not None or (not is_world and bool(self.world and self.world.is_eager))
        name = self.name(None if is_world else given["group_name"], given.get("group_desc"), members)
        group = Group(self.recorder, name, members, backends, is_eager, has_pairs(str(given["backend"]), is_eager))
        self.by_name[process_group.group_name] = group
        c10d._world.pg_map[process_group] = (given["backend"], store)
        c10d._world.pg_backend_config[process_group] = ",".join(f"{kind}:{each}" for kind, each in backends.items())
        if is_world:
            self.world = group
        if is_eager or "gloo" in backends.values():
            group.make_group("init_process_group" if is_world else "new_group")
        return process_group, store

    def name(self, number: str | None, description: str | None, members: list[int]) -> str:
        """PyTorch numbers groups as they are made, and two ranks share one only if they agree on its number."""
        again = f" #{self.generation + 1}" if self.generation else ""
        if number is None:
            return f"default group{again}"
        about = f" {description}" if description not in (None, "undefined") else ""
        return f"group {number[:8]}{about}{again} of ranks {','.join(map(str, members))}"

    def split(self, parent_pg: Any = None, split_ranks: Any = None, *_: Any, **options: Any) -> Any:
        parent_pg = parent_pg or dist.group.WORLD
        parent = self.of(parent_pg)
        number = parent.count("split")
        parent.make_group("split_group")
        own = next((ranks for ranks in split_ranks if parent.rank in ranks), None)
        if own is None:
            return None
        # Only members make the group, so its number counts the parent's splits.
        name = c10d.GroupName(f"{parent_pg.group_name}.{number}")
        world, self.world = self.world, None
        members = [parent.members[rank] for rank in own]
        backend, store = c10d._world.pg_map[parent_pg]
        group, _ = c10d._new_process_group_helper(
            len(own), own.index(parent.rank), members, backend, store, name, timeout=c10d.default_pg_timeout
        )
        self.world, self.of(group).is_eager, self.of(group).has_pairs = world, True, False
        c10d._world.pg_group_ranks[group] = {member: index for index, member in enumerate(members)}
        return group

    def destroy(self, original: Any, group: Any = None) -> None:
        if group in (None, dist.group.WORLD):
            self.destroyed_at = self.recorder.places()
            original(group)
            self.by_name, self.world, self.generation = {}, None, self.generation + 1
        else:
            original(group)

    def end_batch(self, group: Group) -> Work:
        batch, group.batch = group.batch, None
        return group.transfers("batch_isend_irecv", batch, True) if batch else Work(self.recorder, [], [], None)


def has_pairs(backend: str, is_eager: bool) -> bool:
    """PyTorch's older NCCL backend has them unless it is eager. The one that is the default from 2.15 has none."""
    wants_older = "nccl-legacy" in backend or os.environ.get("TORCH_DIST_USE_NCCL2") == "0"
    return "nccl-lazy" in backend or (not is_eager and (wants_older or torch.__version__ < "2.15"))


def device_backends(backend: str) -> dict[str, str]:
    """Reads `nccl`, `gloo` or `cpu:gloo,cuda:nccl`. Any backend but gloo is taken for NCCL."""
    if backend == "gloo":
        return {"cpu": "gloo", "cuda": "gloo"}
    pairs = [pair.split(":") for pair in backend.split(",")] if ":" in backend else [["cuda", "nccl"]]
    return {device: "gloo" if name == "gloo" else "nccl" for device, name in pairs}
