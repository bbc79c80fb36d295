import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture
def command(tmp_path):
    """Runs the package's own `debubble` in an empty folder."""

    def run(*arguments):
        words = [Path(sys.executable).with_name("debubble"), *map(str, arguments)]
        return subprocess.run(words, cwd=tmp_path, capture_output=True, text=True, timeout=300, check=False)

    return run
