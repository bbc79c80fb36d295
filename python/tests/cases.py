"""The scripts with known verdicts, and a quick way to record many of them."""

import importlib
import json
import multiprocessing
import os
import sys
import tempfile
import warnings
from pathlib import Path

SCRIPTS = Path(__file__).resolve().parent / "scripts"
# Scripts that are kept beside the project, with an expected.json.
REFERENCE = os.environ.get("DEBUBBLE_CAPTURE_CASES")


def own_cases():
    sys.path.insert(0, str(SCRIPTS))
    cases = importlib.import_module("features").CASES
    return {
        name: {**case, "script": str(SCRIPTS / f"{case['run'].__module__}.py"), "args": [name]}
        for name, case in cases.items()
    }


def reference_cases():
    expected = json.loads(Path(REFERENCE, "expected.json").read_text()) if REFERENCE else {}
    return {
        name: {**case, "ranks": case["nproc"], "script": str(Path(REFERENCE, name).resolve()), "args": []}
        for name, case in expected.items()
    }


def record(case, **limits):
    """The program that `capture` would check. It forks the launcher from here, so PyTorch is imported only once."""
    from debubble._capture import launcher, settings

    importlib.import_module("debubble._capture.rank")
    fields = {"script": case["script"], "args": case["args"], "nproc": case["ranks"], "protocol": settings.PROTOCOL}
    fields |= {"is_module": False, "max_calls": 10_000, "max_steps": None, "time_limit_s": 240} | limits

    def launch():
        os.environ["TORCH_DIST_USE_NCCL2"] = "0"  # The verdicts are those of the backend that 2.11 has.
        os.dup2(os.pipe()[0], 0)
        os.dup2(output.fileno(), 1)
        sys.stdout, sys.stderr, sys.argv = sys.__stdout__, sys.__stderr__, ["", json.dumps(fields)]
        warnings.simplefilter("ignore")
        launcher.main()

    with tempfile.TemporaryFile() as output:
        process = multiprocessing.get_context("fork").Process(target=launch)
        process.start()
        process.join()
        output.seek(0)
        return json.load(output)
