"""One rank's log, its streams and events, and its end of the mailbox."""

import contextlib
import itertools
import json
import os
import sys
import threading
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NoReturn

from . import source
from .mailbox import BACKLOG_BYTES, OVERHEAD, Fetch, Post, Refusal, Waiter
from .program import log_path
from .settings import Settings
from .uses import Uses

# After a hang a rank goes on without data for so many calls, so that a finding can show the call that was never reached.
CALLS_AFTER_HANG = 32


@dataclass(eq=False)
class Delivery:
    """The data that one call is owed."""

    messages: list[tuple[Hashable, int]]
    # Writes the call's results. It gets `None` if the rank must go on without them.
    write: Callable[[list[bytes] | None], None] | None


@dataclass(eq=False)
class Queue:
    """A stream of the program."""

    name: str
    # The deliveries that its next op would wait for, oldest first.
    pending: dict[Delivery, None] = field(default_factory=dict)
    # Whether it has had an op since the host last waited for it. If not, waiting for it needs no op.
    is_busy: bool = False


@dataclass(frozen=True)
class Mark:
    """A recorded event."""

    name: str
    queue: Queue
    pending: tuple[Delivery, ...]


class Recorder:
    def __init__(self, rank: int, settings: Settings, folder: Path, connection: Connection) -> None:
        self.rank, self.settings, self.folder, self.connection = rank, settings, folder, connection
        self.log = os.open(log_path(folder, rank), os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        self.pid = os.getpid()
        self.lock = threading.RLock()
        self.default_queue = Queue("compute")
        self.queues = {"compute": self.default_queue}
        self.local = threading.local()
        self.events = itertools.count()
        self.noted: set[Hashable] = set()
        self.calls = self.posted_bytes = 0
        self.last_call: list[str] = []
        self.hang: tuple[int, list[str]] | None = None
        self.uses = Uses(lambda call: self.write("use", call))

    def write(self, kind: str, value: object) -> None:
        if os.getpid() == self.pid:  # A data loader's process inherits all this.
            os.write(self.log, f"{kind} {json.dumps(value)}\n".encode())

    def write_once(self, kind: str, *value: object) -> None:
        if (key := (kind, repr(value))) not in self.noted:
            self.noted.add(key)
            self.write(kind, value)

    def places(self, lines: list[tuple[str, str]] | None = None) -> list[str]:
        """Where the script stands, as `train.py:41`, and then its callers."""
        lines = source.script_lines() if lines is None else lines
        for place, code in lines:
            self.write_once("line", place, code)
        return [place for place, _ in lines]

    def warn(self, kind: str, message: str) -> None:
        self.write_once("warning", kind, "".join(f"{place}: " for place in self.places()[:1]) + message)

    def named(self, name: str) -> dict[str, Any]:
        """The `name` and `source` of an op that the script issues now."""
        places = self.places()
        return {"name": f"{name} at {places[0]}", "source": places} if places else {"name": name}

    def call(self, op: dict[str, Any]) -> None:
        """Logs a call that the script made. The ops that only model it go through `write`, and are not counted."""
        if self.hang and self.calls >= self.hang[0] + CALLS_AFTER_HANG:
            self.end("hung")
        if self.calls >= self.settings.max_calls:
            self.end("call_limit", f"reached the limit of {self.calls} calls", self.places())
        if threading.current_thread() is not threading.main_thread():
            self.warn("threads", "a second thread communicates; only the order that it took in this run is checked")
        can_move, self.last_call = source.is_direct_call(), op.get("source", [])
        self.uses.add_call(self.calls, can_move)
        self.calls += 1
        about = {"name": op["name"].split()[0], "source": self.last_call, "stream": self.current.name}
        self.write("about", about | {"can_move": can_move})
        self.write("call", op)

    def end(self, ending: str, detail: str = "", places: list[str] | None = None, trace: str = "") -> NoReturn:
        """Ends the process. Unlike an exception, the script cannot catch that."""
        if self.hang and ending != "finished":
            ending, detail, places, trace = "hung", "is itself stuck", self.hang[1], ""
        fields = {"ending": ending, "detail": detail, "source": places, "last_call": self.last_call, "traceback": trace}
        self.write("end", {name: value for name, value in fields.items() if value})
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):
                stream.flush()
        os._exit(0 if ending == "finished" else 1)

    @property
    def current(self) -> Queue:
        return getattr(self.local, "queue", self.default_queue)

    def queue(self, name: str) -> Queue:
        return self.queues.setdefault(name, Queue(name))

    def record(self, queue: Queue) -> Mark | None:
        if not queue.is_busy:
            return None
        queue.pending = {delivery: None for delivery in queue.pending if delivery.write}
        mark = Mark(f"e{next(self.events)}", queue, tuple(queue.pending))
        self.write("op", {"op": "record", "event": mark.name, "stream": queue.name})
        return mark

    def wait(self, queue: Queue, mark: Mark | None) -> None:
        if mark and mark.queue is not queue:
            self.write("op", {"op": "wait", "event": mark.name, "stream": queue.name})
            queue.is_busy = True
            queue.pending.update(dict.fromkeys(mark.pending))

    def deliver_to(self, queue: Queue, deliveries: Iterable[Delivery]) -> None:
        """Gets the data that the next kernel on a stream may read."""
        self.deliver(deliveries, Waiter.DEFAULT_STREAM if queue is self.default_queue else Waiter.SIDE_STREAM)

    def sync(self, name: str, target: Queue | Mark | None) -> None:
        """Blocks the host on a stream, an event or, with `None`, the whole device."""
        if isinstance(target, Mark):
            self.write("op", {"op": "sync", "event": target.name, **self.named(name)})
            return self.deliver(target.pending, Waiter.HOST)
        queues = [queue for queue in ([target] if target else self.queues.values()) if queue.is_busy]
        if queues and os.getpid() == self.pid:
            self.write("op", {"op": "sync", **({"stream": target.name} if target else {}), **self.named(name)})
            for queue in queues:
                self.deliver(list(queue.pending), Waiter.HOST)
                queue.pending, queue.is_busy = {}, False

    def post(self, key: Hashable, by_receiver: dict[int, bytes]) -> None:
        with self.lock:
            self.connection.send(Post(key, by_receiver))
            self.posted_bytes += sum(len(data) + OVERHEAD for data in by_receiver.values())
            if self.posted_bytes > BACKLOG_BYTES:
                self.posted_bytes = 0
                self.fetch(Fetch([], Waiter.NOTHING))

    def fetch(self, request: Fetch) -> list[bytes] | Refusal:
        self.connection.send(request)
        return self.connection.recv()

    def deliver(self, deliveries: Iterable[Delivery], waiter: Waiter) -> None:
        with self.lock:
            is_refused = False
            for delivery in deliveries:
                if not (write := delivery.write):
                    continue
                answer = Refusal.NOT_YET if is_refused else self.fetch(Fetch(delivery.messages, waiter))
                if answer is Refusal.PEER_STOPPED:
                    self.end("waiting", "waited for a rank that had stopped", self.places())
                if answer is Refusal.HANG:
                    self.hang = self.hang or (self.calls, self.places() or self.last_call)
                is_refused = isinstance(answer, Refusal)
                if not is_refused or waiter == Waiter.HOST:
                    delivery.write = None
                if not is_refused or waiter != Waiter.NOTHING:
                    write(None if isinstance(answer, Refusal) else answer)
