"""The parent of the ranks. It imports PyTorch once, forks, serves the mailbox, and leaves no process behind."""

import contextlib
import ctypes
import fcntl
import importlib
import json
import os
import signal
import sys
import tempfile
import time
from multiprocessing.connection import Connection, Pipe, wait
from pathlib import Path

from .mailbox import Mailbox
from .program import write_program
from .settings import PROTOCOL, Settings

PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER = 1, 36
# How long a rank has to write its traceback after the time limit.
GRACE_S = 3.0
# The caller holds the other end of standard input, so its end means that the caller has stopped or died.
CALLER = 0


def main() -> None:
    fields = json.loads(sys.argv[1])
    if fields.pop("protocol") != PROTOCOL:
        sys.exit("the debubble package of this Python is from another release than the command")
    settings = Settings(**fields)
    output = os.fdopen(os.dup(1), "w", encoding="utf-8")
    os.dup2(2, 1)
    # Compiled code would not pass through the stand-ins for CUDA, and a real GPU must stay out of it.
    os.environ.update(CUDA_VISIBLE_DEVICES="", TORCHDYNAMO_DISABLE="1", PYTORCH_JIT="0", OMP_NUM_THREADS="1")
    import_pytorch()
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, lambda *_: sys.exit(1))
    prctl(PR_SET_CHILD_SUBREAPER, 1)

    status = 1
    with contextlib.suppress(SystemExit), tempfile.TemporaryDirectory(prefix="debubble-capture-") as name, output:
        ranks = Ranks(settings, Path(name))
        try:
            ranks.start(output.fileno())
            ranks.serve()
        finally:
            ranks.kill()
        write_program(output, settings, Path(name), ranks.statuses, ranks.mailbox.hangs, ranks.timed_out)
        status = 0
    os._exit(status)  # Unloading PyTorch takes longer than many captures.


def import_pytorch() -> None:
    """That takes seconds, and there is nothing to clean up yet. So if the caller stops meanwhile, SIGIO ends this process."""
    flags = fcntl.fcntl(CALLER, fcntl.F_GETFL)
    fcntl.fcntl(CALLER, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(CALLER, fcntl.F_SETFL, flags | os.O_ASYNC)
    if wait([CALLER], 0):
        sys.exit(1)
    importlib.import_module(".rank", __package__)
    fcntl.fcntl(CALLER, fcntl.F_SETFL, flags)


def prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, value, 0, 0, 0)


class Ranks:
    """The ranks' processes. Each leads a process group, which holds its data loaders too."""

    def __init__(self, settings: Settings, folder: Path) -> None:
        self.settings, self.folder = settings, folder
        self.pids: dict[int, int] = {}
        self.statuses: dict[int, int] = {}
        self.connections: dict[int, Connection] = {}
        self.mailbox = Mailbox(settings.nproc, self.reply)
        self.timed_out = False

    def start(self, output: int) -> None:
        from . import rank as rank_module

        for rank in range(self.settings.nproc):
            self.connections[rank], theirs = Pipe()
            if (pid := os.fork()) == 0:
                try:
                    os.setsid()
                    prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
                    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
                    os.close(output)
                    for connection in self.connections.values():
                        connection.close()
                    rank_module.run(rank, self.settings, self.folder, theirs)
                finally:
                    os._exit(1)
            self.pids[rank] = pid
            theirs.close()

    def serve(self) -> None:
        deadline = time.monotonic() + self.settings.time_limit_s
        while self.connections:
            ready = wait([CALLER, *self.connections.values()], min(max(deadline - time.monotonic(), 0), 60))
            if CALLER in ready:
                sys.exit(1)
            if time.monotonic() >= deadline:
                return self.time_out()
            for rank in [rank for rank, connection in self.connections.items() if connection in ready]:
                try:
                    self.mailbox.handle(rank, self.connections[rank].recv())
                except (EOFError, OSError):
                    self.connections.pop(rank).close()
                    self.mailbox.leave(rank, finished=self.reap(rank) == 0)
            self.mailbox.answer()

    def reply(self, rank: int, message: object) -> None:
        with contextlib.suppress(OSError):  # A dead rank is noticed when its connection is read.
            self.connections[rank].send(message)

    def time_out(self) -> None:
        """Has each rank write where it stands."""
        self.timed_out = True
        for rank in self.connections:
            os.kill(self.pids[rank], signal.SIGURG)
        deadline, connections = time.monotonic() + GRACE_S, list(self.connections.values())
        while connections and time.monotonic() < deadline:
            for connection in wait(connections, deadline - time.monotonic()):
                assert isinstance(connection, Connection)
                if not os.read(connection.fileno(), 1 << 20):
                    connections.remove(connection)

    def reap(self, rank: int) -> int:
        pid = self.pids.pop(rank)
        for kill in (os.killpg, os.kill):
            with contextlib.suppress(ProcessLookupError, PermissionError):
                kill(pid, signal.SIGKILL)
        self.statuses[rank] = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        return self.statuses[rank]

    def kill(self) -> None:
        for rank in list(self.pids):
            self.reap(rank)
        while orphans := children():
            for pid in orphans:
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)


def children() -> list[int]:
    """This process's children. On Linux, every process whose parent among the ranks has died becomes one."""
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            if int(stat.read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                found.append(int(stat.parent.name))
    return found
