"""Calls debubble from a 2-rank job that already uses CUDA and NCCL, on one GPU. After each call the job's own all-reduce
must still work.

usage: torchrun --standalone --local-addr 127.0.0.1 --nproc-per-node 2 inside_a_job.py [CALL...]
"""

import faulthandler
import os
import signal
import sys
import tempfile
import time
import traceback
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist

import debubble

MODEL = {"model_type": "llama", "hidden_size": 1024, "intermediate_size": 4096, "num_hidden_layers": 4}
MODEL |= {"num_attention_heads": 16, "max_position_embeddings": 1024, "vocab_size": 32000}
CALL_LIMIT_S = 90


def simulate(folder):
    assert debubble.simulate("1f1b", workers=4, forward="2ms").step_time_ns == 66_000_000


def predict(folder):
    result = debubble.predict(model="llama3-8b", gpus=16, tensor_parallel=2, pipeline_parallel=2, global_batch=32)
    assert result.verdict == "safe" and 0.2 < result.mfu < 0.7, result


def profile(folder):
    short = {"parts": "layer", "tokens": 1024, "microbatch_size": 1, "warm_up": "50ms", "time": "50ms"}
    table = debubble.profile(model=MODEL, output=folder / "table.json", **short)
    print(table)
    assert table.source.gpu == torch.cuda.get_device_name() and len(table.points) == 1, table.to_dict()
    results = [debubble.simulate("1f1b", layers=4, costs=each) for each in (table, folder / "table.json")]
    assert results[0].step_time_ns == results[1].step_time_ns > 0
    assert any(cost.origin == "measured" for cost in results[0].costs), results[0].costs


def replay(folder):
    print(result := debubble.replay("1f1b", workers=4, microbatches=8, forward="2ms"))
    assert result.observed == "completes" and result.agrees and abs(result.step_time_error) < 0.05, result
    assert "<svg" in result.to_svg()


def replay_on_every_rank(folder):
    """The job's ranks become the replay's, on communicators of its own."""
    print(result := debubble.replay("1f1b", workers=2, microbatches=4, message="1MiB", via="nccl", untimed=True))
    assert (result.observed == "completes" and result.agrees) if dist.get_rank() == 0 else result.to_dict() == {}


def validate(folder):
    print(result := debubble.validate(only="verdicts", output=folder))
    assert result.verdicts and not result.not_run and (folder / "report.md").exists(), result
    assert all(case.observed == case.expected for case in result.verdicts), result


def interrupted(folder):
    """Ctrl-C, two seconds into a replay of over a minute."""
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.alarm(2)
    start = time.monotonic()
    try:
        result = debubble.replay("1f1b", forward="1s")
    except KeyboardInterrupt:
        assert time.monotonic() - start < 5
    else:
        raise AssertionError(f"it ran to its end: {result}")


CALLS = {
    each.__name__: each for each in (simulate, predict, profile, replay, replay_on_every_rank, validate, interrupted)
}


def succeeds(call):
    def time_out(*_):
        raise TimeoutError(f"{call.__name__} took over {CALL_LIMIT_S} s")

    signal.signal(signal.SIGALRM, time_out)
    signal.alarm(CALL_LIMIT_S)
    try:
        with tempfile.TemporaryDirectory() as folder:
            call(Path(folder))
    except Exception:  # noqa: BLE001
        traceback.print_exc()
        return False
    finally:
        signal.alarm(0)
    return True


def all_reduce_works():
    rank, ranks = dist.get_rank(), dist.get_world_size()
    dist.all_reduce(values := torch.full((1 << 20,), rank + 1.0, device="cuda"))
    return bool((values == ranks * (ranks + 1) / 2).all())


def main():
    rank, failed = int(os.environ["RANK"]), []
    os.environ.update(NCCL_HOSTID=f"rank{rank}", NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1", NCCL_RAS_ENABLE="0")
    os.environ.update(NCCL_NET_PLUGIN="none", GLOO_SOCKET_IFNAME="lo")
    dist.init_process_group("nccl", timeout=timedelta(seconds=CALL_LIMIT_S))
    # A rank waits on the host, since a waiting NCCL kernel would take turns on the GPU with what is being timed.
    hosts = dist.new_group(backend="gloo")
    assert all_reduce_works()
    for name in sys.argv[1:] or CALLS:
        faulthandler.dump_traceback_later(CALL_LIMIT_S + 30, exit=True)
        start, takes_part = time.monotonic(), rank == 0 or name == "replay_on_every_rank"
        dist.all_reduce(failures := torch.tensor(int(takes_part and not succeeds(CALLS[name]))), group=hosts)
        assert all_reduce_works(), f"the job's all-reduce is wrong after {name}"
        failed += [name] * bool(failures)
        if rank == 0:
            outcome, took = "FAILED" if failures else "ok", time.monotonic() - start
            print(f"== {name}: {outcome} in {took:.1f} s, and the job's all-reduce still works", flush=True)
    faulthandler.cancel_dump_traceback_later()
    dist.destroy_process_group()
    assert not failed, failed


if __name__ == "__main__":
    main()
