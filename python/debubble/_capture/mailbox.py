"""Carries the ranks' data, and sees when all of them wait.

Posting never blocks, so data is never later here than on GPUs. When every rank waits, one goes on without its data:
on a GPU its host would have gone on too, unless it is in a sync. When all are in a sync, the job hangs.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from enum import Enum, IntEnum

# A rank pauses while so much of its data is unread. Each message also counts as `OVERHEAD` bytes.
BACKLOG_BYTES = 16 << 20
OVERHEAD = 1 << 12


class Waiter(IntEnum):
    """What would wait on a GPU. Ranks go on without their data in this order."""

    NOTHING = 0
    SIDE_STREAM = 1
    DEFAULT_STREAM = 2
    HOST = 3


class Refusal(Enum):
    """Why a rank gets no data."""

    NOT_YET = 0
    HANG = 1
    PEER_STOPPED = 2


@dataclass
class Post:
    key: Hashable
    by_receiver: dict[int, bytes]


@dataclass
class Fetch:
    """Asks for messages by key and sender. With none, it waits for the rank's own backlog to shrink."""

    messages: list[tuple[Hashable, int]]
    waiter: Waiter


class Mailbox:
    def __init__(self, ranks: int, reply: Callable[[int, object], None]) -> None:
        self.reply = reply
        self.live = set(range(ranks))
        self.inboxes: list[dict[tuple[Hashable, int], bytes]] = [{} for _ in range(ranks)]
        self.backlogs = [0] * ranks
        self.waiting: dict[int, Fetch] = {}
        self.one_stopped_early = False
        self.hangs = False

    def handle(self, rank: int, message: Post | Fetch) -> None:
        if isinstance(message, Fetch):
            self.waiting[rank] = message
            return
        for receiver, data in message.by_receiver.items():
            if receiver in self.live:
                self.inboxes[receiver][message.key, rank] = data
                self.backlogs[rank] += len(data) + OVERHEAD

    def leave(self, rank: int, finished: bool) -> None:
        self.live.remove(rank)
        self.waiting.pop(rank, None)
        self.take(rank, list(self.inboxes[rank]))
        self.one_stopped_early |= not finished

    def answer(self) -> None:
        """Answers all who can be answered, or else one who cannot."""
        while ready := [rank for rank in self.waiting if self.is_ready(rank)]:
            for rank in ready:
                self.reply(rank, self.take(rank, self.waiting.pop(rank).messages))
        if self.live and len(self.waiting) == len(self.live):
            rank = min(self.waiting, key=lambda rank: (self.waiting[rank].waiter, rank))
            if self.waiting.pop(rank).waiter != Waiter.HOST:
                return self.reply(rank, Refusal.NOT_YET)
            self.hangs |= not self.one_stopped_early
            self.reply(rank, Refusal.HANG if self.hangs else Refusal.PEER_STOPPED)

    def is_ready(self, rank: int) -> bool:
        messages = self.waiting[rank].messages
        return all(each in self.inboxes[rank] for each in messages) if messages else self.backlogs[rank] < BACKLOG_BYTES

    def take(self, rank: int, messages: list[tuple[Hashable, int]]) -> list[bytes]:
        found = [self.inboxes[rank].pop(message) for message in messages]
        for (_, sender), data in zip(messages, found, strict=True):
            self.backlogs[sender] -= len(data) + OVERHEAD
        return found
