"""The package without PyTorch."""

import dataclasses
import doctest
import inspect
import json
import multiprocessing
import os
import pickle
import re
import signal
import subprocess
import sys
import threading
from datetime import timedelta
from pathlib import Path

import pytest

import debubble
from debubble.actions import backward, backward_input, backward_weight, forward, overlapped

ROOT = Path(__file__).resolve().parents[2]
CONFIG = json.loads((ROOT / "examples/small-model.config.json").read_text())
TRACE, LAUNCH = ROOT / "tests/released/inputs/trace.json", ROOT / "examples/launch/llama3-8b.toml"
REPLAY, DUMPS = ROOT / "examples/1f1b.h200.replay.json", ROOT / "examples/checking/hang"
EXCHANGE = ROOT / "examples/checking/exchange.json"
ENDLESS_SEARCH = {"workers": 8, "microbatches": 64, "chunks": 2, "transfer_time": 0.3, "transfers": "pytorch-2.11"}
ENDLESS_SEARCH |= {"time_limit": "3600s"}


@pytest.mark.parametrize(
    ("line", "call"),
    [
        ("simulate zb-v -p 2 --forward 2ms", lambda: debubble.simulate("zb-v", workers=2, forward="2ms")),
        ("simulate 1f1b -p 2 --forward 1,2.5", lambda: debubble.simulate("1f1b", workers=2, forward=[1, 2.5])),
        ("simulate 1f1b --update 3ms", lambda: debubble.simulate("1f1b", update=timedelta(milliseconds=3))),
        ("simulate 1f1b --activation 1GB", lambda: debubble.simulate("1f1b", activation=1e9, chunks=None)),
        ("check 1f1b --serial", lambda: debubble.check("1f1b", serial=True)),
        ("compare -p 2,3", lambda: debubble.compare(workers=range(2, 4))),
        ("search -p 2 -m 4 -v 1", lambda: debubble.search(workers=2, microbatches=4, chunks=1)),
        (f"check {EXCHANGE} --fix", lambda: debubble.check(EXCHANGE, fix=True)),
        (f"check {DUMPS}", lambda: debubble.check(DUMPS)),
        (f"diagnose {TRACE} --layers 4", lambda: debubble.diagnose(TRACE, layers=4)),
        (f"plot {REPLAY}", lambda: debubble.plot(REPLAY)),
        (f"predict {LAUNCH} --gpus 8 --compile off", lambda: debubble.predict(LAUNCH, gpus=8, compile=False)),
        ("plan --model gpt3-1b --gpus 1,2", lambda: debubble.plan(model="gpt3-1b", gpus=[1, 2])),
    ],
)
def test_a_function_gives_what_its_command_prints(command, line, call):
    result = call()
    assert result.to_dict() == json.loads(command(*line.split(), "--json").stdout)
    assert str(result) == command(*line.split()).stdout


@pytest.mark.parametrize(
    ("line", "call"),
    [
        ("export zb-v --to program", lambda **output: debubble.export("zb-v", to="program", **output)),
        (f"import {TRACE}", lambda **output: debubble.import_([TRACE], **output)),
    ],
)
def test_a_function_writes_what_its_command_writes(command, tmp_path, line, call):
    """These commands print a file, and have no `--json`."""
    call(output=(path := tmp_path / "written.json"))
    assert call().text == command(*line.split()).stdout == path.read_text() != ""


def test_every_command_is_a_documented_function(command):
    listed = command("--help").stdout.split("Commands:\n")[1].split("\n\n")[0]
    for name in set(re.findall(r"^  (\w+)", listed, re.MULTILINE)) - {"help", "completions"}:
        function = getattr(debubble, "import_" if name == "import" else name)
        assert function.__name__ in debubble.__all__
        for keyword in inspect.signature(function).parameters:
            assert f"\n    {keyword}: " in function.__doc__


def test_the_stubs_follow_the_options():
    written = subprocess.run([sys.executable, ROOT / "scripts/write-stubs"], capture_output=True, text=True, check=True)
    assert written.stdout == (ROOT / "python/debubble/_commands.pyi").read_text(), "run `.ci/run wheel stubs`"


@pytest.mark.parametrize("module", [debubble, debubble.actions])
def test_the_docstrings_hold(module):
    result = doctest.testmod(module)
    assert result.attempted and not result.failed


def test_importing_needs_no_other_package():
    code = "import sys, debubble; debubble.check('1f1b'); print({'torch', 'pandas', 'numpy'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "set()\n"


@pytest.mark.parametrize(
    ("options", "keyword", "words"),
    [
        ({"transfer_time": "soon"}, "transfer_time", "soon"),
        ({"workers": -1}, "workers", "whole number"),
        ({"forward": float("nan")}, "forward", "nan"),
        ({"forward": object()}, "forward", "cannot stand here"),
        ({"memory_limit": "1GiB"}, "memory_limit", "give activation or model"),
        ({"costs": "missing.json", "output": "a.svg"}, "costs", "^costs: cannot read missing.json"),
        ({"output": "a.png"}, "output", "^output: a.png"),
        ({"model": {"model_type": "bert"}}, "model", "^model: .*bert"),
        ({"microbatchs": 3}, None, "microbatches"),
    ],
)
def test_an_error_names_the_keyword(options, keyword, words):
    with pytest.raises(ValueError, match=words) as raised:
        debubble.simulate("1f1b", **options)
    assert raised.value.keyword == keyword and "--" not in str(raised.value)


def test_a_path_a_dict_and_a_config_stand_for_a_file():
    class HuggingFaceConfig:
        def to_dict(self):
            return CONFIG | {"limit": float("inf"), "id2label": {0: "a"}, "dtype": complex}

    as_dataclass = dataclasses.make_dataclass("Config", CONFIG)(**CONFIG)
    models = [ROOT / "examples/small-model.config.json", CONFIG, HuggingFaceConfig(), as_dataclass]
    peaks = {debubble.simulate("1f1b", model=model).workers[0].peak_memory_bytes for model in models}
    assert len(peaks) == 1 and peaks != {0}


def test_lists_of_actions_are_a_schedule():
    rows = [[forward(stage, 0), None, backward_input(stage, 0), backward_weight(stage, 0)] for stage in range(2)]
    assert debubble.simulate(rows).step_time_ns == debubble.simulate(dict(enumerate(rows))).step_time_ns == 5_000_000
    assert debubble.export(rows, to="pytorch").text.split() == ["0F0,0I0,0W0", "1F0,1I0,1W0"]
    assert (
        debubble.check([[forward(0, 0), overlapped(forward(0, 1), backward(0, 0)), backward(0, 1)]]).verdict == "safe"
    )
    assert debubble.check([rows[0], rows[1][:-1]]).findings[0].message == "no worker runs 1W0"
    assert "nothing was written" in str(debubble.export([rows[0], rows[1][:-1]], to="pytorch"))
    with pytest.raises(ValueError, match="worker 0 needs a list"):
        debubble.check(rows[0])
    with pytest.raises(ValueError, match="0X1"):
        debubble.check([["0F0", "0X1", "0B0"]])


def test_one_call_takes_what_another_gives():
    exported = debubble.export("zb-h1", workers=2, microbatches=4, to="pytorch")
    assert debubble.simulate(exported).step_time_ns == exported.step_time_ns
    job, rows = {"model": "gpt3-1b", "workers": 2, "global_batch": 4}, [row.split(",") for row in exported.text.split()]
    assert debubble.predict(**job, schedule=rows).step_time_ns < debubble.predict(**job).step_time_ns
    table = debubble.import_(TRACE)
    assert table.to_dict() == json.loads(table.text)
    assert debubble.simulate("1f1b", workers=1, costs=table).step_time_ns == 24_000_000
    with pytest.raises(ValueError, match="holds no schedule"):
        debubble.check(debubble.simulate("1f1b"))


def test_a_replay_is_drawn_from_its_saved_timelines(tmp_path):
    debubble.replay.command.drawer({"save": str(REPLAY)})(tmp_path / "replay.svg")
    assert (tmp_path / "replay.svg").read_text() == debubble.plot(REPLAY).to_svg()


def test_results_show_in_a_notebook_convert_and_pickle():
    unsafe = debubble.check("1f1b", serial=True)
    for result in debubble.simulate("1f1b"), debubble.compare(workers=2), unsafe, debubble.diagnose(TRACE):
        assert "<svg" in result.to_svg() and result._repr_html_().startswith("<img")
        assert repr(pickle.loads(pickle.dumps(result))) == repr(result)
    assert list(debubble.simulate("1f1b", activation=1).to_pandas()["peak_memory.activations_bytes"]) == [4, 3, 2, 1]
    assert debubble.compare(workers=2).to_pandas()["step_time_ns"].is_monotonic_increasing
    assert debubble.diagnose(TRACE).to_pandas().empty and set(unsafe.to_pandas()["kind"]) == {"deadlock"}


def test_a_search_that_nothing_fits_says_what_would():
    with pytest.raises(debubble.UnsafeError, match="the least that would"):
        debubble.search(activation="1GiB", memory_limit="1MiB")


def test_a_long_call_reports_progress_releases_the_gil_and_stops_on_ctrl_c():
    is_running = threading.Event()
    threading.Thread(target=lambda: is_running.wait(120) and os.kill(os.getpid(), signal.SIGINT), daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        debubble.search(**ENDLESS_SEARCH, progress=lambda *_: is_running.set())


def test_it_works_after_fork():
    expected = debubble.compare(workers=2)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(debubble.compare, kwds={"workers": 2}).get(120).to_dict() == expected.to_dict()


def test_gpu_work_without_a_gpu_is_an_error_of_its_own(command, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(debubble.NoGpuError) as raised:
        debubble.replay("1f1b")
    printed = command("replay", "1f1b")
    assert printed.returncode == 3 and str(raised.value)[:30] in printed.stderr


def test_a_torchtitan_config_stands_for_its_launch_file():
    def config(**fields):
        return dataclasses.make_dataclass("Config", fields)(**fields)

    degrees = {"tensor_parallel_degree": 2, "data_parallel_shard_degree": 4, "pipeline_parallel_layers_per_stage": None}
    older = config(
        model=config(name="llama3", flavor="8B", converters=[]),
        training=config(seq_len=4096, local_batch_size=2),
        parallelism=config(**degrees),
        activation_checkpoint=config(mode="full"),
    )
    lengths = {
        "max_context_length": 4096,
        "num_tokens_per_microbatch_per_dp_rank": 8192,
        "num_tokens_per_train_step": -1,
    }
    full = type("FullActivationRematConfig", (), {})()
    model = config(local_compile_regions=["loss"])
    newer = config(model=model, training=config(**lengths), parallelism=config(**degrees), activation_remat=full)
    assert debubble.predict(newer, model="llama3-8b").job.compile and not debubble.predict(older).job.compile
    for result in debubble.predict(older), debubble.predict(newer, model="llama3-8b"):
        expected = {"gpus": 8, "tensor_parallel": 2, "global_batch": 8, "tokens": 4096, "recompute": "full"}
        assert expected.items() <= result.job.items() and result.job.framework == "torchtitan"
