"""Joins the ranks' logs into a program. A log has a line for each record: its kind, a space, and JSON."""

import json
import signal
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

from .settings import Settings


def log_path(folder: Path, rank: int) -> Path:
    return folder / f"rank{rank}.log"


def fault_path(folder: Path, rank: int) -> Path:
    """Where Python writes its stack if the rank dies of a signal."""
    return folder / f"rank{rank}.fault"


def records(folder: Path, rank: int) -> Iterator[tuple[str, str]]:
    path = log_path(folder, rank)
    path.touch()
    with path.open(encoding="utf-8") as log:
        for line in log:
            if line.endswith("\n"):  # A rank may be killed in the middle of a line.
                kind, _, text = line[:-1].partition(" ")
                yield kind, text


def write_program(
    out: TextIO, settings: Settings, folder: Path, statuses: dict[int, int], hangs: bool, timed_out: bool
) -> None:
    comms: dict[str, list[int]] = {}
    lines: dict[str, str] = {}
    warnings: dict[str, dict[str, str]] = {}
    connected: set[tuple[str, int, int]] = set()
    rules: dict[str, dict[str, Any]] = {}
    ranks = []
    for rank in range(settings.nproc):
        ending = unreported_ending(statuses[rank], timed_out, fault_path(folder, rank))
        calls = 0
        for kind, text in records(folder, rank):
            calls += kind == "call"
            value = None if kind in ("op", "call", "about", "use") else json.loads(text)
            match kind, value:
                case "comm", [name, members]:
                    comms[name] = members
                case "rules", [name, own]:
                    rules[name] = own
                case "line", [place, code]:
                    lines[place] = code
                case "warning", [name, message]:
                    warnings[message] = {"kind": name, "message": message}
                case "connected", [comm, sender, receiver]:
                    connected.add((comm, sender, receiver))
                case "end", dict():
                    ending = value
        ranks.append({**ending, "calls": calls})

    capture = {"ranks": ranks, "hangs": hangs, "warnings": list(warnings.values()), "lines": lines}
    out.write(f'{{"format": "debubble-program", "version": 1,\n "capture": {json.dumps(capture)[:-1]},\n')
    out.write(f'  "communicators": {json.dumps(rules)},\n  "calls": [')
    for rank in range(settings.nproc):
        calls_of_rank = script_calls(folder, rank, first_op=sum(rank in channel[1:] for channel in connected))
        out.write((",\n   " if rank else "\n   ") + json.dumps(calls_of_rank))
    out.write(f']}},\n "comms": {json.dumps(comms)},\n "workers": [')
    for rank in range(settings.nproc):
        out.write(",\n  [" if rank else "\n  [")
        out.writelines(
            (",\n   " if index else "\n   ") + op for index, op in enumerate(ops(folder, rank, sorted(connected)))
        )
        out.write("]")
    out.write("]}\n")


def script_calls(folder: Path, rank: int, first_op: int) -> list[dict[str, Any]]:
    """For each call: which op it is, and before which op the script first uses its tensors."""
    calls: list[dict[str, Any]] = []
    place = first_op
    for kind, text in records(folder, rank):
        place += kind in ("op", "call")
        if kind == "about":
            calls.append({"op": place, **json.loads(text)})
        elif kind == "use":
            calls[int(text)]["first_use"] = place
    return calls


def ops(folder: Path, rank: int, connected: list[tuple[str, int, int]]) -> Iterator[str]:
    """A rank's ops. Gloo connects all ranks when a group is made, so an empty message first warms each such channel."""
    for comm, sender, receiver in connected:
        if rank in (sender, receiver):
            kind, peer = ("send", receiver) if rank == sender else ("recv", sender)
            yield json.dumps({"op": kind, "name": "connect", "peer": peer, "comm": comm, "stream": "setup"})
    yield from (text for kind, text in records(folder, rank) if kind in ("op", "call"))


def unreported_ending(status: int, timed_out: bool, fault: Path) -> dict[str, Any]:
    """The ending of a rank that did not write one."""
    if timed_out:
        return {"ending": "time_limit", "detail": "ran into the time limit, outside Python"}
    cause = f"died of signal {-status} ({signal.strsignal(-status)})" if status < 0 else f"exited with {status}"
    stack = fault.read_text(errors="replace").partition("\nExtension modules")[0].strip() if fault.exists() else ""
    return {"ending": "crashed", "detail": cause, **({"traceback": stack} if stack else {})}
