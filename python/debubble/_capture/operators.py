"""Kernels for PyTorch's `c10d` operators, which every caller reaches, whether in Python or in C++.

Each is named after its operator, and takes the arguments that it needs by their names in the operator's schema.
"""

import functools
import inspect
import itertools
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.utils._pytree import tree_leaves

from .communicator import Group, Transfer, Work
from .tensors import fill, from_bytes, plain, to_bytes

REDUCTIONS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "SUM": torch.add,
    "AVG": torch.add,
    "PREMUL_SUM": torch.add,
    "PRODUCT": torch.mul,
    "MIN": torch.minimum,
    "MAX": torch.maximum,
    "BAND": torch.bitwise_and,
    "BOR": torch.bitwise_or,
    "BXOR": torch.bitwise_xor,
}
KERNELS: dict[str, Callable[..., Work]] = {}


def install(group_of: Callable[[dist.ProcessGroup], Group]) -> torch.library.Library:
    """Replaces the CPU kernels, for as long as the result is kept."""
    library = torch.library.Library("c10d", "IMPL")
    for name, function in KERNELS.items():
        if hasattr(torch.ops.c10d, name):
            library.impl(name, adapt(function, getattr(torch.ops.c10d, name).default._schema, group_of), "CPU")
    return library


def adapt(function: Callable[..., Work], schema: Any, group_of: Callable[[Any], Group]) -> Callable[..., Any]:
    wanted = list(inspect.signature(function).parameters)
    defaults = {argument.name: argument.default_value for argument in schema.arguments}

    def run(*args: Any) -> Any:
        given = defaults | dict(zip(defaults, args, strict=False))
        given["group"] = group = group_of(dist.ProcessGroup.unbox(given["process_group"]))
        if "reduce_op" in given:
            given["reduce_op"] = dist.ReduceOp.RedOpType(given["reduce_op"].op()).name
            if given["reduce_op"] == "PREMUL_SUM":
                group.recorder.warn("values_differ", "the factor of PREMUL_SUM is taken as 1")
        for name in wanted:
            is_input = name.startswith("input") or function is send
            group.recorder.uses.expect(
                [each for each in tree_leaves(given[name]) if torch.is_tensor(each)], not is_input
            )
        with plain():
            work = function(*(given[name] for name in wanted))
        if not schema.returns or not given.get("async_op", True):
            work.wait()
        return [None, work.boxed(), (args[0], work.boxed())][len(schema.returns)]

    return run


def kernel(function: Callable[..., Work]) -> Callable[..., Work]:
    KERNELS[function.__name__] = function
    return function


def describe(kind: str, size: int, like: Tensor, root: int | None = None) -> dict[str, Any]:
    op = {"op": kind, "name": kind, "bytes": size, "data": str(like.dtype).removeprefix("torch.")}
    return op if root is None else {**op, "root": root}


def joined(works: list[Work]) -> Work:
    marks, results = [mark for work in works for mark in work.marks], [each for work in works for each in work.results]
    if len(works) > 1:  # They are one line of the script, and cannot move apart.
        works[0].recorder.uses.end_all()
    return Work(works[0].recorder, marks, results, works[0].host_call)


def reduce_into(output: Tensor, reduce_op: str, data: list[bytes] | None) -> None:
    if data is not None:
        with plain():
            # The CPU has no arithmetic for the smallest floats.
            wide = torch.float32 if output.is_floating_point() and output.element_size() < 4 else output.dtype
            total = functools.reduce(REDUCTIONS[reduce_op], (from_bytes(each, output).to(wide) for each in data))
            fill(output, to_bytes((total / len(data) if reduce_op == "AVG" else total).to(output.dtype)))


def fill_each(outputs: list[Tensor], data: list[bytes] | None) -> None:
    for output, content in zip(outputs, data or itertools.repeat(b""), strict=False):
        fill(output, content)


def pieces(whole: Tensor, group: Group, rows: list[int] | None = None) -> list[Tensor]:
    """A view for each member: so many rows, or else an equal share."""
    if rows:
        if len(rows) != len(group.members) or sum(rows) != len(whole):
            raise RuntimeError(f"the split sizes {rows} do not fit {len(whole)} rows and {len(group.members)} ranks")
        return list(whole.data.split(rows))
    if whole.numel() % len(group.members):
        raise RuntimeError(f"{whole.numel()} elements do not divide among {len(group.members)} ranks")
    return list(whole.data.view(len(group.members), whole.numel() // len(group.members)))


def check_shard(whole: Tensor, shard: Tensor, group: Group) -> None:
    if whole.numel() != shard.numel() * len(group.members) or whole.dtype != shard.dtype:
        raise ValueError("the whole tensor must have the shard's type, and its size times the group's size")


def check_list(tensors: list[Tensor], group: Group) -> None:
    if len(tensors) != len(group.members):
        raise ValueError(f"the list has {len(tensors)} tensors, and the group has {len(group.members)} ranks")


@kernel
def allreduce_(group: Group, tensors: list[Tensor], reduce_op: str, async_op: bool) -> Work:
    def one(tensor: Tensor) -> Work:
        op, write = describe("all_reduce", tensor.nbytes, tensor), functools.partial(reduce_into, tensor, reduce_op)
        return group.collective(op, [to_bytes(tensor)] * len(group.members), write, [tensor], async_op)

    return joined([one(tensor) for tensor in tensors])


KERNELS["allreduce_coalesced_"] = allreduce_


@kernel
def broadcast_(group: Group, tensors: list[Tensor], root_rank: int, async_op: bool) -> Work:
    tensor, is_root = tensors[0], group.rank == root_rank

    def write(data: list[bytes] | None) -> None:
        if not is_root:
            fill(tensor, data[root_rank] if data else b"")

    op = describe("broadcast", tensor.nbytes, tensor, group.members[root_rank])
    return group.collective(op, [to_bytes(tensor) if is_root else b""] * len(group.members), write, [tensor], async_op)


@kernel
def reduce_(group: Group, tensors: list[Tensor], reduce_op: str, root_rank: int, async_op: bool) -> Work:
    return reduce_to(group, tensors[0], tensors[0], reduce_op, root_rank, async_op)


def reduce_to(group: Group, output: Tensor, tensor: Tensor, reduce_op: str, root: int, async_op: bool) -> Work:
    def write(data: list[bytes] | None) -> None:
        reduce_into(output, reduce_op, data if group.rank == root else None)

    outgoing = [to_bytes(tensor) if rank == root else b"" for rank in range(len(group.members))]
    op = describe("reduce", tensor.nbytes, tensor, group.members[root])
    return group.collective(op, outgoing, write, [output], async_op)


def all_gather(group: Group, outputs: list[Tensor], tensor: Tensor, results: list[Tensor], async_op: bool) -> Work:
    check_list(outputs, group)
    if len({output.numel() for output in outputs}) > 1:  # NCCL then broadcasts from each rank in turn.
        fill(outputs[group.rank], to_bytes(tensor))
        return joined([broadcast_(group, [output], root, async_op) for root, output in enumerate(outputs)])
    op, write = describe("all_gather", tensor.nbytes * len(outputs), tensor), functools.partial(fill_each, outputs)
    return group.collective(op, [to_bytes(tensor)] * len(outputs), write, results, async_op)


@kernel
def allgather_(group: Group, output_tensors: list[list[Tensor]], input_tensors: list[Tensor], async_op: bool) -> Work:
    return all_gather(group, output_tensors[0], input_tensors[0], output_tensors[0], async_op)


@kernel
def allgather_coalesced_(
    group: Group, output_lists: list[list[Tensor]], input_list: list[Tensor], async_op: bool
) -> Work:
    by_input = zip(zip(*output_lists, strict=True), input_list, strict=True)
    return joined([all_gather(group, list(outputs), tensor, list(outputs), async_op) for outputs, tensor in by_input])


@kernel
def _allgather_base_(group: Group, output_tensor: Tensor, input_tensor: Tensor, async_op: bool) -> Work:
    check_shard(output_tensor, input_tensor, group)
    return all_gather(group, pieces(output_tensor, group), input_tensor, [output_tensor], async_op)


@kernel
def allgather_into_tensor_coalesced_(group: Group, outputs: list[Tensor], inputs: list[Tensor], async_op: bool) -> Work:
    return joined([_allgather_base_(group, *pair, async_op) for pair in zip(outputs, inputs, strict=True)])


@kernel
def reduce_scatter_(
    group: Group, output_tensors: list[Tensor], input_tensors: list[list[Tensor]], reduce_op: str, async_op: bool
) -> Work:
    output, inputs = output_tensors[0], input_tensors[0]
    check_list(inputs, group)
    if len({each.numel() for each in inputs}) > 1:  # NCCL then reduces to each rank in turn.
        return joined([reduce_to(group, output, each, reduce_op, root, async_op) for root, each in enumerate(inputs)])
    op = describe("reduce_scatter", sum(each.nbytes for each in inputs), output)
    write = functools.partial(reduce_into, output, reduce_op)
    return group.collective(op, [to_bytes(each) for each in inputs], write, [output], async_op)


@kernel
def _reduce_scatter_base_(
    group: Group, output_tensor: Tensor, input_tensor: Tensor, reduce_op: str, async_op: bool
) -> Work:
    check_shard(input_tensor, output_tensor, group)
    return reduce_scatter_(group, [output_tensor], [pieces(input_tensor.contiguous(), group)], reduce_op, async_op)


@kernel
def reduce_scatter_tensor_coalesced_(
    group: Group, outputs: list[Tensor], inputs: list[Tensor], reduce_op: str, async_op: bool
) -> Work:
    pairs = zip(outputs, inputs, strict=True)
    return joined([_reduce_scatter_base_(group, *pair, reduce_op, async_op) for pair in pairs])


def with_each(kind: str, tensors: list[Tensor], group: Group) -> list[Transfer]:
    check_list(tensors, group)
    return [Transfer(kind, tensor, peer) for tensor, peer in zip(tensors, group.members, strict=True)]


@kernel
def alltoall_(group: Group, output_tensors: list[Tensor], input_tensors: list[Tensor], async_op: bool) -> Work:
    transfers = with_each("send", input_tensors, group) + with_each("recv", output_tensors, group)
    return group.transfers("all_to_all", transfers, async_op)


@kernel
def alltoall_base_(
    group: Group,
    output: Tensor,
    input: Tensor,
    output_split_sizes: list[int],
    input_split_sizes: list[int],
    async_op: bool,
) -> Work:
    outputs, inputs = pieces(output, group, output_split_sizes), pieces(input, group, input_split_sizes)
    if output_split_sizes or input_split_sizes:
        return alltoall_(group, outputs, inputs, async_op)
    op, write = describe("all_to_all", input.nbytes, input), functools.partial(fill_each, outputs)
    return group.collective(op, [to_bytes(each) for each in inputs], write, [output], async_op)


@kernel
def gather_(
    group: Group, output_tensors: list[list[Tensor]], input_tensors: list[Tensor], root_rank: int, async_op: bool
) -> Work:
    receives = with_each("recv", output_tensors[0], group) if group.rank == root_rank else []
    return group.transfers(
        "gather", [Transfer("send", input_tensors[0], group.members[root_rank]), *receives], async_op
    )


@kernel
def gather_into_tensor_(
    group: Group, output_tensor: Tensor, input_tensor: Tensor, root_rank: int, async_op: bool
) -> Work:
    outputs = [pieces(output_tensor, group)] if group.rank == root_rank else []
    return gather_(group, outputs, [input_tensor], root_rank, async_op)


@kernel
def scatter_(
    group: Group, output_tensors: list[Tensor], input_tensors: list[list[Tensor]], root_rank: int, async_op: bool
) -> Work:
    sends = with_each("send", input_tensors[0], group) if group.rank == root_rank else []
    return group.transfers("scatter", [*sends, Transfer("recv", output_tensors[0], group.members[root_rank])], async_op)


@kernel
def barrier(group: Group, async_op: bool) -> Work:
    """NCCL's is an all-reduce of one float."""
    op = {"op": "all_reduce", "name": "barrier", "bytes": 4}
    return group.collective(op, [b""] * len(group.members), lambda _: None, [], async_op)


@kernel
def monitored_barrier_(group: Group) -> Work:
    return barrier(group, True)


@kernel
def send(group: Group, tensors: list[Tensor], dst: int, tag: int) -> Work:
    return group.transfer(Transfer("send", tensors[0], group.members[dst], tag))


@kernel
def recv_(group: Group, tensors: list[Tensor], src: int, tag: int) -> Work:
    return group.transfer(Transfer("recv", tensors[0], group.members[src], tag))


@kernel
def recv_any_source_() -> Work:
    raise RuntimeError("neither NCCL nor debubble capture can receive from any source; give `src`")
