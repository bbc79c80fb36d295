"""Time `debubble diagnose` on many large traces, beside HolisticTraceAnalysis loading the same files.

    python benches/read_traces.py target/release/debubble rank0.json.gz

The given trace, which needs step markers, is repeated in time until it is large. The ranks' files are hard links to that
one file, so they come from the page cache. HolisticTraceAnalysis must be installed for this Python.
"""

import argparse
import gzip
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

LOAD = """
import sys
from hta.common.trace import Trace
Trace(trace_files=dict(enumerate(sys.argv[1:])), trace_dir="").load_traces()
"""


def repeated(event: dict[str, Any], copy: int, length: float) -> dict[str, Any]:
    """The event in a later copy of the trace."""
    event = event | {"ts": round(event["ts"] + copy * length, 3)}
    if event.get("name", "").startswith("ProfilerStep#"):
        event["name"] = f"ProfilerStep#{int(event['name'].split('#')[1]) + 1000 * copy}"
    if "id" in event:
        event["id"] += 10**7 * copy
    arguments = event.get("args", {})
    numbers = {name: arguments[name] + 10**7 * copy for name in ("correlation", "External id") if name in arguments}
    return event | {"args": arguments | numbers} if numbers else event


def write_large(source: Path, target: Path, size: int) -> None:
    with (gzip.open if source.suffix == ".gz" else open)(source, "rt") as file:
        trace = json.load(file)
    events = [event for event in trace.pop("traceEvents") if event["ph"] != "M"]
    length = 1.01 * (max(event["ts"] for event in events) - min(event["ts"] for event in events))
    # Without a rank of their own, the files are taken in order.
    trace["distributedInfo"] = {}
    with target.open("w") as out:
        out.write(json.dumps(trace)[:-1] + ', "traceEvents": [\n')
        copy = 0
        while out.tell() < size:
            out.write(",\n" * (copy > 0) + ",\n".join(json.dumps(repeated(event, copy, length)) for event in events))
            copy += 1
        out.write("]}")


def measure(name: str, command: list[str], files: list[Path]) -> None:
    start = time.monotonic()
    process = subprocess.Popen([*command, *map(str, files)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{name} failed")
    seconds, cpu = time.monotonic() - start, usage.ru_utime + usage.ru_stime
    print(f"{name}, {len(files)} files: {seconds:.1f} s, {cpu:.1f} s of CPU, {usage.ru_maxrss / 1024:.0f} MiB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("binary")
    parser.add_argument("trace", type=Path)
    parser.add_argument("--megabytes", type=int, default=200)
    parser.add_argument("--files", type=int, default=64)
    parser.add_argument("--compared", type=int, default=4, help="how many of the files both tools read")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, f"rank{rank}.json") for rank in range(options.files)]
        write_large(options.trace, files[0], options.megabytes * 10**6)
        for file in files[1:]:
            file.hardlink_to(files[0])
        measure("debubble", [options.binary, "diagnose"], files)
        measure("debubble", [options.binary, "diagnose"], files[: options.compared])
        measure("HolisticTraceAnalysis", [sys.executable, "-c", LOAD], files[: options.compared])


if __name__ == "__main__":
    main()
