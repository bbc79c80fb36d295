"""Shows a command's progress on standard error, in a terminal or a notebook."""

import shutil
import sys
import time
from collections.abc import Callable

Callback = Callable[[str, int | None, int | None], object]
# Quicker work shows nothing.
QUIET_S = 0.5


class Listener:
    def __init__(self, progress: bool | Callback | None) -> None:
        self.callback = progress if callable(progress) else None
        is_watched = sys.stderr is not None and (sys.stderr.isatty() or "ipykernel" in sys.modules)
        self.is_shown = progress is True or (progress is None and is_watched)
        self.start, self.width = time.monotonic(), 0

    def progress(self, message: str, parts: tuple[int, int] | None) -> None:
        if self.callback:
            self.callback(message, *(parts or (None, None)))
        elif self.is_shown and (elapsed := time.monotonic() - self.start) > QUIET_S:
            count = f"[{parts[0]}/{parts[1]}] " if parts else ""
            self.show(f"{elapsed:.0f}s {count}{message}"[: shutil.get_terminal_size().columns - 1])

    def note(self, line: str) -> None:
        self.show("")
        print(printable(line), file=sys.stderr)

    def show(self, line: str) -> None:
        """Replaces the line that is shown."""
        if line or self.width:
            print(f"\r{printable(line).ljust(self.width)}", end="" if line else "\r", file=sys.stderr, flush=True)
        self.width = len(line)


def printable(text: str) -> str:
    return "".join(each if each.isprintable() or each == "\n" else ascii(each)[1:-1] for each in text)
