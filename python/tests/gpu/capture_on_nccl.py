"""Holds `capture` against real PyTorch and NCCL, with all ranks on one GPU.

usage: capture_on_nccl.py run SEEN.json [NAME...]    on the GPU machine, which needs only PyTorch
       capture_on_nccl.py compare SEEN.json          anywhere that has the package

A script that capture calls safe must complete, and any other must hang or fail. The calls in each rank's Flight Recorder
must be the captured ones: all of them, or after a hang the first ones.
"""

import json
import math
import os
import pickle
import runpy
import signal
import sys
import tempfile
import threading
import time
import traceback
from pathlib import Path

os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # No import may start CUDA before the fork.
import torch
import torch._dynamo

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
import cases

# Kernels that wait for ever slow all others down, so the scripts that should complete go first.
AT_ONCE, LIMITS_S = 11, {"safe": 20, "unsafe": 12}
START_S = 10
ONE_GPU = {"NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1", "NCCL_RAS_ENABLE": "0", "NCCL_NET_PLUGIN": "none"}
SIZES = {"Byte": 1, "Bool": 1, "Half": 2, "BFloat16": 2, "Int": 4, "Float": 4, "Long": 8, "Double": 8, "UNKNOWN_SCALAR": 0}


def run_rank(case, rank, port, path):
    def report(outcome, detail=""):
        path.write_text(json.dumps({"outcome": outcome, "detail": detail, "entries": None}))
        dump = pickle.loads(torch._C._distributed_c10d._dump_nccl_trace(includeStackTraces=False))
        keys = ("profiling_name", "input_sizes", "output_sizes", "input_dtypes", "output_dtypes", "process_group")
        entries = [{key: entry.get(key) for key in keys} for entry in dump.get("entries", [])]
        path.write_text(json.dumps({"outcome": outcome, "detail": detail, "entries": entries}))
        if outcome != "hangs":
            os._exit(0)

    def give_up():
        frames = traceback.extract_stack(sys._current_frames()[threading.main_thread().ident])
        report("hangs", " ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in frames[-6:]))

    os.environ.update(ONE_GPU, NCCL_HOSTID=f"rank{rank}", RANK=str(rank), WORLD_SIZE=str(case["ranks"]), LOCAL_RANK="0")
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port), GLOO_SOCKET_IFNAME="lo")
    os.environ.update(TORCH_FR_BUFFER_SIZE="2000")
    if case["verdict"] == "safe" and case["script"].endswith("mapping.py"):  # Streams that share a queue could hang.
        os.environ.update(CUDA_DEVICE_MAX_CONNECTIONS="16")
    for output in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), output)
    torch.cuda.set_device(0)  # With many processes this can take longer than a script, so the clock starts after it.
    threading.Timer(LIMITS_S[case["verdict"]], give_up).start()
    sys.argv = [case["script"], *case["args"]]
    try:
        runpy.run_path(case["script"], run_name="__main__")
        report("completes")
    except BaseException:  # noqa: BLE001
        report("fails", traceback.format_exc()[-600:])


def run_wave(wave, folder, first_port):
    pids, start = [], time.monotonic()
    for port, (name, case) in enumerate(wave.items(), first_port):
        for rank in range(case["ranks"]):
            if (pid := os.fork()) == 0:
                run_rank(case, rank, port, folder / f"{name}.{rank}")
            pids.append(pid)
    paths = {name: [folder / f"{name}.{rank}" for rank in range(case["ranks"])] for name, case in wave.items()}
    limit = max(LIMITS_S[case["verdict"]] for case in wave.values()) + START_S
    while time.monotonic() - start < limit and not all(path.exists() for each in paths.values() for path in each):
        time.sleep(0.2)
    time.sleep(1)
    for pid in pids:
        os.kill(pid, signal.SIGKILL)
    for pid in pids:
        os.waitpid(pid, 0)
    silent = {"outcome": "never started", "detail": "", "entries": None}
    print(f"{len(wave)} scripts took {time.monotonic() - start:.0f} s", flush=True)
    return {name: [json.loads(path.read_text()) if path.exists() else silent for path in paths[name]] for name in wave}


def outcome(ranks):
    return next(
        each
        for each in ("never started", "fails", "hangs", "completes")
        if any(rank["outcome"] == each for rank in ranks)
    )


def run(all_cases, output):
    seen = {}
    for verdict in LIMITS_S:
        names = [name for name, case in all_cases.items() if case["verdict"] == verdict]
        waves = math.ceil(len(names) / AT_ONCE)
        for index in range(waves):
            with tempfile.TemporaryDirectory() as folder:
                seen |= run_wave(
                    {name: all_cases[name] for name in names[index::waves]}, Path(folder), 29600 + len(seen)
                )
            output.write_text(json.dumps(seen))
    for name, ranks in seen.items():
        is_expected = (outcome(ranks) == "completes") == (all_cases[name]["verdict"] == "safe")
        print(name, outcome(ranks), "" if is_expected else [rank["detail"] for rank in ranks])


def recorded_calls(entries):
    """Each call as a kind and its bytes. A batch's sends and receives stand before the entry that closes it."""
    for entry in entries:
        name = entry["profiling_name"].removeprefix("nccl:").lstrip("_")
        kinds = ("send", "recv", "all_reduce", "all_gather", "reduce_scatter", "all_to_all", "broadcast", "reduce")
        kind = next((kind for kind in (*kinds, "gather", "scatter") if name.startswith(kind)), None)
        if kind:
            sides = [zip(entry[f"{side}_sizes"], entry[f"{side}_dtypes"], strict=True) for side in ("input", "output")]
            yield kind, max(sum(math.prod(shape) * SIZES[dtype] for shape, dtype in side) for side in sides)


def captured_calls(ops):
    """The same. The Flight Recorder has one entry for a collective that NCCL builds from sends and receives."""
    for op in ops:
        call = op.get("name", "").partition(" at ")[0]
        if call == "batch_isend_irecv":
            yield from captured_calls(op.get("ops", []))
        elif op["op"] == "group":
            yield call, None
        elif "bytes" in op:
            yield op["op"], op["bytes"]


def compare(all_cases, seen):
    import debubble

    agree = matched = calls = 0
    for name, ranks in seen.items():
        program = cases.record(all_cases[name])
        verdict, is_same = debubble.check(program).verdict, True
        for rank, ops in zip(ranks, program["workers"], strict=True):
            real, ours = list(recorded_calls(rank["entries"] or [])), list(captured_calls(ops))
            pairs = list(zip(real, ours, strict=False))
            is_whole = len(real) == len(ours) or outcome(ranks) != "completes"
            if not (is_whole and all(one[0] == other[0] and other[1] in (None, one[1]) for one, other in pairs)):
                is_same = False
                print(f"  recorded {real}\n  captured {ours}")
            calls += len(pairs)
        agree += verdict == {"completes": "safe", "hangs": "unsafe", "fails": "unsafe"}.get(outcome(ranks))
        matched += is_same
        print(f"{name}: {verdict}, {outcome(ranks)}" + ("" if is_same else ", and its calls differ"))
    print(
        f"Of {len(seen)} scripts, {agree} did as capture said, and {matched} made the same calls; {calls} calls compared"
    )
    return agree == matched == len(seen)


if __name__ == "__main__":
    mode, path, *names = sys.argv[1:]
    chosen = {
        name: case for name, case in (cases.own_cases() | cases.reference_cases()).items() if name in (names or [name])
    }
    run(chosen, Path(path)) if mode == "run" else sys.exit(not compare(chosen, json.loads(Path(path).read_text())))
