"""`capture`. tests/gpu/capture_on_nccl.py holds the same scripts against real NCCL."""

import collections
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import cases
import pytest
import torch
import torch.distributed as dist

import debubble

ROOT = Path(__file__).resolve().parents[2]
OWN, REFERENCE = cases.own_cases(), cases.reference_cases()


@pytest.mark.parametrize("name", OWN)
def test_own_scripts(name):
    result = debubble.check(cases.record(OWN[name]))
    assert result.verdict == OWN[name]["verdict"], result
    assert all(warning.kind.startswith("hangs_") for warning in result.warnings), result


@pytest.mark.parametrize("name", REFERENCE)
def test_reference_scripts(name):
    case = REFERENCE[name]
    program = cases.record(case)
    result = debubble.check(program)
    assert result.verdict == case["verdict"], result
    if case["finding"]:
        assert result.findings[0].kind == case["finding"] and f"{name}:{case['line']}" in result.findings[0].message
    counts = collections.Counter(each["op"] for op in program["workers"][0] for each in [op, *op.get("ops", [])])
    assert all(counts[kind] >= least for kind, least in case["at_least"].items()), counts


def test_the_command_shows_the_lines_and_keeps_the_program(command):
    done = command("capture", "--python", sys.executable, ROOT / "examples/rank0_logs.py", "-o", "program.json")
    assert done.returncode == 1 and "loss " in done.stderr and done.stdout == command("check", "program.json").stdout
    shown = (ROOT / "docs/capture.md").read_text().split("examples/rank0_logs.py\n")[1].split("```")[0]
    assert done.stdout == shown


def test_fix_names_the_lines_to_batch(script, command):
    script("assert sys.argv[1:] == ['--steps', '2']\ndist.send(x, 1 - rank)\ndist.recv(x.clone(), 1 - rank)")
    done = command("capture", "--python", sys.executable, "--fix", "--json", "train.py", "--", "--steps", "2")
    result = json.loads(done.stdout)
    assert (done.returncode, result["verdict"]) == (1, "unsafe")
    assert all(place in result["fix"]["changes"][0]["description"] for place in ("train.py:4", "train.py:5"))


def test_a_function_runs_on_sixteen_ranks_and_opens_no_port():
    total = sum(range(16))

    def step(scale):
        dist.init_process_group("nccl")
        dist.all_reduce(x := torch.tensor(scale * dist.get_rank(), device="cuda"))
        assert x.item() == scale * total
        own = {os.path.realpath(path).rpartition("[")[2][:-1] for path in Path("/proc/self/fd").iterdir()}
        tables = [Path("/proc/net", name) for name in ("tcp", "tcp6", "udp")]
        assert not own & {line.split()[9] for table in tables if table.exists() for line in table.open()}

    result = debubble.capture(step, nproc=16, args=[3])
    assert result.verdict == "safe" and [rank.calls for rank in result.ranks] == [1] * 16, result


def test_a_finding_in_a_function_shows_its_line_once():
    def step():
        dist.init_process_group("nccl")
        if dist.get_rank():
            dist.barrier()

    result = debubble.capture(step)
    assert len(result.findings) == 1, result
    assert f"test_capture.py:{step.__code__.co_firstlineno + 3}: dist.barrier()" in str(result)


def test_the_recorder_ends_with_its_caller_while_it_imports_pytorch(script, tmp_path, monkeypatch):
    (tmp_path / "torch.py").write_text("import time; print('importing', flush=True); time.sleep(1000)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    words = [sys.executable, "-m", "debubble", "capture", "--python", sys.executable, script("")]
    process = subprocess.Popen(words, stderr=subprocess.PIPE, text=True)
    assert any("importing" in line for line in process.stderr)
    process.send_signal(signal.SIGINT)
    process.communicate(timeout=60)
    assert process.returncode != 0


@pytest.mark.parametrize(
    ("text", "limits", "endings", "words"),
    [
        ("1 / rank; dist.all_reduce(x); x.tolist()", {}, ["crashed", "waiting"], "ZeroDivisionError"),
        ("dist.all_reduce(x); sys.exit(2)", {}, ["crashed"] * 2, "SystemExit: 2, at train.py:3"),
        ("rank and os.kill(os.getpid(), 9)", {}, ["finished", "crashed"], "signal 9"),
        ("rank and os.abort()", {}, ["finished", "crashed"], 'train.py", line 3'),
        ("os._exit(0)", {}, ["crashed"] * 2, "exited with 0"),
        ("while True: dist.all_reduce(x)", {"max_calls": 600}, ["call_limit"] * 2, "limit of 600 calls"),
        ("o = torch.optim.SGD([x])\nwhile True: o.step()", {"max_steps": 2}, ["step_limit"] * 2, "limit of 2 steps"),
        ("time.sleep(1000)", {"time_limit_s": 1}, ["time_limit"] * 2, "time limit"),
    ],
)
def test_a_run_that_is_cut_short_is_never_safe(checked, text, limits, endings, words):
    result = checked(text, **limits)
    assert (result.verdict, [rank.ending for rank in result.ranks]) == ("inconclusive", endings), result
    assert words in str(result)


def test_a_finding_before_a_crash_stands(checked):
    result = checked("dist.all_reduce(x[rank:]); 1 / 0")
    assert result.findings[0].kind == "size_mismatch" and "Traceback" in str(result)


def test_a_mismatch_brings_no_garbage(checked):
    result = checked("dist.broadcast(x, 0) if rank == 0 else dist.all_gather_object([0, 0], 'own')")
    assert result.findings[0].kind == "collective_mismatch" and "allocate" not in str(result), result


def test_gloo_blocks_the_host_and_needs_no_connecting(checked):
    start = "gloo, y = dist.new_group(backend='gloo'), torch.ones(4)\n"
    ring = "[w.wait() for w in (dist.irecv(y, (rank - 1) % 3, gloo), dist.isend(y.clone(), (rank + 1) % 3, gloo))]"
    assert checked(start + ring, ranks=3).verdict == "safe"
    assert checked(start + "dist.send(y, 1 - rank, gloo); dist.recv(y, 1 - rank, gloo)").verdict == "unsafe"


def test_what_is_not_reproduced_draws_a_warning(checked):
    result = checked("dist.all_reduce(x, async_op=True).is_completed()\ndist.all_reduce(x.cpu())")
    assert [(each.kind, each.message[:10]) for each in result.warnings] == [
        ("polling", "train.py:3"),
        ("cpu_tensor", "train.py:4"),
    ]


def test_a_checkpoint_that_is_saved_in_the_background_is_safe(checked):
    text = """
        import torch.distributed.checkpoint as dcp
        saving = dcp.async_save({'x': x}, checkpoint_id='saved', process_group=dist.new_group(backend='cpu:gloo,cuda:nccl'))
        dist.all_reduce(x); x.tolist(); saving.result()
    """
    result = checked(text)
    assert result.verdict == "safe" and "async_save" in result.warnings[0].message, result


def test_the_profiler_asks_nothing_of_the_gpu(checked, capfd):
    result = checked(
        "with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]): dist.all_reduce(x)"
    )
    assert result.verdict == "safe" and "Failed to record" not in capfd.readouterr().err, result


def test_memory_does_not_grow_with_the_steps(checked):
    """The root never waits for the others, so its 300 MiB would pile up in the launcher."""
    text = """
        def resident(pid):
            return int(open(f'/proc/{pid}/statm').read().split()[1]) * os.sysconf('SC_PAGE_SIZE')
        before = resident(os.getpid()) + resident(os.getppid())
        for step in range(300):
            (dist.recv if rank else dist.isend)(torch.ones(1 << 18, device='cuda'), 1 - rank)
            time.sleep(0.002 * rank)
        assert resident(os.getpid()) + resident(os.getppid()) - before < 150 << 20
    """
    assert (result := checked(text)).verdict == "safe", result


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_no_process_outlives_the_command(script, ending):
    script("""
        import subprocess
        subprocess.Popen([sys.executable, '-c', 'import time; time.sleep(1000)'], start_new_session=True)
        print('started'); time.sleep(1000)
    """)
    words = [sys.executable, "-m", "debubble", "capture", "--python", sys.executable, "train.py"]
    process = subprocess.Popen(words, stderr=subprocess.PIPE, text=True)
    assert any("started" in line for line in process.stderr)
    process.send_signal(ending)
    process.communicate(timeout=120)  # Every process holds the pipe, so it ends only when all have.
    assert process.returncode != 0


def test_a_python_without_pytorch_is_named(script, command, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    done = command("capture", "--python", tmp_path / "bare/bin/python", script(""))
    assert done.returncode == 3 and "needs both the debubble package and PyTorch" in done.stderr
