"""Where NCCL and gloo queue a call, and what waits for it. docs/capture.md has the same as a table."""

import collections
import os
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, ClassVar

import torch
import torch.distributed as dist

from . import tensors
from .mailbox import Waiter
from .recorder import Delivery, Mark, Recorder

# A stream with so many calls whose data nothing has asked for gets the oldest, so that they do not pile up.
UNDELIVERED = 256


@dataclass
class Transfer:
    """A send or a receive. `peer` is a global rank."""

    kind: str
    tensor: torch.Tensor
    peer: int
    tag: int = 0


class Work(dist.Work):
    """What an asynchronous call returns."""

    # C++ holds only its own half of a work, and would wait for ever once the Python half is gone.
    _alive: ClassVar[collections.deque["Work"]] = collections.deque(maxlen=1 << 14)
    _holding_results: ClassVar[collections.deque["Work"]] = collections.deque()

    def __init__(
        self, recorder: Recorder, marks: list[Mark], results: list[torch.Tensor], host_call: str | None
    ) -> None:
        """`host_call` names the wait, if it blocks the host."""
        super().__init__()
        self.recorder, self.marks, self.results, self.host_call = recorder, marks, results, host_call
        self._alive.append(self)
        self._holding_results.append(self)
        if len(self._holding_results) > UNDELIVERED:
            self._holding_results.popleft().results = []

    def wait(self, timeout: timedelta | None = None) -> bool:
        blocks = timeout or os.environ.get("TORCH_NCCL_BLOCKING_WAIT") == "1"
        for mark in self.marks:
            if self.host_call or blocks:
                self.recorder.sync(self.host_call or "wait", mark)
            else:
                self.recorder.wait(self.recorder.current, mark)
                self.recorder.deliver_to(self.recorder.current, mark.pending)
        self.results = []
        return True

    def is_completed(self) -> bool:
        self.recorder.warn("polling", "`is_completed` is not modelled: a loop that polls it may hang unnoticed")
        pending = [delivery for mark in self.marks for delivery in mark.pending]
        self.recorder.deliver(pending, Waiter.SIDE_STREAM)
        return not any(delivery.write for delivery in pending)

    def result(self) -> list[torch.Tensor]:
        return self.results

    def get_future(self) -> torch.futures.Future[Any]:
        """A finished future. DDP asks for it during the backward, and waits for it at the end."""
        future: torch.futures.Future[Any] = torch.futures.Future()
        future.set_result(self.results)
        if torch._C._current_graph_task_id() == -1:
            self.wait()
        else:
            self.recorder.deliver([each for mark in self.marks for each in mark.pending], Waiter.DEFAULT_STREAM)
            torch.autograd.Variable._execution_engine.queue_callback(self.wait)  # type: ignore[arg-type]
        return future


@dataclass
class Group:
    """A process group, with the communicators that it has made."""

    recorder: Recorder
    name: str
    members: list[int]
    # Device types, and `nccl` or `gloo` for each.
    backends: dict[str, str]
    # Whether `device_id` was given, so that its communicator is made at once.
    is_eager: bool
    # Whether plain sends and receives get a communicator for each pair of ranks.
    has_pairs: bool
    made: set[str] = field(default_factory=set)
    counts: collections.Counter[Hashable] = field(default_factory=collections.Counter)
    # The sends and receives of an open batch.
    batch: list[Transfer] | None = None

    @property
    def rank(self) -> int:
        return self.members.index(self.recorder.rank)

    def is_gloo(self, tensor: torch.Tensor | None) -> bool:
        on_host = "cpu" in self.backends if tensor is None else tensors.is_host(tensor)
        if on_host and "cpu" not in self.backends:
            self.recorder.warn("cpu_tensor", "this seems to be a CPU tensor, which NCCL would refuse")
        return self.backends.get("cpu" if on_host else "cuda", next(iter(self.backends.values()))) == "gloo"

    def count(self, *what: Hashable) -> int:
        self.counts[what] += 1
        return self.counts[what]

    def make_group(self, call: str) -> None:
        self.meet(f"creation of groups in {self.name}", self.members, call)

    def meet(self, comm: str, members: list[int], name: str) -> None:
        """Blocks the host until all members have come here, as making a communicator does."""
        if len(members) > 1:
            queue = self.recorder.queue("setup")
            self.recorder.write_once("comm", comm, members)
            op = {"op": "all_reduce", "comm": comm, "stream": queue.name, **self.recorder.named(name)}
            self.recorder.write("op", op)
            key = (comm, self.count(comm))
            self.recorder.post(key, dict.fromkeys(members, b""))
            queue.pending[Delivery([(key, member) for member in members], lambda _: None)] = None
            queue.is_busy = True
            self.recorder.sync(name, queue)

    def gloo_communicator(self, comm: str, members: list[int]) -> str:
        self.recorder.write_once("comm", comm, members)
        return comm

    def declare(self, comm: str, members: list[int]) -> None:
        """Declares a communicator of NCCL's, with the rules by which `--fix` moves its setup along with the calls."""
        self.recorder.write_once("comm", comm, members)
        self.recorder.write_once("comm", f"setup of {comm}", members)
        rules = {"setup": f"setup of {comm}", "is_eager": self.is_eager and comm == self.name, "batches": self.name}
        self.recorder.write_once("rules", comm, rules)

    def communicator(self, comm: str, members: list[int], call: str, is_collective: bool = False) -> str:
        """It is made at its first use. An eager one is there already, but connects its rings at the first collective."""
        if comm not in self.made:
            self.declare(self.name, self.members)
            self.declare(comm, members)
            is_eager = self.is_eager and comm == self.name
            if is_collective or not is_eager:
                self.made.add(comm)
                self.meet(
                    f"setup of {comm}", members, f"{'connection' if is_eager else 'communicator'} setup for {call}"
                )
        return comm

    def own_communicator(self, is_gloo: bool, call: str, is_collective: bool = False) -> str:
        if is_gloo:
            return self.gloo_communicator(f"{self.name} (gloo)", self.members)
        return self.communicator(self.name, self.members, call, is_collective)

    def collective(
        self,
        op: dict[str, Any],
        outgoing: list[bytes],
        write: Callable[[list[bytes] | None], None],
        results: list[torch.Tensor],
        is_async: bool,
    ) -> Work:
        """Issues a collective. `outgoing`, like what `write` gets, has an entry for each member."""
        call, is_gloo = op["name"], self.is_gloo(results[0] if results else None)
        comm = self.own_communicator(is_gloo, call, is_collective=True)
        key = (comm, self.count(comm))
        # Another kind of collective's bytes are dropped. Read as an object's size, they could ask for all memory.
        label = f"{op['op']} of {op.get('data')}:".encode()
        labelled = {data: label + data for data in set(outgoing)}

        def write_own_kind(data: list[bytes] | None) -> None:
            write(data and [each[len(label) :] if each.startswith(label) else b"" for each in data])

        delivery = Delivery([(key, member) for member in self.members], write_own_kind)
        mark = self.issue({**op, **self.recorder.named(call), "comm": comm}, delivery, is_async or is_gloo)
        self.recorder.post(key, {member: labelled[data] for member, data in zip(self.members, outgoing, strict=True)})
        blocks = is_gloo or call == "barrier"
        return Work(self.recorder, [mark], results, call if blocks else None)

    def transfer(self, transfer: Transfer) -> Work:
        """Issues a plain send or receive, unless a batch is open."""
        if self.batch is not None:
            self.batch.append(transfer)
            return Work(self.recorder, [], [], None)
        if self.is_gloo(transfer.tensor):
            return Work(self.recorder, [self.gloo_transfer(transfer)], [], transfer.kind)
        if transfer.peer == self.recorder.rank:
            raise RuntimeError("NCCL lets a rank send to itself only within batch_isend_irecv")
        pair = sorted([self.recorder.rank, transfer.peer])
        if self.has_pairs:
            comm = self.communicator(f"{self.name}, pair {pair[0]}-{pair[1]}", pair, transfer.kind)
        else:
            comm = self.own_communicator(False, transfer.kind)
        (op,), delivery = self.post_transfers(comm, [transfer], "")
        return Work(self.recorder, [self.issue({**op, "comm": comm}, delivery, True)], [], None)

    def gloo_transfer(self, transfer: Transfer) -> Mark:
        """Gloo keeps order only among the messages of one direction and tag."""
        own, peer = self.recorder.rank, transfer.peer
        sender, receiver = (own, peer) if transfer.kind == "send" else (peer, own)
        comm = f"{self.name} (gloo), {sender} to {receiver}" + (f", tag {transfer.tag}" if transfer.tag else "")
        self.gloo_communicator(comm, sorted({own, peer}))
        self.recorder.write_once("connected", comm, sender, receiver)
        (op,), delivery = self.post_transfers(comm, [transfer], "")
        return self.issue({**op, "comm": comm}, delivery, True)

    def transfers(self, call: str, transfers: list[Transfer], is_async: bool) -> Work:
        """Issues sends and receives together: a batch, or a collective that NCCL builds from them."""
        is_gloo = self.is_gloo(transfers[0].tensor if transfers else None)
        results = [transfer.tensor for transfer in transfers if transfer.kind == "recv"]
        is_batch = call == "batch_isend_irecv"
        if is_gloo and is_batch:
            return Work(self.recorder, [self.gloo_transfer(each) for each in transfers], results, call)
        comm = self.own_communicator(is_gloo, call)
        members, delivery = self.post_transfers(comm, transfers, "" if is_batch else f"{call}: ")
        members = [member for member in members if member["peer"] != self.recorder.rank]
        for member in members if is_gloo else []:
            ends = [self.recorder.rank, member["peer"]]
            self.recorder.write_once("connected", comm, *(ends if member["op"] == "send" else ends[::-1]))
        op = {"op": "group", "ops": members, "comm": comm} if members else {"op": "compute"}
        mark = self.issue({**op, **self.recorder.named(call)}, delivery, is_async or is_gloo, comm)
        return Work(self.recorder, [mark], results, call if is_gloo else None)

    def post_transfers(
        self, comm: str, transfers: list[Transfer], prefix: str
    ) -> tuple[list[dict[str, Any]], Delivery]:
        ops, receives = [], []
        messages: list[tuple[Hashable, int]] = []
        for each in transfers:
            key = ("message", comm, self.count(each.kind, comm, each.peer))
            name = f"{prefix}send to {each.peer}" if each.kind == "send" else f"{prefix}recv from {each.peer}"
            ops.append({"op": each.kind, "peer": each.peer, "bytes": each.tensor.nbytes, **self.recorder.named(name)})
            if each.kind == "send":
                self.recorder.post(key, {each.peer: f"{each.tensor.dtype} ".encode() + tensors.to_bytes(each.tensor)})
            else:
                receives.append((each.tensor, ops[-1]["name"]))
                messages.append((key, each.peer))

        def write(data: list[bytes] | None) -> None:
            for (tensor, name), message in zip(receives, data or [b""] * len(receives), strict=True):
                dtype, _, content = message.partition(b" ")
                if message and dtype.decode() != str(tensor.dtype):
                    text = f"`{name}` expects {tensor.dtype}, and is sent {dtype.decode()}"
                    self.recorder.write_once("warning", "dtype_mismatch", text)
                tensors.fill(tensor, content)

        return ops, Delivery(messages, write if messages else None)

    def issue(self, op: dict[str, Any], delivery: Delivery, is_async: bool, comm: str | None = None) -> Mark:
        """Puts an op on the current stream or, after that, on its communicator's."""
        recorder = self.recorder
        queue = recorder.queue(f"stream of {comm or op['comm']}") if is_async else recorder.current
        if is_async and "(gloo)" not in queue.name:
            recorder.wait(queue, recorder.record(recorder.current))
        recorder.call({**op, "stream": queue.name})
        queue.pending[delivery], queue.is_busy = None, True
        if len(queue.pending) > UNDELIVERED:
            recorder.deliver(list(queue.pending)[: UNDELIVERED // 2], Waiter.NOTHING)
        mark = recorder.record(queue)
        assert mark
        return mark
